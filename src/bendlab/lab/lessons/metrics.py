"""Evaluation of the metrics that a lesson quotes and checks."""

import math
from collections.abc import Generator

from bendlab.engine.deadline import Deadline
from bendlab.engine.errors import InputError, format_value
from bendlab.engine.tasks import Task
from bendlab.lab.model.scene import Scene
from bendlab.lab.state.session_state import SessionState
from bendlab.lab.views.base import Metric
from bendlab.lab.views.registry import get_view, require_affordable_scene


def get_metric(scene: Scene, name: str) -> Metric:
    """Return the metric `name` of the view that `scene` shows.

    Raises:
        InputError: If the view has no such metric. Its message uses the manual's term, "measure".
    """
    metrics = get_view(scene.view).metrics
    if name not in metrics:
        raise InputError(
            f"There is no measure {format_value(name)} here; there are {', '.join(metrics)}."
        )
    return metrics[name]


def compute_metric(state: SessionState, name: str) -> Task[float]:
    """Compute the metric `name` of the current view, in slices if it is slow.

    Args:
        state: The state to evaluate the metric on.
        name: The metric's name.

    Returns:
        The metric's value, or NaN if it is undefined.

    Raises:
        InputError: If the view has no such metric, or it does not apply to the scene.
    """
    metric = get_metric(state.scene, name)
    require_affordable_scene(state.scene)
    value = metric(state)
    if isinstance(value, Generator):
        return float((yield from value))
    return float(value)


class MetricEvaluator:
    """Runs the metric tasks of one lesson card within a shared deadline.

    Args:
        state: The state to measure.
        deadline: When to stop waiting for slow metrics.

    Attributes:
        has_pending_tasks: Whether a metric was unfinished, so that a later card will differ.
    """

    def __init__(self, state: SessionState, deadline: Deadline) -> None:
        self.has_pending_tasks = False
        self._state = state
        self._deadline = deadline
        self._values: dict[str, float] = {}

    def evaluate(self, name: str) -> float:
        """Return the metric `name`, or NaN if it is unfinished or does not apply to the scene."""
        if name not in self._values:
            self._values[name] = self._run_task(compute_metric(self._state, name))
        return self._values[name]

    def _run_task(self, task: Task[float]) -> float:
        try:
            next(task)
            while not self._deadline.expired:
                next(task)
        except StopIteration as stop:
            return float(stop.value)
        except InputError:
            return math.nan
        self.has_pending_tasks = True
        return math.nan
