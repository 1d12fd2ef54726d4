"""Expression graphs. Nodes are interned, so equal subexpressions are computed only once."""

from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass
from typing import Protocol
from weakref import WeakValueDictionary

from bendlab.engine.formulas.kernels import KERNELS
from bendlab.engine.numerics import ignore_float_errors
from bendlab.engine.types import Array


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """A constant, a variable, or an operation on other nodes.

    Create nodes with this module's functions, so that equal nodes are identical and compare with
    `is`. The operators drop factors of one and terms of zero, which keeps derivatives short.
    `&` and `|` combine conditions, for which `ONE` is true and `ZERO` is false.

    Attributes:
        op: "constant", "variable", or a key of `KERNELS`.
        args: The operands of an operation.
        number: The value of a constant.
        name: The name of a variable.
    """

    op: str
    args: tuple[Node, ...] = ()
    number: float = 0.0
    name: str = ""

    @property
    def is_constant(self) -> bool:
        """Whether this node is a number."""
        return self.op == "constant"

    def __add__(self, other: Node) -> Node:
        if self is ZERO:
            return other
        if other is ZERO:
            return self
        return apply_operation("add", self, other)

    def __sub__(self, other: Node) -> Node:
        if self is ZERO:
            return -other
        if other is ZERO:
            return self
        return apply_operation("subtract", self, other)

    def __mul__(self, other: Node) -> Node:
        if self is ZERO or other is ZERO:
            return ZERO
        if self is ONE:
            return other
        if other is ONE:
            return self
        return apply_operation("multiply", self, other)

    def __truediv__(self, other: Node) -> Node:
        if self is ZERO or other is ONE:
            return self
        return apply_operation("divide", self, other)

    def __neg__(self) -> Node:
        if self.op == "negative":
            return self.args[0]
        return apply_operation("negative", self)

    def __and__(self, other: Node) -> Node:
        if self is ZERO or other is ZERO:
            return ZERO
        if self is ONE or self is other:
            return other
        if other is ONE:
            return self
        return apply_operation("and", self, other)

    def __or__(self, other: Node) -> Node:
        if self is ONE or other is ONE:
            return ONE
        if self is ZERO or self is other:
            return other
        if other is ZERO:
            return self
        return apply_operation("or", self, other)


class SymbolicFunction(Hashable, Protocol):
    """The members of `Formula` that its analyses read. `Formula` itself imports those analyses."""

    variables: tuple[str, ...]

    @property
    def root(self) -> Node:
        """The expression graph of the value."""

    @property
    def node_slopes(self) -> list[dict[Node, Node]]:
        """For each variable, the derivative of every node under `root`."""

    def __call__(self, *inputs: Array) -> Array:
        """Evaluate the function on an array for each variable."""


_interned_nodes: WeakValueDictionary[object, Node] = WeakValueDictionary()


def make_constant(number: float) -> Node:
    """Return the node for `number`."""
    number = float(number) + 0.0  # Adding 0.0 turns −0.0 into 0.0.
    return _interned_nodes.setdefault(number.hex(), Node("constant", number=number))


def make_variable(name: str) -> Node:
    """Return the node for the variable `name`."""
    return _interned_nodes.setdefault(("variable", name), Node("variable", name=name))


def apply_operation(op: str, *args: Node) -> Node:
    """Return the node for an operation.

    Args:
        op: A key of `KERNELS`.
        *args: The operands.

    Returns:
        The operation's node, or a constant if every operand is constant.
    """
    if args[0].is_constant and all(arg.is_constant for arg in args):
        return _fold_constants(op, args)
    key = (op, *map(id, args))
    return _interned_nodes.get(key) or _interned_nodes.setdefault(key, Node(op, args))


@ignore_float_errors
def _fold_constants(op: str, args: tuple[Node, ...]) -> Node:
    return make_constant(KERNELS[op](*(arg.number for arg in args)))


def make_selection(condition: Node, if_true: Node, if_false: Node) -> Node:
    """Return the node for `if_true if condition else if_false`, applied elementwise."""
    if condition is ZERO:
        return if_false
    if condition.is_constant or if_true is if_false:
        return if_true
    return apply_operation("select", condition, if_true, if_false)


def sort_topologically(roots: Iterable[Node]) -> list[Node]:
    """Return every node under `roots` once, with each node after its arguments."""
    visited: dict[Node, None] = {}
    stack = list(roots)
    while stack:
        unvisited_args = [arg for arg in stack[-1].args if arg not in visited]
        if unvisited_args:
            stack += unvisited_args
        else:
            visited[stack.pop()] = None
    return list(visited)


def contains_operation(root: Node, operations: Collection[str]) -> bool:
    """Return whether any node under `root` applies one of `operations`."""
    return any(node.op in operations for node in sort_topologically([root]))


ZERO = make_constant(0)
ONE = make_constant(1)
TWO = make_constant(2)
