"""Accessibility: screen readers, the keyboard, touch, and small or scaled screens."""

import pytest
from driving import DESKTOP, PHONE
from playwright.sync_api import expect

from bendlab.lab.lessons.loader import load_builtin_lessons
from bendlab.lab.lessons.runner import build_step_scene
from bendlab.lab.model.scene import create_default_scene
from bendlab.lab.views.editing import set_fields

OUTPUT_WINDOW = (-3.25, 3.25, -3.25, 3.25)
HANDLE_FIELDS = {
    "î handle": "M row 1 column 1",
    "ĵ handle": "M row 1 column 2",
    "b handle": "b x",
    "v handle": "v x",
}


@pytest.mark.parametrize(("device", "theme"), [(DESKTOP, "dark"), (PHONE, "light")])
def test_no_axe_violations_or_horizontal_overflow(open_lab, device, theme):
    lab = open_lab(color_scheme=theme, reduced_motion="reduce", **device)

    def assert_accessible():
        assert lab.find_accessibility_violations() == []
        assert lab.page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    assert_accessible()
    lab.click("SwiGLU", "radio").click("Bias", "checkbox").click("More").enter_text("Formula", "z+")
    assert_accessible()
    lab.click("Lessons")
    assert_accessible()
    lab.root.get_by_role("button", name="The residual").click()
    lab.wait_until_idle().click("1")
    assert_accessible()
    lab.click("Matrices & ANNs", "tab")
    assert_accessible()


def test_arrow_keys_move_handles_and_announce_changes(open_lab):
    lab = open_lab(set_fields(create_default_scene(), {"biased": True}))
    for handle, field in HANDLE_FIELDS.items():
        before = float(lab.get_value(field))
        for key in ("ArrowRight", "ArrowRight", "Shift+ArrowLeft"):
            lab.get_by_role("button", handle).press(key)
        assert float(lab.wait_until_idle().get_value(field)) == pytest.approx(before + 0.19)
    live_region = lab.root.locator(".notices [aria-live]")
    expect(live_region).to_contain_text(
        "columns (1.19, 0.5) and (0.69, 1). v at (1.69, 0.5) lands at"
    )


def drag_fingers(lab, *strokes):
    """Drag several fingers at once. Each stroke is a (start, end) pair of screen coordinates."""
    send = lab.page.context.new_cdp_session(lab.page).send
    for step in range(9):
        points = [
            {"id": i, "x": x + (u - x) * step / 8, "y": y + (w - y) * step / 8}
            for i, ((x, y), (u, w)) in enumerate(strokes)
        ]
        event_type = "touchMove" if step else "touchStart"
        send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": points})
    send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    lab.wait_until_idle()


def test_touch_drags_handles_and_pinch_zooms(open_lab):
    lab = open_lab(
        set_fields(create_default_scene(), {"biased": True, "matrix": [[2, 0], [0, 2]]}), **PHONE
    )
    for handle, field in HANDLE_FIELDS.items():
        lab.get_by_role("button", handle).scroll_into_view_if_needed()
        before = float(lab.get_value(field))
        x, y = lab.get_center(handle)
        drag_fingers(lab, ((x, y), (x - 40, y - 30)))
        assert float(lab.get_value(field)) < before - 0.3
    x, y = lab.to_screen(0, (0, 0), OUTPUT_WINDOW)
    before = lab.get_center("v handle")[0] - x
    drag_fingers(lab, ((x - 60, y), (x - 30, y)), ((x + 30, y), (x + 15, y)))
    assert lab.get_center("v handle")[0] - x == pytest.approx(before / 2, abs=6)


def test_scrolling_over_pane_scrolls_page(open_lab):
    lab = open_lab(**PHONE)
    x, y = lab.to_screen(0, (-2, -2), OUTPUT_WINDOW)
    drag_fingers(lab, ((x, y), (x, y - 120)))
    assert lab.page.evaluate("scrollY") > 50
    lab = open_lab(viewport=PHONE["viewport"])
    lab.page.mouse.move(x, y)
    lab.page.mouse.wheel(0, 200)
    expect(lab.root.locator(".view-main")).to_contain_text("scroll to zoom")
    lab.page.wait_for_function("(minimum) => scrollY > minimum", arg=50)


def test_drag_continues_outside_pane(open_lab):
    lab = open_lab()
    lab.drag(lab.get_center("î handle"), lab.to_screen(1, (-5, 1), OUTPUT_WINDOW))
    assert lab.get_value("M row 1 column 1") == "-5"


@pytest.mark.parametrize(("ratio", "scale"), [(2, 1), (1, 0.6)])
def test_canvas_and_pointer_follow_pixel_ratio_and_css_scale(open_lab, ratio, scale):
    lab = open_lab(device_scale_factor=ratio)
    lab.root.evaluate(f"(host) => host.style.transform = 'scale({scale})'")
    first_canvas = lab.root.locator(".plot-area canvas:not(.heatmap)").first
    lab.page.wait_for_function(
        """([canvas, ratio]) =>
            Math.abs(canvas.width - canvas.getBoundingClientRect().width * ratio) <= 1""",
        arg=[first_canvas.element_handle(), ratio],
    )
    lab.wait_until_idle()
    lab.drag(lab.get_center("î handle"), lab.to_screen(1, (2, -1), OUTPUT_WINDOW))
    assert (lab.get_value("M row 1 column 1"), lab.get_value("M row 2 column 1")) == ("2", "-1")
    for canvas in lab.root.locator(".plot-area canvas").all():
        on_screen = canvas.bounding_box()["width"] * ratio
        assert canvas.evaluate("(canvas) => canvas.width") == pytest.approx(on_screen, abs=1)


def test_lesson_task_and_pane_are_both_visible_on_phone(open_lab):
    lab = open_lab(build_step_scene(load_builtin_lessons()["10-tour"], 0), **PHONE)
    drag_fingers(lab, (lab.get_center("î handle"), lab.to_screen(1, (-1, 0), OUTPUT_WINDOW)))
    expect(lab.root.get_by_text("You flipped the plane")).to_be_in_viewport(ratio=1)
    expect(lab.root.locator(".plot-area").nth(1)).to_be_in_viewport(ratio=0.99)
    assert lab.find_accessibility_violations() == []
    lab.click("Next")
    expect(lab.get_by_role("heading", "One slope everywhere")).to_be_focused()
    lab.click("Leave the lesson")
    expect(lab.get_by_role("button", "Lessons")).to_be_focused()


def is_unobscured(element):
    """Return whether a tap on the center of `element` would hit it."""
    return element.evaluate(
        """(element) => {
            const { x, y, width, height } = element.getBoundingClientRect();
            const hit = element.getRootNode().elementFromPoint(x + width / 2, y + height / 2);
            return element.contains(hit);
        }"""
    )


@pytest.mark.parametrize(("width", "height"), [(360, 640), (1280, 720)])
def test_lesson_step_scrolls_to_named_control(open_lab, width, height):
    lesson = build_step_scene(load_builtin_lessons()["35-mean-shift"], 1)
    lab = open_lab(lesson, viewport={"width": width, "height": height}).click("Next")
    assert is_unobscured(lab.get_by_role("combobox", "Norm"))
    assert [is_unobscured(pane) for pane in lab.root.locator(".plot-area").all()] == [True, True]


def test_small_phone_shows_all_tabs_and_sticky_depth_panes(open_lab):
    lab = open_lab(viewport={"width": 360, "height": 640}).click("Lessons")
    lab.root.get_by_role("button", name="Inside a language model").click()
    lab.wait_until_idle().click("Leave the lesson").page.evaluate("scrollTo(0, 0)")
    expect(lab.get_by_role("tab", "Real block")).to_be_in_viewport(ratio=0.99)
    lab.click("Depth", "tab").get_by_role("slider", "Gain").focus()
    assert is_unobscured(lab.get_by_role("slider", "Gain"))
    assert is_unobscured(lab.root.locator(".plot-area").first)


def test_focus_moves_to_ancestor_of_removed_control(open_lab):
    fields = {"view": "train", "training": {"learning_rate": 0.2, "until": 30}}
    lab = open_lab(set_fields(create_default_scene(), fields))
    lab.get_by_role("button", "Revive all").press("Enter")
    lab.wait_until_idle()
    assert lab.root.locator(".timeline:focus-within").count() == 1
    lab.page.keyboard.press("Tab")
    assert lab.root.locator(".timeline :is(button, input):focus").count() == 1
    assert lab.root.locator(".timeline div[tabindex='-1']").count() == 0

    lab.get_by_role("button", "Undo").press("Enter")
    expect(lab.get_by_role("button", "Undo")).to_be_disabled()
    assert lab.wait_until_idle().root.locator("header:focus-within").count() == 1


def test_focus_stays_in_lab_when_undo_changes_view_or_step(open_lab):
    lab = open_lab().click("Lessons")
    lab.root.locator(".lesson-list button").first.press("Enter")
    lab.wait_until_idle().click("Next").click("Depth", "tab")
    for selector in (".sidebar input:enabled", ".lesson button", ".lesson button"):
        lab.root.locator(selector).last.press("Control+z")
        assert lab.wait_until_idle().root.locator(".app:focus-within").count() == 1
