from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sessions import make_set_action, send_request

import bendlab as bl
from bendlab.lab.lessons.actions import LeaveLesson
from bendlab.lab.model.scene import create_default_scene
from bendlab.lab.session.session import Session
from bendlab.lab.storage.scene_files import decode_scene_file, encode_scene_file
from bendlab.lab.storage.scene_links import decode_link, encode_link
from bendlab.lab.views.editing import FIELDS, set_fields
from bendlab.lab.views.registry import VIEWS


def run_until_idle(session):
    while send_request(session)["has_more"]:
        pass


def test_scene_retains_inactive_gate_beta_and_bias():
    values = {"mode": "swiglu", "beta": 7, "gate.0.0": "1/4", "biased": True, "gate_bias": [1, 2]}
    scene = set_fields(create_default_scene(), values)
    inactive_scene = set_fields(scene, {"biased": False, "mode": "silu"})
    assert inactive_scene.network == bl.Network([bl.Layer([[1, 0.5], [0.5, 1]], activation="silu")])
    reopened = decode_link(encode_link(inactive_scene))
    assert set_fields(reopened, {"mode": "swiglu", "biased": True}).network == scene.network


def test_gesture_is_one_undo_step():
    session = Session()
    for x in (1.1, 1.2, 1.3):
        send_request(session, make_set_action("matrix.0.0", x), gesture=1)
    send_request(session, make_set_action("mode", "gelu"), gesture=2)
    edited_scene = session.scene
    send_request(session, {"type": "Undo"}, {"type": "Undo"}, gesture=3)
    assert session.scene == create_default_scene()
    send_request(session, {"type": "Redo"}, {"type": "Redo"}, gesture=4)
    assert session.scene == edited_scene


def test_invalid_edit_is_reported_and_other_edits_apply():
    session = Session()
    reply = send_request(
        session,
        make_set_action("v.0", "2 +* 1"),
        {"type": "Nonsense"},
        make_set_action("v.1", "-0,5"),
    )
    assert session.scene.v == (1.5, -0.5)
    locations = [(error["field"], error["position"]) for error in reply["errors"]]
    assert locations == [("v.0", 3), (None, None)]


def test_reply_contains_only_changed_values():
    session = Session()
    run_until_idle(session)
    reply = send_request(session, make_set_action("v", [0, 1]))
    assert reply["settings"] == {"v": [0, 1]}
    assert "readout" in reply["frame"]
    assert not {"heatmap", "warp"} & reply["frame"].keys()


@pytest.mark.parametrize("view", VIEWS)
def test_switching_views_preserves_the_workspace(view):
    scene = set_fields(
        create_default_scene(), {"mode": "swiglu", "matrix.0.1": 3, "window": [0, 1, 0, 1]}
    )
    returned_scene = set_fields(set_fields(scene, {"view": view}), {"view": "plane"})
    assert (returned_scene.network, returned_scene.window, returned_scene.v) == (
        scene.network,
        scene.window,
        scene.v,
    )


def test_large_scene_is_encoded_once_and_restored():
    session = Session(bl.Scene(bl.mlp([2, 100, 100, 2])))
    content = send_request(session, is_initial=True)["snapshot"]["file"]
    reply = send_request(session, make_set_action("v", [0, 1]))
    assert "snapshot" not in reply
    restarted = Session()
    open_action = {
        "type": "OpenFile",
        "name": "x",
        "content": content,
        "settings": reply["settings"],
    }
    assert not send_request(restarted, open_action, is_initial=True)["status"]["can_undo"]
    assert restarted.scene == session.scene


def test_gradient_step_matches_the_analytic_gradient():
    session = Session(set_fields(create_default_scene(), {"mode": "linear", "view": "backprop"}))
    send_request(session, {"type": "GradientStep"})
    weight = np.array([[1, 0.5], [0.5, 1]])
    x = np.array([1.5, 0.5])
    expected = weight - 0.1 * np.outer(weight @ x - [0.5, 2], x)
    np.testing.assert_allclose(session.scene.network.layers[0].weight, expected)


def raise_error(*arguments):
    raise ZeroDivisionError("injected")


@pytest.mark.parametrize("slice_count", [0, 3])
def test_edit_is_rolled_back_when_rendering_fails(slice_count, monkeypatch, caplog):
    render_plane = VIEWS["plane"].render

    def render_or_fail(state):
        if state.scene.v == (7, 7):
            yield from [None] * slice_count
            raise_error()
        yield from render_plane(state)

    monkeypatch.setitem(VIEWS, "plane", replace(VIEWS["plane"], render=render_or_fail))
    session = Session()
    send_request(session, make_set_action("mode", "gelu"), gesture=1)
    run_until_idle(session)
    rendered_scene = session.scene
    reply = send_request(session, make_set_action("v", [7, 7]), gesture=2)
    assert "ZeroDivisionError: injected" in reply["errors"][0]["message"]
    assert session.scene == rendered_scene
    assert "errors" not in send_request(session)
    send_request(session, {"type": "Undo"}, gesture=3)
    assert session.scene == create_default_scene()
    assert "injected" in caplog.text
    caplog.clear()


@pytest.mark.parametrize("component", ["render", "probe", "card", "action"])
def test_internal_error_ends_work_and_scene_can_be_saved(component, monkeypatch, caplog):
    if component == "card":
        monkeypatch.setattr("bendlab.lab.session.session.build_lesson_card", raise_error)
    elif component == "action":
        monkeypatch.setattr(LeaveLesson, "apply", raise_error)
    else:
        monkeypatch.setitem(VIEWS, "plane", replace(VIEWS["plane"], **{component: raise_error}))
    scene = create_default_scene().replace(v=(3, 4))
    session = Session()
    open_action = {"type": "OpenLink", "link": encode_link(scene)}
    assert send_request(
        session, open_action, {"type": "LeaveLesson"}, is_initial=True, pointer=[0, 0]
    )["errors"]
    assert not all(send_request(session)["has_more"] for _ in range(1000))
    download = send_request(session, {"type": "Save"})["download"]
    assert decode_scene_file("x", download["content"]) == scene
    caplog.clear()


def test_memory_error_is_reported_without_logging(monkeypatch):
    monkeypatch.setattr(LeaveLesson, "apply", lambda *_: np.empty(2**57))
    (error,) = send_request(Session(), {"type": "LeaveLesson"})["errors"]
    assert "not enough memory" in error["message"]


def test_unaffordable_edit_is_rolled_back():
    session = Session(bl.Scene(bl.mlp([2, 50, 50, 2]), field="weights"))
    run_until_idle(session)
    assert (
        "2,000"
        in send_request(session, make_set_action("method", "differences"))["errors"][0]["message"]
    )
    assert session.scene.method == "exact"


def test_inactive_fields_parse_numbers_from_text():
    values = {"beta": "1/4", "bias": ["1/2", 1], "gate": [["-0,5", 0], [0, 1]]}
    scene = set_fields(create_default_scene(), values | {"mode": "swiglu", "biased": True})
    layer = scene.network.layers[0]
    assert (layer.beta, layer.bias[0], layer.gate[0, 0]) == (0.25, 0.5, -0.5)


NUMBERS = st.sampled_from([0, 1, -1, 0.5, 3, 1e-300, 5e-324, 1e100, -1e100, 1e308, np.nan, np.inf])
STRINGS = st.sampled_from(["", "gelu", "swiglu", "log(z)", "1/z", "0/0", "exp(z^2)", "weights"])
PAIRS = st.lists(NUMBERS, min_size=2, max_size=2)
VALUES = st.one_of(
    NUMBERS,
    STRINGS,
    PAIRS,
    st.lists(PAIRS, min_size=2, max_size=2),
    st.lists(NUMBERS, min_size=4, max_size=4).map(sorted),
    st.sampled_from([True, None, {}, "differences", "determinant", *VIEWS]),
)
EDITS = st.builds(
    make_set_action, st.sampled_from([*FIELDS, "matrix.0.1", "v.7", "mode.x", "."]), VALUES
)
ACTION_NAMES = st.sampled_from(["Undo", "Redo", "Fit", "GradientStep", "Save", "ShowSolution"])


@given(st.lists(EDITS | ACTION_NAMES.map(lambda name: {"type": name}), max_size=25), PAIRS)
def test_random_actions_leave_a_scene_that_round_trips(actions, pointer):
    session = Session()
    for gesture, action in enumerate(actions):
        send_request(session, action, gesture=gesture)
    send_request(session, pointer=pointer)
    assert decode_scene_file("x", encode_scene_file(session.scene)) == session.scene


@given(st.binary(max_size=30))
def test_malformed_message_gets_a_reply(message):
    assert "has_more" in msgspec.msgpack.decode(Session().handle_message(message))


def test_large_network_is_rendered_before_its_snapshot():
    session = Session(bl.Scene(bl.mlp([2, 1500, 1500, 1])))
    replies = []
    while not replies or replies[-1]["has_more"]:
        replies.append(send_request(session, screen={"pane_size": 16}))
    assert ["snapshot" in reply for reply in replies].index(True) == len(replies) - 1
    assert any("frame" in reply for reply in replies[:-1])


@pytest.mark.parametrize(
    "action", [{"type": "ExportScript"}, {"type": "TransferNetwork", "view": "depth"}]
)
def test_network_actions_are_refused_in_a_report(action):
    scene = bl.load(Path(__file__).parents[1] / "saved/1/report.json")
    session = Session(scene)
    reply = send_request(session, action)
    assert "download" not in reply
    assert "not its weights" in reply["errors"][0]["message"]
    assert session.scene == scene
