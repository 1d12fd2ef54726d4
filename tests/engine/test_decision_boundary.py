import numpy as np
import pytest

import bendlab as bl
from bendlab.engine.decision_boundary import find_exact_boundary, sample_boundary
from bendlab.engine.tasks import run_to_completion
from bendlab.engine.training.losses import predict_classes

WINDOW = (-2.0, 2.0, -2.0, 2.0)


def create_classifier(seed, outputs, activation="relu", last_activation="linear"):
    rng = np.random.default_rng(seed)
    shapes = [(12, 2), (12, 12), (outputs, 12)]
    activations = [activation, activation, last_activation]
    return bl.Network(
        bl.Layer(rng.normal(size=shape), rng.normal(size=shape[0]), activation=name)
        for shape, name in zip(shapes, activations, strict=True)
    )


def compute_exact_boundary(network):
    return run_to_completion(find_exact_boundary(bl.regions(network, WINDOW)))


def get_length(segments):
    return np.linalg.norm(segments[:, 1] - segments[:, 0], axis=1).sum()


@pytest.mark.parametrize("last_activation", ["linear", "relu"])
@pytest.mark.parametrize("outputs", [1, 2, 10, 200])
@pytest.mark.parametrize("seed", range(3))
def test_exact_boundary_has_every_class_change_and_no_other(seed, outputs, last_activation):
    network = create_classifier(seed, outputs, last_activation=last_activation)
    segments = compute_exact_boundary(network)
    directions = segments[:, 1] - segments[:, 0]
    lengths = np.linalg.norm(directions, axis=1, keepdims=True)
    normals = 1e-8 * directions[:, ::-1] * [1, -1] / lengths
    sides = [predict_classes(network(segments.mean(axis=1) + n).T) for n in (normals, -normals)]
    assert (sides[0] != sides[1])[lengths[:, 0] > 1e-6].all()

    x = np.linspace(-2, 2, 4001)
    for y in np.linspace(-1.93, 1.91, 9):
        classes = predict_classes(network(np.column_stack([x, np.full_like(x, y)])).T)
        crossing = segments[(segments[:, 0, 1] > y) != (segments[:, 1, 1] > y)]
        (x0, y0), (x1, y1) = crossing.transpose(1, 2, 0)
        crossing_x = x0 + (y - y0) / (y1 - y0) * (x1 - x0)
        for index in np.flatnonzero(np.diff(classes)):
            assert ((x[index] <= crossing_x) & (crossing_x <= x[index + 1])).any()


def test_three_classes_meet_at_one_point():
    segments = compute_exact_boundary(bl.Network([bl.Layer([[0, 0], [1, 0], [0, 1]])]))
    assert get_length(segments) == pytest.approx(2 + 2 + 2 * 2**0.5)


def test_sampled_boundary_approximates_a_circle():
    squares = bl.Layer(np.eye(2), activation="z^2")
    network = bl.Network([squares, bl.Layer([[1, 1]], [-1.1])])
    segments = run_to_completion(sample_boundary(network, WINDOW, 64))
    np.testing.assert_allclose(np.linalg.norm(segments, axis=2), 1.1**0.5, atol=2e-3)
    assert get_length(segments) == pytest.approx(2 * np.pi * 1.1**0.5, rel=2e-3)
