"""Metrics of the displayed map, for the Plane, Backprop and Block views."""

import math
from functools import partial
from typing import Literal

import numpy as np

from bendlab.engine.jacobian_fields import Quantity, sample_field
from bendlab.engine.kinks import snap_to_kinks
from bendlab.engine.network import Network
from bendlab.engine.numerics import get_pixel_centers, iter_blocks
from bendlab.engine.rounding import round_percent
from bendlab.engine.types import Window
from bendlab.lab.model.scene import Point
from bendlab.lab.rendering.displayed_map import get_displayed_map
from bendlab.lab.rendering.single_layer import require_single_layer
from bendlab.lab.state.session_state import SessionState
from bendlab.lab.views.base import Metric

type _MaskName = Literal["void", "flattened"]

_MIN_GRID_RESOLUTION = 8
_MAX_GRID_RESOLUTION = 400
_MAX_GRID_MULTIPLICATIONS = 1e8


def _get_snapped_network(state: SessionState, point: Point) -> Network:
    network = get_displayed_map(state)[0]
    return snap_to_kinks(network, point).network


def _sample_at_v(
    state: SessionState, quantity: Quantity, attribute: Literal["values"] | _MaskName = "values"
) -> float:
    network = _get_snapped_network(state, state.scene.v)
    samples = sample_field(network, np.array(state.scene.v)[:, None], quantity)
    return float(getattr(samples, attribute)[0])


def _get_mask_percent(state: SessionState, mask_name: _MaskName) -> float:
    network = get_displayed_map(state)[0]
    window = state.scene.window
    return state.cache.get_or_compute(
        ("mask percent", mask_name),
        (network, window),
        lambda: _compute_mask_percent(network, window, mask_name),
    )


def _compute_mask_percent(network: Network, window: Window, mask_name: _MaskName) -> float:
    """Return the percentage of `window` in a mask, on a grid that is coarser for large networks."""
    affordable_resolution = math.sqrt(_MAX_GRID_MULTIPLICATIONS / (network.parameter_count + 1))
    resolution = int(np.clip(affordable_resolution, _MIN_GRID_RESOLUTION, _MAX_GRID_RESOLUTION))
    point_count = resolution**2
    masked_count = 0
    for block in iter_blocks(point_count, network.max_width):
        points = get_pixel_centers(window, resolution, resolution, block)
        mask = getattr(sample_field(network, points, "gradient"), mask_name)
        masked_count += int(mask.sum())
    return round_percent(masked_count / point_count)


def _compute_output(state: SessionState, axis: int, point: Point | None = None) -> float:
    """Return one coordinate of the image of `point`, by default v; NaN if there is no such axis."""
    if point is None:
        point = state.scene.v
    output = _get_snapped_network(state, point)(point)
    return float(output[axis]) if axis < len(output) else math.nan


def _get_weight(state: SessionState, row: int, column: int) -> float:
    return float(require_single_layer(state.scene).layer.weight[row, column])


MAP_METRICS: dict[str, Metric] = {
    "v_x": lambda state: state.scene.v[0],
    "v_y": lambda state: state.scene.v[1],
    "image_x": partial(_compute_output, axis=0),
    "image_y": partial(_compute_output, axis=1),
    "origin_x": partial(_compute_output, axis=0, point=(0, 0)),
    "origin_y": partial(_compute_output, axis=1, point=(0, 0)),
    "gradient": partial(_sample_at_v, quantity="gradient"),
    "determinant": partial(_sample_at_v, quantity="determinant"),
    "weight_gradient": partial(_sample_at_v, quantity="weights"),
    "void": partial(_sample_at_v, quantity="gradient", attribute="void"),
    "flattened": partial(_sample_at_v, quantity="gradient", attribute="flattened"),
    "void_percent": partial(_get_mask_percent, mask_name="void"),
    "flattened_percent": partial(_get_mask_percent, mask_name="flattened"),
    "beta": lambda state: require_single_layer(state.scene).layer.beta,
    "m11": partial(_get_weight, row=0, column=0),
    "m12": partial(_get_weight, row=0, column=1),
    "m21": partial(_get_weight, row=1, column=0),
    "m22": partial(_get_weight, row=1, column=1),
}
