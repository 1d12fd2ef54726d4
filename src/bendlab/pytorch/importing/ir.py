"""The importer's intermediate representation: a tensor as a sequence of steps from the input."""

import ast
import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bendlab.engine import limits
from bendlab.engine.layers import MaxPool, Norm, Softmax
from bendlab.engine.layers.dense import StructuredLayer
from bendlab.engine.types import Array


@dataclass(frozen=True, eq=False)
class Linear:
    """The step `weight @ x + bias`.

    Attributes:
        weight: Shape (outputs, inputs).
        bias: Shape (outputs,), or None for no bias.
        is_learned: Whether this is a layer of the module. Two learned steps stay two layers,
            while other affine steps are folded into a neighbor.
    """

    weight: Array
    bias: Array | None = None
    is_learned: bool = False


@dataclass(frozen=True, eq=False)
class Scale:
    """The step `gain * x + bias`, where each is a scalar or has shape (width,)."""

    gain: float | Array = 1.0
    bias: float | Array = 0.0


@dataclass(frozen=True, eq=False)
class Gather:
    """The step `x[indices]`."""

    indices: NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class Elementwise:
    """The step that applies a formula in `z` to every element."""

    formula: str


@dataclass(frozen=True, eq=False)
class Gate:
    """The step `formula(gate(x)) * content(x)`, where `gate` and `content` are affine."""

    gate: Steps
    formula: str
    content: Steps


@dataclass(frozen=True, eq=False)
class SkipConnection:
    """The step `x + steps(x)`.

    Attributes:
        steps: The residual branch.
        step_count: The number of steps in the branch, with nested branches expanded.
    """

    steps: Steps
    step_count: int


@dataclass(frozen=True, eq=False)
class BranchSum:
    """The step that adds the results of several branches.

    Attributes:
        branches: The steps of each branch.
        step_count: The number of steps in all branches, with nested branches expanded.
    """

    branches: tuple[Steps, ...]
    step_count: int


LayerStep = Norm | StructuredLayer | MaxPool | Softmax
"""The steps that are already layers of the engine."""
Step = Linear | Scale | Gather | Elementwise | Gate | SkipConnection | BranchSum | LayerStep
Steps = tuple[Step, ...]


@dataclass(frozen=True, eq=False)
class TracedValue:
    """A vector as a function of the traced input.

    Attributes:
        input_width: The number of elements in the traced input.
        steps: The steps that compute the vector, in order.
    """

    input_width: int
    steps: Steps = ()

    @property
    def width(self) -> int:
        """The number of elements in the vector."""
        return get_output_width(self.steps, self.input_width)

    def apply_steps(self, *steps: Step) -> TracedValue:
        """Return the result of applying `steps` to this value."""
        return TracedValue(self.input_width, self.steps + steps)


def get_output_width(steps: Steps, input_width: int) -> int:
    """Return the number of elements that `steps` compute from `input_width` elements."""
    width = input_width
    for step in steps:
        match step:
            case Linear():
                width = len(step.weight)
            case Gather():
                width = len(step.indices)
            case Gate():
                width = get_output_width(step.content, width)
            case StructuredLayer() | MaxPool():
                width = step.outputs
            case BranchSum():
                width = get_output_width(step.branches[0], width)
    return width


def has_structured_steps(steps: Steps) -> bool:
    """Return whether there is a convolution or pooling, whose width rules out dense matrices."""
    return any(
        has_structured_steps(step.steps)
        if isinstance(step, SkipConnection)
        else isinstance(step, StructuredLayer | MaxPool | BranchSum)
        for step in steps
    )


def is_affine(*steps: Step) -> bool:
    """Return whether every step is affine."""
    return all(isinstance(step, Linear | Scale | Gather) for step in steps)


def has_learned_weights(steps: Iterable[Step]) -> bool:
    """Return whether any step is a linear layer of the module."""
    return any(isinstance(step, Linear) and step.is_learned for step in steps)


def create_zeros(row_count: int, column_count: int) -> Array:
    """Return a zero matrix of shape (row_count, column_count).

    Raises:
        InputError: If it would have more than `MAX_WEIGHTS` elements.
    """
    limits.require_at_most(row_count * column_count, limits.MAX_WEIGHTS, "weights")
    return np.zeros((row_count, column_count))


def create_eye(row_count: int, column_count: int, offset: int = 0) -> Array:
    """Return `np.eye(row_count, column_count, offset)`, with the limit of `create_zeros`."""
    matrix = create_zeros(row_count, column_count)
    np.fill_diagonal(matrix[max(-offset, 0) :, max(offset, 0) :], 1.0)
    return matrix


def fold_affine_steps(steps: Steps, input_width: int) -> Linear:
    """Compose affine steps into one.

    Args:
        steps: Affine steps, or an empty tuple for the identity.
        input_width: The number of elements that the first step takes.

    Returns:
        The equivalent step. Its bias is None unless one of `steps` has a bias.

    Raises:
        InputError: If a product would have more than `MAX_WEIGHTS` elements.
    """
    if steps and isinstance(steps[0], Linear):
        weight = steps[0].weight
        bias = steps[0].bias
        steps = steps[1:]
    else:
        weight = create_eye(input_width, input_width)
        bias = None

    for step in steps:
        step_bias: Array | None = None
        match step:
            case Linear():
                weight_count = len(step.weight) * input_width
                limits.require_at_most(weight_count, limits.MAX_WEIGHTS, "weights")
                weight = step.weight @ weight
                bias = None if bias is None else step.weight @ bias
                step_bias = step.bias
            case Gather():
                weight = weight[step.indices]
                bias = None if bias is None else bias[step.indices]
            case Scale():
                weight = np.reshape(step.gain, (-1, 1)) * weight
                bias = None if bias is None else step.gain * bias
                if np.any(step.bias):
                    step_bias = step.bias + np.zeros(len(weight))
        if step_bias is not None:
            bias = step_bias if bias is None else bias + step_bias
    return Linear(weight, bias)


def substitute_variables(formula: str, **replacements: str) -> str:
    """Replace variables in a formula by other formulas.

    Args:
        formula: A formula in Python syntax.
        **replacements: The formula to substitute for each variable.

    Returns:
        The resulting formula, without redundant parentheses.
    """
    pattern = rf"\b({'|'.join(replacements)})\b"
    text = re.sub(pattern, lambda match: f"({replacements[match[0]]})", formula)
    return ast.unparse(ast.parse(text, mode="eval"))


def compose_formula(steps: Steps) -> str | None:
    """Express steps as one formula in `z`.

    Args:
        steps: The steps, in order.

    Returns:
        The formula, or None if it is too long or the steps do not apply the same scalar function
        to every element.
    """
    composed = "z"
    for step in steps:
        match step:
            case Elementwise(formula):
                outer = formula
            case Scale(float(gain), float(bias)):
                outer = "z" if gain == 1 else f"{gain!r}*z"
                if bias:
                    outer += f"{bias:+}"
            case _:
                return None
        composed = substitute_variables(outer, z=composed)
        if len(composed) > limits.MAX_FORMULA_LENGTH // 2:
            return None
    return composed
