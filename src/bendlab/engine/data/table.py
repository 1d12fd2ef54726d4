"""The layout of a data file: its separator, header, and kinds of column."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

from bendlab.engine import limits
from bendlab.engine.data.cells import is_missing_number, is_number, normalize_name
from bendlab.engine.data.headers import (
    has_row_counter,
    has_row_names,
    is_numbered_header,
    is_title,
    is_year_header,
    may_be_header,
    split_header,
)
from bendlab.engine.data.records import (
    SAMPLE_CHARACTERS,
    SEPARATORS,
    Row,
    choose_separator,
    has_two_numbers,
    iter_records,
    sample_rows,
)
from bendlab.engine.data.workbook import read_worksheet
from bendlab.engine.errors import InputError, format_value
from bendlab.engine.text import decode_text

_INDEX_NAME = re.compile(r"|unnamed: \d+(\.\d+)?|index|idx|id|row|rownames|#|no\.?|nr\.?")
_ARFF = re.compile(r"^[ \t]*@relation\s", re.IGNORECASE | re.MULTILINE)
_ZIP_SIGNATURE = b"PK\x03\x04"
_XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"
_END_MARKER = "\0"
"""Appended as a last line. `decode_text` rejects text that contains it."""


class Column(NamedTuple):
    """One column of a data file.

    Attributes:
        position: Its index in a row, from 0.
        name: Its header, or a name such as "column 3".
        is_numeric: Whether at least half of its values are numbers. One bad cell cannot hide it.
        is_index: Whether it holds row numbers or row names.
        is_empty: Whether all its sampled cells are empty.
    """

    position: int
    name: str
    is_numeric: bool
    is_index: bool
    is_empty: bool


@dataclass(frozen=True, repr=False)
class Table:
    """A data file's text and layout.

    Attributes:
        text: The decoded text. A worksheet is converted to CSV.
        separator: The character between cells.
        columns: The columns that have a name or a value.
        sample: The first rows of data.
        has_header: Whether the columns are named.
        possible_header: The first row of data, if it could also be a header of numbers.
        worksheet: The worksheet that was read, if the file is a workbook.
        worksheets: All its visible worksheets.
    """

    text: str
    separator: str
    columns: list[Column]
    sample: list[Row]
    has_header: bool
    possible_header: Row | None
    worksheet: str | None = None
    worksheets: tuple[str, ...] = ()

    def get_sample_cells(self, column: Column) -> list[str]:
        """Return the cells of `column` in `sample`, with "" where a row is too short."""
        position = column.position
        return [row.cells[position] if position < len(row.cells) else "" for row in self.sample]

    def iter_rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield the row number and cells of each nonblank row below the header."""
        # An unclosed quote absorbs all later text, including the end marker.
        row = 0
        cells = [_END_MARKER]
        first_row = self.sample[0].number
        for row, cells in iter_records(self.text, self.separator, [_END_MARKER]):
            if row >= first_row and "".join(cells).strip() and cells[-1][-1:] != _END_MARKER:
                yield row, cells
        if cells != [_END_MARKER]:
            raise InputError(f"Row {row} opens a quote that is never closed.")


def format_location(row: int, column: Column) -> str:
    """Name a cell for a message, as in "Row 4, column 'mass'"."""
    is_unnamed = column.name == f"column {column.position + 1}"
    name = column.name if is_unnamed else f"column {format_value(column.name)}"
    return f"Row {row}, {name}"


def read_table(content: bytes, header: bool | None = None, worksheet: str | None = None) -> Table:
    """Find the layout of a delimited text file or an .xlsx workbook.

    Args:
        content: The file's bytes.
        header: Whether a first row that holds numbers is the header. None infers it.
        worksheet: The name of the worksheet to read from a workbook.

    Returns:
        The text with its layout.

    Raises:
        InputError: If the file has another format, or no rows with two numbers and a target.
    """
    limits.require_at_most(len(content), limits.MAX_DATA_BYTES, "bytes in a data file")
    if content.startswith(_ZIP_SIGNATURE):
        sheet = read_worksheet(content, worksheet)
        table = _infer_layout(sheet.text, ",", {",": sample_rows(sheet.text, ",")}, header)
        return replace(table, worksheet=sheet.name, worksheets=tuple(sheet.workbook_names))
    if content.startswith(_XLS_SIGNATURE):
        raise InputError(
            "An .xls or password-protected workbook cannot be read. Save it as .xlsx or CSV, "
            "with no password."
        )
    if worksheet is not None:
        raise InputError(
            f"Expected an .xlsx file with worksheet {format_value(worksheet)}, got text."
        )
    text = decode_text(content, "the data file")
    if _ARFF.search(text, endpos=SAMPLE_CHARACTERS):
        raise InputError("An ARFF file cannot be read. Save the table as CSV or .xlsx.")
    samples = {separator: sample_rows(text, separator) for separator in SEPARATORS}
    delimited_rows = chain.from_iterable(samples[separator] for separator in SEPARATORS[:-1])
    if "\t" in text and not any(map(has_two_numbers, delimited_rows)):
        text = text.replace("\t", " ")  # Columns aligned with both spaces and tabs.
        samples[" "] = sample_rows(text, " ")
    separator = choose_separator(samples)
    return _infer_layout(text, separator, samples, header)


def _infer_layout(
    text: str, separator: str, samples: dict[str, list[Row]], header: bool | None
) -> Table:
    rows = samples[separator]
    data = [row for row in rows if len(row.cells) >= 3 and has_two_numbers(row)]
    if not data:
        raise InputError(
            "Expected rows with two numbers and a target, such as 0.5,1.2,cat, separated by "
            f"commas, semicolons or tabs, but {_explain_missing_data(samples)}."
        )
    width = Counter(len(row.cells) for row in data).most_common(1)[0][0]
    start = rows.index(next(row for row in data if len(row.cells) >= width))
    first, *below = rows[start:]
    if header is None and (is_numbered_header(first, below) or is_year_header(first, below)):
        names = first.cells
        body = below
    else:
        is_indexed = has_row_names(text, separator, rows[start:])
        names, body = split_header(rows, start, width, is_indexed)
    if header and not names:
        names = first.cells
        body = below
    if header is False and names:
        body = [row for row in rows if row.number >= body[0].number or not is_title(row)]
        names = []
    if not body:
        raise InputError("Expected rows of data, but the file has only a header.")
    is_ambiguous = header is None and not names and may_be_header(first, below)
    columns = _infer_columns(names, body, width)
    return Table(
        text,
        separator,
        columns,
        sample=body,
        has_header=bool(names),
        possible_header=first if is_ambiguous else None,
    )


def _explain_missing_data(samples: dict[str, list[Row]]) -> str:
    """Return a clause that says why no row looks like data."""
    if not all(samples.values()):
        return "the file is empty"
    delimited = (rows for separator, rows in samples.items() if separator != " ")
    rows = max(delimited, key=lambda rows: len(rows[-1].cells))
    width = len(rows[-1].cells)
    if width < 3:
        return f"the file has {width} {'columns' if width > 1 else 'column'}"
    if len(rows) == 1:
        return "the file has only a header"
    names = rows[0].cells + [""] * width
    text_cells = [
        f"{cell[:20]!r} under {name[:20]!r}"
        for name, cell in zip(names, rows[-1].cells, strict=False)
        if not is_number(cell)
    ]
    return f"row {rows[-1].number} has {', '.join(text_cells[:4])}"


def _infer_columns(header: list[str], body: list[Row], width: int) -> list[Column]:
    columns: list[Column] = []
    for position in range(max(width, len(header))):
        name = normalize_name(header[position]) if position < len(header) else ""
        cells = [row.cells[position] for row in body if position < len(row.cells)]
        if not name and not any(cells):
            continue
        present_cells = [cell for cell in cells if not is_missing_number(cell)]
        is_numeric = 0 < len(present_cells) <= 2 * sum(map(is_number, present_cells))
        is_leading = all(column.is_index for column in columns)
        looks_like_index = _INDEX_NAME.fullmatch(name.lower()) if header else has_row_counter(body)
        is_index = is_leading and bool(looks_like_index) and (bool(header) or position == 0)
        name = name or f"column {position + 1}"
        columns.append(Column(position, name, is_numeric, is_index, not any(cells)))
    if sum(not column.is_index for column in columns) < 3:
        return [column._replace(is_index=False) for column in columns]
    return columns
