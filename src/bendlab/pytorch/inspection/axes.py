"""Propagates the unit axis and the bounds through operations that have no weights."""

import math
import re
from functools import partial

from torch import Tensor

from bendlab.pytorch.inspection import bounds, operations
from bendlab.pytorch.inspection.bounds import Bounds
from bendlab.pytorch.inspection.operations import Call
from bendlab.pytorch.inspection.provenance import (
    Provenance,
    SourceLayer,
    derive_provenance,
    drop_filters,
)
from bendlab.pytorch.inspection.tensor_registry import TensorRegistry, get_version
from bendlab.pytorch.state_guard import get_storage_id

_BINARY_BOUNDS_RULES = {
    "add": bounds.bound_sum,
    "sub": bounds.bound_difference,
    "mul": bounds.bound_product,
}
_POOLING_PATTERN = re.compile(r"(?P<adaptive>adaptive_)?(?P<kind>max|avg)_pool(?P<rank>\d)d")


def propagate_provenance(
    call: Call, tensors: list[Tensor], result: Tensor, registry: TensorRegistry
) -> Provenance:
    """Derive the provenance of an operation's result.

    Args:
        call: An operation that has no weights.
        tensors: Its tensor arguments, at least one.
        result: One of its results.
        registry: The information about each tensor.

    Returns:
        The provenance of `result`. It has no bounds if there is no rule for the operation.
    """
    name = call.name
    x = tensors[0]
    parent = registry[x].provenance
    if name in _BINARY_BOUNDS_RULES and len(tensors) == len(call.args) == 2 and not call.kwargs:
        return _propagate_binary(name, tensors, result, registry)
    if parent.is_pairwise:
        return Provenance(is_pairwise=True)
    if name in operations.RESHAPES and result.dtype == x.dtype:
        provenance = _move_unit_axis(parent, _find_reshaped_axis(parent.unit_axis, x, result))
        has_one_unit = x.shape[parent.unit_axis] == 1 if parent.unit_axis else parent.is_single_unit
        provenance.is_single_unit = has_one_unit and provenance.unit_axis is None
        return provenance
    if name in operations.VIEWS and get_storage_id(x) == get_storage_id(result):
        provenance = _propagate_view(parent, x, result)
        loses_axis = parent.unit_axis is not None and provenance.unit_axis is None
        is_selection = name in ("getitem", "select", "unbind") and result.ndim < x.ndim
        provenance.is_single_unit = parent.is_single_unit or (loses_axis and is_selection)
        return provenance
    if name == "cat" and parent.unit_axis:
        dim = call.get_argument(1, "dim", call.kwargs.get("axis", 0))
        if parent.unit_axis in (dim, dim - x.ndim):
            return _propagate_concatenation(parent.unit_axis, tensors, registry)
    pooled = _propagate_pooling(call, parent)
    if pooled is not None:
        return pooled
    if name in operations.REDUCTIONS:
        return _propagate_reduction(call, parent, x, result)
    if "softmax" in name:
        return Provenance(parent.unit_axis)
    return _propagate_by_shape(tensors, result, registry)


def _propagate_by_shape(
    tensors: list[Tensor], result: Tensor, registry: TensorRegistry
) -> Provenance:
    """Take the unit axis of the first argument whose number of units `result` preserves."""
    for tensor in tensors:
        provenance = registry[tensor].provenance
        axis = provenance.unit_axis
        is_aligned = result.ndim == tensor.ndim or (axis == -1 and result.ndim > 0)
        if axis and is_aligned and result.shape[axis] == tensor.shape[axis]:
            return provenance.copy_without_bounds()
    return Provenance()


def _move_unit_axis(parent: Provenance, axis: int | None) -> Provenance:
    """Describe the same values with their units along `axis`, or with no unit axis if None."""
    if axis is None:
        return _merge_units(parent, None)
    return derive_provenance(axis, parent.source, lambda unchanged: unchanged, (parent,))


def _merge_units(parent: Provenance, axis: int | None) -> Provenance:
    """Describe values that may come from any unit of `parent`."""
    return derive_provenance(axis, drop_filters(parent.source), bounds.merge_units, (parent,))


def _find_reshaped_axis(axis: int | None, x: Tensor, result: Tensor) -> int | None:
    """Find the axis of `result` with the same size and row-major stride as `axis` of `x`."""
    if axis is None:
        return None
    trailing_size = math.prod(x.shape[axis:])
    for index in (axis, *range(-1, -result.ndim - 1, -1)):
        if (
            -index <= result.ndim
            and result.shape[index] == x.shape[axis]
            and math.prod(result.shape[index:]) == trailing_size
        ):
            return index
    return None


def _propagate_view(parent: Provenance, x: Tensor, view: Tensor) -> Provenance:
    """In any view, the unit axis is the axis that has the units' stride."""
    axis = parent.unit_axis
    if axis is None:
        return _merge_units(parent, None)
    stride = x.stride(axis)
    matching_axes = [index for index in range(-view.ndim, 0) if view.stride(index) == stride]
    complete_axes = [index for index in matching_axes if view.shape[index] == x.shape[axis]]
    if complete_axes:
        return _move_unit_axis(parent, axis if axis in complete_axes else complete_axes[0])
    if view.ndim != x.ndim:
        partial_axes = (index for index in matching_axes if view.shape[index] > 1)
        return _merge_units(parent, next(partial_axes, None))
    if not stride or view.stride(axis) % stride:
        return _merge_units(parent, None)

    start, remainder = divmod(int(view.storage_offset() - x.storage_offset()), stride)
    step = view.stride(axis) // stride
    keeps_other_axes = all(
        view.shape[index] == x.shape[index] for index in range(-x.ndim, 0) if index != axis
    )
    if remainder or not step or not keeps_other_axes:
        return _merge_units(parent, axis)
    units = slice(start, start + step * view.shape[axis], step)
    source = _slice_source(parent.source, units)
    return derive_provenance(
        axis, source, partial(bounds.slice_units, units), (parent,), (start, step)
    )


def _slice_source(source: SourceLayer | None, units: slice) -> SourceLayer | None:
    if source is None or source.get_filters is None:
        return source
    get_filters = source.get_filters
    return SourceLayer(source.name, hash((source.key, units.start)), lambda: get_filters()[units])


def _propagate_concatenation(
    axis: int, tensors: list[Tensor], registry: TensorRegistry
) -> Provenance:
    source = drop_filters(registry[tensors[0]].provenance.source)
    parents = tuple(registry[tensor].provenance.align_to_axis(axis) for tensor in tensors)
    widths = [tensor.shape[axis] for tensor in tensors]
    return derive_provenance(axis, source, partial(bounds.concatenate_units, widths), parents)


def _propagate_pooling(call: Call, parent: Provenance) -> Provenance | None:
    match = _POOLING_PATTERN.match(call.name)
    if match is None:
        return None
    if match["kind"] == "max" or match["adaptive"]:
        bounds_rule = bounds.drop_ellipsoid
    elif call.get_argument(6, "divisor_override") is None:
        bounds_rule = bounds.include_zero  # Average pooling counts its padding as zeros.
    else:
        return None
    keeps_units = parent.unit_axis is not None and parent.unit_axis < -int(match["rank"])
    moved = _move_unit_axis(parent, parent.unit_axis if keeps_units else None)
    return derive_provenance(moved.unit_axis, moved.source, bounds_rule, (moved,))


def _propagate_reduction(call: Call, parent: Provenance, x: Tensor, result: Tensor) -> Provenance:
    dims = call.get_argument(1, "dim")
    if type(dims) is int and "norm" not in call.name:  # A norm's second argument is its order.
        dims = [dims]
    if parent.unit_axis is None or not isinstance(dims, list | tuple) or not dims:
        return Provenance()
    reduced_axes = {dim % x.ndim - x.ndim for dim in dims}
    axis = parent.unit_axis
    if axis in reduced_axes:
        return Provenance()
    if result.ndim < x.ndim:
        axis += sum(index > parent.unit_axis for index in reduced_axes)
    if call.name in ("mean", "amax", "amin", "max", "min"):
        return derive_provenance(axis, parent.source, bounds.drop_ellipsoid, (parent,))
    return Provenance(axis, parent.source if call.name == "sum" else None)


def _propagate_binary(
    name: str, tensors: list[Tensor], result: Tensor, registry: TensorRegistry
) -> Provenance:
    operands = [registry[tensor].provenance for tensor in tensors]
    left, right = operands
    axis = None
    source = left.source or right.source
    if source is None and (left.is_pairwise or right.is_pairwise):
        return Provenance(is_pairwise=True)

    # The unit axis comes from an operand whose units are not broadcast, preferably from a layer.
    aligned = [
        operand
        for operand, tensor in zip(operands, tensors, strict=True)
        if operand.unit_axis and tensor.shape[operand.unit_axis] == result.shape[operand.unit_axis]
    ]
    if aligned:
        primary = next((operand for operand in aligned if operand.source), aligned[0])
        axis = primary.unit_axis
        source = primary.source
    if not (left.is_constant or right.is_constant):
        source = drop_filters(source)

    parents = []
    for operand, tensor in zip(operands, tensors, strict=True):
        if operand.is_constant:
            bounds_rule = partial(_bound_constant_operand, tensor, get_version(tensor), axis)
            parents.append(derive_provenance(axis, None, bounds_rule, operation_key=operand.key))
        else:
            parents.append(operand.align_to_axis(axis))
    return derive_provenance(axis, source, _BINARY_BOUNDS_RULES[name], tuple(parents), name)


def _bound_constant_operand(constant: Tensor, version: int, axis: int | None) -> Bounds:
    """Return the range of `constant` for each unit, unless it was written since `version`."""
    if get_version(constant) != version or not constant.numel() or constant.is_complex():
        return bounds.UNBOUNDED
    # After the reshape, each row holds the values that broadcast to one unit.
    values = bounds.to_array(constant)
    if axis is None or -axis > values.ndim:
        values = values.reshape(1, -1)
    else:
        values = values.swapaxes(axis, 0).reshape(values.shape[axis], -1)
    return Bounds(values.min(axis=1), values.max(axis=1))
