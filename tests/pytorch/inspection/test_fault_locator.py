"""The operation that gives a NaN or cuts a gradient is named, with its module."""

import math

import pytest
import torch
import torch.nn.functional as F
from msgspec.structs import astuple
from torch import nn

import bendlab as bl

INPUTS = torch.linspace(-2, 2, 64).reshape(16, 4)
BATCH = (INPUTS, torch.arange(16) % 3)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class NanGradient(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return gradient * math.nan


def build_model(function):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), Function(function), nn.Linear(8, 3))


def inspect_model(model, batches=BATCH):
    return bl.inspect(model, batches, loss=F.cross_entropy)


def mask_and_normalize(z, mask):
    return z.masked_fill(mask, -math.inf).softmax(1)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (torch.log, ("forward", "log", "1", "nan", "float32", "")),
        (lambda z: (z * 1e3).exp_(), ("forward", "exp", "1", "infinity", "float32", "")),
        (lambda z: (z * 1e6).half().float(), ("forward", "half", "1", "infinity", "float16", "")),
        (lambda z: (z * 0).sqrt(), ("backward", "sqrt", "1", "infinity", "float32", "")),
        (lambda z: (z * 1e3).exp().tanh(), ("backward", "exp", "1", "nan", "float32", "exp")),
        (NanGradient.apply, ("backward", "NanGradient", "1", "nan", "float32", "")),
        (
            lambda z: mask_and_normalize(z, torch.ones(8, dtype=torch.bool)),
            ("forward", "softmax", "1", "nan", "float32", ""),
        ),
        (
            lambda z: (mask_and_normalize(z, torch.arange(8) < 2) - 1).log(),
            ("forward", "log", "1", "nan", "float32", ""),
        ),
    ],
)
def test_first_non_finite_operation_is_located(function, expected):
    assert astuple(inspect_model(build_model(function)).non_finite) == expected


def test_non_finite_input_parameter_and_loss_are_told_apart():
    model = build_model(torch.tanh)
    report = inspect_model(model, [BATCH, (INPUTS.log(), BATCH[1]), BATCH])
    assert (report.non_finite.stage, report.inputs.is_finite, report.loss) == ("input", False, None)
    origin = bl.inspect(model, INPUTS, loss=lambda y: y.sqrt().sum()).non_finite
    assert (origin.stage, origin.operation) == ("loss", "sqrt")
    model[2].weight.data[0, 0] = math.nan
    origin = bl.inspect(model, INPUTS).non_finite
    assert (origin.stage, origin.module) == ("parameter", "2.weight")


@pytest.mark.parametrize("gradients", [False, True])
def test_masked_logits_have_no_origin(gradients):
    report = bl.inspect(
        Function(lambda z: z.masked_fill(z < 0, -math.inf)), INPUTS, gradients=gradients
    )
    assert (report.output.is_finite, report.non_finite) == (False, None)


@pytest.mark.parametrize(
    ("function", "kind", "operation"),
    [
        (torch.detach, "detached", "detach"),
        (lambda z: z.data, "detached", "data"),
        (lambda z: F.one_hot(z.argmax(1), 8).float(), "detached", "argmax"),
        (lambda z: (z > 0).float(), "detached", "gt"),
        (lambda z: torch.tensor(z.tolist()), "detached", "tolist"),
        (torch.no_grad()(lambda z: z * 2), "detached", "no_grad"),
        (torch.sign, "zero", "sign"),
        (torch.round, "zero", "round"),
        (lambda z: (z - 100).relu(), "zero", "relu"),
    ],
)
def test_gradient_cut_is_located(function, kind, operation):
    report = inspect_model(build_model(function))
    (cut,) = report.gradient_cuts
    assert astuple(cut) == (kind, operation, "1", ["0.weight", "0.bias"], False)
    assert report.parameters[0].gradient_state == ("zero" if kind == "zero" else "absent")


def test_detached_output_is_a_cut_and_no_error():
    report = inspect_model(nn.Sequential(nn.Linear(4, 3), Function(torch.detach)))
    assert [cut.operation for cut in report.gradient_cuts] == ["detach"]


def test_straight_through_estimator_is_no_cut():
    report = inspect_model(build_model(lambda z: z + (z.sign() - z).detach()))
    assert report.gradient_cuts == []


def test_zero_initialized_layer_is_marked():
    model = build_model(torch.tanh)
    nn.init.zeros_(model[2].weight)
    (cut,) = inspect_model(model).gradient_cuts
    assert astuple(cut) == ("zero", "linear", "2", ["0.weight", "0.bias"], True)
