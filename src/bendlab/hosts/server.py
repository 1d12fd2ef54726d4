"""The local server. It listens on loopback, and gives its scenes only to holders of its token."""

import asyncio
import errno
import os
import secrets
import socket
import threading
from collections.abc import Sequence
from contextlib import suppress

import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route, WebSocketRoute
from starlette.status import WS_1008_POLICY_VIOLATION
from starlette.websockets import WebSocket, WebSocketDisconnect

from bendlab.api.assets import get_page_file
from bendlab.engine.errors import InputError
from bendlab.lab.model.history import HistoryData
from bendlab.lab.model.scene import Scene
from bendlab.lab.session.history_follower import HistorySource
from bendlab.lab.session.protocol import MAX_MESSAGE_BYTES
from bendlab.lab.session.session import Session
from bendlab.lab.views.registry import get_view

DEFAULT_PORT = 8642

# A page offers these WebSocket subprotocols, and the server selects the one that applies.
TOKEN_PREFIX = "token."
"""Followed by the token. The session has the served scene and library."""
RESTRICTED = "restricted"
"""No valid token was offered, so the served scene and library are withheld."""
PUBLIC = "public"
"""No valid token was offered, and there is no served scene or library."""

_HEADERS = {
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "default-src 'self'; style-src 'unsafe-inline'; "
    "img-src 'self' data: blob:",
}


def create_application(
    token: str,
    scene: Scene | None = None,
    library: Sequence[Scene] = (),
    history_source: HistorySource | None = None,
) -> Starlette:
    """Create the ASGI application, in which each tab gets a session of its own.

    Args:
        token: The secret that a tab must present to get `scene` and `library`. A tab without it
            gets a session with neither, in which links and files still open.
        scene: The scene that a tab opens on, unless its link says otherwise.
        library: The scenes that are listed beside the built-in lessons.
        history_source: Supplies the new observations of `scene.history`, to tabs with the token.

    Returns:
        The application.
    """
    if scene is not None:
        get_view(scene.view)
    page = get_page_file("index.html")
    script = get_page_file("server.js")
    token_protocol = TOKEN_PREFIX + token
    shared_source = history_source and _serialize_calls(history_source)

    async def serve_file(request: Request) -> Response:
        return FileResponse(page if request.url.path == "/" else script, headers=_HEADERS)

    async def serve_session(websocket: WebSocket) -> None:
        # Browsers let any site open a WebSocket to localhost, but they send its origin.
        if websocket.headers.get("origin") != f"http://{websocket.headers['host']}":
            await websocket.close(WS_1008_POLICY_VIOLATION)
            return
        offered = websocket.scope["subprotocols"]
        if any(secrets.compare_digest(name.encode(), token_protocol.encode()) for name in offered):
            protocol = token_protocol
            session = Session(scene, library, history_source=shared_source)
        else:
            protocol = RESTRICTED if scene is not None or library else PUBLIC
            session = Session()
        await websocket.accept(protocol if protocol in offered else None)
        with suppress(WebSocketDisconnect):
            while True:
                message = await websocket.receive()
                if message["type"] != "websocket.receive":
                    break
                # A thread keeps one tab's heavy scene from blocking the others.
                reply = await asyncio.to_thread(session.handle_message, message.get("bytes") or b"")
                await websocket.send_bytes(reply)

    return Starlette(
        routes=[
            Route("/", serve_file),
            Route("/server.js", serve_file),
            WebSocketRoute("/session", serve_session),
        ],
        middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])],
    )


def _serialize_calls(source: HistorySource) -> HistorySource:
    """Return `source` behind a lock, since each tab's session runs in a thread."""
    lock = threading.Lock()

    def read_history() -> HistoryData:
        with lock:
            return source()

    return read_history


class Server:
    """An HTTP and WebSocket server on loopback. It listens as soon as it is constructed.

    Args:
        scene: The scene that a tab opens on.
        library: The scenes that are listed beside the built-in lessons.
        port: The port. By default `DEFAULT_PORT`, or a free one if that is in use.
        history_source: Supplies the new observations of `scene.history`.

    Attributes:
        url: The address with the token, which is new for each server.
        public_url: The address without the token.
        has_private_content: Whether there is a served scene or library for the token to protect.
    """

    def __init__(
        self,
        scene: Scene | None = None,
        library: Sequence[Scene] = (),
        port: int | None = None,
        history_source: HistorySource | None = None,
    ) -> None:
        token = secrets.token_hex(24)
        config = uvicorn.Config(
            create_application(token, scene, library, history_source),
            log_level="warning",
            lifespan="off",
            ws_max_size=MAX_MESSAGE_BYTES,
            ws_per_message_deflate=False,  # Compression would take longer than rendering.
            ws_ping_interval=None,
            timeout_graceful_shutdown=1,
        )
        self._server = uvicorn.Server(config)
        self._socket = _create_listener(port)
        self.public_url = f"http://127.0.0.1:{self._socket.getsockname()[1]}/"
        self.url = f"{self.public_url}?token={token}"
        self.has_private_content = scene is not None or bool(library)

    def run(self) -> None:
        """Serve requests until Ctrl-C, then close the socket."""
        with self._socket, suppress(KeyboardInterrupt):
            self._server.run(sockets=[self._socket])


def _create_listener(port: int | None) -> socket.socket:
    if port is not None and not 0 <= port <= 65535:
        raise InputError(f"Expected a port from 0 to 65535, got {port}.")
    try:
        listener = socket.create_server(("127.0.0.1", DEFAULT_PORT if port is None else port))
    except OSError as error:
        if port is None:
            return _create_listener(0)
        reason = (
            "it is in use" if error.errno == errno.EADDRINUSE else os.strerror(error.errno or 0)
        )
        raise InputError(
            f"Cannot listen on port {port}: {reason}. Choose another, or none."
        ) from None
    # Accepted sockets inherit this. Without it, Nagle's algorithm delays replies by up to 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
