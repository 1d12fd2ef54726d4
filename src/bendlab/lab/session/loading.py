"""Opening files and links in slices, for a session that must stay responsive."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from bendlab.engine import limits
from bendlab.engine.errors import InputError
from bendlab.engine.formulas.formula import compile_activation, normalize_activation
from bendlab.engine.tasks import Task
from bendlab.lab.lessons.validation import load_lesson
from bendlab.lab.model.scene import Scene, as_scene
from bendlab.lab.storage.history_files import decode_history_file, is_history_name
from bendlab.lab.storage.scene_files import decode_file
from bendlab.lab.storage.scene_format import build_scene
from bendlab.lab.storage.scene_links import decompress_link


def load_file(name: str, content: bytes) -> Task[Scene]:
    """Load a scene, lesson or history file in slices.

    Args:
        name: The file's name. The suffix `.toml` selects a lesson, and `.jsonl` a history.
        content: The file's content.

    Returns:
        The scene, or the scene of the lesson's first step.

    Raises:
        InputError: If `content` is invalid.
    """
    if name.lower().endswith(".toml"):
        return (yield from load_lesson(name, content))
    if is_history_name(name):
        return as_scene(decode_history_file(name, content))
    return (yield from _build_scene(decode_file(name, content), name))


def load_link(link: str) -> Task[Scene]:
    """Load the scene that is encoded in `link`, in slices.

    Raises:
        InputError: If `link` is invalid.
    """
    return (yield from _build_scene(decompress_link(link), "The link"))


def _build_scene(fields: Any, name: str) -> Task[Scene]:
    """Compile each formula in its own slice; `build_scene` then finds them in the cache."""
    yield
    formulas = dict.fromkeys(_find_formulas(fields))
    for text in list(formulas)[: limits.MAX_LAYERS]:
        with suppress(InputError):  # `build_scene` reports it, with its position in the file.
            compile_activation(normalize_activation(text))
        yield
    return build_scene(fields, name)


def _find_formulas(fields: Any) -> Iterator[str]:
    """Yield the activations in decoded JSON, without visiting lists of numbers."""
    pending = [fields]
    while pending:
        value = pending.pop()
        if isinstance(value, list) and value and isinstance(value[0], dict):
            pending += value
        elif isinstance(value, dict):
            pending += value.values()
            activations = value.get("activations")
            texts = activations if isinstance(activations, list) else [value.get("activation")]
            yield from (text for text in texts if isinstance(text, str))
