import numpy as np
import pytest

import bendlab as bl
from bendlab.engine.tasks import run_to_completion
from bendlab.lab.rendering.grid_warp import choose_sampling_budget, compute_grid, warp_grid

M = np.array([[1, 0.37], [-0.61, 0.9]])
PIXELS = 700
INPUT_WINDOW = (-2, 2, -2, 2)


def compute_warp(layer, output_window):
    network = bl.Network([layer])
    budget = choose_sampling_budget(network, PIXELS, is_preview=False)
    task = warp_grid(network.forward, 2, INPUT_WINDOW, output_window, PIXELS, budget)
    return run_to_completion(task)


def compute_pixel_distances(points, path):
    """Return the distance from each point to the nearest drawn segment of `path`."""
    starts = path[:-1].astype(float)
    directions = path[1:] - starts
    is_drawn = np.isfinite(directions).all(axis=1)
    directions = directions[is_drawn]
    # The axes are point, segment and coordinate.
    offsets = points[:, None] - starts[is_drawn]
    squared_lengths = np.maximum((directions**2).sum(-1), 1e-300)
    fractions = ((offsets * directions).sum(-1) / squared_lengths).clip(0, 1)
    distances = np.linalg.norm(offsets - fractions[..., None] * directions, axis=-1)
    return PIXELS * distances.min(axis=1)


@pytest.mark.parametrize(
    "layer",
    [
        bl.Layer(M, activation="relu"),
        bl.Layer(M, activation="gelu"),
        bl.Layer(M, activation="silu", gate=M.T, beta=20),
        bl.Layer(300 * M, activation="tanh"),
        bl.Layer(M, activation="sqrt(z)"),
    ],
)
@pytest.mark.parametrize("radius", [3, 0.05, 1e-5])
def test_curves_are_within_half_a_pixel_at_every_zoom(layer, radius):
    # The window is centered on where one grid line crosses the first unit's hinge.
    hinge = np.array([-0.37 * 0.5, 0.5])
    network = bl.Network([layer])
    center = network(hinge + np.array([1e-12, 0]))
    window = (center[0] - radius, center[0] + radius, center[1] - radius, center[1] + radius)
    warp = compute_warp(layer, window)
    offsets = np.geomspace(1e-13, 1.5, 300)
    xs = np.concatenate([hinge[0] - offsets, hinge[0] + offsets, np.linspace(-2, 2, 301)])
    images = network(np.stack([xs, np.full_like(xs, 0.5)], axis=1))
    expected = (images - window[::2]) / (2 * radius)
    expected = expected[((expected > 0) & (expected < 1)).all(axis=1)]
    assert warp.is_resolved
    assert len(expected) > 20
    assert compute_pixel_distances(expected, warp.horizontal).max() < 0.5


def test_pole_is_drawn_as_a_gap():
    warp = compute_warp(bl.Layer(np.eye(2), [0.0123, 0.0123], activation="1/z"), (-3, 3, -3, 3))
    # 1/z is never between −0.49 and 0.49 here, so nothing may cross the vertical axis.
    x, y = warp.horizontal.T - 0.5
    x = x[~(np.abs(y) > 0.5)]
    assert np.isfinite(x).sum() > 100
    assert not (x[:-1] * x[1:] < 0).any()


def test_unresolved_curves_are_flagged_as_inexact():
    assert not compute_warp(bl.Layer(1e5 * M, activation="sin(z)"), INPUT_WINDOW).is_resolved


@pytest.mark.parametrize(
    "window", [INPUT_WINDOW, (1e9, 1e9 + 1, -1e-200, 1e-200), (-7, 1e80, 3, 4)]
)
def test_grid_line_count_is_bounded_in_any_window(window):
    grid = compute_grid(window)
    assert 7 <= len(grid.xs) <= 21
    assert 7 <= len(grid.ys) <= 21
