"""The step at which each finding of a monitored run began."""

import weakref
from collections.abc import Sequence

from msgspec.structs import asdict, replace

from bendlab.lab.model.history import Observation
from bendlab.lab.model.report import ReportData
from bendlab.lab.reports.findings import Finding, FindingKind, derive_findings, get_severity_rank
from bendlab.lab.reports.findings.causes import INITIALIZE_CODE

# Observations hold lists, so they cannot be keys themselves. An entry ends with its observation.
_ALARMS_BY_ID: dict[int, dict[FindingKind, Finding]] = {}


class DatedFinding(Finding, frozen=True, kw_only=True):
    """A fault or warning, as it was at the first step that shows it at this level.

    Attributes:
        step: That step. The cause lies after `previous_step`, and no later than this one.
        previous_step: The observed step before it; None if it is the first observation.
    """

    step: int
    previous_step: int | None = None

    @property
    def site(self) -> str | None:
        """The name of its first site; None if it names no site."""
        if self.location in self.sites:
            return self.location
        return self.sites[0] if self.sites else None

    def format_headline(self) -> str:
        """Return one sentence with the step, the level, the location and the title."""
        location = f" at “{self.location}”" if self.location else ""
        return f"Step {self.step:,}, {self.level}{location}: {self.title}."


def get_alarms(observation: Observation) -> dict[FindingKind, Finding]:
    """Return the faults and warnings of `observation` by kind, the most severe first."""
    key = id(observation)
    if key not in _ALARMS_BY_ID:
        findings = derive_findings(observation.report)
        alarms = {item.kind: item for item in findings if item.level in ("fault", "warning")}
        _ALARMS_BY_ID[key] = alarms
        weakref.finalize(observation, _ALARMS_BY_ID.pop, key)
    return _ALARMS_BY_ID[key]


def mark_sound_start(report: ReportData, previous: Observation) -> ReportData:
    """Set `traits.has_sound_start` of `report` if the run was sound at or before `previous`.

    A later fault is then the training's, and its advice is not to change the initialization.
    """
    traits = previous.report.traits
    alarms = get_alarms(previous).values()
    is_sound = not any(item.level == "fault" or item.code == INITIALIZE_CODE for item in alarms)
    if report.traits is None or not (is_sound or (traits and traits.has_sound_start)):
        return report
    return replace(report, traits=replace(report.traits, has_sound_start=True))


def find_onsets(observations: Sequence[Observation]) -> list[DatedFinding]:
    """Return each first appearance of a kind, and each first rise of a warning to a fault.

    They are in order of step, and within a step a cause comes before its symptoms.
    """
    onsets = []
    ranks: dict[FindingKind, int] = {}
    previous_step = None
    for observation in observations:
        for kind, finding in get_alarms(observation).items():
            rank = get_severity_rank(finding.level)
            if kind not in ranks or rank < ranks[kind]:
                ranks[kind] = rank
                fields = asdict(finding)
                onsets.append(
                    DatedFinding(**fields, step=observation.step, previous_step=previous_step)
                )
        previous_step = observation.step
    return onsets


def date_findings(observations: Sequence[Observation]) -> list[DatedFinding]:
    """Return each kind of fault or warning once, at its most severe level, in order of step."""
    onsets = find_onsets(observations)
    most_severe = {onset.kind: onset for onset in onsets}
    return [onset for onset in onsets if most_severe[onset.kind] is onset]
