"""Locating the step of an epoch at which a run diverged or a unit became silent."""

import math
from collections.abc import Callable

import numpy as np

from bendlab.engine.tasks import Task
from bendlab.engine.training.checkpoints import Checkpoint
from bendlab.engine.training.evaluation import Evaluation, evaluate_layers
from bendlab.engine.training.gradient_descent import GradientDescent
from bendlab.engine.training.hyperparameters import Hyperparameters
from bendlab.engine.types import Array

_MAX_STANDARDIZED_WEIGHT = 1e200
"""Leaves room to convert the weights to the data's units without overflow."""


def assess_state(descent: GradientDescent) -> Task[Evaluation]:
    """Evaluate the current weights of `descent`. If they overflow, the loss is infinite."""
    # Saturated units can give a finite loss for infinite weights, so check the weights as well.
    max_weight = _MAX_STANDARDIZED_WEIGHT if descent.data.scaling else math.inf
    if not np.abs(descent.state[: descent.parameter_count]).max() < max_weight:
        return Evaluation(math.inf, math.inf, frozenset())
    return (yield from evaluate_layers(descent.data, descent.current_chain))


def has_diverged(assessment: Evaluation) -> bool:
    """Return whether the training loss is infinite or NaN."""
    return not math.isfinite(assessment.loss)


def bisect_epoch(
    descent: GradientDescent, start: Checkpoint, has_failed: Callable[[Evaluation], bool]
) -> Task[tuple[int, Array]]:
    """Find a step at which a condition becomes true.

    Args:
        descent: Replays the steps. Its state is overwritten.
        start: The checkpoint before the epoch.
        has_failed: The condition, which is false at `start` and true at the end of the epoch.

    Returns:
        A task that returns the step's index and the state just before that step.
    """
    low = 0
    high = descent.steps_per_epoch
    state = start.state
    while high - low > 1:
        middle = (low + high) // 2
        descent.state[:] = state
        yield from descent.run_steps(start.epoch, low, middle)
        assessment = yield from assess_state(descent)
        if has_failed(assessment):
            high = middle
        else:
            low = middle
            state = descent.state.copy()
    return low, state


def describe_divergence(epoch: int, step: int, settings: Hyperparameters) -> str:
    """Report divergence at `step` of `epoch`, both counted from 1, and suggest new settings."""
    rate = settings.learning_rate
    advice = f"Try a learning rate of {rate / 10:.2g}, a larger batch, or data of a smaller scale."
    if rate * settings.l2 > 2 and settings.optimizer != "adam":
        advice = (
            f"With L2 of {settings.l2:g} at rate {rate:g}, each step overshoots zero and leaves "
            "the weights larger. Keep rate × L2 below 1."
        )
    return (
        f"Training diverged: the loss stopped being finite at step {step:,} of epoch {epoch:,}. "
        f"The run stopped at the last weights with a finite loss. {advice}"
    )
