import numpy as np
import torch

import bendlab as bl
from bendlab.lab.formatting.numbers import format_tex
from bendlab.lab.rendering.single_layer import SingleLayer
from bendlab.lab.views.backprop.derivation import build_sections

TARGET = (1, 2)


def test_gradients_match_pytorch():
    point = (0.7, -1.2)
    values = (point, [[1, 2], [-3, 0.5]], [0.1, 0.2], [[0.3, -1], [2, 1]], [-0.4, 0.6])
    tensors = [torch.tensor(value, dtype=float, requires_grad=True) for value in values]
    x, weight, bias, gate, gate_bias = tensors
    y = x + torch.nn.functional.silu(gate @ x + gate_bias) * (weight @ x + bias)
    loss = (y - torch.tensor(TARGET)).square().sum() / 2
    loss.backward()

    layer = bl.Layer(weight, bias, activation="silu", gate=gate, gate_bias=gate_bias)
    sections = build_sections(SingleLayer(layer, residual=True), point, TARGET)
    assert len(sections) == 5
    assert all(line.results_agree for section in sections for line in section.backward)
    gradient_lines = [line for line in sections[-1].backward if line.numerical_result]
    for line, tensor in zip(gradient_lines, tensors, strict=True):
        assert line.equation.endswith(format_tex(tensor.grad))


def test_finite_differences_disagree_on_a_kink():
    single_layer = SingleLayer(bl.Layer(np.eye(2), activation="relu"), residual=False)
    sections = build_sections(single_layer, (0, 1), TARGET)
    assert not sections[-1].backward[1].results_agree
