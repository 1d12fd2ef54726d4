import numpy as np
import pytest

import bendlab as bl
from bendlab.engine.formulas.formula import compile_activation
from bendlab.engine.formulas.piecewise import find_linear_pieces


@pytest.mark.parametrize(
    ("text", "kinks"),
    [
        ("linear", []),
        ("relu", [0]),
        ("leaky_relu", [0]),
        ("relu6", [0, 6]),
        ("abs(abs(z) - 1)/sqrt(2)", [-1, 0, 1]),
        ("relu(z) - relu(-z)", []),
        ("(z + abs(z))/2", [0]),
        ("max(z, z + 1, 2*z)", [1]),
        ("min(z, z - 1, -z)", [0.5]),
        ("relu(z) * relu(-z)", []),
        ("relu6(z + 3)/6", [-3, 3]),
        ("z * exp(min(relu(z), 0))", []),
        ("3", []),
    ],
)
def test_linear_pieces_match_kinks_and_values(text, kinks):
    formula = compile_activation(text)
    z = np.linspace(-8, 8, 65)
    pieces = find_linear_pieces(formula)
    assert pieces.kinks.tolist() == kinks
    piece_index = np.searchsorted(pieces.kinks, z)
    np.testing.assert_allclose(
        pieces.slopes[piece_index] * z + pieces.intercepts[piece_index], formula(z)
    )


@pytest.mark.parametrize(
    "text", ["gelu", "elu", "relu2", "z*abs(z)", "abs(z)/z", "z/0", "z + log(0)", "sqrt(relu(z))"]
)
def test_curved_or_undefined_formula_has_no_pieces(text):
    assert find_linear_pieces(compile_activation(text)) is None


def test_kink_limit_rejects_exponential_growth():
    with pytest.raises(bl.InputError, match="kinks"):
        find_linear_pieces(compile_activation("abs(2*" * 12 + "z" + " - 1)" * 12))
