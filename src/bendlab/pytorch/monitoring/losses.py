"""Recovers the loss from the tensor that a loop backpropagates, which may have been scaled."""

import sys
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bendlab.pytorch.inspection.observers import TensorTable
from bendlab.pytorch.inspection.operations import Call

_SCALER_CODE = torch.amp.GradScaler.scale.__code__
_MAX_SCALER_DEPTH = 8
_MEAN_REDUCTION = 1
"""How the autograd node of a loss function stores `reduction="mean"`."""


class ScaledLoss(NamedTuple):
    """A tensor as a multiple of a loss.

    Attributes:
        loss: The loss, before a `GradScaler` or a division by the number of accumulated batches.
        scale: The scaler's factor; None without a scaler.
    """

    loss: Tensor
    scale: Tensor | None = None


class LossTracker:
    """Follows the products and quotients of a loss, as a `CallObserver`."""

    def __init__(self) -> None:
        self._losses: TensorTable[ScaledLoss] = TensorTable()

    def record_call(self, call: Call, tensors: list[Tensor], result: Any, module_name: str) -> None:
        """Record an operation, as `CallObserver` does."""
        if call.name not in ("mul", "div") or not isinstance(result, Tensor) or result.ndim:
            return
        if len(tensors) == 2 and call.name == "mul" and _is_called_by_scaler():
            self._losses[result] = ScaledLoss(self.get_loss(tensors[0]).loss, tensors[1].clone())
        elif call.name == "div" and len(tensors) == 1 and tensors[0] is call.args[0]:
            dividend_node = result.grad_fn.next_functions[0][0] if result.grad_fn else None
            if getattr(dividend_node, "_saved_reduction", None) == _MEAN_REDUCTION:
                loss = result.detach() * call.args[1] if call.in_place else tensors[0]
                self._losses[result] = ScaledLoss(loss)

    def get_loss(self, objective: Tensor) -> ScaledLoss:
        """Return the loss of which `objective` is a multiple."""
        return self._losses.get(objective) or ScaledLoss(objective)


def _is_called_by_scaler() -> bool:
    frame = sys._getframe()
    for _ in range(_MAX_SCALER_DEPTH):
        if frame.f_back is None:
            return False
        frame = frame.f_back
        if frame.f_code is _SCALER_CODE:
            return True
    return False
