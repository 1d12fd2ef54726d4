"""Detection of an RMSNorm or a LayerNorm that a module writes as elementary operations."""

from itertools import takewhile

import numpy as np

from bendlab.engine.formulas.formula import compile_activation
from bendlab.engine.layers import Chain, Norm
from bendlab.engine.numerics import ignore_float_errors
from bendlab.engine.types import Array
from bendlab.pytorch.importing.branches import split_branches
from bendlab.pytorch.importing.ir import (
    Elementwise,
    Gather,
    Steps,
    TracedValue,
    compose_formula,
    get_output_width,
    is_affine,
)
from bendlab.pytorch.importing.lowering import lower_steps

# The first two probes determine the gain and eps, and the others verify them.
_PROBE_MAGNITUDES = np.array([0, 1e6, 1e-6, 1e-3, 0.1, 1, 10, 1e3])
_TOLERANCE = 1e-9


@ignore_float_errors
def match_norm(value: TracedValue, factor: TracedValue) -> TracedValue | None:
    """Express the product `value * factor` as a norm.

    Args:
        value: The operand that may be normalized.
        factor: The operand that may be a broadcast scalar.

    Returns:
        The product, or None unless `factor` equals gain / √(mean(value²) + eps) on all probes.
    """
    ancestor, (value_steps, factor_steps) = split_branches([value, factor])
    scalar_steps = _remove_broadcast(factor_steps, ancestor.width)
    if scalar_steps is None or not is_affine(*value_steps):
        return None

    # Each column of `probes` is one value of the ancestor.
    directions = np.random.default_rng(0).normal(size=(ancestor.width, len(_PROBE_MAGNITUDES)))
    probes = directions * _PROBE_MAGNITUDES
    values = _evaluate_steps(value_steps, probes)
    factors = _evaluate_steps(scalar_steps, probes)[0]
    mean_squares = np.mean(values * values, axis=0)

    # The zero probe gives gain / √eps, and eps is a small correction at the largest probe.
    eps_estimate = (factors[1] / factors[0]) ** 2 * mean_squares[1]
    gain = float(f"{factors[1] * np.sqrt(mean_squares[1] + eps_estimate):.12g}")
    eps = float(f"{(gain / factors[0]) ** 2:.10g}")
    if not np.isfinite(eps) or not _is_close(factors, gain / np.sqrt(mean_squares + eps)):
        return None

    gains = np.full(len(values), gain)
    if values.shape == probes.shape and _is_close(values, probes - probes.mean(axis=0)):
        return ancestor.apply_steps(Norm("layer", gains, eps=eps))
    return value.apply_steps(Norm("rms", gains, eps=eps))


def _remove_broadcast(steps: Steps, input_width: int) -> Steps | None:
    """Return the steps of the scalar that `steps` broadcast, or None if they do not."""
    gather_indices = [index for index, step in enumerate(steps) if isinstance(step, Gather)]
    if not gather_indices:
        return None
    before = steps[: gather_indices[-1]]
    after = steps[gather_indices[-1] + 1 :]
    if get_output_width(before, input_width) != 1 or compose_formula(after) is None:
        return None
    return before + after


def _evaluate_steps(steps: Steps, inputs: Array) -> Array:
    # Leading activations are applied directly: as layers they would need an identity matrix.
    leading = tuple(takewhile(lambda step: isinstance(step, Elementwise), steps))
    activations = compile_activation(compose_formula(leading) or "z")(inputs)
    return Chain(lower_steps(steps[len(leading) :], len(activations))).forward(activations)


def _is_close(actual: Array, expected: Array) -> bool:
    return np.allclose(actual, expected, rtol=_TOLERANCE, atol=0)
