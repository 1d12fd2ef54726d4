"""A binary space partition of the window, and the operation that splits polygons in two.

A point is the complex number x + iy. A line a·x + b·y + c = 0 has the normal a − ib and the offset
c, so that its value at the point p is the real part of normal · p, plus the offset.
"""

import numpy as np

from bendlab.engine.regions.polygons import ComplexArray, Polygons
from bendlab.engine.types import Array, Indices

_WINDOW_EDGES = 4
_INITIAL_CAPACITY = 1024


class CutTree:
    """Every cut made so far. Cut k has slots 2k and 2k + 1, for its negative and positive sides.

    The first four cuts are the edges of the window, and slot 0 is the root.

    Attributes:
        cut_count: The number of cuts, including the window's edges.
        normals: Each cut's unit normal. Entries from `cut_count` on are spare capacity.
        offsets: Each cut's offset.
        nodes: For each slot, the cut that splits it, or ~i if it is the finished region i.
        chords: The endpoints of the cuts after the first four, in batches of (2, cuts).
        has_ambiguous_sign: Whether any line passed within rounding error of a vertex.
        window: The window, as a batch of one polygon.
    """

    def __init__(self, left: float, right: float, bottom: float, top: float) -> None:
        self.cut_count = _WINDOW_EDGES
        self.normals: ComplexArray = np.resize(np.array([-1j, 1, -1j, 1]), _INITIAL_CAPACITY)
        self.offsets: Array = np.resize(-np.array([bottom, right, top, left]), _INITIAL_CAPACITY)
        self.nodes = np.zeros(2 * _INITIAL_CAPACITY, np.int32)
        self.chords: list[ComplexArray] = []
        self.has_ambiguous_sign = False
        corners = [(left, bottom), (right, bottom), (right, top), (left, top)]
        zero = np.zeros(1, np.intp)
        self.window = Polygons(
            vertices=np.array([[complex(x, y)] for x, y in corners]),
            edges=np.arange(_WINDOW_EDGES)[:, None],
            vertex_counts=zero + _WINDOW_EDGES,
            slots=zero,
            parents=zero,
        )

    @property
    def region_count(self) -> int:
        """The number of polygons so far. Each cut adds one."""
        return self.cut_count - _WINDOW_EDGES + 1

    def split_polygons(
        self,
        polygons: Polygons,
        indices: Indices,
        normals: ComplexArray,
        offsets: Array,
        values: Array,
    ) -> Polygons:
        """Split N polygons by one line each, and record the cuts.

        Args:
            polygons: A batch of polygons.
            indices: (N,). The polygons to split.
            normals: (N,). The normal of each line, which must cross its polygon's interior.
            offsets: (N,). The offset of each line.
            values: (max vertices, N). The line's value at each vertex, exactly zero where it
                passes through the vertex.

        Returns:
            2N polygons: all the negative halves, then all the positive halves.
        """
        count = len(indices)
        row_count = len(values)
        cuts = self.add_cuts(polygons.slots.take(indices), normals, offsets)

        # From here on, each array has one column for each half.
        indices = np.concatenate([indices, indices])
        cuts = np.concatenate([cuts, cuts])
        columns = np.arange(2 * count)
        siblings = columns - count  # Negative indices wrap around to the positive halves.
        vertex_counts = polygons.vertex_counts.take(indices)

        # By convexity, the vertices strictly inside a half are consecutive. `entry_rows` holds the
        # vertex just before them, and `inside_counts` their number.
        values = np.concatenate([-values, values], axis=1)
        is_inside = values > 0
        is_entry = is_inside.take(np.arange(1 - row_count, 1), axis=0) > is_inside
        row_numbers = np.arange(row_count, dtype=np.int32)[:, None]
        entry_rows = (is_entry * row_numbers).max(axis=0).astype(np.intp)
        enters_at_vertex = values.take(entry_rows * (2 * count) + columns) == 0
        entry_rows = np.minimum(entry_rows, vertex_counts - 1)
        inside_counts = entry_rows.take(siblings) - entry_rows
        inside_counts += vertex_counts * (inside_counts < 0) - enters_at_vertex.take(siblings)

        # A half consists of the point where the boundary enters it, its inside vertices, and its
        # sibling's entry point. `sources` holds flat indices into the parent's vertices, starting
        # at the entry row and wrapping around.
        rows = np.arange(inside_counts.max() + 2)[:, None]
        sources = rows * polygons.size + (entry_rows * polygons.size + indices)
        sources -= (rows >= vertex_counts - entry_rows) * (vertex_counts * polygons.size)
        vertices = polygons.vertices.take(sources, mode="clip")
        edges = polygons.edges.take(sources, mode="clip")
        entry_points = np.where(enters_at_vertex, vertices[0], self._intersect_cuts(edges[0], cuts))
        vertices[0] = entry_points
        is_past_inside = rows > inside_counts
        vertices = np.where(is_past_inside, entry_points.take(siblings), vertices)
        edges += is_past_inside * (cuts - edges)  # The closing edge lies on the new cut.

        self.chords.append(entry_points.reshape(2, count))
        slots = 2 * cuts + (siblings >= 0)
        return Polygons(vertices, edges, inside_counts + 2, slots, polygons.parents.take(indices))

    def add_cuts(self, slots: Indices, normals: ComplexArray, offsets: Array) -> Indices:
        """Insert N cuts into the tree.

        Args:
            slots: (N,). The slots of the polygons that they split.
            normals: (N,), of any nonzero length.
            offsets: (N,).

        Returns:
            (N,). The indices of the new cuts.
        """
        start = self.cut_count
        self.cut_count += len(slots)
        if self.cut_count > len(self.offsets):
            self.normals = np.resize(self.normals, 2 * self.cut_count)
            self.offsets = np.resize(self.offsets, 2 * self.cut_count)
            self.nodes = np.resize(self.nodes, 4 * self.cut_count)
        lengths = np.abs(normals)
        self.normals[start : self.cut_count] = normals / lengths
        self.offsets[start : self.cut_count] = offsets / lengths
        cuts = np.arange(start, self.cut_count)
        self.nodes[slots] = cuts
        return cuts

    def compute_separation(self) -> float:
        """Measure how far the median cut is from being axis-parallel or passing through 0.

        Cuts that are exactly so have no rounding error, and are excluded.
        """
        normals = self.normals[_WINDOW_EDGES : self.cut_count]
        offsets = self.offsets[_WINDOW_EDGES : self.cut_count]
        medians = []
        for deviations in (normals.real * normals.imag, offsets):
            nonzero = deviations[deviations != 0]
            if len(nonzero):
                medians.append(float(np.median(np.abs(nonzero))))
        return min(medians, default=1.0)

    def locate_points(self, points: ComplexArray) -> Indices:
        """Return the region index of each point. A point on a cut goes to the negative side."""
        nodes = np.full(len(points), self.nodes[0], np.intp)
        pending = np.flatnonzero(nodes >= 0)
        while len(pending):  # All points that have not reached a leaf descend one level.
            cuts = nodes[pending]
            values = (self.normals[cuts] * points[pending]).real + self.offsets[cuts]
            children = self.nodes[2 * cuts + (values > 0)]
            nodes[pending] = children
            pending = pending[children >= 0]
        return ~nodes

    def _intersect_cuts(self, first: Indices, second: Indices) -> ComplexArray:
        """Intersect pairs of cuts, by moving along the first from its point nearest the origin.

        Interpolating between vertices would propagate their errors, and lose small regions in a
        large window. With this method, lines through the origin also meet exactly there.
        """
        unit_normals = self.normals.take(first).conj()
        normal_distances = -self.offsets.take(first)
        rotations = self.normals.take(second) * unit_normals
        second_values = rotations.real * normal_distances + self.offsets.take(second)
        tangent_distances = second_values / rotations.imag
        points: ComplexArray = unit_normals * (normal_distances + 1j * tangent_distances)
        return points
