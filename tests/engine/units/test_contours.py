import numpy as np
import pytest

import bendlab as bl
from bendlab.engine.tasks import run_to_completion
from bendlab.engine.units.contours import find_zero_contours

WINDOW = (-2.0, 2.0, -1.5, 3.0)


def test_zero_contour_matches_unit_circle():
    circle = bl.Network([bl.Features(["x^2 + y^2"]), bl.Layer([[1]], [-1], activation="tanh")])
    segments, layer_indices, is_complete = run_to_completion(
        find_zero_contours(circle, WINDOW, 128, 10_000)
    )
    np.testing.assert_allclose(np.linalg.norm(segments, axis=2), 1, atol=1e-3)
    length = np.linalg.norm(segments[:, 0] - segments[:, 1], axis=1).sum()
    assert length == pytest.approx(2 * np.pi, rel=1e-3)
    assert is_complete
    assert not layer_indices.any()


def test_segment_limit_drops_last_layers():
    network = bl.mlp([2, 32, 32, 32, 1], "gelu", bias_std=0.5)
    all_segments, layer_indices, _ = run_to_completion(
        find_zero_contours(network, WINDOW, 128, 10**6)
    )
    truncated_segments, _, is_complete = run_to_completion(
        find_zero_contours(network, WINDOW, 128, len(all_segments) - 1)
    )
    np.testing.assert_array_equal(truncated_segments, all_segments[layer_indices < 2])
    assert not is_complete
