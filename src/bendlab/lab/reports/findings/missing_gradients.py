"""Checks for parameters whose gradient is absent or exactly zero."""

from collections.abc import Iterator

from bendlab.lab.model.measurements import GradientCut
from bendlab.lab.reports.findings.causes import (
    Remedy,
    explain_lost_signal,
    explain_squashed_logits,
    explain_weight_scale,
)
from bendlab.lab.reports.findings.evidence import Evidence
from bendlab.lab.reports.findings.finding import Finding, Level
from bendlab.lab.reports.findings.phrases import format_operation, format_subject

_STEP_OPERATIONS = frozenset({"sign", "sgn", "round", "floor", "ceil", "trunc", "heaviside"})
_MISSING_STATES = ("absent", "zero")
_FREEZE_ADVICE = "If that is intended, freeze those parameters with requires_grad_(False)."


def check_missing_gradients(evidence: Evidence) -> Iterator[Finding]:
    """Yield the operations that cut parameters off, and the parameters that are not in use."""
    report = evidence.report
    trainable = evidence.trainable_parameters
    missing_names = [item.name for item in trainable if item.gradient_state in _MISSING_STATES]
    if report.parameters and not trainable:
        yield Finding(
            kind="frozen_parameters",
            level="note",
            title="Every parameter is frozen",
            text="None has requires_grad set, so an optimizer would change nothing.",
        )
    if not missing_names:
        return
    cuts = [cut for cut in report.gradient_cuts if cut.parameters]
    if evidence.has_pending_zero_weight:
        yield _describe_zero_weights([cut for cut in report.gradient_cuts if cut.has_zero_weight])
        cuts = [cut for cut in cuts if not cut.has_zero_weight]
    is_total = len(missing_names) == len(trainable)
    if cuts or is_total:
        yield _describe_cuts(evidence, cuts, missing_names)
    cut_names = {name for cut in report.gradient_cuts for name in cut.parameters}
    # After a cut, a gradient of zero is a symptom of that cut.
    states = ("absent",) if report.gradient_cuts else _MISSING_STATES
    unused_names = [
        item.name
        for item in trainable
        if item.gradient_state in states and item.name not in cut_names
    ]
    if unused_names and not is_total:
        yield Finding(
            kind="unused_parameters",
            level="note",
            title=f"{format_subject(len(unused_names), 'parameter', 'has', 'have')} no effect",
            text=f"On these batches, “{unused_names[0]}” is trainable but gets no gradient.",
            advice="If it should learn, check that the forward pass uses its result.",
            location=unused_names[0],
            parameters=unused_names,
        )


def _describe_zero_weights(cuts: list[GradientCut]) -> Finding:
    operation = format_operation(cuts[0].operation, cuts[0].module)
    return Finding(
        kind="zero_initialization",
        level="note",
        title=f"{format_subject(len(cuts), 'layer', 'starts', 'start')} at zero",
        text=f"No gradient passes {operation} yet. Its own weight has a gradient, so the first "
        "optimizer step changes that.",
        location=cuts[0].module,
        parameters=list(dict.fromkeys(name for cut in cuts for name in cut.parameters)),
    )


def _describe_cuts(evidence: Evidence, cuts: list[GradientCut], missing: list[str]) -> Finding:
    """Describe the cut that affects most parameters. With no cut, all of `missing` count."""
    report = evidence.report
    cut_names = {name for cut in cuts for name in cut.parameters}
    names = [name for name in missing if name in cut_names] or missing
    cut = max(cuts, key=lambda cut: len(cut.parameters), default=None)
    level = _rate_cut(evidence, cut)
    if cut is None:
        text = "The gradient of every trainable parameter is absent or exactly zero."
    else:
        operation = format_operation(cut.operation, cut.module)
        text = f"The gradient stops at {operation}, and does not reach “{cut.parameters[0]}”."
    if report.loss == 0 and (cut is None or cut.kind == "zero"):
        level = "note"
        remedy = Remedy(cause="The loss is exactly zero, so there is nothing to learn here.")
    else:
        remedy = _explain_cut(evidence, cut)
    location = cut.module if cut and cut.module else names[0]
    silent_sites = evidence.fully_silent_sites
    if cut and cut.kind == "zero" and any(site.module == cut.module for site in silent_sites):
        location = silent_sites[0].name  # The later ones are silent because of the first.
    return Finding(
        kind="no_gradient",
        level=level,
        title=f"{format_subject(len(names), 'parameter', 'gets', 'get')} no gradient",
        text=text,
        location=location,
        sites=[site.name for site in report.sites if site.gradient_state in _MISSING_STATES],
        parameters=names,
        **remedy,
    )


def _rate_cut(evidence: Evidence, cut: GradientCut | None) -> Level:
    if cut is None or cut.kind == "detached" or cut.operation in _STEP_OPERATIONS:
        return "fault"
    if evidence.fully_silent_sites and not evidence.has_enough_data:
        return "note"
    # If the first layer still learns, the cut is in a branch that the gradient can go around.
    if evidence.weights and evidence.weights[0].gradient_state == "finite":
        return "note" if evidence.has_learned or evidence.traits.is_pretrained else "warning"
    return "fault"


def _explain_cut(evidence: Evidence, cut: GradientCut | None) -> Remedy:
    operation = cut.operation if cut else ""
    if operation == "no_grad":
        return Remedy(
            cause="That part of the forward pass runs under torch.no_grad().",
            advice=f"Move it out of the no_grad block. {_FREEZE_ADVICE}",
        )
    if operation in _STEP_OPERATIONS:
        return Remedy(
            cause=f"The derivative of {operation} is zero wherever it exists.",
            advice=f"Replace {operation} with a smooth function, or use a straight-through "
            "estimator, which passes the gradient unchanged.",
            code=f"y = x + (x.{operation}() - x).detach()" if operation != "heaviside" else "",
        )
    if cut and cut.kind == "detached":
        return Remedy(
            cause=f"The result of {operation} is outside the autograd graph.",
            advice=f"Remove the {operation}, or replace it with a differentiable operation. "
            + _FREEZE_ADVICE,
        )
    squashed_logits = explain_squashed_logits(evidence)
    if squashed_logits and operation in ("softmax", "sigmoid", ""):
        return squashed_logits
    if operation == "softmax":
        return Remedy(
            cause="The softmax gives exactly 0 and 1, so its derivative is zero.",
            advice="Scale its input down, and check that it runs over an axis longer than 1.",
        )
    remedy = explain_lost_signal(evidence)
    if remedy:
        return remedy
    for weight in evidence.weights:
        if weight.norm == 0:
            return explain_weight_scale(evidence, f"Weight “{weight.name}” is all zero.")
    if cut is None:
        return Remedy(advice="Check that the loss is computed from the model's output.")
    return Remedy(
        cause=f"The derivative of {operation} is zero for all of this data.",
        advice="Check that operation for a factor or a mask of zeros, or a range that every value "
        "is outside.",
    )
