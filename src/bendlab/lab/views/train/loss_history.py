"""A run's loss curves, scores and silent units, reduced to the size that a frame can carry."""

import math

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from bendlab.engine.network import Network
from bendlab.engine.numerics import ignore_float_errors_in_task, iter_blocks
from bendlab.engine.tasks import Task
from bendlab.engine.training import Run
from bendlab.engine.training.checkpoints import SilenceEvent
from bendlab.engine.training.evaluation import Evaluation, evaluate_layers
from bendlab.engine.training.losses import predict_classes
from bendlab.engine.types import Array, Mask
from bendlab.lab.model.prepared_dataset import PreparedDataset
from bendlab.lab.model.training_history import MAX_SILENCES

MAX_CURVE_POINTS = 400
MAX_LISTED_SILENT_UNITS = 2_000

_MIN_PLOTTED_LOSS = 1e-30
"""Keeps the logarithm of a zero loss finite."""
_EXPLOSION_FACTOR = 1e6


class LossCurve(Struct, frozen=True, eq=False):
    """A downsampled loss curve.

    Attributes:
        epochs: (N,). The epochs, in increasing order.
        log_losses: (N,). log₁₀ of the loss at each of them.
    """

    epochs: NDArray[np.uint32]
    log_losses: NDArray[np.float32]


class SilenceMarker(Struct, frozen=True):
    """A `SilenceEvent`, as the timeline shows it.

    Attributes:
        layer: The index among the layers with an activation.
        unit: The unit's index in that layer.
        epoch: The first epoch at which the unit was silent.
        until: The first epoch at which it was active again; None if it still is silent.
    """

    layer: int
    unit: int
    epoch: int
    until: int | None


class LossHistory(Struct, frozen=True, eq=False):
    """The curves and markers of a whole run, whichever epoch the scene shows.

    Attributes:
        first_epoch: The first epoch with a known loss.
        last_epoch: The last epoch of the run.
        train: The training loss.
        test: The test loss, if there are test rows.
        earlier: The training loss of the run that this one branched from or replaced.
        markers: The longest silence events, in order of their first epoch.
        rewind_range: The first and last epoch whose weights are available.
    """

    first_epoch: int
    last_epoch: int
    train: LossCurve
    test: LossCurve | None
    earlier: LossCurve | None
    markers: list[SilenceMarker]
    rewind_range: tuple[int, int]


class Score(Struct, frozen=True):
    """The metrics of one network. A value is None if it does not apply or is not finite.

    Attributes:
        loss: The mean loss on the training rows.
        test_loss: The mean loss on the test rows.
        accuracy: The fraction of training rows that are classified correctly.
        test_accuracy: The same for the test rows.
        silent_units: The (layer, unit) of up to `MAX_LISTED_SILENT_UNITS` silent units.
        silent_count: The number of all silent units.
    """

    loss: float | None = None
    test_loss: float | None = None
    accuracy: float | None = None
    test_accuracy: float | None = None
    silent_units: list[tuple[int, int]] = []
    silent_count: int = 0


def finite_or_none(value: float) -> float | None:
    """Return `value` as a Python float, or None if it is infinite or NaN."""
    return float(value) if math.isfinite(value) else None


def downsample_losses(losses: Array) -> LossCurve:
    """Reduce a loss curve to about `MAX_CURVE_POINTS` points.

    A long curve keeps the minimum and maximum of each bucket of epochs, so that no spike is lost.

    Args:
        losses: (epochs + 1,). The loss at each epoch, or NaN where it is unknown.

    Returns:
        The curve, without the epochs whose loss is not finite.
    """
    first_epoch = int(np.isnan(losses).argmin())
    epoch_count = len(losses) - first_epoch
    if epoch_count <= MAX_CURVE_POINTS:
        epochs = np.arange(first_epoch, len(losses))
    else:
        # A power of two, so that the buckets stay in position while the curve grows.
        bucket_size = 1 << (2 * epoch_count // MAX_CURVE_POINTS).bit_length()
        tail_start = first_epoch + epoch_count // bucket_size * bucket_size
        buckets = losses[first_epoch:tail_start].reshape(-1, bucket_size)
        extremes = [first_epoch + _find_extremes(buckets)]
        if tail_start < len(losses):
            extremes.append(tail_start + _find_extremes(losses[None, tail_start:]))
        epochs = np.unique(np.concatenate([[first_epoch, len(losses) - 1], *extremes]))
    epochs = epochs[np.isfinite(losses[epochs])]
    log_losses = np.log10(np.maximum(losses[epochs], _MIN_PLOTTED_LOSS))
    return LossCurve(epochs.astype(np.uint32), log_losses.astype(np.float32))


def _find_extremes(rows: Array) -> NDArray[np.intp]:
    """Return the flat indices of each row's minimum and maximum, ignoring NaN."""
    row_starts = rows.shape[1] * np.arange(len(rows))
    min_columns = (rows == np.fmin.reduce(rows, axis=1, keepdims=True)).argmax(axis=1)
    max_columns = (rows == np.fmax.reduce(rows, axis=1, keepdims=True)).argmax(axis=1)
    return np.concatenate([row_starts + min_columns, row_starts + max_columns])


def build_loss_history(run: Run, earlier: LossCurve | None) -> LossHistory:
    """Summarize a run for the timeline.

    Args:
        run: The run.
        earlier: The training loss of the run that it branched from or replaced, if any.

    Returns:
        The downsampled curves, and markers for the `MAX_SILENCES` longest silence events.
    """
    train_curve = downsample_losses(run.losses)
    test_losses = run.test_losses
    silences = sorted(run.silences, key=_get_silence_duration, reverse=True)[:MAX_SILENCES]
    silences.sort(key=lambda silence: silence.epoch)
    return LossHistory(
        first_epoch=min([run.first_epoch, *train_curve.epochs[:1].tolist()]),
        last_epoch=run.epochs,
        train=train_curve,
        test=None if test_losses is None else downsample_losses(test_losses),
        earlier=earlier,
        markers=[SilenceMarker(*silence) for silence in silences],
        rewind_range=(run.first_epoch, run.epochs),
    )


def _get_silence_duration(silence: SilenceEvent) -> float:
    return math.inf if silence.until is None else silence.until - silence.epoch


def get_run_notice(run: Run | None, epoch: int) -> str:
    """Return a warning if `epoch` is the last of a run whose loss has exploded, and else ""."""
    if run is None or epoch < run.epochs:
        return ""
    if run.divergence:
        return f"{run.divergence} Play goes on from the epoch with the lowest loss."
    baseline = max(run.losses[run.first_epoch], run.training_data.loss_scale)
    if run.losses[epoch] / _EXPLOSION_FACTOR > baseline:
        return "The loss has grown more than a millionfold. Reset, and try a lower learning rate."
    return ""


def compute_score(run: Run, dataset: PreparedDataset, network: Network, epoch: int) -> Task[Score]:
    """Score a run at the end of an epoch, from its recorded losses.

    Args:
        run: The run.
        dataset: The data that it trains on.
        network: The run's network at `epoch`.
        epoch: The epoch to score.

    Returns:
        A task that returns the score.
    """
    silent_units = frozenset(
        (silence.layer, silence.unit)
        for silence in run.silences
        if silence.epoch <= epoch and (silence.until is None or epoch < silence.until)
    )
    test_losses = run.test_losses
    test_loss = math.nan if test_losses is None else test_losses[epoch]
    assessment = Evaluation(run.losses[epoch], test_loss, silent_units)
    score = yield from _create_score(assessment, dataset, network)
    return replace(score, silent_count=int(run.silent_counts[epoch]))


def compute_step_score(run: Run, dataset: PreparedDataset, network: Network) -> Task[Score]:
    """Score a network from the middle of an epoch, for which the run has no recorded loss.

    Args:
        run: The run.
        dataset: The data that it trains on.
        network: The network before or after one of its optimizer steps.

    Returns:
        A task that returns the score.
    """
    training_data = run.training_data
    assessment = yield from evaluate_layers(
        training_data, training_data.get_trainable_layers(network)
    )
    return (yield from _create_score(assessment, dataset, network))


def _create_score(
    assessment: Evaluation, dataset: PreparedDataset, network: Network
) -> Task[Score]:
    accuracy = None
    test_accuracy = None
    if dataset.classes:
        is_correct = yield from ignore_float_errors_in_task(_find_correct_rows(dataset, network))
        accuracy = _compute_accuracy(is_correct[~dataset.test])
        test_accuracy = _compute_accuracy(is_correct[dataset.test])
    return Score(
        loss=finite_or_none(assessment.loss),
        test_loss=finite_or_none(assessment.test_loss),
        accuracy=accuracy,
        test_accuracy=test_accuracy,
        silent_units=sorted(assessment.silent_units)[:MAX_LISTED_SILENT_UNITS],
        silent_count=len(assessment.silent_units),
    )


def _compute_accuracy(is_correct: Mask) -> float | None:
    return float(is_correct.mean()) if len(is_correct) else None


def _find_correct_rows(dataset: PreparedDataset, network: Network) -> Task[Mask]:
    is_correct = np.empty(len(dataset.points), bool)
    for block in iter_blocks(len(is_correct), network.max_width):
        outputs = network.forward(dataset.points[block].T)
        is_correct[block] = predict_classes(outputs) == dataset.targets[block]
        yield
    return is_correct
