"""The published site compared with the local server: size, startup, dragging and training."""

import gzip
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from driving import DESKTOP, LabDriver, launch_chromium, run_server, serve_directory
from measurement import print_header, print_row

from bendlab.hosts.site.builder import build_site_files
from bendlab.hosts.site.output_directory import write_site
from bendlab.lab.model.scene import create_default_scene
from bendlab.lab.storage.scene_links import encode_link
from bendlab.lab.views.editing import set_fields

MODES = ["Linear", "ReLU", "GELU", "SwiGLU"]
# Each case is the hidden widths, the activation, and the target: the epochs per second that
# TensorFlow Playground reached in a trial.
TRAINING_CASES = [("4, 2", "tanh", "59"), ("8, 8, 8, 8, 8, 8", "relu", "14")]

# Records the time and the resolution of each paint in the first pane.
INSTRUMENTATION_SCRIPT = """
const { putImageData } = CanvasRenderingContext2D.prototype;
window.paints = [];
CanvasRenderingContext2D.prototype.putImageData = function (image, ...args) {
    if (this.canvas === this.canvas.getRootNode().querySelector?.("canvas.heatmap")) {
        paints.push({ time: performance.now(), resolution: image.width });
    }
    putImageData.call(this, image, ...args);
};"""

# Runs for two seconds, and moves the element along a circle if `isDragging`. Returns the paints
# per second and the 10th percentile of their resolution.
PAINT_RATE_SCRIPT = """async (element, isDragging) => {
    const { x, y } = element.getBoundingClientRect();
    const startTime = performance.now();
    paints.length = 0;
    for (let angle = 0; performance.now() - startTime < 2000; angle += 0.2) {
        await new Promise(requestAnimationFrame);
        const position = { clientX: x + 50 * Math.sin(angle), clientY: y + 50 * Math.cos(angle) };
        if (isDragging) element.dispatchEvent(new PointerEvent("pointermove", position));
    }
    const resolutions = paints.map((paint) => paint.resolution).sort((a, b) => a - b);
    const seconds = (performance.now() - startTime) / 1000;
    return [resolutions.length / seconds, resolutions[Math.floor(resolutions.length / 10)]];
}"""

READ_EPOCH_SCRIPT = "(output) => [Number(output.value), performance.now() / 1000]"


class Measurement(NamedTuple):
    """One host's result for a table row: `value` is used for the ratio, and `text` is printed."""

    label: str
    value: float
    text: str
    target: str


def measure_drag(page, lab, mode):
    """Select `mode`, and measure the paint rate while a handle is dragged."""
    lab.click(mode, "radio")
    page.mouse.move(*lab.get_center("î handle"))
    page.mouse.down()
    paint_rate, resolution = lab.get_by_role("button", "î handle").evaluate(PAINT_RATE_SCRIPT, True)
    page.mouse.up()
    return Measurement(
        label=f"Pictures a second, dragging {mode}",
        value=paint_rate,
        text=f"{paint_rate:.0f} at {resolution}²",
        target="30 at 128²",
    )


def measure_training(page, lab, url, case):
    """Open one of `TRAINING_CASES` at `url`, and measure its epochs per second."""
    widths, activation, target = case
    fields = {
        "view": "train",
        "source": {"kind": "circle", "count": 500, "test_share": 0.5},
        "model": {"activations": [activation]},
        "widths": widths,
        "training": {"optimizer": "sgd", "learning_rate": 0.03, "batch_size": 10, "speed": 0},
    }
    page.goto(f"{url}#{encode_link(set_fields(create_default_scene(), fields))}")
    lab.wait_until_idle().get_by_role("button", "Play").click()
    epoch_output = lab.root.get_by_label("Epoch", exact=True)
    page.wait_for_timeout(500)  # Warm-up, which is not timed.
    start_epoch, start_time = epoch_output.evaluate(READ_EPOCH_SCRIPT)
    paint_rate, resolution = epoch_output.evaluate(PAINT_RATE_SCRIPT, False)
    end_epoch, end_time = epoch_output.evaluate(READ_EPOCH_SCRIPT)
    lab.click("Pause")
    epoch_rate = (end_epoch - start_epoch) / (end_time - start_time)
    return Measurement(
        label=f"Epochs a second, widths {widths}, {activation}",
        value=epoch_rate,
        text=f"{epoch_rate:.0f} ({paint_rate:.0f} pictures at {resolution}²)",
        target=target,
    )


def measure_host(browser, url):
    """Return a `Measurement` for each table row, from the lab at `url`."""
    with browser.new_context(**DESKTOP) as context:
        page = context.new_page()
        page.add_init_script(INSTRUMENTATION_SCRIPT)
        page.goto(url)
        lab = LabDriver(page).wait_until_idle()
        paint_time, ready_time = page.evaluate("[paints[0].time / 1000, performance.now() / 1000]")
        return [
            Measurement("First picture", paint_time, f"{paint_time:.2f} s", target="1 s"),
            Measurement("Ready to drag", ready_time, f"{ready_time:.2f} s", target="–"),
            *(measure_drag(page, lab, mode) for mode in MODES),
            *(measure_training(page, lab, url, case) for case in TRAINING_CASES),
        ]


def main():
    """Build the site, measure both hosts, and print the table."""
    files = build_site_files({}, lambda step: None)
    transfer_bytes = sum(
        min(len(content), len(gzip.compress(content, compresslevel=6)))
        for content in files.values()
    )
    with tempfile.TemporaryDirectory() as site_directory, launch_chromium() as browser:
        write_site(Path(site_directory), files)
        with run_server() as server:
            server_results = measure_host(browser, server.url)
        with serve_directory(site_directory) as url:
            site_results = measure_host(browser, url)

    print_header("", "Local server", "Static site", "Ratio", "Target")
    print_row("Size, gzipped", "–", f"{transfer_bytes / 1e6:.1f} MB", "–", "11 MB")
    for baseline, result in zip(server_results, site_results, strict=True):
        ratio = f"{result.value / baseline.value:.2f}"
        print_row(result.label, baseline.text, result.text, ratio, result.target)


if __name__ == "__main__":
    main()
