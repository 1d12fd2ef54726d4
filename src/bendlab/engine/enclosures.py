"""Bounds on the true values inside a network, at inputs where float64 cannot decide a branch.

A softplus that underflows to 0, or a tanh that rounds to −1, can put the next layer exactly on its
kink. `TieDetector` finds such inputs during an ordinary forward pass. `enclose_chain` evaluates
them again with bounds, and counts a unit as off only if it is off throughout them.

Affine arithmetic on exact values counts as exact unless it underflows: a result within rounding of
a kink is on the kink.
"""

from collections.abc import Generator
from functools import reduce
from typing import Any, NamedTuple, cast

import numpy as np

from bendlab.engine.formulas.intervals import ABSOLUTE_MARGIN, RELATIVE_MARGIN, Interval
from bendlab.engine.layers import (
    BaseLayer,
    Chain,
    Features,
    Layer,
    MaxPool,
    Norm,
    Parallel,
    Residual,
    Softmax,
)
from bendlab.engine.layers.base import make_generic_values
from bendlab.engine.layers.bounds import bound_max_pool, bound_norm, bound_softmax, multiply_by_sign
from bendlab.engine.layers.dense import LinearizationCache
from bendlab.engine.layers.features import compile_feature
from bendlab.engine.layers.interpolation import InterpolatedLayer
from bendlab.engine.tasks import Task, run_to_completion
from bendlab.engine.types import Array, Mask

_CANCELLATION_TOLERANCE = 1e-12
"""A sum smaller than this, relative to its largest possible terms, may have the wrong sign."""


class TieDetector:
    """Follows a forward pass, and marks the columns in which rounding may have decided a branch.

    Args:
        column_count: The number of points, N.

    Attributes:
        tied: A mask (N,) of the columns marked so far.
    """

    def __init__(self, column_count: int) -> None:
        self.tied: Mask = np.zeros(column_count, dtype=bool)
        self._is_exact = True

    def run_forward_pass(self, layer: BaseLayer, x: Array) -> Array:
        """Run the forward pass of any layer, and check each dense layer in it.

        Args:
            layer: The next layer of the pass.
            x: Its inputs: (inputs, N).

        Returns:
            `layer.forward(x)`.
        """
        if isinstance(layer, Chain):
            y = x
            for child in layer.layers:
                y = self.run_forward_pass(child, y)
            return x + y if isinstance(layer, Residual) else y
        if isinstance(layer, InterpolatedLayer):
            return layer.interpolate(
                self.run_forward_pass(layer.start, x), self.run_forward_pass(layer.end, x)
            )
        if isinstance(layer, Parallel):
            return reduce(np.add, [self.run_forward_pass(branch, x) for branch in layer.branches])
        if isinstance(layer, Layer):
            return self.run_dense_layer(layer, x, layer.compute_preactivation(x))
        if isinstance(layer, Features):
            self._is_exact &= all(compile_feature(text).is_exact for text in layer.formulas)
        elif isinstance(layer, Softmax):
            self._is_exact = False
        elif isinstance(layer, MaxPool) and not self._is_exact:
            self._check_maximum(layer, x)
        return layer.forward(x)

    def run_dense_layer(self, layer: Layer, x: Array, z: Array) -> Array:
        """Complete and check the forward pass of a dense layer.

        Args:
            layer: The next layer of the pass.
            x: Its inputs: (inputs, N).
            z: Its pre-activations: (outputs, N).

        Returns:
            `layer.forward(x)`.
        """
        formula = layer.formula
        self._check_sum(layer, layer.weight if layer.gate is None else layer.gate, x, z)
        if not self._is_exact:
            self.tied |= formula.find_near_ties(z).any(axis=0)
        y = formula(z)
        if layer.gate is not None:
            content = layer.compute_content(x)
            self._check_sum(layer, layer.weight, x, content)
            y = y * content
        self._is_exact &= formula.is_exact and layer.gate is None
        return y

    def _check_maximum(self, layer: MaxPool, x: Array) -> None:
        values = x[layer.indices]
        tolerance = _CANCELLATION_TOLERANCE * np.abs(x).max(axis=0) + ABSOLUTE_MARGIN
        is_candidate = values >= values.max(axis=1, keepdims=True) - tolerance
        self.tied |= _has_rival_candidates(layer, is_candidate).any(axis=(0, 1))

    def _check_sum(self, layer: Layer, weight: Array, x: Array, z: Array) -> None:
        magnitude = np.abs(z)
        if not self._is_exact:
            row_sums = np.abs(weight).reshape(len(weight), -1).sum(axis=1)
            max_terms = layer.get_offset(row_sums) * np.abs(x).max(axis=0)
            tolerance = _CANCELLATION_TOLERANCE * max_terms + ABSOLUTE_MARGIN
            self.tied |= (magnitude <= tolerance).any(axis=0)
        elif not magnitude.min() >= ABSOLUTE_MARGIN:  # Negated, so that NaN also enters.
            # A zero is exact unless some product of a weight and an input can underflow.
            min_product = _find_min_nonzero_magnitude(weight) * _find_min_nonzero_magnitude(x, 0)
            can_underflow = min_product < ABSOLUTE_MARGIN
            self.tied |= ((magnitude < ABSOLUTE_MARGIN) & (can_underflow | (z != 0))).any(axis=0)


def _has_rival_candidates(layer: MaxPool, is_candidate: Mask) -> Mask:
    """Mark (outputs, 1, N) where the taps `is_candidate` (outputs, taps, N) read several inputs."""
    indices = layer.indices[..., None]
    first = np.where(is_candidate, indices, layer.inputs).min(axis=1, keepdims=True)
    return np.asarray(np.where(is_candidate, indices, -1).max(axis=1, keepdims=True) > first)


def _find_min_nonzero_magnitude(array: Array, axis: int | None = None) -> Any:
    """Return the smallest nonzero magnitude, or infinity if all entries are zero."""
    return np.where(array == 0, np.inf, np.abs(array)).min(axis=axis)


class Enclosure(NamedTuple):
    """Computed values with error bounds.

    Attributes:
        value: The float64 results: (width, N).
        bounds: Bounds that contain both `value` and the true values.
    """

    value: Array
    bounds: Interval

    @classmethod
    def from_exact(cls, x: Array) -> Enclosure:
        """Enclose values that have no error."""
        return cls(x, Interval(x, x))

    @classmethod
    def from_bounds(cls, value: Array, bounds: Interval) -> Enclosure:
        """Enclose `value`, clipped to `bounds` if rounding left it outside."""
        clipped = np.fmin(np.fmax(value, bounds.low), bounds.high)
        return cls(clipped, Interval(bounds.low, bounds.high))

    def compute_errors(self) -> tuple[Array, Array]:
        """Return how far below and how far above `value` the true values can be."""
        return self.value - self.bounds.low, self.bounds.high - self.value

    def compute_signs(self) -> Array:
        """Return ±1, or 0 where the true value is proved to be zero."""
        return np.where(self.bounds.is_zero, 0.0, np.copysign(1.0, self.value))


type EnclosurePass = Generator[Mask, None, tuple[Enclosure, Any]]


def enclose_chain(chain: Chain, x: Enclosure) -> EnclosurePass:
    """Run a forward pass with error bounds. Iterate under `ignore_float_errors`.

    Args:
        chain: The layers to run.
        x: Their inputs: (inputs, N).

    Yields:
        For each layer with an activation, a mask (units, N) of where a unit is proved off.

    Returns:
        The output, and a cache like that of `chain.linearize(x, generic=True)`.
    """
    y = x
    caches = []
    for layer in chain.layers:
        y, cache = yield from _enclose_layer(layer, y)
        caches.append(cache)
    if isinstance(chain, Residual):
        y = _add_enclosures(x, y)
    return y, caches


def linearize_with_bounds(chain: Chain, x: Array) -> list[Any]:
    """Return the cache of `enclose_chain` for exact inputs `x` (inputs, N)."""
    enclosure_pass = enclose_chain(chain, Enclosure.from_exact(x))
    _, caches = run_to_completion(cast(Task[tuple[Enclosure, list[Any]]], enclosure_pass))
    return caches


def _enclose_layer(layer: BaseLayer, x: Enclosure) -> EnclosurePass:
    if isinstance(layer, Chain):
        return (yield from enclose_chain(layer, x))
    if isinstance(layer, Layer):
        return (yield from _enclose_dense_layer(layer, x))
    if isinstance(layer, InterpolatedLayer):
        return (yield from _enclose_interpolation(layer, x))
    if isinstance(layer, Parallel):
        results = []
        for branch in layer.branches:
            results.append((yield from enclose_chain(branch, x)))
        return reduce(_add_enclosures, [y for y, _ in results]), [cache for _, cache in results]
    if isinstance(layer, MaxPool):
        return _enclose_max_pool(layer, x)
    value, cache = layer.linearize(x.value, generic=True)
    if isinstance(layer, Softmax):
        return Enclosure.from_bounds(value, bound_softmax(layer, x.bounds)), cache
    if isinstance(layer, Features):
        return Enclosure.from_bounds(value, _bound_features(layer, x.bounds)), cache
    assert isinstance(layer, Norm)
    is_exact = x.bounds.is_point.all(axis=0)
    bounds = bound_norm(layer, x.bounds)
    low = np.where(is_exact, value, bounds.low)
    high = np.where(is_exact, value, bounds.high)
    return Enclosure.from_bounds(value, Interval(low, high)), cache


def _enclose_max_pool(layer: MaxPool, x: Enclosure) -> tuple[Enclosure, Array]:
    """Where the bounds do not decide the maximum, give every candidate a generic slope."""
    value, slopes = layer.linearize(x.value)
    bounds = bound_max_pool(layer, x.bounds)
    is_candidate = x.bounds.high[layer.indices] >= bounds.low[:, None]
    has_error = (is_candidate & ~x.bounds.is_point[layer.indices]).any(axis=1, keepdims=True)
    is_undecided = has_error & _has_rival_candidates(layer, is_candidate)
    generic_slopes = make_generic_values(layer.indices.size).reshape(layer.outputs, -1, 1)
    return Enclosure(value, bounds), np.where(is_undecided, is_candidate * generic_slopes, slopes)


def _bound_features(features: Features, x: Interval) -> Interval:
    inputs = [Interval(low, high) for low, high in zip(x.low, x.high, strict=True)]
    rows = [compile_feature(text).enclose(*inputs)[0] for text in features.formulas]
    return Interval(np.array([row.low for row in rows]), np.array([row.high for row in rows]))


def _enclose_interpolation(layer: InterpolatedLayer, x: Enclosure) -> EnclosurePass:
    start, start_cache = yield from enclose_chain(layer.start, x)
    end, end_cache = yield from enclose_chain(layer.end, x)
    start_term = start.bounds.multiply(Interval(1 - layer.fraction, 1 - layer.fraction))
    end_term = end.bounds.multiply(Interval(layer.fraction, layer.fraction))
    y = Enclosure.from_bounds(layer.interpolate(start.value, end.value), start_term.add(end_term))
    return y, (start_cache, end_cache)


def _enclose_dense_layer(layer: Layer, x: Enclosure) -> EnclosurePass:
    input_signs = x.compute_signs()
    content = _enclose_affine(layer, layer.weight, layer.bias, x, layer.compute_content(x.value))
    if not layer.has_activation:
        return content, LinearizationCache(input_signs, content=None)
    z = content
    if layer.gate is not None:
        z = _enclose_affine(
            layer, layer.gate, layer.gate_bias, x, layer.compute_preactivation(x.value)
        )

    formula = layer.formula
    bounds, undecided = formula.enclose(z.bounds)
    y = Enclosure.from_bounds(formula(z.value), bounds)
    is_flat = np.where(undecided, bounds.is_constant, formula.is_flat_at(z.value))
    generic_slope = make_generic_values(layer.outputs)
    _, slope = formula.linearize_generic(z.value, generic_slope=generic_slope)
    # A slope that vanishes at a single point, as that of (z − 1)² does, needs an exact z.
    is_unproved = undecided | ((slope == 0) & ~z.bounds.is_point)
    slope = np.where(is_flat, 0.0, np.where(is_unproved, generic_slope, slope))
    if layer.gate is None:
        yield is_flat
        return y, LinearizationCache(input_signs, slope)

    yield is_flat & bounds.is_zero
    content_slope = y.compute_signs() * make_generic_values(layer.outputs, salt=1)
    cache = LinearizationCache(input_signs, content_slope, slope * content.compute_signs())
    return Enclosure.from_bounds(y.value * content.value, bounds.multiply(content.bounds)), cache


def _enclose_affine(
    layer: Layer, weight: Array, bias: Array | None, x: Enclosure, z: Array
) -> Enclosure:
    """Bound z = weight @ x + bias. A bound differs from z only where that side can have error."""
    offset = layer.get_offset(bias)
    multiply = layer.multiply_weight
    signs = np.sign(weight)
    magnitude = multiply(np.abs(weight), np.abs(x.value)) + np.abs(offset)

    def compute_upper_bound(
        z: Array, errors: tuple[Array, Array], endpoints: tuple[Array, Array], offset: Any
    ) -> Array:
        # Each pair holds the inputs of the positive weights, then those of the negative ones.
        error_counts = multiply_by_sign(multiply, signs, *(error != 0 for error in errors))
        has_error = (error_counts > 0) | (magnitude < ABSOLUTE_MARGIN)
        total_error = multiply_by_sign(multiply, weight, *errors)
        widened = z + total_error + RELATIVE_MARGIN * magnitude + ABSOLUTE_MARGIN
        high = np.where(has_error, widened, z)
        positive_counts = multiply_by_sign(multiply, signs, *(~(end <= 0) for end in endpoints))
        return np.where((positive_counts > 0) | (offset > 0), high, np.minimum(high, 0.0))

    below, above = x.compute_errors()
    low, high, _ = x.bounds
    upper = compute_upper_bound(z, (above, below), (high, -low), offset)
    lower = -compute_upper_bound(-z, (below, above), (-low, high), -offset)
    return Enclosure.from_bounds(z, Interval(lower, upper))


def _add_enclosures(a: Enclosure, b: Enclosure) -> Enclosure:
    value = a.value + b.value
    errors = np.add(a.compute_errors(), b.compute_errors())  # (2, width, N): below, then above.
    rounding_error = RELATIVE_MARGIN * (np.abs(a.value) + np.abs(b.value))
    below, above = errors + rounding_error * (errors != 0)
    return Enclosure(value, Interval(value - below, value + above))
