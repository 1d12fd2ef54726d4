"""Selects the units that a repair can change without changing the model's outputs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bendlab.engine.numerics import ignore_float_errors
from bendlab.engine.types import Mask
from bendlab.pytorch.dormancy import find_dormant_units
from bendlab.pytorch.inspection.padding import MaskPolarity
from bendlab.pytorch.repair.runner import ModelRunner
from bendlab.pytorch.repair.site_tracing import trace_sites
from bendlab.pytorch.repair.summary import SkippedPart
from bendlab.pytorch.repair.unit_graph import (
    NO_UNIT,
    Consumer,
    UnitGraph,
    UnitIds,
)

_CONSTANT_FRACTION = 1e-6
"""A feature is constant if its range is at most this fraction of its layer's largest input."""


class SiteUnits(NamedTuple):
    """Some units of one site.

    Attributes:
        name: The site's name in `inspect`'s report.
        indices: Their indices in the site.
        ids: Their ids in the graph.
    """

    name: str
    indices: UnitIds
    ids: UnitIds


@dataclass
class Selection:
    """The units to repair.

    Attributes:
        graph: The weights of each unit.
        sites: The selected units of each site that has some.
        skipped: The units that were excluded.
    """

    graph: UnitGraph
    sites: list[SiteUnits]
    skipped: list[SkippedPart] = field(default_factory=list)

    def build_mask(self, sites: list[SiteUnits] | None = None) -> Mask:
        """Return a mask over unit ids of `sites`, or by default of all selected units."""
        mask = self.graph.create_mask()
        for site in self.sites if sites is None else sites:
            mask[site.ids] = True
        return mask

    def get_indices(self) -> dict[str, list[int]]:
        """Return the indices of the selected units, by site name."""
        return {site.name: site.indices.tolist() for site in self.sites}

    def exclude_units(self, ids: UnitIds, reason: str) -> None:
        """Move the selected units among `ids` to `skipped`."""
        is_excluded = self.graph.create_mask()
        is_excluded[ids] = True
        remaining = []
        for site in self.sites:
            is_skipped = is_excluded[site.ids]
            if is_skipped.any():
                indices = tuple(site.indices[is_skipped].tolist())
                self.skipped.append(SkippedPart(site.name, reason, indices))
            if not is_skipped.all():
                remaining.append(
                    SiteUnits(site.name, site.indices[~is_skipped], site.ids[~is_skipped])
                )
        self.sites = remaining

    def exclude_failures(self, try_repair: Callable[[Mask], str | None]) -> None:
        """Exclude the sites whose repair fails.

        Args:
            try_repair: Repairs the units in a mask, starting from the original model, and returns
                the reason for a failure or None. If any unit remains selected, its last successful
                call is for exactly the selected units.
        """
        if not self.sites or try_repair(self.build_mask()) is None:
            return
        accepted: list[SiteUnits] = []
        failures = []
        for site in self.sites:
            reason = try_repair(self.build_mask([*accepted, site]))
            if reason is None:
                accepted.append(site)
            else:
                failures.append((site.ids, reason))
        is_accepted = self.build_mask(accepted)
        for ids, reason in failures:
            self.exclude_units(ids[~is_accepted[ids]], reason)


@ignore_float_errors
def select_units(
    runner: ModelRunner, mask_polarity: MaskPolarity | None, dormancy_threshold: float = 0.0
) -> Selection:
    """Find the silent, saturated and dormant units whose consumers can do without them.

    Args:
        runner: The model and the data.
        mask_polarity: As for `inspect`.
        dormancy_threshold: If positive, units with at most this dormancy score are selected too.

    Returns:
        The selection.
    """
    graph, sites = trace_sites(runner, runner.batches, mask_polarity)
    is_dormant = _find_dormant_units(graph, dormancy_threshold)
    selection = Selection(graph, [])
    for site, _, input_ids in sites:
        ids = graph.resolve_ids(input_ids)
        is_selected = is_dormant[ids]
        is_selected[[*site.silent, *site.saturated]] = True
        if is_selected.any():
            selection.sites.append(
                SiteUnits(site.name, np.flatnonzero(is_selected), ids[is_selected])
            )
    for reason, ids in graph.list_obstacles():
        selection.exclude_units(ids, reason)
    is_consumed = graph.create_mask()
    for consumer in graph.consumers.values():
        is_consumed[consumer.slot.ids] = True
        for reason, ids in _list_consumer_obstacles(consumer):
            selection.exclude_units(ids[~is_dormant[ids]], reason)
    selection.exclude_units(np.flatnonzero(~is_consumed), "no layer reads the values")
    return selection


def _find_dormant_units(graph: UnitGraph, threshold: float) -> Mask:
    """Return the units whose mean magnitude, over that of their layer, is at most `threshold`.

    This is ReDo's score. It is taken at the input of each consumer, and the largest counts.
    """
    is_dormant = graph.create_mask()
    is_active = graph.create_mask()
    if threshold:
        for consumer in graph.consumers.values():
            ids, feature_units = np.unique(consumer.slot.ids, return_inverse=True)
            sums = np.bincount(feature_units, consumer.statistics.magnitude_sums)
            magnitudes = sums / np.bincount(feature_units)
            is_low = find_dormant_units(magnitudes, threshold) & (consumer.statistics.count > 0)
            is_dormant[ids[is_low]] = True
            is_active[ids[~is_low]] = True
    is_dormant[NO_UNIT] = False
    return is_dormant & ~is_active


def _list_consumer_obstacles(consumer: Consumer) -> list[tuple[str, UnitIds]]:
    """Return the units whose input to `consumer` cannot be replaced by a change of its bias."""
    name = consumer.slot.name
    ids = consumer.slot.ids
    statistics = consumer.statistics
    if not statistics.count:
        return [(f"{name} reads the values only in training mode", ids)]
    magnitudes = np.maximum(statistics.maxima, -statistics.minima)
    tolerance = _CONSTANT_FRACTION * magnitudes[np.isfinite(magnitudes)].max(initial=0)
    is_constant = statistics.maxima - statistics.minima <= tolerance
    obstacles = [(f"the values that {name} reads are not constant on the data", ids[~is_constant])]
    nonzero_ids = ids[magnitudes > tolerance]
    if consumer.layer.is_padded:
        reason = f"{name} pads with zeros, so no bias can replace a nonzero constant input"
        obstacles.append((reason, nonzero_ids))
    elif consumer.layer.bias is None:
        obstacles.append((f"{name} has no bias to replace a nonzero constant input", nonzero_ids))
    return obstacles


def fold_constants(graph: UnitGraph, weights: dict[str, Tensor], is_selected: Mask) -> None:
    """Add the mean contribution of the selected units to the biases of their consumers.

    Args:
        graph: The weights of each unit.
        weights: The model's weights by name. The biases are written.
        is_selected: A mask over unit ids.
    """
    for consumer in graph.consumers.values():
        slot = consumer.slot
        features = np.flatnonzero(is_selected[slot.ids])
        if consumer.layer.bias is None or consumer.layer.is_padded or not len(features):
            continue
        # `columns` has shape (outputs, selected features, taps).
        columns = (
            weights[slot.name].movedim(slot.axis, 1)[:, torch.from_numpy(features)].cpu().double()
        )
        columns = columns.reshape(len(columns), len(features), -1)
        means = torch.from_numpy(consumer.statistics.means[features])
        bias = weights[consumer.layer.bias]
        bias += (columns.sum(2) @ means).to(bias)
