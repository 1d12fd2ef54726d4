"""The interface between the session and a view: `View`, `Field` and `Action`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from msgspec import Struct

from bendlab.engine.tasks import Task, run_to_completion
from bendlab.engine.types import Window
from bendlab.lab.model.scene import DEFAULT_WINDOW, Point, Scene, Workspace
from bendlab.lab.state.session_state import SessionState


class Download(Struct, frozen=True):
    """A file for the browser to save, with its suggested name."""

    name: str
    content: bytes


@dataclass(frozen=True)
class ActionResult:
    """What an action asks the session to do.

    Attributes:
        scene: The next scene, or None to keep the current one.
        opens_scene: Whether `scene` is a newly opened scene or lesson, which resets view state.
        history: A move in the undo history. "checkpoint" adds a step for the current scene.
        download: A file for the user.
        notice: A message about a change that the user may not expect.
    """

    scene: Scene | None = None
    opens_scene: bool = False
    history: Literal["undo", "redo", "checkpoint"] | None = None
    download: Download | None = None
    notice: str = ""


class Action(Struct, frozen=True, tag=True, forbid_unknown_fields=True):
    """A request from a page. Its class name is its tag in messages.

    A subclass overrides `apply` if it is quick, and `apply_in_slices` if it can be slow.
    """

    target_view: ClassVar[str | None] = None
    """If set, the action receives the scene after a switch to this view."""

    def apply(self, state: SessionState) -> ActionResult:
        """Compute the action's result.

        Args:
            state: The current state.

        Returns:
            The changes for the session to apply.

        Raises:
            InputError: If the action is invalid in `state`.
        """
        return run_to_completion(self.apply_in_slices(state))

    def apply_in_slices(self, state: SessionState) -> Task[ActionResult]:
        """Do what `apply` does in a task, which the session can cancel at any yield."""
        yield from ()
        return self.apply(state)


type Metric = Callable[[SessionState], float | Task[float]]
"""Returns a number for lessons, or a task for it if it is slow. NaN means undefined.

The session may drop the task and call the metric again, so its progress belongs in a `Job`.
"""


@dataclass(frozen=True)
class Field[T]:
    """A named value of a scene that pages and lessons can set.

    Attributes:
        name: The name in `Set` actions and lesson files.
        value_type: The type annotation that validates a new value.
        set: Returns a scene with the new value.
        get: Returns the value, or None where the field does not apply. Without `get`, the field
            is write-only.
    """

    name: str
    value_type: Any
    set: Callable[[Scene, T], Scene]
    get: Callable[[Scene], T | None] | None = None


@dataclass(frozen=True)
class View:
    """A tab of the lab. The session calls `advance` and then `render`, while `is_running`.

    Any edit drops both iterators and starts again. Both yield None every few milliseconds.

    Attributes:
        name: The value of `Scene.view`.
        frame_type: The struct that `render` yields.
        render: Yields increasingly refined frames of the scene, which it cannot change.
        workspace: Views with the same workspace share a network. Others are in `Scene.shelf`.
        advance: Yields the scenes that follow without user input, as in training. The session
            assigns each at once, without an undo step.
        is_running: Whether `advance` has more to do.
        initialize_workspace: Sets up the workspace on the first visit.
        adopt_network: Adapts a scene whose network was just transferred from another view.
        receive_user_network: For a view that holds a copy of the user's network, returns its
            scene with the network of the user's workspace, or None if it cannot show that.
        get_default_window: Returns the input window that "Reset view" returns to.
        is_available: Whether a scene offers this tab.
        fields: The fields that the view adds.
        actions: The actions that the view adds.
        metrics: The numbers that lessons can quote and check, by name.
        probe: Returns the readout under the pointer. Its return annotation is its wire type.
    """

    name: str
    frame_type: type[Struct]
    render: Callable[[SessionState], Iterator[Struct | None]]
    workspace: str
    advance: Callable[[SessionState], Iterator[Scene | None]] = lambda state: iter(())
    is_running: Callable[[SessionState], bool] = lambda state: False
    initialize_workspace: Callable[[Scene], Scene] = lambda scene: scene
    adopt_network: Callable[[Scene], ActionResult] = ActionResult
    receive_user_network: Callable[[Scene, Workspace], Scene | None] = lambda scene, user: None
    get_default_window: Callable[[Scene], Window] = lambda scene: DEFAULT_WINDOW
    is_available: Callable[[Scene], bool] = lambda scene: True
    fields: Sequence[Field[Any]] = ()
    actions: Sequence[type[Action]] = ()
    metrics: Mapping[str, Metric] = field(default_factory=dict)
    probe: Callable[[SessionState, Point], Struct] | None = None


def index_by_name[T](items: Iterable[tuple[str, T]], item_kind: str) -> dict[str, T]:
    """Build a registry from (name, item) pairs.

    Args:
        items: The pairs to register.
        item_kind: What the items are, such as "field", for the error message.

    Returns:
        The items by name, in order.

    Raises:
        ValueError: If a name occurs twice.
    """
    registry: dict[str, T] = {}
    for name, item in items:
        if name in registry:
            raise ValueError(f"The {item_kind} {name!r} is registered twice.")
        registry[name] = item
    return registry
