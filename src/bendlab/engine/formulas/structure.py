"""Conditions under which an expression is exactly zero, locally linear, or locally constant.

A computed zero may come from underflow or cancellation. These conditions exclude both, because
they are derived from the expression's structure and not only from its value.
"""

from functools import reduce

from bendlab.engine.formulas.derivatives import NONSMOOTH_OPERATIONS, split_branches
from bendlab.engine.formulas.expression import (
    ONE,
    ZERO,
    Node,
    apply_operation,
    make_selection,
    sort_topologically,
)

_ZERO_PRESERVING = {"negative", "abs", "expm1", "log1p", "sqrt", "sin", "tanh", "erf", "divide"}
"""Operations that are zero where their first argument is."""
_EXACT_ONLY_AT_ZERO = {"sin", "cos", "log1p"}
_SATURATING = {"exp", "expm1", "tanh", "cosh", "erf", "erfc", "sigmoid", "softplus"}


def build_zero_condition(root: Node) -> Node:
    """Build a condition that holds only where the true value of `root` is zero."""
    return _build_zero_conditions(root)[root]


def _build_zero_conditions(root: Node) -> dict[Node, Node]:
    is_zero: dict[Node, Node] = {}
    # Where a node has not saturated. The difference of two saturated nodes can cancel to 0.
    is_exact: dict[Node, Node] = {}
    for node in sort_topologically([root]):
        args = node.args
        if node.op in _SATURATING:
            is_exact[node] = ZERO
        elif node.op in _EXACT_ONLY_AT_ZERO:
            is_exact[node] = is_zero[args[0]]
        else:
            is_exact[node] = reduce(Node.__and__, (is_exact[arg] for arg in args), ONE)

        evaluates_to_zero = apply_operation("equal", node, ZERO)
        if node.op == "multiply":
            is_zero[node] = is_zero[args[0]] | is_zero[args[1]]
        elif node.op in _ZERO_PRESERVING:
            is_zero[node] = is_zero[args[0]]
        elif node.op == "power":
            is_zero[node] = is_zero[args[0]] & evaluates_to_zero
        elif node.op == "select":
            is_zero[node] = make_selection(args[0], is_zero[args[1]], is_zero[args[2]])
        elif node.op == "indicator":
            is_zero[node] = evaluates_to_zero
        elif node.op in ("add", "subtract"):
            # Terms that underflowed also sum to 0, so an exact cancellation needs nonzero terms.
            has_nonzero_terms = apply_operation("greater", apply_operation("abs", args[0]), ZERO)
            cancels_exactly = is_exact[node] & evaluates_to_zero & has_nonzero_terms
            is_zero[node] = (is_zero[args[0]] & is_zero[args[1]]) | cancels_exactly
        elif node.op in ("max", "min"):
            is_zero[node] = (is_zero[args[0]] | is_zero[args[1]]) & evaluates_to_zero
        else:
            is_zero[node] = is_exact[node] & evaluates_to_zero
    return is_zero


def build_linear_and_flat_conditions(root: Node, slopes: dict[Node, Node]) -> tuple[Node, Node]:
    """Build the conditions under which an expression is linear, and constant, in one variable.

    Args:
        root: The expression.
        slopes: The derivative of every node under `root` with respect to that variable.

    Returns:
        The conditions that `root` is linear, and that it is constant, immediately to the left of
        the variable's value.
    """
    is_zero = _build_zero_conditions(root)
    is_linear: dict[Node, Node] = {}
    is_flat: dict[Node, Node] = {}
    for node in sort_topologically([root]):
        if not node.args:
            is_linear[node] = ONE
            is_flat[node] = ONE if slopes[node] is ZERO else ZERO
            continue
        a = node.args[0]
        b = node.args[-1]
        flat = is_flat[a] & is_flat[b]
        if node.op in ("add", "subtract", "negative"):
            linear = is_linear[a] & is_linear[b]
            flat |= linear & apply_operation("equal", slopes[node], ZERO)
        elif node.op == "multiply":
            flat |= (is_flat[a] & is_zero[a]) | (is_flat[b] & is_zero[b])
            linear = flat | (is_flat[a] & is_linear[b]) | (is_flat[b] & is_linear[a])
        elif node.op == "divide":
            flat |= is_flat[a] & is_zero[a]
            linear = flat | (is_linear[a] & is_flat[b])
        elif node.op in NONSMOOTH_OPERATIONS:
            condition, _, _ = split_branches(node, slopes)
            linear = make_selection(condition, is_linear[a], is_linear[b])
            flat = make_selection(condition, is_flat[a], is_flat[b])
        else:
            linear = flat
        is_linear[node] = linear
        is_flat[node] = flat
    return is_linear[root], is_flat[root]
