"""Switching views, which stores one workspace in `Scene.shelf` and activates another.

A network that the lab built belongs to one workspace. The user's network follows them: the Plane
and Depth views pass it between them with its window, samples and classes. The Train and Block
views hold a copy beside their own state, which is synchronized on entering and leaving them.
"""

from bendlab.engine.errors import InputError
from bendlab.lab.model.scene import DEFAULT_COLOR_SCALE, MEASUREMENT_VIEWS, Scene
from bendlab.lab.model.workspaces import (
    USER_WORKSPACE,
    get_workspace,
    has_user_network,
    release_user_network,
    set_workspace,
)
from bendlab.lab.views.registry import get_view

_SHARING_WORKSPACES = ("plane", "depth")
"""The workspaces that can show any network, and so need no copy of the user's."""


def switch_view(scene: Scene, name: str) -> Scene:
    """Activate a view.

    Args:
        scene: The current scene.
        name: The name of the view.

    Returns:
        The scene in that view. It has the view's own network if one is stored, or else the user's
        network if the view can show it, or else a new one.

    Raises:
        InputError: If there is no such view.
    """
    old_view = get_view(scene.view)
    new_view = get_view(name)
    if old_view.workspace == new_view.workspace:
        return scene.replace(view=name)
    released = release_user_network(scene)
    shelf = dict(released.shelf)
    if not (has_user_network(scene) and old_view.workspace in _SHARING_WORKSPACES):
        shelf[old_view.workspace] = get_workspace(scene)
    stored_workspace = shelf.pop(new_view.workspace, None)
    is_sharing = new_view.workspace in _SHARING_WORKSPACES
    if stored_workspace is None and is_sharing:
        stored_workspace = shelf.pop(USER_WORKSPACE, None)

    scene = released.replace(view=name, shelf=shelf, scale=DEFAULT_COLOR_SCALE)
    if stored_workspace is None:
        scene = new_view.initialize_workspace(scene)
    else:
        scene = set_workspace(scene, stored_workspace)
    user_workspace = shelf.get(USER_WORKSPACE)
    has_own_network = stored_workspace is not None and not stored_workspace.is_user_network
    if is_sharing or user_workspace is None or has_own_network:
        return scene
    received = new_view.receive_user_network(scene, user_workspace)
    if received is None:
        return scene.replace(is_user_network=False)
    return received.replace(is_user_network=True)


def is_user_network_hidden(scene: Scene) -> bool:
    """Return whether the user has a network, and the active view draws another."""
    is_stored = USER_WORKSPACE in scene.shelf
    return is_stored and not scene.is_user_network and scene.view not in MEASUREMENT_VIEWS


def restore_user_network(scene: Scene) -> Scene:
    """Show the user's stored network.

    Args:
        scene: A scene in any view.

    Returns:
        The scene in its own view if that can show any network, and otherwise in the Plane view.
        The user's network replaces that view's own.

    Raises:
        InputError: If the scene has no network of the user's.
    """
    if get_view(scene.view).workspace not in _SHARING_WORKSPACES:
        scene = switch_view(scene, "plane")
    if has_user_network(scene):
        return scene
    shelf = dict(scene.shelf)
    workspace = shelf.pop(USER_WORKSPACE, None)
    if workspace is None:
        raise InputError("This scene has no network from Python or from a file.")
    return set_workspace(scene.replace(shelf=shelf), workspace)
