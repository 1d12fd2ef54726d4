"""Estimates of what a network costs to evaluate.

The unit is one multiplication in a matrix product. Costs are counts and not measured times, so a
scene gives the same result on any machine.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from bendlab.engine import limits
from bendlab.engine.formulas.expression import sort_topologically
from bendlab.engine.formulas.formula import Formula
from bendlab.engine.layers import Features, Layer, MaxPool, Softmax
from bendlab.engine.layers.features import compile_feature
from bendlab.engine.network import Network

SECONDS_PER_COST = 7e-11
"""The approximate time of one unit of cost, on one core."""
ARITHMETIC_COST = 10
TRANSCENDENTAL_COST = 120
"""One elementwise operation, for one unit at one point."""
NUMPY_CALL_COST = 30_000
"""The overhead of one NumPy call, whatever the size of its arrays."""
MAX_EVALUATION_SECONDS = 1.0
"""For one forward pass over a built-in data set. A frame takes several."""
MAX_TABLE_VALUES = 8_000_000
"""Rows × (inputs + outputs) of a built-in data set."""

_UNIT_COST = 40
_CALLS_PER_LAYER = 3
_ARITHMETIC = frozenset(
    {"add", "subtract", "multiply", "divide", "negative", "abs", "max", "min", "select"}
)


class _FormulaSize(NamedTuple):
    operation_count: int
    cost: int


@lru_cache(maxsize=512)
def _measure_formula(formula: Formula) -> _FormulaSize:
    operations = [node.op for node in sort_topologically([formula.root]) if node.args]
    costs = (ARITHMETIC_COST if op in _ARITHMETIC else TRANSCENDENTAL_COST for op in operations)
    return _FormulaSize(len(operations), sum(costs))


def _iterate_formulas(network: Network) -> Iterator[tuple[_FormulaSize, int]]:
    """Yield each formula's size, and the number of units that apply it."""
    for leaf in network.iter_leaves():
        if isinstance(leaf, Layer):
            yield _measure_formula(leaf.formula), leaf.outputs
        elif isinstance(leaf, Features):
            for text in leaf.formulas:
                yield _measure_formula(compile_feature(text)), 1


def estimate_formula_cost(network: Network) -> int:
    """Return the cost of the activations and features alone, at one point."""
    return sum(size.cost * unit_count for size, unit_count in _iterate_formulas(network))


def estimate_call_cost(network: Network) -> int:
    """Return the overhead of one forward pass, whatever the number of points."""
    call_count = sum(
        size.operation_count + _CALLS_PER_LAYER for size, _ in _iterate_formulas(network)
    )
    return NUMPY_CALL_COST * max(call_count, 1)


def estimate_point_cost(network: Network) -> int:
    """Return the cost of one point's forward pass: weights, units and formulas."""
    row_count = sum(len(array) for array in network.parameters())
    cost = 1 + network.parameter_count + _UNIT_COST * row_count + estimate_formula_cost(network)
    for leaf in network.iter_leaves():
        if isinstance(leaf, Layer) and not leaf.is_dense:
            # Each input is copied for every window that reads it.
            copy_count = max(leaf.inputs, leaf.outputs) * leaf.weight[0, 0].size
            cost += leaf.count_multiplications() + ARITHMETIC_COST * copy_count
            cost += 2 * _UNIT_COST * leaf.outputs
        elif isinstance(leaf, MaxPool):
            cost += _UNIT_COST * leaf.indices.size
        elif isinstance(leaf, Softmax):
            cost += 3 * TRANSCENDENTAL_COST * network.outputs
    return cost


def require_evaluation_budget(row_count: int, network: Network) -> None:
    """Refuse a built-in data set of `row_count` points that is too large for `network`.

    Raises:
        InputError: If one pass exceeds `MAX_EVALUATION_SECONDS` or `MAX_TABLE_VALUES`.
    """
    first_layer = network.layers[0]
    input_count = len(first_layer.formulas) if isinstance(first_layer, Features) else 2
    point_seconds = estimate_point_cost(network) * SECONDS_PER_COST
    limit = min(
        int(MAX_EVALUATION_SECONDS / point_seconds),
        MAX_TABLE_VALUES // (input_count + network.outputs),
    )
    limits.require_at_most(row_count, limit, "built-in points (source.count) for this network")
