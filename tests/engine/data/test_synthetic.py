import numpy as np
import pytest

import bendlab as bl
from bendlab.engine.data import synthetic
from bendlab.engine.data.dataset import select_test_rows


@pytest.mark.parametrize("shape", synthetic.SHAPES)
def test_classes_are_balanced_and_fill_the_window(shape):
    data = synthetic.generate_classification_data(shape, 300)
    assert np.bincount(data.targets.astype(int)).tolist() == [150, 150]
    assert 3 < np.abs(data.points).max() < 6
    assert not np.array_equal(
        data.points, synthetic.generate_classification_data(shape, 300, noise=0.1).points
    )


def test_spiral_arms_have_one_and_three_quarter_turns():
    data = synthetic.generate_classification_data("spiral", 3000, classes=3)
    for label in range(3):
        angles = np.unwrap(np.arctan2(*data.points[data.targets == label].T))
        assert np.ptp(angles) / (2 * np.pi) == pytest.approx(1.75, abs=0.01)


def test_regression_targets_match_formula_or_error_names_point():
    data = synthetic.generate_regression_data("x*y^2", 20)
    assert np.allclose(data.targets, data.points[:, 0] * data.points[:, 1] ** 2)
    with pytest.raises(bl.InputError, match=r"is nan at \(-"):
        synthetic.generate_regression_data("log(x)")


def test_stored_seed_reproduces_released_data():
    last_points = {
        "circle": [-1.728276674, -1.393747478],
        "xor": [5.457740561, 4.292286458],
        "blobs": [3.171173726, 3.25983515],
        "spiral": [-4.642663395, 0.216664542],
        "moons": [2.256783117, 0.10018381],
    }
    for shape in synthetic.SHAPES:
        assert synthetic.generate_classification_data(shape, 6, 0.5, 7).points[-1] == pytest.approx(
            last_points[shape]
        )
    assert synthetic.generate_regression_data("x", 6, 0.5, 7).points[-1] == pytest.approx(
        [2.444184863, 5.358825262]
    )
    assert np.flatnonzero(select_test_rows(20, 0.25, 7)).tolist() == [6, 9, 13, 16, 17]
