import numpy as np
import pytest

from bendlab.engine.formulas.formula import compile_activation
from bendlab.engine.formulas.intervals import Interval, compute_bounds, is_flat_on_interval
from bendlab.engine.formulas.registry import ACTIVATIONS
from bendlab.engine.numerics import ignore_float_errors

CUSTOM_FORMULAS = [
    "sin(z)*cos(3*z)",
    "1/(z - 1)",
    "abs(z)^1.5",
    "2^z",
    "log(z)",
    "sqrt(relu(z))",
    "erf(z)",
]


@pytest.mark.parametrize(
    "text", [*ACTIVATIONS, *CUSTOM_FORMULAS, "min(tanh(z), 0.5) - log1p(abs(z))"]
)
@ignore_float_errors
def test_bounds_and_flatness_are_sound(text):
    rng = np.random.default_rng(0)
    formula = compile_activation(text)
    low = rng.normal(size=400) * 4
    interval = Interval(low, low + rng.exponential(size=400))
    z = np.linspace(interval.low, interval.high, 33)
    bounds = compute_bounds(formula, interval)
    values = formula(z)
    assert not ((values < bounds.low) | (values > bounds.high)).any()
    assert np.isfinite(bounds.high).mean() > 0.3
    assert formula.is_flat_at(z).all(axis=0)[is_flat_on_interval(formula, interval)].all()


@pytest.mark.parametrize(
    ("text", "low", "high", "flat"),
    [
        ("relu", -3, 0, True),
        ("relu", -3, 1e-300, False),
        ("relu6", 6, 7, False),
        ("relu6", 6.5, 7, True),
        ("relu2", -3, 0, True),
        ("sin(z)*relu(z)", -3, -1, True),
        ("min(exp(z), 1)", 1, 2, True),
        ("gelu", -2000, -1000, False),
        ("z*exp(z)", -2000, -1000, False),
        ("max(exp(z), 0)", -2000, -1000, False),
        ("relu", np.nan, np.nan, False),
        ("relu6", np.nan, np.nan, False),
    ],
)
@ignore_float_errors
def test_is_flat_on_interval_ignores_underflow(text, low, high, flat):
    interval = Interval(np.array([low], float), np.array([high], float))
    assert is_flat_on_interval(compile_activation(text), interval).tolist() == [flat]
