"""Make the README's pictures in docs/pictures. The screenshot needs Playwright and Chromium."""

import shutil
import threading
from pathlib import Path

from matplotlib.figure import Figure
from playwright.sync_api import sync_playwright

import bendlab as bl
from bendlab.hosts.server import Server

OUTPUT_DIRECTORY = Path("docs/pictures")
M = [[1, 0.5], [0.5, 1]]
MODES = {
    "Linear": bl.Layer(M),
    "ReLU": bl.Layer(M, activation="relu"),
    "GELU": bl.Layer(M, activation="gelu"),
    "SwiGLU": bl.Layer(M, activation="silu", gate=[[0, 1], [1, 0]]),
}


def draw_four_modes(path: Path) -> None:
    figure = Figure(figsize=(12, 7.1), dpi=130, layout="constrained")
    for (name, layer), (top, bottom) in zip(MODES.items(), figure.subplots(2, 4).T, strict=True):
        scene = bl.Scene(bl.Network([layer]), output_window=(-3.25, 3.25, -3.25, 3.25))
        bl.plot(scene, "warp", ax=top, legend=False, markers=False)
        bl.plot(scene, "heatmap", ax=bottom, markers=False)
        top.set_title(name, size=15, weight="bold")
        bottom.set_title("")
    figure.savefig(path)


def capture_lab(path: Path) -> None:
    server = Server(port=0)
    threading.Thread(target=server.run, daemon=True).start()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1400, "height": 860}, device_scale_factor=1.25)
        page.goto(server.url)
        page.locator(".sidebar").wait_for()
        page.locator("#lab:not([data-busy])").wait_for()
        # The second animation frame starts only after the last update has been painted.
        page.evaluate(
            "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"
        )
        page.screenshot(path=path)


OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
draw_four_modes(OUTPUT_DIRECTORY / "four-modes.png")
capture_lab(OUTPUT_DIRECTORY / "lab.png")
print(f"Wrote four-modes.png and lab.png in {OUTPUT_DIRECTORY}")
