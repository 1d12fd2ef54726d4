import runpy

import numpy as np
import pytest
import torch

import bendlab as bl
from bendlab.engine.formulas.registry import ACTIVATIONS
from bendlab.lab.export.torch_script import generate_torch_script

POINTS = np.random.default_rng(0).normal(size=(30, 2))
M = [[1.0, 0.5], [-0.3, 2.0]]
FORMULAS = [
    "z*tanh(softplus(z))",
    "-(z - 1)^2 / (2 - -z)^-2 - (z - (1 - z))",
    "max(z, -1, sin(z)) + min(2^z, 3) * erf(z) + sqrt(abs(z)) - log1p(z*z)",
    "gelu_exact(z) + (-2)^2 * cos(z)",
    "3",
    "+".join(f"sin({n}*z)" for n in range(90)),
]
NETWORKS = [
    bl.mlp([2, *[3] * len(ACTIVATIONS), 1], list(ACTIVATIONS), bias_std=0.5),
    bl.mlp([2, 70, 70, 2], "silu", gated=True, residual=True, norm="layer", bias_std=0.1),
    bl.Network([bl.Layer(M, activation="silu", beta=4, gate=np.eye(2), gate_bias=[1, 2])]),
    bl.Network([bl.Features(["x*y", "1", "y", "x*y"]), bl.Norm("rms", bias=[1, 2, 3, 4])]),
    bl.Network([bl.Layer(M, activation="z^2"), bl.Layer(M, activation="sin(z)")]),
    *(bl.Network([bl.Layer(M, activation=formula)]) for formula in FORMULAS),
]


@pytest.mark.parametrize("net", NETWORKS)
def test_script_builds_the_same_network(net, tmp_path, capsys):
    script = tmp_path / "network.py"
    script.write_text(source := generate_torch_script(net, (0.25, -1.0)))
    model = runpy.run_path(str(script), run_name="__main__")["model"]
    assert "import bendlab" not in source
    assert (
        f"Image of v: {model(torch.tensor([0.25, -1.0]).double()).tolist()}"
        in capsys.readouterr().out
    )
    x = torch.tensor(POINTS)
    np.testing.assert_allclose(model(x).detach(), net(POINTS), rtol=1e-9, atol=1e-12)
    jacobians = torch.stack(
        [torch.autograd.functional.jacobian(model, point) for point in x[:4]]
    ).detach()
    np.testing.assert_allclose(jacobians, net.jacobian(POINTS[:4]), rtol=1e-8, atol=1e-11)
    assert model.state_dict().keys() == bl.to_torch(net).state_dict().keys()


def test_formula_is_regenerated_from_its_graph():
    source = generate_torch_script(bl.Network([bl.Layer(M, activation="SIN(\nπ × Z)")]))
    assert "torch.sin(3.141592653589793 * z)" in source
    assert source.isascii()
