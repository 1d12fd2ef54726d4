"""`Formula`: the value, derivatives and flat regions of a function given as text."""

import math
import re
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from bendlab.engine.errors import InputError, format_value
from bendlab.engine.formulas.budget import count_operations
from bendlab.engine.formulas.derivatives import (
    NONSMOOTH_OPERATIONS,
    PARTIAL_OPERATIONS,
    differentiate,
)
from bendlab.engine.formulas.enclosure import build_tie_condition, enclose_formula, find_exact_nodes
from bendlab.engine.formulas.evaluator import Program
from bendlab.engine.formulas.expression import (
    ZERO,
    Node,
    apply_operation,
    contains_operation,
    make_constant,
    make_selection,
    make_variable,
    sort_topologically,
)
from bendlab.engine.formulas.intervals import Interval
from bendlab.engine.formulas.lowering import lower_syntax_tree
from bendlab.engine.formulas.parser import parse_formula
from bendlab.engine.formulas.registry import ACTIVATIONS
from bendlab.engine.formulas.structure import build_linear_and_flat_conditions, build_zero_condition
from bendlab.engine.types import Array, Mask

_UNDERFLOW_REPLACEMENT = 1e-300
"""The magnitude that `linearize_generic` gives a value that underflowed to 0."""


class _TieResolution(NamedTuple):
    """Where float64 cannot decide a branch, and what bounds prove about the formula there."""

    undecided: Mask
    is_constant: Mask
    is_zero: Mask


class Formula:
    """An elementwise function such as `z*tanh(softplus(z))`.

    The constructor only validates the text; graphs and programs are built on first use. Methods
    take an array for each variable, all of one shape, and return arrays of that shape. They do
    not suppress NumPy's warnings, so call them under `ignore_float_errors`.

    Args:
        text: The formula.
        variables: The names of its inputs.
        beta: The β of any `silu` in it.

    Attributes:
        variables: The names of the inputs.
        operation_count: The number of primitive operations in the formula.

    Raises:
        FormulaError: If `text` is not a valid formula in `variables`.
    """

    def __init__(self, text: str, variables: tuple[str, ...] = ("z",), beta: float = 1.0) -> None:
        self.variables = variables
        self.operation_count = count_operations(parse_formula(text, variables))
        self._text = text
        self._beta = beta

    def __call__(self, *inputs: Array) -> Array:
        """Evaluate the formula."""
        return _broadcast_constant(self._value_program(*inputs)[0], inputs[0])

    def linearize(self, *inputs: Array) -> list[Array]:
        """Evaluate the formula and its derivatives.

        Args:
            *inputs: An array for each variable.

        Returns:
            The value, then the slope along each variable. At a kink, that is the left slope.
        """
        results = self._linearization_program(*inputs)
        return [_broadcast_constant(result, inputs[0]) for result in results]

    def linearize_generic(self, *inputs: Array, generic_slope: Array) -> list[Array]:
        """Evaluate like `linearize`, but return zero only where the true result is zero.

        A slope on a curved piece may underflow, or cancel against another through rounding, so it
        is replaced. Slopes on linear pieces are exact, and are returned unchanged.

        Args:
            *inputs: An array for each variable.
            generic_slope: The nonzero replacement for the first variable's slope, broadcastable
                to the inputs. The second variable gets its square, so that the two differ.

        Returns:
            The value, then the generic slope along each variable.
        """
        value, *slopes = self.linearize(*inputs)
        conditions = self._exactness_program(*inputs)
        is_zero, *exact_masks = (np.asarray(condition, dtype=bool) for condition in conditions)
        ties = self._resolve_ties(*inputs)
        if ties is not None:
            is_zero = np.where(ties.undecided, ties.is_zero, is_zero)
            exact_masks = [np.where(ties.undecided, ties.is_constant, mask) for mask in exact_masks]
            slopes = [np.where(ties.undecided, 0.0, slope) for slope in slopes]
        if not self.is_exact:
            has_underflowed = (value == 0) & ~is_zero
            value = np.where(has_underflowed, np.copysign(_UNDERFLOW_REPLACEMENT, value), value)
        results = [value]
        for index, slope in enumerate(slopes):
            results.append(np.where(exact_masks[index], slope, generic_slope ** (1 + index)))
        return results

    def is_flat_at(self, z: Array) -> Mask:
        """Mark where the formula is constant on the left of `z`. Underflow does not count."""
        is_flat = _broadcast_condition(self._flatness_program(z)[0], z)
        ties = self._resolve_ties(z)
        if ties is None:
            return is_flat
        return np.where(ties.undecided, ties.is_constant, is_flat)

    def find_zeros(self, z: Array) -> Mask:
        """Mark where the true value at `z` is zero. Underflow does not count."""
        if self.is_exact:
            value = self(z)
        else:
            value, _ = self.linearize_generic(z, generic_slope=np.ones(()))
        is_zero: Mask = value == 0
        return is_zero

    def enclose(self, *inputs: Interval) -> tuple[Interval, Mask]:
        """Bound the true value, and mark where a branch is undecided; see `enclose_formula`."""
        return enclose_formula(self.root, dict(zip(self.variables, inputs, strict=True)))

    def find_near_ties(self, *inputs: Array) -> Mask:
        """Mark where a small error could change a branch, or make a value or slope zero."""
        return _broadcast_condition(self._tie_program(*inputs)[0], inputs[0])

    @cached_property
    def root(self) -> Node:
        """The expression graph of the value."""
        scope = {name: make_variable(name) for name in self.variables}
        return lower_syntax_tree(parse_formula(self._text, self.variables), scope, self._beta)

    @cached_property
    def node_slopes(self) -> list[dict[Node, Node]]:
        """For each variable, the derivative of every node under `root`."""
        return [differentiate(self.root, name) for name in self.variables]

    @cached_property
    def slopes(self) -> list[Node]:
        """The expression graph of the slope along each variable."""
        slopes = [node_slopes[self.root] for node_slopes in self.node_slopes]
        if not contains_operation(self.root, PARTIAL_OPERATIONS):
            return slopes
        # log(z) has no slope for z < 0, although its derivative 1/z has a value there.
        is_undefined = apply_operation("isnan", self.root)
        return [make_selection(is_undefined, make_constant(math.nan), slope) for slope in slopes]

    @cached_property
    def is_identity(self) -> bool:
        """Whether the formula is its first variable."""
        return self.root is make_variable(self.variables[0])

    @cached_property
    def is_exact(self) -> bool:
        """Whether the value cannot saturate, as in ReLU; see `find_exact_nodes`."""
        return self.root in find_exact_nodes(self.root)

    @cached_property
    def has_branches(self) -> bool:
        """Whether the formula uses abs, max or min."""
        return contains_operation(self.root, NONSMOOTH_OPERATIONS)

    @cached_property
    def has_zero_slope(self) -> bool:
        """Whether a slope can be proved zero anywhere. GELU's and the sigmoid's cannot."""
        if self.has_branches:
            return True
        return any(build_zero_condition(slope) is not ZERO for slope in self.slopes)

    def _resolve_ties(self, *inputs: Array) -> _TieResolution | None:
        """Bound the formula where a comparison nearly ties. Return None if none does."""
        if not self._compares_rounded_values:
            return None
        is_tied = self.find_near_ties(*inputs)
        if not is_tied.any():
            return None
        bounds, undecided = self.enclose(*(Interval(x[is_tied], x[is_tied]) for x in inputs))
        masks = np.zeros((3, *is_tied.shape), dtype=bool)
        masks[:, is_tied] = (undecided, bounds.is_constant, bounds.is_zero)
        return _TieResolution(*masks)

    @cached_property
    def _compares_rounded_values(self) -> bool:
        exact_nodes = find_exact_nodes(self.root)
        return any(
            node.op in NONSMOOTH_OPERATIONS and node not in exact_nodes
            for node in sort_topologically([self.root])
        )

    @cached_property
    def _value_program(self) -> Program:
        return Program(self.variables, [self.root])

    @cached_property
    def _linearization_program(self) -> Program:
        return Program(self.variables, [self.root, *self.slopes])

    @cached_property
    def _tie_program(self) -> Program:
        roots = [self.root, *self.slopes] if self.has_zero_slope else []
        return Program(self.variables, [build_tie_condition(roots)])

    @cached_property
    def _flatness_program(self) -> Program:
        _, is_flat = build_linear_and_flat_conditions(self.root, self.node_slopes[0])
        return Program(self.variables, [is_flat])

    @cached_property
    def _exactness_program(self) -> Program:
        """Computes where the value is truly zero, then where each slope is exact."""
        conditions = [build_zero_condition(self.root)]
        for node_slopes, slope in zip(self.node_slopes, self.slopes, strict=True):
            is_linear, _ = build_linear_and_flat_conditions(self.root, node_slopes)
            conditions.append(is_linear | build_zero_condition(slope))
        return Program(self.variables, conditions)


def _broadcast_constant(result: Any, template: Array) -> Array:
    array: Array = np.full(template.shape, result) if type(result) is float else result
    return array


def _broadcast_condition(condition: Any, template: Array) -> Mask:
    return np.broadcast_to(np.asarray(condition, dtype=bool), template.shape)


def normalize_activation(activation: str) -> str:
    """Convert an activation's name to its key in `ACTIVATIONS`, such as `ReLU` to `relu`.

    Args:
        activation: A name or a formula in z.

    Returns:
        The key, or a formula unchanged.

    Raises:
        InputError: If `activation` is not a string, or is "swiglu", which is a kind of layer.
    """
    if not isinstance(activation, str):
        raise InputError(
            f"Expected an activation's name or a formula in z, got {format_value(activation)}."
        )
    name = activation.strip().lower()
    if name == "swiglu":
        raise InputError('SwiGLU is a gated layer: use activation="silu" with a gate.')
    return name if name in ACTIVATIONS else activation


@lru_cache(maxsize=1024)
def compile_activation(activation: str, beta: float = 1.0) -> Formula:
    """Return the cached `Formula` of an activation.

    Args:
        activation: A key of `ACTIVATIONS`, or a formula in z.
        beta: The β of `silu`.

    Returns:
        The formula, which all layers with these arguments share.

    Raises:
        FormulaError: If `activation` is neither a key nor a valid formula.
    """
    text = f"{activation}(z)" if activation in ACTIVATIONS else activation
    return Formula(text, ("z",), beta)


def parse_number(text: str) -> float:
    """Evaluate a number that a user typed.

    Args:
        text: A formula without variables, such as `1/3` or `sqrt(2)`. It may have a decimal
            comma, as in `-0,5`.

    Returns:
        The finite value.

    Raises:
        InputError: If `text` is empty, invalid, not finite, or ambiguous like `1,000`.
    """
    if not text.strip():
        raise InputError("Expected a number such as -0.5, 1/3 or sqrt(2), got nothing.")
    if re.fullmatch(r"\s*[-+−]?[1-9]\d{0,2},000\s*", text):
        raise InputError(
            f"{format_value(text)} could hold a decimal comma or a thousands separator. "
            "Write it without the comma."
        )
    # Only max and min take several arguments; any other comma is a decimal point.
    has_argument_list = re.search("max|min", text, re.IGNORECASE)
    formula = text if has_argument_list else text.replace(",", ".")
    number = lower_syntax_tree(parse_formula(formula, ()), {}).number
    if not math.isfinite(number):
        raise InputError(f"Expected a finite number, but {format_value(text)} is not one.")
    return number
