"""Formulas and networks in TeX. Users' text reaches this module only as parsed formulas."""

import ast
from enum import IntEnum
from typing import NamedTuple

from bendlab.engine.formulas.parser import parse_formula, walk_postorder
from bendlab.engine.formulas.registry import ACTIVATIONS
from bendlab.engine.layers import Layer
from bendlab.engine.network import Network
from bendlab.lab.formatting.numbers import format_tex

_SYMBOLS = {"pi": r"\pi ", "beta": r"\beta "}
_CONSTANT_DIGITS = 7
_MAX_LISTED_WIDTHS = 7


class _Precedence(IntEnum):
    SUM = 0
    PRODUCT = 1
    POWER = 2
    ATOM = 3


class _Term(NamedTuple):
    text: str
    precedence: _Precedence = _Precedence.ATOM

    def format_operand(self, min_precedence: _Precedence = _Precedence.PRODUCT) -> str:
        """Return the text, in parentheses if it binds less tightly than `min_precedence`."""
        return self.text if self.precedence >= min_precedence else f"({self.text})"


def color_as_content(symbols: str) -> str:
    """Return `symbols` in the content branch's color, which the page or figure defines."""
    return rf"\class{{content}}{{{symbols}}}"


def color_as_gate(symbols: str) -> str:
    """Return `symbols` in the gate branch's color, which the page or figure defines."""
    return rf"\class{{gate}}{{{symbols}}}"


def typeset_formula(activation: str) -> str:
    """Return the right-hand side of φ(z) = …, given an activation's name or formula."""
    entry = ACTIVATIONS.get(activation)
    tree = parse_formula(entry.formula if entry else activation, ("z", "beta"))
    terms: dict[ast.expr, _Term] = {}
    for node in walk_postorder(tree):
        terms[node] = _typeset_node(node, terms)
    return terms[tree].text


def _typeset_node(node: ast.expr, terms: dict[ast.expr, _Term]) -> _Term:
    """Typeset `node`, given the `terms` of its children."""
    match node:
        case ast.Constant(float(number)):
            text = format_tex(number, _CONSTANT_DIGITS)
            return _Term(text, _Precedence.PRODUCT if "times" in text else _Precedence.ATOM)
        case ast.Name(name):
            return _Term(_SYMBOLS.get(name, name))
        case ast.UnaryOp(operator, operand):
            sign = "-" if isinstance(operator, ast.USub) else "+"
            return _Term(sign + terms[operand].format_operand(), _Precedence.SUM)
        case ast.BinOp(left, binary_operator, right):
            return _typeset_binary_operation(terms[left], binary_operator, terms[right])
        case ast.Call(ast.Name("sqrt"), [argument]):
            return _Term(rf"\sqrt{{{terms[argument].text}}}")
        case ast.Call(ast.Name(name), arguments):
            function = r"\sigma" if name == "sigmoid" else _typeset_roman(name)
            return _Term(f"{function}({', '.join(terms[child].text for child in arguments)})")
    raise AssertionError(f"The parser produced an unexpected {type(node).__name__} node.")


def _typeset_binary_operation(left: _Term, operator: ast.operator, right: _Term) -> _Term:
    match operator:
        case ast.Mult():
            factor = right.format_operand()
            separator = r" \cdot " if factor[0].isdigit() else r"\,"
            return _Term(left.format_operand() + separator + factor, _Precedence.PRODUCT)
        case ast.Div():
            divisor = right.format_operand(_Precedence.POWER)
            return _Term(f"{left.format_operand()}/{divisor}", _Precedence.PRODUCT)
        case ast.Pow():
            base = left.format_operand(_Precedence.ATOM)
            return _Term(f"{base}^{{{right.text}}}", _Precedence.POWER)
        case _:
            sign = "-" if isinstance(operator, ast.Sub) else "+"
            return _Term(f"{left.text} {sign} {right.format_operand()}", _Precedence.SUM)


def _typeset_roman(name: str) -> str:
    escaped = name.replace("_", r"\_").replace(" ", r"\ ")
    return rf"\mathrm{{{escaped}}}"


def typeset_activation_name(layer: Layer) -> str:
    """Return the name of the layer's activation, or φ if it is a formula."""
    entry = ACTIVATIONS.get(layer.activation)
    if entry is None:
        return r"\varphi"
    name = _typeset_roman(entry.label)
    if layer.activation == "silu" and (layer.gate is not None or layer.beta != 1):
        name += r"_\beta"
    return name


def typeset_affine_terms(layer: Layer) -> tuple[str, str]:
    """Return the gate's W₁x + b₁, and the content's Mx + b, which beside a gate is W₂x + b₂."""
    is_gated = layer.gate is not None
    gate = color_as_gate("W_1") + "x"
    if layer.gate_bias is not None:
        gate += " + " + color_as_gate("b_1")
    content = color_as_content("W_2" if is_gated else "M") + "x"
    if layer.bias is not None:
        content += " + " + color_as_content("b_2" if is_gated else "b")
    return gate, content


def typeset_single_layer(layer: Layer, residual: bool) -> str:
    """Return the equation y = … of `layer`, with a skip connection if `residual`."""
    gate, branch = typeset_affine_terms(layer)
    if layer.gate is not None:
        branch = rf"{typeset_activation_name(layer)}({gate}) \odot ({branch})"
    elif layer.activation != "linear":
        branch = f"{typeset_activation_name(layer)}({branch})"
    return f"y = x + {branch}" if residual else f"y = {branch}"


def typeset_network(network: Network) -> str:
    """Return y = f(x), followed by the widths of the network's layers."""
    layers = [leaf for leaf in network.iter_leaves() if isinstance(leaf, Layer)]
    widths = ["2", *(str(layer.outputs) for layer in layers)]
    if len(widths) > _MAX_LISTED_WIDTHS:
        widths[3:-2] = [r"\cdots"]
    return r"y = f(x), \quad " + r" \to ".join(widths)
