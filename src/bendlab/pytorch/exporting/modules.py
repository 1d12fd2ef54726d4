"""PyTorch modules for the layers that `torch.nn` does not provide."""

from collections.abc import Callable
from typing import Any, override

import torch
from torch import Tensor, nn

from bendlab.engine.formulas.formula import Formula
from bendlab.lab.export.module_spec import ModuleSpec
from bendlab.pytorch.exporting.formulas import compile_instructions, evaluate_instructions


class Stack(nn.Sequential):
    """A sequential module that casts its input to the dtype of its parameters."""

    @override
    def forward(self, input: Tensor) -> Any:
        dtype = next(self.parameters(), input).dtype
        return super().forward(input.to(dtype))  # type: ignore[no-untyped-call]


class Residual(nn.Sequential):
    """A sequential module that adds its input to its output."""

    @override
    def forward(self, input: Tensor) -> Any:
        return input + super().forward(input)  # type: ignore[no-untyped-call]


class Parallel(nn.Sequential):
    """A module that adds the outputs of its children for one input."""

    @override
    def forward(self, input: Tensor) -> Any:
        first, *others = (branch(input) for branch in self)
        return sum(others, start=first)


class FlatConv(nn.Module):
    """A convolution of images of `input_shape`, whose input and output are flattened."""

    def __init__(self, conv: nn.Module, input_shape: tuple[int, ...]) -> None:
        super().__init__()
        self.conv = conv
        self.input_shape = input_shape

    @override
    def forward(self, x: Tensor) -> Any:
        return self.conv(x.reshape(-1, *self.input_shape)).reshape(*x.shape[:-1], -1)


class Sparse(nn.Module):
    """A fixed weighted sum of a few inputs for each output. `shape` is (outputs, taps)."""

    indices: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(self, shape: tuple[int, int]) -> None:
        super().__init__()
        self.register_buffer("indices", torch.zeros(shape, dtype=torch.long))
        self.register_buffer("weight", torch.zeros(shape))
        self.register_buffer("bias", torch.zeros(shape[0]))

    @override
    def forward(self, x: Tensor) -> Tensor:
        return (x[..., self.indices] * self.weight).sum(-1) + self.bias


class MaxPool(nn.Module):
    """The maximum of a few inputs for each output. `shape` is (outputs, taps)."""

    indices: Tensor

    def __init__(self, shape: tuple[int, int]) -> None:
        super().__init__()
        self.register_buffer("indices", torch.zeros(shape, dtype=torch.long))

    @override
    def forward(self, x: Tensor) -> Tensor:
        return x[..., self.indices].max(-1).values


class Gated(nn.Module):
    """A gated layer, which computes `activation(gate(x)) * content(x)`."""

    def __init__(self, gate: nn.Module, activation: nn.Module, content: nn.Module) -> None:
        super().__init__()
        self.gate = gate
        self.activation = activation
        self.content = content

    @override
    def forward(self, x: Tensor) -> Any:
        return self.activation(self.gate(x)) * self.content(x)


class Shift(nn.Module):
    """A trainable bias of shape (width,)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(width))

    @override
    def forward(self, x: Tensor) -> Tensor:
        return x + self.bias


class Activation(nn.Module):
    """An elementwise activation, defined by a formula in `z`."""

    def __init__(self, formula: Formula) -> None:
        super().__init__()
        self.instructions = compile_instructions(formula)

    @override
    def forward(self, z: Tensor) -> Tensor:
        return evaluate_instructions(self.instructions, z=z)


class Features(nn.Module):
    """A map from shape (..., 2) to (..., features), defined by formulas in `x` and `y`."""

    def __init__(self, *formulas: Formula) -> None:
        super().__init__()
        self.programs = [compile_instructions(formula) for formula in formulas]

    @override
    def forward(self, points: Tensor) -> Tensor:
        x, y = points.unbind(-1)
        features = [evaluate_instructions(program, x=x, y=y) for program in self.programs]
        return torch.stack(features, dim=-1)


_CUSTOM_MODULES: dict[str, Callable[..., nn.Module]] = {
    "Sequential": Stack,
    "Residual": Residual,
    "Parallel": Parallel,
    "FlatConv": FlatConv,
    "Sparse": Sparse,
    "MaxPool": MaxPool,
    "Gated": Gated,
    "Shift": Shift,
    "Activation": Activation,
    "Features": Features,
}


def build_module(spec: ModuleSpec) -> nn.Module:
    """Instantiate the module tree that `spec` describes, without loading its weights."""
    module_class = _CUSTOM_MODULES.get(spec.kind) or getattr(nn, spec.kind)
    children = [build_module(child) for _, child in spec.children]
    return module_class(*children, *spec.formulas, **dict(spec.options))
