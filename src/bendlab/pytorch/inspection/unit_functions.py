"""Activations with a parameter for each unit, such as Snake, JumpReLU and a hand-written PReLU.

A product with a vector of weights is usually part of a layer or of a norm, so it starts a new
trace. The root of that trace keeps the previous one as its `origin`. If a later operation combines
tensors with a common origin, as x + sin(a·x)²/a does, the traces are composed into one function.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from bendlab.pytorch.inspection.activation_functions import (
    ZERO_OUTPUT_PIECE,
    ActivationFunction,
    Expression,
    UnitTensor,
    linearize_function,
)

_PROBE_POINTS = (-1e4, -7.3, -1.1, -0.13, 0.017, 0.13, 1.1, 7.3, 1e4)


def substitute_input(expression: Expression, inner: Expression) -> Expression:
    """Return `expression` with `inner` in place of its input variable."""
    if expression.function is None:
        return inner

    def substitute_operand(operand: Any) -> Any:
        return substitute_input(operand, inner) if isinstance(operand, Expression) else operand

    return expression._replace(
        args=tuple(map(substitute_operand, expression.args)),
        kwargs=tuple((name, substitute_operand(operand)) for name, operand in expression.kwargs),
    )


def list_unit_tensors(expression: Expression) -> list[UnitTensor]:
    """Return the operands of `expression` that have a value for each unit."""
    unit_tensors = []
    for operand in (*expression.args, *(operand for _, operand in expression.kwargs)):
        if isinstance(operand, UnitTensor):
            unit_tensors.append(operand)
        elif isinstance(operand, Expression):
            unit_tensors += list_unit_tensors(operand)
    return unit_tensors


def find_parameter_axis(parameter: Tensor, x: Tensor) -> int | None:
    """Return the one axis of `x` along which `parameter` varies, or None if there is no such axis.

    Args:
        parameter: A constant that is broadcast against `x`.
        x: A tensor that depends on the data.

    Returns:
        A negative axis.
    """
    axes = [axis for axis in range(-parameter.ndim, 0) if parameter.shape[axis] != 1]
    if len(axes) != 1 or parameter.ndim > x.ndim or parameter.shape[axes[0]] != x.shape[axes[0]]:
        return None
    return axes[0]


class UnitFunctionAnalyzer:
    """Names the expressions that contain a `UnitTensor`, and samples each of them only once."""

    def __init__(self) -> None:
        self._properties: dict[int, tuple[str, bool]] = {}

    def analyze_expression(self, expression: Expression) -> ActivationFunction:
        """Return the function of `expression`, for tensors that have their units on axis 1."""
        key = hash(expression)  # The expression itself would keep its parameters alive.
        if key not in self._properties:
            self._properties[key] = _classify_expression(expression)
        name, is_off_at_zero = self._properties[key]
        return ActivationFunction(
            name,
            forward=partial(_evaluate_as_float, expression),
            flat_pieces=(ZERO_OUTPUT_PIECE,) if is_off_at_zero else (),
            is_active_unless_flat=name == "jumprelu",
            has_output_pieces=is_off_at_zero,
        )


def _evaluate_as_float(expression: Expression, z: Tensor) -> Tensor:
    return expression.evaluate(z).to(z.dtype)


def _classify_expression(expression: Expression) -> tuple[str, bool]:
    """Return the name of `expression`, and whether it is flat exactly where it is zero."""
    unit_count = len(list_unit_tensors(expression)[0].values)
    # Each of these has shape (points, units).
    z = torch.tensor(_PROBE_POINTS, dtype=torch.float64)[:, None].expand(-1, unit_count)
    values, slopes = linearize_function(expression.evaluate, z)
    is_flat = slopes == 0
    is_zero = values == 0
    if is_flat.all() or torch.allclose(slopes, slopes[:1]):
        return "linear", False

    names = expression.collect_names()
    # A smooth function is zero and flat only by underflow, at the first point.
    is_off_at_zero = bool(is_zero[1:].any()) and torch.equal(is_flat, is_zero)
    if is_off_at_zero and torch.equal(values, z * ~is_zero):
        return "jumprelu", True
    if is_off_at_zero:
        return "custom", True
    if torch.allclose(values, torch.where(z > 0, z, z * slopes[:1])):
        return "prelu", False
    is_periodic = bool(names & {"sin", "cos"})
    if is_periodic and torch.allclose(values[-1], z[-1], rtol=0.1):
        return "snake", False
    return "custom", False
