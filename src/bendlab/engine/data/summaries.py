"""Detection of the rows of sums or means that spreadsheets put in and around a table."""

import re

import numpy as np

from bendlab.engine.data.cells import is_missing, is_number
from bendlab.engine.data.records import Row
from bendlab.engine.numerics import ignore_float_errors
from bendlab.engine.types import Array

MAX_SUMMARY_ROWS = 4

_SUM_TOLERANCE = 1e-3
_MIN_SEARCH_ROWS = 64
_TOTAL_LABEL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)


def find_summary_rows(
    values: Array, edge_rows: dict[int, Row], labels: list[str] | None
) -> list[int]:
    """Find rows that summarize the others, by arithmetic, so in any language.

    Args:
        values: (N, columns). The chosen numeric columns, with NaN where a cell is not a number.
        edge_rows: The first row and the last `MAX_SUMMARY_ROWS`, by their index in `values`.
        labels: Each row's class name, if the targets are classes.

    Returns:
        Increasing indices into `values`: any subtotals, and the first row or the last few.
    """
    subtotals = _find_subtotals(values, labels)
    edge_summaries = _find_edge_summaries(_mask_rows(values, subtotals), edge_rows, labels)
    return sorted({*subtotals, *edge_summaries})


def _mask_rows(values: Array, indices: list[int]) -> Array:
    """Return a copy of `values` with NaN in the rows at `indices`."""
    masked = values.copy()
    masked[indices] = np.nan
    return masked


def _find_subtotals(values: Array, labels: list[str] | None) -> list[int]:
    """Return the indices of the rows that each hold the sums of the rows since the previous one.

    One such row can occur by chance. The rows count only if two or more of them divide the whole
    table into groups, or if the last row is the total of the rows other than them.
    """
    indices: list[int] = []
    confirmed_count = 0
    start = 0
    while (index := _find_next_sum(values, start)) is not None:
        indices.append(index)
        if confirmed_count < 2:
            confirmed_count += _matches_statistics(values[index], values[start:index], False)
        start = index + 1
    if not confirmed_count:
        return []
    if labels is not None:
        # A class that other rows have is no label of a subtotal. The last row may be a total.
        summary_indices = {*indices, len(labels) - 1}
        classes = {label for index, label in enumerate(labels) if index not in summary_indices}
        if any(labels[index] and labels[index] in classes for index in indices):
            return []
    if confirmed_count >= 2 and len(values) - start <= MAX_SUMMARY_ROWS:
        return indices
    other_rows = values[:-1]
    if start == len(values) or _matches_statistics(values[-1], other_rows, False):
        return []
    has_total = _matches_statistics(values[-1], _mask_rows(other_rows, indices), False)
    return indices if has_total else []


@ignore_float_errors
def _find_next_sum(values: Array, start: int) -> int | None:
    """Return the first index at which two or more numbers are all the sums of rows from `start`."""
    row_count = _MIN_SEARCH_ROWS
    # The searched range doubles, so that finding every subtotal takes linear time.
    while True:
        rows = values[start : start + row_count]
        sums = np.nancumsum(rows[:-1], axis=0)
        match_counts = (np.abs(rows[1:] - sums) <= _SUM_TOLERANCE * np.abs(sums)).sum(axis=1)
        is_sum = (match_counts >= 2) & (match_counts == np.isfinite(rows[1:]).sum(axis=1))
        if is_sum.any():
            return start + 1 + int(is_sum.argmax())
        if start + row_count >= len(values):
            return None
        row_count *= 2


def _find_edge_summaries(
    values: Array, edge_rows: dict[int, Row], labels: list[str] | None
) -> list[int]:
    """Return the index of the first row, or those of the last few, if they are summaries."""
    row_count = len(values)

    def is_labeled(index: int) -> bool:
        return any(not (is_number(cell) or is_missing(cell)) for cell in edge_rows[index].cells)

    def is_summary(index: int, other_rows: Array, allow_means: bool) -> bool:
        if labels is not None and labels[index] and labels.count(labels[index]) > 1:
            return False
        has_text_column = labels is not None and bool(labels[index])
        if len(other_rows) < (2 if is_labeled(index) and not has_text_column else 3):
            return False
        return _matches_statistics(values[index], other_rows, allow_means and is_labeled(index))

    for start in range(max(1, row_count - MAX_SUMMARY_ROWS), row_count):
        # Rows such as a mean or a maximum may follow a sum, each with its label.
        if all(map(is_labeled, range(start + 1, row_count))):
            allow_means = start >= row_count - 2
            if is_summary(start, values[:start], allow_means):
                return list(range(start, row_count))
    if row_count > 3 and is_labeled(0) and is_summary(0, values[1:], allow_means=False):
        return [0]
    # A total over filtered or hidden rows matches no statistic, but may still be labeled as one.
    total_labels = filter(_TOTAL_LABEL.fullmatch, map(str.strip, edge_rows[row_count - 1].cells))
    if any(labels is None or labels.count(label) < 2 for label in total_labels):
        return [row_count - 1]
    return []


@ignore_float_errors
def _matches_statistics(row: Array, other_rows: Array, allow_means: bool) -> bool:
    """Return whether `row` has two or more numbers, each the sum or mean of its column."""
    match_count = 0
    for value, column in zip(row, other_rows.T, strict=True):
        finite_values = column[np.isfinite(column)]
        if np.isnan(value) or np.count_nonzero(finite_values) < 2:
            continue
        # The file shows rounded values. Coarse rounding would match ordinary rows by chance.
        decimals = next((count for count in range(12) if round(value, count) == value), 12)
        tolerance = min(0.5 * 10.0**-decimals, 0.05 * finite_values.std())
        total = finite_values.sum()
        is_sum = abs(value - total) <= tolerance + _SUM_TOLERANCE * abs(total)
        is_mean = (
            allow_means
            and finite_values.std() > 0
            and abs(value - finite_values.mean()) <= tolerance
        )
        if not (is_sum or is_mean):
            return False
        match_count += 1
    return match_count >= 2
