"""Heatmaps of a statistic, with a row for each site or parameter and a column for each step."""

import math
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Literal

import numpy as np
from msgspec import Struct

from bendlab.engine.types import Array
from bendlab.lab.formatting.paths import abbreviate_paths
from bendlab.lab.model.history import Observation
from bendlab.lab.model.report import Site
from bendlab.lab.rendering.raster import ColorScale
from bendlab.lab.reports.depth_charts import format_power_of_ten
from bendlab.lab.reports.readings import get_gradient_reading

HeatmapName = Literal["gradient", "silent", "dormant", "update"]
type _Column = Mapping[str, float]
"""The values of one step by row name. Infinity stands for any value that is not finite."""

_MAX_LEVEL = 255
_MAX_DECADE_COUNTS = {"gradient": 16, "update": 8}
_MIN_DECADE_COUNT = 2
_MAX_TICK_INTERVAL_COUNT = 4
_MAX_NAME_LENGTH = 12
_FRACTION_TICKS = ((0.0, "100%"), (0.5, "50%"), (1.0, "0%"))
"""The scale is reversed, so that dark means inactive, as it does in a report."""


class CellCode(IntEnum):
    """The codes of cells that have no level on the color scale. They follow its levels."""

    ZERO = 256
    NON_FINITE = 257
    MISSING = 258


class StepHeatmap(Struct, frozen=True, kw_only=True):
    """One heatmap.

    Attributes:
        name: Its identifier.
        title: The quantity.
        subtitle: Its definition.
        row_kind: What a row is.
        row_names: The name of each row, in call order.
        row_labels: The same names, shortened for an axis.
        is_fraction: Whether the values are fractions of a site's units.
        codes: A level from 0 to 255, or a `CellCode`, of shape (steps, rows).
        values: The value of each cell that has a level, and otherwise 0, of the same shape.
        scale: The color scale of the levels.
        code_labels: Each `CellCode` that occurs, with its text.
    """

    name: HeatmapName
    title: str
    subtitle: str
    row_kind: Literal["site", "parameter"]
    row_names: list[str]
    row_labels: list[str]
    is_fraction: bool
    codes: list[list[int]]
    values: list[list[float]]
    scale: ColorScale
    code_labels: list[tuple[int, str]]


def build_heatmaps(observations: Sequence[Observation]) -> list[StepHeatmap]:
    """Build each heatmap for which `observations` have a value, in the order of `HeatmapName`."""
    site_lists = [observation.report.sites for observation in observations]
    site_names = list(dict.fromkeys(site.name for sites in site_lists for site in sites))
    updates = [_get_weight_updates(observation) for observation in observations]
    heatmaps = [
        _build_heatmap(
            "gradient",
            ("Gradient size", "‖∂L/∂z‖ at each site’s input"),
            site_names,
            [_get_gradients(sites) for sites in site_lists],
        ),
        _build_heatmap(
            "silent",
            ("Silent units", "flat on every sample"),
            site_names,
            [_get_silent_fractions(sites) for sites in site_lists],
        ),
        _build_heatmap(
            "dormant",
            ("Dormant units", "small beside their site’s mean, by ReDo’s score"),
            site_names,
            [observation.dormant_fractions for observation in observations],
        ),
        _build_heatmap(
            "update",
            ("Update ratio", "‖ΔW‖ / ‖W‖ of one optimizer step"),
            list(dict.fromkeys(name for column in updates for name in column)),
            updates,
        ),
    ]
    return [heatmap for heatmap in heatmaps if heatmap is not None]


def _get_gradients(sites: Sequence[Site]) -> _Column:
    readings = ((site.name, get_gradient_reading(site)) for site in sites)
    return {
        name: math.inf if reading.state == "non_finite" else reading.value
        for name, reading in readings
        if reading.state not in ("unmeasured", "absent")
    }


def _get_silent_fractions(sites: Sequence[Site]) -> _Column:
    return {
        site.name: math.inf if site.broken else len(site.silent) / site.units
        for site in sites
        if site.has_flat or site.silent
    }


def _get_weight_updates(observation: Observation) -> _Column:
    """Return the ratios in order of first use, without vectors: a bias can start at zero."""
    ratios = observation.update_ratios
    parameters = observation.report.parameters
    names = [item.name for item in parameters if len(item.shape) > 1 and item.name in ratios]
    return {name: math.inf if (ratio := ratios[name]) is None else ratio for name in names}


def _build_heatmap(
    name: HeatmapName, heading: tuple[str, str], row_names: list[str], columns: Sequence[_Column]
) -> StepHeatmap | None:
    """Return the heatmap, or None if no cell has a value. `heading` is its title and subtitle."""
    values = np.array([[column.get(row, math.nan) for row in row_names] for column in columns])
    if np.isnan(values).all():
        return None
    title, subtitle = heading
    is_fraction = name in ("silent", "dormant")
    has_level = np.isfinite(values) & (is_fraction | (values > 0))
    if is_fraction:
        positions = 1 - values[has_level]
        scale = ColorScale("size", title, _FRACTION_TICKS)
    else:
        positions, scale = _fit_log_scale(
            np.log10(values[has_level]), title, _MAX_DECADE_COUNTS[name]
        )
    codes = np.select(
        [np.isnan(values), np.isinf(values)], [CellCode.MISSING, CellCode.NON_FINITE], CellCode.ZERO
    )
    codes[has_level] = np.rint(_MAX_LEVEL * positions)
    missing_labels = {"gradient": "no gradient", "silent": "cannot be silent, or did not run"}
    labels = {
        CellCode.ZERO: "exactly zero",
        CellCode.NON_FINITE: "NaN or infinite",
        CellCode.MISSING: missing_labels.get(name, "not measured"),
    }
    return StepHeatmap(
        name=name,
        title=title,
        subtitle=subtitle,
        row_kind="parameter" if name == "update" else "site",
        row_names=row_names,
        row_labels=abbreviate_paths(row_names, _MAX_NAME_LENGTH),
        is_fraction=is_fraction,
        codes=codes.tolist(),
        values=np.where(has_level, values, 0.0).tolist(),
        scale=scale,
        code_labels=[(int(code), label) for code, label in labels.items() if code in codes],
    )


def _fit_log_scale(exponents: Array, title: str, max_decade_count: int) -> tuple[Array, ColorScale]:
    """Return the position of each of `exponents` on a scale of whole decades, and that scale.

    If they span more than `max_decade_count`, the scale surrounds their median, so that outliers
    do not make all other values look alike.
    """
    known = exponents if exponents.size else np.zeros(1)
    low = math.floor(known.min())
    high = max(math.ceil(known.max()), low + _MIN_DECADE_COUNT)
    if high - low > max_decade_count:
        centered_low = round(float(np.median(known))) - max_decade_count // 2
        low = min(max(low, centered_low), high - max_decade_count)
        high = low + max_decade_count
    interval = math.ceil((high - low) / _MAX_TICK_INTERVAL_COUNT)
    low -= (low - high) % interval
    labels = {power: format_power_of_ten(power) for power in range(low, high + 1, interval)}
    if known.min() < low:
        labels[low] = f"≤{labels[low]}"
    if known.max() > high:
        labels[high] = f"≥{labels[high]}"
    ticks = tuple(((power - low) / (high - low), label) for power, label in labels.items())
    return np.clip((exponents - low) / (high - low), 0, 1), ColorScale("size", title, ticks)
