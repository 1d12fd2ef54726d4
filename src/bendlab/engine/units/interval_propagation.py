"""Interval bound propagation, which proves units off on a whole window."""

from collections.abc import Generator

import numpy as np

from bendlab.engine.formulas.intervals import Interval, compute_bounds, is_flat_on_interval
from bendlab.engine.layers import Chain, Features, Layer, MaxPool, Norm, Parallel, Residual, Softmax
from bendlab.engine.layers.bounds import bound_affine, bound_max_pool, bound_norm, bound_softmax
from bendlab.engine.layers.features import compile_feature
from bendlab.engine.types import Mask, Window


def subdivide_window(window: Window, resolution: int) -> Interval:
    """Divide a window into a grid of boxes. Bounds over small boxes are tighter.

    Args:
        window: (xmin, xmax, ymin, ymax).
        resolution: The number of boxes along each axis.

    Returns:
        The lower and upper corners, each (2, resolution²).
    """
    left, right, bottom, top = window
    x = np.linspace(left, right, resolution + 1)
    y = np.linspace(bottom, top, resolution + 1)
    low = np.reshape(np.meshgrid(x[:-1], y[:-1]), (2, -1))
    high = np.reshape(np.meshgrid(x[1:], y[1:]), (2, -1))
    return Interval(low, high)


def prove_units_off(chain: Chain, x: Interval) -> Generator[Mask, None, Interval]:
    """Propagate bounds through the layers.

    Args:
        chain: The layers.
        x: Bounds on the input, (inputs, boxes).

    Yields:
        For each layer with an activation, a mask (units,) of those that are off on every box.

    Returns:
        Bounds on the output, (outputs, boxes).
    """
    for layer in chain.layers:
        if isinstance(layer, Residual):
            x = x.add((yield from prove_units_off(layer, x)))
        elif isinstance(layer, Parallel):
            total = yield from prove_units_off(layer.branches[0], x)
            for branch in layer.branches[1:]:
                total = total.add((yield from prove_units_off(branch, x)))
            x = total
        elif isinstance(layer, MaxPool):
            x = bound_max_pool(layer, x)
        elif isinstance(layer, Softmax):
            x = bound_softmax(layer, x)
        elif isinstance(layer, Features):
            x = _bound_features(layer, x)
        elif isinstance(layer, Norm):
            x = bound_norm(layer, x)
        elif isinstance(layer, Layer):
            content = bound_affine(layer.weight, layer.bias, x, layer)
            z = content
            if layer.gate is not None:
                z = bound_affine(layer.gate, layer.gate_bias, x)
            x = compute_bounds(layer.formula, z)
            if layer.has_activation:
                is_off = is_flat_on_interval(layer.formula, z)
                if layer.gate is not None:
                    is_off = is_off & x.is_zero
                yield is_off.all(axis=1)
            if layer.gate is not None:
                x = x.multiply(content)
    return x


def _bound_features(features: Features, x: Interval) -> Interval:
    inputs = [Interval(low, high) for low, high in zip(x.low, x.high, strict=True)]
    bounds = [compute_bounds(compile_feature(text), *inputs) for text in features.formulas]
    low = np.array([interval.low for interval in bounds])
    high = np.array([interval.high for interval in bounds])
    return Interval(low, high)
