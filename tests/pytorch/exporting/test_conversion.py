"""`bl.to_torch`, and round trips through `bl.from_torch`."""

import io

import numpy as np
import pytest
import torch
from torch_oracle import assert_matches_module

import bendlab as bl
from bendlab.engine.formulas.registry import ACTIVATIONS


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("gated", [False, True])
def test_round_trip_preserves_network(activation, gated):
    network = bl.mlp([2, 5, 5, 2], activation, gated, residual=True, norm="layer", bias_std=0.3)
    module = bl.to_torch(network)
    assert_matches_module(network, module)
    assert bl.from_torch(module) == network


def test_deep_float32_round_trip_passes_verification():
    network = bl.mlp([2, *[16] * 60, 2], "tanh", gain=1.5, norm="rms", bias_std=0.1)
    imported = bl.from_torch(bl.to_torch(network, torch.float32))
    assert len(imported.layers) == len(network.layers)


def test_round_trip_of_features_formulas_and_biased_rms_norm():
    rng = np.random.default_rng(0)
    network = bl.Network(
        [
            bl.Features(["x", "x*y", "sin(y)", "1"]),
            bl.Layer(rng.normal(size=(4, 4)), activation="min(2^z, 3) - abs(z)*erf(z)"),
            bl.Norm("rms", bias=rng.normal(size=4)),
            bl.Layer(np.eye(4), activation="silu", beta=3, gate=rng.normal(size=(4, 4))),
        ]
    )
    module = bl.to_torch(network)
    assert_matches_module(network, module)
    imported = bl.from_torch(module)
    assert_matches_module(imported, module)
    assert imported.layers[-1].beta == 3
    torch.save(module, io.BytesIO())


def test_exported_module_trains_on_float32_inputs():
    network = bl.mlp([2, 4, 1], "tanh")
    module = bl.to_torch(network)
    module(torch.ones(3, 2)).sum().backward()
    torch.optim.SGD(module.parameters(), lr=0.1).step()
    assert bl.from_torch(module)([1, 1]) < network([1, 1])
    assert network == bl.mlp([2, 4, 1], "tanh")
