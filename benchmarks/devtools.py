"""A minimal client for Chromium's DevTools protocol.

Playwright receives a copy of every WebSocket message that a page exchanges. On two cores that
costs more than computing a frame, so the frame rate benchmarks control Chromium directly.
"""

import json
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from websockets.sync.client import connect

STARTUP_TIMEOUT = 60


class Tab:
    """A new browser tab, controlled through the browser's DevTools `socket`."""

    def __init__(self, socket):
        self._socket = socket
        self._session = {}
        target = self.send_command("Target.createTarget", url="about:blank")
        self._session = self.send_command("Target.attachToTarget", **target, flatten=True)

    def send_command(self, method, **params):
        """Send a DevTools command, and return its result."""
        self._socket.send(json.dumps({"id": 1, "method": method, "params": params} | self._session))
        while True:
            message = json.loads(self._socket.recv())
            if "id" in message:  # A message without an ID is an event.
                return message["result"]

    def evaluate_script(self, script):
        """Return the awaited value of a JavaScript expression, or None if it has none."""
        response = self.send_command(
            "Runtime.evaluate", expression=script, awaitPromise=True, returnByValue=True
        )
        return response["result"].get("value")

    def set_viewport(self, width, height, pixel_ratio=1):
        """Set the viewport's size in CSS pixels, and its device pixel ratio."""
        self.send_command(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=pixel_ratio,
            mobile=False,
        )


@contextmanager
def open_tab(options):
    """Start headless Chromium with a temporary profile.

    Args:
        options: Additional command-line options.

    Yields:
        A `Tab` that shows a blank page.
    """
    executable = shutil.which("chromium") or "chromium-browser"
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile_directory:
        command = [
            executable,
            "--headless",
            "--remote-debugging-port=0",
            f"--user-data-dir={profile_directory}",
            *options,
        ]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as browser:
            try:
                with connect(_wait_for_url(Path(profile_directory)), proxy=None) as socket:
                    yield Tab(socket)
            finally:
                browser.terminate()


def _wait_for_url(profile_directory):
    """Return the DevTools URL, once Chromium has written its port and path to the profile."""
    port_file = profile_directory / "DevToolsActivePort"
    deadline = time.monotonic() + STARTUP_TIMEOUT
    while time.monotonic() < deadline:
        match port_file.read_text().split() if port_file.exists() else []:
            case [port, path]:
                return f"ws://127.0.0.1:{port}{path}"
        time.sleep(0.05)
    raise TimeoutError(f"Chromium did not open its DevTools port in {STARTUP_TIMEOUT} s.")
