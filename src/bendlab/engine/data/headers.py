"""Detection of the titles, header and row names of a data file."""

import math
import re
from collections import Counter
from itertools import pairwise

from bendlab.engine.data.cells import is_missing, is_missing_number, is_number, parse_number
from bendlab.engine.data.records import SAMPLE_CHARACTERS, Row
from bendlab.engine.errors import InputError

YEAR = re.compile(r"(19|20)[0-9][0-9]")


def split_header(
    rows: list[Row], start: int, width: int, is_indexed: bool
) -> tuple[list[str], list[Row]]:
    """Separate the header from the data. Rows above the header are titles, and are dropped.

    Args:
        rows: The first rows of the file.
        start: The index in `rows` of the first complete row of data.
        width: The usual number of cells in a row of data.
        is_indexed: Whether the first column holds row names.

    Returns:
        The column names, empty if there is no header, and the rows of data.

    Raises:
        InputError: If the header has too few columns.
    """
    first = rows[start]
    above = [Row(row.number, _strip_comment_prefix(row.cells, width)) for row in rows[:start]]
    text_rows = [
        row for row in above if _is_text_row(row) and not _resembles_data(row, rows[start:])
    ]
    # R leaves the index column out of the header.
    header_widths = (width, width - 1) if is_indexed or not first.cells[-1] else (width,)
    headers = [
        row for row in text_rows if len(row.cells) in header_widths or len(row.cells) > width
    ]
    if not headers:
        if text_rows and text_rows[-1].number == first.number - 1 and len(text_rows[-1].cells) > 2:
            raise InputError(
                f"The header in row {first.number - 1} has {len(text_rows[-1].cells)} columns, "
                f"but row {first.number} has {width}. Give every column a header. Decimal commas "
                "need semicolons between cells."
            )
        # A row with a number or a missing value may be malformed data, so it is not dropped.
        return [], [row for row in above if not is_title(row)] + rows[start:]
    # Among consecutive candidates, the later ones may be malformed data too.
    cell_counts = [sum(not is_missing(cell) for cell in row.cells) for row in headers]
    headers = [
        row for row, count in zip(headers, cell_counts, strict=True) if count == max(cell_counts)
    ]
    row_numbers = {row.number for row in headers}
    header = [row for row in headers if row.number - 1 not in row_numbers][-1]
    omits_index = len(header.cells) < width and bool(first.cells[-1])
    names = ["", *header.cells] if omits_index else header.cells
    return names, [row for row in rows if row.number > header.number]


def _strip_comment_prefix(cells: list[str], width: int) -> list[str]:
    """Remove the "# " with which NumPy's `savetxt` starts a header."""
    if cells[0] == "#" and len(cells) > width:
        return cells[1:]
    return [cells[0].removeprefix("# "), *cells[1:]]


def _is_text_row(row: Row) -> bool:
    text_cells = [cell for cell in row.cells if not is_missing(cell) and not is_number(cell)]
    return len(text_cells) >= 2 and not is_number(row.cells[0])


def _resembles_data(row: Row, body: list[Row]) -> bool:
    """Detect a malformed data row: it has one cell of the wrong type, or a class seen below."""
    numbers = list(filter(is_number, row.cells))
    if not numbers and not any(map(is_missing, row.cells[1:])):
        return False
    first_pairs = zip(row.cells, body[0].cells, strict=False)
    mismatch_count = sum(is_number(cell) != is_number(body_cell) for cell, body_cell in first_pairs)
    has_measurement = bool(numbers) and not YEAR.fullmatch(numbers[0])
    if has_measurement and mismatch_count == 1 and len(row.cells) == len(body[0].cells):
        return True
    pairs = (pair for other in body for pair in zip(row.cells, other.cells, strict=False))
    return any(cell == body_cell and cell and not is_number(cell) for cell, body_cell in pairs)


def is_title(row: Row) -> bool:
    """Return whether `row` starts with text and is too short to be a header or data."""
    first, *rest = row.cells
    return not (is_missing(first) or is_number(first)) and (len(rest) < 2 or not any(rest))


def is_numbered_header(row: Row, below: list[Row]) -> bool:
    """Detect the header 0,1,… that pandas writes for unnamed columns."""
    if row.cells[:3] == ["", "0", "1"]:
        return bool(below)
    has_fraction = (re.search("[.,e]", cell) for other in below for cell in other.cells[:2])
    return row.cells[:2] == ["0", "1"] and len(below) > 1 and all(has_fraction)


def is_year_header(row: Row, below: list[Row]) -> bool:
    """Detect a header such as country,2019,2020, above columns with almost no years."""
    positions = [position for position, cell in enumerate(row.cells) if is_number(cell)]
    if not all(YEAR.fullmatch(row.cells[position]) for position in positions):
        return False
    cells = [
        other.cells[position]
        for other in below
        for position in positions
        if position < len(other.cells)
    ]
    are_distinct = len({row.cells[position] for position in positions}) == len(positions)
    return are_distinct and 10 * sum(bool(YEAR.fullmatch(cell)) for cell in cells) < len(cells)


def may_be_header(row: Row, below: list[Row]) -> bool:
    """Detect a row such as name,400,500,600: ordered numbers, unlike the values below them."""
    below = [other for other in below if len(other.cells) == len(row.cells)]
    if len(below) < 2:
        return False
    values = []
    is_outlier = []
    has_heading = False
    for position, cell in enumerate(row.cells):
        cells = [other.cells[position] for other in below]
        numbers = [_parse_with_either_mark(other) for other in cells if is_number(other)]
        if is_number(cell) and numbers:
            value = _parse_with_either_mark(cell)
            margin = 3 * (max(numbers) - min(numbers))
            is_far = not min(numbers) - margin <= value <= max(numbers) + margin
            is_only_integer = cell.isdecimal() and all(other % 1 for other in numbers)
            values.append(value)
            is_outlier.append(is_far or is_only_integer)
        elif not is_missing_number(cell):
            if cell in cells:
                return False
            # Text above numbers, or a name unlike the classes that repeat under it.
            is_unique = len(cells) >= 4 and min(Counter(cells).values()) > 1
            has_heading |= len(numbers) == len(cells) or is_unique
    differences = [after - before for before, after in pairwise(values)]
    is_ordered = all(difference > 0 for difference in differences) or all(
        difference < 0 for difference in differences
    )
    if not differences or not is_ordered:
        return False
    if has_heading and not any(value % 1 for value in values):
        return True
    return len(below) >= 3 and all(is_outlier)


def _parse_with_either_mark(cell: str) -> float:
    value = parse_number(cell, ".")
    return parse_number(cell, ",") if math.isnan(value) else value


def has_row_names(text: str, separator: str, rows: list[Row]) -> bool:
    """Return whether the first column looks like the row names of R's `write.table`."""
    if has_row_counter(rows):
        return True
    names = [row.cells[0] for row in rows]
    if len(set(names)) < len(names):
        return False
    is_quoted = f'"{names[0]}"{separator}' in text[:SAMPLE_CHARACTERS]
    return is_quoted or (separator in "\t " and not any(map(is_number, names)))


def has_row_counter(rows: list[Row]) -> bool:
    """Return whether the first column counts up from 0 or from 1."""
    labels = [row.cells[0] for row in rows]
    return any(labels == [str(start + offset) for offset in range(len(rows))] for start in (0, 1))
