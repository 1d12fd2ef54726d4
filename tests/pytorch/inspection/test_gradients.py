"""The gradient norms of sites and parameters, against plain autograd."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import bendlab as bl
from bendlab.pytorch.inspection.module_hooks import track_modules
from bendlab.pytorch.inspection.padding import Padding
from bendlab.pytorch.inspection.pass_recorder import PassRecorder
from bendlab.pytorch.inspection.report_builder import build_report


@pytest.fixture(autouse=True)
def seed_generator():
    torch.manual_seed(0)


class TwoLayers(nn.Module):
    def __init__(self, activation):
        super().__init__()
        self.first = nn.Linear(4, 8)
        self.content = nn.Linear(4, 8)
        self.last = nn.Linear(8, 3)
        self.activation = activation

    def forward(self, x):
        return self.last(self.activation(self.first(x), self.content(x)))


def compute_rms(values):
    return math.sqrt(sum(value**2 for value in values) / len(values))


def compute_expected_norms(model, batches):
    """Return the RMS gradient norm at the first layer's output, and of each parameter."""
    model = copy.deepcopy(model).requires_grad_()
    site_norms = []
    parameter_norms = {name: [] for name, _ in model.named_parameters()}

    def watch_output(module, args, z):
        z.register_hook(lambda gradient: site_norms.append(gradient.double().norm().item()))
        return z.clone()

    model.first.register_forward_hook(watch_output)
    for x, targets in batches:
        model.zero_grad()
        F.mse_loss(model(x), targets).backward()
        for name, parameter in model.named_parameters():
            if parameter.grad is not None:
                parameter_norms[name].append(parameter.grad.double().norm().item())
    used_norms = {name: compute_rms(norms) for name, norms in parameter_norms.items() if norms}
    return compute_rms(site_norms), used_norms


def create_batches(*shape):
    return [(torch.randn(size, *shape, 4), torch.randn(size, *shape, 3)) for size in (7, 7, 2)]


ACTIVATIONS = {
    "relu": lambda z, _: z.relu(),
    "in-place relu": lambda z, _: z.relu_(),
    "in-place silu": lambda z, _: F.silu(z, inplace=True),
    "tanh": lambda z, _: z.tanh(),
    "hand-written mish": lambda z, _: z * F.softplus(z).tanh(),
    "upcast gelu": lambda z, _: F.gelu(z.double()).float(),
    "swiglu": lambda z, content: F.silu(z) * content,
    "glu": lambda z, content: F.glu(torch.cat([content, z], -1)),
}


@pytest.mark.parametrize("is_frozen", [False, True])
@pytest.mark.parametrize("shape", [(), (5,)])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_gradient_norms_match_autograd(name, shape, is_frozen):
    model = TwoLayers(ACTIVATIONS[name]).requires_grad_(not is_frozen)
    batches = create_batches(*shape)
    site_norm, parameter_norms = compute_expected_norms(model, batches)
    report = bl.inspect(model, batches, loss=F.mse_loss)
    (site,) = report.sites
    assert (site.gradient_state, site.gradient_norm) == ("finite", pytest.approx(site_norm, 1e-5))
    measured = {
        entry.name: entry.gradient_norm for entry in report.parameters if entry.gradient_norm
    }
    assert measured == pytest.approx({} if is_frozen else parameter_norms, 1e-5)
    assert all(entry.is_frozen == is_frozen for entry in report.parameters)
    losses = [F.mse_loss(model(x), targets).item() for x, targets in batches]
    assert report.loss == pytest.approx(sum(losses) / 3)
    assert (report.non_finite, report.gradient_cuts) == (None, [])
    assert all(parameter.grad is None for parameter in model.parameters())


def test_gradient_norm_includes_path_around_activation():
    model = TwoLayers(lambda z, content: z.relu() @ torch.eye(8) + z)
    batches = create_batches()
    (site,) = bl.inspect(model, batches, loss=F.mse_loss).sites
    assert site.gradient_norm == pytest.approx(compute_expected_norms(model, batches)[0], 1e-5)


@pytest.mark.parametrize("scale", [1e-32, 1e30])
def test_float32_norms_neither_underflow_nor_overflow(scale):
    model = TwoLayers(ACTIVATIONS["tanh"])
    x = torch.randn(9, 4)
    expected = bl.inspect(model, x, loss=torch.sum)
    report = bl.inspect(model, x, loss=lambda y: y.sum() * scale)
    for group in ("sites", "parameters"):
        ratio = getattr(report, group)[0].gradient_norm / getattr(expected, group)[0].gradient_norm
        assert ratio / scale == pytest.approx(1, 1e-5)
    (site,) = bl.inspect(nn.ReLU(), x * scale).sites
    assert site.rms / scale == pytest.approx(x.relu().square().mean().sqrt().item(), 1e-5)


def test_random_cotangent_is_seeded_and_has_unit_norm():
    x = torch.rand(50, 6) + 1
    model = nn.Sequential(nn.Identity(), nn.ReLU())
    state = torch.get_rng_state()
    report = bl.inspect(model, x, gradients=True)
    assert torch.get_rng_state().equal(state)
    assert (report.gradient_source, report.loss) == ("random", None)
    assert report.sites[0].gradient_norm == pytest.approx(1)
    torch.manual_seed(1)
    assert bl.inspect(model, x, gradients=True) == report
    assert bl.inspect(model, x).sites[0].gradient_state == "unmeasured"


def test_sparse_gradient_norm_matches_dense():
    tokens = torch.tensor([[1, 1, 2], [0, 1, 4]])
    norms = [
        bl.inspect(nn.Embedding(5, 3, sparse=sparse), tokens, loss=torch.sum)
        .parameters[0]
        .gradient_norm
        for sparse in (False, True)
    ]
    assert norms == pytest.approx([6, 6])


def test_observed_backward_pass_matches_inspect():
    model = TwoLayers(ACTIVATIONS["swiglu"])
    batches = create_batches()
    expected = bl.inspect(model, batches, loss=F.mse_loss)
    recorder = PassRecorder(model, "loss")
    with track_modules(model, recorder.tracer):
        for x, targets in batches:
            recorder.tracer.start_pass(Padding())
            with recorder.tracer:
                output = model(x)
            recorder.tracer.finish_pass()
            with recorder.collector.gradients.observe_backward():
                F.mse_loss(output, targets).backward()
            recorder.finish_batch()
    report = build_report(recorder)
    assert (report.sites, report.parameters) == (expected.sites, expected.parameters)


def test_in_place_activation_of_split_view_is_measured():
    model = torch.nn.Sequential(torch.nn.ReLU(inplace=True), torch.nn.Linear(4, 2))
    batches = torch.randn(8, 4).split(4)
    report = bl.inspect(model, batches, call=lambda model, x: model(x), loss=torch.sum)
    assert report.sites[0].values == 8
