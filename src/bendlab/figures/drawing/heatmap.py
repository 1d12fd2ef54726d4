"""Heatmaps, color bars and legends. The page's counterpart is web/src/canvas/heatmap.tsx."""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast, override

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.cm import ScalarMappable
from matplotlib.colors import ListedColormap, Normalize, to_hex
from matplotlib.image import AxesImage
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.transforms import (
    Affine2D,
    Affine2DBase,
    ScaledTranslation,
    Transform,
    blended_transform_factory,
)
from numpy.typing import NDArray

from bendlab.figures.drawing.palettes import get_palette_colors
from bendlab.figures.drawing.panel import PlotOptions
from bendlab.figures.drawing.theme import (
    LITERAL_TEXT,
    NORMAL_FONT_SIZE,
    SMALL_FONT_SIZE,
    THEMES,
    TINY_FONT_SIZE,
    Handle,
    Theme,
    sanitize_text,
)
from bendlab.lab.rendering.class_map import FIRST_CLASS_CODE, decode_classes
from bendlab.lab.rendering.raster import ColorScale, PixelFlag, Raster, RegionLabel

LegendEntry = tuple[Handle, str]

# Lengths in inches.
COLORBAR_HEIGHT = 0.46
"""The height of a color bar with its labels."""
LEGEND_ROW_HEIGHT = 0.15
_AXIS_LABEL_HEIGHT = 0.4
_COLOR_STRIP_HEIGHT = 0.07
_MIN_TWO_COLUMN_WIDTH = 2.0
"""Under a narrower panel, a two-column legend would overlap that of the next panel."""


class _FlagStyle(NamedTuple):
    label: str
    face_color: str
    hatch: str
    hatch_color: str


_FLAG_STYLES = {
    PixelFlag.VOID: _FlagStyle("exactly zero", "#000000", "", "#8a8c94"),
    PixelFlag.FLATTENED: _FlagStyle("flattened onto a line", "#fda573", "//////", "#8b5a40"),
    PixelFlag.FOLDED: _FlagStyle("folded over", "#ab8cbe", ".....", "#5d4b68"),
    PixelFlag.UNDEFINED: _FlagStyle("undefined or overflowing", "#8a8c94", "+++++", "#60626a"),
    PixelFlag.DISAGREES: _FlagStyle("differences are wrong", "#19e6ff", "", "#19e6ff"),
}

# Void, its stripes, undefined, its grid, and the hatching of disagreement.
_FLAG_COLORS = [[0, 0, 0], [128, 128, 138], [138, 140, 148], [96, 98, 106], [25, 230, 255]]


def _convert_to_rgba(raster: Raster) -> NDArray[np.uint8]:
    """Convert a raster to RGBA. Flags are patterns, so that none depends on color alone.

    Args:
        raster: The raster.

    Returns:
        Shape (resolution, resolution, 4), from the top left.
    """
    resolution = raster.resolution
    palette = get_palette_colors(raster.scale.palette)
    # The lookup table holds the palette, its shaded copy for patterns, and the flags' colors.
    table = np.full((2 * len(palette) + len(_FLAG_COLORS), 4), 255, np.uint8)
    table[:, :3] = np.vstack([palette, _shade_colors(palette), _FLAG_COLORS])
    black, gray, undefined_fill, undefined_grid, cyan = range(2 * len(palette), len(table))

    codes = raster.codes.reshape(resolution, resolution)
    is_class_map = raster.scale.palette == "classes"
    index = codes & 255
    if is_class_map:
        # A model can have more classes than the palette, whose colors then repeat.
        index = (np.maximum(codes, FIRST_CLASS_CODE) - FIRST_CLASS_CODE) % len(palette)

    period = max(4, round(resolution / 50))
    line_width = max(1, round(resolution / 280))
    pattern = np.arange(2 * resolution) % period < line_width
    # Row y of `diagonals` is `pattern` shifted by y.
    diagonals = np.lib.stride_tricks.sliding_window_view(pattern, resolution)[:resolution]
    verticals = pattern[None, :resolution]
    horizontals = pattern[:resolution, None]

    def get_mask(flag: PixelFlag) -> NDArray[np.bool_]:
        if not raster.flags & flag:
            return np.zeros((resolution, resolution), bool)
        return np.asarray(codes == flag.value if is_class_map else (codes & flag.value) != 0)

    striped = get_mask(PixelFlag.FLATTENED) & diagonals
    shaded = striped | (get_mask(PixelFlag.FOLDED) & verticals & horizontals)
    if raster.flags & (PixelFlag.ABOVE | PixelFlag.BELOW):
        chevrons = _create_chevrons(resolution)
        shaded |= get_mask(PixelFlag.ABOVE) & chevrons
        shaded |= get_mask(PixelFlag.BELOW) & chevrons[::-1]
    if raster.labels is not None:
        shaded |= _find_boundaries(decode_classes(codes))
    index[shaded] += len(palette)

    void = get_mask(PixelFlag.VOID)
    index[void] = black
    index[void & striped] = gray
    undefined = get_mask(PixelFlag.UNDEFINED)
    index[undefined] = undefined_fill
    index[undefined & (verticals | horizontals)] = undefined_grid
    disagrees = get_mask(PixelFlag.DISAGREES)
    near_edge = ~(np.roll(disagrees, 2, axis=1) & np.roll(disagrees, -2, axis=1))
    index[disagrees & (diagonals | diagonals[::-1] | near_edge)] = cyan
    return table.take(index, axis=0)


def _shade_colors(colors: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return a pattern color for each of `colors` (N, 3): darker on light, lighter on dark."""
    is_light = colors @ [0.3, 0.6, 0.1] > 90
    shaded = np.where(is_light[:, None], colors * 0.7, np.minimum(colors + 90.0, 255))
    return shaded.astype(np.uint8)


def _create_chevrons(resolution: int) -> NDArray[np.bool_]:
    """Return a mask (resolution, resolution) of upward chevrons on a square lattice."""
    period = max(8, round(resolution / 16))
    offsets = np.arange(resolution) % period
    distance = np.abs(offsets - period // 2)[None, :]
    depth = offsets[:, None] - period // 3 - distance
    return np.asarray((distance <= period / 6) & (depth >= 0) & (depth < max(1, period / 14)))


def _find_boundaries(classes: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Return a mask of the pixels that have a neighbor of another class."""
    padded = np.pad(classes, 1, mode="edge")
    neighbors = (padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:])
    return np.asarray((np.stack(neighbors) != classes).any(axis=0))


class _HeatmapImage(AxesImage):
    """An image that vector formats embed without resampling, whatever the figure's dpi."""

    @override
    def draw(self, renderer: RendererBase, *args: Any, **options: Any) -> None:
        self._interpolation = "none" if renderer.option_scale_image() else "auto"
        super().draw(renderer, *args, **options)


def draw_heatmap(ax: Axes, raster: Raster, theme: Theme) -> None:
    """Draw a raster with its class labels, and a notice if its resolution was reduced.

    Args:
        ax: The axes to draw in.
        raster: The raster.
        theme: The colors.
    """
    image = _HeatmapImage(ax, origin="upper", extent=raster.window, zorder=0)
    image.set_data(_convert_to_rgba(raster))
    image.set_clip_path(ax.patch)
    ax.add_image(image)
    draw_region_labels(ax, raster.labels or (), TINY_FONT_SIZE)
    if raster.resolution < raster.requested_resolution:
        # The notice is beside the axes because user-supplied axes get no caption.
        notice = f"Heatmap reduced to {raster.resolution} × {raster.resolution} pixels to save time"
        style: dict[str, Any] = {"va": "center", "ha": "left", "rotation": 90, **LITERAL_TEXT}
        style |= {"size": TINY_FONT_SIZE, "zorder": 2.5, "color": theme.muted}
        ax.text(1.01, 0.5, notice, transform=ax.transAxes, **style)


def draw_region_labels(ax: Axes, labels: Sequence[RegionLabel], font_size: float) -> None:
    """Write the class names on a class map."""
    box = {"boxstyle": "round,pad=0.15", "fc": "#ffffff", "ec": "none", "alpha": 0.85}
    style: dict[str, Any] = {"va": "center", "size": font_size, "zorder": 2.5, **LITERAL_TEXT}
    color = THEMES["light"].foreground
    for label in labels:
        text = sanitize_text(label.text)
        ax.text(*label.point, text, ha="center", color=color, bbox=box, **style)


def draw_heatmap_legend(
    ax: Axes, raster: Raster, options: PlotOptions, extra_entries: Sequence[LegendEntry] = ()
) -> None:
    """Draw a raster's color bar and the legend of its flags, if `options.legend` is set.

    Args:
        ax: The axes to draw under.
        raster: The raster.
        options: The figure's options.
        extra_entries: Entries to append to the legend.
    """
    if not options.legend:
        return
    draw_colorbar(ax, raster.scale, options.theme)
    # VOID is listed even if no pixel has it, so that the reader can see that it is absent.
    flags = raster.flags | (0 if raster.scale.palette == "value" else PixelFlag.VOID)
    entries: list[LegendEntry] = [
        (Patch(fc=style.face_color, hatch=style.hatch, ec=style.hatch_color, lw=0.4), style.label)
        for flag, style in _FLAG_STYLES.items()
        if flags & flag
    ]
    entries += [*_create_range_entries(raster), *extra_entries]
    draw_legend_entries(ax, entries, options, COLORBAR_HEIGHT)


def _create_range_entries(raster: Raster) -> list[LegendEntry]:
    """Return the legend entries for the ends of the scale that some pixel is beyond."""
    scale = raster.scale
    end_colors = get_palette_colors(scale.palette)[[0, 255]]
    if scale.palette == "area":  # Small sizes are in its middle, and large ones have either hue.
        end_colors = np.array([get_palette_colors("area")[128], (64, 64, 72)], np.uint8)
    entries: list[LegendEntry] = []
    for flag, color, direction, label in (
        (PixelFlag.BELOW, end_colors[:1], -1, scale.below),
        (PixelFlag.ABOVE, end_colors[1:], 1, scale.above),
    ):
        if raster.flags & flag:
            face_color = to_hex(color[0] / 255)
            edge_color = to_hex(_shade_colors(color)[0] / 255)
            vertices: Any = np.array([(-2, -1), (0, 1), (2, -1)]) * direction
            chevron = Line2D([], [], marker=vertices, ms=5, mfc="none", mec=edge_color, ls="")
            entries.append(((Patch(fc=face_color, ec=edge_color, lw=0.4), chevron), label))
    return entries


def draw_colorbar(ax: Axes, scale: ColorScale, theme: Theme) -> None:
    """Draw the color bar of `scale` under the axis labels of `ax`."""
    bounds = (0, -_COLOR_STRIP_HEIGHT, 1, _COLOR_STRIP_HEIGHT)
    bar_axes = ax.inset_axes(bounds, transform=_create_footer_transform(ax, 0))
    colormap = ListedColormap(get_palette_colors(scale.palette) / 255)
    mappable = ScalarMappable(Normalize(0, 1), colormap)
    bar = ax.figure.colorbar(mappable, cax=bar_axes, orientation="horizontal")
    bar.set_ticks([value for value, _ in scale.ticks], labels=[label for _, label in scale.ticks])
    title = sanitize_text(scale.title)
    bar.set_label(title, color=theme.foreground, size=NORMAL_FONT_SIZE, labelpad=2, **LITERAL_TEXT)
    bar_axes.spines[:].set_visible(False)
    bar_axes.tick_params(
        colors=theme.muted, labelsize=SMALL_FONT_SIZE, length=2, width=0.5, pad=1.5
    )


def draw_legend_entries(
    ax: Axes,
    entries: Sequence[LegendEntry],
    options: PlotOptions,
    offset: float = 0.0,
    column_count: int = 2,
) -> None:
    """Draw a legend under the axis labels, if `options.legend` is set.

    Args:
        ax: The axes to draw under.
        entries: The (handle, label) pairs. Labels are drawn as literal text.
        options: The figure's options.
        offset: The distance from the axis labels, in inches.
        column_count: The number of columns, which is halved under narrow axes.
    """
    if not options.legend or not entries:
        return
    cell = ax.get_position(original=True).transformed(ax.figure.transSubfigure)
    if cell.width < _MIN_TWO_COLUMN_WIDTH * ax.figure.dpi:
        column_count //= 2
    legend = ax.legend(
        [handle for handle, _ in entries],
        [sanitize_text(label) for _, label in entries],
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        bbox_transform=_create_footer_transform(ax, offset),
        ncols=column_count,
        fontsize=SMALL_FONT_SIZE,
        labelcolor=options.theme.muted,
        frameon=False,
        borderaxespad=0,
        borderpad=0.2,
        columnspacing=1.2,
        handlelength=1.6,
        handletextpad=0.5,
        labelspacing=0.35,
    )
    for text in legend.get_texts():
        text.set(**LITERAL_TEXT)


def _create_footer_transform(ax: Axes, offset: float) -> Transform:
    """Return a transform with x in axes fractions, and y in inches from `offset` under labels."""
    origin = ScaledTranslation(0, 0, cast(Affine2DBase, ax.transAxes))
    inches = Affine2D().translate(0, -_AXIS_LABEL_HEIGHT - offset) + ax.figure.dpi_scale_trans
    return blended_transform_factory(ax.transAxes, inches + origin)
