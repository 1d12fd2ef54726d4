"""Checks the forward pass: the data, the size of the activations, and the output's variation."""

import math
from collections.abc import Iterator

from bendlab.lab.reports.findings.causes import (
    Remedy,
    explain_large_inputs,
    explain_lost_signal,
    explain_squashed_logits,
    explain_weight_scale,
)
from bendlab.lab.reports.findings.evidence import MIN_SAMPLES, Evidence
from bendlab.lab.reports.findings.finding import Finding, Level
from bendlab.lab.reports.findings.phrases import (
    format_count,
    format_magnitude,
    format_sample_count,
    format_subject,
)

_GROWTH_WARNING_FACTOR = 1e3
_GROWTH_FAULT_FACTOR = 1e4
"""These two bound a tensor's RMS, over the largest of 1 and the RMS of the inputs and targets."""
_LOSS_WARNING_FACTOR = 20
_LOSS_FAULT_FACTOR = 300
"""These two bound a classifier's loss, over that of a uniform guess."""
_OUTPUT_WARNING_FACTOR = 10
_OUTPUT_FAULT_FACTOR = 30
"""These two bound a regression's output RMS, over the larger of 1 and the targets' RMS."""
_MAX_TARGET_RMS = 100
_CONSTANT_VARIATION = 1e-4
"""A tensor is constant if its variation across samples is below this fraction of its RMS."""


def check_exploding_activations(evidence: Evidence) -> Iterator[Finding]:
    """Yield a finding if the values grow far beyond the scale of the data."""
    report = evidence.report
    data = [item for item in (report.inputs, report.targets) if item and not item.is_integer]
    scale = max([1.0, *(item.rms or 0 for item in data)])
    limit = _GROWTH_WARNING_FACTOR * scale
    # A report of version 1 has no RMS, but the mean's magnitude is a lower bound on it.
    site_sizes = [(site.name, site.rms or abs(site.mean or 0)) for site in report.sites]
    large_sites = [(name, size) for name, size in site_sizes if size > limit]
    large_layers = [
        (item.name, item.rms) for item in report.layers if item.rms and item.rms > limit
    ]
    if not large_sites and not large_layers:
        return
    first_name, first_size = (large_sites or large_layers)[0]
    peak_name, peak_size = max(large_sites or large_layers, key=lambda item: item[1])
    noun = "site" if large_sites else "layer"
    text = f"Their size is {format_magnitude(first_size)} at {noun} “{first_name}”"
    if peak_name != first_name:
        text += f", and reaches {format_magnitude(peak_size)} at “{peak_name}”"
    level: Level = "fault" if peak_size > _GROWTH_FAULT_FACTOR * scale else "warning"
    remedy = explain_weight_scale(evidence, "The usual cause is weights that are too large.")
    is_output_bounded = report.output is not None and (report.output.rms or limit) < limit
    if evidence.has_learned or (is_output_bounded and evidence.traits.is_pretrained):
        level = "note"
        remedy = Remedy(advice="Values above 65,504 overflow float16. Prefer bfloat16 or float32.")
    elif is_output_bounded and evidence.traits.norm_count:
        level = "warning"
    yield Finding(
        kind="exploding_activations",
        level=level,
        title="The activations are very large" if level == "note" else "The activations explode",
        text=f"{text}.",
        location=first_name,
        sites=[name for name, _ in large_sites],
        **remedy,
    )


def check_output_scale(evidence: Evidence) -> Iterator[Finding]:
    """Yield a finding if the output is so large that the loss is far worse than a guess."""
    report = evidence.report
    loss = report.loss_statistics
    output = report.output
    if loss is None or not loss.is_mean or report.loss is None or not (output and output.rms):
        return
    text = f"Its size is {format_magnitude(output.rms)}"
    if loss.kind == "regression" and report.targets and report.targets.rms is not None:
        scale = max(1.0, report.targets.rms)
        # The loss function may rescale the output, so the loss must show the excess too.
        factor = min(output.rms, report.loss) / scale
        limits = (_OUTPUT_WARNING_FACTOR, _OUTPUT_FAULT_FACTOR)
        text += f", and that of the targets is {format_magnitude(report.targets.rms)}."
    elif loss.kind in ("cross_entropy", "nll", "binary_logits"):
        guess_loss = math.log(max(2, loss.class_count or 2))
        factor = report.loss / guess_loss
        limits = (_LOSS_WARNING_FACTOR, _LOSS_FAULT_FACTOR)
        text += f", and the loss is {format_magnitude(factor)} times that of a uniform guess."
    else:
        return
    if factor <= limits[0]:
        return
    remedy = explain_weight_scale(evidence, "The usual cause is weights that are too large.")
    yield Finding(
        kind="large_output",
        level="fault" if factor > limits[1] else "warning",
        title="The output is far too large",
        text=text,
        location=output.last_module,
        **(explain_large_inputs(evidence) if evidence.has_large_inputs else remedy),
    )


def check_constant_output(evidence: Evidence) -> Iterator[Finding]:
    """Yield a fault if different samples give the same output."""
    report = evidence.report
    output = report.output
    if output is None or not _is_constant(output.variation, output.rms):
        return
    if evidence.has_learned or evidence.has_narrow_inputs or _has_small_last_layer(evidence):
        return
    constant_sites = [site for site in report.sites if _is_constant(site.variation, site.rms)]
    text = (
        f"Across samples it varies by {format_magnitude(output.variation or 0)}, and its size is "
        f"{format_magnitude(output.rms or 0)}."
    )
    if constant_sites:
        text += f" The first site that is nearly constant is “{constant_sites[0].name}”."
    remedy = explain_lost_signal(evidence)
    if not constant_sites:
        remedy = explain_squashed_logits(evidence) or remedy
    if remedy is None and _is_signal_lost_gradually(evidence):
        cause = "Each layer shrinks the differences between samples, until the biases hide them."
        remedy = explain_weight_scale(evidence, cause)
    yield Finding(
        kind="constant_output",
        level="fault",
        title="The output ignores the input",
        text=text,
        location=constant_sites[0].name if constant_sites else output.last_module,
        sites=[site.name for site in constant_sites],
        **remedy
        or Remedy(
            advice="Check the operations before that point for a factor or a mask of zeros, "
            "rounding, a norm or softmax over one value, or a variable that is not passed on."
        ),
    )


def _is_constant(variation: float | None, rms: float | None) -> bool:
    return variation is not None and rms is not None and variation <= _CONSTANT_VARIATION * rms


def _has_small_last_layer(evidence: Evidence) -> bool:
    """Return whether the last layer is zero by design, and its gradient is about to change it."""
    if not evidence.weights:
        return False
    last = evidence.weights[-1]
    is_pending = last.norm == 0 and last.gradient_state in ("finite", "unmeasured")
    return is_pending and (len(evidence.weights) == 1 or evidence.weights[0].norm != 0)


def _is_signal_lost_gradually(evidence: Evidence) -> bool:
    """Return whether a gradient reaches the first layer, so that no operation cuts the path."""
    if evidence.report.gradient_source != "none":
        return not evidence.report.gradient_cuts
    variations = [
        site.variation / site.rms for site in evidence.report.sites if site.variation and site.rms
    ]
    return any(0 < variation < 100 * _CONSTANT_VARIATION for variation in variations)


def check_data(evidence: Evidence) -> Iterator[Finding]:
    """Yield findings about the scale, the amount and the variety of the data."""
    report = evidence.report
    inputs = report.inputs
    targets = report.targets
    is_regression = report.loss_statistics and report.loss_statistics.kind == "regression"
    target_rms = (targets.rms or 0) if targets and is_regression else 0
    output_rms = (report.output.rms or 0) if report.output else target_rms
    if target_rms > _MAX_TARGET_RMS * max(1.0, output_rms) and not evidence.has_learned:
        yield Finding(
            kind="unscaled_data",
            level="warning",
            title="The targets are far larger than the output",
            text=f"Their size is {format_magnitude(target_rms)}, and that of the output is "
            f"{format_magnitude(output_rms)}.",
            cause="The weights need many steps to grow that far.",
            advice="Standardize the targets, and scale the predictions back.",
            code="targets = (targets - targets.mean(0)) / targets.std(0)",
        )
    elif inputs and evidence.has_large_inputs and not evidence.has_learned:
        yield Finding(
            kind="unscaled_data",
            level="note",
            title="The inputs are large",
            text=f"Their root mean square is {format_magnitude(inputs.rms or 0)}. The usual "
            "initializations assume about 1.",
            **explain_large_inputs(evidence),
        )
    if inputs and evidence.has_narrow_inputs:
        distinct = format_subject(inputs.distinct_count, "sample")
        text = (
            f"Of {inputs.sample_count:,}, {distinct} distinct, and they vary by "
            f"{format_magnitude(inputs.variation or 0)}."
        )
        title = "The data is too narrow to judge units by"
    elif inputs and report.sites and report.samples < MIN_SAMPLES:
        text = f"A healthy unit can be off on all of {format_sample_count(report)}."
        title = "There is too little data to judge units by"
    else:
        return
    yield Finding(
        kind="narrow_data",
        level="note",
        title=title,
        text=text,
        advice="Inspect more data, and more varied data: a few thousand samples, shuffled.",
    )


def check_batch_statistics(evidence: Evidence) -> Iterator[Finding]:
    """Yield a note if untrained batch norms ran as they do in training."""
    names = evidence.traits.batch_statistics
    if names:
        yield Finding(
            kind="batch_statistics",
            level="note",
            title=f"{format_count(len(names), 'batch norm')} used batch statistics",
            text=f"“{names[0]}” has never been trained, so it normalized by the statistics of each "
            "batch, as it will in training.",
            location=names[0],
        )
