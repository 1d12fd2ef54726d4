"""The curves on which a classifier's largest logit changes.

The logits are affine on a linear region, so two classes tie along a line there. The boundary is the
part of that line inside the region on which no third class is larger. A network without exact
regions gets the same treatment on a grid of triangles, on which its logits are interpolated.
"""

from itertools import combinations, pairwise

import numpy as np

from bendlab.engine.network import Network
from bendlab.engine.numerics import get_pixel_centers, iter_blocks
from bendlab.engine.regions import Regions
from bendlab.engine.tasks import Task
from bendlab.engine.types import Array, Window

_TIE_TOLERANCE = 1e-11
"""Logits that differ by less than this fraction of the largest one are equal but for rounding."""
_AFFINE_TOLERANCE = 1e-7
_SCALE_RESOLUTION = 8
_MAX_POINTS_PER_REGION = 6
"""The mean number of points evaluated for a region is five: four vertices and the center."""
_CELL_TRIANGLES = (([0, 0, 1], [0, 1, 1]), ([0, 1, 1], [0, 1, 0]))
"""The row offsets and column offsets of the corners of a grid cell's two triangles."""


def find_exact_boundary(regions: Regions) -> Task[Array | None]:
    """Compute the decision boundary from the linear regions of a network of logits.

    Args:
        regions: The regions. One output is the logit of the second of two classes.

    Returns:
        The segments, (N, 2 endpoints, 2). None if the logits are not continuous and finite, since
        the class can then change without a tie.
    """
    network = regions.network
    segments: list[Array] = []
    # Tolerances are relative to the whole window: where a ReLU sets the logits to 0, their
    # rounding errors are all that there is.
    lattice = get_pixel_centers(regions.window, _SCALE_RESOLUTION, _SCALE_RESOLUTION)
    scale = float(np.abs((yield from _compute_logits(network, lattice.T))).max())
    for block in iter_blocks(len(regions), _MAX_POINTS_PER_REGION * network.max_width):
        starts = regions.starts[block.start : block.stop + 1]
        vertices = regions.vertices[starts[0] : starts[-1]]
        starts = starts - starts[0]
        # Neighboring regions share most of their vertices.
        unique_points, inverse = np.unique(vertices @ [1, 1j], return_inverse=True)
        unique_vertices = np.column_stack([unique_points.real, unique_points.imag])
        logits = (yield from _compute_logits(network, unique_vertices))[inverse]
        center_logits = yield from _compute_logits(network, regions.centres[block])
        # An affine map takes the mean of a polygon's vertices to the mean of their images.
        mean_logits = np.add.reduceat(logits, starts[:-1]) / np.diff(starts)[:, None]
        error = np.abs(mean_logits - center_logits).max()
        scale = max(scale, float(np.abs(logits).max()))
        tolerance = _TIE_TOLERANCE * scale
        if not error <= _AFFINE_TOLERANCE * scale < np.inf:
            return None
        # Each class is convex within a region, so a region with one class at all vertices has
        # no other. Near-ties count, because a boundary can run along an edge.
        is_best = logits >= logits.max(axis=1, keepdims=True) - tolerance
        class_counts = np.logical_or.reduceat(is_best, starts[:-1]).sum(axis=1)
        for index in np.flatnonzero(class_counts > 1):
            polygon = slice(starts[index], starts[index + 1])
            segments += _find_polygon_segments(vertices[polygon], logits[polygon], tolerance)
            yield
    return np.reshape(segments, (-1, 2, 2))


def sample_boundary(network: Network, window: Window, resolution: int) -> Task[Array]:
    """Approximate the decision boundary by interpolating logits on a grid.

    Args:
        network: A network of logits, as for `find_exact_boundary`.
        window: The part of the input plane to cover.
        resolution: The number of grid cells along each axis.

    Returns:
        The segments, (N, 2 endpoints, 2). A class that contains no grid point can be missed.
    """
    left, right, bottom, top = window
    axes = (np.linspace(left, right, resolution + 1), np.linspace(bottom, top, resolution + 1))
    grid = np.stack(np.meshgrid(*axes), axis=-1)
    segments: list[Array] = []
    upper_logits = yield from _compute_logits(network, grid[0])
    for lower_points, upper_points in pairwise(grid):
        lower_logits = upper_logits
        upper_logits = yield from _compute_logits(network, upper_points)
        # Both are indexed by the row within this band of cells, then by the column.
        points = np.stack([lower_points, upper_points])
        logits = np.stack([lower_logits, upper_logits])
        classes = logits.argmax(axis=2)
        corners = np.vstack([classes[:, :-1], classes[:, 1:]])
        for column in np.flatnonzero((corners != corners[0]).any(axis=0)):
            for rows, offsets in _CELL_TRIANGLES:
                triangle = (rows, np.add(offsets, column))
                tolerance = _TIE_TOLERANCE * float(np.abs(logits[triangle]).max())
                segments += _find_polygon_segments(points[triangle], logits[triangle], tolerance)
    return np.reshape(segments, (-1, 2, 2))


def _compute_logits(network: Network, points: Array) -> Task[Array]:
    """Return the logits (N, classes) at `points` (N, 2). One output becomes (0, output)."""
    blocks = []
    for block in iter_blocks(len(points), network.max_width):
        blocks.append(network(points[block]))
        yield
    logits = np.concatenate(blocks)
    return np.pad(logits, ((0, 0), (1, 0))) if network.outputs == 1 else logits


def _find_polygon_segments(vertices: Array, logits: Array, tolerance: float) -> list[Array]:
    """Return the boundary in a convex polygon (N, 2), from the logits (N, classes) at its vertices.

    Logits within `tolerance` tie. A tie goes to the class with the lower index, as in `argmax`.
    """
    if not np.isfinite(logits).all():
        return []
    # A class that is below another at every vertex is below it in the whole polygon.
    best_logits = logits[:, np.unique(logits.argmax(axis=1))]
    is_dominated = (logits[:, :, None] < best_logits[:, None] - tolerance).all(axis=0).any(axis=1)
    # Each row is a vertex followed by the remaining logits there, so they interpolate together.
    rows = np.hstack([vertices, logits[:, ~is_dominated]])
    next_rows = np.roll(rows, -1, axis=0)
    segments = []
    for first, second in combinations(range(2, rows.shape[1]), 2):
        margins = rows[:, second] - rows[:, first]
        margins[np.abs(margins) <= tolerance] = 0
        next_margins = np.roll(margins, -1)
        edges = np.flatnonzero((margins > 0) != (next_margins > 0))
        if len(edges) != 2:
            continue
        fractions = margins[edges] / (margins[edges] - next_margins[edges])
        endpoints = rows[edges] + fractions[:, None] * (next_rows[edges] - rows[edges])
        leads = endpoints[:, [first]] - endpoints[:, 2:]
        leads[np.abs(leads) <= 2 * tolerance] = 0
        segment = _clip_segment(endpoints[:, :2], leads)
        if segment is not None:
            segments.append(segment)
    return segments


def _clip_segment(endpoints: Array, leads: Array) -> Array | None:
    """Return the part of a segment (2, 2) on which no affine function is negative, if any.

    `leads` holds each function's values at the two endpoints, (2, functions).
    """
    start, stop = leads
    if ((start < 0) & (stop < 0)).any():
        return None
    is_entering = start < 0
    is_leaving = stop < 0
    low = (start[is_entering] / (start - stop)[is_entering]).max(initial=0.0)
    high = (start[is_leaving] / (start - stop)[is_leaving]).min(initial=1.0)
    if low >= high or (endpoints[0] == endpoints[1]).all():
        return None
    clipped: Array = endpoints[0] + np.outer([low, high], endpoints[1] - endpoints[0])
    return clipped
