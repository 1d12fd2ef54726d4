"""The measurements of a model's forward and backward passes that a report stores.

JSON has no NaN or infinity, so a statistic that is not finite is stored as None.

The *variation* of a tensor is its standard deviation across samples, as a root mean square over
the other axes. It is None unless a batch has two samples. Its ratio to `rms` is near 0 if the
tensor ignores the input. At a site of a sequence model, each token is a sample.
"""

from itertools import pairwise
from typing import Annotated, Literal

from msgspec import Meta, Struct

from bendlab.engine.errors import InputError

Count = Annotated[int, Meta(ge=0, le=2**53)]
Fraction = Annotated[float, Meta(ge=0, le=1)]
Magnitude = Annotated[float, Meta(ge=0)]

GradientState = Literal["unmeasured", "absent", "zero", "non_finite", "finite"]
"""The outcome of the backward passes for one tensor.

"unmeasured": no backward pass ran, or the parameter is frozen. "absent": autograd found no path
from the loss in any batch. "zero": every element was exactly zero in every batch. "non_finite": an
element was NaN or infinite in some batch. "finite": otherwise.
"""

GradientSource = Literal["none", "loss", "random"]
"""What was backpropagated: nothing, the user's loss, or a seeded random cotangent of norm 1."""

LossKind = Literal[
    "cross_entropy", "nll", "binary_cross_entropy", "binary_logits", "regression", "other"
]
"""Which of PyTorch's loss functions ran.

"cross_entropy" and "binary_logits" take logits, "nll" takes log-probabilities, and
"binary_cross_entropy" takes probabilities. "regression" is a squared, absolute or Huber error.
"""


class Histogram(Struct, frozen=True, kw_only=True):
    """The distribution of a bounded, uniform sample of a tensor's values over all batches.

    Attributes:
        edges: The increasing bin edges, one more than `counts`. Empty if there are no bins.
        counts: The number of sampled values in each bin.
        zero_count: The number of exact zeros, in a histogram of logarithms. They are in no bin.
        non_finite_count: The number of NaN and infinite values. They are in no bin.
    """

    edges: Annotated[list[float], Meta(max_length=257)]
    counts: list[Count]
    zero_count: Count = 0
    non_finite_count: Count = 0

    def __post_init__(self) -> None:
        is_increasing = all(low < high for low, high in pairwise(self.edges))
        if not is_increasing or len(self.counts) != max(0, len(self.edges) - 1):
            raise InputError("Expected a histogram to have increasing edges around its counts")


class ParameterStatistics(Struct, frozen=True, kw_only=True):
    """One parameter tensor and its gradient.

    Attributes:
        name: Its path, as in `named_parameters`.
        module_type: The class name of the module that owns it, such as "Linear".
        shape: Its shape.
        norm: Its Euclidean norm; None if it is not finite, or the tensor is quantized.
        is_frozen: Whether `requires_grad` is false.
        use_index: Its position in the order of first use, from 0; None if no operation read it.
        gradient_state: The outcome of the backward passes.
        gradient_norm: The Euclidean norm of a batch's gradient, as a root mean square over
            batches. None unless `gradient_state` is "finite" or "zero".
    """

    name: str
    module_type: str = ""
    shape: list[Count]
    norm: Magnitude | None
    is_frozen: bool = False
    use_index: Count | None = None
    gradient_state: GradientState = "unmeasured"
    gradient_norm: Magnitude | None = None

    @property
    def gradient_ratio(self) -> float | None:
        """The gradient's norm over the parameter's; None if either is unknown or `norm` is 0."""
        if self.gradient_norm is None or not self.norm:
            return None
        return self.gradient_norm / self.norm


class LayerStatistics(Struct, frozen=True, kw_only=True):
    """The output of one call of a linear layer or a convolution, in the first batch.

    Attributes:
        name: The path of the module that applied the weights.
        rms: The root mean square of a sample of the output; None if it is not finite.
    """

    name: str
    rms: Magnitude | None


class TensorStatistics(Struct, frozen=True, kw_only=True):
    """The model's input, or the targets. Large tensors are sampled.

    Attributes:
        is_integer: Whether it holds integers, such as token ids or class indices.
        is_finite: Whether every value was finite.
        mean: The mean value.
        rms: The root mean square.
        max_magnitude: The largest absolute value.
        variation: The standard deviation across samples.
        sample_count: The number of samples, each an index of the first axis. For class indices,
            the number of labels, without -100.
        distinct_count: The number of different samples, among at most 4,096 of them.
        majority_fraction: The fraction of the counted samples that equal the most common one.
    """

    is_integer: bool
    is_finite: bool = True
    mean: float | None
    rms: Magnitude | None
    max_magnitude: Magnitude | None
    variation: Magnitude | None
    sample_count: Count
    distinct_count: Count
    majority_fraction: Fraction


class OutputStatistics(Struct, frozen=True, kw_only=True):
    """The model's output: its `logits`, or else its first floating-point tensor with an axis.

    Attributes:
        width: The size of the last axis, or of the channel axis of images.
        is_finite: Whether every value was finite. If the model masks its logits with -inf, this is
            false, but `ReportData.non_finite` is None.
        rms: The root mean square.
        max_magnitude: The largest absolute value in a sample of the values.
        variation: The standard deviation across samples.
        last_operation: The operation that produced it, ignoring copies and reshapes: "linear",
            "relu", "sigmoid", "softmax", "log_softmax" and so on. Empty if it is unknown.
        last_module: The path of the module that ran that operation.
        last_site: The index in `ReportData.sites` of the site whose output it is, if any.
    """

    width: Count
    is_finite: bool = True
    rms: Magnitude | None
    max_magnitude: Magnitude | None
    variation: Magnitude | None
    last_operation: str = ""
    last_module: str = ""
    last_site: Count | None = None


class LossStatistics(Struct, frozen=True, kw_only=True):
    """The loss function. Its value is `ReportData.loss`.

    Attributes:
        kind: The first of PyTorch's loss functions that ran, in the model or in the loss.
        is_finite: Whether the loss of every batch was finite.
        input_operation: The operation that produced that function's input, as in
            `OutputStatistics.last_operation`.
        input_module: The path of the module that ran that operation.
        class_count: The number of classes, for "cross_entropy" and "nll".
        is_mean: Whether the loss is exactly that function's mean over samples, so that it can be
            compared with log(`class_count`) or the targets' variance.
        is_broadcast: Whether each score was compared with several targets, as for shapes (N, 1)
            and (N,).
        accuracy: The fraction of class indices that the largest score predicts, on a sample.
    """

    kind: LossKind = "other"
    is_finite: bool = True
    input_operation: str = ""
    input_module: str = ""
    class_count: Count | None = None
    is_mean: bool = False
    is_broadcast: bool = False
    accuracy: Fraction | None = None


class NonFiniteOrigin(Struct, frozen=True, kw_only=True):
    """The operation that first gave the NaN or infinity that reached an output or a gradient.

    Attributes:
        stage: Where it arose. With "input" or "parameter", the value was there before any
            operation ran.
        operation: The operation, such as "exp"; with "backward", the one whose derivative failed.
        module: The path of the running module; with "parameter", that of the parameter. Empty for
            the root module and the loss.
        value: What the operation gave.
        dtype: The precision of its result, such as "float16".
        overflow_operation: With "backward", the earlier forward operation that gave an infinite
            operand, if there is one: "exp" in log(1 + exp(z)).
    """

    stage: Literal["input", "parameter", "forward", "loss", "backward"]
    operation: str
    module: str
    value: Literal["nan", "infinity"]
    dtype: str
    overflow_operation: str = ""


class GradientCut(Struct, frozen=True, kw_only=True):
    """An operation between trainable parameters and the loss that passes no gradient to them.

    Attributes:
        kind: "detached" if its result is outside the autograd graph, as with `detach`, `argmax`
            or `no_grad`. "zero" if a gradient arrives and exactly zero leaves, as with `sign`, a
            saturated softmax, a silent ReLU layer, or a layer whose weights are zero.
        operation: The operation, such as "detach" or "sign"; "no_grad" for any under that mode.
        module: The path of the running module. Empty for the root module and the loss.
        parameters: The paths of the parameters before it whose gradient is absent or zero.
        has_zero_weight: Whether the operation multiplies by a trainable parameter that is all
            zero and has a gradient, as in LoRA. The first optimizer step then removes the cut.
    """

    kind: Literal["detached", "zero"]
    operation: str
    module: str
    parameters: list[str]
    has_zero_weight: bool = False


class ModelTraits(Struct, frozen=True, kw_only=True):
    """The properties of a model that decide which advice applies.

    Attributes:
        layer_count: The number of calls of linear layers and convolutions in a forward pass.
        norm_count: The number of calls of normalization layers.
        residual_count: The number of sums of a tensor and a later function of it through a layer.
        is_pretrained: Whether it, or a submodule, was loaded with `from_pretrained`.
        has_trained_norms: Whether a norm's gain or running statistics differ from their initial
            values, which shows training. False says nothing about a model without norms.
        batch_statistics: The paths of the batch norms that have never been trained, and so used
            each batch's statistics, as they will in training.
        has_sound_start: Whether an earlier observation of the same run shows that the
            initialization is not at fault.
    """

    layer_count: Count = 0
    norm_count: Count = 0
    residual_count: Count = 0
    is_pretrained: bool = False
    has_trained_norms: bool = False
    batch_statistics: list[str] = []
    has_sound_start: bool = False
