"""`bl.from_torch`, compared with the outputs and gradients of the imported module."""

import copy
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch_oracle import assert_matches_module

import bendlab as bl
from bendlab.pytorch.importing.conversion import build_module_scene


class Custom(nn.Module):
    """Applies `function(self, hidden)` between two linear layers."""

    def __init__(self, function):
        super().__init__()
        torch.manual_seed(0)
        self.function = function
        self.first = nn.Linear(2, 6)
        self.last = nn.Linear(6, 2, bias=False)
        self.fc1 = nn.Linear(6, 6)
        self.fc2 = nn.Linear(6, 6, bias=False)
        self.fused = nn.Linear(6, 12)
        self.gain = nn.Parameter(torch.rand(6) + 0.5)

    def forward(self, x):
        return self.last(self.function(self, self.first(x)))


def build_sequential(*hidden_modules):
    """Return `hidden_modules` between two linear layers, with random parameters and buffers."""
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(2, 6), *hidden_modules, nn.Linear(6, 3))
    for name, tensor in module.state_dict().items():
        if "running_var" in name:
            tensor.uniform_(0.5, 1.5)
        elif tensor.is_floating_point():
            tensor.normal_()
    return module


def describe_layers(chain):
    """Return each layer's activation or norm kind, with a nested list for a residual branch."""
    descriptions = []
    for layer in chain.layers:
        if isinstance(layer, bl.Residual):
            descriptions.append(describe_layers(layer))
        elif isinstance(layer, bl.Norm):
            descriptions.append(layer.kind)
        elif layer.gate is None:
            descriptions.append(layer.activation)
        else:
            descriptions.append(f"{layer.activation} gated")
    return descriptions


@pytest.mark.parametrize(
    ("activation", "expected_name"),
    [
        (nn.ReLU(), "relu"),
        (nn.ReLU(inplace=True), "relu"),
        (nn.GELU(), "gelu_exact"),
        (nn.GELU("tanh"), "gelu"),
        (nn.SiLU(inplace=True), "silu"),
        (nn.LeakyReLU(), "leaky_relu"),
        (nn.ReLU6(), "relu6"),
        (nn.ELU(), "elu"),
        (nn.Softplus(), "softplus"),
        (nn.Mish(), "mish"),
        (nn.Sigmoid(), "sigmoid"),
        (nn.Tanh(), "tanh"),
    ],
    ids=str,
)
def test_known_activation_is_imported_by_name(activation, expected_name):
    module = build_sequential(activation)
    network = bl.from_torch(module)
    assert describe_layers(network) == [expected_name, "linear"]
    assert_matches_module(network, module, tolerance=1e-8)


@pytest.mark.parametrize(
    "activation",
    [
        nn.LeakyReLU(0.2),
        nn.LeakyReLU(3.0),
        nn.ELU(0.5),
        nn.SELU(),
        nn.CELU(2.0),
        nn.Hardtanh(-0.5, 2),
        nn.Hardswish(),
        nn.Softsign(),
        nn.Softplus(3),
        nn.LogSigmoid(),
        nn.Tanhshrink(),
        nn.Softshrink(),
        nn.PReLU(),
        nn.Hardsigmoid(),
    ],
    ids=str,
)
def test_other_activation_is_imported_as_formula(activation):
    module = build_sequential(activation)
    network = bl.from_torch(module)
    assert len(network.layers) == 2
    assert "z" in network.layers[0].activation
    assert_matches_module(network, module, tolerance=1e-8)


def apply_gpt2_gelu(module, z):
    return 0.5 * z * (1.0 + torch.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * torch.pow(z, 3.0))))


def apply_rms_norm(module, x):
    return module.gain * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-3))


def apply_layer_norm(module, x):
    std = torch.sqrt(x.var(-1, keepdim=True, unbiased=False) + 1e-3)
    return (x - x.mean(-1, keepdim=True)) / std * module.gain + module.gain


def apply_fused_gate(module, x):
    gate, content = module.fused(x.tanh()).chunk(2, dim=-1)
    return content * (gate * gate.sigmoid())


def apply_inplace_skip(module, x):
    output = module.fc2(F.relu(module.fc1(x)))
    output += x
    return output


def apply_highway(module, x):
    gate = module.fc1(x).sigmoid()
    return gate * module.fc2(x).relu() + (1 - gate) * x


def concatenate_branches(module, x):
    for _ in range(2):
        x = torch.cat([x[:, :3].tanh(), F.relu(module.fc1(x))[:, 3:]], dim=1)
    return x


def shuffle_features(module, x):
    transposed = x.relu().view(-1, 2, 3).mT.flatten(1)
    return transposed[:, [5, 4, 0, 1, 2, 2]]


def apply_relu_to_slice(module, x):
    x[:, :2].relu_()
    return x


# Each case is a function for `Custom` and the expected layers, or None to accept any layers.
FORWARD_CASES = {
    "functional": (lambda _, x: F.relu(x), ["relu", "linear"]),
    "clamp": (lambda _, x: x.clamp(min=0), ["relu", "linear"]),
    "squared": (lambda _, x: x.relu().square(), ["relu2", "linear"]),
    "GPT-2 GELU": (apply_gpt2_gelu, ["gelu", "linear"]),
    "quick GELU": (lambda _, x: x * torch.sigmoid(1.702 * x), ["silu", "linear"]),
    "SIREN": (lambda _, x: torch.sin(30 * x), ["sin(z)", "linear"]),
    "shared weights": (
        lambda module, x: module.fc1(module.fc1(x).tanh()).tanh(),
        ["linear", "tanh", "tanh", "linear"],
    ),
    "matmul": (
        lambda module, x: (x.relu() @ module.fc1.weight + module.gain).tanh(),
        ["relu", "tanh", "linear"],
    ),
    "skip": (
        lambda module, x: x + 0.1 * module.fc1(x).relu(),
        ["linear", ["relu", "linear"], "linear"],
    ),
    "in-place skip": (apply_inplace_skip, ["linear", ["relu", "linear"], "linear"]),
    "SwiGLU": (
        lambda module, x: F.silu(module.fc1(x)) * module.fc2(x),
        ["linear", "silu gated", "linear"],
    ),
    "fused gate": (apply_fused_gate, ["tanh", "silu gated", "linear"]),
    "GLU": (lambda module, x: F.glu(module.fused(x.relu())), ["relu", "sigmoid gated", "linear"]),
    "RMSNorm": (apply_rms_norm, ["linear", "rms", "linear"]),
    "LayerNorm": (apply_layer_norm, ["linear", "layer", "linear"]),
    "token axis": (
        lambda module, x: module.fc1(x[:, None].relu()).squeeze(1),
        ["relu", "linear", "linear"],
    ),
    "accumulator": (lambda _, x: torch.ones_like(x).add_(x.relu()), ["relu", "linear"]),
    "projected skip": (lambda module, x: module.fc2(x) + module.fc1(x).relu(), None),
    "product of activations": (
        lambda module, x: module.fc1(x).tanh() * module.fc2(x).sigmoid(),
        None,
    ),
    "highway": (apply_highway, None),
    "concatenation": (concatenate_branches, None),
    "maxout": (
        lambda module, x: torch.maximum(module.fc1(x), module.fc2(x)).minimum(x.flip(1)),
        None,
    ),
    "normalize": (lambda _, x: F.normalize(x, dim=-1), None),
    "division by std": (lambda _, x: x / (x.std(-1, keepdim=True) + 0.1), None),
    "PReLU": (lambda module, x: F.prelu(x, module.gain), None),
    "einsum": (lambda module, x: torch.einsum("bi,oi->bo", x.relu(), module.fc1.weight), None),
    "shuffle": (shuffle_features, None),
}


@pytest.mark.parametrize("name", FORWARD_CASES)
def test_custom_forward_is_traced(name):
    function, expected_layers = FORWARD_CASES[name]
    module = Custom(function)
    network = bl.from_torch(module)
    if expected_layers is not None:
        assert describe_layers(network) == expected_layers
    assert_matches_module(network, module)


@pytest.mark.parametrize(
    ("hidden_modules", "expected_layers"),
    [
        ([nn.LayerNorm(6), nn.Linear(6, 6), nn.ReLU()], ["linear", "layer", "relu", "linear"]),
        ([nn.ReLU(), nn.LayerNorm(6, elementwise_affine=False)], ["relu", "layer", "linear"]),
        ([nn.ReLU(), nn.RMSNorm(6, eps=1e-4)], ["relu", "rms", "linear"]),
        ([nn.BatchNorm1d(6), nn.ReLU(), nn.Dropout(0.5)], ["relu", "linear"]),
        ([nn.ReLU(), nn.BatchNorm1d(6, affine=False), nn.Identity()], ["relu", "linear"]),
    ],
)
def test_norms_and_dropout_are_imported_in_eval_mode(hidden_modules, expected_layers):
    module = build_sequential(*hidden_modules)
    network = bl.from_torch(module)
    assert describe_layers(network) == expected_layers
    assert_matches_module(network, module)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_weights_are_imported_exactly_from_any_dtype(dtype):
    module = build_sequential(nn.LayerNorm(6), nn.GELU(), nn.Linear(6, 6), nn.ReLU()).to(dtype)
    assert_matches_module(bl.from_torch(module), module)


def test_import_inside_inference_mode_and_autocast():
    module = build_sequential(nn.LayerNorm(6), nn.ReLU())
    with torch.inference_mode(), torch.autocast("cpu"):
        network = bl.from_torch(module)
    assert_matches_module(network, module)


def test_overflow_at_distant_probes_passes_verification():
    network = bl.from_torch(Custom(lambda _, x: x.exp().exp()))
    assert network.layers[0].activation == "exp(exp(z))"


@pytest.mark.parametrize("activation", [nn.ReLU(), nn.GroupNorm(2, 6)])
def test_import_preserves_module_and_rng_state(activation):
    module = build_sequential(nn.BatchNorm1d(6), nn.Dropout(), activation)
    module[2].eval()
    state_dict = copy.deepcopy(module.state_dict())
    rng_state = torch.get_rng_state()
    if isinstance(activation, nn.GroupNorm):
        with pytest.raises(bl.InputError):
            bl.from_torch(module)
    else:
        bl.to_torch(bl.from_torch(module))
    assert [submodule.training for submodule in module] == [True, True, False, True, True]
    assert all(torch.equal(state_dict[name], value) for name, value in module.state_dict().items())
    assert torch.equal(rng_state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (build_sequential(nn.Softmax(0)), "softmax across the batch.*, in Softmax '1'"),
        (build_sequential(nn.GroupNorm(2, 6)), "group_norm"),
        (build_sequential(nn.Unflatten(1, (3, 2)), nn.Linear(2, 2), nn.Flatten()), "several rows"),
        (Custom(lambda _, x: x.floor()), "floor, in Custom"),
        (Custom(lambda _, x: x if x[0, 0] else -x), "branch on a tensor's value"),
        (Custom(lambda _, x: F.dropout(x)), "dropout outside eval mode"),
        (Custom(lambda _, x: x + torch.randn_like(x)), "randn_like"),
        (Custom(lambda _, x: x - x.mean(0)), "mean across the batch"),
        (Custom(apply_relu_to_slice), "relu in place on a part"),
        (Custom(lambda _, x: x.long().float()), "to torch.int64"),
        (Custom(lambda _, x: x * len(x)), "does not match"),
        (Custom(lambda _, x: x + 0.01 * torch.tensor(np.sin(x.numpy()))), "does not match"),
        (nn.Linear(5, 2), "pass three of them as `samples`"),
        (nn.Conv2d(1, 2, 3), "pass three of them as `samples`"),
        (nn.LazyLinear(2), "lazy"),
        ("model.pt", "Expected a torch.nn.Module"),
    ],
)
def test_unsupported_module_error_names_the_cause(module, message):
    with pytest.raises(bl.InputError, match=message):
        bl.from_torch(module)


def test_wide_module_is_restricted_to_the_sample_plane():
    torch.manual_seed(1)
    module = nn.Sequential(nn.Flatten(), nn.Linear(16, 8), nn.ReLU(), nn.Linear(8, 5)).double()
    samples = torch.randn(10, 1, 4, 4, dtype=torch.float64)
    scene = build_module_scene(module, samples, labels=torch.arange(7, 17))
    assert [sample.label for sample in scene.samples] == ["7", "8", "9"]
    assert describe_layers(scene.network) == ["relu", "linear"]
    assert bl.from_torch(module, list(samples[:3])) == scene.network

    # Each row holds barycentric coordinates: the three samples, then another point of the plane.
    coefficients = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [2, -1.5, 0.5]])
    sample_points = np.array([sample.at for sample in scene.samples])
    inputs = torch.tensor(coefficients) @ samples[:3].flatten(1)
    np.testing.assert_allclose(scene.network(coefficients @ sample_points), module(inputs).detach())
    np.testing.assert_allclose(torch.pdist(torch.tensor(sample_points)), torch.pdist(inputs[:3]))


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (np.eye(2, 5), "three samples"),
        (np.outer([1, 2, 4], np.arange(5)), "one line"),
        (np.full((3, 5), np.nan), "finite"),
        (np.zeros(5), "batch of samples"),
        (np.eye(3, 4), r"shape \(1, 4\)"),
    ],
)
def test_invalid_samples_are_rejected(samples, message):
    with pytest.raises(bl.InputError, match=message):
        bl.from_torch(nn.Linear(5, 2), samples)
