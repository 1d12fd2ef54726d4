"""The figures of the Plane, Backprop and Block views."""

from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes

from bendlab.engine.errors import InputError
from bendlab.engine.formulas.registry import ACTIVATIONS
from bendlab.engine.numerics import ignore_float_errors
from bendlab.figures.drawing.decisions import (
    draw_boundary,
    draw_decision_map,
    draw_sample_images,
    draw_samples,
    get_boundary_notes,
)
from bendlab.figures.drawing.heatmap import (
    COLORBAR_HEIGHT,
    LEGEND_ROW_HEIGHT,
    LegendEntry,
    draw_heatmap,
    draw_heatmap_legend,
    draw_legend_entries,
)
from bendlab.figures.drawing.panel import FigureSpec, Panel, PlotOptions
from bendlab.figures.drawing.primitives import (
    DASHED,
    HEATMAP_OVERLAY_THEME,
    clip_segment,
    configure_plane_axes,
    draw_arrow,
    draw_grid,
    draw_infinite_line,
    draw_line,
    draw_marker,
    draw_warp,
    make_legend_line,
)
from bendlab.figures.drawing.theme import THEMES, Theme
from bendlab.lab.formatting.numbers import format_number, format_percent
from bendlab.lab.model.scene import Scene
from bendlab.lab.rendering.displayed_map import Basis, compute_basis
from bendlab.lab.rendering.grid_warp import WarpedGrid
from bendlab.lab.rendering.plane_frame import Hinge, PlaneFrame
from bendlab.lab.rendering.single_layer import FULL_PROGRESS, LINEAR_PROGRESS, match_single_layer
from bendlab.lab.views.backprop.view import BackpropFrame
from bendlab.lab.views.block.view import BlockFrame
from bendlab.lab.views.depth.view import DepthFrame

_UNIT_SQUARE = np.array([[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]])
_MIN_LABEL_DISTANCE = 0.1
"""An arrow's tip needs this fraction of the pane clear of other points to get a label."""
_INPUT_GRID_COLOR = "#ffffff"
_GATE_HINGE_COLOR = "#2f7fe0"
_UNIT_HINGE_COLOR = "#a86f00"
_OUTPUT_AXIS_NAMES = ("y₁", "y₂")
_SCRUBBER_STOPS = ("identity", "linear map", "whole map")


def _draw_heatmap_panel(ax: Axes, scene: Scene, frame: PlaneFrame, options: PlotOptions) -> None:
    overlay_theme = HEATMAP_OVERLAY_THEME
    configure_plane_axes(ax, scene.window, options.theme, "Input")
    draw_heatmap(ax, frame.heatmap, options.theme)
    if frame.decisions is None:
        legend_entries = _draw_input_grid(ax, frame)
        if options.markers:
            draw_arrow(ax, (0, 0), scene.v, overlay_theme.point, outlined=True)
    else:
        legend_entries = draw_boundary(ax, frame.boundary, is_light=True)
    draw_samples(ax, scene, overlay_theme)
    if options.markers:
        draw_marker(ax, scene.v, overlay_theme.point, overlay_theme, "v")
    draw_heatmap_legend(ax, frame.heatmap, options, legend_entries)


def _draw_input_grid(ax: Axes, frame: PlaneFrame) -> list[LegendEntry]:
    """Draw the grid, the hinges and the unit square, and return the hinges' legend entries."""
    draw_grid(ax, frame.grid, _INPUT_GRID_COLOR, 0.45)
    legend_entries = _draw_hinges(ax, frame.hinges)
    edges = [
        [*clip_segment(ax, start, end), (np.nan, np.nan)] for start, end in pairwise(_UNIT_SQUARE)
    ]
    draw_line(ax, edges, _INPUT_GRID_COLOR, 1.0, outlined=True)
    return legend_entries


def _draw_decisions_panel(ax: Axes, scene: Scene, frame: PlaneFrame, options: PlotOptions) -> None:
    assert frame.decisions is not None
    title = "Predicted class, paler where less certain"
    configure_plane_axes(ax, scene.window, options.theme, title)
    legend_entries = draw_decision_map(ax, frame.decisions, options.theme)
    draw_boundary(ax, frame.boundary, is_light=False)
    # The class map is light in both themes.
    theme = THEMES["light"]
    draw_samples(ax, scene, theme)
    if options.markers:
        draw_marker(ax, scene.v, theme.point, theme, "v")
    draw_legend_entries(ax, legend_entries, options, column_count=3)


def _prepare_decisions(scene: Scene) -> Scene:
    if not scene.classes:
        raise InputError('The kind "decisions" needs a classifier. Pass its names as classes=.')
    return scene.replace(shows_decisions=True, progress=FULL_PROGRESS)


def _prepare_output(scene: Scene, **changes: bool) -> Scene:
    """Return `scene` with `changes`, and with its output plane in place of any decisions."""
    if scene.classes:
        changes["shows_decisions"] = False
    return scene.replace(**changes)


def _draw_hinges(ax: Axes, hinges: list[Hinge]) -> list[LegendEntry]:
    if not hinges:
        return []
    is_gated = hinges[0].is_gate
    color = _GATE_HINGE_COLOR if is_gated else _UNIT_HINGE_COLOR
    for hinge in hinges:
        a, b, c = hinge.line
        norm = float(np.hypot(a, b))
        nearest_to_origin = (-c / norm * (a / norm), -c / norm * (b / norm))
        draw_infinite_line(ax, nearest_to_origin, (-b, a), color, 0.9, linestyle=DASHED)
    label = "a gate’s z = 0" if is_gated else "a unit’s z = 0"
    return [(make_legend_line(color, 0.9, linestyle=DASHED), label)]


def _draw_warp_panel(ax: Axes, scene: Scene, frame: PlaneFrame, options: PlotOptions) -> None:
    legend_entries = draw_output_grid(ax, frame, options.theme)
    legend_entries += _draw_output_markers(ax, scene, frame, options, options.theme)
    draw_legend_entries(ax, legend_entries, options)


def draw_output_grid(ax: Axes, frame: PlaneFrame | DepthFrame, theme: Theme) -> list[LegendEntry]:
    """Draw the output plane and its warped grid.

    Args:
        ax: The axes to draw in.
        frame: The view's final frame.
        theme: The colors.

    Returns:
        The legend entries of the grid.

    Raises:
        InputError: If the network has one output.
    """
    title = "Output: where the grid lands"
    axis_names = _OUTPUT_AXIS_NAMES
    if frame.outputs > 2:
        percent = format_percent(frame.explained_variance)
        title = f"{frame.outputs:,} outputs, projected: {percent} of the variance"
        axis_names = ("first direction", "second direction")
    return _draw_output_plane(ax, _require_warp(frame), theme, title, axis_names)


def _draw_overlay_panel(ax: Axes, scene: Scene, frame: PlaneFrame, options: PlotOptions) -> None:
    overlay_theme = HEATMAP_OVERLAY_THEME
    title = "Glow at each input; grid where inputs land"
    configure_plane_axes(ax, scene.window, options.theme, title, ("", ""))
    draw_heatmap(ax, frame.heatmap, options.theme)
    draw_warp(ax, _require_warp(frame), options.theme, over_heatmap=True)
    draw_samples(ax, scene, overlay_theme)
    if options.markers:
        draw_marker(ax, scene.v, overlay_theme.point, overlay_theme, "v")
    legend_entries = _draw_output_markers(ax, scene, frame, options, overlay_theme)
    draw_heatmap_legend(ax, frame.heatmap, options, legend_entries)


def draw_surface(
    ax: Axes, scene: Scene, frame: PlaneFrame | DepthFrame, options: PlotOptions
) -> None:
    """Draw a network's only output as a heatmap over the input plane.

    Args:
        ax: The axes to draw in.
        scene: The scene.
        frame: The view's final frame.
        options: The theme, and whether to draw the legend and markers.

    Raises:
        InputError: If the network has several outputs.
    """
    if frame.surface is None:
        raise InputError(f"A surface needs one output, and this has {frame.outputs}. Try the warp.")
    theme = options.theme
    configure_plane_axes(ax, scene.window, theme, "Output: its value at each input")
    draw_heatmap(ax, frame.surface, theme)
    if options.markers:
        draw_marker(ax, scene.v, theme.point, theme, "v")
    draw_heatmap_legend(ax, frame.surface, options)


def _draw_loss_panel(ax: Axes, scene: Scene, frame: BackpropFrame, options: PlotOptions) -> None:
    """Draw the output plane with the error between the image of v and its target."""
    if frame.warp is None:
        raise InputError("The backpropagation view needs a network of one 2×2 layer.")
    theme = options.theme
    title = f"Loss {format_number(frame.loss)}"
    legend_entries = _draw_output_plane(ax, frame.warp, theme, title, _OUTPUT_AXIS_NAMES)
    draw_line(ax, clip_segment(ax, frame.image, scene.target), theme.target, 1.0, linestyle=DASHED)
    if options.markers:
        legend_entries += _draw_basis(ax, scene, compute_basis(scene.network), options, theme)
    draw_marker(ax, frame.image, theme.point, theme, "y")
    draw_marker(ax, scene.target, theme.target, theme, "target")
    legend_entries.append((make_legend_line(theme.target, linestyle=DASHED), "the error"))
    draw_legend_entries(ax, legend_entries, options)


def _require_warp(frame: PlaneFrame | DepthFrame) -> WarpedGrid:
    if frame.warp is None:
        raise InputError(
            "A warped grid needs two or more outputs, and this has 1. Try the surface."
        )
    return frame.warp


def _draw_output_plane(
    ax: Axes, warp: WarpedGrid, theme: Theme, title: str, axis_names: tuple[str, str]
) -> list[LegendEntry]:
    configure_plane_axes(ax, warp.window, theme, title, axis_names)
    draw_grid(ax, None, theme.border)
    draw_warp(ax, warp, theme)
    return [
        (make_legend_line(theme.horizontal), "horizontal lines"),
        (make_legend_line(theme.vertical), "vertical lines"),
        (make_legend_line(theme.foreground, 1.4), "the unit square"),
    ]


def _draw_output_markers(
    ax: Axes, scene: Scene, frame: PlaneFrame, options: PlotOptions, theme: Theme
) -> list[LegendEntry]:
    """Draw the eigenvectors, and the images of the samples, the basis and v.

    The markers use `theme`, which may be the one for heatmaps. The legend uses `options.theme`.
    """
    legend_entries: list[LegendEntry] = []
    basis = frame.basis
    linear = frame.linear
    if options.markers and basis and linear and linear.eigenpairs and not linear.is_scalar:
        for pair in linear.eigenpairs:
            draw_infinite_line(ax, basis.origin, pair.vector, theme.target, 0.8, linestyle=DASHED)
        handle = make_legend_line(options.theme.target, linestyle=DASHED)
        legend_entries.append((handle, "eigenvectors"))
    draw_sample_images(ax, scene, frame.sample_images, theme)
    if options.markers and basis:
        legend_entries += _draw_basis(ax, scene, basis, options, theme, outlined=scene.overlay)
        draw_marker(ax, basis.origin, theme.foreground, theme, size=4)
    if options.markers and frame.readout.projected_image:
        draw_marker(ax, frame.readout.projected_image, theme.point, theme, "f(v)")
    return legend_entries


@ignore_float_errors
def _draw_basis(
    ax: Axes, scene: Scene, basis: Basis, options: PlotOptions, theme: Theme, outlined: bool = False
) -> list[LegendEntry]:
    """Draw î and ĵ on the grid, and dashed before the activation if it moves them."""
    for tip in basis.tips:
        draw_arrow(ax, basis.origin, tip, theme.content, outlined=outlined)
    legend_entries: list[LegendEntry] = [
        (make_legend_line(options.theme.content, 1.4), "where î and ĵ land")
    ]
    linear_basis = basis
    if basis.is_displaced:
        linear_basis = compute_basis(scene.network, LINEAR_PROGRESS)
        for tip in linear_basis.tips:
            shaft = clip_segment(ax, linear_basis.origin, tip)
            draw_line(ax, shaft, theme.content, 0.8, outlined, linestyle=DASHED, zorder=3.5)
        for tip, name in zip(basis.tips, "îĵ", strict=True):
            offsets = np.subtract([*linear_basis.tips, basis.origin], tip) / np.ptp(ax.get_xlim())
            if np.hypot(*offsets.T).min() > _MIN_LABEL_DISTANCE:
                draw_marker(ax, tip, theme.content, theme, f"f({name})", size=0)
        handle = make_legend_line(options.theme.content, 0.8, linestyle=DASHED)
        legend_entries.append((handle, "the matrix’s columns"))
    for tip, name in zip(linear_basis.tips, "îĵ", strict=True):
        draw_marker(ax, tip, theme.content, theme, name, size=3.5 if basis.is_displaced else 0)
    return legend_entries


def _select_panels(scene: Scene, frame: PlaneFrame) -> list[str]:
    if frame.decisions is not None:
        return ["decisions", "heatmap"]
    if frame.warp is None:
        return ["heatmap", "surface"]
    return ["overlay"] if scene.overlay else ["heatmap", "warp"]


def _format_caption(scene: Scene, frame: PlaneFrame | BackpropFrame) -> str:
    notes = []
    if isinstance(frame, PlaneFrame):
        on_kink = frame.readout.on_kink
        if frame.columns and scene.progress < FULL_PROGRESS:
            notes.append(format_scrubber_position(scene.progress))
    else:
        on_kink = frame.on_kink
    if on_kink:
        notes.append("v is on a kink, to within rounding")
    return format_remarks(scene, *notes)


def format_remarks(scene: Scene, *leading_notes: str) -> str:
    """Join `leading_notes` with the settings that a single layer's formula omits: φ and β."""
    notes = list(leading_notes)
    single_layer = match_single_layer(scene.network)
    if single_layer is not None:
        layer = single_layer.layer
        if layer.activation not in ACTIVATIONS:
            notes.append(f"φ(z) = {layer.activation}")
        if layer.activation == "silu" and (layer.gate is not None or layer.beta != 1):
            notes.append(f"β = {format_number(layer.beta, 3)}")
    return "   ·   ".join(notes)


def format_scrubber_position(progress: float) -> str:
    """Describe a scrubber position from 0 to 2, such as "Identity → linear map: 50%"."""
    stop_index = int(progress)
    fraction = progress - stop_index
    stop = _SCRUBBER_STOPS[stop_index]
    if fraction == 0:
        return f"The {stop}"
    next_stop = _SCRUBBER_STOPS[stop_index + 1]
    return f"{stop.capitalize()} → {next_stop}: {format_percent(fraction, 0)}"


def _format_block_caption(scene: Scene, frame: BlockFrame) -> str:
    summary = frame.block
    if summary is None:
        return _format_caption(scene, frame)
    return (
        f"{summary.name}: a plane through {summary.width:,} dimensions. "
        f"The map is {summary.affine_percent:g}% affine."
    )


def _describe_block_output(scene: Scene, frame: BlockFrame) -> list[str]:
    if frame.block is None:
        return []
    return [f"The output plane keeps {frame.block.explained_percent:g}% of the variance."]


_GRID_LEGEND_HEIGHT = 3 * LEGEND_ROW_HEIGHT
_HEATMAP_LEGEND_HEIGHT = COLORBAR_HEIGHT + 3 * LEGEND_ROW_HEIGHT

PLANE_FIGURE = FigureSpec(
    panels={
        "heatmap": Panel(_draw_heatmap_panel, legend_height=_HEATMAP_LEGEND_HEIGHT),
        "gradient": Panel(
            _draw_heatmap_panel,
            legend_height=_HEATMAP_LEGEND_HEIGHT,
            prepare_scene=lambda scene: scene.replace(field="gradient"),
        ),
        "warp": Panel(
            _draw_warp_panel,
            legend_height=_GRID_LEGEND_HEIGHT,
            prepare_scene=partial(_prepare_output, overlay=False),
        ),
        "overlay": Panel(
            _draw_overlay_panel,
            legend_height=_HEATMAP_LEGEND_HEIGHT + LEGEND_ROW_HEIGHT,
            prepare_scene=partial(_prepare_output, overlay=True),
        ),
        "surface": Panel(
            draw_surface,
            legend_height=COLORBAR_HEIGHT + LEGEND_ROW_HEIGHT,
            prepare_scene=_prepare_output,
        ),
        "decisions": Panel(
            _draw_decisions_panel,
            legend_height=4 * LEGEND_ROW_HEIGHT,
            prepare_scene=_prepare_decisions,
            get_notes=lambda scene, frame: get_boundary_notes(frame.boundary),
        ),
    },
    select_panels=_select_panels,
    formula=lambda scene, frame: frame.formula,
    caption=_format_caption,
)
_BLOCK_OUTPUT_PANELS = {
    name: replace(PLANE_FIGURE.panels[name], get_notes=_describe_block_output)
    for name in ("warp", "overlay")
}
BLOCK_FIGURE = replace(
    PLANE_FIGURE,
    panels={**PLANE_FIGURE.panels, **_BLOCK_OUTPUT_PANELS},
    caption=_format_block_caption,
)
BACKPROP_FIGURE = FigureSpec(
    panels={"step": Panel(_draw_loss_panel, legend_height=_GRID_LEGEND_HEIGHT)},
    select_panels=lambda scene, frame: ["step"],
    formula=lambda scene, frame: frame.formula,
    caption=_format_caption,
)
