"""The affine map that a network has computed so far, on each of many polygons at once."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bendlab.engine.formulas.piecewise import LinearPieces
from bendlab.engine.layers import Layer
from bendlab.engine.types import Array, Indices

PieceIndices = NDArray[np.uint8]
"""(polygons, width). The linear piece of its activation that each unit is on."""

RELATIVE_TOLERANCE = 2.0**-42
"""A sum below this fraction of its terms' magnitudes is treated as zero plus rounding error."""

_MAX_SAFE_EXPONENT = 200
"""Numbers within 2^±200 can be multiplied and added with no risk of overflow or underflow."""


class AffineMaps(NamedTuple):
    """One affine function of the input (x, y) for each polygon and unit.

    Unit j on polygon p is 2^exponent · (a·x + b·y + c), where (a, b, c) = coefficients[:, p, j].

    Attributes:
        coefficients: (3, polygons, width), or (1, polygons, width) for constant maps.
        exponent: 0 unless the magnitudes are extreme.
        units: The units that `coefficients` describes, if all others are known to be zero.
        basis: (2, width, terms), if `coefficients` holds multiples of columns instead of units:
            the columns, then the magnitudes of the terms that were summed into them. No unit's
            coefficient exceeds the largest of `coefficients`. Only an `AffineStep` of a layer that
            is not dense accepts such maps.
    """

    coefficients: Array
    exponent: int = 0
    units: Indices | None = None
    basis: Array | None = None

    def select_polygons(self, polygons: Indices) -> AffineMaps:
        """Return the maps on the polygons with these indices."""
        return AffineMaps(self.coefficients.take(polygons, axis=1), self.exponent, self.units)

    def select_units(self, units: Indices) -> AffineMaps:
        """Return the maps of the units with these indices. The others must be zero."""
        return AffineMaps(self.coefficients.take(units, axis=2), self.exponent, units)

    def evaluate_at(self, points: Array) -> Array:
        """Evaluate each polygon's maps at one point.

        Args:
            points: (3, polygons). Each column is (x, y, 1).

        Returns:
            (polygons, width), divided by 2^exponent.
        """
        if len(self.coefficients) == 1:
            return np.asarray(self.coefficients[0])
        return compute_weighted_sums(points, self.coefficients)

    def scale_values(self, values: Array) -> Array:
        """Divide `values` by 2^exponent, so that they compare with `evaluate_at`."""
        return np.ldexp(values, -self.exponent) if self.exponent else values


class Preactivations(NamedTuple):
    """The result of an `AffineStep`, with bounds on its rounding error.

    Attributes:
        maps: The maps of Wx + b.
        abs_slopes: (2, polygons, width). |a| and |b| of each map.
        max_error: One loose bound for all coefficients. It decides nearly every sign.
        compute_errors: Returns a tight bound for each coefficient, (3, polygons, width). It costs
            a matrix product, so it is computed on demand and cached.
    """

    maps: AffineMaps
    abs_slopes: Array
    max_error: float
    compute_errors: Callable[[], Array]


class AffineStep:
    """The operation Wx + b, applied to affine maps instead of values.

    Args:
        layer: The layer that has W and b. Its activation is ignored.

    Attributes:
        layer: The same layer.
        weight: The layer's weight divided by 2^exponent, and transposed if the layer is dense.
        exponent: 0 unless W has an extreme magnitude.
        bias: b, (outputs,), or None if it is zero.
    """

    def __init__(self, layer: Layer) -> None:
        self.layer = layer
        weight, self.exponent = _extract_exponent(layer.weight, _get_max_abs(layer.weight))
        self.weight = np.ascontiguousarray(weight.T) if layer.is_dense else weight
        bias = layer.bias
        self.bias = layer.expand_bias(bias) if bias is not None and bias.any() else None
        self._max_bias = 0.0 if self.bias is None else _get_max_abs(self.bias)
        self._infinity_norm = float(np.abs(weight).reshape(len(weight), -1).sum(axis=1).max())

    def __call__(self, maps: AffineMaps) -> Preactivations:
        """Compose Wx + b with `maps`. Coefficients within rounding error of zero become zero."""
        max_input = _get_max_abs(maps.coefficients)
        inputs, input_exponent = _extract_exponent(maps.coefficients, max_input)
        max_product = math.ldexp(max_input, -input_exponent) * self._infinity_norm
        product_exponent = maps.exponent + input_exponent + self.exponent

        # Wx and b must have the same exponent before they are added.
        exponent = _choose_common_exponent((max_product, product_exponent), (self._max_bias, 0))
        weight = self.weight if maps.units is None else self.weight.take(maps.units, axis=0)
        if exponent != product_exponent:
            shift = product_exponent - exponent if max_product else 0
            weight = np.ldexp(weight, shift)
            max_product = math.ldexp(max_product, shift)
        bias = self.bias
        if bias is not None and exponent:
            bias = np.ldexp(bias, -exponent)

        basis, abs_basis = (None, None) if maps.basis is None else maps.basis

        @cache
        def compute_errors() -> Array:
            abs_bias = None if bias is None else np.abs(bias)
            magnitudes = self._apply_affine(np.abs(inputs), abs_basis, np.abs(weight), abs_bias)
            return RELATIVE_TOLERANCE * magnitudes

        coefficients = self._apply_affine(inputs, basis, weight, bias)
        abs_slopes = np.abs(coefficients[:2])
        max_error = RELATIVE_TOLERANCE * (max_product + math.ldexp(self._max_bias, -exponent))
        if abs_slopes.min() < max_error:
            # Exact zeros are common in a convolution, and need no tight bound.
            magnitudes = np.abs(coefficients)
            if ((magnitudes < max_error) & (magnitudes > 0)).any():
                coefficients[magnitudes < compute_errors()] = 0.0
        outputs = AffineMaps(coefficients, exponent)
        return Preactivations(outputs, abs_slopes, max_error, compute_errors)

    def apply_to_basis(self, maps: AffineMaps) -> AffineMaps:
        """Compose Wx + b with maps that have a basis. Average pooling keeps them in that form."""
        assert maps.basis is not None
        if self.bias is not None or self.exponent or self._infinity_norm > 1 + RELATIVE_TOLERANCE:
            return self(maps).maps
        columns = self.layer.multiply_weight(self.weight, maps.basis[0])
        magnitudes = self.layer.multiply_weight(np.abs(self.weight), maps.basis[1])
        return maps._replace(basis=np.stack([columns, magnitudes]))

    def _apply_affine(
        self, inputs: Array, basis: Array | None, weight: Array, bias: Array | None
    ) -> Array:
        """Multiply all coefficients by `weight` in one product, and add `bias` to the constants."""
        rows = inputs.reshape(-1, inputs.shape[2])
        if self.layer.is_dense:
            rows = rows @ weight
        elif basis is not None:
            rows = rows @ self.layer.multiply_weight(weight, basis).T
        else:
            rows = np.ascontiguousarray(self.layer.multiply_weight(weight, rows.T).T)
        outputs = rows.reshape(*inputs.shape[:2], -1)
        if bias is not None:
            outputs[-1] += bias
        return outputs


def compute_weighted_sums(weights: Array, terms: Array) -> Array:
    """Sum each polygon's terms with that polygon's weights.

    Args:
        weights: (terms, polygons).
        terms: (terms, polygons, width).

    Returns:
        (polygons, width).
    """
    sums: Array = np.vecmat(np.ascontiguousarray(weights.T), terms.transpose(1, 0, 2))
    return sums


def add_maps(first: AffineMaps, second: AffineMaps) -> AffineMaps:
    """Return `first` + `second`. Coefficients that cancel to rounding error become zero."""
    exponent = _choose_common_exponent(
        (_get_max_abs(first.coefficients), first.exponent),
        (_get_max_abs(second.coefficients), second.exponent),
    )
    first_coefficients = _convert_to_exponent(first, exponent)
    total = first_coefficients + _convert_to_exponent(second, exponent)
    total[np.abs(total) < RELATIVE_TOLERANCE * np.abs(first_coefficients)] = 0.0
    return AffineMaps(total, exponent, first.units)


def find_piece_indices(maps: AffineMaps, pieces: LinearPieces, points: Array) -> PieceIndices:
    """Find the linear piece that each unit is on. A value at a kink is on the left piece.

    Args:
        maps: The preactivations.
        pieces: The activation.
        points: (3, polygons). One point (x, y, 1) inside each polygon.

    Returns:
        (polygons, width). The number of kinks below each preactivation.
    """
    values = maps.evaluate_at(points)
    first_kink, *other_kinks = maps.scale_values(pieces.kinks) if len(pieces.kinks) else [np.inf]
    piece_indices = (values > first_kink).view(np.uint8)
    for kink in other_kinks:
        piece_indices += values > kink
    return piece_indices


def apply_pieces(maps: AffineMaps, pieces: LinearPieces, piece_indices: PieceIndices) -> AffineMaps:
    """Apply an activation, which is slope · z + intercept on each piece.

    Args:
        maps: The preactivations. Their coefficients are overwritten.
        pieces: The activation.
        piece_indices: (polygons, width). The piece that each unit is on.

    Returns:
        The maps of the activation's outputs.
    """
    coefficients = maps.coefficients
    is_relu = pieces.slopes.tolist() == [0.0, 1.0]
    coefficients *= (
        piece_indices.astype(np.float64) if is_relu else pieces.slopes.take(piece_indices)
    )
    if not any(pieces.intercepts.tolist()):
        return maps
    intercepts = np.zeros_like(coefficients)
    intercepts[-1] = pieces.intercepts.take(piece_indices)
    return add_maps(maps, AffineMaps(intercepts))


def _get_max_abs(array: Array) -> float:
    return float(max(array.max(), -array.min()))


def _extract_exponent(array: Array, max_abs: float) -> tuple[Array, int]:
    """Return (array / 2^exponent, exponent) with a safe magnitude. The division is exact."""
    exponent = math.frexp(max_abs)[1]
    if abs(exponent) < _MAX_SAFE_EXPONENT:
        return array, 0
    return np.ldexp(array, -exponent), exponent


def _convert_to_exponent(maps: AffineMaps, exponent: int) -> Array:
    if maps.exponent == exponent:
        return maps.coefficients
    return np.ldexp(maps.coefficients, maps.exponent - exponent)


def _choose_common_exponent(*numbers: tuple[float, int]) -> int:
    """Choose an exponent at which the largest of the (magnitude, exponent) pairs is safe."""
    largest = max(
        (math.frexp(magnitude)[1] + exponent for magnitude, exponent in numbers if magnitude),
        default=0,
    )
    return 0 if abs(largest) < _MAX_SAFE_EXPONENT else largest
