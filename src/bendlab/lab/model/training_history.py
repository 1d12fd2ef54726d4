"""The record of a training run that a scene stores: its loss curves, marks and settings."""

from typing import Annotated

from msgspec import Meta

from bendlab.engine import limits
from bendlab.engine.errors import InputError, format_value
from bendlab.lab.model.depth_settings import Index
from bendlab.lab.model.layer_options import Seed
from bendlab.lab.model.schema import Serializable
from bendlab.lab.model.training_settings import BatchSize, Coefficient, Epoch, OptimizerName

MAX_CURVE_POINTS = 512
MAX_SILENCES = 60
MAX_SETTINGS_CHANGES = 200
MAX_LOG_LOSS = 308.0

LogLoss = Annotated[float, Meta(ge=-MAX_LOG_LOSS, le=MAX_LOG_LOSS)]


class StoredCurve(Serializable, frozen=True):
    """A downsampled loss curve."""

    epoch_deltas: Annotated[tuple[Epoch, ...], Meta(min_length=1, max_length=MAX_CURVE_POINTS)]
    """The first epoch, then each one's distance from the previous. Deltas compress well."""
    log_losses: tuple[LogLoss, ...]
    """log₁₀ of the loss at each epoch, to four decimals."""

    def __post_init__(self) -> None:
        if len(self.log_losses) != len(self.epoch_deltas):
            raise InputError(
                f"Expected {len(self.epoch_deltas)} log_losses, one for each of epoch_deltas, "
                f"got {len(self.log_losses)}"
            )
        if not all(self.epoch_deltas[1:]):
            index = self.epoch_deltas.index(0, 1)
            raise InputError(f"Expected increasing epochs, got 0 as epoch_deltas[{index}]")
        limits.require_at_most(self.last_epoch, limits.MAX_EPOCHS, "epochs in a curve")

    @property
    def last_epoch(self) -> int:
        """The epoch of the last point."""
        return sum(self.epoch_deltas)


class SettingsChange(Serializable, frozen=True):
    """The training settings that were in use from `epoch` on."""

    epoch: Epoch
    optimizer: OptimizerName
    learning_rate: Coefficient
    batch_size: BatchSize
    l1: Coefficient
    l2: Coefficient
    seed: Seed


class TrainingHistory(Serializable, frozen=True):
    """The whole run that a scene's network is from. It holds no weights."""

    epoch: Epoch
    loss: float | None
    """The training loss at `epoch`; None if it overflows. A scene whose network has another epoch
    or another loss on its data is not from this run."""
    train: StoredCurve
    test: StoredCurve | None = None
    earlier: StoredCurve | None = None
    """The training loss of the run that this one branched from or replaced."""
    silences: Annotated[
        tuple[tuple[Index, Index, Epoch, Epoch | None], ...], Meta(max_length=MAX_SILENCES)
    ] = ()
    """(layer, unit, first silent epoch, first epoch active again or None) for each mark."""
    settings_changes: Annotated[
        tuple[SettingsChange, ...], Meta(max_length=MAX_SETTINGS_CHANGES)
    ] = ()
    """From epoch 0 on, for a replay. Empty if the run cannot be replayed."""

    def __post_init__(self) -> None:
        epochs = [change.epoch for change in self.settings_changes]
        if epochs and (epochs[0] != 0 or epochs != sorted(set(epochs))):
            raise InputError(
                "Expected the epochs of settings_changes to increase from 0, "
                f"got {format_value(epochs)}"
            )
        last_event_epoch = max([*epochs, *(silence[2] for silence in self.silences), 0])
        if last_event_epoch > self.last_epoch:
            raise InputError(
                f"Expected silences and settings_changes up to epoch {self.last_epoch:,}, "
                f"got epoch {last_event_epoch:,}"
            )

    @property
    def last_epoch(self) -> int:
        """The last epoch of the run."""
        return max(self.epoch, self.train.last_epoch)
