"""Applying a page's changes in slices, so that a slow one can be cancelled."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from bendlab.engine.deadline import Deadline
from bendlab.engine.tasks import Task
from bendlab.lab.session.protocol import Change

MAX_RETAINED_CHANGES = 8
"""A backlog up to this long is the rest of one gesture, and is not cancelled."""


class QueuedChange(NamedTuple):
    """A change in the queue.

    Attributes:
        change: The change.
        is_restore: Whether it restores the page's scene after a reload or reconnection, in which
            case it makes no undo step.
    """

    change: Change
    is_restore: bool


class ChangeQueue:
    """Changes that have arrived but are not applied yet. True while there are any.

    Args:
        apply_change: Returns the task that applies one change. It must leave the scene as it was
            until its last slice, so that dropping the task cancels the change.
    """

    def __init__(self, apply_change: Callable[[QueuedChange], Task[None]]) -> None:
        self._apply_change = apply_change
        self._changes: deque[QueuedChange] = deque()
        self._current_task: Task[None] | None = None
        """The task of the first change, once it has started."""

    def __bool__(self) -> bool:
        return bool(self._changes)

    def extend(self, changes: Sequence[Change], is_restore: bool) -> None:
        """Queue `changes` after those that are waiting."""
        self._changes.extend(QueuedChange(change, is_restore) for change in changes)

    def run(self, seconds: float, min_slices: int = 1) -> None:
        """Apply changes in order for about `seconds`, and for at least `min_slices` slices."""
        deadline = Deadline(seconds)
        while self._changes:
            self._current_task = self._current_task or self._apply_change(self._changes[0])
            try:
                next(self._current_task)
            except StopIteration:
                self._current_task = None
                self._changes.popleft()
            min_slices -= 1
            if min_slices <= 0 and deadline.expired:
                return

    def cancel(self) -> int:
        """Drop the change in progress and any long backlog, and return how many were dropped.

        A restore is never dropped: the edits that follow it were made on the restored scene.
        """
        count = len(self._changes)
        if not count or self._changes[0].is_restore:
            return 0
        if self._current_task is not None:
            self._current_task = None
            self._changes.popleft()
        if len(self._changes) > MAX_RETAINED_CHANGES:
            self._changes.clear()
        return count - len(self._changes)

    def clear(self) -> None:
        """Drop every change."""
        self._current_task = None
        self._changes.clear()
