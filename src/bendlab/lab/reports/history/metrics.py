"""An observation as a flat dictionary of numbers, for an experiment tracker."""

from bendlab.lab.model.history import Observation
from bendlab.lab.reports.metrics import compute_metrics


def compute_observation_metrics(observation: Observation) -> dict[str, float]:
    """Return the metrics of the observation's report, its dormancy and its update ratios.

    Returns:
        The keys of `compute_metrics`, "dormant_fraction", "sites/NAME/dormant_fraction" and
        "parameters/NAME/update_ratio". A number that is unmeasured or not finite has no key.
    """
    metrics = compute_metrics(observation.report)
    fractions = observation.dormant_fractions
    sites = [site for site in observation.report.sites if site.name in fractions]
    if sites:
        dormant_count = sum(fractions[site.name] * site.units for site in sites)
        metrics["dormant_fraction"] = dormant_count / sum(site.units for site in sites)
    for name, fraction in fractions.items():
        metrics[f"sites/{name}/dormant_fraction"] = fraction
    for name, ratio in observation.update_ratios.items():
        if ratio is not None:
            metrics[f"parameters/{name}/update_ratio"] = ratio
    return metrics
