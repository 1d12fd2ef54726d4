"""`bl.show`: open the lab from Python."""

import sys
import threading
from typing import Unpack

from bendlab.api.conversion import convert_to_scene
from bendlab.api.history import History
from bendlab.hosts.browser import launch_browser
from bendlab.hosts.scene_sources import ModelOptions, SceneSource, resolve_source
from bendlab.hosts.server import Server
lazy from bendlab.hosts.notebook import Widget


def show(
    scene: SceneSource,
    *,
    port: int | None = None,
    browser: bool = True,
    **options: Unpack[ModelOptions],
) -> Widget | None:
    """Open the lab.

    In a notebook, the lab is a widget. Elsewhere, or with a `port`, it is a browser tab: a script
    blocks here until Ctrl-C, and at an interactive prompt the server runs in the background.

    Args:
        scene: A scene, a network, a training run, a report, a history or a PyTorch module.
        port: The port to listen on. By default 8642, or a free one if that is in use.
        browser: Whether to open a browser tab.
        **options: For a PyTorch module: `samples`, a batch of inputs whose first three fix the
            plane; `labels`, one for each sample; `classes`, a classifier's class names in output
            order; `image_shape`, such as (28, 28), for thumbnails of flattened images; and `args`
            and `kwargs`, the further arguments of `forward`.

    Returns:
        The displayed widget in a notebook, and otherwise None.

    Raises:
        InputError: If `scene` cannot be shown, or `port` is unavailable.
    """
    initial_scene = convert_to_scene(resolve_source(scene, **options))
    if port is None and _is_in_notebook():
        widget = Widget(initial_scene)
        widget.show()
        return widget
    history_source = scene.freeze if isinstance(scene, History) else None
    server = Server(initial_scene, port=port, history_source=history_source)
    if hasattr(sys, "ps1"):
        announce_server(server, browser, "It stays open as long as Python does.")
        threading.Thread(target=server.run, daemon=True).start()
    else:
        announce_server(server, browser)
        server.run()
    return None


def announce_server(server: Server, browser: bool, advice: str = "Press Ctrl-C to stop.") -> None:
    """Print the URL of `server` followed by `advice`, and open a tab if `browser` is true."""
    print(f"Bendlab is at {server.url}\n{advice}", flush=True)
    if browser:
        launch_browser(server)


def _is_in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")
