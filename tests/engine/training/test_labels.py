import numpy as np
import pytest

import bendlab as bl

POINTS = np.random.default_rng(0).normal(size=(30, 2))


@pytest.mark.parametrize(
    ("labels", "outputs"), [([-1, 1], 1), ([1, 2], 1), ([-1, 1], 2), ([2, 4, 10], 3)]
)
def test_integer_labels_train_like_their_sorted_indices(labels, outputs):
    indices = np.arange(30) % len(labels)

    def train_on(targets):
        test = (POINTS[:1], targets[:1])
        return bl.train(bl.mlp([2, 4, outputs]), POINTS, targets, 3, "cross_entropy", test=test)

    run = train_on(np.array(labels)[indices])
    expected = train_on(indices)
    assert run.network == expected.network
    assert np.array_equal(run.test_losses, expected.test_losses)
    assert run.classes == tuple(map(str, labels))


def test_label_count_must_match_the_outputs():
    with pytest.raises(bl.InputError, match="or 3 different integer labels, got -1"):
        bl.train(bl.mlp([2, 3]), POINTS, [-1, 1] * 15, loss="cross_entropy")
