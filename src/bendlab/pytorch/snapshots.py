"""Snapshots of the Python state that is reachable from a model."""

import operator
import random
import sys
from collections import deque
from collections.abc import Iterable
from contextlib import ExitStack
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module

_MAX_ARRAY_BYTES = 1 << 24
"""A larger NumPy array is assumed to be read-only data, and is not copied."""
_SCALAR_TYPES = frozenset({type(None), bool, int, float, str, bytes})
_TENSOR_HOOK_TABLES = ("_backward_hooks", "_post_accumulate_grad_hooks")


def snapshot_state(exit_stack: ExitStack, model: Module) -> list[Tensor]:
    """Register callbacks that restore every object that `model` owns.

    A forward pass can install a hook or fill a cache, and record that in a flag. Restoring only
    one of the two corrupts the model, so the traversal follows containers and helper objects to
    any depth.

    Args:
        exit_stack: Receives the callbacks, which run when it exits.
        model: The root of the traversal.

    Returns:
        The reachable tensors. Their values are not copied here.
    """
    model_packages = {get_package(type(module)) for module in model.modules()} - {"torch"}
    global_hook_tables = [
        table
        for name, table in vars(torch.nn.modules.module).items()
        if name.startswith("_global_") and isinstance(table, dict)
    ]
    pending: list[Any] = [model, *global_hook_tables]
    visited: dict[int, Any] = {}
    while pending:
        value = pending.pop()
        if type(value) not in _SCALAR_TYPES and id(value) not in visited:
            visited[id(value)] = value
            pending += _snapshot_value(exit_stack, value, model_packages)
    return [value for value in visited.values() if isinstance(value, Tensor)]


def get_package(definition: object) -> str:
    """Return the top-level package that defines a class, a function or an object's class."""
    return str(getattr(definition, "__module__", "")).partition(".")[0]


def _snapshot_value(exit_stack: ExitStack, value: Any, model_packages: set[str]) -> Iterable[Any]:
    """Register the restoration of one object, and return the objects that it refers to."""
    match value:
        case Tensor():
            return _snapshot_tensor(exit_stack, value)
        case Module():
            exit_stack.callback(_restore_attribute, value, "__class__", type(value))
            return [vars(value)]
        case dict():
            exit_stack.callback(_restore_dict, value, dict(value))
            return value.values()
        case list() | set() | deque():
            exit_stack.callback(_restore_collection, value, list(value))
            return value
        case tuple():
            return value
        case np.ndarray() if value.flags.writeable and value.nbytes <= _MAX_ARRAY_BYTES:
            exit_stack.callback(_restore_array, value, value.copy())
        case torch.Generator():
            exit_stack.callback(value.set_state, value.get_state())
        case np.random.RandomState():
            exit_stack.callback(value.set_state, value.get_state(legacy=False))
        case np.random.Generator():
            exit_stack.callback(setattr, value.bit_generator, "state", value.bit_generator.state)
        case random.Random() if not isinstance(value, random.SystemRandom):
            exit_stack.callback(value.setstate, value.getstate())
        case _ if _is_helper_object(value, model_packages):
            return [vars(value)]
    return ()


def _is_helper_object(value: object, model_packages: set[str]) -> bool:
    """Whether `value` is model state, such as a config or a cache.

    Objects of other libraries, such as loggers and data loaders, can be shared with threads or
    processes, so a rollback would break them. A callable, such as a hook, keeps what it recorded.
    """
    if isinstance(value, SimpleNamespace):
        return True
    if callable(value) or isinstance(value, torch.utils.data.Dataset):
        return False
    package = get_package(type(value))
    if package in sys.stdlib_module_names or not hasattr(value, "__dict__"):
        return False
    source_path = getattr(sys.modules.get(package), "__file__", None) or ""
    is_installed = "site-packages" in source_path or "dist-packages" in source_path
    return package in model_packages or not is_installed


def _snapshot_tensor(exit_stack: ExitStack, tensor: Tensor) -> list[Any]:
    tables = [getattr(tensor, name) for name in _TENSOR_HOOK_TABLES]
    for name, table in zip(_TENSOR_HOOK_TABLES, tables, strict=True):
        if table is None:
            exit_stack.callback(_clear_tensor_hooks, tensor, name)
    if tensor.is_leaf:
        exit_stack.callback(_restore_attribute, tensor, "grad", tensor.grad)
    if tensor.is_leaf and tensor._base is None:
        exit_stack.callback(_restore_attribute, tensor, "requires_grad", tensor.requires_grad)
        if not tensor.requires_grad:
            exit_stack.callback(detach_from_graph, tensor)
    if isinstance(tensor, torch.nn.Parameter) or type(tensor) is Tensor:
        exit_stack.callback(setattr, tensor, "data", tensor.data)
    return [*tables, vars(tensor)]


def detach_from_graph(tensor: Tensor) -> None:
    """Remove a former leaf from the graph that an in-place write added it to."""
    if tensor.grad_fn is not None:
        tensor.detach_()


def _clear_tensor_hooks(tensor: Tensor, name: str) -> None:
    table = getattr(tensor, name)
    if table:
        table.clear()


# The functions below write only after a change, since some container subclasses are immutable.


def _restore_attribute(owner: object, name: str, saved: object) -> None:
    if getattr(owner, name) is not saved:
        setattr(owner, name, saved)


def _restore_dict(table: dict[Any, Any], saved: dict[Any, Any]) -> None:
    if not _are_identical([*table, *table.values()], [*saved, *saved.values()]):
        table.clear()
        for key, value in saved.items():
            table[key] = value


def _restore_collection(collection: list[Any] | set[Any] | deque[Any], saved: list[Any]) -> None:
    if not _are_identical(list(collection), saved):
        collection.clear()
        if isinstance(collection, set):
            collection.update(saved)
        else:
            collection.extend(saved)


def _restore_array(array: np.ndarray, saved: np.ndarray) -> None:
    if array.tobytes() != saved.tobytes():
        np.copyto(array, saved)


def _are_identical(first: list[Any], second: list[Any]) -> bool:
    return len(first) == len(second) and all(map(operator.is_, first, second, strict=True))
