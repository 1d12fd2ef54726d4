"""Standardization of the training data, folded into the weights of every returned network."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from bendlab.engine.errors import InputError
from bendlab.engine.layers import BaseLayer, Layer
from bendlab.engine.numerics import ignore_float_errors
from bendlab.engine.types import Array

_MIN_RELATIVE_STD = 1e-14
"""A row that varies less than this, relative to its magnitude, is treated as constant."""


@dataclass(frozen=True, eq=False)
class Standardizer:
    """The change of units value = mean + std × standardized value.

    Attributes:
        mean: (rows,).
        std: (rows,), positive.
    """

    mean: Array
    std: Array

    @classmethod
    @ignore_float_errors
    def fit(cls, columns: Array, *, center: bool, share_std: bool = False) -> Self:
        """Find the units in which each row has mean 0 and variance 1.

        Args:
            columns: (rows, N).
            center: Whether to subtract the mean. Otherwise rows are only scaled.
            share_std: Whether all rows use the largest standard deviation.

        Returns:
            The standardizer.
        """
        max_abs = np.abs(columns).max(axis=1, keepdims=True)
        max_abs[max_abs == 0] = 1
        normalized = columns / max_abs  # Keeps the squares from overflowing or underflowing.
        mean = normalized.mean(axis=1, keepdims=True) if center else np.zeros_like(max_abs)
        std = np.sqrt(np.square(normalized - mean).mean(axis=1, keepdims=True))
        std = np.where(std < _MIN_RELATIVE_STD, 1.0, std) * max_abs
        if share_std:
            std[:] = std.max()
        return cls((mean * max_abs)[:, 0], std[:, 0])

    def standardize(self, columns: Array) -> Array:
        """Convert `columns`, (rows, N), to standardized units."""
        return (columns - self.mean[:, None]) / self.std[:, None]

    def invert(self) -> Standardizer:
        """Return the standardizer that undoes this one."""
        return Standardizer(-self.mean / self.std, 1 / self.std)


@dataclass(frozen=True, eq=False)
class Scaling:
    """The standardization of a network's inputs and outputs.

    Attributes:
        inputs: The units of the first trainable layer's input.
        outputs: The units of the targets of a regression. None for classification.
    """

    inputs: Standardizer
    outputs: Standardizer | None

    @classmethod
    def fit(cls, layers: tuple[BaseLayer, ...], inputs: Array, targets: Array | None) -> Self:
        """Find a standardization that can be folded into the layers.

        Args:
            layers: The trainable layers.
            inputs: (inputs, N).
            targets: (outputs, N) for a regression, otherwise None.

        Returns:
            The scaling.

        Raises:
            InputError: If the first layer is not dense or, with `targets`, the last is not linear.
        """
        first = layers[0]
        last = layers[-1]
        if not isinstance(first, Layer):
            raise InputError(f"Expected a Layer first, to take the data's units, got {first!r}.")
        # Subtracting a mean can only be folded into a bias.
        has_bias = first.bias is not None and (first.gate is None or first.gate_bias is not None)
        input_units = Standardizer.fit(inputs, center=has_bias)
        if targets is None:
            return cls(input_units, None)
        if not (isinstance(last, Layer) and last.formula.is_identity and last.gate is None):
            raise InputError(f"Expected a linear Layer last, for the targets' units, got {last!r}.")
        output_units = Standardizer.fit(targets, center=last.bias is not None, share_std=True)
        return cls(input_units, output_units)

    def invert(self) -> Scaling:
        """Return the scaling that undoes this one."""
        return Scaling(self.inputs.invert(), self.outputs.invert() if self.outputs else None)

    def standardize_examples(self, x: Array, targets: Array) -> tuple[Array, Array]:
        """Convert inputs (inputs, N) and targets (outputs, N) to standardized units."""
        if self.outputs:
            targets = self.outputs.standardize(targets)
        return self.inputs.standardize(x), targets

    @ignore_float_errors
    def fold_into_layers(self, layers: tuple[BaseLayer, ...]) -> tuple[BaseLayer, ...]:
        """Convert layers that work in standardized units to take and return the data's units."""
        folded = list(layers)
        # W((x − mean) / std) + b = (W / std)x + (b − (W / std)·mean). A bias follows its matrix.
        parameters = []
        for array in folded[0].parameters():
            if array.ndim == 2:
                parameters.append(array / self.inputs.std)
            else:
                parameters.append(array - parameters[-1] @ self.inputs.mean)
        folded[0] = folded[0].bind_parameters(iter(parameters))
        if self.outputs:
            # std·(Wx + b) + mean = (std·W)x + (std·b + mean).
            weight, *biases = folded[-1].parameters()
            parameters = [weight * self.outputs.std[:, None]]
            parameters += [bias * self.outputs.std + self.outputs.mean for bias in biases]
            folded[-1] = folded[-1].bind_parameters(iter(parameters))
        return tuple(folded)
