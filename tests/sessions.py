"""Helpers that drive a session with action objects or with messages."""

from dataclasses import replace

import msgspec

from bendlab.engine.deadline import Deadline
from bendlab.engine.tasks import run_to_completion
from bendlab.lab.lessons.metrics import MetricEvaluator, compute_metric
from bendlab.lab.lessons.runner import build_lesson_card
from bendlab.lab.session.session import Session
from bendlab.lab.state.session_state import Screen


class DirectSession(Session):
    """The real session, with its actions and frames run to completion on request."""

    def __init__(self, scene, screen=None, is_interactive=True, library=()):
        super().__init__(scene, library)
        self.state = replace(self.state, screen=screen or Screen(), is_interactive=is_interactive)

    def apply(self, action):
        run_to_completion(self.perform_action(action))

    def render_last_frame(self):
        *_, frame = filter(None, self.generate_frames())
        return frame

    def compute_metric(self, name):
        return run_to_completion(compute_metric(self.state, name))

    def build_card(self):
        return build_lesson_card(self.scene, MetricEvaluator(self.state, Deadline()).evaluate)


def send_request(session, *actions, gesture=None, **fields):
    """Send one request as a page does, and return the decoded reply.

    Without `gesture`, each action is a gesture of its own. `fields` are other `Request` fields.
    """
    changes = [
        {"action": action, "gesture": index if gesture is None else gesture}
        for index, action in enumerate(actions)
    ]
    request = {"changes": changes, "screen": {"pane_size": 48}} | fields
    return msgspec.msgpack.decode(session.handle_message(msgspec.msgpack.encode(request)))


def make_set_action(field, value):
    return {"type": "Set", "field": field, "value": value}
