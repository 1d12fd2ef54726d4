"""The frame rate in Chromium while a weight is dragged with exact regions on."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import psutil
from devtools import open_tab
from driving import OFFLINE_CHROMIUM_FLAGS, run_server
from measurement import print_header, print_row

from bendlab.lab.model.scene import create_default_scene
from bendlab.lab.storage.scene_links import encode_link
from bendlab.lab.views.editing import set_fields

# Each case is a width, a depth and a target frame rate.
CASES = [(8, 3, ""), (32, 4, "30"), (16, 12, "")]
DURATION_SECONDS = 3

# If `isDragging`, moves the slider on every animation frame and returns the rate of region
# redraws. Otherwise returns the rate of animation frames.
DRAG_SCRIPT = """(async (isDragging, seconds) => {
    const findElement = (selector) =>
        document.querySelector("#lab")?.shadowRoot?.querySelector(selector);
    while (!findElement(".strip canvas")) await new Promise(requestAnimationFrame);
    const slider = findElement("[type=range][aria-label=Weight]");
    const context = findElement(".region-layer canvas").getContext("2d");
    const startTime = performance.now();
    let redrawCount = 0;
    let frameCount = 0;
    context.reset = () => {
        redrawCount++;
        CanvasRenderingContext2D.prototype.reset.call(context);
    };
    if (isDragging) slider.dispatchEvent(new PointerEvent("pointerdown"));
    while (performance.now() - startTime < 1000 * seconds) {
        await new Promise(requestAnimationFrame);
        frameCount++;
        if (!isDragging) continue;
        slider.value = Math.abs(frameCount % 200 - 100) / 50 - 1;
        slider.dispatchEvent(new Event("input", { bubbles: true }));
    }
    return (isDragging ? redrawCount : frameCount) / (performance.now() - startTime) * 1000;
})"""


def get_child_cpu_time():
    """Return the total CPU seconds that the server and the browser have used."""
    times = [child.cpu_times() for child in psutil.Process().children(recursive=True)]
    return sum(child_times.user + child_times.system for child_times in times)


def measure_drag(url):
    """Return the idle frame rate, the redraw rate, and the CPU seconds per redraw at `url`."""
    with open_tab(["--no-sandbox", *OFFLINE_CHROMIUM_FLAGS]) as tab:
        tab.set_viewport(width=1440, height=900)
        tab.send_command("Page.navigate", url=url)
        idle_rate = tab.evaluate_script(f"{DRAG_SCRIPT}(false, {DURATION_SECONDS})")
        start_cpu_time = get_child_cpu_time()
        redraw_rate = tab.evaluate_script(f"{DRAG_SCRIPT}(true, {DURATION_SECONDS})")
        cpu_time = get_child_cpu_time() - start_cpu_time
    return idle_rate, redraw_rate, cpu_time / max(1, redraw_rate * DURATION_SECONDS)


def main():
    """Print one row for each network."""
    print_header("Network", "Empty loop", "Bendlab", "Ratio", "Processor time a picture", "Target")
    with run_server() as server:
        for width, depth, target in CASES:
            stack = {"width": width, "depth": depth, "seed": 0}
            scene = set_fields(create_default_scene(), {"view": "depth", "stack": stack})
            idle_rate, redraw_rate, cpu_time = measure_drag(f"{server.url}#{encode_link(scene)}")
            print_row(
                f"{width} × {depth}",
                f"{idle_rate:.0f} a second",
                f"{redraw_rate:.0f} a second",
                f"{redraw_rate / idle_rate:.2f}",
                f"{cpu_time * 1e3:.0f} ms",
                target,
            )


if __name__ == "__main__":
    main()
