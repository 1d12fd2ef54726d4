"""Conversion between a `Run` and the `TrainingHistory` that a scene stores."""

import math

import numpy as np
from msgspec.structs import astuple

from bendlab.engine.tasks import Task
from bendlab.engine.training import Run
from bendlab.engine.training.checkpoints import CheckpointStore, SilenceEvent
from bendlab.engine.types import Array
from bendlab.lab.model.prepared_dataset import get_prepared_dataset
from bendlab.lab.model.scene import Scene
from bendlab.lab.model.training_history import (
    MAX_LOG_LOSS,
    MAX_SETTINGS_CHANGES,
    SettingsChange,
    StoredCurve,
    TrainingHistory,
)
from bendlab.lab.views.train.loss_history import (
    LossCurve,
    LossHistory,
    SilenceMarker,
    build_loss_history,
    finite_or_none,
)

LOSS_TOLERANCE = 1e-4
"""The relative difference allowed between a stored loss and the one computed on opening."""


def start_run(scene: Scene, checkpoints: CheckpointStore | None = None) -> Task[Run]:
    """Start a run at the scene's network and epoch, with its data and hyperparameters.

    Args:
        scene: A Train scene.
        checkpoints: The curves and silence events of the epochs before the scene's.

    Returns:
        A task that returns the run.

    Raises:
        InputError: If the network cannot be trained on the scene's data.
    """
    training_data = get_prepared_dataset(scene).get_training_data(scene.network)
    settings = scene.training.get_hyperparameters()
    return Run.start(training_data, scene.network, settings, scene.epoch, checkpoints)


def attach_run(scene: Scene, run: Run, epoch: int | None = None) -> Scene:
    """Return `scene` at one epoch of `run`, with the loss curves and markers of the whole run.

    Args:
        scene: A Train scene with the data, test split and model that `run` started from.
        run: The run.
        epoch: The epoch whose network the scene gets. By default the last.

    Returns:
        The scene with that network, epoch and history.

    Raises:
        InputError: If `epoch` is outside the run.
    """
    epoch = run.epochs if epoch is None else epoch
    network = run.at(epoch)
    return scene.replace(network=network, epoch=epoch, training_history=create_history(run, epoch))


def create_history(
    run: Run, epoch: int, earlier: LossCurve | None = None
) -> TrainingHistory | None:
    """Convert a run to the history that a scene stores.

    Args:
        run: The run.
        epoch: The epoch that the scene shows.
        earlier: The training loss of the run that `run` branched from or replaced.

    Returns:
        The history, or None if there is no curve to store.
    """
    loss_history = build_loss_history(run, earlier)
    train = _encode_curve(loss_history.train)
    if train is None or (loss_history.first_epoch == loss_history.last_epoch and earlier is None):
        return None
    changes = run.get_settings_changes()
    is_replayable = run.first_epoch == 0 and len(changes) <= MAX_SETTINGS_CHANGES
    return TrainingHistory(
        epoch=epoch,
        loss=finite_or_none(run.losses[epoch]),
        train=train,
        test=_encode_curve(loss_history.test),
        earlier=_encode_curve(earlier),
        silences=tuple(astuple(marker) for marker in loss_history.markers),
        settings_changes=tuple(
            SettingsChange(start, **vars(settings)) for start, settings in changes if is_replayable
        ),
    )


def restore_run(scene: Scene) -> Task[Run | None]:
    """Start a run at the scene's network, with the stored curves and markers as its history.

    Returns:
        The run, which can rewind only to `scene.epoch`. None if the scene has no history, or if
        its network or data have been replaced since the history was stored.

    Raises:
        InputError: If the network cannot be trained on the scene's data.
    """
    history = scene.training_history
    if history is None or history.epoch != scene.epoch:
        return None
    silences = [SilenceEvent(*silence) for silence in history.silences]
    # The third row, the count of silent units, is not stored.
    rows = (history.train, history.test, None)
    checkpoints = CheckpointStore(
        curves=np.stack([_expand_curve(row, scene.epoch + 1) for row in rows]),
        ongoing={silence[:2]: silence.epoch for silence in silences if silence.until is None},
        ended=[silence for silence in silences if silence.until is not None],
    )
    run = yield from start_run(scene, checkpoints)
    expected = math.inf if history.loss is None else history.loss
    tolerance = 1e-20 * run.training_data.loss_scale
    actual = run.losses[scene.epoch]
    is_match = math.isclose(actual, expected, rel_tol=LOSS_TOLERANCE, abs_tol=tolerance)
    return run if is_match else None


def create_loss_history(history: TrainingHistory, rewind_range: tuple[int, int]) -> LossHistory:
    """Return the stored curves and markers as a frame holds them."""
    return LossHistory(
        first_epoch=history.train.epoch_deltas[0],
        last_epoch=history.last_epoch,
        train=decode_curve(history.train),
        test=None if history.test is None else decode_curve(history.test),
        earlier=None if history.earlier is None else decode_curve(history.earlier),
        markers=[SilenceMarker(*silence) for silence in history.silences],
        rewind_range=rewind_range,
    )


def decode_curve(stored: StoredCurve) -> LossCurve:
    """Return `stored` as the arrays that a frame holds."""
    epochs = np.cumsum(stored.epoch_deltas, dtype=np.uint32)
    return LossCurve(epochs, np.array(stored.log_losses, np.float32))


def _encode_curve(curve: LossCurve | None) -> StoredCurve | None:
    if curve is None or not len(curve.epochs):
        return None
    deltas = np.diff(curve.epochs.astype(np.int64), prepend=0)
    log_losses = np.minimum(curve.log_losses.astype(np.float64), MAX_LOG_LOSS).round(4)
    return StoredCurve(tuple(deltas.tolist()), tuple(log_losses.tolist()))


def _expand_curve(stored: StoredCurve | None, epoch_count: int) -> Array:
    """Return losses of shape (epoch_count,), with NaN at the epochs that were not stored."""
    losses = np.full(epoch_count, np.nan)
    if stored is not None:
        epochs = np.cumsum(stored.epoch_deltas)
        is_included = epochs < epoch_count
        losses[epochs[is_included]] = 10.0 ** np.array(stored.log_losses)[is_included]
    return losses
