import numpy as np
import pytest
import torch
import torch.nn.functional as F

import bendlab as bl
from bendlab.engine.training import gradient_descent

ACTIVATIONS = {
    "linear": lambda z: z,
    "relu": F.relu,
    "leaky_relu": F.leaky_relu,
    "relu6": F.relu6,
    "relu2": lambda z: F.relu(z) ** 2,
    "elu": F.elu,
    "gelu": lambda z: F.gelu(z, approximate="tanh"),
    "gelu_exact": F.gelu,
    "silu": F.silu,
    "softplus": F.softplus,
    "mish": F.mish,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "sqrt(abs(z) + 1)*sin(z)": lambda z: (z.abs() + 1).sqrt() * z.sin(),
    "2": lambda z: 0 * z + 2,
}
RNG = np.random.default_rng(0)
POINTS = RNG.normal(size=(23, 2))


def run_in_pytorch(layers, x, weights):
    for layer in layers:
        if isinstance(layer, bl.Residual):
            x = x + run_in_pytorch(layer.layers, x, weights)
        elif isinstance(layer, bl.Features):
            x = torch.stack([x[:, 0], x[:, 0] * x[:, 1], x[:, 1].sin()], dim=1)
        elif isinstance(layer, bl.Norm) and layer.kind == "layer":
            x = F.layer_norm(x, x.shape[1:], next(weights), next(weights), layer.eps)
        elif isinstance(layer, bl.Norm):
            x = F.rms_norm(x, x.shape[1:], next(weights), layer.eps)
        else:
            z = [
                F.linear(x, next(weights), None if layer.bias is None else next(weights))
                for _ in range(1 if layer.gate is None else 2)
            ]
            x = ACTIVATIONS[layer.activation](z[-1]) * (1 if layer.gate is None else z[0])
    return x


def assert_training_matches_pytorch(
    network, targets, compute_loss=F.mse_loss, optimizer="sgd", batch_size=5, l1=0, l2=0, **options
):
    """Train for four epochs in Bendlab and in PyTorch, on the same batches."""
    run = bl.train(
        network,
        POINTS,
        targets,
        4,
        optimizer=optimizer,
        learning_rate=0.01,
        batch_size=batch_size,
        l1=l1,
        l2=l2,
        **options,
    )
    weights = [torch.tensor(array, requires_grad=True) for array in network.parameters()]
    groups = [
        {"params": [weight], "weight_decay": l2 if weight.ndim == 2 else 0} for weight in weights
    ]
    if optimizer == "adam":
        torch_optimizer = torch.optim.Adam(groups, 0.01)
    else:
        torch_optimizer = torch.optim.SGD(
            groups, 0.01, momentum=0.9 if optimizer == "momentum" else 0
        )
    x = torch.tensor(POINTS)
    target_tensor = torch.tensor(targets)
    for epoch in range(4):
        order = np.random.default_rng([0, 2, epoch]).permutation(len(x))
        for rows in torch.tensor(order).split(batch_size):
            torch_optimizer.zero_grad()
            penalty = l1 * sum(weight.abs().sum() for weight in weights if weight.ndim == 2)
            (
                compute_loss(
                    run_in_pytorch(network.layers, x[rows], iter(weights)), target_tensor[rows]
                )
                + penalty
            ).backward()
            torch_optimizer.step()
        expected = compute_loss(
            run_in_pytorch(network.layers, x, iter(weights)), target_tensor
        ).item()
        assert run.losses[epoch + 1] == pytest.approx(expected, rel=1e-9)
    for actual, expected in zip(run.network.parameters(), weights, strict=True):
        np.testing.assert_allclose(actual, expected.detach(), rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("gated", [False, True])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_activation_training_matches_pytorch(activation, gated):
    assert_training_matches_pytorch(
        bl.mlp([2, 5, 5, 2], activation, gated, gain=0.5, bias_std=0.3), np.sin(POINTS)
    )


@pytest.mark.parametrize("optimizer", ["sgd", "momentum", "adam"])
@pytest.mark.parametrize("norm", [None, "layer", "rms"])
def test_residuals_norms_and_penalties_match_pytorch(norm, optimizer):
    network = bl.mlp([2, 5, 5, 5, 1], "silu", True, True, norm, gain=0.5, bias_std=0.3)
    assert_training_matches_pytorch(
        network, POINTS[:, :1] ** 2, optimizer=optimizer, l1=0.01, l2=0.1
    )


@pytest.mark.parametrize("batch_size", [1, 2, 23, 1000])
@pytest.mark.parametrize("widths", [[2, 1], [2, 1, 1], [2, 2, 2, 1]])
def test_narrow_networks_match_pytorch(widths, batch_size):
    network = bl.mlp(widths, "tanh", residual=True, bias_std=None)
    assert_training_matches_pytorch(network, POINTS[:, :1] ** 2, batch_size=batch_size)


def test_features_match_pytorch():
    network = bl.Network([bl.Features(["x", "x*y", "sin(y)"]), bl.Layer([[1, 2, 3]], [0])])
    assert_training_matches_pytorch(network, POINTS[:, :1] ** 2)


def test_chunked_batch_takes_one_step(monkeypatch):
    monkeypatch.setattr(gradient_descent, "MAX_TAPE_BYTES", 1)
    assert_training_matches_pytorch(
        bl.mlp([2, 4, 2], bias_std=0.3), np.sin(POINTS), optimizer="adam", batch_size=20
    )


@pytest.mark.parametrize(
    ("outputs", "targets", "compute_loss"),
    [
        (1, RNG.integers(2, size=(23, 1)) * 1.0, F.binary_cross_entropy_with_logits),
        (1, RNG.random((23, 1)), F.binary_cross_entropy_with_logits),
        (3, RNG.integers(3, size=23), F.cross_entropy),
        (3, RNG.dirichlet([1, 1, 1], size=23), F.cross_entropy),
    ],
)
@pytest.mark.parametrize("gain", [1, 30])
def test_cross_entropy_matches_pytorch_for_large_logits(outputs, targets, compute_loss, gain):
    assert_training_matches_pytorch(
        bl.mlp([2, 4, outputs], gain=gain), targets, compute_loss, loss="cross_entropy"
    )
