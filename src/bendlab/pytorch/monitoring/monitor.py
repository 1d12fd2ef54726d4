"""Counts optimizer steps, and decides which of them are observed."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from bendlab.lab.model.report import ReportData
from bendlab.pytorch.inspection.module_hooks import strip_compile_wrappers
from bendlab.pytorch.inspection.padding import MaskPolarity
from bendlab.pytorch.inspection.reductions import compute_norms, keep_finite
from bendlab.pytorch.monitoring.distributed import StepResult, reduce_results
from bendlab.pytorch.monitoring.entry_points import EntryPoints, unwrap_module
from bendlab.pytorch.monitoring.publisher import Publisher
from bendlab.pytorch.monitoring.step_observer import RunTraits, StepObserver

_MAX_EMPTY_STEPS = 3
_MIN_SKIPPED_STEP_COUNT = 32
_NO_PASS_MESSAGE = (
    f"no training pass of the model was visible in {_MAX_EMPTY_STEPS} optimizer steps. Pass the "
    "module that the loop calls, and compile that module instead of a function that calls it"
)


class TrainingMonitor:
    """Observes the steps whose number is a multiple of `interval`, and the first.

    Between observations its only hook is the one that counts steps, and under a `GradScaler` one
    that counts backward passes.

    Args:
        model: The model, with any wrappers.
        optimizer: Its optimizer.
        publisher: Receives the measurements.
        interval: As in `monitor_training`.
        start_step: As in `monitor_training`.
        mask_polarity: As in `inspect`.
    """

    def __init__(
        self,
        model: Module,
        optimizer: Optimizer,
        publisher: Publisher,
        *,
        interval: int,
        start_step: int,
        mask_polarity: MaskPolarity | None,
    ) -> None:
        self._wrapped_model = model
        self._model = unwrap_module(model)
        self._optimizer = optimizer
        self._publisher = publisher
        self._interval = interval
        self._mask_polarity = mask_polarity
        self._entry_points = EntryPoints(model)
        self._traits = RunTraits()
        for module in model.modules():
            if isinstance(module, DistributedDataParallel):
                self._traits.process_group = module.process_group
        self._step = start_step
        self._due_step = start_step
        self._is_running = False
        self._run_hooks = ExitStack()
        self._step_hooks = ExitStack()
        self._observer: StepObserver | None = None
        self._result: StepResult | None = None
        self._previous_weights: dict[str, tuple[Tensor, Tensor]] = {}
        self._empty_step_count = 0
        self._counts_backward_passes = False
        self._backward_count = 0
        self._backward_count_per_step = 1

    def start(self) -> None:
        """Install the hooks, and observe the next step."""
        self._is_running = True
        # `optimizer.step` may be compiled.
        hook = torch.compiler.disable(self._finish_step)  # type: ignore[no-untyped-call]
        self._run_hooks.enter_context(self._optimizer.register_step_post_hook(hook))
        self._start_observation()

    def stop(self) -> None:
        """Remove every hook, and store the observations that are waiting."""
        self._is_running = False
        self._end_observation()
        self._run_hooks.close()
        try:
            self._publisher.flush()
        except Exception as error:
            self._warn_failure(repr(error))

    @contextmanager
    def _contain_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._abort(repr(error))

    def _abort(self, reason: str) -> None:
        # The optimizer is iterating over its hooks, so `stop` removes them later.
        self._is_running = False
        if self._observer:
            self._observer.remove_hooks()
        self._observer = None
        self._warn_failure(reason)

    def _warn_failure(self, reason: str) -> None:
        message = (
            f"monitor_training stopped at step {self._step:,}: {reason}. Training continues "
            "unchanged, and the history keeps the earlier steps."
        )
        warnings.warn(message, RuntimeWarning, stacklevel=2)

    def _start_observation(self) -> None:
        self._observer = StepObserver(
            self._model, self._entry_points, self._traits, self._mask_polarity, self._publish_stall
        )
        hook = torch.compiler.disable(self._prepare_update)  # type: ignore[no-untyped-call]
        self._step_hooks.enter_context(self._optimizer.register_step_pre_hook(hook))

    def _end_observation(self) -> None:
        if self._observer:
            self._observer.remove_hooks()
        self._step_hooks.close()
        self._observer = None
        self._result = None
        self._previous_weights = {}

    def _prepare_update(
        self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
        """Measure before the weights change: now or, with a closure, after its first call."""
        if callable(kwargs.get("closure")):
            return args, {**kwargs, "closure": self._wrap_closure(kwargs["closure"])}
        if len(args) > 1 and callable(args[1]):
            return (args[0], self._wrap_closure(args[1]), *args[2:]), kwargs
        self._measure_step()
        return None

    def _wrap_closure(self, closure: Callable[[], Any]) -> Callable[[], Any]:
        def run_closure() -> Any:
            loss = closure()
            self._measure_step()
            return loss

        return run_closure

    def _measure_step(self) -> None:
        observer = self._observer
        if observer is None or self._result is not None:
            return
        measurement = observer.finish()
        error = observer.error
        try:
            if measurement and self._step >= self._due_step:
                self._copy_weights()
        except Exception as copy_error:
            error = copy_error
        self._result = StepResult(measurement, repr(error) if error else "", observer.has_overflow)

    def _copy_weights(self) -> None:
        groups = self._optimizer.param_groups
        optimized = {parameter for group in groups for parameter in group["params"]}
        self._previous_weights = {
            strip_compile_wrappers(path): (parameter, parameter.detach().clone())
            for path, parameter in self._model.named_parameters()
            if parameter in optimized and parameter.requires_grad
        }

    def _compute_update_ratios(self, report: ReportData) -> dict[str, float | None]:
        """Return ‖Δw‖ / ‖w‖ for each parameter whose norm in `report` is finite and not zero."""
        norms = {parameter.name: parameter.norm for parameter in report.parameters}
        pairs = self._previous_weights.values()
        update_norms = compute_norms([previous.sub_(weight.detach()) for weight, previous in pairs])
        ratios = {}
        for name, update_norm in zip(self._previous_weights, update_norms, strict=True):
            norm = norms.get(name)
            if norm:
                ratios[name] = keep_finite(update_norm / norm)
        return ratios

    def _finish_step(self, *_: object) -> None:
        self._backward_count_per_step = self._backward_count or 1
        self._backward_count = 0
        if self._observer is None and self._step + 1 < self._due_step:
            self._step += 1
            return
        if not self._is_running:
            return
        error = ""
        with self._contain_errors():
            if self._observer is not None:
                error = self._publish_step()
            if not error:
                self._advance_step()
        if error:
            self._abort(error)

    def _advance_step(self) -> None:
        self._step += 1
        if self._step >= self._due_step or self._publisher.needs_more_steps:
            self._start_observation()

    def _publish_step(self) -> str:
        """Return the reason to stop monitoring, which is empty if there is none."""
        self._measure_step()
        result = self._result
        assert result is not None
        if self._traits.process_group is not None:
            device = next(self._model.parameters()).device
            result = reduce_results(result, self._traits.process_group, device)
        update_ratios = {}
        if result.measurement:
            update_ratios = self._compute_update_ratios(result.measurement.report)
        self._end_observation()
        if result.error:
            return result.error
        if result.measurement is None:  # The next step is observed instead.
            self._empty_step_count += not result.has_overflow
            if self._empty_step_count == _MAX_EMPTY_STEPS:
                return _NO_PASS_MESSAGE
            # The loop may have compiled the model after the monitor started.
            self._entry_points = EntryPoints(self._wrapped_model)
        elif self._step >= self._due_step:
            self._empty_step_count = 0
            self._due_step = (self._step // self._interval + 1) * self._interval
            self._publisher.add_observation(self._step, result.measurement, update_ratios)
        else:
            self._publisher.add_confirmation(self._step, result.measurement)
        if self._traits.has_scaler and not self._counts_backward_passes:
            self._watch_skipped_steps()
        return ""

    def _watch_skipped_steps(self) -> None:
        """A scaler skips every step of a run that has diverged, so no step would be due again."""
        self._counts_backward_passes = True
        for parameter in self._model.parameters():
            if parameter.requires_grad:
                handle = parameter.register_post_accumulate_grad_hook(self._count_backward_pass)  # type: ignore[no-untyped-call]
                self._run_hooks.enter_context(handle)
                return

    def _count_backward_pass(self, parameter: Tensor) -> None:
        self._backward_count += 1
        skipped_step_count = max(self._interval, _MIN_SKIPPED_STEP_COUNT)
        is_due = self._backward_count == skipped_step_count * self._backward_count_per_step
        if is_due and self._observer is None and self._is_running:
            with self._contain_errors():
                self._start_observation()

    def _publish_stall(self) -> None:
        """Publish this rank's measurement. No optimizer step follows, so none is reduced."""
        measurement = self._observer.finish() if self._observer else None
        self._result = StepResult(None, has_overflow=True)
        if measurement is not None:
            self._publisher.add_stall(self._step, measurement)
