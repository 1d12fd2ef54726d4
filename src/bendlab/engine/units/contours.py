"""The curves on which a unit's pre-activation is zero, found by marching squares.

A network with smooth activations has no linear regions, so its pictures show these curves instead.
"""

import numpy as np
from numpy.typing import NDArray

from bendlab.engine.network import Network
from bendlab.engine.tasks import Task
from bendlab.engine.types import Array, Window
from bendlab.engine.units.activity import iter_responses

_BAND_ELEMENTS = 2**17
"""Points × width in one horizontal band of the grid, which is evaluated in one pass."""

_CELL_CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]])
"""The (column, row) offsets around a cell. Edge i runs from corner i to corner i + 1."""


def find_zero_contours(
    network: Network, window: Window, resolution: int, max_segments: int
) -> Task[tuple[Array, NDArray[np.uint8], bool]]:
    """Trace the zero contours of all units. Run the task under `ignore_float_errors_in_task`.

    Args:
        network: The network.
        window: The part of the input plane to search.
        resolution: The number of grid cells along each axis.
        max_segments: The limit on the result. Whole layers are dropped from the end to meet it.

    Returns:
        A task that computes the segments (N, 2 endpoints, 2), the layer index of each (N,), and
        whether every layer is included.
    """
    left, right, bottom, top = window
    grid_x = np.linspace(left, right, resolution + 1)
    grid_y = np.linspace(bottom, top, resolution + 1)
    band_height = max(1, _BAND_ELEMENTS // (network.max_width * resolution))
    layer_segments: list[list[Array]] = []  # For each layer, an array for each band.
    layer_limit = None
    segment_count = 0
    for start_row in range(0, resolution, band_height):
        band = np.meshgrid(grid_x, grid_y[start_row : start_row + band_height + 1])
        for layer_index, response in enumerate(iter_responses(network, np.reshape(band, (2, -1)))):
            if layer_limit is not None and layer_index >= layer_limit:
                break
            if layer_index == len(layer_segments):
                layer_segments.append([])
            z = response.z.reshape(-1, *band[0].shape)
            grid_segments = _run_marching_squares(z) + np.array([0, start_row])
            segments = grid_segments / resolution * [right - left, top - bottom] + [left, bottom]
            layer_segments[layer_index].append(segments)
            segment_count += len(segments)
            while segment_count > max_segments:
                segment_count -= sum(map(len, layer_segments.pop()))
                layer_limit = len(layer_segments)
            yield
    arrays = [array for bands in layer_segments for array in bands]
    counts = [sum(map(len, bands)) for bands in layer_segments]
    layer_indices = np.arange(len(counts)).repeat(counts).astype(np.uint8)
    return np.concatenate([np.empty((0, 2, 2)), *arrays]), layer_indices, layer_limit is None


def _run_marching_squares(z: Array) -> Array:
    """Find the zero contours of z (units, rows, columns), as (column, row) segments (N, 2, 2)."""
    is_positive = z > 0
    first_corner = is_positive[:, :-1, :-1]
    has_contour = (
        (first_corner != is_positive[:, :-1, 1:])
        | (first_corner != is_positive[:, 1:, 1:])
        | (first_corner != is_positive[:, 1:, :-1])
    )
    units, rows, columns = np.unravel_index(np.flatnonzero(has_contour), has_contour.shape)
    # (cells, 5): z at the corners of each cell that has a contour.
    values = z[
        units[:, None], rows[:, None] + _CELL_CORNERS[:, 1], columns[:, None] + _CELL_CORNERS[:, 0]
    ]
    changes_sign = (values[:, :-1] > 0) != (values[:, 1:] > 0)
    cells, edges = np.nonzero(changes_sign & np.isfinite(values).all(axis=1, keepdims=True))
    # Interpolate linearly along each edge on which the sign changes.
    start_values = values[cells, edges]
    fractions = start_values / (start_values - values[cells, edges + 1])
    offsets = fractions[:, None] * (_CELL_CORNERS[edges + 1] - _CELL_CORNERS[edges])
    points: Array = np.column_stack([columns[cells], rows[cells]]) + _CELL_CORNERS[edges] + offsets
    # A cell has two or four crossings, so consecutive points pair up into segments.
    return points.reshape(-1, 2, 2)
