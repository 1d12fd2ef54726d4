"""The run behind a page's Train view, synchronized with the scene.

The scene holds one network, its epoch and the run's curves. The controller holds the weights of
the other epochs, and the playback state. It never assigns the scene: it yields each new one before
it does more work, so its state matches the session's scene wherever its task is dropped.
"""

import time
from collections.abc import Generator, Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from bendlab.engine import limits
from bendlab.engine.deadline import Deadline
from bendlab.engine.errors import InputError
from bendlab.engine.network import Network
from bendlab.engine.tasks import Task, run_to_completion
from bendlab.engine.training import Run
from bendlab.engine.training.checkpoints import SilenceEvent
from bendlab.lab.model.prepared_dataset import PreparedDataset, get_prepared_dataset
from bendlab.lab.model.scene import Scene
from bendlab.lab.model.training_history import TrainingHistory
from bendlab.lab.state.jobs import Job, get_or_start_job
from bendlab.lab.state.session_state import SessionState
from bendlab.lab.state.time_budgets import MAX_PACING_BACKLOG_SECONDS, TRAIN_DETAIL_INTERVAL_SECONDS
from bendlab.lab.views.train.cost_limits import check_unattended_training
from bendlab.lab.views.train.fields import replace_training_settings
from bendlab.lab.views.train.loss_history import (
    LossCurve,
    LossHistory,
    build_loss_history,
    downsample_losses,
    finite_or_none,
    get_run_notice,
)
from bendlab.lab.views.train.network_adoption import require_trainable
from bendlab.lab.views.train.run_storage import (
    create_history,
    create_loss_history,
    decode_curve,
    restore_run,
)
from bendlab.lab.views.train.silencing_step import SilencingStep
from bendlab.lab.views.train.snapshot import RunSnapshot
from bendlab.lab.views.train.stored_run import (
    ReplayResult,
    RestoredRun,
    can_replay,
    replay_stored_run,
)


class _RunKey(NamedTuple):
    """The parts of a scene that determine its run."""

    dataset: PreparedDataset | None = None
    network: Network | None = None
    epoch: int = 0


class TrainingController:
    """Plays, rewinds and branches the run of the scene's network.

    Attributes:
        run: The current run, or None if the network cannot be trained.
        earlier_run: The run that the current one replaced, whose curve is still shown.
        error_message: Why there is no run, or why it did not start by itself.
        pending_epochs: Single epochs that were requested and are not done yet.
        rewind_target: Where the next `advance` rewinds to.
        silencing_step: The optimizer step under inspection.
        is_before_step: Whether to show the network before that step, or after it.
    """

    def __init__(self) -> None:
        self.run: Run | None = None
        self.earlier_run: Run | None = None
        self.error_message = ""
        self.pending_epochs = 0
        self.rewind_target: int | SilenceEvent | None = None
        self.silencing_step: SilencingStep | None = None
        self.is_before_step = False
        self._is_playing = False
        self._run_key = _RunKey()
        self._started_network: Network | None = None
        """The network that Play was last pressed on."""
        self._needs_replay = False
        self._restored: RestoredRun | None = None
        self._written_history: TrainingHistory | None = None
        """The last history put in the scene. An edit keeps it; an undo may bring another."""
        self._clock = Deadline()
        self._next_epoch_time = 0.0

    def is_training(self, scene: Scene) -> bool:
        """Return whether there are epochs to train."""
        is_requested = self._is_playing or self.pending_epochs > 0
        return self.run is not None and (is_requested or scene.training.until > scene.epoch)

    def is_synchronized(self, scene: Scene) -> bool:
        """Return whether the run is that of the scene's data, network and epoch."""
        return (
            self._run_key.dataset is get_prepared_dataset(scene)
            and self._run_key.network is scene.network
            and self._run_key.epoch == scene.epoch
        )

    def get_network(self, scene: Scene) -> Network:
        """Return the network to draw."""
        step = self.silencing_step.step if self.silencing_step else None
        if step is None:
            return scene.network
        return step.before if self.is_before_step else step.after

    def get_silences(self) -> list[SilenceEvent]:
        """Return the silences that have a marker, or could have one."""
        if history := self._get_stored_history():
            return [SilenceEvent(*silence) for silence in history.silences]
        return self.run.silences if self.run else []

    def take_snapshot(self, state: SessionState) -> RunSnapshot:
        """Return the run, the network and the playback state for the next frame."""
        scene = state.scene
        return RunSnapshot(
            run=self.run,
            dataset=get_prepared_dataset(scene),
            epoch=scene.epoch,
            network=self.get_network(scene),
            history=None if self.run is None else self._get_loss_history(state, self.run),
            notice=self.error_message or get_run_notice(self.run, scene.epoch),
            is_playing=self.is_training(scene),
            silencing_step=self.silencing_step,
            is_before_step=self.is_before_step,
        )

    def get_replay_job(self, state: SessionState) -> Job[ReplayResult] | None:
        """Return the replay that recovers an opened scene's other epochs, if one is due."""
        run = self.run
        scene = state.scene
        if (
            run is None
            or not self._needs_replay
            or not run.first_epoch == run.epochs == scene.epoch
        ):
            return None
        history = self._get_stored_history()
        last_epoch = scene.epoch if history is None else history.last_epoch
        if not can_replay(scene, last_epoch):
            return None
        return get_or_start_job(
            state, "replay", (run,), lambda: replay_stored_run(scene, history, last_epoch)
        )

    def play(self, scene: Scene) -> None:
        """Train `scene.network` until `stop`."""
        self._is_playing = True
        self._started_network = scene.network

    def stop(self, scene: Scene) -> Scene:
        """Stop training, and return `scene` without its `training.until`."""
        self._is_playing = False
        self.pending_epochs = 0
        return replace_training_settings(scene, until=0) if scene.training.until else scene

    def synchronize(self, state: SessionState) -> Generator[Scene | None, None, Scene]:
        """Follow the scene's edits, and perform any pending rewind.

        Yields:
            Each new scene, and None between slices of work.

        Returns:
            The last scene.
        """
        scene = state.scene
        if not self.is_synchronized(scene):
            scene = yield from self._follow_edit(scene)
            scene = self._write_history(scene)
        elif scene.training_history is not self._written_history:
            scene = self._write_history(scene)
        yield scene
        replay = self.get_replay_job(state.with_scene(scene))
        if replay is not None and self.rewind_target is not None:
            yield from replay.resume()
        if replay is not None and replay.result is not None:
            scene = self._adopt_replay(scene, replay.result)
            yield scene
        if self.rewind_target is not None and self.run is not None:
            scene = yield from self._rewind(scene, self.run, self.rewind_target)
        self.rewind_target = None
        yield scene
        return scene

    def advance(self, state: SessionState, seconds: float) -> Iterator[Scene | None]:
        """Synchronize, and then train for about `seconds` if there are epochs to train.

        Yields:
            Each new scene, and None between slices of work.

        Raises:
            InputError: If `state` is not live and `training.until` exceeds a limit.
        """
        scene = yield from self.synchronize(state)
        if self.run is None or not self.is_training(scene):
            return
        self.error_message = check_unattended_training(scene, state.is_interactive)
        if self.error_message:
            yield self.stop(scene)
            return
        scene = yield from self._prepare_run(scene, self.run)
        yield self._train(state.with_scene(scene), self.run, seconds)

    def _get_loss_history(self, state: SessionState, run: Run) -> LossHistory:
        stored = self._get_stored_history()
        rewind_range = (run.first_epoch, run.epochs)
        if stored and self.get_replay_job(state):  # A pending replay is assumed to succeed.
            rewind_range = (0, stored.last_epoch)

        def build_history() -> LossHistory:
            if stored:
                return create_loss_history(stored, rewind_range)
            return build_loss_history(run, self._get_earlier_curve())

        is_training = self.is_training(state.scene)
        # During training the curves are rebuilt at intervals, and otherwise at each new epoch.
        version = (
            self._clock.elapsed // TRAIN_DETAIL_INTERVAL_SECONDS if is_training else run.epochs
        )
        dependencies = (run, self.earlier_run, is_training, version, rewind_range)
        return state.cache.get_or_compute("loss history", dependencies, build_history)

    def _get_stored_history(self) -> TrainingHistory | None:
        """Return the opened scene's history, while the run is as it was restored."""
        restored = self._restored
        if restored and restored.run is self.run and restored.run.epochs == restored.last_epoch:
            return restored.history
        return None

    def _get_earlier_curve(self) -> LossCurve | None:
        if self.earlier_run is not None:
            return downsample_losses(self.earlier_run.losses)
        if self._restored is None:
            return None
        history = self._restored.history
        has_later_epochs = history.last_epoch > self._restored.last_epoch
        stored = history.train if has_later_epochs else history.earlier
        return None if stored is None else decode_curve(stored)

    def _write_history(self, scene: Scene) -> Scene:
        if self.run is not None:
            history = self._get_stored_history()
            if history is None:
                history = create_history(self.run, scene.epoch, self._get_earlier_curve())
            elif history.epoch != scene.epoch:
                loss = finite_or_none(self.run.losses[scene.epoch])
                history = replace(history, epoch=scene.epoch, loss=loss)
            if history != scene.training_history:
                scene = scene.replace(training_history=history)
        self._written_history = scene.training_history
        return scene

    def _follow_edit(self, scene: Scene) -> Task[Scene]:
        self.silencing_step = None
        self.rewind_target = None
        self.error_message = ""
        previous = self._run_key
        is_edit = (
            previous.epoch == scene.epoch > 0 and scene.training_history is self._written_history
        )
        if is_edit and hash(previous.network) != hash(scene.network):  # The shapes differ.
            scene = scene.replace(epoch=0)
            is_edit = False
        # Training continues through painting and editing; another network waits for Play.
        self._is_playing &= is_edit or self._started_network is scene.network
        dataset = get_prepared_dataset(scene)
        try:
            require_trainable(scene.network, dataset)
            yield from self._select_run(scene, is_edit)
        except InputError as error:
            self.run = None
            self.error_message = str(error)
            self._is_playing = False
        self._run_key = _RunKey(dataset, scene.network, scene.epoch)
        return scene

    def _select_run(self, scene: Scene, is_edit: bool) -> Task[None]:
        """Reuse, branch, restore or start the run that has the scene's network at its epoch."""
        current = self.run
        data = get_prepared_dataset(scene).get_training_data(scene.network)
        candidates = [
            run for run in (current, self.earlier_run) if run and run.training_data is data
        ]
        for run in candidates:  # An undo leads back to a network that a run has had.
            is_reachable = max(1, run.first_epoch) <= scene.epoch <= run.epochs
            if is_reachable and (yield from run.rewind(scene.epoch)) == scene.network:
                if run is not current:
                    self.run = run
                    self.earlier_run = current
                return
        if is_edit and current is not None and current in candidates:
            branch = yield from current.create_branch(scene.epoch, scene.network)
            self._switch_to_branch(current, branch)
            return
        history = scene.training_history
        if history is not None and history is not self._written_history:
            restored = yield from restore_run(scene)
            if restored is not None:
                self.run = restored
                self.earlier_run = None
                self._restored = RestoredRun(history, restored, scene.epoch)
                self._needs_replay = True
                return
        settings = scene.training.get_hyperparameters()
        self.run = yield from Run.start(data, scene.network, settings, scene.epoch)
        self._needs_replay = not is_edit
        self._restored = None
        trained_runs = (run for run in candidates if len(downsample_losses(run.losses).epochs) > 1)
        self.earlier_run = next(trained_runs, None)

    def _switch_to_branch(self, run: Run, branch: Run) -> None:
        self.run = branch
        if run.epochs > branch.epochs:
            self.earlier_run = run

    def _adopt_replay(self, scene: Scene, result: ReplayResult) -> Scene:
        self._needs_replay = False
        if result.run is None:
            return scene
        if history := self._get_stored_history():
            self._restored = RestoredRun(history, result.run, result.run.epochs)
        self.run = result.run
        return self._write_history(scene)

    def _rewind(self, scene: Scene, run: Run, target: int | SilenceEvent) -> Task[Scene]:
        silencing_step = None
        if isinstance(target, SilenceEvent):
            if not run.first_epoch <= target.epoch <= run.epochs:
                self.silencing_step = SilencingStep(target, None, has_weights=False)
                return scene
            silencing_step = SilencingStep(target, (yield from run.find_cause(target)))
            # An edit then takes effect before the epoch that silenced the unit.
            target = target.epoch if silencing_step.step is None else target.epoch - 1
        epoch = min(max(target, run.first_epoch), run.epochs)
        if epoch != scene.epoch:
            network = yield from run.rewind(epoch)
            scene = self._move_to_epoch(scene, network, epoch)
        self.silencing_step = silencing_step
        return scene

    def _move_to_epoch(self, scene: Scene, network: Network, epoch: int) -> Scene:
        self._run_key = _RunKey(self._run_key.dataset, network, epoch)
        self._started_network = None
        return self._write_history(scene.replace(network=network, epoch=epoch))

    def _prepare_run(self, scene: Scene, run: Run) -> Task[Scene]:
        """Truncate the run to the scene's epoch, and give it the scene's settings."""
        self.silencing_step = None
        epoch = scene.epoch
        settings = scene.training.get_hyperparameters()
        if run.diverged and epoch == run.epochs:
            epoch = run.first_epoch + int(np.argmin(run.losses[run.first_epoch :]))
        if not run.diverged and epoch >= run.epochs and settings == run.settings:
            return scene
        branch = yield from run.create_branch(epoch, **vars(settings))
        self._switch_to_branch(run, branch)
        return self._move_to_epoch(scene, branch.network, epoch)

    def _train(self, state: SessionState, run: Run, seconds: float) -> Scene:
        """Train for about `seconds`, at no more than the scene's speed."""
        scene = state.scene
        speed = scene.training.speed if state.is_interactive else 0
        last_epoch = limits.MAX_EPOCHS
        if not self._is_playing:
            last_epoch = min(
                last_epoch, max(scene.training.until, scene.epoch + self.pending_epochs)
            )
        deadline = Deadline(seconds)
        earliest_time = self._clock.elapsed - MAX_PACING_BACKLOG_SECONDS
        self._next_epoch_time = max(self._next_epoch_time, earliest_time)
        while run.epochs < last_epoch and not run.diverged and not deadline.expired:
            is_paced = speed > 0 and not self.pending_epochs
            delay = self._next_epoch_time - self._clock.elapsed
            if is_paced and delay > 0:
                time.sleep(min(delay, deadline.remaining))
                continue
            # An epoch of a large file outlasts many frames, so it is kept as a job.
            job = get_or_start_job(state, "epoch", (run, run.epochs), lambda: _train_epoch(run))
            if run_to_completion(job.resume(deadline)):
                self._next_epoch_time += 1 / speed if is_paced else 0
                self.pending_epochs = max(0, self.pending_epochs - 1)
        if run.epochs != scene.epoch:
            scene = self._move_to_epoch(scene, run.network, run.epochs)
        return self.stop(scene) if run.diverged or run.epochs >= last_epoch else scene


def _train_epoch(run: Run) -> Task[bool]:
    yield from run.train_epoch()
    return True


def get_controller(state: SessionState) -> TrainingController:
    """Return the session's training controller."""
    return state.view_states.get(TrainingController)
