"""The table of rules that trace PyTorch's ATen operations, and the rules for activations.

A rule takes the shape of the operation's output, and then its arguments by keyword, under their
names in the ATen schema (hence `self` and `input`). A tensor that depends on the module's input
is passed as a `TracedTensor`, and any other tensor is a constant. The rule returns the output's
elements in row-major order, or raises `UnsupportedOperationError`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bendlab.pytorch.importing import arithmetic_rules, reduction_rules, spatial_rules
from bendlab.pytorch.importing.arithmetic_rules import (
    POWER_FORMULA,
    trace_add,
    trace_binary_formula,
    trace_matmul,
)
from bendlab.pytorch.importing.branches import add_values, concatenate_values, gate_values
from bendlab.pytorch.importing.ir import (
    Elementwise,
    Linear,
    Scale,
    TracedValue,
    create_zeros,
    substitute_variables,
)
from bendlab.pytorch.importing.operands import (
    Shape,
    TracedTensor,
    as_constant,
    broadcast_constant,
    create_index_array,
    format_constant,
    gather_elements,
)
from bendlab.pytorch.importing.selection import trace_where


def _format_leaky_relu(negative_slope: float) -> str:
    function = "max" if negative_slope <= 1 else "min"
    return f"{function}(z, {negative_slope!r}*z)"


def _format_clamp(min: Any = None, max: Any = None) -> str:
    formula = "z"
    for function, bound in (("max", min), ("min", max)):
        if bound is not None and "inf" not in format_constant(bound):
            formula = f"{function}({formula}, {format_constant(bound)})"
    return formula


def _format_elu(alpha: float, scale: float = 1, input_scale: float = 1) -> str:
    return f"{scale!r}*(max(z, 0) + {alpha!r}*expm1({input_scale!r}*min(z, 0)))"


# Functions that have the same name in ATen and in formulas.
_COMMON_FUNCTIONS = "abs exp expm1 log log1p sqrt sin cos tanh erf sigmoid relu silu mish"

_FORMULAS: dict[str, str | Callable[..., str]] = {
    **{name: f"{name}(z)" for name in _COMMON_FUNCTIONS.split()},
    "rsqrt": "1/sqrt(z)",
    "reciprocal": "1/z",
    "erfc": "1 - erf(z)",
    "tan": "sin(z)/cos(z)",
    "sinh": "(expm1(z) - expm1(-z))/2",
    "cosh": "(exp(z) + exp(-z))/2",
    "log_sigmoid_forward": "-softplus(-z)",
    "hardsigmoid": "relu6(z + 3)/6",
    "hardswish": "z*relu6(z + 3)/6",
    "gelu": lambda approximate: "gelu(z)" if approximate == "tanh" else "gelu_exact(z)",
    "leaky_relu": _format_leaky_relu,
    "rrelu_with_noise": lambda lower, upper, **_: _format_leaky_relu((lower + upper) / 2),
    "elu": _format_elu,
    "celu": lambda alpha: _format_elu(alpha, input_scale=1 / alpha),
    "softplus": lambda beta, threshold: f"softplus({beta!r}*z)/{beta!r}",
    "softshrink": lambda lambd: f"max(z - {lambd!r}, 0) + min(z + {lambd!r}, 0)",
    "hardtanh": lambda min_val, max_val: _format_clamp(min_val, max_val),
    "clamp": _format_clamp,
    "clamp_min": _format_clamp,
    "clamp_max": _format_clamp,
}
"""For each unary operation, its formula in `z`, or a function from its options to the formula."""


def _trace_activation(
    formula: str | Callable[..., str], shape: Shape, self: TracedTensor, **options: Any
) -> TracedValue:
    text = formula if isinstance(formula, str) else formula(**options)
    # Substituting `z` for itself removes redundant parentheses.
    return self.value.apply_steps(Elementwise(substitute_variables(text, z="z")))


def _trace_glu(shape: Shape, self: TracedTensor, dim: int) -> TracedValue:
    content_indices, gate_indices = np.split(create_index_array(self.shape), 2, dim)
    content = gather_elements(self.value, content_indices)
    gate = gather_elements(self.value, gate_indices)
    return gate_values(gate.apply_steps(Elementwise("sigmoid(z)")), content)


def _trace_prelu(shape: Shape, self: TracedTensor, weight: Any) -> TracedValue:
    slopes = broadcast_constant(weight, shape)
    if np.ptp(slopes) == 0:
        return self.value.apply_steps(Elementwise(_format_leaky_relu(float(np.max(slopes)))))
    # prelu(z) = z + (slope − 1) · min(z, 0)
    correction = self.value.apply_steps(Elementwise("min(z, 0)"), Scale(slopes - 1))
    return add_values(self.value, correction)


def _trace_copy(shape: Shape, self: TracedTensor, **_: Any) -> TracedValue:
    return self.value


def _trace_index(shape: Shape, self: TracedTensor, indices: list[Any]) -> TracedValue:
    key = tuple(slice(None) if index is None else index.cpu().numpy() for index in indices)
    return gather_elements(self.value, create_index_array(self.shape)[key])


def _trace_flip(shape: Shape, self: TracedTensor, dims: list[int]) -> TracedValue:
    return gather_elements(self.value, np.flip(create_index_array(shape), tuple(dims)))


def _trace_join(
    join_arrays: Callable[..., Any], shape: Shape, tensors: list[Any], dim: int
) -> TracedValue:
    """Trace `cat` or `stack`, given the NumPy function `join_arrays` with the same layout."""
    reference = next(tensor.value for tensor in tensors if isinstance(tensor, TracedTensor))
    values = []
    index_arrays = []
    offset = 0
    for tensor in tensors:
        if isinstance(tensor, TracedTensor):
            value = tensor.value
        else:
            # A constant is an affine function, with zero weight, of any traced value.
            zero_map = Linear(create_zeros(tensor.numel(), reference.width))
            value = reference.apply_steps(zero_map, Scale(bias=as_constant(tensor).ravel()))
        values.append(value)
        index_arrays.append(offset + create_index_array(tuple(tensor.shape)))
        offset += value.width
    return gather_elements(concatenate_values(values), join_arrays(index_arrays, axis=dim))


RULES: dict[str, Callable[..., TracedValue]] = {
    **{name: partial(_trace_activation, formula) for name, formula in _FORMULAS.items()},
    "glu": _trace_glu,
    "_prelu_kernel": _trace_prelu,
    "where": trace_where,
    "masked_fill": lambda shape, self, mask, value: trace_where(shape, mask, value, self),
    # Elementwise arithmetic
    "add": trace_add,
    "sub": lambda shape, self, other, alpha: trace_add(shape, self, other, -alpha),
    "rsub": lambda shape, self, other, alpha: trace_add(shape, other, self, -alpha),
    "neg": lambda shape, self: self.value.apply_steps(Scale(-1.0)),
    "mul": arithmetic_rules.trace_mul,
    "div": arithmetic_rules.trace_div,
    "pow": lambda shape, self, exponent: trace_binary_formula(POWER_FORMULA, shape, self, exponent),
    "maximum": lambda shape, self, other: trace_binary_formula("max(a, b)", shape, self, other),
    "minimum": lambda shape, self, other: trace_binary_formula("min(a, b)", shape, self, other),
    # Matrix products
    "mm": lambda shape, self, mat2: trace_matmul(self, mat2),
    "mv": lambda shape, self, vec: trace_matmul(self, vec),
    "addmm": arithmetic_rules.trace_addmm,
    "bmm": arithmetic_rules.trace_bmm,
    # Convolution, pooling and padding
    "convolution": spatial_rules.trace_convolution,
    "avg_pool2d": partial(spatial_rules.trace_average_pool, 2),
    "avg_pool3d": partial(spatial_rules.trace_average_pool, 3),
    "max_pool2d_with_indices": partial(spatial_rules.trace_max_pool, 2),
    "max_pool3d_with_indices": partial(spatial_rules.trace_max_pool, 3),
    "_adaptive_avg_pool2d": spatial_rules.trace_adaptive_average_pool,
    "_adaptive_avg_pool3d": spatial_rules.trace_adaptive_average_pool,
    "adaptive_max_pool2d": spatial_rules.trace_adaptive_max_pool,
    "adaptive_max_pool3d": spatial_rules.trace_adaptive_max_pool,
    "constant_pad_nd": spatial_rules.trace_constant_pad,
    **{
        f"{name}_pad{axis_count}d": partial(spatial_rules.trace_copying_pad, mode)
        for name, mode in (("reflection", "reflect"), ("replication", "edge"))
        for axis_count in (1, 2, 3)
    },
    # Reductions and normalization
    "_softmax": partial(spatial_rules.trace_softmax, False),
    "_log_softmax": partial(spatial_rules.trace_softmax, True),
    "max": reduction_rules.trace_max,
    "amax": reduction_rules.trace_max,
    "min": reduction_rules.trace_min,
    "amin": reduction_rules.trace_min,
    "sum": reduction_rules.trace_sum,
    "mean": reduction_rules.trace_mean,
    "var": reduction_rules.trace_var,
    "std": reduction_rules.trace_std,
    "linalg_vector_norm": reduction_rules.trace_vector_norm,
    "native_layer_norm": reduction_rules.trace_layer_norm,
    "native_batch_norm": reduction_rules.trace_batch_norm,
    "cudnn_batch_norm": lambda shape, epsilon, **operands: reduction_rules.trace_batch_norm(
        shape, eps=epsilon, **operands
    ),
    "_native_batch_norm_legit_no_training": reduction_rules.trace_batch_norm,
    # Copying and indexing
    "clone": _trace_copy,
    "_to_copy": _trace_copy,
    "_unsafe_view": _trace_copy,
    "cat": partial(_trace_join, np.concatenate),
    "stack": partial(_trace_join, np.stack),
    "index": _trace_index,
    "flip": _trace_flip,
}
"""The rule for each supported operation, by its name without a trailing underscore."""
