"""The magnitude of the activations and of the gradient at each depth."""

import math
from typing import NamedTuple

import numpy as np

from bendlab.engine.layers import BaseLayer, Chain, Norm
from bendlab.engine.network import Network
from bendlab.engine.numerics import ignore_float_errors
from bendlab.engine.types import Array


class SignalProfile(NamedTuple):
    """Root mean squares over units and points: at the input, then after each stage.

    The values are base-10 logarithms, because they can exceed the range of a float. −inf means
    zero, and NaN means overflow.

    Attributes:
        forward: (stages + 1,). The activations.
        backward: (stages + 1,). The gradient of the loss, given that it is ±1 at every output.
    """

    forward: Array
    backward: Array


def split_into_stages(network: Network) -> list[BaseLayer]:
    """Group the layers into stages: a layer or residual block, with any norm that precedes it."""
    groups: list[list[BaseLayer]] = [[]]
    for layer in network.layers:
        groups[-1].append(layer)
        if not isinstance(layer, Norm):
            groups.append([])
    return [group[0] if len(group) == 1 else Chain(group) for group in groups if group]


@ignore_float_errors
def compute_signal_profile(network: Network, x: Array) -> SignalProfile:
    """Measure one forward pass and one backward pass.

    Args:
        network: The network.
        x: (2, N). The input points.

    Returns:
        The magnitudes at the input and after each of `split_into_stages(network)`.
    """
    stages = split_into_stages(network)
    caches = []
    forward = [_compute_log_rms(x)]
    for stage in stages:
        x, cache = stage.linearize(x)
        caches.append(cache)
        forward.append(_compute_log_rms(x))

    gradient = np.random.default_rng(0).choice([-1.0, 1.0], x.shape)
    backward = [0.0]
    for index in reversed(range(len(stages))):
        gradient, _ = stages[index].backward(caches[index], gradient)
        log_gain = math.nan if math.isnan(forward[index + 1]) else _compute_log_rms(gradient)
        backward.append(backward[-1] + log_gain)
        if math.isfinite(log_gain):
            # The backward pass is linear, so the gradient can be renormalized at every stage.
            gradient = gradient / 10.0**log_gain
    return SignalProfile(np.array(forward), np.array(backward[::-1]))


def _compute_log_rms(values: Array) -> float:
    max_abs = np.abs(values).max()
    rms = max_abs * np.sqrt(np.mean(np.square(values / max_abs))) if max_abs else 0.0
    return float(np.log10(rms))
