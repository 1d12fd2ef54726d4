"""Adaptive sampling of the curves that a map makes of straight lines.

Each line starts as a polyline of equal steps. Every chord (a segment of the polyline) is tested at
an interior point, and split there if the curve deviates visibly from it.

Outputs are in window coordinates, in which the window is the unit square.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bendlab.engine.numerics import ignore_float_errors, iter_blocks
from bendlab.engine.tasks import Task
from bendlab.engine.types import Array, Indices, Mask, Window

TOLERANCE_PIXELS = 0.15
"""The largest distance from a chord to the curve at its test point."""
MAX_APPROXIMATE_ERROR = 0.01
"""When the budget is exhausted, chords with a larger error, in window widths, are omitted."""
MAX_PATH_LENGTH = 500.0
"""The total length of all curves, in window widths. A rasterizer's time and memory grow with it.

A straight grid has a length of about 40.
"""
DOT_PIXELS = 1.0
"""The length of the segment that marks a sample with no chord on either side."""

_ERROR_SAFETY_FACTOR = 2.5
"""How much larger a chord's error may be away from its test point."""
_VISIBLE_MIN = -0.1
_VISIBLE_MAX = 1.1
_MAX_CHORD_LENGTH = 2.0
"""Longer visible chords are always split, so clipping to the range below moves nothing visible."""
_CLIP_MIN = -4.0
_CLIP_MAX = 5.0
_DISCONTINUITY_ROUNDS = 40
"""A chord that still deviates after more rounds than this is taken to span a discontinuity."""
_COLLINEARITY_PIXELS = 1e-9


class LineSegments(NamedTuple):
    """L segments origin + t·direction, for t from start to end.

    Attributes:
        origins: The points at t = 0: (2, L).
        directions: The direction vectors: (2, L).
        starts: The first t of each segment: (L,).
        ends: The last t of each segment: (L,).
    """

    origins: Array
    directions: Array
    starts: Array
    ends: Array


class SamplingBudget(NamedTuple):
    """Limits on the work of `sample_curves`.

    Attributes:
        initial_steps: The number of equal steps along each line, before any is split.
        max_rounds: The maximum number of rounds of splitting.
        max_points: The number of evaluations after which splitting stops.
        is_preview: Whether to keep unresolved chords, because a full result will replace this one.
    """

    initial_steps: int = 256
    max_rounds: int = 60
    max_points: int = 200_000
    is_preview: bool = False


class SampledCurves(NamedTuple):
    """Polylines that approximate the curves.

    Attributes:
        points: The vertices in window coordinates, in order along each line: (N, 2). A row of NaN
            marks a gap.
        lines: The index of each vertex's line: (N,).
        exact: False if the budget or `MAX_PATH_LENGTH` was exceeded. Unresolved parts of a curve
            are then dots.
    """

    points: Array
    lines: Indices
    exact: bool


class _Samples(NamedTuple):
    """N points on the curves: line indices (N,), parameters t (N,) and outputs y (2, N)."""

    lines: Indices
    t: Array
    y: Array

    def select_points(self, indices: Indices) -> _Samples:
        return _Samples(self.lines[indices], self.t[indices], self.y.take(indices, axis=1))


class _ChordErrors(NamedTuple):
    """Masks (N,) that classify chords. Each of the last two implies the first."""

    needs_split: Mask
    is_too_long: Mask
    is_inaccurate: Mask


def sample_curves(
    transform: Callable[[Array], Array],
    width: int,
    lines: LineSegments,
    window: Window,
    pixels: float,
    budget: SamplingBudget,
) -> Task[SampledCurves]:
    """Approximate the images of straight lines by polylines.

    Args:
        transform: The map, from columns (2, N) to columns (2, N).
        width: The largest width inside `transform`, which determines the block size.
        lines: The segments to map.
        window: The visible part of the output plane. Chords outside it are not refined.
        pixels: The width of the window on screen.
        budget: The limits on refinement.

    Returns:
        A task that computes the polylines.
    """
    window_origin = np.array([[window[0]], [window[2]]])
    window_size = np.array([[window[1]], [window[3]]]) - window_origin

    @ignore_float_errors
    def evaluate_block(line_indices: Indices, t: Array) -> Array:
        origins = lines.origins.take(line_indices, axis=1)
        directions = lines.directions.take(line_indices, axis=1)
        y: Array = (transform(origins + t * directions) - window_origin) / window_size
        y += y[0] * 0.0 + y[1] * 0.0  # If either coordinate is infinite or NaN, both become NaN.
        return y

    def evaluate_samples(line_indices: Indices, t: Array) -> Task[_Samples]:
        y = np.empty((2, len(t)))
        for block in iter_blocks(len(t), width):
            y[:, block] = evaluate_block(line_indices[block], t[block])
            yield
        return _Samples(line_indices, t, y)

    t = np.linspace(lines.starts, lines.ends, budget.initial_steps + 1, axis=1).ravel()
    line_indices = np.repeat(np.arange(len(lines.starts)), budget.initial_steps + 1)
    initial_samples = yield from evaluate_samples(line_indices, t)
    samples, is_exact = yield from _refine_chords(evaluate_samples, initial_samples, pixels, budget)

    samples = samples.select_points(np.lexsort((samples.t, samples.lines)))
    samples = samples._replace(y=samples.y.clip(_CLIP_MIN, _CLIP_MAX))
    is_vertex = _find_vertices(samples, pixels)
    curves = SampledCurves(samples.y[:, is_vertex].T, samples.lines[is_vertex], is_exact)
    curves = _limit_path_length(curves)
    return curves if curves.exact else _mark_isolated_samples(curves, pixels)


def _refine_chords(
    evaluate_samples: Callable[[Indices, Array], Task[_Samples]],
    initial_samples: _Samples,
    pixels: float,
    budget: SamplingBudget,
) -> Task[tuple[_Samples, bool]]:
    """Split chords in rounds. Return all samples, unsorted, and whether all chords converged."""
    batches = [initial_samples]
    sample_count = len(initial_samples.t)
    is_exact = True
    # Chord i runs from point i of `starts` to point i of `ends`.
    start_indices = np.flatnonzero(initial_samples.lines[:-1] == initial_samples.lines[1:])
    starts = initial_samples.select_points(start_indices)
    ends = initial_samples.select_points(start_indices + 1)
    has_inaccurate_parent = np.zeros(len(start_indices), dtype=bool)

    for round_number in range(1, budget.max_rounds + 1):
        fractions = _choose_split_fractions(sample_count, len(starts.t))
        t = starts.t + fractions * (ends.t - starts.t)
        midpoints = yield from evaluate_samples(starts.lines, t)
        sample_count += len(t)
        needs_split, is_too_long, is_inaccurate = _classify_chords(
            starts.y, midpoints.y, ends.y, fractions, pixels
        )
        # A chord that deviates, but has no float between its ends, spans a discontinuity.
        is_gap = needs_split & ((t == starts.t) | (t == ends.t))
        is_last_round = (
            round_number == budget.max_rounds
            or sample_count + 2 * needs_split.sum() > budget.max_points
        )
        if is_last_round:
            if round_number > _DISCONTINUITY_ROUNDS:
                is_gap |= needs_split
            is_exact = not (needs_split & ~is_gap).any()
            is_gap |= is_too_long
            if not budget.is_preview:
                # One test can pass by chance, so half of an inaccurate chord must have converged.
                is_gap |= is_inaccurate | (needs_split & has_inaccurate_parent)
        midpoints.y[:, is_gap] = np.nan
        # The stable sort then puts a gap between its chord's ends, even if no float lies there.
        batches.append(midpoints._replace(t=np.where(is_gap, starts.t, t)))

        split_indices = np.flatnonzero(needs_split & ~is_gap)
        if is_last_round or not split_indices.size:
            break
        has_inaccurate_parent = np.tile(is_inaccurate[split_indices], 2)
        midpoints = midpoints.select_points(split_indices)
        starts = _concatenate_samples([starts.select_points(split_indices), midpoints])
        ends = _concatenate_samples([midpoints, ends.select_points(split_indices)])
    return _concatenate_samples(batches), is_exact


def _concatenate_samples(batches: list[_Samples]) -> _Samples:
    return _Samples(
        lines=np.concatenate([batch.lines for batch in batches]),
        t=np.concatenate([batch.t for batch in batches]),
        y=np.concatenate([batch.y for batch in batches], axis=1),
    )


def _choose_split_fractions(start: int, count: int) -> Array:
    """Return where to test each of `count` chords, as fractions of its length from 0.4 to 0.6.

    Exact midpoints would form a lattice, on which a fast periodic map aliases to a slow one and
    passes every test. A quadratic Weyl sequence has no period, and is the same on every machine.
    """
    index = np.arange(start, start + count, dtype=np.float64)
    fractions: Array = 0.4 + 0.2 * (index * index * (5**0.5 - 1) / 2 % 1)
    return fractions


@ignore_float_errors
def _classify_chords(
    start: Array, midpoint: Array, end: Array, fractions: Array, pixels: float
) -> _ChordErrors:
    """Compare chords from `start` to `end` (2, N) with the curve's `midpoint` at `fractions`."""
    deviation = np.abs(midpoint - (start * (1 - fractions) + end * fractions))
    # The bounding box of each piece of the curve.
    padding = _ERROR_SAFETY_FACTOR * deviation
    low = np.minimum(start, end) - padding
    high = np.maximum(start, end) + padding
    is_visible = ((high > _VISIBLE_MIN) & (low < _VISIBLE_MAX)).all(axis=0)
    is_too_long = is_visible & (np.abs(end - start) > _MAX_CHORD_LENGTH).any(axis=0)
    nan_count = np.isnan(start[0]).astype(np.int8) + np.isnan(midpoint[0]) + np.isnan(end[0])
    crosses_domain_boundary = (nan_count == 1) | (nan_count == 2)
    error = np.where(is_visible, deviation[0] + deviation[1], 0.0)
    needs_split = (error > TOLERANCE_PIXELS / pixels) | is_too_long | crosses_domain_boundary
    return _ChordErrors(needs_split, is_too_long, needs_split & (error > MAX_APPROXIMATE_ERROR))


@ignore_float_errors
def _find_vertices(samples: _Samples, pixels: float) -> Mask:
    """Mark the sorted samples that linear interpolation in t between their neighbors misses."""
    lines, t, y = samples
    fractions = (t[1:-1] - t[:-2]) / (t[2:] - t[:-2])
    interpolated = y[:, :-2] + fractions * (y[:, 2:] - y[:, :-2])
    is_redundant = np.abs(interpolated - y[:, 1:-1]).sum(axis=0) < _COLLINEARITY_PIXELS / pixels
    is_vertex = np.ones(len(lines), dtype=bool)
    is_vertex[1:-1] = ~is_redundant | (lines[:-2] != lines[2:])
    return is_vertex


def _limit_path_length(curves: SampledCurves) -> SampledCurves:
    """Replace the longest chords by gaps, until the others fit in `MAX_PATH_LENGTH`."""
    steps = np.diff(curves.points.clip(_VISIBLE_MIN, _VISIBLE_MAX), axis=0)
    lengths = np.nan_to_num(np.hypot(*steps.T)) * (np.diff(curves.lines) == 0)
    if lengths.sum() <= MAX_PATH_LENGTH:
        return curves
    order = lengths.argsort(kind="stable")
    gap_indices = np.sort(order[lengths[order].cumsum() > MAX_PATH_LENGTH]) + 1
    points = np.insert(curves.points, gap_indices, np.nan, axis=0)
    lines = np.insert(curves.lines, gap_indices, curves.lines[gap_indices])
    return SampledCurves(points, lines, exact=False)


def _mark_isolated_samples(curves: SampledCurves, pixels: float) -> SampledCurves:
    """Turn samples that have no chord into dots. They are true points of the curves."""
    is_defined = ~np.isnan(curves.points[:, 0])
    is_chord = is_defined[:-1] & is_defined[1:] & (np.diff(curves.lines) == 0)
    has_chord = np.r_[False, is_chord] | np.r_[is_chord, False]
    isolated_indices = np.flatnonzero(is_defined & ~has_chord)
    dot_ends = curves.points[isolated_indices] + [DOT_PIXELS / pixels, 0]
    points = np.insert(curves.points, isolated_indices + 1, dot_ends, axis=0)
    lines = np.insert(curves.lines, isolated_indices + 1, curves.lines[isolated_indices])
    return SampledCurves(points, lines, exact=False)
