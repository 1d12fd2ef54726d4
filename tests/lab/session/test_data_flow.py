from dataclasses import FrozenInstanceError

import numpy as np
import pytest
from sessions import send_request

import bendlab as bl
from bendlab.engine.formulas.formula import Formula
from bendlab.lab.lessons.validation import open_lesson
from bendlab.lab.model.scene import create_default_scene
from bendlab.lab.session import protocol
from bendlab.lab.session.session import Session
from bendlab.lab.state.session_state import SessionState
from bendlab.lab.storage.scene_links import encode_link
from bendlab.lab.views.base import Action, index_by_name


def test_views_cannot_assign_the_scene():
    state = SessionState(create_default_scene())
    with pytest.raises(FrozenInstanceError):
        state.scene = create_default_scene()


def test_duplicate_registration_raises():
    with pytest.raises(ValueError, match="field 'stack' is registered twice"):
        index_by_name([("stack", 1), ("stack", 2)], "field")


def test_every_action_class_is_listed():
    assert set(protocol.get_action_union().__args__) == set(Action.__subclasses__())


def test_scene_generation_increases_only_when_a_scene_or_lesson_opens():
    session = Session()
    replies = [
        send_request(session, action)
        for action in (
            {"type": "Set", "field": "view", "value": "depth"},
            {"type": "StartLesson", "key": "10-tour"},
            {"type": "ChangeStep", "offset": 1},
            {"type": "OpenLink", "link": encode_link(create_default_scene())},
        )
    ]
    assert [reply["status"]["scene_generation"] for reply in replies] == [0, 1, 1, 2]


def test_session_runs_a_metric_task_that_no_frame_needs(monkeypatch):
    monkeypatch.setattr("bendlab.lab.session.session.FIRST_METRIC_SECONDS", 0.0)
    lesson = b'title = "T"\n[[steps]]\nsay = "{born_dead_percent}"\nset = { view = "depth" }'
    session = Session(open_lesson("lesson.toml", lesson))
    replies = [send_request(session)]
    while replies[-1]["has_more"]:
        replies.append(send_request(session))
    texts = [reply["status"]["lesson"]["body"][0]["text"] for reply in replies if "status" in reply]
    assert texts == ["…", "0"]
    assert not any("errors" in reply for reply in replies)


@pytest.mark.parametrize("view", ["plane", "backprop", "depth", "train"])
def test_long_formulas_are_refused_before_any_graph_is_built(view, monkeypatch):
    formulas = ["+".join([f"gelu(z+{index})"] * 20) for index in range(100)]
    network = bl.Network([bl.Layer(np.eye(2), activation=formula) for formula in formulas])
    link = encode_link(bl.Scene(network, view=view))
    monkeypatch.setattr(Formula, "root", property(lambda _: pytest.fail("A graph was built.")))
    session = Session()
    reply = send_request(session, {"type": "OpenLink", "link": link})
    while "errors" not in reply and reply["has_more"]:
        reply = send_request(session)
    assert "8,000 operations" in reply["errors"][0]["message"]
    assert session.scene.network.count_operations() == network.count_operations()
    assert send_request(session, {"type": "Save"})["download"]
