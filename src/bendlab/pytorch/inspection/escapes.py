"""Tracks where data escapes from tensors into Python values, which invalidates interval bounds.

A bound follows the operations of one forward pass. After `x.item()`, `if x > 0` or `len(x)`,
another input can run other operations, or the same ones with other numbers. So once the model's
own code has read a value or a size, every tensor that it handles is opaque: it has no bound.

PyTorch's and Transformers' modules read sizes and masks to lay out attention, and not to choose
what feeds a unit. In them, only a result that depends on a Python number becomes opaque.
"""

import dis
import sys
from collections.abc import Callable, Iterable
from functools import lru_cache
from numbers import Real
from types import CodeType, FrameType
from typing import Any

from torch import Tensor
from torch.nn import Module
from torch.utils._pytree import tree_leaves

from bendlab.pytorch.inspection import operations
from bendlab.pytorch.inspection.operations import Call
from bendlab.pytorch.inspection.tensor_registry import TensorInfo, TensorRegistry
from bendlab.pytorch.snapshots import get_package

_LIBRARIES = frozenset({"torch", "transformers"})
_DISPATCH_MODULES = ("bendlab.pytorch.inspection.", "torch._tensor", "torch.overrides")
_SIZE_QUERIES = {
    "shape",
    "size",
    "ndim",
    "dim",
    "ndimension",
    "numel",
    "stride",
    "nbytes",
    "__len__",
    "is_same_size",
}
_VALUE_QUERIES = {"is_nonzero", "data_ptr", "__repr__", "__format__"}
_SPLIT_DIM_POSITIONS = {"unbind": 1, "split": 2}


def is_library_module(module: Module) -> bool:
    """Return whether PyTorch or Transformers defines the `forward` and all hooks of `module`."""
    hooks = [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]
    return all(get_package(function) in _LIBRARIES for function in (module.forward, *hooks))


class EscapeTracker:
    """The values and sizes that one forward pass has read into Python.

    Args:
        registry: The information about each tensor.
    """

    def __init__(self, registry: TensorRegistry) -> None:
        self._registry = registry
        self._escaped_in_user_code = False
        self._escaped_anywhere = False
        # The frame ID and line number of a size query that may only be an argument of a reshape.
        self._size_query_line: tuple[int, int] | None = None
        self._size_query_offset = 0

    def clear(self) -> None:
        """Start a new forward pass."""
        self._escaped_in_user_code = False
        self._escaped_anywhere = False
        self._size_query_line = None

    def record_query(self, function: Callable[..., Any], args: tuple[Any, ...]) -> None:
        """Record a call that returns a property of the tensor `args[0]`."""
        name = _get_query_name(function)
        if name and args and isinstance(args[0], Tensor):
            self._record_read([args[0]], is_size=name in _SIZE_QUERIES)

    def record_result(self, call: Call, tensors: list[Tensor], outputs: list[Tensor]) -> None:
        """Record an operation on `tensors` that returned something other than None.

        Args:
            call: The operation.
            tensors: Its tensor arguments.
            outputs: The tensors in its result. If there are none, it returned a Python value.
        """
        if not outputs:
            self._record_read(tensors, is_size=False)
        elif call.name in _SPLIT_DIM_POSITIONS:
            # The number of chunks is a size, which the weights fix only along the unit axis.
            dim = call.get_argument(_SPLIT_DIM_POSITIONS[call.name], "dim", 0)
            if self._registry[tensors[0]].provenance.unit_axis not in (dim, dim - tensors[0].ndim):
                self._record_read(tensors, is_size=False)

    def record_inputs(self, inputs: object, is_library: bool) -> None:
        """Record the model's arguments: a Python number among them is data too.

        Args:
            inputs: The arguments, in any nested structure.
            is_library: Whether the model that receives them is a library module.
        """
        if any(isinstance(leaf, Real) for leaf in tree_leaves(inputs)):
            self._escaped_anywhere = True
            self._escaped_in_user_code |= not is_library

    def invalidate_bounds(self, values: object) -> None:
        """Make the tensors in `values` opaque, if the user's code may have chosen them by data."""
        self._resolve_size_query(is_reshape=False)
        if self._escaped_in_user_code:
            for leaf in tree_leaves(values):
                if isinstance(leaf, Tensor) and not self._registry[leaf].provenance.is_constant:
                    self._registry[leaf].provenance.make_opaque()

    def is_data_dependent(self, call: Call, tensors: list[Tensor], is_library: bool) -> bool:
        """Determine whether another input could replace a call or change its constants.

        Args:
            call: An operation that is about to run.
            tensors: Its tensor arguments.
            is_library: Whether the running module is a library module.

        Returns:
            True if the call's results must be opaque.
        """
        self._resolve_size_query(call.name in operations.RESHAPES)
        if self._escaped_in_user_code and not is_library:
            self.invalidate_bounds(tensors)
            return True
        operands = [self._registry[tensor] for tensor in tensors]
        is_elementwise = call.name in operations.ELEMENTWISE
        for operand in operands:
            # The bounds of a trace come from its root, and so bypass an opaque operation.
            extends_trace = is_elementwise and operand.trace is not None
            if operand.provenance.is_opaque and (operand.provenance.is_constant or extends_trace):
                return True
        is_constant = all(operand.provenance.is_constant for operand in operands)
        if is_constant and _has_filled_tensor(operands):
            # `ones_like(x).sum()` is a size.
            return call.name not in operations.VIEWS | operations.COPIES
        if is_library and self._escaped_anywhere and call.name not in operations.ACTIVATIONS:
            return (is_elementwise or is_constant) and _has_numeric_argument(call)
        return False

    def _record_read(self, tensors: list[Tensor], is_size: bool) -> None:
        if self._escaped_in_user_code:
            return
        operands = [self._registry[tensor] for tensor in tensors]
        is_fixed = all(
            operand.provenance.is_constant and not operand.provenance.is_opaque
            for operand in operands
        )
        if is_fixed and not _has_filled_tensor(operands):
            return
        self._escaped_anywhere = True
        frame = _find_calling_frame()
        if frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
            return
        line = (id(frame), frame.f_lineno)
        if is_size and self._size_query_line in (None, line):
            if self._size_query_line is None:
                self._size_query_offset = frame.f_lasti
            self._size_query_line = line
        else:
            self._escaped_in_user_code = True

    def _resolve_size_query(self, is_reshape: bool) -> None:
        """A size that is read and used on one line, as in `x.view(len(x), -1)`, does not escape."""
        if self._size_query_line is not None:
            frame = _find_calling_frame()
            is_same_line = self._size_query_line == (id(frame), frame.f_lineno)
            self._escaped_in_user_code |= not (is_reshape and is_same_line) or _has_assignment(
                frame.f_code, self._size_query_offset, frame.f_lasti
            )
            self._size_query_line = None


@lru_cache(maxsize=1024)
def _get_query_name(function: Any) -> str | None:
    name = getattr(function, "__name__", "")
    if name == "__get__":
        name = getattr(function.__self__, "__name__", "")
    return name if name in _SIZE_QUERIES | _VALUE_QUERIES else None


@lru_cache(maxsize=1024)
def _has_assignment(code: CodeType, start: int, stop: int) -> bool:
    """Whether `code` stores a value between two bytecode offsets, as `n := len(x)` does."""
    return stop < start or any(
        instruction.opname.startswith("STORE_") and start <= instruction.offset <= stop
        for instruction in dis.get_instructions(code)
    )


def _find_calling_frame() -> FrameType:
    """Return the frame that called the tensor operation that is being dispatched."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_DISPATCH_MODULES):
        frame = frame.f_back
    return frame


def _has_filled_tensor(operands: Iterable[TensorInfo]) -> bool:
    return any(operand.provenance.fill_value is not None for operand in operands)


def _has_numeric_argument(call: Call) -> bool:
    leaves = tree_leaves((call.args, call.kwargs))
    return any(isinstance(leaf, int | float | slice) and type(leaf) is not bool for leaf in leaves)
