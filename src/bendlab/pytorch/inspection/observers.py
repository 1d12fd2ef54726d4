"""The interface through which the operations of a pass are reported, beside site detection."""

import weakref
from collections.abc import Sequence
from typing import Any, Protocol, override

from torch import Tensor
from torch.overrides import TorchFunctionMode

from bendlab.pytorch.inspection import operations
from bendlab.pytorch.inspection.operations import Call
from bendlab.pytorch.inspection.tensor_registry import list_tensors


class CallObserver(Protocol):
    """Receives each operation of a pass, after it has run."""

    def record_call(self, call: Call, tensors: list[Tensor], result: Any, module_name: str) -> None:
        """Record an operation.

        Args:
            call: The operation.
            tensors: Its tensor arguments.
            result: What it returned, or the tensor that an item assignment wrote.
            module_name: The path of the running module.
        """


class TensorTable[Value]:
    """Maps tensors to values by identity, without keeping the tensors alive."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[Tensor], Value]] = {}

    def get(self, tensor: Tensor) -> Value | None:
        """Return the value of `tensor`, or None."""
        entry = self._entries.get(id(tensor))
        return entry[1] if entry and entry[0]() is tensor else None

    def __setitem__(self, tensor: Tensor, value: Value) -> None:
        self._entries[id(tensor)] = (weakref.ref(tensor), value)


def parse_call(
    operation: operations.Operation, function: Any, args: Any, kwargs: dict[str, Any]
) -> tuple[Call, list[Tensor]]:
    """Return an intercepted call, with its input as the first argument, and its tensor operands."""
    if not kwargs:
        return Call(operation.name, function, args, kwargs, operation.in_place), list_tensors(args)
    if not args and "input" in kwargs:
        kwargs = dict(kwargs)
        args = (kwargs.pop("input"),)
    in_place = operation.in_place or kwargs.get("inplace") is True
    keyword_inputs = [value for keyword, value in kwargs.items() if keyword != "out"]
    tensors = list_tensors((*args, *keyword_inputs))
    return Call(operation.name, function, args, kwargs, in_place), tensors


def notify_observers(
    observers: Sequence[CallObserver],
    call: Call,
    tensors: list[Tensor],
    result: Any,
    module_name: str,
) -> None:
    """Pass an operation that has run to `CallObserver.record_call` of each of `observers`."""
    for observer in observers:
        observer.record_call(
            call, tensors, tensors[0] if call.name == "setitem" else result, module_name
        )


class ObserverMode(TorchFunctionMode):
    """Reports the operations of code that has no sites, such as a loss function.

    Args:
        observers: Receive each operation.
    """

    def __init__(self, observers: Sequence[CallObserver]) -> None:
        super().__init__()
        self._observers = observers

    @override
    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        operation = operations.classify_function(func)
        if operation is not None:
            call, tensors = parse_call(operation, func, args, kwargs)
            notify_observers(self._observers, call, tensors, result, "")
        return result
