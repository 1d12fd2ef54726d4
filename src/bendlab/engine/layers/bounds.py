"""Interval arithmetic for affine maps, normalization, max pooling and softmax."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from bendlab.engine.formulas.intervals import (
    ABSOLUTE_MARGIN,
    RELATIVE_MARGIN,
    Interval,
    bound_magnitude,
)
from bendlab.engine.layers.dense import Layer
from bendlab.engine.layers.max_pool import MaxPool
from bendlab.engine.layers.norm import Norm
from bendlab.engine.layers.softmax import Softmax
from bendlab.engine.types import Array, Mask

type Multiply = Callable[[Array, Any], Array]
"""A layer's `multiply_weight`, or a matrix product."""


def multiply_by_sign(
    multiply: Multiply, weight: Array, for_positive: Array | Mask, for_negative: Array | Mask
) -> Array:
    """Multiply one input by the positive weights and another by the negative ones, and add them.

    Args:
        multiply: The product of weights and inputs.
        weight: The weights.
        for_positive: The input of the positive weights: (inputs, N).
        for_negative: The input of the negative weights, which act by their magnitudes.

    Returns:
        The sums: (outputs, N).
    """
    positive_part = multiply(np.maximum(weight, 0), for_positive)
    return positive_part + multiply(np.maximum(-weight, 0), for_negative)


def bound_affine(
    weight: Array, bias: Array | None, x: Interval, layer: Layer | None = None
) -> Interval:
    """Bound `weight @ x + bias`, rounding outward.

    Args:
        weight: A matrix (outputs, inputs), or the weight of `layer`.
        bias: The corresponding bias, or None.
        x: Bounds on the inputs: (inputs, N).
        layer: The layer that defines the product, if `weight` may not be a matrix.

    Returns:
        Bounds on the outputs: (outputs, N).
    """
    multiply: Multiply = np.matmul if layer is None else layer.multiply_weight
    offset: Array | float = 0.0
    if bias is not None:
        offset = bias[:, None] if layer is None else layer.get_offset(bias)

    def compute_upper_bound(low: Array, high: Array, offset: Array | float) -> Array:
        # A positive term keeps the sum above zero even if it underflows.
        positive_term_count = multiply_by_sign(multiply, np.sign(weight), high > 0, low < 0)
        magnitude = multiply_by_sign(multiply, weight, np.abs(high), np.abs(low)) + np.abs(offset)
        # The sum is largest where x is high under positive weights and low under negative ones.
        total = multiply_by_sign(multiply, weight, high, -low) + offset
        bound: Array = total + RELATIVE_MARGIN * magnitude + ABSOLUTE_MARGIN * positive_term_count
        return bound

    low = -compute_upper_bound(-x.high, -x.low, -offset)
    high = compute_upper_bound(x.low, x.high, offset)
    return Interval(low, high)


def bound_norm(norm: Norm, x: Interval) -> Interval:
    """Bound the output of a normalization layer, rounding outward.

    Args:
        norm: The layer.
        x: Bounds on the inputs: (width, N).

    Returns:
        Bounds on the outputs: (width, N).
    """
    width = len(x.low)
    if norm.kind == "layer":
        mean = bound_affine(np.full((1, width), 1 / width), None, x)
        x = x.add(mean.negate())
    magnitude = bound_magnitude(x)
    min_divisor = np.sqrt((magnitude.low * magnitude.low).mean(axis=0) + norm.eps)
    max_divisor = np.sqrt((magnitude.high * magnitude.high).mean(axis=0) + norm.eps)
    scale = Interval((1 - RELATIVE_MARGIN) / max_divisor, (1 + RELATIVE_MARGIN) / min_divisor)
    y = x.multiply(scale)
    # However loose those bounds are, no normalized value exceeds √width.
    limit = math.sqrt(width) * (1 + RELATIVE_MARGIN)
    y = Interval(np.maximum(y.low, -limit), np.minimum(y.high, limit))
    if norm.gain is not None:
        y = y.multiply(Interval(norm.gain[:, None], norm.gain[:, None]))
    if norm.bias is not None:
        y = y.add(Interval(norm.bias[:, None], norm.bias[:, None]))
    return y


def bound_max_pool(layer: MaxPool, x: Interval) -> Interval:
    """Bound the output (outputs, N) of max pooling, which is monotonic and does not round."""
    return Interval(layer.forward(x.low), layer.forward(x.high))


def bound_softmax(layer: Softmax, x: Interval) -> Interval:
    """Bound the output (width, N) of a softmax, rounding outward."""
    margin = RELATIVE_MARGIN * (1 + bound_magnitude(x).high.max(axis=0))
    low = x.low - np.logaddexp.reduce(x.high, axis=0) - margin
    high = np.minimum(x.high - np.logaddexp.reduce(x.low, axis=0) + margin, 0.0)
    if layer.log:
        return Interval(low, high)
    return Interval(np.maximum(np.exp(low) - ABSOLUTE_MARGIN, 0.0), np.exp(high) + ABSOLUTE_MARGIN)
