"""Access to the scene fields that belong to a network, and the storage of the user's network."""

from msgspec.structs import replace

from bendlab.lab.model.scene import Scene, Workspace, create_default_scene

WORKSPACE_FIELDS = Workspace.__struct_fields__
USER_WORKSPACE = "user"
"""The key in `Scene.shelf` of the user's network, while the Plane and Depth views are inactive."""

_DEFAULT_NETWORK = create_default_scene().network


def get_workspace(scene: Scene) -> Workspace:
    """Return the scene's network and the fields that belong to it."""
    return Workspace(**{name: getattr(scene, name) for name in WORKSPACE_FIELDS})


def set_workspace(scene: Scene, workspace: Workspace) -> Scene:
    """Return `scene` with every field of `workspace`."""
    return scene.replace(**{name: getattr(workspace, name) for name in WORKSPACE_FIELDS})


def has_user_network(scene: Scene) -> bool:
    """Return whether `scene.network` is the user's, and so follows them between views."""
    # Format 1 has no `is_user_network`, so its lessons, reports and opening scenes set it too.
    return scene.is_user_network and scene.lesson is None and scene.network != _DEFAULT_NETWORK


def release_user_network(scene: Scene) -> Scene:
    """Prepare `scene` for a network that is unrelated to its current one.

    Args:
        scene: Any scene.

    Returns:
        The scene without samples or classes. If its network is the user's, that is stored in
        `shelf[USER_WORKSPACE]`.
    """
    if not (scene.is_user_network or scene.samples or scene.classes):
        return scene
    shelf = dict(scene.shelf)
    if has_user_network(scene):
        stored = shelf.get(USER_WORKSPACE)
        if stored is None or (stored.samples, stored.classes) != (scene.samples, scene.classes):
            shelf[USER_WORKSPACE] = get_workspace(scene)
        elif stored.network != scene.network:
            # The network was trained or sliced in a view that has its own window.
            shelf[USER_WORKSPACE] = replace(stored, network=scene.network, output_window=None)
    return scene.replace(shelf=shelf, samples=(), classes=(), is_user_network=False)
