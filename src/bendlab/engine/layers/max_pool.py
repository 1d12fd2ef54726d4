"""The maximum over groups of inputs: max pooling and maxout."""

from collections.abc import Sequence
from typing import Any, Self, override

import numpy as np
from numpy.typing import ArrayLike

from bendlab.engine.errors import InputError
from bendlab.engine.layers.base import BaseLayer, FactoredGradient
from bendlab.engine.layers.pooling import as_index_table, build_pooling_table, scatter_taps
from bendlab.engine.types import Array, Indices


class MaxPool(BaseLayer):
    """The layer yᵢ = maxₖ x[indices[i, k]]. At a tie, the first maximum has the gradient.

    Each argument is stored as an attribute. The cache of `linearize` is ∂yᵢ/∂x[indices[i, k]],
    of shape (outputs, taps, N).

    Args:
        indices: The inputs that each output reads: (outputs, taps). For maxout over consecutive
            groups of k, that is `np.arange(inputs).reshape(-1, k)`.
        inputs: The input width.

    Raises:
        InputError: If `indices` is not a table of indices below `inputs`, or exceeds a limit.
    """

    indices: Indices
    inputs: int

    def __init__(self, indices: ArrayLike, *, inputs: int) -> None:
        table, inputs = as_index_table(indices, inputs)
        self._set_attributes(indices=table, inputs=inputs)

    @classmethod
    def from_window(
        cls,
        input_shape: Sequence[int],
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] | None = None,
        padding: int | Sequence[int] = 0,
        dilation: int | Sequence[int] = 1,
        *,
        ceil_mode: bool = False,
    ) -> Self:
        """Create max pooling of (channels, *sizes), with the options of `nn.MaxPool2d`."""
        table = build_pooling_table(input_shape, kernel_size, stride, padding, dilation, ceil_mode)
        return cls(table.indices, inputs=table.inputs)

    @property
    def outputs(self) -> int:
        """The output width."""
        return len(self.indices)

    @override
    def forward(self, x: Array) -> Array:
        y: Array = x.take(self.indices.T, axis=0).max(axis=0)
        return y

    @override
    def linearize(self, x: Array, generic: bool = False) -> tuple[Array, Any]:
        values = x.take(self.indices, axis=0)
        tap_numbers = np.arange(self.indices.shape[1])[:, None]
        is_first_maximum = values.argmax(axis=1, keepdims=True) == tap_numbers
        return values.max(axis=1), is_first_maximum

    @override
    def tangent(self, cache: Array, dx: Array) -> Array:
        dy: Array = (cache * dx.take(self.indices, axis=-2)).sum(axis=-2)
        return dy

    @override
    def backward(self, cache: Array, dy: Array) -> tuple[Array, list[FactoredGradient]]:
        return scatter_taps(self.indices, cache * dy[:, None], self.inputs), []

    @override
    def get_output_width(self, width: int) -> int:
        if width != self.inputs:
            raise InputError(f"Expected {self.inputs} values for {self!r}, got {width}.")
        return self.outputs

    def __repr__(self) -> str:
        return f"MaxPool({self.inputs} → {self.outputs})"
