"""The frame of a history: its timeline, and the report at one step."""

import math
from collections.abc import Sequence
from itertools import pairwise

from msgspec import Struct

from bendlab.lab.formatting.numbers import format_number
from bendlab.lab.model.history import Observation
from bendlab.lab.rendering.history.heatmaps import StepHeatmap, build_heatmaps
from bendlab.lab.rendering.report.frame import ReportOverview, ReportSite
from bendlab.lab.reports.depth_charts import find_tick_step, format_power_of_ten
from bendlab.lab.reports.findings import Level
from bendlab.lab.reports.history.dating import find_onsets
from bendlab.lab.reports.history.text import format_history_summary, format_history_verdict

_STEP_INTERVAL_COUNT = 5
_LOSS_INTERVAL_COUNT = 3
_MIN_LOG_RATIO = 100
"""The loss has a log axis if its largest value is this many times its smallest."""
_LOSS_MARGIN = 0.08
_MIN_RELATIVE_LOSS_RANGE = 0.01


class OnsetMark(Struct, frozen=True):
    """A step at which findings began.

    Attributes:
        index: The position of its observation.
        level: The most severe level among them.
        titles: Their titles, the most severe first. One of another level ends with that level.
    """

    index: int
    level: Level
    titles: list[str]


class StepLosses(Struct, frozen=True):
    """The loss at each observation.

    Attributes:
        heights: Fractions of the chart's height; None where the loss is unknown or not finite.
        texts: The values as text.
        non_finite_indices: The observations whose loss is NaN or infinite.
        ticks: Pairs of a height and its label.
        is_logarithmic: Whether the axis is.
    """

    heights: list[float | None]
    texts: list[str]
    non_finite_indices: list[int]
    ticks: list[tuple[float, str]]
    is_logarithmic: bool


class Timeline(Struct, frozen=True, kw_only=True):
    """The charts against steps. A position is a fraction of their shared, linear step axis.

    Attributes:
        model: The model's name.
        summary: The numbers of steps and observations, as text.
        verdict: The conclusion about the whole run, without a final period.
        steps: The step of each observation.
        positions: The position of each observation.
        edges: The boundaries of their columns, halfway between them: one more than `steps`.
        ticks: Pairs of a position and its label.
        marks: The steps at which findings began, in order.
        loss: The loss, if any observation has one.
        heatmaps: The heatmaps that have a value.
    """

    model: str
    summary: str
    verdict: str
    steps: list[int]
    positions: list[float]
    edges: list[float]
    ticks: list[tuple[float, str]]
    marks: list[OnsetMark]
    loss: StepLosses | None
    heatmaps: list[StepHeatmap]


class HistoryFrame(Struct, frozen=True):
    """All that a page needs to draw a history. Without observations, each part is None or empty.

    Attributes:
        timeline: The charts against steps.
        index: The position of the selected observation.
        site_names: The names of its sites.
        overview: Its report.
        site: The selected site of that report.
    """

    timeline: Timeline | None = None
    index: int = 0
    site_names: list[str] = []
    overview: ReportOverview | None = None
    site: ReportSite | None = None


def build_timeline(observations: Sequence[Observation]) -> Timeline:
    """Build the charts of `observations`, of which there is at least one."""
    steps = [observation.step for observation in observations]
    # The outer columns are as wide on their outer side as on their inner side.
    low = steps[0] - ((steps[1] - steps[0]) / 2 if len(steps) > 1 else 0.5)
    high = steps[-1] + ((steps[-1] - steps[-2]) / 2 if len(steps) > 1 else 0.5)
    positions = [(step - low) / (high - low) for step in steps]
    interval = max(1, round(find_tick_step(high - low, _STEP_INTERVAL_COUNT)))
    tick_steps = range(-(-steps[0] // interval) * interval, steps[-1] + 1, interval)
    return Timeline(
        model=observations[-1].report.model,
        summary=format_history_summary(observations),
        verdict=format_history_verdict(observations),
        steps=steps,
        positions=positions,
        edges=[0.0, *((left + right) / 2 for left, right in pairwise(positions)), 1.0],
        ticks=[((step - low) / (high - low), f"{step:,}") for step in tick_steps or steps[:1]],
        marks=_build_marks(observations, steps),
        loss=_build_loss_curve(observations),
        heatmaps=build_heatmaps(observations),
    )


def _build_marks(observations: Sequence[Observation], steps: list[int]) -> list[OnsetMark]:
    marks: dict[int, OnsetMark] = {}
    for onset in find_onsets(observations):
        mark = marks.setdefault(onset.step, OnsetMark(steps.index(onset.step), onset.level, []))
        suffix = "" if onset.level == mark.level else f" ({onset.level})"
        mark.titles.append(onset.title + suffix)
    return list(marks.values())


def _build_loss_curve(observations: Sequence[Observation]) -> StepLosses | None:
    reports = [observation.report for observation in observations]
    non_finite_indices = [
        index
        for index, report in enumerate(reports)
        if report.loss_statistics and not report.loss_statistics.is_finite
    ]
    losses = {
        index: report.loss
        for index, report in enumerate(reports)
        if report.loss is not None and math.isfinite(report.loss)
    }
    if not losses and not non_finite_indices:
        return None
    texts = [format_number(losses[i], 4) if i in losses else "–" for i in range(len(reports))]
    for index in non_finite_indices:
        texts[index] = "NaN or infinite"
    smallest = min(losses.values(), default=0.0)
    largest = max(losses.values(), default=1.0)
    is_logarithmic = smallest > 0 and largest >= _MIN_LOG_RATIO * smallest
    if is_logarithmic:
        losses = {index: math.log10(loss) for index, loss in losses.items()}
        smallest = math.log10(smallest)
        largest = math.log10(largest)
    # Halves keep the difference finite for any two floats.
    center = smallest / 2 + largest / 2
    radius = max(largest / 2 - smallest / 2, _MIN_RELATIVE_LOSS_RANGE * abs(center)) or 1.0

    def to_height(value: float) -> float:
        return 0.5 + (0.5 - _LOSS_MARGIN) * ((value - center) / radius)

    interval = find_tick_step(radius / _LOSS_INTERVAL_COUNT * 2, 1)
    if is_logarithmic:
        interval = max(1, round(interval))
    nearest = round(center / interval)
    multiples = range(nearest - _LOSS_INTERVAL_COUNT, nearest + _LOSS_INTERVAL_COUNT + 1)
    ticks = [
        (to_height(value), _format_loss_tick(value, is_logarithmic))
        for value in (multiple * interval for multiple in multiples)
        if losses and 0 <= to_height(value) <= 1
    ]
    heights = [to_height(losses[i]) if i in losses else None for i in range(len(reports))]
    return StepLosses(heights, texts, non_finite_indices, ticks, is_logarithmic)


def _format_loss_tick(value: float, is_logarithmic: bool) -> str:
    return format_power_of_ten(round(value)) if is_logarithmic else format_number(value, 4)
