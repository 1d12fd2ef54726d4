"""The index tables of average and max pooling, with PyTorch's conventions."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bendlab.engine import limits
from bendlab.engine.errors import InputError
from bendlab.engine.layers.windows import (
    Sizes,
    as_image_shape,
    as_sizes,
    create_window,
    flatten_coordinates,
    require_window_limits,
)
from bendlab.engine.types import Array, Indices
from bendlab.engine.validation import as_count, as_frozen_array


class PoolingTable(NamedTuple):
    """The inputs that each output of a pooling layer reads.

    Attributes:
        indices: (outputs, taps). A tap in the padding repeats another index of its row.
        is_inside: (outputs, taps). 1 for a tap in the input, and 0 for one in the padding.
        padded_counts: (outputs, 1). The number of taps in the input or its stated padding.
        inputs: The input width.
    """

    indices: Indices
    is_inside: Array
    padded_counts: Array
    inputs: int


def build_pooling_table(
    input_shape: Sequence[int],
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    ceil_mode: bool = False,
) -> PoolingTable:
    """Tabulate sliding windows. The arguments are those of `MaxPool.from_window`."""
    shape = as_image_shape(input_shape)
    stride = kernel_size if stride is None else stride
    window = create_window(shape, kernel_size, stride, padding, dilation)
    counts = []
    for size, kernel, step, margin, spacing in zip(*window, strict=True):
        span = size + 2 * margin - spacing * (kernel - 1) - 1
        count = span // step + 1
        # A last, partial window must start before the trailing padding.
        if ceil_mode and span % step and count * step < size + margin:
            count += 1
        counts.append(count)
    require_window_limits(window, tuple(counts), shape[0], shape[0])
    return _tabulate(shape, window.get_coordinates(tuple(counts)), window.padding)


def build_adaptive_table(
    input_shape: Sequence[int], output_size: int | Sequence[int]
) -> PoolingTable:
    """Tabulate the windows that divide (channels, *sizes) into a grid of `output_size`."""
    shape = as_image_shape(input_shape)
    counts = as_sizes(output_size, "output_size", len(shape) - 1)
    limits.require_at_most(shape[0] * math.prod(counts), limits.MAX_WIDTH, "units in a layer")
    coordinates = []
    for size, count in zip(shape[1:], counts, strict=True):
        starts = np.arange(count) * size // count
        stops = -(-np.arange(1, count + 1) * size // count)
        taps = starts + np.arange((stops - starts).max())[:, None]
        coordinates.append(np.where(taps < stops, taps, -1))
    return _tabulate(shape, coordinates, padding=(0,) * len(counts))


def as_index_table(indices: object, inputs: int) -> tuple[Indices, int]:
    """Validate a table (outputs, taps) of indices below `inputs`, and return both.

    Raises:
        InputError: If an entry is not such an index, or a size limit is exceeded.
    """
    inputs = as_count(inputs, "inputs", minimum=1)
    table = as_frozen_array(indices, "indices", ("outputs", "taps"))  # type: ignore[arg-type]
    limits.require_at_most(max(inputs, len(table)), limits.MAX_WIDTH, "units in a layer")
    limits.require_at_most(table.size, limits.MAX_WINDOW_VALUES, "values in a layer's windows")
    is_valid = (table >= 0) & (table < inputs) & (table % 1 == 0)
    if not is_valid.all():
        raise InputError(
            f"Expected indices to be integers from 0 to {inputs - 1}, got {table[~is_valid][0]:g}."
        )
    integers = table.astype(np.intp)
    integers.flags.writeable = False
    return integers, inputs


def scatter_taps(indices: Indices, values: Array, width: int) -> Array:
    """Add `values` (outputs, taps, N) at the rows `indices` of a zero array (width, N)."""
    total = np.zeros((width, values.shape[-1]))
    np.add.at(total, indices, values)
    return total


def _tabulate(shape: Sizes, coordinates: list[Indices], padding: Sizes) -> PoolingTable:
    channel_count, *grid = shape
    positions = flatten_coordinates(coordinates, tuple(grid)).T
    is_inside = positions >= 0
    if not is_inside.any(axis=1).all():
        raise InputError(f"Expected each window to reach the input, got padding {padding}.")
    padded_positions = flatten_coordinates(
        [axis + margin for axis, margin in zip(coordinates, padding, strict=True)],
        tuple(size + 2 * margin for size, margin in zip(grid, padding, strict=True)),
    )
    padded_counts = (padded_positions >= 0).sum(axis=0, dtype=np.float64)
    # Repeating the first valid tap changes neither a maximum nor which input attains it first.
    first_positions = np.take_along_axis(positions, is_inside.argmax(axis=1)[:, None], axis=1)
    positions = np.where(is_inside, positions, first_positions)
    indices = np.arange(channel_count)[:, None, None] * math.prod(grid) + positions
    return PoolingTable(
        indices.reshape(-1, positions.shape[1]),
        np.tile(is_inside.astype(np.float64), (channel_count, 1)),
        np.tile(padded_counts, channel_count)[:, None],
        math.prod(shape),
    )
