"""Reinitialization of silent units."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from bendlab.engine.layers import Chain, Layer
from bendlab.engine.numerics import ignore_float_errors
from bendlab.engine.training.evaluation import UnitIndex
from bendlab.engine.types import Array
from bendlab.engine.units import LayerResponse

_MAX_SAMPLES = 1_000
_MAX_ATTEMPTS = 24
_MAX_OFF_FRACTION = 0.75
"""New weights are accepted if the unit is off at less than this fraction of the samples."""


class _LayerContext(NamedTuple):
    layer: Layer
    x: Array
    consumer: Layer | None
    """The dense layer that is the only reader of this layer's output, if there is one."""


@ignore_float_errors
def reinitialize_units(
    chain: Chain, x: Array, units: Iterable[UnitIndex], seed: list[int]
) -> Chain:
    """Give units new incoming weights, which put their kink inside the data.

    Their outgoing weights are set to zero, so the network computes the same function. That is
    impossible where a norm or a skip connection reads the unit, and there the output changes.

    Args:
        chain: The trainable layers. They are not modified.
        x: (inputs, N). The training inputs.
        units: The units to reinitialize.
        seed: The seed of the new weights.

    Returns:
        A copy of `chain` with the new weights.
    """
    chain = chain.bind_parameters(array.copy() for array in chain.parameters())
    stride = -(-x.shape[1] // _MAX_SAMPLES)
    x = x[:, ::stride]
    rng = np.random.default_rng(seed)
    selected = set(units)
    for layer_index in sorted({index for index, _ in selected}):
        # Changes to earlier layers can change this layer's input, so it is recomputed.
        _, caches = chain.linearize(x)
        layer, inputs, consumer = list(_iter_layer_contexts(chain, caches))[layer_index]
        for unit in sorted(unit for index, unit in selected if index == layer_index):
            if consumer is not None:
                _fold_input_into_bias(consumer, unit, float(layer.forward(inputs)[unit].mean()))
            _resample_weights(layer, unit, inputs, rng)
    return chain


def _iter_layer_contexts(chain: Chain, caches: list[Any]) -> Iterator[_LayerContext]:
    next_layers = [*chain.layers[1:], None]
    for layer, cache, next_layer in zip(chain.layers, caches, next_layers, strict=True):
        if isinstance(layer, Chain):
            yield from _iter_layer_contexts(layer, cache)
        elif isinstance(layer, Layer) and layer.has_activation:
            consumer = next_layer if isinstance(next_layer, Layer) else None
            yield _LayerContext(layer, cache.x, consumer)


def _fold_input_into_bias(layer: Layer, input_index: int, value: float) -> None:
    """Move the contribution of an input with the constant `value` into the biases, in place."""
    for weight, bias in ((layer.weight, layer.bias), (layer.gate, layer.gate_bias)):
        if weight is not None:
            if bias is not None:
                bias += weight[:, input_index] * value
            weight[:, input_index] = 0


def _resample_weights(layer: Layer, unit: int, x: Array, rng: np.random.Generator) -> None:
    weight = layer.weight if layer.gate is None else layer.gate
    bias = layer.bias if layer.gate is None else layer.gate_bias
    # A custom activation may be flat around zero, so each attempt draws a bias of larger variance.
    for attempt in range(_MAX_ATTEMPTS):
        row = rng.normal(size=layer.inputs)
        row /= max(float((row @ x).std()), float(np.linalg.norm(row)))
        weight[unit] = row
        if bias is not None:
            bias[unit] = 0.1 + attempt * rng.normal() / 2 - np.median(row @ x)
        response = LayerResponse(layer, x, layer.compute_preactivation(x), layer.forward(x))
        if response.is_off()[unit].mean() < _MAX_OFF_FRACTION:
            return
