"""A report as plain HTML, for readers that run no script. It inherits their fonts and colors."""

from html import escape

from bendlab.lab.model.report import ReportData
from bendlab.lab.reports.depth_charts import build_depth_charts
from bendlab.lab.reports.findings import Finding, derive_findings, derive_verdict
from bendlab.lab.reports.summary import (
    format_summary,
    format_title,
    format_unanalyzed_modules,
    order_findings,
)
from bendlab.lab.reports.table_columns import ReportTable, build_site_table

_MAX_ROWS = 100
_LEVEL_COLORS = {"fault": "#d6454f", "warning": "#9566dd", "note": "#888", "fine": "#2f9e6e"}


def format_report_html(report: ReportData) -> str:
    """Return the verdict, the findings, the ends of the depth charts, and the first sites."""
    findings = derive_findings(report)
    ordered_findings = order_findings(findings)
    verdict = derive_verdict(findings)
    parts = [f"<p><b>{escape(format_title(report))}</b>: {escape(format_summary(report))}</p>"]
    if verdict.text != f"{ordered_findings[0].title}.":
        parts.append(f"<p><b>{escape(verdict.text)}</b></p>")
    parts += map(format_finding_html, ordered_findings)
    if report.unseen:
        reasons = " ".join(format_unanalyzed_modules(report))
        parts.append(f"<p><b>Not seen in full.</b> {escape(reasons)}</p>")
    for chart in build_depth_charts(report, findings):
        parts.append(f"<p>{escape(chart.description)}</p>")
    if report.sites:
        parts.append(_format_table(build_site_table(report)))
    if len(report.sites) > _MAX_ROWS:
        parts.append(f"<p>These are the first {_MAX_ROWS} sites.</p>")
    return "".join(parts)


def format_finding_html(finding: Finding) -> str:
    """Return `finding` with its evidence and advice."""
    color = _LEVEL_COLORS[finding.level]
    style = f"border-left:3px solid {color};padding:0 .7em;margin:.8em 0;max-width:52em"
    body = f"<b>{finding.level.title()}: {escape(finding.title)}</b>"
    body += f"<div>{escape(finding.text)} {escape(finding.cause)}</div>"
    if finding.advice:
        body += f"<div>Try: {escape(finding.advice)}</div>"
    if finding.code:
        body += f"<code>{escape(finding.code)}</code>"
    return f'<div style="{style}">{body}</div>'


def _format_table(table: ReportTable) -> str:
    header = "".join(f"<th>{escape(column.title)}</th>" for column in table.columns)
    rows = zip(*(column.cells[:_MAX_ROWS] for column in table.columns), strict=True)
    body = "".join(
        f"<tr>{''.join(f'<td>{escape(cell)}</td>' for cell in cells)}</tr>" for cells in rows
    )
    return (
        '<div style="max-height:32em;overflow:auto;white-space:nowrap">'
        f"<table><thead><tr>{header}</tr></thead><tbody>{body}</tbody></table></div>"
    )
