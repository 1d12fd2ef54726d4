"""A piecewise-linear network as a flat list of steps that act on affine maps."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from bendlab.engine.errors import InputError, format_value
from bendlab.engine.formulas.piecewise import (
    LinearPieces,
    find_linear_pieces,
    get_affine_coefficients,
)
from bendlab.engine.layers import (
    BaseLayer,
    Chain,
    Features,
    Layer,
    MaxPool,
    Parallel,
    Residual,
    Softmax,
    Sparse,
)
from bendlab.engine.layers.features import compile_feature
from bendlab.engine.numerics import ignore_float_errors
from bendlab.engine.regions.affine_maps import (
    AffineMaps,
    AffineStep,
    PieceIndices,
    Preactivations,
    add_maps,
    apply_pieces,
    find_piece_indices,
)
from bendlab.engine.types import Array


class ActivationStep(NamedTuple):
    """Wx + b, then a piecewise-linear function of each unit.

    Attributes:
        affine: Wx + b.
        pieces: The function.
        is_comparison: True for a round of max pooling, and False for a layer with an activation.
    """

    affine: AffineStep
    pieces: LinearPieces
    is_comparison: bool = False


Step = AffineStep | ActivationStep | Literal["push", "swap", "add"]
"""A residual block is "push", which saves its input, then its own steps, then "add". For a sum of
two branches, "swap" exchanges the first one's result with the saved input."""

_RELU_PIECES = LinearPieces(np.zeros(1), np.array([0.0, 1.0]), np.zeros(2))

MapStack = tuple[AffineMaps, ...]
"""The saved inputs of the open residual blocks, followed by the current maps."""


def iter_steps(chain: Chain) -> Iterator[Step]:
    """Flatten a chain of layers.

    Args:
        chain: The layers, which may include residual blocks.

    Yields:
        The steps, in execution order.

    Raises:
        InputError: If a layer is not piecewise linear.
    """
    for layer in chain.layers:
        if isinstance(layer, Residual):
            yield "push"
            yield from iter_steps(layer)
            yield "add"
        elif isinstance(layer, Parallel):
            for branch in layer.branches[:-1]:
                yield "push"
                yield from iter_steps(branch)
                yield "swap"
            yield from iter_steps(layer.branches[-1])
            for _ in layer.branches[:-1]:
                yield "add"
        elif isinstance(layer, MaxPool):
            yield from _iter_comparisons(layer)
        else:
            yield _create_step(layer)


def _iter_comparisons(layer: MaxPool) -> Iterator[Step]:
    """Express max pooling as rounds that halve each window, by max(a, b) = a + relu(b − a)."""
    indices = layer.indices
    width = layer.inputs
    if indices.shape[1] == 1:
        yield AffineStep(Sparse(indices, np.ones(indices.shape), inputs=width))
    while indices.shape[1] > 1:
        if indices.shape[1] % 2:
            indices = np.hstack([indices, indices[:, -1:]])
        pairs = indices.reshape(-1, 2)
        # Overlapping windows compare the same pairs. The last round's order is the output's.
        if indices.shape[1] > 2:
            pairs, pair_indices = np.unique(pairs, axis=0, return_inverse=True)
        else:
            pair_indices = np.arange(len(pairs))
        indices = pair_indices.reshape(len(indices), -1)
        difference = Sparse(pairs, np.tile([-1.0, 1.0], (len(pairs), 1)), inputs=width)
        yield "push"
        yield AffineStep(Sparse(pairs[:, :1], np.ones((len(pairs), 1)), inputs=width))
        yield "swap"
        yield ActivationStep(AffineStep(difference), _RELU_PIECES, is_comparison=True)
        yield "add"
        width = len(pairs)


def explain_missing_regions(layer: BaseLayer) -> str | None:
    """Return the reason why a network or layer has no exact regions, or None if it has them."""
    try:
        for leaf in layer.iter_leaves():
            if not isinstance(leaf, MaxPool):
                _create_step(leaf)
    except InputError as error:
        return str(error)
    return None


def get_affine_step(step: Step) -> AffineStep | None:
    """Return the Wx + b that a step starts with, or None if it only changes the stack."""
    affine = step.affine if isinstance(step, ActivationStep) else step
    return affine if isinstance(affine, AffineStep) else None


def accepts_basis(steps: Sequence[Step], index: int) -> bool:
    """Return whether there is a step at `index`, and it accepts maps that have a basis."""
    affine = get_affine_step(steps[index]) if index < len(steps) else None
    return affine is not None and not affine.layer.is_dense


def run_until_activation(
    steps: Sequence[Step], start: int, stack: MapStack
) -> tuple[int, MapStack, Preactivations | None]:
    """Run the steps up to and including the next activation's Wx + b.

    Args:
        steps: The network's steps.
        start: The index of the first step to run.
        stack: The maps before that step.

    Returns:
        The index of the `ActivationStep`, the stack there, and its preactivations. If no
        activation is left: `len(steps)`, the final stack, and None.
    """
    *saved, maps = stack
    for index in range(start, len(steps)):
        step = steps[index]
        if isinstance(step, ActivationStep):
            preactivations = step.affine(maps)
            return index, (*saved, preactivations.maps), preactivations
        if isinstance(step, AffineStep):
            keeps_basis = maps.basis is not None and accepts_basis(steps, index + 1)
            maps = step.apply_to_basis(maps) if keeps_basis else step(maps).maps
        elif step == "push":
            saved.append(maps)
        elif step == "swap":
            saved.append(maps)
            maps = saved.pop(-2)
        else:
            maps = add_maps(saved.pop(), maps)
    return len(steps), (*saved, maps), None


def apply_activation(
    step: Step, stack: MapStack, points: Array, piece_indices: PieceIndices | None = None
) -> tuple[MapStack, PieceIndices]:
    """Apply an activation to the maps on top of the stack.

    Args:
        step: An `ActivationStep`.
        stack: The stack from `run_until_activation`. Its top is overwritten.
        points: (3, polygons). One point (x, y, 1) inside each polygon.
        piece_indices: (polygons, width). By default, the pieces that apply at `points`.

    Returns:
        The new stack, and the piece indices that were used.
    """
    assert isinstance(step, ActivationStep)
    if piece_indices is None:
        piece_indices = find_piece_indices(stack[-1], step.pieces, points)
    return (*stack[:-1], apply_pieces(stack[-1], step.pieces, piece_indices)), piece_indices


def run_steps(
    steps: Sequence[Step],
    maps: AffineMaps,
    points: Array,
    known_pattern: list[PieceIndices] | None = None,
) -> tuple[AffineMaps, list[PieceIndices]]:
    """Run the whole network on the regions that contain some points.

    Args:
        steps: The network's steps.
        maps: The input maps, one for each point.
        points: (3, N). Each column is (x, y, 1).
        known_pattern: Each layer's piece indices, (N, width), to use in place of `points`.

    Returns:
        The output maps, and each layer's piece indices.
    """
    pattern: list[PieceIndices] = []
    index, stack, _ = run_until_activation(steps, 0, (maps,))
    while index < len(steps):
        known_indices = known_pattern[len(pattern)] if known_pattern else None
        stack, piece_indices = apply_activation(steps[index], stack, points, known_indices)
        pattern.append(piece_indices)
        index, stack, _ = run_until_activation(steps, index + 1, stack)
    return stack[-1], pattern


@ignore_float_errors
def _create_step(layer: BaseLayer) -> Step:
    if isinstance(layer, Features):
        rows = [get_affine_coefficients(compile_feature(text)) for text in layer.formulas]
        if None in rows:
            formula = layer.formulas[rows.index(None)]
            raise _create_nonlinear_error(f"the feature {format_value(formula)} is not affine")
        coefficients = np.array(rows)
        return AffineStep(Layer(coefficients[:, :2], coefficients[:, 2]))
    if isinstance(layer, Softmax):
        raise _create_nonlinear_error("a softmax curves the map (the layers before it may not)")
    if not isinstance(layer, Layer):
        raise _create_nonlinear_error(
            "a norm divides by a length that varies, which curves the map"
        )
    if layer.gate is not None:
        raise _create_nonlinear_error("a gate multiplies two values, which curves the map")
    pieces = find_linear_pieces(layer.formula)
    if pieces is None:
        raise _create_nonlinear_error(
            f"the activation {format_value(layer.activation)} is not made of straight pieces"
        )
    affine = AffineStep(layer)
    return ActivationStep(affine, pieces) if layer.has_activation else affine


def _create_nonlinear_error(reason: str) -> InputError:
    return InputError(f"Exact regions need a piecewise-linear network, but {reason}.")
