"""Checks for units that are dead, silent, saturated, identical or negligible."""

from collections.abc import Callable, Iterator
from statistics import fmean

from bendlab.lab.formatting.numbers import format_percent
from bendlab.lab.model.report import ReportData, Site
from bendlab.lab.reports.findings.causes import (
    PRUNE_CODE,
    REINITIALIZE_CODE,
    Remedy,
    explain_saturation,
    explain_silent_units,
    explain_weight_scale,
)
from bendlab.lab.reports.findings.evidence import MIN_SAMPLES, Evidence
from bendlab.lab.reports.findings.finding import Finding, Level
from bendlab.lab.reports.findings.phrases import format_count, format_sample_count, format_subject

_WARNING_FRACTION = 0.5
_FAULT_FRACTION = 0.75
"""These two bound the fraction of a site's units that are lost, as a mean over the sites."""
_BOTTLENECK_FRACTION = 0.9
"""One site that has lost this fraction of its units is a warning."""
_SATURATED_VALUE_FRACTION = 0.5
_CRITICAL_SATURATION = 0.9
_LINEAR_ACTIVITY = 0.99
_MIN_IDENTICAL_UNITS = 8
_MORE_DATA_ADVICE = "Inspect more data, and more varied data, before you change the model."


class _UnitSummary:
    """The units with one verdict, across all sites.

    Attributes:
        unit_count: The total number of such units.
        sites: The sites that have any, by decreasing fraction.
        site_names: Their names.
        subject: The start of a title, such as "3 units are".
    """

    def __init__(self, report: ReportData, count_units: Callable[[Site], int]) -> None:
        self._report = report
        self._count_units = count_units
        self.sites = [site for site in report.sites if count_units(site)]
        self.sites.sort(key=lambda site: -self._compute_fraction(site))
        self.unit_count = sum(map(count_units, self.sites))
        self.site_names = [site.name for site in self.sites]
        self.subject = format_subject(self.unit_count, "unit")

    def _compute_fraction(self, site: Site) -> float:
        return self._count_units(site) / site.units

    @property
    def has_few_values(self) -> bool:
        """Whether the worst site saw too few values to judge."""
        return self.sites[0].values < min(MIN_SAMPLES, self._report.samples)

    def describe_worst_site(self) -> str:
        """Return a sentence about the site with the largest fraction of such units."""
        worst = self.sites[0]
        text = f"Site “{worst.name}” has {self._count_units(worst):,} in {worst.units:,}"
        if len(self.sites) > 1:
            text += f", the largest fraction of {len(self.sites):,} sites"
        if self.has_few_values:
            text += f". Each of its units took only {format_count(worst.values, 'value')}"
        return f"{text}."

    def rate_harm(self, evidence: Evidence) -> Level:
        """Return the level that follows from losing these units."""
        mean_fraction = fmean(map(self._compute_fraction, self._report.sites))
        worst_fraction = self._compute_fraction(self.sites[0])
        # A residual connection carries the signal around a site that passes nothing.
        is_blocked = worst_fraction == 1 or mean_fraction >= _FAULT_FRACTION
        if is_blocked and not evidence.traits.residual_count and not evidence.has_learned:
            return "fault"
        if evidence.traits.is_pretrained and mean_fraction < _FAULT_FRACTION:
            return "note"
        if mean_fraction >= _WARNING_FRACTION or worst_fraction >= _BOTTLENECK_FRACTION:
            return "warning"
        return "note"


def check_dead_units(evidence: Evidence) -> Iterator[Finding]:
    """Yield a finding about the units that no input can turn on."""
    summary = _UnitSummary(evidence.report, lambda site: len(site.dead))
    if not summary.unit_count:
        return
    level = summary.rate_harm(evidence)
    remedy = explain_silent_units(evidence)
    if level == "note" and evidence.is_trained:
        remedy = Remedy(advice="Pruning them leaves the output unchanged.", code=PRUNE_CODE)
    elif level == "note":
        remedy = Remedy(advice="Reinitialize them to use their capacity.", code=REINITIALIZE_CODE)
    yield Finding(
        kind="dead_units",
        level=level,
        title=f"{summary.subject} dead",
        text="The weights prove that no input can turn such a unit on, so no gradient reaches it. "
        + summary.describe_worst_site(),
        location=summary.site_names[0],
        sites=summary.site_names,
        **remedy,
    )


def check_silent_units(evidence: Evidence) -> Iterator[Finding]:
    """Yield a finding about the units that were off on all of the data, but are not dead."""
    report = evidence.report
    dead_count = sum(len(site.dead) for site in report.sites)
    # Dead units count toward the harm, but have their own finding.
    summary = _UnitSummary(report, lambda site: len(site.silent))
    unit_count = summary.unit_count - dead_count
    if not unit_count:
        return
    text = (
        f"Such a unit was flat on all of {format_sample_count(report)}, though other data might "
        f"turn it on. {summary.describe_worst_site()}"
    )
    curve = zip(report.seen, report.asleep(), strict=False)
    earlier = [(seen, count) for seen, count in curve if seen <= report.samples / 2]
    activated_count = earlier[-1][1] - report.asleep()[-1] if earlier else 0
    is_falling = activated_count > unit_count / 4
    level = summary.rate_harm(evidence)
    remedy = explain_silent_units(evidence)
    if is_falling or summary.has_few_values or not evidence.has_enough_data:
        level = "note"
        remedy = Remedy(advice=_MORE_DATA_ADVICE)
        if is_falling:
            text += (
                f" The count is still falling: {activated_count:,} turned on after the first "
                f"{earlier[-1][0]:,}."
            )
    elif level == "note":
        remedy = Remedy(
            advice="Models that train well often have this many. If their number grows in "
            "training, lower the learning rate."
        )
    title = f"{format_subject(unit_count, 'unit')} silent"
    if dead_count:
        title += f", besides {format_count(dead_count, 'dead unit')}"
    yield Finding(
        kind="silent_units",
        level=level,
        title=title,
        text=text,
        location=summary.site_names[0],
        sites=summary.site_names,
        **remedy,
    )


def check_saturated_units(evidence: Evidence) -> Iterator[Finding]:
    """Yield findings about units, and about values, whose slope is under 0.001."""
    report = evidence.report
    summary = _UnitSummary(report, lambda site: len(site.saturated))
    if summary.unit_count:
        is_judged = evidence.has_enough_data and not summary.has_few_values
        level = summary.rate_harm(evidence) if is_judged else "note"
        remedy = Remedy() if is_judged else Remedy(advice=_MORE_DATA_ADVICE)
        yield Finding(
            kind="saturated_units",
            level=level,
            title=f"{summary.subject} saturated",
            text=f"Such a unit's slope was under 0.001 on all of {format_sample_count(report)}, "
            f"so it barely learns. {summary.describe_worst_site()}",
            location=summary.site_names[0],
            sites=summary.site_names,
            **(remedy if level == "note" else explain_saturation(evidence)),
        )
    sites = [
        site
        for site in report.sites
        if site.saturation > _SATURATED_VALUE_FRACTION > len(site.saturated) / site.units
        and not site.broken
    ]
    if not sites:
        return
    sites.sort(key=lambda site: -site.saturation)
    is_widespread = fmean(site.saturation for site in report.sites) > _SATURATED_VALUE_FRACTION
    is_harmful = is_widespread or sites[0].saturation > _CRITICAL_SATURATION
    is_harmful = is_harmful and not (evidence.has_learned or evidence.traits.is_pretrained)
    yield Finding(
        kind="saturated_values",
        level="warning" if is_harmful else "note",
        title=f"Most values saturate at {format_count(len(sites), 'site')}",
        text=f"At site “{sites[0].name}”, {format_percent(sites[0].saturation)} of the values "
        "have a slope under 0.001.",
        location=sites[0].name,
        sites=[site.name for site in sites],
        **(explain_saturation(evidence) if is_harmful else Remedy()),
    )


def check_identical_units(evidence: Evidence) -> Iterator[Finding]:
    """Yield a fault if all units of a site are active on exactly the same number of values."""
    # Data that is symmetric about zero gives distinct units an activity of exactly 0.5.
    names = [
        site.name
        for site in evidence.report.sites
        if site.units >= _MIN_IDENTICAL_UNITS
        and site.has_flat
        and site.after
        and len(set(site.activity)) == 1
        and site.activity[0] != 0.5
        and site.values * min(site.activity[0], 1 - site.activity[0]) >= MIN_SAMPLES
    ]
    if names and evidence.has_enough_data and not evidence.has_learned:
        cause = "Units that start with equal weights get equal gradients, so they stay equal."
        yield Finding(
            kind="identical_units",
            level="fault",
            title=f"The units of {format_count(len(names), 'site')} act as one",
            text=f"Every unit of site “{names[0]}” is active on exactly the same number of values.",
            location=names[0],
            sites=names,
            **explain_weight_scale(evidence, cause),
        )


def check_vanished_filters(evidence: Evidence) -> Iterator[Finding]:
    """Yield a note about units whose incoming weights are nearly zero."""
    sites = evidence.report.sites
    summary = _UnitSummary(evidence.report, lambda site: len({*site.vanished} - {*site.dead}))
    if not summary.unit_count:
        return
    silent_count = sum(len({*site.vanished} & {*site.silent} - {*site.dead}) for site in sites)
    silence_note = f" That constant holds {silent_count:,} of them off." if silent_count else ""
    yield Finding(
        kind="vanished_filters",
        level="note" if summary.rate_harm(evidence) == "note" else "warning",
        title=f"{format_subject(summary.unit_count, 'filter', 'has', 'have')} vanished",
        text="Such a filter has a norm under 1e-6, so its unit sees only the constant that a bias "
        f"or a norm layer adds.{silence_note} {summary.describe_worst_site()}",
        advice="A unit that is held off can be pruned. To keep such filters, use less weight "
        "decay.",
        code=PRUNE_CODE if silent_count else "",
        location=summary.site_names[0],
        sites=summary.site_names,
    )


def check_faint_units(evidence: Evidence) -> Iterator[Finding]:
    """Yield a note about smooth or gated units that contribute next to nothing."""
    summary = _UnitSummary(evidence.report, lambda site: len(site.faint))
    if summary.unit_count:
        yield Finding(
            kind="faint_units",
            level="note",
            title=f"{summary.subject} faint",
            text="Such a unit has a slope, but gives the next layer under a thousandth of what "
            f"the site's strong units give. {summary.describe_worst_site()}",
            advice="In a trained model, these are the first units to try pruning.",
            location=summary.site_names[0],
            sites=summary.site_names,
        )


def check_linear_sites(evidence: Evidence) -> Iterator[Finding]:
    """Yield a note about ReLU sites that are nearly always on."""
    names = [
        site.name
        for site in evidence.report.sites
        if site.activation == "relu" and site.active > _LINEAR_ACTIVITY
    ]
    if names and evidence.has_enough_data:
        yield Finding(
            kind="linear_site",
            level="note",
            title=f"{format_subject(len(names), 'site')} nearly linear",
            text=f"Site “{names[0]}” is on for over 99% of its values.",
            advice="Centre its inputs, or start its biases at zero.",
            location=names[0],
            sites=names,
        )
