"""Identifies a function of one variable as a named activation, by comparing sampled values."""

from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from bendlab.engine.formulas.formula import compile_activation
from bendlab.engine.formulas.registry import ACTIVATIONS
from bendlab.engine.numerics import ignore_float_errors
from bendlab.engine.types import Array

_TORCH_FORMULAS = {
    "quick_gelu": "z*sigmoid(1.702*z)",
    "hardtanh": "min(max(z, -1), 1)",
    "hardswish": "z*relu6(z + 3)/6",
    "hardsigmoid": "relu6(z + 3)/6",
    "abs": "abs(z)",
    "sin": "sin(z)",
}
"""Activations that have a name in PyTorch or Transformers, but not in `ACTIVATIONS`."""
_BETA_SAMPLE_POINT = 0.125


class _Comparison(NamedTuple):
    """Where two functions are sampled, and how closely their values must agree."""

    max_magnitude: float
    rtol: float
    atol: float


# A matched formula is replaced by the named activation, so the two must agree at every scale.
_FORMULA_COMPARISON = _Comparison(max_magnitude=1e30, rtol=1e-8, atol=0.0)
# A matched function is only labeled, and its constants may be rounded, as in 0.79788456.
_FUNCTION_COMPARISON = _Comparison(max_magnitude=1e6, rtol=1e-5, atol=1e-4)


@ignore_float_errors
def match_formula(formula: str) -> tuple[str, float]:
    """Find the activation in `ACTIVATIONS` that can replace a formula.

    Args:
        formula: A formula in `z`.

    Returns:
        The activation's name and its `beta`, or `formula` and 1.0 if there is none.
    """
    function = compile_activation(formula)
    candidates = [(name, 1.0) for name in ACTIVATIONS]
    beta = _estimate_silu_beta(function)
    if 0 < beta < np.inf:
        candidates.append(("silu", beta))
    return _find_match(function, candidates, _FORMULA_COMPARISON) or (formula, 1.0)


@ignore_float_errors
def match_function(function: Callable[[Array], Array]) -> str | None:
    """Find the name of the activation that a function approximates.

    Args:
        function: An element-wise function of a float64 array of shape (points,).

    Returns:
        A name from `ACTIVATIONS`, a name such as "hardswish" that only PyTorch uses, or None.
    """
    names = {name: name for name in ACTIVATIONS}
    names |= {formula: name for name, formula in _TORCH_FORMULAS.items()}
    match = _find_match(function, [(formula, 1.0) for formula in names], _FUNCTION_COMPARISON)
    return None if match is None else names[match[0]]


def _find_match(
    function: Callable[[Array], Array],
    candidates: Iterable[tuple[str, float]],
    comparison: _Comparison,
) -> tuple[str, float] | None:
    """Return the first (formula, beta) in `candidates` whose values agree with `function`."""
    values = function(_build_sample_points(comparison.max_magnitude).copy())
    for formula, beta in candidates:
        expected = _sample_formula(formula, beta, comparison.max_magnitude)
        if np.allclose(values, expected, rtol=comparison.rtol, atol=comparison.atol):
            return formula, beta
    return None


@cache
def _build_sample_points(max_magnitude: float) -> Array:
    """Return points of both signs: evenly spaced up to 16, and log-spaced over the whole range."""
    magnitudes = np.concatenate(
        [np.linspace(0.03, 16, 1024), np.geomspace(1e-9, max_magnitude, 256)]
    )
    return np.concatenate([-magnitudes, magnitudes])


@lru_cache(maxsize=128)
def _sample_formula(formula: str, beta: float, max_magnitude: float) -> Array:
    return compile_activation(formula, beta)(_build_sample_points(max_magnitude))


def _estimate_silu_beta(function: Callable[[Array], Array]) -> float:
    """Solve function(z) = z·σ(βz) for β at one point. The result is NaN if there is no solution."""
    sigmoid = function(np.array([_BETA_SAMPLE_POINT]))[0] / _BETA_SAMPLE_POINT
    beta = np.log(sigmoid / (1 - sigmoid)) / _BETA_SAMPLE_POINT
    return float(f"{beta:.11g}")
