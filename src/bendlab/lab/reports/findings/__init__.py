"""Diagnoses and advice, as pure functions of a report's statistics.

Each check reads an `Evidence` and yields findings. `causes` chooses the advice that they share.
"""

from msgspec.structs import replace

from bendlab.lab.model.report import ReportData
from bendlab.lab.reports.findings import forward_signal, gradient_scale, units
from bendlab.lab.reports.findings.evidence import Evidence
from bendlab.lab.reports.findings.finding import Finding, FindingKind, Level, Verdict
from bendlab.lab.reports.findings.loss_wiring import check_loss_wiring
from bendlab.lab.reports.findings.missing_gradients import check_missing_gradients
from bendlab.lab.reports.findings.non_finite import check_non_finite
from bendlab.lab.reports.findings.phrases import format_count, format_sample_count

__all__ = [
    "Finding",
    "FindingKind",
    "Level",
    "Verdict",
    "derive_findings",
    "derive_verdict",
    "format_count",
    "format_sample_count",
    "get_severity_rank",
]

_LEVELS_BY_SEVERITY: tuple[Level, ...] = ("fault", "warning", "note", "fine")
_ALARM_LEVELS = ("fault", "warning")

# Within a level, findings keep this order, in which a cause comes before its symptoms.
_CHECKS = (
    check_non_finite,
    check_missing_gradients,
    check_loss_wiring,
    gradient_scale.check_exploding_gradient,
    forward_signal.check_exploding_activations,
    gradient_scale.check_vanishing_gradient,
    units.check_identical_units,
    units.check_dead_units,
    units.check_silent_units,
    units.check_saturated_units,
    forward_signal.check_output_scale,
    forward_signal.check_constant_output,
    forward_signal.check_data,
    units.check_vanished_filters,
    units.check_faint_units,
    gradient_scale.check_pass_fractions,
    units.check_linear_sites,
    forward_signal.check_batch_statistics,
)
_UNIT_KINDS = frozenset(
    {
        "dead_units",
        "silent_units",
        "saturated_units",
        "saturated_values",
        "vanished_filters",
        "faint_units",
        "weak_gradient",
    }
)
_GRADIENTS_UNCHECKED = "No fault found, but gradients were not checked"


def derive_findings(report: ReportData) -> list[Finding]:
    """Return at least one finding about `report`, the most severe first.

    If there is no fault or warning, the last one has the kind "no_fault" and lists what was
    checked, unless nothing could be.
    """
    evidence = Evidence(report)
    findings = [finding for check in _CHECKS for finding in check(evidence)]
    if not report.sites:
        findings.append(_describe_missing_sites(report))
    findings.sort(key=lambda finding: get_severity_rank(finding.level))
    if not findings or findings[0].level not in _ALARM_LEVELS:
        return findings + _list_checks(evidence)
    return [findings[0], *(_defer_symptom(finding, findings[0]) for finding in findings[1:])]


def derive_verdict(findings: list[Finding]) -> Verdict:
    """Return the one-sentence conclusion of the result of `derive_findings`."""
    first = findings[0]
    if first.level in _ALARM_LEVELS:
        location = f" at “{first.location}”" if first.location else ""
        return Verdict(first.level, f"{first.level.title()}{location}: {_lower(first.title)}.")
    last = findings[-1]
    return Verdict(last.level, f"{last.title}.")


def get_severity_rank(level: Level) -> int:
    """Return the sort key of `level`: 0 for a fault, up to 3 for "fine"."""
    return _LEVELS_BY_SEVERITY.index(level)


def _lower(title: str) -> str:
    """Lower the first letter of `title`, unless it starts with a name such as "NLLLoss"."""
    return title if title[:2].isupper() else title[0].lower() + title[1:]


def _defer_symptom(finding: Finding, first: Finding) -> Finding:
    """Remove the advice of a minor finding about units, which would compete with the cure."""
    if first.level == "fault" and finding.kind in _UNIT_KINDS and finding.level != "fault":
        return replace(finding, cause="", advice="", code="")
    return finding


def _describe_missing_sites(report: ReportData) -> Finding:
    if report.unseen:
        return Finding(
            kind="no_sites",
            level="note",
            title="No activation could be judged",
            text="Whatever activations the model has are in parts that could not be traced.",
        )
    return Finding(
        kind="no_sites",
        level="note",
        title="No activation was found",
        text="No activation ran on these batches.",
        advice="Check that the model has one, and that the batches reach it.",
    )


def _list_checks(evidence: Evidence) -> list[Finding]:
    """Return the finding that says what a clean result covers, if it covers anything."""
    report = evidence.report
    has_gradients = report.gradient_source != "none"
    if not report.sites and report.output is None and not has_gradients:
        return []
    checked = ["NaN and infinity", "exploding activations"]
    if report.sites:
        checked.append("dead, silent and saturated units")
    if report.output and report.output.variation is not None and not evidence.has_narrow_inputs:
        checked.append("an output that ignores its input")
    if has_gradients:
        checked.append("vanishing, exploding and missing gradients")
    if report.loss_statistics and report.loss_statistics.kind != "other":
        checked.append("an output that does not suit the loss")
    # Samples are counted at sites, so a model without any may have a count of 0.
    data = f" on {format_sample_count(report)}" if report.samples else ""
    text = f"Checked{data} for: {'; '.join(checked)}."
    advice = ""
    code = ""
    if report.gradient_source == "random":
        text += " The gradients are those of a random cotangent, so no loss was checked."
    elif not has_gradients:
        if any(site.gradient is not None for site in report.sites):
            text += " This report holds no gradient norms, so their change with depth is unknown."
        else:
            text += " No backward pass ran, so gradients were not checked."
        advice = "To check them, inspect with a loss, or with gradients=True if you have none."
        code = "bl.inspect(model, batches, gradients=True)"
    if report.unseen:
        text += f" {format_count(len(report.unseen), 'part')} could not be judged in full."
    title = "No fault found" if has_gradients else _GRADIENTS_UNCHECKED
    return [
        Finding(kind="no_fault", level="fine", title=title, text=text, advice=advice, code=code)
    ]
