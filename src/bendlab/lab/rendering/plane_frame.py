"""The frame of the Plane and Block views: an input heatmap and a warped grid."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from bendlab.engine.deadline import Deadline
from bendlab.engine.layers import Layer
from bendlab.engine.network import Network
from bendlab.engine.numerics import ignore_float_errors
from bendlab.lab.formatting import tex
from bendlab.lab.model.scene import Matrix, Point
from bendlab.lab.rendering.decisions import (
    DecisionBoundary,
    DecisionMap,
    ProgressiveDecisionMap,
    get_boundary_job,
    get_boundary_preview_job,
)
from bendlab.lab.rendering.displayed_map import (
    Basis,
    compute_basis,
    compute_view_warp,
    get_displayed_map,
    get_displayed_progress,
    make_surface_heatmap,
    project_samples,
)
from bendlab.lab.rendering.grid_warp import Grid, WarpedGrid, compute_grid
from bendlab.lab.rendering.progressive_heatmap import ProgressiveHeatmap
from bendlab.lab.rendering.raster import Raster, make_field_sampler
from bendlab.lab.rendering.readouts import (
    ActivationGraph,
    ForwardStep,
    LinearMapProperties,
    PointReadout,
    analyze_linear_map,
    compute_activation_graph,
    compute_forward_steps,
    compute_graph_points,
    compute_readout,
    get_graph_extent,
)
from bendlab.lab.rendering.single_layer import FULL_PROGRESS, LINEAR_PROGRESS, match_single_layer
from bendlab.lab.state.session_state import SessionState

_BOUNDARY_SECONDS = 0.3
"""A decision boundary that takes longer gets a sampled preview."""


class Hinge(Struct, frozen=True):
    """A line of the input plane on which a unit's pre-activation is zero.

    Attributes:
        line: The coefficients of a·x + b·y + c = 0.
        is_gate: Whether the pre-activation is that of a gate.
    """

    line: tuple[float, float, float]
    is_gate: bool


class PlaneFrame(Struct, frozen=True):
    """Everything that the Plane view draws.

    The attributes from `columns` on are set only for a single 2×2 layer.

    Attributes:
        formula: The map, as TeX.
        outputs: The number of outputs.
        grid: The input's grid.
        heatmap: The heatmap of the scene's field.
        warp: The image of the grid, for two or more outputs.
        explained_variance: The fraction of the outputs' variance that the plane of `warp` explains.
        surface: The heatmap of the output, for one output.
        readout: The readout at v.
        sample_images: The images of the scene's samples in the plane of `warp`.
        decisions: A classifier's class map. It replaces `warp` and `surface`.
        boundary: The decision boundary of `decisions`, once it has been computed.
        columns: The matrix's columns.
        basis: The images of the origin, î and ĵ.
        forward_steps: The steps of the forward pass at v.
        hinges: The lines on which a unit's pre-activation is zero.
        graph: The graph of the activation.
        graph_points: z, φ(z) and φ′(z) for each unit at v.
        linear: The determinant, singular values and eigenvectors, if the map is affine.
    """

    formula: str
    outputs: int
    grid: Grid
    heatmap: Raster
    warp: WarpedGrid | None
    explained_variance: float
    surface: Raster | None
    readout: PointReadout
    sample_images: list[Point]
    decisions: DecisionMap | None = None
    boundary: DecisionBoundary | None = None
    columns: Matrix | None = None
    basis: Basis | None = None
    forward_steps: list[ForwardStep] = []
    hinges: list[Hinge] = []
    graph: ActivationGraph | None = None
    graph_points: list[tuple[float, float, float]] = []
    linear: LinearMapProperties | None = None


def render_plane_frames(state: SessionState) -> Iterator[PlaneFrame | None]:
    """Render the displayed map.

    Args:
        state: The session's state.

    Yields:
        A coarse frame and then its refinements, with None between slices of work.
    """
    scene = state.scene
    network, projection = get_displayed_map(state)
    sampler = make_field_sampler(scene, network)
    heatmap = ProgressiveHeatmap(state, "field heatmap", sampler, scene.window)
    has_decisions = bool(scene.classes) and scene.shows_decisions and network == scene.network
    surface = None
    if projection is None and not has_decisions:
        surface = make_surface_heatmap(state, network)
    grid = state.cache.get_or_compute("grid", (scene.window,), lambda: compute_grid(scene.window))
    coarse_heatmap = yield from heatmap.render_coarse()
    first_warp = None
    if not has_decisions:
        first_warp = yield from compute_view_warp(state, is_preview=state.is_interactive)
    coarse_surface = None if surface is None else (yield from surface.render_coarse())
    frame = PlaneFrame(
        formula=tex.typeset_network(network),
        outputs=network.outputs,
        grid=grid,
        heatmap=coarse_heatmap,
        warp=first_warp,
        explained_variance=1.0 if projection is None else projection.explained_variance,
        surface=coarse_surface,
        readout=probe_displayed_map(state, scene.v),
        sample_images=project_samples(scene, network, projection),
    )
    frame = _add_layer_details(frame, state, network)
    if has_decisions:
        yield from _render_decision_frames(frame, state, heatmap)
        return
    yield frame

    if surface is not None:
        for raster in surface.iter_refinements():
            if raster is None:
                yield None
            else:
                frame = replace(frame, surface=raster)
                yield frame

    # A wide network's finest heatmap takes seconds, so the final grid follows the first refinement.
    refinements = heatmap.iter_refinements()
    for raster in refinements:
        if raster is not None:
            frame = replace(frame, heatmap=raster)
            yield frame
            break
        yield None
    final_warp = yield from compute_view_warp(state, is_preview=False)
    if final_warp is not first_warp:
        frame = replace(frame, warp=final_warp)
        yield frame
    for raster in refinements:
        yield None if raster is None else replace(frame, heatmap=raster)


def _render_decision_frames(
    frame: PlaneFrame, state: SessionState, heatmap: ProgressiveHeatmap
) -> Iterator[PlaneFrame | None]:
    """Add a classifier's class map and boundary to `frame`, and refine both of its rasters."""
    decision_map = ProgressiveDecisionMap(state)
    boundary_job = get_boundary_job(state)
    coarse_map = yield from decision_map.render_coarse()
    frame = replace(frame, decisions=coarse_map, boundary=boundary_job.result)
    yield frame

    refinements = {
        "decisions": decision_map.iter_refinements(),
        "heatmap": heatmap.iter_refinements(),
    }
    # The rasters take turns. A large network's finest ones take seconds, so a boundary follows
    # their first refinement.
    while refinements:
        for name, results in list(refinements.items()):
            for result in results:
                if result is not None:
                    frame = replace(frame, **{name: result})
                    yield frame
                    break
                yield None
            else:
                del refinements[name]
        if frame.boundary is None and state.is_interactive:
            boundary = yield from boundary_job.resume(Deadline(_BOUNDARY_SECONDS))
            if boundary is None:
                boundary = yield from get_boundary_preview_job(state).resume()
            frame = replace(frame, boundary=boundary)
            yield frame
    if boundary_job.result is None:
        yield replace(frame, boundary=(yield from boundary_job.resume()))


def probe_displayed_map(state: SessionState, point: Point) -> PointReadout:
    """Return the readout of the displayed map at `point`."""
    network, projection = get_displayed_map(state)
    return compute_readout(state.scene, network, point, projection)


@ignore_float_errors
def _add_layer_details(frame: PlaneFrame, state: SessionState, network: Network) -> PlaneFrame:
    """Set the attributes that describe a single 2×2 layer. `network` is the displayed map."""
    scene = state.scene
    single_layer = match_single_layer(scene.network)
    if single_layer is None:
        return frame
    layer = single_layer.layer
    extent = get_graph_extent(layer.compute_preactivation(np.array(scene.v)[:, None])[:, 0])
    graph = state.cache.get_or_compute(
        "activation graph",
        (layer.activation, layer.beta, extent),
        lambda: compute_activation_graph(layer, extent),
    )
    frame = replace(
        frame,
        formula=tex.typeset_single_layer(layer, single_layer.residual),
        columns=layer.weight.T.tolist(),
        basis=compute_basis(scene.network, get_displayed_progress(scene)),
        forward_steps=compute_forward_steps(single_layer, scene.v),
        graph=graph,
        graph_points=compute_graph_points(single_layer, scene.v),
    )
    if not layer.has_activation:
        if scene.progress < FULL_PROGRESS:
            symbol = "J"
        else:
            symbol = "I + M" if single_layer.residual else "M"
        return replace(frame, linear=analyze_linear_map(network.jacobian(scene.v), symbol))
    # The lines would cover the pixels at which finite differences disagree.
    if scene.progress <= LINEAR_PROGRESS or scene.method == "differences":
        return frame
    return replace(frame, hinges=_find_hinges(layer))


def _find_hinges(layer: Layer) -> list[Hinge]:
    weight = layer.weight if layer.gate is None else layer.gate
    bias = layer.compute_preactivation(np.zeros((2, 1)))
    is_gated = layer.gate is not None
    return [Hinge((a, b, c), is_gated) for a, b, c in np.hstack([weight, bias]).tolist() if a or b]
