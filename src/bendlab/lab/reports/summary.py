"""What every form of a report opens with: its title, its counts and the order of its findings."""

from collections.abc import Sequence

from msgspec.structs import replace

from bendlab.lab.model.report import ReportData
from bendlab.lab.reports.findings import (
    Finding,
    derive_verdict,
    format_count,
    format_sample_count,
)

_MAX_LISTED_MODULES = 3


def format_title(report: ReportData) -> str:
    """Return the model's name, with the report's label if it has one."""
    return f"{report.model} ({report.label})" if report.label else report.model


def format_summary(report: ReportData) -> str:
    """Return the counts of sites, units and samples, and the loss, on one line."""
    summary = "no sites"
    if report.sites:
        sites = format_count(len(report.sites), "site")
        units = format_count(sum(site.units for site in report.sites), "unit")
        padding = f" ({report.padding:,} of padding left out)" if report.padding else ""
        summary = f"{sites}, {units}, on {format_sample_count(report)}{padding}"
    if report.loss_statistics and not report.loss_statistics.is_finite:
        return f"{summary}; the loss is NaN or infinite"
    return summary if report.loss is None else f"{summary}; loss {report.loss:.4g}"


def order_findings(findings: Sequence[Finding]) -> list[Finding]:
    """Return `findings` with the one that supports the verdict first.

    That is the most severe one, except that a clean result comes before its notes. Several faults
    may have one cure, so a finding omits the advice and the cause that an earlier one has given.
    """
    level = derive_verdict(list(findings)).level
    ordered_findings: list[Finding] = []
    for finding in sorted(findings, key=lambda finding: finding.level != level):
        for earlier in ordered_findings:
            if finding.advice and (finding.advice, finding.code) == (earlier.advice, earlier.code):
                cause = "" if finding.cause == earlier.cause else finding.cause
                advice = f"The same as for “{earlier.title}”."
                finding = replace(finding, cause=cause, advice=advice, code="")
                break
        ordered_findings.append(finding)
    return ordered_findings


def find_site_index(report: ReportData, finding: Finding) -> int | None:
    """Return the index of the most relevant site of `finding`, or None if it names no site."""
    names = [site.name for site in report.sites]
    return names.index(finding.sites[0]) if finding.sites else None


def find_focus_index(report: ReportData, findings: Sequence[Finding]) -> int:
    """Return the index of the site to show first: that of the most severe finding with one."""
    finding = next((finding for finding in findings if finding.sites), None)
    return (find_site_index(report, finding) or 0) if finding else 0


def format_unanalyzed_modules(report: ReportData) -> list[str]:
    """Return one line for each reason in `report.unseen`, with the first modules that have it."""
    names_by_reason: dict[str, list[str]] = {}
    for module in report.unseen:
        names_by_reason.setdefault(module.reason, []).append(module.name)
    lines = []
    for reason, names in names_by_reason.items():
        listed = ", ".join(names[:_MAX_LISTED_MODULES])
        if len(names) > _MAX_LISTED_MODULES:
            listed += f" and {len(names) - _MAX_LISTED_MODULES:,} more"
        lines.append(f"{listed}: {reason}.")
    return lines
