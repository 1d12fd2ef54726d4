"""Operations that merge branches of a traced module into one sequence of steps.

Values that are computed from a common ancestor start with the same step objects, so the first
index at which their steps differ is where the module branches. A sum of branches becomes a skip
connection, and a product becomes a gate.
"""

from collections.abc import Sequence
from itertools import takewhile

import numpy as np

from bendlab.engine import limits
from bendlab.engine.layers import Sparse
from bendlab.pytorch.importing.ir import (
    BranchSum,
    Elementwise,
    Gate,
    Gather,
    Linear,
    SkipConnection,
    Step,
    Steps,
    TracedValue,
    compose_formula,
    create_eye,
    fold_affine_steps,
    get_output_width,
    has_learned_weights,
    has_structured_steps,
    is_affine,
    substitute_variables,
)

_MAX_BRANCH_STEPS = 16 * limits.MAX_LAYERS


def split_branches(values: Sequence[TracedValue]) -> tuple[TracedValue, list[Steps]]:
    """Find where the computations of several values diverge.

    Args:
        values: Values that are traced from the same input.

    Returns:
        Their last common ancestor, and the steps from it to each value.
    """
    prefix_length = 0
    for steps in zip(*(value.steps for value in values), strict=False):
        if any(step is not steps[0] for step in steps):
            break
        prefix_length += 1
    ancestor = TracedValue(values[0].input_width, values[0].steps[:prefix_length])
    return ancestor, [value.steps[prefix_length:] for value in values]


def combine_elementwise(formula: str, left: TracedValue, right: TracedValue) -> TracedValue | None:
    """Express a binary operation as one activation of the operands' common ancestor.

    Args:
        formula: The operation, in the variables `a` and `b`.
        left: The value of `a`.
        right: The value of `b`.

    Returns:
        The result, or None unless both operands are elementwise functions of their ancestor.
    """
    ancestor, branches = split_branches([left, right])
    left_formula, right_formula = map(compose_formula, branches)
    if left_formula is None or right_formula is None:
        return None
    combined = substitute_variables(formula, a=left_formula, b=right_formula)
    return ancestor.apply_steps(Elementwise(combined))


def add_values(left: TracedValue, right: TracedValue) -> TracedValue:
    """Return `left + right`, as an activation, a skip connection or a linear step."""
    activation = combine_elementwise("a + b", left, right)
    if activation is not None:
        return activation

    ancestor, branches = split_branches([left, right])
    shorter, longer = sorted(branches, key=len)
    if not shorter and (has_learned_weights(longer) or not is_affine(*longer)):
        return ancestor.apply_steps(_create_skip_connection(longer))

    if has_structured_steps(ancestor.steps + shorter + longer):
        return ancestor.apply_steps(_create_branch_sum(branches))

    if is_affine(*shorter, *longer):
        first, second = (fold_affine_steps(branch, ancestor.width) for branch in branches)
        biases = [term.bias for term in (first, second) if term.bias is not None]
        bias = np.sum(biases, axis=0) if biases else None
        is_learned = has_learned_weights(shorter + longer)
        return ancestor.apply_steps(Linear(first.weight + second.weight, bias, is_learned))

    width = left.width
    sum_of_halves = create_eye(width, 2 * width) + create_eye(width, 2 * width, offset=width)
    return concatenate_values([left, right]).apply_steps(Linear(sum_of_halves))


def gate_values(left: TracedValue, right: TracedValue) -> TracedValue:
    """Return the elementwise product `left * right`, as a gate."""
    ancestor, branches = split_branches([left, right])
    for gate, content in (branches, branches[::-1]):
        affine_prefix = tuple(takewhile(is_affine, gate))
        formula = compose_formula(gate[len(affine_prefix) :])
        if formula and is_affine(*content):
            return ancestor.apply_steps(Gate(affine_prefix, formula, content))

    left_indices = np.arange(left.width)
    right_indices = left_indices + left.width
    product = Gate(gate=(Gather(left_indices),), formula="z", content=(Gather(right_indices),))
    return concatenate_values([left, right]).apply_steps(product)


def concatenate_values(values: Sequence[TracedValue]) -> TracedValue:
    """Concatenate values into one vector.

    In a convolutional network, each branch is padded with zeros and the results are added.
    A dense network must stay trainable, so its branches run one after another. The common ancestor
    is padded with zeros, and each nonlinear branch becomes a skip connection that reads the
    ancestor and writes to its own slice of the padding.

    Args:
        values: Values that are traced from the same input.

    Returns:
        A value whose width is the sum of theirs.

    Raises:
        InputError: If the result exceeds the limit on weights or on steps in a branch.
    """
    ancestor, branches = split_branches(values)
    if len(values) == 1:
        return values[0]
    if any(has_structured_steps(value.steps) for value in values):
        widths = [value.width for value in values]
        return ancestor.apply_steps(_create_branch_sum(_pad_branches(branches, widths)))

    width = ancestor.width
    nonlinear_branches = [branch for branch in branches if not is_affine(*branch)]
    padded_width = width + sum(get_output_width(branch, width) for branch in nonlinear_branches)

    steps: list[Step] = []
    if nonlinear_branches:
        steps.append(Linear(create_eye(padded_width, width)))
    read_ancestor = Linear(create_eye(width, padded_width))
    # Each readout maps the padded vector to one of `values`.
    readouts = []
    offset = width
    for branch in branches:
        if is_affine(*branch):
            readouts.append(fold_affine_steps((read_ancestor, *branch), padded_width))
            continue
        branch_width = get_output_width(branch, width)
        write_slice = Linear(create_eye(padded_width, branch_width, -offset))
        steps.append(_create_skip_connection((read_ancestor, *branch, write_slice)))
        readouts.append(Linear(create_eye(branch_width, padded_width, offset)))
        offset += branch_width

    weight = np.concatenate([readout.weight for readout in readouts])
    biases = [
        np.zeros(len(readout.weight)) if readout.bias is None else readout.bias
        for readout in readouts
    ]
    bias = np.concatenate(biases)
    return ancestor.apply_steps(*steps, Linear(weight, bias if bias.any() else None))


def _pad_branches(branches: list[Steps], widths: list[int]) -> list[Steps]:
    """Extend each branch to write its result to its own slice of a vector of zeros."""
    owners = np.arange(len(widths)).repeat(widths)[:, None]
    positions = np.concatenate([np.arange(width) for width in widths])[:, None]
    return [
        (*branch, Sparse(positions * (owners == index), owners == index, inputs=widths[index]))
        for index, branch in enumerate(branches)
    ]


def _create_branch_sum(branches: list[Steps]) -> BranchSum:
    return BranchSum(tuple(branches), _count_steps(sum(branches, ())))


def _create_skip_connection(steps: Steps) -> SkipConnection:
    return SkipConnection(steps, _count_steps(steps))


def _count_steps(steps: Steps) -> int:
    # Common subexpressions are duplicated, so the step count can double at every nesting level.
    step_count = sum(
        step.step_count if isinstance(step, SkipConnection | BranchSum) else 1 for step in steps
    )
    limits.require_at_most(step_count, _MAX_BRANCH_STEPS, "operations in a branch")
    return step_count
