"""The History view: the result of `monitor_training`."""

from collections.abc import Iterator

from bendlab.engine.errors import InputError
from bendlab.lab.model.history import find_observation_index
from bendlab.lab.rendering.history.frame import HistoryFrame, build_timeline
from bendlab.lab.rendering.report.frame import build_overview, build_report_frame
from bendlab.lab.state.session_state import SessionState
from bendlab.lab.views.base import View
from bendlab.lab.views.workspaces import initialize_plane_workspace


def render(state: SessionState) -> Iterator[HistoryFrame]:
    """Render the scene's history.

    Args:
        state: The session state.

    Yields:
        One frame, with the report of the last observation at or before `Scene.history_step`.

    Raises:
        InputError: If the scene has no history.
    """
    scene = state.scene
    if scene.history is None:
        raise InputError("This scene holds no history. Make one with bl.monitor_training.")
    observations = scene.history.observations
    if not observations:
        yield HistoryFrame()
        return
    cache = state.cache
    timeline = cache.get_or_compute("timeline", observations, lambda: build_timeline(observations))
    index = find_observation_index(observations, scene.history_step)
    report = observations[index].report
    overview = cache.get_or_compute("report", (report,), lambda: build_overview(report))
    site = build_report_frame(report, scene.site, overview).site
    yield HistoryFrame(timeline, index, [item.name for item in report.sites], overview, site)


VIEW = View(
    "history",
    HistoryFrame,
    render,
    workspace="plane",
    initialize_workspace=initialize_plane_workspace,
    is_available=lambda scene: scene.history is not None,
)
