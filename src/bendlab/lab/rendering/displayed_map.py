"""The map that a scene displays, with its warped grid, basis and surface."""

from dataclasses import dataclass
from decimal import ROUND_CEILING, Context

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from bendlab.engine.geometry.projection import Projection
from bendlab.engine.geometry.subspaces import fit_square_window
from bendlab.engine.network import Network
from bendlab.engine.numerics import ignore_float_errors
from bendlab.engine.tasks import Task
from bendlab.engine.types import Array, Window
from bendlab.lab.model.scene import DEFAULT_WINDOW, Point, Scene
from bendlab.lab.rendering.grid_warp import (
    WarpedGrid,
    choose_sampling_budget,
    compute_output_projection,
    fit_output_window,
    sample_window,
    warp_grid,
)
from bendlab.lab.rendering.progressive_heatmap import ProgressiveHeatmap
from bendlab.lab.rendering.raster import make_value_sampler
from bendlab.lab.rendering.single_layer import (
    FULL_PROGRESS,
    LINEAR_PROGRESS,
    interpolate_network,
    match_single_layer,
)
from bendlab.lab.state.session_state import SessionState

_BASIS_POINTS = np.eye(2, 3)
"""The columns î, ĵ and the origin."""
_DISPLACEMENT_TOLERANCE = 1e-12
_MAX_SURFACE_MAGNITUDE = 1e300
_THUMBNAIL_MARGIN = 0.22
"""The fraction of the samples' window that is added on each side, for their thumbnails."""


class Basis(Struct, frozen=True):
    """The images of three corners of the unit square under the displayed map.

    Attributes:
        origin: The image of the origin.
        tips: The images of î and ĵ.
        is_displaced: Whether the activation, gate or residual moves one of the three away from
            its image under the linear map.
    """

    origin: Point
    tips: tuple[Point, Point]
    is_displaced: bool


@dataclass
class _WarpProgress:
    """The finest warped grid so far, and whether it is the final one."""

    warp: WarpedGrid | None = None
    is_final: bool = False


def get_displayed_progress(scene: Scene) -> float:
    """Return the scrubber position that applies to `scene`. Only the Plane view has a scrubber."""
    return scene.progress if scene.view == "plane" else FULL_PROGRESS


def get_displayed_map(state: SessionState) -> tuple[Network, Projection | None]:
    """Look up the map that the current view draws.

    Args:
        state: The session's state.

    Returns:
        The network at the scrubber's position, and the projection of its outputs onto the
        drawn plane. The projection is None for one output.
    """
    scene = state.scene
    progress = get_displayed_progress(scene)
    network = state.cache.get_or_compute(
        "displayed network",
        (scene.network, progress),
        lambda: interpolate_network(scene.network, progress),
    )
    if network.outputs == 1:
        return network, None
    projection = state.cache.get_or_compute(
        "output projection",
        (network, scene.window),
        lambda: compute_output_projection(network, scene.window),
    )
    return network, projection


@ignore_float_errors
def project_samples(scene: Scene, network: Network, projection: Projection | None) -> list[Point]:
    """Return the images of the scene's samples in the drawn output plane, if there is one."""
    if projection is None or not scene.samples:
        return []
    images = network([sample.at for sample in scene.samples])
    return [(x, y) for x, y in projection(images.T).T.tolist()]


def fit_sample_window(scene: Scene) -> Window:
    """Return a square window around the scene's samples, or the default one if it has none."""
    if not scene.samples:
        return DEFAULT_WINDOW
    window = fit_square_window(np.array([sample.at for sample in scene.samples]))
    if not any(sample.image for sample in scene.samples):
        return window
    left, right, bottom, top = window
    margin = _THUMBNAIL_MARGIN * (right - left)
    return (left - margin, right + margin, bottom - margin, top + margin)


@ignore_float_errors
def compute_basis(network: Network, progress: float = FULL_PROGRESS) -> Basis:
    """Compute the images of the origin, î and ĵ.

    Args:
        network: A single 2×2 layer.
        progress: The scrubber's position, from 0 to 2.

    Returns:
        The images under the map that the grid shows at `progress`.
    """
    images = interpolate_network(network, progress).forward(_BASIS_POINTS)
    linear_map = interpolate_network(network, min(progress, LINEAR_PROGRESS))
    linear_images = linear_map.forward(_BASIS_POINTS)
    tolerance = _DISPLACEMENT_TOLERANCE * np.abs(linear_images).max()
    is_displaced = not (np.abs(images - linear_images) <= tolerance).all()
    i_tip, j_tip, origin = map(tuple, images.T.tolist())
    return Basis(origin, (i_tip, j_tip), is_displaced)


@ignore_float_errors
def fit_displayed_map(state: SessionState) -> Window:
    """Fit an output window around the image of the input window and the matrix's handles.

    The fit uses the whole map and not the interpolated one, so it is constant while scrubbing.

    Args:
        state: The session's state.

    Returns:
        A square window.
    """
    scene = state.scene
    _, projection = get_displayed_map(state)
    points, images = sample_window(scene.network, scene.window)
    if projection is not None and len(images) > 2:
        images = projection(images)
    point_sets = [images]
    single_layer = match_single_layer(scene.network)
    if single_layer is not None:
        point_sets.append(single_layer.layer.compute_content(_BASIS_POINTS))
        if scene.progress < FULL_PROGRESS:
            point_sets.append(points)
    return fit_output_window(np.hstack(point_sets))


def _get_output_window(state: SessionState) -> Window:
    scene = state.scene
    if scene.overlay and scene.view == "plane":
        return scene.window
    if scene.output_window is not None:
        return scene.output_window
    return state.cache.get_or_compute(
        "fitted output window",
        (scene.network, scene.window, scene.progress < FULL_PROGRESS),
        lambda: fit_displayed_map(state),
    )


def compute_view_warp(state: SessionState, is_preview: bool) -> Task[WarpedGrid | None]:
    """Compute the displayed map's warped grid, or reuse the cached one.

    Args:
        state: The session's state.
        is_preview: Whether a preview is sufficient.

    Returns:
        The warped grid, or None if the network has one output.
    """
    network, projection = get_displayed_map(state)
    if projection is None:
        return None
    input_window = state.scene.window
    output_window = _get_output_window(state)
    progress = state.cache.get_or_compute(
        "warp", (network, input_window, output_window, state.screen), _WarpProgress
    )
    if progress.warp is not None and (is_preview or progress.is_final):
        return progress.warp

    def transform(points: Array) -> Array:
        images = network.forward(points)
        return images if network.outputs == 2 else projection(images)

    pixels = state.screen.pixel_size
    budget = choose_sampling_budget(network, pixels, is_preview=is_preview)
    warp = yield from warp_grid(
        transform, network.max_width, input_window, output_window, pixels, budget
    )
    # A preview is not flagged as inexact, because the final grid may still resolve the curves.
    progress.warp = replace(warp, is_resolved=warp.is_resolved or is_preview)
    progress.is_final = not is_preview
    return progress.warp


@ignore_float_errors
def make_surface_heatmap(state: SessionState, network: Network) -> ProgressiveHeatmap:
    """Create the heatmap of a network's output.

    Args:
        state: The session's state.
        network: A network with one output.

    Returns:
        A heatmap whose symmetric color scale includes the largest sampled magnitude.
    """
    window = state.scene.window
    lattice_points, lattice_values = sample_window(network, window)
    # A lattice alone can alias a periodic output and miss every peak.
    rng = np.random.default_rng(0)
    random_points = rng.uniform(window[::2], window[1::2], lattice_points.T.shape).T
    magnitudes = np.abs(np.hstack([lattice_values, network.forward(random_points)]))
    peak = float(magnitudes[magnitudes < _MAX_SURFACE_MAGNITUDE].max(initial=0.0))
    limit = _round_up_to_two_digits(peak) or 1.0
    return ProgressiveHeatmap(state, "surface", make_value_sampler(network, -limit, limit), window)


def _round_up_to_two_digits(value: float) -> float:
    # Round to 12 digits first, so that rounding error does not turn 2 into 2.1.
    rounded = Context(prec=12).create_decimal(value)
    return float(Context(prec=2, rounding=ROUND_CEILING).create_decimal(rounded))
