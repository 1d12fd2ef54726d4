"""A comparison of two reports as text, and as HTML for a notebook."""

import textwrap
from collections.abc import Callable
from html import escape

from bendlab.lab.formatting.numbers import format_percent
from bendlab.lab.model.report import Site
from bendlab.lab.reports.comparison import ComparisonData, SiteChange
from bendlab.lab.reports.findings import Finding, format_count, format_sample_count
from bendlab.lab.reports.findings.phrases import format_list, format_magnitude
from bendlab.lab.reports.metrics import compute_total_metrics
from bendlab.lab.reports.terminal_text import format_printable_lines

type Rows = list[list[str]]

_TEXT_WIDTH = 96
_MAX_LISTED_SITES = 3
_TOTAL_ROWS: dict[str, tuple[str, Callable[[float], str]]] = {
    "loss": ("Loss", "{:.4g}".format),
    "accuracy": ("Accuracy", format_percent),
    "silent_fraction": ("Silent units", format_percent),
    "dead_fraction": ("Dead units", format_percent),
    "saturated_fraction": ("Saturated units", format_percent),
    "gradient_norm": ("Gradient norm", format_magnitude),
    "first_to_last_gradient": ("Gradient, first site / last", format_magnitude),
}
_GRADIENT_STATES = {"unmeasured": "-", "absent": "absent", "non_finite": "not finite"}
_COLORS = {"fault": "#d6454f", "warning": "#c98a12", "resolved": "#2f9e6e", "unchecked": "#888"}


def format_comparison_text(comparison: ComparisonData) -> str:
    """Return the summary, findings and tables, as text that `sys.stdout` can encode."""
    lines = [_format_title(comparison), "", _format_summary(comparison)]
    for _, heading, paragraph, code in _describe_findings(comparison):
        lines += ["", heading]
        lines += textwrap.wrap(paragraph, _TEXT_WIDTH, initial_indent="  ", subsequent_indent="  ")
        if code:
            lines.append(f"      {code}")
    for rows in _build_tables(comparison):
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        header, *body = (
            "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:], strict=True)])
            for name, *cells in rows
        )
        lines += ["", header, "-" * len(header), *body]
    for caveat in _list_caveats(comparison):
        lines += ["", *textwrap.wrap(caveat, _TEXT_WIDTH)]
    return format_printable_lines(lines)


def format_comparison_html(comparison: ComparisonData) -> str:
    """Return the same as HTML that inherits the notebook's fonts and colors."""
    title = escape(_format_title(comparison))
    parts = [f"<p>{title}<br><b>{escape(_format_summary(comparison))}</b></p>"]
    for status, heading, paragraph, code in _describe_findings(comparison):
        style = f"border-left:3px solid {_COLORS[status]};padding:0 .7em;margin:.8em 0"
        code_line = f"<code>{escape(code)}</code>" if code else ""
        parts.append(
            f'<div style="{style};max-width:52em"><b>{escape(heading)}</b>'
            f"<div>{escape(paragraph)}</div>{code_line}</div>"
        )
    for header, *body in _build_tables(comparison):
        rows = "".join(_format_html_row("td", row) for row in body)
        parts.append(
            '<div style="max-height:32em;overflow:auto;margin:.8em 0">'
            '<table style="font-variant-numeric:tabular-nums;margin:0;table-layout:auto">'
            f"<thead>{_format_html_row('th', header)}</thead><tbody>{rows}</tbody></table></div>"
        )
    parts += [f"<p>{escape(caveat)}</p>" for caveat in _list_caveats(comparison)]
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _format_html_row(tag: str, cells: list[str]) -> str:
    elements = (
        f'<{tag} style="text-align:{"right" if index else "left"};white-space:nowrap;'
        f'padding:.2em .6em">{escape(cell).replace(" -&gt; ", " → ")}</{tag}>'
        for index, cell in enumerate(cells)
    )
    return f"<tr>{''.join(elements)}</tr>"


def _get_labels(comparison: ComparisonData) -> tuple[str, str]:
    return comparison.before.label or "before", comparison.after.label or "after"


def _format_title(comparison: ComparisonData) -> str:
    models = format_list(list(dict.fromkeys([comparison.before.model, comparison.after.model])))
    first_label, second_label = _get_labels(comparison)
    return f"{models}: {first_label} -> {second_label}"


def _format_summary(comparison: ComparisonData) -> str:
    counts = {
        "new": len(comparison.new_findings),
        "remaining": len(comparison.remaining_findings),
        "resolved": len(comparison.resolved_findings),
        "not checked again": len(comparison.unchecked_findings),
    }
    parts = [f"{count} {status}" for status, count in counts.items() if count]
    if not parts:
        return "Neither report has a fault or a warning."
    return f"Faults and warnings: {', '.join(parts)}."


def _describe_findings(comparison: ComparisonData) -> list[tuple[str, str, str, str]]:
    """Return the key in `_COLORS`, the heading, the paragraph and the code of each finding."""

    def describe_current(status: str, finding: Finding) -> tuple[str, str, str, str]:
        sentences = [finding.text, finding.cause, finding.advice and f"Try: {finding.advice}"]
        heading = f"{status} {finding.level}: {finding.title}."
        return finding.level, heading, " ".join(filter(None, sentences)), finding.code

    return [
        *(describe_current("New", finding) for finding in comparison.new_findings),
        *(describe_current("Remaining", finding) for finding in comparison.remaining_findings),
        *(
            ("resolved", f"Resolved: {finding.title}.", "", "")
            for finding in comparison.resolved_findings
        ),
        *(
            ("unchecked", f"Not checked again: {finding.title}.", "", "")
            for finding in comparison.unchecked_findings
        ),
    ]


def _build_tables(comparison: ComparisonData) -> list[Rows]:
    """Return the tables that have any data. The first row of each is its header."""
    totals = [compute_total_metrics(comparison.before), compute_total_metrics(comparison.after)]
    total_rows = [["Total", *_get_labels(comparison)]]
    for key, (title, format_value) in _TOTAL_ROWS.items():
        if any(key in metrics for metrics in totals):
            cells = (format_value(metrics[key]) if key in metrics else "-" for metrics in totals)
            total_rows.append([title, *cells])
    site_rows = [["Site", "Units", "Silent", "Silenced", "Revived", "Size", "Gradient"]]
    site_rows += map(_format_site_row, comparison.sites)
    return [rows for rows in (total_rows, site_rows) if len(rows) > 1]


def _format_site_row(change: SiteChange) -> list[str]:
    pair = (change.before, change.after)
    return [
        change.name,
        f"{change.after.units:,}",
        " -> ".join(f"{len(site.silent):,}" for site in pair),
        f"{len(change.silenced):,}",
        f"{len(change.revived):,}",
        " -> ".join("-" if site.rms is None else format_magnitude(site.rms) for site in pair),
        " -> ".join(map(_format_gradient, pair)),
    ]


def _format_gradient(site: Site) -> str:
    if site.gradient_norm is None:
        return _GRADIENT_STATES.get(site.gradient_state, "-")
    return format_magnitude(site.gradient_norm)


def _list_caveats(comparison: ComparisonData) -> list[str]:
    """Return the differences between the two inspections that limit the comparison."""
    before = comparison.before
    after = comparison.after
    caveats = []
    if (before.samples, before.sample_name) != (after.samples, after.sample_name):
        caveats.append(
            f"The reports cover {format_sample_count(before)} and {format_sample_count(after)}. "
            "More data leaves fewer units silent."
        )
    if {before.gradient_source, after.gradient_source} == {"loss", "random"}:
        caveats.append(
            "One report has the gradients of a loss and the other those of a random cotangent, so "
            "their sizes cannot be compared."
        )
    names = comparison.unmatched_sites
    if names:
        listed = [f"“{name}”" for name in names[:_MAX_LISTED_SITES]]
        if len(names) > _MAX_LISTED_SITES:
            listed.append(format_count(len(names) - _MAX_LISTED_SITES, "other"))
        caveats.append(f"Not in both reports with the same number of units: {format_list(listed)}.")
    return caveats
