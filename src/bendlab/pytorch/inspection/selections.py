"""Detects TopK activations, which keep the largest values of a tensor and set the rest to zero.

TopK is not element-wise, so it has no expression. Instead, each tensor between the ranking and the
selection is tagged with its role. The selection is a scatter of the largest values into zeros, a
product with a mask that the ranking gave, or an `embedding_bag` that decodes the sparse form.
"""

import math
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge
from torch.utils.weak import WeakIdKeyDictionary

from bendlab.pytorch.inspection import bounds, operations
from bendlab.pytorch.inspection.activation_detection import ActivationDetector, ResultHandler
from bendlab.pytorch.inspection.activation_functions import ZERO_OUTPUT_PIECE, ActivationFunction
from bendlab.pytorch.inspection.axes import propagate_provenance
from bendlab.pytorch.inspection.candidates import Candidate, ModuleScope, SavedTensor
from bendlab.pytorch.inspection.operations import Call
from bendlab.pytorch.inspection.provenance import Provenance, derive_provenance, drop_filters
from bendlab.pytorch.inspection.tensor_registry import TensorInfo, TensorRegistry

_RANKINGS = frozenset({"topk", "kthvalue", "sort", "argsort"})
_COMPARISONS = frozenset(
    {"gt", "ge", "lt", "le", "greater", "greater_equal", "less", "less_equal"},
)
_RESHAPES = operations.RESHAPES | {"ravel"}
_ALIASES = operations.COPIES | {"detach"}
_MINIMA = frozenset({"min", "amin"})
_MASKINGS = frozenset({"mul", "where", "masked_fill"})
_SCATTERS = frozenset({"scatter", "scatter_add"})
_ENTRY_OPERATIONS = _RANKINGS | _RESHAPES | {"detach"}

_TOP_K = ActivationFunction(
    "topk",
    forward=torch.clone,  # On the selected values, which are the ones outside the flat piece.
    flat_pieces=(ZERO_OUTPUT_PIECE,),
    is_active_unless_flat=True,
    has_output_pieces=True,
)
_BATCH_TOP_K = replace(_TOP_K, name="batch_topk")


class _Role(Enum):
    SCORES = auto()
    """All of the values to rank, detached or flattened."""
    VALUES = auto()
    """The largest values, or the smallest of those as a cutoff."""
    INDICES = auto()
    MASK = auto()
    SELECTION = auto()
    """The result, while it is still flattened."""


class _Ranking(NamedTuple):
    """The tensor that a TopK selects from.

    Attributes:
        input: The pre-activation, before any ReLU.
        candidate: The activation that was applied before the ranking, if there is one.
        is_batched: Whether the samples of a batch compete with each other, as in BatchTopK.
    """

    input: SavedTensor
    candidate: Candidate | None
    is_batched: bool = False


class _Tag(NamedTuple):
    role: _Role
    ranking: _Ranking


class SelectionDetector:
    """Follows the results of rankings, and adds a candidate for each TopK that they form.

    Args:
        registry: The information about each tensor.
        detector: Receives the candidates.
    """

    def __init__(self, registry: TensorRegistry, detector: ActivationDetector) -> None:
        self._registry = registry
        self._detector = detector
        self._tags: Any = WeakIdKeyDictionary()

    def trace_call(
        self, call: Call, tensors: list[Tensor], scope: ModuleScope
    ) -> ResultHandler | None:
        """Trace a call that is about to run, if it can be a step of a TopK.

        Args:
            call: Any operation.
            tensors: Its tensor arguments.
            scope: The running module.

        Returns:
            The handler of its results, or None if it is no such step.
        """
        if not tensors or (call.name not in _ENTRY_OPERATIONS and not self._tags):
            return None
        tags: list[_Tag | None] = [self._tags.get(tensor) for tensor in tensors]
        if call.name in _RANKINGS:
            return self._trace_ranking(call, tensors, tags[0])
        if not any(tags):
            return self._trace_scores(call, tensors)
        if call.name in _SCATTERS:
            return self._trace_scatter(call, tensors, scope)
        if call.name in _MASKINGS:
            return self._trace_masking(call, tensors, tags, scope)
        if call.name in _COMPARISONS:
            return self._trace_comparison(call, tensors, tags)
        if call.name == "embedding_bag":
            self._trace_sparse_decoder(call, scope)
            return None
        return self._forward_tag(call, tensors, tags[0], scope) if tags[0] else None

    def _find_ranking(self, x: Tensor) -> _Ranking | None:
        """Describe `x` as the input of a ranking, or return None if it holds no layer's units."""
        info = self._registry[x]
        provenance = info.provenance
        if provenance.source is None or provenance.unit_axis is None or not x.is_floating_point():
            return None
        candidate = info.candidate if info.candidate in self._detector.pending else None
        if candidate is not None and _is_rectifier(candidate):
            return _Ranking(candidate.input, candidate)
        return _Ranking(self._detector.save_tensor(x, provenance), candidate)

    def _trace_scores(self, call: Call, tensors: list[Tensor]) -> ResultHandler | None:
        """Tag a detached or fully flattened tensor, which a ranking may follow."""
        is_flattening = call.name in _RESHAPES and _is_flattening(call, tensors[0])
        if call.in_place or not (is_flattening or call.name == "detach"):
            return None
        ranking = self._find_ranking(tensors[0])
        if ranking is None:
            return None
        tag = _Tag(_Role.SCORES, ranking._replace(is_batched=is_flattening))
        return partial(self._handle_tagged_result, call, tensors, tag)

    def _trace_ranking(
        self, call: Call, tensors: list[Tensor], tag: _Tag | None
    ) -> ResultHandler | None:
        is_tagged = tag is not None and tag.role is _Role.SCORES
        ranking = tag.ranking if tag and is_tagged else self._find_ranking(tensors[0])
        if ranking is None:
            return None

        def handle_result(result: Tensor) -> TensorInfo:
            role = _Role.VALUES if result.is_floating_point() else _Role.INDICES
            return self._handle_tagged_result(call, tensors, _Tag(role, ranking), result)

        return handle_result

    def _forward_tag(
        self, call: Call, tensors: list[Tensor], tag: _Tag, scope: ModuleScope
    ) -> ResultHandler | None:
        """Trace an operation whose result has the role of its first argument."""
        name = call.name
        if tag.role is _Role.SELECTION:
            if name not in _RESHAPES:
                return None
            return partial(self._handle_selection, tag.ranking, scope)
        if tag.role is _Role.SCORES:
            is_flattening = name in _RESHAPES and _is_flattening(call, tensors[0])
            if is_flattening:
                tag = tag._replace(ranking=tag.ranking._replace(is_batched=True))
            keeps_role = is_flattening or name in _ALIASES
        else:
            keeps_role = (
                name in _ALIASES | _RESHAPES | operations.VIEWS
                or (tag.role is _Role.VALUES and name in _MINIMA | {"relu"})
                or (tag.role is _Role.MASK and name in ("invert", "logical_not"))
            )
        return partial(self._handle_tagged_result, call, tensors, tag) if keeps_role else None

    def _trace_comparison(
        self, call: Call, tensors: list[Tensor], tags: list[_Tag | None]
    ) -> ResultHandler | None:
        """Tag `scores >= cutoff` as a mask."""
        for tag in tags:
            if tag and tag.role is _Role.VALUES and len(tensors) == 2:
                mask_tag = _Tag(_Role.MASK, tag.ranking)
                return partial(self._handle_tagged_result, call, tensors, mask_tag)
        return None

    def _trace_scatter(
        self, call: Call, tensors: list[Tensor], scope: ModuleScope
    ) -> ResultHandler | None:
        """Trace a scatter into zeros, which gives the selection or its mask."""
        index_tag = self._tags.get(call.get_argument(2, "index"))
        if index_tag is None or self._registry[tensors[0]].provenance.fill_value != 0:
            return None
        source = call.get_argument(3, "src", call.kwargs.get("value"))
        if not isinstance(source, Tensor) or self._registry[source].provenance.is_constant:
            mask_tag = _Tag(_Role.MASK, index_tag.ranking)
            return partial(self._handle_tagged_result, None, tensors, mask_tag)
        source_tag = self._tags.get(source)
        if source_tag and source_tag.role is _Role.VALUES:
            return partial(self._handle_selection, source_tag.ranking, scope)
        return None

    def _trace_masking(
        self, call: Call, tensors: list[Tensor], tags: list[_Tag | None], scope: ModuleScope
    ) -> ResultHandler | None:
        """Trace the application of a mask to the units that were ranked, with zeros elsewhere."""
        mask_tag = next((tag for tag in tags if tag and tag.role is _Role.MASK), None)
        if mask_tag is None:
            return None
        arguments = (*call.args, *call.kwargs.values())
        if any(isinstance(value, int | float) and value != 0 for value in arguments):
            return None
        rankings = [
            tag.ranking if tag else self._find_ranking(tensor)
            for tensor, tag in zip(tensors, tags, strict=True)
            if tag is not mask_tag and not self._registry[tensor].provenance.is_constant
        ]
        ranked = mask_tag.ranking
        if len(rankings) != 1 or rankings[0] is None or not _have_same_units(rankings[0], ranked):
            return None
        ranking = rankings[0]._replace(is_batched=ranked.is_batched)
        if ranked.candidate and ranked.candidate is not ranking.candidate:
            self._detector.discard_candidate(ranked.candidate)  # It only computed the scores.
        return partial(self._handle_selection, ranking, scope)

    def _trace_sparse_decoder(self, call: Call, scope: ModuleScope) -> None:
        """Add the candidate of a TopK whose values and indices are decoded without a scatter."""
        indices = call.args[0]
        values = call.kwargs.get("per_sample_weights")
        tag = None if values is None else self._tags.get(values)
        if values is None or tag is None or indices not in self._tags:
            return
        z = tag.ranking.input
        if z.provenance.unit_axis != -1 or indices.shape[:-1] != (z.values[..., 0].numel(),):
            return
        rows = values.new_zeros(len(indices), z.values.shape[-1]).scatter(1, indices, values)
        dense = rows.view(z.values.shape)
        candidate = self._handle_selection(tag.ranking, scope, dense).candidate
        if candidate is not None and dense.requires_grad:
            # The same numbers, routed through `dense` so that its gradient can be measured.
            call.kwargs["per_sample_weights"] = dense.view_as(rows).gather(1, indices)
            candidate.gradient_edge = get_gradient_edge(dense)

    def _handle_tagged_result(
        self, call: Call | None, tensors: list[Tensor], tag: _Tag, result: Tensor
    ) -> TensorInfo:
        """Tag `result`. If it is used in any other way, that finalizes the ranked activation."""
        self._tags[result] = tag
        provenance = Provenance()
        if call is not None:
            provenance = propagate_provenance(call, tensors, result, self._registry)
        return TensorInfo(provenance, candidate=tag.ranking.candidate)

    def _handle_selection(
        self, ranking: _Ranking, scope: ModuleScope, result: Tensor
    ) -> TensorInfo:
        z = ranking.input
        if result.shape != z.values.shape:
            return self._handle_tagged_result(None, [], _Tag(_Role.SELECTION, ranking), result)
        self._tags.pop(result, None)
        provenance = derive_provenance(
            z.provenance.unit_axis,
            drop_filters(z.provenance.source),
            bounds.include_zero,
            (z.provenance,),
            "topk",
        )
        function = _BATCH_TOP_K if ranking.is_batched else _TOP_K
        output = self._detector.save_tensor(result, provenance)
        candidate = self._detector.add_candidate(z, output, function, scope, is_builtin=True)
        previous = ranking.candidate
        if previous is not None and previous.input is z:  # The ReLU is part of the TopK.
            self._detector.discard_candidate(previous)
            previous.is_finalized = True
            candidate.predecessors = previous.predecessors
        elif previous is not None:
            candidate.predecessors = (previous,)
        return TensorInfo(provenance, candidate=candidate)


def _is_rectifier(candidate: Candidate) -> bool:
    return candidate.content is None and candidate.function.name == "relu"


def _have_same_units(first: _Ranking, second: _Ranking) -> bool:
    sources = [drop_filters(ranking.input.provenance.source) for ranking in (first, second)]
    return sources[0] == sources[1] and first.input.values.shape == second.input.values.shape


def _is_flattening(call: Call, x: Tensor) -> bool:
    """Whether a reshape turns all of `x`, which has several axes, into one vector."""
    if x.ndim < 2:
        return False
    if call.name in ("flatten", "ravel"):
        start_axis = call.get_argument(1, "start_dim", 0)
        end_axis = call.get_argument(2, "end_dim", -1)
        return start_axis == 0 and end_axis in (-1, x.ndim - 1)
    shape = call.args[1:]
    if len(shape) == 1 and isinstance(shape[0], tuple | list):
        shape = tuple(shape[0])
    return call.name in ("view", "reshape") and shape in ((-1,), (math.prod(x.shape),))
