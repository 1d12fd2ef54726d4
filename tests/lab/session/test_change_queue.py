"""Slow changes are sliced and cancellable. Slices of zero seconds make the counts deterministic."""

import pytest
from sessions import DirectSession, make_set_action, send_request

import bendlab as bl
from bendlab.lab.lessons.actions import ChangeStep
from bendlab.lab.lessons.loader import load_builtin_lessons
from bendlab.lab.lessons.runner import build_step_scene
from bendlab.lab.lessons.validation import open_lesson
from bendlab.lab.model.depth_settings import StackConfig
from bendlab.lab.model.scene import create_default_scene
from bendlab.lab.session.session import Session
from bendlab.lab.storage.scene_links import encode_link
from bendlab.lab.views.editing import set_fields

STEP_TEMPLATE = """[[steps]]
say = "x"
set = {{ view = "depth", stack = {{ width = 5, seed = {0} }}, v = [0, {0}] }}
buttons = [{{ label = "b", set = {{ stack.depth = 2 }} }}]
predict = {{ ask = "?", choices = ["a", "b"], answer = "a", then = {{ stack.gain = {0} }} }}
"""
LESSON = ('title = "Long"\n' + "".join(map(STEP_TEMPLATE.format, range(100)))).encode()
OPEN_LESSON = {"type": "OpenFile", "name": "long.toml", "content": LESSON}
SET_V = make_set_action("v", [3, 4])


@pytest.fixture
def session(monkeypatch):
    monkeypatch.setattr("bendlab.lab.session.session.CHANGE_SECONDS", 0.0)
    monkeypatch.setattr("bendlab.lab.session.session.MIN_CHANGE_SLICES", 1)
    return Session(slice_seconds=0.0)


@pytest.fixture
def built_configs(monkeypatch):
    configs = []
    build_network = StackConfig.build_network

    def record_and_build(config):
        configs.append(config)
        return build_network(config)

    monkeypatch.setattr(StackConfig, "build_network", record_and_build)
    return configs


def finish_changes(session, *actions, **request):
    replies = [send_request(session, *actions, **request)]
    while replies[-1].get("is_applying"):
        replies.append(send_request(session))
    return replies


def test_lesson_opens_over_many_replies_that_expose_no_scene(session):
    *pending_replies, last_reply = finish_changes(session, OPEN_LESSON)
    assert len(pending_replies) > 100
    assert all(
        reply == {"has_more": True, "settings": {}, "is_applying": True}
        for reply in pending_replies
    )
    assert last_reply["status"]["lesson"]["step_count"] == 100
    assert session.undo_history.undo_stack == [create_default_scene()]


def test_next_edit_cancels_opening(session):
    assert send_request(session, OPEN_LESSON)["is_applying"]
    reply = send_request(session, SET_V)
    assert reply["errors"][0]["message"] == "A change was cancelled before finishing."
    assert session.scene == create_default_scene().replace(v=(3, 4))


def test_undo_during_opening_only_cancels(session):
    send_request(session, SET_V)
    send_request(session, OPEN_LESSON)
    assert "is_applying" not in send_request(session, {"type": "Undo"})
    assert session.scene == create_default_scene().replace(v=(3, 4))


@pytest.mark.parametrize(("count", "expected_title"), [(5, "4"), (1000, "0")])
def test_next_edit_cancels_only_a_long_backlog(session, count, expected_title):
    send_request(session, *(make_set_action("title", str(index)) for index in range(count)))
    first_reply = finish_changes(session, SET_V)[0]
    assert (session.scene.title, session.scene.v) == (expected_title, (3, 4))
    assert ("errors" in first_reply) == (count == 1000)


def test_edit_waits_for_restore(session):
    scene = set_fields(create_default_scene(), {"mode": "gelu"})
    open_action = {"type": "OpenLink", "link": encode_link(scene)}
    assert send_request(session, open_action, is_initial=True)["is_applying"]
    finish_changes(session, SET_V)
    assert session.scene == scene.replace(v=(3, 4))


def test_late_restore_failure_does_not_replace_the_link(session):
    open_action = {"type": "OpenFile", "name": "x", "content": b'{"bendlab": 1}'}
    replies = finish_changes(session, open_action, is_initial=True)
    assert len(replies) > 1
    assert replies[-1]["errors"]
    assert not any("snapshot" in reply for reply in replies)


def test_link_compiles_one_formula_in_each_slice(session):
    layers = [bl.Layer([[1, 0], [0, 1]], activation=f"z + {n}") for n in range(20)]
    scene = bl.Scene(bl.Network(layers))
    assert len(finish_changes(session, {"type": "OpenLink", "link": encode_link(scene)})) > 20
    assert session.scene == scene


def test_push_cancels_opening(session):
    send_request(session, OPEN_LESSON)
    session.push_scene(create_default_scene().replace(title="Pushed"))
    assert "is_applying" not in send_request(session)
    assert session.scene.title == "Pushed"


def test_lesson_builds_only_the_stacks_that_it_shows(built_configs):
    session = DirectSession(open_lesson("long.toml", LESSON))
    session.apply(ChangeStep(99))
    session.apply(ChangeStep(-1))
    assert [config.seed for config in built_configs if config.width == 5][-2:] == [99, 98]
    assert len(built_configs) <= 4


def test_next_step_replays_only_one_step(session):
    session.state = session.state.with_scene(open_lesson("long.toml", LESSON))
    assert len(finish_changes(session, {"type": "ChangeStep", "offset": 90})) > 300
    assert len(finish_changes(session, {"type": "ChangeStep", "offset": 1})) < 10


@pytest.mark.parametrize("key", load_builtin_lessons())
def test_deferred_stacks_give_the_same_scenes_as_plain_edits(key):
    lesson = load_builtin_lessons()[key]
    expected = create_default_scene()
    for index, step in enumerate(lesson.steps):
        expected = set_fields(expected, step.set)
        assert build_step_scene(lesson, index).replace(lesson=None) == expected
        expected = set_fields(expected, step.then)
