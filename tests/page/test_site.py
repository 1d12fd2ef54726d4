"""A teacher's published site, on a plain static host and under a sub-path."""

import time
from types import SimpleNamespace

import openpyxl
import pytest
from driving import DESKTOP, LabDriver, block_storage, serve_directory
from playwright.sync_api import expect

import bendlab as bl
from bendlab.cli.publish import publish
from bendlab.lab.storage.scene_links import decode_link, encode_link

FOLD = bl.Scene(bl.Network([bl.Layer([[2, 0], [0, -1]], activation="relu")]), title="A fold")
SHEAR = bl.Scene(bl.Network([bl.Layer([[1, 3], [0, 1]])]), title="A shear")
LESSON = 'title = "Week 2"\n[[steps]]\nsay = "The gradient is {gradient}."\n'


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    root = tmp_path_factory.mktemp("course")
    bl.save(FOLD, root / "fold.json")
    bl.save(SHEAR, root / "shear.json")
    (root / "week 2.toml").write_text(LESSON)
    bl.save(bl.mlp([2, 100, 100, 2]), root / "large.json")
    names = ("fold.json", "shear.json", "week 2.toml", "large.json")
    publish(root / "a b" / "lab", *(root / name for name in names))
    with serve_directory(root) as url:
        yield SimpleNamespace(root=root, home=url, url=f"{url}a%20b/lab/")


@pytest.fixture
def page(browser):
    with browser.new_context(**DESKTOP) as context:
        yield context.new_page()


def block_engine(page):
    """Hold the requests for the engine. Return a function that waits for the next one's route."""
    routes = []
    page.context.route("**/pyodide-wasm-*", lambda route: routes.append(route))

    def wait_for_route():
        deadline = time.monotonic() + 20
        while not routes:
            assert time.monotonic() < deadline, "The page did not request its engine."
            # Playwright runs route handlers only while a call is in progress.
            page.wait_for_function("new Promise(requestAnimationFrame)")
        return routes.pop()

    return wait_for_route


def test_prerendered_frame_is_shown_only_for_matching_address(course, page):
    wait_for_route = block_engine(page)
    lab = LabDriver(page)
    for url_suffix, image in [
        ("", "(3, 0)"),
        ("shear.html", "(3, 0.5)"),
        (f"#{encode_link(SHEAR)}", "(3, 0.5)"),
        (f"shear.html#{encode_link(SHEAR.replace(v=(1, 1)))}", None),
        ("#scene=damaged", None),
    ]:
        page.goto(course.url + url_suffix)
        route = wait_for_route()
        assert "Starting" in lab.root.get_by_role("status").last.inner_text()
        if image:
            assert lab.get_value("Image of v") == image
            assert lab.capture_pane().std() > 10
        else:
            assert lab.root.locator("canvas").count() == 0
        route.abort()
        expect(lab.root.get_by_text("could not start")).to_be_visible()

    page.goto(course.url + "fold.html")
    wait_for_route().abort()
    page.evaluate(f"location.hash = '{encode_link(SHEAR)}'")
    wait_for_route().abort()
    assert lab.get_value("Image of v") == "(3, 0.5)"


def test_site_works_without_requests_to_other_hosts(course, page, open_lab):
    requested_urls = []
    wait_for_route = block_engine(page)
    lab = LabDriver(page)
    page.context.on("request", lambda request: requested_urls.append(request.url))
    page.goto(course.url + "shear.html")
    route = wait_for_route()
    # An edit made while the engine starts is kept, and the old picture fades until it is answered.
    lab.get_by_role("textbox", "v y").fill("2")
    lab.get_by_role("textbox", "v y").press("Enter")
    expect(lab.root).to_have_attribute("data-behind", "")
    route.continue_()
    assert lab.wait_until_idle().get_value("Image of v") == "(7.5, 2)"
    assert lab.root.get_attribute("data-behind") is None

    link = lab.click("Share").get_value("Link")
    assert link.startswith(course.url + "shear.html#")
    assert open_lab(decode_link(link)).get_value("Image of v") == "(7.5, 2)"
    assert not lab.find_accessibility_violations()

    lab.click("Close").click("Lessons")
    lab.root.get_by_role("button", name="Week 2").click()
    assert (
        "The gradient is 1.58" in lab.wait_until_idle().get_by_role("region", "Lesson").inner_text()
    )
    assert all(url.removeprefix("blob:").startswith(course.home) for url in requested_urls)
    assert any("packages" in url for url in requested_urls)


def test_embed_code_applies_hidden_controls(course, open_lab):
    lab = open_lab(SHEAR.replace(v=(0, 1), title='"><b>'), url=course.url).click("Share")
    lab.click("Modes", "checkbox").click("Lessons", "checkbox")
    (course.root / "course.html").write_text(lab.get_value("Embed code"))
    block_storage(lab.page)
    lab.page.goto(course.home + "course.html")
    assert lab.page.locator("iframe").get_attribute("title") == '"><b>'
    embedded_lab = LabDriver(
        lab.page, lab.page.frame_locator("iframe").locator("#lab")
    ).wait_until_idle()
    assert embedded_lab.get_value("Image of v") == "(3, 1)"
    for role, name in [("radio", "ReLU"), ("button", "Lessons"), ("button", "Share")]:
        assert embedded_lab.get_by_role(role, name).count() == 0
    tab_url = (
        embedded_lab.enter_text("v x", "5")
        .get_by_role("link", "Open in a tab")
        .get_attribute("href")
    )
    assert tab_url.startswith(course.url + "#")
    assert decode_link(tab_url).v == (5, 1)


def test_large_published_scene_address_opens_in_other_browser(course, open_lab):
    small_screen = {"viewport": {"width": 880, "height": 560}, "device_scale_factor": 0.25}
    address = course.url + "large.html"
    lab = open_lab(url=address, **small_screen)
    image = lab.enter_text("v x", "-1").get_value("Image of v")
    lab.page.wait_for_url(f"{address}#published=*")
    link = lab.click("Share").get_value("Link")
    assert link == lab.page.url
    lab.click("Close").click("Undo").page.wait_for_url(address)
    other_browser = open_lab(url=link, **small_screen)
    assert other_browser.get_value("Image of v") == image
    assert other_browser.root.locator(".error-notice").count() == 0


def test_views_match_between_pyodide_and_server(site, open_lab, tmp_path):
    workbook = openpyxl.Workbook()
    for row in [("x", "breite", "class"), *((n, n % 5, "ab"[n % 2]) for n in range(40))]:
        workbook.active.append(row)
    workbook.save(tmp_path / "own.xlsx")

    def collect_outputs(lab):
        lab.click("Depth", "tab")
        yield lab.root.locator(".view-main").inner_text()
        lab.click("Train", "tab").click("One epoch").click("One epoch")
        yield lab.get_value("Epoch"), lab.get_value("Training loss")
        table = "x;höhe;class\n" + "".join(f"{n},5;{n % 7};{'éa'[n % 2]}\n" for n in range(40))
        file = {"name": "own.csv", "mimeType": "text/csv", "buffer": table.encode("cp1252")}
        lab.root.locator("input[accept*=csv]").first.set_input_files(file)
        expect(lab.root.get_by_text("höhe").first).to_be_attached(timeout=60_000)
        yield lab.wait_until_idle().click("One epoch").get_value("Training loss")
        lab.root.locator("input[accept*=csv]").first.set_input_files(tmp_path / "own.xlsx")
        expect(lab.root.get_by_text("breite").first).to_be_attached(timeout=60_000)
        yield lab.wait_until_idle().click("One epoch").get_value("Training loss")
        lab.click("Lessons").root.locator(
            "section:has(h3:text('Real models')) button"
        ).first.click()
        yield lab.wait_until_idle().get_by_role("region", "Lesson").inner_text()

    small_screen = {"viewport": {"width": 880, "height": 560}, "device_scale_factor": 0.25}
    actual = list(collect_outputs(open_lab(url=site.url, **small_screen)))
    assert actual == list(collect_outputs(open_lab(**small_screen)))


def test_file_url_shows_hosting_instructions(course, page):
    page.goto((course.root / "a b" / "lab" / "index.html").as_uri())
    expect(page.get_by_text("put its directory on a web host")).to_have_css("opacity", "1")
