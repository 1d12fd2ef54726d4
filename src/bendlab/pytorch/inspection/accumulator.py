"""The running statistics of one site. Their size depends on the units, and not on the data.

They stay on the site's device, so measuring a call never waits for an accelerator.
"""

import math
from collections.abc import Callable
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bendlab.engine.types import Array
from bendlab.engine.units.activity import ACTIVE_SLOPE
from bendlab.pytorch.inspection.activation_functions import ActivationFunction, FlatPiece
from bendlab.pytorch.inspection.active_intervals import indicate_active
from bendlab.pytorch.inspection.candidates import Candidate
from bendlab.pytorch.inspection.reductions import (
    CPU_BLOCK_SIZE,
    RunningNorm,
    RunningReduction,
    borrow_buffer,
    get_widest_dtype,
    promote_precision,
)
from bendlab.pytorch.inspection.sampling import RunningVariation, ValueSample

_ACCELERATOR_BLOCK_SIZE = 1 << 26
_MIN_VECTORIZED_COUNT = 512
_MAX_FLOAT32_COUNT = 1 << 24
_SAMPLE_INDEX_TOLERANCE = 1e-6
"""Keeps a rounding error from moving a row into the next sample."""


class SiteLayout(NamedTuple):
    """How a site's tensors map to shape (rows, units, positions).

    Attributes:
        unit_axis: The axis that indexes units.
        is_units_last: Whether the units are adjacent in memory.
        token_indices: The rows that are not padding, or None to keep all rows.
        is_single_unit: Whether the tensors lack their unit axis, which has size 1.
    """

    unit_axis: int
    is_units_last: bool
    token_indices: Tensor | None
    is_single_unit: bool

    def arrange_tensor(self, tensor: Tensor) -> Tensor:
        """Reshape `tensor` to (rows, units, positions), without its padding."""
        if self.is_single_unit:
            tensor = tensor[..., None]
        unit_count = tensor.shape[self.unit_axis]
        if self.token_indices is None and self.unit_axis == -1:
            return tensor.reshape(-1, unit_count, 1)
        if self.token_indices is None and not self.is_units_last:
            return tensor.reshape(math.prod(tensor.shape[: self.unit_axis]), unit_count, -1)
        rows = tensor.movedim(self.unit_axis, -1).reshape(-1, unit_count, 1)
        if self.token_indices is None:
            return rows
        return rows.index_select(0, self.token_indices.to(rows.device))

    def arrange_candidate(self, candidate: Candidate) -> SiteValues:
        """Apply `arrange_tensor` to each tensor of a call."""
        saved = (candidate.input, candidate.output, candidate.gate, candidate.content)
        return SiteValues(*[self.arrange_tensor(tensor.values) for tensor in saved if tensor])


class SiteValues(NamedTuple):
    """The tensors of one call of a site, each of shape (rows, units, positions).

    Attributes:
        input: The pre-activation z.
        output: φ(z), or gate · content in a gated block.
        gate: φ(z), in a gated block.
        content: The other factor, in a gated block.
    """

    input: Tensor
    output: Tensor
    gate: Tensor | None = None
    content: Tensor | None = None

    def map_tensors(self, function: Callable[[Tensor], Tensor]) -> SiteValues:
        """Apply `function` to each tensor that is present."""
        return SiteValues(*[function(tensor) for tensor in self if tensor is not None])


class UnitStatistics(NamedTuple):
    """The statistics of each unit of a site, each of shape (units,).

    Attributes:
        nonflat_counts: The number of values outside the site's `off_pieces`.
        active_counts: The number of values with a slope of at least `ACTIVE_SLOPE`.
        maxima: The largest output.
        minima: The smallest output, or 0 if the output is never negative.
        first_on_samples: The number of the first sample with a value outside `off_pieces` or, if
            there are no such pieces, with an active value. Infinite if there is none.
    """

    nonflat_counts: Array
    active_counts: Array
    maxima: Array
    minima: Array
    first_on_samples: Array


def split_rows(tensor: Tensor) -> list[slice]:
    """Return the blocks of rows in which to measure a (rows, units, positions) tensor."""
    row_count, unit_count, position_count = tensor.shape
    block_size = CPU_BLOCK_SIZE if tensor.is_cpu else _ACCELERATOR_BLOCK_SIZE
    values_per_unit = min(block_size // unit_count, _MAX_FLOAT32_COUNT)
    block_count = math.ceil(row_count / max(1, values_per_unit // position_count))
    step = math.ceil(row_count / block_count)
    return [slice(start, start + step) for start in range(0, row_count, step)]


def backpropagate_activation(
    function: ActivationFunction, values: SiteValues, upstream: Tensor
) -> Tensor:
    """Compute upstream · φ′(z), as a new tensor.

    Args:
        function: The site's activation.
        values: The site's tensors.
        upstream: The gradient at φ(z), shape (rows, units, positions).

    Returns:
        The gradient at z, of the same shape.
    """
    if function.name == "relu" and function.flat_pieces == (FlatPiece(-math.inf, 0, 0),):
        gradient: Tensor = torch.ops.aten.threshold_backward(upstream, values.input, 0)
        return gradient
    gradient = function.backward(upstream, values.input)
    if function.flat_pieces:  # PyTorch gives `clamp` a nonzero derivative at its kink.
        gradient *= _indicate_nonflat(function, values, function.flat_pieces)
    return gradient


def compute_squared_slopes(function: ActivationFunction, values: SiteValues) -> Tensor:
    """Compute the squared derivative of each output value.

    Args:
        function: The site's activation.
        values: The site's tensors.

    Returns:
        Shape (rows, units, positions). In a gated block, the sum over both partial derivatives.
    """
    z = values.input
    upstream = z.new_ones(()).expand_as(z) if values.content is None else values.content
    slopes = backpropagate_activation(function, values, upstream)
    slopes *= slopes
    return slopes if values.gate is None else slopes.addcmul_(values.gate, values.gate)


class SiteAccumulator:
    """Accumulates the statistics of one site's forward passes.

    Args:
        unit_count: The number of units.
        function: The site's activation.
        is_gated: Whether the site is a gated block.

    Attributes:
        off_pieces: The flat pieces on which a unit passes no gradient.
        value_count: The number of values that each unit has taken.
        output_sum: The sum of all output values.
        output_norm: The norm of all output values.
        output_variation: The variation of the output across rows.
        input_sample: A sample of the pre-activations. The caller adds to it, because
            `SiteValues.input` may have been rectified.
    """

    def __init__(self, unit_count: int, function: ActivationFunction, is_gated: bool) -> None:
        is_rectifier = function.name.startswith("relu") and bool(function.flat_pieces)
        self.off_pieces = _get_off_pieces(function, is_gated)
        self.value_count = 0
        self.output_sum = RunningReduction(torch.sum)
        self.output_norm = RunningNorm()
        self.output_variation = RunningVariation()
        self.input_sample = ValueSample()
        self._unit_count = unit_count
        self._tracks_minimum = is_gated or not is_rectifier
        self._never_flat_count = 0
        self._nonflat_counts = RunningReduction(torch.sum)
        self._active_counts = RunningReduction(torch.sum)
        self._maxima = RunningReduction(torch.amax)
        self._minima = RunningReduction(torch.amin)
        self._first_on_samples = RunningReduction(torch.amin)
        # The fraction of this batch's rows up to the first at which each unit is on.
        self._first_on_fractions: list[Tensor] = []
        self._never_on_units = np.arange(unit_count)  # Maintained only on the CPU.

    def add_values(self, function: ActivationFunction, values: SiteValues) -> None:
        """Add one call of the site.

        Args:
            function: The activation in this call. Its constants can differ between calls.
            values: The call's tensors.
        """
        row_count, _, position_count = values.input.shape
        blocks = split_rows(values.input)
        for rows in blocks:
            block = values.map_tensors(itemgetter(rows)) if len(blocks) > 1 else values
            block = block.map_tensors(promote_precision)
            self._count_activity(function, block, rows.start, row_count)
            self._add_outputs(block.output)
        self.output_variation.add(values.output)
        self.value_count += row_count * position_count

    def finish_batch(self, previous_sample_count: int, sample_count: int) -> None:
        """Convert the rows at which units were first on to sample numbers.

        Args:
            previous_sample_count: The number of samples in all earlier batches.
            sample_count: The number of samples in this batch.
        """
        for fractions in self._first_on_fractions:
            numbers = fractions.mul_(max(1, sample_count)).sub_(_SAMPLE_INDEX_TOLERANCE).ceil_()
            self._first_on_samples.add(numbers.add_(previous_sample_count))
        self._first_on_fractions.clear()

    def fetch_units(self) -> UnitStatistics:
        """Return the statistics of each unit on the host."""
        zeros = np.zeros(self._unit_count)
        return UnitStatistics(
            nonflat_counts=self._nonflat_counts.fetch_array(zeros) + self._never_flat_count,
            active_counts=self._active_counts.fetch_array(zeros),
            maxima=self._maxima.fetch_array(zeros),
            minima=self._minima.fetch_array(zeros),
            first_on_samples=self._first_on_samples.fetch_array(zeros + np.inf),
        )

    def _count_activity(
        self, function: ActivationFunction, block: SiteValues, start: int, row_count: int
    ) -> None:
        is_gated = block.content is not None
        off_pieces = _get_off_pieces(function, is_gated)
        # `on_by_row` has shape (rows, units), and holds the number of positions that are on.
        if off_pieces:
            on_by_row = _sum_positions(_indicate_nonflat(function, block, off_pieces))
            on_counts = on_by_row.sum(0)
            self._nonflat_counts.add(on_counts)
            self._find_first_on_rows(on_by_row, on_counts, start, row_count)
            if function.is_active_unless_flat and not is_gated:
                self._active_counts.add(on_counts)
            else:
                self._active_counts.add(_count_active_by_row(function, block).sum(0))
        else:
            on_by_row = _count_active_by_row(function, block)
            on_counts = on_by_row.sum(0)
            self._never_flat_count += block.input.shape[0] * block.input.shape[2]
            self._active_counts.add(on_counts)
            self._find_first_on_rows(on_by_row, on_counts, start, row_count)

    def _find_first_on_rows(
        self, on_by_row: Tensor, on_counts: Tensor, start: int, row_count: int
    ) -> None:
        if on_counts.is_cpu:  # Reading the counts is free here, and nearly always saves the search.
            if not len(self._never_on_units):
                return
            is_still_off = on_counts.numpy()[self._never_on_units] == 0
            if is_still_off.all():
                return
            self._never_on_units = self._never_on_units[is_still_off]
        # Earlier rows weigh more, since a maximum is far faster than `argmax`.
        block_row_count = len(on_by_row)
        weights = torch.arange(block_row_count, 0, -1, device=on_by_row.device)
        largest_weights = on_by_row.sign_().mul_(weights[:, None].float()).amax(0)
        row_numbers = start + block_row_count + 1 - largest_weights.to(get_widest_dtype(on_by_row))
        fractions = row_numbers.div_(row_count).masked_fill_(largest_weights == 0, math.inf)
        self._first_on_fractions.append(fractions)

    def _add_outputs(self, output: Tensor) -> None:
        self.output_sum.add(output.sum())
        self.output_norm.add(output)
        self._maxima.add(_reduce_per_unit(output, torch.amax))
        if self._tracks_minimum:
            self._minima.add(_reduce_per_unit(output, torch.amin))


def _get_off_pieces(function: ActivationFunction, is_gated: bool) -> tuple[FlatPiece, ...]:
    """A gate that is flat but nonzero still passes the content's gradient, so it is not off."""
    if not is_gated:
        return function.flat_pieces
    return tuple(piece for piece in function.flat_pieces if piece.value == 0)


def _indicate_nonflat(
    function: ActivationFunction, values: SiteValues, flat_pieces: tuple[FlatPiece, ...]
) -> Tensor:
    """Return 0 in `flat_pieces` and 1 elsewhere, as floats, which sum far faster than bools."""
    z = values.input
    if function.has_output_pieces:
        z = values.output if values.gate is None else values.gate
    indicator = _indicate_outside(z, flat_pieces[0], borrow_buffer(z, 2))
    for piece in flat_pieces[1:]:
        indicator.mul_(_indicate_outside(z, piece, torch.empty_like(z)))
    return indicator


def _indicate_outside(z: Tensor, piece: FlatPiece, out: Tensor) -> Tensor:
    if piece.high == math.inf:
        return torch.le(z, piece.low, out=out)
    torch.gt(z, piece.high, out=out)
    if piece.low > -math.inf:
        out.add_(torch.le(z, piece.low, out=torch.empty_like(z)))
    return out


def _count_active_by_row(function: ActivationFunction, values: SiteValues) -> Tensor:
    indicator = indicate_active(function, values.input) if values.content is None else None
    if indicator is None:
        indicator = compute_squared_slopes(function, values).ge_(ACTIVE_SLOPE**2)
    return _sum_positions(indicator)


def _sum_positions(values: Tensor) -> Tensor:
    return values[..., 0] if values.shape[2] == 1 else values.sum(2)


def _reduce_per_unit(values: Tensor, reduce: Callable[..., Tensor]) -> Tensor:
    row_count, _, position_count = values.shape
    if position_count == 1:
        return reduce(values[..., 0], 0)
    if not values.is_cpu or position_count >= _MIN_VECTORIZED_COUNT:
        return reduce(values, (0, 2))
    # Rows go first: reducing across them is fast, and along a few positions it is slow.
    return reduce(reduce(values, 0) if row_count > 1 else values[0], 1)
