"""The registry of views, and the loop that runs one. Each has a counterpart in web/src/views."""

import math
from collections import deque
from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from bendlab.engine.errors import InputError, format_value
from bendlab.lab.model.scene import MEASUREMENT_VIEWS, Scene
from bendlab.lab.rendering.cost_model import require_affordable
from bendlab.lab.state.session_state import Screen, SessionState
from bendlab.lab.views.backprop import view as backprop
from bendlab.lab.views.base import View, index_by_name
from bendlab.lab.views.block import view as block
from bendlab.lab.views.depth import view as depth
from bendlab.lab.views.history import view as history
from bendlab.lab.views.plane import view as plane
from bendlab.lab.views.report import view as report
from bendlab.lab.views.train import view as train

_VIEW_LIST = (
    plane.VIEW,
    backprop.VIEW,
    depth.VIEW,
    train.VIEW,
    report.VIEW,
    history.VIEW,
    block.VIEW,
)
VIEWS = index_by_name(((view.name, view) for view in _VIEW_LIST), "view")


def get_view(name: str) -> View:
    """Return the view called `name`.

    Raises:
        InputError: If there is no such view.
    """
    if name not in VIEWS:
        raise InputError(f"There is no view {format_value(name)}; there are {', '.join(VIEWS)}.")
    return VIEWS[name]


def require_network_view(scene: Scene, purpose: str) -> None:
    """Refuse a report or a history, whose `scene.network` is the Plane view's and not the model.

    Args:
        scene: The scene whose network is about to be used.
        purpose: Ends the sentence "there is no network to".

    Raises:
        InputError: If the scene shows a report or a history.
    """
    if scene.view in MEASUREMENT_VIEWS:
        raise InputError(
            f"A {scene.view} holds measurements of a model and not its weights, so there is no "
            f"network to {purpose}."
        )


def require_affordable_scene(scene: Scene) -> None:
    """Refuse a scene with a network that is too slow to draw.

    Raises:
        InputError: If a network exceeds a limit of `rendering.cost_model`.
    """
    uses_weight_differences = (scene.field, scene.method) == ("weights", "differences")
    require_affordable(scene.network, uses_weight_differences)
    if scene.view == "depth" and scene.depth.rival is not None:
        require_affordable(scene.random_draws.get_stack(scene.depth.rival), uses_weight_differences)


def run_view(state: SessionState) -> Iterator[Struct | None]:
    """Advance and render the scene's view until it has no work left.

    Args:
        state: The state to start from.

    Yields:
        Each new `Scene`, each frame, and None between slices of work.

    Raises:
        InputError: If the view is unknown, or one of its networks is too slow to draw.
    """
    view = get_view(state.scene.view)
    require_affordable_scene(state.scene)
    while True:
        for scene in view.advance(state):
            if scene is None:
                yield None
            elif scene is not state.scene:
                state = state.with_scene(scene)
                yield scene
        yield from view.render(state)
        if not view.is_running(state):
            return


def generate_frames(state: SessionState) -> Iterator[Any]:
    """Yield the frames and None values of `run_view`, for a caller that keeps no scene."""
    return (output for output in run_view(state) if not isinstance(output, Scene))


def render_final_frame(scene: Scene, screen: Screen, max_multiplications: float = math.inf) -> Any:
    """Run the view of `scene` to completion.

    Args:
        scene: The scene to render.
        screen: The size of a pane.
        max_multiplications: The maximum multiplications for one heatmap.

    Returns:
        The last frame, of the view's `frame_type`.

    Raises:
        InputError: If the view is unknown, or refuses the scene.
    """
    frames = generate_frames(
        SessionState(scene, screen, is_interactive=False, max_multiplications=max_multiplications)
    )
    last_frames = deque((frame for frame in frames if frame is not None), maxlen=1)
    return last_frames[0]
