"""Symbolic forward-mode differentiation.

Only primitive operations have rules. Every activation's derivative follows from the chain rule.
"""

import math
from collections.abc import Callable

from bendlab.engine.formulas.expression import (
    ONE,
    TWO,
    ZERO,
    Node,
    apply_operation,
    contains_operation,
    make_constant,
    make_selection,
    sort_topologically,
)

PARTIAL_OPERATIONS = frozenset({"log", "log1p", "sqrt", "power", "divide"})
"""Operations whose value or derivative is undefined for some arguments."""

NONSMOOTH_OPERATIONS = frozenset({"abs", "max", "min"})
"""Operations that choose between two branches, and have a kink where the branches meet."""

_ERF_SCALE = make_constant(2 / math.sqrt(math.pi))

# dy/du for y = f(u). The textbook forms y(1 − y) and 1 − y² cancel to zero in the tails.
_UNARY_DERIVATIVES: dict[str, Callable[[Node, Node], Node]] = {
    "negative": lambda u, y: -ONE,
    "exp": lambda u, y: y,
    "expm1": lambda u, y: apply_operation("exp", u),
    "log": lambda u, y: ONE / u,
    "log1p": lambda u, y: ONE / (ONE + u),
    "sqrt": lambda u, y: make_constant(0.5) / y,
    "sin": lambda u, y: apply_operation("cos", u),
    "cos": lambda u, y: -apply_operation("sin", u),
    "tanh": lambda u, y: ONE / (apply_operation("cosh", u) * apply_operation("cosh", u)),
    "erf": lambda u, y: _ERF_SCALE * apply_operation("exp", -(u * u)),
    "erfc": lambda u, y: -_ERF_SCALE * apply_operation("exp", -(u * u)),
    "sigmoid": lambda u, y: y * apply_operation("sigmoid", -u),
    "softplus": lambda u, y: apply_operation("sigmoid", u),
}


def differentiate(root: Node, variable_name: str) -> dict[Node, Node]:
    """Differentiate every node of an expression.

    Args:
        root: The expression.
        variable_name: The variable to differentiate with respect to.

    Returns:
        A mapping from each node under `root` to its derivative. At a kink, that is the left
        derivative.
    """
    slopes: dict[Node, Node] = {}
    for node in sort_topologically([root]):
        if node.args:
            slopes[node] = _differentiate_operation(node, slopes)
        else:
            slopes[node] = ONE if node.name == variable_name else ZERO
    return slopes


def split_branches(node: Node, slopes: dict[Node, Node]) -> tuple[Node, Node, Node]:
    """Express abs, max or min as a choice between two branches.

    Args:
        node: A node whose operation is in `NONSMOOTH_OPERATIONS`.
        slopes: The derivatives of its arguments. For abs(u), that of −u is added.

    Returns:
        A condition, the branch where it is true, and the branch where it is false. At a tie, the
        condition selects the branch that applies immediately to the left.
    """
    first = node.args[0]
    second = -first if node.op == "abs" else node.args[1]
    slopes.setdefault(second, -slopes[first])
    # `first` is selected where a > b.
    a = second if node.op == "min" else first
    b = first if node.op == "min" else second
    # Immediately to the left of a tie, the larger operand is the one with the smaller slope.
    condition = make_selection(
        apply_operation("greater", slopes[b], slopes[a]),
        apply_operation("at_least", a, b),
        apply_operation("greater", a, b),
    )
    return condition, first, second


def _differentiate_operation(node: Node, slopes: dict[Node, Node]) -> Node:
    a = node.args[0]
    b = node.args[-1]
    da = slopes[a]
    db = slopes[b]
    match node.op:
        case "add":
            return da + db
        case "subtract":
            return da - db
        case "multiply":
            return TWO * a * da if a is b else da * b + a * db
        case "divide":
            return (da - node * db) / b
        case "power":
            base_term = _apply_chain_rule(b * apply_operation("power", a, b - ONE), a, da)
            # 0^z is constant, although log(0) is infinite.
            is_zero_base = apply_operation("equal", a, ZERO)
            log_base = make_selection(is_zero_base, ZERO, apply_operation("log", a))
            return base_term + _apply_chain_rule(node * log_base, b, db)
        case op if op in NONSMOOTH_OPERATIONS:
            condition, if_true, if_false = split_branches(node, slopes)
            if slopes[if_true] is ONE and slopes[if_false] is ZERO:
                return apply_operation("indicator", condition)
            return make_selection(condition, slopes[if_true], slopes[if_false])
        case op if op in PARTIAL_OPERATIONS:
            return _apply_chain_rule(_UNARY_DERIVATIVES[op](a, node), a, da)
        case op:
            return _UNARY_DERIVATIVES[op](a, node) * da


def _apply_chain_rule(outer_slope: Node, inner: Node, inner_slope: Node) -> Node:
    """Multiply two slopes, with ∞ · 0 = 0 on a flat branch, as in sqrt(relu(z)) for z < 0."""
    slope = outer_slope * inner_slope
    if contains_operation(inner, NONSMOOTH_OPERATIONS):
        return make_selection(apply_operation("equal", inner_slope, ZERO), ZERO, slope)
    return slope
