"""A reference implementation of the region search: one polygon at a time, in exact fractions."""

from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest

import bendlab as bl

# For each activation: its kinks, and the (slope, intercept) of each piece.
PIECES = {
    "linear": ([], [(1, 0)]),
    "relu": ([0], [(0, 0), (1, 0)]),
    "leaky_relu": ([0], [(Fraction(0.01), 0), (1, 0)]),
    "relu6": ([0, 6], [(0, 0), (1, 0), (0, 6)]),
    "abs(z)": ([0], [(-1, 0), (1, 0)]),
    "max(-1, min(z, 1))": ([-1, 1], [(0, -1), (1, 0), (0, 1)]),
    "1 - abs(z - 0.5)": ([Fraction(1, 2)], [(1, Fraction(1, 2)), (-1, Fraction(3, 2))]),
}
convert_to_fractions = np.vectorize(Fraction, otypes=[object])


def split_polygon(polygon, line):
    values = [line[0] * x + line[1] * y + line[2] for x, y in polygon]
    if min(values) >= 0 or max(values) <= 0:
        return [polygon]
    negative_half = []
    positive_half = []
    vertices = list(zip(polygon, values, strict=True))
    for (start, start_value), (end, end_value) in pairwise([*vertices, vertices[0]]):
        if start_value <= 0:
            negative_half.append(start)
        if start_value >= 0:
            positive_half.append(start)
        if start_value * end_value < 0:
            fraction = start_value / (start_value - end_value)
            crossing = tuple(a + (b - a) * fraction for a, b in zip(start, end, strict=True))
            negative_half.append(crossing)
            positive_half.append(crossing)
    return [negative_half, positive_half]


def apply_layer(layer, polygon, inputs):
    """Yield (polygon, map) for each part of `polygon`. A map has a row (a, b, c) for each unit."""
    if isinstance(layer, bl.Residual):
        for part, outputs in apply_layers(layer.layers, [(polygon, inputs)]):
            yield part, outputs + inputs
        return
    kinks, pieces = PIECES[layer.activation]
    z = convert_to_fractions(layer.weight) @ inputs
    if layer.bias is not None:
        z[:, 2] += convert_to_fractions(layer.bias)
    parts = [polygon]
    for line in ((a, b, c - kink) for a, b, c in z for kink in kinks):
        parts = [half for part in parts for half in split_polygon(part, line)]
    for part in parts:
        center = [*(sum(axis) / len(part) for axis in zip(*part, strict=True)), 1]
        unit_pieces = [pieces[sum(value > kink for kink in kinks)] for value in z @ center]
        outputs = z * np.array([[slope] for slope, _ in unit_pieces], object)
        outputs[:, 2] += [intercept for _, intercept in unit_pieces]
        yield part, outputs


def apply_layers(layers, cells):
    for layer in layers:
        cells = [part for cell in cells for part in apply_layer(layer, *cell)]
    return cells


def compute_area(polygon):
    return sum(p[0] * q[1] - p[1] * q[0] for p, q in pairwise([*polygon, polygon[0]])) / 2


@pytest.fixture(scope="session")
def compute_exact_areas():
    def compute_sorted_areas(network, window):
        left, right, bottom, top = map(Fraction, window)
        rectangle = [(left, bottom), (right, bottom), (right, top), (left, top)]
        cells = apply_layers(network.layers, [(rectangle, convert_to_fractions(np.eye(2, 3)))])
        return sorted(float(compute_area(polygon)) for polygon, _ in cells)

    return compute_sorted_areas
