"""Holds everything that is measured over a series of forward and backward passes."""

from typing import Any

import torch
from torch import Tensor

from bendlab.lab.model.measurements import (
    GradientCut,
    GradientSource,
    NonFiniteOrigin,
    ParameterStatistics,
)
from bendlab.pytorch.inspection.boundaries import (
    DataAccumulator,
    LossAccumulator,
    OutputAccumulator,
    find_main_output,
    list_leaves,
)
from bendlab.pytorch.inspection.collector import SiteCollector, SiteRecord
from bendlab.pytorch.inspection.fault_locator import FaultLocator
from bendlab.pytorch.inspection.gradients import GradientCollector, GradientNorm
from bendlab.pytorch.inspection.module_hooks import strip_compile_wrappers
from bendlab.pytorch.inspection.observers import CallObserver
from bendlab.pytorch.inspection.reductions import compute_norms, keep_finite
from bendlab.pytorch.inspection.structure import StructureRecorder, is_measurable
from bendlab.pytorch.inspection.tracer import ActivationTracer


class PassRecorder:
    """Measures passes that its caller runs. It neither calls the model nor changes its mode.

    For each batch, call `record_inputs`, run the model under `tracer`, and call `record_output`.
    With gradients, then run a backward pass through `collector.gradients`. End with `finish_batch`.

    Args:
        model: The model.
        gradient_source: What will be backpropagated.
        gradients: Replaces the default collector of gradients.
        tracer_class: The class of `tracer`.

    Attributes:
        model: The model.
        gradient_source: What is backpropagated.
        collector: The sites, and the gradients.
        structure: The layers, and the order of the parameters.
        inputs: The statistics of the model's first argument.
        output: The statistics of the model's output.
        loss: The statistics of the loss and its targets.
        tracer: Feeds `collector`, `structure` and `loss`.
        output_record: The site whose output the model returns, if any.
        batch_count: The number of finished batches.
        batch_statistics: The paths of the untrained batch norms that used batch statistics.
        non_finite: The origin of a NaN or infinity, if the caller has located one.
        gradient_cuts: The cuts that the caller has located.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        gradient_source: GradientSource,
        gradients: GradientCollector | None = None,
        tracer_class: type[ActivationTracer] = ActivationTracer,
    ) -> None:
        self.model = model
        self.gradient_source = gradient_source
        if gradients is None and gradient_source != "none":
            gradients = GradientCollector(model)
        self.collector = SiteCollector(gradients)
        self.structure = StructureRecorder(model)
        self.inputs = DataAccumulator()
        self.output = OutputAccumulator()
        self.loss = LossAccumulator(self.structure)
        observers: list[CallObserver] = [self.structure]
        if gradient_source == "loss":
            observers.append(self.loss)
        self.tracer = tracer_class(model, self.collector, observers)
        self.output_record: SiteRecord | None = None
        self.batch_count = 0
        self.batch_statistics: list[str] = []
        self.non_finite: NonFiniteOrigin | None = None
        self.gradient_cuts: list[GradientCut] = []
        self._input_row_count = 0

    def record_inputs(self, arguments: Any) -> None:
        """Measure the first tensor in the model's nested `arguments`, before the model runs."""
        self._input_row_count = 0
        for tensor in list_leaves(arguments)[:1]:
            self.inputs.add(tensor)
            self._input_row_count = len(tensor) if tensor.ndim else 1

    def record_output(self, output: Any) -> bool:
        """Measure the output after `tracer.finish_pass`, and return whether it is finite."""
        tensor = find_main_output(output)
        if tensor is None:
            return True
        self.output_record = self.output_record or self.collector.find_output_record(tensor)
        return self.output.add(tensor, self.structure.get_lineage(tensor))

    def finish_batch(self, batch_count: int = 1) -> bool:
        """End a pass over `batch_count` batches, and return whether its gradients were finite."""
        is_finite = self.collector.gradients is None or self.collector.gradients.finish_batch()
        self.collector.finish_batch(self._input_row_count)
        self.structure.finish_batch()
        self.batch_count += batch_count
        return is_finite

    def create_fault_locator(self, model: torch.nn.Module) -> tuple[FaultLocator, ActivationTracer]:
        """Prepare a second pass that names the operations behind the recorded faults.

        Args:
            model: The module that the second pass runs.

        Returns:
            A locator that knows each parameter's gradient state, and the tracer that feeds it.
        """
        parameters: dict[str, Tensor] = {
            strip_compile_wrappers(path): tensor for path, tensor in model.named_parameters()
        }
        states = [self.get_gradient_norm(tensor).state for tensor in parameters.values()]
        locator = FaultLocator(parameters, states)
        return locator, ActivationTracer(model, SiteCollector(None), [locator])

    def get_gradient_norm(self, parameter: Tensor) -> GradientNorm:
        """Return the gradient norm of `parameter`, whose state is "unmeasured" if it is frozen."""
        gradients = self.collector.gradients
        return (gradients and gradients.parameter_norms.get(parameter)) or GradientNorm()

    def build_parameters(self) -> list[ParameterStatistics]:
        """Return the statistics of the parameters in order of first use, and then the unused."""
        parameters = dict(self.model.named_parameters())
        readable = [tensor for tensor in parameters.values() if _holds_weights(tensor)]
        norms = dict(zip(readable, map(keep_finite, compute_norms(readable)), strict=True))
        modules = dict(self.model.named_modules())
        statistics = []
        for path, parameter in parameters.items():
            gradient_norm = self.get_gradient_norm(parameter)
            statistics.append(
                ParameterStatistics(
                    name=strip_compile_wrappers(path),
                    module_type=type(modules.get(path.rpartition(".")[0])).__name__,
                    shape=list(parameter.shape),
                    norm=norms.get(parameter),
                    is_frozen=not parameter.requires_grad,
                    use_index=self.structure.use_indices.get(id(parameter)),
                    gradient_state=gradient_norm.state,
                    gradient_norm=gradient_norm.value,
                )
            )
        return sorted(statistics, key=lambda entry: (entry.use_index is None, entry.use_index))


def _holds_weights(parameter: Tensor) -> bool:
    """A quantized parameter holds integer codes, or is a tensor subclass."""
    is_plain = type(parameter) is torch.nn.Parameter
    return is_plain and (
        parameter.is_complex() or (parameter.is_floating_point() and is_measurable(parameter))
    )
