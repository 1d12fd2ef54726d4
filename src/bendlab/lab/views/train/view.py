"""The Train view: a network in training, with a timeline to rewind."""

from collections.abc import Iterator
from dataclasses import dataclass

from bendlab.engine.deadline import Deadline
from bendlab.lab.model.prepared_dataset import get_prepared_dataset, reset_training
from bendlab.lab.model.scene import Point, Scene
from bendlab.lab.state.session_state import SessionState
from bendlab.lab.state.time_budgets import (
    MAX_TRAINING_SLICE_SECONDS,
    MIN_TRAINING_SLICE_SECONDS,
    TRAIN_FRAME_SECONDS,
)
from bendlab.lab.views.base import View
from bendlab.lab.views.train.actions import ACTIONS
from bendlab.lab.views.train.controller import get_controller
from bendlab.lab.views.train.fields import FIELDS
from bendlab.lab.views.train.frame import TrainFrame, build_train_frame, refine_train_frames
from bendlab.lab.views.train.metrics import METRICS
from bendlab.lab.views.train.network_adoption import adopt_network, receive_user_network
from bendlab.lab.views.train.predictions import PointPrediction, predict_at_point


@dataclass
class FrameTiming:
    """How long the last frame took to build during training."""

    seconds: float = 0.0


def advance(state: SessionState) -> Iterator[Scene | None]:
    """Follow the scene's edits, and train for the part of a frame's time that rendering leaves.

    Args:
        state: The state of a Train scene.

    Returns:
        An iterator of each new scene, with None between slices of work.

    Raises:
        InputError: If `training.model` is too large to build.
    """
    state.scene.training.model.require_buildable()
    render_seconds = state.view_states.get(FrameTiming).seconds
    seconds = max(
        MIN_TRAINING_SLICE_SECONDS,
        TRAIN_FRAME_SECONDS - render_seconds,
        min(render_seconds / 2, MAX_TRAINING_SLICE_SECONDS),
    )
    return get_controller(state).advance(state, seconds)


def is_running(state: SessionState) -> bool:
    """Return whether there are epochs to train, or a finished replay to adopt."""
    controller = get_controller(state)
    if controller.is_training(state.scene):
        return True
    replay = controller.get_replay_job(state)
    return replay is not None and replay.result is not None


def render(state: SessionState) -> Iterator[TrainFrame | None]:
    """Yield one quick frame during training, and otherwise frames up to the final one."""
    controller = get_controller(state)
    if not controller.is_training(state.scene):
        yield from refine_train_frames(state, controller.take_snapshot(state))
        replay = controller.get_replay_job(state)
        # A figure needs only the curves, which a stored history already has.
        if replay is not None and (state.is_interactive or state.scene.training_history is None):
            yield from replay.resume()
    elif state.is_interactive:
        stopwatch = Deadline()
        frame = yield from build_train_frame(state, controller.take_snapshot(state))
        state.view_states.get(FrameTiming).seconds = stopwatch.elapsed
        yield frame
    else:
        yield None


def probe_prediction(state: SessionState, point: Point) -> PointPrediction:
    """Return the prediction of the network shown at `point`."""
    network = get_controller(state).get_network(state.scene)
    return predict_at_point(network, get_prepared_dataset(state.scene), point)


def initialize_workspace(scene: Scene) -> Scene:
    """Return `scene` with an untrained network, and a window around its data."""
    window = get_prepared_dataset(scene).window
    return reset_training(scene.replace(window=window, output_window=None))


VIEW = View(
    "train",
    TrainFrame,
    render,
    workspace="train",
    advance=advance,
    is_running=is_running,
    initialize_workspace=initialize_workspace,
    adopt_network=adopt_network,
    receive_user_network=receive_user_network,
    fields=FIELDS,
    actions=ACTIONS,
    metrics=METRICS,
    probe=probe_prediction,
)
