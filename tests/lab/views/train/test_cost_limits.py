import gc
import re
import weakref

import pytest
from sessions import DirectSession

import bendlab as bl
from bendlab.figures.animation import sequences
from bendlab.lab.model.scene import create_default_scene
from bendlab.lab.state.session_state import Screen
from bendlab.lab.views.editing import set_fields
from bendlab.lab.views.registry import render_final_frame
from bendlab.lab.views.train.actions import StepEpoch
from bendlab.lab.views.train.controller import get_controller


def make_scene(**fields):
    return set_fields(create_default_scene(), {"view": "train", **fields})


@pytest.mark.parametrize(
    ("training", "message"),
    [
        ({"until": 1_000_000}, "Training to epoch 1,000,000 would take"),
        ({"detail": "race", "race_epochs": 10_000, "race_seeds": 20}, "This race would take"),
    ],
)
@pytest.mark.parametrize("count", [2, 500])
def test_figure_refuses_long_training_that_a_live_session_allows(training, message, count):
    scene = make_scene(source={"count": count}, training=training)
    with pytest.raises(bl.InputError, match=message):
        render_final_frame(scene, Screen(16))
    assert next(filter(None, DirectSession(scene, Screen(16)).generate_frames())).notice == ""


@pytest.mark.parametrize(
    "model", [{"widths": [256, 256]}, {"features": [f"x + {n}" for n in range(64)]}]
)
def test_too_many_built_in_points_for_the_network_are_not_evaluated(model):
    scene = make_scene(model=model)
    for field in ("source", "training.source"):
        edited = set_fields(scene, {field: {"kind": "spiral", "count": 300_000}})
        frame = next(filter(None, DirectSession(edited, Screen(16)).generate_frames()))
        assert re.search(r"built-in points.*300,000", frame.notice)


def test_lesson_over_the_evaluation_budget_opens(tmp_path):
    (path := tmp_path / "lesson.toml").write_text(
        'title = "t"\n[[steps]]\nsay = "x"\n'
        'set = { view = "train", source = { count = 50000 }, widths = "512,512" }'
    )
    scene = bl.load(path)
    assert (scene.training.source.count, scene.network.max_width) == (50_000, 512)


@pytest.mark.parametrize(
    ("fields", "epoch"),
    [
        ({"source.count": 2, "training.batch_size": 1000}, 1_000_000),
        ({"widths": [1] * 200, "training.batch_size": 1}, 300),
    ],
)
def test_long_replay_is_not_started(fields, epoch):
    session = DirectSession(make_scene(**fields).replace(epoch=epoch), Screen(16))
    next(filter(None, session.generate_frames()))
    assert get_controller(session.state).run.epochs == epoch
    assert get_controller(session.state).get_replay_job(session.state) is None
    with pytest.raises(bl.InputError, match=f"Pass --epochs {epoch}"):
        sequences.build_training_frames(session.scene, 5, None, lambda done, total: None)


def test_large_network_trains_only_on_request():
    scene = make_scene(source={"count": 2}, widths=[1024, 1024], training={"until": 1})
    with pytest.raises(bl.InputError, match="limited to networks of 1,000,000 weights"):
        render_final_frame(scene, Screen(16))
    session = DirectSession(scene, Screen(16))
    frame = next(filter(None, session.generate_frames()))
    assert (frame.epoch, frame.is_playing, "Press Play" in frame.notice) == (0, False, True)
    session.apply(StepEpoch())
    frame = next(frame for frame in session.generate_frames() if frame and not frame.is_playing)
    assert (frame.epoch, frame.notice) == (1, "")
    with pytest.raises(bl.InputError, match="1,000,000 weights in a race"):
        render_final_frame(set_fields(session.scene, {"training.detail": "race"}), Screen(16))


def test_finished_run_frees_its_buffers():
    run = bl.train(bl.mlp([2, 3, 1]), [[0, 1], [1, 0]], [0, 1], epochs=1)
    state = weakref.ref(run._descent.state)
    del run
    gc.collect()
    assert state() is None
