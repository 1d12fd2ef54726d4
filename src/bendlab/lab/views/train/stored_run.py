"""The run of an opened scene: its stored history, and the replay that recovers its weights."""

from typing import NamedTuple

from bendlab.engine.tasks import Task
from bendlab.engine.training import Run
from bendlab.lab.model.scene import Scene
from bendlab.lab.model.training_history import TrainingHistory
from bendlab.lab.views.train.cost_limits import MAX_TRAINING_SECONDS, MAX_UNATTENDED_WEIGHTS
from bendlab.lab.views.train.replay import estimate_replay_seconds, get_segments, replay_run
from bendlab.lab.views.train.run_storage import create_history


class RestoredRun(NamedTuple):
    """A stored history, and the run that represents it until that is trained or branched."""

    history: TrainingHistory
    run: Run
    last_epoch: int


class ReplayResult(NamedTuple):
    """The replayed run, or None if it does not reproduce the scene's network."""

    run: Run | None


def can_replay(scene: Scene, last_epoch: int) -> bool:
    """Return whether the scene's run up to `last_epoch` is known, and cheap enough to replay."""
    if not last_epoch or not get_segments(scene, last_epoch):
        return False
    if scene.network.parameter_count > MAX_UNATTENDED_WEIGHTS:
        return False
    return estimate_replay_seconds(scene, last_epoch) <= MAX_TRAINING_SECONDS


def replay_stored_run(
    scene: Scene, history: TrainingHistory | None, last_epoch: int
) -> Task[ReplayResult]:
    """Replay the scene's run, and keep the epochs that match what the scene stores.

    Args:
        scene: An opened Train scene.
        history: Its stored history, if that belongs to its network.
        last_epoch: The epoch to stop at.

    Returns:
        The result. Its run ends at `scene.epoch` if the later epochs do not match `history`.
    """
    run = yield from replay_run(scene, last_epoch)
    if run is not None and history is not None and run.epochs > scene.epoch:
        # Epochs after the scene's have no stored weights, so their curve is compared.
        replayed = create_history(run, scene.epoch)
        if replayed is None or replayed.train != history.train:
            run = yield from run.create_branch(scene.epoch)
    return ReplayResult(run)
