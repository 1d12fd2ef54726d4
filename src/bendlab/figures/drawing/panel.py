"""The parts of a figure. A panel draws one picture of a view's frame into one Axes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from matplotlib.axes import Axes

from bendlab.figures.drawing.theme import Theme
from bendlab.lab.model.scene import Scene

Inches = float | Callable[[Scene, Any], float]
"""A length, or a function that computes it from the scene and the frame."""


@dataclass(frozen=True)
class PlotOptions:
    """The options that apply to every panel of a figure.

    Attributes:
        theme: The colors.
        legend: Whether to draw color bars and legends.
        markers: Whether to draw the vector v, its image, and the matrix's columns and eigenvectors.
    """

    theme: Theme
    legend: bool = True
    markers: bool = True


@dataclass(frozen=True)
class Panel:
    """How to draw one kind of picture, and the space that it needs.

    Attributes:
        draw: Draws the scene's final frame.
        is_square: Whether it shows a plane. Otherwise it is a chart, as wide as the figure allows.
        legend_height: The height of its legend, under the axis labels.
        is_wide: Whether it takes a whole row.
        height: The height of a chart that has no square panel beside it.
        has_axes: Whether it needs space for ticks and axis labels.
        prepare_scene: Changes the scene so that its frame contains this panel's data.
        get_notes: Gives the text that the panel adds to the figure's caption.
    """

    draw: Callable[[Axes, Scene, Any, PlotOptions], None]
    is_square: bool = True
    legend_height: Inches = 0.0
    is_wide: bool = False
    height: Inches = 1.6
    has_axes: bool = True
    prepare_scene: Callable[[Scene], Scene] = lambda scene: scene
    get_notes: Callable[[Scene, Any], Sequence[str]] = lambda scene, frame: ()


class BoundPanel(NamedTuple):
    """A panel with the scene and the frame that it draws."""

    panel: Panel
    scene: Scene
    frame: Any

    def draw(self, ax: Axes, options: PlotOptions) -> None:
        """Draw the panel into `ax`."""
        self.panel.draw(ax, self.scene, self.frame, options)

    def resolve_length(self, length: Inches) -> float:
        """Return the value of `length` for this scene and frame."""
        return length(self.scene, self.frame) if callable(length) else length


@dataclass(frozen=True)
class FigureSpec:
    """The figure of one view. Its functions take the scene and its frame.

    Attributes:
        panels: The view's panels, by the `kind` that selects them.
        select_panels: Gives the panels that the page shows, the main one first.
        formula: Gives the TeX above the panels.
        caption: Gives text that is true of every panel. The rest belongs in `Panel.notes`.
    """

    panels: Mapping[str, Panel]
    select_panels: Callable[[Scene, Any], Sequence[str]]
    formula: Callable[[Scene, Any], str] = lambda scene, frame: ""
    caption: Callable[[Scene, Any], str] = lambda scene, frame: ""
