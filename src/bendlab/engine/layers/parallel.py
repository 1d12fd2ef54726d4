"""The sum of parallel branches, as in a residual block with a projection shortcut."""

import copy
from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Any, Self, override

import numpy as np

from bendlab.engine import limits
from bendlab.engine.errors import InputError, format_value
from bendlab.engine.layers.base import BaseLayer, Chain, FactoredGradient
from bendlab.engine.layers.residual import measure_nesting_depth
from bendlab.engine.types import Array


class Parallel(BaseLayer):
    """The sum F₁(x) + F₂(x) + … of branches that have the same output width.

    Args:
        branches: Two or more lists of layers. An empty list is the identity.

    Attributes:
        branches: The same branches, as a tuple of chains.

    Raises:
        InputError: If there are too few or too many branches, one contains `Features`, or they
            are nested too deeply.
    """

    branches: tuple[Chain, ...]
    _operation_count: int

    def __init__(self, branches: Iterable[Iterable[BaseLayer]]) -> None:
        chains = tuple(map(Chain, branches)) if isinstance(branches, Iterable) else ()
        if len(chains) < 2:
            raise InputError(f"Expected two or more lists of layers, got {format_value(branches)}.")
        limits.require_at_most(len(chains), limits.MAX_LAYERS, "branches")
        if sum(not chain.layers for chain in chains) > 1:
            raise InputError("Expected at most one empty branch in a Parallel.")
        layers = [layer for chain in chains for layer in chain.layers]
        self._set_attributes(
            branches=chains,
            nesting_depth=measure_nesting_depth(layers, "Parallel"),
            _operation_count=sum(chain.count_operations() for chain in chains),
        )

    @override
    def forward(self, x: Array) -> Array:
        return _add_arrays(branch.forward(x) for branch in self.branches)

    @override
    def linearize(self, x: Array, generic: bool = False) -> tuple[Array, list[Any]]:
        results = [branch.linearize(x, generic) for branch in self.branches]
        return _add_arrays(y for y, _ in results), [cache for _, cache in results]

    @override
    def tangent(self, cache: list[Any], dx: Array) -> Array:
        pairs = zip(self.branches, cache, strict=True)
        return _add_arrays(branch.tangent(branch_cache, dx) for branch, branch_cache in pairs)

    @override
    def backward(self, cache: list[Any], dy: Array) -> tuple[Array, list[FactoredGradient]]:
        pairs = zip(self.branches, cache, strict=True)
        results = [branch.backward(branch_cache, dy) for branch, branch_cache in pairs]
        gradients = [gradient for _, branch_gradients in results for gradient in branch_gradients]
        return _add_arrays(dx for dx, _ in results), gradients

    @override
    def get_output_width(self, width: int) -> int:
        widths = [branch.get_output_width(width) for branch in self.branches]
        if len(set(widths)) > 1:
            raise InputError(f"Expected a Parallel's branches to have one width, got {widths}.")
        return widths[0]

    @override
    def count_operations(self) -> int:
        return self._operation_count

    @override
    def iter_leaves(self) -> Iterator[BaseLayer]:
        for branch in self.branches:
            yield from branch.iter_leaves()

    @override
    def parameters(self) -> list[Array]:
        return [array for branch in self.branches for array in branch.parameters()]

    @override
    def bind_parameters(self, parameters: Iterator[Array]) -> Self:
        branches = tuple(branch.bind_parameters(parameters) for branch in self.branches)
        layer = copy.copy(self)
        layer._set_attributes(branches=branches)
        return layer

    def __repr__(self) -> str:
        return f"Parallel({[list(branch.layers) for branch in self.branches]})"


def _add_arrays(arrays: Iterable[Array]) -> Array:
    return reduce(np.add, arrays)
