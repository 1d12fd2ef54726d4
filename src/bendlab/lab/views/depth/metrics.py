"""The Depth view's metrics, which lessons can quote and check."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from msgspec.structs import replace

from bendlab.engine.errors import InputError
from bendlab.engine.jacobian_fields import sample_field
from bendlab.engine.kinks import snap_to_kinks
from bendlab.engine.numerics import ignore_float_errors
from bendlab.engine.rounding import round_percent
from bendlab.engine.tasks import Task
from bendlab.engine.units import LayerHealth, SignalProfile, get_unit_layers
from bendlab.engine.units.dead_units import find_dead_units
from bendlab.lab.model.network_cost import estimate_point_cost
from bendlab.lab.rendering.cost_model import get_region_limit
from bendlab.lab.rendering.unit_thumbnails import UnitRow
from bendlab.lab.state.jobs import Job, get_or_start_job
from bendlab.lab.state.session_state import SessionState
from bendlab.lab.views.base import Metric
from bendlab.lab.views.depth.analysis import MAX_PROOF_REGIONS, NetworkAnalysis
from bendlab.lab.views.depth.fields import get_selected_value, get_selected_weight
from bendlab.lab.views.depth.timings import (
    MATRIX_SIZE,
    TIMED_ACTIVATIONS,
    Timings,
    get_timings_job,
)

SEED_COUNT = 40
MAX_SEEDS_COST = 2e7
"""The cost of one point through every seed's stack, past which `born_dead_percent` is NaN."""

type _NetworkMetric = Callable[[NetworkAnalysis], float | Task[float]]


def _read_job[T](job: Job[T], read: Callable[[T], float]) -> Task[float]:
    """Finish `job`, and return the number that `read` takes from its result."""
    result = yield from job.resume()
    assert result is not None
    return read(result)


def _count_regions(analysis: NetworkAnalysis) -> Task[float]:
    return _read_job(analysis.get_region_search(), lambda result: result.overlay.count or math.nan)


def _count_verdicts(analysis: NetworkAnalysis, verdict: str) -> Task[float]:
    def count_units(layers: list[LayerHealth]) -> float:
        return sum(layer.verdicts.count(verdict) for layer in layers)

    return _read_job(analysis.get_health_job(), count_units)


def _read_last_layer(analysis: NetworkAnalysis, read: Callable[[UnitRow], float]) -> Task[float]:
    def get_statistic(rows: list[UnitRow]) -> float:
        return float(read(rows[-1])) if rows else math.nan

    return _read_job(analysis.get_unit_rows_job(), get_statistic)


def _measure_active_percent(analysis: NetworkAnalysis) -> Task[float]:
    layers = yield from analysis.get_health_job().resume()
    if not layers:
        return math.nan
    return round_percent(float(np.concatenate([layer.active for layer in layers]).mean()))


def _measure_signal(analysis: NetworkAnalysis, backward: bool) -> Task[float]:
    """Measure the magnitude of the output or, if `backward`, of the gradient at the input."""

    @ignore_float_errors
    def get_magnitude(profile: SignalProfile) -> float:
        exponent = profile.backward[0] if backward else profile.forward[-1]
        return float(10.0**exponent)

    return _read_job(analysis.get_signal_job(), get_magnitude)


@ignore_float_errors
def _count_active_units(analysis: NetworkAnalysis) -> float:
    return sum(int((~response.is_off()).sum()) for response in analysis.get_responses_at_v())


@ignore_float_errors
def _measure_one_sign_percent(analysis: NetworkAnalysis, use_sample: bool) -> float:
    """Measure the percentage of the last layer's units whose weight gradients share a sign.

    The loss's gradient is ±1 at random at each output. The weight gradients are for v alone or,
    if `use_sample`, summed over the sample.
    """
    network = analysis.network
    layers = get_unit_layers(network)
    if not layers or not layers[-1].is_dense:
        return math.nan
    x = analysis.sample if use_sample else np.array(analysis.state.scene.v)[:, None]
    y, linearization = network.linearize(x)
    output_gradient = np.random.default_rng(0).choice([-1.0, 1.0], y.shape)
    parameter_gradients = network.backward(linearization, output_gradient)[1]
    # Shape (units, inputs).
    weight_gradient = next(
        gradient.sum_over_points()
        for parameter, gradient in zip(network.parameters(), parameter_gradients, strict=True)
        if parameter is layers[-1].weight
    )
    has_positive = (weight_gradient > 0).any(axis=1)
    has_negative = (weight_gradient < 0).any(axis=1)
    one_sign_count = (has_positive ^ has_negative).sum()
    nonzero_count = (has_positive | has_negative).sum()
    return round_percent(float(one_sign_count / nonzero_count))


def _measure_gradient(analysis: NetworkAnalysis) -> float:
    v = analysis.state.scene.v
    network = snap_to_kinks(analysis.network, v).network
    return float(sample_field(network, np.array(v)[:, None], "gradient").values[0])


def _cache_metric(measure: Callable[[NetworkAnalysis], float]) -> _NetworkMetric:
    """Cache the value of `measure`, because a session reads each metric for every reply."""

    def get_value(analysis: NetworkAnalysis) -> float:
        dependencies = (analysis.network, analysis.window, analysis.state.scene.v)
        return analysis.state.cache.get_or_compute(
            (measure, analysis.is_rival), dependencies, lambda: measure(analysis)
        )

    return get_value


def _measure_born_dead_percent(analysis: NetworkAnalysis) -> float | Task[float]:
    """Measure the percentage of `SEED_COUNT` seeds whose whole last layer is proved dead."""
    if SEED_COUNT * estimate_point_cost(analysis.network) > MAX_SEEDS_COST:
        return math.nan

    def compute_percent() -> Task[float]:
        dead_count = 0
        for seed in range(SEED_COUNT):
            network = replace(analysis.config, seed=seed).build_network()
            candidates = [np.zeros(layer.outputs, bool) for layer in get_unit_layers(network)]
            if candidates:
                candidates[-1][:] = True
                limit = get_region_limit(network, MAX_PROOF_REGIONS, search_count=SEED_COUNT)
                dead = yield from find_dead_units(network, candidates, analysis.window, limit, None)
                dead_count += bool(dead[-1].all())
            yield
        return 100 * dead_count / SEED_COUNT

    key = ("dead at initialization", analysis.is_rival)
    dependencies = (replace(analysis.config, seed=0), analysis.window)
    return _read_job(get_or_start_job(analysis.state, key, dependencies, compute_percent), float)


_NETWORK_METRICS: dict[str, _NetworkMetric] = {
    "layers": lambda analysis: len(get_unit_layers(analysis.network)),
    "units": lambda analysis: sum(layer.outputs for layer in get_unit_layers(analysis.network)),
    "gain": lambda analysis: analysis.config.gain,
    "regions": _count_regions,
    "gradient": _cache_metric(_measure_gradient),
    "firing": _count_active_units,
    "dead_units": partial(_count_verdicts, verdict="dead"),
    "silent_units": partial(_count_verdicts, verdict="silent"),
    "saturated_units": partial(_count_verdicts, verdict="saturated"),
    "active_percent": _measure_active_percent,
    "last_mean": partial(_read_last_layer, read=lambda row: row.mean),
    "last_spread": partial(_read_last_layer, read=lambda row: row.std),
    "forward_size": partial(_measure_signal, backward=False),
    "backward_size": partial(_measure_signal, backward=True),
    "one_sign_percent": _cache_metric(partial(_measure_one_sign_percent, use_sample=False)),
    "batch_one_sign_percent": _cache_metric(partial(_measure_one_sign_percent, use_sample=True)),
    "born_dead_percent": _measure_born_dead_percent,
}


def _measure_stack(measure: _NetworkMetric, state: SessionState) -> float | Task[float]:
    return measure(NetworkAnalysis(state))


def _measure_rival(measure: _NetworkMetric, state: SessionState) -> float | Task[float]:
    if state.scene.depth.rival is None:
        raise InputError("There is no second network; set compare = true.")
    return measure(NetworkAnalysis(state, state.scene.depth.rival))


@ignore_float_errors
def evaluate_selected_unit(state: SessionState) -> tuple[float, float, float]:
    """Evaluate the selected unit of the scene's network at v.

    Args:
        state: The session state.

    Returns:
        The unit's z, φ(z) and φ′(z).

    Raises:
        InputError: If the network has no units.
    """
    selection = get_selected_weight(state.scene)
    if selection is None:
        raise InputError("This network has no units.")
    layer, index = selection
    z = NetworkAnalysis(state).get_responses_at_v()[index.layer].z[index.unit]
    value, derivative = layer.formula.linearize(z)
    return float(z[0]), float(value[0]), float(derivative[0])


def _create_timing_metric(read: Callable[[Timings], float]) -> Metric:
    return lambda state: _read_job(get_timings_job(state), read)


def _create_activation_metric(name: str) -> Metric:
    return _create_timing_metric(lambda timings: float(f"{timings.activation_ns[name]:.2g}"))


METRICS: dict[str, Metric] = {
    **{name: partial(_measure_stack, measure) for name, measure in _NETWORK_METRICS.items()},
    **{
        f"rival_{name}": partial(_measure_rival, measure)
        for name, measure in _NETWORK_METRICS.items()
    },
    "unit_z": lambda state: evaluate_selected_unit(state)[0],
    "unit_y": lambda state: evaluate_selected_unit(state)[1],
    "unit_slope": lambda state: evaluate_selected_unit(state)[2],
    **{f"{name}_ns": _create_activation_metric(name) for name in TIMED_ACTIVATIONS},
    "unit_bias": lambda state: get_selected_value(state.scene, is_bias=True) or 0.0,
    "product_ns": _create_timing_metric(
        lambda timings: round(timings.dense_us * 1e3 / MATRIX_SIZE**2, 1)
    ),
    "dense_us": _create_timing_metric(lambda timings: round(timings.dense_us, 1)),
    "sparse_us": _create_timing_metric(lambda timings: round(timings.sparse_us, 1)),
}
