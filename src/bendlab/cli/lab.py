"""`bendlab [FILE]`."""

import os
from pathlib import Path

lazy from bendlab.api.scene_io import load
lazy from bendlab.hosts.server import Server
lazy from bendlab.hosts.show import announce_server
lazy from bendlab.lab.model.scene import as_scene
lazy from bendlab.lab.storage.history_files import HistoryReader, is_history_name


def lab(file: Path | None = None, /, *, port: int | None = None, browser: bool = True) -> None:
    """Open the lab and print its address.

    Args:
        file: A scene (.json), a lesson (.toml) or a history (.jsonl) to open. The page follows a
            history as it grows.
        port: The port to listen on. By default 8642, or a free one if that is taken.
        browser: Open a browser tab.
    """
    # The lab's matrix products are small, and BLAS threads that spin between them starve the
    # browser. The imports are lazy because NumPy reads this variable as it loads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

    history_source = None
    if file is not None and is_history_name(file.name):
        history_source = HistoryReader(file).read
        library = [as_scene(history_source())]
    else:
        library = [] if file is None else [load(file)]
    server = Server(library[0] if library else None, library, port, history_source)
    announce_server(server, browser)
    server.run()
