"""Numerical helpers: floating-point errors, matrix products, blocks and pixel grids."""

import math
import sys
from collections.abc import Iterator

import numpy as np

from bendlab.engine.tasks import Task
from bendlab.engine.types import Array, Window

ignore_float_errors = np.errstate(all="ignore")
"""A decorator for entry points. Overflow and NaN are valid results, which the pictures mark."""

BLOCK_ELEMENTS = 16_384
"""Points × width in one block: small enough that the temporaries of a pass stay in cache."""

_MIN_BLOCK_SIZE = 16
_MIN_EINSUM_COLUMNS = 64

# glibc returns large freed blocks to the system, so that every pass causes page faults again.
# Freeing a larger block once raises that threshold. This one is never written, so uses no memory.
np.empty(8_000_000, np.uint8)


def ignore_float_errors_in_task[T](task: Task[T]) -> Task[T]:
    """Wrap `task` so that NumPy's warnings are off during each slice, but not between slices."""
    while True:
        try:
            with np.errstate(all="ignore"):
                next(task)
        except StopIteration as stop:
            result: T = stop.value
            return result
        yield


def multiply_matrices(matrix: Array, columns: Array) -> Array:
    """Compute `matrix @ columns`.

    Pyodide has no BLAS, and there `einsum` is 2 to 5 times as fast for many columns.

    Args:
        matrix: An array (outputs, inputs).
        columns: An array (..., inputs, N).

    Returns:
        The product: (..., outputs, N).
    """
    if (
        sys.platform == "emscripten"
        and type(columns) is np.ndarray
        and columns.shape[-1] >= _MIN_EINSUM_COLUMNS
    ):
        return np.asarray(np.einsum("ij,...jn->...in", matrix, columns))
    product: Array = matrix @ columns
    return product


def iter_blocks(count: int, width: int) -> Iterator[slice]:
    """Split a batch of points into blocks that fit in the CPU cache.

    Args:
        count: The number of points.
        width: The largest number of values that a pass stores for one point.

    Returns:
        Consecutive slices that cover `range(count)`.
    """
    block_size = max(_MIN_BLOCK_SIZE, BLOCK_ELEMENTS // width)
    return (slice(start, min(start + block_size, count)) for start in range(0, count, block_size))


def get_pixel_centers(
    window: Window, columns: int, rows: int, pixels: slice = slice(None)
) -> Array:
    """Compute the coordinates of an image's pixel centers.

    Args:
        window: The rectangle that the image covers.
        columns: The image's width in pixels.
        rows: The image's height in pixels.
        pixels: The range of pixels to return, numbered row by row from the top left.

    Returns:
        The centers, as columns (2, N).
    """
    left, right, bottom, top = window
    start, stop, _ = pixels.indices(columns * rows)
    # Fill the complete rows that overlap the range, then trim both ends.
    start_row = start // columns
    stop_row = math.ceil(stop / columns)
    points = np.empty((2, stop_row - start_row, columns))
    points[0] = left + (np.arange(columns) + 0.5) * ((right - left) / columns)
    points[1] = top - (np.arange(start_row, stop_row)[:, None] + 0.5) * ((top - bottom) / rows)
    offset = start_row * columns
    return points.reshape(2, -1)[:, start - offset : stop - offset]
