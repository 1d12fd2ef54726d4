"""The names that a formula may use. A new activation is one line of `ACTIVATIONS`."""

import math
from typing import NamedTuple


class NamedActivation(NamedTuple):
    """An activation that users can select by name.

    Attributes:
        label: The name to display.
        formula: The definition, in `z` and `beta`.
    """

    label: str
    formula: str


ACTIVATIONS = {
    "linear": NamedActivation("Linear", "z"),
    "relu": NamedActivation("ReLU", "max(z, 0)"),
    "gelu": NamedActivation("GELU", "0.5*z*(1 + tanh(sqrt(2/pi)*(z + 0.044715*z^3)))"),
    "silu": NamedActivation("SiLU", "z*sigmoid(beta*z)"),
    "leaky_relu": NamedActivation("Leaky ReLU", "max(z, 0.01*z)"),
    "relu6": NamedActivation("ReLU6", "min(max(z, 0), 6)"),
    "relu2": NamedActivation("Squared ReLU", "max(z, 0)^2"),
    "elu": NamedActivation("ELU", "max(z, 0) + expm1(min(z, 0))"),
    "gelu_exact": NamedActivation("Exact GELU", "0.5*z*(1 + erf(z/sqrt(2)))"),
    "softplus": NamedActivation("Softplus", "softplus(z)"),
    "mish": NamedActivation("Mish", "z*tanh(softplus(z))"),
    "sigmoid": NamedActivation("Sigmoid", "sigmoid(z)"),
    "tanh": NamedActivation("Tanh", "tanh(z)"),
}

PRIMITIVES = (
    "abs",
    "max",
    "min",
    "exp",
    "expm1",
    "log",
    "log1p",
    "sqrt",
    "sin",
    "cos",
    "tanh",
    "erf",
    "sigmoid",
    "softplus",
)
"""The functions that have a kernel and a derivative rule. All others expand to these."""

FUNCTIONS = frozenset({*PRIMITIVES, *ACTIVATIONS})
CONSTANTS = {"pi": math.pi, "e": math.e}
