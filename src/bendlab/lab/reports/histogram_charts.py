"""A site's histograms, laid out for the page and for terminals."""

import math
from typing import Literal

from msgspec import Struct

from bendlab.lab.formatting.numbers import format_number, format_percent
from bendlab.lab.model.measurements import Histogram
from bendlab.lab.model.report import Site
from bendlab.lab.reports.depth_charts import find_tick_step, format_power_of_ten

_MAX_X_INTERVAL_COUNT = 5
_MAX_Y_INTERVAL_COUNT = 3
_MAX_TICK_CHARACTERS = 26
"""The characters of tick labels that fit under a narrow chart."""
_HEIGHT_STEP_COUNT = 100
"""Heights are rounded up to this many steps, so that a bin with one value stays visible."""
_POSITION_DECIMALS = 3


class HistogramChart(Struct, frozen=True, kw_only=True):
    """A histogram. Positions are fractions of the plot area, from its bottom left.

    Attributes:
        name: Identifies the quantity.
        title: The heading.
        subtitle: The definition of the quantity.
        edges: The position of each bin edge. Empty if no value is in a bin.
        heights: The height of each bar.
        x_ticks: The position and label of each tick of the x axis.
        y_ticks: The same for the y axis, which is the fraction of the sampled values.
        notes: The fractions of the values that are in no bin.
        empty_text: Why there are no bars; empty if there are some.
    """

    name: Literal["inputs", "gradients"]
    title: str
    subtitle: str
    edges: list[float] = []
    heights: list[float] = []
    x_ticks: list[tuple[float, str]] = []
    y_ticks: list[tuple[float, str]] = []
    notes: list[str] = []
    empty_text: str = ""


def build_histogram_charts(site: Site) -> list[HistogramChart]:
    """Return the histograms of `site`'s pre-activations and gradients, where they were measured."""
    charts = []
    if site.input_histogram:
        charts.append(_build_chart("inputs", site.input_histogram))
    if site.gradient_histogram or site.gradient_state == "absent":
        charts.append(_build_chart("gradients", site.gradient_histogram))
    return charts


def count_sampled_values(histogram: Histogram) -> int:
    """Return the number of values in `histogram`, with those that are in no bin."""
    return sum(histogram.counts) + histogram.zero_count + histogram.non_finite_count


def _build_chart(
    name: Literal["inputs", "gradients"], histogram: Histogram | None
) -> HistogramChart:
    is_logarithmic = name == "gradients"
    title = "Gradient sizes" if is_logarithmic else "Pre-activations"
    subtitle = "|∂L/∂z|, on a log axis" if is_logarithmic else "z, the site's input"
    if histogram is None:
        text = "No gradient reaches this site"
        return HistogramChart(name=name, title=title, subtitle=subtitle, empty_text=text)
    total = count_sampled_values(histogram)
    notes = [
        f"{format_percent(count / total)} are {state}"
        for count, state in (
            (histogram.zero_count, "exactly zero"),
            (histogram.non_finite_count, "NaN or infinite"),
        )
        if count
    ]
    max_count = max(histogram.counts, default=0)
    if not max_count:
        text = ", and ".join(notes) or "No value was sampled"
        return HistogramChart(name=name, title=title, subtitle=subtitle, empty_text=text)

    # Halved, because the difference of two finite edges may overflow.
    half_span = histogram.edges[-1] / 2 - histogram.edges[0] / 2 or math.ulp(0)

    def get_position(value: float) -> float:
        return round((value / 2 - histogram.edges[0] / 2) / half_span, _POSITION_DECIMALS)

    peak = max_count / total
    y_step = find_tick_step(peak, _MAX_Y_INTERVAL_COUNT)
    fractions = [index * y_step for index in range(math.floor(peak / y_step) + 1)]
    return HistogramChart(
        name=name,
        title=title,
        subtitle=subtitle,
        edges=[get_position(edge) for edge in histogram.edges],
        heights=[
            math.ceil(_HEIGHT_STEP_COUNT * count / max_count) / _HEIGHT_STEP_COUNT
            for count in histogram.counts
        ],
        x_ticks=[
            (get_position(value), label)
            for value, label in _build_x_ticks(histogram, half_span, is_logarithmic)
        ],
        y_ticks=[
            (round(fraction / peak, _POSITION_DECIMALS), f"{100 * fraction:.3g}%")
            for fraction in fractions
        ],
        notes=notes,
    )


def _build_x_ticks(
    histogram: Histogram, half_span: float, is_logarithmic: bool
) -> list[tuple[float, str]]:
    """Return the value and label of round ticks, thinned until their labels fit."""
    low = histogram.edges[0]
    high = histogram.edges[-1]
    step = find_tick_step(max(half_span / _MAX_X_INTERVAL_COUNT * 2, 1e-300), 1)
    # Ticks that are close together far from 0 need more digits to differ.
    digits = min(15, 2 + math.ceil(math.log10(max(abs(low), abs(high), step) / step)))
    ticks: dict[int, tuple[float, str]] = {}
    for multiple in range(math.ceil(low / step), math.floor(high / step) + 1):
        value = multiple * step
        if not is_logarithmic:
            label = format_number(value, digits)
        elif step >= 1:
            label = format_power_of_ten(round(value))
        else:
            label = format_number(10.0 ** min(value, 308), 2)
        ticks[multiple] = (value, label)
    max_length = max((len(label) for _, label in ticks.values()), default=1)
    stride = min(max(1, len(ticks)), math.ceil(len(ticks) * max_length / _MAX_TICK_CHARACTERS))
    return [tick for multiple, tick in ticks.items() if multiple % stride == 0]
