"""The arguments of a rule: traced tensors, which depend on the input, and constants."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bendlab.engine.types import Array
from bendlab.engine.validation import as_float_array
from bendlab.pytorch.importing.ir import Gather, TracedValue

Shape = tuple[int, ...]


class UnsupportedOperationError(Exception):
    """An operation has a rule, but no layer can represent this use of it.

    The message is a phrase that follows the operation's name, such as "across the batch".
    """


class TracedTensor(NamedTuple):
    """A tensor that depends on the module's input.

    Attributes:
        value: Its elements in row-major order.
        shape: Its shape.
    """

    value: TracedValue
    shape: Shape

    def broadcast_to(self, shape: Shape) -> TracedValue:
        """Return the elements of this tensor when broadcast to `shape`."""
        return gather_elements(self.value, np.broadcast_to(create_index_array(self.shape), shape))


def gather_elements(value: TracedValue, indices: NDArray[np.intp]) -> TracedValue:
    """Return `value[indices.ravel()]`, without adding a step if that is the identity."""
    flat_indices = np.ravel(indices)
    if np.array_equal(flat_indices, np.arange(value.width)):
        return value
    return value.apply_steps(Gather(flat_indices))


def create_index_array(shape: Shape) -> NDArray[np.intp]:
    """Return an array of `shape` in which each element is its own row-major index."""
    return np.arange(math.prod(shape), dtype=np.intp).reshape(shape)


def as_constant(operand: Any) -> Array:
    """Convert a constant tensor or a number to a float array.

    Raises:
        UnsupportedOperationError: If `operand` is traced.
    """
    if isinstance(operand, TracedTensor):
        raise UnsupportedOperationError("with weights that depend on the input")
    return as_float_array(operand, "a module's constant")


def broadcast_constant(operand: Any, shape: Shape) -> float | Array:
    """Return a constant as a float if it has one element, or else flattened from `shape`."""
    constant = as_constant(operand)
    if constant.size == 1:
        return constant.item()
    return np.broadcast_to(constant, shape).ravel()


def format_constant(operand: Any) -> str:
    """Return a constant as a parenthesized literal for a formula.

    Raises:
        UnsupportedOperationError: If its elements are not all equal.
    """
    constant = as_constant(operand)
    if constant.min() != constant.max():
        raise UnsupportedOperationError("with a different constant for each unit")
    return f"({float(constant.flat[0])!r})"
