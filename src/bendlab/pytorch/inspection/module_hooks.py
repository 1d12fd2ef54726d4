"""Tracks the running module, which names sites, receives masks and may itself be an activation."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module

from bendlab.pytorch.inspection.candidates import ModuleScope
from bendlab.pytorch.inspection.escapes import is_library_module
from bendlab.pytorch.inspection.provenance import Provenance
from bendlab.pytorch.inspection.tensor_registry import TensorInfo
from bendlab.pytorch.inspection.tracer import ActivationTracer

_suspend_tracing = torch._C.DisableTorchFunction


class _EntryState(NamedTuple):
    """A module's first input, and the tracer's counters, when the module was called."""

    input_provenance: Provenance | None
    input_shape: tuple[int, ...]
    nonlinear_count: int
    mixing_count: int


def strip_compile_wrappers(path: str) -> str:
    """Return a module's or parameter's path without the `_orig_mod` that `torch.compile` adds."""
    return path.replace("_orig_mod.", "").removesuffix("_orig_mod").rstrip(".")


@contextmanager
def track_modules(model: Module, tracer: ActivationTracer) -> Iterator[None]:
    """Install hooks that maintain `tracer.scopes`, and remove them on exit.

    Args:
        model: The model. Every submodule gets a pre-forward hook and a forward hook.
        tracer: The tracer that the model will run under.
    """
    hooks = _ModuleHooks(tracer)
    with ExitStack() as handles:
        for path, module in model.named_modules():
            name = strip_compile_wrappers(path)
            enter_module = partial(hooks.enter_module, name, is_library_module(module))
            exit_module = partial(hooks.exit_module, name)
            pre_hook = module.register_forward_pre_hook(enter_module, with_kwargs=True)
            handles.callback(pre_hook.remove)
            handles.callback(module.register_forward_hook(exit_module, always_call=True).remove)
        yield


class _ModuleHooks:
    def __init__(self, tracer: ActivationTracer) -> None:
        self._tracer = tracer
        self._entries: list[_EntryState] = []

    def enter_module(
        self,
        name: str,
        is_library: bool,
        module: Module,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        tracer = self._tracer
        if tracer.is_suspended:
            return
        with _suspend_tracing():
            caller = tracer.scopes[-1]
            if not self._entries:
                tracer.escapes.record_inputs((args, kwargs), is_library)
            if not (is_library and caller.is_library):
                tracer.escapes.invalidate_bounds((args, kwargs))

            provenance = None
            shape: tuple[int, ...] = ()
            x = args[0] if args else None
            if isinstance(x, Tensor) and not x.is_nested:
                info = tracer.registry[x]
                if info.trace and not _is_torch_module(module):
                    # A hand-written activation is a function of the module's own input.
                    info = TensorInfo(info.provenance, candidate=info.candidate)
                    tracer.registry[x] = info
                provenance = info.provenance
                shape = x.shape
            entry = _EntryState(provenance, shape, tracer.nonlinear_count, tracer.mixing_count)
            self._entries.append(entry)
            padding = caller.padding.enter_module(module, args, kwargs)
            tracer.scopes.append(ModuleScope(name, padding, is_library))

    def exit_module(self, name: str, module: Module, args: Any, output: Any) -> None:
        tracer = self._tracer
        if not self._entries or tracer.scopes[-1].name != name:
            return  # The tracer is suspended, or an earlier hook raised before `enter_module`.
        scope = tracer.scopes.pop()
        entry = self._entries.pop()
        with _suspend_tracing():
            if not scope.is_library:
                tracer.escapes.invalidate_bounds(output)
            if entry.input_provenance is None or not isinstance(output, Tensor) or output.is_nested:
                return
            info = tracer.registry[output]
            if tracer.collector.gradients:
                tracer.collector.gradients.record_edge(info, output)
            if info.provenance is entry.input_provenance:
                return
            if info.candidate:
                self._name_candidate(name, module, entry, info)
            elif output.shape == entry.input_shape:
                self._check_untraced_module(name, module, entry, info.provenance)

    def _name_candidate(
        self, name: str, module: Module, entry: _EntryState, output: TensorInfo
    ) -> None:
        """Name the output's candidate after `module`, if the module computes nothing else."""
        candidate = output.candidate
        if candidate is None or candidate.module_name is not None:
            return
        is_builtin = type(module).__module__ == "torch.nn.modules.activation"
        inputs = (candidate.input.provenance, output.root_provenance)
        if is_builtin or entry.input_provenance in inputs:
            candidate.module_name = name
            if not candidate.is_finalized:
                self._tracer.detector.pending[candidate] = None

    def _check_untraced_module(
        self, name: str, module: Module, entry: _EntryState, output: Provenance
    ) -> None:
        """List a custom leaf module that looks element-wise and nonlinear, but has no candidate."""
        tracer = self._tracer
        if tracer.mixing_count != entry.mixing_count or module._modules or _is_torch_module(module):
            return
        had_unit_axis = entry.input_provenance and entry.input_provenance.unit_axis
        lost_provenance = had_unit_axis and output.key == 0 and output.unit_axis is None
        is_nonlinear = tracer.nonlinear_count > entry.nonlinear_count
        if (is_nonlinear or lost_provenance) and not tracer.collector.is_unanalyzed(name):
            reason = f"{type(module).__name__} may be an activation, but not of one number"
            tracer.collector.add_unanalyzed(name, reason)


def _is_torch_module(module: Module) -> bool:
    return type(module).__module__.startswith("torch.nn")
