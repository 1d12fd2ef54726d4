import os
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image, ImageSequence

import bendlab as bl
from bendlab.cli.render import render
from bendlab.lab.model.scene import create_default_scene
from bendlab.lab.views.editing import set_fields

needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")


@pytest.fixture
def save_scene(tmp_path):
    def save(**settings):
        bl.save(set_fields(create_default_scene(), settings), tmp_path / "scene.json")
        return tmp_path / "scene.json"

    return save


def test_render_is_headless_and_creates_directories(save_scene, tmp_path):
    command = [sys.executable, "-m", "bendlab", "render", save_scene(), "-o", "new/figure.PNG"]
    environment = os.environ | {"DISPLAY": "", "MPLBACKEND": "TkAgg"}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    with Image.open(tmp_path / "new/figure.PNG") as image:
        assert (image.width, round(image.info["dpi"][0])) == (2112, 300)
        assert image.getpixel((0, 0)) == (255, 255, 255, 255)


@pytest.mark.parametrize("suffix", [".svg", ".pdf"])
def test_vector_output_is_reproducible(save_scene, tmp_path, suffix):
    first, second = (tmp_path / f"{name}{suffix}" for name in "ab")
    for output in (first, second):
        render(save_scene(), output=output, kind=["warp"])
    assert first.read_bytes() == second.read_bytes()
    if suffix == ".svg":
        tags = [element.tag.partition("}")[2] for element in ElementTree.parse(first).iter()]
        assert {"text", "path"} <= set(tags)
        assert "image" not in tags


@pytest.mark.parametrize(
    ("settings", "options"),
    [({}, {}), ({"mode": "swiglu"}, {"animate": "beta"}), ({"view": "train"}, {"epochs": 8})],
)
def test_gif_is_animated_and_progress_is_shown(save_scene, tmp_path, capsys, settings, options):
    render(save_scene(**settings), output=tmp_path / "animation.gif", frames=3, dpi=50, **options)
    with Image.open(tmp_path / "animation.gif") as gif:
        frames = [np.asarray(frame.convert("RGB"), int) for frame in ImageSequence.Iterator(gif)]
    assert len(frames) == 3
    assert (np.abs(frames[0] - frames[-1]).max(axis=2) > 20).mean() > 0.01
    assert "100%" in capsys.readouterr().err


@needs_ffmpeg
def test_last_mp4_frame_matches_the_scene(save_scene, tmp_path):
    render(
        save_scene(), output=tmp_path / "animation.mp4", kind=["heatmap"], frames=3, fps=5, dpi=61
    )
    command = ["ffmpeg", "-v", "error", "-i", "animation.mp4", "%02d.png"]
    subprocess.run(command, cwd=tmp_path, check=True)
    frames = [np.asarray(Image.open(path)) for path in sorted(tmp_path.glob("*.png"))]
    black_fractions = [(frame.max(axis=2) < 12).mean() for frame in frames]
    assert len(frames) == 3 * (1 + 4)  # Each keyframe is held for 4 more frames.
    assert black_fractions[0] < 0.01 < 0.1 < black_fractions[-1]


def test_missing_ffmpeg_is_reported(save_scene, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(bl.InputError, match="needs ffmpeg"):
        render(save_scene(), output=tmp_path / "animation.mp4")


def test_ffmpeg_failure_is_reported_and_preserves_the_output_file(
    save_scene, tmp_path, monkeypatch
):
    (tmp_path / "ffmpeg").write_text("#!/bin/sh\necho no such encoder >&2\nexit 1\n")
    (tmp_path / "ffmpeg").chmod(0o755)
    (output := tmp_path / "animation.mp4").write_text("old")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(bl.InputError, match="ffmpeg failed: no such encoder"):
        render(save_scene(), output=output, frames=2, dpi=50)
    assert output.read_text() == "old"


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("out.jpg", {}, r"\.png, \.svg, \.pdf, \.gif, \.mp4"),
        ("out", {}, r"\.png, \.svg"),
        ("out.png", {"animate": "beta"}, r"\.gif or \.mp4"),
        ("out.png", {"kind": ["surface"]}, "needs one output"),
        ("out.gif", {"animate": "beta"}, "Only SwiGLU and SiLU"),
        ("out.gif", {"animate": "training"}, "Train view"),
        ("out.gif", {"kind": ["regions"]}, "--kind of a scrubber animation.*heatmap.*got regions"),
        ("out.gif", {"epochs": 5}, "animation of training"),
        ("out.gif", {"frames": 1}, "--frames"),
        ("out.gif", {"frames": 10**9}, "frames"),
        ("out.gif", {"frames": 2000, "dpi": 200}, "pixels in a GIF"),
        ("out.gif", {"fps": float("nan")}, "--fps"),
    ],
)
def test_error_names_its_cause_and_preserves_the_output_file(
    save_scene, tmp_path, name, options, message
):
    (output := tmp_path / name).write_text("old")
    with pytest.raises(bl.InputError, match=message):
        render(save_scene(), output=output, **options)
    assert output.read_text() == "old"
    assert {path.name for path in tmp_path.iterdir()} == {name, "scene.json"}


def test_output_cannot_replace_the_scene_file(save_scene, tmp_path):
    path = save_scene().rename(tmp_path / "scene.png")
    with pytest.raises(bl.InputError, match="the input file itself"):
        render(path, output=path)
