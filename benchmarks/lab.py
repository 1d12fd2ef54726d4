"""The lab in Chromium: frame rate while dragging, latency, startup time, size and memory."""

import gzip
import os
import statistics
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import psutil
from devtools import open_tab
from driving import DESKTOP, OFFLINE_CHROMIUM_FLAGS, run_server
from measurement import print_header, print_row

from bendlab.api.assets import get_page_file

MODES = ["Linear", "ReLU", "GELU", "SwiGLU"]
BROWSER_WARMUP_SECONDS = 3
QUERY_ALL = "document.getElementById('lab').shadowRoot.querySelectorAll"
HANDLE = f"{QUERY_ALL}('.handle.content')[0]"

# Records each heatmap paint, with the time of the pointer move that its request carried.
INSTRUMENTATION_SCRIPT = """
window.timings = { paints: [] };
addEventListener("pointermove", () => timings.moveTime = performance.now(), true);
addEventListener("pointerup", () => timings.releaseTime = performance.now(), true);
const { send } = WebSocket.prototype;
const { putImageData } = CanvasRenderingContext2D.prototype;
WebSocket.prototype.send = function (message) {
  const { moveTime } = timings;
  this.addEventListener("message", () => timings.repliedMoveTime = moveTime, { once: true });
  send.call(this, message);
};
CanvasRenderingContext2D.prototype.putImageData = function (image, ...args) {
  putImageData.call(this, image, ...args);
  const paint = { resolution: image.width, moveTime: timings.repliedMoveTime };
  const channel = new MessageChannel();
  channel.port1.onmessage = () => timings.paints.push({ ...paint, time: performance.now() });
  channel.port2.postMessage(null);
};
"""

# Counts animation frames, and those that show the reply to a new pointer position. A heatmap whose
# pixels did not change is not painted again, so paints would undercount them. If `isDragging`, also
# moves the handle along a circle on each frame.
DRAG_SCRIPT = """async (handle, [x, y, seconds, isDragging]) => {
  const startTime = await new Promise(requestAnimationFrame);
  let frameCount = 0;
  let pictureCount = 0;
  let shownMoveTime = timings.repliedMoveTime;
  let now = startTime;
  timings.paints = [];
  while (now - startTime < 1000 * seconds) {
    const event = new PointerEvent("pointermove", {
      clientX: x + 90 * Math.cos(now / 300),
      clientY: y + 90 * Math.sin(now / 300),
      buttons: 1,
      bubbles: true,
      composed: true,
    });
    if (isDragging) handle.dispatchEvent(event);
    now = await new Promise(requestAnimationFrame);
    frameCount++;
    if (timings.repliedMoveTime !== shownMoveTime) pictureCount++;
    shownMoveTime = timings.repliedMoveTime;
  }
  const elapsedSeconds = (now - startTime) / 1000;
  return { frameCount, pictureCount, paints: [...timings.paints], seconds: elapsedSeconds };
}"""


def measure_drag(tab, mode):
    """Select `mode`, drag a handle for five seconds, undo the drag, and return the row's cells."""
    tab.evaluate_script(f"{QUERY_ALL}('.toolbar [type=radio]')[{MODES.index(mode)}].click()")
    time.sleep(0.5)
    bounds = tab.evaluate_script(f"{HANDLE}.getBoundingClientRect().toJSON()")
    x = bounds["x"] + bounds["width"] / 2
    y = bounds["y"] + bounds["height"] / 2
    mouse_options = {"x": x, "y": y, "button": "left", "clickCount": 1}

    idle = tab.evaluate_script(f"({DRAG_SCRIPT})({HANDLE}, [{x}, {y}, 1, false])")
    tab.send_command("Input.dispatchMouseEvent", type="mousePressed", **mouse_options)
    drag = tab.evaluate_script(f"({DRAG_SCRIPT})({HANDLE}, [{x}, {y}, 5, true])")
    tab.send_command("Input.dispatchMouseEvent", type="mouseReleased", **mouse_options)
    time.sleep(1)
    timings = tab.evaluate_script("timings")
    tab.evaluate_script(f"{QUERY_ALL}('[aria-label=Undo]')[0].click()")

    paints = drag["paints"]
    latency = statistics.median(paint["time"] - paint["moveTime"] for paint in paints)
    final_paint = timings["paints"][-1]
    refinement_time = final_paint["time"] - timings["releaseTime"]
    return [
        f"{idle['frameCount'] / idle['seconds']:.1f}",
        f"{drag['pictureCount'] / drag['seconds']:.1f}",
        f"{min(paint['resolution'] for paint in paints)}²",
        f"{latency:.0f} ms",
        f"{final_paint['resolution']}² in {refinement_time:.0f} ms",
    ]


def measure_server(tab, pixel_ratio):
    """Start a server and print a row for each mode.

    Args:
        tab: A tab that runs `INSTRUMENTATION_SCRIPT` in each new document.
        pixel_ratio: The device pixel ratio to emulate.

    Returns:
        The seconds from the command to the first paint, and the server's final memory in bytes.
    """
    tab.set_viewport(**DESKTOP["viewport"], pixel_ratio=pixel_ratio)
    start = time.perf_counter()
    with run_server() as server:
        tab.send_command("Page.navigate", url=server.url)
        has_painted = f"location.href.startsWith('{server.public_url}') && timings.paints.length"
        while not tab.evaluate_script(has_painted):
            time.sleep(0.01)
        startup_time = time.perf_counter() - start
        for mode in MODES:
            print_row(mode, pixel_ratio, *measure_drag(tab, mode))
        return startup_time, psutil.Process(server.pid).memory_info().rss


def main():
    """Print the table of drags, and then the table of startup time, size and memory."""
    options = ["--disable-gpu", "--no-first-run", "--disable-sync", *OFFLINE_CHROMIUM_FLAGS]
    if os.geteuid() == 0:
        options.append("--no-sandbox")
    print_header(
        "Mode",
        "Pixel ratio",
        "Empty loop, /s",
        "Pictures, /s (target 60)",
        "Smallest heatmap",
        "Pointer to paint",
        "After release (target 200 ms)",
    )
    startup_times = []
    with open_tab(options) as tab:
        # The browser's own startup must not compete with the server's.
        time.sleep(BROWSER_WARMUP_SECONDS)
        tab.send_command("Page.enable")
        tab.send_command("Page.addScriptToEvaluateOnNewDocument", source=INSTRUMENTATION_SCRIPT)
        for pixel_ratio in (1, 2):
            startup_time, memory_bytes = measure_server(tab, pixel_ratio)
            startup_times.append(startup_time)

    page_files = [get_page_file(name) for name in ("index.html", "server.js")]
    page_bytes = sum(len(gzip.compress(path.read_bytes())) for path in page_files)
    print()
    print_header("Measure", "Bendlab", "Target")
    print_row("Command to first picture", f"{max(startup_times):.2f} s", "1.5 s")
    print_row("Page, gzipped", f"{page_bytes / 1e3:.0f} kB", "250 kB")
    print_row("Server memory after the drags", f"{memory_bytes / 1e6:.0f} MB", "150 MB")


if __name__ == "__main__":
    main()
