"""Bounds contain the exact result, and treat an unbounded input as any finite number."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from torch import nn

import bendlab as bl
from bendlab.pytorch.inspection.bounds import Bounds, bound_linear_layer, bound_product

ENDPOINTS = [-math.inf, -3.0, 0.0, 2.0, math.inf]
INTERVALS = [*itertools.combinations(ENDPOINTS, 2), (-3.0, -3.0), (0.0, 0.0), (2.0, 2.0)]


def make_bounds(low, high):
    return Bounds(np.array([low]), np.array([high]))


def multiply_endpoints(a, b):
    return 0.0 if a == 0 or b == 0 else a * b


def test_product_bounds_match_extreme_corners():
    for a, b in itertools.product(INTERVALS, repeat=2):
        corners = [multiply_endpoints(x, y) for x in a for y in b]
        product = bound_product(make_bounds(*a), make_bounds(*b))
        assert product.low[0] <= min(corners)
        assert product.high[0] >= max(corners)
        expected = pytest.approx([min(corners), max(corners)], rel=1e-9, abs=1e-200)
        assert [product.low[0], product.high[0]] == expected
        if not any(corners):
            assert product.interval.is_zero


@pytest.mark.parametrize("group_count", [1, 4, 100])
def test_linear_layer_bounds_contain_exact_range(group_count):
    rng = np.random.default_rng(0)
    filters = rng.normal(size=(100, 7, 3))
    low = rng.normal(size=(group_count, 7))
    high = low + rng.random(size=low.shape)
    output = bound_linear_layer(
        Bounds(low.ravel(), high.ravel()),
        get_filters=lambda: torch.from_numpy(filters),
        bias=None,
        group_count=group_count,
        is_padded=False,
    )
    for unit, weights in enumerate(filters):
        group = unit * group_count // len(filters)
        terms = [
            [Fraction(weight) * Fraction(endpoint[group, index]) for endpoint in (low, high)]
            for (index, _), weight in np.ndenumerate(weights)
        ]
        assert 0 <= sum(map(min, terms)) - Fraction(output.low[unit]) < 1e-8
        assert 0 <= Fraction(output.high[unit]) - sum(map(max, terms)) < 1e-8


def test_unit_is_not_dead_if_rounding_hides_positive_maximum():
    """The maximum is 1 + 1e-17 - 1, which float64 rounds to zero."""
    layer = nn.Linear(2, 1, dtype=torch.float64)
    with torch.no_grad():
        layer.weight[:] = torch.tensor([1, 1e-17], dtype=torch.float64)
        layer.bias[:] = -1
    site = bl.inspect(nn.Sequential(nn.Hardtanh(), layer, nn.ReLU()), torch.zeros(3, 2)).sites[-1]
    assert (site.silent, site.dead) == ([0], [])
