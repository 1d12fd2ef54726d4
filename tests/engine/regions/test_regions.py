import tracemalloc
from itertools import islice

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import bendlab as bl
from bendlab.engine.regions import (
    RegionsTooFineError,
    TooManyRegionsError,
    explain_missing_regions,
    search_regions,
)
from bendlab.engine.tasks import run_to_completion

WINDOW = (-2, 2, -2, 2)
ACTIVATIONS = ["relu", "leaky_relu", "relu6", "abs(z)", "max(-1, min(z, 1))", "1 - abs(z - 0.5)"]


def create_reference_network(
    width, depth, modify_layer=lambda index, weight, bias: None, seed=0, activation="relu"
):
    rng = np.random.default_rng(seed)
    layers = []
    for index, inputs in enumerate([2] + [width] * (depth - 1)):
        weight = rng.normal(size=(width, inputs)) * np.sqrt(2 / inputs)
        bias = rng.normal(size=width) * 0.5
        modify_layer(index, weight, bias)
        layers.append(bl.Layer(weight, bias, activation=activation))
    return bl.Network(layers)


def remove_biases(index, weight, bias):
    bias[:] = 0


def duplicate_unit(index, weight, bias):
    weight[1] = weight[0]
    bias[1] = bias[0]


def zero_unit(index, weight, bias):
    weight[2] = 0
    bias[2] = 0


def override_first_unit(unit_weight, unit_bias):
    def modify_layer(index, weight, bias):
        if index == 0:
            weight[0] = unit_weight
            bias[0] = unit_bias

    return modify_layer


def assert_maps_match_network(network, regions):
    left, right, bottom, top = regions.window
    points = np.random.default_rng(1).uniform((left, bottom), (right, top), (300, 2))
    indices = regions.locate(points)
    (matrices, offsets) = regions.affines()
    outputs = network(points)
    mapped = np.einsum("nij,nj->ni", matrices[indices], points) + offsets[indices]
    assert_allclose(mapped, outputs, atol=1e-10 * np.abs(outputs).max())


@pytest.mark.parametrize(
    ("width", "depth", "count"),
    [
        (8, 3, 151),
        (32, 4, 5_199),
        (64, 6, 41_961),
        pytest.param(128, 8, 313_488, marks=pytest.mark.slow),
        pytest.param(256, 8, 1_194_107, marks=pytest.mark.slow),
    ],
)
def test_reference_network_region_counts(width, depth, count):
    regions = bl.regions(create_reference_network(width, depth), WINDOW)
    assert len(regions) == count
    assert regions.areas.sum() == pytest.approx(16, rel=1e-12)
    assert regions.areas.min() > 0
    assert_array_equal(regions.locate(regions.centres), np.arange(count))


@pytest.mark.parametrize(
    ("modify_layer", "count"),
    [
        (remove_biases, 36),
        (duplicate_unit, 133),
        (zero_unit, 101),
        (override_first_unit((1, -0.5), -1), 170),
        (override_first_unit((1, 1), -4), 135),
    ],
)
def test_degenerate_network_region_counts(modify_layer, count):
    network = create_reference_network(8, 3, modify_layer)
    regions = bl.regions(network, WINDOW)
    assert len(regions) == count
    assert_maps_match_network(network, regions)


def create_degenerate_network(seed):
    """Create a small network with integer weights, duplicate or opposite units, or no biases."""
    rng = np.random.default_rng(seed)
    layers = []
    inputs = 2
    has_integer_weights = seed % 2
    for _ in range(rng.integers(1, 5)):
        width = inputs if rng.random() < 0.4 else rng.integers(1, 6)
        shape = (width, inputs + 1)
        parameters = (
            rng.integers(-2, 3, shape) * 1.0 if has_integer_weights else rng.normal(size=shape)
        )
        if rng.random() < 0.4:
            parameters[-1] = parameters[0] * rng.choice([-2, -1, 0, 1])
        if rng.random() < 0.2:
            parameters[:, inputs - 1] = -parameters[:, 0]
        bias = parameters[:, -1] if rng.random() < 0.5 else None
        activation = str(rng.choice([*ACTIVATIONS, "relu", "relu", "relu", "linear"]))
        layer = bl.Layer(parameters[:, :-1], bias, activation=activation)
        layers.append(bl.Residual([layer]) if width == inputs and rng.random() < 0.5 else layer)
        inputs = width
    return bl.Network(layers)


@pytest.mark.parametrize("batch", range(4))
def test_degenerate_networks_match_exact_fractions(batch, compute_exact_areas):
    for seed in range(40 * batch, 40 * batch + 40):
        network = create_degenerate_network(seed)
        window = [WINDOW, (0, 3, -1, 1), (-0.3, 1.7, 0.1, 5)][seed % 3]
        regions = bl.regions(network, window)
        expected = compute_exact_areas(network, window)
        assert_allclose(np.sort(regions.areas), expected, atol=1e-11, err_msg=f"seed {seed}")
        assert_maps_match_network(network, regions)


@pytest.mark.parametrize("modify_layer", [remove_biases, duplicate_unit, zero_unit])
@pytest.mark.parametrize(
    "window",
    [
        *((-size, size, -size, size) for size in (1e-100, 1e-9, 1e4, 1e8, 1e12, 1e100)),
        (-1e-9, 1e-9, -1e9, 1e9),
        (-1e-4, 1e-4, -1e4, 1e4),
        (1e6, 1e6 + 1, -1e7, 1e7),
    ],
)
def test_extreme_windows_match_exact_fractions(modify_layer, window, compute_exact_areas):
    network = create_reference_network(5, 3, modify_layer, seed=4)
    assert_allclose(
        np.sort(bl.regions(network, window).areas), compute_exact_areas(network, window), 1e-6
    )


@pytest.mark.parametrize("scale", [1e-300, 1e-30, 1e30, 1e300])
def test_region_count_is_invariant_to_weight_scale(scale):
    layers = create_reference_network(8, 3).layers
    network = bl.Network([bl.Layer(layer.weight * scale, activation="relu") for layer in layers])
    assert len(bl.regions(network, WINDOW)) == 36


@pytest.mark.parametrize("seed", range(3))
def test_deep_narrow_network_keeps_regions_below_float_resolution(seed, compute_exact_areas):
    network = bl.mlp([2, *[2] * 14, 1], "leaky_relu", seed=seed)
    regions = bl.regions(network, WINDOW)
    assert_allclose(np.sort(regions.areas), compute_exact_areas(network, WINDOW), 1e-6)
    assert len(
        {np.hstack(regions.pattern(index)).tobytes() for index in range(len(regions))}
    ) == len(regions)
    assert len(regions.creases) == len(regions.crease_layers) == len(regions) - 1
    assert_maps_match_network(network, regions)


@pytest.mark.parametrize("scale", [1e-15, 1e6, 1e15])
def test_extreme_weight_to_bias_ratios_match_exact_fractions(scale, compute_exact_areas):
    layers = create_reference_network(4, 3).layers
    network = bl.Network(
        [bl.Layer(layer.weight * scale, layer.bias, activation="relu") for layer in layers]
    )
    assert_allclose(np.sort(bl.regions(network).areas), compute_exact_areas(network, WINDOW), 1e-6)


@pytest.mark.parametrize(
    ("weights", "window"),
    [
        ([[[1e200, 1e200], [1e-200, 0]]], WINDOW),
        ([[[1e100, 0], [0, 1e-100]]] * 2 + [[[1e-200, -1e200]]], WINDOW),
        ([np.eye(2)], (-1e300, 1e300, -1e-300, 1e-300)),
        ([np.eye(2)], (1e156, 1.00001e156, 1e156, 1.00001e156)),
    ],
)
def test_mixed_extreme_magnitudes_match_exact_fractions(weights, window, compute_exact_areas):
    network = bl.Network([bl.Layer(weight, activation="relu") for weight in weights])
    assert_allclose(
        np.sort(bl.regions(network, window).areas), compute_exact_areas(network, window), 1e-6
    )


def test_exact_search_matches_exact_fractions(compute_exact_areas, monkeypatch):
    monkeypatch.setattr(
        "bendlab.engine.regions.collector.RegionCollector.estimate_resolution", lambda self: 0.0
    )
    for seed in range(60):
        network = create_degenerate_network(seed)
        window = (-0.3, 1.7, 0.1, 5) if seed % 3 else WINDOW
        regions = bl.regions(network, window)
        assert_allclose(np.sort(regions.areas), compute_exact_areas(network, window), 1e-14)
        assert_maps_match_network(network, regions)


def test_unresolvable_regions_raise_too_fine_error():
    with pytest.raises(RegionsTooFineError, match="too thin"):
        bl.regions(bl.mlp([2, *[2] * 255, 1], "leaky_relu"))
    for size in (1e-200, 1e200):
        with pytest.raises(RegionsTooFineError, match="area from 1e-304 to 1e304"):
            bl.regions(create_reference_network(8, 3), (0, size, 0, size))


def test_region_count_is_invariant_to_unit_scales():
    sizes = 10.0 ** np.linspace(-40, 40, 8)
    first, second, third = create_reference_network(8, 3).layers
    first = bl.Layer(first.weight * sizes[:, None], first.bias * sizes, activation="relu")
    second = bl.Layer(second.weight / sizes, second.bias, activation="relu")
    assert len(bl.regions(bl.Network([first, second, third]), WINDOW)) == 151


def test_unit_with_canceling_inputs_is_off_and_adds_no_crease():
    pair = bl.Layer([[0.3, 0.7], [0.3, 0.7]], [0.1, 0.1], activation="relu")
    difference = bl.Layer([[0.123456789, -0.123456789]], activation="relu")
    regions = bl.regions(bl.Network([pair, difference]), WINDOW)
    assert [regions.pattern(index)[1].tolist() for index in range(len(regions))] == [[0], [0]]


@pytest.mark.parametrize("count", [1, 5, 300])
def test_lines_in_general_position_match_count_formula(count):
    angles = np.pi * np.arange(count) / count
    tangents = bl.Layer(np.c_[np.cos(angles), np.sin(angles)], np.ones(count), activation="relu")
    regions = bl.regions(bl.Network([tangents]), (-1e3, 1e3, -1e3, 1e3))
    assert len(regions) == 1 + count + count * (count - 1) // 2


def test_stacked_tent_maps_double_region_count():
    tent = bl.Layer(np.diag([1.0, 0.0]), activation="1 - abs(2*z - 1)")
    regions = bl.regions(bl.Network([tent] * 12), (0, 1, 0, 1))
    assert_array_equal(regions.areas, np.full(2**12, 2.0**-12))


@pytest.mark.parametrize("activation", ["relu", "relu6", "abs(z)"])
@pytest.mark.parametrize("residual", [False, True])
def test_regions_have_unique_patterns_and_correct_maps(activation, residual):
    network = bl.mlp([2, 24, 24, 24, 3], activation, residual=residual, bias_std=1, gain=2)
    regions = bl.regions(network, WINDOW)
    patterns = np.vstack([np.hstack(block) for block in regions.patterns()])
    assert len({row.tobytes() for row in patterns}) == len(regions) > 1000
    assert_allclose(regions.affines()[0], network.jacobian(regions.centres), atol=1e-10)
    assert_maps_match_network(network, regions)


def test_polygons_are_convex_counterclockwise_and_match_at_vertices():
    network = create_reference_network(8, 3)
    regions = bl.regions(network, WINDOW)
    for index in range(len(regions)):
        vertices = regions.polygon(index)
        (matrix, offset) = regions.affine(index)
        edges = (np.roll(vertices, -1, axis=0) - vertices) @ [1, 1j]
        assert ((np.roll(edges, -1) * edges.conj()).imag > 0).all()
        assert_allclose(vertices @ matrix.T + offset, network(vertices), atol=1e-12)


def test_creases_lie_on_kinks_of_their_layer():
    network = create_reference_network(8, 3)
    regions = bl.regions(network, WINDOW)
    assert regions.creases.shape == (150, 2, 2)
    x = regions.creases.mean(axis=1).T
    for index, layer in enumerate(network.layers):
        on_kink = np.abs(layer.compute_preactivation(x)).min(axis=0) < 1e-12
        assert_array_equal(on_kink, regions.crease_layers == index)
        x = layer.forward(x)


def test_affine_features_equal_linear_layer():
    rest = create_reference_network(8, 3).layers
    features = bl.Network([bl.Features(["(x + y)/2", "1 - y"]), *rest])
    plain = bl.Network([bl.Layer([[0.5, 0.5], [0, -1]], [0, 1]), *rest])
    assert_array_equal(bl.regions(features).vertices, bl.regions(plain).vertices)


def test_linear_network_has_one_region():
    network = bl.mlp([2, 4, 4, 2], "linear", bias_std=1)
    regions = bl.regions(network, (0, 1, 0, 3))
    assert regions.polygon(0).tolist() == [[0, 0], [1, 0], [1, 3], [0, 3]]
    assert repr(regions) == "<Regions: 1 in the window (0, 1, 0, 3), areas 3 to 3>"
    assert_maps_match_network(network, regions)


def test_locate_outside_window_returns_invalid_index():
    regions = bl.regions(create_reference_network(8, 3), WINDOW)
    assert regions.locate([[3, 0], [np.nan, 0], [np.inf, 0]]).tolist() == [-1, -1, -1]
    assert regions.locate([2, 2]) >= 0
    assert regions.locate(np.zeros((4, 5, 2))).shape == (4, 5)
    for index in (-1, 151, 0.5):
        with pytest.raises(bl.InputError, match="from 0 to 150"):
            regions.affine(index)


@pytest.mark.parametrize(
    ("network", "cause"),
    [
        (bl.mlp([2, 4, 1], "gelu"), "'gelu' is not made of straight pieces"),
        (bl.mlp([2, 4, 1], "elu"), "'elu'"),
        (bl.mlp([2, 4, 1], gated=True), "gate"),
        (bl.mlp([2, 4, 4, 1], norm="rms", residual=True), "norm"),
        (bl.Network([bl.Features(["x", "x*y"])]), r"'x\*y' is not affine"),
    ],
)
def test_nonlinear_network_error_names_cause(network, cause):
    with pytest.raises(bl.InputError, match=cause) as error:
        search_regions(network, WINDOW)
    assert explain_missing_regions(network) == str(error.value)


def test_search_stops_when_count_exceeds_limit():
    assert len(bl.regions(create_reference_network(8, 3), limit=151)) == 151
    updates = []
    with pytest.raises(TooManyRegionsError, match="at most 1,000 regions"):
        bl.regions(create_reference_network(256, 8), limit=1000, progress=updates.append)
    assert len(updates) < 50


def test_progress_is_monotonic_and_ends_complete():
    updates = []
    regions = bl.regions(create_reference_network(48, 4), progress=updates.append)
    assert (np.diff(updates, axis=0) >= 0).all()
    assert updates[-1] == (len(regions), pytest.approx(1))


def test_paused_search_restores_warnings_and_resumes():
    task = search_regions(create_reference_network(32, 4), WINDOW)
    assert len(list(islice(task, 5))) == 5
    assert np.geterr()["over"] == "warn"
    assert len(run_to_completion(task)) == 5_199


def test_polygon_with_many_vertices_keeps_memory_bounded():
    angles = 2 * np.pi * np.arange(501) / 501
    ring = bl.Layer(np.c_[np.cos(angles), np.sin(angles)], np.ones(501), activation="relu")
    tracemalloc.start()
    regions = bl.regions(bl.Network([ring]), WINDOW)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(regions.polygon(regions.locate([0, 0]))) == 501
    assert peak < 100e6


def test_progress_must_be_callable():
    with pytest.raises(bl.InputError, match="progress to be a function, got True"):
        bl.regions(bl.mlp([2, 2, 1]), progress=True)
