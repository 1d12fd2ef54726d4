"""Builds activation candidates from element-wise operations.

A tensor that is an element-wise function of one other tensor carries a trace of that function.
Once the function is nonlinear, the tensor is a candidate. A tanh may still turn out to be part of a
GELU, and a SiLU part of a gate, so a candidate becomes a site only when another operation uses it.
"""

import itertools
import weakref
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from bendlab.pytorch.inspection import bounds, operations
from bendlab.pytorch.inspection.activation_functions import (
    INPUT_VARIABLE,
    ActivationFunction,
    Expression,
    build_prelu,
)
from bendlab.pytorch.inspection.axes import propagate_provenance
from bendlab.pytorch.inspection.candidates import (
    Candidate,
    ElementwiseTrace,
    ModuleScope,
    SavedTensor,
)
from bendlab.pytorch.inspection.elementwise_traces import (
    build_expression,
    compose_expression,
    derive_elementwise,
    extends_unit_candidate,
    find_common_root,
    get_traced_expression,
    is_affine_call,
    is_traceable,
    list_traces,
)
from bendlab.pytorch.inspection.operations import Call
from bendlab.pytorch.inspection.provenance import Provenance, derive_provenance, drop_filters
from bendlab.pytorch.inspection.tensor_registry import TensorInfo, TensorRegistry
from bendlab.pytorch.inspection.unit_functions import (
    UnitFunctionAnalyzer,
    list_unit_tensors,
)
from bendlab.pytorch.state_guard import get_storage_id

type ResultHandler = Callable[[Tensor], TensorInfo]
"""Created before an operation runs, while its operands are intact, and called with each result."""

_MAX_OPERATION_COUNT = 96
"""The maximum number of operations in one activation."""


class _ElementwiseCall(NamedTuple):
    """What is recorded about an element-wise call before it runs.

    Attributes:
        scope: The running module.
        operands: The operands that depend on the data.
        root: The root of their traces, or None if an in-place ReLU is about to overwrite it.
        expression: The result as a function of `root`.
        operation_count: The number of operations in `expression`.
        is_activation_like: Whether one of them is in `operations.ACTIVATION_LIKE`.
        is_affine: Whether the call is affine in `operands`.
        builtin_expression: For a built-in activation, the call as a function of its own input.
        builtin_input: That input, or None for ReLU, whose output gives the same statistics.
    """

    scope: ModuleScope
    operands: list[TensorInfo]
    root: SavedTensor | None
    expression: Expression
    operation_count: int
    is_activation_like: bool
    is_affine: bool
    builtin_expression: Expression | None
    builtin_input: SavedTensor | None


class ActivationDetector:
    """Traces element-wise operations, and tracks the candidates that they form.

    Args:
        registry: The information about each tensor.

    Attributes:
        pending: The candidates that no operation has used yet, as an ordered set.
    """

    def __init__(self, registry: TensorRegistry) -> None:
        self.pending: dict[Candidate, None] = {}
        self._registry = registry
        self._saved_tensors: weakref.WeakSet[SavedTensor] = weakref.WeakSet()
        self._call_indices = itertools.count()
        self._unit_analyzer = UnitFunctionAnalyzer()

    def copy_before_write(self, target: Tensor) -> None:
        """Copy every saved tensor that shares storage with `target`, which is about to change."""
        storage_id = get_storage_id(target)
        for saved in list(self._saved_tensors):
            if get_storage_id(saved.values) == storage_id:
                saved.values = saved.values.clone()
                self._saved_tensors.discard(saved)

    def trace_elementwise(
        self, call: Call, tensors: list[Tensor], scope: ModuleScope
    ) -> ResultHandler | None:
        """Extend a trace by an element-wise call that is about to run.

        Args:
            call: The call.
            tensors: Its tensor arguments.
            scope: The running module.

        Returns:
            The handler of its result, or None if the result is not a function of a single tensor.
        """
        inputs = []
        operands = []
        for tensor in tensors:
            info = self._registry[tensor]
            if not info.provenance.is_constant:
                inputs.append(tensor)
                operands.append(info)
        if not is_traceable(call, len(tensors), inputs, operands):
            return None
        root_provenance = operands[0].root_provenance
        has_one_root = all(operand.root_provenance is root_provenance for operand in operands)
        expression = None
        if has_one_root and not extends_unit_candidate(call, operands):
            expression = build_expression(self._registry, call, inputs[0], get_traced_expression)
        if expression is None:
            return self._trace_unit_function(call, tensors, inputs, scope)
        traces = [operand.trace for operand in operands if operand.trace]
        operation_count = 1 + sum(trace.operation_count for trace in traces)
        if operation_count > _MAX_OPERATION_COUNT:
            return None

        root = self._save_root(call, inputs, operands)
        builtin_expression = None
        builtin_input = None
        if call.name in operations.ACTIVATIONS:
            is_nested = operands[0].trace is not None
            builtin_expression = expression
            if is_nested:
                builtin_expression = build_expression(
                    self._registry, call, inputs[0], lambda _: INPUT_VARIABLE
                )
            if call.name != "relu":
                builtin_input = (
                    self.save_tensor(inputs[0], operands[0].provenance) if is_nested else root
                )
        recorded = _ElementwiseCall(
            scope=scope,
            operands=operands,
            root=root,
            expression=expression,
            operation_count=operation_count,
            is_activation_like=call.name in operations.ACTIVATION_LIKE
            or any(trace.is_activation_like for trace in traces),
            is_affine=is_affine_call(call, inputs),
            builtin_expression=builtin_expression,
            builtin_input=builtin_input,
        )
        return partial(self._handle_elementwise_result, recorded)

    def trace_gated_product(self, factors: list[Tensor]) -> ResultHandler | None:
        """Detect a gated block in a multiplication that is about to run.

        Args:
            factors: The tensor arguments of the multiplication.

        Returns:
            The handler of the product, or None unless one factor is a pending candidate and the
            other is a different output of a layer.
        """
        if len(factors) != 2 or factors[0].shape != factors[1].shape:
            return None
        infos = [self._registry[factor] for factor in factors]
        if find_common_root(infos) is not None:
            return None
        orders = [factors, factors[::-1]]
        if _is_clamp(infos[0].candidate) and not _is_clamp(infos[1].candidate):
            orders.reverse()  # The clamp limits the content, as in gpt-oss.
        for gate, content in orders:
            gate_info = self._registry[gate]
            content_info = self._registry[content]
            candidate = gate_info.candidate
            content_candidate = content_info.candidate
            if (
                candidate in self.pending
                and candidate.content is None
                and candidate.output.provenance is gate_info.provenance
                and gate.is_floating_point()
                and content_info.provenance.source is not None
                and not (content_candidate in self.pending and content_candidate.is_standalone)
            ):
                if content_candidate in self.pending and _is_clamp(content_candidate):
                    self.discard_candidate(content_candidate)
                saved_content = self.save_tensor(content, content_info.provenance)
                return partial(self._handle_gated_result, candidate, saved_content)
        return None

    def trace_prelu(self, call: Call, scope: ModuleScope) -> ResultHandler:
        """Return the handler for PReLU, which can have a negative slope for each unit."""
        x = call.args[0]
        negative_slope = call.get_argument(1, "weight")
        provenance = self._registry[x].provenance
        if negative_slope.numel() != 1:
            provenance = provenance.align_to_axis(1 - x.ndim)
        saved_input = self.save_tensor(x, provenance)

        def handle_result(result: Tensor) -> TensorInfo:
            output = self.save_tensor(result, provenance.copy_without_bounds())
            function = build_prelu(negative_slope)
            candidate = self.add_candidate(saved_input, output, function, scope, is_builtin=True)
            return TensorInfo(output.provenance, candidate=candidate)

        return handle_result

    def trace_glu(self, call: Call, scope: ModuleScope) -> ResultHandler:
        """Return the handler for GLU, which is a whole gated block in one call."""
        x = call.args[0]
        chunk_call = call._replace(name="chunk")
        content, gate_input = (
            self.save_tensor(half, propagate_provenance(chunk_call, [x], half, self._registry))
            for half in x.chunk(2, call.get_argument(1, "dim", -1))
        )
        gate = self.save_tensor(
            gate_input.values.sigmoid(), Provenance(gate_input.provenance.unit_axis)
        )
        sigmoid = Expression("sigmoid", torch.sigmoid, (INPUT_VARIABLE,))
        candidate = self.add_candidate(gate_input, gate, sigmoid, scope, is_builtin=True)
        return partial(self._handle_gated_result, candidate, content)

    def save_tensor(self, tensor: Tensor, provenance: Provenance) -> SavedTensor:
        """Retain the current values of `tensor`, even if the model overwrites them later."""
        saved = SavedTensor(tensor.detach(), provenance)
        self._saved_tensors.add(saved)
        return saved

    def _save_root(
        self, call: Call, inputs: list[Tensor], operands: list[TensorInfo]
    ) -> SavedTensor | None:
        """Return the operands' common root, preferably with values that no ReLU has overwritten."""
        roots = [operand.trace.root for operand in operands if operand.trace]
        for root in roots:
            if not root.is_rectified:
                return root
        if call.in_place and call.name == "relu" and operands[0].trace is None:
            return None
        for tensor, operand in zip(inputs, operands, strict=True):
            if operand.trace is None:
                return self.save_tensor(tensor, operand.provenance)
        return roots[0]

    def add_candidate(
        self,
        saved_input: SavedTensor,
        saved_output: SavedTensor,
        definition: Expression | ActivationFunction,
        scope: ModuleScope,
        is_builtin: bool,
    ) -> Candidate:
        """Create a candidate, which is pending if `is_builtin`. See `Candidate` for the fields."""
        call_index = next(self._call_indices)
        candidate = Candidate(saved_input, saved_output, definition, scope, call_index, is_builtin)
        if is_builtin:
            self.pending[candidate] = None
        return candidate

    def discard_candidate(self, candidate: Candidate) -> None:
        """Discard a candidate that turned out to be part of a larger one."""
        self.pending.pop(candidate, None)
        for predecessor in candidate.predecessors:
            self.discard_candidate(predecessor)

    def _handle_elementwise_result(self, call: _ElementwiseCall, result: Tensor) -> TensorInfo:
        root = call.root
        if root is None:
            root = self.save_tensor(result, call.operands[0].provenance)
            root.is_rectified = True
        operand_candidates = [
            operand.candidate for operand in call.operands if operand.trace and operand.candidate
        ]
        parts = tuple(dict.fromkeys(operand_candidates))
        keeps_filters = call.is_affine and not parts
        provenance = derive_elementwise(root.provenance, call.expression, keeps_filters)
        trace = ElementwiseTrace(
            root, call.expression, call.operation_count, call.is_activation_like
        )
        if keeps_filters:
            return TensorInfo(provenance, trace)
        if call.is_affine and len(parts) == 1 and parts[0].is_standalone:
            return TensorInfo(provenance, trace, parts[0])

        output = self.save_tensor(result, provenance)
        if call.builtin_expression is not None:
            saved_input = call.builtin_input or self.save_tensor(
                result, call.operands[0].provenance
            )
            candidate = self.add_candidate(
                saved_input, output, call.builtin_expression, call.scope, is_builtin=True
            )
            candidate.predecessors = parts
            return TensorInfo(provenance, trace, candidate)

        candidate = self.add_candidate(root, output, call.expression, call.scope, is_builtin=False)
        if len(operand_candidates) == len(call.operands):
            candidate.inner = _find_common_inner(parts)
        if result.is_floating_point():
            if call.is_activation_like:
                self.pending[candidate] = None
            for part in parts:
                self.discard_candidate(part)
        return TensorInfo(provenance, trace, candidate)

    def _handle_gated_result(
        self, candidate: Candidate, content: SavedTensor, result: Tensor
    ) -> TensorInfo:
        unit_axis = candidate.input.provenance.unit_axis or content.provenance.unit_axis
        parents = (
            candidate.output.provenance.align_to_axis(unit_axis),
            content.provenance.align_to_axis(unit_axis),
        )
        source = drop_filters(content.provenance.source)
        provenance = derive_provenance(unit_axis, source, bounds.bound_product, parents)
        candidate.gate = candidate.output
        candidate.content = content
        candidate.output = self.save_tensor(result, provenance)
        candidate.inner = None
        candidate.gradient_edge = None
        return TensorInfo(provenance, candidate=candidate)

    def _trace_unit_function(
        self, call: Call, tensors: list[Tensor], inputs: list[Tensor], scope: ModuleScope
    ) -> ResultHandler | None:
        """Trace a call that has a parameter for each unit, or whose operands had one."""
        operands = [self._registry[x] for x in inputs]
        extends_candidate = extends_unit_candidate(call, operands)
        root_provenance = find_common_root(operands, skips_nearest=extends_candidate)
        if root_provenance is None:
            return None
        expression = build_expression(
            self._registry,
            call,
            inputs[0],
            partial(compose_expression, root_provenance),
            allows_unit_tensors=True,
        )
        traces = [trace for info in operands for trace in list_traces(info, root_provenance)]
        operation_count = 1 + sum(trace.operation_count for trace in traces)
        if expression is None or operation_count > _MAX_OPERATION_COUNT:
            return None
        axes = {unit_tensor.axis for unit_tensor in list_unit_tensors(expression)}
        if len(axes) != 1 or root_provenance.unit_axis not in (None, *axes):
            return None

        roots = [trace.root for trace in traces if trace.root.provenance is root_provenance]
        root = roots[0] if roots else self.save_tensor(inputs[0], root_provenance)
        is_activation_like = bool(expression.collect_names() & operations.ACTIVATION_LIKE)
        origin = ElementwiseTrace(root, expression, operation_count, is_activation_like)
        parts = tuple(dict.fromkeys(info.candidate for info in operands if info.candidate))
        is_scaling = len(inputs) == 1 and is_affine_call(call, inputs)
        # The provenance of an in-place call's target must be read before the write invalidates it.
        target_provenance = None
        if call.in_place:
            target_provenance = propagate_provenance(call, tensors, tensors[0], self._registry)

        def handle_result(result: Tensor) -> TensorInfo:
            provenance = target_provenance or propagate_provenance(
                call, tensors, result, self._registry
            )
            output = self.save_tensor(result, provenance)
            output.origin = origin
            trace = ElementwiseTrace(output, INPUT_VARIABLE, 0, is_activation_like=False)
            candidate = parts[0] if parts else None
            if result.is_floating_point() and not is_scaling:
                inner_parts = tuple(
                    info.candidate
                    for info in operands
                    if info.candidate and info.provenance is not root_provenance
                )
                candidate = (
                    self._add_unit_candidate(origin, output, scope, inner_parts) or candidate
                )
            return TensorInfo(provenance, trace, candidate)

        return handle_result

    def _add_unit_candidate(
        self,
        origin: ElementwiseTrace,
        output: SavedTensor,
        scope: ModuleScope,
        parts: tuple[Candidate, ...],
    ) -> Candidate | None:
        """Replace `parts` by the candidate of `origin`, unless that is linear or only a step."""
        root = origin.root
        function = self._unit_analyzer.analyze_expression(origin.expression)
        is_plausible = origin.is_activation_like or function.name == "snake"
        if function.name == "linear" or not is_plausible:
            return None
        if root.provenance.unit_axis is None:
            axis = list_unit_tensors(origin.expression)[0].axis
            output.provenance.unit_axis = axis
        saved_output = self.save_tensor(output.values, output.provenance)
        candidate = self.add_candidate(root, saved_output, function, scope, is_builtin=False)
        self.pending[candidate] = None
        candidate.inner = _find_common_inner(parts)
        for part in parts:
            self.discard_candidate(part)
        return candidate


def _is_clamp(candidate: Candidate | None) -> bool:
    """Whether `candidate` only limits the range of its input, perhaps with a scale and a shift."""
    if candidate is None or candidate.is_standalone:
        return False
    if not isinstance(candidate.definition, Expression):
        return False
    names = candidate.definition.collect_names() - operations.ARITHMETIC
    return names == {"clamp", INPUT_VARIABLE.name} and len(candidate.function.flat_pieces) == 2


def _find_common_inner(parts: tuple[Candidate, ...]) -> Candidate | None:
    """Return the standalone activation that all `parts` are functions of, if there is one."""
    inners = {part.inner or part for part in parts}
    if len(inners) != 1:
        return None
    inner = inners.pop()
    return inner if inner.is_standalone else None
