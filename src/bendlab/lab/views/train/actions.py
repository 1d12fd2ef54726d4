"""The Train view's actions: playback, rewinding, painting and data files."""

from string import ascii_uppercase, digits
from typing import Annotated, ClassVar, override

import numpy as np
from msgspec import Meta
from msgspec.structs import replace

from bendlab.engine import limits
from bendlab.engine.data import Dataset
from bendlab.engine.data.synthetic import SYNTHETIC_DATA_WINDOW
from bendlab.engine.errors import InputError
from bendlab.engine.types import Array, Mask, Window
from bendlab.lab.model.prepared_dataset import get_data_source, get_prepared_dataset, reset_training
from bendlab.lab.model.scene import Point, Scene
from bendlab.lab.model.training_settings import DataSource, Epoch
from bendlab.lab.state.session_state import SessionState
from bendlab.lab.views.base import Action, ActionResult
from bendlab.lab.views.train.controller import get_controller
from bendlab.lab.views.train.fields import (
    choose_batch_size,
    replace_training_settings,
    revive_units,
)
from bendlab.lab.views.train.imported_table import (
    ReadOptions,
    find_read_attempt,
    open_data_file,
    replace_dataset,
)
from bendlab.lab.views.train.user_data import pop_stored_data, store_own_data

ERASER_RADIUS = 0.035
"""As a fraction of the window's width and height."""


class SetPlaying(Action, frozen=True):
    """Start or pause training."""

    is_playing: bool

    @override
    def apply(self, state: SessionState) -> ActionResult:
        controller = get_controller(state)
        scene = controller.stop(state.scene)
        if not self.is_playing:
            return ActionResult(scene)
        controller.play(scene)
        return ActionResult(scene, history="checkpoint")


class StepEpoch(Action, frozen=True):
    """Pause, and train for one more epoch."""

    @override
    def apply(self, state: SessionState) -> ActionResult:
        controller = get_controller(state)
        pending_epochs = controller.pending_epochs
        scene = controller.stop(state.scene)
        controller.pending_epochs = pending_epochs + 1
        return ActionResult(scene)


class RewindRun(Action, frozen=True):
    """Pause, and show the run at `epoch`, or at the nearest epoch that has weights."""

    epoch: Epoch

    @override
    def apply(self, state: SessionState) -> ActionResult:
        controller = get_controller(state)
        controller.rewind_target = self.epoch
        return ActionResult(controller.stop(state.scene))


class FindCause(Action, frozen=True):
    """Rewind to the optimizer step that silenced a unit.

    Attributes:
        layer: The index among the layers with an activation.
        unit: The unit's index in that layer.
        epoch: The epoch in which the unit became silent.
        is_before_step: Whether to show the network before the step, or after it.
    """

    layer: int
    unit: int
    epoch: int
    is_before_step: bool = False

    @override
    def apply(self, state: SessionState) -> ActionResult:
        controller = get_controller(state)
        key = (self.layer, self.unit, self.epoch)
        silence = next((event for event in controller.get_silences() if event[:3] == key), None)
        if silence is None:
            raise InputError(
                f"The run has no silence event with layer={self.layer}, unit={self.unit}, "
                f"epoch={self.epoch}."
            )
        controller.is_before_step = self.is_before_step
        if controller.silencing_step is None or controller.silencing_step.silence != silence:
            controller.rewind_target = silence
        return ActionResult(controller.stop(state.scene))


class ReviveUnit(Action, frozen=True):
    """Reinitialize the unit that `FindCause` selected, at the end of the epoch that silenced it."""

    @override
    def apply(self, state: SessionState) -> ActionResult:
        controller = get_controller(state)
        if controller.silencing_step is None:
            raise InputError("Choose a silent unit on the timeline first.")
        silence = controller.silencing_step.silence
        controller.rewind_target = silence.epoch
        scene = state.scene
        for update in controller.synchronize(state):
            scene = update or scene
        return ActionResult(revive_units(scene, [(silence.layer, silence.unit)]))


class PaintPoints(Action, frozen=True):
    """Add or erase data points.

    Attributes:
        points: The brush's positions, in the data's units.
        class_index: The class of the new points. None erases the points within `ERASER_RADIUS`.
    """

    points: Annotated[list[Point], Meta(min_length=1, max_length=1000)]
    class_index: int | None = None

    @override
    def apply(self, state: SessionState) -> ActionResult:
        scene = state.scene
        dataset = get_prepared_dataset(scene)
        class_count = len(dataset.classes)
        if not class_count:
            raise InputError("Painting needs data with classes, and this data has numeric targets.")
        points = dataset.points
        labels = dataset.targets.astype(np.intp)
        if self.class_index is None:
            is_remaining = ~_find_erased_rows(points, self.points, scene.window)
            points = points[is_remaining]
            labels = labels[is_remaining]
        elif self.class_index in range(class_count):
            row_count = len(points) + len(self.points)
            limits.require_at_most(row_count, limits.MAX_DATA_ROWS, "data rows")
            points = np.vstack([points, self.points])
            labels = np.append(labels, [self.class_index] * len(self.points))
        else:
            raise InputError(
                f"Expected a class index from 0 to {class_count - 1}, got {self.class_index}."
            )
        if np.array_equal(points, dataset.points):
            return ActionResult()
        data = Dataset(points, np.array(dataset.classes)[labels], dataset.names, dataset.classes)
        return ActionResult(_replace_data_in_use(scene, data))


class AddClass(Action, frozen=True):
    """Add a class without points, select its brush, and reset training."""

    @override
    def apply(self, state: SessionState) -> ActionResult:
        dataset = get_prepared_dataset(state.scene)
        if not dataset.classes:
            raise InputError("A class cannot be added to data with numeric targets.")
        name = _choose_class_name(dataset.classes)
        classes = tuple(sorted([*dataset.classes, name]))
        targets = np.array(dataset.classes)[dataset.targets.astype(np.intp)]
        data = Dataset(dataset.points, targets, dataset.names, classes)
        scene = _replace_data_in_use(state.scene, data)
        scene = replace_training_settings(scene, brush=classes.index(name))
        return ActionResult(reset_training(scene))


class CreateBlankCanvas(Action, frozen=True):
    """Store the user's data, and start an empty data set with two classes."""

    @override
    def apply(self, state: SessionState) -> ActionResult:
        data = Dataset(np.empty((0, 2)), np.empty(0, str), classes=("A", "B"))
        batch_size = choose_batch_size(state.scene, row_count=0)
        scene = store_own_data(state.scene).replace(data=data, window=SYNTHETIC_DATA_WINDOW)
        scene = replace_training_settings(
            scene, source=DataSource(), brush=0, batch_size=batch_size
        )
        return ActionResult(reset_training(scene))


class OpenData(Action, frozen=True):
    """Read a data file, with inferred columns and options."""

    name: Annotated[str, Meta(max_length=300)]
    content: bytes
    target_view: ClassVar[str | None] = "train"

    @override
    def apply(self, state: SessionState) -> ActionResult:
        return ActionResult(open_data_file(state, self.name, self.content, ReadOptions()))


class SetReadOptions(Action, frozen=True):
    """Read the open data file again, with other columns or options."""

    options: ReadOptions
    target_view: ClassVar[str | None] = "train"

    @override
    def apply(self, state: SessionState) -> ActionResult:
        attempt = find_read_attempt(state)
        if attempt is None:
            raise InputError("Open the data file again to choose other columns.")
        scene = open_data_file(state, attempt.choices.name, attempt.content, self.options)
        return ActionResult(scene)


class UseStoredData(Action, frozen=True):
    """Exchange the scene's data with `Scene.stored_data[index]`."""

    index: int

    @override
    def apply(self, state: SessionState) -> ActionResult:
        scene, stored = pop_stored_data(state.scene, self.index)
        source = stored.source
        scene = store_own_data(scene)
        return ActionResult(replace_dataset(scene, stored.data, source.test_share, source.task))


class RemoveOwnData(Action, frozen=True):
    """Discard the scene's data, and use the data set that was stored last."""

    @override
    def apply(self, state: SessionState) -> ActionResult:
        scene, stored = pop_stored_data(state.scene, len(state.scene.stored_data) - 1)
        return ActionResult(
            replace_dataset(scene, stored.data, stored.source.test_share, stored.source.task)
        )


def _find_erased_rows(points: Array, eraser_positions: list[Point], window: Window) -> Mask:
    """Return the mask (N,) of the `points` (N, 2) within `ERASER_RADIUS` of any position."""
    left, right, bottom, top = window
    radii = ERASER_RADIUS * np.array([right - left, top - bottom])
    is_erased = np.zeros(len(points), bool)
    for position in eraser_positions:
        offsets = (points - position) / radii
        is_erased |= np.hypot(offsets[:, 0], offsets[:, 1]) <= 1
    return is_erased


def _choose_class_name(classes: tuple[str, ...]) -> str:
    """Return the first unused digit or letter, whichever matches the existing names."""
    candidates = digits if classes[0].isdigit() else ascii_uppercase
    unused_names = (name for name in candidates if name not in classes)
    return next(unused_names, f"class {len(classes) + 1}")


def _replace_data_in_use(scene: Scene, data: Dataset) -> Scene:
    """Use `data`, an edited copy of the data in use. Editing a built-in set stores the user's."""
    source = get_data_source(scene)
    if source.kind != "own":
        scene = store_own_data(scene)
    return replace_training_settings(scene.replace(data=data), source=replace(source, kind="own"))


ACTIONS: tuple[type[Action], ...] = (
    SetPlaying,
    StepEpoch,
    RewindRun,
    FindCause,
    ReviveUnit,
    PaintPoints,
    AddClass,
    CreateBlankCanvas,
    OpenData,
    SetReadOptions,
    UseStoredData,
    RemoveOwnData,
)
