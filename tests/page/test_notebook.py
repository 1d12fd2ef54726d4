"""The widget, in real JupyterLab."""

import pytest
from driving import LabDriver
from notebooks import LONG_TIMEOUT, NotebookDriver, run_jupyterlab
from PIL import Image
from playwright.sync_api import expect

import bendlab as bl
from bendlab.lab.views.editing import set_field

SETUP_CELL = """
import time, bendlab as bl
net = bl.Network([bl.Layer([[1, 0.5], [0.5, 1]], activation="relu")])
first = bl.show(bl.Scene(net, output_window=(-3, 3, -3, 3)))
"""


@pytest.fixture(scope="module")
def jupyter(tmp_path_factory):
    with run_jupyterlab(tmp_path_factory.mktemp("jupyter")) as running:
        yield running


@pytest.fixture
def open_notebook(browser, jupyter, request):
    with browser.new_context(viewport={"width": 1400, "height": 1100}) as context:
        yield lambda *cells: NotebookDriver(context.new_page(), jupyter, request.node.name, cells)


def test_widgets_sync_with_python_and_isolate_styles_and_keys(open_notebook):
    notebook = open_notebook(
        SETUP_CELL,
        "print(first.scene.network.layers[0].weight.tolist(), first.scene.v)",
        "first.scene = first.scene.replace(v=(1, 1))",
        "bl.show(bl.Network([bl.Layer([[3, 0], [0, 3]])]))",
        "first",
    )
    page = notebook.page
    page.add_style_tag(content=".bendlab button, .header, canvas { display: none !important }")
    notebook.run_cell(0)
    first = notebook.get_lab(0)
    first.drag(first.get_center("î handle"), first.to_screen(1, (2, -1), (-3, 3, -3, 3)))
    assert notebook.run_cell(1) == "[[2.0, 0.5], [-1.0, 1.0]] (1.5, 0.5)"
    notebook.run_cell(2)
    expect(first.root.get_by_label("Image of v", exact=True)).to_have_text("(2.5, 0)")

    notebook.run_cell(3)
    second = notebook.get_lab(3).enter_text("v x", "2")
    assert page.locator(".bendlab").count() == 2
    assert (first.get_value("Image of v"), second.get_value("Image of v")) == (
        "(2.5, 0)",
        "(6, 1.5)",
    )

    # In a notebook, these keys add, delete, restore and change cells.
    second.get_by_role("button", "v handle").focus()
    for key in ("a", "d", "d", "m", "ArrowUp", "Control+z"):
        page.keyboard.press(key)
    assert notebook.cells.count() == page.locator(".jp-Notebook .jp-Cell").count() == 5
    assert second.wait_until_idle().get_value("Image of v") == "(6, 1.5)"
    notebook.cells.nth(1).locator(".jp-InputPrompt").click()
    page.keyboard.press("Control+z")
    assert second.wait_until_idle().get_value("Image of v") == "(6, 1.5)"

    notebook.run_cell(4)
    second_view = notebook.get_lab(4).enter_text("v y", "3")
    assert (
        second_view.get_value("Image of v")
        == first.wait_until_idle().get_value("Image of v")
        == "(3.5, 2)"
    )

    assert first.root.get_attribute("data-dark") is None
    notebook.execute_command("apputils:change-theme", theme="JupyterLab Dark")
    expect(first.root).to_have_attribute("data-dark", "", **LONG_TIMEOUT)


def test_running_loop_redraws_and_saved_notebook_stores_last_image(open_notebook):
    loop = """
from pathlib import Path
step = 0
while not Path("stop").exists():
    step += 1
    first.scene = first.scene.replace(v=(step, 0))
    time.sleep(0.002)
first.scene = first.scene.replace(v=(-1, 2))
"""
    notebook = open_notebook(SETUP_CELL + loop)
    notebook.start_cell(0)
    field = LabDriver(notebook.page, notebook.cells.locator(".bendlab")).get_by_role(
        "textbox", "v x"
    )
    expect(field).to_be_visible(**LONG_TIMEOUT)
    static_image = notebook.cells.get_by_alt_text("A still picture")
    initial_src = static_image.get_attribute("src")
    for _ in range(3):
        expect(field).not_to_have_value(field.input_value())
    (notebook.path.parent / "stop").touch()
    notebook.page.evaluate("running")
    lab = notebook.get_lab(0)
    assert lab.get_value("Image of v") == "(0, 1.5)"
    expect(static_image).to_be_hidden()
    expect(static_image).not_to_have_attribute("src", initial_src)

    src_after_loop = static_image.get_attribute("src")
    lab.click("GELU", "radio")
    expect(static_image).not_to_have_attribute("src", src_after_loop, **LONG_TIMEOUT)
    last = static_image.get_attribute("src")
    notebook.execute_command("docmanager:save")
    notebook.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    expect(lab.root.get_by_text("The kernel has stopped")).to_be_visible(**LONG_TIMEOUT)
    notebook.page.reload()
    expect(static_image).to_be_visible(**LONG_TIMEOUT)
    assert static_image.get_attribute("src") == last


def test_figure_is_displayed_once_and_widget_exports_png(open_notebook):
    notebook = open_notebook(SETUP_CELL, "bl.plot(net)")
    notebook.run_cell(0)
    lab = notebook.get_lab(0)
    lab.get_by_role("button", "Menu").click()
    with notebook.page.expect_download(**LONG_TIMEOUT) as download:
        lab.get_by_role("button", "Export a PNG picture").click()
    with Image.open(download.value.path()) as picture:
        assert picture.width == 3600
        assert picture.getpixel((400, 1600))[:3] == (0, 0, 0)  # Where both units are off.
    notebook.run_cell(1)
    expect(notebook.cells.nth(1).locator("img[src^='data:image/png']")).to_have_count(1)


def test_ctrl_s_saves_and_file_over_10_mib_round_trips(open_notebook, tmp_path):
    notebook = open_notebook(SETUP_CELL)
    notebook.run_cell(0)
    lab = notebook.get_lab(0)
    is_saved = "!jupyterapp.shell.currentWidget.context.model.dirty"
    for role, name in [("button", "v handle"), ("textbox", "v x")]:
        notebook.page.evaluate("jupyterapp.shell.currentWidget.context.model.dirty = true")
        lab.get_by_role(role, name).press("Control+s")
        notebook.page.wait_for_function(is_saved)
    assert "A still picture" in notebook.path.read_text()

    # The large network belongs to an inactive view, so the test does not wait for its frame.
    large = bl.Scene(bl.mlp([2, 1024, 1024, 32, 2]), view="depth", is_user_network=False)
    large = set_field(large, "view", "plane").replace(title="Large")
    bl.save(large, tmp_path / "large.json")
    assert (tmp_path / "large.json").stat().st_size > 10 * 2**20
    lab.root.locator("input[accept*=json]").set_input_files(tmp_path / "large.json")
    expect(lab.get_by_role("heading", "Large")).to_be_visible(**LONG_TIMEOUT)
    lab.wait_until_idle().get_by_role("button", "Menu").click()
    with notebook.page.expect_download(**LONG_TIMEOUT) as download:
        lab.get_by_role("button", "Save the scene").click()
    download.value.save_as(tmp_path / "saved.json")
    assert bl.load(tmp_path / "saved.json") == large
    assert lab.enter_text("v x", "2").get_value("Image of v") == "(2.25, 1.5)"
