"""Accumulates the statistics of a model's inputs, output, targets and loss."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bendlab.lab.model.measurements import (
    LossKind,
    LossStatistics,
    OutputStatistics,
    TensorStatistics,
)
from bendlab.pytorch.inspection.operations import Call
from bendlab.pytorch.inspection.reductions import (
    CPU_BLOCK_SIZE,
    RunningReduction,
    compute_norms,
    keep_finite,
)
from bendlab.pytorch.inspection.sampling import (
    SAMPLE_SIZE,
    RunningVariation,
    ValueSample,
    choose_indices,
    compute_rms,
)
from bendlab.pytorch.inspection.structure import Lineage, StructureRecorder, is_measurable

_IGNORE_INDEX = -100
_LOSS_KINDS: dict[str, LossKind] = {
    "cross_entropy": "cross_entropy",
    "nll_loss": "nll",
    "binary_cross_entropy": "binary_cross_entropy",
    "binary_cross_entropy_with_logits": "binary_logits",
    "mse_loss": "regression",
    "l1_loss": "regression",
    "smooth_l1_loss": "regression",
    "huber_loss": "regression",
}
_MIN_ACCURACY_ROW_COUNT = 16
_HASH_MODULUS = 1 << 52
"""Keeps a hash exact in float64."""


def list_leaves(value: Any) -> list[Tensor]:
    """Return the measurable tensors in nested mappings, sequences and dataclasses, in order."""
    if isinstance(value, Tensor):
        return [value] if is_measurable(value) else []
    if isinstance(value, Mapping):
        value = [item for name, item in value.items() if "mask" not in str(name)]
    elif hasattr(value, "__dataclass_fields__"):
        value = [getattr(value, name, None) for name in value.__dataclass_fields__]
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in list_leaves(item)]
    return []


def find_main_output(output: Any) -> Tensor | None:
    """Return a model's `logits`, or else its first floating-point tensor, preferably no scalar."""
    logits = output.get("logits") if isinstance(output, Mapping) else None
    tensors = [leaf for leaf in list_leaves([logits, output]) if leaf.is_floating_point()]
    return min(tensors, key=lambda tensor: tensor.ndim == 0, default=None)


class DataAccumulator:
    """Accumulates the statistics of the inputs or of the targets."""

    def __init__(self) -> None:
        self._is_integer = False
        self._has_labels = False
        self._sample_count = 0
        self._ignored_count = RunningReduction(torch.sum)
        self._largest = RunningReduction(torch.amax)
        self._values = ValueSample()
        self._keys = ValueSample()
        self._variation = RunningVariation()

    def add(self, tensor: Tensor, are_targets: bool = False) -> None:
        """Add a batch, shape (samples, ...). Each element of integer targets is one label."""
        tensor = tensor.detach() if tensor.ndim else tensor.detach()[None]
        self._is_integer = not tensor.is_floating_point()
        self._has_labels = self._is_integer and are_targets
        if self._is_integer:
            tensor = tensor.long()
        else:
            self._largest.add(torch.stack(tensor.aminmax()).abs_().amax())
        if self._has_labels:
            keys = tensor
            self._ignored_count.add((tensor == _IGNORE_INDEX).sum())
        else:
            keys = _hash_rows(tensor)
            self._values.add(tensor)
            self._variation.add(tensor)
        self._keys.add(keys)
        self._sample_count += keys.numel()

    def build_statistics(self) -> TensorStatistics | None:
        """Return the statistics, or None if there were no samples."""
        keys = self._keys.fetch_values()
        values = self._values.fetch_values()
        variation = self._variation.fetch_variation()
        if self._has_labels:
            keys = keys[keys != _IGNORE_INDEX]
            values = keys
            variation = float(values.std(ddof=1)) if len(values) > 1 else None
        if not len(keys) or not len(values):
            return None
        _, counts = np.unique(keys, return_counts=True)
        largest = np.abs(values).max() if self._is_integer else self._largest.fetch_number()
        return TensorStatistics(
            is_integer=self._is_integer,
            is_finite=math.isfinite(largest),
            mean=keep_finite(values.mean()),
            rms=compute_rms(values),
            max_magnitude=keep_finite(largest),
            variation=variation,
            sample_count=self._sample_count - int(self._ignored_count.fetch_number()),
            distinct_count=len(counts),
            majority_fraction=float(counts.max() / len(keys)),
        )


def _hash_rows(tensor: Tensor) -> Tensor:
    """Hash the bits of each sample. Integer sums, unlike float ones, do not depend on order."""
    bits = tensor.reshape(len(tensor), -1).float().view(torch.int32)
    if tensor.ndim > 2 and bits.shape[1] > SAMPLE_SIZE:
        # The sum and a sample of its values tell a large image from another.
        columns = choose_indices(bits.shape[1], SAMPLE_SIZE, bits.device)
        sampled_bits = bits.gather(1, columns.expand(len(bits), -1))
        bits = torch.cat([bits.sum(1, keepdim=True, dtype=torch.int32), sampled_bits], 1)
    mixed = (bits ^ (bits >> 16)).mul_(_get_hash_weights(bits.shape[1], bits.device))
    return mixed.sum(1) % _HASH_MODULUS


@lru_cache(maxsize=8)
def _get_hash_weights(count: int, device: torch.device) -> Tensor:
    weights = np.random.default_rng(0).integers(1 << 31, size=count, dtype=np.int32) | 1
    return torch.from_numpy(weights).to(device)


class OutputAccumulator:
    """Accumulates the statistics of the model's output."""

    def __init__(self) -> None:
        self._lineage = Lineage()
        self._width = 0
        self._value_count = 0
        self._norm = 0.0
        self._values = ValueSample()
        self._variation = RunningVariation()

    def add(self, output: Tensor, lineage: Lineage) -> bool:
        """Add a batch's output, computed as `lineage` says, and return whether it is finite."""
        output = output.detach()
        if not self._value_count:
            self._lineage = lineage
            is_image = output.ndim > 3 or lineage.operation.startswith("conv")
            self._width = output.shape[1 if is_image else -1] if output.ndim > 1 else 1
        (norm,) = compute_norms([output])
        self._norm = math.hypot(self._norm, norm)
        self._value_count += output.numel()
        self._values.add(output)
        if output.ndim:
            self._variation.add(output)
        return math.isfinite(norm)

    def build_statistics(self, last_site: int | None) -> OutputStatistics | None:
        """Return the statistics, or None if there was no output. `last_site` is stored as is."""
        if not self._value_count:
            return None
        is_finite = math.isfinite(self._norm)
        magnitudes = np.abs(self._values.fetch_values())
        return OutputStatistics(
            width=self._width,
            is_finite=is_finite,
            rms=keep_finite(self._norm / math.sqrt(self._value_count)),
            max_magnitude=float(magnitudes.max(initial=0)) if is_finite else None,
            variation=self._variation.fetch_variation(),
            last_operation=self._lineage.operation,
            last_module=self._lineage.module_name,
            last_site=last_site,
        )


class LossAccumulator:
    """Observes the first of PyTorch's loss functions in each batch, and sums the losses.

    Args:
        structure: Knows how the loss function's input was computed.

    Attributes:
        targets: The statistics of the targets.
    """

    def __init__(self, structure: StructureRecorder) -> None:
        self.targets = DataAccumulator()
        self._structure = structure
        self._properties: dict[str, Any] = {}
        self._batch_count = 0
        self._total = 0.0
        self._is_mean = True
        self._accuracy_counts = RunningReduction(torch.sum)
        self._has_call = False
        self._mean_loss: Tensor | None = None

    @property
    def mean(self) -> float | None:
        """The mean loss over batches, or None if there is none or it is not finite."""
        return keep_finite(self._total / self._batch_count) if self._batch_count else None

    def record_call(self, call: Call, tensors: list[Tensor], result: Any, module_name: str) -> None:
        """Record an operation, as `CallObserver` does."""
        kind = _LOSS_KINDS.get(call.name)
        if kind is None or self._has_call or len(tensors) < 2:
            return
        scores, targets = tensors[:2]
        if not (is_measurable(scores) and is_measurable(targets)):
            return
        self._has_call = True
        self._mean_loss = result if call.kwargs.get("reduction", "mean") == "mean" else None
        is_multiclass = kind in ("cross_entropy", "nll")
        self.targets.add(targets, are_targets=True)
        if is_multiclass and scores.ndim == 2 and targets.ndim == 1:
            self._count_correct_predictions(scores.detach(), targets)
        if not self._properties:
            lineage = self._structure.get_lineage(scores)
            self._properties = {
                "kind": kind,
                "input_operation": lineage.operation,
                "input_module": lineage.module_name,
                "class_count": scores.shape[min(1, scores.ndim - 1)] if is_multiclass else None,
                "is_broadcast": not is_multiclass and _is_broadcast(scores, targets),
            }

    def add_loss(self, loss: Tensor, batch_targets: Tensor | None) -> bool:
        """Add a batch's loss, and return whether it is finite.

        Args:
            loss: The loss. Several elements are summed.
            batch_targets: Measured if none of PyTorch's loss functions received targets.
        """
        if not self._has_call and batch_targets is not None and is_measurable(batch_targets):
            self.targets.add(batch_targets, are_targets=True)
        self._is_mean &= loss is self._mean_loss
        value = loss.detach().sum().item()
        self._total += value
        self._batch_count += 1
        self._has_call = False
        self._mean_loss = None
        return math.isfinite(value)

    def build_statistics(self) -> LossStatistics | None:
        """Return the loss function's properties, or None if no loss was added."""
        if not self._batch_count:
            return None
        correct_count, label_count = self._accuracy_counts.fetch_array(np.zeros(2))
        return LossStatistics(
            is_finite=math.isfinite(self._total),
            is_mean=self._is_mean,
            accuracy=float(correct_count / label_count) if label_count else None,
            **self._properties,
        )

    def _count_correct_predictions(self, scores: Tensor, labels: Tensor) -> None:
        row_count, class_count = scores.shape
        max_row_count = max(_MIN_ACCURACY_ROW_COUNT, CPU_BLOCK_SIZE // class_count)
        if row_count > max_row_count:
            rows = choose_indices(row_count, max_row_count, scores.device)
            scores = scores[rows]
            labels = labels[rows]
        outcomes = torch.stack([scores.argmax(1) == labels, labels != _IGNORE_INDEX])
        self._accuracy_counts.add(outcomes.sum(1))


def _is_broadcast(scores: Tensor, targets: Tensor) -> bool:
    """Whether each score is compared with several targets, as for shapes (N, 1) and (N,)."""
    return math.prod(np.broadcast_shapes(scores.shape, targets.shape)) > scores.numel()
