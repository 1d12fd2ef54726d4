"""A training run that can be continued, rewound and branched."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple, Self

from bendlab.engine import limits
from bendlab.engine.errors import InputError, format_value, require_function
from bendlab.engine.layers import Chain
from bendlab.engine.network import Network, require_network
from bendlab.engine.rounding import round_significant
from bendlab.engine.tasks import Task, run_to_completion
from bendlab.engine.training.checkpoints import (
    LOSS_ROW,
    SILENT_COUNT_ROW,
    TEST_LOSS_ROW,
    Checkpoint,
    CheckpointStore,
    SilenceEvent,
)
from bendlab.engine.training.diagnostics import (
    assess_state,
    bisect_epoch,
    describe_divergence,
    has_diverged,
)
from bendlab.engine.training.evaluation import Evaluation, UnitIndex, evaluate_layers
from bendlab.engine.training.gradient_descent import GradientDescent
from bendlab.engine.training.hyperparameters import Hyperparameters
from bendlab.engine.training.reinitialization import reinitialize_units
from bendlab.engine.training.training_data import TrainingData
from bendlab.engine.types import Array
from bendlab.engine.units import get_unit_layers
from bendlab.engine.validation import as_count

_REINITIALIZATION_STREAM = 3
"""Separates the random numbers of `revive` from other uses of the same seed."""


class OptimizerStep(NamedTuple):
    """One update of the weights.

    Attributes:
        epoch: The epoch that contains the step, counted from 1.
        number: The step's position in that epoch, counted from 1.
        rows: The indices of the training points in its batch.
        before: The network before the step.
        after: The network after the step.
    """

    epoch: int
    number: int
    rows: list[int]
    before: Network
    after: Network


class Run:
    """A training run and its history. `bl.train`, `branch` and `revive` create one.

    Epoch 0 is the initial network, and epoch n is the network after n passes over the data.
    Methods that return a `Task` are generators, for callers that must stay responsive. Abandoning
    one loses only the epoch in progress.

    Attributes:
        training_data: The prepared data.
        divergence: If the run diverged, what happened and what to try. Otherwise None.
    """

    training_data: TrainingData
    divergence: str | None

    # Set by `_initialize`.
    _descent: GradientDescent
    _latest: Checkpoint
    _network: Network | None

    def __init__(self, data: TrainingData, store: CheckpointStore) -> None:
        self.training_data = data
        self.divergence = None
        self._store = store

    @classmethod
    def start(
        cls,
        data: TrainingData,
        network: Network,
        settings: Hyperparameters,
        epoch: int = 0,
        history: CheckpointStore | None = None,
    ) -> Task[Self]:
        """Create a run, without training.

        Args:
            data: The prepared data.
            network: The initial network, in the data's units.
            settings: The hyperparameters.
            epoch: The number of epochs for which `network` has already been trained.
            history: The curves and silence events of those epochs, without their weights.

        Returns:
            A task that returns the run.

        Raises:
            InputError: If `network` does not fit `data`, or its loss is not finite.
        """
        descent = GradientDescent(data, data.get_trainable_layers(network), settings)
        store = CheckpointStore() if history is None else history.copy_until(epoch)
        return cls(data, store)._initialize(epoch, descent)

    @property
    def network(self) -> Network:
        """The network after the last epoch."""
        if self._network is None:
            self._network = self._build_network(self._latest)
        return self._network

    @property
    def settings(self) -> Hyperparameters:
        """The current hyperparameters."""
        return self._latest.settings

    @property
    def epochs(self) -> int:
        """The number of the last epoch."""
        return self._latest.epoch

    @property
    def first_epoch(self) -> int:
        """The earliest epoch that `at` accepts: 0, unless old checkpoints are not available."""
        return self._store.checkpoints[0].epoch

    @property
    def losses(self) -> Array:
        """(epochs + 1,). The mean loss on all training data at each epoch, without penalties."""
        return self._get_curve(LOSS_ROW)

    @property
    def test_losses(self) -> Array | None:
        """(epochs + 1,). The mean loss on the test data at each epoch, or None without any."""
        return None if self.training_data.test_table is None else self._get_curve(TEST_LOSS_ROW)

    @property
    def silent_counts(self) -> Array:
        """(epochs + 1,). The number of units that are off on all training data at each epoch."""
        return self._get_curve(SILENT_COUNT_ROW)

    @property
    def silences(self) -> list[SilenceEvent]:
        """When units became silent: all ongoing events, and the most recent that have ended."""
        return self._store.list_silences()

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names, in the outputs' order. A single output is the logit of the second."""
        return self.training_data.classes

    @property
    def diverged(self) -> bool:
        """Whether training stopped because the loss was no longer finite."""
        return self.divergence is not None

    @property
    def progress(self) -> float:
        """The completed fraction of the epoch in progress."""
        return self._descent.processed_count / self.training_data.sample_count

    def get_settings_changes(self) -> list[tuple[int, Hyperparameters]]:
        """Return (epoch, settings) for `first_epoch` and for each later change of settings."""
        pinned = (checkpoint for checkpoint in self._store.checkpoints if checkpoint.pinned)
        groups = groupby(pinned, key=lambda checkpoint: checkpoint.settings)
        return [(next(group).epoch, settings) for settings, group in groups]

    def advance(self, epochs: int, progress: Callable[[Self], object] | None = None) -> Self:
        """Continue training, in place. It stops early if the run diverges.

        Args:
            epochs: The number of additional epochs.
            progress: Called with the run after each epoch.

        Returns:
            This run.

        Raises:
            InputError: If an argument is invalid, or the total would exceed the limit on epochs.
        """
        last_epoch = self.epochs + as_count(epochs, "epochs")
        limits.require_at_most(last_epoch, limits.MAX_EPOCHS, "epochs")
        require_function(progress, "progress")
        while self.epochs < last_epoch and not self.diverged:
            run_to_completion(self.train_epoch())
            if progress:
                progress(self)
        return self

    def train_epoch(self) -> Task[None]:
        """Train for one epoch. On divergence, stop at the last step with a finite loss."""
        if self.diverged:
            return
        descent = self._descent
        start = self._latest
        descent.state[:] = start.state
        yield from descent.run_steps(start.epoch)
        assessment = yield from assess_state(descent)
        if has_diverged(assessment):
            step_index, state = yield from bisect_epoch(descent, start, has_diverged)
            descent.state[:] = state
            assessment = yield from assess_state(descent)
            self.divergence = describe_divergence(start.epoch + 1, step_index + 1, start.settings)
            if step_index == 0:
                return
        self._commit_epoch(start.epoch + 1, assessment, pinned=self.diverged)

    def at(self, epoch: int) -> Network:
        """Reproduce an earlier network exactly, by replaying from the nearest checkpoint.

        Args:
            epoch: From `first_epoch` to `epochs`.

        Returns:
            The network after that epoch.

        Raises:
            InputError: If `epoch` is out of range.
        """
        return run_to_completion(self.rewind(epoch))

    def rewind(self, epoch: int) -> Task[Network]:
        """Create the task that `at` runs."""
        epoch = self._validate_epoch(epoch)
        if epoch == self.epochs:
            return self.network
        checkpoint = yield from self._replay_to_epoch(epoch)
        return self._build_network(checkpoint)

    def cause(self, silence: SilenceEvent) -> OptimizerStep | None:
        """Find the step that made a unit silent.

        Args:
            silence: One of `silences`.

        Returns:
            The step, or None if the unit was silent at `first_epoch` or an edit made it silent.

        Raises:
            InputError: If `silence` starts after the last epoch.
        """
        return run_to_completion(self.find_cause(silence))

    def find_cause(self, silence: SilenceEvent) -> Task[OptimizerStep | None]:
        """Create the task that `cause` runs."""
        if silence.epoch <= self.first_epoch:
            return None
        unit = (silence.layer, silence.unit)
        start = yield from self._replay_to_epoch(self._validate_epoch(silence.epoch) - 1)
        descent = GradientDescent(self.training_data, start.chain, start.settings)
        # An epoch that diverged ended early, so its later steps are not part of the run.
        step_index, state = yield from bisect_epoch(
            descent, start, lambda result: unit in result.silent_units or has_diverged(result)
        )
        descent.state[:] = state
        yield from descent.run_steps(start.epoch, step_index, step_index + 1)
        assessment = yield from assess_state(descent)
        if unit not in assessment.silent_units or has_diverged(assessment):
            return None
        first_row = step_index * descent.batch_size
        rows = descent.shuffle_rows(start.epoch)[first_row : first_row + descent.batch_size]
        return OptimizerStep(
            epoch=silence.epoch,
            number=step_index + 1,
            rows=rows.tolist(),
            before=self._build_network(start._replace(state=state)),
            after=self._build_network(start._replace(state=descent.state)),
        )

    def branch(
        self, epoch: int | None = None, network: Network | None = None, **settings: Any
    ) -> Self:
        """Create a run that shares this one's history up to an epoch. This run is unchanged.

        Args:
            epoch: The epoch to continue from. By default, the last.
            network: New weights, with the same features and outputs. By default, `at(epoch)`.
            **settings: New values for optimizer, learning_rate, batch_size, l1, l2 or seed.

        Returns:
            The new run, which ends at `epoch`.

        Raises:
            InputError: If `epoch` is out of range, a setting is invalid, or `network` does not fit
                the data or has no finite loss.
        """
        epoch = self.epochs if epoch is None else epoch
        return run_to_completion(self.create_branch(epoch, network, **settings))

    def create_branch(
        self, epoch: int, network: Network | None = None, **settings: Any
    ) -> Task[Self]:
        """Create the task that `branch` runs."""
        start = yield from self._replay_to_epoch(self._validate_epoch(epoch))
        names = vars(start.settings)
        unknown = settings.keys() - names
        if unknown:
            raise InputError(f"Expected settings among {', '.join(names)}, got {min(unknown)}.")
        chain = start.get_layers()
        if network is not None:
            chain = self.training_data.get_trainable_layers(require_network(network))
        return (yield from self._fork_run(start, chain, replace(start.settings, **settings)))

    def revive(self, units: Iterable[UnitIndex] | None = None, epoch: int | None = None) -> Self:
        """Create a branch in which some units are reinitialized. This run is unchanged.

        Args:
            units: (layer, unit) pairs. By default, all units that are silent at `epoch`.
            epoch: The epoch to continue from. By default, the last.

        Returns:
            The new run, which ends at `epoch`.

        Raises:
            InputError: If `epoch` is out of range, or a unit does not exist.
        """
        epoch = self._validate_epoch(self.epochs if epoch is None else epoch)
        start = run_to_completion(self._replay_to_epoch(epoch))
        chain = start.get_layers()
        data = self.training_data
        if units is None:
            units = run_to_completion(evaluate_layers(data, chain)).silent_units
        widths = dict(enumerate(layer.outputs for layer in get_unit_layers(chain)))
        selected = []
        for unit in units:
            if len(unit) < 2 or unit[1] not in range(widths.get(unit[0], 0)):
                raise InputError(f"Expected a unit's (layer, row), got {format_value(unit)}.")
            selected.append(unit[:2])  # A `SilenceEvent` also starts with (layer, unit).
        seed = [start.settings.seed, _REINITIALIZATION_STREAM, epoch]
        chain = reinitialize_units(chain, data.table[: data.input_count], selected, seed)
        return run_to_completion(self._fork_run(start, chain, start.settings))

    def __repr__(self) -> str:
        first_loss = round_significant(self.losses[0], 3)
        last_loss = round_significant(self.losses[-1], 3)
        fields = [f"{self.epochs:,} epochs", f"loss {first_loss:.3g} → {last_loss:.3g}"]
        if self.test_losses is not None:
            fields.append(f"test loss {round_significant(self.test_losses[-1], 3):.3g}")
        silent_count = int(self.silent_counts[-1])
        if silent_count:
            fields.append(f"{silent_count} silent {'unit' if silent_count == 1 else 'units'}")
        if self.diverged:
            fields.append("diverged")
        return f"Run({', '.join(fields)})"

    def _fork_run(self, start: Checkpoint, chain: Chain, settings: Hyperparameters) -> Task[Self]:
        descent = GradientDescent(self.training_data, chain, settings)
        is_same_optimizer = settings.optimizer == start.settings.optimizer
        if is_same_optimizer and len(descent.state) == len(start.state):
            descent.state[descent.parameter_count :] = start.state[descent.parameter_count :]
        branch = type(self)(self.training_data, self._store.copy_until(start.epoch))
        return branch._initialize(start.epoch, descent)

    def _initialize(self, epoch: int, descent: GradientDescent) -> Task[Self]:
        assessment = yield from assess_state(descent)
        if has_diverged(assessment):
            raise InputError(
                f"Expected a network with a finite loss to start from, got {assessment.loss}. Is "
                "its activation undefined at some of the data, or are the numbers too large?"
            )
        self._descent = descent
        self._commit_epoch(epoch, assessment, pinned=True)
        return self

    def _commit_epoch(self, epoch: int, assessment: Evaluation, pinned: bool) -> None:
        descent = self._descent
        descent.processed_count = 0
        state = descent.state.copy()
        self._latest = Checkpoint(epoch, state, descent.chain, descent.settings, pinned)
        self._network = None
        self._store.record_assessment(epoch, assessment)
        self._store.add_checkpoint(self._latest)

    def _replay_to_epoch(self, epoch: int) -> Task[Checkpoint]:
        start = self._latest if epoch == self.epochs else self._store.find_checkpoint(epoch)
        if start.epoch == epoch:
            return start
        descent = GradientDescent(self.training_data, start.chain, start.settings)
        descent.state[:] = start.state
        for completed_epochs in range(start.epoch, epoch):
            yield from descent.run_steps(completed_epochs)
        return start._replace(epoch=epoch, state=descent.state, pinned=False)

    def _validate_epoch(self, epoch: int) -> int:
        if not self.first_epoch <= as_count(epoch, "epoch") <= self.epochs:
            raise InputError(
                f"Expected an epoch from {self.first_epoch} to {self.epochs}, got {epoch}."
            )
        return int(epoch)

    def _build_network(self, checkpoint: Checkpoint) -> Network:
        return self.training_data.assemble_network(checkpoint.get_layers())

    def _get_curve(self, row: int) -> Array:
        curve = self._store.curves[row, : self.epochs + 1]
        curve.flags.writeable = False
        return curve
