"""Figures of the Train view: the prediction, the loss curves and the detail panels."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from msgspec.structs import replace

from bendlab.engine.types import Array
from bendlab.figures.drawing.axes import configure_integer_axis, configure_log_axis
from bendlab.figures.drawing.class_markers import create_class_handle, draw_class_points
from bendlab.figures.drawing.heatmap import (
    COLORBAR_HEIGHT,
    LEGEND_ROW_HEIGHT,
    LegendEntry,
    draw_heatmap,
    draw_heatmap_legend,
    draw_legend_entries,
)
from bendlab.figures.drawing.layers import draw_layer_snapshots
from bendlab.figures.drawing.palettes import CLASS_COLORS, get_palette_colors
from bendlab.figures.drawing.panel import FigureSpec, Panel, PlotOptions
from bendlab.figures.drawing.primitives import (
    DASHED,
    configure_plane_axes,
    draw_line,
    make_legend_line,
)
from bendlab.figures.drawing.regions import draw_creases, draw_region_overlay
from bendlab.figures.drawing.theme import SMALL_FONT_SIZE, THEMES, style_axes, truncate_text
from bendlab.lab.formatting.numbers import format_number, format_percent
from bendlab.lab.model.scene import Scene
from bendlab.lab.rendering.class_map import MAX_SHAPED_CLASSES
from bendlab.lab.views.train.frame import TrainFrame
from bendlab.lab.views.train.loss_history import LossCurve, LossHistory
from bendlab.lab.views.train.predictions import DataPoints

_LINE_STYLES = ("-", DASHED, (0, (1, 1.5)), (0, (5, 1.5, 1, 1.5)), (0, (8, 2)))
_POINT_EDGE_COLOR = THEMES["light"].foreground
_TEST_POINT_LEGEND_COLOR = "#8a8c94"
_UNDECIDED_LEGEND_COLOR = "#d9d6ce"
_SNAPSHOT_POINT_SIZE = 1.7
_MAX_AXIS_LABEL_LENGTH = 40
_MAX_CLASS_LABEL_LENGTH = 20


class _LossSeries(NamedTuple):
    curve: LossCurve | None
    label: str
    color: str


def _configure_data_axes(ax: Axes, frame: TrainFrame, options: PlotOptions, title: str) -> None:
    x_label, y_label, _ = (
        truncate_text(name, _MAX_AXIS_LABEL_LENGTH) for name in frame.data_points.column_names
    )
    configure_plane_axes(ax, frame.prediction.window, options.theme, title, (x_label, y_label))


def _draw_data_points(
    ax: Axes, positions: Array, data: DataPoints, size: float, show_test: bool
) -> None:
    """Draw `data` at `positions` (N, 2), with the test points below the training points."""
    levels = data.levels.astype(np.intp)
    test_mask = data.is_test.astype(bool)
    for is_test in [True, False] if show_test else [False]:
        rows = test_mask == is_test
        if data.classes:
            for class_index in np.unique(levels[rows]).tolist():
                members = positions[rows & (levels == class_index)]
                draw_class_points(ax, members, class_index, len(data.classes), size, is_test)
        elif rows.any():
            ax.scatter(
                positions[rows, 0],
                positions[rows, 1],
                s=(size * (0.8 if is_test else 1)) ** 2,
                fc=get_palette_colors("value")[levels[rows]] / 255,
                ec="#ffffff" if is_test else _POINT_EDGE_COLOR,
                lw=size * (0.16 if is_test else 0.1),
                zorder=3,
            )


def _count_legend_columns(data: DataPoints) -> int:
    """Return 2, or more for many classes with short names."""
    if len(data.classes) <= MAX_SHAPED_CLASSES:
        return 2
    max_name_length = max(map(len, data.classes))
    if max_name_length <= 3:
        return 4
    return 3 if max_name_length <= 8 else 2


def _make_marker_entry(color: str, marker: str, label: str, **style: str) -> LegendEntry:
    return make_legend_line(color, 0, False, marker=marker, markersize=3.5, **style), label


def _build_data_legend(scene: Scene, data: DataPoints) -> list[LegendEntry]:
    class_count = len(data.classes)
    entries: list[LegendEntry] = [
        (create_class_handle(index, class_count), truncate_text(name, _MAX_CLASS_LABEL_LENGTH))
        for index, name in enumerate(data.classes)
    ]
    if data.test_count and scene.training.show_test:
        label = "hollow: test points" if data.classes else "white rim: test points"
        entries.append(_make_marker_entry(_TEST_POINT_LEGEND_COLOR, "o", label, fillstyle="none"))
    if data.classes and not scene.training.discrete:
        entries.append(_make_marker_entry(_UNDECIDED_LEGEND_COLOR, "s", "pale: undecided"))
    if len(data.levels) < data.total_count:
        label = f"{len(data.levels):,} of {data.total_count:,} drawn"
        entries.append(_make_marker_entry("none", "", label))
    return entries


def _draw_prediction(ax: Axes, scene: Scene, frame: TrainFrame, options: PlotOptions) -> None:
    data = frame.data_points
    _configure_data_axes(ax, frame, options, "Prediction")
    draw_heatmap(ax, frame.prediction, options.theme)
    if scene.training.creases and frame.overlay:
        draw_creases(ax, frame.overlay, over_heatmap=True, dark=False)
    # Markers shrink as their number grows.
    point_size = float(np.clip(100 / math.sqrt(len(data.levels) + 200), 1.6, 3.8))
    _draw_data_points(ax, data.points, data, point_size, scene.training.show_test)
    entries = _build_data_legend(scene, data)
    if data.classes:
        draw_legend_entries(ax, entries, options, column_count=_count_legend_columns(data))
    else:
        draw_heatmap_legend(ax, frame.prediction, options, entries)


def _draw_gradient_or_regions(
    ax: Axes, scene: Scene, frame: TrainFrame, options: PlotOptions
) -> None:
    overlay = frame.overlay if scene.training.detail == "regions" else None
    if overlay and overlay.count:
        title = overlay.note
    elif overlay and overlay.kind == "contours":
        title = "Zero contours over the gradient"
    else:
        title = "Gradient"
    _configure_data_axes(ax, frame, options, title)
    draw_region_overlay(ax, overlay, frame.gradient, options)


def _draw_layers(ax: Axes, scene: Scene, frame: TrainFrame, options: PlotOptions) -> None:
    snapshots = frame.layer_snapshots
    data = frame.snapshot_points
    assert snapshots is not None and data is not None

    def draw_points(positions: Array) -> None:
        _draw_data_points(ax, positions, data, _SNAPSHOT_POINT_SIZE, scene.training.show_test)

    draw_layer_snapshots(ax, [snapshots], options, draw_points)


def _get_curve_points(curve: LossCurve) -> Array:
    return np.column_stack([curve.epochs, curve.log_losses])


def _draw_loss_series(
    ax: Axes, options: PlotOptions, series: list[_LossSeries]
) -> list[LegendEntry]:
    """Draw each curve in its own line style, the first on top, and return the legend's entries."""
    curves = [curve for curve, _, _ in series if curve is not None and len(curve.epochs)]
    first_epoch = min((int(curve.epochs[0]) for curve in curves), default=0)
    last_epoch = max((int(curve.epochs[-1]) for curve in curves), default=0)
    configure_integer_axis(ax, first_epoch, last_epoch)
    configure_log_axis(ax, [value for curve in curves for value in curve.log_losses], options.theme)
    entries: list[LegendEntry] = []
    for (curve, label, color), line_style in zip(series, _LINE_STYLES, strict=False):
        if curve is not None:
            zorder = 3 - len(entries) / 10
            draw_line(ax, _get_curve_points(curve), color, 1.0, linestyle=line_style, zorder=zorder)
            entries.append((make_legend_line(color, linestyle=line_style), label))
    return entries


def _draw_loss_history(ax: Axes, scene: Scene, frame: TrainFrame, options: PlotOptions) -> None:
    theme = options.theme
    style_axes(ax, theme, "Loss", "epoch")
    history = frame.history
    if history is None:
        return
    series = [
        _LossSeries(history.train, "training", theme.foreground),
        _LossSeries(history.test, "test", theme.horizontal),
        _LossSeries(history.earlier, "an earlier run", theme.muted),
    ]
    entries = _draw_loss_series(ax, options, series)
    bottom, top = ax.get_ylim()
    if history.markers:
        positions = [(marker.epoch, bottom) for marker in history.markers]
        style = {"marker": "x", "markersize": 4.0, "linestyle": "", "clip_on": False}
        draw_line(ax, positions, theme.error, 0, False, zorder=4, **style)
        entries.append((make_legend_line(theme.error, 0, False, **style), "a unit fell silent"))
    if frame.epoch < history.last_epoch:
        draw_line(ax, [(frame.epoch, bottom), (frame.epoch, top)], theme.point, 1.0)
    if history.first_epoch == history.last_epoch:
        _draw_single_epoch(ax, history, options)
    draw_legend_entries(ax, entries, options)


def _draw_single_epoch(ax: Axes, history: LossHistory, options: PlotOptions) -> None:
    """Mark the losses of a history with only one epoch, and say why there is no curve."""
    theme = options.theme
    ax.set_xticks([history.last_epoch])
    for curve, color in ((history.train, theme.foreground), (history.test, theme.horizontal)):
        if curve is not None:
            draw_line(ax, _get_curve_points(curve), color, 0, marker="o", ms=3)
    note = "The earlier epochs were not saved." if history.first_epoch else "Not trained yet."
    ax.text(
        0.5, 0.5, note, ha="center", color=theme.muted, size=SMALL_FONT_SIZE, transform=ax.transAxes
    )


def _draw_comparison(ax: Axes, scene: Scene, frame: TrainFrame, options: PlotOptions) -> None:
    title = f"Median training loss of {scene.training.race_seeds} seeds"
    style_axes(ax, options.theme, title, "epoch")
    variants = frame.comparison.variants if frame.comparison else []
    series = []
    for variant, color in zip(variants, CLASS_COLORS, strict=False):
        label = f"{variant.name} (diverged)" if variant.median_loss is None else variant.name
        series.append(_LossSeries(variant.curve, label, color))
    draw_legend_entries(ax, _draw_loss_series(ax, options, series), options)


def _make_detail_setter(detail: str) -> Callable[[Scene], Scene]:
    return lambda scene: scene.replace(training=replace(scene.training, detail=detail))


def _select_panels(scene: Scene, frame: TrainFrame) -> list[str]:
    match scene.training.detail:
        case "network":
            return ["prediction", "training"]
        case "race":
            return ["prediction", "race"]
        case "layers":
            return ["prediction", "training", "layers"]
        case detail:
            return ["prediction", detail, "training"]


def _describe_run(scene: Scene, frame: TrainFrame) -> list[str]:
    score = frame.score
    notes = [f"Epoch {frame.epoch:,}"]
    if score.loss is not None:
        notes.append(f"loss {format_number(score.loss, 3)}")
    if score.accuracy is not None:
        notes.append(f"accuracy {format_percent(score.accuracy)}")
    if score.test_accuracy is not None:
        notes.append(f"test accuracy {format_percent(score.test_accuracy)}")
    if score.silent_count:
        notes.append(f"silent units: {score.silent_count:,}")
    if frame.notice:
        notes.append(frame.notice)
    return notes


def _get_prediction_legend_height(scene: Scene, frame: TrainFrame) -> float:
    data = frame.data_points
    row_count = math.ceil(len(_build_data_legend(scene, data)) / _count_legend_columns(data))
    if data.classes:
        return LEGEND_ROW_HEIGHT * row_count
    return COLORBAR_HEIGHT + LEGEND_ROW_HEIGHT * (row_count + 2)


def _get_regions_legend_height(scene: Scene, frame: TrainFrame) -> float:
    return COLORBAR_HEIGHT + 4 * LEGEND_ROW_HEIGHT if frame.gradient else 2 * LEGEND_ROW_HEIGHT


TRAIN_FIGURE = FigureSpec(
    {
        "prediction": Panel(
            _draw_prediction, legend_height=_get_prediction_legend_height, get_notes=_describe_run
        ),
        "training": Panel(
            _draw_loss_history,
            is_square=False,
            legend_height=2 * LEGEND_ROW_HEIGHT,
            height=1.8,
            get_notes=_describe_run,
        ),
        "gradient": Panel(
            _draw_gradient_or_regions,
            legend_height=COLORBAR_HEIGHT + 2 * LEGEND_ROW_HEIGHT,
            prepare_scene=_make_detail_setter("gradient"),
            get_notes=_describe_run,
        ),
        "regions": Panel(
            _draw_gradient_or_regions,
            legend_height=_get_regions_legend_height,
            prepare_scene=_make_detail_setter("regions"),
            get_notes=_describe_run,
        ),
        "layers": Panel(
            _draw_layers,
            is_square=False,
            is_wide=True,
            height=1.4,
            has_axes=False,
            prepare_scene=_make_detail_setter("layers"),
            get_notes=_describe_run,
        ),
        "race": Panel(
            _draw_comparison,
            is_square=False,
            legend_height=3 * LEGEND_ROW_HEIGHT,
            height=2,
            prepare_scene=_make_detail_setter("race"),
        ),
    },
    _select_panels,
)
