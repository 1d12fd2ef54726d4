"""Finds the calls at which a training pass enters a model, outside any compiled code."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import torch
from torch.nn import DataParallel, Module
from torch.nn.parallel import DistributedDataParallel

type EntryHook = Callable[[Module, tuple[Any, ...], dict[str, Any]], None]
type ExitHook = Callable[[Module, Any, Any], None]


def unwrap_module(module: Module) -> Module:
    """Return `module` without the wrappers of data parallelism and `torch.compile`."""
    if isinstance(module, DataParallel | DistributedDataParallel):
        return unwrap_module(module.module)
    inner = module._modules.get("_orig_mod")
    return module if inner is None else unwrap_module(inner)


class EntryPoints:
    """The modules whose outermost call starts a pass. A loop may call a submodule directly.

    Args:
        model: The model, with any wrappers.

    Attributes:
        is_compiled: Whether any part of the model is compiled.
    """

    def __init__(self, model: Module) -> None:
        roots = [model, *_find_compile_wrappers(model)]
        compiled = [module for root in roots for module in root.modules() if _is_compiled(module)]
        self.is_compiled = bool(compiled)
        hidden = {inner for module in compiled for inner in module.modules() if inner is not module}
        modules = dict.fromkeys(module for root in roots for module in _iterate_entries(root))
        self._modules = [module for module in modules if module not in hidden] or [model]

    def restrict_to(self, module: Module) -> None:
        """Hook only `module` from now on, since the loop has trained the whole model through it."""
        self._modules = [module]

    def install_hooks(self, handles: ExitStack, on_entry: EntryHook, on_exit: ExitHook) -> None:
        """Call `on_entry` before each call of an entry point, until `handles` closes.

        Args:
            handles: Removes the hooks when it closes.
            on_entry: A forward pre-hook.
            on_exit: Called after a module that was compiled in place, whose hooks would be traced.
        """
        for module in self._modules:
            if module._compiled_call_impl is None:
                handles.callback(
                    module.register_forward_pre_hook(on_entry, with_kwargs=True).remove
                )
            else:
                _wrap_compiled_call(handles, module, on_entry, on_exit)


def _wrap_compiled_call(
    handles: ExitStack, module: Module, on_entry: EntryHook, on_exit: ExitHook
) -> None:
    compiled_call: Any = module._compiled_call_impl

    def call_module(*args: Any, **kwargs: Any) -> Any:
        on_entry(module, args, kwargs)
        output = compiled_call(*args, **kwargs)
        on_exit(module, args, output)
        return output

    handles.callback(setattr, module, "_compiled_call_impl", compiled_call)
    module._compiled_call_impl = call_module


def _is_compiled(module: Module) -> bool:
    return "_orig_mod" in module._modules or module._compiled_call_impl is not None


def _iterate_entries(module: Module) -> Iterator[Module]:
    if not isinstance(module, DataParallel | DistributedDataParallel):
        yield module
    for child in module.children():
        # A hook anywhere in this layer would change the kernel of a validation pass.
        if not isinstance(child, torch.nn.TransformerEncoderLayer):
            yield from _iterate_entries(child)


def _find_compile_wrappers(model: Module) -> list[Module]:
    """Return the results of `torch.compile` that hold `model`, which has no reference to them."""
    eval_frame = sys.modules.get("torch._dynamo.eval_frame")
    if eval_frame is None or not any(eval_frame.cached_backends.values()):
        return []
    wrapper_class = eval_frame.OptimizedModule
    wrappers = [item for item in gc.get_objects() if issubclass(type(item), wrapper_class)]
    return [
        wrapper
        for wrapper in wrappers
        if wrapper is not model and any(module is model for module in wrapper.modules())
    ]
