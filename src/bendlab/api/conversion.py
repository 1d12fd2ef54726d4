"""Conversion of the values that public functions accept to a scene."""

import msgspec

from bendlab.api.history import FrozenHistory, History
from bendlab.api.report import Report
from bendlab.engine.errors import InputError
from bendlab.engine.network import Network
from bendlab.engine.training import Run
from bendlab.lab.model.history import HistoryData
from bendlab.lab.model.report import ReportData
from bendlab.lab.model.scene import Scene, as_scene
lazy from bendlab.figures.runs import create_run_scene
lazy from bendlab.lab.views.train.run_storage import attach_run

type SceneLike = Scene | Network | Run | ReportData | History | HistoryData
"""What `bl.plot`, `bl.save`, `bl.show` and `bl.Widget` accept."""


def convert_to_scene(value: SceneLike) -> Scene:
    """Return the scene that shows `value`.

    Args:
        value: A scene, a network, a training run, a report or a history.

    Returns:
        A scene whose `report` and `history`, if it has them, have their public methods. A run
        gives a Train scene with its last network, its training data and its loss curves.

    Raises:
        InputError: If `value` has another type, or is a run whose data a scene cannot hold.
    """
    if isinstance(value, History):
        value = value.freeze()
    scene = _convert_run(value) if isinstance(value, Run) else as_scene(value)
    if scene.history is not None and not isinstance(scene.history, FrozenHistory):
        scene = scene.replace(history=FrozenHistory(**msgspec.structs.asdict(scene.history)))
    if scene.report is None or isinstance(scene.report, Report):
        return scene
    return scene.replace(report=Report(**msgspec.structs.asdict(scene.report)))


def _convert_run(run: Run) -> Scene:
    scene = create_run_scene(run)
    if not scene.data:
        raise InputError(
            "A scene cannot hold the data of this run: it has several targets, or its features "
            "leave out x or y. Use run.network."
        )
    settings = run.settings
    training = msgspec.structs.replace(
        scene.training,
        optimizer=settings.optimizer,
        learning_rate=settings.learning_rate,
        batch_size=min(settings.batch_size, len(scene.data)),
        l1=settings.l1,
        l2=settings.l2,
    )
    return attach_run(scene.replace(training=training), run)
