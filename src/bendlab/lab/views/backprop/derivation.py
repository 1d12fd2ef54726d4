"""One layer's forward and backward pass, typeset with its current values.

Every gradient comes from the layers' own backward pass, and is compared with central differences.
"""

from typing import NamedTuple

import numpy as np
from msgspec import Struct

from bendlab.engine.jacobian_fields import compute_frobenius_norm
from bendlab.engine.layers import Layer
from bendlab.engine.network import Network
from bendlab.engine.numerics import ignore_float_errors
from bendlab.engine.types import Array
from bendlab.lab.formatting import tex
from bendlab.lab.formatting.numbers import format_tex
from bendlab.lab.formatting.tex import color_as_content, color_as_gate
from bendlab.lab.model.scene import Point
from bendlab.lab.rendering.readouts import snap_layer
from bendlab.lab.rendering.single_layer import SingleLayer
from bendlab.lab.views.backprop.gradients import BackpropResult, run_backpropagation

_ODOT = r" \odot "
_GRAD_X = r"\nabla_x L"
_GRAD_Y = r"\nabla_y L"
_M = color_as_content("M")
_B = color_as_content("b")
_RELATIVE_TOLERANCE = 1e-4
_ABSOLUTE_TOLERANCE = 1e-9

_LINEAR_NOTE = (
    "Leave the activation out for now. The error goes back through the transpose, "
    "and each weight’s gradient is its error times its input."
)
_ROW_VECTOR_NOTE = (
    "Many texts write vectors as rows. Their W is the transpose of M, "
    "so every result is the transpose of the one above."
)
_ACTIVATION_NOTE = (
    "The activation adds one factor, its slope φ′(z). Where that is 0, nothing gets back."
)
_GATE_NOTE = "A product has two factors, so the error splits: one term through each matrix."
_RESIDUAL_NOTE = "Call the layer so far F. The skip hands the error straight back, whatever F does."
_KINK_NOTE = (
    "Here x is on a kink, to within rounding. The slope is taken from the left of the kink, "
    "while finite differences average both sides."
)


class DerivationLine(Struct, frozen=True):
    """One equation of the derivation.

    Attributes:
        label: What the equation computes.
        equation: The equation, as TeX.
        numerical_result: For a gradient, its value by finite differences, as TeX.
        results_agree: Whether `numerical_result` matches the equation's result.
    """

    label: str
    equation: str
    numerical_result: str | None = None
    results_agree: bool = True


class DerivationSection(Struct, frozen=True):
    """The derivation for one variant of the layer.

    Attributes:
        title: The heading.
        note: What the variant adds.
        forward: The equations of the forward pass.
        backward: The equations of the backward pass.
    """

    title: str
    note: str
    forward: list[DerivationLine]
    backward: list[DerivationLine]


class _Term(NamedTuple):
    """A TeX symbol and its value."""

    symbol: str
    value: Array


class _LayerDerivation(NamedTuple):
    """A layer's equations, apart from the loss and the input gradient.

    Attributes:
        forward: The forward pass.
        deltas: The gradients with respect to the affine maps' outputs.
        input_terms: The terms whose sum is the input gradient.
        parameter_gradients: The gradients of the matrices and biases.
        input_product: If there is one input term, its factors as TeX.
    """

    forward: list[DerivationLine]
    deltas: list[DerivationLine]
    input_terms: list[_Term]
    parameter_gradients: list[DerivationLine]
    input_product: str = ""


@ignore_float_errors
def build_sections(
    single_layer: SingleLayer, point: Point, target: Point
) -> list[DerivationSection]:
    """Derive a layer's gradients, adding one feature of the layer in each section.

    Args:
        single_layer: The layer.
        point: The input x.
        target: The target t.

    Returns:
        The linear layer in column and row notation, then a section for each of the activation,
        gate and residual that the layer has. The last section describes the whole layer.
    """
    layer = single_layer.layer
    x = np.array(point)
    linear_layer = Layer(layer.weight, layer.bias)
    linear_result = run_backpropagation(Network([linear_layer]), point, target)
    sections = [
        _build_linear_section(linear_layer, linear_result, x, target),
        _build_row_vector_section(linear_layer, linear_result, x),
    ]
    variants = []
    if layer.activation != "linear":
        ungated = Layer(layer.weight, layer.bias, activation=layer.activation, beta=layer.beta)
        variants.append(("Add the activation", _ACTIVATION_NOTE, SingleLayer(ungated, False)))
    if layer.gate is not None:
        variants.append(("Add the gate", _GATE_NOTE, SingleLayer(layer, False)))
    if single_layer.residual:
        variants.append(("Add the residual", _RESIDUAL_NOTE, single_layer))
    for title, note, variant in variants:
        sections.append(_build_variant_section(title, note, variant, point, target))
    return sections


def _build_line(label: str, *expressions: str) -> DerivationLine:
    return DerivationLine(label, " = ".join(expressions))


def _build_gradient_line(
    label: str, expressions: list[str], gradient: Array, numerical_gradient: Array
) -> DerivationLine:
    difference = compute_frobenius_norm((gradient - numerical_gradient).reshape(-1, 1)).item()
    magnitude = compute_frobenius_norm(gradient.reshape(-1, 1)).item()
    return DerivationLine(
        label=label,
        equation=" = ".join([*expressions, format_tex(gradient)]),
        numerical_result=format_tex(numerical_gradient),
        results_agree=bool(difference <= _RELATIVE_TOLERANCE * magnitude + _ABSOLUTE_TOLERANCE),
    )


def _typeset_partial(symbol: str) -> str:
    return rf"\partial L/\partial {symbol}"


def _typeset_affine(left: Array, right: Array, bias: Array | None) -> str:
    product = format_tex(left) + format_tex(right)
    return product if bias is None else f"{product} + {format_tex(bias)}"


def _typeset_elementwise_product(*factors: Array) -> str:
    return _ODOT.join(map(format_tex, factors))


def _build_loss_lines(result: BackpropResult, target: Point) -> list[DerivationLine]:
    difference = f"{format_tex(result.output)} - {format_tex(target)}"
    return [
        _build_line("Loss", "L", r"\tfrac12\|y - t\|^2", format_tex(result.loss)),
        _build_line("Error", _GRAD_Y, "y - t", difference, format_tex(result.error)),
    ]


def _build_input_gradient_line(result: BackpropResult, formula: str, values: str) -> DerivationLine:
    expressions = [_GRAD_X, formula, values]
    return _build_gradient_line(
        "Input gradient", expressions, result.gradients[0], result.numerical_gradients[0]
    )


def _build_parameter_lines(
    result: BackpropResult,
    x: Array,
    delta: _Term,
    weight_symbol: str,
    bias_symbol: str | None,
    weight_index: int = 1,
) -> list[DerivationLine]:
    """Build the lines of the matrix at `result.exact[weight_index]` and of any bias."""
    outer_product = format_tex(delta.value) + format_tex(x[None])
    lines = [
        _build_gradient_line(
            "Weight gradient",
            [_typeset_partial(weight_symbol), delta.symbol + r"\,x^\top", outer_product],
            result.gradients[weight_index],
            result.numerical_gradients[weight_index],
        )
    ]
    if bias_symbol is not None:
        bias_line = _build_gradient_line(
            "Bias gradient",
            [_typeset_partial(bias_symbol), delta.symbol],
            result.gradients[weight_index + 1],
            result.numerical_gradients[weight_index + 1],
        )
        lines.append(bias_line)
    return lines


def _build_linear_section(
    layer: Layer, result: BackpropResult, x: Array, target: Point
) -> DerivationSection:
    _, formula = tex.typeset_affine_terms(layer)
    values = _typeset_affine(layer.weight, x, layer.bias)
    output_line = _build_line("Output", "y", formula, values, format_tex(result.output))
    input_line = _build_input_gradient_line(
        result, rf"{_M}^\top {_GRAD_Y}", format_tex(layer.weight.T) + format_tex(result.error)
    )
    bias_symbol = None if layer.bias is None else _B
    delta = _Term(_GRAD_Y, result.error)
    return DerivationSection(
        title="The bare linear layer",
        note=_LINEAR_NOTE,
        forward=[output_line, *_build_loss_lines(result, target)],
        backward=[input_line, *_build_parameter_lines(result, x, delta, _M, bias_symbol)],
    )


def _build_row_vector_section(layer: Layer, result: BackpropResult, x: Array) -> DerivationSection:
    w = color_as_content("W")
    formula = f"x{w}" if layer.bias is None else f"x{w} + {_B}"
    bias_row = None if layer.bias is None else layer.bias[None]
    values = _typeset_affine(x[None], layer.weight.T, bias_row)
    error_row = format_tex(result.error[None])
    forward = [
        _build_line("Weights", w, rf"{_M}^\top", format_tex(layer.weight.T)),
        _build_line("Output", "y", formula, values, format_tex(result.output[None])),
    ]
    backward = [
        _build_gradient_line(
            "Input gradient",
            [_GRAD_X, rf"({_GRAD_Y})\,{w}^\top", error_row + format_tex(layer.weight)],
            result.gradients[0][None],
            result.numerical_gradients[0][None],
        ),
        _build_gradient_line(
            "Weight gradient",
            [_typeset_partial(w), rf"x^\top {_GRAD_Y}", format_tex(x) + error_row],
            result.gradients[1].T,
            result.numerical_gradients[1].T,
        ),
    ]
    return DerivationSection("The same, spelt xW", _ROW_VECTOR_NOTE, forward, backward)


def _build_variant_section(
    title: str, note: str, variant: SingleLayer, point: Point, target: Point
) -> DerivationSection:
    result = run_backpropagation(variant.to_network(), point, target)
    layer = snap_layer(variant, point).layer
    x = np.array(point)
    if layer.gate is None:
        derivation = _derive_ungated_layer(layer, result, x)
    else:
        derivation = _derive_gated_layer(layer, result, x)

    forward = derivation.forward
    input_terms = derivation.input_terms
    if variant.residual:
        values = f"{format_tex(x)} + {format_tex(layer.forward(x[:, None])[:, 0])}"
        forward = [_build_line("Output", "y", "x + F(x)", values, format_tex(result.output))]
        input_terms = [_Term(_GRAD_Y, result.error), *input_terms]
    input_sum = " + ".join(format_tex(term.value) for term in input_terms)
    input_line = _build_input_gradient_line(
        result,
        formula=" + ".join(term.symbol for term in input_terms),
        values=input_sum if len(input_terms) > 1 else derivation.input_product,
    )
    return DerivationSection(
        title=title,
        note=f"{note} {_KINK_NOTE}" if result.on_kink else note,
        forward=[*forward, *_build_loss_lines(result, target)],
        backward=[*derivation.deltas, input_line, *derivation.parameter_gradients],
    )


def _derive_ungated_layer(layer: Layer, result: BackpropResult, x: Array) -> _LayerDerivation:
    """Derive y = φ(Mx + b)."""
    z = layer.compute_preactivation(x[:, None])[:, 0]
    _, slope = layer.formula.linearize(z)
    delta = _Term(r"\delta", result.error * slope)
    _, formula = tex.typeset_affine_terms(layer)
    values = _typeset_affine(layer.weight, x, layer.bias)
    activation = tex.typeset_activation_name(layer)
    delta_line = _build_line(
        "Through φ",
        delta.symbol,
        rf"{_GRAD_Y}{_ODOT}\varphi'(z)",
        _typeset_elementwise_product(result.error, slope),
        format_tex(delta.value),
    )
    bias_symbol = None if layer.bias is None else _B
    return _LayerDerivation(
        forward=[
            _build_line("Linear step", "z", formula, values, format_tex(z)),
            _build_line("Activation", "y", f"{activation}(z)", format_tex(result.output)),
        ],
        deltas=[delta_line],
        input_terms=[_Term(rf"{_M}^\top\delta", layer.weight.T @ delta.value)],
        parameter_gradients=_build_parameter_lines(result, x, delta, _M, bias_symbol),
        input_product=format_tex(layer.weight.T) + format_tex(delta.value),
    )


def _derive_gated_layer(layer: Layer, result: BackpropResult, x: Array) -> _LayerDerivation:
    """Derive y = φ(g) ⊙ c, with the gate g = W₁x + b₁ and the content c = W₂x + b₂."""
    assert layer.gate is not None
    gate = layer.compute_preactivation(x[:, None])[:, 0]
    content = layer.compute_content(x[:, None])[:, 0]
    activation, slope = layer.formula.linearize(gate)
    content_delta = _Term(color_as_content(r"\delta_c"), result.error * activation)
    gate_delta = _Term(color_as_gate(r"\delta_g"), result.error * (slope * content))

    g = color_as_gate("g")
    c = color_as_content("c")
    gate_formula, content_formula = tex.typeset_affine_terms(layer)
    gate_values = _typeset_affine(layer.gate, x, layer.gate_bias)
    content_values = _typeset_affine(layer.weight, x, layer.bias)
    forward = [
        _build_line("Gate", g, gate_formula, gate_values, format_tex(gate)),
        _build_line("Content", c, content_formula, content_values, format_tex(content)),
        _build_line(
            "Product",
            "y",
            f"{tex.typeset_activation_name(layer)}({g}){_ODOT}{c}",
            _typeset_elementwise_product(activation, content),
            format_tex(result.output),
        ),
    ]
    deltas = [
        _build_line(
            "To the content",
            content_delta.symbol,
            rf"{_GRAD_Y}{_ODOT}\varphi({g})",
            _typeset_elementwise_product(result.error, activation),
            format_tex(content_delta.value),
        ),
        _build_line(
            "To the gate",
            gate_delta.symbol,
            rf"{_GRAD_Y}{_ODOT}{c}{_ODOT}\varphi'({g})",
            _typeset_elementwise_product(result.error, content, slope),
            format_tex(gate_delta.value),
        ),
    ]

    w1 = color_as_gate("W_1")
    w2 = color_as_content("W_2")
    b1 = None if layer.gate_bias is None else color_as_gate("b_1")
    b2 = None if layer.bias is None else color_as_content("b_2")
    input_terms = [
        _Term(rf"{w2}^\top {content_delta.symbol}", layer.weight.T @ content_delta.value),
        _Term(rf"{w1}^\top {gate_delta.symbol}", layer.gate.T @ gate_delta.value),
    ]
    content_lines = _build_parameter_lines(result, x, content_delta, w2, b2)
    gate_lines = _build_parameter_lines(
        result, x, gate_delta, w1, b1, weight_index=1 + len(content_lines)
    )
    return _LayerDerivation(forward, deltas, input_terms, content_lines + gate_lines)
