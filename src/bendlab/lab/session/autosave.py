"""Snapshots of the scene, which the page sends back after a reload or a restart."""

from collections.abc import Sequence

from msgspec import Struct

from bendlab.engine.deadline import Deadline
from bendlab.lab.model.scene import LIGHT_FIELDS, Scene
from bendlab.lab.session.published import to_published_link
from bendlab.lab.storage.scene_files import encode_scene_file
from bendlab.lab.storage.scene_links import encode_link

_MAX_EAGER_PARAMETERS = 2_000_000
"""A network with more parameters is slow to encode, so its snapshot waits for the final frame."""
_COOLDOWN_FACTOR = 19
"""The pause after a snapshot, as a multiple of the time that it took."""
_HEAVY_FIELDS = tuple(name for name in Scene.__struct_fields__ if name not in LIGHT_FIELDS)


class SceneSnapshot(Struct, frozen=True):
    """The whole scene, in exactly one of two encodings.

    Attributes:
        link: A URL fragment.
        file: The content of a scene file, if the scene is too large for a link.
    """

    link: str | None = None
    file: bytes | None = None


class Autosaver:
    """Encodes the scene when it has changed, in at most 5% of a busy session's time.

    Args:
        library: The session's library. On a static site, a link can refer to one of its scenes.
    """

    def __init__(self, library: Sequence[Scene] = ()) -> None:
        self._library = library
        self._saved_scene: Scene | None = None
        self._is_saved_as_link = True
        self._cooldown = Deadline(0)

    def take_snapshot(self, scene: Scene, is_idle: bool) -> SceneSnapshot | None:
        """Encode `scene` if a snapshot is due.

        Args:
            scene: The current scene.
            is_idle: Whether the session has no work left, in which case nothing is deferred.

        Returns:
            The snapshot, or None if the last one is current or the next one is deferred.
        """
        stopwatch = Deadline()
        is_large = scene.network.parameter_count > _MAX_EAGER_PARAMETERS
        is_deferred = not is_idle and (is_large or not self._cooldown.expired)
        if is_deferred or not self._has_changed(scene):
            return None
        link = to_published_link(scene, self._library) or encode_link(scene)
        snapshot = SceneSnapshot(link=link, file=None if link else encode_scene_file(scene))
        self._saved_scene = scene
        self._is_saved_as_link = link is not None
        self._cooldown = Deadline(_COOLDOWN_FACTOR * stopwatch.elapsed)
        return snapshot

    def skip_history_growth(self, previous: Scene, scene: Scene) -> None:
        """Take no snapshot for the observations that `scene` adds to `previous`.

        A history can be many megabytes, and a restored one is brought up to date from its source.
        """
        saved = self._saved_scene
        if saved is None or saved.history is None or scene.history is None:
            return
        if saved.history.run_id == scene.history.run_id:
            self._saved_scene = scene if saved is previous else saved.replace(history=scene.history)

    def _has_changed(self, scene: Scene) -> bool:
        saved = self._saved_scene
        if saved is None or self._is_saved_as_link:
            return scene is not saved
        # The page stores the light fields beside a file, so they need no new snapshot.
        return any(getattr(scene, name) is not getattr(saved, name) for name in _HEAVY_FIELDS)
