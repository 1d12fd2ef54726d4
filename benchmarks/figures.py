"""`bendlab render` from start to exit, compared with a minimal Matplotlib script.

The baseline script draws precomputed arrays, so its time is a lower bound. Both run with compiled
bytecode, as after `pip install`. `--all` adds the animations. `--cpu` measures CPU time instead
of wall-clock time, for a busy machine.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measurement import print_header, print_row

import bendlab as bl
from bendlab.lab.model.scene import DEFAULT_WINDOW, create_default_scene
from bendlab.lab.views.editing import set_fields

BASELINE_SCRIPT = """
import sys
import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
figure = Figure(figsize=(7, 4.6), dpi=300)
left, right = figure.subplots(1, 2)
if sys.argv[1] == "regions.json":
    arrays = np.load("polygons.npz")
    polygons = np.split(arrays["vertices"], arrays["starts"][1:-1])
    left.add_collection(PolyCollection(polygons, array=np.arange(len(polygons)) % 13, ec="k"))
    left.autoscale()
else:
    figure.colorbar(left.imshow(np.add.outer(np.arange(840), np.arange(840))))
right.plot(np.random.default_rng(0).random((2, 34)))
figure.suptitle(r"$y = \\mathrm{ReLU}(Mx)$")
figure.savefig(sys.argv[2])
"""
# Each case is a label, a scene file, an output format and a target.
FIGURE_CASES = [
    ("Opening scene", "default.json", "png", "under 2 s"),
    ("Opening scene", "default.json", "svg", "under 2 s"),
    ("Opening scene", "default.json", "pdf", "under 2 s"),
    ("Train view, 100 epochs", "train.json", "png", ""),
    ("{region_count:,} regions", "regions.json", "png", "under 5 s"),
    ("{region_count:,} regions", "regions.json", "pdf", "under 5 s"),
]
ANIMATION_CASES = [
    ("Scrubber, 60 frames", "default.json", "gif", ""),
    ("Training, 60 frames", "train.json", "mp4", ""),
]


def get_child_cpu_time():
    """Return the total CPU seconds of the child processes that have exited."""
    times = os.times()
    return times.children_user + times.children_system


def measure_python(directory, arguments, repeat_count=2):
    """Return the minimum seconds that `python *arguments` takes in `directory`."""
    environment = os.environ | {
        "PYTHONPYCACHEPREFIX": str(directory / "bytecode"),
        "PYTHONDONTWRITEBYTECODE": "",
        "OPENBLAS_NUM_THREADS": "1",
    }
    read_clock = get_child_cpu_time if "--cpu" in sys.argv else time.perf_counter
    command = [sys.executable, *arguments]
    times = []
    for _ in range(repeat_count):
        start = read_clock()
        subprocess.run(command, cwd=directory, env=environment, check=True, capture_output=True)
        times.append(read_clock() - start)
    return min(times)


def measure_render(directory, scene_file, output_format, repeat_count=2):
    """Return the minimum seconds that `bendlab render` takes on `scene_file`."""
    arguments = ["-m", "bendlab", "render", scene_file, "-o", f"out.{output_format}"]
    return measure_python(directory, arguments, repeat_count)


def write_inputs(directory):
    """Write the scene files and the baseline's polygons, and return the number of regions."""
    network = bl.mlp([2, *[64] * 6, 2], bias_std=0.5)
    regions = bl.regions(network, DEFAULT_WINDOW)
    np.savez(directory / "polygons.npz", vertices=regions.vertices, starts=regions.starts)
    bl.save(bl.Scene(network, view="depth"), directory / "regions.json")
    bl.save(create_default_scene(), directory / "default.json")
    train_scene = set_fields(create_default_scene(), {"view": "train", "train_for": 100})
    bl.save(train_scene, directory / "train.json")
    return len(regions)


def run_benchmark(directory):
    """Print one row for each case, using `directory` for all files."""
    region_count = write_inputs(directory)
    print_header("Figure", "Format", "Bare Matplotlib", "Bendlab", "Bendlab ÷ bare", "Target")
    for label, scene_file, output_format, target in FIGURE_CASES:
        bendlab_time = measure_render(directory, scene_file, output_format)
        baseline_arguments = ["-c", BASELINE_SCRIPT, scene_file, f"out.{output_format}"]
        baseline_time = measure_python(directory, baseline_arguments)
        print_row(
            label.format(region_count=region_count),
            output_format.upper(),
            f"{baseline_time:.2f} s",
            f"{bendlab_time:.2f} s",
            f"{bendlab_time / baseline_time:.2f}",
            target,
        )
    if "--all" in sys.argv:
        for label, scene_file, output_format, target in ANIMATION_CASES:
            bendlab_time = measure_render(directory, scene_file, output_format, repeat_count=1)
            print_row(label, output_format.upper(), "", f"{bendlab_time:.2f} s", "", target)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_benchmark(Path(temporary_directory))
