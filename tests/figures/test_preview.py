import pytest
from matplotlib.text import Text

import bendlab as bl
from bendlab.figures.preview import draw_preview
from bendlab.lab.model.scene import create_default_scene
from bendlab.lab.views.block.slicing import build_block_scene, load_example_block
from bendlab.lab.views.depth import view as depth
from bendlab.lab.views.editing import set_fields


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"view": "backprop"},
        {"view": "depth", "compare": True},
        {"view": "depth", "depth.detail": "units"},
        {"view": "train", "training.detail": "layers"},
        {"view": "train", "training.detail": "regions"},
    ],
)
def test_preview_is_complete_within_timeout_and_partial_after_it(settings, monkeypatch):
    monkeypatch.setattr(depth, "DEPTH_REGION_SECONDS", 1000.0)  # Whatever the machine's load.
    scene = set_fields(create_default_scene(), settings)
    complete = draw_preview(scene, 40, 1000)
    timed_out = draw_preview(scene, 40, 0)
    assert complete.to_bytes("raw") == bl.plot(scene, dpi=40).to_bytes("raw")
    assert timed_out.axes[0].get_title() == complete.axes[0].get_title()
    assert any(text.get_text().startswith("Unfinished") for text in timed_out.findobj(Text))
    assert timed_out.to_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "scene",
    [
        lambda: set_fields(create_default_scene(), {"view": "train", "train_for": 100_000}),
        lambda: build_block_scene(load_example_block()),
    ],
)
def test_slow_scene_gets_one_panel(scene):
    assert len(draw_preview(scene(), 40, 0).axes) == 1
