"""Runs the batches of an inspection through a guarded model."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from bendlab.engine.errors import InputError, format_value
from bendlab.pytorch.inspection.batch_adapter import BatchAdapter, get_targets
from bendlab.pytorch.inspection.batch_norms import has_initial_statistics, use_batch_statistics
from bendlab.pytorch.inspection.boundaries import find_main_output, list_leaves
from bendlab.pytorch.inspection.coalescing import BatchJoiner
from bendlab.pytorch.inspection.gradients import compute_gradients
from bendlab.pytorch.inspection.module_hooks import strip_compile_wrappers, track_modules
from bendlab.pytorch.inspection.observers import CallObserver, ObserverMode
from bendlab.pytorch.inspection.padding import MaskPolarity, Padding
from bendlab.pytorch.inspection.pass_recorder import PassRecorder
from bendlab.pytorch.inspection.reductions import compute_norms
from bendlab.pytorch.inspection.tracer import ActivationTracer
from bendlab.pytorch.state_guard import WriteHook, guard_batch

type _Arguments = tuple[tuple[Any, ...], dict[str, Any]]


@dataclass
class BatchRunner:
    """Runs a model's passes for a recorder, under `guard_model`.

    Attributes:
        recorder: Receives the measurements.
        adapter: Converts each batch.
        before_model_write: The hook that `guard_model` yielded.
        loss: As in `inspect`.
        call: As in `inspect`.
        mask_polarity: As in `inspect`.
    """

    recorder: PassRecorder
    adapter: BatchAdapter
    before_model_write: WriteHook
    loss: Callable[..., Any] | None
    call: Callable[[Any, Any], Any] | None
    mask_polarity: MaskPolarity | None
    _non_finite_batch: tuple[Any, int] | None = field(default=None, init=False)
    _cotangents: list[Tensor] = field(default_factory=list, init=False)
    _has_output_gradient: bool = field(default=False, init=False)

    def run_batches(self, batches: Iterable[Any]) -> None:
        """Measure every batch, and then run a faulty one again to locate its fault.

        Raises:
            InputError: If there is no batch or no sample, or the loss is not differentiable.
        """
        recorder = self.recorder
        model = recorder.model
        remaining_batches = iter(batches)
        try:
            batch = next(remaining_batches)
        except StopIteration:
            message = "Expected at least one batch, got none. Was an iterator exhausted?"
            raise InputError(message) from None
        joiner = BatchJoiner(model, batch, recorder.gradient_source != "none")
        joiner.is_enabled &= self.call is None
        untrained_norms = {
            strip_compile_wrappers(path): module
            for path, module in model.named_modules()
            if has_initial_statistics(module)
        }
        with track_modules(model, recorder.tracer), use_batch_statistics(untrained_norms) as paths:
            self._measure_batch(batch, [joiner])
            for batch in remaining_batches:
                rows = joiner.select_rows(batch)
                if rows is None or not joiner.has_capacity(rows):
                    self._measure_joined_batches(joiner)
                if rows is None:
                    self._measure_batch(batch)
                    continue
                if recorder.collector.gradients:
                    self._differentiate_untraced(batch, recorder.batch_count + len(joiner.parts))
                joiner.add_rows(rows)
            self._measure_joined_batches(joiner)
        recorder.batch_statistics = list(paths)
        if recorder.collector.has_empty_site and not recorder.collector.sample_count:
            raise InputError("Expected some data, but the batches hold no samples.")
        if self._non_finite_batch or self._has_cut_gradient():
            self._locate_faults(*(self._non_finite_batch or (batch, 0)), untrained_norms)

    def _measure_batch(
        self, batch: Any, model_observers: Sequence[CallObserver] = (), batch_count: int = 1
    ) -> None:
        """Trace a batch, which holds `batch_count` joined batches if there are no gradients."""
        recorder = self.recorder
        gradients = recorder.collector.gradients
        seed = recorder.batch_count
        observers = recorder.tracer.observers
        arguments = self._build_arguments(batch)
        recorder.record_inputs(arguments)
        with guard_batch(batch) as before_batch_write:
            recorder.tracer.observers = [*observers, *model_observers]
            output = self._run_model(recorder.tracer, batch, arguments, before_batch_write)
            recorder.tracer.observers = observers
            is_finite = recorder.record_output(output)
            if gradients is not None:
                objective = self._compute_objective(output, batch, seed, observers)
                del output  # The backward pass may not need the logits, which can be large.
                if self.loss is not None:
                    is_finite = recorder.loss.add_loss(objective, get_targets(batch))
                gradients.backpropagate(objective)
        is_finite &= recorder.finish_batch(batch_count)
        if not is_finite and self._non_finite_batch is None:
            self._non_finite_batch = (batch, seed)

    def _differentiate_untraced(self, batch: Any, seed: int) -> None:
        """Measure a joinable batch's loss and parameter gradients, and keep its output's gradient.

        Neither can be derived from a joined pass, so they come from a pass without the tracer.
        """
        recorder = self.recorder
        assert recorder.collector.gradients is not None
        parameter_norms = recorder.collector.gradients.parameter_norms
        (rows,), _ = self._build_arguments(batch)
        recorder.tracer.is_suspended = True
        # The model may overwrite this copy, and the output has an edge even if it uses no weight.
        output = recorder.model(rows.detach().requires_grad_().clone())
        output_edge = get_gradient_edge(output)
        objective = self._compute_objective(output, batch, seed, recorder.tracer.observers)
        recorder.tracer.is_suspended = False
        is_finite = self.loss is None or recorder.loss.add_loss(objective, get_targets(batch))
        cotangent, *gradients = compute_gradients(objective, [output_edge, *parameter_norms])
        self._cotangents.append(torch.zeros_like(output) if cotangent is None else cotangent)
        self._has_output_gradient |= cotangent is not None
        norms = compute_norms([gradient for gradient in gradients if gradient is not None])
        remaining_norms = iter(norms)
        for statistics, gradient in zip(parameter_norms.values(), gradients, strict=True):
            statistics.add_batch(None if gradient is None else next(remaining_norms))
        if not (is_finite and all(map(math.isfinite, norms))) and self._non_finite_batch is None:
            self._non_finite_batch = (batch, seed)

    def _measure_joined_batches(self, joiner: BatchJoiner) -> None:
        """Trace the batches that `joiner` holds in one pass, and backpropagate `_cotangents`."""
        batch_count = len(joiner.parts)
        if not batch_count:
            return
        recorder = self.recorder
        gradients = recorder.collector.gradients
        rows = joiner.pop_rows()
        if gradients is None:
            self._measure_batch(rows, batch_count=batch_count)
            return
        arguments = self._build_arguments(rows)
        recorder.record_inputs(arguments)
        output = self._run_model(recorder.tracer, rows, arguments, lambda _: None)
        recorder.record_output(output)
        parameter_norms = gradients.parameter_norms
        gradients.parameter_norms = {}  # `_differentiate_untraced` has measured them.
        if self._has_output_gradient:
            gradients.backpropagate(output * torch.cat(self._cotangents))
        recorder.finish_batch(batch_count)
        gradients.parameter_norms = parameter_norms
        self._cotangents.clear()
        # The squared norm at a site is the sum over the joined batches, and was added as one.
        for record in recorder.collector.records:
            for _ in range(batch_count - 1):
                record.gradients.norm.add_batch(None)

    def _has_cut_gradient(self) -> bool:
        recorder = self.recorder
        return any(
            recorder.get_gradient_norm(parameter).state in ("absent", "zero")
            and id(parameter) in recorder.structure.use_indices
            for parameter in recorder.model.parameters()
        )

    def _locate_faults(
        self, batch: Any, seed: int, untrained_norms: dict[str, torch.nn.Module]
    ) -> None:
        recorder = self.recorder
        model = recorder.model
        locator, tracer = recorder.create_fault_locator(model)
        arguments = self._build_arguments(batch)
        locator.record_inputs(list_leaves(arguments))
        with (
            track_modules(model, tracer),
            use_batch_statistics(untrained_norms),
            guard_batch(batch) as before_batch_write,
            locator,
        ):
            output = self._run_model(tracer, batch, arguments, before_batch_write)
            locator.stage = "loss"
            if recorder.gradient_source == "none":
                objective = find_main_output(output)
            else:
                objective = self._compute_objective(output, batch, seed, [locator])
                trainable = [tensor for tensor in model.parameters() if tensor.requires_grad]
                compute_gradients(objective, trainable)
            if objective is not None:
                # A random cotangent turns logits that are masked with -inf into NaN.
                checked = objective if self.loss is not None else find_main_output(output)
                recorder.non_finite = locator.find_origin(objective if checked is None else checked)
                recorder.gradient_cuts = locator.find_cuts(objective)

    def _build_arguments(self, batch: Any) -> _Arguments:
        return ((batch,), {}) if self.call else self.adapter.build_arguments(batch)

    def _run_model(
        self,
        tracer: ActivationTracer,
        batch: Any,
        arguments: _Arguments,
        before_batch_write: WriteHook,
    ) -> Any:
        model = self.recorder.model
        args, kwargs = arguments
        padding = Padding(polarity=self.mask_polarity, labels=get_targets(batch), mask_cache={})
        tracer.start_pass(padding, write_hooks=(self.before_model_write, before_batch_write))
        with tracer:
            output = self.call(model, batch) if self.call else model(*args, **kwargs)
        tracer.finish_pass()
        return output

    def _compute_objective(
        self, output: Any, batch: Any, seed: int, observers: Sequence[CallObserver]
    ) -> Tensor:
        """Return the loss or, without one, the output's product with a random cotangent."""
        if self.loss is None:
            objective = find_main_output(output)
            if objective is None:
                raise InputError(
                    "gradients=True needs a floating-point tensor in the model's output, got "
                    f"{format_value(output)}. Pass a loss instead."
                )
            cotangent = _draw_direction(objective, seed)
            with ObserverMode(observers):
                return (objective * cotangent).sum()
        with ObserverMode(observers):
            loss = self.adapter.compute_loss(self.loss, output, batch)
        if not isinstance(loss, Tensor):
            raise InputError(f"Expected the loss to give a tensor, got {format_value(loss)}.")
        # If the output has no gradient either, the cut is in the model, and is a finding.
        if not loss.requires_grad and any(leaf.requires_grad for leaf in list_leaves(output)):
            raise InputError("The loss has no gradient: it does not depend on the model's output.")
        return loss


def _draw_direction(output: Tensor, seed: int) -> Tensor:
    """Return a random tensor of norm 1 and the shape of `output`."""
    generator = torch.Generator(output.device).manual_seed(seed)
    direction = torch.randn(output.shape, generator=generator, device=output.device)
    return direction.div_(direction.norm())
