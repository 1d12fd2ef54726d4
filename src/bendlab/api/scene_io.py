"""`bl.save` and `bl.load`."""

from os import PathLike
from pathlib import Path

from bendlab.api.conversion import SceneLike, convert_to_scene
from bendlab.engine import limits
from bendlab.lab.model.scene import Scene
from bendlab.lab.storage.history_files import HistoryReader, HistoryWriter, is_history_name
from bendlab.lab.storage.output_files import check_output_path
from bendlab.lab.storage.scene_files import (
    MAX_FILE_BYTES,
    decode_scene_file,
    encode_scene_file,
    write_scene_file,
)
lazy from bendlab.lab.lessons.validation import open_lesson


def save(scene: SceneLike, path: str | PathLike[str]) -> None:
    """Save anything but a PyTorch module. `bl.save` imports one first, and documents the rest."""
    scene = convert_to_scene(scene)
    if scene.history is not None and is_history_name(Path(path).name):
        HistoryWriter(path, scene.history)
        return
    check_output_path(path, [".json"])
    write_scene_file(path, encode_scene_file(scene))


def load(path: str | PathLike[str]) -> Scene:
    """Read a scene.

    Args:
        path: A scene or report (`.json`), a history (`.jsonl`), or a lesson (`.toml`).

    Returns:
        The scene. A lesson gives the scene of its first step, and a history is its `history`.

    Raises:
        InputError: If the file is invalid or exceeds a limit.
        OSError: If the file cannot be read.
    """
    path = Path(path)
    if is_history_name(path.name):
        return convert_to_scene(HistoryReader(path).read())
    limits.require_at_most(path.stat().st_size, MAX_FILE_BYTES, f"bytes in {path.name}")
    decode = open_lesson if path.name.lower().endswith(".toml") else decode_scene_file
    return convert_to_scene(decode(path.name, path.read_bytes()))
