"""Measures the gradients of a backward pass at sites and parameters, and writes no `.grad`.

`GradientCollector.backpropagate` runs the backward pass itself. `observe_backward` instead watches
one that the caller runs. Both feed the same statistics.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from operator import itemgetter

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge, get_gradient_edge

from bendlab.engine.errors import InputError
from bendlab.lab.model.measurements import GradientState
from bendlab.pytorch.inspection.accumulator import (
    SiteLayout,
    SiteValues,
    backpropagate_activation,
    compute_squared_slopes,
    split_rows,
)
from bendlab.pytorch.inspection.activation_functions import ActivationFunction
from bendlab.pytorch.inspection.candidates import Candidate
from bendlab.pytorch.inspection.provenance import Provenance
from bendlab.pytorch.inspection.reductions import (
    RunningReduction,
    borrow_buffer,
    compute_norms,
    keep_finite,
    promote_precision,
)
from bendlab.pytorch.inspection.sampling import ValueSample
from bendlab.pytorch.inspection.tensor_registry import TensorInfo


class GradientNorm:
    """The root mean square over batches of the norm of one tensor's gradient."""

    def __init__(self) -> None:
        self._batch_count = 0
        self._total_norm: float | None = None

    def add_batch(self, norm: float | None) -> None:
        """Add the norm in one batch, or None if no gradient arrived."""
        self._batch_count += 1
        if norm is not None:
            self._total_norm = math.hypot(self._total_norm or 0.0, norm)

    @property
    def state(self) -> GradientState:
        """The outcome of the batches so far."""
        if self._total_norm is None:
            return "absent" if self._batch_count else "unmeasured"
        if self._total_norm == 0:
            return "zero"
        return "finite" if math.isfinite(self._total_norm) else "non_finite"

    @property
    def value(self) -> float | None:
        """The root mean square, or None if the gradient is absent or not finite."""
        if self._total_norm is None:
            return None
        return keep_finite(self._total_norm / math.sqrt(self._batch_count))


class SiteGradients:
    """The statistics of one site's backward passes.

    Attributes:
        norm: The norm of the gradient at the pre-activation.
        sample: A sample of that gradient.
        output_sum: The sum of the gradient's magnitudes at the output.
        passed_sum: The sum of those magnitudes times the activation's slope.
    """

    def __init__(self) -> None:
        self.norm = GradientNorm()
        self.sample = ValueSample()
        self.output_sum = RunningReduction(torch.sum)
        self.passed_sum = RunningReduction(torch.sum)


@dataclass(eq=False)
class _SiteRequest:
    """A call of a site that awaits the backward pass, and the gradients that arrive in it."""

    statistics: SiteGradients
    candidate: Candidate
    layout: SiteLayout
    edges: dict[str, GradientEdge]
    gradients: dict[str, Tensor]

    def store_gradient(self, side: str, gradients: Sequence[Tensor | None]) -> None:
        """Keep the gradient of `edges[side]`, from among all that arrive at its node."""
        gradient = gradients[self.edges[side].output_nr]
        if gradient is not None:
            self.gradients[side] = gradient.detach()


class GradientCollector:
    """Records the autograd edges of sites, and measures the gradients that arrive.

    Args:
        model: The model whose trainable parameters are measured.

    Attributes:
        parameter_norms: The gradient norm of each trainable parameter.
    """

    def __init__(self, model: torch.nn.Module) -> None:
        self.parameter_norms: dict[Tensor, GradientNorm] = {
            parameter: GradientNorm() for parameter in model.parameters() if parameter.requires_grad
        }
        self._input_edges: dict[Provenance, GradientEdge | None] = {}
        self._requests: list[_SiteRequest] = []
        self._parameter_gradients: dict[Tensor, Tensor] = {}

    def record_input(self, info: TensorInfo, tensor: Tensor, is_overwritten: bool) -> None:
        """Store the edge of a tensor that may turn out to be a pre-activation.

        Args:
            info: The information about `tensor`. The first tensor with its provenance is kept,
                since copies share it.
            tensor: An operand of an element-wise operation or a copy that is about to run.
            is_overwritten: Whether the operation writes to `tensor`.
        """
        if is_overwritten and tensor._base is not None:
            # Autograd rebuilds the history of a view that is written, and bypasses its old edge.
            self._input_edges[info.provenance] = None
        elif tensor.requires_grad and info.provenance not in self._input_edges:
            self._input_edges[info.provenance] = get_gradient_edge(tensor)

    def attach_output(self, info: TensorInfo, output: Tensor) -> None:
        """Add a candidate's `output` to the graph, even if every weight before it is frozen."""
        is_own_output = info.candidate and info.candidate.output.provenance is info.provenance
        if is_own_output and output.is_floating_point() and torch.is_grad_enabled():
            if not output.requires_grad and _can_join_graph(output):
                output.add_(output.new_zeros((), requires_grad=True))
            self.record_edge(info, output)

    def record_edge(self, info: TensorInfo, output: Tensor) -> None:
        """Store the edge of `output` in its candidate. Later in-place writes leave it valid."""
        candidate = info.candidate
        if candidate is None or candidate.gradient_edge is not None or not output.requires_grad:
            return
        if candidate.output.provenance is info.provenance:
            candidate.gradient_edge = get_gradient_edge(output)

    def add_request(
        self, statistics: SiteGradients, candidate: Candidate, layout: SiteLayout
    ) -> None:
        """Measure a call of a site, laid out as `layout`, in the next backward pass."""
        edges = {
            "input": self._input_edges.get(candidate.input.provenance),
            "output": candidate.gradient_edge,
        }
        known_edges = {side: edge for side, edge in edges.items() if edge is not None}
        self._requests.append(_SiteRequest(statistics, candidate, layout, known_edges, {}))

    def backpropagate(self, objective: Tensor) -> None:
        """Run a backward pass that leaves every `.grad` unchanged. `finish_batch` measures it.

        Args:
            objective: The loss. Several elements are summed.

        Raises:
            InputError: If the model overwrote a tensor that the backward pass needs.
        """
        parameters = [parameter for parameter in self.parameter_norms if parameter.requires_grad]
        sides = [(request, side) for request in self._requests for side in request.edges]
        edges = [request.edges[side] for request, side in sides]
        gradients = compute_gradients(objective, [*edges, *parameters])
        for (request, side), gradient in zip(sides, gradients, strict=False):
            if gradient is not None:
                request.gradients[side] = gradient.detach()
        for parameter, gradient in zip(parameters, gradients[len(edges) :], strict=True):
            self._store_parameter_gradient(parameter, gradient)

    @contextmanager
    def observe_backward(self) -> Iterator[None]:
        """Watch the caller's backward pass with hooks. `finish_batch` measures it."""
        with ExitStack() as handles:
            for request in self._requests:
                for side, edge in request.edges.items():
                    hook = partial(request.store_gradient, side)
                    handles.callback(edge.node.register_prehook(hook).remove)
            for parameter in self.parameter_norms:
                hook = partial(self._store_parameter_gradient, parameter)
                handles.enter_context(parameter.register_hook(hook))  # type: ignore[no-untyped-call]
            yield

    def finish_batch(self) -> bool:
        """Add the batch's gradients to the statistics, and return whether all were finite."""
        gradients: dict[GradientNorm, Tensor | None] = {
            norm: self._parameter_gradients.pop(parameter, None)
            for parameter, norm in self.parameter_norms.items()
        }
        while self._requests:
            request = self._requests.pop()
            gradients[request.statistics.norm] = _measure_request(request)
        self._input_edges.clear()
        norms = compute_norms([gradient for gradient in gradients.values() if gradient is not None])
        remaining_norms = iter(norms)
        for statistics, gradient in gradients.items():
            statistics.add_batch(None if gradient is None else next(remaining_norms))
        return all(map(math.isfinite, norms))

    def _store_parameter_gradient(self, parameter: Tensor, gradient: Tensor | None) -> None:
        if gradient is not None:
            self._parameter_gradients[parameter] = gradient


def _can_join_graph(tensor: Tensor) -> bool:
    """Autograd forbids an in-place write to some views, such as the results of `split`."""
    return tensor._base is None or torch._C._autograd._get_creation_meta(tensor).name == "DEFAULT"


def compute_gradients(
    objective: Tensor, inputs: Sequence[Tensor | GradientEdge]
) -> Sequence[Tensor | None]:
    """Differentiate `objective` with respect to each of `inputs`.

    Args:
        objective: The loss. Several elements are summed.
        inputs: Tensors that require a gradient, or edges.

    Returns:
        The gradient of each input, or None where `objective` does not depend on it.

    Raises:
        InputError: If the model overwrote a tensor that the backward pass needs.
    """
    if not inputs or not objective.requires_grad:
        return [None] * len(inputs)
    try:
        return torch.autograd.grad(objective.sum(), inputs, allow_unused=True)  # type: ignore[arg-type]
    except RuntimeError as error:
        if "modified by an inplace operation" not in str(error):
            raise
        raise InputError(
            "In eval mode, the model overwrites a tensor that its gradient needs. Disable its "
            "cache, as with use_cache=False, or omit the loss."
        ) from error


def _measure_request(request: _SiteRequest) -> Tensor | None:
    """Add a call's gradients to its sums and sample, and return the one at its pre-activation."""
    layout = request.layout
    gradients = {side: layout.arrange_tensor(value) for side, value in request.gradients.items()}
    input_gradient = gradients.get("input")
    if "output" in gradients:
        function = request.candidate.function
        values = layout.arrange_candidate(request.candidate)
        _add_magnitudes(request.statistics, function, values, gradients["output"])
        if "input" not in request.edges:
            # Autograd has no edge at a frozen layer's output, or inside a fused GLU.
            values = values.map_tensors(promote_precision)
            upstream = promote_precision(gradients["output"])
            if values.content is not None:
                upstream = upstream * values.content
            input_gradient = backpropagate_activation(function, values, upstream)
    if input_gradient is not None:
        request.statistics.sample.add(input_gradient)
    return input_gradient


def _add_magnitudes(
    statistics: SiteGradients, function: ActivationFunction, values: SiteValues, gradient: Tensor
) -> None:
    for rows in split_rows(gradient):
        block = values.map_tensors(itemgetter(rows)).map_tensors(promote_precision)
        upstream = promote_precision(gradient[rows])
        magnitudes = torch.abs(upstream, out=borrow_buffer(upstream))
        if block.content is None:
            passed = backpropagate_activation(function, block, magnitudes).abs_()
        else:
            passed = compute_squared_slopes(function, block).sqrt_().mul_(magnitudes)
        statistics.output_sum.add(magnitudes.sum())
        statistics.passed_sum.add(passed.sum())
