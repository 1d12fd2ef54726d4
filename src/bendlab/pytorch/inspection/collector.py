"""Maintains one record for each site across batches."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from operator import itemgetter
from typing import NamedTuple

from torch import Tensor

from bendlab.engine.errors import InputError
from bendlab.pytorch.inspection.accumulator import SiteAccumulator, SiteLayout, SiteValues
from bendlab.pytorch.inspection.activation_functions import ActivationFunction
from bendlab.pytorch.inspection.candidates import Candidate
from bendlab.pytorch.inspection.gradients import GradientCollector, SiteGradients
from bendlab.pytorch.inspection.padding import Padding
from bendlab.pytorch.inspection.provenance import EXPERTS_KEY, Provenance, SourceLayer
from bendlab.pytorch.inspection.sampling import sample_values
from bendlab.pytorch.state_guard import get_storage_id

_GATED_NAMES = {
    "silu": "swiglu",
    "clamped_silu": "clamped_swiglu",
    "relu": "reglu",
    "gelu": "geglu",
    "gelu_exact": "geglu",
    "sigmoid": "glu",
}


@dataclass(eq=False)
class SiteRecord:
    """One site, as its first call defined it, and its statistics.

    Attributes:
        name: The site's name, without a call number.
        module_name: The path of the innermost module that ran the call.
        activation_name: A name such as "relu" or "swiglu".
        function: The activation; in a gated block, that of the gate.
        accumulator: The statistics of the forward passes.
        input_provenance: The provenance of the pre-activation.
        content_provenance: That of the other factor, in a gated block.
        consumer: The layer that reads the output, if it is known.
        is_provable: Whether every batch took the same path, so that one proof holds for all.
        gradients: The statistics of the backward passes.
    """

    name: str
    module_name: str
    activation_name: str
    function: ActivationFunction
    accumulator: SiteAccumulator
    input_provenance: Provenance
    content_provenance: Provenance | None
    consumer: SourceLayer | None
    is_provable: bool = True
    gradients: SiteGradients = field(default_factory=SiteGradients)


class _BatchSize(NamedTuple):
    """The size of a batch, as measured at its first site."""

    sample_count: int
    counts_tokens: bool = False
    padding_count: int = 0


class _TokenSelection(NamedTuple):
    """The real tokens among a site's rows. `indices` is None if `mask` does not fit them."""

    mask: Tensor
    indices: Tensor | None
    token_count: int


class SiteCollector:
    """Matches the sites of each forward pass to their records, and measures them.

    Args:
        gradients: Measures the backward pass after each forward pass, if there is one.

    Attributes:
        gradients: As above.
        records: The sites, in call order.
        unanalyzed: The (name, reason) of each part that was not fully analyzed, as an ordered set.
        sample_count: The number of samples, or of tokens if `counts_tokens`.
        padding_count: The number of padding tokens that were excluded.
        counts_tokens: Whether the samples are the tokens of sequences.
        has_empty_site: Whether a site was called with an empty tensor.
        weights_changed: Whether a forward pass wrote to a weight.
        on_values: If it is set, receives the record and the tensors of each call of a site.
    """

    def __init__(self, gradients: GradientCollector | None) -> None:
        self.gradients = gradients
        self.records: list[SiteRecord] = []
        self.unanalyzed: dict[tuple[str, str], None] = {}
        self.sample_count = 0
        self.padding_count = 0
        self.counts_tokens = False
        self.has_empty_site = False
        self.weights_changed = False
        self.on_values: Callable[[SiteRecord, SiteValues], None] | None = None
        self._records_by_key: dict[tuple[object, ...], SiteRecord] = {}
        # The state of the current batch.
        self._call_counts: Counter[tuple[object, ...]] = Counter()
        self._batch_calls: list[tuple[int, SiteRecord]] = []
        self._batch_size: _BatchSize | None = None
        self._embedding_masks: dict[tuple[int, ...], Tensor] = {}
        self._token_selections: dict[tuple[object, ...], _TokenSelection] = {}
        self._relu_inputs: dict[Provenance, Tensor] = {}
        self._last_call: tuple[SiteRecord, Tensor] | None = None

    def add_unanalyzed(self, name: str, reason: str) -> None:
        """Record why the module or site `name` could not be fully analyzed."""
        self.unanalyzed[name, reason] = None

    def is_unanalyzed(self, name: str) -> bool:
        """Return whether `add_unanalyzed` was called for `name`."""
        return any(listed_name == name for listed_name, _ in self.unanalyzed)

    def add_embedding_mask(self, token_mask: Tensor) -> None:
        """Record a (sequences, tokens) mask that is False at an embedding's padding tokens."""
        # A site could belong to either of two inputs of one shape, so no real token is excluded.
        previous_mask = self._embedding_masks.get(token_mask.shape, token_mask)
        self._embedding_masks[token_mask.shape] = token_mask | previous_mask

    def save_relu_input(self, provenance: Provenance, z: Tensor, padding: Padding) -> None:
        """Keep a sample of the input `z` of a ReLU, whose candidate retains only the output."""
        if padding.token_mask is not None or self._embedding_masks:
            self._relu_inputs[provenance] = z.detach().clone()  # The real rows are not known yet.
        elif z.numel():
            self._relu_inputs[provenance] = sample_values(z.detach())

    def find_output_record(self, output: Tensor) -> SiteRecord | None:
        """Return the batch's last site, if `output` is that site's output or a view of it."""
        if self._last_call is None:
            return None
        record, site_output = self._last_call
        return record if get_storage_id(site_output) == get_storage_id(output) else None

    def measure_site(self, candidate: Candidate, consumer: SourceLayer | None) -> None:
        """Add one call of an activation to its record.

        Args:
            candidate: The call.
            consumer: The layer that reads its output, if it is known.

        Raises:
            InputError: If a padding mask applies to the site, and its polarity is unknown.
        """
        function = candidate.function
        activation_name = function.name
        if candidate.content:
            activation_name = _GATED_NAMES.get(activation_name, f"gated {activation_name}")
        name = candidate.module_name or f"{candidate.scope.name}.{activation_name}".lstrip(".")
        provenance = candidate.input.provenance
        if provenance.is_pairwise:
            reason = f"its {activation_name} applies to scores of pairs, which are not units"
            self.add_unanalyzed(name, reason)
            return
        output = candidate.output.values
        if provenance.is_single_unit:
            output = output[..., None]
        if not output.numel():
            self.has_empty_site = True
            return
        if not output.ndim:
            return

        axis = self._resolve_unit_axis(name, candidate, output.ndim)
        if provenance.source and provenance.source.key == EXPERTS_KEY:
            reason = "all experts share one call, so a unit stands for one in each expert"
            self.add_unanalyzed(name, reason)
        unit_count = output.shape[axis]
        layout = SiteLayout(
            unit_axis=axis,
            is_units_last=output.stride(axis) == 1 and unit_count > 1,
            token_indices=self._select_tokens(name, output.shape, axis, candidate.scope.padding),
            is_single_unit=provenance.is_single_unit,
        )
        if layout.token_indices is not None and not len(layout.token_indices):
            return
        record = self._match_record(name, activation_name, unit_count, candidate, consumer)
        values = layout.arrange_candidate(candidate)
        record.accumulator.add_values(function, values)
        if self.on_values:
            self.on_values(record, values)
        z = self._relu_inputs.pop(provenance, None)
        if z is not None and z.shape == candidate.input.values.shape:
            z = layout.arrange_tensor(z)
        record.accumulator.input_sample.add(values.input if z is None else z, values.input.numel())
        self._last_call = (record, output)
        if self.gradients:
            self.gradients.add_request(record.gradients, candidate, layout)

    def finish_batch(self, input_row_count: int = 0) -> None:
        """Count the batch's samples, and insert its new sites into `records` in call order.

        Args:
            input_row_count: The number of samples, if the batch reached no site.
        """
        size = self._batch_size or _BatchSize(input_row_count)
        previous_indices = {record: index for index, record in enumerate(self.records)}
        next_index = 0
        for _, record in sorted(self._batch_calls, key=itemgetter(0)):
            record.accumulator.finish_batch(self.sample_count, size.sample_count)
            if record in previous_indices:
                next_index = self.records.index(record, previous_indices[record]) + 1
            else:  # A site on a branch that no earlier batch took follows the previous call.
                self.records.insert(next_index, record)
                next_index += 1
        self.sample_count += size.sample_count
        self.padding_count += size.padding_count
        self.counts_tokens |= size.counts_tokens
        self._batch_size = None
        self._call_counts.clear()
        self._batch_calls.clear()
        self._embedding_masks.clear()
        self._token_selections.clear()
        self._relu_inputs.clear()
        self._last_call = None

    def _resolve_unit_axis(self, name: str, candidate: Candidate, ndim: int) -> int:
        if candidate.input.provenance.is_single_unit:
            return -1
        axis = candidate.output.provenance.unit_axis or candidate.input.provenance.unit_axis
        if axis is None:
            axis = 1 - ndim if ndim > 3 else -1  # Channels for images, and otherwise features.
            if ndim > 2:
                self.add_unanalyzed(
                    name, f"its unit axis is unknown; axis {ndim + axis} was assumed"
                )
        return axis

    def _select_tokens(
        self, name: str, shape: tuple[int, ...], axis: int, padding: Padding
    ) -> Tensor | None:
        """Return the indices of a site's real tokens, or None for all, and note the batch size."""
        ndim = len(shape)
        row_shape = tuple(size for index, size in enumerate(shape, -ndim) if index != axis)
        if padding.ambiguous_name and padding.find_token_indices(row_shape) is not None:
            raise InputError(
                f"Cannot tell whether True in `{padding.ambiguous_name}` marks real tokens or "
                'padding. Pass mask_polarity="real" or mask_polarity="padding".'
            )
        if axis == -1 or ndim == 3:
            options = [padding]
            if padding.token_mask is None:
                options = [Padding(mask) for mask in self._embedding_masks.values()]
            for option in options:
                selection = self._find_tokens(option, row_shape)
                if selection and selection.indices is not None:
                    token_count = selection.token_count
                    padding_count = selection.mask.numel() - token_count
                    if self._batch_size is None:
                        self._batch_size = _BatchSize(token_count, True, padding_count)
                    return selection.indices if padding_count else None

        if ndim == 3 and axis == -1:
            size = _BatchSize(math.prod(row_shape), counts_tokens=True)
        else:
            size = _BatchSize(row_shape[0] if ndim > -axis else 1)
        selection = self._find_tokens(padding, row_shape)
        if selection and row_shape != selection.mask.shape[:1]:
            if selection.token_count < selection.mask.numel():
                reason = "its shape does not fit the mask, so any padding is counted"
                self.add_unanalyzed(name, reason)
            if ndim == 2:  # The rows are tokens that were routed to experts.
                size = _BatchSize(selection.token_count, counts_tokens=True)
        if self._batch_size is None:
            self._batch_size = size
        return None

    def _find_tokens(self, padding: Padding, row_shape: tuple[int, ...]) -> _TokenSelection | None:
        """Read each mask once in a batch, since that makes the host wait for an accelerator."""
        mask = padding.token_mask
        if mask is None:
            return None
        key = (id(mask), padding.is_time_first, row_shape)
        if key not in self._token_selections:
            indices = padding.find_token_indices(row_shape)
            self._token_selections[key] = _TokenSelection(mask, indices, int(mask.sum()))
        return self._token_selections[key]

    def _match_record(
        self,
        name: str,
        activation_name: str,
        unit_count: int,
        candidate: Candidate,
        consumer: SourceLayer | None,
    ) -> SiteRecord:
        """Return the record of the same call in earlier batches, or create it."""
        function = candidate.function
        provenance = candidate.input.provenance
        content = candidate.content.provenance if candidate.content else None
        source_key = (provenance.source.name, provenance.source.key) if provenance.source else None
        signature = (name, activation_name, unit_count, source_key)
        self._call_counts[signature] += 1
        key = (*signature, self._call_counts[signature])
        record = self._records_by_key.get(key)
        if record is None:
            record = SiteRecord(
                name=name,
                module_name=candidate.module_name or candidate.scope.name,
                activation_name=activation_name,
                function=function,
                accumulator=SiteAccumulator(unit_count, function, is_gated=content is not None),
                input_provenance=provenance,
                content_provenance=content,
                consumer=consumer,
            )
            self._records_by_key[key] = record
        record.is_provable &= (
            candidate.scope.is_provable
            and provenance.key == record.input_provenance.key
            and _get_key(content) == _get_key(record.content_provenance)
            and function.flat_pieces == record.function.flat_pieces
        )
        self._batch_calls.append((candidate.call_index, record))
        return record


def _get_key(provenance: Provenance | None) -> int | None:
    return None if provenance is None else provenance.key
