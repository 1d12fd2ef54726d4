"""Traces a pass that the user's own loop runs. Tracing never changes or interrupts that pass.

`escapes` skips this package's frames to find the model's code, so the function mode is here.
"""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Protocol, override

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.overrides import (
    TorchFunctionMode,
    _get_current_function_mode_stack,
    _pop_mode,
    _push_mode,
)

from bendlab.pytorch.inspection.operations import Call
from bendlab.pytorch.inspection.tracer import ActivationTracer

_NOT_RUN = object()


class LiveTracer(ActivationTracer):
    """A tracer whose measurements are hidden from the autocast and checkpoints around them.

    Attributes:
        last_result: What the current operation returned, once it has run.
    """

    last_result: Any = _NOT_RUN

    @override
    def run_operation(self, call: Call) -> Any:
        self.last_result = super().run_operation(call)
        return self.last_result

    @override
    def _finalize_candidate(self, *args: Any, **kwargs: Any) -> None:
        # A checkpoint fails if its recomputation saves other tensors than its first run.
        has_hooks = torch._C._autograd._top_saved_tensors_default_hooks(False) is not None
        hooks = saved_tensors_hooks(Tensor.detach, Tensor.detach) if has_hooks else nullcontext()
        with torch._C._DisableAutocast(), hooks:
            super()._finalize_candidate(*args, **kwargs)


class LiveHandler(Protocol):
    """Receives the operations that a `LiveMode` intercepts."""

    def select_tracer(self, function: Callable[..., Any], args: Any) -> LiveTracer | None:
        """Return the tracer of an operation, or None to pass it to `run_untraced`."""

    def run_untraced(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """Run an operation that follows the forward pass, and return its result."""

    def abandon_trace(self, error: Exception) -> None:
        """Stop tracing this pass, because the tracer raised `error`."""


class LiveMode(TorchFunctionMode):
    """A function mode that hooks install and remove, since no block encloses the user's step.

    Args:
        handler: Receives each operation.
    """

    def __init__(self, handler: LiveHandler) -> None:
        super().__init__()
        self._handler = handler

    def install(self) -> None:
        """Add this mode to the bottom of the stack, where the user's own blocks do not pop it."""
        self._rebuild_stack([self])

    def remove(self) -> None:
        """Remove this mode from the stack, if it is there."""
        self._rebuild_stack([])

    def _rebuild_stack(self, bottom: list[TorchFunctionMode]) -> None:
        modes = _get_current_function_mode_stack()  # type: ignore[no-untyped-call]
        others = [mode for mode in modes if mode is not self]
        # `torch.set_default_device` requires its mode to be the lowest.
        index = int(bool(others) and type(others[0]).__name__ == "DeviceContext")
        for _ in modes:
            _pop_mode()  # type: ignore[no-untyped-call]
        for mode in (*others[:index], *bottom, *others[index:]):
            _push_mode(mode)  # type: ignore[no-untyped-call]

    @override
    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_compiling():
            return func(*args, **kwargs)
        tracer = self._handler.select_tracer(func, args)
        if tracer is None:
            return self._handler.run_untraced(func, args, kwargs)
        try:
            return tracer.__torch_function__(func, types, args, kwargs)
        except Exception as error:
            result = tracer.last_result
            tracing_error = error
        finally:
            tracer.last_result = _NOT_RUN
        if result is _NOT_RUN:
            result = func(*args, **kwargs)  # If the error is the model's own, this raises it.
        self._handler.abandon_trace(tracing_error)
        return result
