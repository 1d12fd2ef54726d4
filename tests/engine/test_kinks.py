from fractions import Fraction

import numpy as np
import pytest

import bendlab as bl
from bendlab.engine.kinks import snap_to_kinks
from bendlab.lab.rendering import readouts
from bendlab.lab.rendering.single_layer import SingleLayer, interpolate_network
from bendlab.lab.views.backprop import derivation
from bendlab.lab.views.backprop.gradients import run_backpropagation

M = [[1, 3], [-2, 0]]
V = (-0.3, 0.1)
RELU = SingleLayer(bl.Layer(M, activation="relu"), False)


def test_readout_uses_snapped_values():
    network = RELU.to_network()
    readout = readouts.compute_readout(bl.Scene(network), network, V, None)
    assert readout.on_kink
    assert readout.image == [0, 0.6]
    assert readout.jacobian == [[0, 0], [-2, 0]]
    assert (readout.gradient.number, readout.gradient.flattened) == (2, True)
    assert readouts.compute_graph_points(RELU, V)[0] == (0, 0, 0)
    assert [step.value[0] for step in readouts.compute_forward_steps(RELU, V)] == [-0.3, 0, 0]
    assert snap_to_kinks(interpolate_network(network, 1.5), V).network(V)[0] == 0


def test_derivation_uses_snapped_values():
    sections = derivation.build_sections(RELU, V, (1, 1))
    assert "on a kink" in sections[-1].note
    lines = [line for section in sections for line in section.forward + section.backward]
    assert not any("10^{-17}" in line.equation for line in lines)
    assert not run_backpropagation(RELU.to_network(), V, (1, 1)).gradients[1][0].any()


@pytest.mark.parametrize(
    ("activation", "kink", "left_slope"),
    [("relu", 0, 0), ("leaky_relu", 0, 0.01), ("relu6", 6, 1), ("max(z, 2*z - 0.5)", 0.5, 1)],
)
def test_kinks_match_exact_fractions(activation, kink, left_slope):
    rng = np.random.default_rng(0)
    for _ in range(25):
        a, b, x, y = (Fraction(int(n), 10) for n in rng.integers(1, 40, 4) * [1, -1, 1, 1])
        bias = float(Fraction(kink) - a * x - b * y)
        network = bl.Network([bl.Layer([[float(a), float(b)]], [bias], activation=activation)])
        point = (float(x), float(y))
        snapped, on_kink = snap_to_kinks(network, point)
        assert on_kink
        assert snapped.jacobian(point)[0, 0] == pytest.approx(left_slope * float(a), abs=0)
        assert not snap_to_kinks(network, (float(x) + 1e-11, float(y))).on_kink


@pytest.mark.parametrize("activation", ["linear", "gelu", "elu", "relu2"])
def test_continuous_slope_is_not_a_kink(activation):
    snapped, on_kink = snap_to_kinks(bl.Network([bl.Layer(M, activation=activation)]), V)
    assert not on_kink
    assert snapped(V)[0] == 0


@pytest.mark.parametrize("first_activation", ["relu", "softplus"])
def test_zero_behind_a_flat_or_saturated_layer_is_not_a_kink(first_activation):
    layers = [bl.Layer(np.eye(2), activation=name) for name in (first_activation, "relu")]
    assert not snap_to_kinks(bl.Network(layers), (-800, -800)).on_kink
