"""Selection of the columns for x, y and the target."""

import math
import re
from typing import NamedTuple

from bendlab.engine import limits
from bendlab.engine.data.cells import is_missing, normalize_name
from bendlab.engine.data.dataset import is_few_integers
from bendlab.engine.data.headers import YEAR
from bendlab.engine.data.table import Column, Table
from bendlab.engine.errors import InputError, format_value

ColumnSelector = str | int | None
"""A column's header, or its number counting from 1."""

_IDENTIFIER_NAME = re.compile(r"(?i:(.*[ _.-])?(uu)?id|id[ _.-].*)|.*[a-z](Id|ID)")
_TARGET_NAME = re.compile(r"targets?|labels?|class|outcome|species|survived|diagnosis")
_MAX_LISTED_COLUMNS = 20
_MIN_COUNTER_ROWS = 20
"""In fewer rows, consecutive integers are as likely to be a typed example as row numbers."""


class _ColumnProfile(NamedTuple):
    """Properties of a column, inferred from its first rows."""

    column: Column
    is_uninformative: bool
    """It is an identifier, a constant, or mostly missing."""
    is_categorical: bool
    is_binary: bool
    is_complete: bool


def choose_columns(
    table: Table, x: ColumnSelector = None, y: ColumnSelector = None, target: ColumnSelector = None
) -> list[Column]:
    """Find the requested columns, and choose defaults for the rest.

    Identifiers, constants and mostly missing columns are used only if no others are left. The
    default target is a categorical column, or else the last. The default inputs are the first two
    numeric columns that remain.

    Args:
        table: The file's layout.
        x: The column of x. None chooses the default, as it does for `y` and `target`.
        y: The column of y.
        target: The column to predict.

    Returns:
        The columns of x, y and the target.

    Raises:
        InputError: If a requested column does not exist, or too few columns are numeric.
    """
    chosen = [
        None if selector is None else _find_column(table, selector) for selector in (x, y, target)
    ]
    available = [column for column in table.columns if column not in chosen and not column.is_index]
    if sum(not column.is_empty for column in available) >= chosen.count(None):
        available = [column for column in available if not column.is_empty]
    constants = _find_constant_columns(table, available) if None in chosen else set()
    profiles = [
        _profile_column(table, column, column.position in constants) for column in available
    ]
    x_column, y_column, target_column = chosen
    input_count = [x_column, y_column].count(None)
    target_column = target_column or _choose_target(profiles, input_count)
    default_inputs = iter(_choose_inputs(profiles, target_column, input_count))
    x_column = x_column or next(default_inputs, None)
    y_column = y_column or next(default_inputs, None)
    if x_column is None or y_column is None or target_column is None:
        kinds = (
            f"{column.name} ({'numbers' if column.is_numeric else 'text'})"
            for column in table.columns[:_MAX_LISTED_COLUMNS]
        )
        raise InputError(f"Expected two columns of numbers and a target, got {', '.join(kinds)}.")
    return [x_column, y_column, target_column]


def _choose_inputs(
    profiles: list[_ColumnProfile], target: Column | None, input_count: int
) -> list[Column]:
    """Choose up to `input_count` numeric columns in file order, preferring informative ones."""
    numeric = [
        profile for profile in profiles if profile.column.is_numeric and profile.column != target
    ]
    preferred = sorted(numeric, key=lambda profile: profile.is_uninformative)[:input_count]
    return [profile.column for profile in numeric if profile in preferred]


def _find_column(table: Table, selector: str | int) -> Column:
    text = normalize_name(str(selector))
    matches = (
        [column for column in table.columns if column.name == text and isinstance(selector, str)]
        or [column for column in table.columns if str(column.position + 1) == text]
        or [column for column in table.columns if column.name.casefold() == text.casefold()]
    )
    if len(matches) > 1:
        raise InputError(
            f"Several columns are called {format_value(text)}; give the number of one."
        )
    if not matches:
        names = ", ".join(column.name for column in table.columns[:_MAX_LISTED_COLUMNS])
        raise InputError(
            f"Expected one of the columns {names}, or its number from 1, "
            f"got {format_value(selector)}."
        )
    return matches[0]


def _choose_target(profiles: list[_ColumnProfile], input_count: int) -> Column | None:
    """Choose a target that leaves `input_count` numeric columns for the inputs."""
    informative = [profile for profile in profiles if not profile.is_uninformative]
    candidates = _list_target_candidates(informative, input_count)
    if not candidates:
        candidates = _list_target_candidates(profiles, input_count)
        return candidates[-1].column if candidates else None
    last = candidates[-1]
    if _TARGET_NAME.fullmatch(last.column.name.lower()):
        return last.column

    def rank_candidate(profile: _ColumnProfile) -> tuple[bool, bool, bool]:
        is_named = bool(_TARGET_NAME.fullmatch(profile.column.name.lower()))
        return is_named, profile.is_complete, profile is last

    # A few integers are usually a count or a rating, unless their position or name marks a label.
    categorical = [
        profile
        for profile in candidates
        if profile.is_categorical
        and (
            not profile.column.is_numeric
            or profile is last
            or (
                profile is informative[0]
                and profile.is_binary
                and len(informative) > input_count + 1
            )
            or _TARGET_NAME.fullmatch(profile.column.name.lower())
        )
    ]
    return max(categorical, key=rank_candidate, default=last).column


def _list_target_candidates(
    profiles: list[_ColumnProfile], input_count: int
) -> list[_ColumnProfile]:
    numeric_count = sum(profile.column.is_numeric for profile in profiles)
    return [
        profile for profile in profiles if numeric_count - profile.column.is_numeric >= input_count
    ]


def _profile_column(table: Table, column: Column, is_constant: bool) -> _ColumnProfile:
    cells = table.get_sample_cells(column)
    present_cells = [cell for cell in cells if not is_missing(cell)]
    distinct = set(present_cells)
    if column.is_numeric:
        is_categorical = is_few_integers(list(map(_parse_integer, distinct)), len(present_cells))
        is_categorical &= not all(map(YEAR.fullmatch, distinct))
    else:
        is_categorical = len(distinct) <= min(limits.MAX_CLASSES, 0.75 * len(present_cells))
    is_identifier = not is_categorical and _is_identifier(table, column, present_cells)
    return _ColumnProfile(
        column,
        is_uninformative=is_identifier or is_constant or 2 * len(present_cells) < len(cells),
        is_categorical=is_categorical,
        is_binary=len(distinct) == 2 and len(present_cells) >= 6,
        is_complete=len(present_cells) == len(cells),
    )


def _parse_integer(cell: str) -> float:
    """Parse a cell such as 3 or 3.0. Return NaN for any other."""
    match = re.fullmatch(r"([-+]?[0-9]{1,15})([.,]0*)?", cell.replace("−", "-"))
    return float(match[1]) if match else math.nan


def _is_identifier(table: Table, column: Column, cells: list[str]) -> bool:
    if not column.is_numeric:
        return len(cells) >= 3
    if _IDENTIFIER_NAME.fullmatch(column.name):
        return True
    if column.position > 0 or column.name.lower() == "x" or len(cells) < _MIN_COUNTER_ROWS:
        return False
    values = list(map(_parse_integer, cells))
    if all(value == values[0] + index for index, value in enumerate(values)):
        return not YEAR.fullmatch(cells[0])
    is_serial_number = all(value >= 1000 for value in values) and max(values) >= 1e6
    return not table.has_header and is_serial_number and len(set(cells)) >= 0.9 * len(cells)


def _find_constant_columns(table: Table, columns: list[Column]) -> set[int]:
    """Find the positions of constant columns. It reads every row, since a file may be sorted."""
    if len(table.sample) < 3:
        return set()
    constants = {}
    for column in columns:
        values = {cell for cell in table.get_sample_cells(column) if not is_missing(cell)}
        if len(values) == 1:
            constants[column.position] = values.pop()
    for _, cells in table.iter_rows():
        if not constants:
            break
        for position, value in list(constants.items()):
            cell = cells[position] if position < len(cells) else ""
            if cell.strip() != value and not is_missing(cell):
                del constants[position]
    return set(constants)
