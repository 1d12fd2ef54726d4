"""The widget's Python side, and the example notebook in a real kernel."""

import base64
import io
import re
import subprocess
import sys
import time
from pathlib import Path

import msgspec
import nbformat
import numpy as np
import pytest
from PIL import Image

import bendlab as bl

EXAMPLE = Path(__file__).parents[2] / "examples" / "tour.ipynb"


@pytest.fixture
def widget():
    """A widget with no kernel, which appends its decoded messages to `.sent`."""
    widget = bl.Widget(bl.mlp([2, 2]))
    widget.sent = []
    widget.send = lambda content, buffers: widget.sent.append(msgspec.msgpack.decode(buffers[0]))
    yield widget
    widget.close()


def test_scene_assignments_are_throttled_and_the_last_is_drawn(widget):
    for step in range(1, 201):
        widget.scene = widget.scene.replace(v=(step, 0))
    for _ in range(1000):
        if widget.sent[-1]["settings"]["v"] == [200, 0]:
            break
        time.sleep(0.01)
    assert widget.sent[-1]["frame"]["readout"]["point"] == [200, 0]
    assert len(widget.sent) < 100
    # Each message is complete, since a view may open after the earlier ones.
    assert all({"catalog", "status", "frame"} <= reply.keys() for reply in widget.sent)


def test_invalid_height_or_keyword_is_refused():
    with pytest.raises(bl.InputError, match=r"height.*at least 520, got 100"):
        bl.Widget(bl.mlp([2, 2]), height=100)
    with pytest.raises(TypeError, match="hieght"):
        bl.Widget(bl.mlp([2, 2]), hieght=600)


def test_invalid_scene_is_refused_and_the_previous_is_kept(widget):
    previous_scene = widget.scene
    for value in ("relu", previous_scene.replace(view="nowhere")):
        with pytest.raises(bl.InputError):
            widget.scene = value
    assert widget.scene is previous_scene
    widget.scene = (network := bl.mlp([2, 3, 1]))
    assert widget.scene.network == network


def test_example_notebook_exports_a_preview_of_each_widget(tmp_path):
    nbconvert_command = [
        sys.executable,
        "-m",
        "nbconvert",
        "--output-dir",
        tmp_path,
        "--log-level=ERROR",
    ]
    subprocess.run([*nbconvert_command, "--execute", "--to", "notebook", EXAMPLE], check=True)
    cells = nbformat.read(tmp_path / EXAMPLE.name, 4).cells
    outputs = [output.data for cell in cells for output in cell.get("outputs", [])]
    assert sum("application/vnd.jupyter.widget-view+json" in data for data in outputs) == 2
    text = "\n".join(data["text/plain"] for data in outputs)
    for expected_text in ("Run(2 epochs", "Layer(16 → 16, relu", "<Regions: ", "16 relu units"):
        assert expected_text in text

    subprocess.run([*nbconvert_command, "--to", "html", tmp_path / EXAMPLE.name], check=True)
    page = (tmp_path / "tour.html").read_text(encoding="utf-8")
    previews = re.findall(r'<img alt="A still picture[^>]*base64,([^"]+)"', page)
    assert len(previews) == 2
    gelu_network = bl.Network([bl.Layer([[1, 0.5], [0.5, 1]], activation="gelu")])
    expected = bl.plot(gelu_network, dpi=110).to_bytes()
    images = (Image.open(io.BytesIO(png)) for png in (base64.b64decode(previews[0]), expected))
    np.testing.assert_array_equal(*images)
