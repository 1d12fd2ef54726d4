"""The lab's main test: what a student does in the first ten minutes."""

import json

import numpy as np
import pytest
from playwright.sync_api import expect

import bendlab as bl

pytestmark = pytest.mark.parametrize("host", ["server", "site"])

INPUT_WINDOW = (-2, 2, -2, 2)
OUTPUT_WINDOW = (-3.25, 3.25, -3.25, 3.25)


def get_black_fraction(picture):
    return (picture.max(axis=2) == 0).mean()


def get_matrix(lab):
    return [[float(lab.get_value(f"M row {i} column {j}")) for j in (1, 2)] for i in (1, 2)]


def test_modes_show_their_image_and_gradient(open_lab):
    lab = open_lab()
    lab.enter_text("v x", "-1").enter_text("v y", "-2/2")
    # Grid lines and labels cover a little of the three eighths.
    for mode, image, gradient, black_range in [
        ("Linear", -1.5, 1.5811, (0, 0.001)),
        ("ReLU", 0, 0, (0.29, 0.376)),
        ("GELU", -0.10043, 0.20193, (0, 0.001)),
        ("SwiGLU", 0.40341, 0.51257, (0, 0.001)),
    ]:
        lab.click(mode, "radio")
        assert lab.get_numbers("Image of v") == pytest.approx([image, image], rel=1e-3)
        assert lab.get_numbers("Gradient at v") == pytest.approx([gradient], rel=1e-3)
        assert black_range[0] <= get_black_fraction(lab.capture_pane()) < black_range[1]
        assert lab.get_by_role("slider", "β").is_enabled() == (mode == "SwiGLU")

    lab.get_by_role("slider", "β").fill("20")
    assert 0 < lab.wait_until_idle().get_numbers("Gradient at v")[0] < 1e-6
    assert lab.click("GELU", "radio").get_value("Gradient at v") == "0.2019"
    lab.click("ReLU", "radio").click("Residual", "checkbox")
    assert lab.get_value("Gradient at v") == "1.414"
    assert get_black_fraction(lab.capture_pane()) < 0.001


def test_edits_support_undo_reload_save_and_open(open_lab, tmp_path):
    lab = open_lab()
    before = lab.capture_pane(1)
    lab.drag(lab.get_center("î handle"), lab.to_screen(1, (2, -1), OUTPUT_WINDOW))
    assert get_matrix(lab) == [[2, 0.5], [-1, 1]]
    assert (lab.capture_pane(1) != before).any(axis=2).mean() > 0.02
    lab.enter_text("M row 1 column 2", "-0,5").enter_text("M row 2 column 2", "sqrt(2)")
    assert lab.get_center("ĵ handle") == pytest.approx(
        lab.to_screen(1, (-0.5, 2**0.5), OUTPUT_WINDOW), abs=1
    )
    lab.drag(lab.get_center("v handle"), lab.to_screen(0, (1, 1), INPUT_WINDOW))
    assert lab.get_value("Image of v") == "(1.5, 0.4142)"

    for _ in range(4):
        lab.page.keyboard.press("Control+z")
    assert get_matrix(lab.wait_until_idle()) == [[1, 0.5], [0.5, 1]]
    assert lab.get_by_role("button", "Undo").is_disabled()
    lab.click("Redo").click("GELU", "radio")

    lab.page.reload()
    assert get_matrix(lab.wait_until_idle()) == [[2, 0.5], [-1, 1]]
    assert lab.get_by_role("radio", "GELU").is_checked()
    lab.click("Menu")
    with lab.page.expect_download() as download:
        lab.click("Save the scene")
    download.value.save_as(tmp_path / "scene.json")
    saved = bl.load(tmp_path / "scene.json").network
    assert saved == bl.Network([bl.Layer([[2, 0.5], [-1, 1]], activation="gelu")])

    edited = json.loads((tmp_path / "scene.json").read_text()) | {"v": [0.25, 7]}
    (tmp_path / "scene.json").write_text(json.dumps(edited))
    lab.root.locator("input[accept*=json]").set_input_files(tmp_path / "scene.json")
    expect(lab.get_by_role("textbox", "v y")).to_have_value("7", timeout=30_000)


def test_tour_lesson_and_gradient_step(open_lab):
    lab = open_lab().click("Lessons")
    lab.root.get_by_role("button", name="The tour").click()
    card = lab.wait_until_idle().get_by_role("region", "Lesson")
    assert "Done" not in card.inner_text()
    lab.drag(lab.get_center("î handle"), lab.to_screen(1, (-1, 0.5), OUTPUT_WINDOW))
    assert "Done" in card.inner_text()
    lab.click("Next").click("It dims")
    assert "The answer: It goes black" in card.inner_text()
    assert get_black_fraction(lab.capture_pane()) > 0.25
    lab.click("Next")
    assert "37.5%" in card.inner_text()

    lab.click("Leave the lesson").click("Matrices & ANNs", "tab")
    assert lab.root.get_by_text("differences agree").count() == 6
    loss = lab.get_numbers("Loss")[0]
    lab.click("Take a gradient step")
    assert lab.get_numbers("Loss")[0] == pytest.approx(loss * 0.75**2, rel=2e-3)
    np.testing.assert_allclose(get_matrix(lab), [[0.8125, 0.4375], [0.6125, 1.0375]])


def test_popover_closes_when_tab_leaves_it(open_lab):
    lab = open_lab().click("More")
    checkbox = lab.get_by_role("checkbox", "Use it as a gate")
    lab.get_by_role("textbox", "Formula").press("Tab")
    expect(checkbox).to_be_focused()
    checkbox.press("Tab")
    expect(checkbox).to_be_hidden()
    expect(lab.get_by_role("checkbox", "Residual")).to_be_focused()
