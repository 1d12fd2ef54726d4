"""The figure of the Depth view: exact regions, the output, and per-layer charts."""

from collections.abc import Callable
from functools import partial
from typing import Any

from matplotlib.axes import Axes
from matplotlib.patches import Ellipse, Polygon
from msgspec.structs import replace

from bendlab.engine.errors import InputError
from bendlab.engine.formulas.registry import ACTIVATIONS
from bendlab.figures.drawing.decisions import draw_boundary, draw_sample_images, draw_samples
from bendlab.figures.drawing.heatmap import (
    COLORBAR_HEIGHT,
    LEGEND_ROW_HEIGHT,
    LegendEntry,
    draw_legend_entries,
)
from bendlab.figures.drawing.layers import (
    STACK_NAMES,
    draw_layer_snapshots,
    draw_signal_profile,
    draw_unit_verdicts,
    prefix_stack_name,
)
from bendlab.figures.drawing.panel import FigureSpec, Panel, PlotOptions
from bendlab.figures.drawing.primitives import (
    DASHED,
    HEATMAP_OVERLAY_THEME,
    configure_plane_axes,
    draw_marker,
    make_legend_line,
)
from bendlab.figures.drawing.regions import draw_region_overlay
from bendlab.figures.drawing.theme import SMALL_FONT_SIZE, TINY_FONT_SIZE, style_axes
from bendlab.figures.views import plane
from bendlab.lab.formatting.numbers import format_number
from bendlab.lab.formatting.tex import typeset_network
from bendlab.lab.model.scene import Scene
from bendlab.lab.views.depth.view import DepthFrame

_DETAIL_PANELS = {"layers": "layers", "units": "units", "signal": "profile", "cost": "cost"}


def _draw_input(
    ax: Axes, scene: Scene, frame: DepthFrame, options: PlotOptions, index: int = 0
) -> None:
    """Draw the input plane of network `index`."""
    if index == len(frame.stacks):
        raise InputError("This scene has no rival network. Tick Compare in the Depth view.")
    overlay = frame.overlays[index]
    heatmap = frame.heatmaps[index]
    title = STACK_NAMES[index] if len(frame.stacks) > 1 else "Input"
    if overlay and overlay.count:
        title += f": {overlay.note}"
    configure_plane_axes(ax, scene.window, options.theme, title)
    theme = options.theme if heatmap is None else HEATMAP_OVERLAY_THEME
    entries: list[LegendEntry] = []
    if scene.depth.detail in ("units", "signal"):
        style: dict[str, Any] = {"fill": False, "linestyle": DASHED, "linewidth": 0.8, "zorder": 3}
        sample_outline = Ellipse(
            (0.5, 0.5), 0.5, 0.5, color=theme.foreground, transform=ax.transAxes, **style
        )
        ax.add_artist(sample_outline)
        handle = make_legend_line(options.theme.foreground, 0.8, linestyle=DASHED)
        entries.append((handle, "around the sample"))
    if index == 0:
        entries += draw_boundary(ax, frame.boundary, is_light=True)
        draw_samples(ax, scene, theme)
    draw_region_overlay(ax, overlay, heatmap, options, scene.depth.creases, entries)
    if not options.markers:
        return
    region = frame.stacks[index].region
    if region:
        ax.add_artist(Polygon(region.vertices, fill=False, color=theme.point, lw=1.4, zorder=3))
    draw_marker(ax, scene.v, theme.point, theme, "v", size=4.5)


def _draw_warp(ax: Axes, scene: Scene, frame: DepthFrame, options: PlotOptions) -> None:
    draw_legend_entries(ax, plane.draw_output_grid(ax, frame, options.theme), options)
    draw_sample_images(ax, scene, frame.sample_images, options.theme)
    image = frame.stacks[0].readout.projected_image
    if options.markers and image:
        draw_marker(ax, image, options.theme.point, options.theme, "f(v)")


def _draw_timings(ax: Axes, scene: Scene, frame: DepthFrame, options: PlotOptions) -> None:
    assert frame.timings is not None
    theme = options.theme
    nanoseconds = frame.timings.activation_ns
    names = sorted(nanoseconds, key=lambda name: nanoseconds[name])
    heights = [nanoseconds[name] for name in names]
    style_axes(ax, theme, "What each activation costs on this machine", "", "ns for each element")
    tick_labels = [ACTIVATIONS[name].label.replace(" ", "\n") for name in names]
    bars = ax.bar(range(len(names)), heights, color=theme.horizontal, tick_label=tick_labels)
    bar_labels = [format_number(height, 2) for height in heights]
    ax.bar_label(bars, bar_labels, color=theme.muted, size=SMALL_FONT_SIZE)
    ax.tick_params(axis="x", labelsize=TINY_FONT_SIZE)
    ax.margins(0.01, 0.12)


def _override_settings(**settings: Any) -> Callable[[Scene], Scene]:
    return lambda scene: scene.replace(depth=replace(scene.depth, **settings))


def _select_panels(scene: Scene, frame: DepthFrame) -> list[str]:
    output_panel = "warp" if frame.warp else "surface"
    second_panel = "rival" if scene.depth.rival else output_panel
    return ["input", second_panel, _DETAIL_PANELS[scene.depth.detail]]


def _name_networks(scene: Scene, frame: DepthFrame) -> list[str]:
    stack_count = len(frame.stacks)
    if stack_count == 1 and not frame.matches_config:
        return []
    return [
        prefix_stack_name(stack.caption, index, stack_count)
        for index, stack in enumerate(frame.stacks)
    ]


def _describe_input(scene: Scene, frame: DepthFrame, index: int = 0) -> list[str]:
    """Return the name of network `index`, and what its panel shows if not exact regions."""
    notes = _name_networks(scene, frame)[index : index + 1]
    overlay = frame.overlays[index] if index < len(frame.overlays) else None
    if overlay is None or overlay.count:
        return notes
    if scene.depth.creases or (scene.depth.paint == "regions" and overlay.kind == "none"):
        return [*notes, overlay.note]
    if scene.depth.paint == "regions":  # `overlay.note` describes contours, which are not drawn.
        return [*notes, "There are no exact regions to draw here."]
    return notes


def _get_input_legend_height(scene: Scene, frame: DepthFrame) -> float:
    if any(frame.heatmaps):
        return COLORBAR_HEIGHT + 5 * LEGEND_ROW_HEIGHT
    return (4 if frame.boundary else 3) * LEGEND_ROW_HEIGHT


DEPTH_FIGURE = FigureSpec(
    {
        "input": Panel(
            _draw_input, legend_height=_get_input_legend_height, get_notes=_describe_input
        ),
        "regions": Panel(
            _draw_input,
            legend_height=_get_input_legend_height,
            prepare_scene=_override_settings(paint="regions"),
            get_notes=_describe_input,
        ),
        "rival": Panel(
            partial(_draw_input, index=1),
            legend_height=_get_input_legend_height,
            get_notes=partial(_describe_input, index=1),
        ),
        "warp": Panel(
            _draw_warp,
            legend_height=2 * LEGEND_ROW_HEIGHT,
            prepare_scene=_override_settings(rival=None),
            get_notes=_name_networks,
        ),
        "surface": Panel(
            plane.draw_surface,
            legend_height=COLORBAR_HEIGHT + LEGEND_ROW_HEIGHT,
            prepare_scene=_override_settings(rival=None),
            get_notes=_name_networks,
        ),
        "layers": Panel(
            lambda ax, scene, frame, options: draw_layer_snapshots(
                ax, frame.layer_snapshots, options
            ),
            is_square=False,
            is_wide=True,
            height=lambda scene, frame: 1.4 * len(frame.layer_snapshots),
            has_axes=False,
            prepare_scene=_override_settings(detail="layers"),
            get_notes=_name_networks,
        ),
        "profile": Panel(
            lambda ax, scene, frame, options: draw_signal_profile(ax, frame.signals, options),
            is_square=False,
            legend_height=lambda scene, frame: LEGEND_ROW_HEIGHT * (1 + len(frame.signals)),
            prepare_scene=_override_settings(detail="signal"),
            get_notes=_name_networks,
        ),
        "units": Panel(
            lambda ax, scene, frame, options: draw_unit_verdicts(ax, frame.unit_rows, options),
            is_square=False,
            legend_height=2 * LEGEND_ROW_HEIGHT,
            prepare_scene=_override_settings(detail="units"),
            get_notes=_name_networks,
        ),
        "cost": Panel(
            _draw_timings,
            is_square=False,
            is_wide=True,
            prepare_scene=_override_settings(detail="cost"),
        ),
    },
    _select_panels,
    lambda scene, frame: "" if scene.depth.rival else typeset_network(scene.network),
)
