"""Per-unit summaries of a network: each unit's verdict, and a thumbnail of its output."""

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from bendlab.engine.kinks import snap_to_kinks
from bendlab.engine.network import Network
from bendlab.engine.numerics import (
    get_pixel_centers,
    ignore_float_errors,
    ignore_float_errors_in_task,
    iter_blocks,
)
from bendlab.engine.tasks import Task
from bendlab.engine.types import Array, Mask, Window
from bendlab.engine.units import (
    VERDICTS,
    LayerHealth,
    LayerResponse,
    get_unit_layers,
    iter_responses,
)
from bendlab.lab.model.scene import Point
from bendlab.lab.rendering.cost_model import choose_resolution

_MAX_THUMBNAILS = 2048
_MAX_THUMBNAILS_PER_LAYER = 128
_THUMBNAIL_BUDGET = 3e9
_MIN_RESOLUTION = 4
_UNDEFINED_LEVEL = 1
_ZERO_LEVEL = 128
_LEVELS_PER_SIGN = 126
_GOLDEN_ANGLE = np.pi * (3 - 5**0.5)


class Thumbnails(Struct, frozen=True, eq=False):
    """The outputs of a layer's first units over the window.

    Attributes:
        count: The number of units.
        resolution: The number of pixels along each axis of a thumbnail.
        levels: The pixels (count, side²), from the top left. 0 means that the unit is off with
            output 0, and 1 that it is undefined. Levels 2 to 254 are the output relative to the
            unit's peak magnitude, with zero at 128.
    """

    count: int
    resolution: int
    levels: NDArray[np.uint8]


class UnitRow(Struct, frozen=True, eq=False):
    """A summary of one layer's units.

    Attributes:
        activation: The layer's activation.
        verdicts: Each unit's index into `VERDICTS`.
        active_fraction: The fraction of pairs of a unit and a data point for which the unit is
            active.
        mean: The mean output over units and data.
        std: The standard deviation of the outputs over units and data.
        thumbnails: The thumbnails of the first units.
    """

    activation: str
    verdicts: NDArray[np.uint8]
    active_fraction: float
    mean: float
    std: float
    thumbnails: Thumbnails


def get_thumbnail_counts(network: Network) -> list[int]:
    """Return the number of thumbnails for each layer with an activation."""
    layers = get_unit_layers(network)
    return [
        min(layer.outputs, _MAX_THUMBNAILS_PER_LAYER, _MAX_THUMBNAILS // len(layers))
        for layer in layers
    ]


def compute_thumbnails(
    network: Network, window: Window, resolution: int = 32
) -> Task[list[Thumbnails]]:
    """Sample the units' outputs over a window.

    Args:
        network: The network to evaluate.
        window: The input window.
        resolution: The maximum number of pixels along each axis. A large network gets fewer.

    Returns:
        One entry for each layer with an activation.
    """
    resolution = choose_resolution(network, _THUMBNAIL_BUDGET, _MIN_RESOLUTION, resolution)
    return ignore_float_errors_in_task(_render_thumbnails(network, window, resolution))


def _render_thumbnails(network: Network, window: Window, resolution: int) -> Task[list[Thumbnails]]:
    pixel_count = resolution * resolution
    # Both lists hold an array (units, pixels) for each layer.
    layer_outputs = [
        np.empty((unit_count, pixel_count)) for unit_count in get_thumbnail_counts(network)
    ]
    off_masks = [np.empty(outputs.shape, bool) for outputs in layer_outputs]
    for block in iter_blocks(pixel_count, network.max_width // 4 + 1):
        points = get_pixel_centers(window, resolution, resolution, block)
        responses = iter_responses(network, points)
        for outputs, is_off, response in zip(layer_outputs, off_masks, responses, strict=True):
            unit_count = len(outputs)
            outputs[:, block] = response.y[:unit_count]
            is_off[:, block] = response.is_off()[:unit_count] & (outputs[:, block] == 0)
            yield
    return [
        Thumbnails(len(outputs), resolution, _quantize_outputs(outputs, is_off))
        for outputs, is_off in zip(layer_outputs, off_masks, strict=True)
    ]


def _quantize_outputs(outputs: Array, is_off: Mask) -> NDArray[np.uint8]:
    is_finite = np.isfinite(outputs)
    # The smallest positive float as the initial peak avoids 0 / 0.
    peaks = np.abs(outputs).max(axis=1, keepdims=True, where=is_finite, initial=5e-324)
    # Adding 0.5 makes the conversion to integers round to the nearest level.
    levels = _ZERO_LEVEL + 0.5 + _LEVELS_PER_SIGN * (outputs / peaks)
    levels[~is_finite] = _UNDEFINED_LEVEL
    levels[is_off] = 0
    return np.asarray(levels, dtype=np.uint8)


@ignore_float_errors
def build_unit_rows(statistics: list[LayerHealth], thumbnails: list[Thumbnails]) -> list[UnitRow]:
    """Summarize each layer's units.

    Args:
        statistics: The per-unit statistics of each layer with an activation.
        thumbnails: The thumbnails of the same layers.

    Returns:
        One row for each layer.
    """
    rows = []
    for health, layer_thumbnails in zip(statistics, thumbnails, strict=True):
        verdicts = np.array([VERDICTS.index(name) for name in health.verdicts], np.uint8)
        mean = float(health.mean.mean())
        # The law of total variance, with hypot so that the squares cannot overflow.
        unit_deviations = np.hypot(health.spread, health.mean - mean)
        std = np.hypot.reduce(unit_deviations) / len(verdicts) ** 0.5
        rows.append(
            UnitRow(
                activation=health.layer.activation,
                verdicts=verdicts,
                active_fraction=float(health.active.mean()),
                mean=mean,
                std=float(std),
                thumbnails=layer_thumbnails,
            )
        )
    return rows


@ignore_float_errors
def compute_point_responses(network: Network, point: Point) -> list[LayerResponse]:
    """Return the response at `point` of each layer with an activation."""
    snapped_network = snap_to_kinks(network, point).network
    return list(iter_responses(snapped_network, np.array(point)[:, None]))


def generate_sample_points(window: Window, count: int = 256) -> Array:
    """Generate synthetic data for a network that has none.

    Args:
        window: The input window.
        count: The number of points.

    Returns:
        Points (2, count) on a Fibonacci spiral, which evenly covers a centered disk half as wide
        as `window`.
    """
    indices = np.arange(count) + 0.5
    offsets = np.sqrt(indices / count) / 4 * np.exp(1j * _GOLDEN_ANGLE * indices)
    left, right, bottom, top = window
    x = left + (0.5 + offsets.real) * (right - left)
    y = bottom + (0.5 + offsets.imag) * (top - bottom)
    return np.array([x, y])
