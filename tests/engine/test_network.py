from fractions import Fraction

import numpy as np
import pytest
import torch
from torch.nn import functional

import bendlab as bl
from bendlab.engine.jacobian_fields import sample_field

M = [[1, 0.5], [0.5, 1]]
GATE = [[0, 1], [1, 0]]


@pytest.mark.parametrize(
    ("v", "options", "expected_output", "expected_norm"),
    [
        ((-1, -1), {}, (-1.5, -1.5), 1.5811388301),
        ((-1, -1), {"activation": "relu"}, (0, 0), 0),
        ((-1, -1), {"activation": "gelu"}, (-0.100428423,) * 2, 0.2019284941),
        ((-1, -1), {"activation": "silu", "gate": GATE}, (0.4034121321,) * 2, 0.5125650234),
        ((-1.5, 1), {"activation": "ReLU"}, (0, 0.25), 1.1180339887),
        ((-1.5, 1), {"activation": "gelu"}, (-0.1588080094, 0.1496753507), 0.7829434501),
        (
            (-1.5, 1),
            {"activation": "silu", "gate": GATE},
            (-0.7310585786, -0.0684095714),
            0.97312809,
        ),
    ],
)
def test_reference_values(v, options, expected_output, expected_norm):
    network = bl.Network([bl.Layer(M, **options)])
    assert network(v) == pytest.approx(expected_output, abs=1e-9)
    assert np.linalg.norm(network.jacobian(v)) == pytest.approx(expected_norm, abs=1e-9)


@pytest.mark.parametrize(("depth", "slope"), [(20, 1.271777667e-13), (50, 4.495266904e-33)])
def test_deep_sigmoid_stack_preserves_small_slope(depth, slope):
    network = bl.Network([bl.Layer(np.eye(2), activation="sigmoid")] * depth)
    assert network.jacobian([0, 0])[0, 0] == pytest.approx(slope, rel=1e-9, abs=0)


def create_network_with_all_layer_types(seed):
    """Return a network, its PyTorch equivalent, the parameters of that, and an input point."""
    rng = np.random.default_rng(seed)
    shapes = [(5, 3), (5,), (5,), (5,), (4, 5), (4,), (4, 5), (4,), (5, 4), (5,), (3, 5)]
    p = [rng.normal(size=shape) for shape in shapes]
    gated = bl.Layer(p[4], p[5], activation="silu", gate=p[6], gate_bias=p[7], beta=1.7)
    network = bl.Network(
        [
            bl.Features(["x", "sin(y)", "x*y"]),
            bl.Layer(p[0], p[1], activation="gelu"),
            bl.Residual([bl.Norm("layer", p[2], p[3]), gated, bl.Layer(p[8], activation="relu")]),
            bl.Norm("rms", p[9], eps=1e-3),
            bl.Layer(p[10]),
        ]
    )

    def torch_forward(x, t):
        h = torch.stack([x[0], x[1].sin(), x[0] * x[1]])
        h = functional.gelu(t[0] @ h + t[1], approximate="tanh")
        n = functional.layer_norm(h, (5,), t[2], t[3])
        g = t[6] @ n + t[7]
        h = h + torch.relu(t[8] @ (g * torch.sigmoid(1.7 * g) * (t[4] @ n + t[5])))
        return t[10] @ functional.rms_norm(h, (5,), t[9], 1e-3)

    return network, torch_forward, [torch.tensor(array) for array in p], rng.normal(size=2)


@pytest.mark.parametrize("seed", range(8))
def test_forward_tangent_and_backward_match_pytorch(seed):
    network, torch_forward, parameters, x = create_network_with_all_layer_types(seed)
    input_jacobian, parameter_jacobians = torch.func.jacrev(torch_forward, (0, 1))(
        torch.tensor(x), parameters
    )
    np.testing.assert_allclose(network(x), torch_forward(torch.tensor(x), parameters), rtol=1e-11)
    np.testing.assert_allclose(network.jacobian(x), input_jacobian, rtol=1e-9)
    np.testing.assert_allclose(network.jacobian(x, method="differences"), input_jacobian, atol=1e-6)

    dy = np.array([0.3, -2, 1])
    dx, gradients = network.backward(network.linearize(x[:, None])[1], dy[:, None])
    np.testing.assert_allclose(dx[:, 0], dy @ input_jacobian.numpy(), rtol=1e-9)
    for gradient, jacobian in zip(gradients, parameter_jacobians, strict=True):
        np.testing.assert_allclose(
            gradient.sum_over_points(), np.tensordot(dy, jacobian, 1), atol=1e-11
        )
    expected_norm = (
        torch.cat([jacobian.flatten() for jacobian in parameter_jacobians]).norm().item()
    )
    assert sample_field(network, x[:, None], "weights").values[0] == pytest.approx(expected_norm)
    assert sample_field(network, x[:, None], "weights", step=1e-3).values[0] == pytest.approx(
        expected_norm, rel=1e-5
    )


@pytest.mark.parametrize("shape", [(2,), (0, 2), (3, 4, 2), (20_000, 2)])
def test_network_accepts_any_batch_shape(shape):
    network = bl.mlp([2, 4, 3])
    points = np.random.default_rng(0).normal(size=shape)
    assert network(points).shape == (*shape[:-1], 3)
    # With zero biases a ReLU network is its Jacobian times the point.
    np.testing.assert_allclose(
        (network.jacobian(points) @ points[..., None])[..., 0], network(points)
    )


def test_layer_stores_frozen_copies_of_array_likes():
    weight = np.eye(2)
    layer = bl.Layer(weight)
    weight[0, 0] = 9
    tensor = torch.eye(2, requires_grad=True)
    assert layer == bl.Layer(tensor) == bl.Layer([[Fraction(1), 0], (0, 1)])
    with pytest.raises(ValueError, match="read-only"):
        layer.weight[0, 0] = 2
    with pytest.raises(AttributeError, match="frozen"):
        layer.beta = 2


@pytest.mark.parametrize(
    ("create", "message"),
    [
        (lambda: bl.Layer([1, 2]), r"shape \(outputs, inputs\), got \(2,\)"),
        (lambda: bl.Layer([[1, 2], [3]]), "regular array"),
        (lambda: bl.Layer([["1", "2"]]), "real numbers"),
        (lambda: bl.Layer([[1j, 2]]), "real numbers"),
        (lambda: bl.Layer([[1, np.nan]]), r"finite, got nan at \[0, 1\]"),
        (lambda: bl.Layer(M, [1, 2, 3]), r"bias to have shape \(2,\)"),
        (lambda: bl.Layer(M, gate_bias=[0, 0]), "a gate"),
        (lambda: bl.Layer(M, activation="swiglu"), "with a gate"),
        (lambda: bl.Layer(M, beta=np.inf), "beta"),
        (lambda: bl.Norm("batch"), "layer"),
        (lambda: bl.Network([]), "at least one"),
        (lambda: bl.Network([M]), "Expected a Layer"),
        (lambda: bl.Network([bl.Layer(M), bl.Layer(np.eye(3))]), r"layers\[1\].*2 values arrive"),
        (lambda: bl.Network([bl.Residual([bl.Layer([[1, 2]])])]), "keep its width"),
        (lambda: bl.Network([bl.Layer(M), bl.Features(["x"])]), "first layer"),
        (lambda: bl.Network([bl.Layer(M)] * 257), "256 layers"),
        (lambda: bl.mlp([2, 9000, 9000, 1]), "50,000,000 weights"),
        (lambda: bl.mlp([2, 2])([1, 2, 3]), r"\(\.\.\., 2\)"),
        (lambda: bl.mlp([2, 2]).jacobian([1, 2], method="guess"), "differences"),
    ],
)
def test_invalid_input_raises_descriptive_error(create, message):
    with pytest.raises(bl.InputError, match=message):
        create()


def test_mlp_weights_depend_only_on_seed():
    default_network = bl.mlp([2, 8, 8, 1], seed=3)
    gated_network = bl.mlp([2, 8, 8, 1], "tanh", gated=True, residual=True, norm="rms", seed=3)
    dense_layers = [leaf for leaf in gated_network.iter_leaves() if isinstance(leaf, bl.Layer)]
    assert all(
        (a.weight == b.weight).all()
        for a, b in zip(default_network.layers, dense_layers, strict=True)
    )
    weight = bl.mlp([2, 8, 8, 1], init="orthogonal", gain=2).layers[1].weight
    np.testing.assert_allclose(weight @ weight.T, 4 * np.eye(8), atol=1e-12)


def test_torch_module_error_suggests_from_torch():
    for function in (bl.regions, bl.Scene):
        with pytest.raises(bl.InputError, match=r"bl\.from_torch"):
            function(torch.nn.Linear(2, 2))
