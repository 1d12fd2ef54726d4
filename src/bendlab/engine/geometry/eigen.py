"""The determinant, singular values and eigenvectors of a 2×2 matrix."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from bendlab.engine.numerics import ignore_float_errors
from bendlab.engine.types import Array

type Vector = tuple[float, float]


class MatrixProperties(NamedTuple):
    """The properties of a 2×2 matrix.

    Attributes:
        determinant: The signed change of area.
        singular_values: The larger one first.
        eigenpairs: Each distinct real eigenvalue, with a unit eigenvector.
        complex_pair: a and b, if the eigenvalues are a ± bi.
        is_scalar: Whether it is a multiple of the identity, so that every vector is an eigenvector.
    """

    determinant: float
    singular_values: tuple[float, float]
    eigenpairs: list[tuple[float, Vector]]
    complex_pair: tuple[float, float] | None
    is_scalar: bool


@ignore_float_errors
def analyze_matrix(matrix: Array) -> MatrixProperties:
    """Compute the properties of a matrix in closed form.

    The determinant and discriminant are exact fractions of the entries' decimal values. So a shear
    has one eigenvector and not two, and a singular matrix has determinant 0 and not 1e-17.

    Args:
        matrix: The matrix, (2, 2).

    Returns:
        The matrix's properties.
    """
    # Dividing by a power of two prevents overflow and underflow, and is exact.
    scale = 2.0 ** (math.frexp(float(np.abs(matrix).max()))[1] - 1)
    a, b, c, d = (Fraction(repr(entry)) / Fraction(scale) for entry in matrix.ravel().tolist())
    determinant = a * d - b * c
    discriminant = (a - d) ** 2 + 4 * b * c

    max_singular_value = (math.hypot(a + d, b - c) + math.hypot(a - d, b + c)) / 2
    min_singular_value = abs(determinant) / max_singular_value if max_singular_value else 0.0

    half_trace = float(a + d) / 2
    half_gap = math.sqrt(abs(discriminant)) / 2
    complex_pair = None
    eigenvalues = []
    if discriminant < 0:
        complex_pair = (half_trace * scale, half_gap * scale)
    elif half_gap == 0:
        eigenvalues = [half_trace]
    else:
        # The smaller eigenvalue comes from the product, because the difference would cancel.
        dominant = half_trace + math.copysign(half_gap, half_trace)
        eigenvalues = [dominant, float(determinant) / dominant]

    eigenpairs = []
    for value in eigenvalues:
        # Each candidate is orthogonal to one row of matrix − λI. The longer is more accurate.
        candidates = [(float(b), value - float(a)), (value - float(d), float(c))]
        vector = max(candidates, key=lambda candidate: math.hypot(*candidate))
        eigenpairs.append((value * scale, _normalize_direction(vector)))

    return MatrixProperties(
        determinant=float(determinant) * scale * scale,
        singular_values=(max_singular_value * scale, min_singular_value * scale),
        eigenpairs=eigenpairs,
        complex_pair=complex_pair,
        is_scalar=b == c == 0 and a == d,
    )


def _normalize_direction(vector: Vector) -> Vector:
    """Scale `vector` to length 1 with a positive first nonzero entry. Zero gives (1, 0)."""
    x, y = vector
    signed_length = math.copysign(math.hypot(x, y), x or y)
    return (x / signed_length, y / signed_length) if signed_length else (1.0, 0.0)
