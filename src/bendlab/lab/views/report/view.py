"""The Report view: the result of `inspect`."""

from collections.abc import Iterator

from bendlab.engine.errors import InputError
from bendlab.lab.model.report import ReportData
from bendlab.lab.model.scene import Scene
from bendlab.lab.rendering.report.frame import ReportFrame, build_overview, build_report_frame
from bendlab.lab.state.session_state import SessionState
from bendlab.lab.views.base import View
from bendlab.lab.views.workspaces import initialize_plane_workspace


def require_report(scene: Scene) -> ReportData:
    """Return `scene.report`.

    Raises:
        InputError: If the scene has no report.
    """
    if scene.report is None:
        raise InputError("This scene holds no report. Make one with bl.inspect.")
    return scene.report


def render(state: SessionState) -> Iterator[ReportFrame]:
    """Render the scene's report.

    Args:
        state: The session state.

    Yields:
        One frame. Without a selection, it shows the site of the most severe finding.

    Raises:
        InputError: If the scene has no report.
    """
    report = require_report(state.scene)
    overview = state.cache.get_or_compute("report", (report,), lambda: build_overview(report))
    yield build_report_frame(report, state.scene.site, overview)


VIEW = View(
    "report",
    ReportFrame,
    render,
    workspace="plane",
    initialize_workspace=initialize_plane_workspace,
    is_available=lambda scene: scene.report is not None,
)
