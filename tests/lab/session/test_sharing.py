"""What a shared link, an embed or a published page holds."""

import gzip

import msgspec
import numpy as np
import pytest
import torch
from history_builders import HEALTHY, VANISHED, create_history
from sessions import DirectSession

import bendlab as bl
from bendlab.cli.publish import publish
from bendlab.engine.data import Dataset
from bendlab.lab.lessons.loader import read_lesson
from bendlab.lab.lessons.runner import build_step_scene
from bendlab.lab.model.block import LabeledPoint
from bendlab.lab.model.scene import Scene, create_default_scene
from bendlab.lab.session.protocol import Reply, encode_reply
from bendlab.lab.session.published import OpenPublished, PublishedLibrary, to_published_link
from bendlab.lab.session.sharing import VIEW_FIELDS, describe_user_data, extract_view
from bendlab.lab.state.session_state import Screen
from bendlab.lab.storage.scene_files import encode_scene_file
from bendlab.lab.views.block.slicing import load_example_block
from bendlab.lab.views.editing import set_field, set_fields
from bendlab.lab.views.registry import VIEWS, render_final_frame

NEVER_SHARED = {"shelf", "stored_data"}
POINTS = np.random.default_rng(0).normal(size=(20, 2))
DATA = Dataset(POINTS, np.arange(20) % 2, ("private_x", "private_y", "private_target"))


@pytest.fixture(scope="module")
def full_scene():
    """A scene that has visited and changed every view."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(2, 4), torch.nn.ReLU())
    scene = create_default_scene().replace(
        data=DATA,
        report=bl.inspect(model, torch.randn(50, 2)),
        history=create_history(HEALTHY, VANISHED).freeze(),
        block=msgspec.structs.replace(load_example_block(), name="private_model"),
        samples=(LabeledPoint("private_sample", (0, 1)),),
    )
    for settings in [
        {"mode": "swiglu", "beta": 3, "target": [1, 1], "step_size": 0.3, "progress": 1.5},
        {"view": "depth", "stack": {"width": 3, "depth": 2, "seed": 4}},
        {"view": "train", "widths": [3], "training.learning_rate": 0.1},
        {"view": "block", "cut.plane": "units"},
    ]:
        scene = set_fields(scene, settings)
    return scene


def encode_frame(scene):
    frame = render_final_frame(scene, Screen(pane_size=16))
    return encode_reply(Reply(has_more=False, settings={}, frame=msgspec.structs.asdict(frame)))


def test_every_scene_field_is_listed_as_shared_or_not():
    assert VIEW_FIELDS.keys() == VIEWS.keys()
    shared_fields = set().union(*VIEW_FIELDS.values())
    assert set(Scene.__struct_fields__) - shared_fields == NEVER_SHARED


@pytest.mark.parametrize(
    ("view", "expected"),
    [
        ("plane", ["1 labelled sample"]),
        ("backprop", []),
        ("depth", []),
        ("train", ["20 rows of training data"]),
        ("report", ["the report on your model"]),
        ("history", ["the history of your training run"]),
        ("block", ["tokens of your text and weights of your model"]),
    ],
)
def test_extracted_view_renders_the_same_frame(full_scene, view, expected):
    scene = set_field(full_scene, "view", view)
    shared = extract_view(scene)
    assert encode_frame(shared) == encode_frame(scene)
    assert describe_user_data(shared) == expected
    assert len(describe_user_data(scene)) == 5
    assert shared.shelf == {}
    assert (shared.network == scene.network) == (view not in ("report", "history"))
    assert (shared.training == scene.training) == (view == "train")
    assert (shared.depth == scene.depth) == (view == "depth")


def test_train_does_not_share_inactive_user_data(full_scene):
    scene = set_fields(full_scene, {"view": "train", "source.kind": "moons"})
    assert b"private" not in encode_scene_file(extract_view(scene))


def test_example_block_is_not_user_data():
    assert describe_user_data(set_field(create_default_scene(), "view", "block")) == []


def test_shared_lesson_keeps_the_view_that_its_button_opens():
    text = """
        title = "Two views"
        [[steps]]
        say = "First"
        set = { view = "depth", stack = { width = 3 } }
        [[steps]]
        say = "Second"
        set = { view = "plane" }
        buttons = [{ label = "Depth", set = { view = "depth" } }]
    """
    scene = build_step_scene(read_lesson("a.toml", text.encode()), 1)
    assert extract_view(scene.replace(data=DATA)) == scene


@pytest.mark.parametrize("view", ["plane", "train"])
def test_site_includes_and_reports_user_data_only_for_train(tmp_path, capsys, view):
    scene = set_field(create_default_scene().replace(data=DATA), "view", view)
    bl.save(scene, tmp_path / "scene.json")
    publish(tmp_path / "site", tmp_path / "scene.json")
    contents = (gzip.decompress(path.read_bytes()) for path in tmp_path.glob("site/*/*.bin"))
    assert any(b"private_x" in content for content in contents) == (view == "train")
    expected = "makes your data public" if view == "train" else "Left out"
    assert f"{expected}: 20 rows of training data" in capsys.readouterr().out


def test_published_link_round_trips_light_changes_only():
    source = Scene(bl.mlp([2, 3, 2]))
    session = DirectSession(
        create_default_scene(), library=PublishedLibrary([source], {"größe.html": 0})
    )
    for scene in (source, source.replace(v=(0.1, -3), title="a&b=c")):
        session.apply(OpenPublished(to_published_link(scene, session.state.library)))
        assert session.scene == scene
    assert to_published_link(source.replace(data=DATA), session.state.library) is None
    assert to_published_link(source, [source]) is None


@pytest.mark.parametrize(
    ("link", "message"),
    [
        ("published=b.html", "not here"),
        ("published=a.html&settings=eyJ2Ijpb", "cut short"),
        ("published=a.html&settings=é", "damaged"),
        ("published=a.html&settings=eyJkYXRhIjoxfQ", "unknown setting"),  # {"data":1}
        ("published=a.html&settings=eyJ2IjoxfQ", "link's v"),  # {"v":1}
    ],
)
def test_invalid_published_link_is_refused(link, message):
    session = DirectSession(
        create_default_scene(), library=PublishedLibrary([create_default_scene()], {"a.html": 0})
    )
    with pytest.raises(bl.InputError, match=message):
        session.apply(OpenPublished(link))
