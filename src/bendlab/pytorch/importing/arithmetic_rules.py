"""Rules for binary arithmetic and matrix products. `aten_rules` describes their signatures."""

from typing import Any

import numpy as np

from bendlab.pytorch.importing.branches import add_values, combine_elementwise, gate_values
from bendlab.pytorch.importing.ir import (
    Elementwise,
    Linear,
    Scale,
    TracedValue,
    substitute_variables,
)
from bendlab.pytorch.importing.norm_detection import match_norm
from bendlab.pytorch.importing.operands import (
    Shape,
    TracedTensor,
    UnsupportedOperationError,
    as_constant,
    broadcast_constant,
    format_constant,
)

POWER_FORMULA = "a**b"


def trace_add(shape: Shape, self: Any, other: Any, alpha: float) -> TracedValue:
    """Trace `self + alpha * other`."""
    if not isinstance(other, TracedTensor):
        bias = alpha * broadcast_constant(other, shape)
        value: TracedValue = self.broadcast_to(shape)
        return value.apply_steps(Scale(bias=bias)) if np.any(bias) else value

    if not isinstance(self, TracedTensor):
        if alpha == 1:
            return trace_add(shape, other, self, alpha=1)
        scale = Scale(float(alpha), broadcast_constant(self, shape))
        return other.broadcast_to(shape).apply_steps(scale)

    addend = other.broadcast_to(shape)
    if alpha != 1:
        addend = addend.apply_steps(Scale(float(alpha)))
    return add_values(self.broadcast_to(shape), addend)


def trace_mul(shape: Shape, self: Any, other: Any) -> TracedValue:
    """Trace `self * other`, which is a scale, an activation, a norm or a gate."""
    if not isinstance(self, TracedTensor):
        return trace_mul(shape, other, self)
    left = self.broadcast_to(shape)
    if not isinstance(other, TracedTensor):
        return left.apply_steps(Scale(broadcast_constant(other, shape)))
    right = other.broadcast_to(shape)
    return (
        combine_elementwise("a * b", left, right)
        or match_norm(left, right)
        or match_norm(right, left)
        or gate_values(left, right)
    )


def trace_div(shape: Shape, self: Any, other: Any, rounding_mode: str | None = None) -> TracedValue:
    """Trace `self / other`."""
    if rounding_mode:
        raise UnsupportedOperationError("with rounding")
    if not isinstance(other, TracedTensor):
        return trace_mul(shape, self, 1 / as_constant(other))
    if isinstance(self, TracedTensor):
        quotient = combine_elementwise("a / b", self.broadcast_to(shape), other.broadcast_to(shape))
        if quotient is not None:
            return quotient
    reciprocal = TracedTensor(other.value.apply_steps(Elementwise("1/z")), other.shape)
    return trace_mul(shape, self, reciprocal)


def trace_binary_formula(formula: str, shape: Shape, left: Any, right: Any) -> TracedValue:
    """Trace a power, a maximum or a minimum.

    Args:
        formula: `POWER_FORMULA`, `"max(a, b)"` or `"min(a, b)"`.
        shape: The shape of the result.
        left: The operand `a`.
        right: The operand `b`. At least one operand is traced.

    Returns:
        The result's elements in row-major order.

    Raises:
        UnsupportedOperationError: If a constant operand is not uniform, or the operands of a power
            are not elementwise functions of one tensor.
    """
    if not isinstance(right, TracedTensor):
        unary = substitute_variables(formula, a="z", b=format_constant(right))
        value: TracedValue = left.broadcast_to(shape)
        return value.apply_steps(Elementwise(unary))
    if not isinstance(left, TracedTensor):
        unary = substitute_variables(formula, a=format_constant(left), b="z")
        return right.broadcast_to(shape).apply_steps(Elementwise(unary))

    activation = combine_elementwise(formula, left.broadcast_to(shape), right.broadcast_to(shape))
    if activation is not None:
        return activation
    if formula == POWER_FORMULA:
        raise UnsupportedOperationError("of two different tensors")
    # max(a, b) = b + max(a − b, 0), and likewise for min.
    difference = trace_add(shape, left, right, alpha=-1)
    clamped = difference.apply_steps(Elementwise(substitute_variables(formula, a="z", b="0")))
    return add_values(right.broadcast_to(shape), clamped)


def trace_matmul(left: Any, right: Any, bias: Any = None) -> TracedValue:
    """Trace `left @ right + bias`, where one factor is a traced vector and the rest is constant."""
    if isinstance(left, TracedTensor):
        value = left.value
        weight = np.atleast_2d(as_constant(right).T)
    else:
        value = right.value
        weight = np.atleast_2d(as_constant(left))
    if weight.ndim != 2 or value.width != weight.shape[1]:
        raise UnsupportedOperationError("on several rows or tokens of one sample")
    if bias is not None:
        bias = np.broadcast_to(as_constant(bias).ravel(), len(weight))
    return value.apply_steps(Linear(weight, bias, is_learned=True))


def trace_addmm(
    shape: Shape, self: Any, mat1: Any, mat2: Any, beta: float, alpha: float
) -> TracedValue:
    """Trace `beta * self + alpha * (mat1 @ mat2)`."""
    if beta == 1 and alpha == 1 and not isinstance(self, TracedTensor):
        return trace_matmul(mat1, mat2, bias=self)
    product = trace_matmul(mat1, mat2).apply_steps(Scale(float(alpha)))
    return trace_add(shape, TracedTensor(product, shape), self, alpha=beta)


def trace_bmm(shape: Shape, self: Any, mat2: Any) -> TracedValue:
    """Trace a batched matrix product whose batch size is 1."""
    left = self if isinstance(self, TracedTensor) else self.squeeze(0)
    right = mat2 if isinstance(mat2, TracedTensor) else mat2.squeeze(0)
    return trace_matmul(left, right)
