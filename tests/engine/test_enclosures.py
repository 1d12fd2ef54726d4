"""Zeros, ranks and unit states where rounding puts a value on a threshold, against mpmath."""

import mpmath as mp
import numpy as np
import pytest

import bendlab as bl
from bendlab.engine.formulas.formula import compile_activation
from bendlab.engine.jacobian_fields import sample_field
from bendlab.engine.layers.interpolation import InterpolatedLayer
from bendlab.engine.units import iter_responses

IDENTITY = np.eye(2)
DIGITS = 1000
"""Enough to resolve 1 − tanh(z) and softplus(−z) up to z = 900."""


def sigmoid(z):
    return 1 / (1 + mp.exp(-z))


def softplus(z):
    return mp.log1p(mp.exp(z))


ORACLES = {
    "linear": lambda z: z,
    "relu": lambda z: max(z, 0),
    "relu2": lambda z: max(z, 0) ** 2,
    "relu6": lambda z: min(max(z, 0), 6),
    "elu": lambda z: z if z > 0 else mp.expm1(z),
    "tanh": mp.tanh,
    "sigmoid": sigmoid,
    "softplus": softplus,
    "silu": lambda z: z * sigmoid(z),
    "max(tanh(z), -1)": mp.tanh,
    "relu(softplus(z))": softplus,
    "max(2*tanh(z), -2)": lambda z: 2 * mp.tanh(z),
    "min(6*sigmoid(z), 6)": lambda z: 6 * sigmoid(z),
    "max(softplus(z) + 1, 1)": lambda z: softplus(z) + 1,
    "relu(-silu(z))": lambda z: max(-z * sigmoid(z), 0),
    "relu(-softplus(z))": lambda z: mp.mpf(0),
    "relu(tanh(z) - tanh(2*z))": lambda z: max(mp.tanh(z) - mp.tanh(2 * z), 0),
    "max(softplus(z) - z, 0)": lambda z: softplus(-z),
    "min(exp(z), 6)": lambda z: min(mp.exp(z), 6),
}


def sample_point(layers, point, quantity="gradient"):
    result = sample_field(bl.Network(layers), np.array(point, dtype=float)[:, None], quantity)
    return result._make(field.item() for field in result)


def create_layer(activation, scale=1.0, bias=0.0):
    return bl.Layer(scale * IDENTITY, [bias, bias], activation=activation)


@pytest.mark.parametrize("activation", ORACLES)
@np.errstate(all="ignore")
def test_formula_is_flat_only_where_mpmath_is(activation):
    inputs = np.array([-800, -700, -300, -40, -20, -1, 0.5, 20, 40, 300, 800.0])
    with mp.workdps(DIGITS):
        oracle = ORACLES[activation]
        expected = np.array([oracle(mp.mpf(z)) == oracle(mp.mpf(z) - 0.001) for z in inputs])
    flat = compile_activation(activation).is_flat_at(inputs)
    void = sample_field(
        bl.Network([create_layer(activation)]), np.stack([inputs] * 2), "gradient"
    ).void
    assert not ((flat | void) & ~expected).any()
    if "tanh(2*z)" not in activation:  # Bounds cannot order two saturated values.
        assert flat.tolist() == void.tolist() == expected.tolist()


def test_unreachable_limit_preserves_slope():
    network = bl.Network([create_layer("max(tanh(z), -1)")])
    assert network.jacobian([-20, -20])[0, 0] == pytest.approx(1.699341702e-17, rel=1e-9, abs=0)


@pytest.mark.parametrize(
    ("layers", "z"),
    [
        ([create_layer("softplus"), create_layer("relu")], -800),
        ([create_layer("sigmoid"), create_layer("relu", -1, 1)], 40),
        ([create_layer("tanh"), create_layer("relu", 1, 1)], -20),
        ([create_layer("tanh"), create_layer("linear", 1, 1), create_layer("relu2")], -20),
        ([create_layer("tanh"), create_layer("(z - 1)^2")], 20),
        ([create_layer("softplus"), bl.Norm("rms"), create_layer("relu")], -800),
        ([create_layer("softplus"), bl.Layer(IDENTITY, activation="relu", gate=IDENTITY)], -800),
        ([bl.Residual([create_layer("softplus", -1)]), create_layer("relu", 1, -800)], 800),
        ([bl.Features(["softplus(x)", "sigmoid(y)"]), create_layer("relu")], -800),
        ([bl.Features(["max(2*tanh(x), -2)", "relu(3*exp(y))"])], -800),
        ([create_layer("relu", 1e-30)] * 20, 1),
        ([create_layer("relu", 1e-200)], 1e-200),
        ([create_layer("max(z + 1, 1)")], 1e-20),
        ([create_layer("relu(z^3)")], 1e-200),
        ([create_layer("z^3 + z^5")], 1e-200),
        ([create_layer("z - sin(z)")], 1e-9),
    ],
)
def test_value_rounded_onto_a_threshold_is_not_a_zero(layers, z):
    result = sample_point(layers, (z, z))
    assert not result.void
    assert not result.flattened
    if any(isinstance(layer, bl.Layer) for layer in layers):
        assert not sample_point(layers, (z, z), "weights").void
    for statistics in bl.units(bl.Network(layers), [[z, z]], sorted([z, 2 * z]) * 2):
        assert set(statistics.verdicts) <= {"saturated", "alive"}
        assert not statistics.off.any()


@pytest.mark.parametrize(
    ("layers", "z"),
    [
        ([create_layer("softplus"), create_layer("relu", -1)], -800),
        ([create_layer("softplus"), create_layer("relu", -1)], -700),
        ([create_layer("sigmoid"), create_layer("relu", 1, -1)], 40),
        ([create_layer("softplus"), create_layer("relu"), create_layer("relu", 1, -1)], -800),
        ([create_layer("relu", 1e-30)] * 20 + [create_layer("relu", -1)], 1),
        ([create_layer("gelu"), create_layer("relu"), create_layer("relu")], -1),
        ([create_layer("relu(z/6 + 0.5)")], -3),
    ],
)
def test_true_zero_at_a_tie_stays_void_and_off(layers, z):
    assert sample_point(layers, (z, z)).void
    assert set(bl.units(bl.Network(layers), [[z, z]])[-1].verdicts) <= {"dead", "silent"}


def test_stationary_point_stays_void():
    assert sample_point([create_layer("z - sin(z)")], (0, 0)).void


def test_interpolated_layer_resolves_ties():
    end = bl.Network([create_layer("relu", 1e-200)])
    interpolation = InterpolatedLayer(bl.Network([create_layer("linear", 0)]), end, 0.5)
    assert not sample_point([interpolation], (1e-200, 1e-200)).void


def evaluate_exactly(layers, point):
    """Return the output and each layer's pre-activations in mpmath."""
    x = point
    preactivations = []
    for layer in layers:
        z = [
            mp.fdot(row, x) + b
            for row, b in zip(layer.weight.tolist(), layer.bias.tolist(), strict=True)
        ]
        preactivations.append(z)
        x = [ORACLES[layer.activation](value) for value in z]
    return x, preactivations


@pytest.mark.parametrize("seed", range(60))
@np.errstate(all="ignore")
def test_random_network_zeros_match_mpmath(seed):
    rng = np.random.default_rng(seed)
    activations = [rng.choice(["tanh", "sigmoid", "softplus", "silu", "elu"])]
    activations += [*rng.choice(list(ORACLES)[:-1], rng.integers(0, 2)), "relu"]
    layers = [
        bl.Layer(
            rng.choice([-1, 0, 0, 1], (2, 2)) if index else IDENTITY,
            rng.choice([-1, 0, 0, 1], 2),
            activation=str(activation),
        )
        for index, activation in enumerate(activations)
    ]
    network = bl.Network(layers)
    points = rng.choice([-800, -300, -40, -20, 20, 40, 300], (2, 6)) + rng.uniform(size=(2, 6))
    result = sample_field(network, points, "gradient")
    off = list(iter_responses(network, points))[-1].is_off()
    with mp.workdps(DIGITS):
        step = mp.mpf("1e-20")
        for index, (x, y) in enumerate(points.T.tolist()):
            output, preactivations = evaluate_exactly(layers, [mp.mpf(x), mp.mpf(y)])
            for unit in np.flatnonzero(off[:, index]):
                assert preactivations[-1][unit] <= 0
            if result.void[index] or result.flattened[index]:
                (a, c), (b, d) = (
                    np.subtract(evaluate_exactly(layers, perturbed_point)[0], output)
                    for perturbed_point in ([x + step, mp.mpf(y)], [mp.mpf(x), y + step])
                )
                assert abs(a * d - b * c) <= 1e-12 * abs(a * d)
                assert not (result.void[index] and (a or b or c or d))
