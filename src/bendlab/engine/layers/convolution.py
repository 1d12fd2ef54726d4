"""Convolution, computed from the kernel and never as a dense matrix."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import override

import numpy as np
from numpy.typing import ArrayLike

from bendlab.engine.errors import InputError
from bendlab.engine.layers.base import FactoredGradient
from bendlab.engine.layers.dense import StructuredLayer
from bendlab.engine.layers.windows import (
    Sizes,
    SlidingWindow,
    as_image_shape,
    create_window,
    get_tap_positions,
    require_window_limits,
)
from bendlab.engine.numerics import iter_blocks
from bendlab.engine.types import Array
from bendlab.engine.validation import as_count, as_frozen_array

_BLOCK_ELEMENTS = 8192
"""Points × width in one block, small enough that its patches stay in cache."""
_MIN_BLOCK_SIZE = 8


class Conv(StructuredLayer):
    """A convolution followed by an activation, with the conventions of `torch.nn.Conv2d`.

    Its input and output are images, flattened in row-major order. Each argument is stored as an
    attribute. `stride`, `padding` and `dilation` take one number, or one for each spatial axis.

    Args:
        weight: The kernel: (output channels, input channels / groups, *kernel size).
        bias: The offset of each output channel: (output channels,).
        input_shape: (channels, length), (channels, height, width), or with a third spatial axis.
        stride: The distance between two windows.
        padding: The number of zeros on each side of the input.
        dilation: The distance between two taps.
        groups: The number of channel groups, which are convolved separately.
        activation: φ, as a name such as "relu" or a formula in z.
        beta: The β of SiLU.

    Raises:
        InputError: If an argument is invalid, the shapes do not match, or a limit is exceeded.
    """

    input_shape: Sizes
    stride: Sizes
    padding: Sizes
    dilation: Sizes
    groups: int

    PARAMETERS = ("weight", "bias")

    def __init__(
        self,
        weight: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        input_shape: Sequence[int],
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] = 0,
        dilation: int | Sequence[int] = 1,
        groups: int = 1,
        activation: str = "linear",
        beta: float = 1.0,
    ) -> None:
        input_shape = as_image_shape(input_shape)
        channel_count, *grid = input_shape
        groups = as_count(groups, "groups", minimum=1)
        if channel_count % groups:
            raise InputError(f"Expected groups to divide {channel_count} channels, got {groups}.")
        kernel_axes = ("kernel",) * len(grid)
        weight_shape: tuple[int | str, ...] = ("channels", channel_count // groups, *kernel_axes)
        weight = as_frozen_array(weight, "weight", weight_shape)
        if len(weight) % groups:
            raise InputError(f"Expected groups to divide {len(weight)} channels, got {groups}.")
        window = create_window(input_shape, weight.shape[2:], stride, padding, dilation)
        require_window_limits(window, window.output_grid, channel_count, len(weight))
        self._set_activation(activation, beta)
        self._set_attributes(
            weight=weight,
            bias=None if bias is None else as_frozen_array(bias, "bias", (len(weight),)),
            input_shape=input_shape,
            stride=window.stride,
            padding=window.padding,
            dilation=window.dilation,
            groups=groups,
        )

    @property
    def window(self) -> SlidingWindow:
        """The geometry of the kernel on the input."""
        kernel = self.weight.shape[2:]
        return SlidingWindow(self.input_shape[1:], kernel, self.stride, self.padding, self.dilation)

    @property
    def output_shape(self) -> Sizes:
        """The number of output channels, followed by the spatial sizes."""
        return (len(self.weight), *self.window.output_grid)

    @property
    @override
    def inputs(self) -> int:
        return math.prod(self.input_shape)

    @property
    @override
    def outputs(self) -> int:
        return math.prod(self.output_shape)

    @override
    def expand_bias(self, bias: Array) -> Array:
        return bias.repeat(self.outputs // len(bias))

    @override
    def multiply_weight(self, weight: Array, x: Array) -> Array:
        if x.ndim > 2:
            return np.stack([self.multiply_weight(weight, columns) for columns in x])
        kernels = self._group_kernels(weight)
        # In the memory order of `x`, so that a transposed batch is transposed block by block.
        y = np.empty_like(x, np.result_type(weight, x), shape=(self.outputs, x.shape[1]))
        block_size = max(_MIN_BLOCK_SIZE, _BLOCK_ELEMENTS // max(len(x), len(y)))
        for start in range(0, x.shape[1], block_size):
            block = slice(start, start + block_size)
            y[:, block] = (kernels @ self._extract_patches(x[:, block])).reshape(len(y), -1)
        return y

    @override
    def backpropagate_content(self, x: Array, delta: Array) -> tuple[Array, list[FactoredGradient]]:
        positions = get_tap_positions(self.window)
        channel_count = self.input_shape[0]
        kernels = self._group_kernels(self.weight).mT
        # The last position collects the gradient of the padding.
        dx = np.zeros((channel_count, self.inputs // channel_count + 1, delta.shape[1]))
        for block in iter_blocks(delta.shape[1], self.inputs):
            patches = kernels @ self._group_outputs(delta[:, block])
            patches = patches.reshape(channel_count, *positions.shape, -1)
            for tap, tap_positions in enumerate(positions):
                dx[:, tap_positions, block] += patches[:, tap]

        gradients: list[FactoredGradient] = [_KernelGradient(delta, x, layer=self)]
        if self.bias is not None:
            channel_deltas = delta.reshape(len(self.bias), -1, delta.shape[1])
            gradients.append(FactoredGradient(channel_deltas.sum(axis=1)))
        return dx[:, :-1].reshape(self.inputs, -1), gradients

    def compute_kernel_gradient(self, x: Array, delta: Array) -> Array:
        """Sum ∂L/∂weight over points, given inputs `x` (inputs, N) and ∂L/∂z (outputs, N)."""
        gradient: Array = self._group_outputs(delta) @ self._extract_patches(x).mT
        return gradient.reshape(self.weight.shape)

    def _extract_patches(self, x: Array) -> Array:
        """Copy each window to a column: (groups, channels in a group × taps, windows × N)."""
        positions = get_tap_positions(self.window)
        channel_count = self.input_shape[0]
        # Position −1 is the appended zero.
        images = np.zeros((channel_count, len(x) // channel_count + 1, x.shape[1]), x.dtype)
        images[:, :-1] = x.reshape(channel_count, -1, x.shape[1])
        return images.take(positions, axis=1).reshape(self.groups, self.weight[0].size, -1)

    def _group_kernels(self, weight: Array) -> Array:
        return weight.reshape(self.groups, len(weight) // self.groups, -1)

    def _group_outputs(self, y: Array) -> Array:
        return y.reshape(self.groups, len(self.weight) // self.groups, -1)

    def __repr__(self) -> str:
        input_shape, output_shape, kernel = (
            "×".join(map(str, sizes))
            for sizes in (self.input_shape, self.output_shape, self.window.kernel)
        )
        return f"Conv({input_shape} → {output_shape}, kernel {kernel}, {self.activation})"


@dataclass(frozen=True, eq=False, kw_only=True)
class _KernelGradient(FactoredGradient):
    """A kernel's gradient, computed on demand because it has the kernel's size at every point."""

    layer: Conv

    @override
    def sum_over_points(self, out: Array | None = None) -> Array:
        total = np.empty(self.layer.weight.shape) if out is None else out
        total[...] = 0.0
        for block in iter_blocks(self.delta.shape[1], self.layer.inputs):
            total += self._sum_block(block)
        return total

    @override
    def get_norm_factors(self) -> list[Array]:
        # The factors are each point's largest magnitude, and its norm relative to that.
        factors = np.zeros((2, 1, self.delta.shape[1]))
        for index in range(self.delta.shape[1]):
            gradient = self._sum_block(slice(index, index + 1))
            scale = np.abs(gradient).max()
            if scale:
                factors[:, 0, index] = scale, np.linalg.norm(gradient / scale)
        return list(factors)

    def _sum_block(self, block: slice) -> Array:
        assert self.x is not None
        return self.layer.compute_kernel_gradient(self.x[:, block], self.delta[:, block])
