"""Class maps, decision boundaries and samples. The page's counterpart is shared/decisions.tsx."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.offsetbox import AnnotationBbox, OffsetImage, TextArea, VPacker
from matplotlib.patches import Patch

from bendlab.figures.drawing.heatmap import LegendEntry, draw_heatmap, draw_region_labels
from bendlab.figures.drawing.palettes import get_palette_colors
from bendlab.figures.drawing.primitives import (
    draw_line,
    draw_marker,
    make_legend_line,
    to_data_coordinates,
)
from bendlab.figures.drawing.theme import (
    LITERAL_TEXT,
    SMALL_FONT_SIZE,
    THEMES,
    Theme,
    sanitize_text,
    truncate_text,
)
from bendlab.lab.model.block import LabeledPoint, SampleImage
from bendlab.lab.model.scene import Point, Scene
from bendlab.lab.rendering.class_map import SHADE_COUNT
from bendlab.lab.rendering.decisions import DecisionBoundary, DecisionMap
from bendlab.lab.rendering.raster import PixelFlag

_MAX_SAMPLE_LABEL_LENGTH = 24
_MAX_CLASS_NAME_LENGTH = 14
# Lengths in points.
_THUMBNAIL_SIZE = 22
_THUMBNAIL_GAP = 6


def draw_decision_map(ax: Axes, decisions: DecisionMap, theme: Theme) -> list[LegendEntry]:
    """Draw a class map with its class names, and return the legend entries of its classes."""
    draw_heatmap(ax, decisions.raster, theme)
    draw_region_labels(ax, decisions.labels, SMALL_FONT_SIZE)
    colors = get_palette_colors("classes")[SHADE_COUNT - 1 :: SHADE_COUNT] / 255
    entries: list[LegendEntry] = [
        (
            Patch(fc=tuple(colors[entry.index % len(colors)]), lw=0),
            truncate_text(entry.name, _MAX_CLASS_NAME_LENGTH),
        )
        for entry in decisions.legend
    ]
    if decisions.unlisted_count:
        entries.append((Patch(fc="none", lw=0), f"and {decisions.unlisted_count:,} more"))
    if decisions.raster.flags & PixelFlag.UNDEFINED:
        entries.append((Patch(fc="#8a8c94", ec="#60626a", hatch="+++++", lw=0.4), "undefined"))
    return entries


def draw_boundary(ax: Axes, boundary: DecisionBoundary | None, is_light: bool) -> list[LegendEntry]:
    """Draw a decision boundary.

    Args:
        ax: The axes to draw in.
        boundary: The boundary, or None to draw nothing.
        is_light: Whether to draw a white, outlined line, which shows on a dark background.

    Returns:
        Its legend entry, if it has any segment.
    """
    if boundary is None or not boundary.lines.size:
        return []
    # Each segment has two endpoints, and a NaN point that breaks the line.
    segments = np.full((len(boundary.lines), 3, 2), np.nan)
    segments[:, :2] = to_data_coordinates(boundary.lines, boundary.window).reshape(-1, 2, 2)
    color = "#ffffff" if is_light else THEMES["light"].foreground
    width = 1.0 if is_light else 0.8
    draw_line(ax, segments, color, width, is_light, snap=False, zorder=2.4)
    return [(make_legend_line(color, width, is_light), f"{boundary.kind} decision boundary")]


def get_boundary_notes(boundary: DecisionBoundary | None) -> list[str]:
    """Return the caption that says whether `boundary` is exact, and if not, why."""
    return [] if boundary is None else [boundary.note or "The decision boundary is exact."]


def draw_samples(ax: Axes, scene: Scene, theme: Theme) -> None:
    """Mark the scene's samples in the input plane, with their thumbnails if they have any."""
    _, _, bottom, top = scene.window
    for sample in scene.samples:
        if sample.image is None:
            _draw_labeled_dot(ax, sample, sample.at, theme)
        else:
            draw_marker(ax, sample.at, theme.foreground, theme, size=4)
            _draw_thumbnail(ax, sample, sample.image, is_above=sample.at[1] > (bottom + top) / 2)


def draw_sample_images(ax: Axes, scene: Scene, positions: list[Point], theme: Theme) -> None:
    """Mark the images of the scene's samples, at `positions` in the output plane."""
    for sample, position in zip(scene.samples, positions, strict=False):
        _draw_labeled_dot(ax, sample, position, theme)


def _draw_labeled_dot(ax: Axes, sample: LabeledPoint, position: Point, theme: Theme) -> None:
    label = truncate_text(sample.label, _MAX_SAMPLE_LABEL_LENGTH)
    draw_marker(ax, position, theme.foreground, theme, label, label_below=True)


def _draw_thumbnail(ax: Axes, sample: LabeledPoint, image: SampleImage, is_above: bool) -> None:
    theme = THEMES["light"]
    pixels = np.frombuffer(image.pixels, np.uint8).reshape(image.height, image.width, 3)
    zoom = _THUMBNAIL_SIZE / max(image.width, image.height)
    label = sanitize_text(truncate_text(sample.label, _MAX_CLASS_NAME_LENGTH))
    text_style = {"size": SMALL_FONT_SIZE, "color": theme.foreground, **LITERAL_TEXT}
    parts = [
        OffsetImage(pixels, zoom=zoom, interpolation="nearest"),
        TextArea(label, textprops=text_style),
    ]
    card = AnnotationBbox(
        VPacker(children=list(parts), align="center", pad=0, sep=1.5),
        sample.at,
        xybox=(0, _THUMBNAIL_GAP if is_above else -_THUMBNAIL_GAP),
        boxcoords="offset points",
        box_alignment=(0.5, 0 if is_above else 1),
        pad=0.15,
        bboxprops={"fc": theme.surface, "ec": theme.muted, "lw": 0.4},
        zorder=4.5,
    )
    card.set_in_layout(False)
    ax.add_artist(card)
