"""Gives silent and dormant units new weights, without changing the model's outputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module
from torch.optim import Optimizer

from bendlab.engine.types import Mask
from bendlab.engine.validation import as_number
from bendlab.pytorch.inspection.batch_norms import has_initial_statistics
from bendlab.pytorch.inspection.padding import MaskPolarity
from bendlab.pytorch.repair.calibration import (
    MIN_RELATIVE_DEVIATION,
    calibrate_running_statistics,
    measure_layer,
)
from bendlab.pytorch.repair.layer_calls import Layer
from bendlab.pytorch.repair.optimizer_state import list_optimizers, reset_state
from bendlab.pytorch.repair.runner import BatchCall, ModelRunner, unwrap_model
from bendlab.pytorch.repair.selection import Selection, fold_constants, select_units
from bendlab.pytorch.repair.summary import RepairSummary, format_count
from bendlab.pytorch.repair.unit_graph import Slot, UnitGraph
from bendlab.pytorch.repair.weights import (
    WeightBackup,
    align_vector,
    draw_orthogonal,
    edit_weights,
    get_weights,
    is_frozen,
)

_DORMANT_TOLERANCE = 0.01
_FILL_VALUES = {"outgoing": 0.0, "shift": 0.0, "gain": 1.0}


def reinitialize_units(
    model: Module,
    batches: Any,
    *,
    optimizer: Optimizer | Sequence[Optimizer] | None = None,
    dormancy_threshold: float = 0.0,
    tolerance: float | None = None,
    call: BatchCall | None = None,
    mask_polarity: MaskPolarity | None = None,
    verbose: bool = True,
) -> RepairSummary:
    """Give the units that are silent on the data new incoming weights and zero outgoing ones.

    The new weights come from PyTorch's random generator, and are scaled so that each unit fires on
    the data. The outputs are checked on every batch, in eval mode. After an exception, the model
    and the optimizer are unchanged.

    Args:
        model: Any module. It is changed in place.
        batches: The data, in any form that `inspect` accepts. It is held in memory.
        optimizer: The optimizer, or a list of them. The state of the new weights is reset.
        dormancy_threshold: If positive, also selects each unit whose mean magnitude is at most this
            fraction of its layer's. Such units contribute a little, so the outputs change a little.
        tolerance: The largest change of an output, as a fraction of the largest magnitude in its
            tensor. The default allows for rounding, or 0.01 with a `dormancy_threshold`.
        call: `call(model, batch)` runs one batch, and returns the output.
        mask_polarity: As for `inspect`.
        verbose: Whether to print the summary.

    Returns:
        The units that were reinitialized, and those that were skipped.

    Raises:
        InputError: If an argument is invalid, the optimizer is unknown, or the outputs hold NaN.
    """
    model = unwrap_model(model, is_in_place=True)
    optimizers = list_optimizers(optimizer)
    dormancy_threshold = as_number(dormancy_threshold, "dormancy_threshold", minimum=0)
    runner = ModelRunner(model, batches, call)
    max_change = runner.get_rounding_tolerance()
    if tolerance is not None:
        max_change = as_number(tolerance, "tolerance", minimum=0)
    elif dormancy_threshold:
        max_change = max(max_change, _DORMANT_TOLERANCE)
    reference = runner.compute_reference()
    selection = select_units(runner, mask_polarity, dormancy_threshold)
    graph = selection.graph
    weights = get_weights(model)
    _exclude_untrained_units(selection, weights, optimizers)
    if model.training:
        _exclude_units_active_in_training(selection)

    slots = _list_slots(graph, selection.build_mask())
    biases = [item.layer.bias for item in graph.consumers.values() if item.slot in slots]
    with edit_weights(model, [*biases, *(slot.name for slot in slots)]) as backup:
        output_change = 0.0
        accepted = backup

        def try_reinitialization(is_selected: Mask) -> str | None:
            nonlocal output_change, accepted
            backup.restore_values()
            _replace_weights(runner, graph, is_selected)
            change = runner.measure_output_change(model, reference)
            if change > max_change:
                return f"outputs would change by {change:.2g}, above the tolerance {max_change:g}"
            output_change = change
            accepted = WeightBackup(backup.weights)
            return None

        selection.exclude_failures(try_reinitialization)
        accepted.restore_values()
        masks = _build_element_masks(graph, weights, selection.build_mask())
    for weight, mask in masks.items():
        if weight.grad is not None:  # A pending gradient belongs to the old weights.
            weight.grad.masked_fill_(mask, 0)
    for item in optimizers:
        reset_state(item, masks)

    title = f"Reinitialized {format_count(int(selection.build_mask().sum()), 'unit')}."
    summary = RepairSummary(title, [], selection.get_indices(), selection.skipped, output_change)
    if verbose:
        print(summary)
    return summary


def _list_slots(graph: UnitGraph, is_selected: Mask) -> list[Slot]:
    return [slot for slot in graph.slots.values() if is_selected[slot.ids].any()]


def _exclude_untrained_units(
    selection: Selection, weights: dict[str, Tensor], optimizers: list[Optimizer]
) -> None:
    """Exclude the units whose repair would write a weight that training does not update."""
    graph = selection.graph
    groups = [group for optimizer in optimizers for group in optimizer.param_groups]
    optimized = {parameter for group in groups for parameter in group["params"]}
    writes = [(slot.name, slot.ids) for slot in graph.slots.values() if slot.role != "other"]
    for consumer in graph.consumers.values():
        if consumer.layer.bias is not None and consumer.statistics.count:
            writes.append((consumer.layer.bias, consumer.slot.ids[consumer.statistics.means != 0]))
    for name, ids in writes:
        if is_frozen(weights[name]):
            selection.exclude_units(ids, f"{name} is frozen")
        elif optimizers and weights[name] not in optimized:
            selection.exclude_units(ids, f"{name} is not in the optimizer")


def _exclude_units_active_in_training(selection: Selection) -> None:
    """Exclude the units that only a batch norm's stale running statistics make silent."""
    graph = selection.graph
    is_normalized = graph.create_mask()
    for layer in graph.layers:
        if layer.running_mean is not None:
            is_normalized[graph.slots[layer.running_mean, 0].ids] = True
    for consumer in graph.consumers.values():
        is_zero = consumer.statistics.magnitude_sums == 0
        ids = consumer.slot.ids[is_zero & (consumer.training_statistics.magnitude_sums > 0)]
        reason = "the units fire in training mode, with batch statistics"
        selection.exclude_units(ids[is_normalized[ids]], reason)


def _replace_weights(runner: ModelRunner, graph: UnitGraph, is_selected: Mask) -> None:
    weights = get_weights(runner.model)
    fold_constants(graph, weights, is_selected)
    # Incoming weights go last, so that a new unit also reads the new units before it. Otherwise it
    # would have no input after a layer that was entirely silent.
    for slot in sorted(_list_slots(graph, is_selected), key=lambda slot: slot.role == "incoming"):
        rows = weights[slot.name].movedim(slot.axis, 0)
        indices = torch.from_numpy(np.flatnonzero(is_selected[slot.ids]))
        if slot.role == "incoming":
            rows[indices] = draw_orthogonal(rows[indices])
        elif slot.role in _FILL_VALUES:
            rows[indices] = _FILL_VALUES[slot.role]

    calibrated_names = set()
    for layer in graph.layers:
        if not layer.tensor_names or layer.tensor_names[0] in calibrated_names:
            continue
        name = layer.tensor_names[0]
        calibrated_names.add(name)
        is_new = torch.from_numpy(is_selected[graph.slots[name, layer.output_axis].ids])
        if is_new.any() and layer.kind == "channel_norm":
            # An untrained norm stays untrained, so that `inspect` still uses batch statistics.
            if not has_initial_statistics(runner.model.get_submodule(name.rpartition(".")[0])):
                calibrate_running_statistics(runner, layer, weights, is_new)
        elif is_new.any():
            _standardize_units(runner, layer, weights, is_new)


def _standardize_units(
    runner: ModelRunner, layer: Layer, weights: dict[str, Tensor], is_new: Tensor
) -> None:
    """Give the units in the mask `is_new` a variance of 1 and a mean of 0 on the data."""
    moments = measure_layer(runner, layer)
    if moments is None or layer.weight is None:
        return
    deviations = moments.variance.sqrt()
    is_centered = is_new & (deviations > MIN_RELATIVE_DEVIATION * moments.mean.abs())
    if layer.bias is None:
        is_centered = torch.zeros_like(is_new)
    # A unit that cannot be centered gets a positive mean, where a rectifier is on.
    magnitudes = (moments.variance + moments.mean.square()).sqrt().copysign(moments.mean)
    divisors = torch.where(is_centered, deviations, magnitudes)
    scales = torch.where(is_new & (divisors != 0), 1 / divisors, 1)
    weight = weights[layer.weight]
    weight *= align_vector(scales.to(weight.dtype), weight, layer.output_axis)
    if layer.bias is not None:
        bias = weights[layer.bias]
        bias -= torch.where(is_centered, moments.mean * scales, 0).to(bias)


def _build_element_masks(
    graph: UnitGraph, weights: dict[str, Tensor], is_selected: Mask
) -> dict[Tensor, Tensor]:
    """Return, for each weight of the selected units, a mask of the elements that belong to them."""
    masks: dict[Tensor, Tensor] = {}
    for slot in _list_slots(graph, is_selected):
        weight = weights[slot.name]
        mask = masks.setdefault(weight, torch.zeros_like(weight, dtype=torch.bool))
        mask |= align_vector(torch.from_numpy(is_selected[slot.ids]), weight, slot.axis)
    return masks
