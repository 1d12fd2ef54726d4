"""Opening a browser tab without putting the server's token in a command line."""

import atexit
import html
import tempfile
import threading
import webbrowser
from pathlib import Path

from bendlab.hosts.server import Server


def launch_browser(server: Server) -> None:
    """Open the lab in the default browser, without blocking.

    Other users can read the arguments of the browser process. So if the token protects anything,
    the browser is given a private file that redirects to `server.url`, as Jupyter does.

    Args:
        server: The server to open.
    """
    target = _write_redirect_file(server.url) if server.has_private_content else server.public_url
    # Some browsers' launchers do not return until the page has loaded.
    threading.Thread(target=webbrowser.open, args=[target], daemon=True).start()


def _write_redirect_file(url: str) -> str:
    """Return the URI of a file with mode 0600 that redirects to `url` and is deleted at exit."""
    escaped_url = html.escape(url)
    with tempfile.NamedTemporaryFile("w", prefix="bendlab-", suffix=".html", delete=False) as file:
        file.write(
            f'<!DOCTYPE html><meta http-equiv="refresh" content="0; url={escaped_url}">'
            f'<title>Bendlab</title><a href="{escaped_url}">Open Bendlab</a>'
        )
    path = Path(file.name)
    atexit.register(path.unlink, missing_ok=True)
    return path.as_uri()
