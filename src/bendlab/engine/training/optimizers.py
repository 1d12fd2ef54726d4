"""The update rules, with PyTorch's conventions.

Each rule takes the flat `weights` and their `gradient`, both (parameters,), the `learning_rate`,
and its `state`: a list of arrays that start at zero. It updates `weights` and `state` in place.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bendlab.engine.types import Array

MOMENTUM = 0.9
ADAM_BETAS = (0.9, 0.999)
ADAM_EPSILON = 1e-8


def apply_sgd(weights: Array, gradient: Array, learning_rate: float, state: list[Array]) -> None:
    """Step against the gradient."""
    weights -= learning_rate * gradient


def apply_momentum(
    weights: Array, gradient: Array, learning_rate: float, state: list[Array]
) -> None:
    """Step against an exponentially decaying sum of the gradients."""
    (velocity,) = state
    velocity *= MOMENTUM
    velocity += gradient
    weights -= learning_rate * velocity


def apply_adam(weights: Array, gradient: Array, learning_rate: float, state: list[Array]) -> None:
    """Step against the moving mean of the gradients, divided by their moving root mean square."""
    # The state holds decaying sums. Dividing each by the same decaying sum of ones, in
    # `normalizers`, gives a mean, and equals Adam's bias correction by 1 − βᵗ.
    gradient_sum, square_sum, normalizers = state
    gradient_sum *= ADAM_BETAS[0]
    gradient_sum += gradient
    square_sum *= ADAM_BETAS[1]
    square_sum += gradient * gradient
    normalizers *= np.array(ADAM_BETAS)
    normalizers += 1.0
    # Indexing with `...` gives a view, which the tape can replay, instead of a scalar.
    rms = np.sqrt(square_sum / normalizers[1, ...]) + ADAM_EPSILON
    weights -= learning_rate * (gradient_sum / (rms * normalizers[0, ...]))


class Optimizer(NamedTuple):
    """An update rule and the layout of its state.

    Attributes:
        apply_update: The rule.
        get_state_sizes: Maps the number of parameters to the lengths of the state's arrays.
    """

    apply_update: Callable[[Array, Array, float, list[Array]], None]
    get_state_sizes: Callable[[int], list[int]]


OPTIMIZERS = {
    "sgd": Optimizer(apply_sgd, lambda count: []),
    "momentum": Optimizer(apply_momentum, lambda count: [count]),
    "adam": Optimizer(apply_adam, lambda count: [count, count, len(ADAM_BETAS)]),
}
