import numpy as np
import pytest

import bendlab as bl
from bendlab.engine.data import Dataset
from bendlab.engine.data.dataset import select_test_rows

POINTS = [[0, 1], [2, 3]]


@pytest.mark.parametrize("targets", [[0, 1], (0.0, 1.0), range(2), [False, True], [[0], [1]]])
def test_dataset_converts_numeric_array_likes(targets):
    data = Dataset(POINTS, targets)
    assert data.points.dtype == data.targets.dtype == np.float64
    assert data.points.tolist() == POINTS
    assert data.targets.tolist() == [0, 1]


@pytest.mark.parametrize("dtype", [str, object, np.dtypes.StringDType()])
def test_dataset_converts_string_arrays(dtype):
    assert Dataset(POINTS, np.array(["a", "b"], dtype)) == Dataset(POINTS, ["a", "b"])


def test_dataset_stores_sequences_as_tuples():
    data = Dataset(POINTS, ["b", "c"], names=["u", "v", "kind"], classes=np.array(["a", "b"]))
    assert data.names == ("u", "v", "kind")
    assert data.classes == ("a", "b")
    assert data.encode_classes()[1] == ("a", "b", "c")


def test_dataset_stores_read_only_copies():
    points = np.zeros((2, 2))
    targets = np.zeros(2)
    data = Dataset(points, targets)
    points += 1
    targets += 1
    for array in (data.points, data.targets):
        assert not array.any()
        assert not array.flags.writeable


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"points": [[0, 1], [2]]}, "points to be a regular array"),
        ({"points": [0, 1]}, r"got \(2,\) and \(2,\)"),
        ({"points": []}, r"got \(0,\) and \(2,\)"),
        ({"points": [[0, 1], [np.nan, 3]]}, r"points to be finite.*got nan at \[1, 0\]"),
        ({"targets": [0, 1e100]}, r"targets to be finite.*got 1e\+100 at \[1\]"),
        ({"targets": [0, 1, 2]}, r"got \(2, 2\) and \(3,\)"),
        ({"targets": POINTS}, r"got \(2, 2\) and \(2, 2\)"),
        ({"targets": [0, "a"]}, "targets to be a regular array"),
        ({"targets": None}, "targets to be a regular array"),
        ({"targets": np.array(["a", "b" * 101])}, "at most 100 letters"),
        ({"names": "xyz"}, "names to be a sequence of strings"),
        ({"names": ["x", "y"]}, "3 names"),
        ({"classes": [0, 1]}, "classes to be a sequence of strings"),
        ({"classes": ["a", "b"]}, "class names as the targets"),
    ],
)
def test_dataset_rejects_invalid_arguments(arguments, message):
    with pytest.raises(bl.InputError, match=message):
        Dataset(**{"points": POINTS, "targets": [0, 1]} | arguments)


@pytest.mark.parametrize(
    ("targets", "expected"),
    [([0, 1] * 3, True), ([-1, 1, 5] * 2, True), ([0.5, 1] * 3, False), (range(6), False)],
)
def test_few_repeated_integers_look_like_classes(targets, expected):
    assert Dataset(np.zeros((6, 2)), targets).looks_like_classes() == expected


def test_split_has_requested_fraction_and_keeps_a_training_row():
    assert select_test_rows(500, 0.3).sum() == 150
    assert not select_test_rows(1, 0.9).any()
