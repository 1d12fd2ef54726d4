"""The file of a monitored run: JSON Lines, with a header and then one observation a line.

The writer appends each observation. When most lines hold observations that thinning has dropped,
it replaces the file atomically, so the size of the file and the time to read it are bounded.
"""

import io
import os
from pathlib import Path
from typing import BinaryIO, Final

import msgspec
from msgspec import Struct

from bendlab.engine import limits
from bendlab.engine.errors import InputError
from bendlab.lab.model.history import (
    MAX_STORED_OBSERVATIONS,
    HistoryData,
    Observation,
    RunId,
    require_order,
)
from bendlab.lab.model.schema import deserialize, translate_decode_errors
from bendlab.lab.reports.history.thinning import thin_observations
from bendlab.lab.storage.atomic_write import write_atomically
from bendlab.lab.storage.format_versions import require_readable_version
from bendlab.lab.storage.output_files import check_output_path

HISTORY_FORMAT: Final = "bendlab-history"
HISTORY_VERSION: Final = 1
HISTORY_SUFFIX: Final = ".jsonl"
MAX_LINE_BYTES = 100_000_000
MAX_HISTORY_BYTES = 600_000_000

_MAX_HEADER_BYTES = 4_096
_TAIL_BYTES = 4_096
_MAX_LINES_PER_OBSERVATION = 2
_DECODER = msgspec.json.Decoder(Observation)


class _Header(Struct, frozen=True, kw_only=True):
    format: str = HISTORY_FORMAT
    version: int = HISTORY_VERSION
    run_id: RunId


def is_history_name(name: str) -> bool:
    """Return whether the file name `name` has the suffix of a history."""
    return name.lower().endswith(HISTORY_SUFFIX)


def encode_history_file(history: HistoryData) -> bytes:
    """Return the content of a file that holds `history`."""
    lines = [_Header(run_id=history.run_id), *history.observations]
    return msgspec.json.Encoder().encode_lines(lines)


def decode_history_file(name: str, content: bytes) -> HistoryData:
    """Decode the whole `content` of the history file `name`.

    Raises:
        InputError: If the file is invalid or exceeds a limit.
    """
    stream = io.BytesIO(content)
    run_id = _read_header(stream, name).run_id
    return HistoryData(thin_observations(_read_observations(stream, name, 2, None)), run_id)


class HistoryWriter:
    """Creates a history file and keeps it up to date. It holds no open file between calls.

    Args:
        path: A `.jsonl` file that does not exist. Missing parent directories are created.
        history: Its first content.

    Raises:
        InputError: If `path` exists, has another suffix or cannot be written.
    """

    def __init__(self, path: str | os.PathLike[str], history: HistoryData) -> None:
        check_output_path(path, [HISTORY_SUFFIX], is_suffix_required=True)
        content = encode_history_file(history)
        self.path = Path(path).resolve()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with self.path.open("xb") as stream:
                stream.write(content)
        except FileExistsError:
            raise InputError(
                f"Expected path to be a new file, but {path} exists. Delete it, or choose another."
            ) from None
        self._line_count = len(history.observations)
        self._size = len(content)
        self._is_complete = True

    def write(self, history: HistoryData) -> None:
        """Store `history`, of which only the last observation is new.

        Raises:
            OSError: If the file cannot be written. The next call writes all that is missing.
            InputError: If the file has become read-only, or another process has changed it.
        """
        observations = history.observations
        size = self.path.stat().st_size if self.path.exists() else None
        if size is not None and size != self._size:
            raise InputError("Another process has changed the file, so it is left as it is.")
        max_line_count = _MAX_LINES_PER_OBSERVATION * len(observations)
        can_append = size is not None and self._is_complete and self._line_count < max_line_count
        self._is_complete = False
        if can_append:
            self._append(observations[-1])
        else:
            content = encode_history_file(history)
            write_atomically(self.path, content)
            self._line_count = len(observations)
            self._size = len(content)
        self._is_complete = True

    def _append(self, observation: Observation) -> None:
        try:
            with self.path.open("ab") as stream:
                stream.write(msgspec.json.encode(observation) + b"\n")
        finally:
            self._size = self.path.stat().st_size
        self._line_count += 1


class HistoryReader:
    """Reads a history file that may be growing. Each call decodes only the new lines.

    Args:
        path: The file.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        self._history = HistoryData()
        self._offset = 0
        self._line_number = 2
        self._inode = -1
        self._tail = b""

    def read(self) -> HistoryData:
        """Return the history, which is the same object as before if the file has nothing new.

        Raises:
            InputError: If the file is invalid or exceeds a limit.
            OSError: If the file cannot be read.
        """
        name = self.path.name
        with self.path.open("rb") as stream:
            status = os.fstat(stream.fileno())
            limits.require_at_most(status.st_size, MAX_HISTORY_BYTES, f"bytes in {name}")
            run_id = _read_header(stream, name).run_id
            is_same_file = (status.st_ino, run_id) == (self._inode, self._history.run_id)
            is_continued = is_same_file and self._has_same_tail(stream)
            known = self._history.observations if is_continued else ()
            line_number = self._line_number if is_continued else 2
            if is_continued:
                stream.seek(self._offset)
            added = _read_observations(stream, name, line_number, known[-1] if known else None)
            if is_continued and not added:
                return self._history
            self._offset = stream.tell()
            stream.seek(max(0, self._offset - _TAIL_BYTES))
            self._tail = stream.read(self._offset - stream.tell())
        self._inode = status.st_ino
        self._line_number = line_number + len(added)
        self._history = HistoryData(thin_observations([*known, *added]), run_id)
        return self._history

    def _has_same_tail(self, stream: BinaryIO) -> bool:
        """Return whether the bytes before `_offset` are those last read, without moving `stream`.

        An inode number alone does not identify a file, since a replacement can reuse it.
        """
        position = stream.tell()
        stream.seek(self._offset - len(self._tail))
        tail = stream.read(len(self._tail))
        stream.seek(position)
        return tail == self._tail


def _read_header(stream: BinaryIO, name: str) -> _Header:
    line = stream.readline(_MAX_HEADER_BYTES)
    try:
        fields = msgspec.json.decode(line, type=dict) if line.endswith(b"\n") else {}
    except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
        fields = {}
    version = fields.get("version")
    if fields.get("format") != HISTORY_FORMAT or type(version) is not int or version < 1:
        raise InputError(
            f'{name} is not a Bendlab history: expected a first line with "format": '
            f'"{HISTORY_FORMAT}" and a "version".'
        )
    require_readable_version(version, HISTORY_VERSION, name)
    return deserialize(fields, _Header, f"{name} is damaged at line 1")


def _read_observations(
    stream: BinaryIO, name: str, line_number: int, previous: Observation | None
) -> list[Observation]:
    """Decode the remaining lines, and leave `stream` at the start of an unfinished last one."""
    observations: list[Observation] = []
    while line := stream.readline(MAX_LINE_BYTES + 1):
        limits.require_at_most(len(line), MAX_LINE_BYTES, f"bytes in a line of {name}")
        if not line.endswith(b"\n"):
            stream.seek(-len(line), os.SEEK_CUR)
            break
        limits.require_at_most(line_number - 1, MAX_STORED_OBSERVATIONS, f"observations in {name}")
        previous = _decode_observation(line, previous, f"{name} is damaged at line {line_number}")
        observations.append(previous)
        line_number += 1
    return observations


def _decode_observation(line: bytes, previous: Observation | None, context: str) -> Observation:
    observation: Observation = translate_decode_errors(context, lambda: _DECODER.decode(line))
    if previous is not None:
        try:
            require_order(previous, observation)
        except InputError as error:
            raise InputError(f"{context}: {error}") from None
    return observation
