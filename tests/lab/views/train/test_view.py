import math

import msgspec
import numpy as np
import pytest
from sessions import DirectSession

import bendlab as bl
from bendlab.engine.data import Dataset
from bendlab.lab.lessons.actions import AnswerPrediction, ShowSolution
from bendlab.lab.lessons.loader import load_builtin_lessons
from bendlab.lab.lessons.runner import build_step_scene
from bendlab.lab.model.prepared_dataset import get_prepared_dataset
from bendlab.lab.model.scene import create_default_scene
from bendlab.lab.rendering.class_map import decode_classes
from bendlab.lab.session.actions import Set, TransferNetwork, Undo
from bendlab.lab.state.session_state import Screen
from bendlab.lab.storage.scene_files import decode_scene_file, encode_scene_file
from bendlab.lab.storage.scene_links import decode_link, encode_link
from bendlab.lab.views.editing import set_fields
from bendlab.lab.views.train import actions
from bendlab.lab.views.train.loss_history import MAX_CURVE_POINTS, downsample_losses


class TrainDriver:
    """Drives a Train session, and renders its final frame after every change."""

    def __init__(self, scene=None, **fields):
        scene = scene or set_fields(create_default_scene(), {"view": "train", **fields})
        self.session = DirectSession(scene, Screen(32), is_interactive=False)
        self.frame = self.session.render_last_frame()

    @property
    def scene(self):
        return self.session.scene

    def apply(self, *requests):
        for action in requests:
            self.session.apply(action)
        self.frame = self.session.render_last_frame()
        return self

    def set_field(self, field, value):
        return self.apply(Set(field, value))

    def train(self, epoch_count):
        return self.set_field("train_for", epoch_count)


def test_default_settings_learn_the_spiral_within_two_seconds_of_playback():
    def compute_accuracy(seed):
        driver = TrainDriver(source={"seed": seed}, model={"seed": seed})
        return driver.train(int(1.5 * driver.scene.training.speed)).frame.score.accuracy

    assert sum(compute_accuracy(seed) >= 0.99 for seed in range(10)) >= 9


def test_score_and_prediction_match_the_network():
    driver = TrainDriver(source={"classes": 3}).train(10)
    dataset = get_prepared_dataset(driver.scene)
    network = driver.scene.network
    score = driver.frame.score
    logits = network(dataset.points)
    labels = dataset.targets.astype(int)
    losses = np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(500), labels]
    assert score.loss == pytest.approx(losses[~dataset.test].mean())
    assert score.test_accuracy == (logits.argmax(axis=1) == labels)[dataset.test].mean()
    centers = (np.arange(32) + 0.5) * 12 / 32 - 6
    expected = network(np.stack(np.meshgrid(centers, centers[::-1]), axis=-1)).argmax(axis=-1)
    assert np.array_equal(decode_classes(driver.frame.prediction.codes).reshape(32, 32), expected)


def test_rewind_restores_exact_weights_and_branch_keeps_both_curves():
    driver = TrainDriver().train(7)
    early_network = driver.scene.network
    late_network = driver.train(13).scene.network
    assert driver.apply(actions.RewindRun(7)).scene.network == early_network
    assert driver.frame.history.last_epoch == 20
    assert driver.train(13).scene.network == late_network
    driver.apply(actions.RewindRun(7)).set_field("training.learning_rate", 0.001).train(5)
    history = driver.frame.history
    assert (history.last_epoch, history.earlier.epochs[-1]) == (12, 20)
    assert np.array_equal(history.train.log_losses[:8], history.earlier.log_losses[:8])


def test_activation_change_keeps_weights_and_undo_restores_run():
    driver = TrainDriver().train(9).apply(actions.RewindRun(4))
    before = driver.scene.network
    after = driver.set_field("model.activations", ["gelu"]).scene.network
    assert (driver.scene.epoch, after.layers[0].activation) == (4, "gelu")
    assert np.array_equal(after.layers[1].weight, before.layers[1].weight)
    assert driver.apply(Undo()).scene.network == before
    assert driver.frame.history.last_epoch == 9


def test_find_cause_and_revive_unit():
    driver = TrainDriver(training={"learning_rate": 0.2}).train(10)
    marker = next(
        marker for marker in driver.frame.history.markers if marker.epoch and marker.until is None
    )
    cause = driver.apply(actions.FindCause(marker.layer, marker.unit, marker.epoch)).frame.cause
    assert cause.max_preactivations[0] > 0 >= cause.max_preactivations[1]
    assert (len(cause.batch_points), driver.scene.epoch) == (25, marker.epoch - 1)
    driver.apply(actions.ReviveUnit())
    dataset = get_prepared_dataset(driver.scene)
    statistics = bl.units(driver.scene.network, dataset.points[~dataset.test])
    assert statistics[marker.layer].verdicts[marker.unit] == "alive"
    assert (driver.scene.epoch, driver.frame.history.earlier.epochs[-1]) == (marker.epoch, 10)


def test_other_sessions_do_not_evict_the_run():
    driver = TrainDriver().train(3)
    for noise in range(5):
        TrainDriver(source={"noise": noise}, model={"features": ["x"]})
    assert driver.set_field("model.activations", ["tanh"]).frame.history.first_epoch == 0


def test_playback_continues_after_edit_and_stops_for_new_network():
    session = DirectSession(set_fields(create_default_scene(), {"view": "train"}), Screen(32))

    def is_playing_after(*requests):
        for action in requests:
            session.apply(action)
        return next(filter(None, session.generate_frames())).is_playing

    assert is_playing_after(Set("widths", "4"), actions.SetPlaying(True))
    assert is_playing_after(Set("training.learning_rate", 0.1), Set("model.activations", ["elu"]))
    assert is_playing_after(actions.PaintPoints([(0, 1)], 0))
    assert not is_playing_after(Set("widths", "5"))


def test_pending_rewind_is_cleared_when_run_changes():
    driver = TrainDriver(training={"learning_rate": 0.2}).train(10)
    marker = driver.frame.history.markers[-1]
    driver.apply(actions.FindCause(marker.layer, marker.unit, marker.epoch), Set("restart", True))
    assert (driver.frame.cause, driver.frame.epoch) == (None, 0)


def test_batch_size_is_reset_after_large_file():
    csv = "".join(f"{n % 97},{n % 89},{n % 2}\n" for n in range(20_000)).encode()
    driver = TrainDriver().apply(actions.OpenData("f.csv", csv))
    assert (driver.scene.training.batch_size, len(driver.frame.data_points.levels)) == (100, 4000)
    assert driver.set_field("source.kind", "xor").scene.training.batch_size == 25


def test_incoming_weight_edit_updates_network():
    driver = (
        TrainDriver()
        .train(2)
        .set_field("training.chosen", [1, 3])
        .set_field("incoming.weight.2", "1/4")
    )
    assert driver.scene.network.layers[1].weight[3, 2] == 0.25
    assert driver.train(1).frame.history.first_epoch == 0


def collect_floats(value):
    if isinstance(value, msgspec.Struct):
        value = msgspec.structs.astuple(value)
    if isinstance(value, list | tuple):
        return [number for item in value for number in collect_floats(item)]
    return np.ravel(value).tolist() if isinstance(value, float | np.ndarray) else []


@pytest.mark.parametrize("detail", ["network", "gradient", "regions", "race"])
@pytest.mark.parametrize(
    ("widths", "settings"),
    [
        ("4, 2", {"learning_rate": 1, "batch_size": 1}),
        ("none", {"learning_rate": 1, "batch_size": 1}),
        ("4, 2", {"learning_rate": 0.3, "l2": 10}),
    ],
)
def test_divergence_has_notice_and_finite_frame(widths, settings, detail):
    training = {"optimizer": "sgd", "detail": detail, "race_seeds": 1, "race_epochs": 3} | settings
    model = {"activations": ["tanh"]}
    driver = TrainDriver(
        source={"kind": "surface"}, widths=widths, model=model, training=training
    ).train(500)
    assert "Training diverged" in driver.frame.notice
    assert all(map(math.isfinite, collect_floats(driver.frame)))
    assert decode_link(encode_link(driver.scene)) == driver.scene
    driver.set_field("training", {"learning_rate": 0.01, "l2": 0, "until": driver.scene.epoch + 1})
    assert driver.frame.notice == ""
    assert driver.frame.score.loss < 10


def test_link_restores_weights_data_and_timeline():
    csv = "a;b;kind\n" + "".join(f"{n},5;{n % 7};{'ÄB'[n % 2]}\n" for n in range(40))
    driver = TrainDriver().apply(actions.OpenData("f.csv", csv.encode("cp1252"))).train(6)
    opened = TrainDriver(decode_link(encode_link(driver.scene)))
    assert opened.scene.network == driver.scene.network
    assert opened.scene.data.points[3].tolist() == [3.5, 3]
    assert opened.frame.data_points.classes == ("B", "Ä")
    assert (
        opened.apply(actions.RewindRun(2)).scene.network
        == driver.apply(actions.RewindRun(2)).scene.network
    )


def test_painting_on_blank_canvas():
    driver = TrainDriver().apply(actions.CreateBlankCanvas())
    assert "Paint some" in driver.frame.notice
    assert decode_link(encode_link(driver.scene)) == driver.scene
    assert driver.apply(actions.PaintPoints([(3, 3)], 1)).train(20).frame.score.accuracy == 1
    driver.apply(
        actions.PaintPoints([(-3, 0), (-3, 1)], 0),
        actions.AddClass(),
        actions.PaintPoints([(0, -4)], 2),
    )
    assert driver.train(60).frame.score.accuracy == 1
    assert driver.apply(actions.PaintPoints([(-3, 0.1)])).scene.data.targets.tolist() == [
        "B",
        "A",
        "C",
    ]
    data_points = (
        driver.set_field("source.kind", "xor").set_field("source.kind", "own").frame.data_points
    )
    assert data_points.total_count == 3


@pytest.mark.parametrize(
    "network",
    [
        create_default_scene().network,
        bl.mlp([2, 2, 2, 5], "silu", gated=True, residual=True, norm="rms"),
        bl.Network([bl.Norm("rms")]),
        bl.Network([bl.Features(["x*y"])]),
        bl.mlp([2, 3, 1], "log(z)"),
    ],
)
@pytest.mark.parametrize("targets", [["a", "b", "c"], [0.5, 1.5, 7.0]])
def test_arbitrary_network_trains_or_has_notice(network, targets):
    data = Dataset([[1, 2], [-30, 4], [5, -6]], targets)
    driver = TrainDriver(bl.Scene(network, view="train", data=data)).train(2)
    assert driver.scene.epoch == 2 or driver.frame.notice.startswith("Expected a network with")
    assert driver.scene.window[0] < -30


@pytest.mark.parametrize("detail", ["network", "gradient", "regions", "layers", "race"])
def test_empty_dataset_has_notice(detail):
    scene = bl.Scene(bl.mlp([2, 3, 1]), view="train", data=Dataset([], []))
    driver = TrainDriver(scene).set_field("training.detail", detail)
    assert "no points yet" in driver.frame.notice


def test_carried_network_starts_new_run():
    driver = TrainDriver().train(3)
    driver.session.apply(Set("view", "depth"))
    assert driver.set_field("view", "train").frame.history.last_epoch == 3
    driver.apply(Set("view", "depth"), TransferNetwork("train"))
    assert (driver.scene.epoch, driver.frame.history.last_epoch) == (0, 0)


@pytest.mark.parametrize(
    "data",
    [
        {"points": [[1, 2]], "targets": [1, 2]},
        {"points": [[1, 2]], "targets": ["x" * 200]},
        {"points": [[1e200, 2]], "targets": [1]},
        {"points": [["a", "b"]], "targets": [1]},
        {"points": [[1, 2]], "targets": [1], "classes": ["a"]},
    ],
)
def test_invalid_data_in_scene_file_is_refused(data):
    fields = msgspec.json.decode(encode_scene_file(create_default_scene())) | {"data": data}
    with pytest.raises(bl.InputError):
        decode_scene_file("scene.json", msgspec.json.encode(fields))


def test_regions_of_large_network_are_deferred_until_paused():
    fields = {"view": "train", "widths": "40, 40, 40, 40", "training.detail": "regions"}
    session = DirectSession(set_fields(create_default_scene(), fields), Screen(32))
    session.apply(actions.SetPlaying(True))
    assert next(filter(None, session.generate_frames())).overlay is None
    session.apply(actions.SetPlaying(False))
    frame = session.render_last_frame()
    assert frame.overlay.count == len(bl.regions(session.scene.network, session.scene.window))


def test_downsampling_keeps_spikes():
    losses = np.ones(100_001)
    losses[54_321] = 1000
    curve = downsample_losses(losses)
    assert len(curve.epochs) <= MAX_CURVE_POINTS + 2
    assert (curve.epochs[curve.log_losses.argmax()], curve.epochs[-1]) == (54_321, 100_000)


def open_lesson_step(key, step_index, is_answered=False):
    session = DirectSession(
        build_step_scene(load_builtin_lessons()[key], step_index), is_interactive=False
    )
    if is_answered:
        session.apply(
            AnswerPrediction(session.scene.lesson.lesson.steps[step_index].predict.answer)
        )
    return session


def compute_final_metric(session, name):
    session.render_last_frame()
    return session.compute_metric(name)


def test_predictions_of_lessons_match_metrics():
    assert compute_final_metric(open_lesson_step("50-xor", 1, True), "accuracy") < 70
    assert compute_final_metric(open_lesson_step("52-spiral", 2, True), "accuracy") < 80
    assert compute_final_metric(open_lesson_step("54-sigmoid", 0), "loss") > 0.68
    assert compute_final_metric(open_lesson_step("54-sigmoid", 0, True), "accuracy") > 98
    assert compute_final_metric(open_lesson_step("55-gates", 1, True), "race_4_diverged") >= 3
    assert compute_final_metric(open_lesson_step("55-gates", 2), "race_4_diverged") <= 1
    session = open_lesson_step("51-hinges", 2)
    losses = [compute_final_metric(session, f"race_{number}_loss") for number in (5, 3, 1)]
    assert losses[0] < losses[1] < losses[2]
    session = open_lesson_step("53-dying", 2)
    assert compute_final_metric(session, "accuracy") < 80
    session.apply(ShowSolution())
    assert compute_final_metric(session, "accuracy") >= 95


@pytest.mark.parametrize("key", ["50-xor", "51-hinges", "52-spiral"])
def test_lesson_tasks_are_incomplete_until_solution_is_shown(key):
    for index, step in enumerate(load_builtin_lessons()[key].steps):
        if step.task:
            session = open_lesson_step(key, index)
            session.render_last_frame()
            assert session.build_card().completion_text is None
            session.apply(ShowSolution())
            session.render_last_frame()
            assert session.build_card().completion_text


@pytest.mark.parametrize(
    ("value", "widths"), [("8, 3", (8, 3)), ([8, 3], (8, 3)), (6, (6,)), ([], ()), ("none", ())]
)
def test_widths_field_accepts_text_and_numbers(value, widths):
    scene = set_fields(create_default_scene(), {"view": "train", "widths": value})
    assert scene.training.model.widths == widths
    assert tuple(len(layer.weight) for layer in scene.network.layers[:-1]) == widths
