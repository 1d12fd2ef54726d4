"""The color palettes of figures and the page. Run this module to generate the page's copy."""

import json
from itertools import product
from string import ascii_uppercase
from typing import get_args

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex, to_rgb
from numpy.typing import NDArray

from bendlab.engine import limits
from bendlab.lab.rendering.class_map import FIRST_CLASS_CODE, SHADE_COUNT
from bendlab.lab.rendering.raster import Palette, PixelFlag

# These exclude the theme's `content` gold and `gate` blue.
_FIRST_CLASS_COLORS = (
    *("#e2590b", "#7a4fe0", "#0d9a76", "#d6338a", "#6f9a12"),
    *("#1796b8", "#96603a", "#6d7486", "#b84fd0", "#c62f35"),
)


def _generate_class_colors() -> tuple[str, ...]:
    """Extend the first colors by farthest-point sampling of those that can back white text."""
    candidates = np.array(list(product(range(0, 256, 17), repeat=3)))
    luma = candidates @ [3, 6, 1]
    candidates = candidates[(luma > 450) & (luma < 1250)]
    colors = list(_FIRST_CLASS_COLORS)
    distances = np.full(len(candidates), np.inf)
    for index in range(limits.MAX_CLASSES):
        if index == len(colors):
            colors.append(to_hex(candidates[distances.argmax()] / 255))
        offsets = candidates - list(bytes.fromhex(colors[index][1:]))
        distances = np.minimum(distances, offsets**2 @ [3, 4, 2])
    return tuple(colors)


CLASS_COLORS = _generate_class_colors()
"""A different color for each class, up to `limits.MAX_CLASSES`."""

_PLUS = [(0.45, 1.3), (0.45, 0.45), (1.3, 0.45), (1.3, -0.45), (0.45, -0.45), (0.45, -1.3)]
_CROSS = [(0, 0.6), (0.62, 1.22), (1.22, 0.62), (0.6, 0), (1.22, -0.62), (0.62, -1.22)]
_HALF_STAR = [(0.41, 0.57), (1.52, 0.49), (0.67, -0.22), (0.94, -1.29)]

CLASS_SHAPES: list[list[tuple[float, float]]] = [
    [],
    [(-0.9, -0.9), (0.9, -0.9), (0.9, 0.9), (-0.9, 0.9)],
    [(0, 1.35), (1.25, -0.9), (-1.25, -0.9)],
    [(0, -1.3), (1.3, 0), (0, 1.3), (-1.3, 0)],
    [(0, -1.35), (1.25, 0.9), (-1.25, 0.9)],
    [(-1.35, 0), (0.9, 1.25), (0.9, -1.25)],
    [(1.35, 0), (-0.9, 1.25), (-0.9, -1.25)],
    [*_PLUS, *((-x, -y) for x, y in _PLUS)],
    [*_CROSS, *((-x, -y) for x, y in _CROSS)],
    [(0, 1.6), *_HALF_STAR, (0, -0.7), *((-x, y) for x, y in reversed(_HALF_STAR))],
]
"""The vertices of each class's marker at radius 1, with y up. The first is a circle."""

CLASS_LETTERS = [
    *ascii_uppercase,
    *map("".join, product(ascii_uppercase, repeat=2)),
][: limits.MAX_CLASSES]
"""The markers of data with more classes than shapes: A to Z, then AA, AB and so on."""

# A Matplotlib colormap and the range used. No range includes black, which marks exact zeros.
_COLORMAP_RANGES: dict[Palette, tuple[str, float, float]] = {
    "size": ("magma", 0.2, 1.0),
    "area": ("PRGn", 0.07, 0.93),
    "value": ("RdBu_r", 0.06, 0.94),
}


def get_palette_colors(palette: Palette) -> NDArray[np.uint8]:
    """Return the RGB color of each level of a palette.

    Args:
        palette: The palette's name.

    Returns:
        Shape (256, 3), or for "classes" (MAX_CLASSES * SHADE_COUNT, 3).
    """
    if palette == "classes":
        # Shape (classes, shades, 3): from light gray to about halfway to the class's color.
        class_colors = np.array([to_rgb(color) for color in CLASS_COLORS])[:, None]
        shades = 0.95 + np.linspace(0.04, 0.52, SHADE_COUNT)[:, None] * (class_colors - 0.95)
        return np.asarray((255 * shades).round(), np.uint8).reshape(-1, 3)
    name, low, high = _COLORMAP_RANGES[palette]
    return np.asarray(colormaps[name](np.linspace(low, high, 256), bytes=True)[:, :3], np.uint8)


def serialize_palettes() -> str:
    """Return the contents of web/src/canvas/palettes.json."""
    tables = {palette: get_palette_colors(palette).tobytes().hex() for palette in get_args(Palette)}
    marks = {mark.name: mark.value for mark in PixelFlag}
    class_map = {
        "firstCode": FIRST_CLASS_CODE,
        "shadeCount": SHADE_COUNT,
        "shapes": CLASS_SHAPES,
        "letters": CLASS_LETTERS,
    }
    content = {"marks": marks, "colors": tables, "classes": CLASS_COLORS, "classMap": class_map}
    return json.dumps(content, indent=1)


if __name__ == "__main__":
    print(serialize_palettes())
