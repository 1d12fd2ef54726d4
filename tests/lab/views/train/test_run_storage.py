import json

import numpy as np
import pytest
from sessions import DirectSession

import bendlab as bl
from bendlab.figures.animation import sequences
from bendlab.lab.model.prepared_dataset import get_prepared_dataset
from bendlab.lab.model.scene import create_default_scene
from bendlab.lab.session.actions import OpenLink, Set, Undo
from bendlab.lab.state.session_state import Screen
from bendlab.lab.storage.scene_files import decode_scene_file, encode_scene_file
from bendlab.lab.storage.scene_links import decode_link, encode_link
from bendlab.lab.views.editing import set_fields
from bendlab.lab.views.train.actions import FindCause, RewindRun
from bendlab.lab.views.train.loss_history import MAX_CURVE_POINTS, downsample_losses
from bendlab.lab.views.train.view import VIEW


def make_scene(**fields):
    return set_fields(create_default_scene(), {"view": "train", "training.speed": 0, **fields})


def make_session(scene):
    return DirectSession(scene, Screen(16))


def apply_actions(session, *actions):
    """Render before the first action and after each, and return the final frame."""
    for action in (None, *actions):
        if action is not None:
            session.apply(action)
        frame = session.render_last_frame()
    return frame


def train_with_rate_change():
    session = make_session(make_scene(training={"learning_rate": 0.2, "until": 10}))
    frame = apply_actions(session, Set("training.learning_rate", 0.01), Set("train_for", 10))
    assert any(marker.epoch for marker in frame.history.markers)
    return session, frame


def reopen_from_link(scene):
    return make_session(decode_link(encode_link(scene)))


def perturb_weights(scene):
    """Simulate a scene from a machine whose arithmetic differs in the last bit."""
    weights = (np.nextafter(array, np.inf) for array in scene.network.parameters())
    return scene.replace(network=scene.network.with_parameters(weights))


def assert_same_curve(actual, expected):
    assert (actual is None) == (expected is None)
    if expected is not None:
        assert np.array_equal(actual.epochs, expected.epochs)
        assert actual.log_losses == pytest.approx(expected.log_losses, abs=6e-5)


def assert_same_history(actual, expected):
    assert (actual.first_epoch, actual.last_epoch) == (expected.first_epoch, expected.last_epoch)
    assert actual.markers == expected.markers
    for name in ("train", "test", "earlier"):
        assert_same_curve(getattr(actual, name), getattr(expected, name))


@pytest.mark.parametrize("epoch", [20, 13, 0])
def test_run_with_a_rate_change_reopens_with_its_curve_markers_and_weights(epoch):
    session, _ = train_with_rate_change()
    expected = apply_actions(session, RewindRun(epoch))
    opened = reopen_from_link(session.scene)
    frame = apply_actions(opened)
    assert_same_history(frame.history, expected.history)
    assert (frame.history.rewind_range, frame.score) == ((0, 20), expected.score)
    assert opened.scene == session.scene
    for action in (RewindRun(4), RewindRun(20), Set("train_for", 2)):
        apply_actions(session, action)
        apply_actions(opened, action)
        assert opened.scene == session.scene


def test_run_from_another_machine_keeps_its_curve_and_does_not_rewind():
    session, expected = train_with_rate_change()
    scene = perturb_weights(session.scene)
    opened = reopen_from_link(scene)
    frame = apply_actions(opened, RewindRun(4))
    assert_same_history(frame.history, expected.history)
    assert (frame.history.rewind_range, opened.scene) == ((20, 20), scene)
    marker = next(marker for marker in frame.history.markers if 0 < marker.epoch < 20)
    cause = apply_actions(opened, FindCause(marker.layer, marker.unit, marker.epoch)).cause
    assert (cause.has_weights, cause.step_number, opened.scene) == (False, None, scene)

    continued = apply_actions(opened, Set("train_for", 5)).history
    assert (continued.train.epochs.tolist(), continued.rewind_range) == ([*range(26)], (20, 25))
    assert continued.train.log_losses[:21] == pytest.approx(
        expected.history.train.log_losses, abs=6e-5
    )
    assert marker.epoch in [other.epoch for other in continued.markers]
    assert_same_history(apply_actions(reopen_from_link(opened.scene)).history, continued)


def test_later_epochs_that_cannot_be_replayed_become_the_earlier_run():
    session, _ = train_with_rate_change()
    expected = apply_actions(
        session, Set("model.activations", ["gelu"]), Set("train_for", 5), RewindRun(8)
    ).history
    opened = reopen_from_link(session.scene)
    history = apply_actions(opened).history
    assert_same_history(history, expected)
    assert history.rewind_range == (0, 8)
    history = apply_actions(opened, RewindRun(3), RewindRun(8), Set("train_for", 1)).history
    assert history.last_epoch == 9
    assert_same_curve(history.earlier, expected.train)


def test_earlier_run_and_inactive_workspace_are_stored():
    session, _ = train_with_rate_change()
    expected = apply_actions(session, Set("restart", True), Set("train_for", 3)).history
    assert expected.earlier.epochs[-1] == 20
    opened = reopen_from_link(set_fields(session.scene, {"view": "plane"}))
    opened.apply(Set("view", "train"))
    assert_same_history(apply_actions(opened).history, expected)


def test_undo_of_a_data_change_restores_the_curve():
    session, expected = train_with_rate_change()
    assert apply_actions(session, Set("source.kind", "xor")).history.last_epoch == 0
    assert session.scene.training_history is None
    assert_same_history(apply_actions(session, Undo()).history, expected.history)


def test_link_opened_at_the_same_epoch_shows_its_own_curve():
    session, _ = train_with_rate_change()
    other = make_session(make_scene(widths="5", training={"until": 20}))
    expected = apply_actions(other).history
    assert_same_history(
        apply_actions(session, OpenLink(encode_link(other.scene))).history, expected
    )
    assert session.scene == other.scene


def test_history_is_dropped_if_the_network_or_data_is_replaced():
    scene = train_with_rate_change()[0].scene
    for changed in (
        scene.replace(network=make_scene().network),
        set_fields(scene, {"training.source": {"kind": "xor"}}),
    ):
        history = apply_actions(make_session(changed)).history
        assert history.train.epochs.tolist() == [20]


def test_long_history_is_bounded_and_keeps_its_spikes():
    losses = np.random.default_rng(0).uniform(0.1, 1, 1_000_001)
    losses[[54_321, 999_990]] = 1000
    stored = downsample_losses(losses)
    sparse = np.full(1_500_000, np.nan)
    sparse[stored.epochs] = losses[stored.epochs]
    for curve in (stored, downsample_losses(sparse)):
        assert len(curve.epochs) <= MAX_CURVE_POINTS + 2
        assert curve.epochs[curve.log_losses > 2].tolist() == [54_321, 999_990]
    session = make_session(make_scene(source={"count": 20}, training={"until": 800}))
    apply_actions(session)
    without_history = encode_link(session.scene.replace(training_history=None))
    assert 0 < len(encode_link(session.scene)) - len(without_history) < 5000


@pytest.mark.parametrize(
    "change",
    [
        {"train": {"epoch_deltas": [0, 1], "log_losses": [0]}},
        {"train": {"epoch_deltas": [10**6] * 2, "log_losses": [0, 0]}},
        {"train": {"epoch_deltas": [0], "log_losses": [999]}},
        {"silences": [[0, 0, 21, None]]},
    ],
)
def test_inconsistent_history_is_refused(change):
    fields = json.loads(encode_scene_file(train_with_rate_change()[0].scene))
    fields["training_history"] |= change
    with pytest.raises(bl.InputError, match="training_history"):
        decode_scene_file("scene.json", json.dumps(fields).encode())


@pytest.mark.parametrize("is_before_step", [True, False])
def test_score_at_a_marker_matches_the_network_shown(is_before_step):
    session, frame = train_with_rate_change()
    dataset = get_prepared_dataset(session.scene)
    marker = next(marker for marker in frame.history.markers if marker.epoch)
    score = apply_actions(
        session, FindCause(marker.layer, marker.unit, marker.epoch, is_before_step)
    ).score
    probabilities = np.empty(len(dataset.points))
    for row, (point, target) in enumerate(zip(dataset.points, dataset.targets, strict=True)):
        prediction = VIEW.probe(session.state, tuple(point))
        is_correct = prediction.label == dataset.classes[int(target)]
        probabilities[row] = prediction.value if is_correct else 1 - prediction.value
    assert score.loss == pytest.approx(-np.log(probabilities[~dataset.test]).mean())
    assert score.test_loss == pytest.approx(-np.log(probabilities[dataset.test]).mean())
    assert score.accuracy == (probabilities[~dataset.test] > 0.5).mean()
    assert ((marker.layer, marker.unit) in score.silent_units) != is_before_step


def test_animation_follows_the_rate_change_of_the_scenes_run():
    session, _ = train_with_rate_change()
    frames = sequences.build_training_frames(session.scene, 6, None, lambda done, total: None)
    epochs = [frame.scene.epoch for frame in frames]
    assert (epochs[0], epochs[-1]) == (0, 20)
    for frame, epoch in zip(frames, epochs, strict=True):
        apply_actions(session, RewindRun(epoch))
        assert frame.scene.network == session.scene.network


def test_animation_of_an_unreproducible_run_is_refused():
    scene = perturb_weights(train_with_rate_change()[0].scene)
    with pytest.raises(bl.InputError, match="before epoch 20 cannot be reproduced"):
        sequences.build_training_frames(scene, 6, None, lambda done, total: None)
