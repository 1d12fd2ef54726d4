import msgspec
import numpy as np
import pytest

import bendlab as bl
from bendlab.lab.model.block import BlockSlice
from bendlab.lab.model.scene import DEFAULT_COLOR_SCALE
from bendlab.lab.state.session_state import Screen
from bendlab.lab.views.block.slicing import apply_block_slice, build_block_scene, load_example_block
from bendlab.lab.views.editing import set_field
from bendlab.lab.views.registry import render_final_frame

SMALL_SCREEN = Screen(16)


@pytest.fixture(scope="module")
def scene():
    return build_block_scene(load_example_block())


def test_frame_has_token_images_and_block_formula(scene):
    frame = render_final_frame(scene, SMALL_SCREEN)
    assert [sample.label for sample in scene.samples] == ["river", "winter", "teacher"]
    expected_images = scene.network([sample.at for sample in scene.samples])
    np.testing.assert_allclose(frame.sample_images, expected_images)
    assert (frame.block.width, frame.block.hidden_width) == (512, 2048)
    assert r"\hat{x} = \mathrm{RMSNorm}(x)" in frame.formula
    assert "+" not in frame.formula  # T5 has no biases.


def test_residual_raises_affine_percent_and_preserves_window(scene):
    panned = scene.replace(window=(0, 100, 0, 100), v=(5, 5))
    with_residual = set_field(panned, "cut.residual", True)
    assert (with_residual.window, with_residual.v) == (panned.window, panned.v)
    assert render_final_frame(panned, SMALL_SCREEN).block.affine_percent < 80
    assert 99 < render_final_frame(with_residual, SMALL_SCREEN).block.affine_percent < 100


def test_token_order_does_not_change_the_slice(scene):
    assert apply_block_slice(scene, BlockSlice(tokens=(2, 0, 1))).network == scene.network


def test_user_block_follows_to_other_views(scene):
    depth_scene = set_field(scene, "view", "depth")
    assert (depth_scene.network, depth_scene.samples) == (scene.network, scene.samples)
    sliced = set_field(set_field(depth_scene, "view", "block"), "cut.plane", "units")
    plane_scene = set_field(sliced, "view", "plane")
    assert (plane_scene.network, plane_scene.samples) == (sliced.network, sliced.samples)


def test_example_samples_and_scale_stay_in_the_block_workspace(scene):
    plane_scene = set_field(scene.replace(is_user_network=False), "view", "plane")
    assert (plane_scene.samples, plane_scene.scale) == ((), DEFAULT_COLOR_SCALE)
    with pytest.raises(bl.InputError, match='view "block"'):
        set_field(plane_scene, "cut.residual", True)
    restored = set_field(plane_scene, "view", "block")
    assert (restored.network, restored.samples, restored.scale) == (
        scene.network,
        scene.samples,
        scene.scale,
    )


def test_color_scale_is_refitted_when_field_changes(scene):
    determinant_scene = set_field(scene, "field", "determinant")
    assert determinant_scene.scale[1] < scene.scale[1] ** 2 / 2  # |det J| ≤ ‖J‖² / 2


def test_unrelated_network_has_no_block_summary(scene):
    network = bl.mlp([2, 4, 2])
    for unrelated_scene in (scene.replace(network=network), bl.Scene(network, view="block")):
        assert render_final_frame(unrelated_scene, SMALL_SCREEN).block is None
        assert set_field(unrelated_scene, "cut.residual", False).network == scene.network


@pytest.mark.parametrize(
    ("path", "value"),
    [("cut.tokens", [0, 1, 1]), ("cut.tokens.0", 8), ("cut.units.0", 4), ("cut.units.0", -1)],
)
def test_invalid_slice_is_rejected(scene, path, value):
    with pytest.raises(bl.InputError, match="Expected"):
        set_field(scene, path, value)


@pytest.mark.parametrize(
    "invalid_fields",
    [{"states": [[1.0]]}, {"readout": [[1.0, 2.0]]}, {"units": [0, 2048]}, {"activation": "os"}],
    ids=str,
)
def test_corrupt_block_is_rejected_on_load(scene, invalid_fields, tmp_path):
    path = tmp_path / "block.json"
    bl.save(scene, path)
    fields = msgspec.json.decode(path.read_bytes())
    fields["block"] |= invalid_fields
    path.write_bytes(msgspec.json.encode(fields))
    with pytest.raises(bl.InputError, match=r"block\.json"):
        bl.load(path)
