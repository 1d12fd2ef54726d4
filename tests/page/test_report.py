"""A report in the real page, in a saved HTML file and in a notebook."""

import json
import subprocess
import sys

import msgspec
import numpy as np
import pytest
import torch
from driving import PHONE, LabDriver, run_server
from notebooks import LONG_TIMEOUT, NotebookDriver, run_jupyterlab
from playwright.sync_api import expect
from report_builders import create_measured_report
from torch import nn

import bendlab as bl


@pytest.fixture(scope="module")
def report():
    """Site 1 is healthy. In site 3, unit 2 is dead and unit 5 silent."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 8), nn.ReLU())
    model[2].weight.data[2] = 0
    model[2].bias.data[:] = torch.tensor([1, 1, -1, 1, 1, -99, 0, 0])
    return bl.inspect(model, torch.randn(500, 8))


def test_saved_report_opens_at_most_severe_site(report, tmp_path, open_lab):
    report.save(tmp_path / "report.json")
    with run_server(tmp_path / "report.json") as process:
        lab = open_lab(url=process.url)
        assert lab.root.get_by_text("1 unit is dead").first.is_visible()
        assert lab.get_by_role("radio", "Site 3").is_checked()
        assert (lab.get_value("2 silent"), lab.get_value("1 dead")) == ("[2, 5]", "[2]")
        assert lab.get_value("In the model") == "2"
        assert lab.find_accessibility_violations() == []

        units = lab.root.locator(".unit-grid canvas")
        cell_size = units.bounding_box()["width"] / 8
        units.hover(position={"x": 2.5 * cell_size, "y": cell_size / 2})
        assert (
            lab.wait_until_idle().root.locator(".tag").inner_text()
            == "Unit 2: silent, dead, vanished"
        )
        pixel = "(c) => [...c.getContext('2d').getImageData(c.width * 5.5 / 8, 9, 1, 1).data]"
        assert units.evaluate(pixel) == [0, 0, 0, 255]

        lab.get_by_role("radio", "Site 3").press("ArrowUp")
        assert lab.wait_until_idle().get_value("At this site") == "0"
        assert (
            lab.click("Plane", "tab")
            .click("Report", "tab")
            .get_by_role("radio", "Site 1")
            .is_checked()
        )
        lab.root.locator("summary", has_text="1 unit is dead").click()
        lab.root.get_by_role("button", name="Show that site").first.click()
        lab.wait_until_idle().page.reload()
        assert lab.wait_until_idle().get_value("At this site") == "2"


def get_row_names(root, table="Sites"):
    return root.get_by_role("table", name=table).locator("tbody th").all_inner_texts()


def test_long_report_sorts_across_pages_with_literal_names(tmp_path, open_lab):
    report = create_measured_report(*range(1, 451))
    sites = [
        msgspec.structs.replace(site, name=f"<b>{n}</b>") for n, site in enumerate(report.sites)
    ]
    msgspec.structs.replace(report, sites=sites, parameters=[]).save(tmp_path / "long.json")
    lab = open_lab(**PHONE, color_scheme="dark")
    lab.root.locator("input[type=file]").first.set_input_files(tmp_path / "long.json")
    lab.get_by_role("button", "Gradient").press("Enter")
    assert get_row_names(lab.wait_until_idle().root)[:2] == ["<b>449</b>", "<b>448</b>"]
    lab.click("Later").click("Later")
    assert get_row_names(lab.root) == [f"<b>{n}</b>" for n in range(49, -1, -1)]
    lab.root.get_by_role("rowheader", name="<b>7</b>").click()
    assert lab.wait_until_idle().get_value("Gradient norm") == "8"
    lab.click("Gradient")
    assert get_row_names(lab.root)[0] == "<b>0</b>"
    assert lab.root.locator("b").count() == 0
    assert lab.page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]


def test_html_file_works_offline_in_both_themes(browser, tmp_path):
    label = "</script><img src=x>"
    gradients = [10.0 ** (exponent - 12) for exponent in range(13)]
    report = create_measured_report(*gradients, label=label)
    report.save(tmp_path / "report.html")
    with browser.new_context(offline=True, permissions=["clipboard-read"]) as context:
        page = context.new_page()
        events = []
        for event in ("pageerror", "console", "request"):
            page.on(event, lambda item: events.append(item))
        page.goto((tmp_path / "report.html").as_uri())
        expect(page.locator(".model-label")).to_have_text(label)
        assert page.locator("img").count() == 0
        assert "Gradient vanishes" in page.locator(".fault-marker").first.inner_text()
        page.get_by_role("button", name="Copy").first.click()
        assert page.evaluate("navigator.clipboard.readText()") == report.findings[0].code

        chart = page.locator(".gradient_norms .report-plot-area")
        chart.click(position={"x": chart.bounding_box()["width"] - 2, "y": 40})
        expect(page.get_by_role("radio", name="Site layers.12.act")).to_be_checked()
        page.get_by_role("button", name="Ratio").click()
        assert get_row_names(page, "Parameters")[0] == "layers.12.fc.weight"

        for scheme, color in (("dark", "rgb(15, 17, 23)"), ("light", "rgb(247, 246, 242)")):
            page.emulate_media(color_scheme=scheme)
            expect(page.locator(".standalone")).to_have_css("background-color", color)
        assert [event.url for event in events] == [page.url]
        assert LabDriver(page).find_accessibility_violations() == []


def test_html_file_of_a_wide_deep_model_is_small(tmp_path):
    report = create_measured_report(*[1.0] * 300)
    activities = np.random.default_rng(0).random((300, 1024)).tolist()
    sites = [
        msgspec.structs.replace(site, units=1024, activity=activity)
        for site, activity in zip(report.sites, activities, strict=True)
    ]
    msgspec.structs.replace(report, sites=sites).save(tmp_path / "report.html")
    assert (tmp_path / "report.html").stat().st_size < 350_000


def test_each_notebook_output_shows_its_own_report(browser, report, tmp_path):
    report.save(tmp_path / "first.json")
    create_measured_report(1.0, label="second").save(tmp_path / "second.json")
    cells = [
        f"import bendlab as bl; bl.load({str(tmp_path / name)!r}).report"
        for name in ("first.json", "second.json")
    ]
    with run_jupyterlab(tmp_path) as jupyter, browser.new_context() as context:
        notebook = NotebookDriver(context.new_page(), jupyter, "report", cells)
        for index, model in enumerate(["Sequential", "Net"]):
            notebook.run_cell(index)
            expect(notebook.cells.nth(index).locator(".model h2")).to_have_text(
                model, **LONG_TIMEOUT
            )
        notebook.cells.first.get_by_role("button", name="Silent").click()
        assert get_row_names(notebook.cells.first) == ["3", "1"]


def test_saved_report_loads_without_pytorch(report, tmp_path):
    report.save(tmp_path / "report.json")
    script = "import sys, bendlab as bl; print(bl.load(sys.argv[1]).report, 'torch' in sys.modules)"
    command = [sys.executable, "-X", "utf8", "-c", script, tmp_path / "report.json"]
    assert subprocess.check_output(command, encoding="utf-8") == f"{report} False\n"


@pytest.mark.parametrize(
    "change", [{"silent": [8]}, {"dead": [0]}, {"activity": []}, {"asleep": []}, {"active": 2}]
)
def test_corrupt_report_is_rejected(report, tmp_path, change):
    fields = json.loads(report.to_json())
    fields["sites"][1] |= change
    (tmp_path / "report.json").write_text(json.dumps(fields))
    with pytest.raises(bl.InputError, match=r"report\.json: Expected"):
        bl.load(tmp_path / "report.json")
