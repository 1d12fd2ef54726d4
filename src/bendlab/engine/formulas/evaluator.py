"""Compilation of expression graphs to a flat list of NumPy calls."""

from collections.abc import Callable, Sequence
from typing import Any

from bendlab.engine.formulas.expression import (
    ONE,
    Node,
    apply_operation,
    make_variable,
    sort_topologically,
)
from bendlab.engine.formulas.kernels import KERNELS

type _Instruction = tuple[Callable[..., Any], list[int], int, list[int]]
"""A kernel, its argument slots, its result slot, and the slots to release after the call."""


class Program:
    """Expressions compiled once, to be evaluated many times.

    Every node has a slot that holds its value during a call.

    Args:
        variables: The names of the inputs, in the order that a call takes them.
        outputs: The expressions to compute.
    """

    def __init__(self, variables: Sequence[str], outputs: Sequence[Node]) -> None:
        inputs = [make_variable(name) for name in variables]
        outputs = _expand_sigmoids(outputs)
        nodes = inputs + [node for node in sort_topologically(outputs) if node not in inputs]
        slot_indices = {node: index for index, node in enumerate(nodes)}
        last_user = {arg: node for node in nodes for arg in node.args}

        self._initial_values = [node.number for node in nodes[len(inputs) :]]
        self._output_slots = [slot_indices[node] for node in outputs]
        self._instructions: list[_Instruction] = []
        for node in nodes:
            if not node.args:
                continue
            arg_slots = [slot_indices[arg] for arg in node.args]
            # Releasing a value after its last use lets NumPy reuse memory that is still in cache.
            released_slots = [
                slot_indices[arg]
                for arg in node.args
                if last_user[arg] is node and arg not in outputs
            ]
            instruction = (KERNELS[node.op], arg_slots, slot_indices[node], released_slots)
            self._instructions.append(instruction)

    def __call__(self, *inputs: Any) -> list[Any]:
        """Evaluate the outputs.

        Args:
            *inputs: An array for each variable, all of one shape.

        Returns:
            An array of that shape for each output, or a float for an output that is constant.
        """
        slots: list[Any] = [*inputs, *self._initial_values]
        for kernel, arg_slots, result_slot, released_slots in self._instructions:
            slots[result_slot] = kernel(*[slots[index] for index in arg_slots])
            for index in released_slots:
                slots[index] = None
        return [slots[index] for index in self._output_slots]


def _expand_sigmoids(outputs: Sequence[Node]) -> list[Node]:
    """Rewrite `outputs` so that σ(u) and the σ(−u) in its derivative share one exponential."""
    rewritten: dict[Node, Node] = {}
    for node in sort_topologically(outputs):
        args = [rewritten[arg] for arg in node.args]
        if node.op == "sigmoid":
            u = args[0]
            if u.op == "negative":
                exponential = ONE / apply_operation("exp", u)
            else:
                exponential = apply_operation("exp", -u)
            rewritten[node] = ONE / (ONE + exponential)
        else:
            rewritten[node] = apply_operation(node.op, *args) if args else node
    return [rewritten[node] for node in outputs]
