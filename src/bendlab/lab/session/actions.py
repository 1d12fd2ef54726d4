"""The actions that are available in every view."""

from typing import Any, override

from msgspec.structs import replace

from bendlab.engine.errors import InputError
from bendlab.engine.tasks import Task
from bendlab.lab.export.torch_script import generate_torch_script
from bendlab.lab.model.scene import LIGHT_FIELDS
from bendlab.lab.model.workspaces import (
    get_workspace,
    has_user_network,
    release_user_network,
    set_workspace,
)
from bendlab.lab.session.loading import load_file, load_link
from bendlab.lab.session.published import OpenPublished
from bendlab.lab.state.session_state import SessionState
from bendlab.lab.storage.scene_files import encode_scene_file
from bendlab.lab.views.base import Action, ActionResult, Download
from bendlab.lab.views.editing import set_field
from bendlab.lab.views.registry import get_view, require_network_view
from bendlab.lab.views.switching import restore_user_network


class Set(Action, frozen=True):
    """Set the field or path `field` to `value`; see `set_field`."""

    field: str
    value: Any

    @override
    def apply(self, state: SessionState) -> ActionResult:
        return ActionResult(set_field(state.scene, self.field, self.value))


class Undo(Action, frozen=True):
    """Undo one step."""

    @override
    def apply(self, state: SessionState) -> ActionResult:
        return ActionResult(history="undo")


class Redo(Action, frozen=True):
    """Redo one step."""

    @override
    def apply(self, state: SessionState) -> ActionResult:
        return ActionResult(history="redo")


class TransferNetwork(Action, frozen=True):
    """Switch to `view`, and replace its network with the current one."""

    view: str

    @override
    def apply(self, state: SessionState) -> ActionResult:
        require_network_view(state.scene, "open in another view")
        scene = set_field(state.scene, "view", self.view)
        if has_user_network(state.scene):
            if has_user_network(scene):
                return ActionResult(scene)
            if self.view in ("plane", "depth"):
                return ActionResult(restore_user_network(scene))
        workspace = replace(get_workspace(release_user_network(state.scene)), output_window=None)
        scene = set_workspace(release_user_network(scene), workspace)
        return get_view(self.view).adopt_network(scene)


class RestoreUserNetwork(Action, frozen=True):
    """Show the network that came from Python or from a file; see `restore_user_network`."""

    @override
    def apply(self, state: SessionState) -> ActionResult:
        return ActionResult(restore_user_network(state.scene))


class ResetWindow(Action, frozen=True):
    """Set the input window to the view's default."""

    @override
    def apply(self, state: SessionState) -> ActionResult:
        window = get_view(state.scene.view).get_default_window(state.scene)
        return ActionResult(state.scene.replace(window=window))


class OpenLink(Action, frozen=True):
    """Open the scene that is encoded in `link`."""

    link: str

    @override
    def apply_in_slices(self, state: SessionState) -> Task[ActionResult]:
        scene = yield from load_link(self.link)
        return ActionResult(scene, opens_scene=True)


class OpenFile(Action, frozen=True):
    """Open a scene file or a lesson file.

    Attributes:
        name: The file's name, whose suffix selects the format.
        content: The file's content.
        settings: When the page restores a snapshot, its current settings. Their light fields
            override those of the file.
    """

    name: str
    content: bytes
    settings: dict[str, Any] = {}  # noqa: RUF012 (msgspec copies an empty default)

    @override
    def apply_in_slices(self, state: SessionState) -> Task[ActionResult]:
        overrides = {name: value for name, value in self.settings.items() if name in LIGHT_FIELDS}
        scene = yield from load_file(self.name, self.content)
        return ActionResult(scene.replace(**overrides), opens_scene=True)


class Save(Action, frozen=True):
    """Download the scene as a file."""

    @override
    def apply(self, state: SessionState) -> ActionResult:
        return ActionResult(download=Download("bendlab-scene.json", encode_scene_file(state.scene)))


class ExportScript(Action, frozen=True):
    """Download the network as a PyTorch script."""

    @override
    def apply(self, state: SessionState) -> ActionResult:
        require_network_view(state.scene, "export")
        source = generate_torch_script(state.scene.network, state.scene.v)
        return ActionResult(download=Download("bendlab_network.py", source.encode()))


class OpenFromLibrary(Action, frozen=True):
    """Open the scene at `index` in the session's library."""

    index: int

    @override
    def apply(self, state: SessionState) -> ActionResult:
        if not 0 <= self.index < len(state.library):
            raise InputError(f"The library has no scene with index {self.index}.")
        return ActionResult(state.library[self.index], opens_scene=True)


ACTIONS: tuple[type[Action], ...] = (
    Set,
    Undo,
    Redo,
    TransferNetwork,
    RestoreUserNetwork,
    ResetWindow,
    OpenLink,
    OpenFile,
    Save,
    ExportScript,
    OpenFromLibrary,
    OpenPublished,
)
