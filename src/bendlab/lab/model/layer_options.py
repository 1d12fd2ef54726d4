"""The options that the networks built in the Depth and Train views have in common."""

from itertools import cycle, islice
from typing import Annotated, Literal

from msgspec import Meta

from bendlab.engine import limits
from bendlab.engine.initialization import build_layers
from bendlab.engine.layers import BaseLayer
from bendlab.lab.model.schema import Serializable

MAX_WIDTH = 1024
MAX_HIDDEN_WEIGHTS = 5_000_000
"""Lower than the limit of `bl.mlp`, since a slider rebuilds the network at every step."""

Width = Annotated[int, Meta(ge=1, le=MAX_WIDTH)]
Depth = Annotated[int, Meta(ge=1, le=limits.MAX_LAYERS - 1)]
Seed = Annotated[int, Meta(ge=0, le=2**31 - 1)]
Activations = Annotated[tuple[str, ...], Meta(min_length=1, max_length=limits.MAX_LAYERS)]


class LayerOptions(Serializable, frozen=True):
    """The kind and initialization of hidden layers, without their number or widths.

    Attributes:
        activations: One for each hidden layer, repeated cyclically.
        gated: Whether each hidden layer has a gate.
        residual: Whether each hidden layer that keeps its width has a skip connection.
        norm: The normalization before each hidden layer but the first.
        init: The initialization scheme.
        gain: The factor on the initial weights.
        bias_std: The standard deviation of the initial biases.
        seed: The seed of the initial weights and biases.
    """

    activations: Activations = ("relu",)
    gated: bool = False
    residual: bool = False
    norm: Literal["none", "layer", "rms"] = "none"
    init: Literal["he", "xavier", "orthogonal"] = "he"
    gain: Annotated[float, Meta(ge=0, le=1e6)] = 1.0
    bias_std: Annotated[float, Meta(ge=0, le=1e6)] = 0.5
    seed: Seed = 0

    def _require_weight_limit(self, connection_count: int) -> None:
        """Check the size of hidden layers that have `connection_count` connections between them."""
        weight_count = 2 * connection_count if self.gated else connection_count
        limits.require_at_most(weight_count, MAX_HIDDEN_WEIGHTS, "weights in a stack built here")

    def _build_layers(self, widths: list[int]) -> list[BaseLayer]:
        """Build the layers for `widths`, which run from the input to the linear output layer."""
        hidden_activations = islice(cycle(self.activations), len(widths) - 2)
        return build_layers(
            widths,
            [*hidden_activations, None],
            gated=self.gated,
            residual=self.residual,
            norm=None if self.norm == "none" else self.norm,
            init=self.init,
            gain=self.gain,
            bias_std=self.bias_std,
            seed=self.seed,
        )
