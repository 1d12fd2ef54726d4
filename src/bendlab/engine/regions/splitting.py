"""Splitting polygons along every line on which a unit of one layer is at a kink."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bendlab.engine.regions.affine_maps import Preactivations, compute_weighted_sums
from bendlab.engine.regions.cut_tree import CutTree
from bendlab.engine.regions.polygons import ComplexArray, Polygons, concatenate_polygons
from bendlab.engine.types import Array, Indices

_MAX_BATCH_VERTICES = 1 << 17
"""Bounds both the memory of one round and the time between two yields."""


class CandidateLines(NamedTuple):
    """The kink lines of one layer that may cross a polygon. Each belongs to one polygon.

    Attributes:
        normals: (lines,), as in `CutTree`.
        offsets: (lines,).
        sources: (lines,). Each line's flat index in the layer's (polygons, width) arrays.
        active_units: The units that may exceed their first kink on some polygon.
    """

    normals: ComplexArray
    offsets: Array
    sources: Indices
    active_units: Indices


def find_candidate_lines(
    polygons: Polygons, preactivations: Preactivations, kinks: Array
) -> CandidateLines:
    """Find the kink lines that intersect each polygon's bounding box.

    Args:
        polygons: A batch of polygons.
        preactivations: The layer's preactivations on them.
        kinks: The preactivation values at which the activation changes slope, ascending.

    Returns:
        The lines. They include every line that crosses a polygon.
    """
    maps = preactivations.maps
    kinks = maps.scale_values(kinks)
    centers, half_sizes = polygons.compute_bounding_boxes()

    # Both are (polygons, width). On a box, a preactivation stays within center value ± radius.
    center_values = maps.evaluate_at(centers)
    radii = compute_weighted_sums(half_sizes, preactivations.abs_slopes)
    radii += preactivations.max_error

    is_active = (center_values > kinks[0]).any(axis=0)
    has_nonzero_kink = kinks.any()
    sources_by_kink = []
    for kink in kinks:
        distances = center_values - kink if has_nonzero_kink else center_values
        np.abs(distances, out=distances)
        sources_by_kink.append((distances < radii).ravel().nonzero()[0])
    sources = np.concatenate(sources_by_kink)
    is_active[sources % len(is_active)] = True

    a, b, c = maps.coefficients.reshape(3, -1).take(sources, axis=1)
    offsets = c - kinks.repeat([len(indices) for indices in sources_by_kink])
    normals = a - 1j * b
    if not normals.all():  # A constant on its kink crosses nothing.
        is_line = normals != 0
        normals = normals[is_line]
        offsets = offsets[is_line]
        sources = sources[is_line]
    return CandidateLines(normals, offsets, sources, is_active.nonzero()[0])


def split_by_lines(
    polygons: Polygons, preactivations: Preactivations, lines: CandidateLines, tree: CutTree
) -> Iterator[Polygons | None]:
    """Split polygons until no line crosses any part.

    Args:
        polygons: A batch of polygons.
        preactivations: The layer's preactivations on them.
        lines: The result of `find_candidate_lines`.
        tree: Records the cuts.

    Yields:
        The parts in large batches, and None wherever the caller can pause.
    """
    finished: list[Polygons] = []
    polygon_count = 0
    row_count = 0
    for parts in _run_rounds(polygons, preactivations, lines, tree):
        if parts is not None:
            polygon_count += parts.size
            row_count = max(row_count, len(parts.vertices))
            if finished and polygon_count * row_count > 2 * _MAX_BATCH_VERTICES:
                yield concatenate_polygons(finished)
                finished = []
                polygon_count = parts.size
                row_count = len(parts.vertices)
            finished.append(parts)
        yield None
    yield concatenate_polygons(finished)


def _run_rounds(
    polygons: Polygons, preactivations: Preactivations, lines: CandidateLines, tree: CutTree
) -> Iterator[Polygons | None]:
    """Yield the polygons that each round finishes.

    A round drops the (polygon, line) pairs that do not cross, splits every polygon by one of its
    lines, and passes its other lines to both halves. Pair i is polygon `pair_polygons[i]` and line
    `pair_lines[i]`.
    """
    width = preactivations.maps.coefficients.shape[2]
    polygons = polygons._replace(parents=np.arange(polygons.size))
    pending = [(polygons, lines.sources // width, np.arange(len(lines.sources)))]
    while pending:
        polygons, pair_polygons, pair_lines = pending.pop()
        if len(pair_lines) * len(polygons.vertices) > _MAX_BATCH_VERTICES and polygons.size > 1:
            for half in np.array_split(np.arange(polygons.size), 2):
                in_half = (half[0] <= pair_polygons) & (pair_polygons <= half[-1])
                batch = polygons.select_polygons(half)
                pending.append((batch, pair_polygons[in_half] - half[0], pair_lines[in_half]))
            continue

        # A pair's score is ½ if the line passes through the middle, and at most 0 if it misses.
        vertices = polygons.vertices.take(pair_polygons, axis=1)
        values = _evaluate_lines(vertices, lines, pair_lines, preactivations, tree)
        del vertices
        high = values.max(axis=0)
        low = values.min(axis=0)
        scores = np.minimum(high, -low) / (high - low)
        crossing_pairs = (scores > 0).nonzero()[0]
        pair_polygons = pair_polygons.take(crossing_pairs)
        scores = scores.take(crossing_pairs)
        best_scores = np.zeros(polygons.size)
        np.maximum.at(best_scores, pair_polygons, scores)
        crossed = (best_scores > 0).nonzero()[0]
        uncrossed = (best_scores == 0).nonzero()[0]

        yield polygons.select_polygons(uncrossed) if len(uncrossed) else None
        if not len(crossed):
            continue

        # Renumber the crossed polygons from 0, and split each by its best line.
        new_indices = np.empty(polygons.size, np.intp)
        new_indices[crossed] = np.arange(len(crossed))
        pair_polygons = new_indices.take(pair_polygons)
        best_pairs = (scores == best_scores.take(crossed).take(pair_polygons)).nonzero()[0]
        chosen_pairs = np.empty(len(crossed), np.intp)
        chosen_pairs[pair_polygons.take(best_pairs)] = crossing_pairs.take(best_pairs)
        chosen_lines = pair_lines.take(chosen_pairs)
        halves = tree.split_polygons(
            polygons,
            crossed,
            normals=lines.normals.take(chosen_lines),
            offsets=lines.offsets.take(chosen_lines),
            values=values.take(chosen_pairs, axis=1),
        )

        is_unused = crossing_pairs != chosen_pairs.take(pair_polygons)
        pair_polygons = pair_polygons[is_unused]
        pair_lines = pair_lines.take(crossing_pairs[is_unused])
        if len(pair_lines):
            pair_polygons = np.concatenate([pair_polygons, pair_polygons + len(crossed)])
            pending.append((halves, pair_polygons, np.concatenate([pair_lines, pair_lines])))
        else:
            yield halves


def _evaluate_lines(
    vertices: ComplexArray,
    lines: CandidateLines,
    indices: Indices,
    preactivations: Preactivations,
    tree: CutTree,
) -> Array:
    """Evaluate line `indices[i]` at `vertices[:, i]`. Values within rounding error become zero."""
    values: Array = (vertices * lines.normals.take(indices)).real + lines.offsets.take(indices)
    magnitudes = np.abs(values)
    if magnitudes.size and magnitudes.min() < 4 * preactivations.max_error:
        errors = preactivations.compute_errors().reshape(3, -1)
        a_error, b_error, c_error = errors.take(lines.sources.take(indices), axis=1)
        is_ambiguous = magnitudes < (a_error + b_error) * np.abs(vertices) + c_error
        values[is_ambiguous] = 0.0
        tree.has_ambiguous_sign |= bool(is_ambiguous.any())
    return values
