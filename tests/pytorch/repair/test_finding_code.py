"""A finding's `code`, run as written, removes that finding and lets the model train."""

import runpy

import pytest
import torch
from torch import nn

import bendlab as bl

GENERATOR = torch.Generator().manual_seed(0)
LABELS = torch.randint(4, (512,), generator=GENERATOR)
CENTERS = torch.randn(4, 16, generator=GENERATOR)
INPUTS = CENTERS[LABELS] + 0.5 * torch.randn(512, 16, generator=GENERATOR)


def build_mlp(activation, depth=2, initialize=None):
    """Return a seeded MLP. `initialize` is applied to the weight of every linear layer."""
    torch.manual_seed(0)
    layers = [nn.Linear(16, 32), activation()]
    for _ in range(depth - 1):
        layers += [nn.Linear(32, 32), activation()]
    model = nn.Sequential(*layers, nn.Linear(32, 4))
    for layer in model[::2] if initialize else []:
        initialize(layer.weight)
    return model


def build_with_bias(activation, bias, unit_count=32, weight=None):
    """Return an MLP whose second layer has `bias`, and optionally `weight`, in its first units."""
    model = build_mlp(activation)
    model[2].bias.data[:unit_count] = bias
    if weight is not None:
        model[2].weight.data[:unit_count] = weight
    return model


def build_constant_weights():
    model = build_mlp(nn.ReLU)
    for parameter in model[:3].parameters():
        nn.init.constant_(parameter, 0.1)
    return model


def train_model(namespace):
    """Train for 60 steps, and return the accuracy."""
    model = namespace["model"]
    for _ in range(60):
        namespace["optimizer"].zero_grad()
        namespace["loss"](model(namespace["inputs"]), LABELS).backward()
        namespace["optimizer"].step()
    return (model(namespace["inputs"]).argmax(1) == LABELS).float().mean()


def create_namespace(model, inputs=INPUTS, loss=None):
    return {
        "bl": bl,
        "torch": torch,
        "model": model,
        "inputs": inputs,
        "batches": (inputs, LABELS),
        "loss": loss or nn.CrossEntropyLoss(),
        "optimizer": torch.optim.Adam(model.parameters(), 3e-3),
    }


def find_findings(namespace):
    report = bl.inspect(namespace["model"], (namespace["inputs"], LABELS), loss=namespace["loss"])
    return {finding.kind: finding for finding in report.findings}


@pytest.fixture
def run_finding_code(tmp_path):
    """A function that runs the `code` of the finding of one kind, and returns the new namespace."""

    def run_code(kind, namespace):
        code = find_findings(namespace)[kind].code
        assert code
        script = tmp_path / "repair.py"
        script.write_text(code)
        return runpy.run_path(str(script), namespace)

    return run_code


def assert_is_repaired(kind, namespace):
    findings = find_findings(namespace)
    assert kind not in findings or findings[kind].level == "note"
    assert [item.kind for item in findings.values() if item.level in ("fault", "warning")] == []
    assert train_model(namespace) > 0.9


MODEL_CASES = [
    ("vanishing_gradient", lambda: build_mlp(nn.Tanh, 20)),
    ("vanishing_gradient", lambda: build_mlp(nn.GELU, 16)),
    ("exploding_gradient", lambda: build_mlp(nn.LeakyReLU, 15, nn.init.normal_)),
    ("exploding_activations", lambda: build_mlp(nn.LeakyReLU, 15, nn.init.normal_)),
    ("large_output", lambda: build_mlp(nn.ReLU, 2, lambda weight: nn.init.normal_(weight, 0, 3))),
    ("constant_output", lambda: build_mlp(nn.ReLU, 16)),
    ("constant_output", lambda: build_with_bias(nn.ReLU, -10)),
    ("no_gradient", lambda: build_mlp(nn.Tanh, 2, nn.init.zeros_)),
    ("no_gradient", lambda: build_with_bias(nn.ReLU, -10)),
    ("identical_units", build_constant_weights),
    ("silent_units", lambda: build_with_bias(nn.ReLU, -10)),
    ("dead_units", lambda: build_with_bias(nn.ReLU, -1, weight=0)),
    ("saturated_units", lambda: build_with_bias(nn.Tanh, 6)),
    ("saturated_units", lambda: build_with_bias(nn.GELU, -5.5)),
    ("saturated_values", lambda: build_mlp(nn.Tanh, 2, lambda weight: weight.data.mul_(30))),
]


@pytest.mark.parametrize(("kind", "build_model"), MODEL_CASES, ids=[row[0] for row in MODEL_CASES])
def test_code_repairs_the_weights(kind, build_model, run_finding_code):
    assert_is_repaired(kind, run_finding_code(kind, create_namespace(build_model())))


@pytest.mark.parametrize(
    ("kind", "inputs", "loss"),
    [
        ("unscaled_data", 30 * INPUTS + 50, None),
        ("non_finite", INPUTS.where(INPUTS < 3, torch.nan), None),
        ("loss_mismatch", INPUTS, nn.NLLLoss()),
    ],
    ids=["unscaled_data", "non_finite", "loss_mismatch"],
)
def test_code_repairs_the_data_or_the_loss(kind, inputs, loss, run_finding_code):
    namespace = create_namespace(build_mlp(nn.ReLU), inputs, loss)
    assert_is_repaired(kind, run_finding_code(kind, namespace))


def test_mostly_silent_sites_keep_the_other_units_weights(run_finding_code):
    model = build_mlp(nn.ReLU, 3)
    # The one unit that fires in each layer passes almost no gradient.
    for layer in model[2:6:2]:
        layer.bias.data[:] = -10
        layer.bias.data[0] = 1
        layer.weight.data[0] *= 1e-3
    first_weight = model[0].weight.clone()
    namespace = run_finding_code("vanishing_gradient", create_namespace(model))
    assert torch.equal(model[0].weight, first_weight)
    # The new outgoing weights are zero, so they pass no gradient until training changes them.
    assert train_model(namespace) > 0.9
    assert_is_repaired("vanishing_gradient", namespace)


@pytest.mark.parametrize(("kind", "weight"), [("dead_units", 0), ("vanished_filters", 1e-9)])
def test_code_prunes_a_trained_model(kind, weight, run_finding_code):
    model = build_with_bias(nn.ReLU, -1, unit_count=4, weight=weight)
    namespace = create_namespace(model)
    assert train_model(namespace) > 0.9
    smaller = run_finding_code(kind, namespace)["smaller"]
    assert smaller[2].out_features <= 28
    assert kind not in find_findings(create_namespace(smaller))
    torch.testing.assert_close(smaller(INPUTS), model(INPUTS))
