"""The skip connection x + F(x)."""

from collections.abc import Iterable, Sequence
from typing import Any, override

from bendlab.engine import limits
from bendlab.engine.errors import InputError
from bendlab.engine.layers.base import BaseLayer, Chain, FactoredGradient
from bendlab.engine.layers.features import Features
from bendlab.engine.types import Array


class Residual(Chain):
    """A residual block x + F(x). Its Jacobian is I + J_F, so gradients can bypass F.

    Args:
        layers: The branch F: one or more layers whose output width equals their input width.

    Raises:
        InputError: If `layers` is empty, contains `Features`, or is nested too deeply.
    """

    def __init__(self, layers: Iterable[BaseLayer]) -> None:
        super().__init__(layers)
        if not self.layers:
            raise InputError("Expected at least one layer inside a Residual, got none.")
        self._set_attributes(nesting_depth=measure_nesting_depth(self.layers, "Residual"))

    @override
    def forward(self, x: Array) -> Array:
        return x + super().forward(x)

    @override
    def linearize(self, x: Array, generic: bool = False) -> tuple[Array, list[Any]]:
        branch_y, cache = super().linearize(x, generic)
        return x + branch_y, cache

    @override
    def tangent(self, cache: list[Any], dx: Array) -> Array:
        return dx + super().tangent(cache, dx)

    @override
    def backward(self, cache: list[Any], dy: Array) -> tuple[Array, list[FactoredGradient]]:
        branch_dx, gradients = super().backward(cache, dy)
        return dy + branch_dx, gradients

    @override
    def get_output_width(self, width: int) -> int:
        branch_width = super().get_output_width(width)
        if branch_width != width:
            raise InputError(
                f"Expected a Residual to keep its width of {width}, got {branch_width}."
            )
        return width


def measure_nesting_depth(layers: Sequence[BaseLayer], block_name: str) -> int:
    """Return the nesting depth of a block around `layers`.

    Raises:
        InputError: If it exceeds the limit, or `layers` contains `Features`.
    """
    if any(isinstance(layer, Features) for layer in layers):
        raise InputError(
            f"Expected Features only as a network's first layer, not in a {block_name}."
        )
    nesting_depth = 1 + max(layer.nesting_depth for layer in layers)
    limits.require_at_most(nesting_depth, limits.MAX_RESIDUAL_NESTING, f"nested {block_name}s")
    return nesting_depth
