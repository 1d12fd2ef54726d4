"""Detection of units whose derivative is zero on a whole window.

One sample with a nonzero derivative rules a unit out. Marking a unit dead requires a proof, from
interval bounds or from exact regions.
"""

from itertools import takewhile

import numpy as np

from bendlab.engine.formulas.piecewise import find_linear_pieces
from bendlab.engine.layers import Chain
from bendlab.engine.network import Network
from bendlab.engine.numerics import iter_blocks
from bendlab.engine.regions import (
    Regions,
    RegionsTooFineError,
    TooManyRegionsError,
    explain_missing_regions,
    search_regions,
)
from bendlab.engine.tasks import Task
from bendlab.engine.types import Mask, Window
from bendlab.engine.units.activity import get_unit_layers, iter_responses
from bendlab.engine.units.interval_propagation import prove_units_off, subdivide_window

_SAMPLES_PER_AXIS = 17


def find_dead_units(
    network: Network,
    candidates: list[Mask],
    window: Window,
    limit: int,
    known_regions: Regions | None,
) -> Task[list[Mask]]:
    """Find the candidates that are provably off on all of `window`.

    The cheapest test runs first: a grid of samples, then interval bounds, then exact regions for
    the layers that have them.

    Args:
        network: The network.
        candidates: One mask (units,) for each of `get_unit_layers(network)`. It is not modified.
        window: (xmin, xmax, ymin, ymax).
        limit: The maximum number of regions to search. Past it, undecided units are not dead.
        known_regions: The regions of `network` on `window`, if they are already computed.

    Returns:
        A task that returns one mask of dead units for each layer.
    """
    candidates = [mask.copy() for mask in candidates]
    if not _get_candidate_depth(candidates):
        return candidates
    yield from _filter_by_samples(network, candidates, window)

    dead = [np.zeros_like(mask) for mask in candidates]
    regions = known_regions
    if regions is None:
        boxes = subdivide_window(window, resolution=16 if network.max_width <= 256 else 4)
        proofs = prove_units_off(network, boxes)
        for index, is_off in zip(range(_get_candidate_depth(candidates)), proofs, strict=False):
            dead[index] = candidates[index] & is_off
            candidates[index] &= ~is_off
            yield
        regions = yield from _search_prefix_regions(network, candidates, window, limit)
    if regions is None or not _get_candidate_depth(candidates):
        return dead

    yield from _filter_by_regions(regions, candidates)
    for index in range(len(get_unit_layers(regions.network))):
        dead[index] |= candidates[index]
    return dead


def _get_candidate_depth(candidates: list[Mask]) -> int:
    """Return the number of layers up to and including the last one with a candidate."""
    return max((index + 1 for index, mask in enumerate(candidates) if mask.any()), default=0)


def _filter_by_samples(network: Network, candidates: list[Mask], window: Window) -> Task[None]:
    """Remove from `candidates`, in place, the units that are not off at some point of a grid."""
    left, right, bottom, top = window
    x = np.linspace(left, right, _SAMPLES_PER_AXIS)
    y = np.linspace(bottom, top, _SAMPLES_PER_AXIS)
    points = np.reshape(np.meshgrid(x, y), (2, -1))
    for block in iter_blocks(points.shape[1], network.max_width // 8 + 1):
        masks = candidates[: _get_candidate_depth(candidates)]
        for mask, response in zip(masks, iter_responses(network, points[:, block]), strict=False):
            if mask.any():
                mask &= response.is_off().all(axis=1)
            yield


def _filter_by_regions(regions: Regions, candidates: list[Mask]) -> Task[None]:
    """Remove from `candidates`, in place, the units that have a nonzero slope on some region."""
    layers = get_unit_layers(regions.network)
    for pattern in regions.patterns():
        for mask, layer, piece_indices in zip(candidates, layers, pattern, strict=False):
            pieces = find_linear_pieces(layer.formula) if mask.any() else None
            if pieces is not None:
                mask[mask] = (pieces.slopes == 0).take(piece_indices[:, mask]).all(axis=0)
        yield


def _search_prefix_regions(
    network: Network, candidates: list[Mask], window: Window, limit: int
) -> Task[Regions | None]:
    """Search the shortest piecewise-linear prefix of `network` that covers the most candidates."""
    layers = list(takewhile(lambda layer: explain_missing_regions(layer) is None, network.layers))
    # Entry i is the number of layers with an activation in layers[:i].
    prefix_depths = np.cumsum([0] + [len(get_unit_layers(Chain([layer]))) for layer in layers])
    depth = _get_candidate_depth(candidates[: prefix_depths[-1]])
    if not depth:
        return None
    prefix = Network(layers[: np.searchsorted(prefix_depths, depth)])
    try:
        return (yield from search_regions(prefix, window, limit))
    except TooManyRegionsError, RegionsTooFineError:
        return None
