"""Runs a PyTorch model on data, and reports on every activation that it calls.

`ActivationTracer` intercepts the operations of a forward pass, and records each tensor's
`Provenance`. `ActivationDetector` groups element-wise operations into candidates. `SiteCollector`
adds each confirmed candidate to its `SiteAccumulator`, and `build_report` evaluates the result.
`PassRecorder` holds these and the statistics of the gradients, the output and the loss, and
`BatchRunner` runs the model for it.
"""

from collections.abc import Callable
from typing import Any

import torch

from bendlab.api.report import Report
from bendlab.engine.errors import InputError, format_value, require_function
from bendlab.lab.model.measurements import GradientSource
from bendlab.pytorch.inspection.batch_adapter import (
    BatchAdapter,
    accepts_arguments,
    iterate_batches,
)
from bendlab.pytorch.inspection.execution import prepare_execution
from bendlab.pytorch.inspection.padding import MaskPolarity
from bendlab.pytorch.inspection.pass_recorder import PassRecorder
from bendlab.pytorch.inspection.report_builder import build_report
from bendlab.pytorch.inspection.runner import BatchRunner
from bendlab.pytorch.state_guard import guard_model

__all__ = ["inspect", "validate_model_arguments"]


def inspect(
    model: torch.nn.Module,
    batches: Any,
    *,
    loss: Callable[..., Any] | None = None,
    call: Callable[[Any, Any], Any] | None = None,
    mask_polarity: MaskPolarity | None = None,
    gradients: bool = False,
    label: str = "",
) -> Report:
    """Measure a model's values and gradients in eval mode. The model and the data are unchanged.

    A batch norm that has never been trained uses each batch's statistics, as it will in training.

    Args:
        model: Any module, on any device and in any precision.
        batches: A tensor, a mapping of keyword arguments, or an iterable of those or of
            (inputs, targets) pairs, such as a DataLoader.
        loss: `loss(output, targets)`, or `loss(output)`. Adds its value, and its gradient at each
            site and parameter, at the cost of a backward pass.
        call: `call(model, batch)` runs one batch, for models that take their input another way.
        mask_polarity: Whether True in a `mask`, `pad_mask` or `padding_mask` marks "real" tokens
            or "padding". Required only if a batch does not show it.
        gradients: Whether to measure gradients even without `loss`, by backpropagating a seeded
            random direction of norm 1 from the output.
        label: A name for the report, such as a checkpoint's.

    Returns:
        The statistics of each site and parameter, and the findings.

    Raises:
        InputError: If an argument is invalid, the model is sharded, or a mask is ambiguous.
    """
    validate_model_arguments(model, mask_polarity)
    _validate_functions(loss, call)
    if not isinstance(gradients, bool):
        raise InputError(f"Expected gradients to be True or False, got {format_value(gradients)}.")
    if not isinstance(label, str):
        raise InputError(f"Expected label to be a string, got {format_value(label)}.")
    if isinstance(model, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        model = model.module
    gradient_source: GradientSource = "random" if gradients else "none"
    if loss is not None:
        gradient_source = "loss"
    with_gradients = gradient_source != "none"
    adapter = BatchAdapter(model, with_gradients)
    with guard_model(model, batches) as before_model_write:
        recorder = PassRecorder(model, gradient_source)
        runner = BatchRunner(recorder, adapter, before_model_write, loss, call, mask_polarity)
        with prepare_execution(model, with_gradients):
            runner.run_batches(iterate_batches(batches, None if call else model))
        return build_report(recorder, label)


def validate_model_arguments(model: object, mask_polarity: object) -> None:
    """Raise `InputError` unless `model` is a module and `mask_polarity` is valid."""
    if mask_polarity not in (None, "real", "padding"):
        raise InputError(
            f'Expected mask_polarity to be "real" or "padding", got {format_value(mask_polarity)}.'
        )
    if not isinstance(model, torch.nn.Module):
        raise InputError(f"Expected a PyTorch module, got {format_value(model)}.")


def _validate_functions(loss: object, call: object) -> None:
    require_function(loss, "loss")
    if isinstance(loss, type):
        raise InputError(f"Expected a loss, got its class. Pass loss={loss.__name__}().")
    if call is not None and not (callable(call) and accepts_arguments(call, 2)):
        raise InputError(
            f"Expected call to be a function of (model, batch), got {format_value(call)}."
        )
