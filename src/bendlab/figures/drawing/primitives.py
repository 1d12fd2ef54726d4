"""Plane axes, lines and markers. The page's counterpart is web/src/canvas/drawing.tsx."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch, Polygon
from matplotlib.patheffects import AbstractPathEffect, withStroke
from matplotlib.ticker import MaxNLocator, ScalarFormatter
from numpy.typing import ArrayLike

from bendlab.engine.errors import InputError
from bendlab.engine.numerics import ignore_float_errors
from bendlab.engine.types import Array, Window
from bendlab.figures.drawing.theme import (
    LITERAL_TEXT,
    NORMAL_FONT_SIZE,
    THEMES,
    Theme,
    sanitize_text,
    style_axes,
)
from bendlab.lab.model.scene import Point
from bendlab.lab.rendering.grid_warp import Grid, Path, WarpedGrid

DASHED = (0, (4, 3.5))
HEATMAP_OVERLAY_THEME = THEMES["dark"]
"""The colors for anything that is drawn over a heatmap, in either theme."""

_OUTLINE_COLOR = "#1a1024"
_ARROW_WIDTH = 1.3
_LINE_BREAK = (np.nan, np.nan)


def configure_plane_axes(
    ax: Axes, window: Window, theme: Theme, title: str, names: tuple[str, str] = ("x₁", "x₂")
) -> None:
    """Configure square axes that show a window of a plane.

    Args:
        ax: The axes to configure.
        window: The limits (left, right, bottom, top).
        theme: The colors.
        title: The title.
        names: The labels of the x and y axes.

    Raises:
        InputError: If `window` is so small that Matplotlib would replace the limits.
    """
    style_axes(ax, theme, title, *names)
    ax.spines[:].set(visible=True, color=theme.border)
    ax.set(xlim=window[:2], ylim=window[2:], box_aspect=1)
    if (*ax.get_xlim(), *ax.get_ylim()) != tuple(window):
        raise InputError(f"The window {window} is too small for Matplotlib to draw. Zoom out.")
    if len(names[1]) < 3:
        ax.yaxis.label.set(rotation=0, va="center", ha="right")
    for axis in (ax.xaxis, ax.yaxis):
        formatter = ScalarFormatter()
        formatter.set_powerlimits((-3, 4))
        axis.set_major_formatter(formatter)
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))


def _create_outline(width: float, color: str = _OUTLINE_COLOR) -> list[AbstractPathEffect]:
    """Return the path effects that keep a line of `width` visible on any heatmap color."""
    return [withStroke(linewidth=width + 0.7, foreground=color, alpha=0.5)]


def draw_line(
    ax: Axes, points: ArrayLike, color: str, width: float, outlined: bool = False, **style: Any
) -> Line2D:
    """Draw a polyline without changing the limits of the axes.

    Args:
        ax: The axes to draw in.
        points: Shape (..., 2), in data coordinates. A NaN point breaks the line.
        color: The line's color.
        width: The line's width, in points.
        outlined: Whether to add a dark outline, for a line over a heatmap.
        **style: Other `Line2D` properties.

    Returns:
        The line.
    """
    x, y = np.reshape(points, (-1, 2)).T
    defaults: dict[str, Any] = {"linestyle": "-", "marker": "", "solid_capstyle": "round"}
    if outlined:
        # Pixel snapping would shift the line relative to its outline.
        defaults |= {"path_effects": _create_outline(width), "snap": False}
    line = Line2D(x, y, color=color, linewidth=width, **defaults | style)
    ax.add_artist(line)
    return line


def to_data_coordinates(path: Path, window: Window) -> Array:
    """Convert a frame's `path` from fractions of `window` to data coordinates, shape (N, 2)."""
    left, right, bottom, top = window
    points: Array = path.reshape(-1, 2) * np.array([right - left, top - bottom]) + [left, bottom]
    return points


@ignore_float_errors
def draw_infinite_line(
    ax: Axes, point: Point, direction: Point, color: str, width: float, **style: Any
) -> None:
    """Draw the visible part of a straight line.

    Args:
        ax: The axes to draw in.
        point: A point on the line.
        direction: The line's direction, of any nonzero length.
        color: The line's color.
        width: The line's width, in points.
        **style: Passed to `draw_line`.
    """
    low, high = np.transpose([ax.get_xlim(), ax.get_ylim()])
    center = (low + high) / 2
    diagonal = np.hypot(*(high - low))
    unit = np.divide(direction, np.hypot(*direction))
    nearest = point + (center - point) @ unit * unit
    if np.hypot(*(nearest - center)) < diagonal:
        endpoints = [nearest - diagonal * unit, nearest + diagonal * unit]
        draw_line(ax, endpoints, color, width, **style)


@ignore_float_errors
def clip_segment(ax: Axes, start: ArrayLike, end: ArrayLike) -> Array:
    """Clip a segment to the limits of the axes, because distant endpoints overflow a renderer.

    Args:
        ax: The axes.
        start: The first endpoint, shape (2,).
        end: The second endpoint, shape (2,).

    Returns:
        The clipped endpoints, shape (2, 2). They are NaN if no part is visible.
    """
    origin = np.asarray(start, float)
    direction = np.asarray(end, float) - origin
    # The segment's parameter at the lower and upper limit (rows) of each axis (columns).
    crossings = (np.transpose([ax.get_xlim(), ax.get_ylim()]) - origin) / direction
    t_enter = np.nanmax([0, *crossings.min(axis=0)])
    t_exit = np.nanmin([1, *crossings.max(axis=0)])
    if t_enter > t_exit:
        return np.full((2, 2), np.nan)
    endpoints: Array = origin + np.outer([t_enter, t_exit], direction)
    return endpoints


def _is_visible(ax: Axes, point: Point) -> bool:
    left, right = ax.get_xlim()
    bottom, top = ax.get_ylim()
    return bool(left <= point[0] <= right and bottom <= point[1] <= top)


def draw_arrow(ax: Axes, start: Point, end: Point, color: str, outlined: bool = False) -> None:
    """Draw the visible part of an arrow. It has a head only if `end` is visible.

    Args:
        ax: The axes to draw in.
        start: The tail, in data coordinates.
        end: The tip, in data coordinates.
        color: The arrow's color.
        outlined: Whether to add a dark outline, for an arrow over a heatmap.
    """
    shaft = clip_segment(ax, start, end)
    if np.isnan(shaft).any() or (shaft[0] == shaft[1]).all():
        return
    arrow = FancyArrowPatch(
        *shaft,
        arrowstyle="-|>,head_length=5,head_width=2.2" if _is_visible(ax, end) else "-",
        color=color,
        linewidth=_ARROW_WIDTH,
        shrinkA=0,
        shrinkB=2,
        path_effects=_create_outline(_ARROW_WIDTH) if outlined else [],
        zorder=4,
    )
    ax.add_artist(arrow)


def draw_marker(
    ax: Axes,
    point: Point,
    color: str,
    theme: Theme,
    label: str = "",
    size: float = 5.5,
    label_below: bool = False,
) -> None:
    """Draw a labeled dot, unless it is outside the axes.

    Args:
        ax: The axes to draw in.
        point: The position, in data coordinates.
        color: The color of the dot and the label.
        theme: Gives the color of the dot's edge and of the label's background.
        label: Literal text. It changes sides where it would leave the axes.
        size: The dot's diameter, in points.
        label_below: Whether the label is below the dot by default.
    """
    if not _is_visible(ax, point):
        return
    dot: dict[str, Any] = {"marker": "o", "markersize": size, "markeredgecolor": theme.surface}
    draw_line(ax, point, color, 0, markeredgewidth=0.7, zorder=5, **dot)
    if not label:
        return
    x_fraction, y_fraction = ax.transLimits.transform(point)
    is_left = x_fraction > 1 - 0.03 * (len(label) + 2)
    is_below = y_fraction > (0.08 if label_below else 0.92)
    ax.annotate(
        sanitize_text(label),
        point,
        (-4 if is_left else 4, -4 if is_below else 3),
        textcoords="offset points",
        ha="right" if is_left else "left",
        va="top" if is_below else "bottom",
        color=color,
        size=NORMAL_FONT_SIZE,
        zorder=6,
        in_layout=False,
        bbox={"boxstyle": "round,pad=0.15", "fc": theme.surface, "ec": "none", "alpha": 0.8},
        **LITERAL_TEXT,
    )


def draw_grid(ax: Axes, grid: Grid | None, color: str, alpha: float = 1.0) -> None:
    """Draw straight grid lines and the two coordinate axes.

    Args:
        ax: The axes to draw in.
        grid: The positions of the lines, or None for those of the ticks.
        color: The lines' color.
        alpha: The opacity of the coordinate axes. The grid lines are fainter.
    """
    left, right = ax.get_xlim()
    bottom, top = ax.get_ylim()
    grid = grid or Grid(tuple(ax.get_xticks()), tuple(ax.get_yticks()))
    for xs, ys, opacity in ((grid.xs, grid.ys, 0.45), ((0.0,), (0.0,), 1.0)):
        vertical = [((x, bottom), (x, top), _LINE_BREAK) for x in xs if left < x < right]
        horizontal = [((left, y), (right, y), _LINE_BREAK) for y in ys if bottom < y < top]
        draw_line(ax, vertical + horizontal, color, 0.45, alpha=alpha * opacity, zorder=1)


def draw_warp(ax: Axes, warp: WarpedGrid, theme: Theme, over_heatmap: bool = False) -> None:
    """Draw the images of the grid and of the unit square.

    Args:
        ax: The axes to draw in.
        warp: The images.
        theme: The colors.
        over_heatmap: Whether to use dark lines with a white outline, for drawing over a heatmap.
    """
    foreground = "#160b2b" if over_heatmap else theme.foreground
    for path, color, width, alpha in (
        (warp.horizontal, "#024f4a" if over_heatmap else theme.horizontal, 0.5, 1.0),
        (warp.vertical, "#3d1587" if over_heatmap else theme.vertical, 0.5, 1.0),
        (warp.axes, foreground, 0.8, 0.7),
        (warp.square, foreground, 1.2, 1.0),
    ):
        line = draw_line(ax, to_data_coordinates(path, warp.window), color, width, alpha=alpha)
        if over_heatmap:
            line.set_path_effects(_create_outline(width, "#ffffff"))
    if len(warp.square) and not np.isnan(warp.square).any():
        corners = to_data_coordinates(warp.square, warp.window)
        ax.add_artist(Polygon(corners, facecolor=foreground, alpha=0.14, linewidth=0))
    if not warp.is_resolved:
        draw_notice(ax, "Too intricate to draw exactly")


def draw_notice(ax: Axes, text: str, corner: Point | None = None) -> None:
    """Draw white text in a dark box.

    Args:
        ax: The axes to draw in.
        text: Literal text.
        corner: The top right corner of a small notice, in data coordinates. By default, a larger
            one is drawn in the top right corner of the axes.
    """
    box = {"boxstyle": "round,pad=0.35", "fc": "#14121c", "ec": "none"}
    style: dict[str, Any] = {"ha": "right", "va": "top", "zorder": 7, "size": 5.5, **LITERAL_TEXT}
    if corner is None:
        corner = (0.97, 0.97)
        style |= {"transform": ax.transAxes, "size": 7}
    ax.text(*corner, sanitize_text(text), color="#ffffff", bbox=box, **style)


def make_legend_line(
    color: str, width: float = 1.0, outlined: bool = False, **style: Any
) -> Line2D:
    """Return the legend handle of a line that `draw_line` draws with the same arguments."""
    path_effects = _create_outline(width) if outlined else []
    return Line2D([], [], color=color, linewidth=width, path_effects=path_effects, **style)
