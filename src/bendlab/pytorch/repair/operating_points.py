"""Chooses the mean and the standard deviation of each unit's pre-activation.

In a stack whose layers are all standardized, each activation multiplies the squared size of the
gradient by a gain above 1, such as 1.47 for ReLU at N(0, 1). The gain is closer to 1 where the
activation is closer to linear, so a deep stack starts there.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bendlab.pytorch.repair.layer_calls import Layer
from bendlab.pytorch.repair.runner import ModelRunner
from bendlab.pytorch.repair.site_tracing import TracedSite, trace_sites
from bendlab.pytorch.repair.unit_graph import NO_UNIT
from bendlab.pytorch.repair.weights import get_weights

_CANDIDATES = ((0, 1), (0.5, 1), (1, 1), (1.5, 1), (0, 0.5), (2, 1), (0, 0.3), (2, 0.5), (2, 0.3))
"""Pairs of a mean and a standard deviation, in order of preference."""
_MAX_TOTAL_GAIN = 10.0
# A gated block squares the size of an outlier, and a stack of them diverges in training, unless
# each gate starts nearly constant.
_GATED_CANDIDATES = ((0, 1), (2, 0.1))
_MAX_TOTAL_GATED_GAIN = 2.5
_QUANTILE_COUNT = 256


class OperatingPoints(NamedTuple):
    """The target distribution of each output unit of a layer.

    Attributes:
        means: Shape (units,).
        deviations: The standard deviations, shape (units,).
    """

    means: Tensor
    deviations: Tensor


def choose_operating_points(runner: ModelRunner, branch_count: int) -> dict[Layer, OperatingPoints]:
    """Choose the targets of the layers that feed an activation.

    Args:
        runner: The model and the data.
        branch_count: The number of residual branches, which bypass the activations in them.

    Returns:
        The targets of each linear layer and convolution that has a bias. Most are N(0, 1).
    """
    # The statistics are not used, so either polarity of a mask will do.
    graph, sites = trace_sites(runner, runner.batches[:1], mask_polarity="real")
    weights = get_weights(runner.model)
    depth = len(sites) / (branch_count + 1)
    # A mean must be removed again by the bias of each consumer, and a norm overrides any target.
    is_fixed = graph.create_mask()
    for consumer in graph.consumers.values():
        is_fixed[consumer.slot.ids] |= consumer.layer.bias is None
    for slot in graph.slots.values():
        is_fixed[slot.ids] |= slot.role == "gain"

    # Each row of `targets` holds the mean and the standard deviation for one unresolved unit id.
    targets = np.tile([0.0, 1.0], (len(is_fixed), 1))
    for traced in sites:
        ids = traced.input_ids[~is_fixed[graph.resolve_ids(traced.input_ids)]]
        if ids.any():
            targets[ids] = _choose_candidate(traced, depth, next(iter(weights.values())).device)
    targets[NO_UNIT] = _CANDIDATES[0]
    points = {}
    for layer in graph.layers:
        if layer.kind == "linear" and layer.weight is not None and layer.bias is not None:
            unit_count = len(weights[layer.bias])
            ids = graph.find_output_ids(layer.weight, layer.output_axis, unit_count)
            points[layer] = OperatingPoints(*torch.from_numpy(targets[ids]).T)
    return points


def _choose_candidate(
    traced: TracedSite, depth: float, device: torch.device
) -> tuple[float, float]:
    """Return the first candidate whose gain over `depth` layers is moderate, or else the best."""
    quantiles = (torch.arange(_QUANTILE_COUNT, device=device) + 0.5) / _QUANTILE_COUNT
    normal = torch.special.ndtri(quantiles.float())
    unit_count = traced.site.units if traced.function.name == "prelu" else 1
    normal = (normal / normal.std(correction=0))[:, None, None].expand(-1, unit_count, 1)
    candidates = _GATED_CANDIDATES if traced.site.gated else _CANDIDATES
    max_total_gain = _MAX_TOTAL_GATED_GAIN if traced.site.gated else _MAX_TOTAL_GAIN
    gains = {}
    for mean, deviation in candidates:
        z = mean + deviation * normal
        values = traced.function.forward(z.clone())
        slope_term = (deviation * traced.function.backward(torch.ones_like(z), z)).square().mean()
        if traced.site.gated:  # The other factor is N(0, 1).
            gain = float(1 + slope_term / values.square().mean())
        else:
            gain = float(slope_term / values.var(correction=0))
        if gain <= max_total_gain ** (1 / depth):
            return mean, deviation
        if np.isfinite(gain):
            gains[mean, deviation] = gain
    return min(gains, key=gains.__getitem__, default=_CANDIDATES[0])
