"""Comparisons, and the continuous activations that `torch.where` builds from them."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from bendlab.engine.formulas.formula import compile_activation
from bendlab.engine.formulas.piecewise import LinearPieces, find_linear_pieces
from bendlab.engine.numerics import ignore_float_errors
from bendlab.engine.types import Array
from bendlab.pytorch.importing.arithmetic_rules import trace_add, trace_binary_formula
from bendlab.pytorch.importing.branches import add_values, split_branches
from bendlab.pytorch.importing.ir import Elementwise, Scale, Steps, TracedValue, compose_formula
from bendlab.pytorch.importing.operands import (
    Shape,
    TracedTensor,
    UnsupportedOperationError,
    broadcast_constant,
)

_MAX_RELATIVE_JUMP = 1e-6
"""Constants are often float32, so two branches may meet only to that precision."""

_NOT_ELEMENTWISE = "whose condition and branches are not element-wise functions of one tensor"


class Condition(NamedTuple):
    """The mask `larger > smaller`. Equality does not matter to a continuous function."""

    larger: Any
    smaller: Any


COMPARISONS = {
    "gt": lambda self, other: Condition(self, other),
    "ge": lambda self, other: Condition(self, other),
    "lt": lambda self, other: Condition(other, self),
    "le": lambda self, other: Condition(other, self),
}
"""For each ATen comparison, a function from its operands to its `Condition`."""


def trace_where(shape: Shape, condition: Any, self: Any, other: Any) -> TracedValue:
    """Trace `where(condition, self, other)`.

    With thresholds t₁ < t₂ < … and the branch fᵢ between tᵢ and tᵢ₊₁, a continuous result is
    Σ fᵢ(clamp(z, tᵢ, tᵢ₊₁)) − Σ fᵢ(tᵢ).

    Raises:
        UnsupportedOperationError: If the result jumps, or is neither an activation nor a maximum.
    """
    if not isinstance(condition, Condition):
        raise UnsupportedOperationError("with a condition that is not a comparison of the input")
    if _is_same_tensor(condition.larger, self) and _is_same_tensor(condition.smaller, other):
        return trace_binary_formula("max(a, b)", shape, self, other)
    if _is_same_tensor(condition.larger, other) and _is_same_tensor(condition.smaller, self):
        return trace_binary_formula("min(a, b)", shape, self, other)

    difference = trace_add(shape, condition.larger, condition.smaller, alpha=-1)
    operands = [_as_value(operand, shape, difference) for operand in (self, other)]
    ancestor, (test, if_true, if_false) = split_branches([difference, *operands])
    formula = compose_formula(test)
    pieces = None if formula is None else find_linear_pieces(compile_activation(formula))
    if pieces is None:
        raise UnsupportedOperationError(_NOT_ELEMENTWISE)

    bounds = [-np.inf, *_find_roots(pieces), np.inf]
    total: TracedValue | None = None
    previous_branch: Steps = ()
    for low, high in pairwise(bounds):
        # Beyond the outermost roots, any point has the sign of the whole interval.
        inner_point = (max(low, min(high, 0) * 2 - 1) + min(high, max(low, 0) * 2 + 1)) / 2
        branch = if_true if _evaluate_branch(test, inner_point)[0] > 0 else if_false
        clamp = "z" if low == -np.inf else f"max(z, {low!r})"
        clamp = clamp if high == np.inf else f"min({clamp}, {high!r})"
        term = ancestor.apply_steps(Elementwise(clamp), *branch)
        if total is not None:
            start = _evaluate_branch(branch, low)
            _require_continuity(_evaluate_branch(previous_branch, low), start, low)
            if start.any():
                term = term.apply_steps(Scale(bias=-broadcast_constant(start, start.shape)))
            term = add_values(total, term)
        total = term
        previous_branch = branch
    assert total is not None
    return total


def _is_same_tensor(first: Any, second: Any) -> bool:
    are_traced = isinstance(first, TracedTensor) and isinstance(second, TracedTensor)
    return are_traced and first.value is second.value


def _as_value(operand: Any, shape: Shape, reference: TracedValue) -> TracedValue:
    """Return an operand as a traced value. A constant is a function of `reference`."""
    if isinstance(operand, TracedTensor):
        return operand.broadcast_to(shape)
    constant = broadcast_constant(operand, shape)
    if not np.isfinite(constant).all():
        raise UnsupportedOperationError("with a value that is not finite")
    bias = float(np.max(constant)) if np.ptp(constant) == 0 else constant
    return reference.apply_steps(Scale(0.0, bias))


def _find_roots(pieces: LinearPieces) -> list[float]:
    """Return the inputs at which a piecewise-linear function reaches zero, ascending."""
    intervals = pairwise([-np.inf, *pieces.kinks, np.inf])
    roots = set()
    for (low, high), slope, offset in zip(intervals, pieces.slopes, pieces.intercepts, strict=True):
        if slope and low <= -offset / slope <= high:
            roots.add(float(-offset / slope) + 0.0)
    return sorted(roots)


@ignore_float_errors
def _evaluate_branch(steps: Steps, z: float) -> Array:
    """Evaluate element-wise steps at `z`. The result has shape (1,) or (width,)."""
    values = np.array([z], np.float64)
    for step in steps:
        match step:
            case Elementwise(formula):
                values = compile_activation(formula)(values)
            case Scale(gain, bias):
                values = gain * values + bias
            case _:
                raise UnsupportedOperationError(_NOT_ELEMENTWISE)
    return values


def _require_continuity(left: Array, right: Array, threshold: float) -> None:
    if not np.allclose(left, right, rtol=_MAX_RELATIVE_JUMP, atol=1e-12):
        raise UnsupportedOperationError(f"whose result jumps at {threshold:g}")
