"""Checks for NaN and infinity."""

from collections.abc import Iterator

from bendlab.lab.model.measurements import NonFiniteOrigin
from bendlab.lab.reports.findings.causes import Remedy
from bendlab.lab.reports.findings.evidence import Evidence
from bendlab.lab.reports.findings.finding import Finding
from bendlab.lab.reports.findings.phrases import format_count, format_operation

_EXPONENTIAL_ADVICE = (
    "Use a stable form: F.softplus(z) for log(1 + exp(z)), torch.sigmoid, torch.logsumexp or "
    "F.log_softmax. Otherwise clamp the exponent."
)
_ROOT_ADVICE = "Keep its argument above zero, as in (x + 1e-8).sqrt() for a sum of squares."
_DIVISION_ADVICE = "Add a small constant to the denominator."
_ADVICE_BY_OPERATION = {
    "exp": _EXPONENTIAL_ADVICE,
    "log": "Keep its argument above zero with clamp(min=1e-8), or use F.log_softmax or "
    "F.logsigmoid on the logits.",
    "sqrt": _ROOT_ADVICE,
    "rsqrt": _ROOT_ADVICE,
    "pow": "Keep its base above zero if the exponent is fractional, and small enough not to "
    "overflow.",
    "div": _DIVISION_ADVICE,
    "reciprocal": _DIVISION_ADVICE,
    "softmax": "Check that no row of its input is fully masked.",
    "acos": "Clamp its argument to just inside ±1.",
    "asin": "Clamp its argument to just inside ±1.",
}
_UNKNOWN_ORIGIN_ADVICE = (
    "Check the data and the weights for NaN. If training diverged, lower the learning rate. In "
    "float16, try bfloat16 or float32."
)


def check_non_finite(evidence: Evidence) -> Iterator[Finding]:
    """Yield a fault if a value, the loss or a gradient is NaN or infinite."""
    report = evidence.report
    broken_sites = [site for site in report.sites if site.broken]
    gradient_sites = [site for site in report.sites if site.gradient_state == "non_finite"]
    parameter_names = [
        parameter.name
        for parameter in report.parameters
        if parameter.gradient_state == "non_finite"
    ]
    origin = report.non_finite
    if broken_sites:
        unit_count = sum(len(site.broken) for site in broken_sites)
        title = f"{format_count(unit_count, 'unit')} gave NaN or infinity"
    elif report.loss_statistics and not report.loss_statistics.is_finite:
        title = "The loss is NaN or infinite"
    elif report.output and not report.output.is_finite and (origin or report.loss is None):
        title = "The output holds NaN or infinity"
    elif gradient_sites or parameter_names:
        title = "The gradient is NaN or infinite"
    else:
        return
    # The backward pass meets the last site first.
    site_names = [site.name for site in broken_sites or reversed(gradient_sites)]
    location = origin.module if origin else ""
    if origin:
        text = _describe_origin(origin)
        remedy = _explain_origin(origin)
    else:
        text = "The operation that first gave it is unknown."
        if site_names:
            text = f"The first site to have it is “{site_names[0]}”."
        remedy = Remedy(advice=_UNKNOWN_ORIGIN_ADVICE)
    if not location and site_names and not (origin and origin.stage in ("input", "loss")):
        location = site_names[0]
    yield Finding(
        kind="non_finite",
        level="fault",
        title=title,
        text=text,
        location=location,
        sites=site_names,
        parameters=parameter_names,
        **remedy,
    )


def _describe_origin(origin: NonFiniteOrigin) -> str:
    value = "NaN" if origin.value == "nan" else "infinity"
    operation = format_operation(origin.operation, origin.module)
    match origin.stage:
        case "input":
            return f"The data already holds {value}."
        case "parameter":
            return f"Parameter “{origin.module}” already holds {value}."
        case "forward":
            return f"The first operation to give {value} is {operation}, in {origin.dtype}."
        case "loss":
            return f"The first operation to give {value} is {operation}, in the loss function."
        case "backward":
            return f"In the backward pass, the derivative of {operation} is first to give {value}."


def _explain_origin(origin: NonFiniteOrigin) -> Remedy:
    if origin.stage == "input":
        return Remedy(
            cause="Missing values, or a division by zero in preprocessing, are the usual source.",
            advice="Drop those samples, or fill in the values.",
            code="inputs = inputs.nan_to_num(0.0, posinf=0.0, neginf=0.0)",
        )
    if origin.stage == "parameter":
        return Remedy(
            cause="An optimizer step diverged, or a conversion to a lower precision overflowed.",
            advice="Load the last checkpoint whose weights are finite. If training diverged, "
            "lower the learning rate and clip the gradient.",
        )
    cause = ""
    if origin.overflow_operation:
        cause = f"In the forward pass, {origin.overflow_operation} overflows in {origin.dtype}."
    operation = origin.overflow_operation or origin.operation
    if operation in _ADVICE_BY_OPERATION:
        return Remedy(cause=cause, advice=_ADVICE_BY_OPERATION[operation])
    if origin.dtype == "float16" and origin.value == "infinity":
        return Remedy(
            cause="The result overflows float16, whose largest value is 65,504.",
            advice="Use bfloat16 or float32, or make that operation's inputs and weights smaller.",
            code="model.to(torch.bfloat16)",
        )
    if origin.value == "infinity":
        return Remedy(
            cause=cause,
            advice="Check that operation's inputs and weights for very large values. If training "
            "diverged, resume from an earlier checkpoint at a lower learning rate.",
        )
    return Remedy(cause=cause, advice="Keep that operation's arguments inside its domain.")
