"""The scene persists across reloads, server restarts, other tabs and invalid links."""

from urllib.parse import urlsplit

import pytest
from driving import LabDriver, block_storage, run_server
from playwright.sync_api import expect

import bendlab as bl
from bendlab.lab.storage.scene_links import decode_link, encode_link


def test_server_restart_during_drag_preserves_edits(open_lab):
    with run_server() as first:
        lab = open_lab(url=first.url).click("GELU", "radio")
        lab.page.mouse.move(*lab.get_center("v handle"))
        lab.page.mouse.down()
        lab.page.mouse.move(*lab.to_screen(0, (0, 1), (-2, 2, -2, 2)))
    expect(lab.root.get_by_text("server has stopped")).to_be_visible()
    lab.page.mouse.move(*lab.to_screen(0, (-1, -1), (-2, 2, -2, 2)))
    lab.page.mouse.up()
    with run_server(port=urlsplit(first.url).port):
        expect(lab.root.get_by_label("Gradient at v")).to_have_text("0.2019", timeout=20_000)


def test_large_scene_persists_across_restart_and_reload(open_lab, tmp_path):
    net = bl.mlp([2, 100, 100, 2])
    bl.save(net, tmp_path / "large.json")
    with run_server(tmp_path / "large.json") as first:
        lab = open_lab(url=first.url).enter_text("v x", "-1")
        image = lab.get_value("Image of v")
        assert (
            "too large for a link"
            in lab.click("Share").get_by_role("dialog", "Share this scene").inner_text()
        )
    with run_server(port=urlsplit(first.url).port):
        for _ in range(2):
            lab.page.reload()
            assert lab.wait_until_idle().get_value("Image of v") == image
            lab.page.wait_for_url("**/*#kept=*")


@pytest.mark.parametrize("width", [2, 100], ids=["link", "storage"])
def test_back_button_restores_replaced_scene_after_reload(open_lab, width, tmp_path):
    def upload_scene(seed):
        net = bl.mlp([2, width, width, 2], "tanh", seed=seed)
        bl.save(bl.Scene(net, title=f"Mine {seed}"), tmp_path / f"{seed}.json")
        lab.root.locator("input[accept*=json]").set_input_files(tmp_path / f"{seed}.json")
        expect(lab.get_by_role("heading", f"Mine {seed}")).to_be_visible()
        return lab.enter_text("v x", seed).get_value("Image of v")

    lab = open_lab(viewport={"width": 900, "height": 600})
    images = [upload_scene(1), upload_scene(2)]
    lab.click("Lessons").root.locator(".lesson-list button").first.click()
    lab.click("Next").page.reload()
    expect(lab.wait_until_idle().get_by_role("region", "Lesson")).to_contain_text("2 of")
    for navigate, seed in [(lab.page.go_back, 2), (lab.page.go_back, 1), (lab.page.go_forward, 2)]:
        navigate()
        expect(lab.get_by_role("heading", f"Mine {seed}")).to_be_visible()
        assert lab.wait_until_idle().get_value("Image of v") == images[seed - 1]


def test_reload_with_outdated_address_preserves_last_edit(open_lab):
    lab = open_lab().enter_text("v x", 3)
    with lab.page.expect_event("load"):
        lab.page.evaluate(
            """() => void setTimeout(() => {
                history.replaceState(null, "", location.pathname);
                addEventListener("beforeunload", () => history.replaceState(null, "", "#later"));
                location.reload();
            })"""
        )
    assert lab.wait_until_idle().get_value("v x") == "3"


def test_tabs_store_separate_scenes(open_lab):
    first_tab = open_lab().enter_text("v x", 3)
    first_tab.wait_for_address(lambda scene: scene.v[0] == 3)
    second_tab = LabDriver(first_tab.page.context.new_page())
    second_tab.page.goto(first_tab.page.url)
    assert second_tab.wait_until_idle().get_value("v x") == "3"
    second_tab.enter_text("v x", 4)
    first_tab.enter_text("v y", 5).page.reload()
    second_tab.page.reload()
    assert [
        (lab.wait_until_idle().get_value("v x"), lab.get_value("v y"))
        for lab in (first_tab, second_tab)
    ] == [
        ("3", "5"),
        ("4", "0.5"),
    ]


def test_invalid_link_or_file_shows_error_and_preserves_scene(open_lab, server):
    lab = open_lab(url=f"{server.url}#scene=eJwr")
    expect(lab.root.locator(".error-notice")).to_contain_text("cut short")
    lab.enter_text("v x", 3).page.wait_for_url(lambda url: not url.endswith("#scene=eJwr"))
    lab.page.evaluate("location.hash = 'scene=nonsense'")
    expect(lab.root.locator(".error-notice")).to_contain_text("damaged")
    upload = {"name": "notes.json", "mimeType": "application/json", "buffer": b"{}"}
    lab.root.locator("input[accept*=json]").set_input_files(upload)
    expect(lab.root.locator(".error-notice")).to_contain_text("notes.json is not a Bendlab scene")
    lab.page.reload()
    assert lab.wait_until_idle().get_value("v x") == "3"


def test_address_updates_respect_safari_rate_limit(open_lab):
    lab = open_lab()
    lab.page.evaluate(
        """() => {
            const original = history.replaceState.bind(history);
            window.times = [];
            history.replaceState = (...args) => (times.push(performance.now()), original(...args));
        }"""
    )
    for _ in range(5):
        write_count = lab.page.evaluate("times.length")
        lab.get_by_role("button", "î handle").press("ArrowUp")
        lab.page.wait_for_function("(count) => times.length > count", arg=write_count)
    times = lab.page.evaluate("times")
    assert len(times) >= 2
    assert (times[-1] - times[0]) / (len(times) - 1) > 30_000 / 100


def test_edit_that_closes_session_twice_is_dropped(open_lab):
    lab = open_lab().enter_text("v x", 3)
    lab.page.evaluate(
        """() => {
            const send = WebSocket.prototype.send;
            WebSocket.prototype.send = function (message) {
                new TextDecoder().decode(message).includes("swiglu")
                    ? this.close()
                    : send.call(this, message);
            };
        }"""
    )
    lab.get_by_role("radio", "SwiGLU").click()
    expect(lab.root.locator(".error-notice")).to_contain_text("left out", timeout=20_000)
    assert lab.enter_text("v y", 0).get_numbers("Image of v") == [3, 1.5]


def test_render_error_can_be_undone(open_lab):
    lab = open_lab().enter_text("v x", 3)
    lab.page.evaluate(
        """() => {
            window.reportError = () => {};
            const original = Number.prototype.toPrecision;
            Number.prototype.toPrecision = function (digits) {
                return this == 231.25 ? null.fault : original.call(this, digits);
            };
        }"""
    )
    lab.get_by_role("textbox", "M row 1 column 1").fill("77")
    lab.page.keyboard.press("Enter")
    expect(lab.root.get_by_text("This picture failed")).to_be_visible()
    lab.click("Undo")
    expect(lab.root.get_by_label("Image of v")).to_have_text("(3.25, 2)")


@pytest.fixture
def private_file(tmp_path):
    bl.save(bl.Scene(bl.mlp([2, 2]), title="Private title"), tmp_path / "private.json")
    return tmp_path / "private.json"


def test_token_is_removed_from_address_and_not_shared(open_lab, private_file):
    with run_server(private_file) as process:
        token = process.url.partition("token=")[2]
        owner = open_lab(url=process.url).enter_text("v x", 3)
        owner.page.reload()
        assert (
            "Private title"
            in owner.wait_until_idle().click("Lessons").root.locator("dialog").inner_text()
        )
        link = owner.click("Close").click("Share").get_value("Link")
        assert token not in link + owner.page.url
        assert owner.page.context.cookies() == []

        student = open_lab(url=link)
        assert student.get_value("v x") == "3"
        assert student.root.locator(".error-notice").count() == 0
        assert "For this class" not in student.click("Lessons").root.locator("dialog").inner_text()

        visitor = open_lab(url=process.public_url)
        expect(visitor.root.locator(".error-notice")).to_contain_text("token")
        assert visitor.root.get_by_text("Private title").count() == 0


def test_open_tab_preserves_scene_and_adopts_new_token(open_lab, private_file):
    with run_server(private_file) as first:
        lab = open_lab(url=first.url).enter_text("v x", 3)
    with run_server(private_file, port=urlsplit(first.url).port) as second:
        assert second.url != first.url
        expect(lab.root.locator(".error-notice")).to_contain_text("token", timeout=20_000)
        other_tab = LabDriver(lab.page.context.new_page())
        for url in (
            second.url,
            first.url,
        ):  # An expired token must not replace the current first_tab.
            other_tab.page.goto(url)
            expect(
                other_tab.wait_until_idle().get_by_role("heading", "Private title")
            ).to_be_visible()
        other_tab.page.close()
        expect(lab.root.locator(".error-notice")).to_have_count(0)
        assert lab.wait_until_idle().get_value("v x") == "3"
        expect(lab.click("Lessons").root.get_by_text("For this class")).to_be_visible()


def upload_large_scene(lab, directory):
    bl.save(bl.Scene(bl.mlp([2, 100, 100, 2]), title="Large"), directory / "large.json")
    lab.root.locator("input[accept*=json]").set_input_files(directory / "large.json")
    expect(lab.get_by_role("heading", "Large")).to_be_visible()


def test_bookmarked_storage_address_survives_reloads(open_lab, tmp_path):
    lab = open_lab(viewport={"width": 900, "height": 600})
    upload_large_scene(lab, tmp_path)
    lab.page.wait_for_url("**/*#kept=*")
    bookmark = lab.page.url
    for x in (3, 4):
        lab.page.reload()
        lab.wait_until_idle().enter_text("v x", x)
    other_tab = LabDriver(lab.page.context.new_page())
    other_tab.page.goto(bookmark)
    expect(other_tab.wait_until_idle().get_by_role("heading", "Large")).to_be_visible()
    assert lab.page.url == bookmark


def test_blocked_storage_opens_links_and_reports_failed_saves(open_lab, server, tmp_path):
    lab = open_lab(viewport={"width": 900, "height": 600})
    block_storage(lab.page)
    lab.page.goto(f"{server.url}#{encode_link(bl.Scene(bl.mlp([2, 2]), v=(3, 1)))}")
    assert lab.wait_until_idle().get_value("v x") == "3"
    lab.enter_text("v x", 4).page.wait_for_url(lambda url: decode_link(url).v == (4, 1))
    lab.page.reload()
    assert lab.wait_until_idle().get_value("v x") == "4"
    upload_large_scene(lab, tmp_path)
    expect(lab.root.locator(".error-notice")).to_contain_text("a reload would lose it")
    lab.page.evaluate("location.hash = 'kept=1-a'")
    expect(lab.root.locator(".error-notice")).to_contain_text("this browser does not have it")
