"""The history file: growth, compaction, interruption and damage."""

from pathlib import Path

import pytest
from history_builders import HEALTHY, VANISHED, create_history

import bendlab as bl
from bendlab.api.history import History
from bendlab.lab.reports.history import thinning
from bendlab.lab.storage.history_files import HistoryReader, decode_history_file

GOLDEN_PATH = Path(__file__).parents[1] / "saved" / "history" / "1.jsonl"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.jsonl"


def test_golden_file_of_version_1_opens():
    history = bl.load(GOLDEN_PATH).history
    assert history.steps == [0, 100, 200]
    assert [(item.kind, item.step) for item in history.findings] == [
        ("vanishing_gradient", 100),
        ("silent_units", 200),
    ]
    metrics = history.to_metrics(100)
    assert (metrics["loss"], metrics["sites/layers.0.act/gradient_norm"]) == (2.3, 1e-12)
    assert metrics["sites/layers.0.act/dormant_fraction"] == 0.25
    assert metrics["parameters/layers.0.fc.weight/update_ratio"] == 1e-3


def test_reader_follows_a_file_whose_size_is_bounded(path, monkeypatch):
    monkeypatch.setattr(thinning, "MAX_SPACED_COUNT", 16)
    history = History(path)
    reader = HistoryReader(path)
    occasional_reader = HistoryReader(path)
    assert reader.read().observations == ()
    for step in range(200):
        history.append(step, VANISHED if step == 77 else HEALTHY)
        assert reader.read() == history.freeze()
        assert reader.read() is reader.read()
        assert path.read_bytes().count(b"\n") <= 1 + 2 * (16 + 2 + 2)
        if step % 37 == 0:
            assert occasional_reader.read() == history.freeze()


def test_unfinished_last_line_is_ignored_until_it_is_complete(path):
    create_history(HEALTHY, VANISHED, path=path)
    content = path.read_bytes()
    line_start = content.rindex(b"\n", 0, -1) + 1
    reader = HistoryReader(path)
    for length in (line_start, line_start + 1, len(content) - 100, len(content) - 1):
        path.write_bytes(content[:length])
        assert len(reader.read().observations) == len(bl.load(path).history.steps) == 1
    path.write_bytes(content)
    assert len(reader.read().observations) == 2


def test_existing_file_is_never_overwritten(path):
    path.write_text("results")
    history = create_history(HEALTHY)
    for write in (History, history.save, lambda path: bl.save(history, path)):
        with pytest.raises(bl.InputError, match="exists"):
            write(path)
    assert path.read_text() == "results"


def test_writer_leaves_a_replaced_file_and_recreates_a_deleted_one(path):
    history = create_history(HEALTHY, path=path)
    path.write_text("results")
    with pytest.warns(RuntimeWarning, match="Another process") as caught:
        history.append(1, HEALTHY)
        history.append(2, HEALTHY)
    assert (len(caught), path.read_text()) == (1, "results")
    path.unlink()
    history.append(3, HEALTHY)
    assert bl.load(path).history.steps == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"bendlab-history", b"other", "not a Bendlab history"),
        (b'{"format"', b"\xff", "not a Bendlab history"),
        (b'"version":1', b'"version":2', "format version 2.*Upgrade"),
        (b'"step":100', b'"step":0', "line 3.*step to exceed 0"),
        (b'"step":100', b'"step":', "damaged at line 3"),
        (b'"units":4', b'"units":5', "damaged at line 2.*5 units"),
        (b'"model":"Net"', b'"model":"\xff"', "damaged at line 2"),
    ],
)
def test_damaged_file_names_the_cause(old, new, message):
    with pytest.raises(bl.InputError, match=message):
        decode_history_file("run.jsonl", GOLDEN_PATH.read_bytes().replace(old, new, 1))
