"""Undo and redo."""

import copy
from typing import Self

from bendlab.lab.model.scene import Scene

MAX_UNDO_STEPS = 200
MAX_UNDO_PARAMETERS = 20_000_000
"""The oldest steps are dropped while their distinct networks have more parameters than this."""


class UndoHistory:
    """Two stacks of whole scenes, which is cheap because scenes share their unchanged fields.

    Attributes:
        undo_stack: The earlier scenes, with the latest last.
        redo_stack: The undone scenes, with the next one to redo last.
    """

    def __init__(self) -> None:
        self.undo_stack: list[Scene] = []
        self.redo_stack: list[Scene] = []
        self._last_gesture: int | None = None

    def copy(self) -> Self:
        """Return a history with its own copies of both stacks."""
        history = copy.copy(self)
        history.undo_stack = self.undo_stack.copy()
        history.redo_stack = self.redo_stack.copy()
        return history

    def record_change(self, previous_scene: Scene, gesture: int | None = None) -> None:
        """Add an undo step, and clear the redo stack.

        Args:
            previous_scene: The scene before the change.
            gesture: Identifies a gesture, such as a drag, whose consecutive changes make one step.
                With None, the change is a step of its own.
        """
        if gesture is None or gesture != self._last_gesture:
            self.undo_stack.append(previous_scene)
            del self.undo_stack[:-MAX_UNDO_STEPS]
            while len(self.undo_stack) > 1 and self._count_parameters() > MAX_UNDO_PARAMETERS:
                del self.undo_stack[0]
        self._last_gesture = gesture
        self.redo_stack.clear()

    def undo(self, scene: Scene) -> Scene:
        """Return the scene before the current `scene`, or `scene` if there is none."""
        return self._swap_scene(scene, source=self.undo_stack, destination=self.redo_stack)

    def redo(self, scene: Scene) -> Scene:
        """Return the scene after the current `scene`, or `scene` if there is none."""
        return self._swap_scene(scene, source=self.redo_stack, destination=self.undo_stack)

    def _swap_scene(self, scene: Scene, source: list[Scene], destination: list[Scene]) -> Scene:
        self._last_gesture = None
        if not source:
            return scene
        destination.append(scene)
        return source.pop()

    def _count_parameters(self) -> int:
        networks_by_id = {id(scene.network): scene.network for scene in self.undo_stack}
        return sum(network.parameter_count for network in networks_by_id.values())
