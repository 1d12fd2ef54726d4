"""Recording of a scene's first frame, which a page shows while Pyodide loads."""

from typing import Any

import msgspec

from bendlab.engine.deadline import Deadline
from bendlab.engine.errors import InputError
from bendlab.lab.session.protocol import Request
from bendlab.lab.session.session import Session
from bendlab.lab.state.session_state import Screen

SCREEN = Screen(pane_size=540)
TIMEOUT_SECONDS = 3.0
"""A slow frame is recorded at the resolution that it has reached by then."""


def record_first_reply(session: Session) -> bytes:
    """Merge the replies of `session` up to its first complete frame into one.

    Returns:
        A reply in MessagePack.

    Raises:
        InputError: If the session cannot draw its scene.
    """
    scene = session.scene
    deadline = Deadline(TIMEOUT_SECONDS)
    merged: dict[str, Any] = {}
    request = Request(screen=SCREEN, is_initial=True)
    while True:
        reply = msgspec.msgpack.decode(session.handle_message(msgspec.msgpack.encode(request)))
        if "errors" in reply:
            raise InputError(reply["errors"][0]["message"])
        if "frame" in merged and session.scene is not scene:
            break  # A scene that trains unattended is recorded at its start.
        scene = session.scene
        for key in ("settings", "frame"):
            if key in reply:
                reply[key] = merged.get(key, {}) | reply[key]
        merged |= reply
        if not reply["has_more"] or ("frame" in merged and deadline.expired):
            break
        request = Request()
    # Without a snapshot, the page goes on to ask its own session for the scene in its URL.
    merged.pop("snapshot", None)
    return msgspec.msgpack.encode(merged | {"is_pushed": True, "has_more": True})
