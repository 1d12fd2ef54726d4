"""One forward pass of the user's loop, and the gradient that later arrives at its output."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import Node
from torch.nn import Module

from bendlab.pytorch.inspection.boundaries import list_leaves
from bendlab.pytorch.inspection.operations import Call
from bendlab.pytorch.monitoring.measurement import StepRecorder
from bendlab.pytorch.monitoring.replay import ModuleCall, contract_outputs, select_outputs


class ForwardPass:
    """A pass, from the call of its module to the end of its backward pass.

    Args:
        module: The module that the loop called.
        call: Can repeat that call.
        is_training: Whether the model is in training mode.

    Attributes:
        module: As above.
        call: As above.
        is_training: As above.
        is_finished: Whether the forward pass has ended.
        cotangents: The gradient at each output that has received one, as `select_outputs` indexes
            them.
    """

    def __init__(self, module: Module, call: ModuleCall, is_training: bool) -> None:
        self.module = module
        self.call = call
        self.is_training = is_training
        self.is_finished = False
        self.cotangents: dict[int, Tensor] = {}
        self._has_watched_output = False
        self._replayed_outputs: list[Tensor] = []

    @property
    def is_backpropagated(self) -> bool:
        """Whether a backward pass has reached the output, or the output is unknown."""
        return bool(self.cotangents) or not self._has_watched_output

    def watch_outputs(self, output: Any) -> None:
        """End the forward pass, and keep the gradients that arrive at `output`."""
        self.is_finished = True
        outputs = select_outputs(output)
        for index, tensor in enumerate(outputs):
            if tensor.grad_fn is not None:
                tensor.register_hook(partial(_store_cotangent, self.cotangents, index))  # type: ignore[no-untyped-call]
        # With several outputs, the loss may read one that is not watched.
        attached = [leaf for leaf in list_leaves(output) if leaf.grad_fn is not None]
        self._has_watched_output = bool(attached) and len(attached) <= len(outputs)

    def replay_forward(self, recorder: StepRecorder, output: Any) -> None:
        """Measure a replay of this pass, whose real result was `output`."""
        recorder.record_inputs(self.call.arguments)
        replayed_output = self.call.replay_forward(recorder.tracer)
        recorder.record_output(replayed_output)
        self._replayed_outputs = select_outputs(replayed_output)
        # The loss reads the real output, which takes over the lineage of the replayed one.
        for replayed, real in zip(self._replayed_outputs, select_outputs(output), strict=False):
            copy = Call("clone", torch.clone, (replayed,), {}, in_place=False)
            recorder.structure.record_call(copy, [replayed], real, "")

    def replay_backward(self, recorder: StepRecorder) -> None:
        """Backpropagate the real cotangents through the replay, if there was one."""
        if self._replayed_outputs and self.cotangents:
            with torch.enable_grad():
                objective = contract_outputs(self._replayed_outputs, self.cotangents)
                recorder.gradients.backpropagate(objective)
        elif self._replayed_outputs:
            recorder.gradients.discard_requests()
        self._replayed_outputs = []


def _store_cotangent(cotangents: dict[int, Tensor], index: int, gradient: Tensor | None) -> None:
    if gradient is not None:
        cotangents[index] = gradient.detach()


def has_reentrant_checkpoint(output: Any) -> bool:
    """Return whether the autograd graph of `output` holds a reentrant checkpoint."""
    pending: list[Node | None] = [leaf.grad_fn for leaf in list_leaves(output)]
    visited: set[Node] = set()
    while pending:
        node = pending.pop()
        if node is not None and node not in visited:
            if "Checkpoint" in type(node).__name__:
                return True
            visited.add(node)
            pending += [child for child, _ in node.next_functions]
    return False
