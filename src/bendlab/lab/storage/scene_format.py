"""The JSON object that scene files and links both contain."""

from typing import Any

import msgspec

from bendlab.engine.errors import InputError
from bendlab.engine.network import Network
from bendlab.lab.model.depth_settings import DepthSettings, get_cached_network
from bendlab.lab.model.random_draws import RandomDraws
from bendlab.lab.model.report import REPORT_FORMAT, REPORT_VERSION, ReportData
from bendlab.lab.model.scene import Scene, as_scene
from bendlab.lab.model.schema import (
    SeededNetwork,
    compute_network_fingerprint,
    deserialize,
    is_same_fingerprint,
    serialize,
)
from bendlab.lab.storage.format_versions import require_readable_version
from bendlab.lab.storage.migrations import VERSION, Fields, migrate_fields
from bendlab.lab.storage.seeded_values import SavedDraws, make_seed_error, restore_draws


def encode_scene(scene: Scene, draws: SavedDraws, **options: Any) -> bytes:
    """Encode a scene as compact JSON.

    Every field is written, so that a later change of defaults cannot change a saved scene.

    Args:
        scene: The scene.
        draws: The seeded values to store, in place of `scene.random_draws`.
        **options: Keywords for `serialize`.

    Returns:
        The JSON object, in format `VERSION`.
    """
    if scene.random_draws != RandomDraws():
        scene = scene.replace(random_draws=RandomDraws())
    fields = {"bendlab": VERSION, **serialize(scene, **options), "random_draws": draws.encode()}
    return msgspec.json.encode(fields)


def build_scene(fields: Any, name: str) -> Scene:
    """Validate and migrate the decoded JSON of a scene or a report.

    Args:
        fields: The decoded JSON value. It is modified.
        name: The file name to use in error messages.

    Returns:
        The scene.

    Raises:
        InputError: If `fields` is invalid, or has a later format version.
    """
    if isinstance(fields, dict) and fields.get("format") == REPORT_FORMAT:
        require_readable_version(fields.get("version"), REPORT_VERSION, name)
        return as_scene(deserialize(fields, ReportData, name))
    version = fields.pop("bendlab", None) if isinstance(fields, dict) else None
    if type(version) is not int or version < 1:
        raise InputError(f'{name} is not a Bendlab scene: it has no "bendlab" format version.')
    require_readable_version(version, VERSION, name)
    fields = migrate_fields(fields, version, name)
    shelf = fields.get("shelf")
    inactive_workspaces = shelf.values() if isinstance(shelf, dict) else ()
    for workspace in (fields, *inactive_workspaces):
        if isinstance(workspace, dict) and isinstance(workspace.get("network"), dict):
            workspace["network"] = _rebuild_seeded_network(workspace["network"], fields, name)
    stored_draws = fields.pop("random_draws", {})
    draws: SavedDraws = deserialize(stored_draws, SavedDraws, f"{name}: random_draws")
    return restore_draws(deserialize(fields, Scene, name), draws, name)


def _rebuild_seeded_network(reference: object, fields: Fields, name: str) -> Network:
    """Build the Depth view's stack, and check it against the fingerprint in `reference`."""
    settings: DepthSettings = deserialize(fields.get("depth", {}), DepthSettings, name)
    expected: SeededNetwork = deserialize(reference, SeededNetwork, f"{name}: network")
    network = get_cached_network(settings.stack)
    if not is_same_fingerprint(compute_network_fingerprint(network), expected.stack):
        raise make_seed_error(name, "weights")
    return network
