"""Tracing of one sample through a module, operation by operation.

The tracer intercepts ATen operations, where the module, function, method and in-place forms of an
operation are all the same. Traced values are indexed by storage, so views need no rules.
"""

import traceback
from collections.abc import Callable
from typing import Any, NamedTuple, override

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from bendlab.engine.errors import InputError
from bendlab.pytorch.importing.aten_rules import RULES
from bendlab.pytorch.importing.ir import TracedValue
from bendlab.pytorch.importing.operands import (
    Shape,
    TracedTensor,
    UnsupportedOperationError,
    gather_elements,
)
from bendlab.pytorch.importing.selection import COMPARISONS, Condition, trace_where
from bendlab.pytorch.state_guard import EagerDispatchMode, get_storage_id

# Error messages use these for operations whose ATen names a user would not recognize.
_OPERATION_DESCRIPTIONS = {
    "_local_scalar_dense": "item() or a branch on a tensor's value",
    "bernoulli": "dropout outside eval mode",
    "copy": "an assignment into a tensor",
    "rrelu_with_noise": "RReLU",
    **dict.fromkeys(("eq", "ne"), "a comparison for equality"),
}
_HINT = (
    "It supports linear layers, convolution, pooling, continuous element-wise activations, skip "
    "connections, gates, norms and softmax. For other modules, use bl.inspect."
)
_NEGATIONS = ("logical_not", "bitwise_not")
_OPERATIONS_WITH_INDICES = ("max", "min", "adaptive_max")
"""Prefixes of the operations whose second result holds indices that depend on the input."""


class _TracedStorage(NamedTuple):
    """The traced contents of one storage.

    Attributes:
        tensor: A reference that prevents the storage's address from being reused.
        value: The elements in storage order.
        views: The value of each view that has been read, keyed by its indices. Two reads of a
            view must return the same step objects for their common ancestor to be found.
    """

    tensor: Tensor
    value: TracedValue
    views: dict[bytes, TracedValue]


class _DiscreteTensor(NamedTuple):
    """A mask or indices that depend on the input. `condition` is None for indices."""

    tensor: Tensor
    condition: Condition | None


class ModuleTracer(EagerDispatchMode):
    """A dispatch mode that records each tensor as a function of a module's input.

    Args:
        module: The module whose submodules are named in error messages.

    Attributes:
        machine_epsilon: The largest machine epsilon among the dtypes of the traced tensors.
    """

    def __init__(self, module: nn.Module) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.machine_epsilon = 0.0
        self._module_names = {id(submodule): name for name, submodule in module.named_modules()}
        self._storages: dict[int, _TracedStorage] = {}
        self._discrete_tensors: dict[int, _DiscreteTensor] = {}

    def trace_call(
        self, function: Callable[[Tensor], Tensor], sample: Tensor, input_value: TracedValue
    ) -> TracedValue:
        """Trace `function(sample)`.

        Args:
            function: A module or another function from a tensor to a tensor.
            sample: A batch of one input.
            input_value: The value that represents the elements of `sample`.

        Returns:
            The output's elements in row-major order.

        Raises:
            InputError: If an operation is unsupported, or the output is not a traced tensor.
        """
        sample = sample.clone(memory_format=torch.contiguous_format)
        if not get_storage_id(sample):
            raise InputError(f"Cannot trace a module on {sample.device}. Move it to the CPU.")
        self._record_tensor(sample, input_value)
        with self:
            output = function(sample)
        if get_storage_id(output) in self._discrete_tensors:
            raise InputError("Expected the module to return scores, got indices or a mask.")
        traced_output = self._get_operand(output)
        if not isinstance(traced_output, TracedTensor):
            raise InputError(
                "Expected the module's output to be computed from its input by PyTorch operations."
            )
        return traced_output.value

    @override
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = func.overloadpacket.__name__.removesuffix("_")
        if _is_random(func, name, args, kwargs):
            detail = "" if name == "bernoulli" else "(it is random)"
            raise self._create_error(name, detail)

        reads_only_shape = name.endswith("_like") or name.startswith("new_")
        is_view = func.is_view or torch.Tag.inplace_view in func.tags or name == "unsafe_split"
        if is_view or reads_only_shape or not self._contains_traced_tensor((args, kwargs)):
            return func(*args, **kwargs)
        if name not in RULES and name not in (*COMPARISONS, *_NEGATIONS):
            raise self._create_error(name)

        try:
            operands = self._bind_operands(func._schema, args, kwargs)
            result = func(*args, **kwargs)
            output = result[0] if isinstance(result, tuple) else result
            self._record_result(output, _apply_rule(name, tuple(output.shape), operands))
        except UnsupportedOperationError as error:
            raise self._create_error(name, str(error)) from None
        if isinstance(result, tuple) and name.startswith(_OPERATIONS_WITH_INDICES):
            self._record_result(result[1], None)
        return result

    def _record_result(self, tensor: Tensor, result: TracedValue | Condition | None) -> None:
        storage_id = get_storage_id(tensor)
        if isinstance(result, TracedValue):
            self._discrete_tensors.pop(storage_id, None)
            self._record_tensor(tensor, result)
        else:
            self._discrete_tensors[storage_id] = _DiscreteTensor(tensor, result)

    def _contains_traced_tensor(self, tree: Any) -> bool:
        storage_ids = [
            get_storage_id(leaf) for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)
        ]
        return any(key in self._storages or key in self._discrete_tensors for key in storage_ids)

    def _bind_operands(self, schema: Any, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
        """Return an operation's arguments by name, in the form that its rule takes."""
        operands: dict[str, Any] = {
            argument.name: argument.default_value for argument in schema.arguments
        }
        operands |= dict(zip(operands, args, strict=False)) | kwargs
        operands.pop("out", None)
        resolved: dict[str, Any] = tree_map_only(Tensor, self._get_operand, operands)
        if schema.is_mutable:
            # The rule runs after the operation, which may overwrite a constant.
            resolved = tree_map_only(Tensor, Tensor.clone, resolved)
        return resolved

    def _get_operand(self, tensor: Tensor) -> TracedTensor | Condition | Tensor:
        discrete = self._discrete_tensors.get(get_storage_id(tensor))
        if discrete is not None:
            if discrete.condition is None:
                raise UnsupportedOperationError("with the indices of a maximum")
            if tensor.shape != discrete.tensor.shape or tensor.stride() != discrete.tensor.stride():
                raise UnsupportedOperationError("with a reshaped comparison")
            return discrete.condition
        storage = self._storages.get(get_storage_id(tensor))
        if storage is None:
            return tensor
        indices = _get_storage_indices(tensor)
        value = storage.views.setdefault(indices.tobytes(), gather_elements(storage.value, indices))
        return TracedTensor(value, tuple(tensor.shape))

    def _record_tensor(self, tensor: Tensor, value: TracedValue) -> None:
        if not tensor.is_floating_point():
            raise UnsupportedOperationError(f"to {tensor.dtype}")
        if tensor.numel() * tensor.element_size() != tensor.untyped_storage().nbytes():
            raise UnsupportedOperationError("in place on a part of a tensor")
        self.machine_epsilon = max(self.machine_epsilon, torch.finfo(tensor.dtype).eps)
        stored_value = gather_elements(value, np.argsort(_get_storage_indices(tensor)))
        self._storages[get_storage_id(tensor)] = _TracedStorage(tensor, stored_value, views={})

    def _create_error(self, operation: str, detail: str = "") -> InputError:
        short_name = operation.removeprefix("_").removeprefix("native_")
        description = _OPERATION_DESCRIPTIONS.get(operation, short_name)
        subject = f"{description} {detail}".strip()
        location = self._format_location()
        return InputError(f"Bendlab cannot import {subject}{location}. {_HINT}")

    def _format_location(self) -> str:
        """Return a clause that names the innermost submodule on the call stack, if any."""
        for frame, _ in traceback.walk_stack(None):
            caller = frame.f_locals.get("self")
            if id(caller) in self._module_names:
                location = f", in {type(caller).__name__}"
                name = self._module_names[id(caller)]
                return f"{location} {name!r}" if name else location
        return ""


def _is_random(func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> bool:
    if name == "rrelu_with_noise":
        arguments = dict(zip((item.name for item in func._schema.arguments), args, strict=False))
        return bool((arguments | kwargs).get("training"))
    return torch.Tag.nondeterministic_seeded in func.tags and "attention" not in name


def _apply_rule(name: str, shape: Shape, operands: dict[str, Any]) -> TracedValue | Condition:
    """Apply an operation's rule, or for the mask of a comparison, the few that take one."""
    masks = [key for key, operand in operands.items() if isinstance(operand, Condition)]
    if not masks and name in COMPARISONS:
        return COMPARISONS[name](**operands)
    if masks == ["self"] and name in ("_to_copy", "clone", *_NEGATIONS):
        larger, smaller = operands["self"]
        return Condition(smaller, larger) if name in _NEGATIONS else Condition(larger, smaller)
    if len(masks) == 1 and name == "mul":
        factor = operands["other" if masks == ["self"] else "self"]
        return trace_where(shape, operands[masks[0]], factor, 0.0)
    has_nested_mask = any(isinstance(item, Condition) for item in operands.get("tensors", ()))
    has_index_mask = any(isinstance(item, Condition) for item in operands.get("indices", ()))
    if masks not in ([], ["condition"], ["mask"]) or has_nested_mask or has_index_mask:
        raise UnsupportedOperationError("on a comparison of values")
    if name not in RULES:
        raise UnsupportedOperationError("of values")
    return RULES[name](shape, **operands)


def _get_storage_indices(tensor: Tensor) -> NDArray[np.intp]:
    """Return the storage index of each element of `tensor`, in row-major order."""
    indices = np.array(tensor.storage_offset(), dtype=np.intp)
    for size, stride in zip(tensor.shape, tensor.stride(), strict=True):
        indices = indices[..., None] + stride * np.arange(size)
    return indices.ravel()
