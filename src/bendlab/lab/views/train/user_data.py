"""Switching between the user's data sets. None is discarded unless the user removes it."""

from msgspec.structs import replace

from bendlab.engine.data import Dataset
from bendlab.engine.errors import InputError
from bendlab.lab.model.scene import Scene
from bendlab.lab.model.stored_data import StoredData

MAX_STORED_DATASETS = 20
MAX_LABEL_LENGTH = 24


def store_own_data(scene: Scene) -> Scene:
    """Copy `scene.data` to `scene.stored_data`, before other data replaces it.

    Raises:
        InputError: If the scene already stores `MAX_STORED_DATASETS` data sets.
    """
    data = scene.data
    if data is None or not len(data) or any(stored.data == data for stored in scene.stored_data):
        return scene
    if len(scene.stored_data) >= MAX_STORED_DATASETS:
        raise InputError(
            f"A scene holds at most {MAX_STORED_DATASETS + 1} data sets of your own. "
            "Remove one first."
        )
    stored = StoredData(data, replace(scene.training.source, kind="own"))
    return scene.replace(stored_data=(*scene.stored_data, stored))


def pop_stored_data(scene: Scene, index: int) -> tuple[Scene, StoredData]:
    """Return the scene without `scene.stored_data[index]`, and that entry.

    Raises:
        InputError: If `index` is out of range.
    """
    entries = list(scene.stored_data)
    if index not in range(len(entries)):
        raise InputError(f"The scene has no stored data set with index {index}.")
    stored = entries.pop(index)
    return scene.replace(stored_data=tuple(entries)), stored


def format_data_label(data: Dataset) -> str:
    """Label a data set by its target column and size, as in "species (342)"."""
    name = "Painted" if data.names == Dataset.names else data.names[2][:MAX_LABEL_LENGTH]
    return f"{name} ({len(data):,})"
