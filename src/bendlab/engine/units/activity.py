"""What each unit does at given points: its output, and whether it is off or active."""

from collections.abc import Generator
from itertools import count
from typing import NamedTuple

import numpy as np

from bendlab.engine.enclosures import Enclosure, TieDetector, enclose_chain
from bendlab.engine.layers import Chain, Layer, Parallel, Residual
from bendlab.engine.types import Array, Mask

ACTIVE_SLOPE = 1e-3
"""A unit is active where the magnitude of its slope is at least this."""


class LayerResponse(NamedTuple):
    """One layer's units at N points.

    Attributes:
        layer: The layer.
        x: (inputs, N). Its input.
        z: (units, N). The preactivations.
        y: (units, N). Its output.
        tied: (N,). The points at which rounding in earlier layers may have decided a branch.
        proved_off: (units, N). Where error bounds prove a unit off. It is used at tied points.
    """

    layer: Layer
    x: Array
    z: Array
    y: Array
    tied: Mask | None = None
    proved_off: Mask | None = None

    def is_off(self) -> Mask:
        """Return (units, N): where the activation is flat. A gate must also be zero there."""
        formula = self.layer.formula
        is_off: Mask = formula.is_flat_at(self.z) & ~np.isnan(self.z)
        if self.layer.gate is not None:
            is_off = is_off & formula.find_zeros(self.z)
        if self.tied is None or self.proved_off is None:
            return is_off
        return np.where(self.tied, self.proved_off, is_off)

    def is_active(self) -> Mask:
        """Return (units, N): where the magnitude of the slope is at least `ACTIVE_SLOPE`.

        A gated unit φ(z) · content uses the norm of its two partial derivatives.
        """
        value, slope = self.layer.formula.linearize(self.z)
        if self.layer.gate is not None:
            slope = np.hypot(value, slope * self.layer.compute_content(self.x))
        return np.abs(slope) >= ACTIVE_SLOPE


def get_unit_layers(chain: Chain) -> list[Layer]:
    """Return the layers of `chain` that have an activation, in execution order."""
    return [leaf for leaf in chain.iter_leaves() if isinstance(leaf, Layer) and leaf.has_activation]


def iter_responses(chain: Chain, x: Array) -> Generator[LayerResponse, None, Array]:
    """Run a forward pass that exposes each layer. Iterate under `ignore_float_errors`.

    Args:
        chain: The layers.
        x: (inputs, N).

    Returns:
        A generator that yields one response for each of `get_unit_layers(chain)`, and then
        returns the chain's output, (outputs, N).
    """
    detector = TieDetector(x.shape[1])
    has_flat_units = any(layer.formula.has_zero_slope for layer in get_unit_layers(chain))
    # The pass with error bounds is slow. As a generator, it runs only up to the last tied layer.
    proofs = enumerate(enclose_chain(chain, Enclosure.from_exact(x)))
    layer_indices = count()

    def compute_response(layer: Layer, x: Array) -> LayerResponse:
        layer_index = next(layer_indices)
        z = layer.compute_preactivation(x)
        if not has_flat_units:
            y = layer.formula(z)
            if layer.gate is not None:
                y = y * layer.compute_content(x)
            return LayerResponse(layer, x, z, y)
        y = detector.run_dense_layer(layer, x, z)
        if not detector.tied.any():
            return LayerResponse(layer, x, z, y)
        proved_off = next(mask for index, mask in proofs if index == layer_index)
        return LayerResponse(layer, x, z, y, detector.tied.copy(), proved_off)

    def run_chain(chain: Chain, x: Array) -> Generator[LayerResponse, None, Array]:
        for layer in chain.layers:
            if isinstance(layer, Residual):
                x = x + (yield from run_chain(layer, x))
            elif isinstance(layer, Parallel):
                total = yield from run_chain(layer.branches[0], x)
                for branch in layer.branches[1:]:
                    total = total + (yield from run_chain(branch, x))
                x = total
            elif isinstance(layer, Layer) and layer.has_activation:
                response = compute_response(layer, x)
                yield response
                x = response.y
            else:
                x = detector.run_forward_pass(layer, x) if has_flat_units else layer.forward(x)
        return x

    return run_chain(chain, x)
