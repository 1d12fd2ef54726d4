"""The Train view in Chromium: epoch and frame rates, pausing, convergence and a large file."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import numpy as np
from driving import DESKTOP, LabDriver, launch_chromium, run_server
from measurement import print_header, print_row

from bendlab.lab.model.scene import create_default_scene
from bendlab.lab.storage.scene_links import encode_link
from bendlab.lab.views.editing import set_fields

# Presses Play, records the prediction's paints, and presses Pause after `seconds`, or as soon as
# the accuracy is 99% if `stopWhenAccurate`.
TRAIN_SCRIPT = """async (host, [seconds, stopWhenAccurate]) => {
    const findByLabel = (label) => host.shadowRoot.querySelector(`[aria-label="${label}"]`);
    const waitBriefly = () => new Promise((resolve) => setTimeout(resolve, 4));
    const shouldStop = () => stopWhenAccurate && parseFloat(findByLabel("Accuracy").value) >= 99;
    const canvas = host.shadowRoot.querySelector("canvas.heatmap");
    const context = canvas.getContext("2d");
    const { putImageData } = context;
    const resolutions = [];
    context.putImageData = (...args) => {
        resolutions.push(canvas.width);
        putImageData.apply(context, args);
    };
    const startTime = performance.now();
    findByLabel("Play").click();
    while (performance.now() - startTime < 1000 * seconds && !shouldStop()) await waitBriefly();
    const pauseTime = performance.now();
    const result = {
        seconds: (pauseTime - startTime) / 1000,
        epochs: Number(findByLabel("Epoch").value),
        resolutions: [...resolutions],
    };
    findByLabel("Pause").click();
    while (!findByLabel("Play")) await waitBriefly();
    return { ...result, pauseMilliseconds: performance.now() - pauseTime };
}"""

# Timed in the page, because Playwright takes longer to transfer a file than Bendlab to read it.
LOAD_FILE_SCRIPT = """async (host, text) => {
    const input = host.shadowRoot.querySelector(".sidebar input[type=file]");
    const getViewText = () => host.shadowRoot.querySelector(".view-main").textContent;
    const transfer = new DataTransfer();
    transfer.items.add(new File([text], "large.csv"));
    input.files = transfer.files;
    const startTime = performance.now();
    input.dispatchEvent(new Event("change"));
    while (!getViewText().includes("of 100,000 drawn")) await new Promise(requestAnimationFrame);
    await new Promise(requestAnimationFrame);
    return (performance.now() - startTime) / 1000;
}"""

DURATION_SECONDS = 3
SGD_SETTINGS = {"optimizer": "sgd", "learning_rate": 0.03, "batch_size": 10, "speed": 0}
SMALL_MODEL_FIELDS = {"widths": "4, 2", "model.activations": ["tanh"], "training": SGD_SETTINGS}
DEEP_MODEL_FIELDS = {"model": {"width": 8, "depth": 6}, "training": SGD_SETTINGS}
# Each case is a label, the scene's fields, the detail pane and the target epochs per second.
THROUGHPUT_CASES = [
    ("2-4-2-1 tanh", SMALL_MODEL_FIELDS, "network", 600),
    ("8 × 6 ReLU", DEEP_MODEL_FIELDS, "network", 300),
    ("8 × 6 ReLU", DEEP_MODEL_FIELDS, "gradient", 300),
    ("8 × 6 ReLU", DEEP_MODEL_FIELDS, "regions", 300),
    ("8 × 6 ReLU", DEEP_MODEL_FIELDS, "layers", 300),
]


def open_train_view(page, url, fields):
    """Load the Train view with `fields` set, and return the idle lab."""
    scene = set_fields(create_default_scene(), {"view": "train"} | fields)
    page.goto("about:blank")
    page.goto(f"{url}#{encode_link(scene)}")
    return LabDriver(page).wait_until_idle()


def run_training(lab, stop_when_accurate=False):
    """Run `TRAIN_SCRIPT` in `lab`, and return its result."""
    return lab.root.evaluate(TRAIN_SCRIPT, [DURATION_SECONDS, stop_when_accurate])


def report_throughput(page, url):
    """Print a row for each of `THROUGHPUT_CASES`."""
    for label, fields, detail, target in THROUGHPUT_CASES:
        result = run_training(open_train_view(page, url, fields | {"training.detail": detail}))
        epoch_rate = result["epochs"] / result["seconds"]
        paint_rate = len(result["resolutions"]) / result["seconds"]
        resolution = np.median(result["resolutions"])
        print_row(
            f"{label}, beside the {detail}",
            f"{epoch_rate:.0f} epochs/s, {paint_rate:.0f} pictures/s at {resolution:.0f}², "
            f"pause in {result['pauseMilliseconds']:.0f} ms",
            f"{target}, 30 at 200², 100 ms",
        )


def report_convergence(page, url):
    """Print the time to 99% accuracy on the spiral, over ten seeds."""
    times = []
    for seed in range(10):
        lab = open_train_view(page, url, {"source.seed": seed, "model.seed": seed})
        times.append(run_training(lab, stop_when_accurate=True)["seconds"])
    success_count = sum(seconds < 2 for seconds in times)
    print_row(
        "The spiral to 99%",
        f"within 2 s on {success_count} of 10 seeds, median {np.median(times):.2f} s",
        "9 of 10",
    )


def report_large_file(page, url):
    """Print the time to load a CSV file of 100,000 rows, and the epoch rate on it."""
    lines = ["x,y,side\n"]
    for x, y in np.random.default_rng(0).normal(size=(100_000, 2)).tolist():
        label = "b" if x * y > 0 else "a"
        lines.append(f"{x},{y},{label}\n")
    lab = open_train_view(page, url, {})
    load_time = lab.root.evaluate(LOAD_FILE_SCRIPT, "".join(lines))
    result = run_training(lab.wait_until_idle())
    print_row(
        "100,000 rows",
        f"drawn in {load_time:.2f} s, {result['epochs'] / result['seconds']:.0f} epochs/s, "
        f"pause in {result['pauseMilliseconds']:.0f} ms",
        "about 1 s",
    )


def main():
    """Print the table."""
    with run_server() as server, launch_chromium() as browser:
        page = browser.new_context(**DESKTOP).new_page()
        print_header("Train view", "Bendlab", "Target")
        report_throughput(page, server.url)
        report_convergence(page, server.url)
        report_large_file(page, server.url)


if __name__ == "__main__":
    main()
