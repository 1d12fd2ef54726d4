"""The measurements of one optimizer step, and the recorder that takes them."""

from typing import override

import numpy as np
import torch
from msgspec import Struct
from torch import Tensor

from bendlab.lab.model.report import ReportData
from bendlab.pytorch.dormancy import find_dormant_units
from bendlab.pytorch.inspection.accumulator import SiteLayout, SiteValues
from bendlab.pytorch.inspection.candidates import Candidate
from bendlab.pytorch.inspection.collector import SiteRecord
from bendlab.pytorch.inspection.gradients import GradientCollector, GradientNorm, SiteGradients
from bendlab.pytorch.inspection.live_tracing import LiveTracer
from bendlab.pytorch.inspection.pass_recorder import PassRecorder
from bendlab.pytorch.inspection.reductions import RunningReduction, compute_norms, promote_precision
from bendlab.pytorch.inspection.report_builder import build_report
from bendlab.pytorch.inspection.tensor_registry import TensorInfo


class Measurement(Struct, frozen=True):
    """One step, before its silent units are confirmed.

    Attributes:
        report: The statistics of the step's passes.
        magnitudes: The sum of each unit's absolute outputs, by site name.
    """

    report: ReportData
    magnitudes: dict[str, list[float]]

    def compute_dormant_fractions(self) -> dict[str, float]:
        """Return the fraction of dormant units at each site whose outputs are finite."""
        arrays = {name: np.array(sums) for name, sums in self.magnitudes.items()}
        return {
            name: float(find_dormant_units(sums).mean())
            for name, sums in arrays.items()
            if np.isfinite(sums).all()
        }


class LiveGradients(GradientCollector):
    """Measures the user's backward pass, and adds nothing to the user's graph.

    Args:
        model: The model that is trained.

    Attributes:
        has_unattached_site: Whether a site of this pass was outside the autograd graph.
    """

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__(model)
        # A parameter's gradient is read from `.grad`, which is accumulated and reduced.
        self._parameters = list(self.parameter_norms)
        self.parameter_norms = {}
        self.has_unattached_site = False

    @override
    def attach_output(self, info: TensorInfo, output: Tensor) -> None:
        self.record_edge(info, output)

    @override
    def add_request(
        self, statistics: SiteGradients, candidate: Candidate, layout: SiteLayout
    ) -> None:
        super().add_request(statistics, candidate, layout)
        if not self._requests[-1].edges:
            self._requests.pop()
            self.has_unattached_site = True

    def unscale_gradients(self, scale: float) -> None:
        """Divide the stored gradients by a loss scale, in a precision that does not underflow."""
        for request in self._requests:
            for side, gradient in request.gradients.items():
                request.gradients[side] = promote_precision(gradient) / scale

    def discard_requests(self) -> None:
        """Forget the sites of a pass that was never backpropagated."""
        self._requests.clear()

    def measure_parameters(self, scale: float) -> dict[Tensor, GradientNorm]:
        """Return the norm of each trainable parameter's `.grad`, divided by `scale`."""
        gradients = [tensor.grad for tensor in self._parameters if tensor.grad is not None]
        norms = iter(compute_norms(gradients))
        statistics = {parameter: GradientNorm() for parameter in self._parameters}
        for parameter, norm in statistics.items():
            norm.add_batch(None if parameter.grad is None else next(norms) / scale)
        return statistics


class StepRecorder(PassRecorder):
    """Records the passes of one optimizer step.

    Args:
        model: The model that is trained, without its wrappers.

    Attributes:
        gradients: Measures the backward passes.
        parameter_norms: The norms of the parameters' gradients after the latest backward pass.
    """

    tracer: LiveTracer

    def __init__(self, model: torch.nn.Module) -> None:
        self.gradients = LiveGradients(model)
        super().__init__(model, "loss", self.gradients, LiveTracer)
        self.parameter_norms: dict[Tensor, GradientNorm] = {}
        self.collector.on_values = self._add_magnitudes
        self._magnitudes: dict[SiteRecord, RunningReduction] = {}

    @override
    def get_gradient_norm(self, parameter: Tensor) -> GradientNorm:
        return self.parameter_norms.get(parameter) or GradientNorm()

    def build_measurement(self) -> Measurement:
        """Return the statistics. The weights must still be those of the passes."""
        report = build_report(self)
        records = [record for record in self.collector.records if record.accumulator.value_count]
        magnitudes = {
            site.name: self._magnitudes[record].fetch_array(np.zeros(site.units)).tolist()
            for site, record in zip(report.sites, records, strict=True)
        }
        return Measurement(report, magnitudes)

    def _add_magnitudes(self, record: SiteRecord, values: SiteValues) -> None:
        output = values.output
        if record.activation_name != "relu":
            output = output.abs()
        sums = output.sum((0, 2), dtype=torch.promote_types(output.dtype, torch.float32))
        self._magnitudes.setdefault(record, RunningReduction(torch.sum)).add(sums)
