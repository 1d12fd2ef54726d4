"""Checks for gradients that vanish or explode with depth."""

import math
from collections.abc import Iterator
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from bendlab.lab.formatting.numbers import format_percent
from bendlab.lab.model.report import Site
from bendlab.lab.reports.findings.causes import (
    Remedy,
    explain_lost_signal,
    explain_squashed_logits,
    explain_weight_scale,
)
from bendlab.lab.reports.findings.evidence import Evidence
from bendlab.lab.reports.findings.finding import Finding, Level
from bendlab.lab.reports.findings.phrases import format_count, format_magnitude
from bendlab.lab.reports.findings.zero_outgoing_weights import explain_zero_outgoing_weights

_VANISHING_FAULT_RATIO = 1e-4
_VANISHING_WARNING_RATIO = 1e-3
_EXPLODING_WARNING_RATIO = 1e4
_EXPLODING_FAULT_RATIO = 1e5
"""These four bound the gradient's norm at the first layer, over that at the last."""
_WEAK_VARIATION = 1e-2
_MIN_ELEMENT_GRADIENT = 1e-10
"""A hundredth of Adam's default epsilon, below which even Adam hardly moves a weight."""
_DOMINANT_STEP_FRACTION = 0.7
"""One layer is the cause if it accounts for this fraction of the ratio's logarithm."""
_SMALL_MEAN_PASS_FRACTION = 0.2
_LOW_PASS_FRACTION = 0.05
_CRITICAL_PASS_FRACTION = 0.01


class _Point(NamedTuple):
    """The positive gradient norm of a site, or of a weight if the model has too few sites."""

    name: str
    norm: float
    is_site: bool = True


def check_vanishing_gradient(evidence: Evidence) -> Iterator[Finding]:
    """Yield a finding if the first trainable layers get far less gradient than the last."""
    sites = _get_trainable_sites(evidence)
    points = _merge_repeated_calls(sites)
    if len(points) < 2:
        points = _get_weight_points(evidence)
    ratio = _compute_ratio(points)
    if ratio < _VANISHING_WARNING_RATIO and _is_first_weight_starved(evidence):
        remedy = explain_lost_signal(evidence) or _explain_scale(evidence, points)
        level = _rate_vanishing_ratio(evidence, ratio)
        zero_weight_remedy = explain_zero_outgoing_weights(sites, _VANISHING_WARNING_RATIO)
        if zero_weight_remedy:
            level = "note"
            remedy = zero_weight_remedy
        elif level == "note":
            remedy = Remedy(advice="The first layers learn slowly with SGD. Adam compensates.")
        limit = _VANISHING_WARNING_RATIO * points[-1].norm
        affected = [point for point in points if point.norm < limit]
        yield Finding(
            kind="vanishing_gradient",
            level=level,
            title="The first layers get little gradient"
            if level == "note"
            else "The gradient vanishes",
            text=_describe_ratio(points),
            location=points[0].name,
            sites=[point.name for point in affected if point.is_site],
            parameters=[point.name for point in affected if not point.is_site],
            **remedy,
        )
    elif _are_all_gradients_tiny(evidence):
        yield _describe_tiny_gradients(evidence)
    else:
        yield from _check_repeated_calls(sites)


def check_exploding_gradient(evidence: Evidence) -> Iterator[Finding]:
    """Yield a finding if the first trainable layers get far more gradient than the last."""
    points = _get_site_points(_get_trainable_sites(evidence))
    if len(points) < 2:
        points = _get_weight_points(evidence)
    ratio = _compute_ratio(points)
    if ratio <= _EXPLODING_WARNING_RATIO or not _has_large_weight_gradient(evidence):
        return
    level: Level = "fault" if ratio > _EXPLODING_FAULT_RATIO else "warning"
    limit = _EXPLODING_WARNING_RATIO * points[-1].norm
    affected = [point for point in points if point.norm > limit]
    traits = evidence.traits
    remedy = _explain_scale(evidence, points)
    if evidence.has_learned:
        remedy = Remedy(advice="If training becomes unstable, clip the gradient.")
    elif traits.norm_count >= len(points) / 2 and not traits.residual_count:
        # A norm layer cancels the scale of the weights before it, so rescaling them is no cure.
        remedy = Remedy(
            cause="In a deep stack without residual connections, each norm layer amplifies the "
            "gradient.",
            advice="Add residual connections, or use fewer layers.",
        )
    yield Finding(
        kind="exploding_gradient",
        level="note" if evidence.has_learned else level,
        title="The first layers get a very large gradient"
        if evidence.has_learned
        else "The gradient explodes",
        text=_describe_ratio(points),
        location=points[0].name,
        sites=[point.name for point in affected if point.is_site],
        parameters=[point.name for point in affected if not point.is_site],
        **remedy,
    )


def check_pass_fractions(evidence: Evidence) -> Iterator[Finding]:
    """Yield a finding if an activation passes little of the gradient that reaches it."""
    # Where most units are silent, they are the cause, and a residual would only hide it.
    fractions = sorted(
        (site.gradient, site.name)
        for site in evidence.report.sites
        if len(site.silent) <= site.units / 2
        and site.activation != "topk"
        and site.gradient is not None
        and site.gradient < _LOW_PASS_FRACTION
    )
    if not fractions:
        return
    fraction, name = fractions[0]
    # With gradient norms, `check_vanishing_gradient` measures the harm directly.
    is_critical = fraction < _CRITICAL_PASS_FRACTION and evidence.report.gradient_source == "none"
    advice = (
        "If training has stalled, add a residual connection around the site, or a norm layer "
        "before it."
    )
    yield Finding(
        kind="weak_gradient",
        level="warning" if is_critical else "note",
        title=f"Little gradient passes {format_count(len(fractions), 'site')}",
        text=f"Site “{name}” passes {format_percent(fraction)} of the gradient that reaches it.",
        advice="" if evidence.is_trained or evidence.traits.residual_count else advice,
        location=name,
        sites=[name for _, name in fractions],
    )


def _rate_vanishing_ratio(evidence: Evidence, ratio: float) -> Level:
    if evidence.has_learned:
        return "note"
    if ratio < _VANISHING_FAULT_RATIO:
        return "fault"
    # Adam makes up for a small gradient, as long as the input still moves the output.
    output = evidence.report.output
    if output and output.rms and (output.variation or 0) > _WEAK_VARIATION * output.rms:
        return "note"
    return "warning"


def _get_trainable_sites(evidence: Evidence) -> list[Site]:
    """Return the sites with a positive gradient norm that follow a trainable parameter."""
    frozen_modules = set()
    for parameter in evidence.report.parameters:
        if not parameter.is_frozen:
            break
        frozen_modules.add(parameter.name.rpartition(".")[0])
    sites = evidence.report.sites
    return [site for site in sites if site.gradient_norm and site.after not in frozen_modules]


def _get_site_points(sites: list[Site]) -> list[_Point]:
    return [_Point(site.name, site.gradient_norm) for site in sites if site.gradient_norm]


def _merge_repeated_calls(sites: list[Site]) -> list[_Point]:
    """Return one point for each layer. A recurrent layer learns from its best call."""
    points: dict[str, _Point] = {}
    for site, point in zip(sites, _get_site_points(sites), strict=True):
        layer = site.after or site.name
        points[layer] = max(point, points.get(layer, point), key=lambda point: point.norm)
    return list(points.values())


def _get_weight_points(evidence: Evidence) -> list[_Point]:
    weights = evidence.weights
    return [_Point(item.name, item.gradient_norm, False) for item in weights if item.gradient_norm]


def _compute_ratio(points: list[_Point]) -> float:
    return points[0].norm / points[-1].norm if points else 1.0


def _is_first_weight_starved(evidence: Evidence) -> bool:
    """Return False if the first layer has a good gradient, as when early sites are in branches."""
    ratios = [weight.gradient_ratio for weight in evidence.weights if weight.gradient_ratio]
    if not ratios or not evidence.traits.residual_count:
        return True
    return ratios[0] < _VANISHING_WARNING_RATIO * max(ratios)


def _has_large_weight_gradient(evidence: Evidence) -> bool:
    """Return False if no gradient is large, as when the last site merely gets very little."""
    ratios = [weight.gradient_ratio for weight in evidence.weights if weight.gradient_ratio]
    return not ratios or max(ratios) > 1


def _are_all_gradients_tiny(evidence: Evidence) -> bool:
    element_sizes = [
        weight.gradient_norm / math.sqrt(max(1, math.prod(weight.shape)))
        for weight in evidence.weights
        if weight.gradient_norm
    ]
    is_converged = evidence.has_learned or (
        evidence.baseline_loss is None and abs(evidence.report.loss or 1) < _VANISHING_FAULT_RATIO
    )
    return bool(element_sizes) and max(element_sizes) < _MIN_ELEMENT_GRADIENT and not is_converged


def _describe_tiny_gradients(evidence: Evidence) -> Finding:
    points = _get_weight_points(evidence)
    largest = format_magnitude(max(point.norm for point in points))
    remedy = (
        explain_squashed_logits(evidence)
        or explain_lost_signal(evidence)
        or explain_weight_scale(evidence, "The weights are too small, or the output saturates.")
    )
    return Finding(
        kind="vanishing_gradient",
        level="fault",
        title="The gradient vanishes",
        text=f"No weight matrix has a gradient with a norm above {largest}.",
        location=points[0].name,
        parameters=[point.name for point in points],
        **remedy,
    )


def _check_repeated_calls(sites: list[Site]) -> Iterator[Finding]:
    """Yield a note if the gradient vanishes across the time steps of a recurrent layer."""
    if not sites or not sites[0].after:
        return
    points = _get_site_points([site for site in sites if site.after == sites[0].after])
    if _compute_ratio(points) < _VANISHING_FAULT_RATIO:
        yield Finding(
            kind="vanishing_gradient",
            level="note",
            title="The gradient vanishes across repeated calls",
            text=f"{_describe_ratio(points)} The layer learns from its later calls only.",
            advice="If early time steps matter, use an LSTM or a GRU, or orthogonal recurrent "
            "weights.",
            location=points[0].name,
            sites=[point.name for point in points],
        )


def _describe_ratio(points: list[_Point]) -> str:
    first = points[0]
    last = points[-1]
    noun = "site" if first.is_site else "weight"
    return (
        f"Its norm is {format_magnitude(first.norm)} at {noun} “{first.name}”, and "
        f"{format_magnitude(last.norm)} at {noun} “{last.name}”."
    )


def _explain_scale(evidence: Evidence, points: list[_Point]) -> Remedy:
    """Attribute the change of the gradient to one layer, or to all of them."""
    # Each step is the logarithm of the factor from one point back to the one before it.
    steps = [math.log(early.norm) - math.log(late.norm) for early, late in pairwise(points)]
    total = sum(steps)
    size = "small" if total < 0 else "large"
    index = max(range(len(steps)), key=lambda index: steps[index] / total)
    pass_fractions = [site.gradient for site in evidence.report.sites if site.gradient is not None]
    if steps[index] / total > _DOMINANT_STEP_FRACTION:
        cause = (
            f"Most of the change is between “{points[index].name}” and “{points[index + 1].name}”, "
            f"which suggests that the weights there are too {size}."
        )
    elif total < 0 and pass_fractions and fmean(pass_fractions) < _SMALL_MEAN_PASS_FRACTION:
        cause = (
            "The activations' inputs lie where their slope is small: on average, a site passes "
            f"{format_percent(fmean(pass_fractions))} of the gradient."
        )
    else:
        factor = format_magnitude(math.exp(total / len(steps)))
        cause = (
            f"The weights are too {size} for this depth: on average, each of {len(steps):,} layers "
            f"multiplies the gradient by {factor}."
        )
    return explain_weight_scale(evidence, cause)
