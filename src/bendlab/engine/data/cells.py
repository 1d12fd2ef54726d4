"""Numbers as spreadsheets write them: 1.5, 1,5, 1,234.5, 1.234,5, 1 234, −3, (3), 12% and $4."""

import math
import re
import unicodedata
from collections.abc import Iterable

_MISSING_VALUES = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "?"})
_PLACEHOLDERS = frozenset({"-", "--", "–", "—", ".", "..", "...", "…", "none", "missing"})
"""Missing values among numbers. Among names, they can be classes."""
_ASCII_EQUIVALENTS = str.maketrans({"−": "-", "\u00a0": " ", "\u202f": " ", "’": "'"})
_DECISIVE_VOTE_COUNT = 50
_CURRENCY = re.compile(r" ?[$€£¥] ?")


def _compile_number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    integer = rf"[0-9]+|[1-9][0-9]{{0,2}}(?:[{thousands} '][0-9]{{3}})+"
    digits = rf"(?:{integer})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+"
    return re.compile(rf"([-+]?(?:{digits})(?:[eE][-+]?[0-9]+)?)( ?%)?")


_NUMBER_PATTERNS = {".": _compile_number_pattern(".", ","), ",": _compile_number_pattern(",", ".")}
_TO_FLOAT_SYNTAX = {".": str.maketrans("", "", ", '"), ",": str.maketrans(",", ".", ". '")}


def is_missing(cell: str) -> bool:
    """Return whether `cell` is empty or a marker such as NA."""
    return cell.strip().lower() in _MISSING_VALUES


def is_missing_number(cell: str) -> bool:
    """Return whether `cell` counts as missing in a numeric column, where a dash does too."""
    return is_missing(cell) or cell.strip().lower() in _PLACEHOLDERS


def normalize_name(text: str) -> str:
    """Convert `text` to Unicode NFC, and collapse its whitespace to single spaces."""
    return unicodedata.normalize("NFC", " ".join(text.split()))


def parse_number(cell: str, decimal: str) -> float:
    """Parse `cell` with the decimal mark `decimal`. Return NaN if it is not a number."""
    text = _CURRENCY.sub("", cell.translate(_ASCII_EQUIVALENTS).strip(), count=1)
    if text[:1] + text[-1:] == "()":  # Accounting notation for a negative number.
        text = f"-{text[1:-1]}"
    match = _NUMBER_PATTERNS[decimal].fullmatch(text)
    if not match:
        return math.nan
    return float(match[1].translate(_TO_FLOAT_SYNTAX[decimal])) / (100 if match[2] else 1)


def is_number(cell: str) -> bool:
    """Return whether `cell` is a number with either decimal mark."""
    return any(not math.isnan(parse_number(cell, decimal)) for decimal in _NUMBER_PATTERNS)


def detect_decimal_mark(cells: Iterable[str]) -> str | None:
    """Take a majority vote among the cells that parse with only one decimal mark.

    Args:
        cells: Any cells. Those such as 1,234 and 1.234 parse both ways, and do not vote.

    Returns:
        "." or ",", or None if no cell votes.
    """
    votes = {".": 0, ",": 0}
    for cell in cells:
        if "." in cell or "," in cell:
            valid_marks = [mark for mark in votes if not math.isnan(parse_number(cell, mark))]
            if len(valid_marks) == 1:
                votes[valid_marks[0]] += 1
                if votes[valid_marks[0]] == _DECISIVE_VOTE_COUNT:
                    break
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None
