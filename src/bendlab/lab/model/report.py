"""The stored statistics of an inspected model. They are plain numbers, and need no PyTorch."""

from typing import Annotated, Final, Literal

from msgspec import Meta, Struct
from msgspec.structs import astuple

from bendlab.engine.errors import InputError
from bendlab.lab.formatting.numbers import format_percent
from bendlab.lab.model.measurements import (
    Count,
    Fraction,
    GradientCut,
    GradientSource,
    GradientState,
    Histogram,
    LayerStatistics,
    LossStatistics,
    Magnitude,
    ModelTraits,
    NonFiniteOrigin,
    OutputStatistics,
    ParameterStatistics,
    TensorStatistics,
)

__all__ = ["REPORT_FORMAT", "REPORT_VERSION", "Count", "ReportData", "Site", "UnanalyzedModule"]

REPORT_FORMAT: Final = "bendlab-report"
REPORT_VERSION: Final = 2


class Site(Struct, frozen=True, kw_only=True):
    """One call of an activation. Each list of units holds their indices in increasing order.

    The attributes from `module` on have their defaults in a report of version 1.

    Attributes:
        name: The module path of the call.
        activation: The name of the function.
        after: The name of the last layer with weights before the site.
        gated: Whether the output multiplies another branch.
        has_flat: Whether the activation has a flat piece. Without one, no unit can be silent.
        units: The number of units.
        values: The number of values that each unit took: one a token, pixel or row.
        active: The fraction of values with a slope of at least 0.001.
        saturation: The fraction of values with a smaller slope that are not on a flat piece.
        mean: The mean output; None if it is not finite.
        largest: The largest output; None if it is not finite.
        gradient: The fraction of the loss's gradient that passes; None without a loss, or if no
            gradient arrives.
        silent: The units that were flat on every sample.
        dead: The silent units that the weights prove to be flat on any input.
        saturated: The units that are not silent, but were active on no sample.
        faint: The smooth or gated units that are active, but contribute negligibly downstream.
        vanished: The units whose filter has a norm under 1e-6.
        broken: The units that gave NaN or infinity.
        activity: `active` for each unit.
        asleep: The number of units still silent after each sample count in `ReportData.seen`. If
            the activation has no flat piece, the number not yet active.
        module: The full path of the innermost module that ran the call; empty for the root module.
        rms: The root mean square of the output; None if it is not finite.
        max_magnitude: The largest absolute output; None if it is not finite.
        variation: The standard deviation of the output across samples, as a root mean square over
            units and positions. None if it is not finite, or no batch had two samples.
        input_rms: The root mean square of the sample of pre-activations in `input_histogram`.
        gradient_state: The outcome of the backward passes at the pre-activation z.
        gradient_norm: ‖∂L/∂z‖₂ of a batch, as a root mean square over batches. In a gated block, z
            is the gate's input. None unless `gradient_state` is "finite" or "zero".
        input_histogram: The distribution of z.
        gradient_histogram: The distribution of log₁₀|∂L/∂z|.
    """

    name: str
    activation: str
    after: str
    gated: bool
    has_flat: bool
    units: Annotated[int, Meta(ge=1)]
    values: Count
    active: Fraction
    saturation: Fraction
    mean: float | None
    largest: float | None
    gradient: float | None
    silent: list[Count]
    dead: list[Count]
    saturated: list[Count]
    faint: list[Count]
    vanished: list[Count]
    broken: list[Count]
    activity: list[Fraction]
    asleep: list[Count]
    module: str = ""
    rms: Magnitude | None = None
    max_magnitude: Magnitude | None = None
    variation: Magnitude | None = None
    input_rms: Magnitude | None = None
    gradient_state: GradientState = "unmeasured"
    gradient_norm: Magnitude | None = None
    input_histogram: Histogram | None = None
    gradient_histogram: Histogram | None = None

    def __post_init__(self) -> None:
        max_index = max(max(indices, default=0) for indices in self.get_verdicts().values())
        if len(self.activity) != self.units or max_index >= self.units:
            raise InputError(f"Expected the lists of a site to fit its {self.units:,} units")
        if not set(self.dead) <= set(self.silent):
            raise InputError("Expected every dead unit of a site to be silent too")

    def get_verdicts(self) -> dict[str, list[int]]:
        """Return the unit indices for each verdict, such as "silent" or "dead"."""
        kinds = ("silent", "dead", "saturated", "faint", "vanished", "broken")
        return {kind: getattr(self, kind) for kind in kinds}

    def __repr__(self) -> str:
        return (
            f"<Site {self.name!r}: {self.activation}, {self.units:,} units, "
            f"{len(self.silent):,} silent, {len(self.dead):,} dead, "
            f"{format_percent(self.active)} active>"
        )


class UnanalyzedModule(Struct, frozen=True):
    """A module that could not be classified or traced, and the reason."""

    name: str
    reason: str


class ReportData(Struct, frozen=True, kw_only=True):
    """The stored part of a `bendlab.Report`.

    The attributes from `label` on have their defaults in a report of version 1.

    Attributes:
        format: Identifies a report file.
        version: The version of the report format.
        model: The model's name.
        samples: The number of samples or tokens that were inspected.
        sample_name: What `samples` counts.
        padding: The number of padding tokens that were excluded.
        seen: The sample counts at which each site's `asleep` was recorded.
        sites: The activation sites, in call order.
        unseen: The modules that could not be analyzed.
        label: The user's name for this report, such as a checkpoint's.
        batch_count: The number of batches.
        gradient_source: What was backpropagated.
        loss: The mean loss over batches; None without a loss, or if it is not finite.
        loss_statistics: The loss function's properties; None without a loss.
        parameters: The parameters in order of first use, and then the unused ones.
        layers: The calls of linear layers and convolutions, in call order.
        inputs: The first tensor that the model was given, if it is known.
        targets: The targets of the loss, if they are known.
        output: The model's output, if it holds a floating-point tensor.
        non_finite: The origin of the first NaN or infinity in an output, a loss or a gradient.
        gradient_cuts: The operations that leave trainable parameters without a gradient, in call
            order. A parameter with an absent gradient that none lists does not affect the loss.
        traits: The model's structure and history.
    """

    format: Literal["bendlab-report"] = REPORT_FORMAT
    version: Literal[1, 2] = REPORT_VERSION
    model: str
    samples: Count
    sample_name: Literal["samples", "tokens"]
    padding: Count
    seen: Annotated[list[Count], Meta(max_length=256)]
    sites: list[Site]
    unseen: list[UnanalyzedModule]
    label: str = ""
    batch_count: Count = 0
    gradient_source: GradientSource = "none"
    loss: float | None = None
    loss_statistics: LossStatistics | None = None
    parameters: list[ParameterStatistics] = []
    layers: list[LayerStatistics] = []
    inputs: TensorStatistics | None = None
    targets: TensorStatistics | None = None
    output: OutputStatistics | None = None
    non_finite: NonFiniteOrigin | None = None
    gradient_cuts: list[GradientCut] = []
    traits: ModelTraits | None = None

    def __post_init__(self) -> None:
        if any(len(site.asleep) != len(self.seen) for site in self.sites):
            raise InputError("Expected each site to have one `asleep` count for each of `seen`")
        last_site = self.output.last_site if self.output else None
        if last_site is not None and last_site >= len(self.sites):
            raise InputError(f"Expected the output's `last_site` to index a site, got {last_site}")

    def __eq__(self, other: object) -> bool:
        # Unlike the default comparison, this one ignores the subclass.
        return isinstance(other, ReportData) and astuple(self) == astuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def asleep(self, flat: bool = True) -> list[int]:
        """Return the sum of the sites' `asleep` counts, for each sample count in `seen`.

        Args:
            flat: Whether to sum the sites whose activation has a flat piece, or the others.
        """
        curves = (site.asleep for site in self.sites if site.has_flat == flat)
        return [sum(counts) for counts in zip(*curves, strict=True)]
