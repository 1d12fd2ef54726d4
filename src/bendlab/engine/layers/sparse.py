"""A fixed sparse map with an activation: average pooling, padding, or an activation alone."""

from collections.abc import Sequence
from typing import Self, override

import numpy as np
from numpy.typing import ArrayLike

from bendlab.engine import limits
from bendlab.engine.layers.base import FactoredGradient
from bendlab.engine.layers.dense import StructuredLayer
from bendlab.engine.layers.pooling import (
    as_index_table,
    build_adaptive_table,
    build_pooling_table,
    scatter_taps,
)
from bendlab.engine.numerics import iter_blocks
from bendlab.engine.types import Array, Indices
from bendlab.engine.validation import as_count, as_frozen_array

_MAX_ROW_TAPS = 9


class Sparse(StructuredLayer):
    """The layer yᵢ = φ(Σₖ weight[i, k] · x[indices[i, k]] + biasᵢ), with no trainable parameter.

    Each argument is stored as an attribute. The class methods build the common cases.

    Args:
        indices: The inputs that each output reads: (outputs, taps).
        weight: Their factors: (outputs, taps).
        bias: The offset of each output: (outputs,).
        inputs: The input width.
        activation: φ, as a name such as "relu" or a formula in z.
        beta: The β of SiLU.

    Raises:
        InputError: If an argument is invalid, the shapes do not match, or a limit is exceeded.
    """

    indices: Indices
    _inputs: int

    PARAMETERS = ()

    def __init__(
        self,
        indices: ArrayLike,
        weight: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        inputs: int,
        activation: str = "linear",
        beta: float = 1.0,
    ) -> None:
        table, inputs = as_index_table(indices, inputs)
        self._set_activation(activation, beta)
        self._set_attributes(
            indices=table,
            weight=as_frozen_array(weight, "weight", table.shape),
            bias=None if bias is None else as_frozen_array(bias, "bias", (len(table),)),
            _inputs=inputs,
        )

    @classmethod
    def from_activation(cls, width: int, activation: str = "linear", beta: float = 1.0) -> Self:
        """Create the layer that applies `activation` to each of `width` values."""
        width = as_count(width, "width", minimum=1)
        limits.require_at_most(width, limits.MAX_WIDTH, "units in a layer")
        indices = np.arange(width)[:, None]
        return cls(indices, np.ones((width, 1)), inputs=width, activation=activation, beta=beta)

    @classmethod
    def from_average_pool(
        cls,
        input_shape: Sequence[int],
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] | None = None,
        padding: int | Sequence[int] = 0,
        *,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Self:
        """Create average pooling of (channels, *sizes), with the options of `nn.AvgPool2d`."""
        table = build_pooling_table(input_shape, kernel_size, stride, padding, ceil_mode=ceil_mode)
        divisor: Array | int
        if divisor_override is not None:
            divisor = as_count(divisor_override, "divisor_override", minimum=1)
        elif count_include_pad:
            divisor = table.padded_counts
        else:
            divisor = table.is_inside.sum(axis=1, keepdims=True)
        return cls(table.indices, table.is_inside / divisor, inputs=table.inputs)

    @classmethod
    def from_adaptive_average_pool(
        cls, input_shape: Sequence[int], output_size: int | Sequence[int]
    ) -> Self:
        """Create average pooling from (channels, *sizes) to (channels, *output_size)."""
        table = build_adaptive_table(input_shape, output_size)
        return cls(table.indices, table.is_inside / table.padded_counts, inputs=table.inputs)

    @property
    @override
    def inputs(self) -> int:
        return self._inputs

    @override
    def multiply_weight(self, weight: Array, x: Array) -> Array:
        if (
            x.ndim == 2
            and x.flags.f_contiguous
            and weight.shape[1] <= min(_MAX_ROW_TAPS, x.shape[1])
        ):
            return self._multiply_rows(weight, x.T).T
        if weight.shape[1] == 1:
            return weight * x.take(self.indices[:, 0], axis=-2)
        y = np.empty((*x.shape[:-2], len(weight), x.shape[-1]), np.result_type(weight, x))
        for block in iter_blocks(x.shape[-1], weight.size // 8 + 1):
            taps = x[..., block].take(self.indices, axis=-2)
            y[..., block] = (weight[:, None, :] @ taps)[..., 0, :]
        return y

    @override
    def backpropagate_content(self, x: Array, delta: Array) -> tuple[Array, list[FactoredGradient]]:
        return scatter_taps(self.indices, self.weight[..., None] * delta[:, None], self.inputs), []

    def _multiply_rows(self, weight: Array, rows: Array) -> Array:
        """Compute the product tap by tap for rows (N, inputs), without transposing them."""
        total = np.zeros((len(rows), len(weight)), np.result_type(weight, rows))
        taps = list(zip(self.indices.T.copy(), weight.T.copy(), strict=True))
        for block in iter_blocks(len(rows), self.inputs // 2 + 1):
            for indices, factors in taps:
                total[block] += rows[block].take(indices, axis=1, mode="wrap") * factors
        return total

    def __repr__(self) -> str:
        return f"Sparse({self.inputs} → {self.outputs}, {self.activation})"
