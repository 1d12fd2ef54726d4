"""Comparison of a network with a PyTorch module, for the import and export tests."""

import copy

import numpy as np
import torch

POINTS = np.random.default_rng(5).normal(size=(40, 2)) * 2


def assert_matches_module(network, module, tolerance=1e-9):
    """Compare outputs and Jacobians with a float64 copy of `module` in eval mode."""
    module = copy.deepcopy(module).double().eval()
    inputs = torch.tensor(POINTS, requires_grad=True)
    # The module may modify its input in place, which autograd forbids for a leaf tensor.
    outputs = module(inputs.clone()).reshape(len(inputs), -1)
    gradients = [
        torch.autograd.grad(output.sum(), inputs, retain_graph=True)[0] for output in outputs.T
    ]
    jacobians = torch.stack(gradients, dim=1)
    np.testing.assert_allclose(network(POINTS), outputs.detach(), rtol=tolerance, atol=tolerance)
    np.testing.assert_allclose(
        network.jacobian(POINTS), jacobians, rtol=100 * tolerance, atol=100 * tolerance
    )
