"""A run's history in bounded memory: a few checkpoints, from which any epoch can be replayed."""

from bisect import bisect_right
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from bendlab.engine.layers import Chain
from bendlab.engine.training.evaluation import Evaluation, UnitIndex
from bendlab.engine.training.gradient_descent import bind_state
from bendlab.engine.training.hyperparameters import Hyperparameters
from bendlab.engine.types import Array

MAX_CHECKPOINT_BYTES = 32_000_000
MIN_CHECKPOINTS = 4
MAX_CHECKPOINTS = 2_048
MAX_ENDED_SILENCES = 500

# The rows of `CheckpointStore.curves`.
LOSS_ROW = 0
TEST_LOSS_ROW = 1
SILENT_COUNT_ROW = 2


class Checkpoint(NamedTuple):
    """Everything needed to continue training from one epoch.

    Attributes:
        epoch: The number of complete epochs.
        state: The flattened weights, followed by the optimizer's state.
        chain: The structure of the layers. Its own weights are not used.
        settings: The hyperparameters from this epoch on.
        pinned: Whether the run was changed here, so that no earlier checkpoint reproduces it.
    """

    epoch: int
    state: Array
    chain: Chain
    settings: Hyperparameters
    pinned: bool = False

    def get_layers(self) -> Chain:
        """Return the trainable layers, with weights that are views of `state`."""
        return bind_state(self.chain, self.state)


class SilenceEvent(NamedTuple):
    """A range of epochs in which a unit was off on all the training data.

    Attributes:
        layer: The layer, counted among those with an activation.
        unit: The unit's index in that layer.
        epoch: The first epoch at which it was silent.
        until: The first later epoch at which it was not, or None if it still is.
    """

    layer: int
    unit: int
    epoch: int
    until: int | None = None


@dataclass(eq=False)
class CheckpointStore:
    """The checkpoints, curves and silence events of a run.

    When the store is full, it drops every second checkpoint and doubles the interval. The curves
    take 24 bytes an epoch, and the number of epochs is limited.

    Attributes:
        checkpoints: In order of epoch.
        interval: The number of epochs between unpinned checkpoints.
        curves: (3, capacity). The loss, the test loss and the number of silent units, by epoch.
        ongoing: The epoch at which each currently silent unit became silent.
        ended: The most recent events that have ended.
    """

    checkpoints: list[Checkpoint] = field(default_factory=list)
    interval: int = 1
    curves: Array = field(default_factory=lambda: np.empty((3, 0)))
    ongoing: dict[UnitIndex, int] = field(default_factory=dict)
    ended: list[SilenceEvent] = field(default_factory=list)

    def record_assessment(self, epoch: int, assessment: Evaluation) -> None:
        """Extend the curves to `epoch`, and start or end silence events there."""
        if epoch >= self.curves.shape[1]:  # Doubles the capacity.
            self.curves = np.hstack([self.curves, np.full((3, epoch + 64), np.nan)])
        silent = assessment.silent_units
        self.curves[:, epoch] = (assessment.loss, assessment.test_loss, len(silent))
        if silent != self.ongoing.keys():
            for unit in sorted(self.ongoing.keys() - silent):
                self.ended.append(SilenceEvent(*unit, self.ongoing.pop(unit), epoch))
            self.ongoing |= dict.fromkeys(silent - self.ongoing.keys(), epoch)
            del self.ended[:-MAX_ENDED_SILENCES]

    def add_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Store `checkpoint` if it is pinned or due, and evict others to stay within the limits."""
        if checkpoint.epoch % self.interval and not checkpoint.pinned:
            return
        stored = self.checkpoints
        if stored and stored[-1].epoch == checkpoint.epoch:
            stored.pop()
        stored.append(checkpoint)
        capacity = MAX_CHECKPOINT_BYTES // checkpoint.state.nbytes
        capacity = min(MAX_CHECKPOINTS, max(MIN_CHECKPOINTS, capacity))
        while len(stored) > capacity:
            pinned_indices = [index for index, entry in enumerate(stored) if entry.pinned]
            if len(pinned_indices) > capacity // 2:
                # Thinning cannot remove pinned checkpoints, so drop the oldest segment instead.
                del stored[: pinned_indices[1]]
            else:
                self.interval *= 2
                stored[:] = [
                    entry for entry in stored if entry.pinned or entry.epoch % self.interval == 0
                ]

    def find_checkpoint(self, epoch: int) -> Checkpoint:
        """Return the last checkpoint at or before `epoch`."""
        index = bisect_right(self.checkpoints, epoch, key=lambda checkpoint: checkpoint.epoch)
        return self.checkpoints[index - 1]

    def list_silences(self) -> list[SilenceEvent]:
        """Return the ended and ongoing events, ordered by first epoch, layer and unit."""
        events = self.ended + [SilenceEvent(*unit, epoch) for unit, epoch in self.ongoing.items()]
        return sorted(events, key=lambda event: (event.epoch, event.layer, event.unit))

    def copy_until(self, epoch: int) -> Self:
        """Return a copy of the history up to and including `epoch`."""
        ongoing = {}
        ended = []
        for event in self.list_silences():
            if event.epoch > epoch:
                break
            if event.until is None or event.until > epoch:
                ongoing[event.layer, event.unit] = event.epoch
            else:
                ended.append(event)
        return replace(
            self,
            checkpoints=[entry for entry in self.checkpoints if entry.epoch <= epoch],
            curves=self.curves[:, : epoch + 1].copy(),
            ongoing=ongoing,
            ended=ended,
        )
