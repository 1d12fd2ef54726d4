"""LayerNorm and RMSNorm."""

from typing import NamedTuple, override

import numpy as np
from numpy.typing import ArrayLike

from bendlab.engine.errors import InputError, format_value
from bendlab.engine.layers.base import BaseLayer, FactoredGradient
from bendlab.engine.types import Array
from bendlab.engine.validation import as_frozen_array, as_number

_GENERIC_RADIAL_FACTOR = 0.9
"""With eps > 0, a radial step never cancels exactly, even where it does in float64."""


class NormCache(NamedTuple):
    """A normalization layer's intermediate values at N points.

    Attributes:
        normalized: The output before gain and bias: (width, N).
        scale: The factor 1 / √(mean(x²) + eps): (1, N).
    """

    normalized: Array
    scale: Array


class Norm(BaseLayer):
    """A normalization layer: gain ⊙ x / √(mean(x²) + eps) + bias.

    Each argument is stored as an attribute, with arrays as read-only float64 copies.

    Args:
        kind: "layer" for LayerNorm, which first subtracts the mean of x, or "rms" for RMSNorm.
        gain: The factor for each output, of shape (width,).
        bias: The offset for each output, of shape (width,).
        eps: A nonnegative term that prevents division by zero.

    Raises:
        InputError: If `kind` is unknown, or another argument has an invalid shape or value.
    """

    kind: str
    gain: Array | None
    bias: Array | None
    eps: float

    PARAMETERS = ("gain", "bias")

    def __init__(
        self,
        kind: str = "layer",
        gain: ArrayLike | None = None,
        bias: ArrayLike | None = None,
        eps: float = 1e-5,
    ) -> None:
        if kind not in ("layer", "rms"):
            raise InputError(f'Expected a norm of kind "layer" or "rms", got {format_value(kind)}.')
        self._set_attributes(
            kind=kind,
            gain=None if gain is None else as_frozen_array(gain, "gain", ("width",)),
            bias=None if bias is None else as_frozen_array(bias, "bias", ("width",)),
            eps=as_number(eps, "eps", minimum=0),
        )

    @override
    def forward(self, x: Array) -> Array:
        return self.linearize(x)[0]

    @override
    def linearize(self, x: Array, generic: bool = False) -> tuple[Array, NormCache]:
        x = self._center(x)
        scale = 1.0 / np.sqrt(_compute_column_means(x * x) + self.eps)
        # Above 1e154 the squares overflow and the scale is 0. Dividing it by itself turns that
        # into NaN, so that the map is not mistaken for a constant one.
        scale = scale * (scale / scale)
        normalized = x * scale
        y = normalized
        if self.gain is not None:
            y = y * self.gain[:, None]
        if self.bias is not None:
            y = y + self.bias[:, None]
        if generic and self.eps:
            normalized = _GENERIC_RADIAL_FACTOR * normalized
        return y, NormCache(normalized, scale)

    @override
    def tangent(self, cache: NormCache, dx: Array) -> Array:
        dy = self._apply_jacobian(cache, dx)
        return dy if self.gain is None else dy * self.gain[:, None]

    @override
    def backward(self, cache: NormCache, dy: Array) -> tuple[Array, list[FactoredGradient]]:
        gradients = []
        if self.gain is not None:
            gradients.append(FactoredGradient(dy * cache.normalized))
        if self.bias is not None:
            gradients.append(FactoredGradient(dy))
        delta = dy if self.gain is None else dy * self.gain[:, None]
        return self._apply_jacobian(cache, delta), gradients

    @override
    def get_output_width(self, width: int) -> int:
        for name in self.PARAMETERS:
            array = getattr(self, name)
            if array is not None and len(array) != width:
                raise InputError(f"Expected a norm's {name} of length {width}, got {len(array)}.")
        return width

    def _apply_jacobian(self, cache: NormCache, direction: Array) -> Array:
        """Multiply by the normalization's Jacobian, which is symmetric and so serves both modes.

        It removes the radial component of `direction`, which would only rescale x.
        """
        direction = self._center(direction)
        radial_component = cache.normalized * _compute_column_means(cache.normalized * direction)
        return cache.scale * (direction - radial_component)

    def _center(self, x: Array) -> Array:
        return x - _compute_column_means(x) if self.kind == "layer" else x

    def __repr__(self) -> str:
        return f"Norm({self.kind!r})"


def _compute_column_means(x: Array) -> Array:
    total: Array = np.add.reduce(x, axis=-2, keepdims=True)
    return total / float(x.shape[-2])
