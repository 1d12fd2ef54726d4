"""Per-unit bounds on a tensor that follow from the weights alone, for any input.

The arithmetic is the engine's, which rounds outward. A model's input is unbounded, and the engine
gives NaN for 0·∞, whereas here zero times any input is zero. So products split each interval into a
finite part and its unbounded directions, and apply the engine's operation to both.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bendlab.engine.formulas.intervals import RELATIVE_MARGIN, Interval
from bendlab.engine.layers.bounds import bound_affine
from bendlab.engine.types import Array
from bendlab.engine.validation import as_float_array
from bendlab.pytorch.inspection.activation_functions import (
    ActivationFunction,
    Expression,
    analyze_expression,
    is_within_flat_piece,
)

_SELF_GATED_ACTIVATIONS = {"gelu", "gelu_exact", "silu", "quick_gelu", "mish", "hardswish"}
_SELF_GATED_MINIMUM = -0.375
"""The minimum of hardswish, which is the lowest among `_SELF_GATED_ACTIVATIONS`."""
_PREFIX_WEIGHT_COUNT = 12
"""This many weights of a filter nearly always show that its output is unbounded."""
_BLOCK_WEIGHT_COUNT = 1 << 16
"""The number of weights that are bounded at a time, so that the temporaries stay in cache."""
_GROUPED_BLOCK_SIZE = 48
"""The number of a grouped convolution's filters that go into one block-diagonal matrix."""


class Ellipsoid(NamedTuple):
    """The outputs of a norm layer: gain ⊙ u + shift, with ‖u‖ ≤ √width.

    Attributes:
        gain: Shape (width,) or (1,).
        shift: Shape (width,) or (1,).
        is_centered: Whether the elements of u sum to zero.
    """

    gain: Array
    shift: Array
    is_centered: bool


class Bounds(NamedTuple):
    """low ≤ value ≤ high, for each unit.

    Attributes:
        low: Shape (units,), or (1,) if one bound applies to all units.
        high: The same shape as `low`.
        ellipsoid: A tighter bound on all units jointly, if the tensor is a norm layer's output.
    """

    low: Array
    high: Array
    ellipsoid: Ellipsoid | None = None

    @property
    def interval(self) -> Interval:
        """The bounds as the engine's type."""
        return Interval(self.low, self.high)


UNBOUNDED = Bounds(np.array([-np.inf]), np.array([np.inf]))


def to_array(tensor: Tensor | None, default: float = 0.0) -> Array:
    """Convert a weight to a float64 array, or None to `[default]`."""
    return np.array([default]) if tensor is None else as_float_array(tensor, "a weight")


def merge_units(x: Bounds) -> Bounds:
    """Return one interval that contains the intervals of all units."""
    return Bounds(x.low.min(keepdims=True), x.high.max(keepdims=True))


def drop_ellipsoid(x: Bounds) -> Bounds:
    """Keep only the intervals. A maximum of points stays in them, but can leave the ellipsoid."""
    return Bounds(x.low, x.high)


def include_zero(x: Bounds) -> Bounds:
    """Extend each interval to contain zero."""
    return Bounds(np.minimum(x.low, 0), np.maximum(x.high, 0))


def slice_units(units: slice, x: Bounds) -> Bounds:
    """Return the bounds of a subset of the units."""
    if len(x.low) == 1:
        return drop_ellipsoid(x)
    return Bounds(x.low[units], x.high[units])


def concatenate_units(widths: list[int], *parts: Bounds) -> Bounds:
    """Bound a concatenation along the unit axis of tensors with `widths` units."""
    pairs = list(zip(parts, widths, strict=True))
    return Bounds(
        np.concatenate([np.broadcast_to(part.low, width) for part, width in pairs]),
        np.concatenate([np.broadcast_to(part.high, width) for part, width in pairs]),
    )


def bound_sum(a: Bounds, b: Bounds) -> Bounds:
    """Bound a + b."""
    total = a.interval.add(b.interval)
    return Bounds(total.low, total.high)


def bound_difference(a: Bounds, b: Bounds) -> Bounds:
    """Bound a − b."""
    difference = a.interval.add(b.interval.negate())
    return Bounds(difference.low, difference.high)


def bound_product(a: Bounds, b: Bounds) -> Bounds:
    """Bound a · b, where zero times an unbounded value is zero."""
    a_finite, a_directions = _split_unbounded(a)
    b_finite, b_directions = _split_unbounded(b)
    a_signs = Interval(np.sign(a.low), np.sign(a.high))
    b_signs = Interval(np.sign(b.low), np.sign(b.high))
    directions = a_directions.multiply(b_signs).add(b_directions.multiply(a_signs))
    return _join_unbounded(a_finite.multiply(b_finite), directions)


def bound_expression(expression: Expression, z: Bounds) -> Bounds:
    """Bound an element-wise expression of `z`."""
    return bound_activation(analyze_expression(expression), z)


def bound_activation(function: ActivationFunction, z: Bounds) -> Bounds:
    """Bound φ(z).

    Args:
        function: The function φ.
        z: The bounds of its input.

    Returns:
        The values at the endpoints where φ is monotone or constant, and otherwise looser bounds.
    """
    endpoints = function.forward(torch.from_numpy(np.stack([z.low, z.high]))).double().numpy()
    low = endpoints.min(axis=0)
    high = endpoints.max(axis=0)
    if not function.is_monotone:
        is_self_gated = function.name in _SELF_GATED_ACTIVATIONS
        is_constant = (z.low == z.high) | is_within_flat_piece(function.flat_pieces, z.low, z.high)
        low = np.where(is_constant, low, _SELF_GATED_MINIMUM if is_self_gated else -np.inf)
        high = np.where(is_constant, high, np.maximum(z.high, 0) if is_self_gated else np.inf)
    low = np.where(np.isnan(low), -np.inf, low)
    high = np.where(np.isnan(high), np.inf, high)
    return _round_outward(Bounds(low, high))


def bound_gain_and_shift(
    gain: Tensor | None, shift: Tensor | None, x: Bounds = UNBOUNDED
) -> Bounds:
    """Bound gain ⊙ x + shift. A missing `gain` is 1, and a missing `shift` is 0."""
    factor = _bound_constant(gain, 1.0)
    if _is_unbounded(x) and factor.low.all():
        return _create_unbounded(x.low, factor.low, to_array(shift))
    return bound_sum(bound_product(x, factor), _bound_constant(shift))


def bound_batch_norm(
    x: Bounds,
    *,
    mean: Tensor,
    variance: Tensor,
    gain: Tensor | None,
    shift: Tensor | None,
    eps: float,
) -> Bounds:
    """Bound a batch norm in eval mode.

    Args:
        x: The bounds of the input.
        mean: The running mean, shape (units,).
        variance: The running variance, shape (units,).
        gain: Shape (units,), or None.
        shift: Shape (units,), or None.
        eps: The constant that is added to `variance`.

    Returns:
        The bounds of the output.
    """
    if _is_unbounded(x):
        return bound_gain_and_shift(gain, shift, _create_unbounded(to_array(mean)))
    centered = bound_difference(x, _bound_constant(mean))
    inverse_std = (to_array(variance) + eps) ** -0.5
    normalized = bound_product(centered, Bounds(inverse_std, inverse_std))
    return bound_gain_and_shift(gain, shift, normalized)


def bound_layer_norm(
    width: int, gain: Tensor | None, shift: Tensor | None, is_centered: bool
) -> Bounds:
    """Bound a layer norm or an RMS norm, for any input.

    Args:
        width: The number of units.
        gain: Shape (width,), or None.
        shift: Shape (width,), or None.
        is_centered: True for a layer norm, and False for an RMS norm.

    Returns:
        The bounds of the output, with their ellipsoid.
    """
    radius = np.array([width**0.5])
    output = bound_gain_and_shift(gain, shift, Bounds(-radius, radius))
    return output._replace(ellipsoid=Ellipsoid(to_array(gain, 1.0), to_array(shift), is_centered))


def bound_linear_layer(
    x: Bounds,
    *,
    get_filters: Callable[[], Tensor],
    bias: Tensor | None,
    group_count: int,
    is_padded: bool,
) -> Bounds:
    """Bound a linear layer or a convolution.

    Args:
        x: The bounds of the input.
        get_filters: Returns the weights, shape (units, inputs per group, taps).
        bias: Shape (units,), or None.
        group_count: The convolution's `groups`.
        is_padded: Whether some taps can read zeros instead of the input.

    Returns:
        The bounds of the output.
    """
    filters = get_filters()
    unit_count, input_count, tap_count = filters.shape
    if x.ellipsoid and tap_count == 1 and group_count == 1 and not is_padded:
        output = _bound_on_ellipsoid(to_array(filters[..., 0]), x.ellipsoid)
        return bound_sum(output, _bound_constant(bias))

    if is_padded:
        x = include_zero(x)
    low = np.broadcast_to(x.low, group_count * input_count).reshape(group_count, input_count)
    high = np.broadcast_to(x.high, group_count * input_count).reshape(group_count, input_count)
    groups = np.arange(unit_count) // max(1, unit_count // group_count)

    if np.isfinite(low).all() and np.isfinite(high).all():
        return bound_sum(_bound_filters(filters, groups, Bounds(low, high)), _bound_constant(bias))

    # A unit whose first few terms are unbounded both ways needs no pass over its other weights.
    prefix = slice(max(2, _PREFIX_WEIGHT_COUNT // tap_count))
    output = _bound_filters(filters[:, prefix], groups, Bounds(low[:, prefix], high[:, prefix]))
    units = np.flatnonzero((output.low > -np.inf) | (output.high < np.inf))
    if len(units) and input_count > prefix.stop:
        remaining_filters = filters if len(units) == unit_count else filters[units.tolist()]
        complete = _bound_filters(remaining_filters, groups[units], Bounds(low, high))
        output.low[units] = complete.low
        output.high[units] = complete.high
    return bound_sum(output, _bound_constant(bias))


def _bound_filters(filters: Tensor, groups: NDArray[np.intp], x: Bounds) -> Bounds:
    """Bound `filters` (units, inputs, taps), where unit i reads `x` (groups, inputs)[groups[i]]."""
    unit_count, input_count, tap_count = filters.shape
    block_size = max(16, _BLOCK_WEIGHT_COUNT // max(1, input_count * tap_count))
    if len(x.low) > 1:
        block_size = min(block_size, _GROUPED_BLOCK_SIZE)
    output = Bounds(np.empty(unit_count), np.empty(unit_count))
    for start in range(0, unit_count, block_size):
        block = slice(start, start + block_size)
        weights = to_array(filters[block])
        # `matrix` is block-diagonal, with a column for each input and tap of the block's groups.
        block_groups, group_indices = np.unique(groups[block], return_inverse=True)
        matrix = np.zeros((len(weights), len(block_groups), input_count, tap_count))
        matrix[np.arange(len(weights)), group_indices] = weights
        inputs = Bounds(
            x.low[block_groups].repeat(tap_count), x.high[block_groups].repeat(tap_count)
        )
        block_output = _bound_matrix_product(matrix.reshape(len(weights), -1), inputs)
        output.low[block] = block_output.low
        output.high[block] = block_output.high
    return output


def _bound_matrix_product(matrix: Array, x: Bounds) -> Bounds:
    # Column 0 holds the finite part, and column 1 the unbounded directions.
    finite, directions = _split_unbounded(x)
    columns = Interval(
        np.column_stack([finite.low, directions.low]),
        np.column_stack([finite.high, directions.high]),
    )
    product = bound_affine(matrix, None, columns)
    return _join_unbounded(
        Interval(product.low[:, 0], product.high[:, 0]),
        Interval(product.low[:, 1], product.high[:, 1]),
    )


def _bound_on_ellipsoid(weight: Array, ellipsoid: Ellipsoid) -> Bounds:
    """By Cauchy–Schwarz, |w·u| ≤ ‖w‖·√width, which is far tighter than interval arithmetic."""
    width = weight.shape[1]
    shift = np.broadcast_to(ellipsoid.shift, width)
    center = weight @ shift
    scaled = weight * ellipsoid.gain
    # Both sums can cancel, so the rounding error is relative to their terms, not their results.
    magnitude = np.abs(weight) @ np.abs(shift) + _compute_radius(scaled)
    if ellipsoid.is_centered:
        scaled -= scaled.mean(axis=1, keepdims=True)
    radius = _compute_radius(scaled) + RELATIVE_MARGIN * magnitude
    return Bounds(center - radius, center + radius)


def _compute_radius(weight: Array) -> Array:
    radius: Array = np.sqrt(np.einsum("ij,ij->i", weight, weight) * weight.shape[1])
    return radius


def _bound_constant(tensor: Tensor | None, default: float = 0.0) -> Bounds:
    values = to_array(tensor, default)
    return Bounds(values, values)


def _is_unbounded(x: Bounds) -> bool:
    return bool((x.low == -np.inf).all() and (x.high == np.inf).all())


def _create_unbounded(*operands: Array) -> Bounds:
    """Return infinite bounds in the broadcast shape of `operands`."""
    high = np.full(np.broadcast_shapes(*[operand.shape for operand in operands]), np.inf)
    return Bounds(-high, high)


def _round_outward(x: Bounds) -> Bounds:
    """Widen `x` by the engine's margin, which every sum includes."""
    return bound_sum(x, _bound_constant(None))


def _split_unbounded(x: Bounds) -> tuple[Interval, Interval]:
    """Write `x` as finite + ∞·directions, where the ends of `directions` are −1, 0 or 1."""
    is_unbounded_below = x.low == -np.inf
    is_unbounded_above = x.high == np.inf
    low = np.where(is_unbounded_below, np.where(is_unbounded_above, 0.0, x.high), x.low)
    high = np.where(is_unbounded_above, low, x.high)
    directions = Interval(
        np.where(is_unbounded_below, -1.0, 0.0), np.where(is_unbounded_above, 1.0, 0.0)
    )
    return Interval(low, high), directions


def _join_unbounded(finite: Interval, directions: Interval) -> Bounds:
    """Invert `_split_unbounded`. NaN, which the engine gives for an unknown bound, becomes ±∞."""
    is_bounded_below = (directions.low >= 0) & ~np.isnan(finite.low)
    is_bounded_above = (directions.high <= 0) & ~np.isnan(finite.high)
    return Bounds(
        np.where(is_bounded_below, finite.low, -np.inf),
        np.where(is_bounded_above, finite.high, np.inf),
    )
