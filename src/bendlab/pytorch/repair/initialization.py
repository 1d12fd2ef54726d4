"""Data-dependent initialization: orthogonal weights, scaled layer by layer."""

import math
from collections import Counter
from typing import Any

from torch import Tensor
from torch.nn import Module

from bendlab.pytorch.repair.calibration import (
    MIN_RELATIVE_DEVIATION,
    calibrate_running_statistics,
    measure_layer,
    measure_moments,
)
from bendlab.pytorch.repair.layer_calls import Layer
from bendlab.pytorch.repair.layer_order import LayerOrderTracer, ResidualAddition
from bendlab.pytorch.repair.operating_points import OperatingPoints, choose_operating_points
from bendlab.pytorch.repair.runner import BatchCall, ModelRunner, guard_pass, unwrap_model
from bendlab.pytorch.repair.summary import RepairSummary, SkippedPart, format_count
from bendlab.pytorch.repair.weights import (
    align_vector,
    draw_orthogonal,
    edit_weights,
    get_weights,
    is_frozen,
)

_MAX_BATCH_COUNT = 32
_SHARED_LAYER_ROUNDS = 8


def initialize_weights(
    model: Module, batches: Any, *, call: BatchCall | None = None, verbose: bool = True
) -> RepairSummary:
    """Replace a model's weights by orthogonal ones, scaled so that signals keep their size.

    In call order, each linear layer and convolution is scaled so that its output has a variance of
    1 on the data, and its bias centers each unit. In a deep stack, the units start where their
    activation is closer to linear. Each of N residual branches is scaled to 1/√N of its skip
    connection. The weights come from PyTorch's random generator. After an exception, the model is
    unchanged.

    Args:
        model: Any module. It is changed in place, and what its layers had learned is lost.
        batches: The data, in any form that `inspect` accepts. At most 32 batches are read.
        call: `call(model, batch)` runs one batch, for models that take their input another way.
        verbose: Whether to print the summary.

    Returns:
        The weights that were initialized, and those that were skipped.

    Raises:
        InputError: If an argument is invalid, or a layer's output is not finite.
    """
    model = unwrap_model(model, is_in_place=True)
    runner = ModelRunner(model, batches, call, _MAX_BATCH_COUNT)
    with guard_pass(model):
        run_model = runner.bind_batch(model, runner.batches[0])
        tracer = LayerOrderTracer(model)
        with tracer:
            run_model()
    weights = get_weights(model)
    layers, skipped = _select_layers(model, tracer)
    call_counts = Counter(tracer.steps)
    branch_count = sum(isinstance(step, ResidualAddition) for step in tracer.steps)
    scaled_branches: set[Layer] = set()

    with edit_weights(model, [name for layer in layers for name in layer.tensor_names]):
        for layer in layers:
            _reset_layer(layer, weights)
        points = choose_operating_points(runner, branch_count)
        for step in call_counts:
            if isinstance(step, ResidualAddition):
                last_layers = step.last_layers.intersection(layers) - scaled_branches
                scaled_branches |= last_layers
                _scale_branch(runner, step, last_layers, weights, branch_count)
            elif step in layers and step.kind == "linear":
                # In a shared residual block, the last call's input is not yet calibrated.
                call_count = 1 if branch_count else call_counts[step]
                targets = points.get(step) if call_counts[step] == 1 else None
                if targets is not None and _standardize_layer(runner, step, weights, targets):
                    continue
                if not _scale_layer(runner, step, weights, call_count):
                    reason = "orthogonal but not scaled, since the output is zero on the data"
                    skipped.append(SkippedPart(step.tensor_names[0], reason))
            elif step in layers:
                calibrate_running_statistics(runner, step, weights, slice(None))

    names = [layer.weight for layer in layers if layer.weight is not None]
    title = f"Initialized {format_count(len(names), 'layer')}."
    if scaled_branches:
        title += f" Scaled down {format_count(len(scaled_branches), 'residual branch output')}."
    summary = RepairSummary(title, names, skipped=skipped)
    if verbose:
        print(summary)
    return summary


def _select_layers(
    model: Module, tracer: LayerOrderTracer
) -> tuple[list[Layer], list[SkippedPart]]:
    """Return the layers to initialize, one for each weight, and the parameters to skip."""
    weights = get_weights(model)
    called = dict.fromkeys(step for step in tracer.steps if isinstance(step, Layer))
    layer_names = {name for layer in called for name in layer.tensor_names}
    reasons = {}
    for name, operation in tracer.other_uses.items():
        reasons[name] = f"used by `{operation}`, which is not a supported layer"
        if name in layer_names:
            reasons[name] = f"tied to a weight of `{operation}`"
    reasons |= dict.fromkeys(tracer.aliased_names, "shares memory with another weight")

    layers = []
    initialized_names: set[str] = set()
    for layer in called:
        if layer.weight is not None and is_frozen(weights[layer.weight]):
            reasons[layer.weight] = "frozen"
        if layer.bias is not None and is_frozen(weights[layer.bias]):
            reasons[layer.bias] = "frozen"
        obstacles = [name for name in layer.tensor_names if name in reasons]
        if obstacles:
            for name in layer.tensor_names:
                reasons.setdefault(name, f"in one layer with {obstacles[0]}")
        elif layer.tensor_names and layer.tensor_names[0] not in initialized_names:
            layers.append(layer)
            initialized_names.update(layer.tensor_names)
    skipped = [
        SkippedPart(name, reasons.get(name, "not used by a supported layer on the first batch"))
        for name, parameter in model.named_parameters()
        if name not in initialized_names
        and (parameter.ndim > 1 or any(name == layer.weight for layer in called))
    ]
    return layers, skipped


def _reset_layer(layer: Layer, weights: dict[str, Tensor]) -> None:
    if layer.weight is not None and layer.kind == "linear":
        rows = weights[layer.weight].movedim(layer.output_axis, 0)
        rows.copy_(draw_orthogonal(rows))
    elif layer.weight is not None:
        weights[layer.weight].fill_(1)
    if layer.bias is not None:
        weights[layer.bias].zero_()


def _standardize_layer(
    runner: ModelRunner, layer: Layer, weights: dict[str, Tensor], targets: OperatingPoints
) -> bool:
    """Scale a weight and set its bias to reach `targets`, unless the output is constant."""
    moments = measure_layer(runner, layer)
    if moments is None:
        return False
    # One deviation for the whole layer keeps the rows orthonormal up to their targets.
    deviation = float(moments.variance.mean().sqrt())
    if deviation <= MIN_RELATIVE_DEVIATION * moments.root_mean_square:
        return False
    scales = targets.deviations / deviation
    weight, bias = (weights[name] for name in layer.tensor_names)
    weight *= align_vector(scales.to(weight.dtype), weight, layer.output_axis)
    bias.copy_(targets.means - scales * moments.mean)
    return True


def _scale_layer(
    runner: ModelRunner, layer: Layer, weights: dict[str, Tensor], call_count: int
) -> bool:
    """Give the output of the last call a root mean square of 1, and return whether that worked."""
    name = layer.tensor_names[0]
    # The output of a layer that feeds itself k times grows about as the k-th power of its weight.
    for _ in range(1 if call_count == 1 else _SHARED_LAYER_ROUNDS):
        moments = measure_layer(runner, layer, call_count)
        if moments is None or not moments.root_mean_square:
            return False
        weights[name] *= moments.root_mean_square ** (-1 / call_count)
    return True


def _scale_branch(
    runner: ModelRunner,
    addition: ResidualAddition,
    last_layers: frozenset[Layer],
    weights: dict[str, Tensor],
    branch_count: int,
) -> None:
    """Scale a branch so that all branches together multiply the stream's variance by about e."""
    names = [layer.weight for layer in last_layers if layer.weight is not None]
    if not names:
        return
    skip = measure_moments(
        runner, lambda sink: LayerOrderTracer(runner.model, (addition, sink)), names[0]
    )
    skip_size = 1.0 if skip is None else skip.root_mean_square or 1.0
    scale = (skip_size / math.sqrt(branch_count)) ** (1 / len(names))
    for layer in last_layers:
        for name in filter(None, (layer.weight, layer.bias)):
            weights[name] *= scale
