"""Validation of users' values, and their conversion to arrays."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bendlab.engine.errors import InputError, format_value
from bendlab.engine.types import Array, Window


def as_float_array(value: ArrayLike, name: str) -> Array:
    """Convert a value to a float64 array, copying only if necessary.

    Args:
        value: An array-like of real numbers, or a PyTorch tensor of any device and precision.
        name: The name of the value in error messages.

    Returns:
        The array.

    Raises:
        InputError: If `value` is ragged, or contains anything but real numbers.
    """
    source: Any = value
    if hasattr(source, "detach"):
        tensor = source.detach().cpu()
        source = (tensor if tensor.is_complex() else tensor.double()).numpy()
    try:
        array = np.asarray(source)
        if array.dtype.kind in "biuf" or all(isinstance(item, Real) for item in array.flat):
            return array.astype(np.float64, copy=False)
    except TypeError, ValueError, OverflowError:
        pass
    raise InputError(
        f"Expected {name} to be a regular array of real numbers, got {format_value(value)}."
    )


def require_finite(array: Array, name: str) -> None:
    """Check that an array has no NaN or infinity.

    Args:
        array: The array to check.
        name: The name of the array in error messages.

    Raises:
        InputError: With the index of the first entry that is not finite.
    """
    is_finite = np.isfinite(array)
    if not is_finite.all():
        index = np.argwhere(~is_finite)[0].tolist()
        raise InputError(f"Expected {name} to be finite, got {array[tuple(index)]} at {index}.")


def as_frozen_array(value: ArrayLike, name: str, shape: tuple[int | str, ...]) -> Array:
    """Validate a value, and copy it to a read-only float64 array.

    Args:
        value: An array-like of finite real numbers.
        name: The name of the value in error messages.
        shape: The expected shape. A string names an axis of any positive length.

    Returns:
        The copy, in C order.

    Raises:
        InputError: If `value` has another shape, or an entry that is not a finite real number.
    """
    array = as_float_array(value, name)
    has_expected_shape = array.ndim == len(shape) and all(
        length > 0 if isinstance(expected, str) else length == expected
        for length, expected in zip(array.shape, shape, strict=True)
    )
    if not has_expected_shape:
        axes = f"{shape[0]}," if len(shape) == 1 else ", ".join(map(str, shape))
        raise InputError(f"Expected {name} to have shape ({axes}), got {array.shape}.")
    require_finite(array, name)
    array = np.array(array, order="C")
    array.flags.writeable = False
    return array


def as_number(value: float, name: str, minimum: float = -math.inf) -> float:
    """Convert a value to a finite float.

    Args:
        value: A real number.
        name: The name of the value in error messages.
        minimum: The smallest valid value.

    Returns:
        The float.

    Raises:
        InputError: If `value` is not a finite scalar of at least `minimum`.
    """
    number = as_float_array(value, name)
    if number.ndim or not math.isfinite(number) or number < minimum:
        constraint = f" of at least {minimum:g}" if minimum > -math.inf else ""
        raise InputError(
            f"Expected {name} to be a finite number{constraint}, got {format_value(value)}."
        )
    return float(number)


def as_count(value: int, name: str, minimum: int = 0) -> int:
    """Convert a value to an int.

    Args:
        value: An integer of any type except bool.
        name: The name of the value in error messages.
        minimum: The smallest valid value.

    Returns:
        The int.

    Raises:
        InputError: If `value` is not an integer of at least `minimum`.
    """
    if isinstance(value, bool) or not isinstance(value, Integral) or value < minimum:
        raise InputError(
            f"Expected {name} to be a whole number of at least {minimum}, "
            f"got {format_value(value)}."
        )
    return int(value)


def as_points(value: ArrayLike) -> Array:
    """Convert a value to points of the plane.

    Args:
        value: An array-like of shape (..., 2).

    Returns:
        A float64 array of the same shape.

    Raises:
        InputError: If `value` has another shape, or is not numeric.
    """
    points = as_float_array(value, "points")
    if points.shape[-1:] != (2,):
        raise InputError(f"Expected points of shape (..., 2), got {points.shape}.")
    return points


def as_window(value: ArrayLike) -> Window:
    """Convert a value to a window.

    Args:
        value: The four numbers xmin, xmax, ymin and ymax.

    Returns:
        The window, as a tuple of floats.

    Raises:
        InputError: If the width or the height is not positive and finite.
    """
    bounds = as_frozen_array(value, "window (xmin, xmax, ymin, ymax)", (4,))
    left, right, bottom, top = bounds.tolist()
    if not (0 < right - left < math.inf and 0 < top - bottom < math.inf):
        raise InputError(
            "Expected a window (xmin, xmax, ymin, ymax) of finite size with xmin < xmax and "
            f"ymin < ymax, got {(left, right, bottom, top)}."
        )
    return left, right, bottom, top
