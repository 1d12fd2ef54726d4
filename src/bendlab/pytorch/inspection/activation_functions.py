"""An activation as a function of one variable: its name, its derivative and its flat pieces.

The operations that the model applied are recorded as an expression and evaluated on a grid, so an
activation need not be known in advance, whether it is one call or ten lines of arithmetic.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bendlab.engine.numerics import ignore_float_errors
from bendlab.engine.types import Array, Mask
from bendlab.engine.units.activity import ACTIVE_SLOPE
from bendlab.pytorch.activation_matching import match_function
from bendlab.pytorch.inspection import operations

_aten = torch.ops.aten
_BACKWARD_KERNELS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "gelu": partial(_aten.gelu_backward, approximate="tanh"),
    "gelu_exact": _aten.gelu_backward,
    "silu": _aten.silu_backward,
    "quick_gelu": lambda upstream, z: _aten.silu_backward(upstream, 1.702 * z),
    "mish": _aten.mish_backward,
    "hardswish": _aten.hardswish_backward,
    "sigmoid": lambda upstream, z: _aten.sigmoid_backward(upstream, z.sigmoid()),
    "tanh": lambda upstream, z: _aten.tanh_backward(upstream, z.tanh()),
}
_PIECEWISE_OPERATIONS = (
    operations.NONSMOOTH
    | {name for name in operations.ACTIVATIONS if "relu" in name or "hard" in name}
    | {"softshrink", "threshold"}
)

_GRID_TAIL = np.geomspace(16, 1e6, 128)[1:]
_GRID = np.concatenate([-_GRID_TAIL[::-1], np.linspace(-16, 16, 2048), _GRID_TAIL])
_MAX_FLAT_PIECES = 16
_MAX_DISTINCT_SLOPES = 4
"""A function with more distinct nonzero slopes on the grid is not taken as piecewise linear."""
_SILU_BETAS = (1.0, 1.702)
"""The values of β in z·σ(βz) that models use. The second approximates GELU."""
_UNDERFLOW_SLOPE = 1e-10
_EDGE_SEARCH_ROUNDS = 5
_EDGE_SEARCH_POINTS = 1024
_EDGE_DECIMALS = 12


class FilledTensor(NamedTuple):
    """A constant operand that is a tensor with `value` in every element."""

    value: float


@dataclass(frozen=True)
class UnitTensor:
    """A constant operand that has a value for each unit.

    Attributes:
        key: Identifies the operand across batches.
        axis: The axis of the model's tensor that it varies along.
        values: Shape (units,).
    """

    key: int
    axis: int
    values: Tensor = field(compare=False)


class Expression(NamedTuple):
    """An element-wise operation on subexpressions and constants.

    Attributes:
        name: The canonical name of the operation.
        function: The PyTorch function, or None for the input variable.
        args: Its positional arguments: expressions, constant tensors or Python constants.
        kwargs: Its keyword arguments, as (keyword, argument) pairs.
    """

    name: str
    function: Callable[..., Any] | None = None
    args: tuple[Any, ...] = ()
    kwargs: tuple[tuple[str, Any], ...] = ()

    def evaluate(self, z: Tensor) -> Tensor:
        """Evaluate the expression at each element of `z`."""
        if self.function is None:
            return z
        args = [_evaluate_operand(operand, z) for operand in self.args]
        kwargs = {keyword: _evaluate_operand(operand, z) for keyword, operand in self.kwargs}
        result: Tensor = self.function(*args, **kwargs)
        return result

    def collect_names(self) -> set[str]:
        """Return the names of all nodes in the expression, including the input variable."""
        names = {self.name}
        for operand in (*self.args, *(operand for _, operand in self.kwargs)):
            if isinstance(operand, Expression):
                names |= operand.collect_names()
        return names


INPUT_VARIABLE = Expression("z")


def _evaluate_operand(operand: Any, z: Tensor) -> Any:
    if isinstance(operand, Expression):
        return operand.evaluate(z).clone()  # The operation may write in place.
    if isinstance(operand, FilledTensor):
        return torch.full_like(z, operand.value)
    if isinstance(operand, UnitTensor):  # The units of `z` are on axis 1.
        dtype = z.dtype if operand.values.is_floating_point() else None
        values = operand.values.to(z.device, dtype, copy=True)
        return values.reshape(-1, *[1] * (z.ndim - 2))
    return operand


class FlatPiece(NamedTuple):
    """The function equals `value` on low < z ≤ high. At a kink, the left derivative applies."""

    low: float
    high: float
    value: float


ZERO_OUTPUT_PIECE = FlatPiece(-torch.finfo(torch.float32).tiny, 0.0, 0.0)
"""The flat piece of a function with `has_output_pieces` that is off wherever it outputs zero."""


@dataclass(frozen=True)
class ActivationFunction:
    """An element-wise function φ and its properties.

    Attributes:
        name: A name such as "relu", or "custom".
        forward: Computes φ(z).
        flat_pieces: The intervals on which φ is constant.
        is_active_unless_flat: Whether φ is piecewise linear and every nonzero slope is at least
            `ACTIVE_SLOPE`, so that activity can be counted without computing derivatives.
        is_monotone: Whether φ never decreases or never increases.
        has_output_pieces: Whether `flat_pieces` are intervals of the output instead of z, because
            the z at which a unit turns on differs between units or between samples.
    """

    name: str
    forward: Callable[[Tensor], Tensor]
    flat_pieces: tuple[FlatPiece, ...] = ()
    is_active_unless_flat: bool = False
    is_monotone: bool = False
    has_output_pieces: bool = False

    def backward(self, upstream: Tensor, z: Tensor) -> Tensor:
        """Return upstream · φ′(z), for tensors of one shape."""
        if self.name in _BACKWARD_KERNELS:
            return _BACKWARD_KERNELS[self.name](upstream, z)
        _, slopes = linearize_function(self.forward, z)
        return upstream * slopes


def is_within_flat_piece(flat_pieces: tuple[FlatPiece, ...], low: Array, high: Array) -> Mask:
    """Return a mask of the intervals [`low`, `high`] that lie inside a single flat piece."""
    is_within = np.zeros(low.shape, dtype=bool)
    for piece in flat_pieces:
        is_within |= ((low > piece.low) | (piece.low == -math.inf)) & (high <= piece.high)
    return is_within


def build_prelu(negative_slope: Tensor) -> ActivationFunction:
    """Build PReLU, which has no flat piece because its negative slope is trainable.

    Args:
        negative_slope: Shape (units,) or (1,).

    Returns:
        A function of tensors of shape (rows, units, positions).
    """
    return ActivationFunction(
        "prelu", lambda z: torch.prelu(z, negative_slope.detach().to(z.dtype))
    )


@lru_cache(maxsize=256)
@ignore_float_errors
def analyze_expression(expression: Expression) -> ActivationFunction:
    """Find the name and the properties of an expression by sampling it.

    Args:
        expression: An expression in `INPUT_VARIABLE`.

    Returns:
        The function that it computes.
    """
    values, slopes = _sample_expression(expression, _GRID)
    operation_names = expression.collect_names() - {INPUT_VARIABLE.name}
    flat_pieces: tuple[FlatPiece, ...] = ()
    if operation_names & _PIECEWISE_OPERATIONS:
        flat_pieces = _find_flat_pieces(expression, slopes)

    name = match_function(lambda z: _sample_expression(expression, z)[0])
    if name is None and len(operation_names) > 1:
        name = _match_family(values, flat_pieces)
    if name is None:
        name = expression.name if len(operation_names) == 1 else "custom"
    slope_magnitudes = np.abs(slopes[~is_within_flat_piece(flat_pieces, _GRID, _GRID)])
    is_piecewise_linear = len(np.unique(slope_magnitudes)) <= _MAX_DISTINCT_SLOPES
    increments = np.diff(values)
    return ActivationFunction(
        name=name,
        forward=expression.evaluate,
        flat_pieces=flat_pieces,
        is_active_unless_flat=is_piecewise_linear
        and bool((slope_magnitudes >= ACTIVE_SLOPE).all()),
        is_monotone=bool((increments >= 0).all() or (increments <= 0).all()),
    )


def _match_family(values: Array, flat_pieces: tuple[FlatPiece, ...]) -> str | None:
    """Name a function whose one flat piece ends at a threshold that the model chooses."""
    if len(flat_pieces) != 1:
        return None
    piece = flat_pieces[0]
    is_step_at_threshold = piece.low == -math.inf and 0 < piece.high < math.inf
    if is_step_at_threshold and np.array_equal(values, _GRID * (piece.high < _GRID)):
        return "jumprelu"
    if piece.high == math.inf and piece.low > 0:
        is_near_origin = np.abs(_GRID) < piece.low
        z = _GRID[is_near_origin]
        for beta in _SILU_BETAS:
            if len(z) and np.allclose(values[is_near_origin], z / (1 + np.exp(-beta * z))):
                return "clamped_silu"
    return None


def linearize_function(function: Callable[[Tensor], Tensor], z: Tensor) -> tuple[Tensor, Tensor]:
    """Return the values and the derivatives of an element-wise `function` at `z`."""
    # Overrides the hooks of an enclosing gradient checkpoint, which would record these tensors.
    identity_hooks = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda saved: saved)
    with torch.inference_mode(False), torch.enable_grad(), identity_hooks:
        z = z.detach().clone().requires_grad_()
        y = function(z)
        slopes = torch.autograd.grad(y.sum(), z)[0] if y.requires_grad else torch.zeros_like(z)
    return y.detach().to(z.dtype), slopes


def _sample_expression(expression: Expression, z: Array) -> tuple[Array, Array]:
    values, slopes = linearize_function(expression.evaluate, torch.from_numpy(z))
    return values.numpy(), slopes.numpy()


def _find_flat_pieces(expression: Expression, slopes: Array) -> tuple[FlatPiece, ...]:
    # Each row of `runs` is the start and stop index of a run of zero slopes on the grid.
    is_flat = np.concatenate([[False], slopes == 0, [False]])
    runs = np.flatnonzero(np.diff(is_flat)).reshape(-1, 2)
    pieces = []
    for start, stop in runs[:_MAX_FLAT_PIECES]:
        neighbors = [index for index in (start - 1, stop) if 0 <= index < len(_GRID)]
        if neighbors and all(abs(slopes[index]) < _UNDERFLOW_SLOPE for index in neighbors):
            continue  # The slope decayed until it underflowed, so the function is not flat.
        low = -math.inf
        if start > 0:
            low = _find_edge(expression, _GRID[start], _GRID[start - 1])
        high = math.inf
        if stop < len(_GRID):
            high = _find_edge(expression, _GRID[stop - 1], _GRID[stop])
        values, _ = _sample_expression(expression, _GRID[start : start + 1])
        pieces.append(FlatPiece(low, high, float(values[0])))
    return tuple(pieces)


def _find_edge(expression: Expression, inside: float, outside: float) -> float:
    """Locate the end of a flat piece, between a point `inside` it and a point `outside` it."""
    for _ in range(_EDGE_SEARCH_ROUNDS):
        points = np.linspace(inside, outside, _EDGE_SEARCH_POINTS)
        _, slopes = _sample_expression(expression, points)
        first_outside = max(1, int(np.argmax(slopes != 0)))
        inside = points[first_outside - 1]
        outside = points[first_outside]
    return round(float(inside), _EDGE_DECIMALS) + 0.0  # Adding zero turns -0.0 into 0.0.
