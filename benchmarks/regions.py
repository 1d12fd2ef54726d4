"""Exact regions compared with regioncam. Both read out the vertices of every polygon.

`--all` adds the two largest networks, for which regioncam needs at least 10 GiB. Each measurement
runs in its own process, so that its peak memory is independent of the others.
"""

import os

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1", RAYON_NUM_THREADS="1")

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import get_context
from typing import NamedTuple

import numpy as np
import psutil
from measurement import print_header, print_row

import bendlab as bl
from bendlab.engine.layers import Conv, Sparse


class Case(NamedTuple):
    """A ReLU network, and the target for its row."""

    width: int
    depth: int
    seed: int = 0
    is_trained: bool = False
    target: str = ""


class ConvCase(NamedTuple):
    """A ReLU CNN of 3 × 3 kernels on a plane of images, with 32 dense units on top.

    `pixel_slope` is the standard deviation of a pixel's change along one unit of the plane.
    """

    input_shape: tuple[int, int, int]
    channels: tuple[int, ...]
    pixel_slope: float
    has_pooling: bool = False
    target: str = "5×"


class Measurement(NamedTuple):
    """The minimum CPU time, the number of regions and the peak memory of one implementation."""

    seconds: float
    region_count: int
    peak_mebibytes: int


CASES = [
    Case(width=8, depth=3, target="under 2 ms"),
    Case(width=32, depth=4, target="2×"),
    Case(width=64, depth=6, target="8×"),
    Case(width=16, depth=12, seed=1),
    Case(width=96, depth=3, seed=2),
    Case(width=48, depth=5, seed=3, is_trained=True),
]
CONV_CASES = [
    ConvCase((1, 8, 8), channels=(4, 8), pixel_slope=0.35),
    ConvCase((3, 12, 12), channels=(8, 8), pixel_slope=0.05, has_pooling=True),
    ConvCase((1, 28, 28), channels=(4, 8), pixel_slope=0.015),
]
LARGE_CASES = [
    Case(width=128, depth=8, target="15×, under 500 MiB"),
    Case(width=256, depth=8, target="finishes, under 1 GiB"),
]
MEMORY_LIMIT_GIBIBYTES = 12
TIME_BUDGET_SECONDS = 2
MAX_REPEAT_COUNT = 200


def build_network(case):
    """Return the hidden layers of the network that `case` describes."""
    network = bl.mlp([2, *[case.width] * case.depth, 1], bias_std=0.5, seed=case.seed)
    if case.is_trained:
        points = np.random.default_rng(case.seed).uniform(-2, 2, (500, 2))
        targets = np.sin(2 * points).prod(axis=1)
        run = bl.train(network, points, targets, epochs=30, optimizer="adam", learning_rate=0.003)
        network = run.network
    return bl.Network(network.layers[:-1])


def build_conv_network(case):
    """Return a CNN that halves the image between convolutions, by stride or average pooling."""
    rng = np.random.default_rng(0)

    def draw_parameters(*shape):
        weight = rng.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape)
        return weight, rng.normal(0, 0.1, shape[0])

    shape = case.input_shape
    basis = rng.normal(0, case.pixel_slope, (np.prod(shape), 2))
    layers = [bl.Layer(basis, rng.normal(0, 0.6, len(basis)))]
    for index, channel_count in enumerate(case.channels):
        if index and case.has_pooling:
            layers.append(Sparse.from_average_pool(shape, 2))
            shape = (shape[0], shape[1] // 2, shape[2] // 2)
        stride = 2 if index and not case.has_pooling else 1
        weight, bias = draw_parameters(channel_count, shape[0], 3, 3)
        layers.append(
            Conv(weight, bias, input_shape=shape, stride=stride, padding=1, activation="relu")
        )
        shape = layers[-1].output_shape
    layers.append(bl.Layer(*draw_parameters(32, layers[-1].outputs), activation="relu"))
    return bl.Network(layers)


def convert_to_dense(network):
    """Return the same map as dense ReLU layers. Linear layers are folded into the next one."""
    layers = []
    weight = np.eye(2)
    bias = np.zeros((2, 1))
    for layer in network.layers:
        weight = layer.multiply_weight(layer.weight, weight)
        bias = layer.compute_content(bias)
        if layer.has_activation:
            layers.append(bl.Layer(weight, bias[:, 0], activation="relu"))
            weight = np.eye(layer.outputs)
            bias = np.zeros((layer.outputs, 1))
    return bl.Network(layers)


def count_with_bendlab(network):
    """Compute the polygons with Bendlab, and return their number."""
    return len(bl.regions(network, (-2, 2, -2, 2)).polygons())


def count_with_regioncam(network):
    """Compute the polygons with regioncam, and return their number."""
    import regioncam  # Imported here so that it does not add to Bendlab's peak memory.

    partition = regioncam.Regioncam(2.0)
    for layer in network.layers:
        weight = layer.weight.T.astype(np.float32, order="C")
        partition.linear(weight, layer.bias.astype(np.float32))
        partition.relu()
    vertices = partition.vertex_inputs
    polygons = [vertices[face.vertex_ids] for face in partition.faces]
    return len(polygons)


def measure_regions(count_regions, network):
    """Repeat `count_regions(network)` within the time budget, and return a `Measurement`."""
    times = []
    while sum(times) < TIME_BUDGET_SECONDS and len(times) < MAX_REPEAT_COUNT:
        start = time.process_time()
        region_count = count_regions(network)
        times.append(time.process_time() - start)
    # `ru_maxrss` is in bytes on macOS and in KiB on Linux.
    units_per_mebibyte = 2**20 if sys.platform == "darwin" else 2**10
    peak_memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return Measurement(min(times), region_count, peak_memory // units_per_mebibyte)


def measure_in_subprocess(count_regions, network):
    """Run `measure_regions` in a new process. Return None if that runs out of memory."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        worker = psutil.Process(pool.submit(os.getpid).result())
        future = pool.submit(measure_regions, count_regions, network)
        while wait([future], timeout=0.1).not_done:
            if worker.memory_info().rss > MEMORY_LIMIT_GIBIBYTES * 2**30:
                worker.kill()
                return None
        try:
            return future.result()
        except BrokenProcessPool:
            return None


def format_measurement(measurement):
    """Return the table cell for a `Measurement` or None."""
    if measurement is None:
        return f"stopped at {MEMORY_LIMIT_GIBIBYTES} GiB"
    seconds = measurement.seconds
    duration = f"{seconds * 1e3:.3g} ms" if seconds < 1 else f"{seconds:.3g} s"
    return f"{duration}, {measurement.peak_mebibytes:,} MiB, {measurement.region_count:,} regions"


def compare_implementations(label, network, dense_network, target):
    """Print the row of one network. regioncam gets `dense_network`."""
    baseline = measure_in_subprocess(count_with_regioncam, dense_network)
    result = measure_in_subprocess(count_with_bendlab, network)
    ratio = f"{baseline.seconds / result.seconds:.3g}×" if baseline and result else ""
    print_row(label, format_measurement(baseline), format_measurement(result), ratio, target)


def main():
    """Print one row for each network."""
    cases = CASES + LARGE_CASES if "--all" in sys.argv else CASES
    print_header("Network", "regioncam", "Bendlab", "Ratio", "Target")
    for case in cases:
        network = build_network(case)
        label = f"{case.width} × {case.depth}"
        if case.is_trained:
            label += ", trained"
        compare_implementations(label, network, network, case.target)
    for case in CONV_CASES:
        network = build_conv_network(case)
        label = f"CNN on {' × '.join(map(str, case.input_shape))}, channels {case.channels}"
        compare_implementations(label, network, convert_to_dense(network), case.target)


if __name__ == "__main__":
    main()
