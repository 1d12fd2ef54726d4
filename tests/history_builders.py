"""Histories with chosen statistics."""

from msgspec.structs import replace
from report_builders import create_measured_report

from bendlab.api.history import History

HEALTHY = create_measured_report(1.0, 1.0, 1.0, 1.0, loss=0.5)
VANISHED = create_measured_report(1e-12, 1e-8, 1e-4, 1.0, loss=2.3)


def create_silent_report(silent_count):
    """Create a report in which `silent_count` of the second site's 4 units are silent."""
    sites = list(HEALTHY.sites)
    sites[1] = replace(
        sites[1],
        silent=list(range(silent_count)),
        activity=[0.0] * silent_count + [0.5] * (4 - silent_count),
        asleep=[silent_count] * 3,
    )
    return replace(HEALTHY, sites=sites)


def create_history(*reports, path=None):
    """Create a history with an observation of each of `reports`, at steps 0, 100, 200 and so on."""
    history = History(path)
    for index, report in enumerate(reports):
        history.append(
            100 * index,
            report,
            dormant_fractions={"layers.0.act": 0.25},
            update_ratios={"layers.0.fc.weight": 1e-3},
        )
    return history
