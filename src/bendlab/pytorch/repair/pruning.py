"""Builds a smaller copy of a model, without its silent units."""

import copy
from typing import Any, override

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from bendlab.engine.errors import InputError
from bendlab.engine.types import Mask
from bendlab.lab.formatting.numbers import format_percent
from bendlab.pytorch.inspection.padding import MaskPolarity
from bendlab.pytorch.inspection.tensor_registry import list_tensors
from bendlab.pytorch.repair.runner import BatchCall, ModelRunner, guard_pass, unwrap_model
from bendlab.pytorch.repair.selection import Selection, fold_constants, select_units
from bendlab.pytorch.repair.summary import RepairSummary, format_count
from bendlab.pytorch.repair.unit_graph import UnitGraph
from bendlab.pytorch.repair.weights import get_weights


def prune_units[ModelType: nn.Module](
    model: ModelType,
    batches: Any,
    *,
    call: BatchCall | None = None,
    mask_polarity: MaskPolarity | None = None,
    verbose: bool = True,
) -> ModelType:
    """Return a copy of a model without the units that are silent on the data.

    A constant output is folded into the biases of the layers that read it. The copy's outputs are
    checked against the original's on every batch, in eval mode. On other data they can differ.

    Args:
        model: Any module. It is unchanged.
        batches: The data, in any form that `inspect` accepts. It is held in memory.
        call: `call(model, batch)` runs one batch, and returns the output.
        mask_polarity: As for `inspect`.
        verbose: Whether to print what was saved, and which units were skipped.

    Returns:
        The copy, without any wrapper of `torch.compile` or of data parallelism.

    Raises:
        InputError: If an argument is invalid, the outputs hold NaN, or `model` cannot be copied.
    """
    original = unwrap_model(model, is_in_place=False)
    runner = ModelRunner(original, batches, call)
    reference = runner.compute_reference()
    pruned: Any = _copy_model(original)
    _require_independent_copy(runner, pruned)
    selection = select_units(runner, mask_polarity)
    _exclude_unremovable_units(selection)
    runs_in_training = _find_training_error(runner, original) is None
    output_change = 0.0

    def try_pruning(is_selected: Mask) -> str | None:
        nonlocal pruned, output_change
        candidate = _copy_model(original)
        _remove_units(candidate, selection.graph, is_selected)
        try:
            change = runner.measure_output_change(candidate, reference)
        except Exception as error:  # A model can reject a new width with any type of exception.
            return _describe_error(error)
        if change > runner.get_rounding_tolerance():
            return f"the pruned copy's outputs differ from the original's, by {change:.2g} relative"
        reason = _find_training_error(runner, candidate) if runs_in_training else None
        if reason is None:
            pruned = candidate
            output_change = change
        return reason

    selection.exclude_failures(try_pruning)
    if verbose:
        title = _build_title(original, pruned, int(selection.build_mask().sum()))
        print(RepairSummary(title, [], selection.get_indices(), selection.skipped, output_change))
    result: ModelType = pruned
    return result


def _exclude_unremovable_units(selection: Selection) -> None:
    graph = selection.graph
    for layer in graph.layers:
        if layer.kind == "mixing_norm" and layer.weight is not None:
            reason = f"the norm of {layer.weight} computes statistics across the units"
            selection.exclude_units(graph.slots[layer.weight, 0].ids, reason)
    for slot in graph.slots.values():
        if selection.build_mask()[slot.ids].all():
            selection.exclude_units(slot.ids[:1], "a layer needs at least one unit")


def _copy_model(model: nn.Module) -> nn.Module:
    # `deepcopy` rejects a tensor with a graph, such as an output that a module has stored.
    detached: dict[int, Any] = {
        id(tensor): tensor.detach().clone()
        for module in model.modules()
        for tensor in list_tensors(tuple(vars(module).values()))
        if not tensor.is_leaf
    }
    try:
        with torch.inference_mode(False):
            return copy.deepcopy(model, detached)
    except (TypeError, RuntimeError, copy.Error) as error:
        raise InputError(f"Expected a model that copy.deepcopy can copy, got: {error}") from error


class _OriginalWeightGuard(TorchFunctionMode):
    """Raises if an operation reads a parameter of `original`."""

    def __init__(self, original: nn.Module) -> None:
        super().__init__()
        self._names = {id(parameter): name for name, parameter in original.named_parameters()}

    @override
    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        for tensor in list_tensors((*args, *kwargs.values())):
            if id(tensor) in self._names:
                raise InputError(
                    f"A copy of the model still uses the original's {self._names[id(tensor)]}, "
                    "through a closure or a global variable. Reach layers through `self` in "
                    "`forward`, and through the `model` argument in `call`."
                )
        return func(*args, **kwargs)


def _require_independent_copy(runner: ModelRunner, model_copy: nn.Module) -> None:
    """A copy that calls the original's layers would pass every check, and not be smaller."""
    with guard_pass(model_copy), _OriginalWeightGuard(runner.model):
        runner.bind_batch(model_copy, runner.batches[0])()


def _find_training_error(runner: ModelRunner, model: nn.Module) -> str | None:
    with guard_pass(model, is_training=True):
        try:
            runner.bind_batch(model, runner.batches[0])()
        except Exception as error:
            return _describe_error(error)
    return None


def _describe_error(error: Exception) -> str:
    message = str(error).partition("\n")[0]
    return f"the model does not run at a smaller width ({type(error).__name__}: {message})"


def _remove_units(model: nn.Module, graph: UnitGraph, is_selected: Mask) -> None:
    weights = get_weights(model)
    resized_ids = set()
    with torch.inference_mode(False), torch.no_grad():
        fold_constants(graph, weights, is_selected)
        for slot in graph.slots.values():
            if is_selected[slot.ids].any():
                weight = weights[slot.name]
                indices = torch.from_numpy(np.flatnonzero(~is_selected[slot.ids]))
                # Assigning `data` keeps the object, and so every tie to it.
                weight.grad = None
                weight.data = weight.index_select(slot.axis, indices.to(weight.device))
                resized_ids.add(id(weight))
    for module in model.modules():
        tensors = [*module.parameters(recurse=False), *module.buffers(recurse=False)]
        resized = [tensor for tensor in tensors if id(tensor) in resized_ids]
        if resized:
            _update_sizes(module, resized[0])


def _update_sizes(module: Any, resized: Tensor) -> None:
    """Set the size attributes of a standard module from its weights."""
    if isinstance(module, nn.Linear):
        module.out_features, module.in_features = module.weight.shape
    elif isinstance(module, nn.modules.conv._ConvNd):
        if module.transposed:
            module.in_channels, module.out_channels = module.weight.shape[:2]
        else:
            if module.groups > 1:  # Only a depthwise convolution is pruned.
                module.groups = len(module.weight)
            module.out_channels = len(module.weight)
            module.in_channels = module.weight.shape[1] * module.groups
    elif isinstance(module, nn.modules.batchnorm._NormBase):
        module.num_features = len(resized)
    elif isinstance(module, nn.GroupNorm):  # Only one with a group for each channel is pruned.
        module.num_channels = len(resized)
        module.num_groups = len(resized)
    elif isinstance(module, nn.PReLU):
        module.num_parameters = len(resized)
    elif type(module).__name__ == "Conv1D" and hasattr(module, "nf"):  # From Transformers.
        module.nx, module.nf = module.weight.shape


def _build_title(original: nn.Module, pruned: nn.Module, unit_count: int) -> str:
    if not unit_count:
        return "Removed no units. The copy equals the original."
    before = sum(parameter.numel() for parameter in original.parameters())
    after = sum(parameter.numel() for parameter in pruned.parameters())
    saving = f", {format_percent(1 - after / before)} fewer" if before else ""
    return (
        f"Removed {format_count(unit_count, 'unit')}: {before:,} parameters became {after:,}"
        f"{saving}.\nSilent on this data does not mean dead: on other data a removed unit may "
        "fire, and the copy's outputs then differ."
    )
