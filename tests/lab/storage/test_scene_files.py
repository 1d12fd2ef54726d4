import base64
import json
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bendlab as bl
from bendlab.lab.model.scene import create_default_scene
from bendlab.lab.state.session_state import Screen
from bendlab.lab.storage.scene_files import decode_scene_file, encode_scene_file
from bendlab.lab.storage.scene_links import decode_link, encode_link
from bendlab.lab.views.registry import render_final_frame

SAVED = Path(__file__).parents[1] / "saved"
LONG_FORMULAS = ["+".join([f"gelu({index}*z)"] * 60) for index in range(2, 200)]


def create_complex_scene():
    net = bl.mlp([2, 40, 40, 2], "mish", gated=True, residual=True, norm="layer", bias_std=0.3)
    return bl.Scene(net, window=np.array([-1, 3, 0, 0.1]), v=[1 / 3, 2], title="Grüße <b>")


def create_link(content):
    return "scene=" + base64.urlsafe_b64encode(zlib.compress(content)).decode()


@pytest.mark.parametrize("scene", [create_default_scene(), create_complex_scene()])
def test_file_and_link_round_trip(scene, tmp_path):
    bl.save(scene, tmp_path / "new directory" / "scene.json")
    assert bl.load(tmp_path / "new directory" / "scene.json") == scene
    assert decode_link(f"http://localhost/#{encode_link(scene)}") == scene
    assert scene != scene.replace(v=(0, 0))


def test_failed_save_preserves_the_file_and_removes_the_temporary(tmp_path, monkeypatch):
    path = tmp_path / "scene.json"
    bl.save(create_default_scene().network, path)
    before = path.read_bytes()

    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        bl.save(create_complex_scene(), path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_file_with_bom_and_crlf_loads():
    content = b"\xef\xbb\xbf" + encode_scene_file(create_default_scene()).replace(b"\n", b"\r\n")
    assert decode_scene_file("SCENE.JSON", content) == create_default_scene()


def encode_with_fields(**fields):
    return json.dumps(json.loads(encode_scene_file(create_default_scene())) | fields).encode()


def encode_with_layer(**fields):
    return encode_with_fields(network=[{"type": "layer", "weight": [[1, 0], [0, 1]]} | fields])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"{", "not JSON"),
        (b'{\n"bendlab": 1,\n"v": [1, 2,]\n}', r"trailing comma.*line 3"),
        (b"\x89PNG\xff", "not JSON"),
        (b"[1, 2]", "format version"),
        (b"[" * 100_000, "nested too deeply"),
        (encode_with_fields(bendlab=3), "Upgrade Bendlab"),
        (encode_with_fields(colour="red"), "unknown field `colour`"),
        (encode_with_fields(v=[1, "two"]), r"v\[1\]"),
        (encode_with_fields(window=[1, 0, 0, 1]), "xmin < xmax"),
        (encode_with_fields(window=[1, 1 + 1e-15, 0, 1]), "floats can resolve"),
        (encode_with_layer(weight=[[1, 2, 3]]), "2 values arrive"),
        (encode_with_layer(activation="z+"), "ends early"),
        (encode_with_layer(weight={"shape": [10**7, 10**7], "float64": "AAAA"}), "bytes for shape"),
        (encode_with_layer(weight={"shape": [0, 10**18, 10**18], "float64": ""}), "shape"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_file_error_names_the_file_and_cause(content, message):
    with pytest.raises(bl.InputError, match=rf"(?s)mine\.json.*{message}"):
        decode_scene_file("mine.json", content)


@pytest.mark.parametrize(
    ("link", "message"),
    [
        (encode_link(create_default_scene())[:-9], "cut short"),
        ("scene=héllo", "damaged"),
        ("section-2", "Expected a link"),
        ("scene=" + "A" * 60_000, "60,000 characters"),
        (create_link(b" " * 30_000_000), "unpacks to more"),
    ],
    ids=range(5),
)
def test_invalid_link_error_names_the_cause(link, message):
    with pytest.raises(bl.InputError, match=message):
        decode_link(link)


def test_oversized_scene_has_no_link():
    assert encode_link(bl.Scene(bl.mlp([2, 100, 100, 1]))) is None


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=4) | st.floats(-1e308, 1e308),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=6,
)


@given(st.data())
def test_mutated_file_raises_input_error_or_renders(data):
    fields = container = json.loads(encode_scene_file(create_default_scene()))
    while True:
        keys = list(container) if isinstance(container, dict) else range(len(container))
        key = data.draw(st.sampled_from(keys))
        if not (
            isinstance(container[key], list | dict) and container[key] and data.draw(st.booleans())
        ):
            break
        container = container[key]
    container[key] = data.draw(JSON)
    try:
        frame = render_final_frame(decode_scene_file("x", json.dumps(fields).encode()), Screen(32))
    except bl.InputError:
        return
    assert frame.heatmap.resolution == 32


def test_percent_encoded_link_decodes():
    scene = bl.Scene(bl.mlp([2, 3, 1]))
    assert decode_link(encode_link(scene).replace("=", "%3D")) == scene


def test_scene_with_data_round_trips():
    scene = bl.Scene(bl.mlp([2, 1]), data=bl.read_data(b"x,y,kind\n1,2,a\n3,4,b\n"))
    assert decode_scene_file("x", encode_scene_file(scene)) == scene
    assert scene.replace(data=bl.read_data(b"x,y,kind\n1,2,a\n3,5,b\n")) != scene


def contains_json(actual, expected):
    """Return whether `actual` has every value of the stored JSON. It may have more keys."""
    if isinstance(expected, dict):
        return all(
            key in actual and contains_json(actual[key], value) for key, value in expected.items()
        )
    if isinstance(expected, list):
        return len(actual) == len(expected) and all(
            map(contains_json, actual, expected, strict=True)
        )
    return actual == expected


@pytest.mark.parametrize(
    "path", sorted(SAVED.glob("*/*.json")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_files_and_links_saved_by_a_release_open_whole(path):
    """The files under saved/ were written by the format version in their directory's name."""
    scene = bl.load(path)
    stored = json.loads(path.read_bytes())
    assert stored.pop("bendlab") == int(path.parent.name)
    if path.parent.name == "1" and stored["view"] == "train":
        # Format 1 showed the default window fitted to the data, which spans (0, 1) to (3, 5).
        assert stored.pop("window") == [-2, 2, -2, 2]
        assert scene.window == pytest.approx((-0.24, 3.24, 0.68, 5.32))
    assert contains_json(json.loads(encode_scene_file(scene)), stored)
    assert decode_link(path.with_suffix(".link").read_text().strip()) == scene
    assert render_final_frame(scene, Screen(32)) is not None


@pytest.mark.parametrize(
    ("item", "count", "noun"), [(b"[]", 5_000_001, "lists"), (b",", 60_000_001, "values")]
)
def test_file_with_too_many_values_is_refused_before_parsing(item, count, noun):
    with pytest.raises(bl.InputError, match=f"{noun} in x, got {count:,}"):
        decode_scene_file("x", item * count)


def test_stored_stack_with_many_formula_operations_loads():
    content = encode_with_fields(bendlab=1, depth={"rival": {"activations": LONG_FORMULAS}})
    assert decode_scene_file("x", content).depth.rival.activations == tuple(LONG_FORMULAS)


def test_stored_model_above_the_weight_limit_loads_but_is_not_built():
    content = encode_with_fields(bendlab=1, training={"model": {"widths": [1024] * 48}})
    model = decode_scene_file("x", content).training.model
    assert model.widths == (1024,) * 48
    with pytest.raises(bl.InputError, match="5,000,000 weights"):
        model.build_network()
