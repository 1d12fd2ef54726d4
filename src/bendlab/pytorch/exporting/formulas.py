"""Evaluation of formulas on PyTorch tensors."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from bendlab.engine.formulas.expression import ZERO, sort_topologically
from bendlab.engine.formulas.formula import Formula

# Every other operation is the function of the same name in `torch`.
_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "power": torch.pow,
    "max": torch.maximum,
    "min": torch.minimum,
    "softplus": partial(nn.functional.softplus, threshold=40),
}


class Instruction(NamedTuple):
    """One node of a formula, as plain values so that a module can be copied and saved.

    Attributes:
        name: The name of an operation or a variable.
        constant: The node's value, if it is a constant.
        operands: The indices of the earlier instructions that compute its arguments.
    """

    name: str
    constant: float
    operands: tuple[int, ...]


def compile_instructions(formula: Formula) -> list[Instruction]:
    """Return the instructions of `formula` in evaluation order. The last one is its result."""
    indices = {node: index for index, node in enumerate(sort_topologically([formula.root]))}
    instructions = []
    for node in indices:
        if node.op == "max" and ZERO in node.args:
            # At 0, the gradient of `torch.relu` is 0, while that of `torch.maximum` is 0.5.
            argument = node.args[1] if node.args[0] is ZERO else node.args[0]
            instructions.append(Instruction("relu", 0.0, (indices[argument],)))
        else:
            operands = tuple(indices[argument] for argument in node.args)
            instructions.append(Instruction(node.name or node.op, node.number, operands))
    return instructions


def evaluate_instructions(instructions: list[Instruction], **variables: Tensor) -> Tensor:
    """Evaluate a compiled formula.

    Args:
        instructions: The result of `compile_instructions`.
        **variables: A tensor for each variable, all of the same shape.

    Returns:
        A tensor of that shape, even if the formula is constant.
    """
    template = next(iter(variables.values()))
    values: list[Tensor] = []
    for name, constant, operands in instructions:
        if operands:
            function = _FUNCTIONS.get(name) or getattr(torch, name)
            values.append(function(*(values[index] for index in operands)))
        elif name in variables:
            values.append(variables[name])
        else:
            values.append(template.new_tensor(constant))
    return values[-1].expand_as(template)
