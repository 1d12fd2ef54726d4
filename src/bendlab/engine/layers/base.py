"""The interface of all layers, and their sequential composition."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Self, override

import numpy as np

from bendlab.engine.errors import InputError, format_value
from bendlab.engine.types import Array


@dataclass(frozen=True, eq=False)
class FactoredGradient:
    """One parameter's gradient at each of N points, stored as the two factors of δxᵀ.

    Attributes:
        delta: The gradient with respect to the parameter's output: (outputs, N).
        x: The input of a matrix: (inputs, N). None for a vector, whose gradient is `delta`.
    """

    delta: Array
    x: Array | None = None

    def sum_over_points(self, out: Array | None = None) -> Array:
        """Sum the gradient over the points.

        Args:
            out: An array to write the result to, in the parameter's shape.

        Returns:
            The total gradient, in the parameter's shape.
        """
        if self.x is None:
            return np.add.reduce(self.delta, axis=1, out=out)
        return np.matmul(self.delta, self.x.T, out=out)

    def get_norm_factors(self) -> list[Array]:
        """Return arrays (..., N) whose norms multiply to the gradient's norm at each point."""
        return [self.delta] if self.x is None else [self.delta, self.x]


class BaseLayer(ABC):
    """An immutable, differentiable map from columns (inputs, N) to columns (outputs, N).

    To differentiate, call `linearize`, and pass its cache to `tangent` or `backward`.
    """

    PARAMETERS: ClassVar[tuple[str, ...]] = ()
    """The names of the trainable attributes. One that is None is not a parameter."""

    nesting_depth: int = 0
    """The number of levels of `Residual` and `Parallel` blocks, including this layer."""

    @abstractmethod
    def get_output_width(self, width: int) -> int:
        """Return the output width for an input width.

        Args:
            width: The number of inputs.

        Returns:
            The number of outputs.

        Raises:
            InputError: If the layer does not accept `width` inputs.
        """

    @abstractmethod
    def forward(self, x: Array) -> Array:
        """Map columns `x` (inputs, N) to columns (outputs, N)."""

    @abstractmethod
    def linearize(self, x: Array, generic: bool = False) -> tuple[Array, Any]:
        """Run the forward pass, and record the local derivatives.

        Args:
            x: The inputs: (inputs, N).
            generic: Whether to replace slopes that are subject to rounding by arbitrary nonzero
                numbers. A zero or a loss of rank that remains is then exact.

        Returns:
            The outputs (outputs, N), and the cache for `tangent` and `backward`.
        """

    @abstractmethod
    def tangent(self, cache: Any, dx: Array) -> Array:
        """Compute Jacobian-vector products (forward-mode differentiation).

        Args:
            cache: The cache from `linearize`.
            dx: Directions in the input space: (..., inputs, N or 1).

        Returns:
            The corresponding directions in the output space: (..., outputs, N or 1).
        """

    @abstractmethod
    def backward(self, cache: Any, dy: Array) -> tuple[Array, list[FactoredGradient]]:
        """Compute vector-Jacobian products (backpropagation).

        Args:
            cache: The cache from `linearize`.
            dy: The gradient of a loss with respect to the outputs, ∂L/∂y: (outputs, N).

        Returns:
            ∂L/∂x (inputs, N), and the gradient of each array of `parameters()`.
        """

    def count_operations(self) -> int:
        """Count the primitive operations in this layer's formulas, without building them."""
        return 0

    def iter_leaves(self) -> Iterator[BaseLayer]:
        """Yield the layers that contain no others, in execution order."""
        yield self

    def parameters(self) -> list[Array]:
        """Return the trainable arrays, in execution order."""
        arrays = [getattr(self, name) for name in self.PARAMETERS]
        return [array for array in arrays if array is not None]

    def bind_parameters(self, parameters: Iterator[Array]) -> Self:
        """Copy this layer with other parameter arrays, which are neither validated nor copied.

        Args:
            parameters: Arrays in the order of `parameters()`. Only as many as this layer needs
                are consumed.

        Returns:
            The new layer.
        """
        names = [name for name in self.PARAMETERS if getattr(self, name) is not None]
        layer = copy.copy(self)
        layer._set_attributes(**{name: next(parameters) for name in names})
        return layer

    def _set_attributes(self, **values: object) -> None:
        """Assign attributes during construction, bypassing `__setattr__`."""
        self.__dict__.update(values)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"A {type(self).__name__} is frozen; make a new one to change {name}.")

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        return all(_are_equal(value, getattr(other, name)) for name, value in vars(self).items())

    def __hash__(self) -> int:
        return hash((type(self), *(array.shape for array in self.parameters())))


class Chain(BaseLayer):
    """Layers applied in sequence.

    Args:
        layers: The layers, in execution order.

    Attributes:
        layers: The same layers, as a tuple.

    Raises:
        InputError: If `layers` is not an iterable of layers.
    """

    layers: tuple[BaseLayer, ...]
    _operation_count: int
    """Stored, because nested chains that repeat one another take exponential time to traverse."""

    def __init__(self, layers: Iterable[BaseLayer]) -> None:
        if not isinstance(layers, Iterable):
            raise InputError(f"Expected a list of layers, got {format_value(layers)}.")
        validated_layers: list[BaseLayer] = []
        operation_count = 0
        for layer in layers:
            if not isinstance(layer, BaseLayer):
                raise InputError(
                    f"Expected a Layer, Residual, Norm or another layer, got {format_value(layer)}."
                )
            operation_count += layer.count_operations()
            validated_layers.append(layer)
        self._set_attributes(layers=tuple(validated_layers), _operation_count=operation_count)

    @override
    def get_output_width(self, width: int) -> int:
        for index, layer in enumerate(self.layers):
            try:
                width = layer.get_output_width(width)
            except InputError as error:
                raise InputError(f"layers[{index}]: {error}") from None
        return width

    @override
    def forward(self, x: Array) -> Array:
        for layer in self.layers:
            x = layer.forward(x)
        return x

    @override
    def linearize(self, x: Array, generic: bool = False) -> tuple[Array, list[Any]]:
        caches = []
        for layer in self.layers:
            x, layer_cache = layer.linearize(x, generic)
            caches.append(layer_cache)
        return x, caches

    @override
    def tangent(self, cache: list[Any], dx: Array) -> Array:
        for layer, layer_cache in zip(self.layers, cache, strict=True):
            dx = layer.tangent(layer_cache, dx)
        return dx

    @override
    def backward(self, cache: list[Any], dy: Array) -> tuple[Array, list[FactoredGradient]]:
        gradients: list[FactoredGradient] = []
        for layer, layer_cache in zip(reversed(self.layers), reversed(cache), strict=True):
            dy, layer_gradients = layer.backward(layer_cache, dy)
            gradients[:0] = layer_gradients  # Prepended, to match the order of `parameters()`.
        return dy, gradients

    @override
    def count_operations(self) -> int:
        return self._operation_count

    @override
    def iter_leaves(self) -> Iterator[BaseLayer]:
        for layer in self.layers:
            yield from layer.iter_leaves()

    @override
    def parameters(self) -> list[Array]:
        return [array for layer in self.layers for array in layer.parameters()]

    @override
    def bind_parameters(self, parameters: Iterator[Array]) -> Self:
        layers = tuple(layer.bind_parameters(parameters) for layer in self.layers)
        chain = copy.copy(self)
        chain._set_attributes(layers=layers)
        return chain

    def __repr__(self) -> str:
        return f"{type(self).__name__}([{', '.join(map(repr, self.layers))}])"


def make_generic_values(count: int, salt: int = 0) -> Array:
    """Make deterministic numbers with no simple relation, so that their sums do not cancel.

    Args:
        count: The number of values.
        salt: Selects an unrelated sequence.

    Returns:
        A column (count, 1) of values in [1, 2).
    """
    indices = np.arange(count)[:, None]
    return 1.0 + np.sqrt(indices * np.pi + np.e + salt * np.euler_gamma) % 1.0


def _are_equal(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        return np.array_equal(a, b)
    return bool(a == b)
