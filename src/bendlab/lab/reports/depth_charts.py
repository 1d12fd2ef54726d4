"""Magnitudes against depth on a log axis, laid out once for the page, figures and terminals.

Positions on the y axis are base-10 exponents. Zero, absent and non-finite values have no exponent,
so each of those states gets a labeled band beyond the end of the axis.
"""

import math
from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from bendlab.lab.formatting.numbers import format_number
from bendlab.lab.model.measurements import ParameterStatistics
from bendlab.lab.model.report import ReportData
from bendlab.lab.reports.findings import Finding
from bendlab.lab.reports.readings import (
    STATE_TEXTS,
    Reading,
    get_gradient_reading,
    get_ratio_reading,
    get_size_reading,
    get_variation_reading,
    has_measurements,
)

_MIN_DECADE_COUNT = 3
"""A narrower axis would make a healthy model's small differences look like a trend."""
_MAX_Y_INTERVAL_COUNT = 5
_MAX_X_INTERVAL_COUNT = 5
_END_MARGIN_DIVISOR = 200
_ORDINAL_SUFFIXES = {1: "st", 2: "nd", 3: "rd"}
"""Larger round ticks all take "th"."""
_BAND_PITCH = 0.17
_BAND_HALF_HEIGHT = 0.05
"""The distance between bands, and half of a band's height, as fractions of the axis."""

_VALUE_MARKERS = {
    "non_finite": "NaN or infinity",
    "exploding_activations": "Values explode",
    "constant_output": "Input is lost",
    "silent_units": "Silent units",
    "dead_units": "Dead units",
}
_GRADIENT_MARKERS = {
    "non_finite": "NaN or infinity",
    "no_gradient": "No gradient",
    "vanishing_gradient": "Gradient vanishes",
    "exploding_gradient": "Gradient explodes",
}
"""The marker's label for each kind of finding that a chart shows."""


class DepthSeries(Struct, frozen=True):
    """One curve of a depth chart. Each list has an element for each of the chart's `names`.

    Attributes:
        name: The quantity.
        exponents: The position on the y axis; None where the quantity was not measured.
        is_on_axis: Whether the position is the value's logarithm, and not the center of a band.
        texts: The value, as text.
    """

    name: str
    exponents: list[float | None]
    is_on_axis: list[bool]
    texts: list[str]


class DepthMarker(Struct, frozen=True):
    """The index at which a finding is located, and its label."""

    index: int
    label: str


class DepthChart(Struct, frozen=True, kw_only=True):
    """A chart with one column for each site, layer or parameter, in call order.

    Attributes:
        name: Identifies the chart.
        title: The heading.
        subtitle: The definition of the quantities.
        description: The first and last value of each series, as a sentence.
        item_kind: What a column is.
        names: The name of each column.
        series: The curves.
        limits: The positions of the bottom and the top of the chart.
        bands: The bottom and top of each band.
        y_ticks: The position and label of each tick, from the top. A band has one at its center.
        x_ticks: The index and label of each tick. Labels are ordinals.
        marker: The location of the most severe finding that the chart shows, if any.
    """

    name: Literal["values", "gradient_norms", "parameters"]
    title: str
    subtitle: str
    description: str
    item_kind: Literal["site", "layer", "parameter"]
    names: list[str]
    series: list[DepthSeries]
    limits: tuple[float, float]
    bands: list[tuple[float, float]]
    y_ticks: list[tuple[float, str]]
    x_ticks: list[tuple[int, str]]
    marker: DepthMarker | None


class _Columns(NamedTuple):
    """The data of a chart: the name of each column, and the readings of each series."""

    item_kind: Literal["site", "layer", "parameter"]
    names: list[str]
    readings: dict[str, list[Reading]]


def build_depth_charts(report: ReportData, findings: Sequence[Finding]) -> list[DepthChart]:
    """Return the charts of values and of gradients, without those that were not measured.

    A model without sites is charted by its layers and its parameters.

    Args:
        report: The report.
        findings: Its findings, the most severe first.
    """
    if not has_measurements(report):
        return []
    if report.sites:
        names = [site.name for site in report.sites]
        sizes = [get_size_reading(site.rms) for site in report.sites]
        variations = [get_variation_reading(site) for site in report.sites]
        values = _Columns("site", names, {"Size": sizes, "Variation across samples": variations})
        norms = [get_gradient_reading(site) for site in report.sites]
        gradients = _Columns("site", names, {"Gradient norm": norms})
    else:
        sizes = [get_size_reading(layer.rms) for layer in report.layers]
        values = _Columns("layer", [layer.name for layer in report.layers], {"Size": sizes})
        weights = _select_weights(report)
        norms = [get_gradient_reading(weight) for weight in weights]
        gradients = _Columns("parameter", [item.name for item in weights], {"Gradient norm": norms})
    source = "a random cotangent" if report.gradient_source == "random" else "the loss"
    charts = [
        _build_chart("values", "Values", "RMS output of each {}", values, findings),
        _build_chart(
            "gradient_norms", "Gradients", f"from {source}, at each {{}}", gradients, findings
        ),
    ]
    return [chart for chart in charts if chart]


def build_parameter_chart(report: ReportData, findings: Sequence[Finding]) -> DepthChart | None:
    """Return the chart of each trainable weight's gradient over its size, if any was measured.

    Args:
        report: The report.
        findings: Its findings, the most severe first.
    """
    weights = _select_weights(report)
    ratios = [get_ratio_reading(weight) for weight in weights]
    columns = _Columns("parameter", [weight.name for weight in weights], {"Ratio of norms": ratios})
    subtitle = "for each trainable weight"
    return _build_chart("parameters", "Gradient against size", subtitle, columns, findings)


def format_depth_note(report: ReportData) -> str:
    """Return why a depth chart is missing, or an empty string if none is."""
    if not has_measurements(report):
        if not report.sites:
            return ""
        return "This report predates the charts against depth. Inspect the model again for them."
    if report.gradient_source == "none":
        return "No backward pass ran. For gradients, give bl.inspect a loss, or gradients=True."
    return ""


def find_tick_step(span: float, max_interval_count: int) -> float:
    """Return the least 1, 2 or 5 times a power of ten that cuts `span` into few enough steps."""
    min_step = span / max_interval_count
    power = 10.0 ** math.floor(math.log10(min_step))
    return next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= min_step)


def format_power_of_ten(exponent: int) -> str:
    """Format 10 to the power `exponent`, which may be beyond the range of a float."""
    if abs(exponent) <= 2:
        return format_number(10.0**exponent)
    return "10" + str(exponent).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))


def _select_weights(report: ReportData) -> list[ParameterStatistics]:
    """Return the trainable matrices and filters. Biases and gains have scales of their own."""
    trainable = [item for item in report.parameters if not item.is_frozen]
    return [item for item in trainable if len(item.shape) > 1] or trainable


def _build_chart(
    name: Literal["values", "gradient_norms", "parameters"],
    title: str,
    subtitle: str,
    columns: _Columns,
    findings: Sequence[Finding],
) -> DepthChart | None:
    """Lay out `columns`, or return None if nothing was measured. `subtitle` takes the item kind."""
    readings_by_series = {
        series_name: readings
        for series_name, readings in columns.readings.items()
        if any(reading.state != "unmeasured" for reading in readings)
    }
    if not readings_by_series:
        return None
    all_readings = [reading for readings in readings_by_series.values() for reading in readings]
    axis = _LogAxis(all_readings)
    series = [
        DepthSeries(
            name=series_name,
            exponents=[axis.get_position(reading) for reading in readings],
            is_on_axis=[reading.state == "finite" for reading in readings],
            texts=[reading.format_label() for reading in readings],
        )
        for series_name, readings in readings_by_series.items()
    ]
    kind = columns.item_kind
    description = " ".join(
        f"{curve.name}: {curve.texts[0]} at the first {kind}, {curve.texts[-1]} at the last."
        for curve in series
    )
    return DepthChart(
        name=name,
        title=title,
        subtitle=subtitle.format(kind),
        description=description,
        item_kind=kind,
        names=columns.names,
        series=series,
        limits=axis.limits,
        bands=axis.bands,
        y_ticks=axis.ticks,
        x_ticks=build_index_ticks(len(columns.names)),
        marker=_find_marker(
            columns, findings, _VALUE_MARKERS if name == "values" else _GRADIENT_MARKERS
        ),
    )


class _LogAxis:
    """A y axis that covers every one of `readings`.

    Attributes:
        limits: The bottom and top positions.
        bands: The bottom and top of each band.
        ticks: The position and label of each tick, from the top.
    """

    def __init__(self, readings: Collection[Reading]) -> None:
        exponents = [math.log10(item.value) for item in readings if item.state == "finite"]
        smallest = min(exponents, default=0.0)
        largest = max(exponents, default=0.0)
        padding = max(0.0, _MIN_DECADE_COUNT - 1 - (largest - smallest)) / 2
        low = math.floor(smallest - padding)
        high = math.ceil(largest + padding)
        step = round(max(1, find_tick_step(high - low, _MAX_Y_INTERVAL_COUNT)))
        tick_exponents = range(math.ceil(low / step) * step, high + 1, step) if exponents else ()
        self.ticks: list[tuple[float, str]] = [
            (exponent, format_power_of_ten(exponent)) for exponent in tick_exponents
        ]

        states = {reading.state for reading in readings}
        pitch = _BAND_PITCH * (high - low)
        lower_states = [state for state in ("zero", "absent") if state in states]
        self._band_centers: dict[str, float] = {
            state: low - (rank + 1) * pitch for rank, state in enumerate(lower_states)
        }
        if "non_finite" in states:
            self._band_centers["non_finite"] = high + pitch
        half_height = _BAND_HALF_HEIGHT * (high - low)
        self.bands = [
            (center - half_height, center + half_height) for center in self._band_centers.values()
        ]
        self.ticks += [(center, STATE_TEXTS[state]) for state, center in self._band_centers.items()]
        self.ticks.sort(reverse=True)
        ends = [low, high, *(end for band in self.bands for end in band)]
        self.limits = (min(ends), max(ends))

    def get_position(self, reading: Reading) -> float | None:
        """Return the y position of `reading`, or None if it was not measured."""
        if reading.state == "finite":
            return round(math.log10(reading.value), 3)
        return self._band_centers.get(reading.state)


def build_index_ticks(count: int) -> list[tuple[int, str]]:
    """Return the index and label of round ticks for `count` columns. Labels are ordinals."""
    step = round(max(1, find_tick_step(count, _MAX_X_INTERVAL_COUNT)))
    # A long label at the very end of the axis would be cut off.
    last_ordinal = count - count // _END_MARGIN_DIVISOR
    ordinals = sorted({1, *range(step, last_ordinal + 1, step)})
    # The suffix tells a position from a name, which is a number too in an `nn.Sequential`.
    return [(n - 1, f"{n:,}{_ORDINAL_SUFFIXES.get(n, 'th')}") for n in ordinals]


def _find_marker(
    columns: _Columns, findings: Sequence[Finding], labels: dict[str, str]
) -> DepthMarker | None:
    """Return the column of the first fault or warning that has a label in `labels`."""
    indices = {name: index for index, name in enumerate(columns.names)}
    readings = next(iter(columns.readings.values()))
    for finding in findings:
        if finding.kind not in labels or finding.level not in ("fault", "warning"):
            continue
        affected = finding.parameters if columns.item_kind == "parameter" else finding.sites
        for name in (finding.location, *affected):
            index = indices.get(name)
            if index is None:
                continue
            # A NaN may be in the gradients and not in the values.
            if finding.kind != "non_finite" or readings[index].state == "non_finite":
                return DepthMarker(index, f"{labels[finding.kind]}: {columns.item_kind} {name}")
    return None
