"""The image of the input's grid after each layer, as a row of small plots."""

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from bendlab.engine.geometry.projection import find_principal_plane
from bendlab.engine.layers import BaseLayer, Features, Layer, MaxPool
from bendlab.engine.network import Network
from bendlab.engine.numerics import ignore_float_errors_in_task
from bendlab.engine.tasks import Task
from bendlab.engine.types import Array, Window
from bendlab.engine.units.signal_propagation import split_into_stages
from bendlab.lab.model.network_cost import estimate_point_cost
from bendlab.lab.rendering.grid_warp import Path, fit_output_window

_LINES_PER_AXIS = 11
_COST_BUDGET = 3e9
_MAX_VALUES_PER_LAYER = 1e6
_MAX_TOTAL_POINTS = 1e5
_MAX_IGNORED_DATA_POINTS = 10
"""With more data points than this, a snapshot is fitted to the data instead of the grid."""
_MAX_PROJECTION_POINTS = 400
_MAX_COORDINATE = 100
"""Points beyond this many snapshot widths are omitted."""
_MAX_DEVIATION = 0.03
_MAX_DEVIATING_FRACTION = 0.1
"""A grid is undersampled if more than this fraction of its samples lie farther than
`_MAX_DEVIATION` snapshot widths from the midpoint of their neighbors."""


class LayerSnapshot(Struct, frozen=True, eq=False):
    """The grid and the data after one stage. Paths are fractions of a fitted square window.

    Attributes:
        label: The stage's name, such as "Layer 2".
        width: The number of values that the stage outputs.
        explained_variance: The fraction of the variance that the projection explains. 1 if `width`
            is at most 2.
        span: The longer side of the bounding box, in the stage's units. NaN if nothing is finite.
        horizontal: The images of the horizontal grid lines.
        vertical: The images of the vertical grid lines.
        points: The images of the data points.
        is_undersampled: Whether the grid bends between samples, so that only the paths' vertices
            are accurate.
    """

    label: str
    width: int
    explained_variance: float
    span: float
    horizontal: Path
    vertical: Path
    points: Path
    is_undersampled: bool


def compute_layer_snapshots(
    network: Network, window: Window, points: Array | None = None, max_samples_per_line: int = 97
) -> Task[list[LayerSnapshot]]:
    """Propagate a window's grid through a network.

    Args:
        network: The network to evaluate.
        window: The input window.
        points: Data points (2, N) to propagate with the grid.
        max_samples_per_line: The maximum number of samples on a grid line. A large network gets
            fewer.

    Returns:
        A snapshot of the input, then one for each stage.
    """
    stages = split_into_stages(network)
    max_point_count = min(
        _COST_BUDGET / estimate_point_cost(network),
        _MAX_VALUES_PER_LAYER / network.max_width,
        _MAX_TOTAL_POINTS / len(stages),
    )
    samples_per_line = int(
        np.clip(max_point_count / (2 * _LINES_PER_AXIS), 3, max_samples_per_line)
    )
    inputs = _sample_grid(window, samples_per_line)
    if points is not None:
        inputs = np.hstack([inputs, points])
    return ignore_float_errors_in_task(_propagate_grid(stages, inputs, samples_per_line))


def _sample_grid(window: Window, samples_per_line: int) -> Array:
    """Return points (2, N) along the horizontal lines and then the vertical ones, line by line."""
    left, right, bottom, top = window
    horizontal = np.meshgrid(
        np.linspace(left, right, samples_per_line), np.linspace(bottom, top, _LINES_PER_AXIS)
    )
    vertical = np.meshgrid(
        np.linspace(left, right, _LINES_PER_AXIS),
        np.linspace(bottom, top, samples_per_line),
        indexing="ij",
    )
    return np.hstack([np.reshape(horizontal, (2, -1)), np.reshape(vertical, (2, -1))])


def _propagate_grid(
    stages: list[BaseLayer], inputs: Array, samples_per_line: int
) -> Task[list[LayerSnapshot]]:
    snapshots = [_build_snapshot("Input", inputs, inputs, samples_per_line)]
    outputs = inputs
    layer_count = 0
    for stage in stages:
        outputs = stage.forward(outputs)
        dense_layers = [leaf for leaf in stage.iter_leaves() if isinstance(leaf, Layer)]
        first_number = layer_count + 1
        layer_count += sum(layer.has_activation for layer in dense_layers)
        if first_number == layer_count:
            label = f"Layer {layer_count}"
        elif first_number < layer_count:
            label = f"Layers {first_number}–{layer_count}"
        elif stage is stages[-1]:
            label = "Output"
        elif isinstance(stage, Features):
            label = "Features"
        elif dense_layers:
            label = "Linear"
        else:
            label = "Max pool" if isinstance(stage, MaxPool) else "Norm"
        snapshots.append(_build_snapshot(label, inputs, outputs, samples_per_line))
        yield
    return snapshots


def _build_snapshot(
    label: str, inputs: Array, outputs: Array, samples_per_line: int
) -> LayerSnapshot:
    grid_point_count = 2 * _LINES_PER_AXIS * samples_per_line
    # If there is data, the window is fitted to it, and the grid's corners may fall outside.
    has_data = inputs.shape[1] - grid_point_count > _MAX_IGNORED_DATA_POINTS
    fit_start = grid_point_count if has_data else 0
    projected, explained_variance = _project_to_plane(inputs, outputs, fit_start)

    fitted = projected[:, fit_start:]
    left, right, bottom, _ = fit_output_window(fitted)
    finite = fitted[:, np.isfinite(fitted).all(axis=0)]
    fractions = ((projected.T - (left, bottom)) / (right - left)).astype(np.float32)
    fractions[~(np.abs(fractions) < _MAX_COORDINATE).all(axis=1)] = np.nan

    # The axes are direction, line, sample and coordinate. An extra NaN sample ends each line.
    lines = np.full((2, _LINES_PER_AXIS, samples_per_line + 1, 2), np.nan, np.float32)
    lines[:, :, :-1] = fractions[:grid_point_count].reshape(2, _LINES_PER_AXIS, -1, 2)
    horizontal, vertical = lines.reshape(2, -1, 2)
    return LayerSnapshot(
        label=label,
        width=len(outputs),
        explained_variance=explained_variance,
        span=float(np.ptp(finite, axis=1).max()) if finite.size else np.nan,
        horizontal=horizontal,
        vertical=vertical,
        points=fractions[grid_point_count:],
        is_undersampled=_is_undersampled(lines[:, :, :-1]),
    )


def _project_to_plane(inputs: Array, outputs: Array, fit_start: int) -> tuple[Array, float]:
    """Return `outputs` as (2, N), and the variance explained in the columns from `fit_start`."""
    if len(outputs) == 1:
        return np.vstack([outputs, np.zeros_like(outputs)]), 1.0
    if len(outputs) == 2:
        return outputs, 1.0
    # An odd stride samples both classes of data whose labels alternate.
    stride = (1 + (inputs.shape[1] - fit_start) // _MAX_PROJECTION_POINTS) | 1
    projection = find_principal_plane(inputs[:, fit_start::stride], outputs[:, fit_start::stride])
    return projection(outputs), projection.explained_variance


def _is_undersampled(lines: NDArray[np.float32]) -> bool:
    # Half the second difference is a sample's distance from the midpoint of its neighbors.
    deviations = np.linalg.norm(np.diff(lines, n=2, axis=2), axis=-1) / 2
    return bool((deviations > _MAX_DEVIATION).mean() > _MAX_DEVIATING_FRACTION)
