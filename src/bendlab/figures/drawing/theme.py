"""The style of all figures. It is set on each artist, so `rcParams` stays unchanged."""

import io
from dataclasses import dataclass
from typing import Any, Literal, override

from matplotlib import rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bendlab.engine.errors import InputError, format_value
from bendlab.engine.text import replace_control_characters

# Font sizes, in points.
TINY_FONT_SIZE = 6.5
SMALL_FONT_SIZE = 7.5
NORMAL_FONT_SIZE = 8.5
LARGE_FONT_SIZE = 11.0

LITERAL_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
"""Text properties that disable TeX parsing. Required for any text that a user may have written."""

_NOTEBOOK_DPI = 220
# Journals reject Type 3 fonts, and text that is not converted to paths can be searched and edited.
_SAVE_SETTINGS: dict[Any, Any] = {
    "pdf.fonttype": 42,
    "ps.fonttype": 42,
    "svg.fonttype": "none",
    "svg.hashsalt": "bend",
}

ThemeName = Literal["light", "dark"]
Handle = Artist | tuple[Artist, ...]
"""A legend handle. The artists of a tuple are drawn over each other."""


@dataclass(frozen=True)
class Theme:
    """The colors of web/src/styles/theme.css."""

    surface: str
    inset: str
    border: str
    foreground: str
    muted: str
    content: str
    gate: str
    point: str
    target: str
    error: str
    horizontal: str
    vertical: str


THEMES: dict[ThemeName, Theme] = {
    "light": Theme(
        surface="#ffffff",
        inset="#eceae4",
        border="#d9d6ce",
        foreground="#1b1d26",
        muted="#5b5f6d",
        content="#8f6200",
        gate="#1463c4",
        point="#0a7541",
        target="#c22766",
        error="#b3261e",
        horizontal="#159c94",
        vertical="#9566dd",
    ),
    "dark": Theme(
        surface="#171a23",
        inset="#222632",
        border="#333848",
        foreground="#eef0f6",
        muted="#a2a8ba",
        content="#f5c044",
        gate="#6db6ff",
        point="#5ff0a4",
        target="#ff7fb0",
        error="#ff9187",
        horizontal="#3fc4b8",
        vertical="#a98af0",
    ),
}


def get_theme(name: ThemeName) -> Theme:
    """Return the theme called `name`.

    Raises:
        InputError: If `name` is not "light" or "dark".
    """
    if not isinstance(name, str) or name not in THEMES:
        raise InputError(f"Expected the theme light or dark, got {format_value(name)}.")
    return THEMES[name]


class NotebookFigure(Figure):
    """A Figure that displays itself in a notebook without pyplot."""

    @override
    def savefig(self, fname: Any, **options: Any) -> None:
        with rc_context(_SAVE_SETTINGS):
            super().savefig(fname, **options)

    def to_bytes(self, file_format: str = "png", **options: Any) -> bytes:
        """Return the figure encoded in `file_format`. `options` are passed to `savefig`."""
        file = io.BytesIO()
        self.savefig(file, format=file_format, **options)
        return file.getvalue()

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        # Two image pixels per CSS pixel, for high-density screens.
        width = round(_NOTEBOOK_DPI / 2 * self.get_figwidth())
        return self.to_bytes(dpi=_NOTEBOOK_DPI), {"width": width}


def sanitize_text(text: str) -> str:
    """Return `text` as one line, without control characters, which fonts lack and SVG forbids."""
    return replace_control_characters(text, " ", keep_formatting=True)


def truncate_text(text: str, max_length: int) -> str:
    """Return `text`, shortened with an ellipsis to at most `max_length` characters."""
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def style_axes(
    ax: Axes, theme: Theme, title: str = "", x_label: str = "", y_label: str = ""
) -> None:
    """Style `ax` as a chart without top and right spines.

    Args:
        ax: The axes to style.
        theme: The colors.
        title: The title. Like the labels, it is drawn as literal text.
        x_label: The label of the x axis.
        y_label: The label of the y axis.
    """
    ax.set_facecolor(theme.surface)
    ax.grid(False)
    ax.set_axisbelow(True)
    ax.spines[:].set(color=theme.muted, linewidth=0.5)
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(which="both", colors=theme.muted, labelsize=SMALL_FONT_SIZE, width=0.5, pad=2)
    ax.tick_params(length=2.5)
    ax.tick_params(which="minor", length=1.2)
    font: dict[str, Any] = {"size": NORMAL_FONT_SIZE, **LITERAL_TEXT}
    for axis, label in ((ax.xaxis, x_label), (ax.yaxis, y_label)):
        axis.get_offset_text().set(color=theme.muted, size=SMALL_FONT_SIZE)
        axis.set_label_text(sanitize_text(label), color=theme.muted, **font)
        axis.labelpad = 2
    ax.set_title(sanitize_text(title), color=theme.foreground, pad=5, y=1, **font)
