"""An activation with parameters for each unit is one site, and so is gpt-oss's clamped SwiGLU."""

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch import nn

import bendlab as bl


class UnitActivation(nn.Module):
    def __init__(self, function, shape):
        super().__init__()
        self.function = function
        self.parameter = nn.Parameter(torch.linspace(0.2, 1.7, 6).reshape(shape))

    def forward(self, x):
        return self.function(x, self.parameter)


IMPLEMENTATIONS = [
    ("snake", lambda x, a: x + torch.sin(a * x) ** 2 / a),
    ("snake", lambda x, a: x + (a + 1e-9).reciprocal() * torch.sin(a * x).pow(2)),
    ("snake", lambda x, a: x + (1 - torch.cos(2 * a.exp() * x)) / (2 * a)),
    ("prelu", lambda x, a: F.prelu(x, a.flatten())),
    ("prelu", lambda x, a: torch.where(x > 0, x, a * x)),
    ("prelu", lambda x, a: F.relu(x) - a * F.relu(-x)),
    ("prelu", lambda x, a: x.clamp(min=0) + a * x.clamp(max=0)),
    ("prelu", lambda x, a: torch.maximum(x, a / 2 * x)),
    ("custom", lambda x, a: x * torch.sigmoid(a * x)),
    ("custom", lambda x, a: torch.maximum(x, -a)),
]


@pytest.mark.parametrize("is_convolution", [False, True])
@pytest.mark.parametrize(("name", "function"), IMPLEMENTATIONS)
def test_unit_function_matches_autograd(name, function, is_convolution):
    torch.manual_seed(0)
    if is_convolution:
        layers = [nn.Conv1d(4, 6, 1), UnitActivation(function, (1, 6, 1)), nn.Conv1d(6, 2, 1)]
        x = 8 * torch.randn(30, 4, 6)
    else:
        layers = [nn.Linear(4, 6), UnitActivation(function, (6,)), nn.Linear(6, 2)]
        x = 8 * torch.randn(200, 4)
    model = nn.Sequential(*layers)
    z = model[0](x)
    y = model[1](z)
    (slope,) = torch.autograd.grad(y.sum(), z, retain_graph=True)
    output_gradient, input_gradient = torch.autograd.grad(model[2](y).square().sum(), [y, z])
    activity = (slope.abs() >= 1e-3).transpose(0, 1).flatten(1).double().mean(1)

    for report in (bl.inspect(model, x), bl.inspect(model, x, loss=lambda y: y.square().sum())):
        (site,) = report.sites
        assert (site.name, site.activation, site.units, site.after) == ("1", name, 6, "0")
        assert (site.silent, report.unseen) == ([], [])
        assert site.activity == pytest.approx(activity.tolist())
        assert site.mean == pytest.approx(y.mean().item(), abs=1e-5)
    expected_ratio = input_gradient.abs().sum() / output_gradient.abs().sum()
    assert site.gradient == pytest.approx(expected_ratio.item(), rel=1e-4)


def apply_silu(x):
    return x * torch.sigmoid(x)


@pytest.mark.parametrize(
    ("function", "names"),
    [
        (lambda x, a: a * x + a, []),
        (lambda x, a: x + a * x, []),
        (lambda x, a: a * x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True)), []),
        (lambda x, a: F.relu(a * x + a), ["relu"]),
        (lambda x, a: a * x.relu() + a, ["relu"]),
        (lambda x, a: 2 * (a * x.relu()) + 1, ["relu"]),
        (lambda x, a: a * x.relu() ** 2 + a, ["relu2"]),
        (lambda x, a: apply_silu(x + a), ["silu"]),
        (lambda x, a: 0.5 * (x * torch.sigmoid(a * x)) + 1, ["custom"]),
        (lambda x, a: (a * x.relu()).tanh(), ["relu", "tanh"]),
    ],
)
def test_gain_and_bias_are_not_part_of_activation(function, names):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 6), UnitActivation(function, (6,)), nn.Linear(6, 2))
    assert [site.activation for site in bl.inspect(model, torch.randn(20, 4)).sites] == names


@pytest.mark.parametrize(("implementation", "call_count"), [("eager", 2), ("grouped_mm", 1)])
def test_clamped_swiglu_is_one_site(implementation, call_count):
    torch.manual_seed(0)
    config = transformers.GptOssConfig(
        vocab_size=50,
        hidden_size=16,
        intermediate_size=24,
        num_hidden_layers=1,
        num_attention_heads=2,
        num_key_value_heads=2,
        head_dim=8,
        num_local_experts=2,
        num_experts_per_tok=2,
        experts_implementation=implementation,
    )
    model = transformers.GptOssModel(config).eval()
    experts = model.layers[0].mlp.experts
    nn.init.normal_(experts.gate_up_proj)
    experts.gate_up_proj_bias.data[:, 2 * 5] = -100  # The gate of unit 5.
    outputs = []
    apply_gate = experts._apply_gate
    experts._apply_gate = lambda z: outputs.append(apply_gate(z)) or outputs[-1]
    token_ids = torch.randint(50, (3, 9))
    model(token_ids)
    del experts._apply_gate

    for loss in (None, lambda output: output.last_hidden_state.sum()):
        sites = bl.inspect(model, token_ids, loss=loss).sites
        assert [(site.activation, site.units) for site in sites] == [
            ("clamped_swiglu", 24)
        ] * call_count
        for site, y in zip(sites, outputs, strict=True):
            assert (site.gated, site.silent, site.saturated) == (True, [], [5])
            assert site.mean == pytest.approx(y.mean().item(), rel=1e-4)
            assert site.largest == pytest.approx(y.max().item())
