"""Many convex polygons in flat arrays. A point is the complex number x + iy."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bendlab.engine.types import Array, Indices

ComplexArray = NDArray[np.complex128]


class Polygons(NamedTuple):
    """A batch of convex polygons, one in each column.

    Attributes:
        vertices: (max vertices, polygons), counterclockwise. A shorter polygon is padded with its
            last vertex.
        edges: (max vertices, polygons). The cut that contains the edge leaving each vertex.
        vertex_counts: (polygons,).
        slots: (polygons,). Each polygon's position in the `CutTree`.
        parents: (polygons,). The polygon that contained it before the current layer's cuts.
    """

    vertices: ComplexArray
    edges: Indices
    vertex_counts: Indices
    slots: Indices
    parents: Indices

    @property
    def size(self) -> int:
        """The number of polygons."""
        return len(self.vertex_counts)

    def select_polygons(self, indices: Indices) -> Polygons:
        """Return the polygons at `indices`, without padding that none of them needs."""
        vertex_counts = self.vertex_counts.take(indices)
        row_count = vertex_counts.max()
        return Polygons(
            self.vertices[:row_count].take(indices, axis=1),
            self.edges[:row_count].take(indices, axis=1),
            vertex_counts,
            self.slots.take(indices),
            self.parents.take(indices),
        )

    def iter_clusters(self, max_size: int) -> Iterator[Polygons]:
        """Partition into groups of at most `max_size` nearby polygons, as a k-d tree does."""

        def partition_indices(indices: Indices) -> Iterator[Indices]:
            group_count = -(-len(indices) // max_size)
            if group_count == 1:
                yield indices
                return
            positions = self.vertices[0].take(indices)
            coordinates = max(positions.real, positions.imag, key=np.ptp)  # The longer axis.
            middle = len(indices) * (group_count // 2) // group_count
            indices = indices.take(coordinates.argpartition(middle))
            yield from partition_indices(indices[:middle])
            yield from partition_indices(indices[middle:])

        if self.size <= max_size:
            return iter([self])
        return map(self.select_polygons, partition_indices(np.arange(self.size)))

    def compute_centers(self) -> Array:
        """Return the mean of each polygon's vertices, as columns (x, y, 1) of (3, polygons)."""
        padding = len(self.vertices) - self.vertex_counts
        means = (self.vertices.sum(axis=0) - padding * self.vertices[-1]) / self.vertex_counts
        return np.array([means.real, means.imag, np.ones(self.size)])

    def compute_bounding_boxes(self) -> tuple[Array, Array]:
        """Compute each polygon's bounding box.

        Returns:
            The centers as columns (x, y, 1) of (3, polygons), and the half widths and half
            heights, (2, polygons).
        """
        coordinates = self.vertices.view(np.float64)  # x and y alternate along each row.
        low = coordinates.min(axis=0).reshape(-1, 2).T
        high = coordinates.max(axis=0).reshape(-1, 2).T
        centers = np.ones((3, self.size))
        centers[:2] = (low + high) / 2
        return centers, np.ascontiguousarray(high - low) / 2


def concatenate_polygons(batches: Sequence[Polygons]) -> Polygons:
    """Join batches into one, padded to the largest vertex count."""
    if len(batches) == 1:
        return batches[0]
    vertex_counts = np.concatenate([batch.vertex_counts for batch in batches])
    slots = np.concatenate([batch.slots for batch in batches])
    parents = np.concatenate([batch.parents for batch in batches])
    shape = (max(len(batch.vertices) for batch in batches), len(vertex_counts))
    vertices = np.empty(shape, np.complex128)
    edges = np.empty(shape, np.intp)
    start = 0
    for batch in batches:
        row_count = len(batch.vertices)
        columns = slice(start, start + batch.size)
        vertices[:row_count, columns] = batch.vertices
        vertices[row_count:, columns] = batch.vertices[-1]
        edges[:row_count, columns] = batch.edges
        edges[row_count:, columns] = batch.edges[-1]
        start = columns.stop
    return Polygons(vertices, edges, vertex_counts, slots, parents)
