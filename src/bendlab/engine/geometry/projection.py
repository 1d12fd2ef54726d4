"""Projection of a wide layer's outputs onto their first two principal components."""

from typing import NamedTuple

import numpy as np

from bendlab.engine.numerics import ignore_float_errors
from bendlab.engine.types import Array


class Projection(NamedTuple):
    """An orthogonal projection onto a plane.

    Attributes:
        basis: The plane's axes, as orthonormal rows: (2, width).
        explained_variance: The fraction of the variance that the projection preserves.
    """

    basis: Array
    explained_variance: float

    def __call__(self, y: Array) -> Array:
        """Project columns `y` (width, N) to plane coordinates (2, N)."""
        projected: Array = self.basis @ y
        return projected


@ignore_float_errors
def find_principal_plane(x: Array, y: Array) -> Projection:
    """Find the plane that preserves the most variance of a map's outputs.

    The axes within that plane are aligned with the inputs, so that the picture neither rotates nor
    flips as the weights change.

    Args:
        x: The inputs: (2, N).
        y: The outputs: (width, N), with a width of at least 2. Non-finite columns are ignored.

    Returns:
        The projection onto that plane.
    """
    is_finite = np.isfinite(y).all(axis=0)
    x = x[:, is_finite]
    y = y[:, is_finite]
    width, point_count = y.shape
    if width == 2 or point_count < 2 or not y.any():
        return Projection(np.eye(2, width), 1.0)
    # Both arrays are rescaled to prevent overflow.
    x = x / (np.abs(x).max() or 1.0)
    y = y / np.abs(y).max()
    y = y - y.mean(axis=1, keepdims=True)
    components, singular_values, _ = np.linalg.svd(y, full_matrices=False)
    basis = components[:, :2].T
    # Orthogonal Procrustes: u @ vh is the rotation or reflection that best maps basis @ y to x.
    u, _, vh = np.linalg.svd(x @ (basis @ y).T)
    variances = (singular_values / singular_values[0]) ** 2 if singular_values[0] else np.ones(1)
    return Projection(u @ vh @ basis, float(variances[:2].sum() / variances.sum()))
