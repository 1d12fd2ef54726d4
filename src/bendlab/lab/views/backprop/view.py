"""The "Matrices & ANNs" view: one layer's forward and backward pass, beside its warped grid."""

from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from bendlab.lab.formatting import tex
from bendlab.lab.model.scene import Point
from bendlab.lab.rendering.displayed_map import Basis, compute_basis, compute_view_warp
from bendlab.lab.rendering.grid_warp import WarpedGrid
from bendlab.lab.rendering.single_layer import match_single_layer
from bendlab.lab.state.session_state import SessionState
from bendlab.lab.views.backprop.actions import ACTIONS
from bendlab.lab.views.backprop.derivation import DerivationSection, build_sections
from bendlab.lab.views.backprop.gradients import ZeroGradientCause, diagnose_zero_gradient
from bendlab.lab.views.backprop.metrics import METRICS, get_backprop_result
from bendlab.lab.views.base import View
from bendlab.lab.views.workspaces import initialize_plane_workspace


class BackpropFrame(Struct, frozen=True):
    """Everything that the view draws. Only `formula` is set unless the network is one 2×2 layer.

    Attributes:
        formula: The map, as TeX.
        warp: The image of the input's grid.
        image: The output at v.
        loss: The loss at v.
        zero_gradient_cause: Why every parameter's gradient is 0 although the loss is not, if so.
        sections: The derivation.
        basis: The images of the origin, î and ĵ.
        on_kink: Whether v is on a kink to within rounding.
    """

    formula: str
    warp: WarpedGrid | None = None
    image: Point = (0.0, 0.0)
    loss: float = 0.0
    zero_gradient_cause: ZeroGradientCause | None = None
    sections: list[DerivationSection] = []
    basis: Basis | None = None
    on_kink: bool = False


def _render_frames(state: SessionState) -> Iterator[BackpropFrame | None]:
    scene = state.scene
    single_layer = match_single_layer(scene.network)
    if single_layer is None:
        yield BackpropFrame(tex.typeset_network(scene.network))
        return
    result = get_backprop_result(state)
    first_warp = yield from compute_view_warp(state, is_preview=state.is_interactive)
    frame = BackpropFrame(
        formula=tex.typeset_single_layer(single_layer.layer, single_layer.residual),
        warp=first_warp,
        image=tuple(result.output.tolist()),
        loss=result.loss,
        zero_gradient_cause=diagnose_zero_gradient(single_layer.layer, scene.v, result),
        sections=build_sections(single_layer, scene.v, scene.target),
        basis=compute_basis(scene.network),
        on_kink=result.on_kink,
    )
    yield frame
    final_warp = yield from compute_view_warp(state, is_preview=False)
    yield replace(frame, warp=final_warp)


VIEW = View(
    name="backprop",
    frame_type=BackpropFrame,
    render=_render_frames,
    workspace="plane",
    initialize_workspace=initialize_plane_workspace,
    actions=ACTIONS,
    metrics=METRICS,
)
