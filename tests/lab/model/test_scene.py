"""The construction of Train scenes."""

import pytest

import bendlab as bl
from bendlab.lab.model.scene import DEFAULT_WINDOW
from bendlab.lab.model.training_settings import MlpConfig

NETWORK = bl.mlp([2, 3, 1])
ARRAYS = ([[100, 0], [200, 50]], ["a", "b"])
FITTED_WINDOW = pytest.approx((92, 208, -4, 54))


def test_arrays_are_converted_to_a_dataset():
    assert bl.Scene(NETWORK, data=ARRAYS).data == bl.Dataset(*ARRAYS)
    with pytest.raises(bl.InputError, match=r"points \(N, 2\) and targets"):
        bl.Scene(NETWORK, data=([[1, 2]], [1, 2]))


def test_omitted_window_fits_the_data_in_the_train_view():
    assert bl.Scene(NETWORK, view="train", data=ARRAYS).window == FITTED_WINDOW
    plane_scene = bl.Scene(NETWORK, data=ARRAYS)
    assert plane_scene.window == DEFAULT_WINDOW
    assert plane_scene.replace(view="train").window == FITTED_WINDOW


@pytest.mark.parametrize("window", [(-2, 2, -2, 2), DEFAULT_WINDOW])
def test_explicit_window_survives_drawing_replacing_and_saving(window, tmp_path):
    scene = bl.Scene(NETWORK, view="train", data=ARRAYS, window=window)
    bl.save(scene.replace(title="Copy"), tmp_path / "scene.json")
    assert bl.load(tmp_path / "scene.json").window == window
    assert bl.plot(scene, dpi=30).axes[0].get_xlim() == (-2, 2)


def test_model_size_depends_only_on_widths():
    model = MlpConfig(widths=(1024, 4, 4, 4, 4, 4), width=1024, depth=6)
    assert model.build_network(1).parameter_count == 7_257
