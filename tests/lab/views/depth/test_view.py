import time
from itertools import count

import msgspec
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sessions import DirectSession

import bendlab as bl
from bendlab.engine.tasks import run_to_completion
from bendlab.lab.model.scene import DEFAULT_WINDOW, create_default_scene
from bendlab.lab.model.schema import compute_network_fingerprint
from bendlab.lab.rendering.layer_snapshots import compute_layer_snapshots
from bendlab.lab.rendering.region_overlay import compute_region_overlay
from bendlab.lab.rendering.unit_thumbnails import compute_thumbnails
from bendlab.lab.session import protocol
from bendlab.lab.session.session import Session
from bendlab.lab.state.session_state import Screen
from bendlab.lab.storage.scene_links import decode_link, encode_link
from bendlab.lab.views.depth.actions import FitScale
from bendlab.lab.views.editing import get_field_values, set_fields
from bendlab.lab.views.registry import render_final_frame

SMALL_SCREEN = Screen(16)


def make_depth_scene(**values):
    return set_fields(create_default_scene(), {"view": "depth", **values})


def test_stack_matches_mlp():
    stack = {"width": 5, "depth": 3, "activations": ["ReLU", "tanh"], "norm": "rms", "seed": 7}
    network = bl.mlp([2, 5, 5, 5, 2], ["relu", "tanh", "relu"], norm="rms", bias_std=0.5, seed=7)
    assert make_depth_scene(stack=stack).network == network


def test_rival_follows_seed_and_shared_settings():
    scene = set_fields(make_depth_scene(compare=True), {"rival.gain": 2, "rival.seed": 99})
    rival = set_fields(scene, {"stack": {"depth": 9, "gain": 0.5, "seed": 3}}).depth.rival
    assert (rival.depth, rival.gain, rival.seed, rival.activations) == (9, 2, 3, ("leaky_relu",))


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"stack.depth": 256}, "255"),
        ({"stack": {"width": 1024, "depth": 100}}, "at most 5,000,000 weights"),
        ({"rival.activations": ["max(z,"]}, "character"),
        ({"depth.stack.activations": ["max(z,"]}, "character"),
        ({"stack.activations": ["linear"], "unit_bias": 1}, "no units"),
    ],
)
def test_invalid_settings_raise_input_error(values, cause):
    with pytest.raises(bl.InputError, match=cause):
        make_depth_scene(**values)


@pytest.mark.parametrize("gated", [False, True])
def test_unit_fields_edit_one_weight_and_one_bias(gated):
    selection = {"depth.chosen": {"layer": 2, "unit": 3, "input": 999}}
    before = make_depth_scene(stack={"residual": True, "gated": gated}, **selection)
    after = set_fields(before, {"unit_weight": 7, "unit_bias": -9})
    layer = after.network.layers[2].layers[0]
    weight = layer.gate if gated else layer.weight
    bias = layer.gate_bias if gated else layer.bias
    assert (weight[3, 7], bias[3], get_field_values(after)["unit_bias"]) == (7, -9, -9)
    pairs = zip(before.network.parameters(), after.network.parameters(), strict=True)
    assert sum((old != new).sum() for old, new in pairs) == 2


def test_large_stack_fits_in_link_from_any_view():
    scene = make_depth_scene(stack={"width": 128, "depth": 40})
    for original in (scene, set_fields(scene, {"view": "plane"})):
        assert len(encode_link(original)) < 2000
        assert decode_link(encode_link(original)) == original
    edited = make_depth_scene(stack={"width": 24}, unit_bias=5)
    assert decode_link(encode_link(edited)).network == edited.network


def test_link_stores_weights_when_they_fit(monkeypatch):
    scene = make_depth_scene(stack={"width": 32, "depth": 4})
    link = encode_link(scene)
    monkeypatch.setattr("bendlab.lab.storage.scene_format.get_cached_network", None)
    assert decode_link(link) == scene


def test_link_with_mismatched_seed_is_rejected(monkeypatch):
    scene = make_depth_scene(stack={"width": 128, "depth": 4})
    link = encode_link(scene)
    assert decode_link(link) == scene
    other = make_depth_scene(stack={"width": 128, "depth": 4, "seed": 1}).network
    monkeypatch.setattr("bendlab.lab.storage.scene_format.get_cached_network", lambda config: other)
    with pytest.raises(bl.InputError, match="that seed gives other weights"):
        decode_link(link)


@pytest.mark.parametrize(
    ("settings", "saved"),
    [
        ({}, 169.03719536),
        ({"init": "xavier", "gated": True, "norm": "layer", "residual": True}, 1695.70758248),
        ({"init": "orthogonal", "seed": 7}, -797.34292985),
    ],
)
def test_seeds_reproduce_stored_fingerprints(settings, saved):
    """If NumPy's streams change, keep the old ones. New numbers here would break those links."""
    network = make_depth_scene(stack={"width": 128, "depth": 4, "seed": 0} | settings).network
    assert compute_network_fingerprint(network) == pytest.approx(saved, abs=1e-6)


def test_region_colors_are_stable_and_differ_across_creases():
    before = make_depth_scene()
    after = set_fields(before, {"unit_bias": get_field_values(before)["unit_bias"] + 0.05})
    tables = []
    for scene in (before, after):
        overlay, regions = run_to_completion(compute_region_overlay(scene.network, DEFAULT_WINDOW))
        patterns = [np.hstack(regions.pattern(i)).tobytes() for i in range(len(regions))]
        tables.append(dict(zip(patterns, overlay.colors, strict=True)))
    shared = tables[0].keys() & tables[1].keys()
    assert len(shared) > 100
    assert all(tables[0][pattern] == tables[1][pattern] for pattern in shared)
    start, end = regions.creases.transpose(1, 0, 2)
    points = 0.618 * start + 0.382 * end
    normals = (end - start)[:, ::-1] * [1e-7, -1e-7]
    side_colors = [overlay.colors[regions.locate(points + step)] for step in (normals, -normals)]
    assert (side_colors[0] != side_colors[1]).all()


def test_overlay_distinguishes_region_limit_from_smooth_network():
    over_limit = run_to_completion(
        compute_region_overlay(make_depth_scene().network, DEFAULT_WINDOW, limit=10)
    ).overlay
    assert (over_limit.kind, over_limit.note[:20]) == ("none", "More than 10 regions")
    curved = run_to_completion(
        compute_region_overlay(bl.mlp([2, 4, 1], "gelu"), DEFAULT_WINDOW)
    ).overlay
    assert curved.kind == "contours"
    assert "zero contours" in curved.note


def test_layer_snapshots_report_explained_variance():
    lift = bl.Layer([[1, 0], [0, 1], [1, 1]])
    fold = bl.Layer([[1, 0, 0], [0, 1, 0], [-1, 0, 0], [0, -1, 0]], activation="relu")
    collapse = bl.Layer(np.zeros((1, 4)))
    snapshots = run_to_completion(
        compute_layer_snapshots(bl.Network([lift, fold, collapse]), DEFAULT_WINDOW)
    )
    assert [snapshot.label for snapshot in snapshots] == ["Input", "Linear", "Layer 1", "Output"]
    # relu(±x) has variances 2/3 and 1/6 along its two principal directions, for x even on ±2.
    assert_allclose(
        [snapshot.explained_variance for snapshot in snapshots], [1, 1, 0.8, 1], atol=0.02
    )
    assert (snapshots[0].span, snapshots[-1].span) == (4, 0)


def test_thumbnail_is_black_only_where_unit_is_off():
    def get_levels(activation):
        layer = bl.Layer([[0, 500]], activation=activation)
        return run_to_completion(
            compute_thumbnails(bl.Network([layer]), DEFAULT_WINDOW, resolution=4)
        )[0].levels.reshape(4, 4)[:, 0]

    assert get_levels("relu").tolist() == [254, 170, 0, 0]
    assert get_levels("gelu").tolist() == [254, 170, 128, 128]


EDGE_CASE_NETWORKS = {
    "no units": bl.Network([bl.Layer(np.eye(2))]),
    "only a norm": bl.Network([bl.Norm()]),
    "one output": bl.mlp([2, 3, 1]),
    "many outputs": bl.mlp([2, 3, 9], gated=True),
    "features": bl.Network([bl.Features(["x*y", "log(x)"]), bl.Layer([[1, 1]], activation="relu")]),
    "zeros": bl.mlp([2, 3, 3, 2], gain=0),
    "overflowing": bl.mlp([2, *[4] * 5, 2], gain=1e99),
    "underflowing": bl.mlp([2, *[4] * 5, 2], gain=1e-99),
    "undefined": bl.mlp([2, 4, 4, 2], "sqrt(z)"),
    "constant": bl.mlp([2, 4, 4, 2], "3"),
    "nested": bl.Network([bl.Residual([bl.Residual(bl.mlp([2, 4, 4, 2]).layers)])]),
}


@pytest.mark.parametrize("name", EDGE_CASE_NETWORKS)
@pytest.mark.parametrize("detail", ["layers", "units", "signal"])
def test_edge_case_networks_have_complete_frames_and_metrics(name, detail):
    scene = set_fields(bl.Scene(EDGE_CASE_NETWORKS[name], view="depth"), {"depth.detail": detail})
    frame = render_final_frame(scene, SMALL_SCREEN)
    assert not (frame.details_stale or frame.search_status or frame.matches_config)
    assert frame.layer_snapshots or frame.unit_rows or frame.signals
    assert protocol.encode_reply(protocol.Reply(False, {}, frame=msgspec.structs.asdict(frame)))
    session = DirectSession(scene, SMALL_SCREEN, is_interactive=False)
    for metric in ("regions", "firing", "dead_units", "last_mean", "one_sign_percent"):
        assert isinstance(session.compute_metric(metric), int | float)


def test_fit_scale_covers_both_networks():
    scene = make_depth_scene(stack={"depth": 20}, rival={"activations": ["sigmoid"]})
    session = DirectSession(
        set_fields(scene, {"depth.paint": "gradient", "depth.creases": False}), SMALL_SCREEN
    )
    session.apply(FitScale())
    first, second = render_final_frame(session.scene, SMALL_SCREEN).heatmaps
    assert first.scale == second.scale
    assert 0 < np.median(second.codes) < np.median(first.codes & 255) < 255


def test_regions_update_during_drag_with_slow_search(monkeypatch):
    ticks = count()
    monkeypatch.setattr(time, "perf_counter", lambda: 0.003 * next(ticks))
    session = DirectSession(make_depth_scene(), SMALL_SCREEN)
    overlays = set()
    for step in range(20):
        session.state = session.state.with_scene(
            set_fields(session.scene, {"unit_bias": step / 10})
        )
        frame = next(filter(None, session.generate_frames()))
        assert frame.stacks[0].region is None
        overlays |= {frame.overlays[0]} - {None}
    assert len(overlays) >= 4
    *_, last = filter(None, session.generate_frames())
    assert last.overlays[0].count == len(bl.regions(session.scene.network, DEFAULT_WINDOW))


def test_moving_v_does_not_resend_regions():
    session = Session(make_depth_scene(stack={"width": 24}))

    def get_replies(**request):
        messages = [msgspec.msgpack.decode(session.handle_message(msgspec.msgpack.encode(request)))]
        return messages + get_replies() if messages[0]["has_more"] else messages

    get_replies(is_initial=True, screen={"pane_size": 16})
    moved = get_replies(changes=[{"action": {"type": "Set", "field": "v", "value": [-1, 1]}}])
    sent = {name for reply in moved for name in reply.get("frame", {})}
    assert "stacks" in sent
    assert not sent & {"overlays", "layer_snapshots"}


def test_surface_scale_includes_narrow_peaks():
    tents = [bl.Layer(np.diag([1.0, 0.0]), activation="1 - abs(2*z - 1)")] * 6
    scene = bl.Scene(bl.Network([*tents, bl.Layer([[1, 0]])]), view="depth", window=(0, 1, 0, 1))
    assert render_final_frame(scene, SMALL_SCREEN).surface.scale.ticks[-1] == (1, "1")


def test_unit_fields_edit_stack_a_when_rival_exists():
    scene = make_depth_scene(rival={"width": 3})
    edited = set_fields(scene, {"unit_weight": 0.25})
    assert edited.network.layers[0].weight[0, 0] == get_field_values(edited)["unit_weight"] == 0.25
    assert edited.depth.rival == scene.depth.rival
