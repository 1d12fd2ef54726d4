"""Reading lesson files, and listing the built-in lessons."""

import re
import tomllib
from collections.abc import Sequence
from functools import cache
from importlib import resources

from msgspec import Struct

from bendlab.engine import limits
from bendlab.engine.errors import InputError
from bendlab.engine.text import decode_text
from bendlab.lab.model.lesson import Lesson
from bendlab.lab.model.scene import Scene
from bendlab.lab.model.schema import deserialize

MAX_LESSON_BYTES = 1_000_000

_LONG_DOTTED_KEY_PATTERN = re.compile(
    rb"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){32}"""
)
"""tomllib's time and memory for a key `a.b.c…` are quadratic in its number of parts."""
_STEP_LOCATION_PATTERN = re.compile(r" - at `steps\[(?P<index>\d+)\]\.?(?P<path>.*)`$")


class LibraryEntry(Struct, frozen=True):
    """An item of the lesson list.

    Attributes:
        key: A built-in lesson's file stem, or a library scene's index.
        title: The item's heading.
        summary: The text below the heading.
        topic: The section that lists the item.
    """

    key: str
    title: str
    summary: str = ""
    topic: str = ""


@cache
def load_builtin_lessons() -> dict[str, Lesson]:
    """Return the built-in lessons by file stem, in the order of their file names."""
    directory = resources.files("bendlab.lab").joinpath("lessons/content")
    lessons = {}
    for file in sorted(directory.iterdir(), key=lambda file: file.name):
        if file.name.endswith(".toml"):
            key = file.name.removesuffix(".toml")
            lessons[key] = _parse_lesson(file.name, file.read_text(encoding="utf-8"))
    return lessons


def list_lesson_entries() -> list[LibraryEntry]:
    """Return an entry for each built-in lesson."""
    return [_create_lesson_entry(key, lesson) for key, lesson in load_builtin_lessons().items()]


def list_library_entries(library: Sequence[Scene]) -> list[LibraryEntry]:
    """Return an entry for each scene or lesson of a teacher's `library`."""
    entries = []
    for index, scene in enumerate(library):
        if scene.lesson is None:
            entries.append(LibraryEntry(str(index), scene.title or f"Scene {index + 1}"))
        else:
            entries.append(_create_lesson_entry(str(index), scene.lesson.lesson))
    return entries


def _create_lesson_entry(key: str, lesson: Lesson) -> LibraryEntry:
    return LibraryEntry(key, lesson.title, lesson.summary, lesson.topic)


def read_lesson(name: str, content: bytes) -> Lesson:
    """Parse a lesson file, without applying its steps.

    Args:
        name: The file's name, for error messages.
        content: The file's TOML.

    Returns:
        The lesson.

    Raises:
        InputError: If `content` is too large, is not TOML, or does not match the lesson schema.
    """
    limits.require_at_most(len(content), MAX_LESSON_BYTES, f"bytes in {name}")
    if _LONG_DOTTED_KEY_PATTERN.search(content):
        raise InputError(f"{name}: it is nested too deeply.")
    return _parse_lesson(name, decode_text(content, name))


def _parse_lesson(name: str, text: str) -> Lesson:
    """Parse TOML `text`. Error messages start with `name`, and number the steps from 1."""
    try:
        table = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        hint = " Put text with TeX in 'single quotes'." if "\\" in str(error) else ""
        raise InputError(f"{name} is not a TOML file: {error}.{hint}") from None
    try:
        return deserialize(table, Lesson, name)
    except InputError as error:
        location = _STEP_LOCATION_PATTERN.search(str(error))
        if location is None:
            raise
        step_number = int(location["index"]) + 1
        reason = str(error)[len(name) : location.start()]
        suffix = f" in `{location['path']}`" if location["path"] else ""
        raise InputError(f"{name}, step {step_number}{reason}{suffix}") from None
