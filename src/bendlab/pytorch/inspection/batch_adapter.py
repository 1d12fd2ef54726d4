"""Interprets the supported forms of batches, and passes them to a model and to its loss."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bendlab.engine.errors import InputError, format_value

_ARRAY_TYPES = (Tensor, np.ndarray)
_NUMERIC_DTYPE_KINDS = "biufc"
_DATASET_BATCH_SIZE = 32


def iterate_batches(batches: Any, model: torch.nn.Module | None = None) -> Iterable[Any]:
    """Normalize the `batches` argument of `inspect`.

    Args:
        batches: One batch, an iterable of batches, or a map-style dataset.
        model: The model, if the batches are its arguments. A tuple of arrays is one batch if the
            model requires several inputs.

    Returns:
        An iterable of batches.

    Raises:
        InputError: If `batches` has another type, or could be either one pair or two batches.
    """
    if isinstance(batches, (*_ARRAY_TYPES, Mapping)) or _is_argument_tuple(batches, model):
        return [batches]
    if _is_input_target_pair(batches):
        return [batches]
    if isinstance(batches, Iterable) and not isinstance(batches, str | bytes):
        return batches
    if isinstance(batches, torch.utils.data.Dataset):
        return torch.utils.data.DataLoader(batches, batch_size=_DATASET_BATCH_SIZE)
    raise InputError(
        "Expected batches to be a tensor, a mapping of keyword arguments, or an iterable of "
        f"those or of (inputs, targets) pairs, got {format_value(batches)}."
    )


def get_targets(batch: Any) -> Tensor | None:
    """Return the targets of an (inputs, targets) pair, if they are a tensor."""
    is_pair = isinstance(batch, tuple | list) and len(batch) == 2
    return batch[1] if is_pair and isinstance(batch[1], Tensor) else None


def accepts_arguments(function: Callable[..., Any], count: int) -> bool:
    """Return whether `function` can be called with `count` positional arguments."""
    if isinstance(function, torch.nn.Module):
        function = function.forward
    try:
        signature = inspect.signature(function)
    except ValueError:  # Built-in functions, such as `torch.sum`, have no signature.
        return count == 1
    try:
        signature.bind(*[None] * count)
    except TypeError:
        return False
    return True


class BatchAdapter:
    """Converts batches to arguments on the device and in the dtype of a model's weights.

    Args:
        model: The model that will be called.
        with_gradients: Whether a backward pass will follow each call.
    """

    def __init__(self, model: torch.nn.Module, with_gradients: bool) -> None:
        weights: list[Tensor] = [*model.parameters()] or [*model.buffers()]
        dtypes = {weight.dtype for weight in weights if weight.is_floating_point()}
        self._device = weights[0].device if weights else None
        self._dtype = dtypes.pop() if len(dtypes) == 1 else None
        self._forward = model.forward
        self._required_input_count = _count_required_inputs(model.forward)
        self._accepted_counts: dict[tuple[int, int], tuple[Callable[..., Any], bool]] = {}
        self._default_kwargs: dict[str, Any] = {}
        if with_gradients and _uses_cache(model):
            # In eval mode, a Hugging Face model's cache may overwrite what autograd has saved.
            self._default_kwargs["use_cache"] = False

    def build_arguments(self, batch: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Build the arguments of the model's call.

        Args:
            batch: An array, a mapping of keyword arguments, an (inputs, targets) pair, or a
                sequence of the model's inputs that may end in the targets.

        Returns:
            The positional and the keyword arguments.

        Raises:
            InputError: If `batch` has another form.
        """
        input_count = self._count_inputs(batch)
        if input_count > 1:
            return tuple(self._convert_value(list(batch[:input_count]))), self._default_kwargs
        is_wrapped = isinstance(batch, tuple | list) and len(batch) in (1, 2)
        inputs = batch[0] if is_wrapped else batch
        if isinstance(inputs, Mapping):
            return (), self._default_kwargs | self._convert_value(dict(inputs.items()))
        if isinstance(inputs, _ARRAY_TYPES):
            if self._required_input_count > 1:
                raise InputError(
                    "The model takes several inputs, but a batch gave it one. Pass each batch as "
                    "a tuple of its inputs, or pass call=lambda model, batch: model(...)."
                )
            return (self._convert_value(inputs),), self._default_kwargs
        if is_wrapped and isinstance(inputs, tuple | list):
            if accepts_arguments(self._forward, len(inputs)):
                return tuple(self._convert_value(inputs)), {}
            if accepts_arguments(self._forward, 1):  # The model unpacks the sequence itself.
                return (self._convert_value(inputs),), {}
        raise InputError(
            "Expected each batch to be a tensor, a mapping of keyword arguments, a tuple of the "
            "model's required inputs or an "
            f"(inputs, targets) pair, got {format_value(batch)}. For other forms, pass "
            "call=lambda model, batch: model(...)."
        )

    def compute_loss(self, loss: Callable[..., Any], output: Any, batch: Any) -> Any:
        """Call a loss function, with the batch's targets if it accepts them.

        Args:
            loss: A function of (output, targets), or of the output alone.
            output: The model's output.
            batch: The batch. If it is a sequence of several items, the last is the targets.

        Returns:
            The result of `loss`.

        Raises:
            InputError: If `loss` requires targets, and `batch` has none.
        """
        has_targets = isinstance(batch, tuple | list) and len(batch) > max(
            1, self._count_inputs(batch)
        )
        if has_targets and self._accepts_arguments(loss, 2):
            return loss(output, self._convert_value(batch[-1]))
        if not self._accepts_arguments(loss, 1):
            raise InputError(
                "The loss takes targets, but the batches hold none. Pass (inputs, targets) pairs, "
                "or a loss of the output alone."
            )
        return loss(output)

    def _accepts_arguments(self, loss: Callable[..., Any], count: int) -> bool:
        """Cache `accepts_arguments` by identity, since `loss` may be unhashable."""
        key = (id(loss), count)
        if key not in self._accepted_counts:  # The entry retains `loss`, so its ID stays unique.
            self._accepted_counts[key] = (loss, accepts_arguments(loss, count))
        return self._accepted_counts[key][1]

    def _count_inputs(self, batch: Any) -> int:
        """Return how many items of a flat sequence are inputs, or 0 if the model does not tell.

        An optional parameter is never filled, since the item may be a weight or an index.
        """
        if not isinstance(batch, tuple | list) or not batch or isinstance(batch[0], Mapping):
            return 0
        input_count = self._required_input_count
        is_nested = isinstance(batch[0], tuple | list) and len(batch) <= 2
        return input_count if len(batch) - input_count in (0, 1) and not is_nested else 0

    def _convert_value(self, value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.dtype.kind in _NUMERIC_DTYPE_KINDS:
            value = torch.from_numpy(value.copy())
        if isinstance(value, Tensor):
            dtype = self._dtype if value.is_floating_point() else None
            if not value.requires_grad:  # The model may reshape this alias, or add it to a graph.
                value = value.detach()
            # Autograd rejects an inference tensor, but accepts its copy.
            return value.to(self._device, dtype, copy=value.is_inference())
        if type(value) is dict:
            return {key: self._convert_value(item) for key, item in value.items()}
        if type(value) in (list, tuple):
            return type(value)(self._convert_value(item) for item in value)
        return value


def _count_required_inputs(forward: Callable[..., Any]) -> int:
    """Return the number of positional parameters of `forward` that have no default."""
    try:
        parameters = inspect.signature(forward).parameters.values()
    except ValueError:  # A TorchScript method may have no signature.
        return 1
    return sum(
        parameter.kind <= parameter.POSITIONAL_OR_KEYWORD and parameter.default is parameter.empty
        for parameter in parameters
    )


def _is_argument_tuple(batches: object, model: torch.nn.Module | None) -> bool:
    """Whether `batches` is one batch of several arrays, rather than several batches."""
    if not isinstance(batches, tuple | list) or not batches:
        return False
    if not isinstance(batches[0], _ARRAY_TYPES):
        return False
    if model is not None and _count_required_inputs(model.forward) > 1:
        return True
    # The batches of one input would all have one number of axes.
    is_flat = all(isinstance(item, _ARRAY_TYPES) for item in batches)
    is_long_tuple = isinstance(batches, tuple) and len(batches) > 2
    return is_flat and is_long_tuple and len({item.ndim for item in batches}) > 1


def _is_input_target_pair(batches: object) -> bool:
    """Distinguish one (inputs, targets) pair from a sequence of two batches."""
    if not isinstance(batches, tuple | list) or len(batches) != 2:
        return False
    first, second = batches
    if not isinstance(second, _ARRAY_TYPES):  # It can be a list of labels.
        return isinstance(first, _ARRAY_TYPES) and isinstance(batches, tuple)
    if not isinstance(first, _ARRAY_TYPES):
        return isinstance(first, Mapping | tuple | list)
    if first.shape[:1] != second.shape[:1]:
        return False
    if first.ndim != second.ndim or _is_floating_point(first) != _is_floating_point(second):
        return True
    if isinstance(batches, list):
        return False
    if first.shape != second.shape:
        return True
    if _are_chunks(first, second):
        return False
    raise InputError(
        "A tuple of two tensors of one shape could be (inputs, targets) or two batches. "
        "Pass [(inputs, targets)] or [first, second]."
    )


def _are_chunks(first: object, second: object) -> bool:
    """Whether both are views of one tensor's rows, as `split` and `chunk` return."""
    if not isinstance(first, Tensor) or not isinstance(second, Tensor):
        return False
    return first._base is not None and first._base is second._base and first.is_contiguous()


def _is_floating_point(array: Any) -> bool:
    return array.is_floating_point() if isinstance(array, Tensor) else array.dtype.kind == "f"


def _uses_cache(model: torch.nn.Module) -> bool:
    config = getattr(model, "config", None)
    is_enabled = getattr(config, "use_cache", None) is True
    return is_enabled and "use_cache" in inspect.signature(model.forward).parameters
