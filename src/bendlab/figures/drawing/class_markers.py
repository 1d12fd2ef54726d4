"""Data points by class, and their legend handles. The page draws the same markers."""

from functools import cache
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.path import Path
from matplotlib.textpath import TextPath

from bendlab.engine.types import Array
from bendlab.figures.drawing.palettes import CLASS_COLORS, CLASS_LETTERS, CLASS_SHAPES
from bendlab.lab.rendering.class_map import MAX_SHAPED_CLASSES

_WHITE = "#ffffff"
_BADGE_DIAMETER = 7.0
"""The diameter of a lettered marker, in points."""


def draw_class_points(
    ax: Axes, points: Array, index: int, class_count: int, size: float, is_hollow: bool
) -> None:
    """Draw the points of one class.

    Args:
        ax: The axes to draw in.
        points: Shape (N, 2), in data coordinates.
        index: The class index.
        class_count: Above `MAX_SHAPED_CLASSES`, markers are lettered discs instead of shapes.
        size: The diameter of a circular marker, in points.
        is_hollow: Whether to draw white markers with a colored outline, as for test points.
    """
    x, y = points.T
    color = CLASS_COLORS[index]
    face = _WHITE if is_hollow else color
    edge = color if is_hollow else _WHITE
    if class_count <= MAX_SHAPED_CLASSES:
        marker, scale = _get_shape(index)
        area = (size * scale * (0.8 if is_hollow else 1)) ** 2
        width = size * (0.16 if is_hollow else 0.1)
        ax.scatter(x, y, s=area, fc=face, ec=edge, marker=marker, lw=width, zorder=3)
        return
    diameter = min(_BADGE_DIAMETER, 2.6 * size)
    letter, scale = _get_letter(index)
    ax.scatter(x, y, s=diameter**2, fc=face, ec=edge, lw=0.4, zorder=3)
    ax.scatter(x, y, s=(scale * diameter) ** 2, fc=edge, marker=letter, lw=0, zorder=3)


def create_class_handle(index: int, class_count: int) -> tuple[Artist, ...]:
    """Return the artists that, drawn over each other, are a class's marker in a legend."""
    style: dict[str, Any] = {"linestyle": "", "markeredgewidth": 0}
    color = CLASS_COLORS[index]
    if class_count <= MAX_SHAPED_CLASSES:
        marker, scale = _get_shape(index)
        return (Line2D([], [], marker=marker, markersize=4.5 * scale, color=color, **style),)
    letter, scale = _get_letter(index)
    return (
        Line2D([], [], marker="o", markersize=8.5, color=color, **style),
        Line2D([], [], marker=letter, markersize=8.5 * scale, color=_WHITE, **style),
    )


def _get_shape(index: int) -> tuple[Any, float]:
    """Return the marker, and the factor that undoes Matplotlib's normalization of its vertices."""
    if not CLASS_SHAPES[index]:
        return "o", 1.0
    vertices = np.array(CLASS_SHAPES[index])
    return Path([*vertices, vertices[0]], closed=True), float(np.abs(vertices).max())


@cache
def _get_letter(index: int) -> tuple[Any, float]:
    """Return the centered outline of a class's letters, and its size relative to the disc."""
    text = CLASS_LETTERS[index]
    font = FontProperties(family="DejaVu Sans", weight="bold")
    path = TextPath((0, 0), text, size=0.72 if len(text) == 1 else 0.52, prop=font)
    bounds = path.get_extents()
    return Path(path.vertices - bounds.get_points().mean(axis=0), path.codes), max(bounds.size)
