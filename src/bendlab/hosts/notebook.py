"""The lab as a notebook widget."""

import base64
import secrets
import threading
import time
from collections.abc import Callable
from typing import Any, Unpack, cast, override

import anywidget
import traitlets
from IPython.core.getipython import get_ipython
from IPython.display import display, update_display

from bendlab.api.assets import get_page_file
from bendlab.api.conversion import SceneLike, convert_to_scene
from bendlab.engine.errors import InputError
from bendlab.engine.validation import as_count
from bendlab.hosts.scene_sources import ModelOptions, SceneSource, resolve_source
from bendlab.lab.model.scene import Scene
from bendlab.lab.session.session import Session
from bendlab.lab.views.registry import get_view
lazy from bendlab.figures.preview import draw_preview

DEFAULT_HEIGHT = 760
MIN_HEIGHT = 520
PREVIEW_DPI = 110
PREVIEW_SECONDS = 1.5
SLICE_SECONDS = 0.05
"""Longer than a page's usual slice, since a round trip through Jupyter takes up to 40 ms."""
MIN_PUSH_INTERVAL = 0.05
MAX_PUSH_FRACTION = 0.2
"""A loop that keeps assigning scenes spends at most this fraction of its time rendering them."""
CHUNK_BYTES = 4 * 2**20
"""Messages are split, since Jupyter's server closes a WebSocket on one over 10 MiB."""


class _SceneTrait(traitlets.TraitType[Scene, SceneLike]):
    def validate(self, widget: Widget, value: SceneLike) -> Scene:
        scene = convert_to_scene(resolve_source(value))
        get_view(scene.view)
        return scene

    @override
    def set(self, widget: Any, value: SceneLike) -> None:
        # Some kernels handle the page's messages in another thread, even while a cell runs.
        with widget._session_lock:
            super().set(widget, value)


class Widget(anywidget.AnyWidget):
    """The lab in a notebook.

    Args:
        scene: A scene, a network, a training run, a report, a history or a PyTorch module.
        height: The height in CSS pixels.
        **options: For a PyTorch module, `samples`, `classes` and the other options of `bl.show`.

    Attributes:
        scene: The current scene. Assigning it redraws the lab, and each edit in the lab assigns it.
        height: The height in CSS pixels. A narrow lab ignores it and stacks its panels.

    Raises:
        InputError: If `scene` is invalid, or `height` is below 520.
    """

    scene = _SceneTrait()
    height = traitlets.Int(DEFAULT_HEIGHT, min=MIN_HEIGHT).tag(sync=True)

    _esm = get_page_file("notebook.js").read_text(encoding="utf-8")
    _still = traitlets.Unicode().tag(sync=True)
    """The display ID of the preview image, and the suffix of its alternative text."""

    def __init__(
        self, scene: SceneSource, *, height: int = DEFAULT_HEIGHT, **options: Unpack[ModelOptions]
    ) -> None:
        self._session_lock = threading.RLock()
        self._shell = cast(Any, get_ipython())
        self._hooks: dict[str, Callable[[object], None]] = {}
        height = as_count(height, "height", MIN_HEIGHT)
        initial_scene = convert_to_scene(resolve_source(scene, **options))
        self._session = Session(initial_scene, slice_seconds=SLICE_SECONDS)
        # The value of `scene` that the session last received or produced.
        self._synced_scene = self._session.scene
        self._request_chunks: dict[str, list[bytes]] = {}
        self._next_push_time = 0.0
        self._push_timer: threading.Timer | None = None
        self._previewed_scene: Scene | None = None
        self._was_shown_in_cell = False
        display_id = f"(lab {secrets.token_hex(4)})"
        super().__init__(scene=self._synced_scene, _still=display_id, height=height)
        self.on_msg(self._handle_page_message)
        if self._shell:
            self._hooks = {
                "pre_run_cell": self._handle_cell_start,
                "post_run_cell": self._handle_cell_end,
            }
        for event, hook in self._hooks.items():
            self._shell.events.register(event, hook)

    def show(self) -> None:
        """Display the widget now, and not again if it is the last value of this cell."""
        self._ipython_display_()
        self._was_shown_in_cell = True

    @override
    def close(self) -> None:
        while vars(self).get("_hooks"):  # This also runs after a failed `__init__`.
            self._shell.events.unregister(*self._hooks.popitem())
        super().close()

    def __repr__(self) -> str:
        return "<Bendlab widget: run this cell for the live lab>"

    def _ipython_display_(self) -> None:
        if self._was_shown_in_cell:
            return
        bundle, _ = self._repr_mimebundle_() or ({}, {})
        display(bundle, raw=True)  # type: ignore[no-untyped-call]
        self._display_preview(display)

    def _handle_page_message(self, widget: object, content: Any, buffers: list[memoryview]) -> None:
        """Handle one chunk of a request. A message without a buffer means that the page is idle."""
        if not buffers:
            self._refresh_preview()
            return
        with self._session_lock:
            view_id = content["view"]
            if content["index"] == 0:
                self._request_chunks[view_id] = []
            self._request_chunks[view_id].append(bytes(buffers[0]))
            if content["index"] < content["count"] - 1:
                return
            self._push_scene()
            request = b"".join(self._request_chunks.pop(view_id))
            self._send_reply(view_id, self._session.handle_message(request))
            self._pull_scene()

    def _send_reply(self, view_id: str | None, reply: bytes) -> None:
        """Send `reply` in chunks. `view_id` names the requester, or is None for a pushed scene."""
        offsets = range(0, len(reply), CHUNK_BYTES)
        for index, offset in enumerate(offsets):
            header = {"view": view_id, "index": index, "count": len(offsets)}
            self.send(header, [reply[offset : offset + CHUNK_BYTES]])

    @traitlets.observe("scene")
    def _schedule_push(self, change: object) -> None:
        delay = self._next_push_time - time.monotonic()
        if delay <= 0:
            self._push_scene()
        elif self._push_timer is None and self.scene is not self._synced_scene:
            self._push_timer = threading.Timer(delay, self._push_scene)
            self._push_timer.start()

    def _push_scene(self) -> None:
        """Give the session the last scene that was assigned, unless it already has it."""
        with self._session_lock:
            if self._push_timer:
                self._push_timer.cancel()
            self._push_timer = None
            if self.scene is self._synced_scene:
                return
            start = time.monotonic()
            self._send_reply(None, self._session.push_scene(self.scene))
            elapsed = time.monotonic() - start
            self._next_push_time = start + max(MIN_PUSH_INTERVAL, elapsed / MAX_PUSH_FRACTION)
            self._pull_scene()

    def _pull_scene(self) -> None:
        self._synced_scene = convert_to_scene(self._session.scene)
        self.scene = self._synced_scene

    def _handle_cell_start(self, cell: object) -> None:
        self._was_shown_in_cell = False

    def _handle_cell_end(self, result: object) -> None:
        self._push_scene()
        self._refresh_preview()

    def _refresh_preview(self) -> None:
        if self._previewed_scene not in (None, self.scene):
            self._display_preview(update_display)

    def _display_preview(self, display_function: Callable[..., object]) -> None:
        """Write a static image to its own output, for viewers that have no kernel."""
        scene = self.scene
        self._previewed_scene = scene
        try:
            png = draw_preview(scene, PREVIEW_DPI, PREVIEW_SECONDS).to_bytes()
        except InputError as error:
            bundle = {"text/plain": f"No still picture: {error}"}
        else:
            data = base64.b64encode(png).decode()
            alt = f"A still picture of the {scene.view} view {self._still}"
            image = f'<img src="data:image/png;base64,{data}" alt="{alt}" style="max-width: 100%">'
            bundle = {"text/html": image, "image/png": data, "text/plain": alt}
        display_function(bundle, raw=True, display_id=self._still)
