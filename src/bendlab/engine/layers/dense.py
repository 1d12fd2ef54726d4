"""The dense layer φ(Mx + b), and its gated form φ(W₁x + b₁) ⊙ (Mx + b)."""

import copy
from typing import ClassVar, NamedTuple, Self, override

import numpy as np
from numpy.typing import ArrayLike

from bendlab.engine import limits
from bendlab.engine.errors import InputError
from bendlab.engine.formulas.formula import Formula, compile_activation, normalize_activation
from bendlab.engine.layers.base import BaseLayer, FactoredGradient, make_generic_values
from bendlab.engine.numerics import multiply_matrices
from bendlab.engine.types import Array
from bendlab.engine.validation import as_frozen_array, as_number


class LinearizationCache(NamedTuple):
    """A dense layer's local derivatives at N points: dy = content ⊙ (M dx) + gate ⊙ (W₁ dx).

    Attributes:
        x: The inputs: (inputs, N).
        content: ∂y/∂(Mx + b): (outputs, N). None in a linear layer, where it is 1.
        gate: ∂y/∂(W₁x + b₁): (outputs, N). None without a gate.
    """

    x: Array
    content: Array | None
    gate: Array | None = None


class Layer(BaseLayer):
    """A dense layer: φ(Mx + b), or φ(W₁x + b₁) ⊙ (Mx + b) with a gate.

    Each argument is stored as an attribute, with arrays as read-only float64 copies.

    Args:
        weight: M, of shape (outputs, inputs) as in PyTorch.
        bias: b, of shape (outputs,).
        activation: φ, as a name such as "relu" or a formula in z.
        gate: W₁, of the same shape as `weight`.
        gate_bias: b₁, of shape (outputs,). Requires `gate`.
        beta: The β of SiLU, z·σ(βz). Other activations ignore it.

    Raises:
        InputError: If an array has the wrong shape or a value that is not finite, or if
            `activation` is invalid.
    """

    weight: Array
    bias: Array | None
    activation: str
    gate: Array | None
    gate_bias: Array | None
    beta: float

    PARAMETERS: ClassVar[tuple[str, ...]] = ("weight", "bias", "gate", "gate_bias")
    is_dense: ClassVar[bool] = True
    """Whether `weight` is the matrix M. If not, use `multiply_weight` and `expand_bias`."""

    def __init__(
        self,
        weight: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        activation: str = "linear",
        gate: ArrayLike | None = None,
        gate_bias: ArrayLike | None = None,
        beta: float = 1.0,
    ) -> None:
        weight = as_frozen_array(weight, "weight", ("outputs", "inputs"))
        limits.require_at_most(len(weight), limits.MAX_WIDTH, "units in a layer")
        if gate is None and gate_bias is not None:
            raise InputError("Expected a gate to go with gate_bias, got none.")
        bias_shape = (len(weight),)
        if bias is not None:
            bias = as_frozen_array(bias, "bias", bias_shape)
        activation = normalize_activation(activation)
        if gate is not None:
            gate = as_frozen_array(gate, "gate", weight.shape)
        if gate_bias is not None:
            gate_bias = as_frozen_array(gate_bias, "gate_bias", bias_shape)
        beta = as_number(beta, "beta")
        compile_activation(activation, beta)  # Validates the formula.
        self._set_attributes(
            weight=weight,
            bias=bias,
            activation=activation,
            gate=gate,
            gate_bias=gate_bias,
            beta=beta,
        )

    @property
    def formula(self) -> Formula:
        """The activation φ, compiled."""
        return compile_activation(self.activation, self.beta)

    @property
    def has_activation(self) -> bool:
        """Whether the layer has a gate, or an activation other than the identity."""
        return self.gate is not None or not self.formula.is_identity

    @property
    def inputs(self) -> int:
        """The input width."""
        return int(self.weight.shape[1])

    @property
    def outputs(self) -> int:
        """The output width."""
        return len(self.weight)

    def multiply_weight(self, weight: Array, x: Array) -> Array:
        """Compute Mx, where `weight` replaces this layer's own weight.

        Args:
            weight: An array in the shape of `self.weight`, such as its magnitudes.
            x: The inputs: (..., inputs, N).

        Returns:
            A new array (..., outputs, N).
        """
        return multiply_matrices(weight, x)

    def expand_bias(self, bias: Array) -> Array:
        """Convert an array in the shape of `self.bias` to one value for each output."""
        return bias

    def get_offset(self, bias: Array | None) -> Array | float:
        """Return `bias` as a column (outputs, 1), or 0 if it is None."""
        return 0.0 if bias is None else self.expand_bias(bias)[:, None]

    def count_multiplications(self) -> int:
        """Count the multiplications by a weight at one point."""
        count = self.outputs * (self.weight.size // len(self.weight))
        return count if self.gate is None else 2 * count

    def backpropagate_content(self, x: Array, delta: Array) -> tuple[Array, list[FactoredGradient]]:
        """Given δ = ∂L/∂(Mx + b), return ∂L/∂x and the gradients of the weight and bias."""
        return _backpropagate_affine(self.weight, self.bias, x, delta)

    def compute_content(self, x: Array) -> Array:
        """Compute Mx + b (outputs, N) for columns `x` (inputs, N)."""
        return _apply_affine(self.weight, self.bias, x)

    def compute_preactivation(self, x: Array) -> Array:
        """Compute the argument of φ (outputs, N): W₁x + b₁ with a gate, and Mx + b without."""
        if self.gate is None:
            return self.compute_content(x)
        return _apply_affine(self.gate, self.gate_bias, x)

    @override
    def forward(self, x: Array) -> Array:
        y = self.formula(self.compute_preactivation(x))
        return y if self.gate is None else y * self.compute_content(x)

    @override
    def linearize(self, x: Array, generic: bool = False) -> tuple[Array, LinearizationCache]:
        formula = self.formula
        z = self.compute_preactivation(x)
        if formula.is_identity and self.gate is None:
            return z, LinearizationCache(x, content=None)
        if generic:
            y, slope = formula.linearize_generic(z, generic_slope=make_generic_values(self.outputs))
        else:
            y, slope = formula.linearize(z)
        if self.gate is None:
            return y, LinearizationCache(x, slope)

        # The product rule: d(φ(z)·content) = φ(z)·d(content) + φ′(z)·content·dz.
        content = self.compute_content(x)
        if generic:
            content_slope = np.sign(y) * make_generic_values(self.outputs, salt=1)
            gate_slope = slope * np.sign(content)
        else:
            content_slope = y
            gate_slope = slope * content
        return y * content, LinearizationCache(x, content_slope, gate_slope)

    @override
    def tangent(self, cache: LinearizationCache, dx: Array) -> Array:
        dy = self.multiply_weight(self.weight, dx)
        if cache.content is not None:
            dy = cache.content * dy
        if self.gate is not None and cache.gate is not None:
            dy += cache.gate * multiply_matrices(self.gate, dx)
        return dy

    @override
    def backward(
        self, cache: LinearizationCache, dy: Array
    ) -> tuple[Array, list[FactoredGradient]]:
        delta = dy if cache.content is None else cache.content * dy
        dx, gradients = self.backpropagate_content(cache.x, delta)
        if self.gate is None or cache.gate is None:
            return dx, gradients
        gate_dx, gate_gradients = _backpropagate_affine(
            self.gate, self.gate_bias, cache.x, cache.gate * dy
        )
        return dx + gate_dx, gradients + gate_gradients

    @override
    def get_output_width(self, width: int) -> int:
        if width != self.inputs:
            raise InputError(
                f"Expected a weight of shape (outputs, {width}), since {width} values arrive, "
                f"got {self.weight.shape}."
            )
        return self.outputs

    @override
    def count_operations(self) -> int:
        return self.formula.operation_count

    def __repr__(self) -> str:
        details = [f"{self.inputs} → {self.outputs}", self.activation]
        if self.gate is not None:
            details.append("gated")
        if self.bias is not None:
            details.append("bias")
        if self.beta != 1:
            details.append(f"beta={self.beta:g}")
        return f"Layer({', '.join(details)})"


class StructuredLayer(Layer):
    """A layer φ(Mx + b) without a gate, whose matrix M is not stored.

    Subclasses override `inputs`, `multiply_weight` and `backpropagate_content`. The first axis of
    `weight` indexes the outputs or their channels, and the others hold the terms of one sum.
    """

    is_dense = False

    @override
    def compute_content(self, x: Array) -> Array:
        z = self.multiply_weight(self.weight, x)
        if self.bias is not None:
            z += self.get_offset(self.bias)
        return z

    @override
    def get_output_width(self, width: int) -> int:
        if width != self.inputs:
            raise InputError(f"Expected {self.inputs} values for {self!r}, got {width}.")
        return self.outputs

    def with_activation(self, activation: str, beta: float = 1.0) -> Self:
        """Copy this layer with another activation."""
        layer = copy.copy(self)
        layer._set_activation(activation, beta)
        return layer

    def with_weights(self, weight: Array, bias: Array | None) -> Self:
        """Copy this layer with another weight and bias, of the same shapes."""
        layer = copy.copy(self)
        layer._set_attributes(
            weight=as_frozen_array(weight, "weight", self.weight.shape),
            bias=None if bias is None else as_frozen_array(bias, "bias", (len(self.weight),)),
        )
        return layer

    def _set_activation(self, activation: str, beta: float) -> None:
        activation = normalize_activation(activation)
        beta = as_number(beta, "beta")
        compile_activation(activation, beta)  # Validates the formula.
        self._set_attributes(activation=activation, beta=beta, gate=None, gate_bias=None)


def _apply_affine(weight: Array, bias: Array | None, x: Array) -> Array:
    z = multiply_matrices(weight, x)
    if bias is not None:
        z += bias[:, None]
    return z


def _backpropagate_affine(
    weight: Array, bias: Array | None, x: Array, delta: Array
) -> tuple[Array, list[FactoredGradient]]:
    """Given δ = ∂L/∂z for z = Mx + b, return ∂L/∂x = Mᵀδ, ∂L/∂M = δxᵀ and ∂L/∂b = δ."""
    gradients = [FactoredGradient(delta, x)]
    if bias is not None:
        gradients.append(FactoredGradient(delta))
    return weight.T @ delta, gradients
