"""The dead-units example reports dead units only at its high learning rate."""

import runpy
from pathlib import Path


def test_dead_units_are_reported_only_at_high_learning_rate(capsys, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "examples")
    runpy.run_module("dead_units", run_name="__main__")
    _, high_rate_output, low_rate_output = capsys.readouterr().out.split("At a learning rate")
    assert "units are dead" in high_rate_output
    assert "No fault found" in low_rate_output
    assert "are dead" not in low_rate_output
