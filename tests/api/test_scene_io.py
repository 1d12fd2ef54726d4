"""Saving and loading of every value that `bl.plot` accepts."""

from pathlib import Path

import msgspec
import numpy as np
import pytest

import bendlab as bl
from bendlab.lab.storage.scene_files import decode_scene_file

REPORT_SCENE = Path(__file__).parents[1] / "lab/saved/1/report.json"
POINTS = np.random.default_rng(0).uniform(10, 20, (40, 2))


@pytest.mark.parametrize(
    ("targets", "loss"),
    [(POINTS.sum(axis=1), "mse"), (np.where(POINTS[:, 0] > 15, "a", "b"), "cross_entropy")],
)
def test_saved_run_keeps_its_network_data_and_curve(tmp_path, targets, loss):
    run = bl.train(bl.mlp([2, 4, 1], bias_std=0.5), POINTS, targets, 5, loss, scale=True)
    bl.save(run, tmp_path / "run.json")
    scene = bl.load(tmp_path / "run.json")
    assert (scene.view, scene.epoch, scene.network) == ("train", 5, run.network)
    np.testing.assert_allclose(scene.data.points, POINTS)
    assert scene.data.targets.tolist() == pytest.approx(targets.tolist())
    assert scene.training_history.train.log_losses == pytest.approx(np.log10(run.losses), abs=1e-4)
    curves = [line.get_ydata() for line in bl.plot(scene, "training").axes[0].lines]
    assert any(len(y) == 6 and np.allclose(y, np.log10(run.losses), atol=1e-4) for y in curves)


def test_run_with_several_targets_is_refused(tmp_path):
    run = bl.train(bl.mlp([2, 2]), POINTS, POINTS / 20, 1)
    with pytest.raises(bl.InputError, match="several targets"):
        bl.save(run, tmp_path / "run.json")


def test_loaded_scene_has_a_full_report(tmp_path):
    report = bl.load(REPORT_SCENE).report
    assert report.findings[0].title in repr(report)
    report.save(tmp_path / "report.json")
    assert bl.load(tmp_path / "report.json").report.findings == report.findings
    assert report == decode_scene_file("x", REPORT_SCENE.read_bytes()).report


def test_report_opened_inside_a_widget_is_a_full_report():
    widget = bl.Widget(bl.mlp([2, 2]))
    widget._session.push_scene(decode_scene_file("x", REPORT_SCENE.read_bytes()))
    header = {"view": "a", "index": 0, "count": 1}
    widget._handle_page_message(widget, header, [msgspec.msgpack.encode({})])
    assert isinstance(widget.scene.report, bl.Report)
    widget.close()
