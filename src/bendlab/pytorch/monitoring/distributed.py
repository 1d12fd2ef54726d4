"""Reduces the measurements of one step across the ranks of a DDP run."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import msgspec
import numpy as np
import torch
import torch.distributed as dist
from msgspec.structs import replace

from bendlab.lab.model.measurements import GradientState
from bendlab.lab.model.report import ReportData, Site
from bendlab.pytorch.monitoring.measurement import Measurement

_STATES_BY_PRIORITY: tuple[GradientState, ...] = (
    "non_finite",
    "finite",
    "zero",
    "absent",
    "unmeasured",
)


class StepResult(msgspec.Struct, frozen=True):
    """The outcome of an observed step.

    Attributes:
        measurement: None if no training pass was measured.
        error: The description of the error that ended the observation; may be empty.
        has_overflow: Whether a `GradScaler` skipped the update.
    """

    measurement: Measurement | None
    error: str = ""
    has_overflow: bool = False


def is_main_process() -> bool:
    """Return whether this process is rank 0, or is not part of a distributed run."""
    return not (dist.is_available() and dist.is_initialized()) or dist.get_rank() == 0


def reduce_results(result: StepResult, group: Any, device: torch.device) -> StepResult:
    """Combine the results of all ranks. Every rank must call this, and gets the same result.

    Args:
        result: This rank's result.
        group: The process group.
        device: The device of the model, on which the group can communicate.
    """
    payloads = _gather_bytes(msgspec.msgpack.encode(result), group, device)
    results = [msgspec.msgpack.decode(payload, type=StepResult) for payload in payloads]
    error = next((item.error for item in results if item.error), "")
    has_overflow = any(item.has_overflow for item in results)
    measurements = [item.measurement for item in results if item.measurement]
    if error or has_overflow or not measurements:
        return StepResult(None, error, has_overflow)
    magnitudes: dict[str, Any] = {}
    for measurement in measurements:
        for name, sums in measurement.magnitudes.items():
            magnitudes[name] = np.add(magnitudes.get(name, 0.0), sums).tolist()
    report = _merge_reports([measurement.report for measurement in measurements])
    return StepResult(Measurement(report, magnitudes))


def _gather_bytes(payload: bytes, group: Any, device: torch.device) -> list[bytes]:
    rank_count = dist.get_world_size(group)
    sizes = [torch.zeros(1, dtype=torch.int64, device=device) for _ in range(rank_count)]
    dist.all_gather(sizes, torch.tensor([len(payload)], device=device), group)
    lengths = [int(size) for size in sizes]
    padded = torch.frombuffer(bytearray(payload.ljust(max(lengths))), dtype=torch.uint8).to(device)
    buffers = [torch.empty_like(padded) for _ in range(rank_count)]
    dist.all_gather(buffers, padded, group)
    return [
        buffer[:length].cpu().numpy().tobytes()
        for buffer, length in zip(buffers, lengths, strict=True)
    ]


def _merge_reports(reports: list[ReportData]) -> ReportData:
    """DDP has already reduced the parameters' gradients. The first rank's samples are kept."""
    sites_by_name: dict[str, list[Site]] = {}
    for report in reports:
        for site in report.sites:
            sites_by_name.setdefault(site.name, []).append(site)
    losses = [report.loss_statistics for report in reports if report.loss_statistics]
    loss_statistics = None
    if losses:
        loss_statistics = replace(
            losses[0],
            is_finite=all(loss.is_finite for loss in losses),
            accuracy=_compute_mean([loss.accuracy for loss in losses]),
        )
    sample_count = sum(report.samples for report in reports)
    return replace(
        reports[0],
        samples=sample_count,
        seen=[sample_count],
        padding=sum(report.padding for report in reports),
        batch_count=sum(report.batch_count for report in reports),
        sites=[_merge_sites(sites) for sites in sites_by_name.values()],
        loss=_compute_mean([report.loss for report in reports]),
        loss_statistics=loss_statistics,
        non_finite=_find_non_finite_origin(reports),
    )


def _find_non_finite_origin(reports: list[ReportData]) -> Any:
    return next((report.non_finite for report in reports if report.non_finite), None)


def _merge_sites(sites: list[Site]) -> Site:
    weights = [site.values for site in sites]

    def collect_values(name: str) -> list[Any]:
        return [getattr(site, name) for site in sites]

    silent = _intersect_units(collect_values("silent"))
    inactive = _intersect_units([site.silent + site.saturated for site in sites])
    states = collect_values("gradient_state")
    norms = [site.gradient_norm for site in sites if site.gradient_norm is not None]
    activity = np.average(collect_values("activity"), axis=0, weights=weights)
    return replace(
        sites[0],
        values=sum(weights),
        silent=silent,
        dead=_intersect_units(collect_values("dead")),
        saturated=sorted(set(inactive) - set(silent)),
        faint=_intersect_units(collect_values("faint")),
        broken=sorted(set().union(*collect_values("broken"))),
        activity=activity.clip(0, 1).tolist(),
        asleep=[len(silent)],
        active=min(1.0, fmean(collect_values("active"), weights)),
        saturation=min(1.0, fmean(collect_values("saturation"), weights)),
        mean=_compute_mean(collect_values("mean"), weights),
        gradient=_compute_mean(collect_values("gradient"), weights),
        largest=_compute_maximum(collect_values("largest")),
        max_magnitude=_compute_maximum(collect_values("max_magnitude")),
        rms=_compute_rms(collect_values("rms"), weights),
        input_rms=_compute_rms(collect_values("input_rms"), weights),
        variation=_compute_rms(collect_values("variation"), weights),
        gradient_state=min(states, key=_STATES_BY_PRIORITY.index),
        gradient_norm=None if "non_finite" in states else _compute_rms(norms, [1] * len(norms)),
    )


def _intersect_units(unit_lists: list[list[int]]) -> list[int]:
    return sorted(set(unit_lists[0]).intersection(*unit_lists[1:]))


def _compute_mean(values: list[Any], weights: Sequence[int] | None = None) -> float | None:
    return None if None in values else fmean(values, weights)


def _compute_maximum(values: list[Any]) -> float | None:
    return None if None in values else float(max(values))


def _compute_rms(values: list[Any], weights: Sequence[int]) -> float | None:
    if not values or None in values:
        return None
    total = sum(weights)
    pairs = zip(values, weights, strict=True)
    return math.hypot(*(value * math.sqrt(weight / total) for value, weight in pairs))
