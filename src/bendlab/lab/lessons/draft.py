"""Applying a lesson's settings in slices, without building stacks that nothing reads."""

from collections.abc import Mapping
from typing import NamedTuple

from bendlab.engine.tasks import Task
from bendlab.lab.model.scene import LIGHT_FIELDS, Scene
from bendlab.lab.views.depth.fields import set_stack_config
from bendlab.lab.views.editing import parse_field_value, set_field

_INDEPENDENT_FIELDS = (LIGHT_FIELDS.keys() - {"view"}) | {"rival", "compare"}
"""Setting these neither reads nor replaces the network."""


class Draft(NamedTuple):
    """A scene in the middle of a series of edits.

    Sampling a large stack's weights takes up to a second, and the next edit of `stack` discards
    them. A draft therefore builds the stack only when another edit or `build_scene` needs it.

    Attributes:
        scene: The scene so far.
        is_stack_pending: Whether `scene.network` has yet to be built from `scene.depth.stack`.
    """

    scene: Scene
    is_stack_pending: bool = False

    def apply_settings(self, settings: Mapping[str, object]) -> Task[Draft]:
        """Set fields as `set_fields` does, with one slice for each.

        Args:
            settings: The new values by field path, in order.

        Returns:
            The changed draft.

        Raises:
            InputError: If a path or a value is invalid.
        """
        draft = self
        for path, value in settings.items():
            yield
            draft = draft._apply_setting(path, value)
        return draft

    def build_scene(self) -> Scene:
        """Return the scene, with its network up to date."""
        if not self.is_stack_pending:
            return self.scene
        network = self.scene.random_draws.get_stack(self.scene.depth.stack)
        return self.scene.replace(network=network)

    def _apply_setting(self, path: str, value: object) -> Draft:
        name = path.partition(".")[0]
        if name == "stack":
            config = parse_field_value(self.scene, path, value)
            return Draft(set_stack_config(self.scene, config), is_stack_pending=True)
        if name in _INDEPENDENT_FIELDS or (path, value) == ("view", self.scene.view):
            scene = set_field(self.scene, path, value)
            # `depth.stack` changes only the config, so the network must come from the old one.
            if scene.depth.stack == self.scene.depth.stack:
                return Draft(scene, self.is_stack_pending)
        return Draft(set_field(self.build_scene(), path, value))
