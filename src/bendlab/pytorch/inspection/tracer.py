"""Intercepts every operation of a forward pass, and passes each activation to the collector."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, override

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from bendlab.pytorch.inspection import operations
from bendlab.pytorch.inspection.activation_detection import ActivationDetector, ResultHandler
from bendlab.pytorch.inspection.activation_functions import INPUT_VARIABLE, Expression
from bendlab.pytorch.inspection.axes import propagate_provenance
from bendlab.pytorch.inspection.candidates import Candidate, ModuleScope
from bendlab.pytorch.inspection.collector import SiteCollector
from bendlab.pytorch.inspection.constants import trace_constant, trace_factory
from bendlab.pytorch.inspection.escapes import EscapeTracker
from bendlab.pytorch.inspection.layers import trace_layer
from bendlab.pytorch.inspection.observers import CallObserver, notify_observers, parse_call
from bendlab.pytorch.inspection.operations import Call
from bendlab.pytorch.inspection.padding import Padding
from bendlab.pytorch.inspection.provenance import Provenance, SourceLayer
from bendlab.pytorch.inspection.selections import SelectionDetector
from bendlab.pytorch.inspection.tensor_registry import TensorInfo, TensorRegistry, list_tensors
from bendlab.pytorch.state_guard import WriteHook


class ActivationTracer(TorchFunctionMode):
    """A function mode that finds the activation sites of a model.

    For each forward pass, call `start_pass`, run the model inside `with tracer:`, and call
    `finish_pass`. The hooks of `track_modules` must be installed.

    Args:
        model: The model that will run.
        collector: Receives each site.
        observers: Receive every operation.

    Attributes:
        collector: Receives each site.
        observers: Receive every operation.
        registry: The information about each live tensor.
        detector: The activation candidates.
        selections: The steps of TopK activations.
        escapes: The data that has been read into Python.
        scopes: The stack of running modules, above one scope for the caller of the model.
        nonlinear_count: The number of nonlinear or external operations so far.
        mixing_count: The number of operations so far that combine several elements.
        is_suspended: Whether the hooks of `track_modules` ignore calls, for an untraced pass.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        collector: SiteCollector,
        observers: Sequence[CallObserver] = (),
    ) -> None:
        super().__init__()
        self.collector = collector
        self.observers = observers
        self.registry = TensorRegistry(model)
        self.detector = ActivationDetector(self.registry)
        self.selections = SelectionDetector(self.registry, self.detector)
        self.escapes = EscapeTracker(self.registry)
        self.scopes = [ModuleScope("", Padding())]
        self.nonlinear_count = 0
        self.mixing_count = 0
        self.is_suspended = False
        self._write_hooks: tuple[WriteHook, ...] = ()

    def start_pass(self, padding: Padding, write_hooks: tuple[WriteHook, ...] = ()) -> None:
        """Prepare for a forward pass.

        Args:
            padding: What is known about the batch's padding before the model is called.
            write_hooks: Each is called with every tensor that is about to be written.
        """
        self.scopes = [ModuleScope("", padding)]
        self._write_hooks = write_hooks

    def finish_pass(self) -> None:
        """Finalize the candidates that no operation used, and release the pass's tensors."""
        for candidate in list(self.detector.pending):
            self._finalize_candidate(candidate, is_statistic=True)
        self.registry.clear()
        self.escapes.clear()
        self.collector.weights_changed = self.registry.weights_changed

    @override
    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        operation = operations.classify_function(func)
        if operation is None:
            self.escapes.record_query(func, args)
            return func(*args, **kwargs)
        if operation.is_external:
            self.nonlinear_count += 1
        call, tensors = parse_call(operation, func, args, kwargs)
        if call.name == "set_data":
            return self._run_data_assignment(call)

        scope = self.scopes[-1]
        if self.escapes.is_data_dependent(call, tensors, scope.is_library):
            scope = scope._replace(is_provable=False)
        result = self._run_call(call, tensors, scope)
        if result is not None:
            self.escapes.record_result(call, tensors, list_tensors((result,)))
        if not torch._C._are_functorch_transforms_active():
            notify_observers(self.observers, call, tensors, result, scope.name)
        return result

    def run_operation(self, call: Call) -> Any:
        """Run the model's own operation."""
        return call.function(*call.args, **call.kwargs)

    def _run_data_assignment(self, call: Call) -> None:
        """Run `x.data = y`, which replaces the storage of x and leaves its version unchanged."""
        tensor = call.args[0]
        info = self.registry[tensor]
        self.registry.weights_changed |= info.provenance.is_constant
        call.function(*call.args)
        provenance = info.provenance.copy_without_bounds()
        self.registry[tensor] = TensorInfo(provenance, candidate=info.candidate)

    def _run_call(self, call: Call, tensors: list[Tensor], scope: ModuleScope) -> Any:
        write_targets = _find_write_targets(call, tensors)
        for target in write_targets:
            for hook in self._write_hooks:
                hook(target)
        obstacle = _find_tracing_obstacle(tensors)
        if obstacle is not None:
            if call.name in operations.ACTIVATIONS:
                self.collector.add_unanalyzed(scope.name, f"its {call.name} runs {obstacle}")
            return self.run_operation(call)
        if call.name in operations.RECURRENT:
            reason = "its activations run inside one fused recurrent kernel"
            self.collector.add_unanalyzed(scope.name, reason)

        handler = self._trace_activation(call, tensors, scope)
        operands = [self.registry[tensor] for tensor in tensors]
        if handler is not None or call.name in operations.COPIES:
            self._record_pre_activations(call, tensors, operands, scope)
        for target in write_targets:
            self.detector.copy_before_write(target)
        if handler is None and call.in_place and tensors:
            handler = self._trace_general(call, tensors, operands, is_before_write=True)

        result = self.run_operation(call)

        for target in write_targets:
            self.registry.record_write(target)
        outputs = tensors[0] if call.name == "setitem" else result
        if handler is None:
            if tensors and outputs is tensors[0]:
                return result
            handler = self._trace_general(call, tensors, operands, is_before_write=False)
        for output in list_tensors((outputs,)):
            if not output.is_nested and output.layout == torch.strided:
                self._register_output(output, handler(output), scope)
        return result

    def _record_pre_activations(
        self, call: Call, tensors: list[Tensor], operands: list[TensorInfo], scope: ModuleScope
    ) -> None:
        """Keep what a site will need of its input, before `call` can overwrite it."""
        if call.name == "relu":
            self.collector.save_relu_input(operands[0].provenance, tensors[0], scope.padding)
        if self.collector.gradients:
            for operand, tensor in zip(operands, tensors, strict=True):
                if not operand.provenance.is_constant:
                    is_overwritten = call.in_place and tensor is tensors[0]
                    self.collector.gradients.record_input(operand, tensor, is_overwritten)

    def _register_output(self, output: Tensor, info: TensorInfo, scope: ModuleScope) -> None:
        self.registry[output] = info
        if not scope.is_provable:
            if info.provenance.is_constant:  # A copy shares the provenance of the weight itself.
                info.provenance = replace(info.provenance)
            info.provenance.make_opaque()
        if self.collector.gradients and info.candidate:
            self.collector.gradients.attach_output(info, output)
            self.registry[output] = info  # Attaching can increment the output's version.

    def _trace_activation(
        self, call: Call, tensors: list[Tensor], scope: ModuleScope
    ) -> ResultHandler | None:
        """Return the handler of a call that can be part of an activation, and otherwise None."""
        handler = self.selections.trace_call(call, tensors, scope)
        if handler is not None:
            return handler
        name = call.name
        if name == "setitem":
            index = call.args[1]
            if isinstance(index, Tensor) and index.dtype == torch.bool:  # As in x[x < 0] = 0.
                masked_fill = Call("masked_fill", Tensor.masked_fill, call.args, {}, in_place=True)
                return self.detector.trace_elementwise(masked_fill, tensors, scope)
            return None
        if name in ("prelu", "glu"):
            candidate = self.registry[call.args[0]].candidate
            if candidate:
                self._finalize_candidate(candidate)
            if name == "prelu":
                return self.detector.trace_prelu(call, scope)
            return self.detector.trace_glu(call, scope)
        if name not in operations.ELEMENTWISE:
            return None

        if name == "mul":
            handler = self.detector.trace_gated_product(tensors)
            if handler is not None:
                return handler
        if name not in operations.ARITHMETIC:
            self.nonlinear_count += 1
        elif call.in_place and not any(self.registry[tensor].trace for tensor in tensors):
            return None  # Starting a trace at `x += 1` would copy x, usually for no activation.
        return self.detector.trace_elementwise(call, tensors, scope)

    def _trace_general(
        self, call: Call, tensors: list[Tensor], operands: list[TensorInfo], is_before_write: bool
    ) -> ResultHandler:
        """Return the handler of a call that is not part of an activation."""
        name = call.name
        handler = trace_factory(call, tensors)
        if handler is not None:
            return handler
        if name in operations.COPIES or call.is_inactive_dropout:
            return partial(_handle_copy_result, operands[0], tensors[0])

        module_name = self.scopes[-1].name
        layer_output = trace_layer(call, self.registry, module_name)
        is_reduction = name in operations.REDUCTIONS
        if layer_output or is_reduction or "softmax" in name:
            self.mixing_count += 1
        consumer = layer_output.source if layer_output else None
        for operand, tensor in zip(operands, tensors, strict=True):
            if operand.candidate:
                if self.collector.gradients:  # The output of a custom Function has no edge yet.
                    self.collector.gradients.record_edge(operand, tensor)
                self._finalize_candidate(operand.candidate, consumer, is_statistic=is_reduction)
        if layer_output:
            if name == "embedding" and call.kwargs.get("padding_idx") is not None:
                self._record_padding_tokens(call.args[0], call.kwargs["padding_idx"])
            return lambda _: TensorInfo(layer_output)

        if _is_maxout(call, operands):
            reason = "it takes the largest of several units, as maxout does"
            self.collector.add_unanalyzed(module_name, reason)
        handler = trace_constant(call, tensors, operands)
        if handler is not None:
            return handler
        if not is_before_write:
            return lambda result: TensorInfo(
                propagate_provenance(call, tensors, result, self.registry)
            )
        if name in operations.VIEWS or name in operations.RESHAPES:
            return lambda _: TensorInfo(Provenance())
        # The provenance of an in-place call's target must be read before the write invalidates it.
        provenance = propagate_provenance(call, tensors, tensors[0], self.registry)
        return lambda _: TensorInfo(provenance)

    def _record_padding_tokens(self, token_ids: Tensor, padding_index: int) -> None:
        """Take an embedding's `padding_idx` as the padding, if no running module has a mask."""
        if token_ids.ndim == 2 and all(scope.padding.token_mask is None for scope in self.scopes):
            self.collector.add_embedding_mask(token_ids != padding_index)

    def _finalize_candidate(
        self, candidate: Candidate, consumer: SourceLayer | None = None, is_statistic: bool = False
    ) -> None:
        """Measure or reject a candidate, which is complete because an operation has used it.

        Args:
            candidate: The candidate.
            consumer: The layer that used it, if a layer did.
            is_statistic: Whether only a statistic was taken. For the mean of y², say, the
                activation is y itself.
        """
        if candidate.is_finalized:
            return
        candidate.is_finalized = True
        self.detector.pending.pop(candidate, None)
        for predecessor in candidate.predecessors:
            self._finalize_candidate(predecessor)
        is_float = candidate.output.values.is_floating_point()
        if candidate.inner and candidate.module_name is None and (is_statistic or not is_float):
            self._finalize_candidate(candidate.inner)
        elif is_float and candidate.is_activation(feeds_layer=consumer is not None):
            self.collector.measure_site(candidate, consumer)
        elif candidate.module_name is not None:
            reason = "it is nonlinear, but is not recognized as an activation"
            self.collector.add_unanalyzed(candidate.module_name, reason)


def _find_tracing_obstacle(tensors: list[Tensor]) -> str | None:
    """Return a phrase that says why a call on `tensors` cannot be traced, or None if it can."""
    if torch._C._are_functorch_transforms_active():
        return "inside torch.func"
    for tensor in tensors:
        if tensor.is_nested or tensor.layout != torch.strided:
            return "on a nested or sparse tensor"
    return None


def _find_write_targets(call: Call, tensors: list[Tensor]) -> list[Tensor]:
    if call.name == "embedding" and call.kwargs.get("max_norm") is not None:
        return [call.args[1]]
    if not call.in_place:
        return list_tensors((call.kwargs["out"],)) if "out" in call.kwargs else []
    if call.is_inactive_dropout:
        return []
    return list_tensors(call.args[:1]) or tensors[:1]  # A foreach operation writes a whole list.


def _is_maxout(call: Call, operands: list[TensorInfo]) -> bool:
    """Whether `call` is a maximum of two layers' outputs, or within groups of reshaped units."""
    if call.name not in ("max", "amax", "maximum"):
        return False
    if not all(operand.provenance.source and not operand.candidate for operand in operands):
        return False
    is_regrouped = operands[0].provenance.unit_axis is None
    return len(operands) == 2 or (is_regrouped and call.get_argument(1, "dim") is not None)


def _handle_copy_result(info: TensorInfo, x: Tensor, result: Tensor) -> TensorInfo:
    if result.is_floating_point() == x.is_floating_point():
        return TensorInfo(info.provenance, info.trace, info.candidate)
    if info.trace and x.dtype == torch.bool:
        cast = Expression("cast", Tensor.type_as, (info.trace.expression, INPUT_VARIABLE))
        trace = info.trace._replace(expression=cast, operation_count=info.trace.operation_count + 1)
        return TensorInfo(info.provenance, trace, info.candidate)
    return TensorInfo(Provenance(info.provenance.unit_axis))
