"""Formulas and functions are identified as named activations."""

import numpy as np
import pytest

from bendlab.engine.formulas.formula import compile_activation
from bendlab.engine.formulas.registry import ACTIVATIONS
from bendlab.pytorch.activation_matching import match_formula, match_function

ROUNDED_GELU = "0.5*z*(1 + tanh(0.79788*(z + 0.044715*z^3)))"


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_registered_formula_matches_its_name(name):
    formula = ACTIVATIONS[name].formula.replace("beta*", "")
    assert match_formula(formula) == (name, 1.0)
    assert match_function(compile_activation(formula)) == name


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("z*0.5*(1 + tanh(sqrt(2/pi)*(z + 0.044715*z**3.0)))", ("gelu", 1.0)),
        ("z*sigmoid(1.702*z)", ("silu", 1.702)),
        ("min(max(z, 0), 1e20)", ("min(max(z, 0), 1e20)", 1.0)),
    ],
)
def test_match_formula_returns_name_and_beta(formula, expected):
    assert match_formula(formula) == expected


def test_rounded_constants_match_as_function_but_not_as_formula():
    assert match_function(compile_activation(ROUNDED_GELU)) == "gelu"
    assert match_formula(ROUNDED_GELU) == (ROUNDED_GELU, 1.0)


def test_match_function_includes_pytorch_names():
    assert match_function(lambda z: np.clip(z, -1, 1)) == "hardtanh"
    assert match_function(lambda z: np.clip(z, -1, 2)) is None
