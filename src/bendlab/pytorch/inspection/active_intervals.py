"""The intervals on which a common smooth activation is active.

Comparing with their ends is three to eight times as fast as evaluating the derivative.
"""

import math

import numpy as np
import torch
from torch import Tensor

from bendlab.engine.types import Array, Mask
from bendlab.engine.units.activity import ACTIVE_SLOPE
from bendlab.pytorch.inspection.activation_functions import ActivationFunction
from bendlab.pytorch.inspection.reductions import borrow_buffer

type Interval = tuple[float, float]

_SMOOTH_NAMES = frozenset({"gelu", "gelu_exact", "quick_gelu", "silu", "mish", "sigmoid", "tanh"})
"""Each name determines its derivative, which is nearly constant outside `_GRID`."""
_GRID = np.linspace(-16, 16, 1 << 15)
"""Finer than the narrowest inactive interval, which surrounds the minimum of GELU."""
_BISECTION_COUNT = 30
_intervals_by_name: dict[str, list[Interval]] = {}


def indicate_active(function: ActivationFunction, z: Tensor) -> Tensor | None:
    """Return 1 where |φ′(z)| ≥ `ACTIVE_SLOPE` and 0 elsewhere, in a borrowed buffer.

    Returns:
        A tensor like `z`, or None if `function` is not one of the common ones.
    """
    if function.name not in _SMOOTH_NAMES or function.flat_pieces:
        return None
    if function.name not in _intervals_by_name:
        _intervals_by_name[function.name] = _find_intervals(function)
    first, *others = _intervals_by_name[function.name]
    indicator = _indicate_inside(z, first, borrow_buffer(z))
    for interval in others:
        indicator.add_(_indicate_inside(z, interval, borrow_buffer(z, 1)))
    return indicator


def _indicate_inside(z: Tensor, interval: Interval, out: Tensor) -> Tensor:
    low, high = interval
    if high == math.inf:
        return torch.gt(z, low, out=out)
    ones = z.new_ones(()).expand_as(z)
    torch.ops.aten.hardtanh_backward.grad_input(ones, z, low, high, grad_input=out)
    return out


def _find_intervals(function: ActivationFunction) -> list[Interval]:
    def find_active(points: Array) -> Mask:
        z = torch.from_numpy(points)
        return function.backward(torch.ones_like(z), z).abs().numpy() >= ACTIVE_SLOPE

    is_active = find_active(_GRID)
    changes = np.flatnonzero(np.diff(is_active))
    left = _GRID[changes]
    right = _GRID[changes + 1]
    for _ in range(_BISECTION_COUNT):
        middle = (left + right) / 2
        is_like_left = find_active(middle) == is_active[changes]
        left = np.where(is_like_left, middle, left)
        right = np.where(is_like_left, right, middle)
    ends = [*left.tolist(), math.inf]  # Every one of these functions is inactive on the far left.
    return list(zip(ends[::2], ends[1::2], strict=False))
