"""Evaluation at a point that is on a kink to within rounding.

With M = [[1, 3], [−2, 0]] and v = (−0.3, 0.1), the first pre-activation is 0 in the decimals that
were typed and 5.6e-17 in float64, which is on the other side of ReLU's kink.
"""

import copy
from typing import NamedTuple, override

import numpy as np

from bendlab.engine.formulas.formula import Formula
from bendlab.engine.layers import BaseLayer, Chain, Conv, Layer, Parallel, Residual, Sparse
from bendlab.engine.layers.interpolation import InterpolatedLayer
from bendlab.engine.network import BASIS_TANGENTS, Network
from bendlab.engine.numerics import ignore_float_errors
from bendlab.engine.types import Array, Mask

_RELATIVE_ROUNDING_ERROR = 4 * np.finfo(np.float64).eps
"""The rounding error of Mx + b, relative to the sum of its terms' magnitudes."""
_MIN_TOLERANCE = 1e-300
_MAX_RELATIVE_DISTANCE = 1e-9
"""How far the input may be from a kink, relative to max(1, its magnitude)."""
_MIN_SLOPE_JUMP = 1e-9
_MIN_JUMP_RATIO = 0.75
"""Halving an interval halves a smooth change in slope, but leaves a jump unchanged."""


class KinkEvaluation(NamedTuple):
    """A network prepared for read-outs at one point.

    Attributes:
        network: The original, except that values within rounding of 0 or of a kink are on it.
        on_kink: Whether some unit is on a kink at the point, and so takes its left slope.
    """

    network: Network
    on_kink: bool


class _SnapTarget(NamedTuple):
    """Values within `tolerance` of `value` become `value`. Both are (units, 1); NaN disables it."""

    value: Array
    tolerance: Array

    def snap_values(self, z: Array) -> Array:
        return np.where(np.abs(z - self.value) <= self.tolerance, self.value, z)


class _SnappedLayer(Layer):
    """A dense layer whose affine results are snapped to targets."""

    content_target: _SnapTarget
    preactivation_target: _SnapTarget

    @override
    def compute_content(self, x: Array) -> Array:
        return self.content_target.snap_values(super().compute_content(x))

    @override
    def compute_preactivation(self, x: Array) -> Array:
        return self.preactivation_target.snap_values(super().compute_preactivation(x))

    def __eq__(self, other: object) -> bool:
        return self is other

    __hash__ = Layer.__hash__


class _SnappedConv(_SnappedLayer, Conv):
    """A convolution whose affine results are snapped to targets."""


class _SnappedSparse(_SnappedLayer, Sparse):
    """A sparse layer whose affine results are snapped to targets."""


_SNAPPED_TYPES: dict[type[Layer], type[_SnappedLayer]] = {
    Conv: _SnappedConv,
    Sparse: _SnappedSparse,
}


@ignore_float_errors
def snap_to_kinks(network: Network, point: tuple[float, float]) -> KinkEvaluation:
    """Prepare `network` for read-outs at `point`.

    Args:
        network: Any network.
        point: The input (x, y).

    Returns:
        The network to evaluate at `point`, and whether `point` is on a kink.
    """
    x = np.array(point, dtype=np.float64)[:, None]
    snapping_pass = _SnappingPass(_MAX_RELATIVE_DISTANCE * max(1.0, float(np.abs(x).max())))
    snapped_network, _, _ = snapping_pass.snap_chain(network, x, BASIS_TANGENTS)
    return KinkEvaluation(snapped_network, snapping_pass.on_kink)


class _SnappingPass:
    """A forward pass at one point, with tangents, that replaces the layers that need snapping."""

    def __init__(self, max_distance: float) -> None:
        self.max_distance = max_distance
        self.on_kink = False

    def snap_chain[C: Chain](self, chain: C, x: Array, dx: Array) -> tuple[C, Array, Array]:
        """Return the snapped chain, its output for `x`, and its tangents for `dx`."""
        snapped_layers = []
        y = x
        dy = dx
        for layer in chain.layers:
            snapped_layer, y, dy = self._snap_layer(layer, y, dy)
            snapped_layers.append(snapped_layer)
        snapped_chain = copy.copy(chain)
        snapped_chain._set_attributes(layers=tuple(snapped_layers))
        if isinstance(chain, Residual):
            return snapped_chain, x + y, dx + dy
        return snapped_chain, y, dy

    def _snap_layer(self, layer: BaseLayer, x: Array, dx: Array) -> tuple[BaseLayer, Array, Array]:
        if isinstance(layer, Chain):
            return self.snap_chain(layer, x, dx)
        if isinstance(layer, InterpolatedLayer):
            start, _, _ = self.snap_chain(layer.start, x, dx)
            end, _, _ = self.snap_chain(layer.end, x, dx)
            layer = InterpolatedLayer(start, end, layer.fraction)
        elif isinstance(layer, Parallel):
            layer = Parallel(self.snap_chain(branch, x, dx)[0].layers for branch in layer.branches)
        elif isinstance(layer, Layer):
            layer = self._snap_dense_layer(layer, x, dx)
        y, cache = layer.linearize(x)
        return layer, y, layer.tangent(cache, dx)

    def _snap_dense_layer(self, layer: Layer, x: Array, dx: Array) -> Layer:
        content = layer.compute_content(x)
        content_target = self._find_zeros(layer, content, layer.weight, layer.bias, x, dx)
        z = layer.compute_preactivation(x)
        target = content_target
        if layer.gate is not None:
            target = self._find_zeros(layer, z, layer.gate, layer.gate_bias, x, dx)
        if layer.formula.has_branches:
            kinks = _find_kinks(layer.formula, target.snap_values(z), target.tolerance)
            on_kink = ~np.isnan(kinks)
            self.on_kink |= bool(on_kink.any())
            target.value[on_kink] = kinks[on_kink]
        if np.isnan(target.value).all() and np.isnan(content_target.value).all():
            return layer
        snapped_layer = object.__new__(_SNAPPED_TYPES.get(type(layer), _SnappedLayer))
        snapped_layer._set_attributes(**vars(layer))
        snapped_layer._set_attributes(content_target=content_target, preactivation_target=target)
        return snapped_layer

    def _find_zeros(
        self, layer: Layer, z: Array, weight: Array, bias: Array | None, x: Array, dx: Array
    ) -> _SnapTarget:
        """Target 0 for the entries of z = weight @ x + bias that are 0 to within rounding."""
        magnitude = layer.multiply_weight(np.abs(weight), np.abs(x))
        magnitude += np.abs(layer.get_offset(bias))
        tolerance = np.maximum(_RELATIVE_ROUNDING_ERROR * magnitude, _MIN_TOLERANCE)
        # After a saturated or flat unit, z stays near a kink however far the input moves. The
        # input is on the kink only if a very small change in it would move z across the kink.
        sensitivity = np.abs(layer.multiply_weight(weight, dx)).sum(axis=0)
        is_sensitive = sensitivity * self.max_distance > tolerance
        tolerance = np.where(is_sensitive, tolerance, np.nan)
        return _SnapTarget(np.where(np.abs(z) <= tolerance, 0.0, np.nan), tolerance)


def _find_kinks(formula: Formula, z: Array, tolerance: Array) -> Array:
    """For each entry of `z`, return the kink within `tolerance` of it, or NaN."""
    low = z - tolerance
    high = z + tolerance
    _, slopes = formula.linearize(np.stack([low - tolerance, low, high, high + tolerance]))
    outer_left_slope, left_slope, right_slope, outer_right_slope = slopes
    jump = np.abs(right_slope - left_slope)
    outer_jump = np.abs(outer_right_slope - outer_left_slope)
    has_kink: Mask = (jump > _MIN_SLOPE_JUMP) & (jump > _MIN_JUMP_RATIO * outer_jump)
    # Bisect for the largest float that has the left slope. Floats are too dense at 0 for that.
    pending = has_kink & (z != 0)
    while pending.any():
        midpoint = (low + high) / 2
        pending &= (low < midpoint) & (midpoint < high)
        _, slope = formula.linearize(midpoint)
        is_left = np.abs(slope - left_slope) <= np.abs(slope - right_slope)
        low = np.where(pending & is_left, midpoint, low)
        high = np.where(pending & ~is_left, midpoint, high)
    return np.where(has_kink, np.where(z == 0, 0.0, low), np.nan)
