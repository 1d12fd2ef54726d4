"""Rules for convolution, pooling, padding and softmax. `aten_rules` describes their signatures."""

import math
from typing import Any

import numpy as np

from bendlab.engine.layers import Conv, MaxPool, Softmax, Sparse
from bendlab.engine.layers.pooling import build_adaptive_table
from bendlab.pytorch.importing.ir import TracedValue
from bendlab.pytorch.importing.operands import (
    Shape,
    TracedTensor,
    UnsupportedOperationError,
    as_constant,
    create_index_array,
    gather_elements,
)


def trace_convolution(
    shape: Shape, input: Any, weight: Any, bias: Any, transposed: bool, **options: Any
) -> TracedValue:
    """Trace a convolution of one image."""
    kernel = as_constant(weight)
    if transposed:
        raise UnsupportedOperationError("that is transposed")
    if input.shape[0] != 1:
        raise UnsupportedOperationError("on several images of one sample")
    del options["output_padding"]
    offsets = None if bias is None else as_constant(bias)
    value: TracedValue = input.value
    return value.apply_steps(Conv(kernel, offsets, input_shape=input.shape[1:], **options))


def trace_average_pool(
    axis_count: int, shape: Shape, self: TracedTensor, stride: list[int], **options: Any
) -> TracedValue:
    """Trace average pooling over the last `axis_count` axes."""
    input_shape = _get_image_shape(self.shape, axis_count)
    return self.value.apply_steps(
        Sparse.from_average_pool(input_shape, stride=stride or None, **options)
    )


def trace_max_pool(
    axis_count: int, shape: Shape, self: TracedTensor, stride: list[int], **options: Any
) -> TracedValue:
    """Trace max pooling over the last `axis_count` axes."""
    input_shape = _get_image_shape(self.shape, axis_count)
    return self.value.apply_steps(
        MaxPool.from_window(input_shape, stride=stride or None, **options)
    )


def trace_adaptive_average_pool(
    shape: Shape, self: TracedTensor, output_size: list[int]
) -> TracedValue:
    """Trace adaptive average pooling."""
    if shape == self.shape:
        return self.value
    input_shape = _get_image_shape(self.shape, len(output_size))
    return self.value.apply_steps(Sparse.from_adaptive_average_pool(input_shape, output_size))


def trace_adaptive_max_pool(
    shape: Shape, self: TracedTensor, output_size: list[int]
) -> TracedValue:
    """Trace adaptive max pooling."""
    table = build_adaptive_table(_get_image_shape(self.shape, len(output_size)), output_size)
    return self.value.apply_steps(MaxPool(table.indices, inputs=table.inputs))


def trace_constant_pad(
    shape: Shape, self: TracedTensor, pad: list[int], value: float
) -> TracedValue:
    """Trace padding by a constant. A negative amount crops."""
    if not math.isfinite(value):
        # As before max pooling. No finite input reaches the largest float32.
        value = math.copysign(float(np.finfo(np.float32).max), value)
    indices = _pad_indices(self.shape, pad, mode="constant", constant_values=-1).reshape(-1, 1)
    is_inside = indices >= 0
    bias = np.where(is_inside[:, 0], 0.0, value) if value else None
    return self.value.apply_steps(
        Sparse(np.maximum(indices, 0), is_inside, bias, inputs=self.value.width)
    )


def trace_copying_pad(
    mode: str, shape: Shape, self: TracedTensor, padding: list[int]
) -> TracedValue:
    """Trace padding by copies of the input, where `mode` is that of `np.pad`."""
    return gather_elements(self.value, _pad_indices(self.shape, padding, mode=mode))


def trace_softmax(log: bool, shape: Shape, self: TracedTensor, dim: int, **_: Any) -> TracedValue:
    """Trace a softmax or log-softmax over all elements of one sample."""
    if self.shape[dim] != self.value.width:
        raise UnsupportedOperationError("across the batch, or on several rows of one sample")
    return self.value.apply_steps(Softmax(log))


def _get_image_shape(shape: Shape, axis_count: int) -> Shape:
    """Merge all axes before the last `axis_count` into one axis of channels."""
    return (math.prod(shape[:-axis_count]), *shape[-axis_count:])


def _pad_indices(shape: Shape, amounts: list[int], **options: Any) -> Any:
    """Pad the index array of `shape`. `amounts` holds (before, after) pairs, last axis first."""
    pairs = np.zeros((len(shape), 2), int)
    pairs[::-1][: len(amounts) // 2] = np.reshape(amounts, (-1, 2))
    padded = np.pad(create_index_array(shape), np.maximum(pairs, 0), **options)
    crops = np.maximum(-pairs, 0)
    return padded[tuple(slice(start, -end or None) for start, end in crops)]
