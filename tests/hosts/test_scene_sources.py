from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import bendlab as bl
from bendlab.engine.numerics import get_pixel_centers
from bendlab.hosts.plotting import plot
from bendlab.hosts.saving import save
from bendlab.hosts.scene_sources import resolve_source
from bendlab.lab.rendering.class_map import decode_classes
from bendlab.lab.rendering.raster import PixelFlag
from bendlab.lab.session.sharing import create_shared_link
from bendlab.lab.state.session_state import Screen
from bendlab.lab.storage.scene_links import decode_link
from bendlab.lab.views.editing import set_field
from bendlab.lab.views.registry import render_final_frame

NAMES = ("cat", "dog", "$owl$")
SAMPLES = torch.rand(5, 1, 6, 6, generator=torch.Generator().manual_seed(0)) * 8 - 4


def create_model(*last_layers, outputs=3, activation=nn.ReLU):
    torch.manual_seed(0)
    hidden_layers = (nn.Flatten(), nn.Linear(36, 10), activation())
    return nn.Sequential(*hidden_layers, nn.Linear(10, outputs, bias=False), *last_layers)


def render_frame(scene):
    return render_final_frame(scene, Screen(pane_size=48))


def test_classifier_frame_agrees_with_the_module():
    model = create_model()
    scene = resolve_source(model, samples=SAMPLES, classes=NAMES, labels=torch.tensor([2, 0, 1]))
    assert [sample.label for sample in scene.samples] == ["$owl$", "cat", "dog"]
    frame = render_frame(scene)
    probabilities = model(SAMPLES[:1]).softmax(1)[0].detach()
    assert frame.readout.prediction.name == NAMES[probabilities.argmax()]
    assert frame.readout.prediction.probability == pytest.approx(
        probabilities.max().item(), rel=1e-5
    )
    assert not frame.heatmap.flags & (PixelFlag.ABOVE | PixelFlag.BELOW)

    # Convert the boundary's endpoints to inputs, through their barycentric coordinates.
    assert frame.boundary.kind == "exact"
    left, right, bottom, top = scene.window
    points = frame.boundary.lines.reshape(-1, 2) * [right - left, top - bottom] + [left, bottom]
    corners = np.array([[*sample.at, 1] for sample in scene.samples])
    weights = np.column_stack([points, np.ones(len(points))]) @ np.linalg.inv(corners)
    best, second = model(torch.tensor(weights).float() @ SAMPLES[:3].flatten(1)).topk(2).values.T
    assert len(points) > 2
    torch.testing.assert_close(best, second, atol=1e-4, rtol=0)
    depth_boundary = render_frame(set_field(scene, "view", "depth")).boundary
    np.testing.assert_array_equal(depth_boundary.lines, frame.boundary.lines)


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        (None, ()),
        (SimpleNamespace(id2label={1: "b", 0: "a", 2: "c"}), ("a", "b", "c")),
        ({"id2label": {"0": "a", "1": "b", "2": "c"}}, ("a", "b", "c")),
        (SimpleNamespace(id2label=dict(enumerate(NAMES)), problem_type="regression"), ()),
        (SimpleNamespace(id2label={0: "LABEL_0", 1: "LABEL_1"}), ()),
    ],
)
def test_only_a_declared_classifier_has_decisions(config, expected):
    model = create_model()
    model.config = config
    scene = resolve_source(model, samples=SAMPLES)
    assert scene.classes == expected
    assert (render_frame(scene).decisions is not None) == bool(expected)


def test_smooth_classifier_says_that_its_boundary_is_sampled():
    scene = resolve_source(create_model(activation=nn.GELU), samples=SAMPLES, classes=NAMES)
    boundary = render_frame(scene).boundary
    assert boundary.kind == "sampled"
    assert "sampled on a 192 × 192 grid" in boundary.note


def test_final_sigmoid_does_not_change_decisions():
    frames = [
        render_frame(resolve_source(model, samples=SAMPLES, classes=["no", "yes"]))
        for model in (create_model(outputs=1), create_model(nn.Sigmoid(), outputs=1))
    ]
    assert frames[0].readout.prediction == frames[1].readout.prediction
    assert frames[1].boundary.kind == "exact"
    np.testing.assert_array_equal(frames[0].boundary.lines, frames[1].boundary.lines)


def test_thousand_classes_keep_their_names():
    scene = resolve_source(create_model(outputs=1000), samples=SAMPLES, classes=range(1000))
    decisions = render_frame(scene).decisions
    assert decode_classes(decisions.raster.codes).max() > 100
    assert decisions.labels
    for label in decisions.labels:
        assert label.text == str(scene.network(label.point).argmax())
    plot(scene, dpi=30).canvas.draw()


def test_thumbnails_survive_a_file_and_a_link_and_are_disclosed(tmp_path):
    options = {"samples": SAMPLES.flatten(1), "classes": NAMES, "image_shape": (6, 6)}
    save(create_model(), tmp_path / "model.json", **options)
    scene = bl.load(tmp_path / "model.json")
    assert scene == bl.Widget(create_model(), **options).scene
    images = SAMPLES[:3, 0].double().numpy()
    expected = (255 * (images - images.min()) / np.ptp(images)).round()
    pixels = np.frombuffer(scene.samples[1].image.pixels, np.uint8).reshape(6, 6, 3)
    np.testing.assert_array_equal(pixels, np.dstack([expected[1]] * 3))
    for view in ("plane", "depth"):
        shared = create_shared_link(set_field(scene, "view", view))
        assert "3 thumbnails of your images" in shared.link_data
        linked = decode_link(shared.link)
        assert (linked.samples, linked.classes) == (scene.samples, NAMES)
    shared = create_shared_link(set_field(scene, "view", "train"))
    assert not shared.link_data
    assert "3 thumbnails of your images" in shared.file_data


def test_plot_of_a_module_names_its_classes():
    figure = plot(create_model(), samples=SAMPLES, classes=NAMES, dpi=30)
    figure.canvas.draw()
    legend_texts = {text.get_text() for text in figure.axes[0].get_legend().get_texts()}
    scene = resolve_source(create_model(), samples=SAMPLES)
    points = get_pixel_centers(scene.window, 40, 40).T
    assert legend_texts == {NAMES[index] for index in scene.network(points).argmax(axis=1)}
    plot(create_model(), ["warp", "regions"], samples=SAMPLES, classes=NAMES, dpi=30)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": ["a", "b"]}, "Expected 3 classes, one for each output, got 2"),
        ({"classes": "abc"}, "names in output order"),
        ({"classes": {"a", "b", "c"}}, "names in output order"),
        ({"classes": {"cat": 0, "dog": 1, "owl": 2}}, "indices 0 to 2"),
        ({"image_shape": (5, 5)}, "samples of 36 values"),
        ({"image_shape": 6}, "Expected image_shape"),
    ],
)
def test_invalid_option_error_names_the_cause(options, message):
    with pytest.raises(bl.InputError, match=message):
        resolve_source(create_model(), samples=SAMPLES, **options)
