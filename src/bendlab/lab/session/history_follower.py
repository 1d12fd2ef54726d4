"""Keeps a scene's history up to date with a run that is still going."""

from collections.abc import Callable

from bendlab.engine.errors import InputError
from bendlab.lab.model.history import HistoryData
from bendlab.lab.model.scene import Scene

type HistorySource = Callable[[], HistoryData]
"""Returns the current history, with the same `observations` object if none is new."""


class HistoryFollower:
    """Follows one source for one session.

    Args:
        source: The source.
        initial: The history that it returned when the host started.
    """

    def __init__(self, source: HistorySource, initial: HistoryData) -> None:
        self._source = source
        # A run that is started again writes a new file at the same path.
        self._run_ids = {initial.run_id}
        self._error_text = ""

    def is_following(self, scene: Scene) -> bool:
        """Return whether `scene` shows a history that came from the source."""
        has_run = scene.history is not None and scene.history.run_id in self._run_ids
        return has_run and scene.view == "history"

    def update_scene(self, scene: Scene) -> Scene:
        """Return `scene` with the source's new observations, or `scene` itself if it needs none.

        Raises:
            InputError: If the source is damaged or unreadable. The same error is raised only once.
        """
        if scene.history is None or scene.view != "history":
            return scene
        try:
            history = self._source()
        except FileNotFoundError:
            return scene
        except (InputError, OSError) as error:
            if str(error) == self._error_text or not self.is_following(scene):
                return scene
            self._error_text = str(error)
            raise InputError(f"New observations cannot be read. {error}") from None
        self._error_text = ""
        self._run_ids.add(history.run_id)
        if history.observations is scene.history.observations or not self.is_following(scene):
            return scene
        is_same_run = history.run_id == scene.history.run_id
        return scene.replace(
            history=history, history_step=scene.history_step if is_same_run else None
        )
