import numpy as np
import pytest
from playwright.sync_api import expect

import bendlab as bl
from bendlab.lab.lessons.validation import open_lesson
from bendlab.lab.model.scene import create_default_scene
from bendlab.lab.storage.scene_links import decode_link
from bendlab.lab.views.editing import set_fields

INPUT_WINDOW = (-2, 2, -2, 2)
OUTPUT_WINDOW = (-3.25, 3.25, -3.25, 3.25)


def read_shared_scene(lab):
    scene = decode_link(lab.click("Share").get_value("Link"))
    lab.click("Close")
    return scene


def test_hover_shows_field_value_and_marks_the_image(open_lab):
    lab = open_lab()
    lab.page.mouse.move(*lab.to_screen(0, (-1.5, 1), INPUT_WINDOW))
    assert "1.118 flattened" in lab.wait_until_idle().root.locator(".probe").inner_text()
    box = lab.root.locator(".ring").nth(1).bounding_box()
    center = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    assert center == pytest.approx(lab.to_screen(1, (0, 0.25), OUTPUT_WINDOW), abs=1.5)


def test_formula_is_applied_and_syntax_error_is_highlighted(open_lab):
    lab = open_lab().click("More")
    lab.enter_text("Formula", "z*tanh(softplus(z))")
    valid_image = lab.get_value("Image of v")
    expected = 1.75 * np.tanh(np.log1p(np.exp(1.75)))
    assert lab.get_numbers("Image of v")[0] == pytest.approx(expected, rel=1e-3)
    lab.enter_text("Formula", "z^2 + $z")
    assert lab.root.locator("mark").inner_text() == "$"
    assert (lab.get_value("Image of v"), lab.get_value("Formula")) == (valid_image, "z^2 + $z")


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [("abc", "Unknown name"), ("1/0", "finite"), ("", "nothing"), ("1e200", "1e+100")],
)
def test_invalid_number_shows_error_and_preserves_scene(open_lab, text, expected_message):
    lab = open_lab().enter_text("M row 1 column 1", text)
    assert expected_message in lab.root.locator(".field-error").inner_text()
    assert lab.get_value("Image of v") == "(1.75, 1.25)"
    lab.page.keyboard.press("Escape")
    assert lab.get_value("M row 1 column 1") == "1"


def test_large_matrix_entry_refits_output_window(open_lab):
    lab = open_lab().enter_text("M row 1 column 1", "1e12")
    assert lab.root.locator(".handle.out-of-view").count() == 0
    assert lab.get_value("Gradient at v") == "1e12"
    assert lab.click("Undo").get_value("M row 1 column 1") == "1"


def test_linear_readouts_follow_presets_and_bias(open_lab):
    lab = open_lab().click("Linear", "radio").click("Shear")
    assert (lab.get_value("Determinant"), lab.get_value("Eigenvectors")) == ("1", "(1, 0)")
    assert lab.get_value("Singular values") == "1.618, 0.6180"
    assert "every direction turns" in lab.click("Rotate").get_value("Eigenvectors")
    assert lab.enter_text("v x", 0).enter_text("v y", 0).get_value("Image of v") == "(0, 0)"
    lab.click("Bias", "checkbox").drag(
        lab.get_center("b handle"), lab.to_screen(1, (-1, 2), OUTPUT_WINDOW)
    )
    assert lab.get_value("Image of v") == "(-1, 2)"


def test_heatmap_options_update_readouts_and_overlay(open_lab):
    lab = open_lab(set_fields(create_default_scene(), {"preset": "identity", "v": [0, -1]}))
    assert lab.get_value("Gradient at v") == "0"
    assert lab.click("Finite differences", "checkbox").get_value("Gradient at v") == "0.5"
    assert "are wrong here" in lab.root.locator(".sidebar").inner_text()
    lab.click("Finite differences", "checkbox").enter_text("v x", 3).enter_text("v y", 4)
    assert lab.click("Determinant", "radio").get_value("Area change") == "1"
    assert lab.click("Weights", "radio").get_value("Weight gradient") == "7.071"
    lab.click("Overlay", "checkbox")
    assert lab.root.locator(".plot-area").count() == 1
    assert "Glow: Weight gradient" in lab.root.locator(".plot-area").inner_text()


def test_underflow_is_not_displayed_as_zero(open_lab):
    changes = {"mode": "gelu", "v": [-99, -99], "window": [-200, 200, -200, 200]}
    lab = open_lab(set_fields(create_default_scene(), changes))
    assert lab.get_value("Gradient at v") == "too small to compute"
    assert (lab.capture_pane().max(axis=2) == 0).sum() == 0


@pytest.mark.parametrize(("motion", "is_stepped"), [("no-preference", False), ("reduce", True)])
def test_scrubber_playback_respects_reduced_motion(open_lab, motion, is_stepped):
    lab = open_lab(reduced_motion=motion)
    lab.page.clock.install(time=0)
    lab.page.clock.pause_at(1000)
    lab.get_by_role("button", "Play").dispatch_event("click")
    values = []
    for _ in range(34):
        lab.page.clock.run_for(100)
        values.append(lab.get_value("Progress from the identity"))
    distinct_values = list(dict.fromkeys(values))
    assert (distinct_values == ["0", "1", "2"]) == is_stepped
    assert {"0", "1", "2"} <= set(distinct_values)


def test_pan_zoom_and_reset(open_lab):
    lab = open_lab()
    lab.drag(lab.to_screen(0, (-1, 1), INPUT_WINDOW), lab.to_screen(0, (0, 1), INPUT_WINDOW))
    assert read_shared_scene(lab).window == pytest.approx((-3, 1, -2, 2), abs=0.02)
    lab.click("Reset view: Input").page.mouse.move(*lab.to_screen(0, (-1, 1), INPUT_WINDOW))
    lab.page.keyboard.down("Control")
    lab.page.mouse.wheel(0, -100)
    lab.page.keyboard.up("Control")
    window = read_shared_scene(lab.wait_until_idle()).window
    assert window[1] - window[0] < 3.5
    assert lab.to_screen(0, (-1, 1), window) == pytest.approx(
        lab.to_screen(0, (-1, 1), INPUT_WINDOW), abs=1.5
    )


def test_networks_of_one_and_of_many_outputs(open_lab):
    lab = open_lab(bl.Scene(bl.mlp([2, 8, 1])))
    assert "Its value at each input" in lab.root.locator(".view-main").inner_text()
    lab = open_lab(bl.Scene(bl.mlp([2, 8, 9], "tanh", norm="rms")))
    assert "9 outputs projected" in lab.root.locator(".view-main").inner_text()
    assert lab.click("Start again with one layer").get_by_role("radio", "ReLU").is_checked()


def test_markup_in_a_lesson_is_escaped(open_lab):
    markup = "<img src=x onerror=alert(1)>"
    link = r"$\href{javascript:alert(1)}{x} \includegraphics{x}$"
    text = (
        f"title = '{markup}'\n[[steps]]\ntitle = '{markup}'\nsay = '{markup} **{markup}** {link}'"
    )
    lab = open_lab(open_lesson("mine.toml", text.encode()).replace(title=markup))
    assert lab.get_by_role("region", "Lesson").text_content().count(markup) == 4
    assert lab.root.locator("img, [href], mglyph").count() == 0


def test_shared_link_hides_selected_controls(open_lab):
    lab = open_lab().click("Share").click("Modes", "checkbox")
    student_lab = open_lab(url=lab.get_value("Link"))
    assert student_lab.get_by_role("radio", "ReLU").count() == 0
    assert student_lab.get_by_role("textbox", "v x").is_visible()


def test_canvas_error_is_reported_and_drawing_is_retried(open_lab):
    lab = open_lab()
    for method in ("putImageData", "stroke"):
        lab.page.evaluate(
            """(method) => {
                const prototype = CanvasRenderingContext2D.prototype;
                const original = prototype[method];
                prototype[method] = () => null.fault;
                window.reportError = () => {};
                window.restoreMethod = () => void (prototype[method] = original);
            }""",
            method,
        )
        lab.get_by_role("radio", "GELU").dispatch_event("click")
        expect(lab.root.get_by_text("This picture failed")).to_be_visible()
        lab.page.evaluate("restoreMethod()")
        assert lab.click("Undo").get_by_role("radio", "ReLU").is_checked()
