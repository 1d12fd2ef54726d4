"""Writing a site into a directory that may also hold unrelated files."""

import hashlib
from pathlib import Path

import msgspec

from bendlab.engine.errors import InputError
from bendlab.lab.model.schema import translate_decode_errors
from bendlab.lab.storage.atomic_write import write_atomically

MANIFEST_NAME = "bendlab-site.json"

type Digests = dict[str, list[str]]


class Manifest(msgspec.Struct, forbid_unknown_fields=True):
    """The record of the files that publishing owns.

    Attributes:
        written: The SHA-256 digest of each file by name. After an interrupted publish, a file has
            both its old and its new digest.
    """

    written: Digests


def write_site(directory: Path, files: dict[str, bytes]) -> list[str]:
    """Write `files` in order, then remove the previous site's files that are not among them.

    A file is replaced or removed only if it is exactly as publishing left it.

    Args:
        directory: The output directory. It is created if missing.
        files: The content of each file, by relative path.

    Returns:
        The relative paths of the files that were removed.

    Raises:
        InputError: If any other file would be replaced. Nothing is written in that case.
    """
    directory = directory.resolve()
    previous = _read_manifest(directory)
    owned_names = {name for name in previous if _hash_file(directory, name) in previous[name]}
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    changed_names = [name for name in files if _hash_file(directory, name) != digests[name]]
    for name in changed_names:
        conflict = None if name in owned_names else _find_conflict(directory, name)
        if conflict is not None:
            reason = "has been changed since it was" if name in previous else "was not"
            raise InputError(
                f"{conflict} is in the way, and {reason} written by `bendlab publish`. "
                "Move it, or choose another directory. Nothing was written."
            )

    final = {
        name: [digests[name]] for name in files if name in owned_names or name in changed_names
    }
    # Recording both digests first lets an interrupted publish be run again.
    interim = {name: previous[name] + final.get(name, []) for name in sorted(owned_names)}
    _write_manifest(directory, final | interim)
    for name in changed_names:
        write_atomically(directory / name, files[name])
    removed_names = []
    for name in sorted(owned_names - files.keys()):
        # On a case-insensitive file system, an old name may refer to a new file.
        if not any((directory / name).samefile(directory / new_name) for new_name in files):
            (directory / name).unlink()
            removed_names.append(name)
    _write_manifest(directory, final)
    return removed_names


def _read_manifest(directory: Path) -> Digests:
    path = _find_conflict(directory, MANIFEST_NAME)
    if path is None:
        return {}
    if _hash_file(directory, MANIFEST_NAME) is None:
        raise InputError(f"{path} is in the way. Move it, or choose another directory.")
    manifest = translate_decode_errors(
        f"{path} was not written by `bendlab publish`",
        lambda: msgspec.json.decode(path.read_bytes(), type=Manifest),
    )
    return manifest.written


def _write_manifest(directory: Path, digests: Digests) -> None:
    content = msgspec.json.format(msgspec.json.encode(Manifest(digests)))
    write_atomically(directory / MANIFEST_NAME, content)


def _hash_file(directory: Path, name: str) -> str | None:
    """Return the SHA-256 digest, or None unless `name` is a regular file inside `directory`."""
    path = directory / name
    if not (path.is_file() and path.resolve() == path and path.is_relative_to(directory)):
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _find_conflict(directory: Path, name: str) -> Path | None:
    """Return the existing path that prevents creating the file `name` or its parent."""
    path = directory / name
    if path.parent.is_symlink() or (path.parent.exists() and not path.parent.is_dir()):
        return path.parent
    return path if path.is_symlink() or path.exists() else None
