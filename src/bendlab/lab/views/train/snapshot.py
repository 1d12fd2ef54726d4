"""One epoch of a run: all that a frame of the Train view shows of training."""

from dataclasses import dataclass

from bendlab.engine.network import Network
from bendlab.engine.tasks import Task
from bendlab.engine.training import Run
from bendlab.lab.model.prepared_dataset import PreparedDataset
from bendlab.lab.state.jobs import get_or_start_job
from bendlab.lab.state.session_state import SessionState
from bendlab.lab.views.train.loss_history import (
    LossHistory,
    Score,
    build_loss_history,
    compute_score,
    compute_step_score,
)
from bendlab.lab.views.train.silencing_step import SilencingStep


@dataclass(frozen=True)
class RunSnapshot:
    """A run at one epoch.

    Attributes:
        run: The run, or None if the network cannot be trained.
        dataset: The data to draw and score.
        epoch: The epoch shown.
        network: The network at `epoch`, or the one from `silencing_step`.
        history: The loss curves and markers of the whole run.
        notice: What has gone wrong with the run; empty if nothing has.
        is_playing: Whether training continues after this frame.
        silencing_step: The optimizer step under inspection.
        is_before_step: Whether `network` is from before that step, or after it.
    """

    run: Run | None
    dataset: PreparedDataset
    epoch: int
    network: Network
    history: LossHistory | None
    notice: str
    is_playing: bool = False
    silencing_step: SilencingStep | None = None
    is_before_step: bool = False


def take_run_snapshot(run: Run, dataset: PreparedDataset, epoch: int) -> RunSnapshot:
    """Return the snapshot of a finished run, for a figure or an animation.

    Args:
        run: The run.
        dataset: The data to draw with it.
        epoch: The epoch to show.

    Returns:
        The snapshot, which is paused.

    Raises:
        InputError: If `epoch` is outside the run.
    """
    notice = (run.divergence or "") if epoch == run.epochs else ""
    return RunSnapshot(run, dataset, epoch, run.at(epoch), build_loss_history(run, None), notice)


def compute_snapshot_score(state: SessionState, snapshot: RunSnapshot) -> Task[Score]:
    """Score `snapshot.network`. The work is cached, and resumes if it was interrupted."""
    run = snapshot.run
    is_mid_epoch = snapshot.silencing_step is not None and snapshot.silencing_step.step is not None

    def start_task() -> Task[Score]:
        if run is None:
            return Score()
        if is_mid_epoch:
            return (yield from compute_step_score(run, snapshot.dataset, snapshot.network))
        return (yield from compute_score(run, snapshot.dataset, snapshot.network, snapshot.epoch))

    dependencies = (run, snapshot.epoch, snapshot.network if is_mid_epoch else None)
    score = yield from get_or_start_job(state, "score", dependencies, start_task).resume()
    return score or Score()
