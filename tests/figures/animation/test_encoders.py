import io

import numpy as np
from PIL import Image

from bendlab.figures.animation.encoders import encode_gif, render_frames
from bendlab.figures.animation.sequences import AnimationFrame, build_scrubber_frames
from bendlab.figures.drawing.panel import PlotOptions
from bendlab.figures.drawing.theme import THEMES
from bendlab.lab.model.scene import create_default_scene
from bendlab.lab.views.editing import set_fields
from bendlab.lab.views.registry import render_final_frame

SWIGLU_SCENE = set_fields(create_default_scene(), {"mode": "swiglu", "output_window": None})
OPTIONS = PlotOptions(THEMES["light"])


def test_gif_preserves_smooth_gradients_and_rare_colors():
    frames = list(render_frames(build_scrubber_frames(SWIGLU_SCENE, 2), None, OPTIONS, None, 130))
    with Image.open(io.BytesIO(encode_gif(frames, frame_count=2, fps=20))) as gif:
        gif.seek(1)
        errors = np.abs(np.asarray(gif.convert("RGB"), int) - np.asarray(frames[1].image))
    assert errors.mean() < 0.5
    assert errors.max() < 40


def test_heatmap_budget_applies_unless_dpi_is_given(monkeypatch):
    monkeypatch.setattr("bendlab.figures.plot.HEATMAP_BUDGET", 1)
    resolutions = []

    def render_and_record(scene, screen, budget):
        frame = render_final_frame(scene, screen, budget)
        resolutions.append(frame.heatmap.resolution)
        return frame

    frames = [AnimationFrame(SWIGLU_SCENE, render_frame=render_and_record)]
    (limited,) = render_frames(frames, ["heatmap"], OPTIONS, dpi=None, default_dpi=60)
    (unlimited,) = render_frames(frames, ["heatmap"], OPTIONS, dpi=60, default_dpi=60)
    assert resolutions == [128, 168]
    assert limited.image.size == unlimited.image.size
