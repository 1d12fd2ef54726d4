"""Seconds to the finished result: three features, at two sizes, through all five interfaces.

Python is timed for one call, after the imports. A command is timed from start to exit. The page,
the notebook and the site are already open, and are timed from receiving the scene until its view
is fully refined.
"""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

import numpy as np
from driving import DESKTOP, LabDriver, launch_chromium, run_server, serve_directory
from measurement import measure_wall_time, print_header, print_row
from notebooks import LONG_TIMEOUT, NotebookDriver, run_jupyterlab
from playwright.sync_api import expect

import bendlab as bl
from bendlab.hosts.site.builder import build_site_files
from bendlab.hosts.site.output_directory import write_site
from bendlab.lab.model.prepared_dataset import get_prepared_dataset
from bendlab.lab.model.scene import DEFAULT_WINDOW, create_default_scene
from bendlab.lab.storage.scene_links import encode_link
from bendlab.lab.views.editing import set_fields

EPOCH_COUNT = 100


class Case(NamedTuple):
    """One computation, in the form that each interface takes.

    Attributes:
        scene: For the page, the notebook and the site. Its title labels the row, and appears in a
            lab once that has loaded the scene.
        function: The equivalent Python call.
        command: The equivalent arguments of `bendlab`.
    """

    scene: bl.Scene
    function: Callable[[], object]
    command: str


def build_heatmap_case(width, file_stem):
    """Return the case that draws the heatmap of two hidden layers of `width` units."""
    network = bl.mlp([2, width, width, 2], bias_std=0.5)
    return Case(
        scene=bl.Scene(network, title=f"Heatmap, {network.parameter_count:,} weights"),
        function=lambda: bl.plot(network, "heatmap", dpi=300).to_bytes(),
        command=f"render {file_stem}.json -o out.png --kind heatmap --dpi 300",
    )


def build_regions_case(width, file_stem):
    """Return the case that finds the exact regions of three hidden layers of `width` units."""
    network = bl.mlp([2, width, width, width, 1], bias_std=0.5)
    region_count = len(bl.regions(network, DEFAULT_WINDOW))
    return Case(
        scene=bl.Scene(network, view="depth", title=f"Exact regions, {region_count:,}"),
        function=lambda: bl.regions(network, DEFAULT_WINDOW),
        command=f"regions {file_stem}.json",
    )


def build_training_case(row_count, file_stem):
    """Return the case that trains on a spiral of `row_count` points, and write its CSV file."""
    fields = {
        "view": "train",
        "source": {"kind": "spiral", "count": row_count, "test_share": 0},
        "training.speed": 0,
        "train_for": EPOCH_COUNT,
        "title": f"{EPOCH_COUNT} epochs, {row_count:,} rows",
    }
    scene = set_fields(create_default_scene(), fields)
    dataset = get_prepared_dataset(scene)
    rows = np.column_stack([dataset.points, dataset.targets])
    np.savetxt(f"{file_stem}.csv", rows, delimiter=",")

    def train_network():
        return bl.train(
            scene.network,
            dataset.points,
            dataset.targets,
            epochs=EPOCH_COUNT,
            optimizer=scene.training.optimizer,
            learning_rate=scene.training.learning_rate,
            batch_size=scene.training.batch_size,
            loss="cross_entropy",
        )

    command = (
        f"train {file_stem}.csv -o out.json --epochs {EPOCH_COUNT} --test-share 0 "
        f"--batch-size {scene.training.batch_size}"
    )
    return Case(scene, train_network, command)


def build_cases():
    """Return a small and a large case of each feature, and save scene `i` as `i.json`."""
    builders_and_sizes = [
        (build_heatmap_case, 16),
        (build_heatmap_case, 56),
        (build_regions_case, 13),
        (build_regions_case, 41),
        (build_training_case, 500),
        (build_training_case, 5000),
    ]
    cases = []
    for index, (build_case, size) in enumerate(builders_and_sizes):
        case = build_case(size, file_stem=index)
        bl.save(case.scene, f"{index}.json")
        cases.append(case)
    return cases


def run_command(command):
    """Run `bendlab` with the space-separated arguments in `command`."""
    arguments = [sys.executable, "-m", "bendlab", *command.split()]
    subprocess.run(arguments, check=True, capture_output=True)


def measure_lab(lab, cases, load_scene):
    """Return the seconds for each case, where `load_scene(index)` sends its scene to `lab`."""

    def show_scene(index, scene):
        load_scene(index)
        lab.root.get_by_text(scene.title).first.wait_for(state="attached", **LONG_TIMEOUT)
        lab.wait_until_idle(**LONG_TIMEOUT)

    times = []
    for index, case in enumerate(cases):
        times.append(measure_wall_time(show_scene, index, case.scene))
        if case.scene.view == "train":
            expect(lab.root.get_by_label("Epoch", exact=True)).to_have_text(str(EPOCH_COUNT))
    return times


def measure_page(browser, url, cases):
    """Return the seconds for each case in the page at `url`."""
    links = [encode_link(case.scene) for case in cases]
    with browser.new_context(**DESKTOP) as context:
        page = context.new_page()
        page.goto(url)

        def open_link(index):
            page.evaluate("(link) => { location.hash = link }", links[index])

        return measure_lab(LabDriver(page).wait_until_idle(), cases, open_link)


def measure_notebook(browser, directory, cases):
    """Return the seconds for each case in JupyterLab, where `directory` holds the scene files."""
    cells = [f"lab.scene = bl.load('{index}.json')" for index in range(len(cases))]
    widget_cell_index = len(cells)
    cells.append("import bendlab as bl\nlab = bl.show(bl.mlp([2, 2]))")
    with run_jupyterlab(directory) as jupyter, browser.new_context(**DESKTOP) as context:
        notebook = NotebookDriver(context.new_page(), jupyter, "timed", cells)
        notebook.run_cell(widget_cell_index)
        return measure_lab(notebook.get_lab(widget_cell_index), cases, notebook.run_cell)


def run_benchmark(directory):
    """Print one row for each case. `directory` must be the working directory."""
    cases = build_cases()
    write_site(directory / "site", build_site_files({}, lambda step: None))
    # Run each feature's small case once, so that imports are not timed.
    for case in cases[::2]:
        case.function()

    columns = {
        "Python": [measure_wall_time(case.function) for case in cases],
        "Command": [measure_wall_time(run_command, case.command) for case in cases],
    }
    with launch_chromium() as browser:
        with run_server() as server:
            columns["Page"] = measure_page(browser, server.url, cases)
        columns["Notebook"] = measure_notebook(browser, directory, cases)
        with serve_directory(directory / "site") as url:
            columns["Static site"] = measure_page(browser, url, cases)

    print_header("Seconds", *columns)
    for index, case in enumerate(cases):
        print_row(case.scene.title, *(f"{times[index]:.3g}" for times in columns.values()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory, chdir(temporary_directory):
        run_benchmark(Path(temporary_directory))
