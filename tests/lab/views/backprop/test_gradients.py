import numpy as np
import pytest

import bendlab as bl
from bendlab.lab.views.backprop.gradients import diagnose_zero_gradient, run_backpropagation


@pytest.mark.parametrize(
    ("options", "point", "target", "expected"),
    [
        ({"activation": "relu"}, (-1, -1), (1, 1), "exact"),
        # The second unit has a slope, but no error.
        ({"activation": "relu"}, (-1, 1), (1, 1), "exact"),
        # Without a bias, each weight's gradient has the factor x = 0.
        ({"activation": "tanh"}, (0, 0), (1, 1), "exact"),
        ({"activation": "relu", "gate": np.eye(2)}, (-1, -1), (1, 1), "exact"),
        ({"activation": "gelu"}, (-99, -99), (1, 1), "underflow"),
        ({"activation": "sigmoid"}, (-999, -999), (1, 1), "underflow"),
        ({"activation": "silu", "gate": np.eye(2)}, (-999, -999), (1, 1), "underflow"),
        # The error and the input are representable, but their product is not.
        ({}, (1e-300, 0), (1e-100, 0), "underflow"),
        ({"activation": "relu"}, (1, 2), (1, 1), None),
        ({"activation": "relu"}, (-1, -1), (0, 0), None),
        ({"activation": "sqrt(z)"}, (-1, -1), (1, 1), None),
    ],
)
def test_zero_gradient_is_distinguished_from_underflow(options, point, target, expected):
    layer = bl.Layer(np.eye(2), **options)
    result = run_backpropagation(bl.Network([layer]), point, target)
    assert diagnose_zero_gradient(layer, point, result) == expected
