"""Measures single layers on data, in order to scale their weights."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, override

import torch
from torch import Tensor
from torch.nn import Module

from bendlab.engine.errors import InputError
from bendlab.pytorch.repair.layer_calls import Layer, LayerTracer
from bendlab.pytorch.repair.runner import ModelRunner, guard_pass

_MIN_SAMPLE_COUNT = 256
"""Batches are read until their first axes add up to this, or until they run out."""
MIN_RELATIVE_DEVIATION = 1e-4
"""Values whose standard deviation is below this fraction of their mean are taken as constant."""


class Moments(NamedTuple):
    """The statistics of each unit, in float64 and in CPU memory.

    Attributes:
        mean: Shape (units,).
        variance: Shape (units,).
    """

    mean: Tensor
    variance: Tensor

    @property
    def root_mean_square(self) -> float:
        """The root mean square over all units."""
        return float((self.variance + self.mean.square()).mean().sqrt())


class ProbeComplete(BaseException):
    """Ends a forward pass early. A model's own `except Exception` does not catch it."""


type ValueSink = Callable[[Tensor, int], None]
"""Receives a tensor and its unit axis."""


class _LayerProbe(LayerTracer):
    def __init__(
        self, model: Module, sink: ValueSink, layer: Layer, call_count: int, reads_input: bool
    ) -> None:
        super().__init__(model)
        self._sink = sink
        self._layer = layer
        self._remaining_call_count = call_count
        self._reads_input = reads_input

    @override
    def handle_layer(self, layer: Layer, x: Tensor, output: Tensor) -> None:
        if layer == self._layer:
            self._remaining_call_count -= 1
            if not self._remaining_call_count:
                self._sink(x if self._reads_input else output, layer.unit_axis)
                raise ProbeComplete


def measure_moments(
    runner: ModelRunner, create_probe: Callable[[ValueSink], LayerTracer], name: str
) -> Moments | None:
    """Measure the tensor that a probe finds, in eval mode.

    Args:
        runner: The model and the data.
        create_probe: Creates a mode that passes the tensor to a sink, and raises `ProbeComplete`.
        name: The name of the weight that is being calibrated, for error messages.

    Returns:
        The moments, or None if no batch reaches the tensor.

    Raises:
        InputError: If the tensor is not finite.
    """
    parts: list[tuple[int, Tensor, Tensor]] = []
    sample_count = 0

    def add_values(values: Tensor, axis: int) -> None:
        nonlocal sample_count
        if values.numel():
            rows = values.movedim(axis, -1).reshape(-1, values.shape[axis]).cpu().double()
            variance, mean = torch.var_mean(rows, dim=0, correction=0)
            parts.append((len(rows), mean, variance))
            sample_count += len(rows) if axis == -1 else len(values)

    for batch in runner.batches:
        with guard_pass(runner.model), suppress(ProbeComplete):
            run_model = runner.bind_batch(runner.model, batch)
            with create_probe(add_values):
                run_model()
        if sample_count >= _MIN_SAMPLE_COUNT:
            break
    if not parts:
        return None
    counts, means, variances = zip(*parts, strict=True)
    fractions = torch.tensor(counts, dtype=torch.float64, device="cpu") / sum(counts)
    mean = fractions @ torch.stack(means)
    variance = fractions @ (torch.stack(variances) + (torch.stack(means) - mean).square())
    if not variance.isfinite().all():
        raise InputError(
            f"Expected finite values at {name}, got NaN or infinity. Check the data, and the "
            "weights before that layer. The model is unchanged."
        )
    return Moments(mean, variance)


def measure_layer(
    runner: ModelRunner, layer: Layer, call_count: int = 1, reads_input: bool = False
) -> Moments | None:
    """Measure the output or the input of a layer.

    Args:
        runner: The model and the data.
        layer: The layer.
        call_count: The number of the call to measure, for a layer that is called repeatedly.
        reads_input: Whether to measure the input.

    Returns:
        The moments, or None if no batch reaches the layer in eval mode.
    """
    return measure_moments(
        runner,
        lambda sink: _LayerProbe(runner.model, sink, layer, call_count, reads_input),
        layer.tensor_names[0],
    )


def calibrate_running_statistics(
    runner: ModelRunner, layer: Layer, weights: dict[str, Tensor], units: Tensor | slice
) -> None:
    """Set a batch norm's running statistics from the data, so that both modes agree.

    Args:
        runner: The model and the data.
        layer: A norm. Nothing happens if it has no running statistics.
        weights: The model's weights by name.
        units: The indices of the units to set.
    """
    if layer.running_mean is None or layer.running_variance is None:
        return
    moments = measure_layer(runner, layer, reads_input=True)
    if moments is not None:
        for name, values in zip((layer.running_mean, layer.running_variance), moments, strict=True):
            weights[name][units] = values[units].to(weights[name])
