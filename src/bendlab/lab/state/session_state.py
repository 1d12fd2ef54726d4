"""The read-only state that views, actions and metrics receive."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Self

from msgspec import Meta, Struct

from bendlab.lab.model.scene import Scene
from bendlab.lab.state.cache import Cache

_MIN_PIXELS = 16
_MAX_PIXELS = 4096


class Screen(Struct, frozen=True):
    """The size of a pane, which is square.

    Attributes:
        pane_size: The width in CSS pixels.
        pixel_ratio: The device pixels per CSS pixel.
    """

    pane_size: Annotated[float, Meta(ge=16, le=8192)] = 512
    pixel_ratio: Annotated[float, Meta(ge=0.1, le=16)] = 1

    @property
    def pixel_size(self) -> int:
        """The width in device pixels, clamped to the supported range."""
        return min(_MAX_PIXELS, max(_MIN_PIXELS, round(self.pane_size * self.pixel_ratio)))


class ViewStates:
    """The views' state outside the scene, such as a training run: one instance of each class."""

    def __init__(self) -> None:
        self._instances: dict[type, Any] = {}

    def get[T](self, state_type: type[T]) -> T:
        """Return the instance of `state_type`, creating it without arguments on first use."""
        if state_type not in self._instances:
            self._instances[state_type] = state_type()
        instance: T = self._instances[state_type]
        return instance


@dataclass(frozen=True)
class SessionState:
    """The input of views, actions and metrics. It is frozen, so none of them can set the scene.

    Attributes:
        scene: The current scene.
        screen: The size of a pane.
        is_interactive: Whether to render previews before the final frame. False for figures.
        max_multiplications: The maximum multiplications for one heatmap, which limits its
            resolution.
        library: A teacher's scenes and lessons, offered beside the built-in ones.
        cache: Results that can be computed again.
        view_states: The views' own state. The session resets it when a scene or lesson opens.
    """

    scene: Scene
    screen: Screen = field(default_factory=Screen)
    is_interactive: bool = True
    max_multiplications: float = math.inf
    library: Sequence[Scene] = ()
    cache: Cache = field(default_factory=Cache)
    view_states: ViewStates = field(default_factory=ViewStates)

    def with_scene(self, scene: Scene) -> Self:
        """Return a state for `scene` that shares this one's cache and view states."""
        return replace(self, scene=scene)
