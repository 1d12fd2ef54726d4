"""A report as text for a terminal or a log file."""

import re
import sys
import textwrap

from bendlab.engine.text import replace_control_characters
from bendlab.lab.model.report import ReportData
from bendlab.lab.reports.depth_charts import DepthChart, build_depth_charts, format_depth_note
from bendlab.lab.reports.findings import Finding, derive_findings, derive_verdict
from bendlab.lab.reports.histogram_charts import HistogramChart, build_histogram_charts
from bendlab.lab.reports.summary import (
    find_focus_index,
    format_summary,
    format_title,
    format_unanalyzed_modules,
    order_findings,
)
from bendlab.lab.reports.table_columns import ReportTable, build_parameter_table, build_site_table

_ASCII = str.maketrans({"“": '"', "”": '"', "–": "-", "−": "-", "±": "+/-", "×": "x"})
"""Replacements for consoles and log files that accept only ASCII."""
_FROM_SUPERSCRIPTS = str.maketrans("⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "-0123456789")
_POWER_PATTERN = re.compile("(×?)10([⁻⁰¹²³⁴⁵⁶⁷⁸⁹]+)")

_TEXT_WIDTH = 96
_CHART_WIDTH = 64
_CHART_HEIGHT = 9
_HISTOGRAM_HEIGHT = 3
_LABEL_WIDTH = 9
_SERIES_SYMBOLS = "o+"
_MAX_SITE_ROWS = 120
_MAX_PARAMETER_ROWS = 12


def format_report_text(report: ReportData) -> str:
    """Return the verdict, findings, charts and tables, as text that `sys.stdout` can encode."""
    findings = derive_findings(report)
    verdict = derive_verdict(findings)
    lines = [f"{format_title(report)}: {format_summary(report)}", ""]
    ordered_findings = order_findings(findings)
    if verdict.text != f"{ordered_findings[0].title}.":
        lines += [*textwrap.wrap(verdict.text, _TEXT_WIDTH), ""]
    for finding in ordered_findings:
        lines += [*_format_finding(finding), ""]
    if report.unseen:
        lines.append("Not seen in full.")
        for reason in format_unanalyzed_modules(report):
            lines += _wrap_paragraph(reason)
        lines.append("")
    for chart in build_depth_charts(report, findings):
        lines += [*_draw_depth_chart(chart), ""]
    if format_depth_note(report):
        lines += [format_depth_note(report), ""]
    if report.sites:
        site = report.sites[find_focus_index(report, findings)]
        for histogram in build_histogram_charts(site):
            lines += [*_draw_histogram(histogram, site.name), ""]
        lines += [*_format_table(build_site_table(report), _MAX_SITE_ROWS, "sites"), ""]
    parameter_table = build_parameter_table(report)
    if parameter_table and report.gradient_source != "none":
        lines += _format_table(parameter_table, _MAX_PARAMETER_ROWS, "parameters")
    return format_printable_lines(lines)


def format_printable_lines(lines: list[str]) -> str:
    """Join `lines` into text without control characters, which `sys.stdout` can encode."""
    text = "\n".join(replace_control_characters(line).rstrip() for line in lines).rstrip()
    # A name may hold characters that `print` cannot encode, as on a Windows pipe.
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.translate(_ASCII).encode(encoding, "replace").decode(encoding)


def _format_finding(finding: Finding) -> list[str]:
    lines = [f"[{finding.level}] {finding.title}."]
    lines += _wrap_paragraph(f"{finding.text} {finding.cause}")
    if finding.advice:
        lines += _wrap_paragraph(f"Try: {finding.advice}")
    if finding.code:
        lines.append(f"      {finding.code}")
    return lines


def _wrap_paragraph(text: str) -> list[str]:
    return textwrap.wrap(text, _TEXT_WIDTH, initial_indent="  ", subsequent_indent="  ")


def _to_ascii_number(label: str) -> str:
    """Rewrite the power of ten in a chart's `label`: `2×10⁻³` becomes `2e-3`."""
    return _POWER_PATTERN.sub(
        lambda match: ("e" if match[1] else "1e") + match[2].translate(_FROM_SUPERSCRIPTS), label
    )


def _draw_depth_chart(chart: DepthChart) -> list[str]:
    """Plot every point on a grid of characters. Many sites may share a column."""
    count = len(chart.names)
    width = min(_CHART_WIDTH, 8 * count)
    height = _CHART_HEIGHT + len(chart.bands)
    bottom, top = chart.limits

    def get_row(position: float) -> int:
        return round((height - 1) * (top - position) / (top - bottom))

    def get_column(index: int) -> int:
        return int((index + 0.5) * width / count)

    grid = [[" "] * width for _ in range(height)]
    series_symbols = list(zip(chart.series, _SERIES_SYMBOLS, strict=False))
    for series, symbol in reversed(series_symbols):
        for index, position in enumerate(series.exponents):
            if position is not None:
                grid[get_row(position)][get_column(index)] = symbol
    labels = {get_row(position): _to_ascii_number(label) for position, label in chart.y_ticks}
    # Leave out the empty rows that no tick labels, if there are only bands.
    has_axis = len(chart.y_ticks) > len(chart.bands)
    legend = ", ".join(f"{symbol} {series.name.lower()}" for series, symbol in series_symbols)
    lines = [f"{chart.title}: {chart.subtitle}, on a log axis ({legend})"]
    lines += [
        f"{labels.get(row, ''):>{_LABEL_WIDTH}} |{''.join(cells)}"
        for row, cells in enumerate(grid)
        if has_axis or row in labels
    ]
    lines += _draw_x_axis(width, [(get_column(index), label) for index, label in chart.x_ticks])
    if chart.marker:
        indent = _LABEL_WIDTH + 2 + get_column(chart.marker.index)
        lines.append(f"{'':{indent}}^ {chart.marker.label}")
    return lines


def _draw_histogram(chart: HistogramChart, site_name: str) -> list[str]:
    title = f"{chart.title} at site {site_name}"
    if not chart.heights:
        return [f"{title}: {chart.empty_text}."]
    # A column shows the tallest of the bins that it covers.
    bin_count = len(chart.heights)
    heights = []
    for column in range(_CHART_WIDTH):
        start = column * bin_count // _CHART_WIDTH
        stop = max(start + 1, (column + 1) * bin_count // _CHART_WIDTH)
        heights.append(_HISTOGRAM_HEIGHT * max(chart.heights[start:stop]))
    lines = [f"{title} ({', '.join(chart.notes)})" if chart.notes else title]
    for level in reversed(range(_HISTOGRAM_HEIGHT)):
        cells = ("#" if h > level + 0.5 else "." if h > level else " " for h in heights)
        lines.append(f"{'':{_LABEL_WIDTH}} |{''.join(cells)}")
    ticks = [(round(x * (_CHART_WIDTH - 1)), _to_ascii_number(label)) for x, label in chart.x_ticks]
    return lines + _draw_x_axis(_CHART_WIDTH, ticks)


def _draw_x_axis(width: int, ticks: list[tuple[int, str]]) -> list[str]:
    """Return the axis line and the labels, each centered on its column unless it would overlap."""
    labels = ""
    for column, label in ticks:
        start = _LABEL_WIDTH + 2 + column - len(label) // 2
        if start > len(labels):
            labels = labels.ljust(start) + label
    return [f"{'':{_LABEL_WIDTH}} +{'-' * width}", labels]


def _format_table(table: ReportTable, max_row_count: int, attribute: str) -> list[str]:
    """Format `table`. A longer one keeps its ends, and refers to the report's `attribute`."""
    padded_columns = []
    for column in table.columns:
        cells = [column.title, *column.cells]
        width = max(map(len, cells))
        justify = str.rjust if column.is_numeric else str.ljust
        padded_columns.append([justify(cell, width) for cell in cells])
    header, *rows = ("  ".join(row) for row in zip(*padded_columns, strict=True))
    if len(rows) > max_row_count + 1:
        end_count = max_row_count // 2
        omitted_count = len(rows) - max_row_count
        rows[end_count:-end_count] = [f"... {omitted_count:,} more in report.{attribute}"]
    return [header, "-" * len(header), *rows]
