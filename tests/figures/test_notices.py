"""What figures say about their own pictures, and the markers that they draw."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Annotation, Text

import bendlab as bl
from bendlab.engine import limits
from bendlab.engine.data import Dataset
from bendlab.figures.animation.sequences import build_scrubber_frames
from bendlab.figures.drawing.class_markers import create_class_handle
from bendlab.lab.model.scene import create_default_scene
from bendlab.lab.views.editing import set_fields

SMOOTH = bl.mlp([2, 4, 4, 2], activation="tanh")


def get_text(figure):
    return " ".join(" ".join(text.get_text() for text in figure.findobj(Text)).split())


def test_basis_arrows_follow_interpolated_grid():
    scene = set_fields(create_default_scene(), {"mode": "linear", "matrix": [[1, 3], [-2, 0]]})
    halfway = build_scrubber_frames(scene, 5)[1].scene
    assert halfway.progress == 0.5
    ax = bl.plot(halfway, "warp", dpi=30).axes[0]
    tips = {label.get_text(): label.xy for label in ax.findobj(Annotation)}
    assert (tips["î"], tips["ĵ"]) == ((1, -1), (1.5, 0.5))


@pytest.mark.parametrize(("gain", "expected"), [(100, "> 10"), (1e-5, "< 0.001"), (1, None)])
def test_off_scale_heatmap_has_a_pattern_and_a_legend_entry(gain, expected):
    figure = bl.plot(bl.Network([bl.Layer(gain * np.eye(2))]), "heatmap", dpi=50)
    colors = np.unique(figure.axes[0].images[0].get_array().reshape(-1, 4), axis=0)
    assert len(colors) == (2 if expected else 1)
    assert (f"off scale: {expected or ''}" in get_text(figure)) == bool(expected)


@pytest.mark.parametrize(
    ("kinds", "creases", "expected"),
    [
        (["profile"], True, False),
        (["units", "layers"], True, False),
        (["profile", "regions"], True, True),
        (["regions"], False, False),
    ],
)
def test_caption_mentions_contours_only_if_they_are_drawn(kinds, creases, expected):
    scene = set_fields(bl.Scene(SMOOTH), {"depth.creases": creases})
    assert ("zero contours" in get_text(bl.plot(scene, kinds, dpi=30))) == expected


def test_reduced_heatmap_has_notice_in_new_and_given_axes(monkeypatch):
    monkeypatch.setattr("bendlab.figures.plot.HEATMAP_BUDGET", 1)
    for ax in (None, Figure().subplots()):
        assert "reduced to 128 × 128 pixels" in get_text(bl.plot(SMOOTH, "heatmap", ax=ax))
    assert "reduced" not in get_text(bl.plot(SMOOTH, "heatmap", dpi=60))


@pytest.mark.parametrize("class_count", [10, 11, limits.MAX_CLASSES])
def test_each_class_has_its_own_color_and_its_own_marker(class_count):
    handles = [create_class_handle(index, class_count) for index in range(class_count)]
    assert len({handle[0].get_color() for handle in handles}) == class_count
    assert len({repr(handle[-1].get_marker()) for handle in handles}) == class_count


def test_legend_names_every_class_within_the_figure():
    names = [f"class {index:02}" for index in range(limits.MAX_CLASSES)]
    data = Dataset(np.random.default_rng(0).normal(size=(len(names), 2)), np.array(names))
    scene = bl.Scene(bl.mlp([2, len(names)]), view="train", data=data)
    figure = bl.plot(scene, "prediction", dpi=50)
    figure.draw_without_rendering()
    legend = figure.axes[0].get_legend()
    assert [text.get_text() for text in legend.get_texts()][: len(names)] == names
    assert all(figure.bbox.contains(*corner) for corner in legend.get_window_extent().corners())
