"""The figure of a history: the loss, and heatmaps of layers against steps."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, get_args

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from msgspec.structs import replace as replace_fields

from bendlab.engine.errors import InputError
from bendlab.figures.drawing.heatmap import (
    COLORBAR_HEIGHT,
    LEGEND_ROW_HEIGHT,
    LegendEntry,
    draw_colorbar,
    draw_legend_entries,
)
from bendlab.figures.drawing.palettes import get_palette_colors
from bendlab.figures.drawing.panel import FigureSpec, Panel, PlotOptions
from bendlab.figures.drawing.theme import (
    LITERAL_TEXT,
    TINY_FONT_SIZE,
    Theme,
    sanitize_text,
    style_axes,
    truncate_text,
)
from bendlab.lab.formatting.paths import abbreviate_paths
from bendlab.lab.model.scene import Scene
from bendlab.lab.rendering.history.frame import HistoryFrame, OnsetMark, Timeline
from bendlab.lab.rendering.history.heatmaps import CellCode, HeatmapName, StepHeatmap
from bendlab.lab.reports.history.text import format_history_verdict

_LOSS_HEIGHT = 1.0
_HEATMAP_HEIGHT = 1.5
_MAX_ROW_LABELS = 10
_MAX_LABEL_LENGTH = 10
_MAX_MARK_LENGTH = 112
_MAX_TITLE_LENGTH = 140
_MAX_DOTTED_POINTS = 60
_NON_FINITE_COLOR = "#8a8c94"


def _require_timeline(frame: HistoryFrame) -> Timeline:
    if frame.timeline is None:
        raise InputError("This history has no observations yet.")
    return frame.timeline


def _get_mark_style(mark: OnsetMark, theme: Theme) -> dict[str, Any]:
    is_fault = mark.level == "fault"
    color = theme.error if is_fault else theme.vertical
    return {"color": color, "linestyle": "--" if is_fault else ":", "linewidth": 1.0}


def _draw_step_axis(ax: Axes, timeline: Timeline, theme: Theme, title: str) -> None:
    """Style `ax` with the step axis, and draw a line at each mark."""
    style_axes(ax, theme, title, "optimizer step")
    ax.set_xticks([x for x, _ in timeline.ticks], [label for _, label in timeline.ticks])
    ax.set_xlim(0, 1)
    for mark in timeline.marks:
        x = timeline.positions[mark.index]
        ax.axvline(x, gapcolor=theme.surface, **_get_mark_style(mark, theme))


def _draw_loss(ax: Axes, scene: Scene, frame: HistoryFrame, options: PlotOptions) -> None:
    timeline = _require_timeline(frame)
    theme = options.theme
    loss = timeline.loss
    _draw_step_axis(ax, timeline, theme, "Loss" if loss else "The loss was not recorded")
    ticks = loss.ticks if loss else []
    ax.set_yticks([y for y, _ in ticks], [label for _, label in ticks])
    ax.set_ylim(0, 1)
    ax.grid(axis="y", color=theme.border, linewidth=0.4)
    entries: list[LegendEntry] = []
    for mark in timeline.marks:
        label = f"Step {timeline.steps[mark.index]:,}, {mark.level}: {mark.titles[0]}"
        if len(mark.titles) > 1:
            label += f", and {len(mark.titles) - 1} more"
        handle = Line2D([], [], **_get_mark_style(mark, theme))
        entries.append((handle, truncate_text(label, _MAX_MARK_LENGTH)))
    if loss:
        size = 2.5 if len(timeline.steps) <= _MAX_DOTTED_POINTS else 1.0
        heights = np.array(loss.heights, dtype=float)
        ax.plot(timeline.positions, heights, "o-", color=theme.foreground, lw=1.2, ms=size)
    if loss and loss.non_finite_indices:
        x = [timeline.positions[index] for index in loss.non_finite_indices]
        [crosses] = ax.plot(x, [1] * len(x), "x", color=theme.error, ms=3, clip_on=False)
        entries.append((crosses, "The loss is NaN or infinite"))
    draw_legend_entries(ax, entries, options, column_count=1)


def _get_loss_legend_height(scene: Scene, frame: HistoryFrame) -> float:
    timeline = _require_timeline(frame)
    has_crosses = bool(timeline.loss and timeline.loss.non_finite_indices)
    return LEGEND_ROW_HEIGHT * (len(timeline.marks) + has_crosses)


def _find_heatmap(frame: HistoryFrame, name: HeatmapName) -> StepHeatmap:
    for heatmap in _require_timeline(frame).heatmaps:
        if heatmap.name == name:
            return heatmap
    raise InputError(f"This history has no data for the panel '{name}_history'.")


def _draw_heatmap(
    ax: Axes, scene: Scene, frame: HistoryFrame, options: PlotOptions, name: HeatmapName
) -> None:
    timeline = _require_timeline(frame)
    heatmap = _find_heatmap(frame, name)
    theme = options.theme
    code_colors = {
        CellCode.ZERO: "black",
        CellCode.NON_FINITE: _NON_FINITE_COLOR,
        CellCode.MISSING: theme.surface,
    }
    palette = get_palette_colors(heatmap.scale.palette) / 255
    colors = np.vstack([palette, [to_rgb(color) for color in code_colors.values()]])
    row_count = len(heatmap.row_names)
    row_edges = np.arange(row_count + 1) - 0.5
    ax.pcolormesh(timeline.edges, row_edges, colors[np.transpose(heatmap.codes)], rasterized=True)
    _draw_step_axis(ax, timeline, theme, f"{heatmap.title}, by {heatmap.row_kind}")
    rows = range(0, row_count, math.ceil(row_count / _MAX_ROW_LABELS))
    labels = abbreviate_paths(list(map(sanitize_text, heatmap.row_names)), _MAX_LABEL_LENGTH)
    ax.set_yticks(rows, [labels[row] for row in rows], size=TINY_FONT_SIZE, **LITERAL_TEXT)
    ax.set_ylim(row_count - 0.5, -0.5)
    if options.legend:
        draw_colorbar(ax, replace_fields(heatmap.scale, title=heatmap.subtitle), theme)
    entries: list[LegendEntry] = [
        (Patch(facecolor=code_colors[CellCode(code)], edgecolor=theme.muted, lw=0.4), label)
        for code, label in heatmap.code_labels
    ]
    draw_legend_entries(ax, entries, options, COLORBAR_HEIGHT)


def _create_heatmap_panel(name: HeatmapName) -> Panel:
    def get_legend_height(scene: Scene, frame: HistoryFrame) -> float:
        row_count = math.ceil(len(_find_heatmap(frame, name).code_labels) / 2)
        return COLORBAR_HEIGHT + LEGEND_ROW_HEIGHT * row_count

    return Panel(
        partial(_draw_heatmap, name=name),
        is_square=False,
        height=_HEATMAP_HEIGHT,
        legend_height=get_legend_height,
    )


def _select_panels(scene: Scene, frame: HistoryFrame) -> list[str]:
    """Select the loss and two heatmaps. If no unit can be silent, the second is of dormancy."""
    heatmaps = _require_timeline(frame).heatmaps
    return ["loss_history", *(f"{heatmap.name}_history" for heatmap in heatmaps[:2])]


def _format_caption(scene: Scene, frame: HistoryFrame) -> str:
    timeline = _require_timeline(frame)
    caption = f"{timeline.model}: {timeline.summary}."
    return caption if scene.title == timeline.verdict else f"{timeline.verdict}. {caption}"


def _set_default_title(scene: Scene) -> Scene:
    """Make the verdict the title of a scene that has none, if it is short enough for one."""
    if scene.title or scene.history is None:
        return scene
    verdict = format_history_verdict(scene.history.observations)
    return scene if len(verdict) > _MAX_TITLE_LENGTH else scene.replace(title=verdict)


_PANELS = {
    "loss_history": Panel(
        _draw_loss,
        is_square=False,
        is_wide=True,
        height=_LOSS_HEIGHT,
        legend_height=_get_loss_legend_height,
    ),
    **{f"{name}_history": _create_heatmap_panel(name) for name in get_args(HeatmapName)},
}
HISTORY_FIGURE = FigureSpec(
    {name: replace(panel, prepare_scene=_set_default_title) for name, panel in _PANELS.items()},
    _select_panels,
    caption=_format_caption,
)
