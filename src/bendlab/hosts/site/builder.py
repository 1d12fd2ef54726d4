"""Generation of a static site's files.

Pages are at the top level. Every asset is in one directory and named by its content hash, so a
browser's cache never mixes two versions. Assets are gzipped here and decompressed by the page, so
the host needs no compression and no media types but HTML and JavaScript.
"""

import gzip
import hashlib
import html
import io
import json
import re
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from bendlab.api.assets import get_page_file
from bendlab.engine.errors import InputError
from bendlab.hosts.site.prerender import record_first_reply
from bendlab.hosts.site.pyodide_runtime import (
    PYODIDE,
    READER_WHEELS,
    START_UP_WHEELS,
    WHEELS,
    ProgressCallback,
    load_runtime,
)
from bendlab.hosts.site.worker import LARGE_PAGES
from bendlab.lab.model.scene import Scene, create_default_scene
from bendlab.lab.session.published import PublishedLibrary, to_published_link
from bendlab.lab.session.session import Session
from bendlab.lab.storage.scene_files import encode_scene_file
from bendlab.lab.storage.scene_links import encode_link

ASSET_DIRECTORY = "bendlab-files"

type ArchiveEntry = tuple[str, bytes]

_PACKAGE_DIRECTORY = Path(__file__).parents[2]
_SOURCE_PATTERNS = (
    "engine/**/*.py",
    "lab/**/*.py",
    "lab/lessons/content/*.*",
    "hosts/__init__.py",
    "hosts/site/__init__.py",
    "hosts/site/worker.py",
)
_UNUSED_WHEEL_ENTRY = re.compile(
    r"/(tests|f2py|include|_examples|testing)/|\.(pyi|pxd|a|h|c)$|_tests\.|/$"
)
_POLICY = "default-src 'self'; style-src 'unsafe-inline'; img-src 'self' data: blob:"
# The lab removes this as it starts, which it cannot do from a file: URL.
_LOADING_NOTICE = """
      <style>@keyframes late { from { opacity: 0 } }</style>
      <p style="margin: 20vh 2em; font: 16px system-ui; text-align: center;
        animation: late 0s 1.5s backwards">
        Bendlab is loading. If you opened this page as a file, it cannot: put its directory on a
        web host, or run <code>python -m http.server --bind 127.0.0.1</code> in that directory.
      </p>
    """
_LICENSE_NOTICE = f"""This site holds Bendlab (MIT licence) and, unchanged but for packing:

Pyodide {PYODIDE}: Mozilla Public License 2.0. Source: https://github.com/pyodide/pyodide
CPython, within Pyodide: Python Software Foundation License, https://docs.python.org/3/license.html
{", ".join(WHEELS)}: their licences are in the gzipped zip archives named packages and readers.
"""


def get_page_name(path: Path) -> str:
    """Return the HTML file name for the scene file `path`, without characters that URLs reserve."""
    stem = re.sub(r"[\W_]+", "-", path.stem.lower()).strip("-")
    return f"{stem or 'scene'}.html"


def build_site_files(
    pages: dict[str, Scene], report_progress: ProgressCallback
) -> dict[str, bytes]:
    """Generate a site whose library is the scenes in `pages`.

    Args:
        pages: The scene that each page opens, by file name. Unless `index.html` is among them, it
            opens the first, or the default scene if there is none.
        report_progress: Called as each step begins.

    Returns:
        The content of each file by relative path. The pages come after their assets.

    Raises:
        InputError: If a scene cannot be drawn, or the runtime cannot be downloaded.
    """
    files = {f"{ASSET_DIRECTORY}/licences.txt": _LICENSE_NOTICE.encode()}
    large_pages = {name: index for index, name in enumerate(pages) if not encode_link(pages[name])}
    library = PublishedLibrary(pages.values(), large_pages)
    pages = pages or {"index.html": create_default_scene()}

    pictures = []
    for name, scene in pages.items():
        report_progress(f"Drawing the first picture of {name}")
        try:
            reply = record_first_reply(Session(scene, library))
        except InputError as error:
            raise InputError(f"The scene of {name} cannot be drawn: {error}") from None
        link = to_published_link(scene, library) or encode_link(scene)
        link_digest = hashlib.sha256(link.encode()).hexdigest() if link else None
        pictures.append({"file": _add_asset(files, "picture", reply), "link": link_digest})

    runtime = load_runtime(report_progress)
    report_progress("Packing the engine")
    library_entries = [
        (f"library/{index:06}.json", encode_scene_file(scene))
        for index, scene in enumerate(library)
    ]
    library_entries.append((f"library/{LARGE_PAGES}", json.dumps(large_pages).encode()))
    engine = _add_engine(files, runtime, library_entries)
    script = _add_asset(files, "site", get_page_file("site.js").read_bytes(), "js")
    worker = _add_asset(files, "worker", get_page_file("worker.js").read_bytes(), "js")
    for index, (name, scene) in enumerate(pages.items()):
        plan = {
            "worker": worker,
            "engine": engine,
            "prerendered": pictures,
            "initial_index": index,
            "link": to_published_link(scene, library) or "",
        }
        files[name] = _render_page(scene, script, plan)
    files.setdefault("index.html", files[next(iter(pages))])
    return files


def read_shipped_sources() -> Iterator[ArchiveEntry]:
    """Yield the archive path and the content of each Bendlab file that runs under Pyodide."""
    # The real file uses `lazy import`, which needs Python 3.15, and the worker uses none of it.
    yield "bendlab/__init__.py", b""
    for pattern in _SOURCE_PATTERNS:
        for path in sorted(_PACKAGE_DIRECTORY.glob(pattern)):
            yield path.relative_to(_PACKAGE_DIRECTORY.parent).as_posix(), path.read_bytes()


def _add_asset(files: dict[str, bytes], name: str, content: bytes, suffix: str = "bin") -> str:
    """Add `content` to `files`, gzipped if `suffix` is "bin", and return its path."""
    path = f"{ASSET_DIRECTORY}/{name}-{hashlib.sha256(content).hexdigest()[:12]}.{suffix}"
    files[path] = gzip.compress(content, mtime=0) if suffix == "bin" else content
    return path


def _add_engine(
    files: dict[str, bytes], runtime: dict[str, bytes], library_entries: list[ArchiveEntry]
) -> dict[str, Any]:
    """Add Pyodide, the wheels and Bendlab to `files`, and return their paths for the worker."""
    standard_library = _create_zip(_read_zip(runtime["python_stdlib.zip"]))
    packages = _create_zip(_read_wheels(runtime, START_UP_WHEELS))
    sources = _create_zip([*read_shipped_sources(), *library_entries])
    readers = _create_zip(_read_wheels(runtime, READER_WHEELS))
    return {
        "loader": _add_asset(files, "pyodide", runtime["pyodide.mjs"], "js"),
        "glue": _add_asset(files, "pyodide-asm", runtime["pyodide.asm.mjs"]),
        "wasm": _add_asset(files, "pyodide-wasm", runtime["pyodide.asm.wasm"]),
        "stdlib": _add_asset(files, "python", standard_library),
        "archives": [
            _add_asset(files, "packages", packages),
            _add_asset(files, "bendlab", sources),
        ],
        "readers": _add_asset(files, "readers", readers),
        "lock": {"info": json.loads(runtime["pyodide-lock.json"])["info"], "packages": {}},
    }


def _render_page(scene: Scene, script: str, plan: object) -> bytes:
    title = scene.lesson.lesson.title if scene.lesson else scene.title
    full_title = html.escape(f"{title} · Bendlab" if title else "Bendlab")
    policy = f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
    replacements = {
        "<title>Bendlab": f"{policy}\n    <title>{full_title}",
        'src="server.js"': f'src="{script}"',
        'id="lab">': f'id="lab" data-plan="{html.escape(json.dumps(plan))}">{_LOADING_NOTICE}',
    }
    # One pass, so that a title containing a pattern is not substituted again.
    pattern = "|".join(map(re.escape, replacements))
    template = get_page_file("index.html").read_text(encoding="utf-8")
    return re.sub(pattern, lambda match: replacements[match[0]], template).encode()


def _read_wheels(runtime: dict[str, bytes], wheels: Iterable[str]) -> Iterator[ArchiveEntry]:
    for wheel in wheels:
        for name, content in _read_zip(runtime[wheel]):
            if "/licenses/" in name or not _UNUSED_WHEEL_ENTRY.search(name):
                yield name, content


def _read_zip(content: bytes) -> Iterator[ArchiveEntry]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        for name in archive.namelist():
            yield name, archive.read(name)


def _create_zip(entries: Iterable[ArchiveEntry]) -> bytes:
    """Return a reproducible archive. It is uncompressed, since gzip does better on the whole."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in entries:
            archive.writestr(zipfile.ZipInfo(name), content)
    return buffer.getvalue()
