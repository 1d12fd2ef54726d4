"""Evaluation of a network on all the data: its loss and its silent units."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from bendlab.engine.formulas.expression import ZERO
from bendlab.engine.formulas.formula import Formula
from bendlab.engine.formulas.structure import build_linear_and_flat_conditions
from bendlab.engine.layers import Chain
from bendlab.engine.numerics import ignore_float_errors, iter_blocks
from bendlab.engine.tasks import Task
from bendlab.engine.training.training_data import TrainingData
from bendlab.engine.types import Array, Mask
from bendlab.engine.units import get_unit_layers, iter_responses

UnitIndex = tuple[int, int]
"""(layer, unit). Layers are counted among those with an activation, as in `bl.units`."""

_Candidates = dict[int, Mask]
"""The units that have been off at every point so far, by the `id` of their layer."""


class Evaluation(NamedTuple):
    """The result of evaluating one set of weights.

    Attributes:
        loss: The mean loss on the training data. It is not finite if the weights are not.
        test_loss: The mean loss on the test data, or NaN if there is none.
        silent: The units that are off on all the training data.
    """

    loss: float
    test_loss: float
    silent_units: frozenset[UnitIndex]


def evaluate_layers(data: TrainingData, chain: Chain) -> Task[Evaluation]:
    """Evaluate layers on the training data and the test data.

    Args:
        data: The data.
        chain: The trainable layers, as from `data.get_trainable_layers`.

    Returns:
        A task that returns the losses, in the data's units, and the silent units.
    """
    layers = get_unit_layers(chain)
    candidates = {
        id(layer): np.ones(layer.outputs, bool)
        for layer in layers
        if _has_flat_piece(layer.formula)
    }
    width = max(len(data.table), *(layer.outputs for layer in layers)) if layers else 2
    loss = yield from _compute_mean_loss(data, chain, data.table, width, candidates)
    test_loss = math.nan
    if data.test_table is not None:
        test_loss = yield from _compute_mean_loss(data, chain, data.test_table, width, {})
    silent = frozenset(
        (layer_index, unit)
        for layer_index, layer in enumerate(layers)
        if id(layer) in candidates
        for unit in candidates[id(layer)].nonzero()[0].tolist()
    )
    return Evaluation(loss, test_loss, silent)


def _compute_mean_loss(
    data: TrainingData, chain: Chain, table: Array, width: int, candidates: _Candidates
) -> Task[float]:
    sample_count = table.shape[1]
    mean = 0.0
    for block in iter_blocks(sample_count, width):
        mean += _compute_total_loss(data, chain, table[:, block], candidates) / sample_count
        if block.stop < sample_count:
            yield
    return mean * data.loss_scale


@ignore_float_errors
def _compute_total_loss(
    data: TrainingData, chain: Chain, columns: Array, candidates: _Candidates
) -> float:
    x = columns[: data.input_count]
    targets = columns[data.input_count :]
    y = _run_and_filter_candidates(chain, x, candidates) if candidates else chain.forward(x)
    return float(np.add.reduce(data.loss.compute_terms(y, targets), axis=None))


def _run_and_filter_candidates(chain: Chain, x: Array, candidates: _Candidates) -> Array:
    """Return the output at `x`, and remove the candidates that are not off at all of `x`."""
    responses = iter_responses(chain, x)
    try:
        while True:
            response = next(responses)
            if id(response.layer) in candidates:
                candidates[id(response.layer)] &= np.logical_and.reduce(response.is_off(), axis=1)
    except StopIteration as stop:
        output: Array = stop.value
        return output


@lru_cache(maxsize=256)
def _has_flat_piece(formula: Formula) -> bool:
    _, flat_condition = build_linear_and_flat_conditions(formula.root, formula.node_slopes[0])
    return flat_condition is not ZERO
