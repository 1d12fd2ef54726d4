"""Linear interpolation between two maps, for animations."""

from collections.abc import Iterator
from typing import Any, Self, override

from bendlab.engine.layers.base import BaseLayer, Chain, FactoredGradient
from bendlab.engine.types import Array


class InterpolatedLayer(BaseLayer):
    """The map (1 − fraction)·start(x) + fraction·end(x).

    Attributes:
        start: The map at fraction 0.
        end: The map at fraction 1. Only its layers and parameters are listed as this layer's.
        fraction: The interpolation weight.
    """

    start: Chain
    end: Chain
    fraction: float

    def __init__(self, start: Chain, end: Chain, fraction: float) -> None:
        self._set_attributes(start=start, end=end, fraction=fraction)

    def interpolate(self, start_value: Array, end_value: Array) -> Array:
        """Interpolate between a result of `start` and the same result of `end`."""
        return (1 - self.fraction) * start_value + self.fraction * end_value

    @override
    def forward(self, x: Array) -> Array:
        return self.interpolate(self.start.forward(x), self.end.forward(x))

    @override
    def linearize(self, x: Array, generic: bool = False) -> tuple[Array, tuple[Any, Any]]:
        start_y, start_cache = self.start.linearize(x, generic)
        end_y, end_cache = self.end.linearize(x, generic)
        return self.interpolate(start_y, end_y), (start_cache, end_cache)

    @override
    def tangent(self, cache: tuple[Any, Any], dx: Array) -> Array:
        start_cache, end_cache = cache
        start_dy = self.start.tangent(start_cache, dx)
        end_dy = self.end.tangent(end_cache, dx)
        return self.interpolate(start_dy, end_dy)

    @override
    def backward(self, cache: tuple[Any, Any], dy: Array) -> tuple[Array, list[FactoredGradient]]:
        start_cache, end_cache = cache
        start_dx, _ = self.start.backward(start_cache, (1 - self.fraction) * dy)
        end_dx, gradients = self.end.backward(end_cache, self.fraction * dy)
        return start_dx + end_dx, gradients

    @override
    def get_output_width(self, width: int) -> int:
        return self.end.get_output_width(width)

    @override
    def count_operations(self) -> int:
        return self.end.count_operations()

    @override
    def iter_leaves(self) -> Iterator[BaseLayer]:
        return self.end.iter_leaves()

    @override
    def parameters(self) -> list[Array]:
        return self.end.parameters()

    @override
    def bind_parameters(self, parameters: Iterator[Array]) -> Self:
        return type(self)(self.start, self.end.bind_parameters(parameters), self.fraction)
