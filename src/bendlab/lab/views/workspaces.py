"""The initial workspace of the views that show the one-layer lab's network."""

from bendlab.lab.model.scene import Scene, create_default_scene
from bendlab.lab.model.workspaces import get_workspace, release_user_network, set_workspace


def initialize_plane_workspace(scene: Scene) -> Scene:
    """Return `scene` with the workspace of the default scene. The user's network is stored."""
    return set_workspace(release_user_network(scene), get_workspace(create_default_scene()))
