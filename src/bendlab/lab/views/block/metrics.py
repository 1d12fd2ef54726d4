"""The Block view's summary of its block, and the metrics that read it."""

import math

from msgspec import Struct

from bendlab.engine.rounding import round_percent
from bendlab.lab.model.block import Token
from bendlab.lab.model.scene import Scene
from bendlab.lab.state.session_state import SessionState
from bendlab.lab.views.base import Metric
from bendlab.lab.views.block.slicing import compute_variance_fractions
from bendlab.lab.views.map_metrics import MAP_METRICS


class BlockSummary(Struct, frozen=True):
    """A description of the scene's block and its current slice.

    Attributes:
        name: The model and layer that the block comes from.
        width: The model's dimension.
        hidden_width: The number of hidden units.
        tokens: The tokens that a slice can pass through.
        units: The hidden units that a slice can follow.
        is_gated: Whether the hidden layer has a gate.
        has_residual: Whether the model adds the block's output directly to its input.
        explained_percent: The percentage of the output's variance that the drawn plane explains.
        affine_percent: The percentage of the drawn map's variance that an affine map explains.
    """

    name: str
    width: int
    hidden_width: int
    tokens: tuple[Token, ...]
    units: tuple[int, ...]
    is_gated: bool
    has_residual: bool
    explained_percent: float
    affine_percent: float


def get_block_summary(state: SessionState) -> BlockSummary | None:
    """Return the cached summary, or None if the scene's network is not a slice of its block."""
    scene = state.scene
    return state.cache.get_or_compute(
        "block summary", (scene.network, scene.cut, scene.block), lambda: _summarize_block(scene)
    )


def _summarize_block(scene: Scene) -> BlockSummary | None:
    block = scene.block
    fractions = compute_variance_fractions(scene)
    if block is None or fractions is None:
        return None
    explained_fraction, affine_fraction = fractions
    return BlockSummary(
        name=block.name,
        width=block.width,
        hidden_width=len(block.weight),
        tokens=block.tokens,
        units=block.units,
        is_gated=block.gate is not None,
        has_residual=block.skip,
        explained_percent=int(round_percent(explained_fraction, 0)),
        # Rounded down to one decimal, so that a nonlinear map never reads as 100% affine.
        affine_percent=math.floor(1000 * affine_fraction + 1e-9) / 10,
    )


def _get_explained_percent(state: SessionState) -> float:
    summary = get_block_summary(state)
    return math.nan if summary is None else summary.explained_percent


def _get_affine_percent(state: SessionState) -> float:
    summary = get_block_summary(state)
    return math.nan if summary is None else summary.affine_percent


METRICS: dict[str, Metric] = {
    **{name: MAP_METRICS[name] for name in ("v_x", "v_y", "gradient", "determinant")},
    "kept_percent": _get_explained_percent,
    "affine_percent": _get_affine_percent,
}
