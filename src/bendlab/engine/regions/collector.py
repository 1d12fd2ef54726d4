"""Accumulation of the finished polygons during a search."""

import numpy as np

from bendlab.engine.regions.affine_maps import PieceIndices
from bendlab.engine.regions.cut_tree import CutTree
from bendlab.engine.regions.polygons import ComplexArray, Polygons
from bendlab.engine.types import Array, Indices, Window

MIN_RELATIVE_THICKNESS = 2.0**-30
"""A region this thin, relative to its distance from the origin, has lost half of its digits."""

_REGIONS_PER_OUTLIER = 5000
"""About one region in this many is thin by chance."""


class RegionCollector:
    """The finished polygons of a search, in batches.

    Attributes:
        window: (xmin, xmax, ymin, ymax), in the network's coordinates.
        scale: (2,). Multiplies the search's coordinates to give the network's.
        tree: The cuts, in the search's coordinates.
        vertices: Each batch's vertices without padding, in the search's coordinates.
        vertex_counts: Each batch's vertex counts.
        areas: Each batch's areas, in the network's coordinates.
        chord_layers: The layer that made each batch of `tree.chords`.
        patterns: Each region's activation pattern. Only the exact search stores them, because
            its regions may contain no float64 point from which to recompute them.
        region_count: The number of finished regions.
        finished_fraction: The fraction of the window that they cover.
    """

    def __init__(self, window: Window, scale: Array) -> None:
        self.window = window
        self.scale = scale
        self.tree = CutTree(*(window / scale.repeat(2)).tolist())
        self.vertices: list[ComplexArray] = []
        self.vertex_counts: list[Indices] = []
        self.areas: list[Array] = []
        self.chord_layers: list[int] = []
        self.patterns: list[tuple[PieceIndices, ...]] = []
        self.region_count = 0
        self.finished_fraction = 0.0
        self._relative_thicknesses: list[float] = []  # Of the smallest regions only.

    def assign_new_cuts(self, layer_index: int) -> None:
        """Attribute the cuts made since the last call to the layer `layer_index`."""
        self.chord_layers += [layer_index] * (len(self.tree.chords) - len(self.chord_layers))

    def add_regions(self, polygons: Polygons, areas: Array | None = None) -> None:
        """Record finished polygons as leaves of the tree.

        Args:
            polygons: Polygons that no later layer splits.
            areas: (polygons,). By default they are computed from the vertices.
        """
        start = self.region_count
        self.region_count += polygons.size
        self.tree.nodes[polygons.slots] = ~np.arange(start, self.region_count)
        is_vertex = np.arange(len(polygons.vertices)) < polygons.vertex_counts[:, None]
        self.vertices.append(polygons.vertices.T[is_vertex])
        self.vertex_counts.append(polygons.vertex_counts)
        if areas is None:
            areas = self._measure_polygons(polygons.vertices)
        self.areas.append(areas)
        left, right, bottom, top = self.window
        fraction = float(areas.sum() / (right - left) / (top - bottom))
        if fraction > 0:
            self.finished_fraction = min(self.finished_fraction + fraction, 1.0)

    def estimate_resolution(self) -> float:
        """Estimate the size of the finest detail, relative to the coordinates that describe it.

        Where rounding has removed regions, their neighbors are very thin or the cuts nearly
        coincide. The thinnest few of thousands of regions are ignored as chance.
        """
        resolution = self.tree.compute_separation() if self.tree.has_ambiguous_sign else 1.0
        outlier_count = self.region_count // _REGIONS_PER_OUTLIER
        if outlier_count < len(self._relative_thicknesses):
            return min(resolution, sorted(self._relative_thicknesses)[outlier_count])
        return resolution

    def convert_to_plane(self, points: ComplexArray) -> Array:
        """Convert `points` to the network's coordinates, read-only (..., 2). May overwrite them."""
        coordinates = np.ascontiguousarray(points).view(np.float64).reshape(*points.shape, 2)
        coordinates[..., 0] *= self.scale[0]
        coordinates[..., 1] *= self.scale[1]
        coordinates.flags.writeable = False
        return coordinates

    def _measure_polygons(self, vertices: ComplexArray) -> Array:
        """Return the areas, and record the relative thickness of the smallest polygons."""
        # A fan of triangles from the first vertex. Padding adds triangles of zero area.
        diagonals = vertices[1:] - vertices[0]
        x = diagonals.real
        y = diagonals.imag
        areas: Array = np.abs((x[:-1] * y[1:] - x[1:] * y[:-1]).sum(axis=0)) / 2
        small = (areas < 16 * MIN_RELATIVE_THICKNESS).nonzero()[0]
        if len(small):
            lengths = np.abs(diagonals[:, small]).max(axis=0)
            distances = np.abs(vertices[:, small]).max(axis=0)
            self._relative_thicknesses += np.nan_to_num(areas[small] / lengths / distances).tolist()
        return np.asarray(areas * self.scale[0] * self.scale[1])
