"""Benchmarks of activations and matrix products on the machine that runs the lab."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from msgspec import Struct

from bendlab.engine.deadline import Deadline
from bendlab.engine.formulas.formula import compile_activation
from bendlab.engine.formulas.registry import ACTIVATIONS
from bendlab.engine.tasks import Task
from bendlab.lab.state.jobs import Job, get_or_start_job
from bendlab.lab.state.session_state import SessionState
from bendlab.lab.state.time_budgets import MIN_TIMING_SECONDS

MATRIX_SIZE = 128
TIMED_ACTIVATIONS = tuple(name for name in ACTIVATIONS if name != "linear")

_ELEMENT_COUNT = 16_384
_ROUND_COUNT = 7


class Timings(Struct, frozen=True):
    """The minimum time, over several rounds, of the lab's NumPy code in float64.

    Attributes:
        activation_ns: Nanoseconds per element, by activation name.
        dense_us: Microseconds for a product of two square matrices of `MATRIX_SIZE` rows.
        sparse_us: The same, after a ReLU has set half of one matrix to zero.
    """

    activation_ns: dict[str, float]
    dense_us: float
    sparse_us: float


def get_timings_job(state: SessionState) -> Job[Timings]:
    """Return the job that measures the timings, which runs once per session."""
    return get_or_start_job(state, "timings", (), _measure_timings)


def _measure_timings() -> Task[Timings]:
    rng = np.random.default_rng(0)
    z = rng.normal(size=_ELEMENT_COUNT)
    weight, x = rng.normal(size=(2, MATRIX_SIZE, MATRIX_SIZE))
    benchmarks: dict[str, Callable[[], object]] = {
        name: partial(compile_activation(name), z) for name in TIMED_ACTIVATIONS
    }
    benchmarks["dense"] = partial(np.matmul, weight, x)
    benchmarks["sparse"] = partial(np.matmul, weight, np.maximum(x, 0))
    seconds = dict.fromkeys(benchmarks, math.inf)
    # The benchmarks are interleaved, so that a load spike cannot affect only one of them.
    for _ in range(_ROUND_COUNT):
        for name, benchmark in benchmarks.items():
            seconds[name] = min(seconds[name], _measure_mean_seconds(benchmark))
            yield
    return Timings(
        activation_ns={name: seconds[name] / _ELEMENT_COUNT * 1e9 for name in TIMED_ACTIVATIONS},
        dense_us=seconds["dense"] * 1e6,
        sparse_us=seconds["sparse"] * 1e6,
    )


def _measure_mean_seconds(function: Callable[[], object]) -> float:
    """Average over at least `MIN_TIMING_SECONDS`, because a browser's clock is coarse."""
    deadline = Deadline(MIN_TIMING_SECONDS)
    call_count = 0
    while call_count == 0 or not deadline.expired:
        function()
        call_count += 1
    return deadline.elapsed / call_count
