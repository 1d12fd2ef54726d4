import base64
import json
import zlib
from pathlib import Path

import numpy as np
import pytest

import bendlab as bl
from bendlab.engine.data import Dataset
from bendlab.lab.model import depth_settings, prepared_dataset
from bendlab.lab.model.scene import create_default_scene
from bendlab.lab.state.session_state import Screen, SessionState
from bendlab.lab.storage.scene_files import decode_scene_file, encode_scene_file
from bendlab.lab.storage.scene_links import decode_link, encode_link
from bendlab.lab.views.depth.analysis import get_analyses
from bendlab.lab.views.editing import set_fields
from bendlab.lab.views.registry import render_final_frame
from bendlab.lab.views.train.imported_table import replace_dataset

SAVED = Path(__file__).parents[1] / "saved"


def clear_caches():
    depth_settings._build_stack.cache_clear()
    prepared_dataset._get_cached_dataset.cache_clear()
    prepared_dataset._live_datasets.clear()


@pytest.fixture
def change_streams(monkeypatch):
    """Return a function that makes every seed give different numbers from then on."""
    default_rng = np.random.default_rng
    pcg64 = np.random.PCG64

    def patch_generators():
        monkeypatch.setattr(
            np.random, "default_rng", lambda seed: default_rng([*np.ravel(seed), 99])
        )
        monkeypatch.setattr(np.random, "PCG64", lambda seed: pcg64(seed).jumped())
        clear_caches()

    yield patch_generators
    clear_caches()


def make_scene(**fields):
    return set_fields(create_default_scene(), fields)


def make_own_data_scene():
    data = Dataset(np.arange(400.0).reshape(200, 2) % 17, np.arange(200) % 2)
    return replace_dataset(make_scene(view="train"), data)


def reopen_file(scene, before_decoding):
    content = encode_scene_file(scene)
    before_decoding()
    return decode_scene_file("scene.json", content)


def reopen_link(scene, before_decoding):
    link = encode_link(scene)
    before_decoding()
    return decode_link(link)


@pytest.mark.parametrize("reopen", [reopen_file, reopen_link])
@pytest.mark.parametrize("view", ["depth", "plane"])
def test_both_stacks_survive_a_stream_change(reopen, view, change_streams):
    scene = make_scene(view="depth", compare=True)
    expected = [analysis.network for analysis in get_analyses(SessionState(scene))]
    opened = reopen(set_fields(scene, {"view": view}), change_streams)
    assert depth_settings.get_cached_network(scene.depth.rival) != expected[1]
    for reopened in (opened, reopen(opened, clear_caches)):
        reopened = set_fields(reopened, {"view": "depth"})
        assert [analysis.network for analysis in get_analyses(SessionState(reopened))] == expected
        assert reopened.random_draws.get_stack(reopened.depth.stack) == reopened.network
    assert (
        get_analyses(SessionState(set_fields(reopened, {"rival.width": 3})))[1].network.max_width
        == 3
    )


@pytest.mark.parametrize("reopen", [reopen_file, reopen_link])
@pytest.mark.parametrize("kind", ["circle", "xor", "blobs", "spiral", "moons", "surface", "own"])
def test_rows_split_and_scores_survive_a_stream_change(reopen, kind, change_streams):
    if kind == "own":
        scene = make_own_data_scene()
    else:
        scene = make_scene(view="train", source={"kind": kind, "noise": 0.3})
    expected = render_final_frame(scene, Screen(16))
    assert reopen(scene, clear_caches) == scene
    opened = reopen(scene, change_streams)
    assert not np.array_equal(
        prepared_dataset.get_prepared_dataset(scene).test, expected.data_points.is_test
    )
    for reopened in (opened, reopen(opened, clear_caches)):
        frame = render_final_frame(reopened, Screen(16))
        assert (frame.score, frame.data_window) == (expected.score, expected.data_window)
        for name in ("points", "levels", "is_test", "classes"):
            assert np.array_equal(
                getattr(frame.data_points, name), getattr(expected.data_points, name)
            )
    assert (
        len(
            prepared_dataset.get_prepared_dataset(set_fields(opened, {"source.kind": "xor"})).points
        )
        == 500
    )


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"view": "depth", "compare": True, "rival.width": 128}, "other weights"),
        ({"view": "train", "source.count": 20_000}, "other training and test rows"),
    ],
)
def test_link_without_room_for_values_checks_a_fingerprint(fields, message, change_streams):
    scene = make_scene(**fields)
    content = encode_scene_file(scene)
    assert reopen_link(scene, clear_caches) == scene
    with pytest.raises(bl.InputError, match=message):
        reopen_link(scene, change_streams)
    # The file opens, but its values have no seed here, so they cannot go into a link.
    assert encode_link(decode_scene_file("scene.json", content)) is None


def test_version_1_link_keeps_its_fingerprint_check(change_streams):
    fields = json.loads((SAVED / "1" / "depth.json").read_bytes())
    fields["depth"]["rival"] = {"width": 128, "depth": 4, "seed": 0}
    fields["rival"] = {"stack": 169.03719536}
    link = "scene=" + base64.urlsafe_b64encode(zlib.compress(json.dumps(fields).encode())).decode()
    assert decode_link(link).depth.rival.width == 128
    change_streams()
    with pytest.raises(bl.InputError, match="other weights"):
        decode_link(link)


def test_stored_values_are_ignored_after_their_settings_are_edited_in_the_file():
    fields = json.loads(encode_scene_file(make_scene(view="train")))
    fields["training"]["source"] |= {"kind": "xor", "test_share": 0.5}
    opened = decode_scene_file("scene.json", json.dumps(fields).encode())
    expected = prepared_dataset.get_prepared_dataset(
        make_scene(**{"view": "train", "source.kind": "xor"})
    )
    assert prepared_dataset.get_prepared_dataset(opened) is expected


@pytest.mark.parametrize(
    "change", [{"test_bits": "AA=="}, {"row_count": 499}, {"data": None}, {"test_bits": "/" * 84}]
)
def test_inconsistent_stored_examples_are_refused(change):
    fields = json.loads(encode_scene_file(make_scene(view="train")))
    fields["random_draws"]["examples"] |= change
    with pytest.raises(bl.InputError, match="random_draws: Expected"):
        decode_scene_file("scene.json", json.dumps(fields).encode())


def test_own_rows_are_stored_only_under_data():
    draws = json.loads(encode_scene_file(make_own_data_scene()))["random_draws"]
    assert draws["examples"]["data"] is None
