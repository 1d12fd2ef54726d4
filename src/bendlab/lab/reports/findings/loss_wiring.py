"""Checks that the model's last operation suits its loss function and its targets."""

from collections.abc import Iterator

from bendlab.lab.model.measurements import LossStatistics
from bendlab.lab.model.report import Site
from bendlab.lab.reports.findings.causes import explain_squashed_logits
from bendlab.lab.reports.findings.evidence import Evidence
from bendlab.lab.reports.findings.finding import Finding
from bendlab.lab.reports.findings.phrases import format_magnitude, format_operation

_RECTIFIERS = ("relu", "relu6")
_NON_NEGATIVE_OPERATIONS = (*_RECTIFIERS, "sigmoid", "softmax", "softplus")
_UNIT_RANGE_OPERATIONS = ("sigmoid", "softmax", "tanh")
_RANGE_TOLERANCE = 1.01
_CENTERED_MEAN_FRACTION = 0.25
"""Targets whose mean is below this fraction of their RMS have much of their size below zero."""


def check_loss_wiring(evidence: Evidence) -> Iterator[Finding]:
    """Yield the first mismatch between the output and the loss function."""
    loss = evidence.report.loss_statistics
    if loss is None:
        return
    checks = (_check_broadcast, _check_logits, _check_log_probabilities, _check_target_range)
    for check in checks:
        finding = check(evidence, loss)
        if finding:
            yield finding
            return


def _get_output_site(evidence: Evidence) -> Site | None:
    output = evidence.report.output
    if output is None or output.last_site is None:
        return None
    return evidence.report.sites[output.last_site]


def _check_broadcast(evidence: Evidence, loss: LossStatistics) -> Finding | None:
    if not loss.is_broadcast or evidence.has_learned:
        return None
    return Finding(
        kind="loss_mismatch",
        level="fault",
        title="The output and the targets have different shapes",
        text="The loss function broadcast one against the other.",
        cause="Shapes such as (N, 1) and (N,) compare each output with every target, so the best "
        "prediction is the targets' mean.",
        advice="Give both the same shape.",
        code="output = output.reshape(targets.shape)",
        location=loss.input_module,
    )


def _check_logits(evidence: Evidence, loss: LossStatistics) -> Finding | None:
    operation = format_operation(loss.input_operation, loss.input_module)
    squashed_logits = explain_squashed_logits(evidence)
    if squashed_logits:
        return Finding(
            kind="loss_mismatch",
            level="warning",
            title="The loss is given probabilities instead of logits",
            text=f"Its input comes from {operation}, so the loss cannot approach zero, and a "
            "confident mistake gets little gradient.",
            location=loss.input_module,
            **squashed_logits,
        )
    takes_logits = loss.kind in ("cross_entropy", "binary_logits")
    if not takes_logits or loss.input_operation not in _RECTIFIERS:
        return None
    site = _get_output_site(evidence)
    title = "The logits pass through a ReLU"
    text = f"The loss's input comes from {operation}."
    is_fault = loss.kind == "binary_logits"
    if is_fault:
        text += " No predicted probability can be below 0.5."
    elif site and site.silent and evidence.has_enough_data:
        is_fault = True
        # Where every logit is zero, argmax breaks the tie in favor of class 0.
        index = next((index for index in site.silent if index), 0)
        title = (
            f"Class {index} is never predicted" if index else "Class 0 is predicted only in ties"
        )
        text += f" For {len(site.silent):,} of {site.units:,} classes, the logit is always zero."
    return Finding(
        kind="loss_mismatch",
        level="fault" if is_fault else "warning",
        title=title,
        text=text,
        cause="A ReLU on the logits passes no gradient to a negative logit, so it cannot recover.",
        advice="Remove the last ReLU, and give the loss the last layer's output.",
        location=site.name if site else loss.input_module,
        sites=[site.name] if site else [],
    )


def _check_log_probabilities(evidence: Evidence, loss: LossStatistics) -> Finding | None:
    if loss.kind != "nll" or loss.input_operation not in ("linear", "softmax", *_RECTIFIERS):
        return None
    operation = format_operation(loss.input_operation, loss.input_module)
    is_softmax = loss.input_operation == "softmax"
    return Finding(
        kind="loss_mismatch",
        level="warning" if is_softmax else "fault",
        title="NLLLoss is not given log-probabilities",
        text=f"Its input comes from {operation}.",
        cause="Without a logarithm, a confident mistake gets little gradient."
        if is_softmax
        else "Without a log_softmax the loss has no minimum, and the weights grow without limit.",
        advice="Give the last linear layer's output to CrossEntropyLoss.",
        code="loss = torch.nn.CrossEntropyLoss()",
        location=loss.input_module,
    )


def _check_target_range(evidence: Evidence, loss: LossStatistics) -> Finding | None:
    targets = evidence.report.targets
    if loss.kind != "regression" or targets is None or targets.mean is None:
        return None
    rms = targets.rms or 0
    largest = targets.max_magnitude or 0
    # For targets t in [0, M], the mean of t² is at most M times the mean of t.
    has_negatives = rms * rms > _RANGE_TOLERANCE * largest * targets.mean
    if has_negatives and loss.input_operation in _NON_NEGATIVE_OPERATIONS:
        text = "is never negative, but some targets are"
        is_severe = targets.mean < _CENTERED_MEAN_FRACTION * rms
    elif largest > _RANGE_TOLERANCE and loss.input_operation in _UNIT_RANGE_OPERATIONS:
        text = f"is at most 1 in size, but the targets reach {format_magnitude(largest)}"
        is_severe = rms > 2
    else:
        return None
    site = _get_output_site(evidence)
    return Finding(
        kind="loss_mismatch",
        level="fault" if is_severe else "warning",
        title="The output cannot reach the targets",
        text=f"The result of {format_operation(loss.input_operation, loss.input_module)} {text}.",
        cause="The last activation limits the range of the output.",
        advice=f"Remove the last {loss.input_operation}, or scale the targets into its range.",
        location=site.name if site else loss.input_module,
        sites=[site.name] if site else [],
    )
