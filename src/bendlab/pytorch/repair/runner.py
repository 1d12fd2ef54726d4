"""Runs a model on stored batches without changing either, and compares its outputs."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.utils._pytree import tree_map_only

from bendlab.engine.errors import InputError, format_value
from bendlab.pytorch.inspection.batch_adapter import (
    BatchAdapter,
    accepts_arguments,
    iterate_batches,
)
from bendlab.pytorch.inspection.reductions import promote_precision
from bendlab.pytorch.state_guard import guard_evaluation

type BatchCall = Callable[[Any, Any], Any]
"""`call(model, batch)` runs one batch, and returns the model's output."""

_ROUNDING_TOLERANCE = 1e-4
_TF32_TOLERANCE = 2e-3
"""CUDA convolutions round float32 operands to 10 bits by default."""
_HALF_TOLERANCE = 2e-2


def unwrap_model(model: object, is_in_place: bool) -> Module:
    """Validate a model, and remove the wrappers of `torch.compile` and of data parallelism.

    Args:
        model: The user's argument.
        is_in_place: Whether the model will be changed.

    Returns:
        The module inside the wrappers.

    Raises:
        InputError: If `model` is not a module, or a change would make its replicas differ.
    """
    if not isinstance(model, Module):
        raise InputError(f"Expected a PyTorch module, got {format_value(model)}.")
    if isinstance(model, torch.nn.parallel.DistributedDataParallel) and is_in_place:
        raise InputError(
            "Expected an unwrapped model, got DistributedDataParallel, whose replicas would "
            "differ after the repair. Repair the model before wrapping it."
        )
    if isinstance(model, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
        return unwrap_model(model.module, is_in_place)
    inner = model._modules.get("_orig_mod")
    return model if inner is None else unwrap_model(inner, is_in_place)


class ModelRunner:
    """Holds the batches, so that every pass sees the same data.

    Args:
        model: The model.
        batches: The data, in any form that `inspect` accepts.
        call: Runs one batch, for models that take their input another way.
        max_batch_count: The number of batches to read, or None for all.

    Attributes:
        model: The model.
        batches: The list of batches.

    Raises:
        InputError: If there is no batch, or `call` is not a function of two arguments.
    """

    def __init__(
        self,
        model: Module,
        batches: Any,
        call: BatchCall | None,
        max_batch_count: int | None = None,
    ) -> None:
        if call is not None and not (callable(call) and accepts_arguments(call, 2)):
            raise InputError(
                f"Expected call to be a function of (model, batch), got {format_value(call)}."
            )
        self.model = model
        iterable = iterate_batches(batches, None if call else model)
        self.batches = list(islice(iterable, max_batch_count))
        if not self.batches:
            raise InputError("Expected at least one batch, got none. Was an iterator exhausted?")
        self._call = call
        self._adapter = BatchAdapter(model, with_gradients=False)

    def bind_batch(self, model: Module, batch: Any) -> Callable[[], Any]:
        """Return a function that runs `model` on a copy of `batch`, which it may overwrite."""
        call = self._call
        with torch._C.DisableTorchFunction():
            if call is not None:
                copied_batch = tree_map_only(Tensor, Tensor.clone, batch)
                return lambda: call(model, copied_batch)
            arguments = self._adapter.build_arguments(batch)
            args, kwargs = tree_map_only(Tensor, Tensor.clone, arguments)
        return lambda: model(*args, **kwargs)

    def iterate_outputs(self, model: Module) -> Iterator[list[Tensor]]:
        """Yield the output tensors of `model` for each batch, in eval mode and in CPU memory."""
        for batch in self.batches:
            with guard_pass(model):
                tensors = list_output_tensors(self.bind_batch(model, batch)())
                outputs = [tensor.to("cpu", copy=True) for tensor in tensors]
            yield outputs

    def compute_reference(self) -> list[list[Tensor]]:
        """Return the model's output tensors for each batch.

        Raises:
            InputError: If there is no output tensor, or one holds NaN.
        """
        reference = list(self.iterate_outputs(self.model))
        if not all(reference):
            raise InputError(
                "Expected the model to return tensors, which are needed to check the repair. "
                "Pass call=lambda model, batch: ... with a function that returns them."
            )
        if any(tensor.isnan().any() for outputs in reference for tensor in outputs):
            raise InputError(
                "Expected outputs without NaN. Check the data, and then load an earlier "
                "checkpoint or start again with bl.initialize_weights(model, batches)."
            )
        return reference

    def measure_output_change(self, model: Module, reference: list[list[Tensor]]) -> float:
        """Return the largest change from `reference`, relative to its tensor's largest value."""
        change = 0.0
        for outputs, expected in zip(self.iterate_outputs(model), reference, strict=True):
            if [tensor.shape for tensor in outputs] != [tensor.shape for tensor in expected]:
                return math.inf
            change = max(change, *map(_measure_tensor_change, outputs, expected, strict=True))
        return change

    def get_rounding_tolerance(self) -> float:
        """Return the relative change of an output that rounding can explain."""
        parameters = [*self.model.parameters()]
        if any(parameter.dtype in (torch.float16, torch.bfloat16) for parameter in parameters):
            return _HALF_TOLERANCE
        if any(parameter.is_cuda for parameter in parameters):
            return _TF32_TOLERANCE
        return _ROUNDING_TOLERANCE


@contextmanager
def guard_pass(model: Module, is_training: bool = False) -> Iterator[None]:
    """Run a model without gradients and with fixed random numbers, and restore its state on exit.

    Args:
        model: The model.
        is_training: Whether to run in training mode instead of eval mode.
    """
    with guard_evaluation(model):
        torch.default_generator.manual_seed(0)
        for index in {weight.device.index for weight in model.parameters() if weight.is_cuda}:
            torch.cuda.default_generators[index].manual_seed(0)
        if is_training:
            for module in model.modules():
                module.training = True
        yield


def list_output_tensors(output: object) -> list[Tensor]:
    """Return the tensors in nested mappings, sequences, dataclasses and namespaces."""
    if isinstance(output, Tensor):
        return [output]
    if isinstance(output, Mapping):
        items = list(output.values())
    elif isinstance(output, list | tuple):
        items = list(output)
    elif dataclasses.is_dataclass(output):
        items = [getattr(output, field.name) for field in dataclasses.fields(output)]
    elif isinstance(output, SimpleNamespace | torch.distributions.Distribution):
        items = list(vars(output).values())
    else:
        return []
    return [tensor for item in items for tensor in list_output_tensors(item)]


def _measure_tensor_change(actual: Tensor, expected: Tensor) -> float:
    is_changed = actual != expected  # Equal infinities, as in masked logits, are unchanged.
    if not is_changed.any():
        return 0.0
    if not expected.is_floating_point():
        return math.inf
    difference = (promote_precision(actual) - expected)[is_changed].abs().max()
    scale = expected.nan_to_num(posinf=0, neginf=0).abs().max()
    return float((difference / scale).nan_to_num(nan=math.inf, posinf=math.inf))
