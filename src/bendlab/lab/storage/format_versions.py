"""The check of a file's format version."""

from bendlab.engine.errors import InputError


def require_readable_version(version: object, latest_version: int, name: str) -> None:
    """Raise `InputError` if the file `name` has a `version` later than `latest_version`."""
    if type(version) is int and version > latest_version:
        raise InputError(
            f"{name} has format version {version}, and this Bendlab reads up to {latest_version}. "
            "Upgrade Bendlab to open it."
        )
