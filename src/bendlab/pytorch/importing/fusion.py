"""Lowering of the scales, gathers and activations of a convolutional network, without matrices."""

import numpy as np

from bendlab.engine.layers import Sparse
from bendlab.engine.layers.dense import StructuredLayer
from bendlab.pytorch.activation_matching import match_formula
from bendlab.pytorch.importing.ir import (
    Elementwise,
    Gather,
    Scale,
    Step,
    get_output_width,
    is_affine,
)


def fuse_steps(steps: list[Step], input_width: int) -> list[Step]:
    """Fold each scale, gather and activation into the layer before it, or into a new `Sparse`.

    Args:
        steps: The steps, in order.
        input_width: The number of elements that the first step takes.

    Returns:
        Equivalent steps. Those that follow a `Linear` are unchanged, since its matrix takes them.
    """
    fused: list[Step] = []
    width = input_width
    for step in steps:
        previous = fused[-1] if fused else None
        follows_matrix = previous is not None and is_affine(previous)
        if follows_matrix or not isinstance(step, Scale | Gather | Elementwise):
            fused.append(step)
        else:
            layer = _fold_step(previous, step) if isinstance(previous, StructuredLayer) else None
            if layer is None:
                layer = _fold_step(Sparse.from_activation(width), step)
            else:
                fused.pop()
            assert layer is not None
            fused.append(layer)
        width = get_output_width((step,), width)
    return fused


def _fold_step(
    layer: StructuredLayer, step: Scale | Gather | Elementwise
) -> StructuredLayer | None:
    """Return the layer that computes `step(layer(x))`, or None if there is none."""
    if layer.has_activation:
        return None
    if isinstance(step, Elementwise):
        return layer.with_activation(*match_formula(step.formula))
    if isinstance(step, Scale):
        return _fold_scale(layer, step)
    if not isinstance(layer, Sparse):
        return None
    bias = None if layer.bias is None else layer.bias[step.indices]
    return Sparse(
        layer.indices[step.indices], layer.weight[step.indices], bias, inputs=layer.inputs
    )


def _fold_scale(layer: StructuredLayer, scale: Scale) -> StructuredLayer | None:
    # One row for each channel. A convolution can take only what is constant along a row.
    gains, shifts = (
        np.broadcast_to(values, layer.outputs).reshape(len(layer.weight), -1)
        for values in (scale.gain, scale.bias)
    )
    if np.ptp(gains, axis=1).any() or np.ptp(shifts, axis=1).any():
        return None
    bias = shifts[:, 0] if layer.bias is None else gains[:, 0] * layer.bias + shifts[:, 0]
    weight = (layer.weight.T * gains[:, 0]).T
    return layer.with_weights(weight, bias if bias.any() else None)
