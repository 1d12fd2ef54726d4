"""The numbers that lessons on training can quote and check."""

import math
from collections.abc import Callable

from bendlab.engine.rounding import round_percent, round_significant
from bendlab.engine.tasks import Task
from bendlab.engine.units import get_unit_layers
from bendlab.lab.state.session_state import SessionState
from bendlab.lab.views.base import Metric
from bendlab.lab.views.train.comparison import (
    MAX_VARIANTS,
    VariantSummary,
    get_comparison,
    get_comparison_results,
    run_comparison,
)
from bendlab.lab.views.train.controller import get_controller
from bendlab.lab.views.train.loss_history import Score
from bendlab.lab.views.train.snapshot import compute_snapshot_score


def _make_score_metric(get_value: Callable[[Score, SessionState], float | None]) -> Metric:
    """Create a metric of the network shown. It is NaN until the run has followed an edit."""

    def compute_metric(state: SessionState) -> Task[float]:
        controller = get_controller(state)
        if not controller.is_synchronized(state.scene):
            return math.nan
        score = yield from compute_snapshot_score(state, controller.take_snapshot(state))
        value = get_value(score, state)
        return math.nan if value is None else value

    return compute_metric


def _to_percent(fraction: float | None) -> float | None:
    return None if fraction is None else round_percent(fraction)


def _make_variant_metric(index: int, get_value: Callable[[VariantSummary], float | None]) -> Metric:
    """Create a metric of the race's variant at `index`. A diverged loss is infinite."""

    def compute_metric(state: SessionState) -> Task[float]:
        if index >= len(get_comparison(state).variants):
            return math.nan
        yield from run_comparison(state)
        value = get_value(get_comparison_results(state).variants[index])
        if value is None:
            return math.inf
        return round_significant(value, 2) if value < 1 else value

    return compute_metric


_VARIANT_GETTERS: dict[str, Callable[[VariantSummary], float | None]] = {
    "loss": lambda variant: variant.median_loss,
    "worst": lambda variant: variant.worst_loss,
    "silent": lambda variant: sum(variant.silent_counts) / len(variant.silent_counts),
    "diverged": lambda variant: variant.final_losses.count(None),
    "parameters": lambda variant: variant.parameter_count,
}

METRICS: dict[str, Metric] = {
    "epoch": _make_score_metric(lambda _, state: state.scene.epoch),
    "loss": _make_score_metric(lambda score, _: score.loss),
    "test_loss": _make_score_metric(lambda score, _: score.test_loss),
    "accuracy": _make_score_metric(lambda score, _: _to_percent(score.accuracy)),
    "test_accuracy": _make_score_metric(lambda score, _: _to_percent(score.test_accuracy)),
    "silent_units": _make_score_metric(lambda score, _: score.silent_count),
    "learning_rate": lambda state: state.scene.training.learning_rate,
    "units": lambda state: sum(layer.outputs for layer in get_unit_layers(state.scene.network)),
    "hidden_layers": lambda state: len(get_unit_layers(state.scene.network)),
    "parameters": lambda state: state.scene.network.parameter_count,
    **{
        f"race_{index + 1}_{name}": _make_variant_metric(index, get_value)
        for index in range(MAX_VARIANTS)
        for name, get_value in _VARIANT_GETTERS.items()
    },
}
