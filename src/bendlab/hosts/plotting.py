"""`bl.plot`."""

from collections.abc import Sequence
from typing import Unpack

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bendlab.api.history import History
from bendlab.figures import plot as figures
from bendlab.figures.drawing.theme import ThemeName
from bendlab.hosts.scene_sources import ModelOptions, SceneSource, resolve_source


def plot(
    scene: SceneSource,
    kind: figures.Kinds = None,
    *,
    ax: Axes | Sequence[Axes] | None = None,
    theme: ThemeName = "light",
    legend: bool = True,
    markers: bool = True,
    dpi: float | None = None,
    **options: Unpack[ModelOptions],
) -> Figure:
    """Draw a scene, a network, a training run, a report, a history or a PyTorch module.

    Args:
        scene: What to draw.
        kind: The panel or panels to draw, such as "heatmap", "warp", "regions", "decisions" or
            "training". By default, those of the scene's own view.
        ax: Axes to draw into, one for each panel. By default a new figure is made.
        theme: "light" or "dark".
        legend: Whether to draw color bars and legends.
        markers: Whether to draw the vector v, its image, and the matrix's columns and eigenvectors.
        dpi: The resolution of heatmaps, and of a new figure. By default 300, except that a large
            network's heatmap gets fewer pixels, to be quick, and says so.
        **options: For a PyTorch module, `samples`, `classes` and the other options of `bl.show`.

    Returns:
        The new figure, or the figure of `ax`.

    Raises:
        InputError: If an argument is invalid, or `scene` has no panel of a requested kind.
    """
    subject = resolve_source(scene, **options)
    if isinstance(subject, History):
        subject = subject.freeze()
    return figures.plot(subject, kind, ax=ax, theme=theme, legend=legend, markers=markers, dpi=dpi)
