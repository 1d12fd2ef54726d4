"""`bl.plot`: a scene as a Matplotlib figure, drawn from the same frame as the page."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bendlab.engine import limits
from bendlab.engine.errors import InputError, format_value
from bendlab.engine.network import Network
from bendlab.engine.training import Run
from bendlab.engine.validation import as_number
from bendlab.figures.drawing.fonts import add_fallback_fonts
from bendlab.figures.drawing.panel import BoundPanel, FigureSpec, PlotOptions
from bendlab.figures.drawing.theme import NotebookFigure, ThemeName, get_theme
from bendlab.figures.layout import PANEL_SIZE, Heading, LayoutSpacer, compose_figure
from bendlab.figures.runs import create_run_scene, render_run_frame
from bendlab.figures.views import depth, history, plane, report, train
from bendlab.lab.model.history import HistoryData
from bendlab.lab.model.report import ReportData
from bendlab.lab.model.scene import Scene, as_scene
from bendlab.lab.state.session_state import Screen
from bendlab.lab.views.registry import get_view, render_final_frame, require_network_view

type Subject = Scene | Network | Run | ReportData | HistoryData
Kinds = str | Sequence[str] | None
type FrameRenderer = Callable[[Scene, Screen, float], Any]
"""Renders the final frame of a scene, for a screen and a heatmap budget."""

FIGURE_SPECS: dict[str, FigureSpec] = {
    "plane": plane.PLANE_FIGURE,
    "backprop": plane.BACKPROP_FIGURE,
    "depth": depth.DEPTH_FIGURE,
    "train": train.TRAIN_FIGURE,
    "block": plane.BLOCK_FIGURE,
    "report": report.REPORT_FIGURE,
    "history": history.HISTORY_FIGURE,
}
"""The figure of each view."""

DEFAULT_DPI = 300
MIN_DPI = 30
MAX_DPI = 1200
MAX_PANELS = 8
HEATMAP_BUDGET = 8e9
"""The multiplications that a heatmap may take if no dpi is given: under a second of work.

It is a count and not a time, so that a scene gives the same figure on any machine.
"""

_CSS_PIXELS_PER_INCH = 150
_CHART_SCREEN = Screen(16)
"""The smallest screen. A chart has no heatmap, so its frame needs no high-resolution one."""


def plot(
    scene: Subject,
    kind: Kinds = None,
    *,
    ax: Axes | Sequence[Axes] | None = None,
    theme: ThemeName = "light",
    legend: bool = True,
    markers: bool = True,
    dpi: float | None = None,
) -> Figure:
    """Draw anything but a PyTorch module. `bl.plot` imports one first, and documents the rest."""
    options = PlotOptions(get_theme(theme), legend, markers)
    if dpi is not None:
        dpi = require_dpi(dpi)
    if ax is None:
        return draw_figure(scene, kind, options, dpi)
    target_axes = _parse_axes(ax)
    panels, _ = _bind_subject_panels(scene, kind, dpi)
    if len(target_axes) > len(panels) or (kind is not None and len(target_axes) < len(panels)):
        raise InputError(
            f"Expected one Axes for each panel: {len(panels)}, got {len(target_axes)}."
        )
    figure = target_axes[0].get_figure(root=True)
    assert figure is not None
    for axes, bound in zip(target_axes, panels, strict=False):
        bound.draw(axes, options)
        add_fallback_fonts(axes)
        if bound.panel.is_square and figure.get_layout_engine():
            axes.add_artist(LayoutSpacer()).set_clip_on(False)
    return figure


def draw_figure(
    scene: Subject, kind: Kinds, options: PlotOptions, dpi: float | None
) -> NotebookFigure:
    """Draw a new figure.

    Args:
        scene: What to draw.
        kind: The panels to draw, or None for those of the scene's view.
        options: The figure's options.
        dpi: A validated resolution, or None for the default of `plot`.

    Returns:
        The figure.

    Raises:
        InputError: If `scene` has no panel of a requested kind.
    """
    panels, heading = _bind_subject_panels(scene, kind, dpi)
    return compose_figure(panels, heading, options, dpi or DEFAULT_DPI)


def require_dpi(dpi: float) -> float:
    """Return `dpi` as a float.

    Raises:
        InputError: If it is not a number from `MIN_DPI` to `MAX_DPI`.
    """
    if not MIN_DPI <= as_number(dpi, "dpi") <= MAX_DPI:
        raise InputError(f"Expected a dpi from {MIN_DPI} to {MAX_DPI:,}, got {format_value(dpi)}.")
    return float(dpi)


def create_screen(dpi: float) -> Screen:
    """Return the screen whose pane has as many pixels as a square panel at `dpi`."""
    return Screen(PANEL_SIZE * _CSS_PIXELS_PER_INCH, dpi / _CSS_PIXELS_PER_INCH)


def _bind_subject_panels(
    subject: Subject, kind: Kinds, dpi: float | None
) -> tuple[list[BoundPanel], Heading]:
    if not isinstance(subject, Run):
        return bind_panels(as_scene(subject), kind, dpi)
    scene = create_run_scene(subject)
    if not scene.data:
        kind = kind or "training"
        if _parse_kinds(kind) != ["training"]:
            raise InputError(
                "Only the loss of this run can be drawn: it has several targets, or its features "
                "leave out x or y. Plot run.network for the rest."
            )
    return bind_panels(scene, kind, dpi, partial(render_run_frame, subject, subject.epochs))


def bind_panels(
    scene: Scene,
    kind: Kinds,
    dpi: float | None,
    render_frame: FrameRenderer = render_final_frame,
    default_dpi: float = DEFAULT_DPI,
) -> tuple[list[BoundPanel], Heading]:
    """Render the frames that the requested panels draw.

    Args:
        scene: The scene to draw.
        kind: The panels to draw, or None for those of the scene's view.
        dpi: The resolution of heatmaps, or None for `default_dpi` limited by `HEATMAP_BUDGET`.
        render_frame: Renders each frame of the scene's own view.
        default_dpi: The resolution if `dpi` is None.

    Returns:
        The panels with their frames, and the figure's heading.

    Raises:
        InputError: If `scene` has no panel of a requested kind.
    """
    scene_view = get_view(scene.view).name
    screen = create_screen(dpi or default_dpi)
    budget = math.inf if dpi else HEATMAP_BUDGET
    cache: list[tuple[Scene, bool, Any]] = []

    def get_frame(panel_scene: Scene, full_resolution: bool) -> Any:
        for cached_scene, is_full_resolution, frame in cache:
            if (is_full_resolution or not full_resolution) and cached_scene == panel_scene:
                return frame
        render = render_frame if panel_scene.view == scene_view else render_final_frame
        frame = render(panel_scene, screen if full_resolution else _CHART_SCREEN, budget)
        cache.append((panel_scene, full_resolution, frame))
        return frame

    if kind is None:
        kinds = FIGURE_SPECS[scene_view].select_panels(scene, get_frame(scene, True))
    else:
        kinds = _parse_kinds(kind)
    panels = []
    for name in kinds:
        view = _find_panel_view(scene, name)
        panel = FIGURE_SPECS[view].panels[name]
        panel_scene = panel.prepare_scene(scene.replace(view=view))
        panels.append(BoundPanel(panel, panel_scene, get_frame(panel_scene, panel.is_square)))
    return panels, create_heading(panels)


def _find_panel_view(scene: Scene, kind: str) -> str:
    """Return the scene's view if it has the panel `kind`, or else the first view that has it."""
    if kind in FIGURE_SPECS[scene.view].panels:
        return scene.view
    if scene.view == "history" and kind in FIGURE_SPECS["report"].panels:
        raise InputError(f"The kind {kind!r} draws one report. Plot history.get_report(step).")
    require_network_view(scene, f"draw as {kind!r}")
    view = next(view for view, spec in FIGURE_SPECS.items() if kind in spec.panels)
    if view == "train" and scene.data is None:
        raise InputError(
            f"The kind {kind!r} needs data. Plot the run from bl.train, or a Train scene."
        )
    return view


def create_heading(panels: Sequence[BoundPanel]) -> Heading:
    """Return the title and formula of the first of `panels`, and a caption about all of them."""
    _, scene, frame = panels[0]
    spec = FIGURE_SPECS[scene.view]
    notes = [spec.caption(scene, frame)]
    for bound in panels:
        notes += bound.panel.get_notes(bound.scene, bound.frame)
    caption = "   ·   ".join(filter(None, dict.fromkeys(notes)))
    return Heading(scene.title, spec.formula(scene, frame), caption)


def _parse_kinds(kind: str | Sequence[str]) -> list[str]:
    names = list(kind) if isinstance(kind, list | tuple) and kind else [kind]
    valid_names = dict.fromkeys(name for spec in FIGURE_SPECS.values() for name in spec.panels)
    for name in names:
        if not isinstance(name, str) or name not in valid_names:
            raise InputError(
                f"There is no kind {format_value(name)}; there are {', '.join(valid_names)}."
            )
    limits.require_at_most(len(names), MAX_PANELS, "panels in a figure")
    return [str(name) for name in names]


def _parse_axes(ax: object) -> list[Axes]:
    items = list(np.ravel(np.array(ax, dtype=object)))
    if not items or not all(isinstance(item, Axes) for item in items):
        raise InputError(f"Expected ax to be one or more Matplotlib Axes, got {format_value(ax)}.")
    return items
