import numpy as np
import pytest
from sessions import DirectSession

import bendlab as bl
from bendlab.figures.animation import sequences
from bendlab.lab.model.scene import create_default_scene
from bendlab.lab.state.session_state import Screen
from bendlab.lab.views.editing import set_fields

SWIGLU_SCENE = set_fields(create_default_scene(), {"mode": "swiglu", "output_window": None})


@pytest.fixture(scope="module")
def trained_scene():
    """A scene as the page saves it after 12 epochs."""
    scene = set_fields(create_default_scene(), {"view": "train", "train_for": 12})
    session = DirectSession(scene, Screen(16), is_interactive=False)
    session.render_last_frame()
    return session.scene


def build_frames_and_epochs(scene, epochs=None):
    frames = sequences.build_training_frames(scene, 5, epochs, lambda done, total: None)
    return frames, [frame.scene.epoch for frame in frames]


@pytest.mark.parametrize("frame_count", [2, 3, 4, 5, 60])
def test_scrubber_advances_within_one_output_window(frame_count):
    frames = sequences.build_scrubber_frames(SWIGLU_SCENE, frame_count)
    positions = [frame.scene.progress for frame in frames]
    assert (len(positions), positions[0], positions[-1], 1 in positions) == (
        frame_count,
        0,
        2,
        frame_count > 2,
    )
    assert (np.diff(positions) > 0).all()
    ((left, right, bottom, top),) = {frame.scene.output_window for frame in frames}
    assert max(left, bottom) < -2 < SWIGLU_SCENE.network((2, 2)).max() < min(right, top)


def test_deep_network_is_interpolated_linearly_from_identity():
    network = bl.mlp([2, 5, 2], bias_std=1)
    x = np.array([0.3, -1.0])
    images = [
        frame.scene.network(x) for frame in sequences.build_scrubber_frames(bl.Scene(network), 3)
    ]
    assert np.array(images) == pytest.approx(np.array([x, (x + network(x)) / 2, network(x)]))


def test_beta_sweep_reaches_layers_inside_residuals():
    network = bl.Network([bl.Residual([bl.Layer(np.eye(2), activation="silu")])] * 2)
    for frame, beta in zip(
        sequences.build_beta_sweep_frames(bl.Scene(network), 3), [0.1, 2**0.5, 20], strict=True
    ):
        x = np.array([0.5, -0.2])
        y = x
        for _ in range(2):
            y = y + y / (1 + np.exp(-beta * y))
        assert frame.scene.network(x) == pytest.approx(y)


def test_training_animation_ends_at_saved_network(trained_scene):
    frames, epochs = build_frames_and_epochs(trained_scene)
    assert (epochs[0], epochs[-1]) == (0, 12)
    assert frames[-1].scene.network == trained_scene.network != frames[0].scene.network
    assert [build_frames_and_epochs(trained_scene, last)[1][-1] for last in (5, 20)] == [5, 20]


def test_unreproducible_run_is_animated_from_its_saved_epoch(trained_scene):
    changed = set_fields(trained_scene, {"training.learning_rate": 0.02})
    changed = changed.replace(training_history=None)
    frames, epochs = build_frames_and_epochs(changed, 15)
    assert (epochs[0], epochs[-1]) == (12, 15)
    x = np.array([1.0, 2.0])
    assert frames[0].scene.network(x) == pytest.approx(trained_scene.network(x))
    with pytest.raises(bl.InputError, match="above 12"):
        build_frames_and_epochs(changed, 5)
