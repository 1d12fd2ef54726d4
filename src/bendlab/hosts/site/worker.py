"""The site's entry point under Pyodide. It is packed with `engine` and `lab`, and nothing else."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from bendlab.lab.session.published import PublishedLibrary
from bendlab.lab.session.session import Session
from bendlab.lab.storage.scene_format import build_scene

LARGE_PAGES = "large-pages.index"
"""The file in the library that holds the `large_pages` of its `PublishedLibrary`, as JSON."""


def start(directory: str, initial_index: int) -> Callable[[Any], bytes]:
    """Create the session of a published site.

    Args:
        directory: The directory that holds the library's scene files.
        initial_index: The index of the scene to open.

    Returns:
        A function from a request, as a JavaScript Uint8Array, to its reply.
    """
    # Publishing wrote these files, so they skip the slow import of the decoder for users' text.
    paths = sorted(Path(directory).glob("*.json"))
    scenes = (build_scene(msgspec.json.decode(path.read_bytes()), path.name) for path in paths)
    large_pages = msgspec.json.decode(Path(directory, LARGE_PAGES).read_bytes())
    library = PublishedLibrary(scenes, large_pages)
    session = Session(library[initial_index] if library else None, library)
    return lambda message: session.handle_message(message.to_bytes())
