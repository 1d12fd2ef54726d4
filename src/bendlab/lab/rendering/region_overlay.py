"""The overlay of a network's linear regions, or of its zero contours if it is curved."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from bendlab.engine.network import Network
from bendlab.engine.numerics import ignore_float_errors_in_task
from bendlab.engine.regions import (
    Regions,
    RegionsTooFineError,
    SearchProgress,
    TooManyRegionsError,
    explain_missing_regions,
    search_regions,
)
from bendlab.engine.tasks import Task
from bendlab.engine.types import Array, Window
from bendlab.engine.units import get_unit_layers
from bendlab.engine.units.contours import find_zero_contours
from bendlab.lab.model.scene import Point
from bendlab.lab.rendering.cost_model import choose_resolution, get_region_limit
from bendlab.lab.rendering.readouts import MAX_DISPLAYED_OUTPUTS

REGION_COLOR_COUNT = 13

_MAX_REGIONS = 50_000
"""More regions would be a few pixels each, and slow to draw."""
_MAX_CONTOUR_SEGMENTS = 60_000
_CONTOUR_BUDGET = 4e9
_MIN_CONTOUR_RESOLUTION = 8


class RegionOverlay(Struct, frozen=True, eq=False):
    """Lines and polygons over the input plane.

    Attributes:
        window: The input window. Points are fractions of it from its lower left.
        kind: What the lines are.
        note: A sentence for the user on what is drawn, or why nothing is.
        count: The number of regions, or 0 if `kind` is not "regions".
        lines: The endpoints (segments, 2, 2) of region boundaries or contours, sorted by layer.
        layer_starts: Layer i has `lines[layer_starts[i] : layer_starts[i + 1]]`.
        vertices: The vertices (N, 2) of all polygons. Empty unless the regions are filled.
        polygon_starts: Polygon i is `vertices[polygon_starts[i] : polygon_starts[i + 1]]`.
        colors: Each polygon's index below `REGION_COLOR_COUNT`, a hash of its activation pattern.
    """

    window: Window
    kind: Literal["regions", "contours", "none"]
    note: str
    count: int
    lines: NDArray[np.float32]
    layer_starts: NDArray[np.uint32]
    vertices: NDArray[np.float32]
    polygon_starts: NDArray[np.uint32]
    colors: NDArray[np.uint8]


class RegionResult(NamedTuple):
    """An overlay, and the exact regions that it shows, if any."""

    overlay: RegionOverlay
    regions: Regions | None


class SelectedRegion(Struct, frozen=True):
    """A linear region, on which y = A·x + b.

    Attributes:
        vertices: The polygon's vertices.
        area_fraction: Its fraction of the window's area.
        matrix: The first `MAX_DISPLAYED_OUTPUTS` rows of A.
        offset: The same entries of b.
    """

    vertices: list[Point]
    area_fraction: float
    matrix: list[Point]
    offset: list[float]


def compute_region_overlay(
    network: Network,
    window: Window,
    filled: bool = True,
    resolution: int = 192,
    limit: int = _MAX_REGIONS,
    on_progress: Callable[[SearchProgress], object] | None = None,
) -> Task[RegionResult]:
    """Find a network's exact regions, or its zero contours if it has none.

    Args:
        network: The network. A large one gets a lower `resolution` and `limit`.
        window: The input window.
        filled: Whether to include the regions' polygons and colors.
        resolution: The maximum number of contour samples along each axis.
        limit: The maximum number of regions. With more, the overlay is empty.
        on_progress: Called with the state of the region search.

    Returns:
        The overlay and the regions.
    """
    layer_count = len(get_unit_layers(network))
    reason = explain_missing_regions(network)
    if reason is not None:
        return (yield from _compute_contours(network, window, resolution, reason))

    limit = get_region_limit(network, limit)
    try:
        regions = yield from search_regions(network, window, limit, on_progress)
    except TooManyRegionsError:
        note = f"More than {limit:,} regions, too many to draw. Zoom in."
        no_lines = np.empty((0, 2, 2))
        overlay = _build_overlay(window, "none", note, no_lines, np.empty(0, np.uint8), layer_count)
        return RegionResult(overlay, None)
    except RegionsTooFineError:
        reason = "Some regions here are too thin to find exactly."
        return (yield from _compute_contours(network, window, resolution, reason))

    note = f"{len(regions):,} exact {'regions' if len(regions) > 1 else 'region'}"
    overlay = _build_overlay(
        window, "regions", note, regions.creases, regions.crease_layers, layer_count
    )
    overlay = replace(overlay, count=len(regions))
    if filled:
        colors = yield from _compute_region_colors(regions)
        overlay = replace(
            overlay,
            vertices=convert_to_fractions(regions.vertices, window),
            polygon_starts=regions.starts.astype(np.uint32),
            colors=colors,
        )
    return RegionResult(overlay, regions)


def _compute_contours(
    network: Network, window: Window, max_resolution: int, reason: str
) -> Task[RegionResult]:
    """Build the overlay of zero contours. `reason` says why there are no exact regions."""
    resolution = choose_resolution(
        network, _CONTOUR_BUDGET, _MIN_CONTOUR_RESOLUTION, max_resolution
    )
    lines, line_layers, is_complete = yield from ignore_float_errors_in_task(
        find_zero_contours(network, window, resolution, _MAX_CONTOUR_SEGMENTS)
    )
    kind: Literal["contours", "none"] = "contours"
    if is_complete:
        layer_count = len(get_unit_layers(network))
        note = f"{reason} The lines are zero contours."
    else:
        # The legend lists only the layers that are drawn.
        layer_count = int(line_layers.max(initial=0)) + 1
        note = f"{reason} The lines are zero contours, up to layer {layer_count}."
        if len(lines) == 0:
            kind = "none"
            note = f"{reason} It has too many zero contours to draw."
    return RegionResult(_build_overlay(window, kind, note, lines, line_layers, layer_count), None)


def _build_overlay(
    window: Window,
    kind: Literal["regions", "contours", "none"],
    note: str,
    lines: Array,
    line_layers: NDArray[np.integer],
    layer_count: int,
) -> RegionOverlay:
    """Build an overlay without polygons, from segments (N, 2, 2) and their layer indices (N,)."""
    sorted_lines = lines.take(line_layers.argsort(kind="stable"), axis=0)
    lines_per_layer = np.bincount(line_layers, minlength=layer_count)
    return RegionOverlay(
        window=window,
        kind=kind,
        note=note,
        count=0,
        lines=convert_to_fractions(sorted_lines, window),
        layer_starts=np.append(0, lines_per_layer.cumsum()).astype(np.uint32),
        vertices=np.empty((0, 2), np.float32),
        polygon_starts=np.empty(0, np.uint32),
        colors=np.empty(0, np.uint8),
    )


def convert_to_fractions(points: Array, window: Window) -> NDArray[np.float32]:
    """Convert `points` (..., 2) to fractions of `window`, from its lower left."""
    fractions = np.empty(points.shape, np.float32)
    for axis, (low, high) in enumerate((window[:2], window[2:])):
        fractions[..., axis] = (points[..., axis] - low) / (high - low)
    return fractions


def _compute_region_colors(regions: Regions) -> Task[NDArray[np.uint8]]:
    """Hash each region's activation pattern to a color index.

    The hash sums each unit's piece index times a fixed coefficient, so a region keeps its color
    while weights move. No coefficient is a multiple of `REGION_COLOR_COUNT`, so two regions that
    differ by one piece of one unit have different colors.
    """
    # A pattern has an entry for each unit, then one for each comparison of a max pooling.
    unit_count = sum(map(len, regions.pattern(0)))
    if unit_count == 0:
        return np.zeros(1, np.uint8)
    rng = np.random.default_rng(0)
    coefficients = rng.integers(1, REGION_COLOR_COUNT, unit_count).astype(np.float32)
    hashes = []
    for layer_patterns in regions.patterns():
        hashes.append(np.hstack(layer_patterns).astype(np.float32) @ coefficients)
        yield
    return np.asarray(np.concatenate(hashes) % REGION_COLOR_COUNT, dtype=np.uint8)


def get_region_at(regions: Regions, point: Point) -> SelectedRegion | None:
    """Return the region that contains `point`, or None if it is outside the regions' window."""
    index = int(regions.locate(point))
    if index < 0:
        return None
    left, right, bottom, top = regions.window
    matrix, offset = regions.affine(index)
    return SelectedRegion(
        vertices=regions.polygon(index).tolist(),
        area_fraction=float(regions.areas[index]) / (right - left) / (top - bottom),
        matrix=matrix[:MAX_DISPLAYED_OUTPUTS].tolist(),
        offset=offset[:MAX_DISPLAYED_OUTPUTS].tolist(),
    )
