"""Finds the operation that gives a NaN or cuts a gradient, in a second run of a faulty batch.

It reads the result of every operation, forward and backward, which is too slow for every batch.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import torch
from msgspec.structs import replace
from torch import Tensor
from torch.autograd.function import BackwardCFunction
from torch.autograd.graph import Node

from bendlab.lab.model.measurements import GradientCut, GradientState, NonFiniteOrigin
from bendlab.pytorch.inspection import operations
from bendlab.pytorch.inspection.observers import TensorTable
from bendlab.pytorch.inspection.operations import Call
from bendlab.pytorch.inspection.structure import is_measurable
from bendlab.pytorch.inspection.tensor_registry import list_tensors

type _Stage = Literal["input", "parameter", "forward", "loss", "backward"]
type _Gradients = tuple[Tensor | None, ...]


@dataclass(eq=False)
class _Step:
    """One operation of the forward pass. Each `bits` attribute is a bit set of parameters.

    Attributes:
        index: Its position in call order.
        operation: Its name.
        module_name: The path of the running module.
        operand_bits: The parameters among its operands.
        overflow_operation: The operation that made one of its operands or results infinite.
        has_zero_weight: Whether an operand is zero because a parameter that will train is.
        detached_bits: The parameters that it removes from the autograd graph.
        zeroed_bits: The parameters to which it passes a gradient of exactly zero.
    """

    index: int
    operation: str
    module_name: str
    operand_bits: int = 0
    overflow_operation: str = ""
    has_zero_weight: bool = False
    detached_bits: int = 0
    zeroed_bits: int = 0


class _TensorState(NamedTuple):
    """What a tensor inherits from the operations that computed it.

    Attributes:
        parameter_bits: The parameters that autograd connects it to.
        detaching_steps: A bit set of the earlier steps whose result left the autograd graph.
        origin: The origin of its NaN or infinity. None if it has none, or only the infinities
            that the code asked for, as in an attention mask.
        has_deliberate_infinity: Whether it has such infinities.
        module_name: The path of the module that computed it.
    """

    parameter_bits: int = 0
    detaching_steps: int = 0
    origin: NonFiniteOrigin | None = None
    has_deliberate_infinity: bool = False
    module_name: str = ""


class FaultLocator:
    """Observes one forward and backward pass. As a context manager, it frees the graph on exit.

    Args:
        parameters: The model's parameters, by path.
        states: The outcome of the earlier backward passes for each of them, in the same order.

    Attributes:
        stage: "forward" while the model runs. The caller sets it to "loss" afterward.
    """

    def __init__(self, parameters: dict[str, Tensor], states: list[GradientState]) -> None:
        self.stage: _Stage = "forward"
        self._names = list(parameters)
        self._indices = {id(tensor): index for index, tensor in enumerate(parameters.values())}
        self._absent_bits = _pack_bits([state == "absent" for state in states])
        self._zero_bits = _pack_bits([state == "zero" for state in states])
        self._zero_weight_bits = _pack_bits(
            [
                state == "finite" and not name.endswith("bias") and not tensor.any()
                for (name, tensor), state in zip(parameters.items(), states, strict=True)
            ]
        )
        self._steps: list[_Step] = []
        self._states: TensorTable[_TensorState] = TensorTable()
        self._node_bits: dict[Node, int] = {}
        self._escaped_steps = 0
        self._backward_origin: NonFiniteOrigin | None = None

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        self._node_bits.clear()  # The nodes' hooks refer to this object, so they form a cycle.

    def record_inputs(self, tensors: list[Tensor]) -> None:
        """Check the tensors of the batch, before the model runs."""
        for tensor in tensors:
            self._states[tensor] = _TensorState(origin=_describe_origin(tensor, "input", "", ""))

    def record_call(self, call: Call, tensors: list[Tensor], result: Any, module_name: str) -> None:
        """Record an operation, as `CallObserver` does."""
        if call.name.startswith("new_") or call.name.endswith("_like"):
            tensors = []  # These read only the shape and the dtype.
        elif call.name in operations.COPIES or call.name.endswith("_as"):
            tensors = tensors[:1]
        step = _Step(len(self._steps), call.name, module_name)
        self._steps.append(step)
        outputs = list_tensors((result,))
        operands = [self._get_state(tensor) for tensor in tensors]
        parameter_bits = 0
        detaching_steps = 0
        for tensor, operand in zip(tensors, operands, strict=True):
            parameter_bits |= operand.parameter_bits
            detaching_steps |= operand.detaching_steps
            if id(tensor) in self._indices:
                step.operand_bits |= operand.parameter_bits
            if operand.parameter_bits & self._zero_weight_bits and is_measurable(tensor):
                step.has_zero_weight |= not tensor.any()
            if operand.origin and operand.origin.value == "infinity":
                step.overflow_operation = operand.origin.operation

        results: list[Tensor | None] = [*outputs] or [None]
        for output in results:
            is_attached = output is not None and output.requires_grad
            steps = detaching_steps
            if parameter_bits and not is_attached:
                step.detached_bits = parameter_bits
                step.operation = call.name if torch.is_grad_enabled() else "no_grad"
                steps |= 1 << step.index
            if output is None:  # A Python value can reach the loss in ways that cannot be traced.
                self._escaped_steps |= steps if result is not None else 0
                continue
            state = self._trace_non_finite(call, operands, output, module_name)
            self._states[output] = state._replace(
                parameter_bits=parameter_bits if is_attached else 0,
                detaching_steps=steps,
                module_name=module_name,
            )
            if state.origin and state.origin.value == "infinity":
                step.overflow_operation = state.origin.operation
            if output.grad_fn is not None:
                self._watch_nodes(output.grad_fn, step)

    def find_origin(self, objective: Tensor) -> NonFiniteOrigin | None:
        """Return the origin of a NaN or infinity in `objective`, or else in the backward pass."""
        return self._get_state(objective).origin or self._backward_origin

    def find_cuts(self, objective: Tensor) -> list[GradientCut]:
        """Return the operations between the parameters and `objective` that pass no gradient."""
        reached_steps = self._get_state(objective).detaching_steps | self._escaped_steps
        cuts: dict[tuple[str, str], GradientCut] = {}
        for step in self._steps:
            detached_bits = step.detached_bits if reached_steps >> step.index & 1 else 0
            detached_bits &= self._absent_bits
            bits = detached_bits or step.zeroed_bits & self._zero_bits
            if not bits:
                continue
            names = [name for index, name in enumerate(self._names) if bits >> index & 1]
            # Every layer under `no_grad` detaches its parameters, but they have a single cause.
            key = (step.operation, "" if step.operation == "no_grad" else step.module_name)
            cut = cuts.get(key) or GradientCut(
                kind="detached" if detached_bits else "zero",
                operation=step.operation,
                module=step.module_name,
                parameters=[],
                has_zero_weight=step.has_zero_weight and not detached_bits,
            )
            cuts[key] = replace(cut, parameters=list(dict.fromkeys(cut.parameters + names)))
        return list(cuts.values())

    def _get_state(self, tensor: Tensor) -> _TensorState:
        state = self._states.get(tensor)
        if state is None:
            index = self._indices.get(id(tensor))
            if index is None:
                # A buffer or a constant: infinity is deliberate there, and NaN is not.
                origin = _describe_origin(tensor, "input", "", "")
                is_deliberate = origin is not None and origin.value == "infinity"
                state = _TensorState(0, 0, None if is_deliberate else origin, is_deliberate)
            else:
                origin = _describe_origin(tensor, "parameter", "", self._names[index])
                state = _TensorState(tensor.requires_grad << index, origin=origin)
            self._states[tensor] = state
        if tensor.grad_fn is not None and not state.parameter_bits:
            # A custom Function computes its result without a graph, and attaches it afterward.
            step = _Step(len(self._steps), "", state.module_name)
            return state._replace(parameter_bits=self._watch_nodes(tensor.grad_fn, step))
        return state

    def _trace_non_finite(
        self, call: Call, operands: list[_TensorState], output: Tensor, module_name: str
    ) -> _TensorState:
        origin = _describe_origin(output, self.stage, call.name, module_name)
        if origin is None:
            return _TensorState()
        for operand in operands:
            if operand.origin:
                return _TensorState(origin=operand.origin)
        arguments = (*call.args, *call.kwargs.values())
        is_deliberate = (
            not operands
            or any(operand.has_deliberate_infinity for operand in operands)
            or any(isinstance(value, float) and math.isinf(value) for value in arguments)
        )
        if origin.value == "infinity" and is_deliberate:
            return _TensorState(has_deliberate_infinity=True)
        return _TensorState(origin=origin)

    def _watch_nodes(self, root: Node, step: _Step) -> int:
        """Attribute the new autograd nodes below `root` to `step`, and return its parameters."""
        stack = [root]
        while stack:
            node = stack[-1]
            children = [child for child, _ in node.next_functions if child is not None]
            new_children = [child for child in children if child not in self._node_bits]
            if new_children:
                stack += new_children
                continue
            stack.pop()
            if node in self._node_bits:
                continue
            index = self._indices.get(id(getattr(node, "variable", None)))
            bits = 0 if index is None else 1 << index
            for child in children:
                bits |= self._node_bits[child]
            self._node_bits[node] = bits
            if children:
                self._watch_node(node, step)
        return self._node_bits[root]

    def _watch_node(self, node: Node, step: _Step) -> None:
        if isinstance(node, BackwardCFunction):
            step = _Step(len(self._steps), node.name().removesuffix("Backward"), step.module_name)
            self._steps.append(step)
        child_bits = [self._node_bits[child] if child else 0 for child, _ in node.next_functions]
        node.register_hook(partial(self._check_gradients, step, child_bits))

    def _check_gradients(
        self, step: _Step, child_bits: list[int], outgoing: _Gradients, incoming: _Gradients
    ) -> None:
        has_gradient = any(
            gradient is not None and is_measurable(gradient) and gradient.any()
            for gradient in incoming
        )
        for gradient, bits in zip(outgoing, child_bits, strict=False):
            if gradient is None or not is_measurable(gradient):
                continue
            if has_gradient and not gradient.any():
                step.zeroed_bits |= bits & ~step.operand_bits
            if self._backward_origin is None:
                origin = _describe_origin(gradient, "backward", step.operation, step.module_name)
                if origin is not None:
                    overflow_operation = step.overflow_operation
                    self._backward_origin = replace(origin, overflow_operation=overflow_operation)


def _describe_origin(
    tensor: Tensor, stage: _Stage, operation: str, module_name: str
) -> NonFiniteOrigin | None:
    """Return a record that blames the operation, or None if `tensor` is finite."""
    is_checkable = tensor.is_floating_point() and tensor.itemsize > 1 and is_measurable(tensor)
    if not is_checkable or tensor.isfinite().all():
        return None
    return NonFiniteOrigin(
        stage=stage,
        operation=operation,
        module=module_name,
        value="nan" if tensor.isnan().any() else "infinity",
        dtype=str(tensor.dtype).removeprefix("torch."),
    )


def _pack_bits(flags: list[bool]) -> int:
    return sum(flag << index for index, flag in enumerate(flags))
