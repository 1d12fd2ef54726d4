"""Interval arithmetic: bounds on a formula's value, given bounds on its variables.

Every result is rounded outward, so a bound is exactly zero only where the true value is.
"""

import math
import sys
from typing import Any, NamedTuple

import numpy as np

from bendlab.engine.formulas.expression import Node, SymbolicFunction, sort_topologically
from bendlab.engine.formulas.kernels import KERNELS, RANGES
from bendlab.engine.formulas.piecewise import find_linear_pieces

RELATIVE_MARGIN = 1e-11
"""An upper bound on the relative error of any kernel, or of the sum over a layer."""
ABSOLUTE_MARGIN = 1e-290
"""An upper bound on any value that underflows."""

_SIGN_PRESERVING_OPERATIONS = {"expm1", "log1p", "sqrt", "tanh", "erf"}
_POSITIVE_OPERATIONS = {"exp", "sigmoid", "softplus", "erfc"}


class Interval(NamedTuple):
    """Elementwise bounds low ≤ value ≤ high, as arrays or numbers. NaN means unknown.

    Attributes:
        low: The lower bounds.
        high: The upper bounds.
        is_constant: Where the value is proved to be constant over the input bounds.
    """

    low: Any
    high: Any
    is_constant: Any = False

    @property
    def is_zero(self) -> Any:
        """Where the value is exactly zero."""
        return (self.low == 0) & (self.high == 0)

    @property
    def is_point(self) -> Any:
        """Where the value is known exactly."""
        return self.low == self.high

    def add(self, other: Interval) -> Interval:
        """Bound the sum of this value and `other`."""
        bounds = Interval(
            self.low + other.low, self.high + other.high, self.is_constant & other.is_constant
        )
        # A floating-point sum is zero only if it is exactly zero.
        return _round_outward(bounds, can_be_negative=False, can_be_positive=False)

    def negate(self) -> Interval:
        """Bound the negation of this value."""
        return Interval(-self.high, -self.low, self.is_constant)

    def multiply(self, other: Interval) -> Interval:
        """Bound the product of this value and `other`."""
        products = [a * b for a in (self.low, self.high) for b in (other.low, other.high)]
        corners = np.array(np.broadcast_arrays(*products))
        is_constant = (self.is_constant & other.is_constant) | self.is_zero | other.is_zero
        is_constant = is_constant & np.isfinite(corners).all(axis=0)
        signs_can_differ = ((self.low < 0) & (other.high > 0)) | ((self.high > 0) & (other.low < 0))
        signs_can_match = ((self.low < 0) & (other.low < 0)) | ((self.high > 0) & (other.high > 0))
        bounds = Interval(corners.min(axis=0), corners.max(axis=0), is_constant)
        return _round_outward(
            bounds, can_be_negative=signs_can_differ, can_be_positive=signs_can_match
        )


def compute_bounds(formula: SymbolicFunction, *inputs: Interval) -> Interval:
    """Bound the value of a formula.

    Args:
        formula: The formula.
        *inputs: Bounds for each of its variables, all of one shape.

    Returns:
        Bounds of that shape.
    """
    node_bounds: dict[Node, Interval] = {}
    for node in sort_topologically([formula.root]):
        if node.args:
            a = node_bounds[node.args[0]]
            b = node_bounds[node.args[-1]]
            node_bounds[node] = apply_to_bounds(node, a, b)
        elif node.is_constant:
            node_bounds[node] = bound_constant(node.number)
        else:
            node_bounds[node] = inputs[formula.variables.index(node.name)]
    low, high, is_constant, _ = np.broadcast_arrays(*node_bounds[formula.root], inputs[0].low)
    return Interval(low, high, is_constant)


def is_flat_on_interval(formula: SymbolicFunction, z: Interval) -> Any:
    """Mark the intervals on which an activation's left derivative is proved to be zero.

    Args:
        formula: A formula in one variable.
        z: Bounds on that variable.

    Returns:
        A mask with the shape of the bounds.
    """
    pieces = find_linear_pieces(formula)
    if pieces is None:
        return compute_bounds(formula, Interval(np.nextafter(z.low, -np.inf), z.high)).is_constant
    first_piece = np.searchsorted(pieces.kinks, z.low)
    last_piece = np.searchsorted(pieces.kinks, z.high)
    # The last comparison is false for NaN bounds.
    return (first_piece == last_piece) & (pieces.slopes[first_piece] == 0) & (z.low <= z.high)


def bound_constant(number: float) -> Interval:
    """Return the interval that contains only `number`, marked as constant."""
    return Interval(np.float64(number), np.float64(number), np.True_)


def bound_magnitude(a: Interval) -> Interval:
    """Bound the absolute value of `a`."""
    low = np.maximum(np.maximum(a.low, -a.high), 0.0)
    return Interval(low, np.maximum(-a.low, a.high), a.is_constant)


def apply_to_bounds(node: Node, a: Interval, b: Interval) -> Interval:
    """Bound the result of one operation.

    Args:
        node: The operation.
        a: Bounds on its first argument.
        b: Bounds on its last argument, which for a unary operation is the first.

    Returns:
        Bounds on the value of `node`.
    """
    match node.op:
        case "add":
            return a.add(b)
        case "subtract":
            return a.add(b.negate())
        case "negative":
            return a.negate()
        case "multiply" if node.args[0] is node.args[1]:
            magnitude = bound_magnitude(a)
            return magnitude.multiply(magnitude)
        case "multiply":
            return a.multiply(b)
        case "divide":
            return a.multiply(_bound_reciprocal(b))
        case "abs":
            return bound_magnitude(a)
        case "max":
            return _bound_maximum(a, b)
        case "min":
            return _bound_maximum(a.negate(), b.negate()).negate()
        case "power":
            return _bound_power(a, b)
        case "sin" | "cos":
            return _bound_sinusoid(node.op, a)
        case op:
            return _bound_monotonic(op, a)


def _round_outward(bounds: Interval, *, can_be_negative: Any, can_be_positive: Any) -> Interval:
    """Widen computed bounds. A zero moves only toward a sign that the true value can have."""
    # A result that overflowed is still known to exceed the largest float.
    low = np.minimum(bounds.low, sys.float_info.max)
    high = np.maximum(bounds.high, -sys.float_info.max)
    return Interval(
        low - RELATIVE_MARGIN * np.abs(low) - ABSOLUTE_MARGIN * can_be_negative,
        high + RELATIVE_MARGIN * np.abs(high) + ABSOLUTE_MARGIN * can_be_positive,
        bounds.is_constant,
    )


def _bound_reciprocal(a: Interval) -> Interval:
    contains_zero = (a.low <= 0) & (a.high >= 0)
    numerator = np.where(contains_zero, np.nan, 1.0)
    bounds = Interval(numerator / a.high, numerator / a.low, a.is_constant)
    return _round_outward(bounds, can_be_negative=a.low < 0, can_be_positive=a.high > 0)


def _bound_maximum(a: Interval, b: Interval) -> Interval:
    low = np.maximum(a.low, b.low)
    high = np.maximum(a.high, b.high)
    # The maximum is constant if both operands are, or if a constant operand is always larger.
    is_constant = (a.is_constant & (b.is_constant | (a.low >= b.high))) | (
        b.is_constant & (b.low >= a.high)
    )
    return Interval(low, high, is_constant & (low <= high) & (low < math.inf))


def _bound_power(base: Interval, exponent: Interval) -> Interval:
    # For a nonnegative base, the extremes are at the corners. Other bases give unknown bounds.
    bases = [np.where(base.low >= 0, bound, np.nan) for bound in (base.low, base.high)]
    powers = [x**y for x in bases for y in (exponent.low, exponent.high)]
    corners = np.array(np.broadcast_arrays(*powers))
    bounds = Interval(
        corners.min(axis=0), corners.max(axis=0), base.is_constant & exponent.is_constant
    )
    can_be_positive = (base.high > 0) | (exponent.low <= 0)
    return _round_outward(bounds, can_be_negative=False, can_be_positive=can_be_positive)


def _bound_sinusoid(op: str, a: Interval) -> Interval:
    # The slopes of sin and cos are at most 1, so the value moves no further than the argument.
    center = KERNELS[op]((a.low + a.high) / 2)
    rounding_error = RELATIVE_MARGIN * (np.abs(a.low) + np.abs(a.high) + abs(center))
    radius = (a.high - a.low) / 2 + rounding_error
    return Interval(np.maximum(center - radius, -1), np.minimum(center + radius, 1), a.is_constant)


def _bound_monotonic(op: str, a: Interval) -> Interval:
    kernel = KERNELS[op]
    if op == "erfc":  # The only decreasing kernel.
        bounds = Interval(kernel(a.high), kernel(a.low), a.is_constant)
    else:
        bounds = Interval(kernel(a.low), kernel(a.high), a.is_constant)
    preserves_sign = op in _SIGN_PRESERVING_OPERATIONS
    bounds = _round_outward(
        bounds,
        can_be_negative=(a.low < 0) & preserves_sign,
        can_be_positive=(op in _POSITIVE_OPERATIONS) | ((a.high > 0) & preserves_sign),
    )
    infimum, supremum = RANGES.get(op, (-math.inf, math.inf))
    return Interval(
        np.maximum(bounds.low, infimum), np.minimum(bounds.high, supremum), a.is_constant
    )
