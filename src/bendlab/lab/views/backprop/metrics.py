"""The Backprop view's metrics."""

from bendlab.lab.rendering.single_layer import require_single_layer
from bendlab.lab.state.session_state import SessionState
from bendlab.lab.views.backprop.gradients import BackpropResult, run_backpropagation
from bendlab.lab.views.map_metrics import MAP_METRICS


def get_backprop_result(state: SessionState) -> BackpropResult:
    """Return the cached loss and gradients for the scene's v and target.

    Raises:
        InputError: If the network is not a single 2×2 layer.
    """
    scene = state.scene
    network = require_single_layer(scene).to_network()
    return state.cache.get_or_compute(
        "backprop result",
        (network, scene.v, scene.target),
        lambda: run_backpropagation(network, scene.v, scene.target),
    )


METRICS = MAP_METRICS | {"loss": lambda state: get_backprop_result(state).loss}
