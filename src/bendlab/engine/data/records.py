"""Splitting of delimited text into rows, and detection of its separator."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from bendlab.engine.data.cells import is_number
from bendlab.engine.errors import InputError

SEPARATORS = "\t;|, "
"""In order of preference: a comma may also be a decimal mark, and a space may be in a name."""
_SAMPLE_ROWS = 300
SAMPLE_CHARACTERS = 300_000
_SPLIT_NUMBERS = re.compile(r"[0-9][-+0-9eE]*( +[-+0-9eE]+)+")
"""The text between the commas of `1,5 2,5`: the end of one number and the start of the next."""
_LINE = re.compile(r"[^\r\n]+(?:\r\n?|\n)?|\r\n?|\n")


class Row(NamedTuple):
    """One row of a data file.

    Attributes:
        number: Its number in a spreadsheet: from 1, counting blank rows.
        cells: Its cells.
    """

    number: int
    cells: list[str]


def iter_records(
    text: str, separator: str, end: Iterable[str] = ()
) -> Iterator[tuple[int, list[str]]]:
    """Parse delimited text.

    Args:
        text: The file's text.
        separator: The character between cells.
        end: Lines to append to `text`.

    Yields:
        Each record's row number, from 1, and its cells.

    Raises:
        InputError: If a cell exceeds the `csv` module's size limit.
    """
    # A StringIO would copy the text, at four bytes a character.
    lines = chain(map(re.Match.group, _LINE.finditer(text)), end)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        yield from enumerate(reader, 1)
    except csv.Error:
        raise InputError(
            f"A cell near line {reader.line_num} is far too long. Is a quote left open above it?"
        ) from None


def sample_rows(text: str, separator: str) -> list[Row]:
    """Return the first complete, nonblank rows of `text`, with their cells stripped."""
    prefix = text[: min(SAMPLE_CHARACTERS, csv.field_size_limit())]
    rows = (
        Row(number, [cell.strip() for cell in cells])
        for number, cells in iter_records(prefix, separator)
    )
    nonblank_rows = list(islice((row for row in rows if any(row.cells)), _SAMPLE_ROWS))
    return nonblank_rows if len(prefix) == len(text) else nonblank_rows[:-1]


def has_two_numbers(row: Row) -> bool:
    """Return whether `row` has enough numbers for a point."""
    return len(list(islice(filter(is_number, row.cells), 2))) == 2


def choose_separator(samples: dict[str, list[Row]]) -> str:
    """Return the separator whose `sample_rows` look most like data. Ties go to the first."""
    scores = {
        separator: sum(_supports_separator(separator, row) for row in rows)
        for separator, rows in samples.items()
    }
    return max(scores, key=scores.__getitem__)


def _supports_separator(separator: str, row: Row) -> bool:
    """Return whether `row` is evidence for `separator`. A space counts only if no other occurs."""
    if separator == "," and row.cells[1:-1] and all(map(_SPLIT_NUMBERS.fullmatch, row.cells[1:-1])):
        return False
    words = "".join(cell for cell in row.cells if not is_number(cell)) if separator == " " else ""
    return has_two_numbers(row) and not any(other in words for other in SEPARATORS[:-1])
