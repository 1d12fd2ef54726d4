"""Confirms silent and saturated units over several steps, since one batch is too few samples."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from bendlab.engine.types import Array
from bendlab.lab.model.report import ReportData, Site
from bendlab.lab.reports.findings.evidence import MIN_SAMPLES

MIN_VALUE_COUNT = 256
"""A unit is reported once it has been off for this many consecutive observed values."""
_MAX_VALUES_PER_SAMPLE = MIN_VALUE_COUNT // MIN_SAMPLES
"""The pixels of one image are correlated, so they count as at most this many values."""
_MAX_UNCONFIRMED_FRACTION = 0.25

type _SiteKey = tuple[str, int, str]


@dataclass
class _Streaks:
    """The length, in values, of each unit's current run of being off, and the total so far."""

    lengths: Array | float = 0.0
    total: int = 0


class SilenceTracker:
    """Counts for how many observed values each unit has been silent, or inactive."""

    def __init__(self) -> None:
        self._streaks: dict[_SiteKey, _Streaks] = defaultdict(_Streaks)

    def add_report(self, report: ReportData) -> None:
        """Extend or end each unit's streaks with the passes of one step."""
        for site in report.sites:
            value_count = min(site.values, _MAX_VALUES_PER_SAMPLE * report.samples)
            for kind, units in _list_off_units(site).items():
                streaks = self._streaks[site.name, site.units, kind]
                is_off = np.zeros(site.units)
                is_off[units] = 1
                streaks.lengths = (streaks.lengths + value_count) * is_off
                streaks.total += value_count

    def get_totals(self) -> dict[_SiteKey, int]:
        """Return the number of values observed so far, which identifies the latest step."""
        return {key: streaks.total for key, streaks in self._streaks.items()}

    def needs_more_steps(self, report: ReportData, totals: dict[_SiteKey, int]) -> bool:
        """Return whether many of a step's off units are neither confirmed nor refuted yet.

        Args:
            report: The step's report.
            totals: The result of `get_totals` after that report was added.
        """
        for site in report.sites:
            for kind, units in _list_off_units(site).items():
                if _is_conclusive(site, units, report.samples):
                    continue
                key = (site.name, site.units, kind)
                _, unconfirmed_count = self._partition_units(key, units, totals[key])
                # The first observation is the reference, and a site that is all off is a fault.
                has_baseline = self._streaks[key].total >= MIN_VALUE_COUNT
                is_exact = not has_baseline or len(units) == site.units
                limit = 0 if is_exact else _MAX_UNCONFIRMED_FRACTION * site.units
                if unconfirmed_count > limit:
                    return True
        return False

    def confirm_units(self, report: ReportData, totals: dict[_SiteKey, int]) -> ReportData:
        """Return `report` with only the silent and saturated units that enough values confirm.

        Args:
            report: A step's report.
            totals: The result of `get_totals` after that report was added.

        Returns:
            The report. If the step's batch is too small for the findings to judge units, but some
            are confirmed, its sample counts are those of the confirmation.
        """
        sites = [self._confirm_site(site, totals, report.samples) for site in report.sites]
        sample_count = report.samples
        is_confirmed = any(len(site.silent) > len(site.dead) or site.saturated for site in sites)
        if 0 < sample_count < MIN_SAMPLES and is_confirmed:
            sample_count = MIN_SAMPLES
            sites = [
                replace(site, values=site.values * sample_count // report.samples) for site in sites
            ]
        cuts = report.gradient_cuts
        pairs = zip(report.sites, sites, strict=True)
        if any(len(before.silent) == before.units > len(after.silent) for before, after in pairs):
            # A tiny batch switched off a whole site by chance.
            cuts = [cut for cut in cuts if cut.kind != "zero" or cut.has_zero_weight]
        return replace(
            report, sites=sites, samples=sample_count, seen=[sample_count], gradient_cuts=cuts
        )

    def _confirm_site(self, site: Site, totals: dict[_SiteKey, int], sample_count: int) -> Site:
        confirmed = {}
        for kind, units in _list_off_units(site).items():
            key = (site.name, site.units, kind)
            confirmed[kind] = units
            if not _is_conclusive(site, units, sample_count):
                confirmed[kind], _ = self._partition_units(key, units, totals[key])
        silent = sorted({*confirmed["silent"], *site.dead})
        saturated = sorted(set(confirmed["inactive"]).intersection(site.saturated))
        off_count = len(silent) if site.has_flat else len(silent) + len(saturated)
        return replace(site, silent=silent, saturated=saturated, asleep=[off_count])

    def _partition_units(
        self, key: _SiteKey, units: list[int], total: int
    ) -> tuple[list[int], int]:
        """Return the confirmed `units`, and the number that are off so far but not confirmed."""
        if not units:
            return [], 0
        streaks = self._streaks[key]
        lengths = np.asarray(streaks.lengths)[units]
        is_still_off = lengths > streaks.total - total
        is_confirmed = is_still_off & (lengths >= MIN_VALUE_COUNT)
        confirmed: list[int] = np.array(units)[is_confirmed].tolist()
        return confirmed, int(is_still_off.sum()) - len(confirmed)


def _is_conclusive(site: Site, units: list[int], sample_count: int) -> bool:
    """Whether every unit was off for a whole batch of ordinary size, which is no coincidence."""
    return len(units) == site.units > 1 and min(sample_count, site.values) >= MIN_SAMPLES


def _list_off_units(site: Site) -> dict[str, list[int]]:
    return {"silent": site.silent, "inactive": site.silent + site.saturated}
