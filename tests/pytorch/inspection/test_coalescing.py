"""Joined batches give the report of separate ones, and only row-wise models are joined."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import bendlab as bl
from bendlab.pytorch.inspection.tracer import ActivationTracer


@pytest.fixture
def traced_passes(monkeypatch):
    """A list that gains an item for each traced pass."""
    torch.manual_seed(0)
    passes = []
    finish_pass = ActivationTracer.finish_pass

    def record_pass(tracer):
        passes.append(tracer)
        finish_pass(tracer)

    monkeypatch.setattr(ActivationTracer, "finish_pass", record_pass)
    return passes


def build_classifier():
    model = nn.Sequential(
        nn.Flatten(),
        nn.ReLU(inplace=True),
        nn.Linear(4, 256),
        nn.BatchNorm1d(256),
        nn.ReLU(),
        nn.Linear(256, 8),
        nn.Tanh(),
        nn.Linear(8, 3),
    )
    model(torch.randn(64, 2, 2))
    return model


def build_batches(sample_count):
    inputs = torch.randn(sample_count, 2, 2)
    labels = torch.randint(3, (sample_count,))
    return list(zip(inputs.split(32), labels.split(32), strict=True))


def inspect_separately(model, batches, **options):
    return bl.inspect(model, batches, call=lambda model, batch: model(batch[0].clone()), **options)


def scale_in_place(output, labels):
    return F.cross_entropy(output.mul_(2), labels) + output.std()


@pytest.mark.parametrize(
    "options", [{}, {"loss": F.cross_entropy}, {"loss": scale_in_place}, {"gradients": True}]
)
def test_joined_batches_give_the_same_statistics(options, traced_passes):
    model = build_classifier()
    batches = build_batches(1500)
    joined = bl.inspect(model, batches, **options)
    assert len(traced_passes) == 3
    assert all((inputs < 0).any() for inputs, _ in batches)
    separate = inspect_separately(model, batches, **options)
    assert (joined.samples, joined.batch_count) == (separate.samples, separate.batch_count)
    assert (joined.loss, joined.loss_statistics) == (separate.loss, separate.loss_statistics)
    assert joined.parameters == separate.parameters
    for site, expected in zip(joined.sites, separate.sites, strict=True):
        assert (site.asleep, site.activity) == (expected.asleep, expected.activity)
        for name in ["rms", "mean", "largest", *(["gradient", "gradient_norm"] if options else [])]:
            assert getattr(site, name) == pytest.approx(getattr(expected, name), 1e-4)


def test_non_finite_loss_in_joined_batch_is_located():
    model = build_classifier()
    batches = build_batches(160)
    batches[2][0][5] = torch.nan
    report = bl.inspect(model, batches, loss=F.cross_entropy)
    assert report.non_finite is not None
    assert report.non_finite == inspect_separately(model, batches, loss=F.cross_entropy).non_finite


def test_loss_can_differentiate_with_respect_to_input():
    model = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 1))
    x = torch.randn(4, 2, requires_grad=True)

    def compute_penalty(output):
        return torch.autograd.grad(output.sum(), x, create_graph=True)[0].square().mean()

    report = bl.inspect(model, [x] * 3, loss=compute_penalty)
    assert report.loss == pytest.approx(compute_penalty(model(x)).item())


def test_backward_hook_receives_each_batch_once():
    model = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 1))
    row_counts = []
    model[2].register_full_backward_hook(lambda _, inputs, __: row_counts.append(len(inputs[0])))
    bl.inspect(model, list(torch.randn(3, 4, 2)), loss=torch.sum)
    assert row_counts == [4, 4, 4]


def test_second_input_is_not_taken_for_targets():
    model = type("Model", (nn.Module,), {"forward": lambda self, x, y: (x + y).relu()})()
    report = bl.inspect(model, [(torch.ones(2, 3), torch.ones(2, 3))] * 3)
    assert (report.samples, report.sites[0].mean) == (6, 2)


def apply_layers(self, x):
    for layer in self.layers:
        x = x + 0.5 * F.gelu(layer(x))
    return self.softmax(torch.tanh(x).relu())


def count_calls(self, x):
    self.has_run = True
    return x


def visit_rows(self, x):
    for row in x:
        x = x + row
    return x


@pytest.mark.parametrize(
    ("forward", "batch_shape", "is_joined"),
    [
        (apply_layers, (4, 4), True),
        (lambda self, x: x.view(len(x), -1), (4, 2, 2), True),
        (lambda self, x: x.view(x.size(0), -1).relu(), (4, 2, 2), True),
        (lambda self, x: x.reshape(x.shape[0], 4), (4, 2, 2), True),
        (lambda self, x: x.view(-1, 2 * 2), (4, 2, 2), True),
        (lambda self, x: torch.flatten(x, 1), (4, 2, 2), True),
        (lambda self, x: x.flatten(start_dim=1), (4, 2, 2), True),
        (lambda self, x: F.log_softmax(x, dim=1), (4, 4), True),
        (count_calls, (4, 4), False),
        (visit_rows, (4, 4), False),
        (lambda self, x: x - x.mean(0), (4, 4), False),
        (lambda self, x: x.softmax(0), (4, 4), False),
        (lambda self, x: x - x[0], (4, 4), False),
        (lambda self, x: x @ x, (4, 4), False),
        (lambda self, x: x / len(x), (4, 4), False),
        (lambda self, x: x * np.pi, (4, 4), False),
        (lambda self, x: x.view(4, -1), (4, 4), False),
        (lambda self, x: x.view(-1, 8), (4, 4), False),
        (lambda self, x: x.view(-1, len(x)), (4, 4), False),
        (lambda self, x: x.flatten(0), (1, 4), False),
        (lambda self, x: x + x.flatten(1), (4, 1, 1), False),
    ],
)
def test_batches_are_joined_only_for_row_wise_forward(
    forward, batch_shape, is_joined, traced_passes
):
    model = type("Model", (nn.Module,), {"forward": forward})()
    model.layers = nn.ModuleList([nn.Linear(4, 4), nn.LayerNorm(4)])
    model.softmax = nn.Identity()
    bl.inspect(model, list(torch.ones(5, *batch_shape)))
    assert len(traced_passes) == (2 if is_joined else 5)
