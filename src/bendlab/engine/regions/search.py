"""The region search: split the window layer by layer, depth first, one block at a time."""

import math
from collections.abc import Callable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bendlab.engine import limits
from bendlab.engine.errors import InputError, require_function
from bendlab.engine.layers import Conv
from bendlab.engine.network import Network, require_network
from bendlab.engine.numerics import ignore_float_errors_in_task
from bendlab.engine.regions.affine_maps import RELATIVE_TOLERANCE, AffineMaps
from bendlab.engine.regions.collector import MIN_RELATIVE_THICKNESS, RegionCollector
from bendlab.engine.regions.exact_search import ExactSearch
from bendlab.engine.regions.low_rank import apply_pieces_in_basis
from bendlab.engine.regions.operations import (
    ActivationStep,
    MapStack,
    Step,
    accepts_basis,
    apply_activation,
    get_affine_step,
    iter_steps,
    run_until_activation,
)
from bendlab.engine.regions.polygons import Polygons
from bendlab.engine.regions.result import Regions
from bendlab.engine.regions.splitting import find_candidate_lines, split_by_lines
from bendlab.engine.rounding import round_percent
from bendlab.engine.tasks import Task, run_to_completion
from bendlab.engine.types import Window
from bendlab.engine.validation import as_count, as_window

_MAX_BLOCK_ELEMENTS = 1 << 17
"""Polygons × width in one block. Larger blocks miss the cache; smaller ones add call overhead."""

_MAX_CONV_BLOCK_ELEMENTS = 1 << 19
"""Only the widest layers of a convolutional network fill a block, so its blocks are larger."""

_MAX_STACK_ELEMENTS = 1 << 21
"""Polygons × width in the blocks of all layers together. It bounds memory in a deep network."""

_MAX_BLOCK_POLYGONS = 8192

_MIN_PRUNING_POLYGONS = 64
"""Inactive units are dropped only from blocks of more polygons than this."""

_MAX_EXACT_COST = 1e8
"""The budget of the exact search, in multiplications of small integers: a few seconds."""

_EXACT_COST_PER_YIELD = _MAX_EXACT_COST / 4000

_MAX_EXACT_ELEMENTS = _MAX_EXACT_COST / 200
"""The regions × width above which the exact search is not attempted."""


class SearchProgress(NamedTuple):
    """The state of a running search. Neither value ever decreases.

    Attributes:
        regions: The number of regions so far.
        share: The fraction of the window that is finished, from 0 to 1.
    """

    regions: int
    share: float


class TooManyRegionsError(InputError):
    """The running count of regions exceeded `limit`."""


class RegionsTooFineError(InputError):
    """The regions cannot be distinguished or measured in float64."""


def regions(
    network: Network,
    window: ArrayLike = (-2, 2, -2, 2),
    *,
    limit: int = limits.MAX_REGIONS,
    progress: Callable[[SearchProgress], object] | None = None,
) -> Regions:
    """Find every polygon of a window on which a piecewise-linear network is one affine map.

    A region is one choice of linear piece for each unit, with positive area. Creases that agree
    to 12 digits count as one. Max pooling counts as rounds of pairwise comparisons, each a unit.

    Args:
        network: A network with piecewise-linear activations and affine features, and without a
            gate, norm or softmax.
        window: (xmin, xmax, ymin, ymax).
        limit: The maximum number of regions.
        progress: Called every few milliseconds with a `SearchProgress`.

    Returns:
        The regions, which tile the window.

    Raises:
        InputError: If an argument is invalid, the network is not piecewise linear, the count
            exceeds `limit`, or the regions are too thin to compute.
    """
    return run_to_completion(search_regions(network, window, limit, progress))


def search_regions(
    network: Network,
    window: ArrayLike,
    limit: int = limits.MAX_REGIONS,
    progress: Callable[[SearchProgress], object] | None = None,
) -> Task[Regions]:
    """Create the task that `regions` runs.

    Args:
        network: A piecewise-linear network.
        window: (xmin, xmax, ymin, ymax).
        limit: The maximum number of regions.
        progress: Called before each yield.

    Returns:
        A task that returns the regions, or raises `TooManyRegionsError` or `RegionsTooFineError`.

    Raises:
        InputError: If an argument is invalid. It is raised here, before the task starts.
    """
    limit = as_count(limit, "limit", minimum=1)
    limits.require_at_most(limit, limits.MAX_REGIONS, "regions as the limit")
    require_function(progress, "progress")
    search = _RegionSearch(require_network(network), as_window(window))
    return ignore_float_errors_in_task(search.find_regions(limit, progress))


class _Block(NamedTuple):
    """Polygons that have passed all steps before `step_index`, with their maps at that point."""

    polygons: Polygons
    step_index: int
    stack: MapStack


class _RegionSearch:
    def __init__(self, network: Network, window: Window) -> None:
        left, right, bottom, top = window
        if not 1e-304 < (right - left) * (top - bottom) < 1e304:
            raise RegionsTooFineError(
                f"Expected a window with an area from 1e-304 to 1e304, got {window}."
            )
        self.network = network
        self.steps = list(iter_steps(network))
        # True once a number has become zero beside others over 1e300 times as large.
        self.has_underflow = any(map(_has_weight_underflow, self.steps))

        kink_counts = {
            index: len(step.pieces.kinks)
            for index, step in enumerate(self.steps)
            if isinstance(step, ActivationStep)
        }
        self.layer_by_step = {index: layer for layer, index in enumerate(kink_counts)}
        self.last_kink_step = max(
            (index for index, count in kink_counts.items() if count), default=-1
        )
        self.block_size = _choose_block_size(network, list(kink_counts.values()))

        # The search uses coordinates of at most 2. Dividing by a power of two is exact.
        extents = np.abs(window).reshape(2, 2).max(axis=1)
        scale = np.array([math.ldexp(0.5, math.frexp(extent)[1]) for extent in extents])
        self.collector = RegionCollector(window, scale)

    def find_regions(
        self, limit: int, progress: Callable[[SearchProgress], object] | None
    ) -> Task[Regions]:
        reported = SearchProgress(1, 0.0)
        for _ in chain(self._search_in_floats(), self._search_exactly_if_needed()):
            region_count = self.collector.tree.region_count
            fraction = self.collector.finished_fraction
            if region_count > limit:
                raise TooManyRegionsError(
                    f"Expected at most {limit:,} regions, but the count passed that with "
                    f"{round_percent(fraction, 0):g}% of the window finished. "
                    "Choose a smaller window or network."
                )
            if progress is not None:
                # The exact search restarts both counts, and reported progress must not decrease.
                reported = SearchProgress(
                    max(reported.regions, region_count), max(reported.share, fraction)
                )
                progress(reported)
            yield
        return Regions(self.network, self.steps, self.collector)

    def _search_in_floats(self) -> Task[None]:
        # Freeing one large, untouched array raises glibc's trim threshold. Otherwise it returns
        # each block's arrays to the system, and page faults take a third of the time.
        np.empty(3 << 20)
        window = self.collector.tree.window
        if self.last_kink_step < 0:
            self.collector.add_regions(window)
            return
        identity = AffineMaps(np.eye(3, 2)[:, None, :] * self.collector.scale)
        # One generator for each layer on the current path of the depth-first search.
        generators = [self._split_block(_Block(window, 0, (identity,)))]
        while generators:
            try:
                with np.errstate(under="call", call=self._record_underflow):
                    block = next(generators[-1])
            except StopIteration:
                generators.pop()
                continue
            if block is not None:
                generators.append(self._split_block(block))
            yield

    def _split_block(self, block: _Block) -> Iterator[_Block | None]:
        """Split by the next activation. Yield blocks for the following one, or None to pause."""
        polygons = block.polygons
        index, stack, preactivations = run_until_activation(
            self.steps, block.step_index, block.stack
        )
        step = self.steps[index]
        assert preactivations is not None and isinstance(step, ActivationStep)
        if not len(step.pieces.kinks):
            stack, _ = apply_activation(step, stack, polygons.compute_centers())
            yield _Block(polygons, index + 1, stack)
            return
        lines = find_candidate_lines(polygons, preactivations, step.pieces.kinks)

        # On a small part of the plane, nearly half of a ReLU layer is zero everywhere. Dropping
        # those units shrinks the next matrix product.
        is_first_piece_zero = not (step.pieces.slopes[0] or step.pieces.intercepts[0])
        next_affine = (
            get_affine_step(self.steps[index + 1]) if index < self.last_kink_step else None
        )
        is_product_next = next_affine is not None and next_affine.layer.is_dense
        is_large = polygons.size > _MIN_PRUNING_POLYGONS
        if is_first_piece_zero and is_product_next and is_large and len(lines.active_units):
            stack = (*stack[:-1], stack[-1].select_units(lines.active_units))

        is_convolution_next = accepts_basis(self.steps, index + 1)
        can_use_basis = (
            is_convolution_next and polygons.size == 1 and not step.pieces.intercepts.any()
        )

        for parts in split_by_lines(polygons, preactivations, lines, self.collector.tree):
            self.collector.assign_new_cuts(self.layer_by_step[index])
            if parts is None:
                yield None
            elif index == self.last_kink_step:
                self.collector.add_regions(parts)
                yield None
            else:
                for cluster in parts.iter_clusters(self.block_size):
                    if can_use_basis:
                        saved = (maps.select_polygons(cluster.parents) for maps in stack[:-1])
                        outputs = apply_pieces_in_basis(preactivations, step.pieces, cluster)
                        yield _Block(cluster, index + 1, (*saved, outputs))
                        continue
                    inherited = tuple(maps.select_polygons(cluster.parents) for maps in stack)
                    activated, _ = apply_activation(step, inherited, cluster.compute_centers())
                    yield _Block(cluster, index + 1, activated)

    def _record_underflow(self, kind: str, flag: int) -> None:
        self.has_underflow = True

    def _search_exactly_if_needed(self) -> Task[None]:
        """Repeat the search in integer arithmetic if float64 may have lost regions."""
        float_result = self.collector
        resolution = float_result.estimate_resolution()
        if resolution > MIN_RELATIVE_THICKNESS and not self.has_underflow:
            return
        is_too_large = float_result.region_count * self.network.max_width > _MAX_EXACT_ELEMENTS
        self.collector = RegionCollector(float_result.window, float_result.scale)
        total_cost = 0.0
        cost_at_last_yield = 0.0
        for cost in ExactSearch(self.steps, self.collector).find_regions():
            total_cost += cost
            if total_cost > _MAX_EXACT_COST or is_too_large:
                if resolution < 4 * RELATIVE_TOLERANCE:
                    raise RegionsTooFineError(
                        "Some regions here are too thin for 64-bit floats, and the network is too "
                        "large to search in exact fractions. Choose fewer layers or units, or a "
                        "window nearer in size to the network's detail."
                    )
                self.collector = float_result
                break
            if total_cost > cost_at_last_yield + _EXACT_COST_PER_YIELD:
                cost_at_last_yield = total_cost
                yield
        yield


def _choose_block_size(network: Network, kink_counts: list[int]) -> int:
    """Choose the polygons per block, given the kink count of each layer with an activation."""
    width = network.max_width
    has_convolution = any(isinstance(leaf, Conv) for leaf in network.iter_leaves())
    max_elements = _MAX_CONV_BLOCK_ELEMENTS if has_convolution else _MAX_BLOCK_ELEMENTS
    element_count = min(max_elements, _MAX_STACK_ELEMENTS // max(len(kink_counts), 1))
    # Each (polygon, unit, kink) can give a line, so many kinks need smaller blocks.
    lines_per_unit = max(max(kink_counts, default=0) // 2, 1)
    return min(max(element_count // (width * lines_per_unit), 1), _MAX_BLOCK_POLYGONS)


def _has_weight_underflow(step: Step) -> bool:
    """Return whether rescaling the step's matrix turned a nonzero weight into zero."""
    affine = get_affine_step(step)
    if affine is None or not affine.exponent:
        return False
    return bool(np.count_nonzero(affine.weight) < np.count_nonzero(affine.layer.weight))
