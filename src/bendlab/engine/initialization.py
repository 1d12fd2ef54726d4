"""Multilayer perceptrons with seeded random weights."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import cast

import numpy as np

from bendlab.engine import limits
from bendlab.engine.errors import InputError, format_value
from bendlab.engine.layers import BaseLayer, Layer, Norm, Residual
from bendlab.engine.network import Network
from bendlab.engine.types import Array
from bendlab.engine.validation import as_count, as_number

INIT_SCHEMES = ("he", "xavier", "orthogonal")


def mlp(
    widths: Iterable[int],
    activation: str | Sequence[str] = "relu",
    gated: bool = False,
    residual: bool = False,
    norm: str | None = None,
    init: str = "he",
    gain: float = 1.0,
    bias_std: float | None = 0.0,
    seed: int = 0,
) -> Network:
    """Create a multilayer perceptron with random weights and a linear last layer.

    Args:
        widths: The input width, which must be 2, followed by the width of each layer.
        activation: One activation for all hidden layers, or one for each.
        gated: Whether hidden layers have gates.
        residual: Whether to wrap each hidden layer that preserves its width, together with its
            norm, in a `Residual`.
        norm: "layer" or "rms", to normalize before every hidden layer except the first.
        init: The initialization scheme: "he", "xavier" or "orthogonal".
        gain: A factor for all weights.
        bias_std: The standard deviation of the biases, or None for layers without biases.
        seed: The random seed. It gives the same random draws whatever the other options are.

    Returns:
        The network.

    Raises:
        InputError: If an argument is invalid, or the network exceeds a size limit.
    """
    widths = list(widths) if isinstance(widths, Iterable) else []
    hidden_count = max(len(widths) - 2, 0)
    if isinstance(activation, list | tuple):
        activations = list(activation)
    else:
        activations = [cast(str, activation)] * hidden_count
    if len(activations) != hidden_count:
        raise InputError(
            f"Expected {hidden_count} activations, one for each hidden layer, "
            f"got {len(activations)}."
        )
    layers = build_layers(
        widths,
        [*activations, None],
        gated=gated,
        residual=residual,
        norm=norm,
        init=init,
        gain=gain,
        bias_std=bias_std,
        seed=seed,
    )
    return Network(layers)


def build_layers(
    widths: Sequence[int],
    activations: Sequence[str | None],
    gated: bool = False,
    residual: bool = False,
    norm: str | None = None,
    init: str = "he",
    gain: float = 1.0,
    bias_std: float | None = 0.0,
    seed: int = 0,
) -> list[BaseLayer]:
    """Create the layers of `mlp`, for any input width.

    Args:
        widths: The input width, followed by the width of each layer.
        activations: The activation of each layer. None gives a linear layer with no gate, norm or
            residual connection.
        gated: As in `mlp`.
        residual: As in `mlp`.
        norm: As in `mlp`.
        init: As in `mlp`.
        gain: As in `mlp`.
        bias_std: As in `mlp`.
        seed: As in `mlp`.

    Returns:
        The layers, in execution order.

    Raises:
        InputError: If an argument is invalid, or the layers exceed a size limit.
    """
    widths = _validate_widths(widths)
    if init not in INIT_SCHEMES:
        raise InputError(
            f"Expected init to be one of {', '.join(INIT_SCHEMES)}, got {format_value(init)}."
        )
    gain = as_number(gain, "gain")
    seed = as_count(seed, "seed")
    if bias_std is not None:
        bias_std = as_number(bias_std, "bias_std", minimum=0)
    # Gates have their own generator, so that enabling them does not change the other weights.
    weight_rng = np.random.default_rng(seed)
    gate_rng = np.random.default_rng([seed, 1])

    def sample_parameters(
        rng: np.random.Generator, shape: tuple[int, int]
    ) -> tuple[Array, Array | None]:
        weight = gain * _apply_init_scheme(rng.normal(size=shape), init)
        bias = rng.normal(size=shape[0])  # Drawn even if unused, so that later draws are the same.
        if bias_std is None:
            return weight, None
        return weight, bias * bias_std + 0.0  # Adding 0.0 turns −0.0 into 0.0.

    layers: list[BaseLayer] = []
    for (input_width, output_width), activation in zip(pairwise(widths), activations, strict=True):
        shape = (output_width, input_width)
        weight, bias = sample_parameters(weight_rng, shape)
        if activation is None:
            layers.append(Layer(weight, bias))
            continue
        gate, gate_bias = sample_parameters(gate_rng, shape) if gated else (None, None)
        block: list[BaseLayer] = [
            Layer(weight, bias, activation=activation, gate=gate, gate_bias=gate_bias)
        ]
        if norm is not None:
            # Constructed for the first layer too, so that `norm` is validated at any depth.
            norm_bias = np.zeros(input_width) if norm == "layer" else None
            norm_layer = Norm(norm, np.ones(input_width), norm_bias)
            if layers:
                block.insert(0, norm_layer)
        if residual and input_width == output_width:
            layers.append(Residual(block))
        else:
            layers.extend(block)
    return layers


def _validate_widths(widths: Sequence[int]) -> list[int]:
    widths = [as_count(width, "a width", minimum=1) for width in widths]
    if len(widths) < 2:
        raise InputError(f"Expected at least two widths, such as [2, 8, 1], got {widths}.")
    limits.require_at_most(len(widths) - 1, limits.MAX_LAYERS, "layers")
    limits.require_at_most(max(widths), limits.MAX_WIDTH, "units in a layer")
    weight_count = sum(fan_in * fan_out for fan_in, fan_out in pairwise(widths))
    limits.require_at_most(weight_count, limits.MAX_WEIGHTS, "weights")
    return widths


def _apply_init_scheme(samples: Array, init: str) -> Array:
    """Convert standard normal `samples` (outputs, inputs) to a weight matrix."""
    fan_out, fan_in = samples.shape
    if init == "he":
        return samples * math.sqrt(2 / fan_in)
    if init == "xavier":
        return samples * math.sqrt(2 / (fan_in + fan_out))
    is_tall = fan_out >= fan_in
    q, r = np.linalg.qr(samples if is_tall else samples.T)
    # Making the diagonal of R positive makes Q unique and uniformly distributed.
    orthogonal: Array = q * np.sign(np.diag(r))
    return orthogonal if is_tall else orthogonal.T
