import numpy as np
import pytest

import bendlab as bl
from bendlab.engine.geometry.adaptive_sampling import (
    DOT_PIXELS,
    MAX_PATH_LENGTH,
    LineSegments,
    SamplingBudget,
    sample_curves,
)
from bendlab.engine.tasks import run_to_completion
from bendlab.lab.model.scene import DEFAULT_WINDOW
from bendlab.lab.rendering.cost_model import get_region_limit
from bendlab.lab.rendering.grid_warp import MAX_POINTS, choose_sampling_budget, warp_grid
from bendlab.lab.rendering.layer_snapshots import compute_layer_snapshots
from bendlab.lab.rendering.region_overlay import compute_region_overlay

CHAOTIC = bl.mlp([2, *[16] * 30, 2], "tanh", gain=3, bias_std=0.5)
FAST_SINE = bl.Network([bl.Layer([[1, 0.5], [0.5, 1]], activation="sin(1000000*z)")])


def compute_counted_warp(network, window=DEFAULT_WINDOW, pixels=900):
    """Return the finished grid, and the number of points that were evaluated for it."""
    counts = []

    def transform(x):
        counts.append(x.shape[1])
        return network.forward(x)

    budget = choose_sampling_budget(network, pixels, is_preview=False)
    task = warp_grid(transform, network.max_width, DEFAULT_WINDOW, window, pixels, budget)
    grid = run_to_completion(task)
    return grid, sum(counts)


@pytest.mark.parametrize("network", [CHAOTIC, FAST_SINE])
def test_unresolved_grid_is_bounded_and_flagged(network):
    grid, point_count = compute_counted_warp(network)
    paths = (grid.horizontal, grid.vertical, grid.axes)
    length = sum(np.nansum(np.hypot(*np.diff(path.clip(0, 1), axis=0).T)) for path in paths)
    assert not grid.is_resolved
    assert point_count <= MAX_POINTS
    assert length < MAX_PATH_LENGTH + point_count * DOT_PIXELS / 900


def test_unresolved_curve_is_drawn_on_the_true_curve():
    line = LineSegments(np.zeros((2, 1)), np.eye(2, 1), np.zeros(1), np.ones(1))

    def map_to_circle(x):
        return np.stack([np.cos(1e7 * x[0]), np.sin(1e7 * x[0])])

    budget = SamplingBudget(max_points=5_000)
    points = run_to_completion(
        sample_curves(map_to_circle, 2, line, (-1, 1, -1, 1), 500, budget)
    ).points
    radii = np.hypot(*(points[:-1] + points[1:] - 1).T)  # Of the drawn segments' midpoints.
    radii = radii[~np.isnan(radii)]
    assert len(radii) > 1_000
    assert (abs(radii - 1) < 0.05).mean() > 0.999


def test_sine_at_the_sampling_frequency_is_not_aliased():
    line = LineSegments(np.zeros((2, 1)), np.eye(2, 1), np.zeros(1), np.ones(1))

    def map_to_sine(x):
        return np.stack([x[0], np.sin(2 * np.pi * 64 * x[0])])

    curves = run_to_completion(
        sample_curves(map_to_sine, 2, line, (0, 1, -1, 1), 500, SamplingBudget(initial_steps=16))
    )
    assert curves.exact
    assert np.ptp(curves.points[:, 1]) > 0.99


def test_snapshots_flag_undersampled_layers():
    chaotic = run_to_completion(compute_layer_snapshots(CHAOTIC, DEFAULT_WINDOW))
    assert [chaotic[index].is_undersampled for index in (0, 1, -1)] == [False, False, True]
    shallow = run_to_completion(compute_layer_snapshots(bl.mlp([2, 8, 8, 8, 2]), DEFAULT_WINDOW))
    assert not any(snapshot.is_undersampled for snapshot in shallow)


def test_contour_overlay_lists_only_drawn_layers():
    overlay = run_to_completion(compute_region_overlay(CHAOTIC, DEFAULT_WINDOW)).overlay
    assert f"up to layer {len(overlay.layer_starts) - 1}." in overlay.note
    assert len(overlay.layer_starts) < 30


def test_region_limit_falls_with_depth_and_kinks():
    sawtooth = "abs(2*" * 6 + "z" + "-1)" * 6
    assert get_region_limit(bl.mlp([2, 64, 64, 64, 64, 2]), 50_000) == 50_000
    assert get_region_limit(bl.mlp([2, *[64] * 200, 2]), 50_000) < 10_000
    assert get_region_limit(bl.mlp([2, *[1] * 100, 2], sawtooth), 50_000) < 5_000


def test_long_formula_on_many_units_is_refused():
    formula = "+".join(f"sin({k}*z)" for k in range(2, 80))
    with pytest.raises(bl.InputError, match="too slow to draw"):
        bl.plot(bl.mlp([2, 5_000, 2], formula))


def test_weight_differences_of_a_deep_network_are_refused():
    scene = bl.Scene(bl.mlp([2] * 250, "tanh"), field="weights", method="differences")
    with pytest.raises(bl.InputError, match="too deep"):
        bl.plot(scene)
