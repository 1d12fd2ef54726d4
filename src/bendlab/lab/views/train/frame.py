"""The Train view's frame, built from a snapshot of a run for the page and for figures alike."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from bendlab.engine.deadline import Deadline
from bendlab.engine.tasks import Task
from bendlab.engine.types import Window
from bendlab.lab.model.prepared_dataset import PreparedDataset
from bendlab.lab.rendering.layer_snapshots import LayerSnapshot, compute_layer_snapshots
from bendlab.lab.rendering.progressive_heatmap import ProgressiveHeatmap
from bendlab.lab.rendering.raster import Raster
from bendlab.lab.rendering.region_overlay import RegionOverlay, RegionResult, compute_region_overlay
from bendlab.lab.state.jobs import Job, get_or_start_job
from bendlab.lab.state.session_state import SessionState
from bendlab.lab.state.time_budgets import (
    COMPARISON_INTERVAL_SECONDS,
    TRAIN_DETAIL_INTERVAL_SECONDS,
    TRAIN_DETAIL_SECONDS,
    TRAIN_GRADIENT_SECONDS,
    TRAIN_REGION_SECONDS,
    TRAIN_SURFACE_SECONDS,
)
from bendlab.lab.views.train.comparison import (
    ComparisonResults,
    get_comparison_results,
    run_comparison,
)
from bendlab.lab.views.train.diagram import Diagram, build_diagram
from bendlab.lab.views.train.imported_table import UserDataSummary, summarize_user_data
from bendlab.lab.views.train.loss_history import LossHistory, Score
from bendlab.lab.views.train.predictions import (
    DataPoints,
    make_gradient_sampler,
    make_prediction_sampler,
    sample_data_points,
)
from bendlab.lab.views.train.silencing_step import SilenceCause, compute_silence_cause
from bendlab.lab.views.train.snapshot import RunSnapshot, compute_snapshot_score

MAX_DRAWN_POINTS = 4_000
LIVE_RESOLUTION = 200
LIVE_OVERLAY_RESOLUTION = 64
LIVE_THUMBNAIL_RESOLUTION = 24
THUMBNAIL_RESOLUTION = 48
LAYER_SNAPSHOT_RESOLUTION = 64
MAX_LIVE_REGIONS = 4_000
"""A network with more regions than this gets them when it is paused."""
DETAIL_TIME_FRACTION = 0.12
"""During training, the diagram or the layer snapshots take at most this fraction of the time."""
LAYER_SNAPSHOT_POINTS = 500


class TrainFrame(Struct, frozen=True):
    """Everything that the Train view draws.

    Of `diagram`, `layer_snapshots` and `comparison`, only the one that `training.detail` selects is
    set.

    Attributes:
        prediction: The predicted class or value.
        gradient: The gradient, if it is selected, or if regions are selected and there are none.
        overlay: The linear regions and creases, if they are selected and available.
        data_points: The points to draw over the prediction.
        data_window: The window that contains the data.
        is_playing: Whether training continues after this frame.
        epoch: The epoch shown.
        epoch_progress: The completed fraction of the next epoch.
        parameter_count: The size of the network.
        score: The losses, accuracies and silent units of the network shown.
        history: The loss curves and markers; None if the network cannot be trained.
        notice: What has gone wrong with the run and what to try; empty if nothing has.
        cause: The optimizer step under inspection.
        is_before_step: Whether the network shown is from before that step, or after it.
        user_data: The user's data sets and file options, if there are any.
        has_own_data: Whether `Scene.data` is set, even if a built-in data set is in use.
        diagram: The network diagram.
        layer_snapshots: The input plane after each layer.
        snapshot_points: The data points that `layer_snapshots` transforms.
        comparison: The race's results so far.
    """

    prediction: Raster
    gradient: Raster | None
    overlay: RegionOverlay | None
    data_points: DataPoints
    data_window: Window
    is_playing: bool
    epoch: int
    epoch_progress: float
    parameter_count: int
    score: Score
    history: LossHistory | None
    notice: str
    cause: SilenceCause | None
    is_before_step: bool
    user_data: UserDataSummary | None
    has_own_data: bool
    diagram: Diagram | None = None
    layer_snapshots: list[LayerSnapshot] | None = None
    snapshot_points: DataPoints | None = None
    comparison: ComparisonResults | None = None


class DetailState:
    """The pacing of the parts of a frame that may lag behind training.

    Attributes:
        source: The panel and dataset that `result` belongs to.
        result: The last finished diagram or layer snapshots.
        next_update: When `result` is computed again during training.
        slow_overlay_key: The parameter count and play state for which regions were too slow.
    """

    def __init__(self) -> None:
        self.source: tuple[str, PreparedDataset] | None = None
        self.result: Any = None
        self.next_update = Deadline(0)
        self.slow_overlay_key: tuple[int, bool] | None = None


def build_train_frame(state: SessionState, snapshot: RunSnapshot) -> Task[TrainFrame]:
    """Build one frame. It changes neither the scene nor the run, and starts no run.

    Args:
        state: Supplies the window, the display settings and the cache.
        snapshot: The run, dataset and epoch to show.

    Returns:
        The frame, with the best rasters and regions that are available within its time budget.
    """
    run = snapshot.run
    detail = state.scene.training.detail
    heatmaps = _create_heatmaps(state, snapshot)
    overlay = yield from _get_overlay(state, snapshot)
    prediction = yield from heatmaps["prediction"].render_coarse(
        TRAIN_SURFACE_SECONDS, LIVE_RESOLUTION
    )
    gradient = None
    if detail == "gradient" or (detail == "regions" and not (overlay and overlay.count)):
        gradient = yield from heatmaps["gradient"].render_coarse(
            TRAIN_GRADIENT_SECONDS, LIVE_RESOLUTION
        )
    step = snapshot.silencing_step
    cause = None
    if step is not None:
        job = get_or_start_job(
            state, "cause", (step,), lambda: compute_silence_cause(step, snapshot.dataset)
        )
        cause = yield from job.resume()
    score = yield from compute_snapshot_score(state, snapshot)
    detail_fields = yield from _get_detail_fields(state, snapshot)
    return TrainFrame(
        prediction=prediction,
        gradient=gradient,
        overlay=overlay,
        data_points=_get_data_points(state, snapshot.dataset, MAX_DRAWN_POINTS),
        data_window=snapshot.dataset.window,
        is_playing=snapshot.is_playing,
        epoch=snapshot.epoch,
        epoch_progress=run.progress if run and snapshot.is_playing else 0.0,
        parameter_count=snapshot.network.parameter_count,
        score=score,
        history=snapshot.history,
        notice=snapshot.notice,
        cause=cause,
        is_before_step=snapshot.is_before_step,
        user_data=summarize_user_data(state),
        has_own_data=state.scene.data is not None,
        **detail_fields,
    )


def refine_train_frames(state: SessionState, snapshot: RunSnapshot) -> Iterator[TrainFrame | None]:
    """Render a paused run progressively.

    Args:
        state: Supplies the window, the display settings and the cache.
        snapshot: The run, dataset and epoch to show.

    Yields:
        Increasingly refined frames, and None between slices of work.
    """
    frame = yield from build_train_frame(state, snapshot)
    yield frame
    for job in (
        _get_overlay_job(state, snapshot, is_quick=False),
        _get_detail_job(state, snapshot),
    ):
        if job is not None and job.result is None:
            yield from job.resume()
            frame = yield from build_train_frame(state, snapshot)
            yield frame
    for name, heatmap in _create_heatmaps(state, snapshot).items():
        if getattr(frame, name) is None:
            continue
        for raster in heatmap.iter_refinements():
            if raster is None:
                yield None
            else:
                frame = replace(frame, **{name: raster})
                yield frame
    if frame.comparison is not None:
        yield from _generate_comparison_frames(state, frame)


def _generate_comparison_frames(
    state: SessionState, frame: TrainFrame
) -> Iterator[TrainFrame | None]:
    next_update = Deadline(0)
    for _ in run_comparison(state):
        if state.is_interactive and next_update.expired:
            next_update = Deadline(COMPARISON_INTERVAL_SECONDS)
            yield replace(frame, comparison=get_comparison_results(state))
        else:
            yield None
    yield replace(frame, comparison=get_comparison_results(state))


def _create_heatmaps(state: SessionState, snapshot: RunSnapshot) -> dict[str, ProgressiveHeatmap]:
    """Return the heatmaps, keyed by their attribute of `TrainFrame`."""
    scene = state.scene
    network = snapshot.network
    samplers = {
        "prediction": make_prediction_sampler(network, snapshot.dataset, scene.training.discrete),
        "gradient": make_gradient_sampler(scene, network, snapshot.dataset),
    }
    return {
        name: ProgressiveHeatmap(state, f"train {name}", sampler, scene.window)
        for name, sampler in samplers.items()
    }


def _get_overlay_job(
    state: SessionState, snapshot: RunSnapshot, is_quick: bool
) -> Job[RegionResult] | None:
    scene = state.scene
    is_filled = scene.training.detail == "regions"
    if not is_filled and not scene.training.creases:
        return None
    arguments = (snapshot.network, scene.window, is_filled)
    options: dict[str, Any] = (
        {"resolution": LIVE_OVERLAY_RESOLUTION, "limit": MAX_LIVE_REGIONS} if is_quick else {}
    )
    return get_or_start_job(
        state,
        ("train overlay", is_quick),
        arguments,
        lambda: compute_region_overlay(*arguments, **options),
    )


def _get_overlay(state: SessionState, snapshot: RunSnapshot) -> Task[RegionOverlay | None]:
    """Return the regions if they are ready, or can be computed in time for this frame."""
    full_job = _get_overlay_job(state, snapshot, is_quick=False)
    quick_job = _get_overlay_job(state, snapshot, is_quick=True)
    if full_job is None or quick_job is None:
        return None
    if full_job.result is not None:
        return full_job.result.overlay
    # One slow search stands for every network of this size, until the run starts or pauses.
    detail_state = state.view_states.get(DetailState)
    key = (snapshot.network.parameter_count, snapshot.is_playing)
    if detail_state.slow_overlay_key == key:
        return None
    result = yield from quick_job.resume(Deadline(TRAIN_REGION_SECONDS))
    if result is None or result.overlay.kind == "none":
        detail_state.slow_overlay_key = key
        return None
    detail_state.slow_overlay_key = None
    return result.overlay


def _get_detail_job(state: SessionState, snapshot: RunSnapshot) -> Job[Any] | None:
    detail = state.scene.training.detail
    if detail not in ("network", "layers"):
        return None
    window = state.scene.window
    dataset = snapshot.dataset

    def start_task() -> Task[Any]:
        if detail == "layers":
            points = _get_data_points(state, dataset, LAYER_SNAPSHOT_POINTS).points.T
            return compute_layer_snapshots(
                snapshot.network, dataset.window, points, LAYER_SNAPSHOT_RESOLUTION
            )
        training_data = snapshot.run.training_data if snapshot.run else None
        resolution = LIVE_THUMBNAIL_RESOLUTION if snapshot.is_playing else THUMBNAIL_RESOLUTION
        return build_diagram(snapshot.network, training_data, window, resolution)

    dependencies = (detail, snapshot.network, dataset, window, snapshot.is_playing)
    return get_or_start_job(state, "train detail", dependencies, start_task)


def _get_detail_fields(state: SessionState, snapshot: RunSnapshot) -> Task[dict[str, Any]]:
    """Return the frame's fields for the detail panel. During training they may lag behind."""
    detail = state.scene.training.detail
    dataset = snapshot.dataset
    job = _get_detail_job(state, snapshot)
    if job is None:
        has_comparison = detail == "race" and len(dataset.points) > 0
        return {"comparison": get_comparison_results(state) if has_comparison else None}
    detail_state = state.view_states.get(DetailState)
    if detail_state.source != (detail, dataset):
        detail_state.source = (detail, dataset)
        detail_state.result = None
        detail_state.next_update = Deadline(0)
    if detail_state.next_update.expired or not snapshot.is_playing:
        deadline = Deadline(TRAIN_DETAIL_SECONDS)
        detail_state.result = (yield from job.resume(deadline)) or detail_state.result
        seconds = deadline.elapsed
        interval = max(TRAIN_DETAIL_INTERVAL_SECONDS, seconds / DETAIL_TIME_FRACTION)
        detail_state.next_update = Deadline(interval - seconds)
    if detail == "network":
        return {"diagram": detail_state.result}
    points = _get_data_points(state, dataset, LAYER_SNAPSHOT_POINTS)
    return {"layer_snapshots": detail_state.result, "snapshot_points": points}


def _get_data_points(state: SessionState, dataset: PreparedDataset, max_count: int) -> DataPoints:
    return state.cache.get_or_compute(
        ("data points", max_count), (dataset,), lambda: sample_data_points(dataset, max_count)
    )
