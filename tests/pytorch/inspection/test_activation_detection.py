"""Each implementation of an activation is detected as one site, with the correct name."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import bendlab as bl


class TwoLayerModel(nn.Module):
    """linear → `activation` → linear"""

    def __init__(self, activation, width=6):
        super().__init__()
        torch.manual_seed(0)
        self.first = nn.Linear(4, 6)
        self.activation = activation
        self.last = nn.Linear(width, 2)

    def forward(self, x):
        return self.last(self.activation(self.first(x)))


def make_inputs(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(1))


def apply_tanh_gelu(x):
    return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def zero_negatives(x):
    x[x < 0] = 0
    return x


class FunctionModule(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Hardswish(nn.Module):
    def __init__(self):
        super().__init__()
        self.relu = nn.ReLU6(inplace=True)

    def forward(self, x):
        return x * self.relu(x + 3) / 6


class CustomRelu(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x.clamp(min=0)

    @staticmethod
    def backward(context, upstream):
        return upstream * (context.saved_tensors[0] > 0)


IMPLEMENTATIONS = [
    *[
        ("relu", activation)
        for activation in (nn.ReLU(), nn.ReLU(True), F.relu, torch.relu, torch.relu_)
    ],
    ("relu", lambda x: x.clamp(min=0)),
    ("relu", lambda x: x.clamp_min_(0)),
    ("relu", lambda x: torch.relu(input=x)),
    ("relu", lambda x: torch.max(x, torch.zeros_like(x))),
    ("relu", lambda x: torch.maximum(torch.tensor(0.0), x)),
    ("relu", lambda x: torch.where(x > 0, x, 0.0)),
    ("relu", lambda x: x * (x > 0)),
    ("relu", lambda x: x * (1 - (x <= 0).float())),
    ("relu", lambda x: x.masked_fill(x < 0, 0)),
    ("relu", zero_negatives),
    ("relu", CustomRelu.apply),
    ("relu2", lambda x: F.relu(x) ** 2),
    ("relu2", lambda x: F.relu(x, inplace=True).square()),
    ("relu6", nn.ReLU6(inplace=True)),
    ("relu6", lambda x: x.relu().clamp(max=6)),
    ("leaky_relu", nn.LeakyReLU(0.2, inplace=True)),
    ("prelu", nn.PReLU(6)),
    ("elu", nn.ELU(inplace=True)),
    ("selu", nn.SELU()),
    ("gelu", nn.GELU("tanh")),
    ("gelu", apply_tanh_gelu),
    ("gelu", FunctionModule(apply_tanh_gelu)),
    ("gelu_exact", nn.GELU()),
    ("gelu_exact", lambda x: x * 0.5 * (1 + torch.erf(x / math.sqrt(2)))),
    ("quick_gelu", FunctionModule(lambda x: x * torch.sigmoid(1.702 * x))),
    ("silu", nn.SiLU(inplace=True)),
    ("silu", lambda x: x * x.sigmoid()),
    ("silu", lambda x: x.mul_(x.sigmoid()) if not x.requires_grad else x * x.sigmoid()),
    ("mish", lambda x: x * torch.tanh(F.softplus(x))),
    ("hardswish", Hardswish()),
    ("hardsigmoid", nn.Hardsigmoid()),
    ("hardtanh", nn.Hardtanh()),
    ("softshrink", nn.Softshrink()),
    ("hardshrink", lambda x: x.hardshrink(torch.tensor(0.3))),
    ("threshold", nn.Threshold(0.1, -1)),
    ("sigmoid", torch.special.expit),
    ("tanh", torch.Tensor.tanh_),
    ("softplus", nn.Softplus()),
    ("sin", torch.sin),
    ("custom", FunctionModule(lambda x: x / (1 + x.abs()))),
]


@pytest.mark.parametrize(("name", "activation"), IMPLEMENTATIONS)
def test_activation_statistics_match_autograd(name, activation):
    model = TwoLayerModel(activation)
    x = 8 * make_inputs(200, 4)
    z = model.first(x).detach().requires_grad_()
    y = activation(z.clone())
    (slope,) = torch.autograd.grad(y.sum(), z, retain_graph=True)
    output_gradient, input_gradient = torch.autograd.grad(model.last(y).square().sum(), [y, z])

    for report in (bl.inspect(model, x), bl.inspect(model, x, loss=lambda y: y.square().sum())):
        (site,) = report.sites
        assert (site.activation, site.units, site.after, report.unseen) == (name, 6, "first", [])
        assert site.activity == pytest.approx((slope.abs() >= 1e-3).double().mean(0).tolist())
        assert site.mean == pytest.approx(y.mean().item(), abs=1e-5)
        assert site.largest == pytest.approx(y.max().item())
    expected_ratio = input_gradient.abs().sum() / output_gradient.abs().sum()
    assert site.gradient == pytest.approx(expected_ratio.item(), rel=1e-4)


def apply_rms_norm(x):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)


@pytest.mark.parametrize(
    "function",
    [
        nn.Softmax(-1),
        nn.LogSoftmax(-1),
        nn.Identity(),
        nn.Dropout(inplace=True),
        nn.LayerNorm(6),
        FunctionModule(apply_rms_norm),
        lambda x: x.exp() / x.exp().sum(-1, keepdim=True),
        lambda x: x / x.norm(dim=-1, keepdim=True).clamp(min=1e-9),
        lambda x: x.clamp(-65000, 65000),
        lambda x: 2 * x + 1,
    ],
)
def test_other_arithmetic_is_not_detected(function):
    report = bl.inspect(TwoLayerModel(function), make_inputs(20, 4))
    assert (report.sites, report.unseen) == ([], [])
    assert "No activation was found" in str(report)


@pytest.mark.parametrize(
    "maxout", [lambda x: x.view(-1, 3, 2).amax(-1), lambda x: torch.maximum(*x.chunk(2, -1))]
)
def test_maxout_is_listed_as_unanalyzed(maxout):
    report = bl.inspect(TwoLayerModel(maxout, 3), make_inputs(20, 4))
    assert ["maxout" in entry.reason for entry in report.unseen] == [True]
    assert report.findings[0].title == "No activation could be judged"


def apply_relu_with_logging(x):
    y = x.relu()
    (y > 0).float().mean().item()
    return y + 0 * y.abs().mean()


@pytest.mark.parametrize(
    ("activation", "names"),
    [
        (lambda x: apply_rms_norm(x.relu()), ["relu"]),
        (lambda x: (x + x.var(False) * x.norm(2, -1)[:, None]).relu(), ["relu"]),
        (apply_relu_with_logging, ["relu"]),
        (lambda x: x + 0.5 * F.relu(2 * x - 1), ["relu"]),
        (lambda x: x.relu().tanh(), ["relu", "tanh"]),
        (
            nn.Sequential(nn.ReLU(), FunctionModule(apply_tanh_gelu), nn.Tanh()),
            ["relu", "gelu", "tanh"],
        ),
        (lambda x: x.relu() * x.mean(0).sigmoid(), ["relu", "sigmoid"]),
    ],
)
def test_adjacent_operations_are_not_merged_into_site(activation, names):
    assert [
        site.activation for site in bl.inspect(TwoLayerModel(activation), make_inputs(20, 4)).sites
    ] == names


@pytest.mark.parametrize("select_unit", [lambda z: z[:, 0], lambda z: z[:, :1].squeeze(-1)])
def test_squeezed_output_is_one_unit(select_unit):
    model = TwoLayerModel(nn.Identity())
    (site,) = bl.inspect(
        model, make_inputs(20, 4), call=lambda model, x: select_unit(model(x)).sigmoid()
    ).sites
    assert (site.units, site.active) == (1, 1)


@pytest.mark.parametrize(
    "wrap_model",
    [
        torch.fx.symbolic_trace,
        nn.DataParallel,
        lambda model: FunctionModule(torch.autocast("cpu")(lambda x: model(x))),
        lambda model: FunctionModule(lambda x: checkpoint(model, x, use_reentrant=False)),
        pytest.param(torch.compile, marks=pytest.mark.slow),
    ],
)
def test_wrapped_model_is_traced(wrap_model):
    model = TwoLayerModel(nn.ReLU())
    model.first.weight.data[1] = 0
    model.first.bias.data[1] = -1
    (site,) = bl.inspect(wrap_model(model), make_inputs(99, 4), loss=torch.sum).sites
    assert site.dead == [1]
    assert 0 < site.gradient < 1


def test_overwritten_tensors_are_measured_with_original_values():
    def overwrite_after_tanh(z):
        y = torch.tanh(z)
        z += 100
        return y.mul_(0).add_(z)

    model = TwoLayerModel(overwrite_after_tanh)
    x = make_inputs(50, 4)
    (site,) = bl.inspect(model, x).sites
    assert site.active == 1
    assert site.mean == pytest.approx(model.first(x).tanh().mean().item(), abs=1e-6)


def build_gated_block(gate):
    return lambda x: gate(x.chunk(2, -1)[1]) * x.chunk(2, -1)[0]


@pytest.mark.parametrize(
    ("name", "activation"),
    [
        ("swiglu", build_gated_block(F.silu)),
        ("swiglu", build_gated_block(lambda x: x * x.sigmoid())),
        ("reglu", build_gated_block(F.relu)),
        ("geglu", build_gated_block(apply_tanh_gelu)),
        ("glu", nn.GLU()),
        ("gated tanh", build_gated_block(torch.tanh)),
    ],
)
def test_gated_block_is_one_site_with_both_partial_derivatives(name, activation):
    model = TwoLayerModel(activation, width=3)
    x = 20 * make_inputs(300, 4)
    z = model.first(x).detach().requires_grad_()
    y = activation(z)
    slope = torch.hypot(*torch.autograd.grad(y.sum(), z)[0].chunk(2, -1))
    (site,) = bl.inspect(model, x).sites
    assert (site.activation, site.gated, site.units) == (name, True, 3)
    assert site.activity == pytest.approx((slope >= 1e-3).double().mean(0).tolist())
    assert site.largest == pytest.approx(y.max().item())


@pytest.mark.parametrize("activation", ["relu", "gelu"])
def test_fused_transformer_layer_is_traced(activation):
    layer = nn.TransformerEncoderLayer(8, 2, 16, activation=activation, batch_first=True)
    report = bl.inspect(nn.TransformerEncoder(layer, 2).eval(), make_inputs(3, 5, 8))
    assert [(site.after, site.units) for site in report.sites] == [
        ("layers.0.linear1", 16),
        ("layers.1.linear1", 16),
    ]


def test_conditional_branch_has_own_site_in_call_order():
    class BranchingModel(nn.Module):
        def __init__(self):
            super().__init__()
            self.a = nn.Linear(4, 4)
            self.b = nn.Linear(4, 4)
            self.c = nn.Linear(4, 4)
            self.act = nn.ReLU()

        def forward(self, x):
            x = self.act(self.a(x))
            return self.act(self.c(self.act(self.b(x)) if len(x) > 5 else x))

    report = bl.inspect(BranchingModel(), [make_inputs(3, 4), make_inputs(9, 4)])
    assert [(site.name, site.after) for site in report.sites] == [
        ("act#1", "a"),
        ("act#2", "b"),
        ("act#3", "c"),
    ]


class RecurrentModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRU(6, 6)

    def forward(self, x):
        return self.cell(x)[0]


@pytest.mark.parametrize(
    ("build_module", "name", "reason"),
    [
        (lambda: FunctionModule(torch.vmap(torch.relu)), "activation", "torch.func"),
        (RecurrentModel, "activation.cell", "recurrent"),
        (
            lambda: FunctionModule(lambda x: torch.from_numpy(x.numpy().clip(0))),
            "activation",
            "FunctionModule",
        ),
        (lambda: FunctionModule(lambda x: torch.tanh(x @ x.T) @ x), "activation.tanh", "pairs"),
    ],
)
def test_unsupported_module_is_listed_as_unanalyzed(build_module, name, reason):
    report = bl.inspect(TwoLayerModel(build_module()), make_inputs(20, 4))
    assert report.sites == []
    assert [(entry.name, reason in entry.reason) for entry in report.unseen] == [(name, True)]
    assert reason in str(report)
