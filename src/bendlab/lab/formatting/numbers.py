"""Numbers as text. `web/src/controls/numbers.ts` has the same formats for the page."""

import math
from decimal import Decimal

import numpy as np
from numpy.typing import ArrayLike

from bendlab.engine.rounding import is_partial, round_decimal, round_percent

MIN_FIXED_EXPONENT = -4
MAX_FIXED_EXPONENT = 6
"""The inclusive range of decimal exponents that are written without a power of ten."""
EXACT_TOLERANCE = 1e-12
"""The relative error within which a rounded number counts as equal to the original."""

_MIN_GROUPED_EXPONENT = 4
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def _split_number(number: float, digits: int, keep_zeros: bool) -> tuple[str, int | None]:
    """Return the mantissa's text and the exponent, which is None from 1e-4 up to 1e7.

    With `keep_zeros`, trailing zeros are dropped only if the rounded value equals `number`.
    """
    if math.isnan(number):
        return "undefined", None
    if math.isinf(number):
        return "∞" if number > 0 else "-∞", None
    is_small_integer = float(number).is_integer() and abs(number) < 10 ** (MAX_FIXED_EXPONENT + 1)
    rounded = Decimal(int(number)) if is_small_integer else round_decimal(number, digits)
    is_exact = abs(float(rounded) - number) <= EXACT_TOLERANCE * abs(number)
    if is_exact or not keep_zeros:
        rounded = rounded.normalize()
    exponent = rounded.adjusted()
    if MIN_FIXED_EXPONENT <= exponent <= MAX_FIXED_EXPONENT:
        text = f"{rounded:,f}" if exponent >= _MIN_GROUPED_EXPONENT else f"{rounded:f}"
        return text, None
    return f"{rounded.scaleb(-exponent):f}", exponent


def format_number(number: float, digits: int = 4) -> str:
    """Format a number for a label, like the page's `formatLabel`.

    Args:
        number: The value.
        digits: The number of significant digits.

    Returns:
        Text such as `0.25` or `−1.234×10⁻⁷`.
    """
    mantissa, exponent = _split_number(number, digits, keep_zeros=False)
    mantissa = mantissa.replace("-", "−")
    if exponent is None:
        return mantissa
    return f"{mantissa}×10{str(exponent).translate(_SUPERSCRIPTS)}".removeprefix("1×")


def format_percent(fraction: float, decimals: int = 1) -> str:
    """Format a fraction as a percentage, like the page's `formatPercent`.

    Args:
        fraction: The value, where 1 is 100%.
        decimals: The number of decimal places.

    Returns:
        Text such as `81.3%`. Only exactly 0 or 1 gives `0%` or `100%`; a value closer to either
        than the last decimal place gives `<0.1%` or `>99.9%`.
    """
    if not math.isfinite(fraction):
        return "undefined"
    value = round_percent(fraction, decimals)
    if value in (0, 100):
        return f"{value:.0f}%"
    text = f"{value:.{decimals}f}%"
    step_count = 100 * 10**decimals
    if is_partial(fraction) and fraction < 1 / step_count:
        return f"<{text}"
    if is_partial(fraction) and fraction > (step_count - 1) / step_count:
        return f">{text}"
    return text


def format_tex(value: ArrayLike, digits: int = 4) -> str:
    """Format a value in TeX, with the digits of the page's `formatReadout`.

    Args:
        value: A number, a column of shape (n,) or a matrix of shape (m, n).
        digits: The number of significant digits.

    Returns:
        TeX source. A matrix has no brackets, since the page draws them.
    """
    array = np.asarray(value, dtype=float)
    if array.ndim:
        rows = array.reshape(len(array), -1)
        body = r" \\ ".join(" & ".join(format_tex(entry, digits) for entry in row) for row in rows)
        return rf"\begin{{matrix}} {body} \end{{matrix}}"
    mantissa, exponent = _split_number(float(array), digits, keep_zeros=True)
    mantissa = mantissa.replace("undefined", r"\text{undefined}").replace(",", "{,}")
    return mantissa if exponent is None else rf"{mantissa}{{\times}}10^{{{exponent}}}"
