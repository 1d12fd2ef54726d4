"""A report's magnitudes with their states, so that every form shows 0, none and NaN alike."""

import math
from typing import NamedTuple

from bendlab.lab.formatting.numbers import format_number
from bendlab.lab.model.measurements import GradientState, ParameterStatistics
from bendlab.lab.model.report import ReportData, Site

STATE_TEXTS = {"unmeasured": "–", "absent": "none", "zero": "0", "non_finite": "NaN/inf"}
"""The text of each state that has no positive, finite value."""


class Reading(NamedTuple):
    """A magnitude.

    Attributes:
        state: Whether it was measured, and whether it is positive and finite.
        value: The magnitude if `state` is "finite", and otherwise 0.
    """

    state: GradientState
    value: float = 0.0

    def format_label(self) -> str:
        """Return the value for a chart, such as `1.2×10⁻⁷`."""
        return format_number(self.value, 3) if self.state == "finite" else STATE_TEXTS[self.state]

    def format_cell(self) -> str:
        """Return the value for a table, such as `1.2e-07`."""
        return f"{self.value:.3g}" if self.state == "finite" else STATE_TEXTS[self.state]

    def get_sort_key(self) -> float | None:
        """Return a key that orders absent, zero, finite and non-finite; None if not measured."""
        keys = {"unmeasured": None, "absent": -1.0, "non_finite": math.inf}
        return keys.get(self.state, self.value)


def has_measurements(report: ReportData) -> bool:
    """Return whether `report` has the measurements that version 1 lacks."""
    return report.batch_count > 0 or any(site.rms is not None for site in report.sites)


def get_size_reading(size: float | None) -> Reading:
    """Return the reading of a measured `size`, which is stored as None if it is not finite."""
    if size is None or not math.isfinite(size):
        return Reading("non_finite")
    return Reading("finite", size) if size > 0 else Reading("zero")


def get_variation_reading(site: Site) -> Reading:
    """Return the variation of `site`, which is unmeasured if no batch had two samples."""
    if site.variation is None and site.rms is not None:
        return Reading("unmeasured")
    return get_size_reading(site.variation)


def get_gradient_reading(item: Site | ParameterStatistics) -> Reading:
    """Return the gradient norm of a site or a parameter."""
    if item.gradient_state == "finite":
        return get_size_reading(item.gradient_norm)
    return Reading(item.gradient_state)


def get_ratio_reading(parameter: ParameterStatistics) -> Reading:
    """Return the gradient's norm over the parameter's, which is unmeasured if that is 0."""
    if parameter.gradient_state != "finite":
        return Reading(parameter.gradient_state)
    if parameter.gradient_ratio is None:
        return Reading("unmeasured")
    return get_size_reading(parameter.gradient_ratio)
