"""`Network.jacobian` compared with `torch.func.vmap(jacfwd)`, in float64 on one thread."""

import os

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")

import timeit

import numpy as np
import torch
from measurement import print_header, print_row
from torch.nn import functional

import bendlab as bl

WEIGHT = np.array([[1, 0.5], [0.5, 1]])
GATE = np.array([[0.0, 1], [1, 0]])
REPEAT_COUNT = 5


def build_cases():
    """Return, by label, each network and the equivalent PyTorch function of one point."""
    weight = torch.tensor(WEIGHT)
    gate = torch.tensor(GATE)
    mlp = bl.mlp([2, 32, 32, 32, 2], "gelu", bias_std=0.3)
    return {
        "Linear": (bl.Network([bl.Layer(WEIGHT)]), lambda x: weight @ x),
        "ReLU": (
            bl.Network([bl.Layer(WEIGHT, activation="relu")]),
            lambda x: torch.relu(weight @ x),
        ),
        "GELU": (
            bl.Network([bl.Layer(WEIGHT, activation="gelu")]),
            lambda x: functional.gelu(weight @ x, approximate="tanh"),
        ),
        "SwiGLU": (
            bl.Network([bl.Layer(WEIGHT, activation="silu", gate=GATE)]),
            lambda x: functional.silu(gate @ x) * (weight @ x),
        ),
        "32 × 3 GELU": (mlp, bl.to_torch(mlp).requires_grad_(False)),
    }


def compare_jacobians(label, network, torch_function, resolution):
    """Check that both agree at `resolution`² random points, and print a row of their times."""
    points = np.random.default_rng(0).uniform(-2, 2, (resolution**2, 2))
    inputs = torch.tensor(points)
    torch_jacobian = torch.func.vmap(torch.func.jacfwd(torch_function))
    np.testing.assert_allclose(network.jacobian(points), torch_jacobian(inputs), atol=1e-5)
    torch_time = min(timeit.repeat(lambda: torch_jacobian(inputs), number=1, repeat=REPEAT_COUNT))
    bendlab_time = min(
        timeit.repeat(lambda: network.jacobian(points), number=1, repeat=REPEAT_COUNT)
    )
    print_row(
        label,
        f"{resolution}²",
        f"{torch_time * 1e3:.3g} ms",
        f"{bendlab_time * 1e3:.3g} ms",
        f"{torch_time / bendlab_time:.1f}×",
    )


def main():
    """Print one row for each network, and two more for other numbers of points."""
    cases = build_cases()
    print_header("Network", "Points", "PyTorch", "Bendlab", "Ratio (target 2×)")
    for label, (network, torch_function) in cases.items():
        compare_jacobians(label, network, torch_function, resolution=512)
    for resolution in (16, 1620):
        compare_jacobians("GELU", *cases["GELU"], resolution)


if __name__ == "__main__":
    main()
