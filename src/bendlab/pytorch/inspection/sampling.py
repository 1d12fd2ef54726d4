"""Statistics of bounded samples of tensors. The choice of elements uses no random generator."""

import math
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from bendlab.engine.types import Array
from bendlab.lab.model.measurements import Histogram
from bendlab.pytorch.inspection.reductions import RunningNorm, keep_finite, promote_precision

SAMPLE_SIZE = 4096
"""The maximum number of values in a `ValueSample`."""
_MAX_EXACT_VARIATION_SIZE = 1 << 14
_MIN_VARIATION_ROW_COUNT = 16
_BIN_COUNT = 32
_MIN_RELATIVE_RANGE = 1e-9
_GOLDEN_FRACTION = (math.sqrt(5) - 1) / 2


@lru_cache(maxsize=256)
def choose_indices(size: int, count: int, device: torch.device, start: int = 0) -> Tensor:
    """Choose distinct indices that are spread evenly over every axis of a flattened tensor.

    They are multiples of a step that is coprime to `size`, so no unit or position is favored.

    Args:
        size: The number of elements.
        count: The number of indices, at most `size`.
        device: The device of the result.
        start: The index in that sequence of the first index.

    Returns:
        Shape (count,). It is cached, and must not be modified.
    """
    step = round(size * _GOLDEN_FRACTION)
    while math.gcd(step, size) != 1:
        step += 1
    return (torch.arange(count, device=device) * step + start * step % size) % size


def sample_values(tensor: Tensor, count: int = SAMPLE_SIZE, start: int = 0) -> Tensor:
    """Copy up to `count` evenly spread elements of a nonempty tensor, as in `choose_indices`."""
    size = tensor.numel()
    indices = choose_indices(size, min(count, size), tensor.device, start % size)
    if tensor.is_contiguous():
        return tensor.view(-1).index_select(0, indices)
    return tensor.take(indices)


class ValueSample:
    """A uniform sample of a stream of tensors. It holds every value until there are too many."""

    def __init__(self) -> None:
        self._parts: list[Tensor] = []
        self._size = 0
        self._rate = 1.0
        self._remainder = 0.0
        self._start = 0

    def add(self, tensor: Tensor, population: int | None = None) -> None:
        """Add a sample of `tensor`.

        Args:
            tensor: The values.
            population: If `tensor` is the result of `sample_values`, the size of its argument.
        """
        population = population or tensor.numel()
        while self._size + int(self._remainder + population * self._rate) > SAMPLE_SIZE:
            self._halve_rate()
        quota = self._remainder + population * self._rate
        count = int(quota)
        self._remainder = quota - count
        if count:
            self._parts.append(sample_values(tensor, count, self._start))
            self._size += count
            self._start += count

    def fetch_values(self) -> Array:
        """Return the sample on the host, as float64."""
        return torch.cat(self._parts).cpu().double().numpy() if self._parts else np.zeros(0)

    def _halve_rate(self) -> None:
        self._rate /= 2
        self._size //= 2
        self._parts = [sample_values(torch.cat(self._parts), self._size)] if self._size else []


class RunningVariation:
    """The standard deviation across the first axis, as a root mean square over the other axes."""

    def __init__(self) -> None:
        self._deviations = RunningNorm()
        self._degrees_of_freedom = 0
        self._previous_row: Tensor | None = None

    def add(self, tensor: Tensor) -> None:
        """Add a batch of shape (samples, ...). A lone sample is paired with the previous one."""
        row_count = len(tensor)
        column_count = tensor.numel() // row_count
        if tensor.numel() <= _MAX_EXACT_VARIATION_SIZE:
            rows = tensor.reshape(row_count, column_count)
        else:
            rows = tensor.take(_choose_submatrix(row_count, column_count, tensor.device))
        rows = promote_precision(rows)
        if row_count == 1:
            previous_row = self._previous_row
            self._previous_row = rows.clone()
            if previous_row is None or previous_row.shape != rows.shape:
                return
            rows = torch.cat([previous_row, rows])
        # Subtracting a row first makes the deviations of identical rows exactly zero.
        deviations = rows - rows[0]
        self._deviations.add(deviations.sub_(deviations.mean(0)))
        self._degrees_of_freedom += rows.numel() - rows.shape[1]

    def fetch_variation(self) -> float | None:
        """Return the standard deviation, or None if it is unknown or not finite."""
        if not self._degrees_of_freedom:
            return None
        return keep_finite(self._deviations.fetch_norm() / math.sqrt(self._degrees_of_freedom))


@lru_cache(maxsize=64)
def _choose_submatrix(row_count: int, column_count: int, device: torch.device) -> Tensor:
    """Return the flat indices of at most `SAMPLE_SIZE` elements, shape (rows, columns)."""
    chosen_count = min(row_count, max(_MIN_VARIATION_ROW_COUNT, SAMPLE_SIZE // column_count))
    rows = choose_indices(row_count, chosen_count, device)
    columns = choose_indices(column_count, min(column_count, SAMPLE_SIZE // chosen_count), device)
    return rows[:, None] * column_count + columns.sort().values


def compute_rms(values: Array) -> float | None:
    """Return the root mean square of `values`, or None if it is empty or not finite."""
    scale = np.abs(values).max() if len(values) else math.nan
    if scale == 0 or not math.isfinite(scale):
        return keep_finite(scale)
    return float(scale * np.sqrt(np.square(values / scale).mean()))


def build_histogram(values: Array, is_logarithmic: bool = False) -> Histogram | None:
    """Count a sample in equal bins that span its finite values.

    Args:
        values: Shape (values,).
        is_logarithmic: Whether to count log₁₀ of the nonzero magnitudes.

    Returns:
        The histogram, or None if `values` is empty.
    """
    if not len(values):
        return None
    finite_values = values[np.isfinite(values)]
    binned = (
        np.log10(np.abs(finite_values[finite_values != 0])) if is_logarithmic else finite_values
    )
    edges: list[float] = []
    counts: list[int] = []
    if len(binned):
        low = binned.min()
        high = binned.max()
        magnitude = max(abs(low), abs(high))
        if high - low <= _MIN_RELATIVE_RANGE * magnitude:
            margin = 0.5 if is_logarithmic or not magnitude else magnitude / 2
            low -= margin
            high += margin
        # Edges are rounded outward to a hundredth of a bin, which keeps the stored text short.
        decimals = 2 - math.floor(math.log10(high / _BIN_COUNT - low / _BIN_COUNT))
        tolerance = 10.0**-decimals
        exact_edges = np.linspace(low - tolerance, high + tolerance, _BIN_COUNT + 1)
        edges = [round(edge, decimals) for edge in exact_edges.tolist()]
        counts = np.histogram(binned, edges)[0].tolist()
    return Histogram(
        edges=edges,
        counts=counts,
        zero_count=len(finite_values) - len(binned),
        non_finite_count=len(values) - len(finite_values),
    )
