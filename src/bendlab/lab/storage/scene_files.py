"""Encoding, decoding and writing of scene files."""

import re
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec

from bendlab.engine import limits
from bendlab.engine.errors import InputError
from bendlab.engine.text import decode_text
from bendlab.lab.model.scene import Scene
from bendlab.lab.model.schema import translate_decode_errors
from bendlab.lab.storage.atomic_write import write_atomically
from bendlab.lab.storage.scene_format import build_scene, encode_scene
from bendlab.lab.storage.seeded_values import collect_draws

MAX_FILE_BYTES = 600_000_000
# Values and lists have their own limits, since decoding multiplies their size by up to 30.
MAX_FILE_VALUES = 60_000_000
MAX_FILE_LISTS = 5_000_000

_NUMBER_LIST = re.compile(rb"\[\n[-+0-9.e,\s]+\]")
_BYTE_OFFSET = re.compile(r"\(byte (\d+)\)$")


def encode_scene_file(scene: Scene) -> bytes:
    """Return `scene` as indented JSON, with each list of numbers on one line."""

    def join_lines(match: re.Match[bytes]) -> bytes:
        return b"[%s]" % b" ".join(match[0][1:-1].split())

    content = msgspec.json.format(encode_scene(scene, collect_draws(scene)))
    return _NUMBER_LIST.sub(join_lines, content) + b"\n"


def decode_scene_file(name: str, content: bytes) -> Scene:
    """Decode a scene or report file.

    Args:
        name: The file name to use in error messages.
        content: The file's bytes.

    Returns:
        The scene.

    Raises:
        InputError: If `content` is invalid or exceeds a limit.
    """
    return build_scene(decode_file(name, content), name)


def decode_file(name: str, content: bytes) -> Any:
    """Parse a scene or report file.

    Args:
        name: The file name to use in error messages.
        content: The file's bytes.

    Returns:
        The JSON value, for `build_scene`.

    Raises:
        InputError: If `content` is not JSON or exceeds a limit.
    """
    if not content.strip():
        raise InputError(f"{name} is empty; expected a Bendlab scene.")
    limits.require_at_most(content.count(b","), MAX_FILE_VALUES, f"values in {name}")
    list_count = content.count(b"[") + content.count(b"{")
    limits.require_at_most(list_count, MAX_FILE_LISTS, f"lists in {name}")
    text = decode_text(content, name)

    def format_line_number(match: re.Match[str]) -> str:
        offset = int(match[1])
        return f"(line {len(content[: offset + 1].splitlines())})"

    try:
        return translate_decode_errors(f"{name} is not JSON", lambda: msgspec.json.decode(text))
    except InputError as error:
        raise InputError(_BYTE_OFFSET.sub(format_line_number, str(error))) from None


def write_scene_file(path: str | PathLike[str], content: bytes) -> None:
    """Write the JSON of a scene or report atomically, after checking that it decodes.

    Args:
        path: The output file.
        content: The encoded scene or report.

    Raises:
        InputError: If `content` would not load, or `path` cannot be written.
    """
    name = Path(path).name
    try:
        limits.require_at_most(len(content), MAX_FILE_BYTES, f"bytes in {name}")
        decode_scene_file(name, content)
    except InputError as error:
        raise InputError(f"Nothing was saved, since the file would not load. {error}") from None
    write_atomically(path, content)
