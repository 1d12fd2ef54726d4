"""Limits on the work that a scene's training settings can start without the user's input.

Estimates come from counts and not from a clock, so every machine refuses the same scenes.
"""

import math

from bendlab.engine.errors import InputError
from bendlab.engine.layers import Norm
from bendlab.engine.network import Network
from bendlab.lab.model.network_cost import (
    NUMPY_CALL_COST,
    SECONDS_PER_COST,
    estimate_call_cost,
    estimate_point_cost,
)
from bendlab.lab.model.prepared_dataset import PreparedDataset, get_prepared_dataset
from bendlab.lab.model.scene import Scene

MAX_TRAINING_SECONDS = 6.0
"""For a replay, or for the training or race that a figure waits for."""
MAX_UNATTENDED_WEIGHTS = 1_000_000
"""For a replay, a race or `training.until`. Training takes up to 500 bytes a weight."""

_UPDATE_COST = 200
"""The optimizer's work on one weight in one step."""
_LOSS_COST = 400
"""The loss, and the copying of data, for one output at one point."""
_NORM_CALL_COST = 15 * NUMPY_CALL_COST
_STEP_OVERHEAD = 5 * NUMPY_CALL_COST
_EPOCH_OVERHEAD = 60 * NUMPY_CALL_COST


def estimate_training_seconds(
    dataset: PreparedDataset, network: Network, batch_size: int, epoch_count: int
) -> float:
    """Estimate the CPU time of training, from operation counts.

    Args:
        dataset: The data, including its test rows.
        network: The network to train.
        batch_size: The number of rows in one optimizer step.
        epoch_count: The number of epochs.

    Returns:
        The approximate time in seconds, on one core.
    """
    row_count = len(dataset.points)
    train_count = row_count - int(dataset.test.sum())
    step_count = math.ceil(train_count / batch_size)
    norm_count = sum(isinstance(leaf, Norm) for leaf in network.iter_leaves())
    call_cost = estimate_call_cost(network) + norm_count * _NORM_CALL_COST
    point_cost = estimate_point_cost(network) + _LOSS_COST * network.outputs
    step_cost = call_cost + _UPDATE_COST * network.parameter_count + _STEP_OVERHEAD
    # Each training row has a forward and a backward pass, and every row is then evaluated.
    row_cost = (2 * train_count + row_count) * point_cost
    epoch_cost = step_count * step_cost + row_cost + 3 * call_cost + _EPOCH_OVERHEAD
    return epoch_count * epoch_cost * SECONDS_PER_COST


def require_training_budget(seconds: float, task_name: str, advice: str) -> None:
    """Check an estimated training time against `MAX_TRAINING_SECONDS`.

    Args:
        seconds: The estimate.
        task_name: The subject of the error message, such as "This race".
        advice: The last sentence of the error message.

    Raises:
        InputError: If `seconds` exceeds the limit.
    """
    if seconds > MAX_TRAINING_SECONDS:
        raise InputError(
            f"{task_name} would take about {math.ceil(seconds):,} s, and the limit is "
            f"{MAX_TRAINING_SECONDS:g} s. {advice}"
        )


def check_unattended_training(scene: Scene, is_live: bool) -> str:
    """Check the training that `scene.training.until` starts.

    Args:
        scene: A Train scene.
        is_live: Whether a page shows the training and can pause it. Other callers wait for its end.

    Returns:
        For a page, why the training must not start; otherwise an empty string.

    Raises:
        InputError: If `is_live` is false and the training exceeds a limit.
    """
    settings = scene.training
    epoch_count = settings.until - scene.epoch
    if epoch_count > 0 and scene.network.parameter_count > MAX_UNATTENDED_WEIGHTS:
        message = (
            f"training.until is limited to networks of {MAX_UNATTENDED_WEIGHTS:,} weights, and "
            f"this one has {scene.network.parameter_count:,}. Press Play to train it."
        )
        if is_live:
            return message
        raise InputError(message)
    if not is_live:
        dataset = get_prepared_dataset(scene)
        seconds = estimate_training_seconds(
            dataset, scene.network, settings.batch_size, epoch_count
        )
        advice = "Lower training.until, or train the scene in the lab and save it."
        require_training_budget(seconds, f"Training to epoch {settings.until:,}", advice)
    return ""
