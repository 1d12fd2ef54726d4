"""The stored settings of the Depth view."""

from functools import lru_cache
from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import asdict

from bendlab.engine import limits
from bendlab.engine.formulas.registry import ACTIVATIONS
from bendlab.engine.network import Network
from bendlab.lab.model.layer_options import Depth, LayerOptions, Width
from bendlab.lab.model.schema import Serializable

Index = Annotated[int, Meta(ge=0, le=limits.MAX_WIDTH)]

_NORM_LABELS = {"layer": "LayerNorm", "rms": "RMSNorm"}


class StackConfig(LayerOptions, frozen=True):
    """`depth` hidden layers of `width` units each, followed by a linear output layer."""

    width: Width = 8
    depth: Depth = 3

    def __post_init__(self) -> None:
        self._require_weight_limit(self.width**2 * (self.depth - 1))

    def build_network(self, outputs: int = 2) -> Network:
        """Return the initial network, with `outputs` output units."""
        return Network(self._build_layers([2, *[self.width] * self.depth, outputs]))

    def format_caption(self, other: StackConfig | None = None) -> str:
        """Return a short description, such as "8 × 3 ReLU, residual".

        Args:
            other: A stack to compare with. Initialization options that differ are included.
        """
        names = dict.fromkeys(self.activations[: self.depth])
        labels = [ACTIVATIONS[name].label if name in ACTIVATIONS else name for name in names]
        parts = [f"{self.width} × {self.depth} {' / '.join(labels)}"]
        if self.gated:
            parts.append("gated")
        if self.residual:
            parts.append("residual")
        if self.norm != "none":
            parts.append(_NORM_LABELS[self.norm])
        if other is not None:
            if self.init != other.init:
                parts.append(self.init.capitalize())
            if self.gain != other.gain:
                parts.append(f"gain {self.gain:g}")
            if self.bias_std != other.bias_std:
                parts.append(f"bias {self.bias_std:g}")
        return ", ".join(parts)


def get_cached_network(config: StackConfig) -> Network:
    """Return `config.build_network()`, cached for the most recent configurations."""
    return _build_stack(**asdict(config))


@lru_cache(maxsize=4)
def _build_stack(**options: Any) -> Network:
    return StackConfig(**options).build_network()


class WeightIndex(Serializable, frozen=True):
    """The zero-based position of one weight: its layer, its row and its column."""

    layer: Index = 0
    unit: Index = 0
    input: Index = 0


class DepthSettings(Serializable, frozen=True):
    """The settings of the Depth view.

    Attributes:
        stack: The configuration that the scene's network, stack A, was last built from.
        rival: The configuration of stack B, which is shown beside A.
        paint: The quantity that colors the input plane.
        creases: Whether region boundaries are drawn.
        detail: The panel below the plane.
        chosen: The weight that is selected for editing.
    """

    stack: StackConfig = StackConfig(seed=4)
    rival: StackConfig | None = None
    paint: Literal["regions", "gradient"] = "regions"
    creases: bool = True
    detail: Literal["layers", "units", "signal", "cost"] = "layers"
    chosen: WeightIndex = WeightIndex()
