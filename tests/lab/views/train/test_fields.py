import json

import pytest

import bendlab as bl
from bendlab.lab.model.scene import create_default_scene
from bendlab.lab.storage.scene_files import decode_scene_file
from bendlab.lab.views.editing import set_field, set_fields


def make_scene(widths):
    return set_fields(create_default_scene(), {"view": "train", "widths": widths})


def get_widths(scene):
    widths = tuple(layer.outputs for layer in scene.network.layers[:-1])
    assert widths == scene.training.model.widths
    return widths


@pytest.mark.parametrize(
    ("widths", "field", "value", "expected"),
    [
        ("8,4,2", "proportional_model.depth", 4, (8, 4, 2, 2)),
        ("8,4,2", "proportional_model.depth", 2, (8, 4)),
        ("8,4,2", "proportional_model.width", 16, (16, 8, 4)),
        ("8,4,2", "proportional_model.width", 1, (1, 1, 1)),
        ("8,4,2", "proportional_model", {"width": 5, "depth": 2}, (5, 5)),
        ("8,4,2", "proportional_model.gain", 2, (8, 4, 2)),
        ("8,4,2", "proportional_model.activations", ["tanh"], (8, 4, 2)),
        ("6,6", "proportional_model.width", 7, (7, 7)),
        ("none", "proportional_model.depth", 2, (12, 12)),
    ],
)
def test_controls_keep_the_layer_proportions(widths, field, value, expected):
    assert get_widths(set_field(make_scene(widths), field, value)) == expected


@pytest.mark.parametrize("widths", [(8, 4, 2), (2, 5, 8)])
@pytest.mark.parametrize(
    ("field", "start"), [("proportional_model.depth", 3), ("proportional_model.width", 8)]
)
def test_dragging_a_slider_away_and_back_restores_the_widths(widths, field, start):
    scene = make_scene(list(widths))
    for value in [*range(start - 1, 0, -1), *range(2, 12), start]:
        scene = set_field(scene, field, value)
    assert get_widths(scene) == widths


def test_model_is_sized_from_its_widths():
    assert make_scene("1024,4,4,4,4,4").network.parameter_count == 7257
    assert make_scene([1024, *[4] * 20]).training.model.depth == 21


def test_oversized_model_loads_and_is_refused_when_built_or_drawn():
    fields = {
        "bendlab": 1,
        "network": [{"type": "layer", "weight": [[1, 0.5]]}],
        "training": {"model": {"widths": [1024] * 48}},
    }
    scene = decode_scene_file("scene.json", json.dumps(fields).encode())
    with pytest.raises(bl.InputError, match=r"5,000,000 weights.*49,283,072"):
        set_field(scene, "view", "train")
    with pytest.raises(bl.InputError, match=r"5,000,000 weights.*49,283,072"):
        bl.plot(scene.replace(view="train"))


def test_model_width_and_depth_give_equal_layers():
    deeper = set_field(make_scene("8,4,2"), "model", {"depth": 4})
    assert get_widths(deeper) == (8, 8, 8, 8)
    assert get_widths(set_field(deeper, "model", {"width": 6})) == (6, 6, 6, 6)
    assert get_widths(set_field(make_scene("8,4,2"), "model.width", 6)) == (6, 6, 6)
    assert get_widths(set_field(make_scene("8,4,2"), "model.gain", 2)) == (8, 4, 2)
