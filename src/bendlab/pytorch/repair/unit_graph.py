"""The weights that produce and consume each unit, and the units that must change together."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bendlab.engine.types import Array, Mask
from bendlab.pytorch.inspection.reductions import promote_precision
from bendlab.pytorch.repair.layer_calls import Layer

type UnitIds = NDArray[np.int64]
type SlotRole = Literal["incoming", "outgoing", "gain", "shift", "other"]

NO_UNIT = 0
"""The id of every value that is not a traced unit, such as a feature of the input."""
NO_PRODUCER_REASON = "the values come, at least in part, from no supported layer"


@dataclass(eq=False)
class Slot:
    """One axis of a weight, along which each index belongs to a unit.

    Attributes:
        name: The name of the weight.
        axis: The axis.
        role: What the weight does for its units.
        ids: The unit of each index. After flattening, one unit has several indices.
    """

    name: str
    axis: int
    role: SlotRole
    ids: UnitIds


class InputStatistics:
    """The running statistics of each input feature of a layer.

    Args:
        feature_count: The number of features.

    Attributes:
        count: The number of values of each feature.
        minima: Shape (features,).
        maxima: Shape (features,).
        sums: Shape (features,).
        magnitude_sums: The sums of absolute values, shape (features,).
    """

    def __init__(self, feature_count: int) -> None:
        self.count = 0
        self.minima = np.full(feature_count, math.inf)
        self.maxima = np.full(feature_count, -math.inf)
        self.sums = np.zeros(feature_count)
        self.magnitude_sums = np.zeros(feature_count)

    @property
    def means(self) -> Array:
        """The mean of each feature. That of a constant feature has no rounding error."""
        return np.clip(self.sums / self.count, self.minima, self.maxima)

    def add_values(self, x: Tensor, axis: int) -> None:
        """Add an input whose features lie along `axis`."""
        if not x.numel():
            return
        rows = promote_precision(x.detach()).movedim(axis, -1).reshape(-1, x.shape[axis])
        reductions = [rows.amin(0), rows.amax(0), rows.sum(0), rows.abs().sum(0)]
        minima, maxima, sums, magnitude_sums = torch.stack(reductions).cpu().numpy()
        self.count += len(rows)
        self.minima = np.minimum(self.minima, minima)
        self.maxima = np.maximum(self.maxima, maxima)
        self.sums += sums
        self.magnitude_sums += magnitude_sums


@dataclass(eq=False)
class Consumer:
    """A layer that reads units.

    Attributes:
        layer: The layer.
        slot: The input axis of its weight.
        statistics: The statistics of its input, in eval mode.
        training_statistics: The same for the first batch, in training mode.
    """

    layer: Layer
    slot: Slot
    statistics: InputStatistics
    training_statistics: InputStatistics


class UnitGraph:
    """Numbers the units of a model, and records which index of which weight belongs to each.

    Units that are added or multiplied, as in a residual stream or a gated block, are merged.

    Attributes:
        slots: The slots, by weight name and axis.
        consumers: The layers that read units, by weight name and axis.
        layers: All layers, as an ordered set, in the order of their first calls.
    """

    def __init__(self) -> None:
        self.slots: dict[tuple[str, int], Slot] = {}
        self.consumers: dict[tuple[str, int], Consumer] = {}
        self.layers: dict[Layer, None] = {}
        self._id_count = NO_UNIT + 1
        self._output_ids: dict[tuple[str, int], UnitIds] = {}
        # These are keyed by content, so that they do not grow with the number of batches.
        self._merges: dict[bytes, UnitIds] = {}
        self._obstacles: dict[tuple[str, bytes], UnitIds] = {}
        self._weight_obstacles: dict[str, str] = {}
        self._roots: UnitIds = np.zeros(1, dtype=np.int64)
        self.block_units(self._roots.copy(), NO_PRODUCER_REASON)

    def allocate_output_ids(self, name: str, axis: int, unit_count: int) -> UnitIds:
        """Return the ids of the units that a weight produces, allocating them on first use."""
        if (name, axis) not in self._output_ids:
            self._output_ids[name, axis] = self._id_count + np.arange(unit_count)
            self._id_count += unit_count
        return self._output_ids[name, axis]

    def find_output_ids(self, name: str, axis: int, unit_count: int) -> UnitIds:
        """Return the unresolved ids that a weight produces; `NO_UNIT` for a depthwise weight."""
        return self._output_ids.get((name, axis), np.full(unit_count, NO_UNIT))

    def add_slot(self, name: str, axis: int, role: SlotRole, ids: UnitIds) -> Slot:
        """Assign the indices along a weight's axis to units. A reused weight merges its units."""
        slot = self.slots.setdefault((name, axis), Slot(name, axis, role, ids))
        if slot.role != role or len(slot.ids) != len(ids):
            self.block_weight(name, f"{name} is tied to a layer that uses it another way")
        if len(slot.ids) == len(ids):
            self.merge_units(slot.ids, ids)
        else:
            self.block_units(ids, self._weight_obstacles[name])
        return slot

    def merge_units(self, first: UnitIds, second: UnitIds) -> None:
        """Record that `first[i]` and `second[i]` are one unit, for every i."""
        if not np.array_equal(first, second):
            pairs = np.stack([first, second])
            self._merges[pairs.tobytes()] = pairs

    def block_units(self, ids: UnitIds, reason: str) -> None:
        """Record why the units `ids` cannot be changed."""
        self._obstacles[reason, ids.tobytes()] = ids

    def block_weight(self, name: str, reason: str) -> None:
        """Record why no unit with a slot in the weight `name` can be changed."""
        self._weight_obstacles.setdefault(name, reason)

    def resolve_merges(self) -> None:
        """Give merged units one id in all slots. Call it once, after the last forward pass."""
        roots = np.arange(self._id_count)
        if self._merges:
            first, second = np.concatenate(list(self._merges.values()), axis=1)
            # Each round links the larger root of every pair to the smaller, and shortens paths.
            while not np.array_equal(roots[first], roots[second]):
                pairs = np.stack([roots[first], roots[second]])
                np.minimum.at(roots, pairs.max(axis=0), pairs.min(axis=0))
                while not np.array_equal(roots, roots[roots]):
                    roots = roots[roots]
        self._roots = roots
        for slot in self.slots.values():
            slot.ids = roots[slot.ids]

    def resolve_ids(self, ids: UnitIds) -> UnitIds:
        """Return the ids that the units `ids` have after `resolve_merges`."""
        return self._roots[ids]

    def create_mask(self) -> Mask:
        """Return a mask with one False for each unit id."""
        return np.zeros(self._id_count, dtype=bool)

    def list_obstacles(self) -> list[tuple[str, UnitIds]]:
        """Return each reason why units cannot be changed, with their resolved ids."""
        obstacles = [(reason, self._roots[ids]) for (reason, _), ids in self._obstacles.items()]
        for slot in self.slots.values():
            if slot.name in self._weight_obstacles:
                obstacles.append((self._weight_obstacles[slot.name], slot.ids))
        return obstacles
