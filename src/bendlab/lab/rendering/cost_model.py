"""Estimates of what a network costs to evaluate, from which views set their budgets.

The unit is one multiplication in a matrix product, about 0.07 ns on one core. Budgets are counts
and not times, so that a scene gives the same image on any machine.
"""

import math

from bendlab.engine.errors import InputError
from bendlab.engine.formulas.budget import require_operation_budget
from bendlab.engine.formulas.piecewise import find_linear_pieces
from bendlab.engine.jacobian_fields import MAX_FINITE_DIFFERENCE_PARAMETERS
from bendlab.engine.layers import Layer
from bendlab.engine.network import Network
from bendlab.lab.model.network_cost import (
    estimate_call_cost,
    estimate_formula_cost,
    estimate_point_cost,
)

MAX_FORMULA_COST = 20_000_000
"""The limit for all of a network's formulas at one point. It admits `gelu` on 65,536 units."""
REGION_SEARCH_BUDGET = 1.5e10
KINK_LAYER_COST = 1_500
"""The fixed cost of testing one region against one kink of a layer."""
KINK_UNIT_COST = 60
"""The additional cost of that test for each unit."""
MAX_DIFFERENCES_COST = 5e9
"""The limit for the call overhead of two forward passes per weight, in one block of points."""


def choose_resolution(
    network: Network, budget: float, min_resolution: int, max_resolution: int
) -> int:
    """Choose the size of a square lattice on which to evaluate a network.

    Args:
        network: The network to evaluate at each point.
        budget: The cost of the whole lattice.
        min_resolution: The lower bound of the result.
        max_resolution: The upper bound of the result, which takes precedence.

    Returns:
        The number of points along each axis.
    """
    resolution = int(math.sqrt(budget / estimate_point_cost(network)))
    return min(max(resolution, min_resolution), max_resolution)


def get_region_limit(network: Network, limit: int, search_count: int = 1) -> int:
    """Return how many regions a view may search for.

    Args:
        network: The network to search. Each region costs a forward pass, and a test of each kink.
        limit: The limit for a small network.
        search_count: How many searches share the budget.

    Returns:
        `limit`, or for a large network the lower limit that fits `REGION_SEARCH_BUDGET`, to one
        significant digit.
    """
    region_cost = estimate_point_cost(network)
    for leaf in network.iter_leaves():
        if not isinstance(leaf, Layer):
            continue
        linear_pieces = find_linear_pieces(leaf.formula)
        if linear_pieces is not None:
            kink_cost = KINK_LAYER_COST + KINK_UNIT_COST * leaf.outputs
            region_cost += len(linear_pieces.kinks) * kink_cost
    budgeted_count = REGION_SEARCH_BUDGET / search_count / region_cost
    rounded_count = int(float(f"{budgeted_count:.0e}"))
    return max(1, min(limit, rounded_count))


def require_affordable(network: Network, weight_differences: bool = False) -> None:
    """Refuse a network whose coarsest frame would already exceed the budgets.

    Args:
        network: The network to draw.
        weight_differences: Whether the heatmap takes finite differences of every weight.

    Raises:
        InputError: If it exceeds `MAX_OPERATIONS`, `MAX_FORMULA_COST` or `MAX_DIFFERENCES_COST`.
    """
    # This count needs no expression graph. Building those of many long formulas takes seconds.
    require_operation_budget(network.count_operations())
    cost = estimate_formula_cost(network)
    if cost > MAX_FORMULA_COST:
        raise InputError(
            f"This network is too slow to draw: its activations cost {cost:,} multiplications at "
            f"each point, and the limit is {MAX_FORMULA_COST:,}. "
            "Use shorter formulas or fewer units."
        )
    # Above `MAX_FINITE_DIFFERENCE_PARAMETERS`, `sample_field` refuses and names that limit.
    if weight_differences and network.parameter_count <= MAX_FINITE_DIFFERENCE_PARAMETERS:
        pass_count = 2 * network.parameter_count
        if pass_count * estimate_call_cost(network) > MAX_DIFFERENCES_COST:
            raise InputError(
                f"Finite differences of the weights take {pass_count:,} forward passes, and this "
                "network is too deep for that. Use the exact method, or fewer layers."
            )
