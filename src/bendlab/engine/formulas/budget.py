"""The size of formulas in primitive operations, counted without building their graphs."""

import ast
from functools import cache

from bendlab.engine.errors import InputError
from bendlab.engine.formulas.lowering import MAX_EXPANDED_POWER, parse_named_activation
from bendlab.engine.formulas.registry import ACTIVATIONS, PRIMITIVES

MAX_OPERATIONS = 8_000
"""The limit for drawing a network, over all its formulas. 256 GELU layers have 2,816."""


def count_operations(tree: ast.expr) -> int:
    """Count the operations of a parsed formula, with named activations and powers expanded."""
    count = 0
    pending = [tree]
    while pending:
        match pending.pop():
            case ast.BinOp(base, ast.Pow(), ast.Constant(float(exponent))) if (
                2 <= exponent <= MAX_EXPANDED_POWER
            ):
                count += int(exponent) - 1
                pending.append(base)
            case ast.BinOp(left, _, right):
                count += 1
                pending += (left, right)
            case ast.UnaryOp(_, operand):
                count += 1
                pending.append(operand)
            case ast.Call(ast.Name(name), args):
                if name in ACTIVATIONS:
                    count += _count_activation_operations(name)
                else:
                    count += max(1, len(args) - 1)
                pending += args
    return count


@cache
def _count_activation_operations(name: str) -> int:
    return 1 if name in PRIMITIVES else count_operations(parse_named_activation(name))


def require_operation_budget(operation_count: int) -> None:
    """Check that a network's formulas are small enough to draw.

    Args:
        operation_count: The result of the network's `count_operations`.

    Raises:
        InputError: If `operation_count` exceeds `MAX_OPERATIONS`.
    """
    if operation_count > MAX_OPERATIONS:
        raise InputError(
            f"Expected at most {MAX_OPERATIONS:,} operations in all of a network's formulas "
            f"together, got at least {operation_count:,}. Use shorter formulas or fewer layers."
        )
