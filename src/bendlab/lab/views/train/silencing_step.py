"""The optimizer step that silenced a unit, and its effect on that unit."""

from itertools import islice
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from bendlab.engine.network import Network
from bendlab.engine.numerics import ignore_float_errors_in_task, iter_blocks
from bendlab.engine.tasks import Task
from bendlab.engine.training.checkpoints import SilenceEvent
from bendlab.engine.training.run import OptimizerStep
from bendlab.engine.types import Array
from bendlab.engine.units import iter_responses
from bendlab.lab.model.prepared_dataset import PreparedDataset
from bendlab.lab.model.scene import Point
from bendlab.lab.views.train.loss_history import SilenceMarker, finite_or_none

MAX_HIGHLIGHTED_POINTS = 200


class SilencingStep(NamedTuple):
    """A silence event and the step that caused it.

    Attributes:
        silence: The event.
        step: None if the unit was silent initially or after an edit, or if `has_weights` is false.
        has_weights: Whether the run can rewind to the epoch of `silence`.
    """

    silence: SilenceEvent
    step: OptimizerStep | None
    has_weights: bool = True


class SilenceCause(Struct, frozen=True):
    """A `SilencingStep`, as the page describes it.

    Attributes:
        marker: The silence event.
        step_number: The step's 1-based position in its epoch; None if there is no step.
        batch_points: Up to `MAX_HIGHLIGHTED_POINTS` points of the step's batch.
        active_count: The number of training points at which the unit was on before the step.
        max_preactivations: The unit's maximum z on the training data, before and after the step.
        has_weights: Whether the run can rewind to the marker's epoch.
    """

    marker: SilenceMarker
    step_number: int | None = None
    batch_points: list[Point] = []
    active_count: int = 0
    max_preactivations: tuple[float | None, float | None] = (None, None)
    has_weights: bool = True


def compute_silence_cause(
    silencing_step: SilencingStep, dataset: PreparedDataset
) -> Task[SilenceCause]:
    """Measure a unit before and after the step that silenced it.

    Args:
        silencing_step: The event and its step.
        dataset: The data of the run.

    Returns:
        A task that returns the measurements. Without a step, they have their default values.
    """
    silence, step, has_weights = silencing_step
    marker = SilenceMarker(*silence)
    if step is None:
        return SilenceCause(marker, has_weights=has_weights)
    points = dataset.points[~dataset.test]
    active_count, max_before = yield from ignore_float_errors_in_task(
        _measure_unit(step.before, silence, points)
    )
    _, max_after = yield from ignore_float_errors_in_task(
        _measure_unit(step.after, silence, points)
    )
    return SilenceCause(
        marker=marker,
        step_number=step.number,
        batch_points=points[step.rows[:MAX_HIGHLIGHTED_POINTS]].tolist(),
        active_count=active_count,
        max_preactivations=(finite_or_none(max_before), finite_or_none(max_after)),
    )


def _measure_unit(
    network: Network, silence: SilenceEvent, points: Array
) -> Task[tuple[int, float]]:
    """Return the number of `points` (N, 2) at which the unit is on, and its maximum z."""
    active_count = 0
    max_preactivation = -np.inf
    for block in iter_blocks(len(points), network.max_width):
        responses = iter_responses(network, points[block].T)
        response = next(islice(responses, silence.layer, None))
        active_count += int((~response.is_off()[silence.unit]).sum())
        max_preactivation = max(max_preactivation, float(response.z[silence.unit].max()))
        yield
    return active_count, max_preactivation
