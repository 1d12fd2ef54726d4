"""Zero outgoing weights are distinguished from weights that are too small."""

import torch
from torch import nn

import bendlab as bl

GENERATOR = torch.Generator().manual_seed(0)
INPUTS = torch.randn(512, 8, generator=GENERATOR)
LABELS = INPUTS[:, :3].argmax(1)
LOSS = nn.CrossEntropyLoss()


def build_mlp(depth):
    torch.manual_seed(0)
    layers = [nn.Linear(8, 32), nn.ReLU()]
    for _ in range(depth - 1):
        layers += [nn.Linear(32, 32), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(32, 3))


def get_vanishing_finding(model):
    report = bl.inspect(model, (INPUTS, LABELS), loss=LOSS)
    return next((item for item in report.findings if item.kind == "vanishing_gradient"), None)


def test_reinitialized_units_get_a_note_that_training_resolves():
    model = build_mlp(depth=3)
    model[2].bias.data[1:] = -100
    model[2].bias.data[0] = 0.5
    model[4].weight.data[:, 0] *= 1e-3
    bl.reinitialize_units(model, INPUTS, verbose=False)
    finding = get_vanishing_finding(model)
    assert (finding.level, finding.code) == ("note", "")
    assert "zero outgoing weights" in finding.cause

    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for _ in range(5):
        optimizer.zero_grad()
        LOSS(model(INPUTS), LABELS).backward()
        optimizer.step()
    assert get_vanishing_finding(model) is None


def test_small_weights_remain_a_fault():
    model = build_mlp(depth=3)
    model[4].weight.data *= 1e-5
    assert get_vanishing_finding(model).level == "fault"


def test_zero_outgoing_weights_do_not_hide_a_gradient_that_vanishes_with_depth():
    model = build_mlp(depth=20)
    model[4].weight.data[:, 2:] = 0
    assert get_vanishing_finding(model).level == "fault"
