import numpy as np
import pytest

import bendlab as bl
from bendlab.engine import limits
from bendlab.engine.tasks import run_to_completion
from bendlab.lab.rendering.class_map import decode_classes, make_class_sampler
from bendlab.lab.rendering.progressive_heatmap import ProgressiveHeatmap
from bendlab.lab.rendering.raster import PixelFlag, make_value_sampler
from bendlab.lab.state.session_state import Screen, SessionState
from bendlab.lab.views.registry import render_final_frame

OUT_OF_RANGE = PixelFlag.BELOW | PixelFlag.ABOVE


@pytest.mark.parametrize(
    ("field", "diagonal", "expected"),
    [
        ("gradient", (100, 100), PixelFlag.ABOVE),
        ("gradient", (1e-5, 1e-5), PixelFlag.BELOW),
        ("gradient", (6, 8), 0),
        ("gradient", (0, 0), 0),
        ("determinant", (-4, 4), PixelFlag.ABOVE),
        ("determinant", (0.01, -0.01), PixelFlag.BELOW),
        ("determinant", (1, 0), 0),
    ],
)
def test_field_is_flagged_only_beyond_its_scale(field, diagonal, expected):
    scene = bl.Scene(bl.Network([bl.Layer(np.diag(diagonal))]), field=field)
    raster = render_final_frame(scene, Screen(16)).heatmap
    assert set(raster.codes & OUT_OF_RANGE.value) == {expected}
    assert raster.flags & OUT_OF_RANGE == expected


def test_value_is_flagged_at_both_ends_of_its_scale():
    sampler = make_value_sampler(bl.Network([bl.Layer([[1, 0]])]), -1, 2)
    codes = sampler.sample_codes(np.array([[-1.1, -1, 2, 2.1], [0, 0, 0, 0]]))
    assert (codes & OUT_OF_RANGE.value).tolist() == [PixelFlag.BELOW, 0, 0, PixelFlag.ABOVE]
    assert (sampler.scale.below, sampler.scale.above) == ("off scale: < −1", "off scale: > 2")


def test_surface_scale_includes_the_peak():
    scene = bl.Scene(bl.Network([bl.Layer([[0.52, 0]])]))
    surface = render_final_frame(scene, Screen(256)).surface
    assert (surface.flags, surface.scale.ticks[-1][1]) == (0, "1.1")


@pytest.mark.parametrize("class_count", [3, 11, limits.MAX_CLASSES])
def test_class_map_keeps_every_class_and_labels_its_own_regions(class_count):
    centers = np.array([divmod(index, 10) for index in range(class_count)], float)
    # The largest output is that of the nearest center.
    network = bl.Network([bl.Layer(2 * centers, -(centers**2).sum(axis=1))])
    sampler = make_class_sampler(network, tuple(map(str, range(class_count))), discrete=True)
    assert decode_classes(sampler.sample_codes(centers.T)).tolist() == list(range(class_count))
    heatmap = ProgressiveHeatmap(
        SessionState(bl.Scene(network)), "map", sampler, (-0.5, 9.5, -0.5, 9.5)
    )
    raster = run_to_completion(heatmap.render_coarse(seconds=1e9, max_resolution=100))
    assert raster.flags == 0
    assert bool(raster.labels) == (class_count > 10)
    for label in raster.labels or ():
        assert str(network(label.point).argmax()) == label.text


@pytest.mark.parametrize("is_slice", [False, True])
def test_weight_gradient_title_says_when_the_network_is_a_slice(is_slice):
    samples = [{"label": "sample 0", "at": (0.5, 0.5)}] if is_slice else []
    scene = bl.Scene(bl.mlp([2, 3, 2]), field="weights", samples=samples)
    title = render_final_frame(scene, Screen(16)).heatmap.scale.title
    assert ("of the slice" in title) == is_slice
