"""Class names: their Unicode forms and letter case."""

from collections import Counter

import numpy as np

from bendlab.engine.data.cells import normalize_name
from bendlab.engine.data.dataset import MAX_CLASS_NAME_LENGTH, Targets
from bendlab.engine.data.options import AmbiguousDataError
from bendlab.engine.data.table import Column, format_location
from bendlab.engine.errors import InputError, format_value

_MAX_CODE_LENGTH = 2
"""Names up to this length, such as Aa, are codes in which letter case may matter."""

_MAX_LISTED_MERGES = 5


def parse_labels(
    cells: list[str], column: Column, rows: list[int], case_sensitive: bool
) -> tuple[Targets, list[str]]:
    """Read a column of class names.

    Args:
        cells: The column's cells, none of them missing.
        column: The column, for messages.
        rows: The row number of each cell.
        case_sensitive: Whether names that differ only in letter case are different classes.

    Returns:
        The names, (N,), and a note that lists the spellings that were merged, if any were.

    Raises:
        InputError: If a cell is no class name, or letter case may tell classes apart.
    """
    names = {}
    counts: Counter[str] = Counter()
    for cell, count in Counter(cells).items():
        if len(cell) > MAX_CLASS_NAME_LENGTH or "\n" in cell:
            raise InputError(
                f"{format_location(rows[cells.index(cell)], column)}: {format_value(cell)} "
                "is not a class name of one short line."
            )
        names[cell] = normalize_name(cell)
        counts[names[cell]] += count
    merges = {} if case_sensitive else _find_case_variants(counts)
    if merges and _is_case_significant(counts, merges):
        variant, canonical = next(iter(merges.items()))
        row = next(row for row, cell in zip(rows, cells, strict=True) if names[cell] == variant)
        raise AmbiguousDataError(
            f"{format_location(row, column)}: {format_value(canonical)} and "
            f"{format_value(variant)} could be one class or two. If they are one, spell them "
            "alike.",
            "classes",
            {True: "to keep them apart"},
        )
    names = {cell: merges.get(name, name) for cell, name in names.items()}
    return np.array([names[cell] for cell in cells]), _describe_merges(merges)


def _find_case_variants(counts: Counter[str]) -> dict[str, str]:
    """Map each rarer spelling, such as YES, to the most frequent, such as yes."""
    canonical: dict[str, str] = {}
    for name, _ in counts.most_common():
        canonical.setdefault(name.casefold(), name)
    spellings = {name: canonical[name.casefold()] for name in counts}
    return {name: spelling for name, spelling in spellings.items() if spelling != name}


def _is_case_significant(counts: Counter[str], merges: dict[str, str]) -> bool:
    """Detect codes such as Aa or AaBb, and merges that would leave a single class."""
    spellings = [*merges, *merges.values()]
    return (
        len(counts) - len(merges) < 2
        or max(map(len, counts)) <= _MAX_CODE_LENGTH
        or any(len(name) == 1 for name in spellings)
        or any(
            name not in (name.lower(), name.upper(), name.title(), name.capitalize())
            for name in spellings
        )
    )


def _describe_merges(merges: dict[str, str]) -> list[str]:
    pairs = [
        f"{format_value(variant)} as {format_value(canonical)}"
        for variant, canonical in merges.items()
    ]
    if len(pairs) > _MAX_LISTED_MERGES:
        pairs[_MAX_LISTED_MERGES:] = [f"and {len(pairs) - _MAX_LISTED_MERGES:,} more"]
    return [f"Read {', '.join(pairs)}."] if pairs else []
