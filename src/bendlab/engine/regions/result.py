"""The result of a region search."""

import operator
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bendlab.engine.errors import InputError, format_value
from bendlab.engine.network import Network
from bendlab.engine.numerics import ignore_float_errors, iter_blocks
from bendlab.engine.regions.affine_maps import AffineMaps, PieceIndices
from bendlab.engine.regions.collector import RegionCollector
from bendlab.engine.regions.operations import ActivationStep, Step, run_steps
from bendlab.engine.rounding import round_significant
from bendlab.engine.types import Array, Indices, Window
from bendlab.engine.validation import as_points


class RegionIndexError(InputError, IndexError):
    """A region index that is out of range or not an integer."""


class Regions:
    """Convex polygons that tile a window. The network is one affine map on each.

    `bl.regions` creates it, and `len` gives the number of regions. The array attributes are
    read-only. Layers are counted from 0 among those with an activation, as in `bl.units`.

    Attributes:
        network: The network that was searched.
        window: (xmin, xmax, ymin, ymax).
        areas: (regions,).
        vertices: (total vertices, 2). All polygons' vertices, concatenated, counterclockwise.
        starts: (regions + 1,). Polygon i is `vertices[starts[i] : starts[i + 1]]`.
        creases: (regions − 1, 2, 2). The endpoints of the segments that divide the regions.
        crease_layers: (regions − 1,). The layer whose unit is at a kink along each crease. Max
            pooling counts as part of the layer before it.
    """

    network: Network
    window: Window
    areas: Array
    vertices: Array
    starts: Indices
    creases: Array
    crease_layers: NDArray[np.uint8]

    def __init__(self, network: Network, steps: Sequence[Step], collector: RegionCollector) -> None:
        self.network = network
        self.window = collector.window
        self._steps = steps
        self._tree = collector.tree
        self._scale = collector.scale
        self._stored_patterns = [np.array(layer) for layer in zip(*collector.patterns, strict=True)]
        self.areas = np.concatenate(collector.areas)
        self.vertices = collector.convert_to_plane(np.concatenate(collector.vertices))
        self.starts = np.concatenate([[0], *collector.vertex_counts]).cumsum()

        chords = self._tree.chords
        self._tree.chords = []  # `creases` replaces them.
        self.creases = collector.convert_to_plane(np.hstack([np.empty((2, 0), complex), *chords]).T)
        batch_sizes = np.array([batch.shape[1] for batch in chords], np.intp)
        is_comparison = np.array(
            [step.is_comparison for step in steps if isinstance(step, ActivationStep)], bool
        )
        self._pattern_order = is_comparison.argsort(stable=True).tolist()
        layer_indices = np.maximum((~is_comparison).cumsum() - 1, 0).astype(np.uint8)
        self.crease_layers = layer_indices[collector.chord_layers].repeat(batch_sizes)
        for array in (self.areas, self.starts, self.crease_layers):
            array.flags.writeable = False

    def __len__(self) -> int:
        return len(self.areas)

    def polygon(self, index: int) -> Array:
        """Return the vertices of one region.

        Args:
            index: The region, from 0 to `len(self) - 1`.

        Returns:
            (vertices, 2), counterclockwise.

        Raises:
            InputError: If `index` is out of range. It is also an `IndexError`.
        """
        index = self._validate_index(index)
        return self.vertices[self.starts[index] : self.starts[index + 1]]

    def polygons(self) -> list[Array]:
        """Return each region's vertices, (vertices, 2), counterclockwise."""
        vertices = self.vertices
        return [vertices[start:stop] for start, stop in pairwise(self.starts.tolist())]

    @cached_property
    def centres(self) -> Array:
        """(regions, 2). A point inside each region: the mean of its vertices."""
        vertex_counts = np.diff(self.starts)[:, None]
        # Summing in the search's coordinates avoids overflow.
        sums = np.add.reduceat(self.vertices / self._scale, self.starts[:-1])
        centers: Array = sums / vertex_counts
        centers *= self._scale
        centers.flags.writeable = False
        return centers

    def affine(self, index: int) -> tuple[Array, Array]:
        """Compute the network's affine map on one region.

        Args:
            index: The region, from 0 to `len(self) - 1`.

        Returns:
            A, (outputs, 2), and b, (outputs,), such that network(x) = A @ x + b on the region.

        Raises:
            InputError: If `index` is out of range. It is also an `IndexError`.
        """
        index = self._validate_index(index)
        matrices, offsets = self._compute_affine_maps(slice(index, index + 1))
        return matrices[0], offsets[0]

    def affines(self) -> tuple[Array, Array]:
        """Compute the network's affine map on every region.

        Returns:
            The matrices A, (regions, outputs, 2), and the offsets b, (regions, outputs).
        """
        blocks = iter_blocks(len(self), self.network.max_width)
        matrices, offsets = zip(*map(self._compute_affine_maps, blocks), strict=True)
        return np.concatenate(matrices), np.concatenate(offsets)

    def pattern(self, index: int) -> list[PieceIndices]:
        """Compute the activation pattern of one region.

        Args:
            index: The region, from 0 to `len(self) - 1`.

        Returns:
            One array (width,) for each layer: the linear piece that each unit is on, counted from
            the left. For ReLU, 0 is off and 1 is on. Then one array for each round of max
            pooling: 1 where the second value of a pair is larger.

        Raises:
            InputError: If `index` is out of range. It is also an `IndexError`.
        """
        index = self._validate_index(index)
        return [layer[0] for layer in self._compute_patterns(slice(index, index + 1))]

    def patterns(self) -> Iterator[list[PieceIndices]]:
        """Compute the activation patterns of all regions, in blocks that bound the memory.

        Returns:
            An iterator over consecutive blocks of regions. Each item has one array
            (regions in the block, width) for each layer, with the values of `pattern`.
        """
        blocks = iter_blocks(len(self), self.network.max_width // 2)
        return (self._compute_patterns(block) for block in blocks)

    @ignore_float_errors
    def locate(self, points: ArrayLike) -> Indices:
        """Find the region that contains each point.

        Args:
            points: (..., 2).

        Returns:
            (...). Region indices, with −1 for a point outside the window.

        Raises:
            InputError: If `points` is not an array of numbers with that shape.
        """
        points = as_points(points)
        x, y = points.reshape(-1, 2).T
        left, right, bottom, top = self.window
        indices = np.empty(len(x), np.intp)
        for block in iter_blocks(len(x), 1):
            scaled = x[block] / self._scale[0] + 1j * (y[block] / self._scale[1])
            indices[block] = self._tree.locate_points(scaled)
        is_inside = (left <= x) & (x <= right) & (bottom <= y) & (y <= top)
        indices[~is_inside] = -1
        return indices.reshape(points.shape[:-1])[()]

    @ignore_float_errors
    def _compute_affine_maps(self, block: slice) -> tuple[Array, Array]:
        centers = self.centres[block]
        points = np.vstack([centers.T, np.ones(len(centers))])
        stored_patterns = [layer[block] for layer in self._stored_patterns]
        identity = AffineMaps(np.eye(3, 2)[:, None, :].repeat(len(centers), axis=1))
        maps, _ = run_steps(self._steps, identity, points, stored_patterns)
        coefficients = np.ldexp(maps.coefficients, maps.exponent) + 0.0  # Turns −0.0 into 0.0.
        return coefficients[:2].transpose(1, 2, 0), coefficients[2]

    @ignore_float_errors
    def _compute_patterns(self, block: slice) -> list[PieceIndices]:
        if self._stored_patterns:
            return [self._stored_patterns[index][block].copy() for index in self._pattern_order]
        centers = self.centres[block]
        _, patterns = run_steps(self._steps, AffineMaps(centers[None]), centers.T)
        return [patterns[index] for index in self._pattern_order]

    def _validate_index(self, index: int) -> int:
        """Reject negative indices too, because `locate` returns −1 outside the window."""
        try:
            if 0 <= operator.index(index) < len(self):
                return operator.index(index)
        except TypeError:
            pass
        raise RegionIndexError(
            f"Expected a region index from 0 to {len(self) - 1}, got {format_value(index)}."
        )

    def __repr__(self) -> str:
        window = ", ".join(f"{bound:g}" for bound in self.window)
        min_area = round_significant(self.areas.min(), 3)
        max_area = round_significant(self.areas.max(), 3)
        areas = f"areas {min_area:g} to {max_area:g}"
        return f"<Regions: {len(self):,} in the window ({window}), {areas}>"
