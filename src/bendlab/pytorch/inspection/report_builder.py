"""Builds a report from the collected statistics, and proves which silent units are dead."""

import math
from collections import Counter

import numpy as np
import torch
from torch import Tensor

from bendlab.api.report import Report
from bendlab.engine.numerics import ignore_float_errors
from bendlab.engine.types import Array, Mask
from bendlab.lab.model.report import Site, UnanalyzedModule
from bendlab.pytorch.inspection.activation_functions import is_within_flat_piece
from bendlab.pytorch.inspection.bounds import bound_activation, to_array
from bendlab.pytorch.inspection.collector import SiteRecord
from bendlab.pytorch.inspection.pass_recorder import PassRecorder
from bendlab.pytorch.inspection.provenance import SourceLayer
from bendlab.pytorch.inspection.reductions import keep_finite, promote_precision
from bendlab.pytorch.inspection.sampling import build_histogram, compute_rms

_FAINT_FRACTION = 1e-3
"""A unit is faint if its contribution is at most this fraction of the reference contribution."""
_REFERENCE_QUANTILE = 0.9
_VANISHED_NORM = 1e-6
_CHECKPOINTS_PER_DOUBLING = 4
_FILTER_BLOCK_SIZE = 64


@torch.no_grad()
@ignore_float_errors
def build_report(recorder: PassRecorder, label: str = "") -> Report:
    """Build the report of an inspection.

    Args:
        recorder: The statistics of all batches.
        label: The user's name for the report.

    Returns:
        The report. Sites that share a name are numbered, as in "act#1" and "act#2".
    """
    collector = recorder.collector
    model_name = type(getattr(recorder.model, "_orig_mod", recorder.model)).__name__
    checkpoints = _choose_sample_checkpoints(collector.sample_count)
    name_counts = Counter(record.name for record in collector.records)
    call_numbers = Counter[str]()
    sites: list[Site] = []
    last_site = None
    for record in collector.records:
        call_numbers[record.name] += 1
        name = record.name
        if name_counts[name] > 1:
            name = f"{name}#{call_numbers[name]}"
        if record.accumulator.value_count:
            is_provable = record.is_provable and not collector.weights_changed
            if record is recorder.output_record:
                last_site = len(sites)
            sites.append(_build_site(record, name, checkpoints, is_provable))
    return Report(
        model=model_name,
        samples=collector.sample_count,
        sample_name="tokens" if collector.counts_tokens else "samples",
        padding=collector.padding_count,
        seen=checkpoints,
        sites=sites,
        unseen=[
            UnanalyzedModule(name or model_name, reason) for name, reason in collector.unanalyzed
        ],
        label=label,
        batch_count=recorder.batch_count,
        gradient_source=recorder.gradient_source,
        loss=recorder.loss.mean,
        loss_statistics=recorder.loss.build_statistics(),
        parameters=recorder.build_parameters(),
        layers=recorder.structure.build_layers(),
        inputs=recorder.inputs.build_statistics(),
        targets=recorder.loss.targets.build_statistics(),
        output=recorder.output.build_statistics(last_site),
        non_finite=recorder.non_finite,
        gradient_cuts=recorder.gradient_cuts,
        traits=recorder.structure.build_traits(recorder.batch_statistics),
    )


def _choose_sample_checkpoints(sample_count: int) -> list[int]:
    """Return log-spaced sample counts from 1 to `sample_count`."""
    step_count = _CHECKPOINTS_PER_DOUBLING * sample_count.bit_length()
    counts = (round(2 ** (step / _CHECKPOINTS_PER_DOUBLING)) for step in range(step_count))
    checkpoints = {count for count in counts if count < sample_count}
    return [*sorted(checkpoints), sample_count] if sample_count else []


def _build_site(record: SiteRecord, name: str, checkpoints: list[int], is_provable: bool) -> Site:
    statistics = record.accumulator
    units = statistics.fetch_units()
    maxima = units.maxima
    minima = units.minima
    unit_count = len(maxima)

    # Each mask has shape (units,).
    is_broken = ~(np.isfinite(maxima) & np.isfinite(minima))
    is_inactive = (units.active_counts == 0) & ~is_broken
    is_silent = (units.nonflat_counts == 0) & ~is_broken
    is_dead = np.zeros(unit_count, dtype=bool)
    if is_provable:
        is_zero = is_inactive & (maxima == 0) & (minima == 0)
        is_dead = _prove_dead_units(record, is_silent, is_zero)
    is_silent |= is_dead
    is_faint = _find_faint_units(record, maxima - minima) & ~(is_inactive | is_broken)

    total_value_count = statistics.value_count * unit_count
    saturated_counts = np.where(is_silent, 0, units.nonflat_counts) - units.active_counts
    gradients = record.gradients
    gradient_ratio = None
    output_gradient_sum = gradients.output_sum.fetch_number()
    if output_gradient_sum:
        gradient_ratio = keep_finite(gradients.passed_sum.fetch_number() / output_gradient_sum)
    pre_activations = statistics.input_sample.fetch_values()
    first_on_samples = np.sort(units.first_on_samples[~is_broken])
    on_counts = np.searchsorted(first_on_samples, checkpoints, side="right")
    source = record.input_provenance.source
    return Site(
        name=name,
        activation=record.activation_name,
        after=source.name if source else "",
        gated=record.content_provenance is not None,
        has_flat=bool(statistics.off_pieces),
        units=unit_count,
        values=statistics.value_count,
        active=float(units.active_counts.sum() / total_value_count),
        saturation=max(0.0, float(saturated_counts.sum() / total_value_count)),
        mean=keep_finite(statistics.output_sum.fetch_number() / total_value_count),
        largest=keep_finite(maxima.max()),
        gradient=gradient_ratio,
        silent=_list_indices(is_silent),
        dead=_list_indices(is_dead),
        saturated=_list_indices(is_inactive & ~is_silent),
        faint=_list_indices(is_faint),
        vanished=_list_indices(_find_vanished_units(record, unit_count)),
        broken=_list_indices(is_broken),
        activity=(units.active_counts / statistics.value_count).tolist(),
        asleep=(len(first_on_samples) - on_counts).tolist(),
        module=record.module_name,
        rms=keep_finite(statistics.output_norm.fetch_norm() / math.sqrt(total_value_count)),
        max_magnitude=keep_finite(np.abs([maxima, minima]).max()),
        variation=statistics.output_variation.fetch_variation(),
        input_rms=compute_rms(pre_activations),
        gradient_state=gradients.norm.state,
        gradient_norm=gradients.norm.value,
        input_histogram=build_histogram(pre_activations),
        gradient_histogram=build_histogram(gradients.sample.fetch_values(), is_logarithmic=True),
    )


def _prove_dead_units(record: SiteRecord, is_silent: Mask, is_zero: Mask) -> Mask:
    """Return the units in `is_silent` or `is_zero` whose gradient is zero for every input."""
    is_dead = np.zeros_like(is_silent)
    if is_silent.any():
        z = record.input_provenance.compute_bounds()
        is_dead |= is_silent & is_within_flat_piece(record.accumulator.off_pieces, z.low, z.high)
    if record.content_provenance and is_zero.any():
        # Where the gate and the content are both exactly zero, so are both partial derivatives.
        gate = bound_activation(record.function, record.input_provenance.compute_bounds())
        content = record.content_provenance.compute_bounds()
        is_dead |= is_zero & gate.interval.is_zero & content.interval.is_zero
    return is_dead


def _find_faint_units(record: SiteRecord, output_ranges: Array) -> Mask:
    """A unit's contribution is its output range times the norm of the weights that read it."""
    is_judged_by_flatness = record.accumulator.off_pieces and record.content_provenance is None
    if is_judged_by_flatness or record.accumulator.value_count < 2:
        return np.zeros(len(output_ranges), dtype=bool)
    contributions = output_ranges
    filters = _get_filters(record.consumer)
    if filters is not None and filters.shape[1] == len(output_ranges):
        squared_norms = np.zeros(len(output_ranges))
        for start in range(0, len(filters), _FILTER_BLOCK_SIZE):
            block = filters[start : start + _FILTER_BLOCK_SIZE].detach()
            squared_norms += to_array(promote_precision(block).square().sum(dim=(0, 2)))
        contributions = output_ranges * np.sqrt(squared_norms)
    finite = contributions[np.isfinite(contributions)]
    reference = np.quantile(finite, _REFERENCE_QUANTILE) if len(finite) else 0.0
    return contributions <= _FAINT_FRACTION * reference


def _find_vanished_units(record: SiteRecord, unit_count: int) -> Mask:
    """Return the units with an incoming filter whose norm is below `_VANISHED_NORM`."""
    is_vanished = np.zeros(unit_count, dtype=bool)
    for provenance in (record.input_provenance, record.content_provenance):
        filters = _get_filters(provenance.source if provenance else None)
        if filters is None or len(filters) != unit_count or not filters.numel():
            continue
        # The first weight rules out nearly every filter, without reading the others.
        units = _list_indices(np.abs(to_array(filters[:, 0, 0])) < _VANISHED_NORM)
        if units:
            norms = np.sqrt(np.square(to_array(filters[units])).sum(axis=(1, 2)))
            is_vanished[units] |= norms < _VANISHED_NORM
    return is_vanished


def _get_filters(layer: SourceLayer | None) -> Tensor | None:
    return layer.get_filters() if layer and layer.get_filters else None


def _list_indices(mask: Mask) -> list[int]:
    return [int(index) for index in np.flatnonzero(mask)]
