"""The scalar fields that heatmaps show, with proofs of their zeros.

A computed zero may be an underflow. Wherever a Jacobian appears to be zero or singular, it is
computed again with generic slopes (see `BaseLayer.linearize`), and only a zero that remains counts.
"""

from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Any, Literal, NamedTuple

import numpy as np

from bendlab.engine import limits
from bendlab.engine.enclosures import TieDetector, linearize_with_bounds
from bendlab.engine.errors import InputError
from bendlab.engine.layers import BaseLayer, FactoredGradient, Layer, MaxPool
from bendlab.engine.network import (
    BASIS_TANGENTS,
    RELATIVE_DIFFERENCE_STEP,
    Network,
    compute_jacobians,
    estimate_jacobians,
)
from bendlab.engine.numerics import ignore_float_errors
from bendlab.engine.types import Array, Mask

Quantity = Literal["gradient", "determinant", "weights"]

MAX_FINITE_DIFFERENCE_PARAMETERS = 2_000
"""The largest parameter count for finite differences, which take two passes for each parameter."""
DIFFERENCE_TOLERANCE = 0.01
"""The relative error above which finite differences disagree with the exact value."""

_SMALLEST_FLOAT = 5e-324
# These thresholds apply to Jacobians whose largest entry is scaled to about 1.
_DETERMINANT_ROUNDING = 1e-15
_MIN_REGULAR_DETERMINANT = 1e-10
_MIN_REGULAR_GRAM_DETERMINANT = 1e-12
_MIN_INDEPENDENT_RESIDUAL = 1e-14
_MAX_PARALLEL_RESIDUAL = 1e-3


class FieldSamples(NamedTuple):
    """A scalar field at N points. Every array has the shape (N,).

    Attributes:
        values: The field, which is NaN where the network is undefined.
        void: Where the field is exactly zero. Any other 0 in `values` was too small to compute.
        flattened: Where the Jacobian has rank 1, and so maps a neighborhood onto a line.
        disagrees: Where finite differences differ from the exact value.
    """

    values: Array
    void: Mask
    flattened: Mask
    disagrees: Mask


@ignore_float_errors
def sample_field(
    network: Network, x: Array, quantity: Quantity, step: float | None = None
) -> FieldSamples:
    """Evaluate a scalar field of a network's derivatives.

    Args:
        network: The network.
        x: The inputs: (2, N).
        quantity: "gradient" for the Frobenius norm of the Jacobian, "determinant" for its
            determinant, or "weights" for the norm of ∂y/∂θ over all parameters.
        step: The step for central differences, or None for exact derivatives. For "weights", the
            step is chosen for each parameter, and only its presence matters.

    Returns:
        The values and their classification.

    Raises:
        InputError: If a determinant is requested without two outputs, or differences are requested
            for too many weights.
    """
    if quantity == "weights":
        return _sample_weight_gradient(network, x, use_differences=step is not None)
    if quantity == "determinant" and network.outputs != 2:
        raise InputError(f"Expected two outputs for a determinant, got {network.outputs}.")

    jacobians = compute_jacobians(network, x)
    norms, determinants, appears_singular = _measure_jacobians(jacobians)
    # Rounding can only lower the apparent rank, so points of apparent full rank need no proof.
    ranks = np.full(len(norms), 2, dtype=np.int8)
    candidates = np.flatnonzero(appears_singular)
    if candidates.size:
        ranks[candidates] = _compute_structural_ranks(network, x.take(candidates, axis=1))
    flattened = (ranks == 1) & (network.outputs > 1)
    void = (ranks == 0) & (norms == 0)
    disagrees = np.zeros(x.shape[1], dtype=bool)

    if step is not None:
        estimates = estimate_jacobians(network, x, step)
        disagrees = _exceeds_tolerance(compute_frobenius_norm(estimates - jacobians), norms)
        norms, determinants, _ = _measure_jacobians(estimates)
        disagrees |= (norms == 0) != void
        void = norms == 0
        flattened = flattened & ~disagrees
    if quantity == "determinant":
        determinants = np.where(flattened, 0.0, determinants)
        return FieldSamples(determinants, void | flattened, flattened, disagrees)
    return FieldSamples(norms, void, flattened, disagrees)


def compute_frobenius_norm(array: Array) -> Array:
    """Compute Frobenius norms without underflow or overflow in the squares.

    Args:
        array: A vector or matrix for each of N points: (..., N).

    Returns:
        The norm over all axes except the last: (N,).
    """
    scales, scaled = _scale_to_unit(array)
    return _compute_scaled_norm(scales, scaled)


def estimate_parameter_derivative(
    network: Network, x: Array, parameter_index: int, entry_index: tuple[int, ...]
) -> Array:
    """Estimate ∂y/∂θ for one scalar parameter θ by central differences.

    Args:
        network: The network.
        x: The inputs: (2, N).
        parameter_index: The index of an array in `network.parameters()`.
        entry_index: The index of θ in that array.

    Returns:
        The derivatives: (outputs, N).
    """
    parameters = network.parameters()
    perturbed = parameters[parameter_index].copy()
    parameters[parameter_index] = perturbed
    # `bind_parameters` does not copy, so writing to `perturbed` changes this network.
    perturbed_network = network.bind_parameters(iter(parameters))
    value = float(perturbed[entry_index])
    step = RELATIVE_DIFFERENCE_STEP * max(1.0, abs(value))
    perturbed[entry_index] = value + step
    upper_y = perturbed_network.forward(x)
    perturbed[entry_index] = value - step
    lower_y = perturbed_network.forward(x)
    derivatives: Array = (upper_y - lower_y) / (2 * step)
    return derivatives


def _exceeds_tolerance(errors: Array, exact_norms: Array) -> Mask:
    """Mark the errors that are too large or NaN, wherever the exact value is finite."""
    exceeds: Mask = ~(errors <= DIFFERENCE_TOLERANCE * exact_norms) & np.isfinite(exact_norms)
    return exceeds


def _scale_to_unit(array: Array) -> tuple[Array, Array]:
    """Return the largest magnitude at each point (N,), and `array` (..., N) divided by it."""
    scales = np.abs(array).reshape(-1, array.shape[-1]).max(axis=0)
    return scales, array / np.maximum(scales, _SMALLEST_FLOAT)


def _compute_scaled_norm(scales: Array, scaled: Array) -> Array:
    norms: Array = scales * np.sqrt((scaled * scaled).reshape(-1, len(scales)).sum(axis=0))
    return norms


def _measure_jacobians(jacobians: Array) -> tuple[Array, Array, Mask]:
    """Return the norms, the determinants, and where the rank appears less than full.

    Without two outputs there is no determinant, and the norms are returned in its position.
    """
    scales, scaled = _scale_to_unit(jacobians)
    norms = _compute_scaled_norm(scales, scaled)
    a, b = scaled  # The two columns of each Jacobian: (outputs, N).
    output_count = len(a)
    if output_count == 1:
        return norms, norms, norms == 0
    if output_count == 2:
        diagonal_product = a[0] * b[1]
        determinants = diagonal_product - a[1] * b[0]
        # A smaller difference is rounding error, and its sign is arbitrary.
        determinants *= np.abs(determinants) > _DETERMINANT_ROUNDING * np.abs(diagonal_product)
        appears_singular = np.abs(determinants) < _MIN_REGULAR_DETERMINANT
        return norms, determinants * scales * scales, appears_singular
    gram_determinants = (a * a).sum(axis=0) * (b * b).sum(axis=0) - (a * b).sum(axis=0) ** 2
    return norms, norms, gram_determinants < _MIN_REGULAR_GRAM_DETERMINANT * output_count**2


def _compute_structural_ranks(network: Network, x: Array) -> Array:
    """Compute the rank of each Jacobian (0, 1 or 2) from generic slopes."""
    ranks = _compute_ranks(network, _iter_generic_caches(network, x), x.shape[1])
    if any(map(_has_input_dependent_zeros, network.iter_leaves())):
        tied = _find_ties(network, x)
        if tied.any():
            caches = linearize_with_bounds(network, x[:, tied])
            ranks[tied] = _compute_ranks(network, caches, int(tied.sum()))
    return ranks


def _has_input_dependent_zeros(layer: BaseLayer) -> bool:
    """Whether the generic slopes of `layer` depend on its input, and so on rounding."""
    if isinstance(layer, MaxPool):
        return True
    return isinstance(layer, Layer) and (layer.gate is not None or layer.formula.has_zero_slope)


def _find_ties(network: Network, x: Array) -> Mask:
    detector = TieDetector(x.shape[1])
    detector.run_forward_pass(network, x)
    return detector.tied


def _iter_generic_caches(network: Network, x: Array) -> Iterator[Any]:
    for layer in network.layers:
        x, cache = layer.linearize(x, generic=True)
        yield cache


def _compute_ranks(network: Network, caches: Iterable[Any], point_count: int) -> Array:
    """Propagate both basis tangents, and count those that remain nonzero at each point."""
    dx = BASIS_TANGENTS
    for layer, cache in zip(network.layers, caches, strict=True):
        dx = _recondition_tangents(layer.tangent(cache, dx))
    ranks = (dx != 0).any(axis=1).sum(axis=0)
    return np.broadcast_to(ranks, point_count).copy()


def _recondition_tangents(dx: Array) -> Array:
    """Replace two tangents (2, width, N) by a well-conditioned pair with the same span.

    Over many layers they would otherwise underflow, or become parallel through rounding. The
    second is set to zero where it depends on the first.
    """
    # Scaling by powers of two is exact, so it preserves exact cancellations.
    _, exponents = np.frexp(np.abs(dx).max(axis=1, keepdims=True))
    dx = np.ldexp(dx, -exponents)
    a, b = dx
    # One Gram–Schmidt step. After scaling, ‖a‖² is either 0 or at least 0.25.
    projection = a * ((a * b).sum(axis=0) / np.maximum((a * a).sum(axis=0), 0.25))
    residual = b - projection
    residual_magnitude = np.abs(residual)
    is_independent = (residual_magnitude > _MIN_INDEPENDENT_RESIDUAL * np.abs(b)).any(axis=0)
    is_nearly_parallel = residual_magnitude.max(axis=0) < _MAX_PARALLEL_RESIDUAL
    dx[1] = np.where(is_nearly_parallel, residual * is_independent, b)
    return np.asarray(dx)


def _sample_weight_gradient(network: Network, x: Array, use_differences: bool) -> FieldSamples:
    norms = _compute_weight_gradient_norms(network, x)
    void = norms == 0
    if void.any():
        void[void] = _prove_zero_weight_gradients(network, x[:, void])
    all_false = np.zeros(x.shape[1], dtype=bool)
    if not use_differences:
        return FieldSamples(norms, void, flattened=all_false, disagrees=all_false)
    estimates = _estimate_weight_gradient_norms(network, x)
    disagrees = _exceeds_tolerance(np.abs(estimates - norms), norms) | ((estimates == 0) != void)
    return FieldSamples(estimates, estimates == 0, flattened=all_false, disagrees=disagrees)


def _compute_weight_gradient_norms(network: Network, x: Array) -> Array:
    """Compute ‖∂y/∂θ‖ over all outputs and parameters: (N,)."""
    y, cache = network.linearize(x)
    norms = np.zeros(x.shape[1])
    for gradients in _iter_output_gradients(network, cache, x.shape[1]):
        norms = compute_frobenius_norm(np.stack([norms, *map(_compute_gradient_norm, gradients)]))
    norms[np.isnan(y).any(axis=0)] = np.nan
    return norms


def _compute_gradient_norm(gradient: FactoredGradient) -> Array:
    # A matrix's gradient at one point is δxᵀ, whose norm is ‖δ‖‖x‖.
    return reduce(np.multiply, map(compute_frobenius_norm, gradient.get_norm_factors()))


def _iter_output_gradients(
    network: Network, cache: Any, point_count: int
) -> Iterator[list[FactoredGradient]]:
    """Yield, for each output, its gradients with respect to all parameters."""
    for output_index in range(network.outputs):
        dy = np.zeros((network.outputs, point_count))
        dy[output_index] = 1.0
        yield network.backward(cache, dy)[1]


def _prove_zero_weight_gradients(network: Network, x: Array) -> Mask:
    _, generic_cache = network.linearize(x, generic=True)
    is_zero = _find_zero_gradients(network, generic_cache, x.shape[1])
    tied = _find_ties(network, x)
    if tied.any():
        bounded_cache = linearize_with_bounds(network, x[:, tied])
        is_zero[tied] = _find_zero_gradients(network, bounded_cache, int(tied.sum()))
    return is_zero


def _find_zero_gradients(network: Network, cache: Any, point_count: int) -> Mask:
    is_nonzero = np.zeros(point_count, dtype=bool)
    for gradients in _iter_output_gradients(network, cache, point_count):
        for gradient in gradients:
            factors = gradient.get_norm_factors()
            is_nonzero |= np.all([factor.any(axis=0) for factor in factors], axis=0)
    return ~is_nonzero


def _estimate_weight_gradient_norms(network: Network, x: Array) -> Array:
    limits.require_at_most(
        network.parameter_count, MAX_FINITE_DIFFERENCE_PARAMETERS, "weights for finite differences"
    )
    norms = np.zeros(x.shape[1])
    for parameter_index, parameter in enumerate(network.parameters()):
        for entry_index in np.ndindex(parameter.shape):
            derivatives = estimate_parameter_derivative(network, x, parameter_index, entry_index)
            norms = np.hypot(norms, compute_frobenius_norm(derivatives))
    return norms
