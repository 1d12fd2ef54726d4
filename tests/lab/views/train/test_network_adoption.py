import pytest
from sessions import DirectSession

import bendlab as bl
from bendlab.engine.data import Dataset
from bendlab.lab.model.scene import create_default_scene
from bendlab.lab.rendering.raster import PixelFlag
from bendlab.lab.session.actions import TransferNetwork
from bendlab.lab.state.session_state import Screen, SessionState
from bendlab.lab.views.editing import set_fields


def carry_stack(class_count, **stack):
    fields = {"view": "train", "source.classes": class_count, "train_for": 2}
    scene = set_fields(create_default_scene(), fields)
    scene = set_fields(scene, {"view": "depth", "stack": {"depth": 2, **stack}})
    return scene.network, TransferNetwork("train").apply(SessionState(scene))


def get_shapes(network):
    return [array.shape for array in network.parameters()]


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize(
    "options", [{"width": 5}, {"width": 2, "residual": True}, {"gated": True, "norm": "rms"}]
)
def test_panel_describes_the_carried_network(class_count, options):
    network, result = carry_stack(class_count, activations=["tanh"], **options)
    model = result.scene.training.model
    assert model.widths == (options.get("width", 8),) * 2
    assert model.activations == ("tanh",)
    assert all(getattr(model, name) == value for name, value in options.items())
    assert (result.scene.network == network) == (class_count == 2)
    assert ("last layer was replaced" in result.notice) == (class_count == 3)
    assert bool(result.notice) == (class_count == 3)


@pytest.mark.parametrize("class_count", [2, 3])
def test_reset_keeps_the_carried_architecture(class_count):
    _, result = carry_stack(class_count, width=5)
    restarted = set_fields(result.scene, {"restart": True})
    assert get_shapes(restarted.network) == get_shapes(result.scene.network)
    assert restarted.network.layers[1] == result.scene.network.layers[1]


def test_rendering_keeps_the_window_and_a_network_whose_outputs_do_not_fit():
    data = Dataset([[1, 2], [-30, 4], [5, -6]], ["a", "b", "c"])
    scene = bl.Scene(bl.mlp([2, 4, 5]), view="train", data=data, window=(-2, 2, -2, 2))
    session = DirectSession(scene, Screen(16))
    frame = session.render_last_frame()
    assert session.scene == scene
    assert frame.prediction.window == (-2, 2, -2, 2)
    assert "with 3 outputs for this data, got 5" in frame.notice
    assert (frame.prediction.codes == PixelFlag.UNDEFINED).all()
