"""The Block view: the Plane view of a slice of a model's feed-forward block."""

from collections.abc import Iterator
from typing import Any

import msgspec

from bendlab.engine.types import Window
from bendlab.lab.formatting import tex
from bendlab.lab.model.block import Block, BlockSlice
from bendlab.lab.model.scene import DEFAULT_WINDOW, Scene, Workspace
from bendlab.lab.rendering.plane_frame import PlaneFrame, probe_displayed_map, render_plane_frames
from bendlab.lab.state.session_state import SessionState
from bendlab.lab.views.base import View
from bendlab.lab.views.block.fields import FIELDS, set_block_slice
from bendlab.lab.views.block.metrics import METRICS, BlockSummary, get_block_summary

_NORM_NAMES = {"layer": "LayerNorm", "rms": "RMSNorm"}


class BlockFrame(PlaneFrame, frozen=True):
    """Everything that the Block view draws.

    Attributes:
        block: The block's summary, or None if the network is not a slice of the scene's block.
    """

    block: BlockSummary | None = None


def _typeset_block(block: Block, residual: bool) -> str:
    """Typeset the whole block as a function of the model's hidden state x."""
    layer = block.up
    hidden = tex.typeset_single_layer(layer, residual=False).removeprefix("y = ")
    if layer.gate is not None:
        hidden = f"[{hidden}]"
    if layer.beta == 1:
        hidden = hidden.replace(r"_\beta", "")
    terms = [rf"W_\mathrm{{out}}\,{hidden}"]
    if residual:
        terms.insert(0, "x")
    if block.readout_bias.any():
        terms.append("c")
    formula = "y = " + " + ".join(terms)
    if block.norm is None:
        return formula
    # "}x" matches the x after each colored matrix, and not the residual's.
    formula = formula.replace("}x", r"}\hat{x}")
    return formula + rf", \quad \hat{{x}} = \mathrm{{{_NORM_NAMES[block.norm]}}}(x)"


def _render_frames(state: SessionState) -> Iterator[BlockFrame | None]:
    scene = state.scene
    summary = get_block_summary(state)
    overrides: dict[str, Any] = {"block": summary}
    if summary is not None and scene.block is not None:
        overrides["formula"] = _typeset_block(scene.block, scene.cut.residual)
    for frame in render_plane_frames(state):
        yield None if frame is None else BlockFrame(**msgspec.structs.asdict(frame) | overrides)


def _initialize_workspace(scene: Scene) -> Scene:
    return set_block_slice(scene.replace(field="gradient"), BlockSlice())


def _receive_user_network(scene: Scene, user: Workspace) -> Scene | None:
    """Show the edits that other views made to this view's slice."""
    if not scene.is_user_network or scene.samples != user.samples:
        return None
    return scene.replace(network=user.network)


def _get_default_window(scene: Scene) -> Window:
    if scene.block is None:
        return DEFAULT_WINDOW
    return scene.block.compute_slice_geometry(scene.cut).window


VIEW = View(
    name="block",
    frame_type=BlockFrame,
    render=_render_frames,
    workspace="block",
    initialize_workspace=_initialize_workspace,
    receive_user_network=_receive_user_network,
    get_default_window=_get_default_window,
    is_available=lambda scene: scene.block is not None,
    fields=FIELDS,
    metrics=METRICS,
    probe=probe_displayed_map,
)
