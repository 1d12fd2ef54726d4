"""Extraction of a transformer layer's feed-forward branch from a recorded forward pass.

Model families name their submodules differently, but the branch ends in the last projection of
the layer, or of its `mlp` if it has one. Its norm is the one whose output it takes as input.
"""

from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from bendlab.engine.errors import InputError, format_value
from bendlab.engine.layers import BaseLayer, Layer, Norm
from bendlab.engine.types import Array
from bendlab.engine.validation import as_float_array
from bendlab.pytorch.huggingface.adapters import is_adapter, iterate_leaves, merge_adapters
from bendlab.pytorch.importing.ir import TracedValue
from bendlab.pytorch.importing.lowering import lower_steps
from bendlab.pytorch.importing.tracer import ModuleTracer
from bendlab.pytorch.inspection.batch_adapter import accepts_arguments
from bendlab.pytorch.state_guard import guard_evaluation

# A transformer layer has at least one projection for attention and two in its feed-forward block.
_MIN_PROJECTION_COUNT = 3


class FeedForwardBranch(NamedTuple):
    """The function `down(up(norm(states)))`, with its recorded inputs and outputs.

    Attributes:
        norm: The norm that precedes the projections, if it belongs to the branch.
        up: The projection to the hidden units, with their activation.
        down: The linear projection back to the model's width.
        states: The branch's input at each token, shape (tokens, width).
        outputs: The branch's output at each token, shape (tokens, width).
        has_skip: Whether the model computes `states + outputs`.
        machine_epsilon: The machine epsilon of the branch's least precise dtype.
    """

    norm: Norm | None
    up: Layer
    down: Layer
    states: Array
    outputs: Array
    has_skip: bool
    machine_epsilon: float


class _ModuleCall(NamedTuple):
    path: str
    module: nn.Module
    input: Tensor
    output: Tensor


class _StopForward(Exception):
    """Raised by a hook to skip the rest of a forward pass."""


def find_transformer_layers(model: nn.Module) -> dict[str, nn.Module]:
    """Return the transformer layers of `model` by path, an encoder's before a decoder's."""
    layers: dict[str, nn.Module] = {}
    for path, module in model.named_modules():
        is_nested = any(path.startswith(f"{layer_path}.") for layer_path in layers)
        if is_nested or not isinstance(module, nn.ModuleList):
            continue
        for index, layer in enumerate(module):
            projection_count = sum(_is_projection(leaf) for _, leaf in iterate_leaves(layer))
            if projection_count >= _MIN_PROJECTION_COUNT:
                layers[f"{path}.{index}"] = layer
    return layers


def find_text_layers(model: nn.Module, inputs: dict[str, Any]) -> list[str]:
    """Return the paths of the layers that process text, excluding vision and audio encoders.

    Args:
        model: A language model, which may be multimodal.
        inputs: Keyword arguments that run it on text alone.

    Returns:
        The paths of all layers in each stack that runs on `inputs`.
    """
    layers = find_transformer_layers(model)
    stack_paths = {path: path.rpartition(".")[0] for path in layers}
    idle_stacks = set(stack_paths.values())
    if len(idle_stacks) < 2:
        return list(layers)

    def record_call(stack_path: str, module: nn.Module, args: Any) -> None:
        idle_stacks.discard(stack_path)
        if not idle_stacks:
            raise _StopForward

    with guard_evaluation(model), suppress(_StopForward):  # The guard removes the hooks.
        for path, layer in layers.items():
            layer.register_forward_pre_hook(partial(record_call, stack_paths[path]))
        model(**inputs)
    return [path for path in layers if stack_paths[path] not in idle_stacks]


def extract_branch(model: nn.Module, layer_path: str, inputs: dict[str, Any]) -> FeedForwardBranch:
    """Run a model, and import the feed-forward branch of one layer.

    Args:
        model: A language model. It is run in eval mode and not modified.
        layer_path: The path of a transformer layer in `model`.
        inputs: Keyword arguments that run `model` on one sequence.

    Returns:
        The branch, with its input and output at every token.

    Raises:
        InputError: If the layer is a mixture of experts, has activation sparsity, does not run on
            `inputs`, computes non-finite values, or has no supported feed-forward block.
    """
    layer = model.get_submodule(layer_path)
    if any("expert" in path.lower() for path, _ in layer.named_modules()):
        raise InputError(
            f"{layer_path} is a mixture of experts, so its tokens do not all use the same block."
        )

    if getattr(getattr(layer, "mlp", None), "activation_sparsity", 0):
        raise InputError(
            f"{layer_path} has activation sparsity: a unit's threshold depends on all other units, "
            "so its activation is not element-wise. Choose a later layer, or use bl.inspect."
        )

    with guard_evaluation(model):
        calls, layer_output = _record_calls(model, layer_path, inputs)
        mlp_calls = _find_mlp_calls(calls, layer_path)
        mlp_input = mlp_calls[0].input
        mlp_output = mlp_calls[-1].output
        norm_calls = [call for call in calls if "norm" in type(call.module).__name__.lower()]
        # The residual sum, if there is one, is the layer's output or the input of a norm.
        candidate_sums = [layer_output, *(call.input for call in norm_calls)]

        def is_skip_input(tensor: Tensor) -> bool:
            residual_sum = tensor + mlp_output.view_as(tensor)
            return any(_has_same_values(candidate, residual_sum) for candidate in candidate_sums)

        # A norm whose output also feeds the skip belongs to the previous sublayer, as in BERT.
        norm_call = None if is_skip_input(mlp_input) else _find_producer(norm_calls, mlp_input)
        states = mlp_input if norm_call is None else norm_call.input
        has_skip = is_skip_input(states)
        mlp = _get_mlp(layer, mlp_calls)
        merge_adapters(mlp, mlp_input)

        def run_branch(hidden: Tensor) -> Any:
            return mlp(hidden if norm_call is None else norm_call.module(hidden))

        width = states.shape[-1]
        first_token = states.reshape(1, -1, width)[:, :1]
        tracer = ModuleTracer(layer)
        output_value = tracer.trace_call(run_branch, first_token, TracedValue(width))

    state_rows = _as_token_rows(states, width, layer_path)
    output_rows = _as_token_rows(mlp_output, width, layer_path)
    norm, up, down = _unpack_layers(lower_steps(output_value.steps, width), layer_path)
    return FeedForwardBranch(
        norm=norm,
        up=up,
        down=down,
        states=state_rows,
        outputs=output_rows,
        has_skip=has_skip,
        machine_epsilon=tracer.machine_epsilon,
    )


def _record_calls(
    model: nn.Module, layer_path: str, inputs: dict[str, Any]
) -> tuple[list[_ModuleCall], Tensor]:
    """Return the calls of the layer's leaf modules, in order, and the layer's output."""
    layer = model.get_submodule(layer_path)
    leaf_paths = {module: path for path, module in iterate_leaves(layer)}
    calls: list[_ModuleCall] = []
    input_stack: list[Tensor | None] = []
    layer_output: Tensor | None = None

    def record_input(module: nn.Module, args: Any) -> None:
        input_stack.append(args[0].clone() if args and isinstance(args[0], Tensor) else None)

    def record_output(module: nn.Module, args: Any, output: Any) -> None:
        module_input = input_stack.pop()
        if module_input is not None and isinstance(output, Tensor):
            calls.append(_ModuleCall(leaf_paths[module], module, module_input, output.clone()))

    def record_layer_output(module: nn.Module, args: Any, output: Any) -> None:
        nonlocal layer_output
        layer_output = output if isinstance(output, Tensor) else output[0]
        raise _StopForward

    with ExitStack() as hooks, suppress(_StopForward):
        for module in leaf_paths:
            hooks.enter_context(module.register_forward_pre_hook(record_input))
            hooks.enter_context(module.register_forward_hook(record_output))
        hooks.enter_context(layer.register_forward_hook(record_layer_output))
        model(**inputs)
    if layer_output is None:
        raise InputError(f"{layer_path} does not run when the model's input is text alone.")
    return calls, layer_output


def _find_mlp_calls(calls: list[_ModuleCall], layer_path: str) -> list[_ModuleCall]:
    """Return the calls from the second-to-last projection through the last one."""
    # Gemma 3n has further projections after its block.
    own_calls = [call for call in calls if call.path.startswith("mlp.")]
    if sum(_is_projection(call.module) for call in own_calls) >= 2:
        calls = own_calls
    projection_indices = [index for index, call in enumerate(calls) if _is_projection(call.module)]
    if len(projection_indices) >= 2:
        mlp_calls = calls[projection_indices[-2] : projection_indices[-1] + 1]
        if mlp_calls[-1].output.shape[-1] == mlp_calls[0].input.shape[-1]:
            return mlp_calls
    raise InputError(f"Found no feed-forward block at the end of {layer_path}.")


def _find_producer(calls: list[_ModuleCall], tensor: Tensor) -> _ModuleCall | None:
    """Return the last of `calls` whose output equals `tensor`."""
    return next((call for call in reversed(calls) if _has_same_values(call.output, tensor)), None)


def _get_mlp(layer: nn.Module, mlp_calls: list[_ModuleCall]) -> nn.Module:
    """Return a module that maps the input of `mlp_calls` to their output."""
    parent_path = mlp_calls[-1].path.rpartition(".")[0]
    if parent_path and mlp_calls[0].path.startswith(f"{parent_path}."):
        parent = layer.get_submodule(parent_path)
        # A second required argument is a residual that it adds.
        if accepts_arguments(parent, 1):
            return parent
    return nn.Sequential(*(call.module for call in mlp_calls))


def _as_token_rows(tensor: Tensor, width: int, layer_path: str) -> Array:
    rows = as_float_array(tensor, "the model's activations").reshape(-1, width)
    if not np.isfinite(rows).all():
        raise InputError(f"The model's values are not finite at {layer_path}.")
    return rows


def _unpack_layers(layers: list[BaseLayer], layer_path: str) -> tuple[Norm | None, Layer, Layer]:
    match layers:
        case [Norm() as norm, Layer() as up, Layer(activation="linear", gate=None) as down]:
            return norm, up, down
        case [Layer() as up, Layer(activation="linear", gate=None) as down]:
            return None, up, down
    raise InputError(
        f"Expected {layer_path} to end in a norm, an activation between two projections and a "
        f"skip connection, got {format_value(layers, 200)}."
    )


def _is_projection(module: nn.Module) -> bool:
    if is_adapter(module):
        return _is_projection(module.get_submodule("base_layer"))
    return isinstance(module, nn.Linear) or type(module).__name__ == "Conv1D"


def _has_same_values(first: Tensor, second: Tensor) -> bool:
    if first.numel() != second.numel():
        return False
    return torch.equal(first.flatten(), second.flatten().to(first.dtype))
