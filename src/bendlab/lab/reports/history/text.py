"""A history as text: its summary, its verdict and its dated findings."""

from collections.abc import Sequence

from bendlab.engine.text import replace_control_characters
from bendlab.lab.model.history import Observation
from bendlab.lab.reports.findings import get_severity_rank
from bendlab.lab.reports.history.dating import DatedFinding, date_findings, get_alarms


def format_history_summary(observations: Sequence[Observation]) -> str:
    """Return the number of `observations`, before and after thinning, and their steps."""
    if not observations:
        return "no observations yet"
    first = observations[0]
    last = observations[-1]
    if first is last:
        return f"1 observation, at step {first.step:,}"
    summary = f"{last.index + 1:,} observations of steps {first.step:,} to {last.step:,}"
    is_thinned = len(observations) <= last.index
    return f"{summary}, thinned to {len(observations):,}" if is_thinned else summary


def format_history_verdict(observations: Sequence[Observation]) -> str:
    """Return the earliest finding of the most severe level, without a final period."""
    findings = date_findings(observations)
    if not findings:
        return "No fault or warning at any observed step"
    first = min(findings, key=lambda finding: get_severity_rank(finding.level))
    return first.format_headline().removesuffix(".")


def format_persistence(finding: DatedFinding, latest: Observation) -> str:
    """Return a sentence that says whether the observation `latest` shows the kind of `finding`."""
    if finding.step == latest.step:
        return ""
    if finding.kind in get_alarms(latest):
        return f"It is also found at step {latest.step:,}."
    return f"It is no longer found at step {latest.step:,}."


def format_history_text(observations: Sequence[Observation]) -> str:
    """Return the summary, and then each dated finding with the code of its advice."""
    summary = format_history_summary(observations)
    if not observations:
        return f"History: {summary}"
    lines = [f"History of {observations[-1].report.model}: {summary}"]
    findings = date_findings(observations)
    for finding in findings:
        persistence = format_persistence(finding, observations[-1])
        lines.append(f"{finding.format_headline()} {persistence}".rstrip())
        if finding.code:
            lines.append(f"    {finding.code}")
    if not findings:
        lines.append(f"{format_history_verdict(observations)}.")
    return "\n".join(replace_control_characters(line, " ") for line in lines)
