"""Windows that bound a set of points."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bendlab.engine.types import Array, Window


@dataclass(frozen=True)
class WindowOptions:
    """How `fit_window` pads a bounding box.

    A box is degenerate if it has no extent. It is then padded by
    `max(fallback_padding, fallback_scale * magnitude)`, where `magnitude` is its distance from 0.

    Attributes:
        margin: The padding on each side, as a fraction of the box's extent.
        square: Whether both axes get the larger extent. Otherwise each is padded separately.
        tolerance: The smallest usable length, as a fraction of `magnitude`. A square with a
            smaller half-width is degenerate; a rectangle is padded by at least this length.
        fallback_padding: The minimum padding of a degenerate box.
        fallback_scale: The padding of a degenerate box, as a fraction of `magnitude`.
        norm: Combines the magnitudes along x and y into that of a square.
    """

    margin: float
    square: bool = False
    tolerance: float = 0.0
    fallback_padding: float = 1.0
    fallback_scale: float = 1.0
    norm: Callable[[float, float], float] = max


TIGHT_WINDOW = WindowOptions(margin=0.0, fallback_scale=1e-6)
"""The bounding box itself, widened only along an axis on which it has no extent."""
DATA_WINDOW = WindowOptions(margin=0.08, tolerance=1e-12, fallback_scale=0.08)
"""A rectangle around a dataset, whose two columns may have different units."""
SAMPLE_WINDOW = WindowOptions(margin=0.2, square=True, tolerance=1e-9, norm=math.hypot)
"""A square around a few marked points, with room for their labels."""
OUTPUT_WINDOW = WindowOptions(margin=0.05, square=True, tolerance=1e-11, fallback_padding=2.0)
"""A square around the outputs of a network."""

_MIN_HALF_WIDTH = 1e-299
"""Pixel sizes in a smaller window would underflow."""


def fit_window(points: Array, options: WindowOptions) -> Window:
    """Compute a window that contains `points`.

    Args:
        points: At least one finite point, as columns (2, N).
        options: The padding and shape of the window.

    Returns:
        The window (xmin, xmax, ymin, ymax).
    """
    low = points.min(axis=1)
    high = points.max(axis=1)
    if options.square:
        low, high = _pad_to_square(low, high, options)
    else:
        low, high = _pad_each_axis(low, high, options)
    return float(low[0]), float(high[0]), float(low[1]), float(high[1])


def _pad_to_square(low: Array, high: Array, options: WindowOptions) -> tuple[Array, Array]:
    center = (low + high) / 2
    half_width = (0.5 + options.margin) * float((high - low).max())
    magnitude = options.norm(*np.maximum(np.abs(low), np.abs(high)).tolist())
    if half_width < max(options.tolerance * magnitude, _MIN_HALF_WIDTH):
        half_width = max(options.fallback_padding, options.fallback_scale * magnitude)
    return center - half_width, center + half_width


def _pad_each_axis(low: Array, high: Array, options: WindowOptions) -> tuple[Array, Array]:
    magnitude = np.abs(low)
    fallback = np.maximum(options.fallback_padding, options.fallback_scale * magnitude)
    padding = np.where(high > low, options.margin * (high - low), fallback)
    padding = np.maximum(padding, options.tolerance * magnitude)
    return low - padding, high + padding
