import numpy as np
import pytest
from numpy.testing import assert_allclose

import bendlab as bl
from bendlab.engine.numerics import get_pixel_centers, ignore_float_errors
from bendlab.engine.tasks import run_to_completion
from bendlab.engine.units import classify_units, compute_signal_profile, iter_responses
from bendlab.engine.units.interval_propagation import prove_units_off, subdivide_window

WINDOW = (-2, 2, -2, 2)
POINTS = np.random.default_rng(0).uniform(-1, 1, (200, 2))


def compute_verdicts(*layers, window=WINDOW):
    return [health.verdicts for health in bl.units(bl.Network(layers), POINTS, window=window)]


def create_x_layer(biases, activation="relu", **gate):
    return bl.Layer([[1, 0]] * len(biases), biases, activation=activation, **gate)


@pytest.mark.parametrize(
    ("activation", "biases", "expected"),
    [
        ("relu", [-3, -2, -1.5, 0, 3], ["dead", "dead", "silent", "alive", "alive"]),
        ("relu2", [-3, -1.5, 0], ["dead", "silent", "alive"]),
        ("relu6", [9, 7.5, 6], ["dead", "silent", "alive"]),
        ("leaky_relu", [-1000], ["alive"]),
        ("gelu", [-1000, -8, -2], ["saturated", "saturated", "alive"]),
        ("sigmoid", [1000, 0], ["saturated", "alive"]),
        ("elu", [-1000], ["saturated"]),
    ],
)
def test_unit_gets_first_applicable_verdict(activation, biases, expected):
    assert compute_verdicts(create_x_layer(biases, activation)) == [expected]


def test_unit_active_only_between_samples_is_not_dead():
    offset = bl.Layer(np.eye(2), [-1.2345, -1.4321], activation="abs(z)")
    spike = bl.Layer([[-1, -1], [-1, -1]], [1e-7, -1e-7], activation="relu")
    assert compute_verdicts(offset, spike)[1] == ["silent", "dead"]


def test_regions_prove_dead_units_before_smooth_layer():
    duplicates = create_x_layer([0, 0])
    difference = bl.Layer([[1, -1]], [-1e-6], activation="relu")
    assert compute_verdicts(duplicates, difference, bl.Layer([[1]], activation="tanh"))[1] == [
        "dead"
    ]
    unproved = run_to_completion(
        classify_units(bl.Network([duplicates, difference]), POINTS, WINDOW, limit=1)
    )
    assert unproved[1].verdicts == ["silent"]


def test_bounds_prove_dead_units_after_smooth_layers_and_norms():
    smooth = bl.Layer([[1, 2], [2, -1], [1, 1]], activation="tanh")
    last = bl.Layer([[1, 1, 1], [1, 0, 0]], [-6, 0], activation="relu")
    assert (
        compute_verdicts(smooth, last)[1]
        == compute_verdicts(smooth, bl.Norm(), last)[1]
        == ["dead", "alive"]
    )


def test_data_outside_window_keeps_unit_alive():
    assert compute_verdicts(create_x_layer([0]), window=(-2, -1, 0, 1)) == [["alive"]]


def test_default_window_is_bounding_box_of_points():
    assert bl.units(bl.Network([create_x_layer([-1.5])]), POINTS)[0].verdicts == ["dead"]


def test_underflowing_signal_is_not_dead():
    tiny = bl.Layer(np.eye(2) * 1e-200, activation="relu")
    assert "dead" not in compute_verdicts(tiny, tiny, tiny)[2]


def test_gated_unit_is_off_only_where_gate_is_zero():
    gate = {"gate": [[1, 0]] * 3, "gate_bias": [-3, -1.5, 9]}
    assert compute_verdicts(create_x_layer([0, 0, 0], "relu6", **gate)) == [
        ["dead", "silent", "alive"]
    ]
    no_content = bl.Layer([[0, 0]], activation="silu", gate=[[1, 0]])
    assert compute_verdicts(no_content) == [["alive"]]


def test_fractions_and_moments_match_direct_computation():
    network = bl.mlp([2, 64, 64, 1], residual=True, bias_std=0.5)
    points = np.random.default_rng(1).normal(size=(3000, 2))
    first, second = bl.units(network, points)
    y = network.layers[0].forward(points.T)
    for health, output in [(first, y), (second, network.layers[1].layers[0].forward(y))]:
        assert_allclose(health.active, (output > 0).mean(axis=1))
        assert_allclose(health.off, (output == 0).mean(axis=1))
        assert_allclose(health.mean, output.mean(axis=1))
        assert_allclose(health.spread, output.std(axis=1))


@pytest.mark.parametrize("options", [{}, {"gated": True}, {"norm": "layer", "residual": True}])
@ignore_float_errors
def test_interval_bounds_never_mark_active_unit_off(options):
    x = get_pixel_centers(WINDOW, 64, 64)
    proved_count = 0
    for seed in range(12):
        stack = bl.mlp([2, 4, 4, 4, 1], ["gelu", "relu", "relu6"], bias_std=2, seed=seed, **options)
        network = bl.Network([bl.Features(["sin(3*x)", "x*y"]), *stack.layers])
        proofs = prove_units_off(network, subdivide_window(WINDOW, 16))
        for off, response in zip(proofs, iter_responses(network, x), strict=True):
            assert response.is_off()[off].all()
            proved_count += off.sum()
    assert proved_count


def test_dead_unit_is_off_in_every_region():
    for seed in range(10):
        network = bl.mlp([2, *[3] * 12, 1], bias_std=0.1 * (seed % 2), seed=seed)
        regions = bl.regions(network, WINDOW)
        is_ever_active = [
            (response.z > 0).any(axis=1) for response in iter_responses(network, regions.centres.T)
        ]
        for known_regions in (None, regions):
            layers = run_to_completion(
                classify_units(network, POINTS, WINDOW, known_regions=known_regions)
            )
            dead = [[verdict == "dead" for verdict in layer.verdicts] for layer in layers]
            assert dead == (~np.array(is_ever_active)).tolist()


def test_layer_health_repr():
    (health,) = bl.units(bl.Network([create_x_layer([-3, 3])]), POINTS)
    assert repr(health) == "<2 relu units: 1 alive, 1 dead; 50% active>"


@pytest.mark.parametrize("points", [np.zeros((0, 2)), [[np.nan, 0]], [1, 2, 3]])
def test_invalid_points_are_rejected(points):
    with pytest.raises(bl.InputError, match="point"):
        bl.units(bl.Network([create_x_layer([0])]), points)


def test_signal_profile_exceeds_float_range():
    network = bl.Network([bl.Layer(np.eye(2) * 1e-3, activation="tanh")] * 150)
    profile = compute_signal_profile(network, np.zeros((2, 3)))
    assert_allclose(profile.backward, -3.0 * np.arange(150, -1, -1), atol=1e-9)
    doubling = compute_signal_profile(bl.Network([bl.Layer(2 * np.eye(2))] * 4), np.ones((2, 3)))
    assert_allclose(10**doubling.forward, [1, 2, 4, 8, 16])
