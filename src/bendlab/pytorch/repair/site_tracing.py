"""Runs `inspect` and a `UnitTracer` in the same passes, to find the units of each site."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor
from torch.nn import Module
from torch.overrides import _get_current_function_mode_stack

from bendlab.lab.model.report import Site
from bendlab.pytorch.inspection import inspect
from bendlab.pytorch.inspection.activation_functions import ActivationFunction
from bendlab.pytorch.inspection.padding import MaskPolarity
from bendlab.pytorch.inspection.provenance import Provenance
from bendlab.pytorch.inspection.tracer import ActivationTracer
from bendlab.pytorch.repair.runner import ModelRunner, guard_pass, list_output_tensors
from bendlab.pytorch.repair.unit_graph import NO_UNIT, UnitGraph, UnitIds
from bendlab.pytorch.repair.unit_tracer import UnitTracer


class TracedSite(NamedTuple):
    """A site of `inspect`'s report, and its position in a `UnitGraph`.

    Attributes:
        site: The site's statistics and verdicts.
        function: Its activation; in a gated block, that of the gate.
        input_ids: The unresolved id of each unit that `function` is applied to.
    """

    site: Site
    function: ActivationFunction
    input_ids: UnitIds


def trace_sites(
    runner: ModelRunner, batches: list[Any], mask_polarity: MaskPolarity | None
) -> tuple[UnitGraph, list[TracedSite]]:
    """Inspect a model, and build the graph of its units.

    Args:
        runner: Runs the model.
        batches: The batches to run.
        mask_polarity: As for `inspect`.

    Returns:
        The graph, with its merges resolved, and the sites in call order.
    """
    model = runner.model
    graph = UnitGraph()
    observer = _SiteObserver(runner, graph)
    # An iterator, since a list of two batches can be taken for one (inputs, targets) pair.
    report = inspect(model, iter(batches), call=observer.run_batch, mask_polarity=mask_polarity)
    # Training mode can add consumers, such as an auxiliary head. It can also reject a batch that
    # eval mode accepts, such as one without targets.
    with guard_pass(model, is_training=True), suppress(Exception):
        _trace_batch(UnitTracer(model, graph, None), runner.bind_batch(model, batches[0]))
    graph.resolve_merges()
    return graph, observer.match_sites(report.sites)


class _SiteObserver:
    def __init__(self, runner: ModelRunner, graph: UnitGraph) -> None:
        self._runner = runner
        self._graph = graph
        self._tracer: ActivationTracer
        self._has_tracer = False
        self._ids_by_input: dict[Provenance, UnitIds] = {}

    def run_batch(self, model: Module, batch: Any) -> Any:
        modes = _get_current_function_mode_stack()  # type: ignore[no-untyped-call]
        tracer = [mode for mode in modes if isinstance(mode, ActivationTracer)][-1]
        if self._has_tracer and tracer is not self._tracer:
            # `inspect` runs a batch again, with another tracer, to locate a non-finite value.
            return self._runner.bind_batch(model, batch)()
        self._tracer = tracer
        self._has_tracer = True
        # A record keeps the provenance of its first call, so the others can be released.
        inputs = {record.input_provenance for record in self._tracer.collector.records}
        self._ids_by_input = {key: ids for key, ids in self._ids_by_input.items() if key in inputs}
        unit_tracer = UnitTracer(model, self._graph, self._record_output)
        return _trace_batch(unit_tracer, self._runner.bind_batch(model, batch))

    def match_sites(self, sites: list[Site]) -> list[TracedSite]:
        records = self._tracer.collector.records
        measured = [record for record in records if record.accumulator.value_count]
        traced_sites = []
        for site, record in zip(sites, measured, strict=True):
            ids = self._ids_by_input.get(record.input_provenance)
            if ids is None or len(ids) != site.units:
                ids = np.full(site.units, NO_UNIT)
            traced_sites.append(TracedSite(site, record.function, ids))
        return traced_sites

    def _record_output(self, tensor: Tensor, ids: UnitIds) -> None:
        info = self._tracer.registry[tensor]
        if info.candidate and info.candidate.output.provenance is info.provenance:
            # In a gated block, the gate's output comes before the product.
            self._ids_by_input.setdefault(info.candidate.input.provenance, ids)


def _trace_batch(tracer: UnitTracer, run_model: Callable[[], Any]) -> Any:
    with tracer:
        output = run_model()
    tracer.block_tensors(list_output_tensors(output), "the values are outputs of the model")
    return output
