"""Interval evaluation of the branches that float64 cannot decide.

tanh(−20) rounds to −1 and softplus(−800) underflows to 0, so a comparison with −1 or 0 ties
although the true values differ. `build_tie_condition` finds such inputs cheaply, and
`enclose_formula` evaluates them again in interval arithmetic.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from bendlab.engine.formulas.derivatives import NONSMOOTH_OPERATIONS
from bendlab.engine.formulas.expression import (
    ZERO,
    Node,
    apply_operation,
    make_constant,
    sort_topologically,
)
from bendlab.engine.formulas.intervals import (
    ABSOLUTE_MARGIN,
    Interval,
    apply_to_bounds,
    bound_constant,
)
from bendlab.engine.formulas.kernels import KERNELS

_TIE_TOLERANCE = make_constant(1e-9)
"""Operands closer than this, relative to their magnitude, are evaluated again with bounds."""

_EXACT_OPERATIONS = NONSMOOTH_OPERATIONS | {"negative"}
_MIN_EXACT_FACTOR = 1e-10
_MAX_EXACT_FACTOR = 1e10


def find_exact_nodes(root: Node) -> set[Node]:
    """Return the nodes under `root` that cannot round or underflow onto a threshold.

    These are variables, constants, moderate multiples of a variable, and abs, max, min and
    negation of such nodes: everything in ReLU, leaky ReLU and ReLU6.
    """
    exact_nodes: set[Node] = set()
    for node in sort_topologically([root]):
        if not node.args or (node.op in _EXACT_OPERATIONS and exact_nodes.issuperset(node.args)):
            exact_nodes.add(node)
        elif node.op == "multiply":
            factor, operand = node.args
            is_moderate = _MIN_EXACT_FACTOR < abs(factor.number) < _MAX_EXACT_FACTOR
            if is_moderate and operand.op == "variable":
                exact_nodes.add(node)
    return exact_nodes


def build_tie_condition(roots: Iterable[Node]) -> Node:
    """Build the condition that a comparison under `roots` nearly ties or a sum nearly cancels."""
    condition = ZERO
    for node in sort_topologically(roots):
        if node.op in NONSMOOTH_OPERATIONS:
            a = node.args[0]
            b = ZERO if node.op == "abs" else node.args[1]
            margin = _TIE_TOLERANCE * apply_operation("abs", a) + make_constant(ABSOLUTE_MARGIN)
            condition |= apply_operation("greater", margin, apply_operation("abs", a - b))
        elif node.op in ("add", "subtract"):
            margin = _TIE_TOLERANCE * apply_operation("abs", node.args[0])
            condition |= apply_operation("greater", margin, apply_operation("abs", node))
    return condition


def enclose_formula(root: Node, inputs: Mapping[str, Interval]) -> tuple[Interval, Any]:
    """Bound the true value of an expression.

    Args:
        root: The expression.
        inputs: Bounds for each variable, all of one shape. Equal bounds mean an exact value.

    Returns:
        The bounds, which also mark where the expression is proved constant on the left of the
        inputs, and a mask of where the bounds leave a branch or a zero undecided.
    """
    bounds, undecided = _propagate_bounds(root, inputs)
    extended_inputs = {
        name: Interval(np.where(x.is_point, np.nextafter(x.low, -np.inf), x.low), x.high)
        for name, x in inputs.items()
    }
    extended_bounds, _ = _propagate_bounds(root, extended_inputs)
    template = next(iter(inputs.values())).low
    low, high, is_constant, undecided, _ = np.broadcast_arrays(
        bounds.low, bounds.high, extended_bounds.is_constant, undecided, template
    )
    return Interval(low, high, is_constant), undecided


def _propagate_bounds(root: Node, inputs: Mapping[str, Interval]) -> tuple[Interval, Any]:
    node_bounds: dict[Node, Interval] = {}
    undecided: Any = np.False_
    for node in sort_topologically([root]):
        if node.is_constant:
            bounds = bound_constant(node.number)
        elif not node.args:
            bounds = inputs[node.name]
        else:
            a = node_bounds[node.args[0]]
            b = node_bounds[node.args[-1]]
            bounds = _narrow_exact_result(node.op, a, b, apply_to_bounds(node, a, b))
            if node.op in ("max", "min"):
                is_ordered = (a.high < b.low) | (b.high < a.low) | (a.is_point & b.is_point)
                undecided = undecided | ~is_ordered
        has_known_sign = (bounds.low > 0) | (bounds.high < 0) | bounds.is_zero
        undecided = undecided | ~has_known_sign
        node_bounds[node] = bounds
    return node_bounds[root], undecided


def _narrow_exact_result(op: str, a: Interval, b: Interval, bounds: Interval) -> Interval:
    """Narrow `bounds` to a point where exact operands lose no term and do not underflow."""
    if op not in ("add", "subtract", "multiply", "divide"):
        return bounds
    value = KERNELS[op](a.low, b.low)
    if op in ("add", "subtract"):
        # A sum is exact if each term can be recovered from it and the other term.
        term = b.low if op == "add" else -b.low
        is_exact = (value - a.low == term) & (value - term == a.low)
    else:
        is_exact = np.abs(value) >= ABSOLUTE_MARGIN
    is_exact = is_exact & a.is_point & b.is_point & np.isfinite(value)
    low = np.where(is_exact, value, bounds.low)
    high = np.where(is_exact, value, bounds.high)
    return Interval(low, high, bounds.is_constant)
