"""Rules for reductions and normalization. `aten_rules` describes their signatures."""

import math
from typing import Any

import numpy as np

from bendlab.engine.layers import MaxPool, Norm, Sparse
from bendlab.engine.types import Indices
from bendlab.pytorch.importing.arithmetic_rules import trace_add
from bendlab.pytorch.importing.ir import (
    Elementwise,
    Linear,
    Scale,
    TracedValue,
    create_zeros,
    has_structured_steps,
)
from bendlab.pytorch.importing.operands import (
    Shape,
    TracedTensor,
    UnsupportedOperationError,
    as_constant,
    create_index_array,
)

Dimensions = list[int] | None


def trace_sum(shape: Shape, self: TracedTensor, dim: Dimensions = None, **_: Any) -> TracedValue:
    """Trace `self.sum(dim)`."""
    return _reduce_dimensions(self, dim, average=False)


def trace_mean(shape: Shape, self: TracedTensor, dim: Dimensions = None, **_: Any) -> TracedValue:
    """Trace `self.mean(dim)`."""
    return _reduce_dimensions(self, dim, average=True)


def trace_max(
    shape: Shape, self: TracedTensor, dim: Dimensions | int = None, **_: Any
) -> TracedValue:
    """Trace `self.amax(dim)`, or the values of `self.max(dim)`."""
    groups = _group_indices(self, [dim] if isinstance(dim, int) else dim)
    return self.value.apply_steps(MaxPool(groups, inputs=self.value.width))


def trace_min(shape: Shape, self: TracedTensor, **options: Any) -> TracedValue:
    """Trace a minimum, as −max(−self)."""
    negated = TracedTensor(self.value.apply_steps(Scale(-1.0)), self.shape)
    return trace_max(shape, negated, **options).apply_steps(Scale(-1.0))


def trace_var(
    shape: Shape, self: TracedTensor, dim: Dimensions, correction: float | None, keepdim: bool
) -> TracedValue:
    """Trace `self.var(dim, correction=correction)`."""
    axes = tuple(dim) if dim else None
    mean_shape = create_index_array(self.shape).sum(axis=axes, keepdims=True).shape
    mean = TracedTensor(_reduce_dimensions(self, dim, average=True), mean_shape)
    centered = TracedTensor(trace_add(self.shape, self, mean, alpha=-1), self.shape)
    element_count = self.value.width // math.prod(shape)
    degrees_of_freedom = element_count - (1 if correction is None else correction)
    return _sum_squares(centered, dim).apply_steps(Scale(1 / degrees_of_freedom))


def trace_std(shape: Shape, **arguments: Any) -> TracedValue:
    """Trace `torch.std`, which takes the same `arguments` as `torch.var`."""
    return trace_var(shape, **arguments).apply_steps(Elementwise("sqrt(z)"))


def trace_vector_norm(
    shape: Shape, self: TracedTensor, ord: float, dim: Dimensions, **_: Any
) -> TracedValue:
    """Trace `torch.linalg.vector_norm(self, ord, dim)` for `ord=2`."""
    if ord != 2:
        raise UnsupportedOperationError(f"of order {ord}")
    return _sum_squares(self, dim).apply_steps(Elementwise("sqrt(z)"))


def trace_layer_norm(
    shape: Shape,
    input: TracedTensor,
    normalized_shape: list[int],
    weight: Any,
    bias: Any,
    eps: float,
) -> TracedValue:
    """Trace a LayerNorm over all elements of `input`."""
    if math.prod(normalized_shape) != input.value.width:
        raise UnsupportedOperationError("on several rows or tokens of one sample")
    gain = None if weight is None else as_constant(weight).ravel()
    shift = None if bias is None else as_constant(bias).ravel()
    return input.value.apply_steps(Norm("layer", gain, shift, eps))


def trace_batch_norm(
    shape: Shape,
    input: TracedTensor,
    *,
    weight: Any,
    bias: Any,
    running_mean: Any,
    running_var: Any,
    eps: float,
    training: bool = False,
    **_: Any,
) -> TracedValue:
    """Trace a BatchNorm that uses its running statistics."""
    if training:
        raise UnsupportedOperationError("on the statistics of the batch")
    gain = (1 if weight is None else as_constant(weight)) / np.sqrt(as_constant(running_var) + eps)
    shift = (0 if bias is None else as_constant(bias)) - gain * as_constant(running_mean)
    channel_size = math.prod(shape[2:])
    scale = Scale(np.repeat(gain, channel_size), np.repeat(shift, channel_size))
    return input.value.apply_steps(scale)


def _sum_squares(tensor: TracedTensor, dimensions: Dimensions) -> TracedValue:
    squares = TracedTensor(tensor.value.apply_steps(Elementwise("z**2")), tensor.shape)
    return _reduce_dimensions(squares, dimensions, average=False)


def _reduce_dimensions(
    tensor: TracedTensor, dimensions: Dimensions, *, average: bool
) -> TracedValue:
    """Return the sum or the mean over `dimensions`, as a linear step."""
    groups = _group_indices(tensor, dimensions)
    factor = 1 / groups.shape[1] if average else 1.0
    width = tensor.value.width
    if has_structured_steps(tensor.value.steps):
        return tensor.value.apply_steps(Sparse(groups, np.full(groups.shape, factor), inputs=width))
    weight = create_zeros(len(groups), width)
    np.put_along_axis(weight, groups, factor, axis=1)
    return tensor.value.apply_steps(Linear(weight))


def _group_indices(tensor: TracedTensor, dimensions: Dimensions) -> Indices:
    """Return the indices of the elements that are reduced to each output: (outputs, group size)."""
    rank = len(tensor.shape)
    axes = tuple(dimensions or range(rank))
    has_batch_axis = rank > 1 and tensor.shape[0] == 1
    if has_batch_axis and (0 in axes or -rank in axes):
        raise UnsupportedOperationError("across the batch")
    group_size = math.prod(tensor.shape[axis] for axis in axes)
    indices = np.moveaxis(create_index_array(tensor.shape), axes, range(-len(axes), 0))
    return indices.reshape(-1, group_size)
