"""Per-layer charts: the grid after each layer, signal magnitudes, and unit verdicts."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import PathPatch, Rectangle
from matplotlib.path import Path

from bendlab.engine.types import Array
from bendlab.engine.units import VERDICTS
from bendlab.figures.drawing.axes import configure_integer_axis, configure_log_axis
from bendlab.figures.drawing.heatmap import LegendEntry, draw_legend_entries
from bendlab.figures.drawing.panel import PlotOptions
from bendlab.figures.drawing.primitives import DASHED, draw_line, draw_notice, make_legend_line
from bendlab.figures.drawing.theme import (
    LITERAL_TEXT,
    SMALL_FONT_SIZE,
    TINY_FONT_SIZE,
    Theme,
    style_axes,
)
from bendlab.lab.formatting.numbers import format_number, format_percent
from bendlab.lab.rendering.layer_snapshots import LayerSnapshot
from bendlab.lab.rendering.unit_thumbnails import UnitRow
from bendlab.lab.views.depth.view import SignalMagnitudes

STACK_NAMES = "AB"

_MAX_SNAPSHOTS = 7
# The distances between snapshots, in units of a snapshot's width.
_COLUMN_PITCH = 1.12
_ROW_PITCH = 1.5
_MAX_LINE_MARKERS = 24
_MAX_LABELED_LAYERS = 12


def prefix_stack_name(label: str, index: int, stack_count: int) -> str:
    """Return `label`, prefixed with the name of stack `index` if `stack_count` exceeds 1."""
    return f"{STACK_NAMES[index]}: {label}" if stack_count > 1 else label


def draw_layer_snapshots(
    ax: Axes,
    rows: Sequence[Sequence[LayerSnapshot]],
    options: PlotOptions,
    draw_points: Callable[[Array], None] | None = None,
) -> None:
    """Draw a row of snapshots for each network. A deep one shows evenly spaced layers.

    Args:
        ax: The axes to draw in.
        rows: The snapshots of each network.
        options: The figure's options.
        draw_points: Draws a snapshot's data points, given in the data coordinates of `ax`.
    """
    theme = options.theme
    column_count = min(_MAX_SNAPSHOTS, max(map(len, rows)))
    style_axes(ax, theme, f"The {'data' if draw_points else 'grid'} after each layer")
    ax.set_xlim(-0.06, column_count * _COLUMN_PITCH - 0.06)
    ax.set_ylim(1 - _ROW_PITCH * len(rows), 1.02)
    ax.set_aspect(1)
    ax.set_axis_off()
    for row, snapshots in enumerate(rows):
        indices = np.linspace(0, len(snapshots) - 1, min(len(snapshots), column_count))
        for column, index in enumerate(indices.round().astype(int)):
            snapshot = snapshots[index]
            origin = np.array([column * _COLUMN_PITCH, -row * _ROW_PITCH])
            label = prefix_stack_name(snapshot.label, row, len(rows))
            _draw_snapshot(ax, snapshot, origin, label, theme, alpha=0.45 if draw_points else 1)
            if draw_points:
                draw_points(snapshot.points + origin)


def _draw_snapshot(
    ax: Axes, snapshot: LayerSnapshot, origin: Array, label: str, theme: Theme, alpha: float
) -> None:
    """Draw `snapshot` in the unit square whose bottom left corner is `origin`."""
    x, y = origin
    ax.add_artist(Rectangle((x, y), 1, 1, fill=False, edgecolor=theme.border, linewidth=0.5))
    draw_line(ax, snapshot.horizontal + origin, theme.horizontal, 0.35, alpha=alpha)
    draw_line(ax, snapshot.vertical + origin, theme.vertical, 0.35, alpha=alpha)
    if snapshot.is_undersampled:
        draw_notice(ax, "Grid not resolved", (x + 0.97, y + 0.97))
    if snapshot.span == 0:
        draw_line(ax, origin + 0.5, theme.foreground, 0, marker="o", markersize=3)
    alignment: dict[str, Any] = {"ha": "center", "va": "top"}
    ax.text(x + 0.5, y - 0.06, label, size=SMALL_FONT_SIZE, color=theme.foreground, **alignment)
    extent = _format_extent(snapshot)
    ax.text(x + 0.5, y - 0.21, extent, size=TINY_FONT_SIZE, color=theme.muted, **alignment)


def _format_extent(snapshot: LayerSnapshot) -> str:
    if not 0 < snapshot.span < math.inf:
        return "one point" if snapshot.span == 0 else "overflow"
    text = f"{format_number(snapshot.span, 2)} across"
    if snapshot.width > 2:
        text += f"\n{format_percent(snapshot.explained_variance)} of variance"
    return text


def draw_signal_profile(
    ax: Axes, signals: Sequence[SignalMagnitudes], options: PlotOptions
) -> None:
    """Plot the magnitudes of values and gradients against depth.

    Args:
        ax: The axes to draw in.
        signals: The magnitudes of each network.
        options: The figure's options.
    """
    theme = options.theme
    depth = max(len(signal.forward) for signal in signals) - 1
    style_axes(ax, theme, "Signal against depth", "layer (0 is the input)", "root mean square")
    configure_integer_axis(ax, 0, depth)
    all_exponents = [value for signal in signals for value in (*signal.forward, *signal.backward)]
    configure_log_axis(ax, [-1, 1, *all_exponents], theme)
    marker_step = math.ceil(depth / _MAX_LINE_MARKERS)
    entries: list[LegendEntry] = []
    off_scale_entries: dict[str, LegendEntry] = {}
    for index, signal in enumerate(signals):
        for exponents, name, color, marker in (
            (np.array(signal.forward), "values, forward", theme.foreground, "o"),
            (np.array(signal.backward), "gradients, backward", theme.target, "s"),
        ):
            style: dict[str, Any] = {"marker": marker, "markersize": 2.6}
            if index > 0:
                style |= {"linestyle": DASHED, "markersize": 4.5, "fillstyle": "none", "mew": 0.6}
            y = np.where(np.isfinite(exponents), exponents, np.nan)
            points = np.column_stack([np.arange(len(y)), y])
            draw_line(ax, points, color, 1.1, markevery=marker_step, **style)
            label = prefix_stack_name(name, index, len(signals))
            entries.append((make_legend_line(color, 1.1, **style), label))
            off_scale_entries |= _draw_off_scale_markers(ax, exponents, color, theme)
    draw_legend_entries(ax, [*entries, *off_scale_entries.values()], options)


def _draw_off_scale_markers(
    ax: Axes, exponents: Array, color: str, theme: Theme
) -> dict[str, LegendEntry]:
    """Mark zeros and overflows at the ends of the log axis, and return their entries by label."""
    bottom, top = ax.get_ylim()
    is_zero = exponents == -np.inf
    entries: dict[str, LegendEntry] = {}
    for label, marker, y, mask in (
        ("exactly zero", "v", bottom, is_zero),
        ("overflow", "^", top, ~np.isfinite(exponents) & ~is_zero),
    ):
        depths = np.flatnonzero(mask)
        if not depths.size:
            continue
        points = [(float(x), y) for x in depths[:: math.ceil(depths.size / _MAX_LINE_MARKERS)]]
        style: dict[str, Any] = {"marker": marker, "ms": 4, "fillstyle": "none", "linestyle": ""}
        draw_line(ax, points, color, 0, clip_on=False, **style)
        entries[label] = (make_legend_line(theme.muted, **style), label)
    return entries


def draw_unit_verdicts(
    ax: Axes, networks: Sequence[Sequence[UnitRow]], options: PlotOptions
) -> None:
    """Draw stacked bars of the fraction of each layer's units that has each verdict.

    Args:
        ax: The axes to draw in.
        networks: The layers of each network.
        options: The figure's options.
    """
    theme = options.theme
    title = "Units by verdict (A left, B right)" if len(networks) > 1 else "Units by verdict"
    style_axes(ax, theme, title, "layer", "share of units")
    layer_count = max(1, *map(len, networks))
    configure_integer_axis(ax, 1, layer_count)
    ax.set(xlim=(0.4, layer_count + 0.6), ylim=(0, 1))
    ax.set_yticks([0, 0.5, 1], ["0", "50%", "100%"], **LITERAL_TEXT)
    if layer_count <= _MAX_LABELED_LAYERS:
        ax.set_xticks(range(1, layer_count + 1))
    face_colors = (theme.foreground, theme.muted, theme.inset, theme.horizontal)
    hatches = ("", "//////", ".....", "")
    bar_width = 0.8 / len(networks)
    network_counts = [_count_verdicts(rows) for rows in networks]
    entries: list[LegendEntry] = []
    for verdict, name in enumerate(VERDICTS):
        style: dict[str, Any] = {
            "facecolor": face_colors[verdict],
            "hatch": hatches[verdict],
            "edgecolor": theme.muted if name == "saturated" else theme.surface,
            "linewidth": 0,
        }
        for index, counts in enumerate(network_counts):
            fractions = counts / counts.sum(axis=1, keepdims=True)
            centers = np.arange(len(counts)) + 0.6 + (index + 0.5) * bar_width
            bottoms = fractions[:, :verdict].sum(axis=1)
            # One path of (layers, 4 corners, 2): a patch for each of 255 layers takes seconds.
            xs = centers[:, None] + 0.47 * bar_width * np.array([-1, 1, 1, -1])
            ys = bottoms[:, None] + fractions[:, [verdict]] * np.array([0, 0, 1, 1])
            bars = Path.make_compound_path_from_polys(np.stack([xs, ys], axis=-1))
            ax.add_artist(PathPatch(bars, **style))
        totals = " and ".join(f"{counts[:, verdict].sum():,.0f}" for counts in network_counts)
        entries.append((Rectangle((0, 0), 1, 1, **style), f"{totals} {name}"))
    draw_legend_entries(ax, entries[::-1], options)


def _count_verdicts(rows: Sequence[UnitRow]) -> Array:
    """Return the number of units with each verdict, shape (layers, verdicts)."""
    counts = [np.bincount(row.verdicts, minlength=len(VERDICTS)) for row in rows]
    return np.array(counts, float).reshape(-1, len(VERDICTS))
