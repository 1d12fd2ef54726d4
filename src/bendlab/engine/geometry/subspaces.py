"""Planes in a high-dimensional space, and the restriction of a feed-forward block to a plane."""

import math
from typing import NamedTuple

import numpy as np

from bendlab.engine.geometry.windows import SAMPLE_WINDOW, fit_window
from bendlab.engine.layers import BaseLayer, Layer, Norm
from bendlab.engine.types import Array, Window

_FIXED_POINT_ITERATIONS = 30
_MAX_DIVISOR_GROWTH = 10
_PSEUDOINVERSE_TOLERANCE = 1e-6


class Plane(NamedTuple):
    """The points origin + basis @ (x, y) in a space of d dimensions.

    Attributes:
        origin: The point at (0, 0): (d,).
        basis: The axes, as orthonormal columns, so that lengths are preserved: (d, 2).
    """

    origin: Array
    basis: Array

    def project_points(self, points: Array) -> Array:
        """Project `points` (..., d) to plane coordinates (..., 2)."""
        coordinates: Array = (points - self.origin) @ self.basis
        return coordinates


class SubspaceNorm(NamedTuple):
    """A normalization without gain and bias, applied to coordinates in a subspace.

    Attributes:
        width: The dimension of the full space.
        eps: The term added to the mean square.
        centered: True for LayerNorm, which removes the direction (1, …, 1). That direction is
            then the subspace's first coordinate.
    """

    width: int
    eps: float
    centered: bool

    def center_columns(self, x: Array) -> Array:
        """Subtract the mean from columns `x` (d, ...) if `centered`, by zeroing the first row."""
        return np.concatenate([0 * x[:1], x[1:]]) if self.centered else x

    def compute_divisor(self, x: Array) -> Array:
        """Compute √(mean(x²) + eps) over the full space, for each column of `x` (d, ...)."""
        mean_square = np.sum(self.center_columns(x) ** 2, axis=0) / self.width
        divisor: Array = np.sqrt(mean_square + self.eps)
        return divisor


def orthonormalize(vectors: Array) -> Array:
    """Orthonormalize vectors in order, as Gram–Schmidt does.

    Args:
        vectors: The vectors, as rows (k, d).

    Returns:
        Orthonormal columns (d, k). A linearly dependent row gets an arbitrary new direction.
    """
    q, r = np.linalg.qr(vectors.T)
    basis: Array = q * np.where(np.diag(r) < 0, -1.0, 1.0)
    return basis


def fit_plane(points: Array) -> Plane:
    """Find the plane through three points.

    Args:
        points: The points, as rows (3, d).

    Returns:
        The plane centered on their mean, with the first two on a horizontal line and the third
        above it.
    """
    return Plane(points.mean(axis=0), orthonormalize(points[1:] - points[0]))


def fit_square_window(points: Array) -> Window:
    """Return a square window with a wide margin around `points` (N, 2)."""
    return fit_window(points.T, SAMPLE_WINDOW)


def restrict_to_plane(
    plane: Plane, norm: SubspaceNorm | None, up_projection: Layer
) -> list[BaseLayer]:
    """Express up_projection(norm(point)) as a function of a point's plane coordinates.

    The point is A @ (x, y, 1) with A = [basis, origin], so it lies in the span of A's three
    columns, and normalization only rescales it. With A = QR, the three numbers √(3/d) R (x, y, 1)
    have the same mean square as the d numbers of the point. An RMSNorm of width 3 therefore has the
    correct divisor, and √(d/3) Q, composed with `up_projection`, maps its result back.

    Args:
        plane: The plane.
        norm: The block's normalization, or None.
        up_projection: The block's first layer.

    Returns:
        Layers from (x, y) to the outputs of `up_projection`.
    """
    if norm is None:
        return [compose_with_affine(up_projection, plane.basis, plane.origin)]
    q, r = np.linalg.qr(norm.center_columns(np.column_stack([plane.basis, plane.origin])))
    scale = math.sqrt(3 / norm.width)
    return [
        Layer(scale * r[:, :2], scale * r[:, 2]),
        Norm("rms", eps=norm.eps),
        compose_with_affine(up_projection, q / scale),
    ]


def compose_with_affine(layer: Layer, matrix: Array, shift: Array | None = None) -> Layer:
    """Merge an affine map into the layer that follows it.

    Args:
        layer: A layer with d inputs.
        matrix: The linear part of the map: (d, inputs).
        shift: The offset of the map (d,), or None.

    Returns:
        The layer that computes layer(matrix @ x + shift).
    """

    def compose_bias(weight: Array | None, bias: Array | None) -> Array | None:
        if weight is None or shift is None:
            return bias
        offset: Array = weight @ shift
        return offset if bias is None else offset + bias

    return Layer(
        layer.weight @ matrix,
        compose_bias(layer.weight, layer.bias),
        activation=layer.activation,
        gate=None if layer.gate is None else layer.gate @ matrix,
        gate_bias=compose_bias(layer.gate, layer.gate_bias),
        beta=layer.beta,
    )


def find_hinge_plane(
    point: Array, weights: Array, biases: Array, norm: SubspaceNorm | None
) -> Plane:
    """Find the plane through a point that two units' weight vectors span.

    Args:
        point: A point that the plane must contain: (d,).
        weights: The weights of the two units: (2, d).
        biases: Their biases: (2,).
        norm: The normalization before the units, or None.

    Returns:
        The plane, centered where both pre-activations are zero, or on `point` if that is nowhere.
    """
    if norm is not None:
        weights = norm.center_columns(weights.T).T
    basis = orthonormalize(weights)
    inverse = np.linalg.pinv(weights @ basis, rtol=_PSEUDOINVERSE_TOLERANCE)

    def solve_for_origin(divisor: Array | float) -> Array:
        origin: Array = point - basis @ inverse @ (weights @ point + biases * divisor)
        return origin

    if norm is None:
        return Plane(solve_for_origin(1.0), basis)
    # w · x / divisor(x) + b = 0 is linear except for the divisor, which varies slowly on the plane.
    divisor = norm.compute_divisor(point)
    max_divisor = _MAX_DIVISOR_GROWTH * divisor
    for _ in range(_FIXED_POINT_ITERATIONS):
        origin = solve_for_origin(divisor)
        divisor = norm.compute_divisor(origin)
        if not divisor < max_divisor:
            return Plane(point, basis)  # No normalized input is large enough to cancel the bias.
    return Plane(origin, basis)


def compute_affine_fraction(points: Array, outputs: Array) -> float:
    """Measure how much of a map's output variance the best affine fit explains (its R²).

    Args:
        points: The inputs: (inputs, N).
        outputs: The corresponding outputs: (outputs, N).

    Returns:
        A fraction from 0 to 1. It is 1 for constant outputs.
    """
    centered_points = points - points.mean(axis=1, keepdims=True)
    centered_outputs = outputs - outputs.mean(axis=1, keepdims=True)
    projected = centered_outputs @ orthonormalize(centered_points)
    return _compute_variance_ratio(projected, centered_outputs)


def compute_explained_variance(basis: Array, outputs: Array) -> float:
    """Measure how much of the variance of a set of points lies in a subspace.

    Args:
        basis: Orthonormal columns that span the subspace: (outputs, k).
        outputs: The points: (outputs, N).

    Returns:
        A fraction from 0 to 1. It is 1 for constant outputs.
    """
    centered_outputs = outputs - outputs.mean(axis=1, keepdims=True)
    return _compute_variance_ratio(basis.T @ centered_outputs, centered_outputs)


def _compute_variance_ratio(projected: Array, centered: Array) -> float:
    total = float(np.sum(centered * centered))
    if total == 0:
        return 1.0
    return min(1.0, float(np.sum(projected * projected)) / total)
