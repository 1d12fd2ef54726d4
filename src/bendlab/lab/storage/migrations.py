"""Conversion of decoded scene files and links from earlier format versions."""

from collections.abc import Callable
from typing import Any

from bendlab.lab.model.schema import SeededNetwork, deserialize

type Fields = dict[str, Any]

_VERSION_1_DEFAULT_WINDOW = [-2.0, 2.0, -2.0, 2.0]


def _migrate_from_1(fields: Fields, name: str) -> Fields:
    migrated = dict(fields)
    # Version 1 has no `random_draws`. Its links hold stack B's fingerprint under `rival`.
    rival = migrated.pop("rival", None)
    if rival is not None:
        seeded: SeededNetwork = deserialize(rival, SeededNetwork, f"{name}: rival")
        migrated["random_draws"] = {"rival_fingerprint": seeded.stack}
    # The Train view replaced the default window with the data's, as an omitted one is now.
    if migrated.get("view") == "train" and migrated.get("window") == _VERSION_1_DEFAULT_WINDOW:
        del migrated["window"]
    return migrated


_MIGRATIONS: list[Callable[[Fields, str], Fields]] = [_migrate_from_1]

VERSION = len(_MIGRATIONS) + 1
"""The format version that is written."""


def migrate_fields(fields: Fields, version: int, name: str) -> Fields:
    """Convert the top-level object of a file or link to the current format.

    Args:
        fields: The decoded JSON object, without its `"bendlab"` key.
        version: Its format version, from 1 to `VERSION`.
        name: The file name to use in error messages.

    Returns:
        The same scene's fields in format `VERSION`.
    """
    for migrate in _MIGRATIONS[version - 1 :]:
        fields = migrate(fields, name)
    return fields
