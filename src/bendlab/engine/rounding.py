"""The rounding rule for displayed numbers: to nearest, with ties away from zero.

Python's format specifiers round ties to even, so 1.0625 would be 1.062 here and 1.063 in the page.
`web/src/controls/numbers.ts` applies the same rule, and a test compares the two.
"""

import math
from decimal import ROUND_HALF_UP, Context, Decimal


def round_decimal(number: float, digits: int) -> Decimal:
    """Round the exact value of `number` to `digits` significant digits, as a Decimal."""
    return Context(prec=digits, rounding=ROUND_HALF_UP).create_decimal_from_float(float(number))


def round_significant(number: float, digits: int) -> float:
    """Round `number` to `digits` significant digits. NaN and infinities are unchanged."""
    return float(round_decimal(number, digits))


def round_percent(fraction: float, decimals: int = 1) -> float:
    """Convert a fraction to a rounded percentage.

    Args:
        fraction: A proportion, where 1 is 100%. NaN and infinities are returned unchanged.
        decimals: The number of decimal places to keep.

    Returns:
        The percentage. It is 0 or 100 only if `fraction` is 0 or 1, so 0.9996 gives 99.9.
    """
    if not math.isfinite(fraction):
        return fraction
    step_count = 100 * 10**decimals
    steps = math.floor(step_count * abs(fraction) + 0.5)
    if is_partial(fraction):
        steps = min(max(steps, 1), step_count - 1)
    return math.copysign(steps / 10.0**decimals, fraction) + 0.0


def is_partial(fraction: float) -> bool:
    """Whether `fraction` is strictly between 0 and 1. A sum within 1e-12 of 1 counts as 1."""
    return 0 < fraction < 1 - 1e-12
