"""A classifier's decisions: its class map and its boundary."""

from collections.abc import Callable, Iterator
from typing import Literal

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from bendlab.engine.decision_boundary import find_exact_boundary, sample_boundary
from bendlab.engine.network import Network
from bendlab.engine.regions import (
    Regions,
    RegionsTooFineError,
    TooManyRegionsError,
    explain_missing_regions,
    search_regions,
)
from bendlab.engine.tasks import Task
from bendlab.engine.types import Array, Window
from bendlab.lab.model.scene import Point
from bendlab.lab.rendering.class_map import decode_classes, find_region_labels, make_class_sampler
from bendlab.lab.rendering.classifier import get_logit_network
from bendlab.lab.rendering.cost_model import choose_resolution, get_region_limit
from bendlab.lab.rendering.progressive_heatmap import ProgressiveHeatmap
from bendlab.lab.rendering.raster import Raster, RegionLabel
from bendlab.lab.rendering.region_overlay import convert_to_fractions
from bendlab.lab.state.jobs import Job, get_or_start_job
from bendlab.lab.state.session_state import SessionState

_MAX_LEGEND_CLASSES = 10
_MAX_REGIONS = 500_000
_REGION_BUDGET_FACTOR = 2
"""These regions are not drawn and a preview is shown meanwhile, so the search may take longer."""
_CONTOUR_BUDGET = 2e10
_MIN_CONTOUR_RESOLUTION = 16
_MAX_CONTOUR_RESOLUTION = 192
_PREVIEW_BUDGET = 1e9
_MAX_PREVIEW_RESOLUTION = 64


class DecisionBoundary(Struct, frozen=True, eq=False):
    """The curves on which the predicted class changes.

    Attributes:
        window: The input window. Points are fractions of it from its lower left.
        kind: Whether the lines come from the exact linear regions or from a grid.
        note: For a sampled boundary, a sentence that says why it is not exact.
        lines: The endpoints of the segments, (segments, 2, 2).
    """

    window: Window
    kind: Literal["exact", "sampled"]
    note: str
    lines: NDArray[np.float32]


class ClassEntry(Struct, frozen=True):
    """A class in a legend."""

    index: int
    name: str


class DecisionMap(Struct, frozen=True, eq=False):
    """The predicted class at each pixel.

    Attributes:
        raster: The pixels, which are paler where the two best classes are closer.
        labels: The names to write on the regions.
        legend: The classes with the most pixels, in output order.
        unlisted_count: The number of further classes that have a pixel.
    """

    raster: Raster
    labels: list[RegionLabel]
    legend: list[ClassEntry]
    unlisted_count: int


class ProgressiveDecisionMap:
    """The class map of a scene that has classes, at increasing resolutions.

    Args:
        state: The session's state.
    """

    def __init__(self, state: SessionState) -> None:
        scene = state.scene
        self._state = state
        sampler = make_class_sampler(
            _get_cached_logit_network(state), scene.classes, discrete=False, has_outlines=False
        )
        self._heatmap = ProgressiveHeatmap(state, "decision map", sampler, scene.window)

    def render_coarse(self) -> Task[DecisionMap]:
        """Render the first map, unless one is cached, and return the finest so far."""
        return self._annotate_raster((yield from self._heatmap.render_coarse()))

    def iter_refinements(self) -> Iterator[DecisionMap | None]:
        """Yield finer maps, with None between slices of work."""
        for raster in self._heatmap.iter_refinements():
            yield None if raster is None else self._annotate_raster(raster)

    def _annotate_raster(self, raster: Raster) -> DecisionMap:
        scene = self._state.scene
        sample_points = [sample.at for sample in scene.samples]
        return self._state.cache.get_or_compute(
            "decision labels",
            (raster, sample_points),
            lambda: _build_decision_map(raster, scene.classes, sample_points),
        )


def _build_decision_map(
    raster: Raster, classes: tuple[str, ...], sample_points: list[Point]
) -> DecisionMap:
    class_indices = decode_classes(raster.codes).reshape(raster.resolution, raster.resolution)
    pixel_counts = np.bincount(class_indices[class_indices >= 0])
    visible_count = int(np.count_nonzero(pixel_counts))
    listed = np.argsort(-pixel_counts, kind="stable")[: min(visible_count, _MAX_LEGEND_CLASSES)]
    return DecisionMap(
        raster=raster,
        labels=find_region_labels(class_indices, raster.window, classes, sample_points),
        legend=[ClassEntry(index, classes[index]) for index in sorted(listed.tolist())],
        unlisted_count=visible_count - len(listed),
    )


def _get_cached_logit_network(state: SessionState) -> Network:
    network = state.scene.network
    return state.cache.get_or_compute("logits", (network,), lambda: get_logit_network(network))


def get_boundary_job(
    state: SessionState, get_regions: Callable[[], Regions | None] = lambda: None
) -> Job[DecisionBoundary]:
    """Return the job that computes the decision boundary of a scene that has classes.

    Args:
        state: The session's state.
        get_regions: Called when the job starts. Returns the regions of the scene's network in
            its window if they are known, which saves a search.

    Returns:
        The job, which may be unfinished.
    """
    network = _get_cached_logit_network(state)
    window = state.scene.window
    return get_or_start_job(
        state,
        "boundary",
        (network, window),
        lambda: _compute_boundary(network, window, get_regions),
    )


def get_boundary_preview_job(state: SessionState) -> Job[DecisionBoundary]:
    """Return the job that samples a coarse boundary, to show until `get_boundary_job` finishes."""
    network = _get_cached_logit_network(state)
    window = state.scene.window

    def sample_preview() -> Task[DecisionBoundary]:
        resolution = choose_resolution(
            network, _PREVIEW_BUDGET, _MIN_CONTOUR_RESOLUTION, _MAX_PREVIEW_RESOLUTION
        )
        return _sample_boundary(network, window, resolution, "Refining it…")

    return get_or_start_job(state, "boundary preview", (network, window), sample_preview)


def _compute_boundary(
    network: Network, window: Window, get_regions: Callable[[], Regions | None]
) -> Task[DecisionBoundary]:
    regions = get_regions()
    if regions is not None and regions.network != network:
        regions = None
    reason = explain_missing_regions(network)
    if reason is None and regions is None:
        limit = _REGION_BUDGET_FACTOR * get_region_limit(
            network, _MAX_REGIONS // _REGION_BUDGET_FACTOR
        )
        try:
            regions = yield from search_regions(network, window, limit)
        except TooManyRegionsError:
            reason = f"This window has over {limit:,} linear regions. Zoom in for the exact one."
        except RegionsTooFineError:
            reason = "Some linear regions here are too thin to find exactly."
    lines: Array | None = None
    if regions is not None:
        lines = yield from find_exact_boundary(regions)
        reason = "The outputs jump or overflow in this window."
    if lines is not None:
        return DecisionBoundary(window, "exact", "", convert_to_fractions(lines, window))

    resolution = choose_resolution(
        network, _CONTOUR_BUDGET, _MIN_CONTOUR_RESOLUTION, _MAX_CONTOUR_RESOLUTION
    )
    return (yield from _sample_boundary(network, window, resolution, reason or ""))


def _sample_boundary(
    network: Network, window: Window, resolution: int, reason: str
) -> Task[DecisionBoundary]:
    lines = yield from sample_boundary(network, window, resolution)
    note = f"The boundary is sampled on a {resolution} × {resolution} grid. {reason}"
    return DecisionBoundary(window, "sampled", note, convert_to_fractions(lines, window))
