"""The NumPy function behind each primitive operation. All accept floats or arrays."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

_ERFC_DEGREE = 22
# The polynomial covers t in [0.07, 1], and so x up to 26.6, where erfc underflows.
_ERFC_DOMAIN_CENTER = 0.535
_ERFC_DOMAIN_RADIUS = 0.465
_ERF_SERIES_LIMIT = 1e-4
"""Where u² is below this, three terms of erf's Taylor series keep 13 digits."""


def sigmoid(u: Any) -> Any:
    """Compute 1 / (1 + exp(−u))."""
    return 1.0 / (1.0 + np.exp(-u))


def softplus(u: Any) -> Any:
    """Compute log(1 + exp(u)) without overflow."""
    return np.maximum(u, 0.0) + np.log1p(np.exp(-np.abs(u)))


@cache
def _fit_erfc_polynomial() -> list[float]:
    """Fit erfc(x)·exp(x²)/t, which varies slowly in t = 2/(2 + x). Highest degree comes first."""

    def compute_target(s: Any) -> Any:
        t = _ERFC_DOMAIN_CENTER + _ERFC_DOMAIN_RADIUS * s
        return np.array([math.erfc(x) * math.exp(x * x) for x in 2 / t - 2]) / t

    series = np.polynomial.chebyshev.chebinterpolate(compute_target, _ERFC_DEGREE)
    coefficients = np.asarray(np.polynomial.chebyshev.cheb2poly(series), np.float64)
    return [float(coefficient) for coefficient in coefficients[::-1]]


def erfc(u: Any) -> Any:
    """Compute 1 − erf(u) to 13 digits, far into the tail. NumPy has no erfc."""
    t = 2.0 / (2.0 + np.abs(u))
    s = (t - _ERFC_DOMAIN_CENTER) / _ERFC_DOMAIN_RADIUS
    polynomial = 0.0 * s
    for coefficient in _fit_erfc_polynomial():  # Horner's method, in place.
        polynomial *= s
        polynomial += coefficient
    tail = polynomial * t * np.exp(-(u * u))
    return np.where(u < 0.0, 2.0 - tail, tail)


def erf(u: Any) -> Any:
    """Compute the error function. Near zero, where 1 − erfc cancels, it uses a Taylor series."""
    square = u * u
    series = (2 / math.sqrt(math.pi)) * u * (1.0 - square / 3.0 + square * square / 10.0)
    return np.where(square < _ERF_SERIES_LIMIT, series, 1.0 - erfc(u))


RANGES = {
    "exp": (0.0, math.inf),
    "expm1": (-1.0, math.inf),
    "tanh": (-1.0, 1.0),
    "erf": (-1.0, 1.0),
    "erfc": (0.0, 2.0),
    "sigmoid": (0.0, 1.0),
    "softplus": (0.0, math.inf),
}
"""Open ranges. These functions never reach their limits, although float64 rounds onto them."""

KERNELS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "power": np.power,
    "negative": np.negative,
    "abs": np.abs,
    "max": np.maximum,
    "min": np.minimum,
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "sqrt": np.sqrt,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "erf": erf,
    "erfc": erfc,
    "sigmoid": sigmoid,
    "softplus": softplus,
    # The remaining operations appear only in derivatives and conditions.
    "cosh": np.cosh,
    "greater": np.greater,
    "at_least": np.greater_equal,
    "equal": np.equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "isnan": np.isnan,
    "select": np.where,
    "indicator": lambda condition: np.multiply(condition, 1.0),
}
