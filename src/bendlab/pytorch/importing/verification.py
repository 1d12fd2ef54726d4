"""Comparison of an imported network with the outputs of its module."""

import numpy as np

from bendlab.engine.errors import InputError, format_value
from bendlab.engine.network import Network
from bendlab.engine.numerics import ignore_float_errors
from bendlab.engine.types import Array

_PERTURBATION_COUNT = 3
_SENSITIVITY_MARGIN = 10
_TOLERANCE_IN_EPSILONS = 16
_MIN_RELATIVE_TOLERANCE = 1e-8


@ignore_float_errors
def verify_outputs(
    network: Network, points: Array, expected: Array, machine_epsilon: float
) -> None:
    """Check that a network reproduces a module's outputs to the module's precision.

    Args:
        network: The imported network.
        points: Inputs of the network, shape (points, 2).
        expected: The module's outputs at `points`, shape (points, ...).
        machine_epsilon: The machine epsilon of the module's least precise dtype.

    Raises:
        InputError: If the outputs differ in size, or by more than rounding error explains.
    """
    actual = network(points)
    if expected.size != actual.size:
        raise _create_error(f"{len(points)} samples give an output of shape {expected.shape}")
    expected = expected.reshape(actual.shape)

    # These arrays hold one value for each point.
    magnitudes = np.nan_to_num(np.abs(actual), posinf=0).max(axis=1)
    relative_tolerance = max(_TOLERANCE_IN_EPSILONS * machine_epsilon, _MIN_RELATIVE_TOLERANCE)
    tolerances = relative_tolerance * (magnitudes + np.median(magnitudes))
    tolerances += _SENSITIVITY_MARGIN * _estimate_sensitivity(
        network, points, actual, machine_epsilon
    )
    # An output that overflows the module's dtype, or is NaN, cannot be compared.
    errors = np.where(np.isfinite(expected), np.abs(actual - expected), 0).max(axis=1)
    is_close = errors <= tolerances
    if not is_close.all():
        index = int(np.argmin(is_close))
        raise _create_error(
            f"at {np.round(points[index], 3).tolist()} the module gives "
            f"{format_value(expected[index].tolist())} and the import "
            f"{format_value(actual[index].tolist())}"
        )


def _estimate_sensitivity(
    network: Network, points: Array, outputs: Array, machine_epsilon: float
) -> Array:
    """Return each point's largest output change when weights and inputs have rounding errors."""
    rng = np.random.default_rng(0)

    def perturb_values(values: Array) -> Array:
        return values * (1 + machine_epsilon * rng.normal(size=values.shape))

    sensitivity = np.zeros(len(points))
    for _ in range(_PERTURBATION_COUNT):
        perturbed_network = network.bind_parameters(map(perturb_values, network.parameters()))
        changes = np.abs(perturbed_network(perturb_values(points)) - outputs)
        sensitivity = np.fmax(sensitivity, np.fmax.reduce(changes, axis=1))
    return sensitivity


def _create_error(difference: str) -> InputError:
    return InputError(
        f"The import does not match the module's forward pass: {difference}. The module may mix "
        "the samples of a batch, keep state between calls, or compute outside PyTorch."
    )
