"""A report's panels against depth: magnitudes on a log axis, and every site's histogram."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, PowerNorm
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator
from numpy.typing import ArrayLike

from bendlab.engine.errors import InputError
from bendlab.engine.types import Array
from bendlab.figures.drawing.heatmap import LEGEND_ROW_HEIGHT, LegendEntry, draw_legend_entries
from bendlab.figures.drawing.panel import Panel, PlotOptions
from bendlab.figures.drawing.theme import (
    style_axes,
    truncate_text,
)
from bendlab.lab.formatting.numbers import format_number
from bendlab.lab.model.measurements import Histogram
from bendlab.lab.model.scene import Scene
from bendlab.lab.rendering.report.frame import ReportFrame
from bendlab.lab.reports.depth_charts import DepthChart, build_index_ticks, format_power_of_ten
from bendlab.lab.views.report.view import require_report

_CHART_HEIGHT = 1.9
_MAX_EXPONENT = 300
"""Beyond this, a float cannot hold the limits of a log axis, so exponents are plotted instead."""
_MAX_MARKED_POINTS = 60
_MAX_MARKER_CHARACTERS = 48
_HISTOGRAM_ROW_COUNT = 72
_MAX_LINEAR_RATIO = 100
"""Pre-activations get a signed log axis if the sites' ranges differ by more than this factor."""


def list_measured_panels(scene: Scene, frame: ReportFrame) -> list[str]:
    """Return the names of the panels of this module that the scene's report has the data for."""
    names: list[str] = [chart.name for chart in frame.overview.charts]
    return names + [name for name in _HISTOGRAM_FIELDS if _get_binned_histograms(scene, name)]


def _create_missing_error(name: str, frame: ReportFrame) -> InputError:
    reason = frame.overview.depth_note or "The model has nothing to show in it."
    return InputError(f"This report has no data for the panel {name!r}. {reason}")


def _draw_depth_chart(ax: Axes, chart: DepthChart, options: PlotOptions) -> None:
    theme = options.theme
    count = len(chart.names)
    style_axes(ax, theme, f"{chart.title}: {chart.subtitle}", f"{chart.item_kind}, in call order")
    is_log_scale = max(map(abs, chart.limits)) < _MAX_EXPONENT

    def to_y(exponents: ArrayLike | list[float | None]) -> Array:
        positions = np.array(exponents, dtype=float)
        return np.power(10.0, positions) if is_log_scale else positions

    if is_log_scale:
        ax.set_yscale("log")
    ax.set(xlim=(-0.5, count - 0.5), ylim=to_y(chart.limits))
    ax.set_xticks([index for index, _ in chart.x_ticks], [label for _, label in chart.x_ticks])
    ax.set_yticks(to_y([y for y, _ in chart.y_ticks]), [label for _, label in chart.y_ticks])
    ax.yaxis.set_minor_locator(NullLocator())
    ax.grid(axis="y", color=theme.border, linewidth=0.4)
    for band in chart.bands:
        low, high = to_y(band)
        ax.axhspan(low, high, facecolor=theme.inset, edgecolor=theme.border, hatch="////", lw=0)

    entries: list[LegendEntry] = []
    styles = ((theme.foreground, "-", 3.2), (theme.horizontal, "--", 2.0))
    for series, (color, linestyle, size) in zip(chart.series, styles, strict=False):
        style: dict[str, Any] = {"color": color, "linestyle": linestyle, "linewidth": 1.2}
        dots: dict[str, Any] = {"marker": "o", "markeredgewidth": 0, "clip_on": False}
        y = to_y(series.exponents)
        on_axis_size = size if count <= _MAX_MARKED_POINTS else 1.2
        ax.plot(np.where(series.is_on_axis, y, np.nan), markersize=on_axis_size, **style, **dots)
        ax.plot(np.where(series.is_on_axis, np.nan, y), color=color, ls="", ms=size, **dots)
        entries.append((Line2D([], [], **style), series.name.lower()))
    if chart.marker:
        marker_style: dict[str, Any] = {"color": theme.error, "linestyle": ":", "linewidth": 1.2}
        ax.axvline(chart.marker.index, **marker_style)
        label = truncate_text(chart.marker.label, _MAX_MARKER_CHARACTERS)
        entries.append((Line2D([], [], **marker_style), label))
    draw_legend_entries(ax, entries, options, column_count=1 if chart.marker else 2)


def _create_depth_panel(name: str) -> Panel:
    def find_chart(frame: ReportFrame) -> DepthChart:
        for chart in (*frame.overview.charts, frame.overview.parameter_chart):
            if chart and chart.name == name:
                return chart
        raise _create_missing_error(name, frame)

    def get_legend_height(scene: Scene, frame: ReportFrame) -> float:
        chart = find_chart(frame)
        return LEGEND_ROW_HEIGHT * (len(chart.series) + 1 if chart.marker else 1)

    return Panel(
        lambda ax, scene, frame, options: _draw_depth_chart(ax, find_chart(frame), options),
        is_square=False,
        height=_CHART_HEIGHT,
        legend_height=get_legend_height,
    )


_HISTOGRAM_FIELDS = {
    "input_histograms": "input_histogram",
    "gradient_histograms": "gradient_histogram",
}


def _get_binned_histograms(scene: Scene, name: str) -> dict[int, Histogram]:
    """Return the histograms of panel `name` that have a value in some bin, by site index."""
    histograms = [getattr(site, _HISTOGRAM_FIELDS[name]) for site in require_report(scene).sites]
    return {index: item for index, item in enumerate(histograms) if item and any(item.counts)}


def _draw_histograms(
    ax: Axes, scene: Scene, frame: ReportFrame, options: PlotOptions, name: str
) -> None:
    """Draw each site's histogram as a column of shades, on a y axis that all sites share."""
    histograms = _get_binned_histograms(scene, name)
    if not histograms:
        raise _create_missing_error(name, frame)
    theme = options.theme
    site_count = len(require_report(scene).sites)
    is_gradient = name == "gradient_histograms"
    title = "Histograms of nonzero |∂L/∂z|" if is_gradient else "Histograms of pre-activations"
    style_axes(ax, theme, title, "site, in call order")
    low = min(item.edges[0] for item in histograms.values())
    high = max(item.edges[-1] for item in histograms.values())
    ranges = [max(abs(item.edges[0]), abs(item.edges[-1])) for item in histograms.values()]
    if is_gradient:
        low = np.floor(low)
        high = np.ceil(high)
        ax.yaxis.set_major_locator(MaxNLocator(5, integer=True))
        ax.yaxis.set_major_formatter(FuncFormatter(lambda y, _: format_power_of_ten(round(y))))
    else:
        if max(ranges) > _MAX_LINEAR_RATIO * min(ranges):
            threshold = 10.0 ** np.floor(np.log10(min(ranges)))
            ax.set_yscale("symlog", linthresh=threshold)
            _set_signed_log_ticks(ax, threshold, max(ranges))
        else:
            ax.yaxis.set_major_formatter(FuncFormatter(lambda y, _: format_number(y, 3)))

    # The rows are equally high on the axis. Each takes its part of a site's cumulative counts.
    scale = ax.yaxis.get_transform()
    ends = scale.transform(np.array([low, high]))
    row_edges = scale.inverted().transform(np.linspace(ends[0], ends[1], _HISTOGRAM_ROW_COUNT + 1))
    shades = np.zeros((_HISTOGRAM_ROW_COUNT, site_count))
    for index, histogram in histograms.items():
        cumulative = np.interp(row_edges, histogram.edges, np.cumsum([0, *histogram.counts]))
        row_counts = np.diff(cumulative)
        shades[:, index] = row_counts / max(row_counts.max(), 1)
    colormap = LinearSegmentedColormap.from_list("", [theme.surface, theme.foreground])
    column_edges = np.arange(site_count + 1) - 0.5
    norm = PowerNorm(0.6, 0, 1)
    ax.pcolormesh(column_edges, row_edges, shades, cmap=colormap, norm=norm, rasterized=True)
    ax.set_ylim(low, high)
    ticks = build_index_ticks(site_count)
    ax.set_xticks([index for index, _ in ticks], [label for _, label in ticks])


def _set_signed_log_ticks(ax: Axes, threshold: float, max_magnitude: float) -> None:
    """Put ticks at 0 and at a few powers of ten of each sign, beyond the linear `threshold`."""
    low = round(np.log10(threshold))
    high = int(np.floor(np.log10(max_magnitude)))
    step = max(1, (high - low + 2) // 3)
    labels = {0.0: "0"}
    for exponent in range(high, low + step // 2, -step):
        labels[10.0**exponent] = format_power_of_ten(exponent)
        labels[-(10.0**exponent)] = f"−{format_power_of_ten(exponent)}"
    ax.set_yticks(list(labels), list(labels.values()))
    ax.yaxis.set_minor_locator(NullLocator())


def _create_histogram_panel(name: str) -> Panel:
    return Panel(
        lambda ax, scene, frame, options: _draw_histograms(ax, scene, frame, options, name),
        is_square=False,
        height=_CHART_HEIGHT,
    )


DEPTH_PANELS = {
    **{name: _create_depth_panel(name) for name in ("values", "gradient_norms", "parameters")},
    **{name: _create_histogram_panel(name) for name in _HISTOGRAM_FIELDS},
}
"""The panels, by the `kind` that selects them."""
