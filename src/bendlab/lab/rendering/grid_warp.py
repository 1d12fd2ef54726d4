"""The input's grid and unit square, and their images under a map."""

import math
from collections.abc import Callable
from enum import IntEnum

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from bendlab.engine.geometry.adaptive_sampling import (
    LineSegments,
    SampledCurves,
    SamplingBudget,
    sample_curves,
)
from bendlab.engine.geometry.projection import Projection, find_principal_plane
from bendlab.engine.geometry.windows import OUTPUT_WINDOW, fit_window
from bendlab.engine.network import Network
from bendlab.engine.numerics import get_pixel_centers, ignore_float_errors
from bendlab.engine.tasks import Task
from bendlab.engine.types import Array, Mask, Window
from bendlab.lab.model.network_cost import estimate_call_cost, estimate_point_cost
from bendlab.lab.model.scene import DEFAULT_WINDOW
from bendlab.lab.rendering.cost_model import choose_resolution

Path = NDArray[np.float32]
"""Points (N, 2) as fractions of a window from its lower left. A NaN row separates polylines."""

PREVIEW_BUDGET = 6e7
"""The cost of the grid during a drag, in the unit of `bendlab.lab.rendering.cost_model`."""
WARP_BUDGET = 2e10
"""The cost of the final grid."""
MAX_POINTS = 200_000

_MAX_PREVIEW_POINTS = 12_000
_MAX_ROUNDS = 60
_MAX_PREVIEW_ROUNDS = 10
_POINTS_PER_INITIAL_STEP = 160
"""The point budget that one initial step along every line requires, with its refinement."""
_MAX_GRID_LINES = 20
_WINDOW_SAMPLE_BUDGET = 3e7
_MAX_FITTED_MAGNITUDE = 1e299
_UNIT_SQUARE = np.array([[0.0, 0.0], [1.0, 0.0], [1.0, 1.0], [0.0, 1.0]])


class _LineKind(IntEnum):
    """The path of a `WarpedGrid` that a line belongs to."""

    HORIZONTAL = 0
    VERTICAL = 1
    AXIS = 2
    SQUARE = 3


class Grid(Struct, frozen=True):
    """The input's grid.

    Attributes:
        xs: The x coordinates of the vertical lines.
        ys: The y coordinates of the horizontal lines.
    """

    xs: tuple[float, ...]
    ys: tuple[float, ...]


class WarpedGrid(Struct, frozen=True, eq=False):
    """The image of the input's grid.

    Attributes:
        window: The output window that the paths are relative to.
        horizontal: The images of the horizontal grid lines.
        vertical: The images of the vertical grid lines.
        axes: The images of the two axes.
        square: The image of the unit square.
        is_resolved: False if the curves could not be resolved to half a pixel. Unresolved segments
            are then omitted, and their samples are drawn as dots.
    """

    window: Window
    horizontal: Path
    vertical: Path
    axes: Path
    square: Path
    is_resolved: bool


def compute_grid(window: Window) -> Grid:
    """Place up to about 20 grid lines along each axis of `window`, at round coordinates."""
    left, right, bottom, top = window
    return Grid(_compute_line_positions(left, right), _compute_line_positions(bottom, top))


def _compute_line_positions(low: float, high: float) -> tuple[float, ...]:
    min_step = (high - low) / _MAX_GRID_LINES
    power = 10.0 ** math.floor(math.log10(min_step))
    step = next(power * factor for factor in (1, 2.5, 5, 10) if power * factor >= min_step)
    indices = range(math.ceil(low / step), math.floor(high / step) + 1)
    return tuple(index * step for index in indices)


@ignore_float_errors
def sample_window(network: Network, window: Window) -> tuple[Array, Array]:
    """Evaluate a network on a small lattice that includes the window's edges.

    Args:
        network: The network to evaluate. A more costly one gets fewer points.
        window: The input window.

    Returns:
        The points (2, N) and their images (outputs, N).
    """
    resolution = choose_resolution(network, _WINDOW_SAMPLE_BUDGET, 3, 25)
    left, right, bottom, top = window
    # With half a pixel of padding, the outermost pixel centers lie on the edges.
    x_padding = (right - left) / (2 * resolution - 2)
    y_padding = (top - bottom) / (2 * resolution - 2)
    padded_window = (left - x_padding, right + x_padding, bottom - y_padding, top + y_padding)
    points = get_pixel_centers(padded_window, resolution, resolution)
    return points, network.forward(points)


def compute_output_projection(network: Network, window: Window) -> Projection:
    """Choose the plane in which a network's outputs are drawn.

    Args:
        network: A network with two or more outputs.
        window: The input window.

    Returns:
        The identity for two outputs, and otherwise the principal plane of the window's image.
    """
    if network.outputs == 2:
        return Projection(np.eye(2), 1.0)
    return find_principal_plane(*sample_window(network, window))


@ignore_float_errors
def fit_output_window(points: Array) -> Window:
    """Return a square window around the finite columns of `points`, of shape (2, N)."""
    points = points[:, (np.abs(points) < _MAX_FITTED_MAGNITUDE).all(axis=0)]
    if not points.size:
        return DEFAULT_WINDOW
    return fit_window(points, OUTPUT_WINDOW)


def choose_sampling_budget(network: Network, pixels: int, is_preview: bool) -> SamplingBudget:
    """Choose how finely a warped grid is sampled.

    Args:
        network: The network that warps the grid.
        pixels: The width of the pane.
        is_preview: Whether the grid must be fast enough to follow a drag.

    Returns:
        Limits that fit `PREVIEW_BUDGET` or `WARP_BUDGET`.
    """
    budget = PREVIEW_BUDGET if is_preview else WARP_BUDGET
    point_count = int(budget / estimate_point_cost(network))
    round_count = max(2, int(budget / estimate_call_cost(network)))
    step_count = point_count // _POINTS_PER_INITIAL_STEP
    if is_preview:
        return SamplingBudget(
            initial_steps=int(np.clip(step_count, 2, 48)),
            max_rounds=min(round_count, _MAX_PREVIEW_ROUNDS),
            max_points=min(point_count, _MAX_PREVIEW_POINTS),
            is_preview=True,
        )
    return SamplingBudget(
        initial_steps=int(np.clip(step_count, 4, max(64, pixels // 2))),
        max_rounds=min(round_count, _MAX_ROUNDS),
        max_points=min(point_count, MAX_POINTS),
    )


def warp_grid(
    transform: Callable[[Array], Array],
    max_width: int,
    input_window: Window,
    output_window: Window,
    pixels: float,
    budget: SamplingBudget,
) -> Task[WarpedGrid]:
    """Sample the image of a window's grid and of the unit square.

    Args:
        transform: Maps points (2, N) to images (2, N).
        max_width: The widest intermediate array of `transform`, which sets the block size.
        input_window: The window whose grid is warped.
        output_window: The visible part of the output plane.
        pixels: The width of `output_window` on screen.
        budget: The limits of the adaptive sampling.

    Returns:
        The warped grid, relative to `output_window`.
    """
    segments, segment_kinds = _build_segments(input_window)
    curves = yield from sample_curves(transform, max_width, segments, output_window, pixels, budget)
    point_kinds = segment_kinds[curves.lines]
    return WarpedGrid(
        window=output_window,
        horizontal=join_curves(curves, point_kinds == _LineKind.HORIZONTAL),
        vertical=join_curves(curves, point_kinds == _LineKind.VERTICAL),
        axes=join_curves(curves, point_kinds == _LineKind.AXIS),
        square=curves.points[point_kinds == _LineKind.SQUARE].astype(np.float32),
        is_resolved=curves.exact,
    )


def _build_segments(window: Window) -> tuple[LineSegments, Array]:
    """Return the grid lines and the unit square's edges, and the `_LineKind` of each."""
    grid = compute_grid(window)
    left, right, bottom, top = window
    # Each row holds a segment's origin (2), direction (2), start, end and kind.
    rows: list[tuple[float, ...]] = []
    for y in grid.ys:
        rows.append((0, y, 1, 0, left, right, _LineKind.AXIS if y == 0 else _LineKind.HORIZONTAL))
    for x in grid.xs:
        rows.append((x, 0, 0, 1, bottom, top, _LineKind.AXIS if x == 0 else _LineKind.VERTICAL))
    edges = np.roll(_UNIT_SQUARE, -1, axis=0) - _UNIT_SQUARE
    for corner, edge in zip(_UNIT_SQUARE.tolist(), edges.tolist(), strict=True):
        rows.append((*corner, *edge, 0, 1, _LineKind.SQUARE))
    table = np.array(rows, dtype=float).T
    return LineSegments(table[:2], table[2:4], table[4], table[5]), table[6]


def join_curves(curves: SampledCurves, selection: Mask | slice = slice(None)) -> Path:
    """Join sampled curves into one path.

    Args:
        curves: The curves, with N points in total.
        selection: The points to include, as a mask (N,) or a slice.

    Returns:
        The selected points, with a NaN row between curves.
    """
    break_indices = np.flatnonzero(np.diff(curves.lines[selection])) + 1
    return np.insert(curves.points[selection].astype(np.float32), break_indices, np.nan, axis=0)
