"""Builds the expressions of element-wise calls, and follows their traces back to a common root."""

from collections.abc import Callable
from functools import partial
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from bendlab.pytorch.inspection import bounds, operations
from bendlab.pytorch.inspection.activation_functions import (
    INPUT_VARIABLE,
    Expression,
    FilledTensor,
    UnitTensor,
)
from bendlab.pytorch.inspection.candidates import (
    ElementwiseTrace,
)
from bendlab.pytorch.inspection.operations import Call
from bendlab.pytorch.inspection.provenance import Provenance, derive_provenance, drop_filters
from bendlab.pytorch.inspection.tensor_registry import TensorInfo, TensorRegistry
from bendlab.pytorch.inspection.unit_functions import (
    find_parameter_axis,
    substitute_input,
)

_CONSTANT_TYPES = (Real, str, type(None))


def build_expression(
    registry: TensorRegistry,
    call: Call,
    x: Tensor,
    get_expression: Callable[[TensorInfo], Expression],
    allows_unit_tensors: bool = False,
) -> Expression | None:
    """Return `call` as an expression, with `get_expression` for each operand that is data."""
    if call.name == "rrelu" and call.get_argument(3, "training"):
        return None  # Its slopes are random.
    convert = partial(_convert_operand, registry, call, x, get_expression, allows_unit_tensors)
    args = tuple(map(convert, call.args))
    kwargs = {keyword: convert(value) for keyword, value in call.kwargs.items() if keyword != "out"}
    if any(operand is NotImplemented for operand in (*args, *kwargs.values())):
        return None
    return Expression(call.name, call.function, args, tuple(kwargs.items()))


def _convert_operand(
    registry: TensorRegistry,
    call: Call,
    x: Tensor,
    get_expression: Callable[[TensorInfo], Expression],
    allows_unit_tensors: bool,
    value: Any,
) -> Any:
    """Return `value` as an operand of an `Expression`, or NotImplemented."""
    if not isinstance(value, Tensor):
        return value if isinstance(value, _CONSTANT_TYPES) else NotImplemented
    info = registry[value]
    if not info.provenance.is_constant:
        return get_expression(info)
    is_uniform = value.shape == x.shape and info.provenance.fill_value is not None
    axis = find_parameter_axis(value, x) if allows_unit_tensors and not is_uniform else None
    if axis is not None:
        return UnitTensor(info.provenance.key, axis, value.detach().flatten())
    if value.ndim > x.ndim or (value.numel() != 1 and value.shape != x.shape):
        return NotImplemented
    if value.numel() == 1 and value.dtype != torch.bool:
        number = float(value.detach())
        takes_scalar = call.name in operations.ACTIVATIONS or call.name == "masked_fill"
        return number if takes_scalar else FilledTensor(number)
    fill_value = info.provenance.fill_value
    return NotImplemented if fill_value is None else FilledTensor(fill_value)


def is_traceable(
    call: Call, tensor_count: int, inputs: list[Tensor], operands: list[TensorInfo]
) -> bool:
    """Whether `call` is element-wise, and all `operands` derive from floating-point tensors."""
    is_reduction = call.name in ("max", "min") and tensor_count != 2
    is_index_query = call.name == "where" and len(call.args) + len(call.kwargs) < 3
    if not operands or is_reduction or is_index_query:
        return False
    return all(
        operand.trace or tensor.is_floating_point()
        for tensor, operand in zip(inputs, operands, strict=True)
    )


def get_traced_expression(info: TensorInfo) -> Expression:
    """Return a tensor as an expression in the root of its trace."""
    return info.trace.expression if info.trace else INPUT_VARIABLE


def list_traces(info: TensorInfo, root: Provenance | None = None) -> list[ElementwiseTrace]:
    """Return the trace of a tensor and then each origin, as far back as `root`."""
    traces = []
    trace = None if info.provenance is root else info.trace
    while trace is not None:
        traces.append(trace)
        trace = None if trace.root.provenance is root else trace.root.origin
    return traces


def compose_expression(root: Provenance, info: TensorInfo) -> Expression:
    """Return a tensor as an expression in `root`, which is one of its roots."""
    expression = INPUT_VARIABLE
    for trace in list_traces(info, root):
        expression = substitute_input(expression, trace.expression)
    return expression


def find_common_root(operands: list[TensorInfo], skips_nearest: bool = False) -> Provenance | None:
    """Return the latest tensor that all `operands` are element-wise functions of.

    Args:
        operands: The information about each tensor.
        skips_nearest: Whether to go back to the input of the operands' candidates.
    """
    chains = [
        [trace.root.provenance for trace in list_traces(info)] or [info.provenance]
        for info in operands
    ]
    if skips_nearest:
        for chain, info in zip(chains, operands, strict=True):
            if _has_unit_candidate(info):
                del chain[0]
    return next((root for root in chains[0] if all(root in chain for chain in chains[1:])), None)


def _has_unit_candidate(info: TensorInfo) -> bool:
    """Whether a tensor carries a candidate that was computed before the root of its trace."""
    if info.trace is None or info.trace.root.origin is None or info.candidate is None:
        return False
    return info.trace.expression is INPUT_VARIABLE and not info.candidate.is_finalized


def extends_unit_candidate(call: Call, operands: list[TensorInfo]) -> bool:
    """Return whether `call` continues an activation that has a parameter for each unit."""
    return call.name not in operations.ACTIVATIONS and any(map(_has_unit_candidate, operands))


def is_affine_call(call: Call, inputs: list[Tensor]) -> bool:
    """Return whether `call` is affine in `inputs`, its operands that depend on the data."""
    if call.name == "mul":
        return len(inputs) == 1
    if call.name == "div":
        is_dividend = len(inputs) == 1 and call.args[0] is inputs[0]
        return is_dividend and call.kwargs.get("rounding_mode") is None
    return call.name in operations.ARITHMETIC


def derive_elementwise(root: Provenance, expression: Expression, keeps_filters: bool) -> Provenance:
    """Derive the provenance of `expression` of `root`. `keeps_filters` says that it is affine."""
    source = root.source if keeps_filters else drop_filters(root.source)
    bounds_rule = partial(bounds.bound_expression, expression)
    provenance = derive_provenance(root.unit_axis, source, bounds_rule, (root,), expression)
    provenance.is_pairwise = root.is_pairwise
    provenance.is_single_unit = root.is_single_unit
    return provenance
