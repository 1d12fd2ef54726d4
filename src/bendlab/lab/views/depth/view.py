"""The Depth view: a stack's exact regions, the grid after each layer, and its units' health."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from bendlab.engine.deadline import Deadline
from bendlab.engine.numerics import ignore_float_errors
from bendlab.engine.regions import SearchProgress
from bendlab.engine.tasks import Task
from bendlab.engine.units import get_unit_layers
from bendlab.lab.formatting.numbers import format_percent
from bendlab.lab.model.depth_settings import WeightIndex
from bendlab.lab.model.scene import DEFAULT_WINDOW, Point, Scene
from bendlab.lab.rendering.classifier import ends_in_softmax
from bendlab.lab.rendering.decisions import DecisionBoundary, get_boundary_job
from bendlab.lab.rendering.displayed_map import (
    compute_view_warp,
    fit_sample_window,
    get_displayed_map,
    make_surface_heatmap,
    project_samples,
)
from bendlab.lab.rendering.grid_warp import WarpedGrid
from bendlab.lab.rendering.layer_snapshots import LayerSnapshot
from bendlab.lab.rendering.progressive_heatmap import ProgressiveHeatmap
from bendlab.lab.rendering.raster import Raster, make_field_sampler
from bendlab.lab.rendering.readouts import (
    ActivationGraph,
    PointReadout,
    compute_activation_graph,
    compute_readout,
    get_graph_extent,
)
from bendlab.lab.rendering.region_overlay import RegionOverlay, SelectedRegion, get_region_at
from bendlab.lab.rendering.unit_thumbnails import UnitRow, get_thumbnail_counts
from bendlab.lab.reports.findings import format_count
from bendlab.lab.state.jobs import Job
from bendlab.lab.state.session_state import SessionState
from bendlab.lab.state.time_budgets import (
    DEPTH_DETAIL_SECONDS,
    DEPTH_HEATMAP_SECONDS,
    DEPTH_REGION_SECONDS,
    REGION_PROGRESS_SECONDS,
)
from bendlab.lab.views.base import View
from bendlab.lab.views.depth.actions import ACTIONS
from bendlab.lab.views.depth.analysis import DepthViewState, NetworkAnalysis, get_analyses
from bendlab.lab.views.depth.fields import FIELDS, get_selected_weight
from bendlab.lab.views.depth.metrics import METRICS, evaluate_selected_unit
from bendlab.lab.views.depth.timings import Timings, get_timings_job

_INITIAL_V = (0.6, 0.5)


class StackSummary(Struct, frozen=True):
    """The description of one network, and its state at v.

    Attributes:
        caption: The network's configuration, or its size if it has its own weights.
        readout: Its output and derivatives at v.
        region: The linear region that contains v, if that is known.
        ends_in_softmax: Whether it does. The map of `region` then gives the logits.
        active_masks: For each layer, 1 for each unit with a thumbnail that is not off at v.
        active_count: The number of units that are not off at v.
        unit_count: The number of units.
    """

    caption: str
    readout: PointReadout
    region: SelectedRegion | None
    ends_in_softmax: bool
    active_masks: list[NDArray[np.uint8]]
    active_count: int
    unit_count: int


class SignalMagnitudes(Struct, frozen=True):
    """The log10 magnitudes of values and of gradients, from the input to the output."""

    forward: list[float]
    backward: list[float]


class SelectedUnit(Struct, frozen=True):
    """The unit whose weight and bias are edited.

    Attributes:
        index: The index of the selected weight.
        max_index: The last layer, and the last unit and input of the selected layer.
        response: z, φ(z) and φ′(z) at v.
        graph: The graph of φ.
    """

    index: WeightIndex
    max_index: WeightIndex
    response: tuple[float, float, float]
    graph: ActivationGraph


class DepthFrame(Struct, frozen=True):
    """The Depth view's frame. A list has an entry for the scene's network, then for its rival.

    Of the last four attributes, only the one that `scene.depth.detail` selects is filled.

    Attributes:
        outputs: The number of outputs of the scene's network.
        matches_config: Whether that network is the one that `scene.depth.stack` builds.
        stacks: The summary of each network.
        overlays: The regions or contours of each network.
        heatmaps: The gradient of each network, or None where regions are filled instead.
        warp: The image of the grid. None with a rival or with one output.
        explained_variance: The fraction of the output's variance that the projection of `warp`
            explains.
        surface: The output as a heatmap, for a single network with one output.
        selected_unit: None if the scene's network has no units.
        search_status: The progress of the region search while `overlays` is stale, or "".
        boundary: The decision boundary, once it has been computed, if the network has classes.
        sample_images: The images of the scene's samples in the plane of `warp`.
        details_stale: Whether the following attributes are from an earlier scene.
        layer_snapshots: The grid after each layer.
        unit_rows: The units of each layer.
        signals: The signal magnitudes at each depth.
        timings: The speed of activations and matrix products.
    """

    outputs: int
    matches_config: bool
    stacks: list[StackSummary]
    overlays: list[RegionOverlay | None]
    heatmaps: list[Raster | None]
    warp: WarpedGrid | None
    explained_variance: float
    surface: Raster | None
    selected_unit: SelectedUnit | None
    search_status: str
    boundary: DecisionBoundary | None
    sample_images: list[Point]
    details_stale: bool
    layer_snapshots: list[list[LayerSnapshot]]
    unit_rows: list[list[UnitRow]]
    signals: list[SignalMagnitudes]
    timings: Timings | None


class DepthProbe(Struct, frozen=True):
    """The readout of each network under the pointer."""

    readouts: list[PointReadout]


def render(state: SessionState) -> Iterator[DepthFrame | None]:
    """Render the scene: first within the time budgets, then with complete results.

    Args:
        state: The session state.

    Yields:
        Increasingly refined frames, and None between slices of work.
    """
    analyses = get_analyses(state)
    detail_deadline = Deadline(DEPTH_DETAIL_SECONDS)
    # The networks search in turn, each for an equal fraction of the budget.
    region_deadlines = [
        Deadline(DEPTH_REGION_SECONDS * (index + 1) / len(analyses))
        for index in range(len(analyses))
    ]
    state.view_states.get(DepthViewState).set_layout(len(analyses), state.scene.depth.detail)
    recent_overlays = []
    for analysis, deadline in zip(analyses, region_deadlines, strict=True):
        recent_overlays.append((yield from analysis.search_recent_overlay(deadline)))
    searches = [analysis.get_region_search(coarse=True) for analysis in analyses]
    has_regions = all(search.result for search in searches)
    frame = yield from _build_frame(state, analyses, coarse=True, recent_overlays=recent_overlays)
    for job in _get_detail_jobs(state, analyses):
        yield from job.resume(detail_deadline)
    frame = _add_details(frame, state, analyses)
    yield frame

    for search in searches:
        while not (yield from search.resume(Deadline(REGION_PROGRESS_SECONDS))):
            yield replace(frame, search_status=_format_progress(search.progress))
    if not has_regions:
        frame = yield from _build_frame(state, analyses, coarse=True)
        frame = _add_details(frame, state, analyses)
        yield frame
    if frame.details_stale:
        for job in _get_detail_jobs(state, analyses):
            yield from job.resume()
        yield _add_details(frame, state, analyses)

    for analysis in analyses:
        yield from analysis.get_region_search().resume()
    frame = yield from _build_frame(state, analyses, coarse=False)
    frame = _add_details(frame, state, analyses)
    yield frame
    if state.scene.classes and frame.boundary is None:
        frame = replace(frame, boundary=(yield from _get_boundary_job(analyses[0]).resume()))
        yield frame
    yield from _refine_heatmaps(frame, state, analyses)


def _get_boundary_job(analysis: NetworkAnalysis) -> Job[DecisionBoundary]:
    """Return the boundary's job. It starts after the region search, and reuses its regions."""
    search = analysis.get_region_search()
    return get_boundary_job(
        analysis.state, lambda: search.result.regions if search.result else None
    )


def _format_progress(progress: SearchProgress) -> str:
    region_count, fraction_done = progress
    if region_count <= 1:
        return "Tracing…"
    return f"{region_count:,} regions so far, {format_percent(fraction_done, 0)} done"


def _refine_heatmaps(
    frame: DepthFrame, state: SessionState, analyses: list[NetworkAnalysis]
) -> Iterator[DepthFrame | None]:
    for index, analysis in enumerate(analyses):
        if frame.heatmaps[index] is None:
            continue
        for raster in _create_heatmap(analysis).iter_refinements():
            if raster is not None:
                heatmaps = frame.heatmaps.copy()
                heatmaps[index] = raster
                frame = replace(frame, heatmaps=heatmaps)
            yield None if raster is None else frame
    if frame.surface is not None:
        for raster in make_surface_heatmap(state, state.scene.network).iter_refinements():
            yield None if raster is None else replace(frame, surface=raster)


def _create_heatmap(analysis: NetworkAnalysis) -> ProgressiveHeatmap:
    sampler = make_field_sampler(analysis.state.scene, analysis.network)
    key = "rival heatmap" if analysis.is_rival else "heatmap"
    return ProgressiveHeatmap(analysis.state, key, sampler, analysis.window)


def _build_frame(
    state: SessionState,
    analyses: list[NetworkAnalysis],
    coarse: bool,
    recent_overlays: Sequence[RegionOverlay | None] = (None, None),
) -> Task[DepthFrame]:
    """Build a frame without details. An unfinished search falls back on an earlier overlay."""
    scene = state.scene
    view_state = state.view_states.get(DepthViewState)
    matches_config = scene.network == scene.random_draws.get_stack(scene.depth.stack)
    stacks = []
    overlays = []
    search_status = ""
    for index, analysis in enumerate(analyses):
        result = analysis.get_region_search().result
        result = result or analysis.get_region_search(coarse=True).result
        overlay = result.overlay if result else recent_overlays[index]
        if overlay is None:
            overlay = view_state.overlays[index]
            search_status = "Working…"
        overlays.append(overlay)
        region = get_region_at(result.regions, scene.v) if result and result.regions else None
        stacks.append(_summarize_stack(analysis, analyses[-1 - index], region, matches_config))
    view_state.overlays = overlays

    heatmaps: list[Raster | None] = []
    for analysis, overlay in zip(analyses, overlays, strict=True):
        if scene.depth.paint == "regions" and overlay and overlay.count:
            heatmaps.append(None)
        else:
            heatmap = _create_heatmap(analysis)
            heatmaps.append((yield from heatmap.render_coarse(DEPTH_HEATMAP_SECONDS)))

    projection = get_displayed_map(state)[1]
    warp = None
    surface = None
    if len(analyses) == 1:
        warp = yield from compute_view_warp(state, coarse)
        if projection is None:
            surface = yield from make_surface_heatmap(state, scene.network).render_coarse()
    return DepthFrame(
        outputs=scene.network.outputs,
        matches_config=matches_config,
        stacks=stacks,
        overlays=overlays,
        heatmaps=heatmaps,
        warp=warp,
        explained_variance=projection.explained_variance if projection else 1.0,
        surface=surface,
        selected_unit=_describe_selected_unit(state),
        search_status=search_status,
        boundary=_get_boundary_job(analyses[0]).result if scene.classes else None,
        sample_images=project_samples(scene, scene.network, projection),
        details_stale=True,
        layer_snapshots=[],
        unit_rows=[],
        signals=[],
        timings=None,
    )


@ignore_float_errors
def _summarize_stack(
    analysis: NetworkAnalysis,
    other: NetworkAnalysis,
    region: SelectedRegion | None,
    matches_config: bool,
) -> StackSummary:
    scene = analysis.state.scene
    masks = [~response.is_off()[:, 0] for response in analysis.get_responses_at_v()]
    unit_count = sum(map(len, masks))
    if matches_config or analysis.is_rival:
        caption = analysis.config.format_caption(other.config)
    else:
        caption = f"{format_count(unit_count, 'unit')} in {format_count(len(masks), 'layer')}"
    thumbnail_counts = get_thumbnail_counts(analysis.network)
    return StackSummary(
        caption=caption,
        readout=analysis.state.cache.get_or_compute(
            ("readout", analysis.is_rival), (scene,), lambda: _compute_readout(analysis, scene.v)
        ),
        region=region,
        ends_in_softmax=ends_in_softmax(analysis.network),
        active_masks=[
            mask[:count].view(np.uint8) for mask, count in zip(masks, thumbnail_counts, strict=True)
        ],
        active_count=sum(int(mask.sum()) for mask in masks),
        unit_count=unit_count,
    )


def _describe_selected_unit(state: SessionState) -> SelectedUnit | None:
    selection = get_selected_weight(state.scene)
    if selection is None:
        return None
    layer, index = selection
    layer_count = len(get_unit_layers(state.scene.network))
    max_index = WeightIndex(layer_count - 1, layer.outputs - 1, layer.inputs - 1)
    response = evaluate_selected_unit(state)
    extent = get_graph_extent(np.array(response[:1]))
    graph = state.cache.get_or_compute(
        "selected unit graph",
        (layer.activation, layer.beta, extent),
        lambda: compute_activation_graph(layer, extent),
    )
    return SelectedUnit(index, max_index, response, graph)


def _get_detail_jobs(state: SessionState, analyses: list[NetworkAnalysis]) -> list[Job[Any]]:
    match state.scene.depth.detail:
        case "layers":
            return [analysis.get_snapshots_job() for analysis in analyses]
        case "units":
            return [analysis.get_unit_rows_job() for analysis in analyses]
        case "signal":
            return [analysis.get_signal_job() for analysis in analyses]
        case "cost":
            return [get_timings_job(state)]


def _add_details(
    frame: DepthFrame, state: SessionState, analyses: list[NetworkAnalysis]
) -> DepthFrame:
    """Return `frame` with the detail jobs' results, or with the last complete ones."""
    view_state = state.view_states.get(DepthViewState)
    results = [job.result for job in _get_detail_jobs(state, analyses)]
    frame = replace(frame, details_stale=any(result is None for result in results))
    if not frame.details_stale:
        view_state.details = results
    details = view_state.details
    match state.scene.depth.detail:
        case "layers":
            return replace(frame, layer_snapshots=details)
        case "units":
            return replace(frame, unit_rows=details)
        case "signal":
            signals = [
                SignalMagnitudes(profile.forward.tolist(), profile.backward.tolist())
                for profile in details
            ]
            return replace(frame, signals=signals)
        case "cost":
            return replace(frame, timings=details[0] if details else None)


def _compute_readout(analysis: NetworkAnalysis, point: Point) -> PointReadout:
    projection = None if analysis.is_rival else get_displayed_map(analysis.state)[1]
    return compute_readout(analysis.state.scene, analysis.network, point, projection)


def _probe_point(state: SessionState, point: Point) -> DepthProbe:
    return DepthProbe([_compute_readout(analysis, point) for analysis in get_analyses(state)])


def _initialize_workspace(scene: Scene) -> Scene:
    network = scene.random_draws.get_stack(scene.depth.stack)
    return scene.replace(network=network, window=DEFAULT_WINDOW, output_window=None, v=_INITIAL_V)


VIEW = View(
    "depth",
    DepthFrame,
    render,
    workspace="depth",
    initialize_workspace=_initialize_workspace,
    get_default_window=fit_sample_window,
    fields=FIELDS,
    actions=ACTIONS,
    metrics=METRICS,
    probe=_probe_point,
)
