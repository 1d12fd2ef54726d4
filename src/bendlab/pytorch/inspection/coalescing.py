"""Joins small batches where that cannot change a result, since tracing has a cost for each pass."""

from typing import Any

import torch
from torch import Tensor, nn

from bendlab.pytorch.inspection.batch_adapter import get_targets
from bendlab.pytorch.inspection.operations import Call
from bendlab.pytorch.inspection.row_independence import is_row_wise

_MAX_VALUE_COUNT = 1 << 18
"""The maximum number of values in the widest layer's output for a joined batch."""
_MAX_REPEATED_PRODUCT_COUNT = 1 << 24
"""With gradients a batch runs twice, which costs more than tracing above this rows × weights."""


class BatchJoiner:
    """Collects the inputs of an MLP's consecutive small batches, to be traced in one pass.

    It must observe the first batch's forward pass, which is never joined.

    Args:
        model: The model, in eval mode and before any of Bendlab's hooks is installed.
        first_batch: The first batch.
        with_gradients: Whether each batch has a backward pass.

    Attributes:
        is_enabled: Whether the model's code, and the operations so far, allow joining.
        parts: A copy of the input of each collected batch.
    """

    def __init__(self, model: nn.Module, first_batch: Any, with_gradients: bool) -> None:
        rows = _get_rows(first_batch)
        self.is_enabled = rows is not None and is_row_wise(model) and _takes_one_input(model)
        self.parts: list[Tensor] = []
        self._row_count = 0
        if rows is None or not self.is_enabled:
            return
        self._first_row_count = len(rows)
        self._description = _describe_rows(rows)
        widths = [module.out_features for module in model.modules() if type(module) is nn.Linear]
        self._max_row_count = _MAX_VALUE_COUNT // max([rows[0].numel(), *widths])
        self._max_batch_size = self._max_row_count // 2
        if with_gradients:
            weight_count = sum(parameter.numel() for parameter in model.parameters())
            max_repeated_count = _MAX_REPEATED_PRODUCT_COUNT // max(1, weight_count)
            self._max_batch_size = min(self._max_batch_size, max_repeated_count)
            # A non-finite batch is identified by its parameters' gradients.
            self.is_enabled = all(parameter.requires_grad for parameter in model.parameters())

    def record_call(self, call: Call, tensors: list[Tensor], result: Any, module_name: str) -> None:
        """Require each result to be a matrix with the batch's rows, as a `CallObserver`."""
        if self.is_enabled:
            is_matrix = isinstance(result, Tensor) and result.ndim == 2
            self.is_enabled = is_matrix and len(result) == self._first_row_count

    def select_rows(self, batch: Any) -> Tensor | None:
        """Return the input of `batch` if it can be joined, and otherwise None."""
        rows = _get_rows(batch) if self.is_enabled else None
        if rows is None or _describe_rows(rows) != self._description:
            return None
        return rows if rows.shape[0] <= self._max_batch_size else None

    def has_capacity(self, rows: Tensor) -> bool:
        """Return whether `rows` can be added without calling `pop_rows` first."""
        return self._row_count + rows.shape[0] <= self._max_row_count

    def add_rows(self, rows: Tensor) -> None:
        """Collect a result of `select_rows`."""
        self.parts.append(rows.detach().clone())  # A loader may refill the same buffer.
        self._row_count += rows.shape[0]

    def pop_rows(self) -> Tensor:
        """Return the concatenation of `parts`, and clear them."""
        rows = torch.cat(self.parts)
        self.parts = []
        self._row_count = 0
        return rows


def _get_rows(batch: Any) -> Tensor | None:
    rows = batch[0] if get_targets(batch) is not None else batch
    if type(rows) is not Tensor or rows.layout != torch.strided or rows.is_nested:
        return None
    if rows.requires_grad:  # The loss may differentiate with respect to this tensor, not a copy.
        return None
    return rows if rows.ndim >= 2 and rows.numel() and rows.is_floating_point() else None


def _describe_rows(rows: Tensor) -> tuple[object, ...]:
    return rows.shape[1:], rows.dtype, rows.device


def _takes_one_input(model: nn.Module) -> bool:
    """Otherwise, the second item of a pair is an input too."""
    return type(model).forward.__code__.co_argcount == 2
