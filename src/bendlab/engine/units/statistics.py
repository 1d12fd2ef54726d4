"""Classification of every unit as dead, silent, saturated or alive, over data and a window."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from bendlab.engine import limits
from bendlab.engine.errors import InputError
from bendlab.engine.geometry.windows import TIGHT_WINDOW, fit_window
from bendlab.engine.layers import Layer
from bendlab.engine.network import Network, require_network
from bendlab.engine.numerics import ignore_float_errors_in_task, iter_blocks
from bendlab.engine.regions import Regions
from bendlab.engine.rounding import round_percent
from bendlab.engine.tasks import Task, run_to_completion
from bendlab.engine.types import Array, Mask, Window
from bendlab.engine.units.activity import LayerResponse, get_unit_layers, iter_responses
from bendlab.engine.units.dead_units import find_dead_units
from bendlab.engine.validation import as_points, as_window, require_finite

VERDICTS = ("dead", "silent", "saturated", "alive")
"""A unit gets the first verdict that applies."""


@dataclass(frozen=True, eq=False, repr=False)
class LayerHealth:
    """Statistics of one layer's units over the data.

    Attributes:
        layer: The layer.
        verdicts: One for each unit. "dead": off on the data, and proved off on the whole window.
            "silent": off on the data. "saturated": active on none of it. Otherwise "alive".
        active: (units,). The fraction of points at which the slope's magnitude is at least 0.001.
        off: (units,). The fraction of points at which the activation is flat.
        mean: (units,). The mean of the output.
        spread: (units,). The standard deviation of the output.
    """

    layer: Layer
    verdicts: list[str]
    active: Array
    off: Array
    mean: Array
    spread: Array

    def __repr__(self) -> str:
        counts = [
            f"{self.verdicts.count(verdict)} {verdict}"
            for verdict in reversed(VERDICTS)
            if verdict in self.verdicts
        ]
        return (
            f"<{len(self.verdicts)} {self.layer.activation} units: {', '.join(counts)}; "
            f"{round_percent(self.active.mean()):g}% active>"
        )


def units(
    network: Network, points: ArrayLike, window: ArrayLike | None = None
) -> list[LayerHealth]:
    """Classify every unit as dead, silent, saturated or alive.

    Args:
        network: The network.
        points: (..., 2). The data.
        window: (xmin, xmax, ymin, ymax), on which "dead" is proved. By default, the bounding box
            of `points`. A unit that is off on the data but cannot be proved dead is "silent".

    Returns:
        One `LayerHealth` for each layer that has an activation.

    Raises:
        InputError: If `points` is empty or not finite, or another argument is invalid.
    """
    return run_to_completion(classify_units(network, points, window))


def classify_units(
    network: Network,
    points: ArrayLike,
    window: ArrayLike | None = None,
    *,
    limit: int = limits.MAX_REGIONS,
    known_regions: Regions | None = None,
) -> Task[list[LayerHealth]]:
    """Create the task that `units` runs.

    Args:
        network: The network.
        points: (..., 2). The data.
        window: (xmin, xmax, ymin, ymax). By default, the bounding box of `points`.
        limit: The maximum number of regions to search for a proof.
        known_regions: The regions of `network` on `window`, which save that search.

    Returns:
        A task that returns one `LayerHealth` for each layer that has an activation.

    Raises:
        InputError: If an argument is invalid. It is raised here, before the task starts.
    """
    network = require_network(network)
    points = as_points(points)
    require_finite(points, "points")
    if not points.size:
        raise InputError("Expected at least one point, got none.")
    x = points.reshape(-1, 2).T
    window = as_window(fit_window(x, TIGHT_WINDOW) if window is None else window)
    if known_regions is not None and (
        known_regions.window != window or known_regions.network != network
    ):
        raise InputError("Expected known_regions to belong to this network and window.")
    return ignore_float_errors_in_task(_compute_health(network, x, window, limit, known_regions))


class _LayerAccumulator:
    """Running statistics of one layer's units, over blocks of points."""

    def __init__(self, layer: Layer) -> None:
        self.layer = layer
        self.point_count = 0
        self.active_counts = np.zeros(layer.outputs)
        self.off_counts = np.zeros(layer.outputs)
        self.mean = np.zeros(layer.outputs)
        # The root of the sum of squared deviations. The sum itself could overflow.
        self.deviation_norm = np.zeros(layer.outputs)

    @property
    def is_silent(self) -> Mask:
        return np.asarray(self.off_counts == self.point_count)

    def add_block(self, response: LayerResponse) -> None:
        previous_count = self.point_count
        block_size = response.y.shape[1]
        self.point_count += block_size
        self.active_counts += np.count_nonzero(response.is_active(), axis=1)
        self.off_counts += np.count_nonzero(response.is_off(), axis=1)

        # Chan's parallel algorithm merges the block's moments with the running ones.
        block_mean = response.y.mean(axis=1)
        shift = block_mean - self.mean
        between_blocks = shift * np.sqrt(previous_count * block_size / self.point_count)
        within_block = _compute_row_norms(response.y - block_mean[:, None])
        self.deviation_norm = np.hypot(np.hypot(self.deviation_norm, between_blocks), within_block)
        self.mean += shift * (block_size / self.point_count)

    def build_health(self, is_dead: Mask) -> LayerHealth:
        conditions = [is_dead, self.is_silent, self.active_counts == 0]
        return LayerHealth(
            layer=self.layer,
            verdicts=np.select(conditions, VERDICTS[:3], default="alive").tolist(),
            active=self.active_counts / self.point_count,
            off=self.off_counts / self.point_count,
            mean=self.mean,
            spread=self.deviation_norm / np.sqrt(self.point_count),
        )


def _compute_health(
    network: Network, x: Array, window: Window, limit: int, known_regions: Regions | None
) -> Task[list[LayerHealth]]:
    accumulators = [_LayerAccumulator(layer) for layer in get_unit_layers(network)]
    for block in iter_blocks(x.shape[1], network.max_width // 4 + 1):
        responses = iter_responses(network, x[:, block])
        for accumulator, response in zip(accumulators, responses, strict=True):
            accumulator.add_block(response)
            yield
    candidates = [accumulator.is_silent for accumulator in accumulators]
    dead = yield from find_dead_units(network, candidates, window, limit, known_regions)
    return [
        accumulator.build_health(is_dead)
        for accumulator, is_dead in zip(accumulators, dead, strict=True)
    ]


def _compute_row_norms(rows: Array) -> Array:
    """Compute each row's Euclidean norm, even where the squares would overflow or underflow."""
    max_abs = np.maximum(np.abs(rows).max(axis=1), 1e-300)
    rows = rows / max_abs[:, None]
    norms: Array = max_abs * np.sqrt(np.einsum("ij,ij->i", rows, rows))
    return norms
