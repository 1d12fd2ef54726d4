import numpy as np
import pytest

from bendlab.lab.model.scene import create_default_scene
from bendlab.lab.state.session_state import Screen
from bendlab.lab.storage.scene_links import decode_link, encode_link
from bendlab.lab.views.editing import get_field_values, set_fields
from bendlab.lab.views.registry import render_final_frame

MATRIX = [[1, 3], [-2, 0]]


@pytest.mark.parametrize(
    ("changes", "origin", "tips", "is_displaced"),
    [
        ({"mode": "linear", "progress": 0}, (0, 0), [(1, 0), (0, 1)], False),
        ({"mode": "linear", "progress": 0.5}, (0, 0), [(1, -1), (1.5, 0.5)], False),
        ({"mode": "linear"}, (0, 0), [(1, -2), (3, 0)], False),
        ({"biased": True, "bias": [2, 4], "progress": 0.5}, (1, 2), [(2, 1), (2.5, 2.5)], False),
        ({"mode": "relu", "progress": 1.5}, (0, 0), [(1, -1), (3, 0)], True),
        ({"mode": "linear", "residual": True}, (0, 0), [(2, -2), (3, 1)], True),
        ({"gated": True, "gate": [[2, 1], [1, -1]]}, (0, 0), [(2, -2), (3, 0)], True),
    ],
)
def test_basis_follows_the_map_at_the_scrubber(changes, origin, tips, is_displaced):
    scene = set_fields(create_default_scene(), {"matrix": MATRIX, **changes})
    basis = render_final_frame(scene, Screen(16)).basis
    np.testing.assert_allclose([basis.origin, *basis.tips], [origin, *tips])
    assert basis.is_displaced == is_displaced


@pytest.mark.parametrize("mode", ["gelu", "swiglu", "sin(z)"])
def test_reset_changes_only_the_weights(mode):
    changes = {"mode": mode, "residual": True, "beta": 3, "v": [1, 1], "progress": 1.5}
    expected = set_fields(create_default_scene(), changes)
    weights = {"matrix": MATRIX, "biased": True}
    if mode == "swiglu":
        weights["gate"] = MATRIX
    actual = set_fields(expected, weights | {"preset": "reset"})
    assert get_field_values(actual) == get_field_values(expected)


def test_typed_formula_survives_mode_changes_and_a_link():
    scene = set_fields(create_default_scene(), {"activation": "sin(z)", "mode": "swiglu"})
    scene = set_fields(scene, {"mode": "gelu"})
    assert decode_link(encode_link(scene)).spare.formula == "sin(z)"
