"""Atomic replacement of a file's content."""

import os
import secrets
import shutil
from pathlib import Path

from bendlab.lab.storage.output_files import check_output_path


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    """Write a temporary file beside `path`, then rename it. A failure leaves the old file intact.

    Args:
        path: The output file. Missing parent directories are created.
        content: The complete content of the file.

    Raises:
        InputError: If `check_output_path` refuses `path`.
        OSError: If the write fails, for example on a full disk.
    """
    check_output_path(path)
    path = Path(path).resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".bendlab-{secrets.token_hex(6)}")
    try:
        with temporary_path.open("xb") as file:
            if path.is_file():
                shutil.copymode(path, temporary_path)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        temporary_path.unlink(missing_ok=True)
