"""Conversion of an .xlsx worksheet to comma-separated text."""

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from bendlab.engine import limits
from bendlab.engine.errors import InputError, format_value

MAX_UNZIPPED_BYTES = 32_000_000
MAX_CELLS = 5_000_000
"""Counts empty cells and rows too, which take no bytes in the file."""

_PREVIEW_ROWS = 100
_THREE_DECIMALS = re.compile(r"-?[0-9]+\.[0-9]{3}")


class Worksheet(NamedTuple):
    """One worksheet, converted to CSV.

    Attributes:
        text: One CSV record for each row of the worksheet, blank rows included.
        name: The worksheet's name.
        workbook_names: The names of all the workbook's visible worksheets.
    """

    text: str
    name: str
    workbook_names: list[str]


def read_worksheet(content: bytes, name: str | None = None) -> Worksheet:
    """Read one worksheet of a workbook. Formulas give their stored results.

    Args:
        content: The bytes of an .xlsx file.
        name: The worksheet to read. By default, the first visible one with a row of two numbers.

    Returns:
        The worksheet as CSV text.

    Raises:
        InputError: If the workbook is damaged or too large, or has no worksheet `name`.
    """
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # On cell styles.
            return _convert_workbook(content, name)
    except InputError, MemoryError, ImportError:
        raise
    except Exception as error:  # openpyxl passes on whatever its parsers raise.
        raise InputError(
            "Expected an .xlsx workbook, got a damaged one or another kind of ZIP archive, such "
            "as .ods. Save the table as .xlsx or CSV."
        ) from error


def _convert_workbook(content: bytes, name: str | None) -> Worksheet:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        # zipfile never inflates a member past its declared size.
        size = sum(member.file_size for member in archive.infolist())
    if size > MAX_UNZIPPED_BYTES:
        raise InputError(
            f"Expected a workbook of at most {MAX_UNZIPPED_BYTES:,} bytes unzipped, got {size:,}. "
            "Save the table as CSV, which may be larger."
        )
    from openpyxl import load_workbook  # Imported here to keep it out of the lab's start-up time.

    workbook = load_workbook(io.BytesIO(content), read_only=True, data_only=True, keep_links=False)
    names = [sheet.title for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
    if name is not None and name not in workbook.sheetnames:
        raise InputError(
            f"Expected one of the worksheets {format_value(names)}, got {format_value(name)}."
        )
    for sheet in workbook.worksheets:
        sheet.reset_dimensions()  # Some writers declare wrong ones.
    if name is None:
        name = names[0]
        for candidate in names:
            preview = workbook[candidate].iter_rows(max_row=_PREVIEW_ROWS, values_only=True)
            if any(map(_has_two_numbers, preview)):
                name = candidate
                break
    return Worksheet(_format_rows(workbook[name].iter_rows(values_only=True)), name, names)


def _has_two_numbers(row: Sequence[object]) -> bool:
    return sum(isinstance(value, int | float) for value in row) >= 2


def _format_rows(rows: Iterable[Sequence[object]]) -> str:
    records = []
    cell_count = 0
    character_count = 0
    for row in rows:
        cells = [_format_cell(value) for value in row]
        cell_count += max(1, len(cells))
        character_count += sum(map(len, cells))
        if cell_count > MAX_CELLS or character_count > limits.MAX_DATA_BYTES:
            raise InputError(
                f"Expected a worksheet of at most {MAX_CELLS:,} cells and "
                f"{limits.MAX_DATA_BYTES:,} characters, got more."
            )
        records.append(cells)
    # A worksheet omits a row's trailing empty cells, and CSV has them.
    width = max(map(len, records), default=0)
    limits.require_at_most(width * sum(map(any, records)), MAX_CELLS, "cells in a worksheet")
    text = io.StringIO()
    csv.writer(text).writerows(
        cells + [""] * (width - len(cells)) if any(cells) else [] for cells in records
    )
    return text.getvalue()


def _format_cell(value: object) -> str:
    text = "" if value is None else str(value)
    if isinstance(value, float) and _THREE_DECIMALS.fullmatch(text):
        return f"{text}0"  # A fourth decimal rules out reading the point as a thousands separator.
    return text
