"""Convolutional networks: their import, and each use of the imported layers, against PyTorch."""

import runpy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import bendlab as bl
from bendlab.engine.geometry.subspaces import fit_plane
from bendlab.engine.jacobian_fields import sample_field
from bendlab.engine.kinks import snap_to_kinks
from bendlab.engine.layers import Conv, MaxPool, Parallel, Softmax, Sparse
from bendlab.engine.regions import search
from bendlab.lab.export.torch_script import generate_torch_script


class Apply(nn.Module):
    def __init__(self, function, *modules):
        super().__init__()
        self.function = function
        self.parts = nn.ModuleList(modules)

    def forward(self, x):
        return self.function(x, *self.parts)


def build_block(inputs, outputs, stride):
    branch = nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
        nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False),
        nn.BatchNorm2d(outputs),
    )
    shortcut = nn.Identity()
    if stride > 1:
        shortcut = nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs))
    return Apply(lambda x, branch, shortcut: branch(x).add_(shortcut(x)).relu_(), branch, shortcut)


BODIES = {
    "stride": lambda: [nn.Conv2d(2, 3, (3, 2), (2, 1), (1, 0)), nn.ReLU()],
    "groups": lambda: [nn.Conv2d(2, 4, 2, padding=1, dilation=2, groups=2), nn.LeakyReLU()],
    "stack": lambda: [
        nn.Conv2d(2, 1, 3, padding=1),
        nn.LeakyReLU(),
        nn.AvgPool2d(2, 1),
        nn.Conv2d(1, 2, 3, 2),
        nn.ReLU(),
    ],
    "same": lambda: [nn.Conv2d(2, 2, 2, padding="same"), nn.ReLU6()],
    "reflect": lambda: [nn.Conv2d(2, 2, 3, padding=1, padding_mode="reflect"), nn.ReLU()],
    "1d": lambda: [
        nn.Flatten(2),
        nn.Conv1d(2, 3, 4, 2, 1),
        nn.ReLU(),
        nn.MaxPool1d(2),
        nn.AvgPool1d(2),
    ],
    "3d": lambda: [nn.Unflatten(1, (1, 2)), nn.Conv3d(1, 2, 2), nn.MaxPool3d((1, 2, 2))],
    "max": lambda: [nn.Conv2d(2, 2, 3, padding=1), nn.ReLU(), nn.MaxPool2d(3, 2, 1)],
    "max_ceil": lambda: [nn.MaxPool2d(2, 3, 1, dilation=2, ceil_mode=True)],
    "average": lambda: [nn.ReLU(), nn.AvgPool2d(3, 2, 1, ceil_mode=True)],
    "average_inside": lambda: [nn.ReLU(), nn.AvgPool2d(3, 2, 1, count_include_pad=False)],
    "adaptive": lambda: [nn.ReLU(), nn.AdaptiveAvgPool2d((4, 3)), nn.AdaptiveMaxPool2d((3, 2))],
    "maxout": lambda: [
        nn.Flatten(),
        nn.Linear(60, 12),
        Apply(lambda x: x.view(-1, 4, 3).max(2).values),
    ],
    "resnet": lambda: [build_block(2, 2, 1), build_block(2, 3, 2), nn.AdaptiveAvgPool2d(1)],
    "preactivation": lambda: [nn.Conv2d(2, 2, 3), nn.ReLU(), nn.BatchNorm2d(2), nn.PReLU(2)],
    "cat": lambda: [Apply(lambda x, a: torch.cat([x, a(x).relu()], 1), nn.Conv2d(2, 1, 1))],
    "softmax": lambda: [nn.Conv2d(2, 2, 3), nn.GELU(), nn.MaxPool2d(2)],
    "log_softmax": lambda: [nn.Conv2d(2, 2, 3), nn.Tanh(), nn.MaxPool2d(2), nn.ReLU()],
}
HEADS = {"softmax": nn.Softmax(1), "log_softmax": nn.LogSoftmax(1)}
PIECEWISE_LINEAR = [name for name in BODIES if name not in HEADS]
POINTS = np.random.default_rng(0).uniform(-2, 2, (40, 2))

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")


def import_case(name):
    """Return the imported network, the module as a function of plane points, and the module."""
    torch.manual_seed(0)
    samples = torch.randn(3, 2, 6, 5, dtype=torch.float64)
    body = nn.Sequential(*BODIES[name](), nn.Flatten()).double()
    width = body(samples).shape[1]  # Also gives the batch norms their statistics.
    module = nn.Sequential(body, nn.Linear(width, 3), HEADS.get(name, nn.Identity()))
    module.double().eval()
    origin, basis = map(torch.tensor, fit_plane(samples.flatten(1).numpy()))

    def evaluate_module(points):
        return module((origin + torch.as_tensor(points) @ basis.T).reshape(-1, 2, 6, 5))

    return bl.from_torch(module, samples), evaluate_module, module


def convert_to_dense(layers, width):
    """Yield the same map as dense layers and residual blocks."""
    for layer in layers:
        if isinstance(layer, Conv | Sparse):
            bias = layer.compute_content(np.zeros((width, 1)))
            matrix = layer.multiply_weight(layer.weight, np.eye(width))
            yield bl.Layer(matrix, bias[:, 0], activation=layer.activation)
        else:
            yield layer
        width = layer.get_output_width(width)


@pytest.mark.parametrize("name", BODIES)
def test_values_and_derivatives_match_pytorch(name):
    network, evaluate_module, _ = import_case(name)
    points = torch.tensor(POINTS, requires_grad=True)
    expected = evaluate_module(points)
    np.testing.assert_allclose(network(POINTS), expected.detach(), atol=1e-12)
    rows = [torch.autograd.grad(y.sum(), points, retain_graph=True)[0] for y in expected.T]
    np.testing.assert_allclose(network.jacobian(POINTS), torch.stack(rows, 1), atol=1e-12)

    exported = bl.to_torch(network)
    cotangent = np.random.default_rng(1).normal(size=expected.shape)
    exported(points).backward(torch.tensor(cotangent))
    dx, gradients = network.backward(network.linearize(POINTS.T)[1], cotangent.T)
    np.testing.assert_allclose(dx.T, points.grad, atol=1e-12)
    for gradient, parameter in zip(gradients, exported.parameters(), strict=True):
        np.testing.assert_allclose(gradient.sum_over_points(), parameter.grad, atol=1e-11)

    square_sum = sum(
        gradient.square().sum()
        for y in exported(points[0])
        for gradient in torch.autograd.grad(y, list(exported.parameters()), retain_graph=True)
    )
    field = sample_field(network, POINTS[:1].T, "weights")
    assert field.values[0] == pytest.approx(square_sum.sqrt().item())


@pytest.mark.parametrize("name", BODIES)
def test_network_survives_saving_and_export(name, tmp_path):
    network, _, _ = import_case(name)
    bl.save(network, tmp_path / "scene.json")
    assert bl.load(tmp_path / "scene.json").network == network
    script_path = tmp_path / "network.py"
    script_path.write_text(generate_torch_script(network))
    namespace = runpy.run_path(script_path)
    outputs = namespace["model"](torch.tensor(POINTS)).detach()
    np.testing.assert_allclose(outputs, network(POINTS), atol=1e-12)
    reimported = bl.from_torch(bl.to_torch(network))
    np.testing.assert_allclose(reimported(POINTS), network(POINTS), atol=1e-12)
    snapped = snap_to_kinks(network, (0.5, 0.25)).network
    np.testing.assert_allclose(snapped([0.5, 0.25]), network([0.5, 0.25]), atol=1e-12)


@pytest.mark.parametrize("name", PIECEWISE_LINEAR)
def test_regions_match_pytorch_and_dense_layers(name):
    network, evaluate_module, _ = import_case(name)
    regions = bl.regions(network)
    assert regions.areas.sum() == pytest.approx(16)
    matrices, offsets = regions.affines()
    # A convex region is right if its map holds at all of its vertices and at its center.
    owners = np.arange(len(regions)).repeat(np.diff(regions.starts))
    for points, indices in [
        (regions.vertices, owners),
        (regions.centres, np.arange(len(regions))),
        (POINTS, regions.locate(POINTS)),
    ]:
        actual = np.matvec(matrices[indices], points) + offsets[indices]
        np.testing.assert_allclose(actual, evaluate_module(points.copy()).detach(), atol=1e-10)
    dense_regions = bl.regions(bl.Network(convert_to_dense(network.layers, 2)))
    np.testing.assert_allclose(np.sort(regions.areas), np.sort(dense_regions.areas), atol=1e-10)


@pytest.mark.parametrize("name", ["stack", "max", "resnet"])
def test_exact_search_finds_the_same_regions(name, monkeypatch):
    network, _, _ = import_case(name)
    expected = bl.regions(network, (-1, 1, -1, 1))
    monkeypatch.setattr(search, "MIN_RELATIVE_THICKNESS", 2.0)
    actual = bl.regions(network, (-1, 1, -1, 1))
    assert actual._stored_patterns
    np.testing.assert_allclose(np.sort(actual.areas), np.sort(expected.areas), atol=1e-10)


def test_resnet_block_keeps_its_structure():
    network, _, _ = import_case("resnet")
    layer_types = [type(layer) for layer in network.layers]
    assert layer_types == [bl.Layer, bl.Residual, Sparse, Parallel, Sparse, Sparse, bl.Layer]
    branches = network.layers[3].branches
    assert [[layer.weight.shape for layer in branch.layers] for branch in branches] == [
        [(3, 2, 3, 3), (3, 3, 3, 3)],
        [(3, 2, 1, 1)],
    ]
    assert [len(health.verdicts) for health in bl.units(network, POINTS)] == [60, 60, 27, 27]


def test_channels_last_module_imports_the_same_network():
    _, _, module = import_case("resnet")
    samples = torch.randn(3, 2, 6, 5)
    expected = bl.from_torch(module, samples)
    assert bl.from_torch(module.to(memory_format=torch.channels_last), samples) == expected


def test_dead_channel_and_true_zero_gradient():
    plane = bl.Layer(np.random.default_rng(0).normal(size=(4, 2)), activation="tanh")
    pool = MaxPool.from_window((2, 3), 3)
    for bias, verdicts in [(-3.0, {"dead"}), (3.0, {"alive"})]:
        conv = Conv(np.ones((2, 1, 2)), [-3, bias], input_shape=(1, 4), activation="relu")
        network = bl.Network([plane, conv, pool, Softmax()])
        health = bl.units(network, POINTS)[1]
        assert set(health.verdicts[:3]) == {"dead"}
        assert set(health.verdicts[3:]) == verdicts
        assert (sample_field(network, POINTS.T, "gradient").void == (bias < 0)).all()


def test_saturated_softmax_has_a_nonzero_gradient():
    network = bl.Network([bl.Layer(np.eye(2)), Softmax()])
    assert network.jacobian([100, 0])[0, 0] == pytest.approx(np.exp(-100), rel=1e-12, abs=0)
    field = sample_field(network, np.array([[2000.0], [0.0]]), "gradient")
    assert (field.values[0], field.void[0], field.flattened[0]) == (0, False, True)


def test_unsupported_uses_are_refused_by_name():
    with pytest.raises(bl.InputError, match=r"Training .* Conv"):
        bl.train(import_case("stride")[0], POINTS, np.zeros((40, 3)), 1)
    with pytest.raises(bl.InputError, match="softmax"):
        bl.regions(bl.Network([bl.Layer(np.eye(2)), Softmax()]))


@pytest.mark.parametrize(
    ("create_layer", "message"),
    [
        (lambda: Conv(np.ones((1, 1, 5)), input_shape=(1, 3)), "kernel that fits"),
        (lambda: Conv(np.ones((1, 2, 1)), input_shape=(1, 3)), "weight to have shape"),
        (lambda: Conv(np.ones((1, 1, 1)), input_shape=(2, 3), groups=2), "groups to divide"),
        (lambda: Conv(np.ones((1, 1, 1)), input_shape=(1, 3), stride=0), "stride"),
        (lambda: Conv(np.ones((1, 1, 1)), input_shape=(1, 3), padding=60_000), "65,536 units"),
        (lambda: Conv(np.ones((1, 1, 1)), input_shape=3), "input_shape"),
        (lambda: MaxPool([[0, 2]], inputs=2), "integers from 0 to 1"),
        (lambda: MaxPool.from_window((1, 4), 2, padding=2), "reach the input"),
        (lambda: Parallel([[Softmax()]]), "two or more"),
        (lambda: bl.Network([Parallel([[], [bl.Layer([[1, 2]])]])]), "one width"),
    ],
)
def test_invalid_layers_are_rejected(create_layer, message):
    with pytest.raises(bl.InputError, match=message):
        create_layer()


@pytest.mark.parametrize(
    ("function", "activation"),
    [
        (lambda z: torch.where(z > 0, z, 0.01 * z), "leaky_relu"),
        (lambda z: torch.where(z <= 0, torch.zeros_like(z), z), "relu"),
        (lambda z: z * (z > 0).float(), "relu"),
        (lambda z: z.masked_fill(~(z > 0), 0), "relu"),
        (lambda z: torch.where(z < 0, z.expm1(), z), "elu"),
        (lambda z: torch.where(z.abs() < 1, z * z / 2, z.abs() - 0.5), None),
        (lambda z: torch.where(z > 0.3, z, torch.linspace(0, 1, 4) * (z - 0.3) + 0.3), None),
        (lambda z: torch.where(z > (flipped := z.flip(1)), z, flipped), None),
        (lambda z: functional.rrelu(z, 0.005, 0.015), "leaky_relu"),
        (lambda z: z.view(-1, 2, 2).amin(1), None),
    ],
)
def test_selecting_activations_are_imported(function, activation):
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(2, 4), Apply(function))
    network = bl.from_torch(module)
    expected = module(torch.tensor(POINTS).float()).detach()
    np.testing.assert_allclose(network(POINTS), expected, atol=1e-5)
    assert activation in (None, network.layers[0].activation)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda z: torch.where(z > 1, z, 0), "where whose result jumps at 1"),
        (lambda z: z + (z > 0), "add on a comparison"),
        (lambda z: z + z.max(1, keepdim=True).indices, "indices of a maximum"),
        (lambda z: z.max(1).indices, "got indices"),
        (lambda z: z.softmax(0), "softmax across the batch"),
        (lambda z: functional.rrelu(z, training=True), "RReLU .*random"),
        (lambda z: functional.conv_transpose1d(z[:, None], torch.ones(1, 1, 2)), "transposed"),
    ],
)
def test_unsupported_operations_are_refused_by_name(function, message):
    with pytest.raises(bl.InputError, match=message):
        bl.from_torch(nn.Sequential(nn.Linear(2, 4), Apply(function)))
