"""The predicted class at each input, as a heatmap that keeps every class distinguishable."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from bendlab.engine.network import Network
from bendlab.engine.numerics import get_pixel_centers, ignore_float_errors
from bendlab.engine.training.losses import compute_probabilities, predict_classes
from bendlab.engine.types import Array, Window
from bendlab.lab.model.scene import Point
from bendlab.lab.rendering.raster import (
    ColorScale,
    FieldSampler,
    PixelCodes,
    PixelFlag,
    RegionLabel,
)

SHADE_COUNT = 25
"""The shades of each class, from undecided to certain."""
FIRST_CLASS_CODE = 1024
"""A pixel's code is this plus class index × SHADE_COUNT + shade, or else `PixelFlag.UNDEFINED`."""
MAX_SHAPED_CLASSES = 10
"""With more classes, points get letters instead of shapes, and regions get outlines and labels."""

_LABEL_GRID_RESOLUTION = 48
_MAX_LABEL_LENGTH = 12
_MARKER_CLEARANCE = np.array([0.1, 0.19])
"""The fractions of the window that a sample's thumbnail and name may cover beside and above it."""


def make_class_sampler(
    network: Network, classes: tuple[str, ...], discrete: bool, has_outlines: bool = True
) -> FieldSampler:
    """Create the sampler of a classifier's decisions.

    Args:
        network: Has one output for each class, or one logit for two classes.
        classes: The class names, in output order.
        discrete: Whether to use the darkest shade everywhere, whatever the confidence.
        has_outlines: Whether more than `MAX_SHAPED_CLASSES` classes get outlines and labels.

    Returns:
        A sampler on the `classes` palette.
    """

    @ignore_float_errors
    def sample_codes(points: Array) -> PixelCodes:
        logits = network.forward(points)
        # 0 where the best class only ties with the next, and 1 where it is certain.
        if len(logits) == 1:
            margin = np.abs(np.tanh(logits[0] / 2))
        else:
            second, best = np.sort(compute_probabilities(logits), axis=0)[-2:]
            margin = best - second
        # The factor is just below `SHADE_COUNT`, so that a margin of 1 gets the last shade.
        shade = SHADE_COUNT - 1 if discrete else (margin * (SHADE_COUNT - 0.001)).astype(np.uint16)
        first_codes = FIRST_CLASS_CODE + predict_classes(logits) * SHADE_COUNT
        codes: PixelCodes = (first_codes + shade).astype(np.uint16)
        codes[np.isnan(margin)] = PixelFlag.UNDEFINED
        return codes

    def find_labels(codes: PixelCodes, window: Window) -> list[RegionLabel]:
        return find_region_labels(decode_classes(codes), window, classes)

    return FieldSampler(
        network,
        sample_codes,
        ColorScale("classes", "Predicted class", ()),
        dependencies=(discrete, classes),
        find_labels=find_labels if has_outlines and len(classes) > MAX_SHAPED_CLASSES else None,
    )


def decode_classes(codes: PixelCodes) -> NDArray[np.intp]:
    """Return the class index of each code, which is negative where the output is undefined."""
    return (codes.astype(np.intp) - FIRST_CLASS_CODE) // SHADE_COUNT


def find_region_labels(
    class_indices: NDArray[np.intp],
    window: Window,
    classes: tuple[str, ...],
    markers: Sequence[Point] = (),
) -> list[RegionLabel]:
    """Label each class at the point farthest from its boundary, unless labels would overlap.

    Args:
        class_indices: The class of each pixel, (resolution, resolution), from the top left.
        window: The window that the pixels cover.
        classes: The class names.
        markers: The positions of samples, which labels keep clear of.

    Returns:
        At most one label for each class.
    """
    resolution = _LABEL_GRID_RESOLUTION
    sampled = ((np.arange(resolution) + 0.5) * len(class_indices) / resolution).astype(np.intp)
    grid = class_indices[np.ix_(sampled, sampled)]
    centers = get_pixel_centers(window, resolution, resolution).reshape(2, *grid.shape)
    clearance = _MARKER_CLEARANCE * np.array([window[1] - window[0], window[3] - window[2]])
    for marker in markers:
        offsets = np.abs(centers.transpose(1, 2, 0) - marker)
        grid[(offsets < clearance).all(axis=2)] = -1
    distances = _compute_boundary_distances(grid)
    is_occupied = np.zeros(grid.shape, bool)
    labels = []
    for index in np.unique(grid[grid >= 0]).tolist():
        name = classes[index]
        text = name if len(name) <= _MAX_LABEL_LENGTH else name[: _MAX_LABEL_LENGTH - 1] + "…"
        class_distances = np.where(grid == index, distances, 0)
        row, column = divmod(int(class_distances.argmax()), resolution)
        half_width = 1 + len(text) // 2
        box = np.s_[max(0, row - 1) : row + 2, max(0, column - half_width) : column + half_width]
        if class_distances[row, column] and not is_occupied[box].any():
            is_occupied[box] = True
            x, y = centers[:, row, column].tolist()
            labels.append(RegionLabel(text, (x, y)))
    return labels


def _compute_boundary_distances(grid: NDArray[np.intp]) -> NDArray[np.intp]:
    """Count the erosions that each cell of a grid of class indices survives.

    An erosion removes the cells that are on the grid's edge or have a neighbor of another class.
    """
    distances = np.zeros(grid.shape, np.intp)
    eroded = grid
    while (eroded >= 0).any():
        padded = np.pad(eroded, 1, constant_values=-1)
        neighbors = (padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:])
        eroded = np.where((np.stack(neighbors) == eroded).all(axis=0), eroded, -1)
        distances += eroded >= 0
    return distances
