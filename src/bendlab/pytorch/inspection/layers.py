"""Derives the provenance of the outputs of layers with weights."""

from collections.abc import Callable
from functools import partial

from torch import Tensor
from torch.nn import Parameter

from bendlab.pytorch.inspection import bounds, operations
from bendlab.pytorch.inspection.operations import Call
from bendlab.pytorch.inspection.provenance import (
    EXPERTS_KEY,
    Provenance,
    SourceLayer,
    derive_provenance,
    drop_filters,
)
from bendlab.pytorch.inspection.tensor_registry import TensorRegistry
from bendlab.pytorch.state_guard import get_storage_id


def trace_layer(call: Call, registry: TensorRegistry, module_name: str) -> Provenance | None:
    """Derive the provenance of a layer's output.

    Args:
        call: Any operation.
        registry: The information about each tensor.
        module_name: The path of the running module.

    Returns:
        The provenance, or None unless `call` is a linear layer, a convolution, a matrix product,
        an embedding or a norm.
    """
    name = call.name
    if name == "linear":
        return _trace_linear(call, registry, module_name)
    if name in operations.CONVOLUTIONS:
        return _trace_convolution(call, registry, module_name)
    if name == "einsum":
        return _trace_einsum(call, registry, module_name)
    if name in operations.PRODUCTS:
        return _trace_matrix_product(call, registry, module_name)
    if name in operations.NORMS:
        return _trace_norm(call, registry, module_name)
    if name.startswith("grouped_mm"):
        return Provenance(-1, SourceLayer(module_name, EXPERTS_KEY))
    if name in ("embedding", "bilinear", "multi_head_attention_forward"):
        return Provenance(-1, SourceLayer(module_name))
    return None


def _register_weights(registry: TensorRegistry, *weights: Tensor | None) -> int | None:
    """Register `weights` and return their key, or None if they are data-dependent or packed."""
    tensors = [weight for weight in weights if weight is not None]
    keys = []
    for tensor in tensors:
        provenance = registry[tensor].provenance
        is_readable = type(tensor) in (Tensor, Parameter) and tensor.is_floating_point()
        if not is_readable or not provenance.is_constant or provenance.is_opaque:
            return None
        keys.append(provenance.key)
    for tensor in tensors:
        registry.register_weight(tensor)
    return hash(tuple(keys))


def _derive_affine(
    registry: TensorRegistry,
    module_name: str,
    x: Tensor,
    *,
    weight: Tensor,
    bias: Tensor | None,
    get_filters: Callable[[], Tensor],
    unit_axis: int = -1,
    group_count: int = 1,
    is_padded: bool = False,
) -> Provenance:
    key = _register_weights(registry, weight, bias)
    if key is None or (bias is not None and bias.ndim > 1):
        return Provenance(unit_axis, SourceLayer(module_name))
    bounds_rule = partial(
        bounds.bound_linear_layer,
        get_filters=get_filters,
        bias=bias,
        group_count=group_count,
        is_padded=is_padded,
    )
    source = SourceLayer(module_name, key, get_filters)
    parent = registry[x].provenance.align_to_axis(unit_axis)
    return derive_provenance(unit_axis, source, bounds_rule, (parent,), key)


def _trace_linear(call: Call, registry: TensorRegistry, module_name: str) -> Provenance | None:
    weight = call.get_argument(1, "weight")
    if weight.ndim != 2:
        return None
    return _derive_affine(
        registry,
        module_name,
        call.args[0],
        weight=weight,
        bias=call.get_argument(2, "bias"),
        get_filters=lambda: weight[..., None],
    )


def _trace_convolution(call: Call, registry: TensorRegistry, module_name: str) -> Provenance:
    weight = call.get_argument(1, "weight")
    group_count = call.get_argument(6, "groups", 1)
    is_transposed = "transpose" in call.name
    padding = call.get_argument(4, "padding", 0)
    if not isinstance(padding, tuple | list):
        padding = [padding]

    def get_filters() -> Tensor:
        filters: Tensor = weight.flatten(2)
        if is_transposed:  # Its weight has shape (inputs, units per group, taps).
            grouped = filters.reshape(group_count, -1, *filters.shape[1:])
            return grouped.transpose(1, 2).flatten(0, 1)
        return filters

    return _derive_affine(
        registry,
        module_name,
        call.args[0],
        weight=weight,
        bias=call.get_argument(2, "bias"),
        get_filters=get_filters,
        unit_axis=1 - weight.ndim,
        group_count=group_count,
        # At a padded border, and everywhere in a transposed convolution, some taps read no input.
        is_padded=is_transposed or any(size not in (0, "valid") for size in padding),
    )


def _trace_matrix_product(
    call: Call, registry: TensorRegistry, module_name: str
) -> Provenance | None:
    if len(call.args) < 2:
        return None
    left, right = call.args[-2:]
    bias = call.args[0] if len(call.args) > 2 else None
    is_left_constant = registry[left].provenance.is_constant
    is_right_constant = registry[right].provenance.is_constant
    if is_left_constant and is_right_constant:
        return None

    # A matrix that no layer produced, such as a plain attribute, is also taken as a weight.
    is_right_weight = right.ndim == 2 and (
        is_right_constant
        or (
            not is_left_constant
            and registry[right].provenance.source is None
            and get_storage_id(left) != get_storage_id(right)
        )
    )
    if is_right_weight:
        if call.kwargs:
            return Provenance(-1, SourceLayer(module_name))
        return _derive_affine(
            registry,
            module_name,
            left,
            weight=right,
            bias=bias,
            get_filters=lambda: right.T[..., None],
        )
    if is_left_constant and left.ndim == 2 and bias is None:
        return _derive_affine(
            registry,
            module_name,
            right,
            weight=left,
            bias=None,
            get_filters=lambda: left[..., None],
            unit_axis=-min(right.ndim, 2),
        )
    if is_left_constant or is_right_constant:
        if right.ndim <= 1:
            return None
        return Provenance(-1 if is_right_constant else -2, SourceLayer(module_name))
    return _trace_data_product(registry, [left, right])


def _trace_data_product(registry: TensorRegistry, tensors: list[Tensor]) -> Provenance:
    """A product of data with data gives pairwise scores, unless it applies scores to values."""
    if any(registry[tensor].provenance.is_pairwise for tensor in tensors):
        return Provenance(-1 if registry[tensors[-1]].provenance.unit_axis == -1 else None)
    return Provenance(is_pairwise=True)


def _trace_einsum(call: Call, registry: TensorRegistry, module_name: str) -> Provenance | None:
    equation, *operands = call.args
    if not isinstance(equation, str) or "->" not in equation:
        return None
    tensors = list(operands[0]) if isinstance(operands[0], list | tuple) else operands
    constant_flags = [registry[tensor].provenance.is_constant for tensor in tensors]
    if all(constant_flags):
        return None
    if not any(constant_flags):
        return Provenance(is_pairwise=_trace_data_product(registry, tensors).is_pairwise)

    # The unit axis is the one output subscript that comes from the weights alone.
    inputs, output = equation.replace(" ", "").split("->")
    data_subscripts = "".join(
        subscripts
        for subscripts, is_constant in zip(inputs.split(","), constant_flags, strict=True)
        if not is_constant
    )
    weight_axes = [index for index, letter in enumerate(output) if letter not in data_subscripts]
    unit_axis = None
    if len(weight_axes) == 1 and "." not in output[weight_axes[0] :]:
        unit_axis = weight_axes[0] - len(output)
    return Provenance(unit_axis, SourceLayer(module_name))


def _trace_norm(call: Call, registry: TensorRegistry, module_name: str) -> Provenance:
    x = call.args[0]
    parent = registry[x].provenance
    source = parent.source or SourceLayer(module_name)
    normalizes_last_axis = call.name in ("layer_norm", "rms_norm")
    axis = -1 if normalizes_last_axis else 1 - x.ndim
    spans_axes = normalizes_last_axis and len(call.get_argument(1, "normalized_shape")) > 1
    if spans_axes or parent.unit_axis not in (None, axis):
        return Provenance(parent.unit_axis, source)

    if call.name in ("batch_norm", "instance_norm"):
        if "weight" not in call.kwargs:  # `torch.batch_norm` has another argument order than `F`'s.
            return Provenance(axis, source)
        gain = call.kwargs["weight"]
        shift = call.kwargs["bias"]
    else:
        gain = call.get_argument(2, "weight")
        shift = None if call.name == "rms_norm" else call.get_argument(3, "bias")
    key = _register_weights(registry, gain, shift)
    if key is None:
        return Provenance(axis, drop_filters(source))

    if normalizes_last_axis:
        is_centered = call.name == "layer_norm"
        bounds_rule = partial(bounds.bound_layer_norm, x.shape[-1], gain, shift, is_centered)
        return derive_provenance(axis, source, bounds_rule, operation_key=key)
    if call.name == "batch_norm" and not call.kwargs["training"]:
        mean, variance = call.args[1:3]
        statistics_key = _register_weights(registry, mean, variance)
        if statistics_key is not None:
            bounds_rule = partial(
                bounds.bound_batch_norm,
                mean=mean,
                variance=variance,
                gain=gain,
                shift=shift,
                eps=call.kwargs["eps"],
            )
            parents = (parent.align_to_axis(axis),)
            return derive_provenance(axis, source, bounds_rule, parents, (key, statistics_key))
    bounds_rule = partial(bounds.bound_gain_and_shift, gain, shift)
    return derive_provenance(axis, source, bounds_rule, operation_key=key)
