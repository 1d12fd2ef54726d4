"""The loss functions and their gradients. Outputs y and targets t are both (outputs, N)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bendlab.engine.formulas.kernels import sigmoid, softplus
from bendlab.engine.types import Array, Indices


class Loss(NamedTuple):
    """A loss function.

    Attributes:
        compute_terms: Maps (y, t) to an array whose sum, divided by N, is the mean loss.
        compute_gradient: Maps (y, t, batch_size) to ∂loss/∂y, for a mean over `batch_size` points.
    """

    compute_terms: Callable[[Array, Array], Any]
    compute_gradient: Callable[[Array, Array, float], Any]


def softmax(logits: Array) -> Array:
    """Convert each column of `logits`, (classes, N), to probabilities."""
    exponentials = np.exp(logits - np.maximum.reduce(logits, axis=0, keepdims=True))
    probabilities: Array = exponentials / np.add.reduce(exponentials, axis=0, keepdims=True)
    return probabilities


def _log_softmax(logits: Array) -> Array:
    shifted = logits - np.maximum.reduce(logits, axis=0, keepdims=True)
    result: Array = shifted - np.log(np.add.reduce(np.exp(shifted), axis=0, keepdims=True))
    return result


SQUARED_ERROR = Loss(
    compute_terms=lambda y, t: np.square(y - t) / len(y),
    compute_gradient=lambda y, t, batch_size: (y - t) * (2 / (batch_size * len(y))),
)
"""The mean of (y − t)² over outputs and points."""

BINARY_CROSS_ENTROPY = Loss(
    compute_terms=lambda y, t: (
        softplus(-np.abs(y)) + np.maximum(y, 0.0) * (1 - t) + np.maximum(-y, 0.0) * t
    ),
    compute_gradient=lambda y, t, batch_size: (sigmoid(y) - t) / batch_size,
)
"""−t·log σ(y) − (1 − t)·log(1 − σ(y)), in a form that cannot overflow. y is class 1's logit."""

CATEGORICAL_CROSS_ENTROPY = Loss(
    compute_terms=lambda y, t: -t * _log_softmax(y),
    compute_gradient=lambda y, t, batch_size: (softmax(y) - t) / batch_size,
)
"""−Σ t·log softmax(y), with one logit for each class."""


def compute_probabilities(y: Array) -> Array:
    """Convert a classifier's outputs to probabilities.

    Args:
        y: (outputs, N). A single output is the logit of the second of two classes.

    Returns:
        (classes, N).
    """
    return softmax(y if len(y) > 1 else np.vstack([np.zeros_like(y), y]))


def predict_classes(y: Array) -> Indices:
    """Return the index of the most probable class, (N,), for the outputs `y`, (outputs, N)."""
    return (y[0] > 0).astype(np.intp) if len(y) == 1 else np.asarray(y.argmax(axis=0))
