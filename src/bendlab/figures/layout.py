"""The layout of a figure. Positions are fixed in inches, so animation frames stay aligned."""

import re
import textwrap
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple, override
from unicodedata import east_asian_width

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.offsetbox import AnchoredOffsetbox, HPacker, TextArea
from matplotlib.transforms import Bbox

from bendlab.figures.drawing.fonts import add_fallback_fonts
from bendlab.figures.drawing.panel import BoundPanel, PlotOptions
from bendlab.figures.drawing.theme import (
    LARGE_FONT_SIZE,
    LITERAL_TEXT,
    NORMAL_FONT_SIZE,
    NotebookFigure,
    Theme,
    sanitize_text,
)

# Lengths in inches.
PANEL_SIZE = 2.8
"""The width and height of a square panel. Two make a figure as wide as a journal's page."""
_LEFT_PADDING = 0.58
_RIGHT_PADDING = 0.14
_TOP_PADDING = 0.28
_BOTTOM_PADDING = 0.42
_FIGURE_MARGIN = 0.08
_CELL_WIDTH = _LEFT_PADDING + PANEL_SIZE + _RIGHT_PADDING
_TITLE_LINE_HEIGHT = 0.22
_FORMULA_HEIGHT = 0.32
_CAPTION_LINE_HEIGHT = 0.15

_POINTS_PER_INCH = 72
_MAX_TITLE_LINES = 4


class Heading(NamedTuple):
    """The text above the panels. `formula` is TeX, and never contains user text."""

    title: str
    formula: str
    caption: str


class _Box(NamedTuple):
    """The position of a panel, in inches from the top left corner of the figure."""

    left: float
    bottom: float
    width: float
    height: float


def compose_figure(
    panels: Sequence[BoundPanel],
    heading: Heading,
    options: PlotOptions,
    dpi: float,
    max_caption_lines: int = 4,
) -> NotebookFigure:
    """Draw a heading and panels, two to a row, on a new figure.

    Args:
        panels: The panels, in reading order.
        heading: The text above them.
        options: The figure's options.
        dpi: The figure's resolution.
        max_caption_lines: The most lines that the caption may take.

    Returns:
        The figure.
    """
    theme = options.theme
    column_count = 2 if len(panels) > 1 or panels[0].panel.is_wide else 1
    width = _CELL_WIDTH * column_count
    # Bold text is about 1.2 times as wide.
    title = _wrap_text(heading.title, width, LARGE_FONT_SIZE * 1.2, _MAX_TITLE_LINES)
    caption = _wrap_text(heading.caption, width, NORMAL_FONT_SIZE, max_caption_lines)
    formula_top = _FIGURE_MARGIN + _TITLE_LINE_HEIGHT * len(title)
    caption_top = formula_top + (_FORMULA_HEIGHT if heading.formula else 0)
    panels_top = caption_top + _CAPTION_LINE_HEIGHT * len(caption)
    boxes, panels_bottom = _position_panels(panels, width, panels_top, options.legend)
    height = panels_bottom + _FIGURE_MARGIN

    # Matplotlib's type stubs omit "none", which overrides a layout engine set in `rcParams`.
    layout: Any = "none"
    figure = NotebookFigure((width, height), facecolor=theme.surface, dpi=dpi, layout=layout)
    center = 0.5 + (_LEFT_PADDING - _RIGHT_PADDING) / 2 / width
    centered: dict[str, Any] = {"x": center, "ha": "center", "va": "top", **LITERAL_TEXT}
    if title:
        style = {"color": theme.foreground, "size": LARGE_FONT_SIZE, "weight": "bold", **centered}
        figure.suptitle("\n".join(title), y=1 - _FIGURE_MARGIN / height, **style)
    if heading.formula:
        position = (center, 1 - (formula_top + 0.15) / height)
        figure.add_artist(_typeset_formula(heading.formula, theme, width, position, figure))
    if caption:
        style = {"color": theme.muted, "size": NORMAL_FONT_SIZE, **centered}
        figure.text(s="\n".join(caption), y=1 - caption_top / height, **style)
    for panel, box in zip(panels, boxes, strict=True):
        bounds = (box.left / width, 1 - box.bottom / height, box.width / width, box.height / height)
        panel.draw(figure.add_axes(bounds), options)
    add_fallback_fonts(figure)
    return figure


def _group_into_rows(panels: Sequence[BoundPanel]) -> list[list[BoundPanel]]:
    rows: list[list[BoundPanel]] = []
    for bound in panels:
        if rows and len(rows[-1]) == 1 and not (bound.panel.is_wide or rows[-1][0].panel.is_wide):
            rows[-1].append(bound)
        else:
            rows.append([bound])
    return rows


def _position_panels(
    panels: Sequence[BoundPanel], figure_width: float, top: float, has_legends: bool
) -> tuple[list[_Box], float]:
    """Return the box of each panel, starting at `top`, and the bottom of the last row."""
    boxes = []
    for row in _group_into_rows(panels):
        height = max(
            PANEL_SIZE if bound.panel.is_square else bound.resolve_length(bound.panel.height)
            for bound in row
        )
        bottom = top + _TOP_PADDING + height
        for column, bound in enumerate(row):
            indent = column * _CELL_WIDTH
            width = PANEL_SIZE
            if len(row) == 1 and bound.panel.is_square:
                indent = (figure_width - _CELL_WIDTH) / 2
            elif len(row) == 1:
                width = figure_width - _LEFT_PADDING - _RIGHT_PADDING
            boxes.append(_Box(indent + _LEFT_PADDING, bottom, width, height))
        has_axes = any(bound.panel.has_axes for bound in row)
        top += _TOP_PADDING + height + (_BOTTOM_PADDING if has_axes else 0)
        if has_legends:
            top += max(bound.resolve_length(bound.panel.legend_height) for bound in row)
    return boxes, top


class LayoutSpacer(Artist):
    """Reserves the space that a square panel's labels would take if it filled its grid cell.

    Matplotlib's layout engines count the unused part of the cell as space for labels. They then
    shrink it, and titles and legends overlap the next row or leave the figure.
    """

    @override
    def get_tightbbox(self, renderer: RendererBase | None = None) -> Bbox | None:
        ax = self.axes
        assert isinstance(ax, Axes)
        self.set_in_layout(False)
        tight_box = ax.get_tightbbox(renderer, for_layout_only=True)
        self.set_in_layout(True)
        if tight_box is None:
            return None
        cell = ax.get_position(original=True).transformed(ax.figure.transSubfigure)
        return Bbox(tight_box.get_points() + cell.get_points() - ax.bbox.get_points())


def _wrap_text(text: str, figure_width: float, font_size: float, max_lines: int) -> list[str]:
    mean_ems = fmean([1.0 if east_asian_width(char) in "WF" else 0.55 for char in text or " "])
    line_length = int((figure_width - _LEFT_PADDING) * _POINTS_PER_INCH / (mean_ems * font_size))
    return textwrap.wrap(sanitize_text(text), line_length, max_lines=max_lines, placeholder="…")


def _typeset_formula(
    formula: str,
    theme: Theme,
    figure_width: float,
    position: tuple[float, float],
    figure: NotebookFigure,
) -> Artist:
    """Typeset `formula` as a row of texts, because a mathtext string has only one color."""
    # The split gives plain TeX, then (theme color, symbol, plain TeX) for each colored symbol.
    parts = re.split(r"\\class\{(\w+)\}\{([^{}]*)\}", formula)
    runs = [(theme.foreground, parts[0])]
    for color_name, symbol, plain in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        runs += [(getattr(theme, color_name), symbol), (theme.foreground, plain)]
    glyph_count = len(re.findall(r"\\[a-z]+|[^\\{}_ ]", "".join(tex for _, tex in runs)))
    fitting_size = (figure_width - _LEFT_PADDING) * _POINTS_PER_INCH / (0.62 * glyph_count)
    size = min(15 if figure_width > _CELL_WIDTH else 12, fitting_size)
    style = {"size": size, "math_fontfamily": "stix", "usetex": False, "parse_math": True}
    texts: list[Artist] = [
        # An operator that starts a run needs a left operand to get an operator's spacing.
        TextArea(rf"$\hspace{{0}}{tex}$", textprops={"color": color, **style})
        for color, tex in runs
        if tex
    ]
    return AnchoredOffsetbox(
        "center",
        child=HPacker(children=texts, align="baseline", pad=0, sep=0.5),
        frameon=False,
        pad=0,
        borderpad=0,
        bbox_to_anchor=position,
        bbox_transform=figure.transFigure,
    )
