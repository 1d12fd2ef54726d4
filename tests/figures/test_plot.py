import io
import re
import subprocess
import sys
from itertools import combinations
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.text import Text

import bendlab as bl
from bendlab.engine.data import Dataset
from bendlab.figures.drawing.palettes import CLASS_COLORS, get_palette_colors
from bendlab.figures.drawing.regions import convert_oklch
from bendlab.figures.drawing.theme import THEMES
from bendlab.figures.plot import FIGURE_SPECS
from bendlab.lab.model.network_cost import estimate_point_cost
from bendlab.lab.model.scene import create_default_scene
from bendlab.lab.views.editing import set_fields
from bendlab.lab.views.registry import VIEWS

WEIGHT = np.array([[1.0, 0.5], [-0.25, 1.0]])
RELU = bl.Network([bl.Layer(WEIGHT, activation="relu")])
DEEP = bl.mlp([2, 8, 8, 8, 2], bias_std=0.5)
MARKUP_TEXT = r"$\frac{$ <b>&amp; 5%"


def make_scene(**settings):
    return set_fields(
        create_default_scene(), {name.replace("__", "."): v for name, v in settings.items()}
    )


def get_color_at(ax, point):
    canvas = FigureCanvasAgg(ax.figure)
    canvas.draw()
    x, y = ax.transData.transform(point).astype(int)
    return np.asarray(canvas.buffer_rgba())[-1 - y, x, :3].astype(int)


def get_texts(figure):
    return [text.get_text() for text in figure.findobj(Text)]


def passes_through(ax, point):
    """Whether some line line has a segment through the point."""
    for line in ax.lines:
        a = line.get_xydata()[:-1]
        step = np.diff(line.get_xydata(), axis=0)
        along = ((point - a) * step).sum(axis=1) / np.maximum((step * step).sum(axis=1), 1e-30)
        if (np.hypot(*(a + along.clip(0, 1)[:, None] * step - point).T) < 0.005).any():
            return True
    return False


def test_every_view_has_figure_spec():
    assert FIGURE_SPECS.keys() == VIEWS.keys()


@pytest.mark.parametrize(
    ("view", "kind"),
    [
        (view, kind)
        for view in ("plane", "backprop", "depth", "train")
        for kind in FIGURE_SPECS[view].panels
    ],
)
def test_every_panel_draws_within_figure(view, kind):
    scene = make_scene(view=view, training__race_epochs=2, training__race_seeds=1)
    scene = set_fields(scene, {"compare": True}) if kind == "rival" else scene
    scene = scene.replace(network=bl.mlp([2, 4, 1])) if kind == "surface" else scene
    if kind == "decisions":
        scene = scene.replace(classes=("first class", "second class"))
    figure = bl.plot(scene, kind, dpi=100)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    dark = np.asarray(canvas.buffer_rgba())[..., :3].min(axis=2) < 200
    assert dark.mean() > 0.005
    assert not (dark[[0, -1]].any() or dark[:, [0, -1]].any())


def test_block_labels_tokens_on_both_planes():
    scene = make_scene(view="block")
    texts = get_texts(bl.plot(scene, dpi=30))
    assert [texts.count(sample.label) for sample in scene.samples] == [2, 2, 2]


def test_heatmap_color_matches_gradient():
    ax = bl.plot(RELU, "heatmap", markers=False, dpi=150).axes[0]
    level = round(1 + 254 * (np.log10(np.linalg.norm(WEIGHT)) + 3) / 4)
    assert get_color_at(ax, (1.37, 1.62)) == pytest.approx(get_palette_colors("size")[level], abs=3)
    assert get_color_at(ax, (-1.37, -1.62)).tolist() == [0, 0, 0]
    assert get_color_at(ax, (1.37, -1.62)).max() > 100  # One unit is on here,
    assert get_color_at(ax, (0.37, -1.62)).tolist() == [0, 0, 0]  # and none here.
    assert ax.child_axes[0].get_xlabel() == "Gradient magnitude ‖J‖"


def test_warp_passes_through_grid_images():
    net = bl.Network([bl.Layer(WEIGHT, activation="tanh")])
    ax = bl.plot(net, "warp", dpi=100).axes[0]
    for point in [(0.5, 0.37), (-1.1, 0.25), (1.75, -0.6)]:
        assert passes_through(ax, np.tanh(WEIGHT @ point))
    assert not passes_through(ax, np.tanh(WEIGHT @ (-0.375, -0.375)))


def test_every_region_is_filled_once():
    ax = bl.plot(DEEP, "regions", markers=False, dpi=50).axes[0]
    polygons = [polygon for patch in ax.patches for polygon in patch.get_path().to_polygons()]
    areas = [
        abs(x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2 for x, y in (polygon.T for polygon in polygons)
    ]
    assert sum(areas) == pytest.approx(16, rel=1e-5)
    assert len(areas) == len(bl.regions(DEEP, (-2, 2, -2, 2)))
    assert f"{len(areas)} exact regions" in ax.get_title()


def test_profile_shows_gain_of_each_layer():
    net = bl.Network([bl.Layer(10 * np.eye(2))] * 3)
    forward, backward = (line.get_ydata() for line in bl.plot(net, "profile").axes[0].lines)
    assert np.diff(forward) == pytest.approx([1, 1, 1])
    assert backward == pytest.approx([3, 2, 1, 0])


def test_run_shows_losses_and_unscaled_data():
    points = np.random.default_rng(0).normal([500, -3], [100, 1], (60, 2))
    names = np.where(points[:, 0] > 500, "high", "low")
    run = bl.train(bl.mlp([2, 4, 1]), points, names, 30, "cross_entropy", "adam", scale=True)
    prediction, loss = bl.plot(run, dpi=100).axes
    assert loss.lines[0].get_ydata() == pytest.approx(np.log10(run.losses), abs=1e-5)
    high, low = (np.asarray(dots.get_offsets()) for dots in prediction.collections)
    assert high == pytest.approx(points[names == "high"])
    assert low == pytest.approx(points[names == "low"])
    background = get_color_at(prediction, (points[:, 0].max() + 5, -3))
    assert (
        np.abs(background / 255 - [to_rgb(c) for c in CLASS_COLORS[:2]]).sum(axis=1).argmin() == 0
    )


def test_run_with_several_targets_shows_only_loss():
    run = bl.train(bl.mlp([2, 4, 2]), np.eye(2), np.eye(2), 3)
    assert [ax.get_title() for ax in bl.plot(run, dpi=50).axes] == ["Loss"]
    with pytest.raises(bl.InputError, match="Only the loss"):
        bl.plot(run, "prediction")


def test_plot_draws_only_into_given_axes():
    figure = Figure()
    left, middle, right = figure.subplots(1, 3)
    assert bl.plot(RELU, ax=np.array([left, right]), dpi=50) is figure
    assert (len(left.images), len(right.images), middle.has_data()) == (1, 0, False)
    assert left.get_xlim() == (-2, 2)
    assert right.lines


@pytest.mark.parametrize("size", [(6, 7), (4.6, 6.5)])
def test_grid_of_given_axes_stays_in_bounds_without_overlap(size):
    figure = Figure(size, dpi=50, layout="constrained")
    for column in figure.subplots(2, 2).T:
        bl.plot(RELU, ax=column, dpi=30)
    figure.draw_without_rendering()
    boxes = [ax.get_tightbbox() for ax in figure.axes]
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())


def test_single_panel_is_centered_in_row():
    pane, chart = bl.plot(DEEP, ["regions", "layers"], dpi=30).axes
    assert pane.bbox.intervalx.mean() == pytest.approx(chart.bbox.intervalx.mean())


def test_plot_avoids_pyplot_and_preserves_rc_params():
    script = """
import sys, matplotlib, bendlab as bl
before = dict(dict.items(matplotlib.rcParams))
png, size = bl.plot(bl.mlp([2, 3, 2]), dpi=50)._repr_png_()
assert png.startswith(b"\\x89PNG") and size["width"] < 800
assert "matplotlib.pyplot" not in sys.modules and dict(dict.items(matplotlib.rcParams)) == before
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("view", ["plane", "train"])
def test_user_text_is_literal(view):
    data = Dataset(np.eye(2), np.array([MARKUP_TEXT, "_b"]), names=(f"x {MARKUP_TEXT}", "y\0", "z"))
    samples = [{"label": MARKUP_TEXT, "at": (0.5, 0.5)}]
    scene = bl.Scene(RELU, title=f"A\x01{MARKUP_TEXT}", view=view, data=data, samples=samples)
    tree = ElementTree.fromstring(bl.plot(scene, dpi=50).to_bytes("svg"))
    texts = {element.text for element in tree.iter("{http://www.w3.org/2000/svg}text")}
    assert {f"A {MARKUP_TEXT}", MARKUP_TEXT} <= texts
    assert view == "plane" or {f"x {MARKUP_TEXT}", "_b"} <= texts


def test_missing_glyph_uses_fallback_font():
    # Only Matplotlib's STIX fonts need have these glyphs. A missing glyph would raise a warning.
    assert bl.plot(bl.Scene(RELU, title="⨌ 𝒜"), "warp", dpi=50).to_bytes()


def test_vector_file_embeds_only_unresampled_heatmap():
    figure = Figure(dpi=20)
    bl.plot(RELU, ax=figure.subplots(1, 2), legend=False, dpi=100)
    pdf = io.BytesIO()
    figure.savefig(pdf, format="pdf")
    assert set(re.findall(rb"/Width (\d+)", pdf.getvalue())) == {b"280"}
    vector_pdf = bl.plot(RELU, "warp", dpi=50).to_bytes("pdf")
    assert b"/FontFile2" in vector_pdf
    assert b"/Type3" not in vector_pdf


@pytest.mark.parametrize(
    "settings",
    [
        {"mode": "log(z)", "method": "differences", "field": "determinant"},
        {"window": (1, 1 + 1e-9, -2, -2 + 1e-9), "v": (1e100, -1e100), "output_window": None},
        {"window": (-1e299, 1e299, -1e299, 1e299), "mode": "z^3", "output_window": None},
        {"matrix": [[0, 0], [0, 0]], "mode": "linear"},
        {"view": "depth", "stack": {"gain": 1e6, "depth": 60}, "depth__detail": "signal"},
        {
            "view": "train",
            "training__learning_rate": 1e6,
            "training__optimizer": "sgd",
            "train_for": 5,
        },
    ],
)
def test_extreme_scenes_draw_without_warning(settings):
    assert bl.plot(make_scene(**settings), dpi=40).to_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("subject", "options", "message"),
    [
        ("scene.json", {}, "Expected a Scene"),
        (RELU, {"kind": "pie"}, "no kind 'pie'; there are heatmap, "),
        (RELU, {"kind": []}, "no kind"),
        (RELU, {"kind": "surface"}, "needs one output"),
        (bl.mlp([2, 3, 1]), {"kind": "warp"}, "two or more outputs"),
        (RELU, {"kind": "rival"}, "no rival"),
        (RELU, {"kind": "training"}, "needs data"),
        (RELU, {"theme": "sepia"}, "light or dark"),
        (RELU, {"dpi": 1e6}, "dpi from 30"),
        (RELU, {"ax": "left"}, "Matplotlib Axes"),
        (RELU, {"ax": Figure().subplots(1, 3)}, "one Axes for each panel: 2, got 3"),
        (bl.Scene(RELU, window=(-1e-290, 1e-290, -1, 1)), {}, "too small for Matplotlib"),
    ],
)
def test_invalid_arguments_raise_input_error(subject, options, message):
    with pytest.raises(bl.InputError, match=message):
        bl.plot(subject, **{"dpi": 30} | options)


def test_themes_match_page_css():
    css = (Path(__file__).parents[2] / "web/src/styles/theme.css").read_text()
    for theme, rules in zip(THEMES.values(), css.split(":host([data-dark])"), strict=True):
        assert vars(theme).items() <= dict(re.findall(r"--(\w+): (#\w+);", rules)).items()


def test_oklch_matches_css_reference_values():
    assert convert_oklch(0.62796, 0.25768, 29.234) == "#ff0000"
    assert convert_oklch(0.45201, 0.31321, 264.052) == "#0000ff"


def test_heatmap_budget_applies_only_without_dpi(monkeypatch):
    def get_resolution(net, **options):
        return len(bl.plot(net, "heatmap", **options).axes[0].images[0].get_array())

    monkeypatch.setattr(
        "bendlab.lab.rendering.progressive_heatmap.MAX_HEATMAP_SECONDS", 1e6
    )  # Only the budget limits it.
    assert get_resolution(DEEP) == 840
    monkeypatch.setattr("bendlab.figures.plot.HEATMAP_BUDGET", 5e7)
    for net in (RELU, DEEP):
        assert 128 < get_resolution(net) == int((5e7 / estimate_point_cost(net)) ** 0.5) < 840
    assert get_resolution(DEEP, dpi=300) == 840
    assert get_resolution(bl.mlp([2, 32, 32, 2])) == 128
