"""A figure with a time limit, for the static preview of a notebook widget."""

import time

from bendlab.figures.drawing.panel import BoundPanel, PlotOptions
from bendlab.figures.drawing.theme import NotebookFigure, get_theme
from bendlab.figures.layout import compose_figure
from bendlab.figures.plot import FIGURE_SPECS, create_heading, create_screen
from bendlab.lab.model.scene import Scene
from bendlab.lab.state.session_state import SessionState
from bendlab.lab.views.registry import generate_frames


def draw_preview(scene: Scene, dpi: float, seconds: float) -> NotebookFigure:
    """Draw a scene's default figure within a time limit.

    Args:
        scene: The scene to draw.
        dpi: The figure's resolution.
        seconds: The CPU time after which rendering stops, once there is a frame.

    Returns:
        The default figure or, after a timeout, the first panel of the latest frame.
    """
    deadline = time.process_time() + seconds
    frame = None
    timed_out = False
    for output in generate_frames(SessionState(scene, create_screen(dpi))):
        frame = output or frame
        if frame and time.process_time() >= deadline:
            timed_out = True
            break
    spec = FIGURE_SPECS[scene.view]
    kinds = spec.select_panels(scene, frame)
    if timed_out:
        kinds = kinds[:1]
    panels = [BoundPanel(spec.panels[kind], scene, frame) for kind in kinds]
    heading = create_heading(panels)
    if timed_out:  # An early frame's grid and heatmap are only approximate.
        heading = heading._replace(caption=f"Unfinished preview. {heading.caption}".strip())
    return compose_figure(panels, heading, PlotOptions(get_theme("light")), dpi)
