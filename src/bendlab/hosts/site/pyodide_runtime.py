"""Pyodide and the wheels that run on it: pinned, downloaded once, and verified at every use.

pip fetches the wheels and Deno the npm package, so the user's mirrors, proxies and certificates
apply.
"""

import hashlib
import os
import subprocess
import sys
from collections.abc import Callable, Iterable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from platformdirs import user_cache_path

from bendlab.engine.errors import InputError
from bendlab.lab.storage.atomic_write import write_atomically

PYODIDE = "314.0.8"
PYODIDE_FILES = {
    "pyodide.mjs": "1bb8cc14f9405aaa7cd4e00c12edd0a8539de9cc026618d6ee5a9663f367dc70",
    "pyodide.asm.mjs": "22514b8be6980e28a02c8b1d6387ce8dfe666fc4edf8d547cff5dce29ff4d972",
    "pyodide.asm.wasm": "e14d49ceca9b4a0e274ea918f3a898de2d3880b6e5573a6cfe1a2267ecc70329",
    "pyodide-lock.json": "5dc2fc119108bc148c7457dc86e7675b5c87e1cafd420b9c34c1eaef7b36c010",
    "python_stdlib.zip": "2bd3394a145bfbbe5bbc9d9d6ab9136abbb986c6fef6c142b3a2962227aa5c28",
}
PYTHON = "3.14"
PLATFORM = "pyemscripten_2026_0_wasm32"
START_UP_WHEELS = {
    "numpy-2.6.0": "25d2d483a1f15de63ea4a840f2ba0995bcf6e752a51394d67d3460632022a7fc",
    "msgspec-0.23.0": "1836f50ad87e7c56600b648a1b75c3bbcce62835cb1f489435fc5fee8d068831",
}
READER_WHEELS = {
    "beautifulsoup4-4.15.0": "d6f88de62e1d4e38ecb1077eb9724cd0eff29d2a08ca16a401e9b9e93f117cf9",
    "soupsieve-4.2": "23d38ca16ddcbfaceb642cd3be6de70c312b613f2601688866d67d6d073f45fb",
    "typing_extensions-4.16.0": "481caa481374e813c1b176ada14e97f1f67a4539ce9cfeb3f350d78d6370c2e8",
    "openpyxl-3.1.5": "5282c12b107bffeef825f4617dc029afaf41d0ea60823bbb665ef3079dc79de2",
    "et_xmlfile-2.0.0": "7a91720bc756843502c3b7504c77b8fe44217c85c537d85037f0f536151b2caa",
}
"""Pure-Python packages that are imported only when a user opens a file."""
WHEELS = START_UP_WHEELS | READER_WHEELS

_DENO_REQUIREMENT = "deno>=2.9.10,<3"
_ERROR_LINE_COUNT = 4

type ProgressCallback = Callable[[str], None]
"""Receives the description of each step as it begins."""


def get_cache_directory() -> Path:
    """Return the directory that holds the downloaded files, each named by its SHA-256 digest."""
    return Path(os.environ.get("BENDLAB_CACHE") or user_cache_path("bendlab"))


def load_runtime(report_progress: ProgressCallback) -> dict[str, bytes]:
    """Read every pinned file from the cache, and download those that are missing or damaged.

    Args:
        report_progress: Called before each download.

    Returns:
        The content of each file, by its name in `PYODIDE_FILES` or `WHEELS`.

    Raises:
        InputError: If a download fails or has the wrong digest.
    """
    files = _load_files(PYODIDE_FILES, partial(_download_pyodide, report_progress))
    for name, digest in WHEELS.items():
        files |= _load_files({name: digest}, partial(_download_wheel, name, report_progress))
    return files


def _load_files(digests: dict[str, str], download: Callable[[], list[bytes]]) -> dict[str, bytes]:
    cache = get_cache_directory()
    paths = [cache / digest for digest in digests.values()]
    files = _match_digests(digests, (path.read_bytes() for path in paths if path.is_file()))
    if len(files) == len(digests):
        return files
    files = _match_digests(digests, download())
    missing_names = digests.keys() - files.keys()
    if missing_names:
        raise InputError(
            f"The downloaded {min(missing_names)} does not have the expected SHA-256 hash, "
            "so it was not used. Check your package index or mirror."
        )
    for name, content in files.items():
        write_atomically(cache / digests[name], content)
    return files


def _match_digests(digests: dict[str, str], contents: Iterable[bytes]) -> dict[str, bytes]:
    """Return, by name, those of `contents` whose SHA-256 digest is in `digests`."""
    by_digest = {hashlib.sha256(content).hexdigest(): content for content in contents}
    return {name: by_digest[digest] for name, digest in digests.items() if digest in by_digest}


def _download_wheel(name: str, report_progress: ProgressCallback) -> list[bytes]:
    requirement = name.replace("-", "==")
    report_progress(f"Fetching {requirement} with pip")
    with TemporaryDirectory(prefix="bendlab-") as directory:
        target = ["--python-version", PYTHON, "--platform", PLATFORM]
        _run_pip(requirement, "download", "--dest", directory, *target)
        return [path.read_bytes() for path in Path(directory).iterdir()]


def _download_pyodide(report_progress: ProgressCallback) -> list[bytes]:
    with TemporaryDirectory(prefix="bendlab-") as name:
        directory = Path(name)
        deno = _get_deno_command(directory / "tools", report_progress)
        report_progress(f"Fetching Pyodide {PYODIDE} from the npm registry")
        (directory / "deno.json").write_text('{"nodeModulesDir": "auto"}')
        environment = {
            "DENO_TLS_CA_STORE": "system,mozilla",
            **os.environ,
            "DENO_DIR": str(directory / "cache"),
            "DENO_NO_UPDATE_CHECK": "1",
            "NO_COLOR": "1",
        }
        _run_download(
            [*deno, "install", "--quiet", f"npm:pyodide@{PYODIDE}"],
            package=f"Pyodide {PYODIDE}",
            settings="NPM_CONFIG_REGISTRY or ~/.npmrc",
            directory=directory,
            environment=environment,
        )
        paths = (directory / "node_modules" / "pyodide").iterdir()
        return [path.read_bytes() for path in paths if path.name in PYODIDE_FILES]


def _get_deno_command(install_directory: Path, report_progress: ProgressCallback) -> list[str]:
    """Return the command that runs Deno, installing it in `install_directory` if it is missing."""
    if find_spec("deno"):
        return [sys.executable, "-m", "deno"]
    # Deno is large and needed for one download only, so it is not a dependency.
    report_progress("Fetching Deno with pip, to read the npm registry")
    _run_pip(_DENO_REQUIREMENT, "install", "--no-user", "--target", str(install_directory))
    return [str(next(path for path in install_directory.glob("*/deno*") if path.stem == "deno"))]


def _run_pip(requirement: str, *arguments: str) -> None:
    command = [sys.executable, "-m", "pip", *arguments]
    command += ["--quiet", "--no-input", "--disable-pip-version-check", "--retries", "1"]
    command += ["--no-deps", "--only-binary=:all:", requirement]
    _run_download(command, package=requirement, settings="pip config")


def _run_download(
    command: list[str],
    package: str,
    settings: str,
    directory: Path | None = None,
    environment: dict[str, str] | None = None,
) -> None:
    """Run `command`. If it fails, raise an InputError that names `package` and `settings`."""
    result = subprocess.run(
        command, cwd=directory, env=environment, capture_output=True, errors="replace"
    )
    if not result.returncode:
        return
    summary = (
        f"Could not fetch {package}. Either this computer is offline, or its package index "
        f"({settings}) does not offer it. Only the first publish needs a connection."
    )
    details = result.stderr.strip().splitlines()[-_ERROR_LINE_COUNT:]
    raise InputError("\n  ".join([summary, *map(str.strip, details)]))
