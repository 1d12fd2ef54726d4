"""How a module is called: its other arguments, its outputs and the precision flags."""

import numpy as np
import pytest
import torch
from torch import nn

import bendlab as bl
from bendlab.pytorch.state_guard import EagerDispatchMode

POINTS = np.random.default_rng(0).uniform(-2, 2, (5, 2))


class Conditioned(nn.Module):
    def __init__(self, wrap_output=lambda y, hidden: y):
        super().__init__()
        self.first = nn.Linear(3, 8)
        self.last = nn.Linear(8, 2)
        self.wrap_output = wrap_output

    def forward(self, x, t, *, scale=1.0):
        hidden = self.first(torch.cat([x, t.mul_(2)[:, None]], 1)).relu()
        return self.wrap_output(scale * self.last(hidden), hidden)


class ReducedPrecision(EagerDispatchMode):
    """Rounds the operands of float32 matrix products to 10 bits, as TF32 does on a GPU."""

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.overloadpacket.__name__ in ("addmm", "convolution"):
            args = [
                arg.half().float() if getattr(arg, "dtype", None) == torch.float32 else arg
                for arg in args
            ]
        return func(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    "wrap_output",
    [lambda y, hidden: (y, hidden), lambda y, hidden: {"hidden": hidden, "logits": y}],
)
def test_other_arguments_are_fixed_and_logits_are_selected(wrap_output):
    module = Conditioned(wrap_output)
    t = torch.tensor([0.25])
    network = bl.from_torch(module, args=(t,), kwargs={"scale": 3.0})
    assert t.item() == 0.25
    inputs = torch.tensor(np.column_stack([POINTS, np.full(5, 0.5)])).float()
    expected = 3 * module.last(module.first(inputs).relu())
    np.testing.assert_allclose(network(POINTS), expected.detach(), atol=1e-5)


def test_missing_argument_error_names_args():
    with pytest.raises(bl.InputError, match=r"'t'.*`args`"):
        bl.from_torch(Conditioned())


def test_agreement_check_holds_with_reduced_precision():
    module = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(128, 3))
    samples = torch.randn(3, 3, 6, 6)
    expected = bl.from_torch(module, samples)
    with ReducedPrecision():
        assert bl.from_torch(module, samples) == expected


@pytest.mark.slow
def test_pretrained_resnet_is_imported():
    transformers = pytest.importorskip("transformers")
    model = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-18")
    samples = torch.randn(3, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    expected = model(samples.mean(0, keepdim=True)).logits[0].detach()
    np.testing.assert_allclose(bl.from_torch(model, samples)([0, 0]), expected, atol=1e-3)
