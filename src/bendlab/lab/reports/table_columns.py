"""The columns of a report's tables of sites and parameters."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import takewhile

from msgspec import Struct

from bendlab.engine.rounding import round_significant
from bendlab.lab.formatting.numbers import format_percent
from bendlab.lab.model.measurements import ParameterStatistics
from bendlab.lab.model.report import ReportData, Site
from bendlab.lab.reports.readings import (
    Reading,
    get_gradient_reading,
    get_ratio_reading,
    get_size_reading,
    get_variation_reading,
    has_measurements,
)

_NUMBER_PATTERN = re.compile(r"[0-9]+")
_VERDICT_MEANINGS = {
    "silent": "Units that were flat on every sample",
    "dead": "Silent units that the weights prove so on any input",
    "saturated": "Units that were never active, yet not flat",
    "faint": "Units that add next to nothing to the next layer",
    "vanished": "Units whose filter has a norm under 1e-6",
    "broken": "Units that gave NaN or infinity",
}


class ReportColumn(Struct, frozen=True):
    """A column of a table.

    Attributes:
        title: The header.
        description: The tooltip.
        is_numeric: Whether the column is right-aligned, and sorts its largest value first.
        cells: The text of each row.
        ranks: The rank of each row's value, from 0. Equal values have equal ranks, and a row
            without a value has None.
    """

    title: str
    description: str
    is_numeric: bool
    cells: list[str]
    ranks: list[int | None]


class ReportTable(Struct, frozen=True):
    """A table whose first column holds the names, and the order of its rows as text."""

    columns: list[ReportColumn]
    order_description: str


def build_site_table(report: ReportData) -> ReportTable:
    """Return the table of sites, without the optional columns that would be empty."""
    sites = report.sites
    columns = [
        _build_text_column("Site", "Where the activation is called", [s.name for s in sites]),
        _build_text_column("After", "The last layer before it", map(_format_previous_layer, sites)),
        _build_text_column("Activation", "The function", [site.activation for site in sites]),
    ]
    if has_measurements(report):
        sizes = [get_size_reading(site.rms) for site in sites]
        columns += _build_reading_column("Size", "The root mean square of the output", sizes)
        meaning = "The standard deviation of the output across samples"
        columns += _build_reading_column("Variation", meaning, map(get_variation_reading, sites))
        meaning = "The norm of a batch's gradient at the site's input"
        columns += _build_reading_column("Gradient", meaning, map(get_gradient_reading, sites))
    unit_counts = [site.units for site in sites]
    columns.append(_build_column("Units", "Features or channels", unit_counts, "{:,}".format))
    for verdict, meaning in _VERDICT_MEANINGS.items():
        counts = [len(getattr(site, verdict)) for site in sites]
        if verdict in ("silent", "dead") or any(counts):
            columns.append(_build_column(verdict.title(), meaning, counts, "{:,}".format))
    meaning = "The share of values with a slope of at least 0.001"
    columns.append(_build_column("Active", meaning, [s.active for s in sites], format_percent))
    saturations = [site.saturation for site in sites]
    if any(saturations):
        meaning = "The share of values with a slope under 0.001 that is not flat"
        columns.append(_build_column("Saturation", meaning, saturations, format_percent))
    means = [site.mean for site in sites]
    columns.append(_build_column("Mean", "The mean output", means, _format_output))
    maxima = [site.largest for site in sites]
    columns.append(_build_column("Largest", "The largest output", maxima, _format_output))
    passed_fractions = [site.gradient for site in sites]
    if any(fraction is not None for fraction in passed_fractions):
        meaning = "The share of the gradient that passes this activation alone"
        columns.append(_build_column("Passed", meaning, passed_fractions, format_percent))
    return ReportTable(columns, "in call order")


def build_parameter_table(report: ReportData) -> ReportTable | None:
    """Return the table of parameters, or None if `report` has none."""
    parameters = report.parameters
    if not parameters:
        return None
    shapes = ["×".join(map(str, parameter.shape)) or "scalar" for parameter in parameters]
    element_counts = [math.prod(parameter.shape) for parameter in parameters]
    norms = [parameter.norm for parameter in parameters]
    columns = [
        _build_text_column("Parameter", "Its path", [parameter.name for parameter in parameters]),
        _build_text_column("Module", "The class of its module", map(_format_module, parameters)),
        ReportColumn("Shape", "Sorts by size", True, shapes, _rank_values(element_counts)),
        _build_column("Norm", "Its Euclidean norm, if that is finite", norms, "{:.3g}".format),
        *_build_reading_column(
            "Gradient", "The norm of a batch's gradient", map(get_gradient_reading, parameters)
        ),
        *_build_reading_column(
            "Ratio", "The gradient's norm over its own", map(get_ratio_reading, parameters)
        ),
    ]
    return ReportTable(columns, "in order of first use")


def _rank_values[T: (float, str)](values: Sequence[T | None]) -> list[int | None]:
    distinct_values = sorted({value for value in values if value is not None})
    ranks = {value: rank for rank, value in enumerate(distinct_values)}
    return [None if value is None else ranks[value] for value in values]


def _build_column(
    title: str,
    description: str,
    values: Sequence[float | None],
    format_value: Callable[[float], str],
) -> ReportColumn:
    cells = ["–" if value is None else format_value(value) for value in values]
    return ReportColumn(title, description, True, cells, _rank_values(values))


def _build_text_column(title: str, description: str, texts: Iterable[str]) -> ReportColumn:
    cells = list(texts)
    # Padding the numbers sorts `layers.2` before `layers.10`.
    keys = [_NUMBER_PATTERN.sub(lambda match: match[0].zfill(12), cell) for cell in cells]
    return ReportColumn(title, description, False, cells, _rank_values(keys))


def _build_reading_column(
    title: str, description: str, readings: Iterable[Reading]
) -> list[ReportColumn]:
    """Return the column of `readings` in a list, which is empty if none was measured."""
    items = list(readings)
    ranks = _rank_values([reading.get_sort_key() for reading in items])
    if all(rank is None for rank in ranks):
        return []
    cells = [reading.format_cell() for reading in items]
    return [ReportColumn(title, description, True, cells, ranks)]


def _format_module(parameter: ParameterStatistics) -> str:
    return f"{parameter.module_type} (frozen)" if parameter.is_frozen else parameter.module_type


def _format_output(value: float) -> str:
    if 999 < abs(value) < 1e6:
        return f"{math.copysign(math.floor(abs(value) + 0.5), value):,.0f}"
    return f"{round_significant(value, 3):.3g}"


def _format_previous_layer(site: Site) -> str:
    """Return `site.after` without the path prefix that it shares with `site.name`."""
    path = site.after.split(".")
    pairs = zip(path[:-1], site.name.split("."), strict=False)
    prefix_length = len([*takewhile(lambda pair: pair[0] == pair[1], pairs)])
    while prefix_length and path[prefix_length].isdigit():  # An index alone would read as a count.
        prefix_length -= 1
    return ".".join(path[prefix_length:]) or "–"
