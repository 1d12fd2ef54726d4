"""The sliding windows of convolution and pooling, as tables of input positions."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bendlab.engine import limits
from bendlab.engine.errors import InputError, format_value
from bendlab.engine.types import Indices
from bendlab.engine.validation import as_count

type Sizes = tuple[int, ...]


class SlidingWindow(NamedTuple):
    """A window that slides over a grid. Each attribute has one entry for each spatial axis.

    Attributes:
        grid: The size of the input.
        kernel: The number of taps.
        stride: The distance between two windows.
        padding: The margin on each side of the input.
        dilation: The distance between two taps.
    """

    grid: Sizes
    kernel: Sizes
    stride: Sizes
    padding: Sizes
    dilation: Sizes

    @property
    def output_grid(self) -> Sizes:
        """The number of windows that fit along each axis."""
        return tuple(
            (size + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1
            for size, kernel, stride, padding, dilation in zip(*self, strict=True)
        )

    def get_coordinates(self, output_grid: Sizes) -> list[Indices]:
        """Return, for each axis, the coordinate of each tap in each window: (taps, windows)."""
        return [
            dilation * np.arange(kernel)[:, None] + stride * np.arange(count) - padding
            for count, kernel, stride, padding, dilation in zip(output_grid, *self[1:], strict=True)
        ]


def create_window(
    input_shape: Sizes,
    kernel: int | Sequence[int],
    stride: int | Sequence[int],
    padding: int | Sequence[int],
    dilation: int | Sequence[int],
) -> SlidingWindow:
    """Validate a window's sizes, each of which is one number or one for each spatial axis.

    Args:
        input_shape: The result of `as_image_shape`.
        kernel: The number of taps.
        stride: The distance between two windows.
        padding: The margin on each side of the input.
        dilation: The distance between two taps.

    Raises:
        InputError: If a size is invalid.
    """
    grid = input_shape[1:]
    return SlidingWindow(
        grid,
        as_sizes(kernel, "kernel_size", len(grid)),
        as_sizes(stride, "stride", len(grid)),
        as_sizes(padding, "padding", len(grid), minimum=0),
        as_sizes(dilation, "dilation", len(grid)),
    )


def require_window_limits(
    window: SlidingWindow, output_grid: Sizes, input_channels: int, output_channels: int
) -> None:
    """Raise an `InputError` if there is no window, or the layer would exceed a size limit."""
    if min(output_grid) < 1:
        raise InputError(
            f"Expected a kernel that fits the padded input {window.grid}, got {window.kernel} "
            f"with dilation {window.dilation}."
        )
    window_count = math.prod(output_grid)
    limits.require_at_most(output_channels * window_count, limits.MAX_WIDTH, "units in a layer")
    tap_count = input_channels * math.prod(window.kernel) * window_count
    limits.require_at_most(tap_count, limits.MAX_WINDOW_VALUES, "values in a layer's windows")


def as_sizes(value: int | Sequence[int], name: str, axis_count: int, minimum: int = 1) -> Sizes:
    """Convert one integer, or one for each axis, to a tuple of `axis_count` integers.

    Raises:
        InputError: If the length is wrong, or an entry is below `minimum` or above `MAX_WIDTH`.
    """
    entries = list(value) if isinstance(value, Sequence | np.ndarray) else [value]
    if len(entries) not in (1, axis_count):
        raise InputError(f"Expected {name} to have {axis_count} entries, got {len(entries)}.")
    sizes = tuple(as_count(entry, name, minimum) for entry in entries)
    limits.require_at_most(max(sizes), limits.MAX_WIDTH, f"as {name}")
    return sizes if len(sizes) == axis_count else sizes * axis_count


def as_image_shape(value: Sequence[int]) -> Sizes:
    """Validate `input_shape`: a channel count and one to three spatial sizes."""
    if not isinstance(value, Sequence) or not 2 <= len(value) <= 4:
        raise InputError(
            "Expected input_shape to be (channels, length) or (channels, height, width), "
            f"got {format_value(value)}."
        )
    shape = as_sizes(value, "input_shape", len(value))
    limits.require_at_most(math.prod(shape), limits.MAX_WIDTH, "units in a layer")
    return shape


def flatten_coordinates(coordinates: Sequence[Indices], grid: Sizes) -> Indices:
    """Combine each axis's (taps, windows) coordinates into one table of row-major positions.

    Returns:
        (all taps, all windows). A tap outside `grid` has the position −1.
    """
    positions = np.zeros((1, 1), np.intp)
    for axis_coordinates, size in zip(coordinates, grid, strict=True):
        outer = positions[:, None, :, None]
        inner = axis_coordinates[None, :, None, :]
        combined = np.where((outer >= 0) & (inner >= 0) & (inner < size), outer * size + inner, -1)
        positions = combined.reshape(len(positions) * len(axis_coordinates), -1)
    return positions


@lru_cache(maxsize=32)
def get_tap_positions(window: SlidingWindow) -> Indices:
    """Return the cached `flatten_coordinates` of all windows that fit."""
    return flatten_coordinates(window.get_coordinates(window.output_grid), window.grid)
