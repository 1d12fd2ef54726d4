"""Columns of numbers: their decimal mark and their values."""

import math
import re

import numpy as np

from bendlab.engine.data.cells import detect_decimal_mark, parse_number
from bendlab.engine.data.options import AmbiguousDataError
from bendlab.engine.data.table import Column, Table, format_location
from bendlab.engine.errors import format_value
from bendlab.engine.types import Array


def infer_decimal_mark(table: Table, column: Column, cells: list[str], rows: list[int]) -> str:
    """Infer a column's decimal mark from its own cells, or else from the file's other numbers.

    Args:
        table: The file's layout.
        column: The column.
        cells: All its cells.
        rows: The row number of each cell.

    Returns:
        "." or ",".

    Raises:
        AmbiguousDataError: If a cell such as 1.250 has two values, and nothing decides.
    """
    joined = "\n".join(cells)
    if "." not in joined and "," not in joined:
        return "."
    numeric_columns = (other for other in table.columns if other.is_numeric)
    other_cells = (cell for other in numeric_columns for cell in table.get_sample_cells(other))
    detected_mark = detect_decimal_mark(cells) or detect_decimal_mark(other_cells)
    if detected_mark:
        return detected_mark
    if "," not in joined and table.separator in ", " and not _has_thousands_grouping(joined):
        return "."  # Programs that write decimal commas do not separate cells like this.
    for row, cell in zip(rows, cells, strict=True):
        if "." in cell or "," in cell:
            values = {mark: parse_number(cell, mark) for mark in ".,"}
            if not any(map(math.isnan, values.values())) and values["."] != values[","]:
                raise AmbiguousDataError(
                    f"{format_location(row, column)}: {format_value(cell)} could hold a decimal "
                    "mark or a thousands separator.",
                    "decimal",
                    {mark: f"to read it as {value:g}" for mark, value in values.items()},
                )
    return "."


def _has_thousands_grouping(lines: str) -> bool:
    """Detect 865 beside 1.250. Neither fixed decimals nor the shortest form writes both."""
    return all(re.search(pattern, lines, re.MULTILINE) for pattern in (r"^\d{3}$", r"\.\d\d0$"))


def parse_numbers(cells: list[str], decimal: str) -> Array:
    """Parse `cells` with the decimal mark `decimal`. A cell that is not a number gives NaN."""
    joined = "".join(cells)
    if "_" in joined or (decimal == "," and "." in joined):
        return np.array([parse_number(cell, decimal) for cell in cells])
    values = []
    for cell in cells:
        try:  # Most files hold plain numbers, which `float` reads ten times as fast.
            values.append(float(cell if decimal == "." else cell.replace(",", ".")))
        except ValueError:
            values.append(parse_number(cell, decimal))
    return np.array(values)
