"""The controller of one page. Hosts only transport its messages."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from bendlab.engine.deadline import Deadline
from bendlab.engine.errors import InputError
from bendlab.engine.formulas.registry import ACTIVATIONS
from bendlab.engine.tasks import Task
from bendlab.lab.lessons.loader import list_lesson_entries, list_library_entries
from bendlab.lab.lessons.metrics import MetricEvaluator
from bendlab.lab.lessons.runner import LessonCard, build_lesson_card
from bendlab.lab.model.scene import Point, Scene, create_default_scene
from bendlab.lab.model.schema import deserialize
from bendlab.lab.session.actions import Set
from bendlab.lab.session.autosave import Autosaver
from bendlab.lab.session.change_queue import ChangeQueue, QueuedChange
from bendlab.lab.session.error_messages import ErrorMessage, describe_error
from bendlab.lab.session.frame_differ import FrameDiffer
from bendlab.lab.session.history_follower import HistoryFollower, HistorySource
from bendlab.lab.session.protocol import (
    Catalog,
    Reply,
    Request,
    Status,
    decode_request,
    encode_reply,
    get_action_union,
)
from bendlab.lab.session.sharing import create_shared_link
from bendlab.lab.state.session_state import SessionState, ViewStates
from bendlab.lab.state.time_budgets import (
    CHANGE_SECONDS,
    FIRST_FRAME_SECONDS,
    FIRST_METRIC_SECONDS,
    METRIC_SECONDS,
    PUSHED_FRAME_SECONDS,
    SLICE_SECONDS,
)
from bendlab.lab.state.undo_history import UndoHistory
from bendlab.lab.views.base import Action, Download
from bendlab.lab.views.editing import get_field_values, set_field
from bendlab.lab.views.registry import VIEWS, get_view, require_affordable_scene, run_view
from bendlab.lab.views.switching import is_user_network_hidden

MIN_CHANGE_SLICES = 6
"""A request's changes get this many slices, so that a simple edit completes on a busy machine."""


class _Checkpoint(NamedTuple):
    """The last state that rendered a frame, and the undo history at that time."""

    state: SessionState
    undo_history: UndoHistory


class Session:
    """Applies a page's actions and replies with frames. Nothing else assigns the scene.

    Args:
        scene: The first scene. With None, the default scene.
        library: A teacher's scenes and lessons, offered beside the built-in lessons.
        slice_seconds: How long a request without changes works before its reply.
        history_source: Supplies the new observations of `scene.history`.

    Attributes:
        state: The current state.
        undo_history: The scenes to undo and redo.

    Raises:
        InputError: If `scene.view` is not the name of a view.
    """

    def __init__(
        self,
        scene: Scene | None = None,
        library: Sequence[Scene] = (),
        slice_seconds: float = SLICE_SECONDS,
        history_source: HistorySource | None = None,
    ) -> None:
        self.state = SessionState(scene or create_default_scene(), library=library)
        self.undo_history = UndoHistory()
        get_view(self.scene.view)
        self._slice_seconds = slice_seconds
        self._follower: HistoryFollower | None = None
        if history_source is not None and self.scene.history is not None:
            self._follower = HistoryFollower(history_source, self.scene.history)
        self._scene_generation = 0
        self._checkpoint: _Checkpoint | None = None
        self._change_queue = ChangeQueue(self._apply_change)
        self._pending_download: Download | None = None
        self._pending_errors: list[ErrorMessage] = []
        self._has_restore_failed = False
        self._reset_connection_state()

    @property
    def scene(self) -> Scene:
        """The current scene."""
        return self.state.scene

    def handle_message(self, message: bytes) -> bytes:
        """Apply a request's changes, work for one slice, and reply.

        Exceptions become `Reply.errors`. Raising one would close the connection, and the page
        would reconnect and repeat the request.

        Args:
            message: An encoded `Request`.

        Returns:
            The encoded `Reply`.
        """
        reply = Reply(has_more=False, settings={})
        try:
            request = decode_request(message)
        except InputError as error:
            request = Request()
            reply.errors.append(describe_error(error))
        if request.is_initial:
            self._reset_connection_state()
            reply.catalog = self._build_catalog()
        if request.screen is not None and request.screen != self.state.screen:
            self.state = replace(self.state, screen=request.screen)
            self._is_frame_stale = True

        self._run_changes(request)
        if not self._change_queue:
            self._follow_history()
        reply.errors.extend(self._pending_errors)
        self._pending_errors.clear()
        if self._change_queue:
            # Only some changes are applied, so the page gets no settings, frame or snapshot.
            reply.has_more = True
            reply.is_applying = True
            return encode_reply(reply)

        if self._is_frame_stale:
            metric_seconds = FIRST_METRIC_SECONDS
            self._add_frame(reply, FIRST_FRAME_SECONDS)
        else:
            metric_seconds = METRIC_SECONDS
            self._add_frame(reply, self._slice_seconds)
        if request.pointer is not None:
            self._add_probe(reply, request.pointer)
        if request.is_sharing:
            self._add_shared_link(reply)
        self._complete_reply(reply, metric_seconds)
        if self._has_restore_failed and not request.is_initial:
            reply.snapshot = None  # It would replace the link that failed in the address bar.
        return encode_reply(reply)

    def push_scene(self, scene: Scene) -> bytes:
        """Open a scene from Python code, without a request.

        Args:
            scene: The scene to open.

        Returns:
            An encoded `Reply` with everything that a page needs to draw `scene`.

        Raises:
            InputError: If `scene.view` is not the name of a view.
        """
        get_view(scene.view)
        self._change_queue.clear()
        self.undo_history.record_change(self.scene)
        self._set_scene(scene, is_opened=True)
        self._checkpoint = None  # A pushed scene is never rolled back.
        self._reset_connection_state()
        reply = Reply(has_more=False, settings={}, is_pushed=True, catalog=self._build_catalog())
        self._add_frame(reply, PUSHED_FRAME_SECONDS)
        self._complete_reply(reply, FIRST_METRIC_SECONDS)
        return encode_reply(reply)

    def perform_action(self, action: Action, gesture: int | None = None) -> Task[None]:
        """Compute the result of `action` in slices, and apply it in the last one.

        Args:
            action: The action to perform.
            gesture: Consecutive changes with the same number make one undo step.

        Raises:
            InputError: If the action is refused. The scene is then unchanged.
        """
        state = self.state
        if action.target_view is not None:
            state = state.with_scene(set_field(state.scene, "view", action.target_view))
        result = yield from action.apply_in_slices(state)
        scene = self.scene if result.scene is None else result.scene
        # These calls refuse a scene with an unknown view or with fields that cannot be read.
        get_view(scene.view)
        self._get_settings(scene)
        if result.history == "undo":
            scene = self.undo_history.undo(scene)
        elif result.history == "redo":
            scene = self.undo_history.redo(scene)
        elif result.history == "checkpoint":
            self.undo_history.record_change(self.scene)
        elif scene != self.scene:
            self.undo_history.record_change(self.scene, gesture)
        self._set_scene(scene, result.opens_scene)
        if result.download is not None:
            self._pending_download = result.download
        if result.notice:
            self._pending_errors.append(ErrorMessage(result.notice))

    def generate_frames(self) -> Iterator[Any]:
        """Run the view, and assign the scenes that it advances to.

        Yields:
            Each frame, and None between slices of work.
        """
        for output in run_view(self.state):
            if isinstance(output, Scene):
                self._set_scene(output)
            else:
                yield output

    def _set_scene(self, scene: Scene, is_opened: bool = False) -> None:
        self.state = self.state.with_scene(scene)
        if is_opened:
            self.state = replace(self.state, view_states=ViewStates())
            self._scene_generation += 1

    def _reset_connection_state(self) -> None:
        """Discard the record of what was sent, so that the next reply is complete."""
        self._frames: Iterator[Any] | None = None
        self._is_frame_stale = True
        self._has_rendered_frame = False
        self._frame_differ = FrameDiffer()
        self._sent_settings: dict[str, Any] = {}
        self._sent_status: Status | None = None
        self._autosaver = Autosaver(self.state.library)

    def _run_changes(self, request: Request) -> None:
        """Continue the queued changes, or cancel them if `request` has new ones."""
        self._has_restore_failed = False
        changes = request.changes
        if changes and request.is_initial:
            self._change_queue.clear()
        elif changes:
            has_canceled = self._cancel_changes()
            if has_canceled and changes[0].action == {"type": "Undo"}:
                changes = changes[1:]  # The cancellation counts as this undo.
        self._change_queue.extend(changes, is_restore=request.is_initial)
        if changes:
            self._change_queue.run(CHANGE_SECONDS, MIN_CHANGE_SLICES)
        else:
            self._change_queue.run(self._slice_seconds)

    def _follow_history(self) -> None:
        """Add new observations to the scene, without an undo step."""
        if self._follower is None:
            return
        try:
            scene = self._follower.update_scene(self.scene)
        except Exception as error:
            self._pending_errors.append(describe_error(error))
            return
        if scene is not self.scene:
            self._autosaver.skip_history_growth(self.scene, scene)
            self._set_scene(scene)
            self._is_frame_stale = True

    def _cancel_changes(self) -> bool:
        """Cancel the queued changes with a notice, and return whether there were any."""
        count = self._change_queue.cancel()
        if count:
            subject = "A change was" if count == 1 else f"{count:,} changes were"
            self._pending_errors.append(ErrorMessage(f"{subject} cancelled before finishing."))
        return count > 0

    def _apply_change(self, queued: QueuedChange) -> Task[None]:
        previous_history = self.undo_history.copy()
        action: Action | None = None
        try:
            action = deserialize(queued.change.action, get_action_union(), "A page's request")
            yield from self.perform_action(action, queued.change.gesture)
        except Exception as error:
            field = action.field if isinstance(action, Set) else None
            self._pending_errors.append(describe_error(error, field))
            self._has_restore_failed = queued.is_restore
        if queued.is_restore:
            self.undo_history = previous_history
        self._is_frame_stale = True

    def _add_frame(self, reply: Reply, timeout: float) -> None:
        """Run the view until its next frame, or for `timeout` seconds."""
        view_name = self.scene.view
        deadline = Deadline(timeout)
        if self._is_frame_stale:
            self._is_frame_stale = False
            self._has_rendered_frame = False
            self._frames = self.generate_frames()
        frame = None
        try:
            while self._frames is not None and frame is None and not deadline.expired:
                frame = next(self._frames)
        except StopIteration:
            self._frames = None
        except Exception as error:
            self._frames = None
            reply.errors.append(describe_error(error))
            self._roll_back_unrendered_scene()
        reply.has_more = self._is_frame_stale or self._frames is not None
        if frame is not None:
            reply.frame = self._frame_differ.diff_frame(view_name, frame)
            reply.frame_view = view_name
            self._checkpoint = _Checkpoint(self.state, self.undo_history.copy())
            self._has_rendered_frame = True

    def _roll_back_unrendered_scene(self) -> None:
        """Return to the checkpoint, so that the page's controls match the frame that it shows."""
        checkpoint = self._checkpoint
        if checkpoint is None or self._has_rendered_frame or self.scene is checkpoint.state.scene:
            return
        self.state = replace(checkpoint.state, screen=self.state.screen)
        self.undo_history = checkpoint.undo_history.copy()
        self._is_frame_stale = True

    def _add_probe(self, reply: Reply, pointer: Point) -> None:
        probe = get_view(self.scene.view).probe
        if probe is None:
            return
        try:
            require_affordable_scene(self.scene)
            reply.probe = probe(self.state, pointer)
        except InputError:
            pass  # Rendering the frame has reported the same error.
        except Exception as error:
            reply.errors.append(describe_error(error))

    def _add_shared_link(self, reply: Reply) -> None:
        try:
            reply.shared_link = self.state.cache.get_or_compute(
                "shared link",
                (self.scene,),
                lambda: create_shared_link(self.scene, self.state.library),
            )
        except Exception as error:
            reply.errors.append(describe_error(error))

    def _complete_reply(self, reply: Reply, metric_seconds: float) -> None:
        """Add the settings, snapshot, status and download that the page does not have yet."""
        settings = self._get_settings(self.scene)
        for name, value in settings.items():
            if name not in self._sent_settings or self._sent_settings[name] != value:
                reply.settings[name] = value
        self._sent_settings = settings

        card = None
        try:
            reply.snapshot = self._autosaver.take_snapshot(self.scene, is_idle=not reply.has_more)
            metrics = MetricEvaluator(self.state, Deadline(metric_seconds))
            card = build_lesson_card(self.scene, metrics.evaluate)
            reply.has_more = reply.has_more or metrics.has_pending_tasks
        except Exception as error:
            reply.errors.append(describe_error(error))

        status = self._build_status(card)
        if status != self._sent_status:
            reply.status = status
            self._sent_status = status
        reply.download = self._pending_download
        self._pending_download = None

    def _get_settings(self, scene: Scene) -> dict[str, Any]:
        return self.state.cache.get_or_compute(
            "settings", (scene,), lambda: get_field_values(scene)
        )

    def _build_status(self, card: LessonCard | None) -> Status:
        view_names = [
            name
            for name, view in VIEWS.items()
            if name == self.scene.view or view.is_available(self.scene)
        ]
        return Status(
            views=view_names,
            can_undo=bool(self.undo_history.undo_stack),
            can_redo=bool(self.undo_history.redo_stack),
            lesson=card,
            scene_generation=self._scene_generation,
            is_user_network_hidden=is_user_network_hidden(self.scene),
            is_following=self._follower is not None and self._follower.is_following(self.scene),
        )

    def _build_catalog(self) -> Catalog:
        return Catalog(
            activations=ACTIVATIONS,
            lessons=list_lesson_entries(),
            library=list_library_entries(self.state.library),
        )
