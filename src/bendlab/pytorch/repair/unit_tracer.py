"""Follows each unit through a forward pass, from the layer that produces it to its consumers."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple, override

import numpy as np
import torch
from torch import Tensor
from torch.nn import Module
from torch.utils._pytree import tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from bendlab.pytorch.inspection import operations
from bendlab.pytorch.inspection.operations import Call
from bendlab.pytorch.inspection.tensor_registry import list_tensors
from bendlab.pytorch.repair.layer_calls import IDENTITIES, Layer, LayerTracer
from bendlab.pytorch.repair.unit_graph import (
    NO_UNIT,
    Consumer,
    InputStatistics,
    SlotRole,
    UnitGraph,
    UnitIds,
)
from bendlab.pytorch.repair.weights import align_vector, get_weights

_REARRANGEMENTS = operations.RESHAPES | operations.VIEWS | {"cat", "stack", "flip", "roll"}
_POOLING_PATTERN = re.compile(r"pool(?P<rank>\d)d")
_AXIS_REDUCTIONS = frozenset({"mean", "sum", "amax", "amin", "max", "min", "var", "std"})
_OPERAND_ROLES: dict[str, SlotRole] = {"add": "shift", "sub": "shift", "mul": "gain"}


class UnitLabels(NamedTuple):
    """The units that a tensor holds.

    Attributes:
        axis: The axis that indexes them. It is negative, so that broadcasting preserves it.
        ids: The unit at each index along `axis`.
    """

    axis: int
    ids: UnitIds


class UnitTracer(LayerTracer):
    """Adds one forward pass to a `UnitGraph`. An operation with no rule blocks its units.

    Args:
        model: The model that will run.
        graph: Receives the slots, merges and obstacles.
        on_output: Called with each tensor that holds units, and their ids. It is None for a pass
            in training mode.
    """

    def __init__(
        self, model: Module, graph: UnitGraph, on_output: Callable[[Tensor, UnitIds], None] | None
    ) -> None:
        super().__init__(model)
        self._graph = graph
        self._on_output = on_output
        self._weights = get_weights(model)
        self._labels: Any = WeakIdKeyDictionary()
        for name in self.aliased_names:
            graph.block_weight(name, f"{name} shares its memory with another weight")

    def block_tensors(self, tensors: list[Tensor], reason: str) -> None:
        """Record why the units in `tensors` cannot be changed."""
        for tensor in tensors:
            if tensor in self._labels:
                self._graph.block_units(self._labels[tensor].ids, reason)

    @override
    def handle_layer(self, layer: Layer, x: Tensor, output: Tensor) -> None:
        graph = self._graph
        graph.layers[layer] = None
        axis = layer.unit_axis
        ids = self._get_ids(x, axis)
        is_depthwise = 1 < layer.group_count == x.shape[axis] == output.shape[axis]
        if layer.kind == "mixing_norm":
            graph.block_units(ids, "a norm computes statistics across the units")
            if layer.weight is None:
                return
            ids = graph.allocate_output_ids(layer.weight, 0, len(ids))
        elif layer.kind == "linear" and layer.weight is not None and not is_depthwise:
            if layer.group_count == 1:
                self._add_consumer(layer, layer.weight, x, ids)
            else:
                reason = f"{layer.weight} belongs to a grouped convolution"
                graph.block_units(ids, reason)
                graph.block_weight(layer.weight, reason)
            ids = graph.allocate_output_ids(layer.weight, layer.output_axis, output.shape[axis])

        if layer.weight is not None:
            role: SlotRole = "incoming" if layer.kind == "linear" else "gain"
            graph.add_slot(layer.weight, layer.output_axis, role, ids)
        if layer.bias is not None:
            graph.add_slot(layer.bias, 0, "shift", ids)
        for name in (layer.running_mean, layer.running_variance):
            if name is not None:
                graph.add_slot(name, 0, "other", ids)
        self._set_labels(output, UnitLabels(axis, ids))

    @override
    def handle_operation(self, call: Call, tensors: list[Tensor], outputs: list[Tensor]) -> None:
        if call.name in IDENTITIES or call.name.endswith(("_as", "_like")):
            tensors = tensors[:1]  # Any other tensor supplies only a shape or a dtype.
        labels = None
        if outputs and any(tensor in self._labels for tensor in tensors):
            labels = self._propagate_labels(call, tensors, outputs)
        if labels is not None:
            for output, output_labels in zip(outputs, labels, strict=True):
                self._set_labels(output, output_labels)
            return
        self.block_tensors(tensors, f"the values pass through `{call.name}`, which may mix units")
        for view in filter(None, map(self.get_view, tensors)):
            self._graph.block_weight(view.name, f"{view.name} is also used by `{call.name}`")
        for output in outputs:
            self._labels.pop(output, None)

    def _set_labels(self, tensor: Tensor, labels: UnitLabels) -> None:
        self._labels[tensor] = labels
        if self._on_output is not None:
            self._on_output(tensor, labels.ids)

    def _get_ids(self, x: Tensor, axis: int) -> UnitIds:
        """Return the units along `axis` of `x`, and block any that lie along another axis."""
        labels: UnitLabels | None = self._labels.get(x)
        if labels is not None and labels.axis == axis:
            return labels.ids
        self.block_tensors([x], "a later operation has its units along another axis")
        return np.full(x.shape[axis] if -axis <= x.ndim else 1, NO_UNIT)

    def _add_consumer(self, layer: Layer, name: str, x: Tensor, ids: UnitIds) -> None:
        slot = self._graph.add_slot(name, 1 - layer.output_axis, "outgoing", ids)
        consumer = self._graph.consumers.setdefault(
            (name, slot.axis),
            Consumer(layer, slot, InputStatistics(len(ids)), InputStatistics(len(ids))),
        )
        if consumer.layer != layer:
            self._graph.block_units(ids, f"{name} is tied to a layer that uses it another way")
        if ids.any():
            statistics = consumer.statistics if self._on_output else consumer.training_statistics
            statistics.add_values(x, layer.unit_axis)

    def _propagate_labels(
        self, call: Call, tensors: list[Tensor], outputs: list[Tensor]
    ) -> list[UnitLabels] | None:
        """Return the labels of each output, or None unless `call` keeps the units separate."""
        name = call.name
        x = tensors[0]
        if "out" in call.kwargs or any(tensor.is_nested for tensor in (*tensors, *outputs)):
            return None
        if name in _REARRANGEMENTS:
            return None if call.in_place else self._rearrange_labels(call, tensors)
        is_reduction = name in _AXIS_REDUCTIONS and len(tensors) == 1
        if name in operations.ELEMENTWISE and not is_reduction:
            return self._combine_operands(call, tensors, outputs)
        labels: UnitLabels | None = self._labels.get(x)
        if labels is None:
            return None
        if is_reduction:
            axis = _find_reduced_axis(call, labels.axis, x, outputs[0])
            return None if axis is None else [UnitLabels(axis, labels.ids)] * len(outputs)
        if name == "glu":
            if call.get_argument(1, "dim", -1) % x.ndim != labels.axis % x.ndim:
                return None
            content_ids, gate_ids = np.split(labels.ids, 2)
            self._graph.merge_units(content_ids, gate_ids)
            return [UnitLabels(labels.axis, gate_ids)]
        if name == "prelu" and tensors[1].numel() > 1:
            view = self.get_view(tensors[1])
            if view is None or labels.axis != 1 - x.ndim:
                return None
            self._graph.add_slot(view.name, 0, "other", labels.ids)
        elif not _preserves_axis(call, labels.axis, x):
            return None
        return [labels] * len(outputs)

    def _combine_operands(
        self, call: Call, tensors: list[Tensor], outputs: list[Tensor]
    ) -> list[UnitLabels] | None:
        """Merge the units that an element-wise call combines, and give them its weights."""
        if call.name == "where" and len(call.args) + len(call.kwargs) < 3:
            return None  # It returns indices.
        candidates = [self._labels[tensor] for tensor in tensors if tensor in self._labels]
        labels: UnitLabels = max(candidates, key=lambda candidate: len(candidate.ids))
        axis = labels.axis
        if len(labels.ids) != outputs[0].shape[axis]:
            return None
        for tensor in tensors:
            view = self.get_view(tensor)
            if -axis > tensor.ndim or tensor.shape[axis] < len(labels.ids):
                self.block_tensors([tensor], "the values are broadcast over other units")
                if view is not None:
                    self._graph.block_weight(view.name, f"{view.name} is broadcast over units")
            elif view is None:
                self._graph.merge_units(labels.ids, self._get_ids(tensor, axis))
            elif tensor.numel() == len(labels.ids) > 1:
                weight_axis = self._weights[view.name].shape.index(len(labels.ids))
                role = _OPERAND_ROLES.get(call.name, "other")
                self._graph.add_slot(view.name, weight_axis, role, labels.ids)
            else:
                return None
        return [labels] * len(outputs)

    def _rearrange_labels(self, call: Call, tensors: list[Tensor]) -> list[UnitLabels] | None:
        """Apply a call that only moves values to tensors of unit ids, and read the result."""
        sources = list_tensors(call.args[:1])
        if not sources or any(map(self.get_view, tensors)):
            return None
        self.block_tensors(tensors[len(sources) :], "the values are used as indices")
        id_tensors = tree_map_only(Tensor, self._build_id_tensor, call.args[0])
        if any(isinstance(value, torch.dtype) for value in (*call.args, *call.kwargs.values())):
            return None
        results = list_tensors((call.function(id_tensors, *call.args[1:], **call.kwargs),))
        labels = [_read_labels(result) for result in results]
        return None if any(item is None for item in labels) else [*filter(None, labels)]

    def _build_id_tensor(self, tensor: Tensor) -> Tensor:
        ids = torch.full(tensor.shape, NO_UNIT, dtype=torch.int32, device=tensor.device)
        labels = self._labels.get(tensor)
        if labels is not None:
            ids.copy_(align_vector(torch.from_numpy(labels.ids), tensor, labels.axis))
        return ids


def _read_labels(ids: Tensor) -> UnitLabels | None:
    """Return the labels of a tensor of ids, or None unless they vary along exactly one axis."""
    if not ids.numel():
        return None
    for axis in range(-ids.ndim, 0):
        line = ids.movedim(axis, -1)[(0,) * (ids.ndim - 1)]
        if (line != line[0]).any():
            if not (ids == align_vector(line, ids, axis)).all():
                return None
            return UnitLabels(axis, line.cpu().numpy().astype(np.int64))
    return None


def _preserves_axis(call: Call, axis: int, x: Tensor) -> bool:
    """Whether each index along `axis` of the result depends only on the same index of `x`."""
    name = call.name
    if name in IDENTITIES or name == "prelu" or "dropout" in name or name.endswith("_like"):
        return True
    pooling = _POOLING_PATTERN.search(name)
    if pooling is not None:
        return "unpool" not in name and axis < -int(pooling["rank"])
    if name == "pad":  # Its sizes come in pairs, starting from the last axis.
        return not any(call.get_argument(1, "pad")[2 * (-axis - 1) : 2 * -axis])
    return name == "interpolate" and axis == 1 - x.ndim


def _find_reduced_axis(call: Call, axis: int, x: Tensor, output: Tensor) -> int | None:
    """Return the index of `axis` after a reduction, or None if it is reduced."""
    dims = call.get_argument(1, "dim", call.kwargs.get("axis"))
    if type(dims) is int:
        dims = [dims]
    if not isinstance(dims, list | tuple) or not dims:
        return None
    reduced_axes = {dim % x.ndim - x.ndim for dim in dims}
    if axis in reduced_axes:
        return None
    return axis if output.ndim == x.ndim else axis + sum(index > axis for index in reduced_axes)
