"""The kinks and slopes of piecewise-linear formulas, computed in exact rational arithmetic."""

import math
from bisect import bisect_right
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bendlab.engine import limits
from bendlab.engine.formulas.derivatives import NONSMOOTH_OPERATIONS
from bendlab.engine.formulas.expression import (
    Node,
    SymbolicFunction,
    apply_operation,
    make_constant,
    sort_topologically,
)
from bendlab.engine.types import Array


class LinearPieces(NamedTuple):
    """φ(z) = slopes[i]·z + intercepts[i] for kinks[i − 1] < z ≤ kinks[i].

    Attributes:
        kinks: The inputs at which the slope changes, in increasing order: (K,).
        slopes: The slope of each piece: (K + 1,).
        intercepts: The intercept of each piece: (K + 1,).
    """

    kinks: Array
    slopes: Array
    intercepts: Array


class _Line(NamedTuple):
    slope: Fraction
    intercept: Fraction


class _ExactPieces(NamedTuple):
    """`LinearPieces` in fractions. There is one more line than there are kinks."""

    kinks: list[Fraction]
    lines: list[_Line]


class _NonlinearError(Exception):
    """A subexpression is curved or undefined on some interval."""


_IDENTITY_LINE = _Line(Fraction(1), Fraction(0))


@lru_cache(maxsize=256)
def find_linear_pieces(formula: SymbolicFunction) -> LinearPieces | None:
    """Split an activation into linear pieces.

    Args:
        formula: A formula in one variable.

    Returns:
        The pieces, or None if the formula is curved or undefined anywhere.

    Raises:
        InputError: If a subexpression has more than `limits.MAX_KINKS` kinks.
    """
    pieces: dict[Node, _ExactPieces] = {}
    try:
        for node in sort_topologically([formula.root]):
            if node.args:
                pieces[node] = _apply_to_pieces(node.op, [pieces[arg] for arg in node.args])
            else:
                line = _make_constant_line(node.number) if node.is_constant else _IDENTITY_LINE
                pieces[node] = _ExactPieces([], [line])
        kinks, lines = pieces[formula.root]
        slopes, intercepts = np.array(lines, dtype=np.float64).T.copy()
        return LinearPieces(np.array(kinks, dtype=np.float64), slopes, intercepts)
    except _NonlinearError, OverflowError:
        return None


def get_affine_coefficients(formula: SymbolicFunction) -> tuple[float, ...] | None:
    """Return the slope along each variable and then the intercept, or None if not affine."""
    slopes = [node_slopes[formula.root] for node_slopes in formula.node_slopes]
    if not all(slope.is_constant for slope in slopes):
        return None
    intercept = formula(*np.zeros((len(slopes), 1)))[0]
    coefficients = (*(slope.number for slope in slopes), float(intercept))
    return coefficients if all(map(math.isfinite, coefficients)) else None


def _apply_to_pieces(op: str, args: list[_ExactPieces]) -> _ExactPieces:
    """Apply `op` on each interval between the kinks of `args`. An end of None is infinite."""
    kinks = sorted({kink for arg in args for kink in arg.kinks})
    result = _ExactPieces([], [])
    for start, end in zip([None, *kinks], [*kinks, None], strict=True):
        lines = [arg.lines[0 if start is None else bisect_right(arg.kinks, start)] for arg in args]
        if op in NONSMOOTH_OPERATIONS:
            segments = _apply_nonsmooth_operation(op, lines, start, end)
        else:
            segments = [(start, _apply_smooth_operation(op, lines))]
        for segment_start, line in segments:
            if segment_start is None:
                result.lines.append(line)
            elif line != result.lines[-1]:
                result.kinks.append(segment_start)
                result.lines.append(line)
    limits.require_at_most(len(result.kinks), limits.MAX_KINKS, "kinks in an activation")
    return result


def _apply_nonsmooth_operation(
    op: str, lines: list[_Line], start: Fraction | None, end: Fraction | None
) -> list[tuple[Fraction | None, _Line]]:
    """Return the one or two lines of abs, max or min on an interval, each with its start."""
    if op == "abs":
        lines = [lines[0], _apply_smooth_operation("negative", lines)]
    # Lines sort by slope, then by intercept: as z → ∞, the second is above the first.
    lower, upper = sorted(lines)
    left = upper if op == "min" else lower
    right = lower if op == "min" else upper
    if lower.slope == upper.slope:
        return [(start, right)]
    intersection = (lower.intercept - upper.intercept) / (upper.slope - lower.slope)
    if start is not None and intersection <= start:
        return [(start, right)]
    if end is not None and intersection >= end:
        return [(start, left)]
    return [(start, left), (intersection, right)]


def _apply_smooth_operation(op: str, lines: list[_Line]) -> _Line:
    a = lines[0]
    b = lines[-1]
    match op:
        case "add":
            return _Line(a.slope + b.slope, a.intercept + b.intercept)
        case "subtract":
            return _Line(a.slope - b.slope, a.intercept - b.intercept)
        case "negative":
            return _Line(-a.slope, -a.intercept)
        case "multiply" if a.slope == 0 or b.slope == 0:
            return _Line(a.slope * b.intercept + a.intercept * b.slope, a.intercept * b.intercept)
        case "divide" if b.slope == 0 and b.intercept != 0:
            return _Line(a.slope / b.intercept, a.intercept / b.intercept)
        case _ if a.slope == 0 and b.slope == 0:
            constants = [make_constant(float(line.intercept)) for line in lines]
            return _make_constant_line(apply_operation(op, *constants).number)
    raise _NonlinearError


def _make_constant_line(number: float) -> _Line:
    if not math.isfinite(number):
        raise _NonlinearError
    return _Line(Fraction(0), Fraction(number))
