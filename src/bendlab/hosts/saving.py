"""`bl.save`."""

from os import PathLike
from typing import Unpack

from bendlab.api import scene_io
from bendlab.hosts.scene_sources import ModelOptions, SceneSource, resolve_source


def save(scene: SceneSource, path: str | PathLike[str], **options: Unpack[ModelOptions]) -> None:
    """Write a scene as JSON, atomically.

    Args:
        scene: A scene, or a network, training run, report, history or module to wrap in one.
        path: The file to write. Missing parent directories are created. For a history, a
            new `.jsonl` file gets the format that `bl.monitor_training` writes.
        **options: For a PyTorch module, `samples`, `classes` and the other options of `bl.show`.

    Raises:
        InputError: If the suffix of `path` names another format, `path` is read-only, or `load`
            would refuse the file. An existing file is left intact.
    """
    scene_io.save(resolve_source(scene, **options), path)
