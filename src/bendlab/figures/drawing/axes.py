"""Chart axes with logarithmic or integer ticks."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator
from numpy.typing import ArrayLike

from bendlab.figures.drawing.theme import Theme
from bendlab.lab.formatting.numbers import format_number

_SUBDECADE_TICKS = np.log10([1, 2, 5])
_MIN_DECADES = 0.8
_MAX_SUBDIVIDED_DECADES = 2.5
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def _format_power_of_ten(exponent: float) -> str:
    """Format 10 ** `exponent`, which may lie outside the range of floats."""
    decade = math.floor(exponent + 1e-9)
    if abs(decade) < 5:
        return format_number(round(10**exponent, 6), 3)
    mantissa = format_number(10 ** (exponent - decade), 1)
    return f"{mantissa}×10{str(decade).translate(_SUPERSCRIPTS)}".removeprefix("1×")


def configure_log_axis(ax: Axes, exponents: ArrayLike, theme: Theme) -> None:
    """Label the y axis with powers of ten, for data that is plotted as base-10 exponents.

    Args:
        ax: The axes to configure.
        exponents: The values that the limits must include. Non-finite ones are ignored.
        theme: The colors.
    """
    values = np.asarray(exponents, float)
    values = values[np.isfinite(values)]
    low = float(values.min()) if values.size else 0.0
    high = float(values.max()) if values.size else 0.0
    padding = max(0.0, _MIN_DECADES - (high - low)) / 2
    low -= padding
    high += padding
    ax.set_ylim(low - 0.06 * (high - low), high + 0.04 * (high - low))
    if high - low < _MAX_SUBDIVIDED_DECADES:
        decades = np.arange(math.floor(low) - 1, high + 1)
        ticks = np.add.outer(decades, _SUBDECADE_TICKS).ravel()
        ax.yaxis.set_major_locator(FixedLocator(ticks.tolist()))
    else:
        ax.yaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
    ax.yaxis.set_major_formatter(FuncFormatter(lambda exponent, _: _format_power_of_ten(exponent)))
    ax.grid(True, axis="y", color=theme.border, linewidth=0.4)


def configure_integer_axis(ax: Axes, first: int, last: int) -> None:
    """Give the x axis of `ax` integer ticks, and limits that include `first` and `last`."""
    last = max(last, first + 1)
    margin = 0.015 * (last - first)
    ax.set_xlim(first - margin, last + margin)
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.0f}"))
