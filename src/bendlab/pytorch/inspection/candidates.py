"""Candidates: computations that may become activation sites."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor
from torch.autograd.graph import GradientEdge

from bendlab.pytorch.inspection import operations
from bendlab.pytorch.inspection.activation_functions import (
    ActivationFunction,
    Expression,
    analyze_expression,
)
from bendlab.pytorch.inspection.padding import Padding
from bendlab.pytorch.inspection.provenance import Provenance

_OVERFLOW_GUARD_THRESHOLD = 1000
"""A clamp with limits of at least this magnitude guards against overflow, and is no activation."""


class ModuleScope(NamedTuple):
    """A running call of a module.

    Attributes:
        name: The module's path in the model.
        padding: The padding that applies inside the call.
        is_library: Whether all of the module's code is PyTorch's or Transformers'.
        is_provable: Whether every input would run the current operation, with the same constants.
    """

    name: str
    padding: Padding
    is_library: bool = False
    is_provable: bool = True


@dataclass(eq=False)
class SavedTensor:
    """A tensor that is retained until it is measured, and copied before the model overwrites it.

    Attributes:
        values: The detached tensor.
        provenance: Its provenance when it was saved.
        is_rectified: Whether an in-place ReLU overwrote `values`. That does not change the ReLU's
            statistics, so no copy was made.
        origin: The tensor as a function of an earlier one, if that function has a parameter for
            each unit.
    """

    values: Tensor
    provenance: Provenance
    is_rectified: bool = False
    origin: ElementwiseTrace | None = None


class ElementwiseTrace(NamedTuple):
    """A tensor as an element-wise function of one other tensor.

    Attributes:
        root: The other tensor.
        expression: The function.
        operation_count: The number of operations in `expression`.
        is_activation_like: Whether one of them is in `operations.ACTIVATION_LIKE`.
    """

    root: SavedTensor
    expression: Expression
    operation_count: int
    is_activation_like: bool


@dataclass(eq=False)
class Candidate:
    """A possible site: output = φ(input), or in a gated block output = φ(input) · content.

    Attributes:
        input: The pre-activation.
        output: The result.
        definition: φ, as an expression or, if it differs between units, as a function.
        scope: The module call that computed it.
        call_index: Its position in the order of creation.
        is_builtin: Whether it is a single call of one of PyTorch's activation functions.
        predecessors: The candidates that feed it, which are finalized or discarded with it.
        inner: The candidate that it is a function of, as y² is of y.
        gate: φ(input), in a gated block.
        content: The other factor, in a gated block.
        module_name: The path of a module that computes this and nothing else.
        gradient_edge: The autograd edge of `output`.
        is_finalized: Whether it has been measured or rejected.
    """

    input: SavedTensor
    output: SavedTensor
    definition: Expression | ActivationFunction
    scope: ModuleScope
    call_index: int
    is_builtin: bool
    predecessors: tuple[Candidate, ...] = ()
    inner: Candidate | None = None
    gate: SavedTensor | None = None
    content: SavedTensor | None = None
    module_name: str | None = None
    gradient_edge: GradientEdge | None = None
    is_finalized: bool = False

    @property
    def function(self) -> ActivationFunction:
        """The function φ."""
        if isinstance(self.definition, ActivationFunction):
            return self.definition
        return analyze_expression(self.definition)

    @property
    def is_standalone(self) -> bool:
        """Whether the model's code presents it as an activation: one call, or one module."""
        return self.is_builtin or self.module_name is not None

    def is_activation(self, feeds_layer: bool) -> bool:
        """Distinguish an activation from other arithmetic, such as a norm or an overflow guard.

        Args:
            feeds_layer: Whether a layer with weights reads `output`.

        Returns:
            Whether the candidate should be measured as a site.
        """
        if self.is_builtin or isinstance(self.definition, ActivationFunction):
            return True
        names = self.definition.collect_names()
        evidence = [
            bool(names & operations.ACTIVATION_LIKE),
            self.input.provenance.source is not None,
            feeds_layer or self.module_name is not None,
        ]
        if not names & operations.ACTIVATIONS and sum(evidence) < 2:
            return False
        # A step function is one flat piece with infinite edges, so this also rejects it.
        function = self.function
        edges = [min(abs(piece.low), abs(piece.high)) for piece in function.flat_pieces]
        return function.name != "linear" and min(edges, default=0) < _OVERFLOW_GUARD_THRESHOLD
