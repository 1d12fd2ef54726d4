"""The built-in datasets. They fill the square ±6, as TensorFlow Playground's do.

Scenes store only the seed, so the order of the random draws must never change.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.random import RandomState

from bendlab.engine import limits
from bendlab.engine.data.dataset import MAX_MAGNITUDE, Dataset, create_stable_rng
from bendlab.engine.errors import InputError, format_value
from bendlab.engine.layers.features import compile_feature
from bendlab.engine.numerics import ignore_float_errors, iter_blocks
from bendlab.engine.types import Array, Window
from bendlab.engine.validation import as_count, as_number

SYNTHETIC_DATA_WINDOW: Window = (-6.0, 6.0, -6.0, 6.0)

_DATA_STREAM = 5
"""Separates the random numbers of the data from other uses of the same seed."""


def _convert_from_polar(radius: Array, angle: Array) -> Array:
    """Return points (2, N). The angle is measured clockwise from the y axis."""
    return np.array([radius * np.sin(angle), radius * np.cos(angle)])


def _get_class_angles(labels: Array) -> Array:
    angles: Array = 2 * np.pi * (labels + 1) / max(2, labels.max() + 1)
    return angles


def _sample_circle(labels: Array, fractions: Array, rng: RandomState) -> Array:
    radius = np.where(labels == 1, 2.5 * fractions, 3.5 + 1.5 * fractions)
    return _convert_from_polar(radius, rng.uniform(0, 2 * np.pi, len(labels)))


def _sample_xor(labels: Array, fractions: Array, rng: RandomState) -> Array:
    signs = np.where(rng.random_sample(len(labels)) < 0.5, -1.0, 1.0)
    x, y = rng.uniform(0.3, 5.3, (2, len(labels)))
    return np.array([x * signs, y * signs * (2 * labels - 1)])


def _sample_blobs(labels: Array, fractions: Array, rng: RandomState) -> Array:
    centers = _convert_from_polar(np.full(len(labels), 3.0), np.pi / 4 + _get_class_angles(labels))
    return centers + rng.normal(0, 0.7, (2, len(labels)))


def _sample_spiral(labels: Array, fractions: Array, rng: RandomState) -> Array:
    """Sample arms of 1¾ turns. They exclude the origin, which would belong to every class."""
    angles = 1.75 * 2 * np.pi * fractions + _get_class_angles(labels)
    return _convert_from_polar(5 * fractions, angles)


def _sample_moons(labels: Array, fractions: Array, rng: RandomState) -> Array:
    arc = _convert_from_polar(np.full(len(labels), 3.2), np.pi * (fractions - 0.5))
    upper_moon = arc - np.array([[1.6], [0.8]])
    return np.asarray(rng.normal(np.where(labels == 1, upper_moon, -upper_moon), 0.15))


class Shape(NamedTuple):
    """A built-in classification dataset.

    Attributes:
        sample_points: Returns points (2, N), given each point's class index, its relative position
            in that class in (0, 1], and a random generator.
        max_classes: The largest number of classes that the shape supports.
    """

    sample_points: Callable[[Array, Array, RandomState], Array]
    max_classes: int = 2


SHAPES = {
    "circle": Shape(_sample_circle),
    "xor": Shape(_sample_xor),
    "blobs": Shape(_sample_blobs, max_classes=8),
    "spiral": Shape(_sample_spiral, max_classes=8),
    "moons": Shape(_sample_moons),
}

SURFACE_FORMULAS = {
    "plane": "(x + y)/10",
    "bumps": "sin(0.8*x)*sin(0.8*y)",
    "ripple": "cos(sqrt(x^2 + y^2))",
}


def generate_classification_data(
    shape: str, count: int = 500, noise: float = 0.0, seed: int = 0, classes: int = 2
) -> Dataset:
    """Generate points in balanced classes.

    Args:
        shape: A key of `SHAPES`.
        count: The number of points.
        noise: The standard deviation of the Gaussian noise added to each coordinate.
        seed: The random seed.
        classes: The number of classes. It is capped at the shape's `max_classes`.

    Returns:
        The points, with class indices from 0 as their targets.

    Raises:
        InputError: If `shape` is unknown, or a number is out of range.
    """
    if shape not in SHAPES:
        raise InputError(f"Expected one of {', '.join(SHAPES)}, got {format_value(shape)}.")
    class_count = min(as_count(classes, "classes", minimum=2), SHAPES[shape].max_classes)
    _validate_sampling(count, noise)
    rng = create_stable_rng(as_count(seed, "seed"), _DATA_STREAM)
    indices_in_class, labels = np.divmod(np.arange(float(count)), class_count)
    fractions = (indices_in_class + 1) / (indices_in_class[-1] + 1)
    columns = SHAPES[shape].sample_points(labels, fractions, rng)
    return Dataset(_add_noise(columns, noise, rng).T, labels)


@ignore_float_errors
def generate_regression_data(
    formula: str, count: int = 500, noise: float = 0.0, seed: int = 0
) -> Dataset:
    """Sample a function at uniformly random points of the square ±6.

    Args:
        formula: A key of `SURFACE_FORMULAS`, or a formula in x and y.
        count: The number of points.
        noise: The standard deviation of the noise added to each coordinate after evaluation.
        seed: The random seed.

    Returns:
        The points, with the function's values as their targets.

    Raises:
        InputError: If `formula` is invalid or not finite at a point, or a number is out of range.
    """
    _validate_sampling(count, noise)
    rng = create_stable_rng(as_count(seed, "seed"), _DATA_STREAM)
    columns = rng.uniform(-6, 6, (2, count))
    function = compile_feature(SURFACE_FORMULAS.get(formula, formula))
    # Evaluation keeps every intermediate array, so a long formula needs small blocks.
    targets = np.concatenate([function(*columns[:, block]) for block in iter_blocks(count, 8)])
    invalid = np.flatnonzero(~(np.abs(targets) < MAX_MAGNITUDE))
    if len(invalid):
        x, y = columns[:, invalid[0]]
        raise InputError(
            "Expected a target with a finite value all over the square ±6, but "
            f"{format_value(formula)} is {targets[invalid[0]]:.3g} at ({x:.3g}, {y:.3g})."
        )
    return Dataset(_add_noise(columns, noise, rng).T, targets)


def _validate_sampling(count: int, noise: float) -> None:
    limits.require_at_most(as_count(count, "count", minimum=1), limits.MAX_DATA_ROWS, "data rows")
    as_number(noise, "noise", minimum=0)


def _add_noise(columns: Array, std: float, rng: RandomState) -> Array:
    return columns + std * rng.normal(size=columns.shape)
