"""Validation of output paths."""

import os
import stat
from collections.abc import Iterable, Sequence
from pathlib import Path

from bendlab.engine.errors import InputError

_WRITE_BITS = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH
_FORMAT_SUFFIX_GROUPS = (
    ".json .jsonl .toml .yaml .yml .xml .ini .cfg",
    ".html .htm .css .js .ts .py .ipynb .sh",
    ".txt .md .rst .tex .pdf .doc .docx .ppt .pptx",
    ".csv .tsv .xls .xlsx .ods .arff .parquet .db .sqlite",
    ".png .jpg .jpeg .gif .svg .webp .bmp .tif .tiff .eps .mp4 .mov .webm",
    ".npy .npz .pt .pth .ckpt .safetensors .onnx .h5 .pkl .pickle",
    ".zip .gz .bz2 .xz .zst .tar",
)
_FORMAT_SUFFIXES = tuple(suffix for group in _FORMAT_SUFFIX_GROUPS for suffix in group.split())
"""The suffixes that name a file format, unlike `.v1` or `.bak`."""


def check_output_path(
    path: str | os.PathLike[str],
    suffixes: Sequence[str] = (),
    *,
    is_suffix_required: bool = False,
    name: str = "path",
    input_paths: Iterable[Path] = (),
) -> None:
    """Check that `write_atomically` can write a file. Call it before any long computation.

    Args:
        path: The output file. Neither it nor its parent directories need exist.
        suffixes: The suffixes of the formats that the caller writes, in lower case, such as
            `[".json"]`. Empty allows any.
        is_suffix_required: Whether `path` must end in one of `suffixes`. Otherwise it may also
            have no suffix, or one that names no format.
        name: The parameter or option to name in error messages, such as `"--output"`.
        input_paths: Files that the output must not replace.

    Raises:
        InputError: If `path` has a refused suffix, is not a regular file, is one of `input_paths`,
            is read-only, or is in a directory that cannot be created or written to.
    """
    path = Path(path)
    is_suffix_checked = is_suffix_required or path.name.lower().endswith(_FORMAT_SUFFIXES)
    if suffixes and is_suffix_checked and path.suffix.lower() not in suffixes:
        raise InputError(f"Expected {name} to end in {', '.join(suffixes)}, got {path}.")
    target = path.resolve()
    if target.exists():
        if not target.is_file():
            kind = "a directory" if target.is_dir() else "not a regular file"
            raise InputError(f"Expected {name} to be a file, but {path} is {kind}.")
        if any(source.exists() and target.samefile(source) for source in input_paths):
            raise InputError(f"Writing to {path} would replace the input file itself.")
        if not _is_writable(target):
            raise InputError(f"Cannot write {path}: the file is read-only.")
    ancestor = next(parent for parent in target.parents if parent.exists())
    if not ancestor.is_dir():
        raise InputError(f"Cannot write {path}: {ancestor} is not a directory.")
    if not _is_writable(ancestor):
        raise InputError(f"Cannot write {path}: the directory {ancestor} is read-only.")


def _is_writable(path: Path) -> bool:
    # os.access is always true for root, so the mode bits are checked too.
    return os.access(path, os.W_OK) and bool(path.stat().st_mode & _WRITE_BITS)
