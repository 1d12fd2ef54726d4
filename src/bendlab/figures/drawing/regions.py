"""Regions and creases. The page's counterpart is web/src/shared/region_overlay.tsx."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from bendlab.figures.drawing.heatmap import (
    LegendEntry,
    draw_heatmap,
    draw_heatmap_legend,
    draw_legend_entries,
)
from bendlab.figures.drawing.panel import PlotOptions
from bendlab.figures.drawing.primitives import (
    draw_line,
    draw_notice,
    make_legend_line,
    to_data_coordinates,
)
from bendlab.figures.drawing.theme import THEMES
from bendlab.lab.rendering.raster import Raster
from bendlab.lab.rendering.region_overlay import REGION_COLOR_COUNT, RegionOverlay

# From Oklab to the cube roots of cone responses, and from those responses to linear sRGB.
_OKLAB_TO_LMS = np.array(
    [[1, 0.396338, 0.215804], [1, -0.105561, -0.063854], [1, -0.089484, -1.291486]]
)
_LMS_TO_RGB = np.array(
    [
        [4.076742, -3.307712, 0.230970],
        [-1.268438, 2.609757, -0.341319],
        [-0.004196, -0.703419, 1.707615],
    ]
)


_MAX_OUTLINED_REGIONS = 1000
_MAX_LEGEND_LAYERS = 4
_MIN_CREASE_WIDTH = 0.12


class _CreaseStyle(NamedTuple):
    color: str
    width: float
    outlined: bool


def convert_oklch(lightness: float, chroma: float, hue: float) -> str:
    """Return the hex sRGB color of CSS's `oklch(lightness chroma hue)`, with `hue` in degrees."""
    a = chroma * math.cos(math.radians(hue))
    b = chroma * math.sin(math.radians(hue))
    linear = (_LMS_TO_RGB @ (_OKLAB_TO_LMS @ [lightness, a, b]) ** 3).clip(0, 1)
    encoded = np.where(linear < 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    return to_hex(tuple(encoded))


def _get_region_color(color_index: int, dark: bool) -> str:
    lightness = (0.27 if dark else 0.87) + 0.04 * (color_index % 3)
    return convert_oklch(lightness, 0.045 if dark else 0.05, 360 * color_index / REGION_COLOR_COUNT)


def _get_crease_style(layer: int, layer_count: int, over_heat: bool, dark: bool) -> _CreaseStyle:
    """Return the style of a layer's creases. Layers differ in width as well as in hue."""
    depth = layer / max(1, layer_count - 1)
    if layer == 0:
        color = "#ffffff" if over_heat or dark else "#1b1d26"
    elif over_heat:  # Cool hues contrast with the heatmap's warm ones.
        color = convert_oklch(1.05 - 0.5 * depth, 0.14, 150 + 100 * depth)
    else:
        color = convert_oklch(0.8 if dark else 0.54, 0.13 if dark else 0.17, 400 - 175 * depth)
    width = 1 - 0.3 * depth if over_heat else 1.1 - 0.6 * math.sqrt(depth)
    return _CreaseStyle(color, width, outlined=over_heat and layer == 0)


def _fill_regions(ax: Axes, overlay: RegionOverlay, dark: bool) -> None:
    """Fill the regions with one path per color, because thousands of paths render slowly."""
    # The background shows through where two antialiased edges meet.
    ax.set_facecolor(_get_region_color(1, dark))
    vertices = to_data_coordinates(overlay.vertices, overlay.window)
    starts = overlay.polygon_starts.astype(np.intp)
    codes = np.full(len(vertices), Path.LINETO)
    codes[starts[:-1]] = Path.MOVETO
    vertex_colors = np.repeat(overlay.colors, np.diff(starts))
    for color_index in np.unique(overlay.colors).tolist():
        mask = vertex_colors == color_index
        path = Path(vertices[mask], codes[mask])
        color = _get_region_color(color_index, dark)
        ax.add_artist(PathPatch(path, facecolor=color, linewidth=0, snap=False))


def draw_creases(
    ax: Axes, overlay: RegionOverlay, over_heatmap: bool, dark: bool
) -> list[LegendEntry]:
    """Draw an overlay's creases or contours. The more there are, the thinner they are.

    Args:
        ax: The axes to draw in.
        overlay: The overlay.
        over_heatmap: Whether the lines are drawn over a heatmap.
        dark: Whether the theme is dark.

    Returns:
        The legend entries of up to four evenly spaced layers.
    """
    layer_ranges = list(pairwise(overlay.layer_starts))
    layer_count = len(layer_ranges)
    styles = [
        _get_crease_style(layer, layer_count, over_heatmap, dark) for layer in range(layer_count)
    ]
    # Contours have no region count, so it is estimated from the number of segments.
    region_count = overlay.count or overlay.lines.size / 400
    width_scale = min(1.0, 22 / math.sqrt(max(region_count, 1)))
    # Each segment has two endpoints, and a NaN point that breaks the line.
    segments = np.full((overlay.lines.size // 4, 3, 2), np.nan)
    segments[:, :2] = to_data_coordinates(overlay.lines, overlay.window).reshape(-1, 2, 2)
    for (start, stop), style in zip(reversed(layer_ranges), reversed(styles), strict=True):
        width = max(style.width * width_scale, _MIN_CREASE_WIDTH)
        outlined = style.outlined and region_count < _MAX_OUTLINED_REGIONS
        draw_line(ax, segments[start:stop], style.color, width, outlined, snap=False)
    if overlay.kind == "none":
        return []
    name = "creases" if overlay.kind == "regions" else "zeros"
    layers = np.linspace(0, layer_count - 1, min(layer_count, _MAX_LEGEND_LAYERS)).round()
    return [
        (make_legend_line(*styles[layer]), f"{name} of layer {layer + 1}")
        for layer in map(int, layers)
    ]


def draw_region_overlay(
    ax: Axes,
    overlay: RegionOverlay | None,
    heatmap: Raster | None,
    options: PlotOptions,
    creases: bool = True,
    extra_entries: Sequence[LegendEntry] = (),
) -> None:
    """Draw filled regions or a heatmap, with creases and a legend.

    Args:
        ax: The axes to draw in.
        overlay: The regions or contours, if any.
        heatmap: A raster to draw instead of filling the regions.
        options: The figure's options.
        creases: Whether to draw the overlay's lines.
        extra_entries: Entries to append to the legend.
    """
    dark = options.theme == THEMES["dark"]
    if heatmap is not None:
        draw_heatmap(ax, heatmap, options.theme)
    elif overlay is not None:
        _fill_regions(ax, overlay, dark)
    entries = []
    if overlay is not None and creases:
        entries = draw_creases(ax, overlay, heatmap is not None, dark)
        if overlay.kind == "none":
            draw_notice(ax, "Too many lines to draw")
    entries += extra_entries
    if heatmap is None:
        draw_legend_entries(ax, entries, options)
    else:
        draw_heatmap_legend(ax, heatmap, options, entries)
