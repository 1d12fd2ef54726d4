"""Lowering of traced steps to the engine's layers."""

import numpy as np

from bendlab.engine.layers import BaseLayer, Layer, Norm, Parallel, Residual
from bendlab.pytorch.activation_matching import match_formula
from bendlab.pytorch.importing.fusion import fuse_steps
from bendlab.pytorch.importing.ir import (
    BranchSum,
    Elementwise,
    Gate,
    Gather,
    Scale,
    SkipConnection,
    Step,
    Steps,
    compose_formula,
    fold_affine_steps,
    get_output_width,
    has_learned_weights,
    has_structured_steps,
)


def lower_steps(steps: Steps, input_width: int, is_structured: bool = False) -> list[BaseLayer]:
    """Convert steps to the fewest layers that keep the module's linear layers separate.

    Args:
        steps: The steps, in order.
        input_width: The number of elements that the first step takes.
        is_structured: Whether `steps` is a branch of a network with convolution or pooling.

    Returns:
        Layers that compute the same function. The list is empty if `steps` is.
    """
    layers: list[BaseLayer] = []
    width = input_width
    # Affine steps that become the weight and bias of the next layer.
    pending: list[Step] = []

    def emit_layer(layer: BaseLayer) -> None:
        nonlocal width
        layers.append(layer)
        width = layer.get_output_width(width)
        pending.clear()

    def flush_pending() -> None:
        if pending:
            emit_layer(_build_layer(tuple(pending), width, "z"))

    is_structured = is_structured or has_structured_steps(steps)
    merged_steps = _merge_adjacent_steps(_remove_inverse_gathers(steps, width))
    if is_structured:
        merged_steps = fuse_steps(merged_steps, width)
    for step in merged_steps:
        match step:
            case Elementwise(formula):
                emit_layer(_build_layer(tuple(pending), width, formula))
            case Gate(gate, formula, content):
                if has_learned_weights(pending) and has_learned_weights(gate + content):
                    flush_pending()
                emit_layer(
                    _build_layer((*pending, *content), width, formula, gate=(*pending, *gate))
                )
            case SkipConnection(branch):
                flush_pending()
                emit_layer(Residual(lower_steps(branch, width, is_structured)))
            case BranchSum(branches):
                flush_pending()
                emit_layer(Parallel([lower_steps(path, width, True) for path in branches]))
            case BaseLayer():
                flush_pending()
                emit_layer(step)
            case _:
                if has_learned_weights(pending) and has_learned_weights([step]):
                    flush_pending()
                pending.append(step)
    flush_pending()
    return layers


def _merge_adjacent_steps(steps: Steps) -> list[Step]:
    """Merge consecutive activations, and merge a norm with the scale that follows it."""
    merged: list[Step] = []
    for step in steps:
        match merged[-2:], step:
            case [*_, Elementwise()], Elementwise():
                _append_activation(merged, step, merge_count=1)
            case [Elementwise(), Scale()], Elementwise():
                _append_activation(merged, step, merge_count=2)
            case [*_, Norm() as norm], Scale(gain, bias) if norm.gain is not None:
                norm_bias = np.zeros_like(norm.gain) if norm.bias is None else norm.bias
                merged_bias = bias + gain * norm_bias
                has_bias = norm.bias is not None or merged_bias.any()
                merged[-1] = Norm(
                    norm.kind, norm.gain * gain, merged_bias if has_bias else None, norm.eps
                )
            case _:
                merged.append(step)
    return merged


def _remove_inverse_gathers(steps: Steps, input_width: int) -> Steps:
    """Drop adjacent permutations that cancel, as around each tensor in channels-last layout."""
    remaining: list[Step] = []
    for step in steps:
        match remaining[-1:], step:
            case [Gather(first)], Gather(second):
                width = get_output_width(tuple(remaining[:-1]), input_width)
                is_identity = np.array_equal(first[second], np.arange(width))
                remaining[-1:] = [] if is_identity else [Gather(first[second])]
            case _:
                remaining.append(step)
    return tuple(remaining)


def _append_activation(steps: list[Step], activation: Step, merge_count: int) -> None:
    """Append `activation`, merged with the last `merge_count` steps if they form one formula."""
    formula = compose_formula((*steps[-merge_count:], activation))
    if formula is None:
        steps.append(activation)
    else:
        steps[-merge_count:] = [Elementwise(formula)]


def _build_layer(content: Steps, width: int, formula: str, gate: Steps | None = None) -> Layer:
    content_map = fold_affine_steps(content, width)
    activation, beta = match_formula(formula)
    gate_map = None if gate is None else fold_affine_steps(gate, width)
    return Layer(
        content_map.weight,
        content_map.bias,
        activation=activation,
        gate=None if gate_map is None else gate_map.weight,
        gate_bias=None if gate_map is None else gate_map.bias,
        beta=beta,
    )
