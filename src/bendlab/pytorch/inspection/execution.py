"""Sets up autograd and checkpointing, so that each forward pass runs once and can be traced."""

from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.utils import checkpoint
from torch.utils.hooks import RemovableHandle

from bendlab.engine.errors import InputError

_STATIC_QUANTIZATION_PACKAGES = (
    "torch.ao.nn.quantized.modules.",
    "torch.ao.nn.intrinsic.quantized.modules.",
)
_MISSING_GRAPH_MESSAGE = "does not require grad"


@contextmanager
def prepare_execution(model: Module, with_gradients: bool) -> Iterator[None]:
    """Enable autograd and bypass gradient checkpoints, and undo both on exit.

    Grad mode stays on, because a forward pass may differentiate its own output, as a
    physics-informed network does. Without a backward pass the parameters are frozen, so a graph is
    recorded only where the model asks for one.

    Args:
        model: The model that will run.
        with_gradients: Whether a backward pass will follow each forward pass.

    Raises:
        InputError: If `model` is statically quantized, or differentiates with respect to its
            parameters while `with_gradients` is false.
    """
    _require_float_activations(model)
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    # Autograd cannot save weights that were created in inference mode.
    is_differentiable = not any(parameter.is_inference() for parameter in model.parameters())
    with ExitStack() as exit_stack, torch.set_grad_enabled(with_gradients or is_differentiable):
        _bypass_checkpoints(exit_stack, is_trainable=with_gradients and bool(trainable))
        if not with_gradients:
            _ignore_idle_hooks(exit_stack)
            for parameter in trainable:
                if parameter.is_leaf and not parameter.is_inference():
                    parameter.requires_grad = False
                    exit_stack.callback(_unfreeze_parameter, parameter)
        try:
            yield
        except RuntimeError as error:
            if with_gradients or not trainable or _MISSING_GRAPH_MESSAGE not in str(error):
                raise
            raise InputError(
                "The model's forward pass differentiates with respect to its parameters, which "
                "are frozen when there is no loss. Pass a loss, such as loss=torch.sum."
            ) from error


def _unfreeze_parameter(parameter: Tensor) -> None:
    parameter.detach_().requires_grad_()  # An in-place write may have added it to a graph.


def _ignore_idle_hooks(exit_stack: ExitStack) -> None:
    """Let `forward` ask for the gradient of a tensor that has none, as Grad-CAM models do."""

    def replace_method(name: str) -> None:
        original = getattr(Tensor, name)

        def call_if_differentiable(tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
            if tensor.requires_grad:
                return original(tensor, *args, **kwargs)
            return RemovableHandle(OrderedDict())

        _replace_attribute(exit_stack, Tensor, name, call_if_differentiable)

    for name in ("register_hook", "register_post_accumulate_grad_hook", "retain_grad"):
        replace_method(name)


def _replace_attribute(exit_stack: ExitStack, owner: object, name: str, value: object) -> None:
    if name in vars(owner):
        exit_stack.callback(setattr, owner, name, vars(owner)[name])
    else:  # The original is inherited.
        exit_stack.callback(delattr, owner, name)
    setattr(owner, name, value)


def _require_float_activations(model: Module) -> None:
    """Refuse static quantization. Dynamic quantization keeps its activations in floating point."""
    for path, module in model.named_modules():
        cls = type(module)
        if cls.__module__.startswith(_STATIC_QUANTIZATION_PACKAGES) and hasattr(module, "scale"):
            raise InputError(
                f"Expected floating-point activations, but {path or 'the model'} ({cls.__name__}) "
                "is statically quantized: its integers have no gradient, and its kernel may hide "
                "an activation. Inspect the model from before its conversion."
            )


def _bypass_checkpoints(exit_stack: ExitStack, is_trainable: bool) -> None:
    """Make `checkpoint` a plain call.

    A reentrant checkpoint records no graph for the sites inside it, and the other kind fails if
    its recomputation saves other tensors than the traced pass did. Models bind `checkpoint` itself
    at import, so the two implementations that it looks up are replaced instead.
    """
    run_segment = partial(_run_reentrant_segment, is_trainable)
    _replace_attribute(exit_stack, checkpoint.CheckpointFunction, "apply", run_segment)
    generator_name = "_checkpoint_without_reentrant_generator_impl"
    _replace_attribute(exit_stack, checkpoint, generator_name, _skip_recomputation)


def _run_reentrant_segment(
    is_trainable: bool, function: Callable[..., Any], preserve_rng_state: bool, *args: Any
) -> Any:
    # In training, a reentrant checkpoint gives its parameters no gradient unless one of its inputs
    # requires one. That is a fault of the model, so it is reproduced.
    has_graph = any(isinstance(value, Tensor) and value.requires_grad for value in args)
    with torch.set_grad_enabled(torch.is_grad_enabled() and (has_graph or not is_trainable)):
        return function(*args)


def _skip_recomputation(*args: Any, **kwargs: Any) -> Iterator[None]:
    yield
