"""The handles, the Reset button and the formula fields."""

import pytest
from playwright.sync_api import expect

from bendlab.lab.model.scene import create_default_scene
from bendlab.lab.views.editing import set_fields

OUTPUT_WINDOW = (-3.25, 3.25, -3.25, 3.25)
LINEAR_SCENE = set_fields(create_default_scene(), {"mode": "linear", "matrix": [[1, 3], [-2, 0]]})


def get_first_column(lab):
    return [float(lab.get_value(f"M row {row} column 1")) for row in (1, 2)]


def blur_field(lab):
    lab.root.locator(".sidebar h2").first.click()
    return lab.wait_until_idle()


def test_handles_follow_the_grid_and_the_pointer_while_scrubbed(open_lab):
    lab = open_lab(LINEAR_SCENE.replace(progress=0.5))
    for name, point in (("î handle", (1, -1)), ("ĵ handle", (1.5, 0.5))):
        assert lab.get_center(name) == pytest.approx(
            lab.to_screen(1, point, OUTPUT_WINDOW), abs=1.5
        )
    lab.drag(lab.get_center("î handle"), lab.to_screen(1, (2, 1), OUTPUT_WINDOW))
    assert lab.get_center("î handle") == pytest.approx(
        lab.to_screen(1, (2, 1), OUTPUT_WINDOW), abs=1.5
    )
    assert (get_first_column(lab), lab.get_value("Progress from the identity")) == ([3, 2], "0.5")
    lab.click("Bias", "checkbox").drag(
        lab.get_center("b handle"), lab.to_screen(1, (-1, 1), OUTPUT_WINDOW)
    )
    assert (lab.get_value("b x"), lab.get_value("b y")) == ("-2", "2")


def test_drag_at_the_identity_moves_the_scrubber_to_the_linear_map(open_lab):
    lab = open_lab(LINEAR_SCENE.replace(progress=0))
    lab.drag(lab.get_center("î handle"), lab.to_screen(1, (2, 1), OUTPUT_WINDOW))
    assert (get_first_column(lab), lab.get_value("Progress from the identity")) == ([2, 1], "1")


def test_reset_keeps_a_hidden_activation(open_lab):
    lab = open_lab(set_fields(LINEAR_SCENE, {"mode": "z^2", "hidden": ["modes"]})).click("Reset")
    assert get_first_column(lab) == [1, 0.5]
    assert lab.get_numbers("Image of v") == pytest.approx([1.75**2, 1.25**2], abs=1e-3)
    assert get_first_column(lab.click("Undo")) == [1, -2]


def test_formula_survives_a_mode_change_and_a_reload(open_lab):
    lab = open_lab().click("More")
    lab.get_by_role("textbox", "Formula").fill("4*z")
    assert blur_field(lab).get_value("Image of v") == "(7, 5)"
    expect(lab.get_by_role("textbox", "Formula")).to_have_count(0)
    lab.click("GELU", "radio").page.reload()
    assert lab.wait_until_idle().click("More").get_value("Formula") == "4*z"
    assert lab.click("Use").get_value("Image of v") == "(7, 5)"


def test_editing_a_formula_keeps_the_gate(open_lab):
    lab = (
        open_lab().click("More").enter_text("Formula", "z^2").click("Use it as a gate", "checkbox")
    )
    assert lab.enter_text("Formula", "4*z").get_by_role("checkbox", "Use it as a gate").is_checked()
    assert lab.get_value("Image of v") == "(3.5, 7.5)"


@pytest.mark.parametrize(
    ("changes", "label"),
    [
        ({}, "Formula"),
        ({"view": "depth", "stack.activations": ["abs(z)"]}, "Formula"),
        ({"view": "train"}, "Add a feature"),
    ],
)
def test_invalid_formula_and_its_error_survive_a_view_change(open_lab, changes, label):
    lab = open_lab(set_fields(create_default_scene(), changes))
    if not changes:
        lab.click("More")
    lab.get_by_role("textbox", label).fill("sin($")
    expect(blur_field(lab).root.locator(".field-error")).to_be_visible()
    lab.click("Matrices & ANNs", "tab")
    lab.click(changes.get("view", "plane").capitalize(), "tab")
    if not changes:
        lab.click("More")
    assert lab.get_value(label) == "sin($"
    expect(lab.root.locator(".field-error")).to_be_visible()


def test_stack_formula_survives_another_activation(open_lab):
    lab = open_lab(
        set_fields(create_default_scene(), {"view": "depth", "stack.activations": ["sin(z)"]})
    )
    for label in ("ReLU", "A formula…"):
        lab.get_by_role("combobox", "Activation").select_option(label=label)
        lab.wait_until_idle()
    assert lab.get_value("Formula") == "sin(z)"


def test_legend_reports_values_outside_the_color_scale(open_lab):
    lab = open_lab(LINEAR_SCENE)
    legend = lab.root.locator(".legend")
    expect(legend).not_to_contain_text("off scale")
    lab.enter_text("M row 1 column 1", "100")
    expect(legend).to_contain_text("off scale: > 10")
