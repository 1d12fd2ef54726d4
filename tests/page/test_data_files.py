import pytest
from playwright.sync_api import expect
from tables import create_penguins_csv, create_workbook

import bendlab as bl
from bendlab.engine.data import Dataset
from bendlab.lab.storage.scene_links import encode_link


def open_file(lab, name, content):
    file = {"name": name, "mimeType": "application/octet-stream", "buffer": content}
    lab.root.locator(".sidebar input[type=file]").set_input_files(file)


def test_file_survives_painting_on_a_builtin_set_and_a_reload(open_lab):
    lab = open_lab().click("Train", "tab")
    open_file(lab, "penguins.csv", create_penguins_csv())
    note = lab.root.get_by_text("Skipped 2 rows with a missing value: 5, 273.")
    expect(note).to_be_visible()
    lab.click("Moons").click("Paint")
    lab.page.mouse.click(*lab.to_screen(0, (4, 4), (-6, 6, -6, 6)))
    expect(lab.get_by_role("button", "Painted (501)")).to_have_attribute("aria-pressed", "true")
    lab.wait_until_idle().page.reload()
    lab.wait_until_idle().click("species (342)")
    expect(lab.root.locator(".legend").first).to_contain_text("Chinstrap")
    expect(note).to_be_visible()
    assert lab.find_accessibility_violations() == []


@pytest.mark.parametrize("host", ["server", pytest.param("site", marks=pytest.mark.slow)])
def test_workbook_opens_and_its_ambiguity_is_resolved_in_the_panel(open_lab):
    lab = open_lab().click("Train", "tab")
    birds = [["wing", "tail", "kind"], [7, 4, "finch"], [5, 3, "wren"]]
    sales = [["shop", "a", "b", "t"], ["p", 3, 5, 20], ["q", 4, 2, 31], ["Summe", 7, 7, 51]]
    open_file(lab, "f.xlsx", create_workbook(Birds=birds, Sales=sales))
    expect(lab.root.locator(".legend").first).to_contain_text("wren", timeout=30_000)
    lab.get_by_role("combobox", "Worksheet").select_option(label="Sales")
    expect(lab.root.get_by_role("alert")).to_contain_text("set “Totals” to “Skip”")
    lab.get_by_role("combobox", "Totals").select_option(label="Skip")
    expect(lab.root.locator(".pane-header").first).to_contain_text("b (up)")
    assert lab.wait_until_idle().find_accessibility_violations() == []


def test_opened_file_does_not_leak_into_another_scene(open_lab):
    lab = open_lab().click("Train", "tab")
    open_file(lab, "penguins.csv", create_penguins_csv())
    expect(lab.get_by_role("combobox", "Column for x")).to_be_visible()
    data = Dataset([[1, 2], [3, 4], [5, 1]], ["oak", "elm", "oak"])
    scene = bl.Scene(bl.mlp([2, 3, 1]), view="train", data=data)
    # Changing only the fragment keeps the page and its session.
    lab.wait_until_idle().page.evaluate("(link) => location.hash = link", encode_link(scene))
    expect(lab.root.locator(".class-list")).to_contain_text("oak")
    expect(lab.wait_until_idle().get_by_role("combobox", "Column for x")).to_have_count(0)
    expect(lab.root.locator(".sidebar")).not_to_contain_text("penguins")
    expect(lab.root.locator(".sidebar")).not_to_contain_text("species")
