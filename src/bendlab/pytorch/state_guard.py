"""Context managers that run a model in eval mode, and restore its state on exit."""

import inspect
import random
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, override

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module
from torch.utils._python_dispatch import TorchDispatchMode

from bendlab.engine.errors import InputError
from bendlab.pytorch.snapshots import detach_from_graph, snapshot_state

type WriteHook = Callable[[Tensor], None]
"""A function to call with a tensor that is about to be written."""

_SHARDED_CLASSES = frozenset({"FSDPModule", "FullyShardedDataParallel", "DTensor"})
"""Matched by name, since importing them is slow and some builds of PyTorch lack them."""


class EagerDispatchMode(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """A dispatch mode for guarded models, which always run eagerly."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Keep PyTorch from importing its compiler."""
        return False


class _WriteGuard(EagerDispatchMode):
    """Calls `before_write` with every tensor that an operator is about to write."""

    def __init__(self, before_write: WriteHook) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._before_write = before_write

    @override
    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        for index, argument in enumerate(func._schema.arguments):
            if argument.alias_info and argument.alias_info.is_write:
                value = args[index] if index < len(args) else kwargs.get(argument.name)
                for tensor in _iterate_tensors(value):
                    self._before_write(tensor)
        return func(*args, **kwargs)


def get_storage_id(tensor: Tensor) -> int:
    """Return the address of the storage of `tensor`, or 0 if it has no storage."""
    try:
        return tensor.untyped_storage().data_ptr() if torch._C._has_storage(tensor) else 0
    except RuntimeError, NotImplementedError:
        return 0


@contextmanager
def guard_model(model: Module, batches: object = None) -> Iterator[WriteHook]:
    """Put a model in eval mode, and restore its state and the random state on exit.

    Args:
        model: The model.
        batches: The data. If it is a data loader, the state of its generators is restored too.

    Yields:
        A hook to call before any tensor is written. It saves the model's tensors in that storage.

    Raises:
        InputError: If `model` is sharded, or has lazy or meta tensors.
    """
    tensors = [*model.parameters(), *model.buffers()]
    require_unsharded([*model.modules(), *tensors])
    if any(torch.nn.parameter.is_lazy(tensor) for tensor in tensors):
        raise InputError("The model has lazy layers with no weights yet. Run it once first.")
    if any(tensor.is_meta for tensor in tensors):
        raise InputError(
            "The model has weights on the meta device, which hold no values. If a device_map "
            "offloaded them, load it with a device_map that names only devices with enough memory."
        )
    with torch.inference_mode(False), ExitStack() as exit_stack:
        _snapshot_random_state(exit_stack, {tensor.device for tensor in tensors}, batches)
        if "torch._dynamo" in sys.modules:  # A compiled model would hide its operations.
            exit_stack.enter_context(torch.compiler.set_stance("force_eager"))
        # Autocast caches each weight's cast with the grad mode and values of its first use.
        torch.clear_autocast_cache()
        exit_stack.callback(torch.clear_autocast_cache)
        before_write = _snapshot_on_write(exit_stack, snapshot_state(exit_stack, model))
        _replace_buffers(model)
        for parameter in model.parameters():
            parameter.grad = None  # A `backward` inside `forward` would accumulate in place.
        if any(module.training for module in model.modules()):
            was_training = model.training
            _set_training_mode(model, False, before_write)
            if was_training:  # An overridden `train` may also switch state outside the model.
                exit_stack.callback(_set_training_mode, model, True, before_write)
        yield before_write


@contextmanager
def guard_replay(model: Module) -> Iterator[None]:
    """Run `model` eagerly in its current mode, and restore its state and the random state on exit.

    Unlike `guard_model`, this can be entered between a forward pass and its backward pass.
    """
    with ExitStack() as exit_stack:
        _snapshot_random_state(exit_stack, {tensor.device for tensor in model.parameters()}, None)
        if "torch._dynamo" in sys.modules:
            exit_stack.enter_context(torch.compiler.set_stance("force_eager"))
        snapshot_state(exit_stack, model)
        _replace_buffers(model)
        yield


@contextmanager
def guard_batch(batch: object) -> Iterator[WriteHook]:
    """Restore the tensors of a batch on exit.

    Args:
        batch: A tensor, or nested mappings, lists and tuples that contain tensors.

    Yields:
        A hook to call before any tensor is written. It saves the batch's tensors in that storage.
    """
    tensors = [tensor for tensor in _iterate_tensors(batch) if get_storage_id(tensor)]
    with ExitStack() as exit_stack:
        for tensor in tensors:
            if not tensor.requires_grad:
                base = tensor if tensor._base is None else tensor._base
                exit_stack.callback(detach_from_graph, base)
        yield _snapshot_on_write(exit_stack, tensors)


@contextmanager
def guard_evaluation(model: Module) -> Iterator[None]:
    """Run a model in eval mode without gradients or autocast, and restore its state on exit.

    Args:
        model: The model.

    Raises:
        InputError: If `model` is sharded, or has lazy or meta tensors.
    """
    with (
        guard_model(model) as before_write,
        torch.no_grad(),
        torch._C._DisableAutocast(),
        _WriteGuard(before_write),
    ):
        yield


def _snapshot_on_write(exit_stack: ExitStack, tensors: Iterable[Tensor]) -> WriteHook:
    """Return a hook that copies each of `tensors` just before the first write to its storage."""
    unwritten_by_storage: dict[int, list[Tensor]] = {}
    for tensor in tensors:
        unwritten_by_storage.setdefault(get_storage_id(tensor), []).append(tensor.data)
    # Entered now, so that it also covers writes by the callbacks that are registered later.
    restorations = exit_stack.enter_context(ExitStack())

    def before_write(target: Tensor) -> None:
        for data in unwritten_by_storage.pop(get_storage_id(target), ()):
            restorations.callback(data.copy_, data.clone())

    return before_write


def _iterate_tensors(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Mapping):
        yield from _iterate_tensors(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _iterate_tensors(item)


def require_unsharded(components: Iterable[Module | Tensor]) -> None:
    """Refuse a sharded model, whose state is shared with other ranks and cannot be restored."""
    for cls in {type(component) for component in components}:
        if any(base.__name__ in _SHARDED_CLASSES for base in cls.__mro__):
            raise InputError(
                f"Expected an unsharded model, but it holds a {cls.__name__} (FSDP or tensor "
                "parallelism). Load its full state dict into an unsharded copy, and pass the copy."
            )


def _replace_buffers(model: Module) -> None:
    """Give the model copies of its buffers, since batch norm writes them without declaring it."""
    copies = {id(buffer): buffer.detach().clone() for buffer in model.buffers()}
    for module in model.modules():
        for name, buffer in module._buffers.items():
            module._buffers[name] = copies.get(id(buffer), buffer)


def _set_training_mode(model: Module, mode: bool, before_write: WriteHook) -> None:
    """Switch modes as the user would, so that overrides of `train` and `eval` run."""
    for module in model.modules():
        if not _is_mode_switch(module.train):
            vars(module)["train"] = partial(Module.train, module)
    with torch.no_grad(), _WriteGuard(before_write):
        try:
            if mode:
                model.train(True)
            elif inspect.signature(model.eval).parameters:  # It is an evaluation loop.
                model.train(False)
            else:
                model.eval()
        except NotImplementedError:  # The modules of `torch.export` refuse both calls.
            for module in model.modules():
                module.training = mode


def _is_mode_switch(train: Callable[..., Any]) -> bool:
    """Distinguish an override of `Module.train` from a training loop with the same name."""
    if getattr(train, "__func__", None) is Module.train:
        return True
    parameter = next(iter(inspect.signature(train).parameters.values()), None)
    if parameter is None:
        return False
    return (
        parameter.name == "mode"
        or isinstance(parameter.default, bool)
        or parameter.annotation in (bool, "bool")
        or parameter.kind is parameter.VAR_POSITIONAL
    )


def _snapshot_random_state(
    exit_stack: ExitStack, devices: set[torch.device], batches: object
) -> None:
    exit_stack.callback(random.setstate, random.getstate())
    exit_stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
    exit_stack.callback(torch.set_rng_state, torch.get_rng_state())
    for device in devices:
        backend: Any = getattr(torch, device.type, None)
        if hasattr(backend, "get_rng_state"):  # The CPU's state is saved above.
            exit_stack.callback(backend.set_rng_state, backend.get_rng_state(device), device)
    for owner in (batches, getattr(batches, "sampler", None)):
        generator = getattr(owner, "generator", None)
        if isinstance(generator, torch.Generator):
            exit_stack.callback(generator.set_state, generator.get_state())
