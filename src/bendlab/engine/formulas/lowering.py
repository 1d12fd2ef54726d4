"""Conversion of a syntax tree to an expression graph of primitive operations.

Named activations are expanded, and forms that cancel or overflow in float64 are replaced by
numerically stable equivalents.
"""

import ast
import math
from collections.abc import Mapping
from functools import cache, partial, reduce

from bendlab.engine.formulas.expression import ONE, TWO, Node, apply_operation, make_constant
from bendlab.engine.formulas.kernels import RANGES
from bendlab.engine.formulas.parser import parse_formula, walk_postorder
from bendlab.engine.formulas.registry import ACTIVATIONS, CONSTANTS, FUNCTIONS, PRIMITIVES

MAX_EXPANDED_POWER = 8
"""Integer powers up to this become products: z*z*z is twenty times as fast as z**3."""

# Constant factors are merged only if their product is far from underflow and overflow.
_MIN_MERGED_FACTOR = 1e-100
_MAX_MERGED_FACTOR = 1e100

_BINARY_OPERATIONS = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.Pow: "power",
}


def lower_syntax_tree(tree: ast.expr, scope: Mapping[str, Node], beta: float = 1.0) -> Node:
    """Build the expression graph of a parsed formula.

    Args:
        tree: A result of `parse_formula`.
        scope: The node to substitute for each variable.
        beta: The β of any `silu` in the formula.

    Returns:
        The root of the graph.
    """
    nodes: dict[ast.expr, Node] = {}
    for subtree in walk_postorder(tree):
        match subtree:
            case ast.Constant(float(number)):
                nodes[subtree] = make_constant(number)
            case ast.Name(name) if name not in FUNCTIONS:
                nodes[subtree] = scope[name] if name in scope else make_constant(CONSTANTS[name])
            case ast.UnaryOp(ast.USub(), operand):
                nodes[subtree] = -nodes[operand]
            case ast.UnaryOp(ast.UAdd(), operand):
                nodes[subtree] = nodes[operand]
            case ast.BinOp(left, operator, right):
                op = _BINARY_OPERATIONS[type(operator)]
                nodes[subtree] = _lower_binary_operation(op, nodes[left], nodes[right])
            case ast.Call(ast.Name(name), args):
                nodes[subtree] = _lower_call(name, [nodes[arg] for arg in args], beta)
    return nodes[tree]


@cache
def parse_named_activation(name: str) -> ast.expr:
    """Return the cached syntax tree of `ACTIVATIONS[name]`."""
    return parse_formula(ACTIVATIONS[name].formula, ("z", "beta"))


def _lower_call(name: str, args: list[Node], beta: float) -> Node:
    if name in ("max", "min"):
        return reduce(partial(_lower_extremum, name), args)
    argument = args[0]
    if name == "log":
        u = _match_one_plus("exp", argument)
        if u is not None:  # log(1 + exp(u)) = softplus(u)
            return apply_operation("softplus", u)
    if name == "log1p" and argument.op == "exp":
        return apply_operation("softplus", argument.args[0])
    if name in PRIMITIVES:
        return apply_operation(name, argument)
    scope = {"z": argument, "beta": make_constant(beta)}
    return lower_syntax_tree(parse_named_activation(name), scope, beta)


def _lower_extremum(op: str, a: Node, b: Node) -> Node:
    """Build max or min, dropping a constant that the other operand's range never reaches."""
    for function, limit in ((a, b), (b, a)):
        if limit.is_constant and function.op in RANGES:
            infimum, supremum = RANGES[function.op]
            is_unreachable = limit.number <= infimum if op == "max" else limit.number >= supremum
            if is_unreachable:
                return function
    return apply_operation(op, a, b)


def _lower_binary_operation(op: str, a: Node, b: Node) -> Node:
    match op:
        case "add":
            return _lower_sum(a, b)
        case "subtract":
            return _lower_difference(a, b)
        case "multiply":
            return _lower_product(a, b)
        case "divide":
            return _lower_quotient(a, b)
        case _:
            return _lower_power(a, b)


def _lower_sum(a: Node, b: Node) -> Node:
    total = apply_operation("add", a, b)
    u = _match_one_plus("tanh", total)
    if u is not None:  # 1 + tanh(u) = 2σ(2u)
        return TWO * apply_operation("sigmoid", _lower_product(TWO, u))
    u = _match_one_plus("erf", total)
    if u is not None:  # 1 + erf(u) = erfc(−u)
        return apply_operation("erfc", -u)
    return total


def _lower_difference(a: Node, b: Node) -> Node:
    if a is ONE and b.op in ("tanh", "erf"):  # 1 − f(u) = 1 + f(−u) for odd f
        return _lower_sum(ONE, apply_operation(b.op, -b.args[0]))
    if a is ONE and b.op == "sigmoid":  # 1 − σ(u) = σ(−u)
        return apply_operation("sigmoid", -b.args[0])
    if b is ONE and a.op == "exp":
        return apply_operation("expm1", a.args[0])
    return apply_operation("subtract", a, b)


def _lower_product(a: Node, b: Node) -> Node:
    product = apply_operation("multiply", a, b)
    if product.is_constant:
        return product
    a_factor, a_operand = _split_constant_factor(a)
    b_factor, b_operand = _split_constant_factor(b)
    factor = a_factor * b_factor
    if _MIN_MERGED_FACTOR < abs(factor) < _MAX_MERGED_FACTOR:
        return make_constant(factor) * (a_operand * b_operand)
    return product


def _lower_quotient(a: Node, b: Node) -> Node:
    u = _match_one_plus("exp", b)
    if u is not None:  # a / (1 + exp(u)) = a·σ(−u)
        return a * apply_operation("sigmoid", -u)
    return apply_operation("divide", a, b)


def _lower_power(base: Node, exponent: Node) -> Node:
    if base is make_constant(math.e):
        return apply_operation("exp", exponent)
    if exponent.is_constant and exponent.number in range(1, MAX_EXPANDED_POWER + 1):
        return reduce(Node.__mul__, [base] * int(exponent.number))
    return apply_operation("power", base, exponent)


def _match_one_plus(op: str, node: Node) -> Node | None:
    """Return u if `node` is 1 + op(u) or op(u) + 1, and None otherwise."""
    if node.op != "add" or ONE not in node.args:
        return None
    left, right = node.args
    term = right if left is ONE else left
    return term.args[0] if term.op == op else None


def _split_constant_factor(node: Node) -> tuple[float, Node]:
    """Return a number and a node whose product is `node`."""
    if node.is_constant:
        return node.number, ONE
    if node.op == "multiply" and node.args[0].is_constant:
        return node.args[0].number, node.args[1]
    return 1.0, node
