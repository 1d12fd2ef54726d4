"""The color of each unit in a report, shared by the page and the figures."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from bendlab.lab.model.report import Site
from bendlab.lab.rendering.raster import ColorScale

UnitColorCodes = NDArray[np.uint16]
"""Levels of `ACTIVITY_SCALE` from 0 to 255, or `UnitColor` values."""

_DECADE_COUNT = 4
ACTIVITY_SCALE = ColorScale(
    "size",
    "share of values at which a unit is active",
    ((0, "≤0.01%"), (0.25, "0.1%"), (0.5, "1%"), (0.75, "10%"), (1, "100%")),
)


class UnitColor(IntEnum):
    """The color codes of verdicts, in order of severity. They follow the scale's levels."""

    SILENT = 256
    DEAD = 257
    BROKEN = 258


def get_unit_colors(site: Site) -> UnitColorCodes:
    """Return the color code of each unit of `site`, in the model's order."""
    exponents = np.log10(np.maximum(site.activity, 10.0**-_DECADE_COUNT))
    codes: UnitColorCodes = np.rint(255 * (1 + exponents / _DECADE_COUNT)).astype(np.uint16)
    codes[site.silent] = UnitColor.SILENT
    codes[site.dead] = UnitColor.DEAD
    codes[site.broken] = UnitColor.BROKEN
    return codes


def get_sorted_unit_colors(site: Site, cell_count: int = 200) -> UnitColorCodes:
    """Resample a site's color codes, sorted by verdict and then by increasing activity.

    Args:
        site: The site.
        cell_count: The approximate length of the result.

    Returns:
        The code of each cell. Every verdict that a unit has gets at least one cell, so that one
        dead unit among thousands stays visible.
    """
    codes = get_unit_colors(site)
    groups = [codes[codes == color] for color in sorted(UnitColor, reverse=True)]
    groups.append(np.sort(codes[codes < min(UnitColor)]))
    cells = []
    for group in filter(len, groups):
        width = max(1, round(cell_count * len(group) / site.units))
        centers = (np.arange(width) + 0.5) * len(group) / width
        cells.append(group[centers.astype(np.intp)])
    return np.concatenate(cells)
