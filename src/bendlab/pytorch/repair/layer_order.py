"""Lists the layers and the residual additions of a forward pass, in call order."""

import operator
from functools import reduce
from typing import Any, NamedTuple, override

from torch import Tensor
from torch.nn import Module
from torch.utils.weak import WeakIdKeyDictionary

from bendlab.pytorch.inspection import operations
from bendlab.pytorch.inspection.operations import Call
from bendlab.pytorch.repair.calibration import ProbeComplete, ValueSink
from bendlab.pytorch.repair.layer_calls import IDENTITIES, Layer, LayerTracer

_ATTENTION_PRODUCTS = operations.PRODUCTS | {"scaled_dot_product_attention"}


class ResidualAddition(NamedTuple):
    """The addition of a branch to a skip connection.

    Attributes:
        last_layers: The layers whose scale sets that of the branch. It is empty if the branch ends
            in an operation that is not a `Layer`.
    """

    last_layers: frozenset[Layer]


class _Lineage(NamedTuple):
    """The layers that a tensor has passed through.

    Attributes:
        depth: The largest number of weighted operations on a path to the tensor.
        last_layers: The last layer on each path.
    """

    depth: int = 0
    last_layers: frozenset[Layer] = frozenset()


class LayerOrderTracer(LayerTracer):
    """Records the steps of one forward pass.

    Args:
        model: The model that will run.
        probe: A residual addition and a sink. If given, the sink receives the addition's skip
            connection, and the pass ends there.

    Attributes:
        steps: Each call of a layer, and each residual addition.
        other_uses: For each weight that is used outside a layer, the name of the operation.
    """

    def __init__(
        self, model: Module, probe: tuple[ResidualAddition, ValueSink] | None = None
    ) -> None:
        super().__init__(model)
        self.steps: list[Layer | ResidualAddition] = []
        self.other_uses: dict[str, str] = {}
        self._probe = probe
        self._lineages: Any = WeakIdKeyDictionary()
        self._is_residual = False

    @override
    def handle_layer(self, layer: Layer, x: Tensor, output: Tensor) -> None:
        self.steps.append(layer)
        depth = self._get_lineage(x).depth + int(layer.kind == "linear")
        self._lineages[output] = _Lineage(depth, frozenset([layer]))

    @override
    def prepare_operation(self, call: Call, tensors: list[Tensor]) -> None:
        self._is_residual = False
        if call.name != "add" or len(tensors) != 2 or any(map(self.get_view, tensors)):
            return
        skip, branch = sorted(tensors, key=lambda tensor: self._get_lineage(tensor).depth)
        lineage = self._get_lineage(branch)
        if skip.is_nested or skip.shape != branch.shape or not skip.ndim:
            return
        if self._get_lineage(skip).depth < lineage.depth:
            self._is_residual = True
            addition = ResidualAddition(lineage.last_layers)
            self.steps.append(addition)
            if self._probe is not None and self._probe[0] == addition:
                self._probe[1](skip, -1)
                raise ProbeComplete

    @override
    def handle_operation(self, call: Call, tensors: list[Tensor], outputs: list[Tensor]) -> None:
        if call.name in IDENTITIES or call.name.endswith("_as"):
            tensors = tensors[:1]
        applies_matrix = False
        for tensor in tensors:
            view = self.get_view(tensor)
            if view is not None:
                self.other_uses.setdefault(view.name, call.name)
                applies_matrix |= tensor.ndim > 1 and call.name not in operations.ELEMENTWISE
        lineages = [self._get_lineage(tensor) for tensor in tensors]
        depth = max(lineage.depth for lineage in lineages) + int(applies_matrix)
        last_layers: frozenset[Layer] = frozenset()
        if not (self._is_residual or applies_matrix or call.name in _ATTENTION_PRODUCTS):
            last_layers = reduce(operator.or_, (lineage.last_layers for lineage in lineages))
        for output in outputs:
            self._lineages[output] = _Lineage(depth, last_layers)

    def _get_lineage(self, tensor: Tensor) -> _Lineage:
        lineage: _Lineage = self._lineages.get(tensor, _Lineage())
        return lineage
