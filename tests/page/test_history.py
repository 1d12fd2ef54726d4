"""A history in the real page."""

from driving import PHONE, run_server
from history_builders import HEALTHY, VANISHED, create_history, create_silent_report
from playwright.sync_api import expect

from bendlab.lab.model.scene import as_scene


def expect_report_step(lab, step):
    expect(lab.get_by_role("heading", f"Report at step {step}")).to_be_visible(timeout=60_000)


def test_page_follows_and_scrubs_a_growing_file(tmp_path, open_lab):
    history = create_history(path=tmp_path / "run.jsonl")
    with run_server(history.path) as process:
        lab = open_lab(url=process.url)
        expect(lab.root.get_by_text("no observations yet")).to_be_visible()
        for step, report in enumerate([HEALTHY, VANISHED, create_silent_report(4)]):
            history.append(100 * step, report)
        expect_report_step(lab, 200)
        assert (lab.get_value("Silent units"), lab.get_value("Loss")) == ("100%", "0.5")
        assert lab.find_accessibility_violations() == []

        lab.click("Step 100, fault: The gradient vanishes")
        expect_report_step(lab, 100)
        lab.get_by_role("slider", "Step").press("ArrowLeft")
        expect_report_step(lab, 0)
        history.append(300, HEALTHY)
        expect(lab.root.get_by_text("4 observations")).to_be_visible(timeout=60_000)
        expect_report_step(lab, 0)

        box = lab.root.locator(".step-plot").nth(1).bounding_box()
        y = box["y"] + 0.9 * box["height"]
        lab.drag((box["x"] + 0.9 * box["width"], y), (box["x"] + 0.4 * box["width"], y))
        expect_report_step(lab, 100)
        assert lab.get_by_role("radio", "Site layers.3.act").is_checked()

        lab.click("Follow latest").page.reload()
        history.append(400, HEALTHY)
        expect_report_step(lab, 400)

        restricted = open_lab(url=process.public_url)
        assert restricted.get_by_role("tab", "History").count() == 0


def test_tap_selects_a_step_on_a_phone(open_lab):
    scene = as_scene(create_history(HEALTHY, VANISHED, HEALTHY).freeze())
    lab = open_lab(scene, **PHONE)
    lab.root.locator(".step-plot").nth(1).tap()
    expect_report_step(lab, 100)
    assert lab.page.evaluate("document.documentElement.scrollWidth <= innerWidth")
