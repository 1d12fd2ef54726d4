"""The region search in integer arithmetic, for regions too thin for float64.

Every float is an integer over a power of two, and so are their sums and products. Geometry uses
homogeneous coordinates: the line a·x + b·y + c = 0 is (a, b, c), and the point (x/w, y/w) is
(x, y, w) with w > 0. Nothing is divided until a polygon is finished.
"""

import math
from collections.abc import Generator, Iterator, Sequence
from fractions import Fraction
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bendlab.engine.regions.affine_maps import AffineStep, PieceIndices
from bendlab.engine.regions.collector import RegionCollector
from bendlab.engine.regions.operations import ActivationStep, Step
from bendlab.engine.regions.polygons import ComplexArray, Polygons
from bendlab.engine.types import Array

_Vector = tuple[int, int, int]
"""A point or a line in homogeneous coordinates."""

# The fixed overhead of each operation, in multiplications of small integers.
_AFFINE_OVERHEAD = 100
_SPLIT_OVERHEAD = 200
_FINISH_OVERHEAD = 500


class _DyadicArray(NamedTuple):
    """An array of the exact values numerators / 2^shift. The numerators are Python integers."""

    numerators: NDArray[Any]
    shift: int

    @classmethod
    def from_floats(cls, values: Array) -> _DyadicArray:
        ratios = [value.as_integer_ratio() for value in values.ravel().tolist()]
        common = max((denominator for _, denominator in ratios), default=1)
        numerators = [numerator * (common // denominator) for numerator, denominator in ratios]
        return cls(np.array(numerators, object).reshape(values.shape), common.bit_length() - 1)

    def add(self, other: _DyadicArray) -> _DyadicArray:
        shift = max(self.shift, other.shift)
        first = self.numerators << (shift - self.shift)
        second = other.numerators << (shift - other.shift)
        return _DyadicArray(first + second, shift)


class _Polygon(NamedTuple):
    """A counterclockwise convex polygon, with the line that leaves each vertex."""

    vertices: list[_Vector]
    edges: list[_Vector]
    slot: int


class _Cell(NamedTuple):
    """A polygon before the step `step_index`. Its stack is a `MapStack` of (3, width) arrays."""

    polygon: _Polygon
    step_index: int
    stack: tuple[_DyadicArray, ...]
    pattern: tuple[PieceIndices, ...]


class ExactSearch:
    """A depth-first search over one polygon at a time.

    Args:
        steps: The network's steps.
        collector: An empty collector, which receives the regions.
    """

    def __init__(self, steps: Sequence[Step], collector: RegionCollector) -> None:
        self._steps = steps
        self._collector = collector
        self._get_weight = cache(lambda step: _DyadicArray.from_floats(step.layer.weight))

    def find_regions(self) -> Iterator[float]:
        """Fill the collector.

        Yields:
            The estimated cost of the next operation, in multiplications of small integers, so
            that the caller can stop before an expensive one.
        """
        identity = _DyadicArray.from_floats(np.eye(3, 2) * self._collector.scale)
        cells = [_Cell(self._create_window(), 0, (identity,), ())]
        while cells:
            polygon, index, stack, pattern = cells.pop()
            *saved, maps = stack
            if index == len(self._steps):
                yield _FINISH_OVERHEAD + _estimate_product_cost(maps) * 8 * len(polygon.vertices)
                self._add_region(polygon, pattern)
                continue
            step = self._steps[index]
            if isinstance(step, AffineStep | ActivationStep):
                affine = step.affine if isinstance(step, ActivationStep) else step
                product_count = 3 * affine.layer.count_multiplications()
                yield _AFFINE_OVERHEAD + product_count * (1 + _count_bits(maps) / 1000)
                maps = self._apply_affine(affine, maps)
            elif step == "push":
                saved.append(maps)
            elif step == "swap":
                saved.append(maps)
                maps = saved.pop(-2)
            else:
                maps = maps.add(saved.pop())
            if not isinstance(step, ActivationStep):
                cells.append(_Cell(polygon, index + 1, (*saved, maps), pattern))
                continue
            slopes = _DyadicArray.from_floats(step.pieces.slopes)
            parts = yield from self._split_by_layer(polygon, maps, step, layer_index=len(pattern))
            for part, piece_indices in parts:
                numerators = maps.numerators * slopes.numerators[piece_indices]
                outputs = _DyadicArray(numerators, maps.shift + slopes.shift)
                outputs = _add_constants(outputs, step.pieces.intercepts[piece_indices])
                cells.append(_Cell(part, index + 1, (*saved, outputs), (*pattern, piece_indices)))

    def _create_window(self) -> _Polygon:
        bounds = self._collector.window / self._collector.scale.repeat(2)
        left, right, bottom, top, one = _DyadicArray.from_floats(np.append(bounds, 1)).numerators
        edges = [(0, one, -bottom), (one, 0, -right), (0, one, -top), (one, 0, -left)]
        vertices = [_intersect_lines(edges[index - 1], edges[index]) for index in range(4)]
        return _Polygon(vertices, edges, slot=0)

    def _apply_affine(self, affine: AffineStep, maps: _DyadicArray) -> _DyadicArray:
        weight = self._get_weight(affine)
        numerators = affine.layer.multiply_weight(weight.numerators, maps.numerators.T).T
        product = _DyadicArray(numerators, maps.shift + weight.shift)
        return _add_constants(product, affine.bias)

    def _split_by_layer(
        self, polygon: _Polygon, z: _DyadicArray, step: ActivationStep, layer_index: int
    ) -> Generator[float, None, list[tuple[_Polygon, PieceIndices]]]:
        """Split `polygon` at every kink of the preactivations `z`. Return each part's pieces."""
        width = z.numerators.shape[1]
        evaluation_cost = 3 * _estimate_product_cost(z)
        parts = [(polygon, np.zeros(width, np.uint8))]
        for kink in step.pieces.kinks:
            lines = _add_constants(z, np.full(width, -kink)).numerators
            # Each entry lists the units whose line may still cross that part.
            pending = [(part, piece_indices, np.arange(width)) for part, piece_indices in parts]
            parts = []
            while pending:
                part, piece_indices, units = pending.pop()
                yield _SPLIT_OVERHEAD + evaluation_cost * len(units) * len(part.vertices)
                values = np.array(part.vertices, object) @ lines[:, units]  # (vertices, units)
                has_positive = (values > 0).any(axis=0)
                has_negative = (values < 0).any(axis=0)
                piece_indices = piece_indices.copy()
                piece_indices[units[has_positive & ~has_negative]] += 1
                crossing = np.flatnonzero(has_positive & has_negative)
                if not len(crossing):
                    parts.append((part, piece_indices))
                    continue
                line = tuple(lines[:, units[crossing[0]]])
                halves = self._split_polygon(part, line, values[:, crossing[0]].tolist())
                self._collector.assign_new_cuts(layer_index)
                pending += [(half, piece_indices, units[crossing]) for half in halves]
        return parts

    def _split_polygon(self, polygon: _Polygon, line: _Vector, values: list[int]) -> list[_Polygon]:
        """Return the negative and positive halves. `values` holds the line's at each vertex."""
        tree = self._collector.tree
        a, b, c = (coefficient / max(abs(line[0]), abs(line[1])) for coefficient in line)
        (cut,) = tree.add_cuts(np.array([polygon.slot]), np.array([a - 1j * b]), np.array([c]))
        halves = []
        chord = []
        for half_index, sign in enumerate((-1, 1)):
            half = _Polygon([], [], slot=2 * cut + half_index)
            edge_values = pairwise(sign * value for value in [*values, values[0]])
            boundary = zip(polygon.vertices, polygon.edges, edge_values, strict=True)
            for vertex, edge, (start_value, end_value) in boundary:
                if start_value > 0:
                    half.vertices.append(vertex)
                    half.edges.append(edge)
                if start_value > 0 >= end_value:  # The edge leaves this half.
                    chord.append(_intersect_lines(edge, line))
                    half.vertices.append(chord[-1])
                    half.edges.append(line)
                elif end_value > 0 >= start_value:  # The edge enters this half.
                    half.vertices.append(_intersect_lines(edge, line))
                    half.edges.append(edge)
            halves.append(half)
        tree.chords.append(_round_points(chord))
        return halves

    def _add_region(self, polygon: _Polygon, pattern: tuple[PieceIndices, ...]) -> None:
        """Round a finished polygon. Its area is a fan of triangles, each rounded only once."""
        first, *others = polygon.vertices
        factor = math.prod(map(Fraction, self._collector.scale)) / 2
        numerator, denominator = factor.as_integer_ratio()
        area = sum(
            numerator * _compute_determinant(first, p, q) / (denominator * first[2] * p[2] * q[2])
            for p, q in pairwise(others)
        )
        vertices = _round_points(polygon.vertices)
        slots = np.array([polygon.slot])
        # The collector reads neither `edges` nor `parents`.
        rounded = Polygons(
            vertices,
            edges=slots,
            vertex_counts=np.array([len(vertices)]),
            slots=slots,
            parents=slots,
        )
        self._collector.add_regions(rounded, np.array([area]))
        self._collector.patterns.append(pattern)


def _add_constants(maps: _DyadicArray, constants: Array | None) -> _DyadicArray:
    """Add `constants`, (width,), to the units' maps, (3, width)."""
    if constants is None or not constants.any():
        return maps
    return maps.add(_DyadicArray.from_floats(np.outer([0, 0, 1], constants)))


def _compute_cross_product(p: _Vector, q: _Vector) -> _Vector:
    return p[1] * q[2] - p[2] * q[1], p[2] * q[0] - p[0] * q[2], p[0] * q[1] - p[1] * q[0]


def _compute_determinant(p: _Vector, q: _Vector, r: _Vector) -> int:
    return sum(a * b for a, b in zip(p, _compute_cross_product(q, r), strict=True))


def _intersect_lines(first: _Vector, second: _Vector) -> _Vector:
    x, y, w = _compute_cross_product(first, second)
    return (x, y, w) if w > 0 else (-x, -y, -w)


def _round_points(points: list[_Vector]) -> ComplexArray:
    return np.array([[complex(x / w, y / w)] for x, y, w in points])


def _count_bits(array: _DyadicArray) -> int:
    return int(np.abs(array.numerators).max()).bit_length()


def _estimate_product_cost(array: _DyadicArray) -> float:
    """Estimate one multiplication's cost. Karatsuba's method takes time length^1.6."""
    return float(1 + (_count_bits(array) / 170) ** 1.6)
