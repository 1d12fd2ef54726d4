"""Softmax and log-softmax."""

from typing import NamedTuple, override

import numpy as np

from bendlab.engine.errors import InputError, format_value
from bendlab.engine.layers.base import BaseLayer, FactoredGradient, make_generic_values
from bendlab.engine.types import Array, Indices

_UNDERFLOW_REPLACEMENT = 1e-300


class SoftmaxCache(NamedTuple):
    """A softmax at N points.

    Attributes:
        probabilities: (width, N).
        largest: The index of the largest logit: (1, N).
    """

    probabilities: Array
    largest: Indices


class Softmax(BaseLayer):
    """The layer yᵢ = exp(xᵢ) / Σⱼ exp(xⱼ), over all of its inputs.

    Args:
        log: Whether to return log yᵢ. It is stored as an attribute.

    Raises:
        InputError: If `log` is not a bool.
    """

    log: bool

    def __init__(self, log: bool = False) -> None:
        if not isinstance(log, bool):
            raise InputError(f"Expected log to be True or False, got {format_value(log)}.")
        self._set_attributes(log=log)

    @override
    def forward(self, x: Array) -> Array:
        return self.linearize(x)[0]

    @override
    def linearize(self, x: Array, generic: bool = False) -> tuple[Array, SoftmaxCache]:
        shifted = x - x.max(axis=0)
        log_probabilities = shifted - np.logaddexp.reduce(shifted, axis=0)
        probabilities = np.exp(log_probabilities)
        y = log_probabilities if self.log else probabilities
        if generic and len(x) > 1:
            # No true probability is 0 or 1.
            y = np.where(y == 0, -_UNDERFLOW_REPLACEMENT if self.log else _UNDERFLOW_REPLACEMENT, y)
            values = make_generic_values(len(x))
            probabilities = np.broadcast_to(values / values.sum(), x.shape)
        return y, SoftmaxCache(probabilities, x.argmax(axis=0, keepdims=True))

    @override
    def tangent(self, cache: SoftmaxCache, dx: Array) -> Array:
        dy = _subtract_expectation(cache, dx)
        return dy if self.log else cache.probabilities * dy

    @override
    def backward(self, cache: SoftmaxCache, dy: Array) -> tuple[Array, list[FactoredGradient]]:
        if not self.log:
            return self.tangent(cache, dy), []  # The Jacobian is symmetric.
        dx = dy - cache.probabilities * dy.sum(axis=0)
        # The entries sum to zero, which gives the largest logit's without computing 1 − p.
        np.put_along_axis(dx, cache.largest, 0.0, axis=0)
        np.put_along_axis(dx, cache.largest, -dx.sum(axis=0), axis=0)
        return dx, []

    @override
    def get_output_width(self, width: int) -> int:
        return width

    def __repr__(self) -> str:
        return "Softmax(log=True)" if self.log else "Softmax()"


def _subtract_expectation(cache: SoftmaxCache, values: Array) -> Array:
    """Return v − Σ p·v for `values` (..., width, N or 1), accurately even if some p rounds to 1."""
    values = np.broadcast_to(values, (*values.shape[:-2], *cache.probabilities.shape))
    columns = np.arange(values.shape[-1])
    relative = values - values[..., cache.largest, columns]
    centered: Array = relative - (cache.probabilities * relative).sum(axis=-2, keepdims=True)
    return centered
