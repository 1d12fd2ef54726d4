"""A session that follows a growing history file."""

import pytest
from history_builders import HEALTHY, VANISHED, create_history
from sessions import make_set_action, send_request

from bendlab.lab.model.scene import as_scene
from bendlab.lab.session.session import Session
from bendlab.lab.storage.history_files import HistoryReader, encode_history_file


@pytest.fixture
def history(tmp_path):
    return create_history(HEALTHY, path=tmp_path / "run.jsonl")


@pytest.fixture
def session(history):
    source = HistoryReader(history.path).read
    session = Session(as_scene(source()), history_source=source)
    assert send_request(session, is_initial=True)["status"]["is_following"]
    return session


def test_growth_makes_no_undo_step_or_snapshot(history, session):
    history.append(50, VANISHED)
    reply = send_request(session)
    assert session.scene.history == history.freeze()
    assert "snapshot" not in reply
    assert not session.undo_history.undo_stack


def test_restarted_run_is_followed_from_its_latest_step(history, session):
    send_request(session, make_set_action("history_step", 0))
    history.path.unlink()
    assert "errors" not in send_request(session)
    restarted = create_history(VANISHED, HEALTHY, path=history.path)
    send_request(session)
    assert (session.scene.history, session.scene.history_step) == (restarted.freeze(), None)


def test_opened_history_of_another_run_is_not_replaced(history, session):
    other = create_history(VANISHED).freeze()
    action = {"type": "OpenFile", "name": "other.jsonl", "content": encode_history_file(other)}
    assert not send_request(session, action)["status"]["is_following"]
    history.append(50, HEALTHY)
    send_request(session)
    assert session.scene.history == other


def test_damage_is_reported_once(history, session):
    with history.path.open("ab") as stream:
        stream.write(b"damaged\n")
    assert "damaged at line 3" in send_request(session)["errors"][0]["message"]
    assert "errors" not in send_request(session)
    assert session.scene.history == history.freeze()
