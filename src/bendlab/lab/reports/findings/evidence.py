"""Facts about a report that several checks use to choose a level, a cause or a remedy."""

import math
from functools import cached_property

from bendlab.lab.model.measurements import ModelTraits, ParameterStatistics
from bendlab.lab.model.report import ReportData, Site

MIN_SAMPLES = 32
"""With fewer distinct samples than this, a silent unit is weak evidence."""
_LEARNED_LOSS_FRACTION = 0.6
"""A model has learned if its loss is below this fraction of the best constant prediction's."""
_MIN_EXPLAINED_VARIATION = 0.3
"""The fraction of the targets' variation that the output of a fitted regression exceeds."""
_MAX_INPUT_RMS = 20
_MAX_MAJORITY_FRACTION = 0.9
_MIN_INPUT_VARIATION = 1e-3


class Evidence:
    """A report, and what follows from it.

    Attributes:
        report: The statistics.
        traits: The model's traits; all false or zero if the report has none.
    """

    def __init__(self, report: ReportData) -> None:
        self.report = report
        self.traits = report.traits or ModelTraits()

    @cached_property
    def trainable_parameters(self) -> list[ParameterStatistics]:
        """The parameters that are not frozen, in order of first use."""
        return [parameter for parameter in self.report.parameters if not parameter.is_frozen]

    @cached_property
    def weights(self) -> list[ParameterStatistics]:
        """The trainable parameters with at least two axes that the forward pass read."""
        return [
            parameter
            for parameter in self.trainable_parameters
            if len(parameter.shape) > 1 and parameter.use_index is not None
        ]

    @cached_property
    def baseline_loss(self) -> float | None:
        """An estimate of the loss of the best constant prediction; None if it is unknown."""
        loss = self.report.loss_statistics
        targets = self.report.targets
        if loss is None or not loss.is_mean:
            return None
        if loss.kind == "nll" and loss.input_operation not in ("log_softmax", "log"):
            return None
        if loss.kind in ("cross_entropy", "nll") and loss.class_count:
            if targets is None or not targets.is_integer or not targets.majority_fraction:
                return math.log(loss.class_count)
            # Both are lower bounds on the entropy of the labels.
            majority = targets.majority_fraction
            return max(-math.log(majority), _compute_binary_entropy(majority))
        if targets is None:
            return None
        if loss.kind in ("binary_cross_entropy", "binary_logits") and targets.mean is not None:
            return _compute_binary_entropy(targets.mean)
        if loss.kind == "regression" and targets.variation is not None:
            # The report does not say whether the error is squared or absolute.
            return min(targets.variation, targets.variation * targets.variation)
        return None

    @cached_property
    def has_learned(self) -> bool:
        """Whether the loss is well below that of any constant prediction."""
        report = self.report
        if report.loss is None or report.loss_statistics is None or not self.baseline_loss:
            return False
        if report.loss_statistics.kind == "regression" and report.output and report.targets:
            min_variation = _MIN_EXPLAINED_VARIATION * (report.targets.variation or 0)
            if (report.output.variation or 0) < min_variation:
                return False
        return 0 <= report.loss < _LEARNED_LOSS_FRACTION * self.baseline_loss

    @property
    def is_trained(self) -> bool:
        """Whether the weights are known to hold training that new ones would discard."""
        traits = self.traits
        has_history = traits.is_pretrained or traits.has_trained_norms or traits.has_sound_start
        return has_history or self.has_learned

    @property
    def has_large_inputs(self) -> bool:
        """Whether the inputs are real numbers far larger than 1."""
        inputs = self.report.inputs
        return inputs is not None and not inputs.is_integer and (inputs.rms or 0) > _MAX_INPUT_RMS

    @cached_property
    def has_narrow_inputs(self) -> bool:
        """Whether the samples are mostly repeats, or differ very little from each other."""
        inputs = self.report.inputs
        if inputs is None or inputs.sample_count < 2:
            return False
        has_repeats = inputs.distinct_count < min(MIN_SAMPLES, inputs.sample_count / 2)
        if has_repeats or inputs.majority_fraction > _MAX_MAJORITY_FRACTION:
            return True
        if inputs.is_integer or inputs.variation is None or inputs.rms is None:
            return False
        return inputs.variation < _MIN_INPUT_VARIATION * inputs.rms

    @property
    def has_enough_data(self) -> bool:
        """Whether the data is large and varied enough to judge units by."""
        return self.report.samples >= MIN_SAMPLES and not self.has_narrow_inputs

    @cached_property
    def has_pending_zero_weight(self) -> bool:
        """Whether a layer that starts at zero has a gradient, so that one step changes it."""
        cuts = self.report.gradient_cuts
        return not self.has_only_zero_weights and any(cut.has_zero_weight for cut in cuts)

    @property
    def has_only_zero_weights(self) -> bool:
        """Whether there are several trainable weight matrices, and all of them are zero."""
        return len(self.weights) > 1 and all(weight.norm == 0 for weight in self.weights)

    @cached_property
    def fully_silent_sites(self) -> list[Site]:
        """The sites at which every unit is silent, in call order."""
        return [site for site in self.report.sites if len(site.silent) == site.units]


def _compute_binary_entropy(probability: float) -> float:
    if not 0 < probability < 1:
        return 0.0
    return -probability * math.log(probability) - (1 - probability) * math.log1p(-probability)
