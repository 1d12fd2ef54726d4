"""Reproducing the weights of a scene's earlier epochs, by training its run again."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import astuple

from bendlab.engine.errors import InputError
from bendlab.engine.tasks import Task
from bendlab.engine.training import Hyperparameters, Run
from bendlab.lab.model.prepared_dataset import get_prepared_dataset, initialize_network
from bendlab.lab.model.scene import Scene
from bendlab.lab.views.train.cost_limits import estimate_training_seconds


class Segment(NamedTuple):
    """A range of epochs that was trained with the same settings."""

    first_epoch: int
    last_epoch: int
    settings: Hyperparameters


def get_segments(scene: Scene, last_epoch: int) -> list[Segment]:
    """Return the run's settings up to `last_epoch`; empty if the scene does not know them."""
    history = scene.training_history
    if history is None:
        return [Segment(0, last_epoch, scene.training.get_hyperparameters())]
    changes = [change for change in history.settings_changes if change.epoch < last_epoch]
    end_epochs = [*(change.epoch for change in changes[1:]), last_epoch]
    return [
        Segment(change.epoch, end, Hyperparameters(*astuple(change)[1:]))
        for change, end in zip(changes, end_epochs, strict=False)
    ]


def estimate_replay_seconds(scene: Scene, last_epoch: int) -> float:
    """Return the approximate CPU time of `replay_run`."""
    dataset = get_prepared_dataset(scene)
    return sum(
        estimate_training_seconds(dataset, scene.network, settings.batch_size, end - start)
        for start, end, settings in get_segments(scene, last_epoch)
    )


def replay_run(
    scene: Scene, last_epoch: int, on_epoch: Callable[[Run], object] = lambda run: None
) -> Task[Run | None]:
    """Train the scene's model again from epoch 0, with the settings that its run had.

    Args:
        scene: A Train scene.
        last_epoch: The epoch to stop at, no earlier than `scene.epoch`.
        on_epoch: Called with the run after each epoch.

    Returns:
        The run, or None unless it has exactly `scene.network` at `scene.epoch`. Edits to the
        network in mid-run, another machine's rounding and another random stream all give None.
    """
    segments = get_segments(scene, last_epoch)
    if not segments:
        return None
    initial_settings = segments[0].settings
    try:
        model_network = initialize_network(scene)
        if hash(model_network) != hash(scene.network):  # The parameters have other shapes.
            return None
        # The model's activations may have been changed after `scene.epoch`.
        initial_network = scene.network.with_parameters(model_network.parameters())
        training_data = get_prepared_dataset(scene).get_training_data(initial_network)
        run = yield from Run.start(training_data, initial_network, initial_settings)
        if scene.epoch == 0 and scene.network not in (initial_network, run.network):
            run = yield from Run.start(training_data, scene.network, initial_settings)
    except InputError:
        return None
    for start, end, settings in segments:
        if start > 0 and not run.diverged:
            run = yield from run.create_branch(start, **vars(settings))
        while run.epochs < end and not run.diverged:
            yield from run.train_epoch()
            on_epoch(run)
            if run.epochs == scene.epoch and run.network != scene.network:
                return None
    return run if run.epochs >= scene.epoch else None
