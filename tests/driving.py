"""Start the real server, and drive the real page in Chromium. Benchmarks use this too."""

import io
import shutil
import subprocess
import sys
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from axe_playwright_python.sync_playwright import Axe
from PIL import Image
from playwright.sync_api import sync_playwright

from bendlab.lab.storage.scene_links import decode_link

OFFLINE_CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
]
DESKTOP = {"viewport": {"width": 1440, "height": 900}}
PHONE = {"viewport": {"width": 390, "height": 844}, "has_touch": True, "device_scale_factor": 2}


@contextmanager
def launch_chromium():
    """Yield a browser: the Chromium on PATH, or else the one that Playwright installed."""
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=OFFLINE_CHROMIUM_FLAGS)
        yield browser
        browser.close()


@contextmanager
def run_server(*arguments, port=0, command=(sys.executable, "-m", "bendlab"), **options):
    """Run the `bendlab` command until the context exits.

    Args:
        *arguments: Its command-line arguments.
        port: The port to listen on, or 0 for a free one.
        command: The program to run.
        **options: Keyword arguments for `subprocess.Popen`.

    Yields:
        The process, with the printed address as `url` and, without its token, `public_url`.
    """
    command_line = [*command, *map(str, arguments), "--no-browser", "--port", str(port)]
    with subprocess.Popen(command_line, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            process.url = process.stdout.readline().split()[-1]
            process.public_url = process.url.partition("?")[0]
            yield process
        finally:
            process.kill()


class _StaticHandler(SimpleHTTPRequestHandler):
    """A minimal static host: no compression, and only two media types."""

    def guess_type(self, path):
        media_types = {"html": "text/html", "js": "text/javascript"}
        return media_types.get(path.rpartition(".")[2], "application/octet-stream")

    def log_message(self, *arguments):
        pass


@contextmanager
def serve_directory(directory):
    """Serve `directory` as a static site, and yield its URL."""
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(_StaticHandler, directory=directory)
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def block_storage(page):
    """Make storage throw in every later document of `page`, as when site data is blocked."""
    page.add_init_script(
        """for (const name of ["localStorage", "sessionStorage", "indexedDB"]) {
            Object.defineProperty(window, name, {
                get() { throw new DOMException("Access is denied.", "SecurityError"); },
            });
        }"""
    )


class LabDriver:
    """Drives one lab by its accessible names. Actions wait until it is idle, and return `self`.

    Attributes:
        page: The Playwright page.
        root: The locator of the lab's host element.
    """

    def __init__(self, page, root="#lab"):
        self.page = page
        self.root = page.locator(root) if isinstance(root, str) else root

    def wait_until_idle(self, timeout=120_000):
        """Wait until Python has nothing left to send, and the last of it is painted."""
        self.root.evaluate(
            """async (host, timeout) => {
                const deadline = performance.now() + timeout;
                for (let idleFrames = 0; idleFrames < 3;) {
                    if (performance.now() > deadline) throw new Error("The lab is still busy.");
                    await new Promise(requestAnimationFrame);
                    const ready = host.shadowRoot?.querySelector(".sidebar, [role=alert] p");
                    idleFrames = ready && !host.hasAttribute("data-busy") ? idleFrames + 1 : 0;
                }
            }""",
            timeout,
            timeout=timeout,
        )
        return self

    def wait_for_address(self, predicate):
        """Wait until the address holds a scene for which `predicate(scene)` is true."""
        self.page.wait_for_url(lambda url: "#scene=" in url and predicate(decode_link(url)))
        return self

    def get_by_role(self, role, name):
        """Return the locator with this ARIA `role` and exact accessible `name`."""
        return self.root.get_by_role(role, name=name, exact=True)

    def click(self, name, role="button"):
        """Click the control called `name`."""
        self.get_by_role(role, name).click()
        return self.wait_until_idle()

    def enter_text(self, name, text):
        """Replace the text of the field called `name`, and press Enter."""
        self.get_by_role("textbox", name).fill(str(text))
        self.get_by_role("textbox", name).press("Enter")
        return self.wait_until_idle()

    def get_value(self, name):
        """Return the text of the readout or field called `name`."""
        element = self.root.get_by_label(name, exact=True)
        element = element.and_(self.root.locator(":not([type=radio])"))
        return element.evaluate("(element) => element.value")

    def get_numbers(self, name):
        """Return the numbers in the readout or field called `name`."""
        return [float(word.strip("(),")) for word in self.get_value(name).split()]

    def to_screen(self, pane, point, window):
        """Convert `point` to screen coordinates, in the pane at index `pane` showing `window`."""
        box = self.root.locator(".plot-area").nth(pane).bounding_box()
        left, right, bottom, top = window
        return (
            box["x"] + box["width"] * (point[0] - left) / (right - left),
            box["y"] + box["height"] * (top - point[1]) / (top - bottom),
        )

    def get_center(self, name):
        """Return the screen coordinates of the center of the button called `name`."""
        box = self.get_by_role("button", name).bounding_box()
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    def drag(self, start, end):
        """Drag the mouse between two screen coordinates."""
        self.page.mouse.move(*start)
        self.page.mouse.down()
        self.page.mouse.move(*end, steps=6)
        self.page.mouse.up()
        return self.wait_until_idle()

    def capture_pane(self, pane=0):
        """Return the RGB pixels of the pane at index `pane`, of shape (rows, columns, 3)."""
        screenshot = self.root.locator(".plot-area").nth(pane).screenshot()
        return np.asarray(Image.open(io.BytesIO(screenshot)).convert("RGB"))

    def find_accessibility_violations(self):
        """Return the rule ID and the offending HTML of each axe-core violation."""
        violations = Axe().run(self.page).response["violations"]
        return [(item["id"], [node["html"][:120] for node in item["nodes"]]) for item in violations]
