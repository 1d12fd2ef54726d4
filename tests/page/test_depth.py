import re

import numpy as np
import pytest
from driving import PHONE

import bendlab as bl
from bendlab.engine.tasks import run_to_completion
from bendlab.lab.lessons.loader import load_builtin_lessons
from bendlab.lab.model.scene import DEFAULT_WINDOW, create_default_scene
from bendlab.lab.rendering.region_overlay import compute_region_overlay
from bendlab.lab.views.editing import set_fields


def make_depth_scene(**values):
    return set_fields(create_default_scene(), {"view": "depth", **values})


def is_text_visible(lab, text):
    return lab.root.get_by_text(text).first.is_visible()


def test_region_count_updates_and_survives_reload(open_lab):
    lab = open_lab()
    lab.click("Depth", "tab").enter_text("Seed", 0)
    assert is_text_visible(lab, "8 × 3 ReLU · 151 exact regions")
    lab.enter_text("Width", 32).enter_text("Depth", 4)
    assert is_text_visible(lab, "5,199 exact regions")
    lab.wait_for_address(lambda scene: scene.depth.stack.depth == 4)
    lab.page.reload()
    assert is_text_visible(lab.wait_until_idle(), "5,199 exact regions")


def test_pixels_have_color_of_their_region(open_lab):
    scene = make_depth_scene(**{"depth.creases": False, "v": [9, 9]})
    image = open_lab(scene).capture_pane().astype(int) @ [1 << 16, 1 << 8, 1]
    overlay, regions = run_to_completion(compute_region_overlay(scene.network, DEFAULT_WINDOW))
    rows, columns = np.mgrid[50 : len(image) - 50, 50 : len(image) - 50]
    points = (np.dstack([columns, len(image) - 1 - rows]) + 0.5) / len(image) * 4 - 2
    colors = overlay.colors[regions.locate(points)]
    pixels = image[rows, columns]
    histograms = [np.unique_counts(pixels[colors == color]) for color in range(13)]
    assert len({values[counts.argmax()] for values, counts in histograms}) == 13
    assert sum(counts.max() for _, counts in histograms) > 0.93 * pixels.size


def test_clicked_region_shows_matrix_and_active_units(open_lab):
    scene = make_depth_scene()
    point = (-1.3, 0.4)
    lab = open_lab(scene)
    lab.page.mouse.click(*lab.to_screen(0, point, DEFAULT_WINDOW))
    regions = bl.regions(scene.network, DEFAULT_WINDOW)
    matrix, offset = regions.affine(regions.locate(point))
    numbers = re.findall(r"-?\d[\d.]*", lab.wait_until_idle().get_value("Map of the region"))
    np.testing.assert_allclose(np.array(numbers, float), [*matrix.flat, *offset], rtol=6e-3)
    assert (
        lab.get_value("Units firing") == f"{np.sum(regions.pattern(regions.locate(point)))} of 24"
    )


@pytest.mark.parametrize("host", ["server", "site"])
def test_bias_edit_changes_verdict_and_undo_restores_it(open_lab):
    lab = open_lab(make_depth_scene()).click("Units", "radio")
    tile = lab.root.locator(".tiles").nth(2).locator("i").nth(3)
    assert tile.get_attribute("title") == "Unit 4: alive"
    tile.click()
    lab.wait_until_idle().enter_text("Bias", -50)
    assert tile.get_attribute("title") == "Unit 4: dead"
    lab.click("Undo")
    assert tile.get_attribute("title") == "Unit 4: alive"
    lab.root.locator(".unit-map").press("ArrowUp")
    assert lab.wait_until_idle().get_by_role("spinbutton", "Layer").input_value() == "2"


def test_smooth_rival_shows_contours_with_note(open_lab):
    lab = open_lab(make_depth_scene()).click("Compare", "checkbox").click("B", "radio")
    lab.get_by_role("combobox", "Activation").select_option("gelu")
    assert is_text_visible(
        lab.wait_until_idle(), re.compile("B: Exact regions need .* zero contours")
    )
    assert is_text_visible(lab, "8 × 3 ReLU · 174 exact regions")
    lab.get_by_role("combobox", "Activation").select_option(label="A formula…")
    lab.wait_until_idle().enter_text("Formula", "max(z, 1")
    assert lab.root.locator(".field-error").is_visible()
    lab.enter_text("Formula", "abs(z - 1)")
    assert is_text_visible(lab, re.compile(r"abs\(z - 1\) · \d+ exact regions"))


def test_each_layer_can_have_own_activation(open_lab):
    lab = open_lab(make_depth_scene())
    lab.get_by_role("combobox", "Activation").select_option(label="One for each layer…")
    lab.wait_until_idle().get_by_role("combobox", "Layer 2").select_option("relu6")
    assert is_text_visible(lab.wait_until_idle(), "8 × 3 ReLU / ReLU6")


@pytest.mark.parametrize("options", [{"color_scheme": "dark"}, PHONE])
def test_detail_panels_are_accessible_and_fit(open_lab, options):
    lab = open_lab(make_depth_scene(stack={"width": 12}, compare=True), **options)
    for detail in ("Layers", "Units", "Signal", "Cost"):
        assert lab.click(detail, "radio").find_accessibility_violations() == []
        assert lab.page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_region_count_is_not_truncated_at_notebook_width(open_lab):
    lab = open_lab(make_depth_scene(), viewport={"width": 1000, "height": 760})
    note = lab.root.locator(".pane-header .hint").first
    assert note.evaluate(
        "(e) => e.scrollWidth <= e.clientWidth && e.scrollHeight <= e.clientHeight"
    )


def test_selecting_stack_b_hides_unit_editor_until_lesson_opens(open_lab):
    lab = open_lab(make_depth_scene(compare=True))
    assert lab.get_by_role("heading", "One unit in A").is_visible()
    assert lab.click("B", "radio").get_by_role("slider", "Weight").count() == 0
    lab.click("Lessons")
    title = load_builtin_lessons()["35-mean-shift"].title
    lab.root.get_by_role("button", name=title).click()
    assert lab.wait_until_idle().get_by_role("radio", "A").is_checked()
