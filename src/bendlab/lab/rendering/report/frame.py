"""The frame of a report. Every builder is a pure function of the report."""

import math
from collections.abc import Sequence

from msgspec import Struct

from bendlab.lab.model.report import ReportData, Site
from bendlab.lab.rendering.raster import ColorScale
from bendlab.lab.rendering.report.unit_colors import (
    ACTIVITY_SCALE,
    get_sorted_unit_colors,
    get_unit_colors,
)
from bendlab.lab.reports.depth_charts import (
    DepthChart,
    build_depth_charts,
    build_parameter_chart,
    format_depth_note,
)
from bendlab.lab.reports.findings import (
    Level,
    derive_findings,
    derive_verdict,
    format_count,
)
from bendlab.lab.reports.histogram_charts import HistogramChart, build_histogram_charts
from bendlab.lab.reports.summary import (
    find_focus_index,
    find_site_index,
    format_summary,
    format_unanalyzed_modules,
    order_findings,
)
from bendlab.lab.reports.table_columns import ReportTable, build_parameter_table, build_site_table

_MAX_UNANALYZED_LINES = 200
_STRIP_CELL_COUNT = 64
_ACTIVITY_STEP_COUNT = 1000


class ReportFinding(Struct, frozen=True, kw_only=True):
    """A finding, whose `text` includes its cause, with the index of its most relevant site."""

    level: Level
    title: str
    text: str
    advice: str
    code: str
    site_index: int | None


class ReportOverview(Struct, frozen=True, kw_only=True):
    """The part of the frame that does not depend on the selected site.

    Attributes:
        model: The model's name.
        label: The report's label; may be empty.
        summary: The numbers of sites, units and samples, and the loss, as text.
        verdict: The conclusion, without a final period.
        findings: The findings. The first one supports the verdict, and has its level.
        charts: The values and gradients against depth.
        depth_note: Why one of those is missing; may be empty.
        focus_index: The index of the site to show without a selection.
        sites: The table of sites.
        sorted_colors: The sorted unit colors of each site.
        scale: The color scale of unit activity.
        sample_name: What the samples are, such as "tokens".
        sample_counts: The number of samples at each checkpoint.
        flat_inactive_counts: The number of silent units in the model at each checkpoint.
        smooth_inactive_counts: The number not yet active at sites without a flat piece.
        parameters: The table of parameters, if there are any.
        parameter_chart: Their gradients against their sizes, if those were measured.
        unanalyzed_modules: A line for each reason that a module was not analyzed in full.
    """

    model: str
    label: str
    summary: str
    verdict: str
    findings: list[ReportFinding]
    charts: list[DepthChart]
    depth_note: str
    focus_index: int
    sites: ReportTable
    sorted_colors: list[list[int]]
    scale: ColorScale
    sample_name: str
    sample_counts: list[int]
    flat_inactive_counts: list[int]
    smooth_inactive_counts: list[int]
    parameters: ReportTable | None
    parameter_chart: DepthChart | None
    unanalyzed_modules: list[str]


class ReportUnits(Struct, frozen=True):
    """The data of each unit of a site.

    Attributes:
        colors: The color code of each unit.
        activity: The fraction of values at which each unit is active.
        indices_by_verdict: The unit indices of each verdict that some unit has.
    """

    colors: list[int]
    activity: list[float]
    indices_by_verdict: dict[str, list[int]]


class ReportSite(Struct, frozen=True, kw_only=True):
    """The selected site.

    Attributes:
        index: Its index in the report.
        name: Its name.
        summary: Its position, activation, module and unit counts, as text.
        has_flat: Whether its activation has a flat piece.
        histograms: The distributions of its pre-activations and gradients.
        units: The data of each unit; None in a saved file that would be too large with it.
        inactive_counts: The number of units not yet active at each checkpoint.
    """

    index: int
    name: str
    summary: str
    has_flat: bool
    histograms: list[HistogramChart]
    units: ReportUnits | None
    inactive_counts: list[int]


class ReportFrame(Struct, frozen=True):
    """All that a page needs to draw a report. `site` is None if the report has no sites."""

    overview: ReportOverview
    site: ReportSite | None


def build_report_frame(
    report: ReportData, site_index: int | None = None, overview: ReportOverview | None = None
) -> ReportFrame:
    """Build the frame of `report`.

    Args:
        report: The report.
        site_index: The selected site, which is clamped to the last one. None selects the site of
            the most severe finding.
        overview: The result of `build_overview(report)`, if the caller has cached it.

    Returns:
        The frame.
    """
    overview = overview or build_overview(report)
    if not report.sites:
        return ReportFrame(overview, None)
    index = overview.focus_index if site_index is None else min(site_index, len(report.sites) - 1)
    return ReportFrame(overview, build_site(report, index))


def build_overview(report: ReportData) -> ReportOverview:
    """Build the part of `report`'s frame that does not depend on the selected site."""
    findings = derive_findings(report)
    return ReportOverview(
        model=report.model,
        label=report.label,
        summary=format_summary(report),
        verdict=derive_verdict(findings).text.removesuffix("."),
        findings=[
            ReportFinding(
                level=finding.level,
                title=finding.title,
                text=f"{finding.text} {finding.cause}".rstrip(),
                advice=finding.advice,
                code=finding.code,
                site_index=find_site_index(report, finding),
            )
            for finding in order_findings(findings)
        ],
        charts=build_depth_charts(report, findings),
        depth_note=format_depth_note(report),
        focus_index=find_focus_index(report, findings),
        sites=build_site_table(report),
        sorted_colors=[
            get_sorted_unit_colors(site, _STRIP_CELL_COUNT).tolist() for site in report.sites
        ],
        scale=ACTIVITY_SCALE,
        sample_name=report.sample_name,
        sample_counts=report.seen,
        flat_inactive_counts=report.asleep(True),
        smooth_inactive_counts=report.asleep(False),
        parameters=build_parameter_table(report),
        parameter_chart=build_parameter_chart(report, findings),
        unanalyzed_modules=format_unanalyzed_modules(report)[:_MAX_UNANALYZED_LINES],
    )


def build_site(report: ReportData, index: int, with_units: bool = True) -> ReportSite:
    """Build the details of one site.

    Args:
        report: The report.
        index: The site's index.
        with_units: Whether to include the data of each unit.

    Returns:
        The details.
    """
    site = report.sites[index]
    return ReportSite(
        index=index,
        name=site.name,
        summary=_format_site_summary(report.sites, index),
        has_flat=site.has_flat,
        histograms=build_histogram_charts(site),
        units=_build_units(site) if with_units else None,
        inactive_counts=site.asleep,
    )


def _round_activity(fraction: float) -> float:
    """Round to the page's 0.1%, which keeps a file small. Only 0 and 1 may read 0% and 100%."""
    step = 1 / _ACTIVITY_STEP_COUNT
    if 0 < fraction < step:
        return step / 2
    if 1 - step < fraction < 1:
        return 1 - step / 2
    return math.floor(_ACTIVITY_STEP_COUNT * fraction + 0.5) / _ACTIVITY_STEP_COUNT


def _build_units(site: Site) -> ReportUnits:
    activity = [_round_activity(fraction) for fraction in site.activity]
    indices = {verdict: units for verdict, units in site.get_verdicts().items() if units}
    return ReportUnits(get_unit_colors(site).tolist(), activity, indices)


def _format_site_summary(sites: Sequence[Site], index: int) -> str:
    site = sites[index]
    activation = site.activation
    if site.module and site.module not in site.name:
        activation += f" in {site.module}"
    if site.after:
        activation += f" after {site.after}"
    counts = [format_count(site.units, "unit")]
    counts += [f"{len(units):,} {kind}" for kind, units in site.get_verdicts().items() if units]
    return f"{index + 1:,} of {len(sites):,} · {activation} · {', '.join(counts)}"
