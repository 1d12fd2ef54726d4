"""The provenance of a tensor: its unit axis, the layer that produced it, and its bounds."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from torch import Tensor

from bendlab.engine.numerics import ignore_float_errors
from bendlab.pytorch.inspection.bounds import UNBOUNDED, Bounds, merge_units

EXPERTS_KEY = -1
"""The key of a layer that routes each row through the weights of one of several experts."""


class SourceLayer(NamedTuple):
    """The last layer with weights that a tensor passed through.

    Attributes:
        name: The path of the module that applied the weights.
        key: Identifies the weights, or is 0 if they are unknown.
        get_filters: Returns the weights, shape (units, inputs, taps). It is None once the units
            are no longer an affine function of these filters' outputs alone.
    """

    name: str
    key: int = 0
    get_filters: Callable[[], Tensor] | None = None


@dataclass(slots=True, eq=False)
class Provenance:
    """A node of the graph that records how a tensor was computed.

    Attributes:
        unit_axis: The axis that indexes units, or None if it is unknown. It is negative, so that
            broadcasting preserves it.
        source: The last layer with weights.
        bounds_rule: Computes the bounds from those of `parents`. It runs only if a proof needs it.
        parents: The provenance of each argument of `bounds_rule`.
        key: A hash that is equal in all batches that take the same path through the same weights.
        is_constant: Whether the tensor depends on the weights alone.
        fill_value: The value of every element, for a tensor such as `zeros_like(x)`.
        is_pairwise: Whether it scores pairs of positions, as attention does, and so has no units.
        is_single_unit: Whether it is one unit whose axis was dropped, as by `squeeze`.
        is_opaque: Whether Python code may have computed or selected it from the data, so that it
            has no bounds.
    """

    unit_axis: int | None = None
    source: SourceLayer | None = None
    bounds_rule: Callable[..., Bounds] | None = None
    parents: tuple[Provenance, ...] = ()
    key: int = 0
    is_constant: bool = False
    fill_value: float | None = None
    is_pairwise: bool = False
    is_single_unit: bool = False
    is_opaque: bool = False
    _bounds: Bounds | None = field(default=None, repr=False)

    def make_opaque(self) -> None:
        """Discard the bounds, here and in every provenance that is derived from this one."""
        self.is_opaque = True
        self.bounds_rule = None
        self.parents = ()

    def align_to_axis(self, unit_axis: int | None) -> Provenance:
        """Return a provenance whose bounds hold for the units along `unit_axis`."""
        if unit_axis == self.unit_axis:
            return self
        return derive_provenance(unit_axis, None, merge_units, (self,))

    def copy_without_bounds(self) -> Provenance:
        """Return the provenance of the same units after an unknown change of their values."""
        return Provenance(self.unit_axis, drop_filters(self.source))

    @ignore_float_errors
    def compute_bounds(self) -> Bounds:
        """Compute the bounds of the tensor, and cache them here and in every ancestor."""
        stack = [self]  # Recursion would exceed Python's limit on a deep model.
        while stack:
            node = stack[-1]
            pending_parents = [parent for parent in node.parents if parent._bounds is None]
            if pending_parents:
                stack += pending_parents
                continue
            stack.pop()
            if node._bounds is None:
                parent_bounds = [parent._bounds for parent in node.parents]
                node._bounds = node.bounds_rule(*parent_bounds) if node.bounds_rule else UNBOUNDED
        return self._bounds or UNBOUNDED


def derive_provenance(
    unit_axis: int | None,
    source: SourceLayer | None,
    bounds_rule: Callable[..., Bounds],
    parents: tuple[Provenance, ...] = (),
    operation_key: object = None,
) -> Provenance:
    """Create the provenance of an operation's result.

    Args:
        unit_axis: The result's unit axis.
        source: The result's last layer with weights.
        bounds_rule: Computes the result's bounds from those of `parents`.
        parents: The provenance of each operand.
        operation_key: A hashable value that identifies the operation and its constants.

    Returns:
        A provenance whose `key` combines `operation_key` with the keys of `parents`.
    """
    key = hash((unit_axis, operation_key, *[parent.key for parent in parents]))
    return Provenance(unit_axis, source, bounds_rule, parents, key)


def drop_filters(source: SourceLayer | None) -> SourceLayer | None:
    """Return `source` for units that its filters no longer determine alone."""
    return None if source is None else SourceLayer(source.name, source.key)
