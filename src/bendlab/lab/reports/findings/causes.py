"""Chooses the cause of a fault, and the remedy that follows from it."""

from statistics import fmean
from typing import TypedDict

from bendlab.lab.reports.findings.evidence import Evidence
from bendlab.lab.reports.findings.phrases import format_list

INITIALIZE_CODE = "bl.initialize_weights(model, batches)"
REINITIALIZE_CODE = "bl.reinitialize_units(model, batches, optimizer=optimizer)"
PRUNE_CODE = "smaller = bl.prune_units(model, batches)"
STANDARDIZE_CODE = "inputs = (inputs - inputs.mean(0)) / inputs.std(0).clamp(min=1e-6)"

_MIN_SIGMOID_DEPTH = 3
_DEEP_SIGMOID_COUNT = 6
"""From this many sigmoids in sequence, the advice is to replace them, whatever the weights."""
_SIGMOID_ADVICE = (
    "Replace the hidden sigmoids with GELU or tanh, and add norm layers or residual connections."
)
_SATURATED_FRACTION = 0.5
_MOSTLY_SILENT_FRACTION = 0.75
_DEEP_LAYER_COUNT = 10


class Remedy(TypedDict, total=False):
    """The attributes of a `Finding` that follow from its cause."""

    cause: str
    advice: str
    code: str


def explain_weight_scale(evidence: Evidence, cause: str) -> Remedy:
    """Return the remedy for weights of the wrong scale. It never discards known training.

    Args:
        evidence: The report.
        cause: The sentence that says what is wrong with the weights.
    """
    traits = evidence.traits
    if traits.is_pretrained:
        advice = (
            "Keep the pretrained weights. Check that the checkpoint loaded in full, that the "
            "inputs are preprocessed as in pretraining, and the scale of any layers that you added."
        )
        return Remedy(cause=cause, advice=advice)
    if evidence.is_trained:
        advice = (
            "Resume from a checkpoint that does not have this finding, at a tenth of the learning "
            "rate and with gradient clipping."
        )
        return Remedy(cause=cause, advice=advice)
    if _count_sigmoid_layers(evidence) >= _DEEP_SIGMOID_COUNT and not traits.residual_count:
        return Remedy(cause=cause, advice=_SIGMOID_ADVICE)
    advice = "Change the initialization, so that each layer keeps the scale of its input."
    missing = {"norm layers": traits.norm_count, "residual connections": traits.residual_count}
    missing_names = [name for name, count in missing.items() if not count]
    if traits.layer_count >= _DEEP_LAYER_COUNT and missing_names:
        advice += f" At a depth of {traits.layer_count:,}, also add {format_list(missing_names)}."
    return Remedy(cause=cause, advice=advice, code=INITIALIZE_CODE)


def explain_large_inputs(evidence: Evidence) -> Remedy:
    """Return the remedy for inputs that are far larger than 1."""
    cause = "The inputs are not standardized."
    if evidence.is_trained:
        return Remedy(cause=cause, advice="Check that they are preprocessed as in training.")
    advice = "Standardize each feature, with the mean and deviation of the training set."
    return Remedy(cause=cause, advice=advice, code=STANDARDIZE_CODE)


def explain_silent_units(evidence: Evidence) -> Remedy:
    """Return the remedy for many silent or dead units."""
    sites = evidence.fully_silent_sites
    if sites and sites[0].input_rms == 0 and not evidence.has_only_zero_weights:
        return Remedy(
            cause=f"The input of site “{sites[0].name}” is exactly zero.",
            advice="Check the data and the operations before that site for a factor, a mask or a "
            "weight of zeros.",
        )
    if evidence.has_large_inputs:
        return explain_large_inputs(evidence)
    return Remedy(
        cause="The usual causes are too high a learning rate, and negative initial biases.",
        advice="Give those units new incoming weights, which keeps what the others have learned. "
        "If training silenced them, continue at a tenth of the learning rate.",
        code=REINITIALIZE_CODE,
    )


def explain_saturation(evidence: Evidence) -> Remedy:
    """Return the remedy for activations whose inputs are mostly where the slope is tiny."""
    if evidence.has_large_inputs:
        return explain_large_inputs(evidence)
    cause = (
        "The weights or biases are so large that the activations saturate. They start so, or too "
        "high a learning rate makes them so."
    )
    return explain_weight_scale(evidence, cause)


def explain_squashed_logits(evidence: Evidence) -> Remedy | None:
    """Return the remedy for a softmax or sigmoid before a loss that takes logits, if one is."""
    loss = evidence.report.loss_statistics
    if loss is None or loss.kind not in ("cross_entropy", "binary_logits"):
        return None
    if loss.input_operation not in ("softmax", "sigmoid"):
        return None
    is_multiclass = loss.kind == "cross_entropy"
    loss_name = "CrossEntropyLoss" if is_multiclass else "BCEWithLogitsLoss"
    own_operation = "softmax" if is_multiclass else "sigmoid"
    return Remedy(
        cause=f"{loss_name} takes logits and applies its own {own_operation}, but it is given the "
        f"result of a {loss.input_operation}.",
        advice=f"Remove the {loss.input_operation} before {loss_name}.",
    )


def explain_lost_signal(evidence: Evidence) -> Remedy | None:
    """Return the cause of a lost signal or gradient, if it is other than small weights."""
    sites = evidence.report.sites
    if evidence.has_only_zero_weights:
        return explain_weight_scale(evidence, "Every weight matrix is zero.")
    if evidence.fully_silent_sites:
        site = evidence.fully_silent_sites[0]
        remedy = explain_silent_units(evidence)
        if site.input_rms != 0:
            remedy["cause"] = f"Every unit of site “{site.name}” is silent."
        return remedy
    for site in sites:
        # Small weights silence units too, by leaving only the biases, but then the input is small.
        if len(site.silent) >= _MOSTLY_SILENT_FRACTION * site.units and (site.input_rms or 0) > 1:
            remedy = explain_silent_units(evidence)
            if not evidence.has_large_inputs:
                remedy["cause"] = f"Most units of site “{site.name}” are silent."
            return remedy
    is_saturated = any(len(site.saturated) == site.units for site in sites)
    if is_saturated or (sites and fmean(site.saturation for site in sites) > _SATURATED_FRACTION):
        return explain_saturation(evidence)
    sigmoid_count = _count_sigmoid_layers(evidence)
    if sigmoid_count >= _MIN_SIGMOID_DEPTH and not evidence.traits.is_pretrained:
        cause = (
            f"A sigmoid's slope is at most 0.25, and the model has {sigmoid_count:,} in sequence."
        )
        return Remedy(cause=cause, advice=_SIGMOID_ADVICE)
    return None


def _count_sigmoid_layers(evidence: Evidence) -> int:
    """Return the number of layers that a sigmoid follows; 0 if most sites are of other kinds."""
    sites = evidence.report.sites
    layers = {site.after or site.name for site in sites if site.activation == "sigmoid"}
    return len(layers) if len(layers) > len(sites) / 2 else 0
