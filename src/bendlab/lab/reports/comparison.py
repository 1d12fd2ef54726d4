"""What changed between two reports of one model."""

from msgspec import Struct

from bendlab.lab.model.report import ReportData, Site
from bendlab.lab.reports.findings import Finding, derive_findings, get_severity_rank

_GRADIENT_KINDS = ("no_gradient", "vanishing_gradient", "exploding_gradient", "weak_gradient")
_UNIT_KINDS = ("silent_units", "saturated_units", "identical_units")


class SiteChange(Struct, frozen=True):
    """A site that both reports have, with the same number of units.

    Attributes:
        before: The site in the first report.
        after: The site in the second report.
    """

    before: Site
    after: Site

    @property
    def name(self) -> str:
        """The site's name."""
        return self.after.name

    @property
    def silenced(self) -> list[int]:
        """The units that are silent only in the second report."""
        return sorted({*self.after.silent} - {*self.before.silent})

    @property
    def revived(self) -> list[int]:
        """The units that were silent, and now are not. One that gives NaN does not count."""
        return sorted({*self.before.silent} - {*self.after.silent, *self.after.broken})


class ComparisonData(Struct, frozen=True, kw_only=True):
    """The differences between two reports. Only faults and warnings are compared, by kind.

    Attributes:
        before: The first report.
        after: The second report.
        new_findings: Those of `after` that `before` lacks, or has at a lower level.
        remaining_findings: The other ones of `after`.
        resolved_findings: Those of `before` that `after` was checked for, and lacks.
        unchecked_findings: Those of `before` that `after` lacks the measurements to show.
        sites: The sites that match by name and number of units, in the call order of `after`.
        unmatched_sites: The names of the other sites of either report.
    """

    before: ReportData
    after: ReportData
    new_findings: list[Finding]
    remaining_findings: list[Finding]
    resolved_findings: list[Finding]
    unchecked_findings: list[Finding]
    sites: list[SiteChange]
    unmatched_sites: list[str]


def build_comparison[T: ComparisonData](before: ReportData, after: ReportData, cls: type[T]) -> T:
    """Match the findings and the sites of two reports, and return them as a `cls`."""
    earlier = _get_alarms(before)
    later = _get_alarms(after)
    earlier_ranks = {finding.kind: get_severity_rank(finding.level) for finding in earlier}
    no_alarm_rank = get_severity_rank("note")
    new_findings = [
        finding
        for finding in later
        if get_severity_rank(finding.level) < earlier_ranks.get(finding.kind, no_alarm_rank)
    ]
    later_kinds = {finding.kind for finding in later}
    absent = [finding for finding in earlier if finding.kind not in later_kinds]
    is_diverged = "non_finite" in later_kinds
    unchecked = [item for item in absent if is_diverged or not _is_checked(item, before, after)]
    earlier_sites = {(site.name, site.units): site for site in before.sites}
    sites = [
        SiteChange(earlier_sites[site.name, site.units], site)
        for site in after.sites
        if (site.name, site.units) in earlier_sites
    ]
    matched_names = {site.name for site in sites}
    all_names = dict.fromkeys(site.name for site in [*before.sites, *after.sites])
    return cls(
        before=before,
        after=after,
        new_findings=new_findings,
        remaining_findings=[finding for finding in later if finding not in new_findings],
        resolved_findings=[finding for finding in absent if finding not in unchecked],
        unchecked_findings=unchecked,
        sites=sites,
        unmatched_sites=[name for name in all_names if name not in matched_names],
    )


def _get_alarms(report: ReportData) -> list[Finding]:
    return [item for item in derive_findings(report) if item.level in ("fault", "warning")]


def _is_checked(finding: Finding, before: ReportData, after: ReportData) -> bool:
    """Return whether `after` has the measurements from which `finding` of `before` came."""
    stage = before.non_finite.stage if finding.kind == "non_finite" and before.non_finite else ""
    if finding.kind in _GRADIENT_KINDS or stage == "backward":
        return after.gradient_source != "none"
    if finding.kind == "loss_mismatch" or stage == "loss":
        return after.loss_statistics is not None
    is_narrow = any(item.kind == "narrow_data" for item in derive_findings(after))
    if finding.kind == "constant_output":
        return after.output is not None and after.output.variation is not None and not is_narrow
    return not (finding.kind in _UNIT_KINDS and is_narrow)
