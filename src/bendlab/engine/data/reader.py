"""Conversion of a CSV, TSV or .xlsx file to a `Dataset`."""

import os
from collections import deque
from itertools import compress, islice
from operator import itemgetter
from pathlib import Path

import numpy as np

from bendlab.engine import limits
from bendlab.engine.data.cells import is_missing, is_missing_number
from bendlab.engine.data.columns import ColumnSelector, choose_columns
from bendlab.engine.data.dataset import MAX_MAGNITUDE, Dataset
from bendlab.engine.data.labels import parse_labels
from bendlab.engine.data.numeric import infer_decimal_mark, parse_numbers
from bendlab.engine.data.options import AmbiguousDataError, DecimalMark, SummaryRows
from bendlab.engine.data.records import Row
from bendlab.engine.data.summaries import MAX_SUMMARY_ROWS, find_summary_rows
from bendlab.engine.data.table import Column, Table, format_location, read_table
from bendlab.engine.errors import InputError, format_value
from bendlab.engine.types import Array, Mask


def read_data(
    path: str | os.PathLike[str] | bytes,
    x: ColumnSelector = None,
    y: ColumnSelector = None,
    target: ColumnSelector = None,
    *,
    classes: bool = False,
    decimal: DecimalMark | None = None,
    header: bool | None = None,
    summary_rows: SummaryRows | None = None,
    worksheet: str | None = None,
) -> Dataset:
    """Read a CSV, TSV or .xlsx file.

    Args:
        path: The file's path, or its bytes.
        x: The column of x, by header or by number from 1. By default the first numeric column
            that is no identifier and no constant.
        y: The column of y. By default the next such column.
        target: The column to predict. By default a categorical column, or else the last.
        classes: Read the targets as names, exactly as written, even if they look like numbers.
        decimal: The decimal mark, for a file in which 1.250 could be read both ways.
        header: Whether a first row that holds numbers is the header.
        summary_rows: Whether to "skip" or "keep" rows that look like sums or means of the others.
        worksheet: The name of the worksheet to read from an .xlsx file.

    Returns:
        Points (N, 2) and targets (N,). Rows with a missing value in a chosen column are left out,
        and listed in `skipped_rows`.

    Raises:
        InputError: If the file is malformed, or is ambiguous and the option for that is not set.
    """
    if not isinstance(path, str | os.PathLike | bytes):
        raise InputError(f"Expected a file's path or its bytes, got {format_value(path)}.")
    for name, value, allowed in (
        ("decimal", decimal, (".", ",")),
        ("header", header, (True, False)),
        ("summary_rows", summary_rows, ("skip", "keep")),
    ):
        if value is not None and value not in allowed:
            raise InputError(
                f"Expected {name} to be {allowed[0]!r} or {allowed[1]!r}, "
                f"got {format_value(value)}."
            )
    if not isinstance(path, bytes):
        with Path(path).open("rb") as file:
            path = file.read(limits.MAX_DATA_BYTES + 1)
    table = read_table(path, header, worksheet)
    columns = choose_columns(table, x, y, target)
    return extract_dataset(table, columns, classes, decimal, summary_rows)


def extract_dataset(
    table: Table,
    columns: list[Column],
    classes: bool = False,
    decimal: DecimalMark | None = None,
    summary_rows: SummaryRows | None = None,
) -> Dataset:
    """Parse three columns of a table.

    Args:
        table: The file's layout.
        columns: The columns of x, y and the target.
        classes: Read the targets as names, exactly as written.
        decimal: The decimal mark. By default it is inferred for each column.
        summary_rows: Whether to "skip" or "keep" rows that look like sums or means.

    Returns:
        The data, without the rows that have a missing value in `columns`.

    Raises:
        InputError: If a cell is invalid, or the file is ambiguous and the option is not set.
    """
    row = table.possible_header
    if row is not None:
        raise AmbiguousDataError(
            f"Row {row.number}, {format_value(', '.join(row.cells))}, could be the header or data.",
            "header",
            {True: "to read it as the header", False: "to read it as data"},
        )
    rows, cells, edge_rows = _gather_cells(table, columns)
    labels = [cell.strip() for cell in cells[2]] if classes or not columns[2].is_numeric else None
    numeric_count = 3 if labels is None else 2
    parsed_columns = []
    for column, column_cells in zip(columns[:numeric_count], cells, strict=False):
        mark = decimal or infer_decimal_mark(table, column, column_cells, rows)
        parsed_columns.append(parse_numbers(column_cells, mark))
    values = np.column_stack(parsed_columns)

    is_missing_cell = _find_missing_cells(values, cells, labels, classes)
    is_skipped = is_missing_cell.any(axis=1)
    is_kept = ~is_skipped
    if summary_rows != "keep":
        indices = [
            index for index in find_summary_rows(values, edge_rows, labels) if is_kept[index]
        ]
        if indices and summary_rows is None:
            raise _create_summary_error(table, indices, rows)
        is_kept[indices] = False
    if not is_kept.any():
        name = columns[int(is_missing_cell.sum(axis=0).argmax())].name
        raise InputError(
            f"Every row has a missing value, most often in column {format_value(name)}. "
            "Choose other columns."
        )
    for index in range(numeric_count):
        _require_numbers(columns[index], cells[index], values[:, index], rows, is_kept)

    targets = values[is_kept, -1]
    notes: list[str] = []
    if labels is not None:
        kept_rows = list(compress(rows, is_kept))
        targets, notes = parse_labels(
            list(compress(labels, is_kept)), columns[2], kept_rows, classes
        )
    if len(table.worksheets) > 1:
        notes.append(
            f"Read worksheet {format_value(table.worksheet)}, one of {len(table.worksheets)}."
        )
    return Dataset(
        values[is_kept, :2],
        targets,
        names=[column.name for column in columns],
        skipped_rows=tuple(compress(rows, is_skipped)),
        notes=tuple(notes),
    )


def require_numeric_targets(data: Dataset) -> None:
    """Raise an `InputError` if the targets of `data` are class names."""
    if data.targets.dtype.kind == "U":
        raise InputError(
            f"Expected numbers in {format_value(data.names[2])}, but most of its values are text."
        )


def _find_missing_cells(
    values: Array, cells: list[list[str]], labels: list[str] | None, classes: bool
) -> Mask:
    """Return (rows, 3). With `classes`, a label such as NA is a name and not a missing value."""
    mask = np.zeros((len(values), 3), bool)
    for row_index, column_index in np.argwhere(np.isnan(values)).tolist():
        mask[row_index, column_index] = is_missing_number(cells[column_index][row_index])
    if labels is not None:
        missing_labels = {""} if classes else set(filter(is_missing, set(labels)))
        mask[:, 2] = [label in missing_labels for label in labels]
    return mask


def _gather_cells(
    table: Table, columns: list[Column]
) -> tuple[list[int], list[list[str]], dict[int, Row]]:
    """Return the row numbers, each chosen column's cells, and the first and last rows by index."""
    select_cells = itemgetter(*(column.position for column in columns))
    width = table.columns[-1].position + 1
    rows: list[int] = []
    selected_cells: list[str] = []
    last_rows: deque[list[str]] = deque(maxlen=MAX_SUMMARY_ROWS)
    for row, cells in table.iter_rows():
        if len(cells) != width:
            if "".join(cells[width:]).strip():
                raise InputError(
                    f"Row {row} has {len(cells)} cells, where the others have {width}. Does a "
                    "number or a name in it hold the separator?"
                )
            if table.separator == " " and len(cells) < width:
                # Spaces do not show which value is absent, so no cell of the row can be trusted.
                cells.clear()
            cells += [""] * (width - len(cells))
        rows.append(row)
        selected_cells += select_cells(cells)
        last_rows.append(cells)
        if len(rows) > limits.MAX_DATA_ROWS:
            raise InputError(f"Expected at most {limits.MAX_DATA_ROWS:,} data rows, got more.")
    if not rows:
        raise InputError("Expected rows of data, but the file has only a header.")
    edge_rows = {0: table.sample[0]}
    for index, cells in enumerate(last_rows, len(rows) - len(last_rows)):
        edge_rows[index] = Row(rows[index], cells)
    return rows, [selected_cells[start::3] for start in range(3)], edge_rows


def _create_summary_error(
    table: Table, indices: list[int], row_numbers: list[int]
) -> AmbiguousDataError:
    number, cells = next(islice(table.iter_rows(), indices[0], None))
    last_number = row_numbers[indices[-1]]
    others = ""
    if len(indices) == 2:
        others = f" So does row {last_number}."
    elif len(indices) > 2:
        others = f" So do {len(indices) - 1:,} other rows, up to row {last_number}."
    pronoun = "them" if others else "it"
    return AmbiguousDataError(
        f"Row {number}, {format_value(', '.join(cells))}, looks like a row of "
        f"totals or means, not a point.{others}",
        "summary_rows",
        {"skip": f"to leave {pronoun} out", "keep": f"to read {pronoun} as data"},
    )


def _require_numbers(
    column: Column, cells: list[str], values: Array, rows: list[int], is_kept: Mask
) -> None:
    invalid = np.flatnonzero(is_kept & ~(np.abs(values) < MAX_MAGNITUDE))
    if len(invalid):
        index = invalid[0]
        reason = "is not a number" if np.isnan(values[index]) else "is too large"
        others = f" The column has {len(invalid):,} such rows." if len(invalid) > 1 else ""
        raise InputError(
            f"{format_location(rows[index], column)}: {format_value(cells[index].strip())} "
            f"{reason}.{others}"
        )
