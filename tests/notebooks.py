"""Start real JupyterLab, and drive a notebook in it. Benchmarks use this too."""

import json
import os
import secrets
import subprocess
import sys
import time
from contextlib import contextmanager
from types import SimpleNamespace

import nbformat
from driving import LabDriver
from playwright.sync_api import expect

LONG_TIMEOUT = {"timeout": 60_000}
STARTUP_TIMEOUT_SECONDS = 120
POLL_INTERVAL_SECONDS = 0.1


@contextmanager
def run_jupyterlab(root):
    """Run an isolated, offline JupyterLab in `root`, and yield its `root`, `url` and `token`."""
    token = secrets.token_hex()
    directory_variables = (
        "JUPYTER_CONFIG_DIR",
        "JUPYTER_DATA_DIR",
        "JUPYTER_RUNTIME_DIR",
        "IPYTHONDIR",
    )
    environment = os.environ | {name: str(root / name) for name in directory_variables}
    settings = root / "JUPYTER_CONFIG_DIR" / "lab" / "user-settings" / "@jupyterlab"
    for plugin, values in {
        "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
        "notebook-extension/tracker": {"windowingMode": "none"},
    }.items():
        path = settings / f"{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(values))
    command_line = [
        sys.executable,
        "-m",
        "jupyterlab",
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
    ]
    command_line += ["--port=0", "--expose-app-in-browser", "--LabApp.extension_manager=readonly"]
    command_line += ["--log-level=ERROR"]
    with subprocess.Popen(
        command_line, cwd=root, env=environment | {"JUPYTER_TOKEN": token}
    ) as process:
        try:
            deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
            while not list(root.glob("*/jpserver-*-open.html")):
                assert process.poll() is None, "JupyterLab exited during startup."
                assert time.monotonic() < deadline, "JupyterLab did not start in time."
                time.sleep(POLL_INTERVAL_SECONDS)
            url = json.loads(next(root.glob("*/jpserver-*.json")).read_text())["url"]
            yield SimpleNamespace(root=root, url=url, token=token)
        finally:
            process.terminate()


class NotebookDriver:
    """Creates a notebook called `name` from the source of `cells`, and drives it in `page`."""

    def __init__(self, page, jupyter, name, cells):
        self.page = page
        self.path = jupyter.root / f"{name}.ipynb"
        kernel = {"kernelspec": {"name": "python3", "display_name": "Python"}}
        cells = [nbformat.v4.new_code_cell(cell.strip()) for cell in cells]
        nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), self.path)
        page.goto(f"{jupyter.url}doc/tree/{self.path.name}?token={jupyter.token}")
        self.cells = page.locator(".jp-Notebook .jp-CodeCell")
        self.wait_until_idle()

    def wait_until_idle(self):
        """Wait until the kernel is idle."""
        status = "window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus"
        self.page.wait_for_function(f"{status} === 'idle'", **LONG_TIMEOUT)

    def execute_command(self, name, **arguments):
        """Execute the JupyterLab command `name` with `arguments`."""
        self.page.evaluate(
            "([name, args]) => jupyterapp.commands.execute(name, args)", [name, arguments]
        )

    def start_cell(self, index):
        """Start the cell at `index`. The page's `running` promise resolves when it finishes."""
        self.page.evaluate(
            """(index) => {
                jupyterapp.shell.currentWidget.content.activeCellIndex = index;
                window.running = jupyterapp.commands.execute("notebook:run-cell");
            }""",
            index,
        )

    def run_cell(self, index):
        """Run the cell at `index`, and return the text of its output."""
        self.start_cell(index)
        self.page.evaluate("running")
        return self.cells.nth(index).locator(".jp-OutputArea").inner_text().strip()

    def get_lab(self, index):
        """Return the driver of the lab in the output of the cell at `index`."""
        lab = LabDriver(self.page, self.cells.nth(index).locator(".bendlab"))
        expect(lab.root).to_be_visible(**LONG_TIMEOUT)
        lab.root.scroll_into_view_if_needed()
        return lab.wait_until_idle()
