"""The messages between a page and its session: MessagePack, with arrays as raw bytes."""

from functools import cache, reduce
from operator import or_
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta, Struct

from bendlab.engine.formulas.registry import NamedActivation
from bendlab.lab.lessons.actions import ACTIONS as LESSON_ACTIONS
from bendlab.lab.lessons.loader import LibraryEntry
from bendlab.lab.lessons.runner import LessonCard
from bendlab.lab.model.scene import Point
from bendlab.lab.model.schema import translate_decode_errors
from bendlab.lab.session.actions import ACTIONS as SESSION_ACTIONS
from bendlab.lab.session.autosave import SceneSnapshot
from bendlab.lab.session.error_messages import ErrorMessage
from bendlab.lab.session.sharing import SharedLink
from bendlab.lab.state.session_state import Screen
from bendlab.lab.storage.scene_files import MAX_FILE_BYTES
from bendlab.lab.views.base import Download, index_by_name
from bendlab.lab.views.registry import VIEWS

MAX_MESSAGE_BYTES = MAX_FILE_BYTES + 1_000_000

ARRAY_TYPES = ("uint8", "uint16", "uint32", "int32", "float32", "float64")
"""An array is sent flattened, as the MessagePack extension whose code is its dtype's index here."""


class Change(Struct, frozen=True):
    """An action in a request.

    Attributes:
        action: A serialized `Action`. Each is decoded separately, so that an invalid one does not
            invalidate the request.
        gesture: Consecutive changes with the same value make one undo step.
    """

    action: Any
    gesture: int = 0


class Request(Struct, frozen=True):
    """A message from a page, which has at most one in flight.

    Attributes:
        changes: The changes to apply, in order. With none, the session continues its work.
        screen: The size to render for; None keeps the previous one.
        pointer: The input point whose readout the reply must include.
        is_initial: Whether this is the first request of a connection. The reply then assumes no
            earlier replies, and `changes` restore the page's scene without an undo step.
        is_sharing: Whether the Share dialog is open, so that the reply must include `shared_link`.
    """

    changes: Annotated[list[Change], Meta(max_length=10_000)] = []
    screen: Screen | None = None
    pointer: Point | None = None
    is_initial: bool = False
    is_sharing: bool = False


class Catalog(Struct, frozen=True):
    """The content of the page's menus, which is constant during a session.

    Attributes:
        activations: The named activations.
        lessons: The built-in lessons.
        library: A teacher's scenes and lessons.
    """

    activations: dict[str, NamedActivation]
    lessons: list[LibraryEntry]
    library: list[LibraryEntry]


class Status(Struct, frozen=True):
    """The state of the page's shell.

    Attributes:
        views: The names of the available views.
        can_undo: Whether there is a step to undo.
        can_redo: Whether there is a step to redo.
        lesson: The current step of the open lesson, if any.
        scene_generation: Increases whenever a scene or lesson opens. The page then resets its
            view state.
        is_user_network_hidden: Whether the user has a network, and the view draws another.
        is_following: Whether the history may grow, so that an idle page must poll.
    """

    views: list[str]
    can_undo: bool
    can_redo: bool
    lesson: LessonCard | None
    scene_generation: int
    is_user_network_hidden: bool
    is_following: bool


class Reply(Struct, omit_defaults=True):
    """A message to a page, with what has changed since the previous one.

    Attributes:
        has_more: Whether work remains, which the next request continues.
        settings: The fields whose values have changed.
        is_pushed: Whether Python sent this on its own, and not in response to a request.
        is_applying: Whether changes are still being applied. A new change cancels them.
        status: The status, if it has changed.
        frame_view: The name of the view that rendered `frame`.
        frame: The fields of the frame that have changed.
        probe: The view's readout at the request's `pointer`.
        errors: The errors and notices since the previous reply.
        snapshot: The scene, for the page to restore after a reload.
        shared_link: The content of the Share dialog, if the request asked for it.
        download: A file for the user.
        catalog: The catalog, in the first reply of a connection and in a pushed one.
    """

    has_more: bool
    settings: dict[str, Any]
    is_pushed: bool = False
    is_applying: bool = False
    status: Status | None = None
    frame_view: str | None = None
    frame: dict[str, Any] | None = None
    probe: Any = None
    errors: list[ErrorMessage] = []
    snapshot: SceneSnapshot | None = None
    shared_link: SharedLink | None = None
    download: Download | None = None
    catalog: Catalog | None = None


@cache
def get_action_union() -> Any:
    """Return the union type of the actions that the session, lessons and views list."""
    view_actions = (action for view in VIEWS.values() for action in view.actions)
    actions = (*SESSION_ACTIONS, *LESSON_ACTIONS, *view_actions)
    registry = index_by_name(((action.__name__, action) for action in actions), "action")
    return reduce(or_, registry.values())


def decode_request(message: bytes) -> Request:
    """Decode the MessagePack `message` of a page.

    Raises:
        InputError: If `message` is not a valid request.
    """
    return translate_decode_errors(
        "A page's message", lambda: msgspec.msgpack.decode(message, type=Request)
    )


def encode_reply(reply: Reply) -> bytes:
    """Encode `reply` as MessagePack."""
    return msgspec.msgpack.encode(reply, enc_hook=_encode_numpy)


def _encode_numpy(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    return msgspec.msgpack.Ext(ARRAY_TYPES.index(value.dtype.name), value.tobytes())
