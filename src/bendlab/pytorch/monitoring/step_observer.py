"""Watches the forward and backward passes of one optimizer step, through temporary hooks."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel

from bendlab.pytorch.inspection import operations
from bendlab.pytorch.inspection.live_tracing import LiveMode, LiveTracer
from bendlab.pytorch.inspection.module_hooks import track_modules
from bendlab.pytorch.inspection.observers import notify_observers, parse_call
from bendlab.pytorch.inspection.padding import MaskPolarity
from bendlab.pytorch.monitoring.entry_points import EntryPoints, unwrap_module
from bendlab.pytorch.monitoring.forward_pass import ForwardPass, has_reentrant_checkpoint
from bendlab.pytorch.monitoring.losses import LossTracker
from bendlab.pytorch.monitoring.measurement import Measurement, StepRecorder
from bendlab.pytorch.monitoring.replay import ModuleCall

_BACKWARD_FUNCTIONS = (Tensor.backward, torch.autograd.backward)
_LOSS_SUFFIXES = ("_loss", "cross_entropy", "cross_entropy_with_logits")


@dataclass
class RunTraits:
    """What the steps so far have shown about a run.

    Attributes:
        needs_replay: Whether the real pass cannot be traced.
        is_training_mode: Whether the latest backpropagated pass ran in training mode.
        has_scaler: Whether a `GradScaler` scales the loss.
        process_group: The group over which DDP reduces the gradients, if there is one.
        fault_locations: The result of the last search for faults, under the gradient states that
            prompted it.
    """

    needs_replay: bool = False
    is_training_mode: bool = False
    has_scaler: bool = False
    process_group: Any = None
    fault_locations: dict[object, Any] = field(default_factory=dict)


class StepObserver:
    """Installs its hooks when it is created. `finish` or `remove_hooks` removes them.

    No method that a hook calls lets an error of the monitor reach the user's loop.

    Args:
        model: The model, without its wrappers.
        entry_points: Where its passes start.
        traits: Is read and updated.
        mask_polarity: As in `inspect`.
        on_stall: Called when the gradient overflows at a loss scale of at most 1. The scaler then
            skips the optimizer step, and a smaller scale will not help.

    Attributes:
        error: The error that ended the observation, if one did.
        has_overflow: Whether the gradient overflowed at a large loss scale, which is normal.
    """

    def __init__(
        self,
        model: Module,
        entry_points: EntryPoints,
        traits: RunTraits,
        mask_polarity: MaskPolarity | None,
        on_stall: Callable[[], None],
    ) -> None:
        self.error: Exception | None = None
        self.has_overflow = False
        self._model = model
        self._entry_points = entry_points
        self._traits = traits
        self._mask_polarity = mask_polarity
        self._on_stall = on_stall
        self._mode = LiveMode(self)
        self._entry_hooks = ExitStack()
        self._forward_hooks = ExitStack()
        self._losses = LossTracker()
        self._recorder: StepRecorder | None = None
        self._pass: ForwardPass | None = None
        self._last_pass: ForwardPass | None = None
        self._is_active = True
        self._is_tracing = False
        self._install_entry_hooks()

    def finish(self) -> Measurement | None:
        """Remove the hooks, and return the measurement if a training pass ran without an error."""
        with self._contain_errors():
            if self._is_tracing:
                self._end_forward(None)
        self.remove_hooks()
        measurement = None
        with self._contain_errors():
            if self.error is None and self._recorder and not self.has_overflow:
                measurement = self._build_measurement(self._recorder)
        self._recorder = None
        self._pass = None
        self._last_pass = None
        return measurement

    def remove_hooks(self) -> None:
        """Stop observing."""
        self._is_active = False
        self._is_tracing = False
        self._mode.remove()
        self._forward_hooks.close()
        self._entry_hooks.close()

    def select_tracer(self, function: Callable[..., Any], args: Any) -> LiveTracer | None:
        """Implement `LiveHandler`."""
        if not self._is_tracing or self._recorder is None:
            return None
        tracer = self._recorder.tracer
        if torch._C._len_torch_dispatch_stack():  # A selective checkpoint counts operations.
            self.abandon_trace(None)
            return None
        if len(tracer.scopes) == 1:  # The loop calls submodules, so the loss ends the pass.
            is_loss = getattr(function, "__name__", "").endswith(_LOSS_SUFFIXES)
            if is_loss or function in _BACKWARD_FUNCTIONS:
                with self._contain_errors():
                    self._end_forward(args[0] if is_loss and args else None)
                return None
        return tracer

    def run_untraced(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """Implement `LiveHandler`."""
        forward_pass = self._pass
        if not self._is_active or forward_pass is None or not forward_pass.is_finished:
            return function(*args, **kwargs)
        if function in _BACKWARD_FUNCTIONS:
            return self._run_backward(forward_pass, partial(function, *args, **kwargs), args[0])
        result = function(*args, **kwargs)
        with self._contain_errors():
            operation = operations.classify_function(function)
            if operation and self._recorder and not torch._C._are_functorch_transforms_active():
                call, tensors = parse_call(operation, function, args, kwargs)
                observers = [*self._recorder.tracer.observers, self._losses]
                notify_observers(observers, call, tensors, result, "")
        return result

    def abandon_trace(self, error: Exception | None) -> None:
        """Implement `LiveHandler`. The pass is replayed, and an error in that replay is final."""
        self._is_tracing = False
        self._traits.needs_replay = True
        self._recorder = None

    @contextmanager
    def _contain_errors(self) -> Iterator[None]:
        try:
            with torch._C.DisableTorchFunctionSubclass():
                yield
        except Exception as error:
            self.error = self.error or error
            self.remove_hooks()

    def _install_entry_hooks(self) -> None:
        self._entry_points.install_hooks(self._entry_hooks, self._enter_module, self._exit_module)

    def _enter_module(self, module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if torch.compiler.is_compiling() or not self._is_active:
            return
        is_recomputation = torch._C._current_graph_task_id() != -1
        if is_recomputation or getattr(module, "_is_replica", False):
            return
        self._mode.remove()  # A mode would change the kernels of a pass that is not traced.
        is_validation = self._traits.is_training_mode and not self._model.training
        if is_validation or not torch.is_grad_enabled():
            if self._pass:  # Its loss and its backward pass are still to come.
                self._resume_after(module)
            return
        with self._contain_errors():
            self._start_forward(module, (args, kwargs))

    def _resume_after(self, module: Module) -> None:
        def resume(*_: object) -> None:
            self._forward_hooks.close()
            self._install_entry_hooks()
            self._mode.install()

        if module._compiled_call_impl is None:
            self._entry_hooks.close()
            self._forward_hooks.enter_context(module.register_forward_hook(resume))

    def _start_forward(self, module: Module, arguments: Any) -> None:
        self._entry_hooks.close()
        wrapper = DistributedDataParallel._get_active_ddp_module()  # type: ignore[no-untyped-call]
        if wrapper is not None:
            self._traits.process_group = wrapper.process_group
        # An earlier pass that was not backpropagated must not count, and cannot be subtracted.
        if self._recorder is None or self._pass or self.has_overflow:
            self._recorder = StepRecorder(self._model)
            self.has_overflow = False
        call = ModuleCall(self._model, unwrap_module(module), arguments, self._mask_polarity)
        self._pass = ForwardPass(module, call, self._model.training)
        is_replayed = self._traits.needs_replay or self._entry_points.is_compiled
        if not is_replayed:
            self._recorder.record_inputs(arguments)
            self._recorder.tracer.start_pass(call.create_padding())
            self._forward_hooks.enter_context(track_modules(self._model, self._recorder.tracer))
            # PyTorch listed this module's pre-hooks before the tracer's was added.
            next(reversed(module._forward_pre_hooks.values()))(module, *arguments)
            self._is_tracing = True
            self._mode.install()
        if module._compiled_call_impl is None:
            self._forward_hooks.enter_context(
                module.register_forward_hook(self._exit_module, always_call=True)
            )

    def _exit_module(self, module: Module, args: Any, output: Any) -> None:
        forward_pass = self._pass
        if torch.compiler.is_compiling() or not self._is_active or forward_pass is None:
            return
        if forward_pass.module is not module or forward_pass.is_finished:
            return
        with self._contain_errors():
            if output is None:  # The model raised an error, which the loop may catch.
                self._discard_pass()
            elif not self._is_tracing or self._holds_all_parameters(module):
                self._mode.remove()
                self._end_forward(output)
                self._mode.install()

    def _holds_all_parameters(self, module: Module) -> bool:
        if module is self._model:
            return True
        trainable = {tensor for tensor in self._model.parameters() if tensor.requires_grad}
        return trainable <= set(module.parameters())

    def _discard_pass(self) -> None:
        self._is_tracing = False
        self._pass = None
        self._recorder = None
        self._mode.remove()
        self._forward_hooks.close()
        self._install_entry_hooks()

    def _end_forward(self, output: Any) -> None:
        forward_pass = self._pass
        assert forward_pass is not None
        self._forward_hooks.close()
        is_traced = self._is_tracing
        self._is_tracing = False
        if is_traced and self._recorder:
            self._recorder.tracer.finish_pass()
            if self._recorder.gradients.has_unattached_site and has_reentrant_checkpoint(output):
                self.abandon_trace(None)
                is_traced = False
        recorder = self._recorder = self._recorder or StepRecorder(self._model)
        if is_traced:
            recorder.record_output(output)
        else:
            forward_pass.replay_forward(recorder, output)
        forward_pass.watch_outputs(output)
        self._install_entry_hooks()

    def _run_backward(self, forward_pass: ForwardPass, run: Callable[[], Any], roots: Any) -> Any:
        recorder = self._recorder
        assert recorder is not None
        with ExitStack() as hooks:
            with self._contain_errors():
                hooks.enter_context(recorder.gradients.observe_backward())
            result = run()
            with self._contain_errors():
                if self._is_active and forward_pass.is_backpropagated:
                    forward_pass.replay_backward(recorder)
                    root = roots if isinstance(roots, Tensor) else roots[0]
                    self._finish_backward(recorder, forward_pass, root)
        return result

    def _finish_backward(
        self, recorder: StepRecorder, forward_pass: ForwardPass, root: Tensor
    ) -> None:
        loss, scale_tensor = self._losses.get_loss(root)
        scale = 1.0
        if scale_tensor is not None:
            self._traits.has_scaler = True
            scale = scale_tensor.item() or math.ulp(1.0)
            recorder.gradients.unscale_gradients(scale)
        self._traits.is_training_mode = forward_pass.is_training
        self._pass = None
        self._last_pass = forward_pass
        if forward_pass.module is self._model:
            self._entry_points.restrict_to(self._model)
        with torch._C._DisableAutocast():
            recorder.loss.add_loss(loss, None)
            recorder.finish_batch()
            # The loop may clip the gradients before its optimizer step.
            recorder.parameter_norms = recorder.gradients.measure_parameters(scale)
        states = {norm.state for norm in recorder.parameter_norms.values()}
        if scale_tensor is not None and "non_finite" in states:
            self.has_overflow = scale > 1
            if not self.has_overflow:
                self._on_stall()

    def _build_measurement(self, recorder: StepRecorder) -> Measurement | None:
        if self._pass is not None:
            if not self._pass.is_finished:
                return None
            recorder.gradients.discard_requests()
            recorder.finish_batch()
        if self._last_pass is None:  # The loop set `.grad` without calling `backward`.
            recorder.parameter_norms = recorder.gradients.measure_parameters(1.0)
        else:
            self._locate_faults(recorder, self._last_pass)
        return recorder.build_measurement()

    def _locate_faults(self, recorder: StepRecorder, forward_pass: ForwardPass) -> None:
        """Search for the cause of non-finite or missing gradients, unless they are as before."""
        states = tuple(
            (id(parameter), norm.state)
            for parameter, norm in recorder.parameter_norms.items()
            if norm.state != "finite" and id(parameter) in recorder.structure.use_indices
        )
        locations = self._traits.fault_locations
        if states and states not in locations and self._holds_all_parameters(forward_pass.module):
            forward_pass.call.locate_faults(recorder, forward_pass.cotangents)
            locations.clear()
            locations[states] = (recorder.non_finite, recorder.gradient_cuts)
        recorder.non_finite, recorder.gradient_cuts = locations.get(states, (None, []))
