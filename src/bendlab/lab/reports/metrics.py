"""A report as a flat dictionary of numbers, for an experiment tracker."""

import math

from bendlab.lab.model.report import ReportData, Site
from bendlab.lab.reports.findings import derive_findings


def compute_metrics(report: ReportData) -> dict[str, float]:
    """Return the report's numbers by name. One that is unmeasured or not finite has no key.

    Returns:
        Totals such as "loss" and "silent_fraction", and keys of the forms "sites/NAME/STATISTIC"
        and "parameters/NAME/STATISTIC".
    """
    metrics = compute_total_metrics(report)
    for site in report.sites:
        metrics |= _select_finite(_get_site_values(site), f"sites/{site.name}/")
    for parameter in report.parameters:
        values = {
            "norm": parameter.norm,
            "gradient_norm": parameter.gradient_norm,
            "gradient_ratio": parameter.gradient_ratio,
        }
        metrics |= _select_finite(values, f"parameters/{parameter.name}/")
    return metrics


def compute_total_metrics(report: ReportData) -> dict[str, float]:
    """Return the metrics of the whole model, whose names do not depend on its layers."""
    levels = [finding.level for finding in derive_findings(report)]
    values: dict[str, float | None] = {
        "loss": report.loss,
        "accuracy": report.loss_statistics.accuracy if report.loss_statistics else None,
        "fault_count": levels.count("fault"),
        "warning_count": levels.count("warning"),
    }
    unit_count = sum(site.units for site in report.sites)
    if unit_count:
        for verdict in ("silent", "dead", "saturated"):
            count = sum(len(site.get_verdicts()[verdict]) for site in report.sites)
            values[f"{verdict}_fraction"] = count / unit_count
    if not any(parameter.gradient_state == "non_finite" for parameter in report.parameters):
        norms = [item.gradient_norm for item in report.parameters if item.gradient_norm is not None]
        values["gradient_norm"] = math.hypot(*norms) if norms else None
    if len(report.sites) > 1:
        first_norm = report.sites[0].gradient_norm
        last_norm = report.sites[-1].gradient_norm
        if first_norm is not None and last_norm:
            values["first_to_last_gradient"] = first_norm / last_norm
    return _select_finite(values)


def _get_site_values(site: Site) -> dict[str, float | None]:
    return {
        "silent_fraction": len(site.silent) / site.units,
        "dead_fraction": len(site.dead) / site.units,
        "active": site.active,
        "saturation": site.saturation,
        "mean": site.mean,
        "rms": site.rms,
        "max_magnitude": site.max_magnitude,
        "variation": site.variation,
        "gradient_norm": site.gradient_norm,
    }


def _select_finite(values: dict[str, float | None], prefix: str = "") -> dict[str, float]:
    return {
        prefix + name: float(value)
        for name, value in values.items()
        if value is not None and math.isfinite(value)
    }
