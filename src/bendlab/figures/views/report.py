"""The figure of a report: its verdict, its panels against depth, and each site's units."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import NullLocator, PercentFormatter, StrMethodFormatter

from bendlab.engine.types import Array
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
    SMALL_FONT_SIZE,
    Theme,
    sanitize_text,
    style_axes,
)
from bendlab.figures.views.report_depth import DEPTH_PANELS, list_measured_panels
from bendlab.lab.formatting.numbers import format_percent
from bendlab.lab.formatting.paths import abbreviate_paths
from bendlab.lab.model.report import ReportData
from bendlab.lab.model.scene import Scene
from bendlab.lab.rendering.report.frame import ReportFrame
from bendlab.lab.rendering.report.unit_colors import (
    ACTIVITY_SCALE,
    UnitColor,
    get_sorted_unit_colors,
)
from bendlab.lab.reports.findings import derive_findings, derive_verdict
from bendlab.lab.reports.summary import format_title
from bendlab.lab.views.report.view import require_report

_VERDICT_STYLES = {
    UnitColor.SILENT: ("silent", (0, 0, 0)),
    UnitColor.DEAD: ("dead", (198, 40, 40)),
    UnitColor.BROKEN: ("NaN or infinite", (138, 140, 148)),
}
_DEAD_HATCH: dict[str, Any] = {
    "hatch": "xxxx",
    "edgecolor": "white",
    "linewidth": 0,
    "hatch_linewidth": 0.4,
}
_MAX_ROWS = 600
"""About the height of a panel in pixels. More rows would not be visible."""
_MAX_ROW_LABELS = 24
_MAX_NAME_LENGTH = 24
_MAX_AXIS_CHARACTERS = 90
_MAX_LABELED_BARS = 8
_MAX_TITLE_LENGTH = 120


def _draw_sites(ax: Axes, scene: Scene, frame: ReportFrame, options: PlotOptions) -> None:
    """Draw a row for each site, in call order, with its units sorted by verdict and activity."""
    report = require_report(scene)
    theme = options.theme
    site_count = len(report.sites)
    style_axes(ax, theme, "Units of each site", "share of units, sorted")
    names = _abbreviate_site_names(report)
    # The names are partly inside the axes, so that long ones need no wider margin.
    name_width = max(0.0, 0.036 * max(map(len, names), default=0) - 0.25)
    left = -name_width
    right = 1.2 + 0.15 * name_width
    ax.set(xlim=(left, right), ylim=(max(site_count, 1) - 0.5, -0.5), yticks=[])
    ax.set_xticks([0, 0.5, 1])
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.spines["left"].set_visible(False)
    ax.spines["bottom"].set_bounds(0, 1)
    ax.xaxis.label.set_x((0.5 - left) / (right - left))
    if site_count == 0:
        return

    verdict_colors = [rgb for _, rgb in _VERDICT_STYLES.values()]
    colors = np.vstack([get_palette_colors(ACTIVITY_SCALE.palette), verdict_colors]) / 255
    _draw_site_rows(ax, report, colors, theme)
    style: dict[str, Any] = {"size": SMALL_FONT_SIZE, "ha": "right", **LITERAL_TEXT}
    for row in range(0, site_count, math.ceil(site_count / _MAX_ROW_LABELS)):
        site = report.sites[row]
        silent_count = f"{len(site.silent):,}" if site.has_flat or site.silent else "–"
        ax.text(-0.03, row, names[row], va="center", color=theme.foreground, **style)
        ax.text(right, row, silent_count, va="center", color=theme.muted, **style)
    ax.text(1, 1, "silent", va="bottom", color=theme.muted, transform=ax.transAxes, **style)

    if options.legend:
        draw_colorbar(ax, ACTIVITY_SCALE, theme)
    outline: dict[str, Any] = {"edgecolor": theme.muted, "linewidth": 0.4}
    entries: list[LegendEntry] = [
        (Patch(facecolor=colors[code], **_DEAD_HATCH if code == UnitColor.DEAD else outline), label)
        for code, (label, _) in _VERDICT_STYLES.items()
        if code != UnitColor.BROKEN or any(site.broken for site in report.sites)
    ]
    draw_legend_entries(ax, entries, options, COLORBAR_HEIGHT)


def _draw_site_rows(ax: Axes, report: ReportData, colors: Array, theme: Theme) -> None:
    """Draw each site's sorted units. `colors` holds the RGB color of each color code."""
    site_count = len(report.sites)
    has_gaps = site_count <= 2 * _MAX_ROW_LABELS
    height = min(0.8, site_count / 8) if has_gaps else 1.0
    step = math.ceil(site_count / _MAX_ROWS)
    for row in range(0, site_count, step):
        site = report.sites[row]
        top = row - height / 2
        image = colors[get_sorted_unit_colors(site)][None]
        extent = (0, 1, row + height / 2 + step - 1, top)
        ax.imshow(image, extent=extent, aspect="auto", interpolation="nearest")
        if site.dead:
            dead_fraction = len(site.dead) / site.units
            ax.add_patch(Rectangle((0, top), dead_fraction, height, fill=False, **_DEAD_HATCH))
        if has_gaps:  # The outline separates black from a dark page, and yellow from a white one.
            ax.add_patch(Rectangle((0, top), 1, height, fill=False, ec=theme.muted, lw=0.3))


def _draw_silent_counts(ax: Axes, scene: Scene, frame: ReportFrame, options: PlotOptions) -> None:
    """Plot the number of units that have not been active against the number of samples."""
    report = require_report(scene)
    theme = options.theme
    has_flat = any(site.has_flat for site in report.sites)
    title = "Silent units" if has_flat else "Units not yet active"
    style_axes(ax, theme, title, f"{report.sample_name} seen")
    flat_counts = report.asleep(True)
    smooth_counts = report.asleep(False)
    last_point: dict[str, Any] = {"marker": "o", "markersize": 3, "markevery": [-1]}
    entries: list[LegendEntry] = []
    for counts, label, color, linestyle in (
        (flat_counts, "silent", theme.foreground, "-"),
        (smooth_counts, "smooth, and not yet active", theme.target, "--"),
    ):
        if counts:
            style: dict[str, Any] = {"color": color, "linestyle": linestyle, "linewidth": 1.3}
            ax.plot(report.seen, counts, clip_on=False, **style, **last_point)
            entries.append((Line2D([], [], **style), f"{label}: {counts[-1]:,}"))
    ax.set_xscale("log")
    ax.set_yscale("symlog", linthresh=1, linscale=0.3)
    max_count = max([10, *flat_counts, *smooth_counts])
    ax.set(xlim=(1, max([10, *report.seen])), ylim=(0, 1.3 * max_count))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        axis.set_minor_locator(NullLocator())
    ax.grid(axis="y", color=theme.border, linewidth=0.4)
    draw_legend_entries(ax, entries, options)


def _draw_gradients(ax: Axes, scene: Scene, frame: ReportFrame, options: PlotOptions) -> None:
    """Draw a bar for the fraction of the gradient that passes each site."""
    report = require_report(scene)
    theme = options.theme
    style_axes(ax, theme, "Share of the gradient that passes", "site")
    site_count = len(report.sites)
    heights = [site.gradient or 0 for site in report.sites]
    ax.bar(range(site_count), heights, min(0.7, site_count / 12), color=theme.muted)
    names = _abbreviate_site_names(report)
    step = math.ceil(sum(len(name) + 3 for name in names) / _MAX_AXIS_CHARACTERS) or 1
    ax.set_xticks(range(0, site_count, step), names[::step], **LITERAL_TEXT)
    ax.set(xlim=(-0.5, max(site_count, 1) - 0.5), ylim=(0, 1.15 * max([1, *heights])))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    if site_count > _MAX_LABELED_BARS:
        return
    for index, site in enumerate(report.sites):
        ax.annotate(
            "none arrives" if site.gradient is None else format_percent(site.gradient),
            (index, heights[index]),
            xytext=(0, 2),
            textcoords="offset points",
            ha="center",
            size=SMALL_FONT_SIZE,
            color=theme.foreground,
        )


def _abbreviate_site_names(report: ReportData) -> list[str]:
    return abbreviate_paths([sanitize_text(site.name) for site in report.sites], _MAX_NAME_LENGTH)


def _select_panels(scene: Scene, frame: ReportFrame) -> list[str]:
    sites = require_report(scene).sites
    names = list_measured_panels(scene, frame)
    if not names and any(site.gradient is not None for site in sites):
        return ["sites", "silence", "gradients"]
    if sites or not names:
        # A monitored step counts silent units only once, so it has no curve.
        names += ["sites"] if len(require_report(scene).seen) == 1 else ["sites", "silence"]
    if frame.overview.parameter_chart:
        names.append("parameters")
    return names


def _format_caption(scene: Scene, frame: ReportFrame) -> str:
    overview = frame.overview
    caption = f"{format_title(require_report(scene))}: {overview.summary}."
    return caption if scene.title == overview.verdict else f"{overview.verdict}. {caption}"


def _set_default_title(scene: Scene) -> Scene:
    """Make the verdict the title of a scene that has none, if it is short enough for one."""
    verdict = derive_verdict(derive_findings(require_report(scene))).text.removesuffix(".")
    if scene.title or len(verdict) > _MAX_TITLE_LENGTH:
        return scene
    return scene.replace(title=verdict)


_PANELS = {
    **DEPTH_PANELS,
    "sites": Panel(_draw_sites, legend_height=COLORBAR_HEIGHT + 2 * LEGEND_ROW_HEIGHT),
    "silence": Panel(_draw_silent_counts, legend_height=LEGEND_ROW_HEIGHT),
    "gradients": Panel(_draw_gradients, is_square=False),
}
REPORT_FIGURE = FigureSpec(
    {name: replace(panel, prepare_scene=_set_default_title) for name, panel in _PANELS.items()},
    _select_panels,
    caption=_format_caption,
)
