"""Conversion of a `Run` to a scene and to frames of the Train view."""

from collections import deque
from itertools import zip_longest

import numpy as np

from bendlab.engine.data import Dataset
from bendlab.engine.training import Run, losses
from bendlab.lab.model.prepared_dataset import get_prepared_dataset
from bendlab.lab.model.scene import Scene
from bendlab.lab.model.training_settings import DataSource, TrainingSettings
from bendlab.lab.state.session_state import Screen, SessionState
from bendlab.lab.views.registry import require_affordable_scene
from bendlab.lab.views.train.frame import TrainFrame, refine_train_frames
from bendlab.lab.views.train.snapshot import take_run_snapshot

_MAX_CLASS_NAME_LENGTH = 80


def render_run_frame(
    run: Run, epoch: int, scene: Scene, screen: Screen, budget: float
) -> TrainFrame:
    """Render the final Train frame of one epoch of an existing run.

    Args:
        run: The run to show.
        epoch: The epoch to show.
        scene: Supplies the data, the window and the display settings.
        screen: The size of a pane.
        budget: The multiplications that one heatmap may take.

    Returns:
        The `TrainFrame`.
    """
    require_affordable_scene(scene)
    snapshot = take_run_snapshot(run, get_prepared_dataset(scene), epoch)
    state = SessionState(scene, screen, is_interactive=False, max_multiplications=budget)
    frames = filter(None, refine_train_frames(state, snapshot))
    return deque(frames, maxlen=1).pop()


def create_run_scene(run: Run) -> Scene:
    """Create a Train scene from a run.

    Args:
        run: The run.

    Returns:
        A scene with the run's last network and its training points. It has no points if the run's
        features omit x or y, or if the run is a regression with several targets.
    """
    is_classification = run.training_data.loss is not losses.SQUARED_ERROR
    data = _recover_dataset(run, is_classification)
    source = DataSource(task="classes" if is_classification else "numbers")
    scene = Scene(run.network, view="train", data=data, training=TrainingSettings(source=source))
    return scene.replace(window=get_prepared_dataset(scene).window)


def _recover_dataset(run: Run, is_classification: bool) -> Dataset:
    """Convert the run's table of standardized features and targets back to the data's units."""
    training_data = run.training_data
    formulas = list(training_data.features[0].formulas) if training_data.features else ["x", "y"]
    # (features, N) and (outputs, N).
    features = training_data.table[: training_data.input_count]
    targets = training_data.table[training_data.input_count :]
    has_coordinates = "x" in formulas and "y" in formulas
    if not has_coordinates or (not is_classification and len(targets) != 1):
        return Dataset(np.empty((0, 2)), np.empty(0, str), classes=("A", "B"))
    scaling = training_data.scaling
    if scaling:
        features = scaling.inputs.invert().standardize(features)
        if scaling.outputs:
            targets = scaling.outputs.invert().standardize(targets)
    points = features[[formulas.index("x"), formulas.index("y")]].T
    if not is_classification:
        return Dataset(points, targets[0])
    names = _make_class_names(run.classes, max(2, len(targets)))
    labels = targets.argmax(axis=0) if len(targets) > 1 else (targets[0] > 0.5).astype(np.intp)
    return Dataset(points, np.array(names)[labels], classes=names)


def _make_class_names(names: tuple[str, ...], class_count: int) -> tuple[str, ...]:
    """Return `class_count` names in sorted order, which is how a `Dataset` numbers its classes.

    If `names` is unsorted or too short, each name gets its zero-padded index as a prefix.
    """
    if len(names) == class_count and list(names) == sorted(names):
        return names
    digit_count = len(str(class_count - 1))
    prefixes = (str(index).zfill(digit_count) for index in range(class_count))
    return tuple(
        f"{prefix} {name}"[:_MAX_CLASS_NAME_LENGTH].strip()
        for prefix, name in zip_longest(prefixes, names, fillvalue="")
    )
