"""Runs a training pass again in eager mode, and leaves the model and every generator unchanged.

Compiled code and reentrant checkpoints hide their operations or their graph, and the search for
the origin of a fault is too slow for every pass. All three use a replay.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.utils._pytree import tree_map_only

from bendlab.pytorch.inspection.boundaries import find_main_output, list_leaves
from bendlab.pytorch.inspection.execution import prepare_execution
from bendlab.pytorch.inspection.gradients import compute_gradients
from bendlab.pytorch.inspection.module_hooks import track_modules
from bendlab.pytorch.inspection.padding import MaskPolarity, Padding
from bendlab.pytorch.inspection.pass_recorder import PassRecorder
from bendlab.pytorch.inspection.tracer import ActivationTracer
from bendlab.pytorch.state_guard import guard_replay


class ModuleCall:
    """A call of a module, with the random state and the autocast settings at its start.

    Args:
        model: The monitored model.
        module: The part of it that is called.
        arguments: The positional and the keyword arguments.
        mask_polarity: As in `inspect`.
    """

    def __init__(
        self,
        model: Module,
        module: Module,
        arguments: tuple[tuple[Any, ...], dict[str, Any]],
        mask_polarity: MaskPolarity | None,
    ) -> None:
        self.arguments = arguments
        self._model = model
        self._module = module
        self._mask_polarity = mask_polarity
        self._device = next(model.parameters()).device
        self._cpu_state = torch.get_rng_state()
        self._backend: Any = getattr(torch, self._device.type, None)
        self._device_state = None
        if self._backend is not None and hasattr(self._backend, "get_rng_state"):
            self._device_state = self._backend.get_rng_state(self._device)
        self._is_autocast = torch.is_autocast_enabled(self._device.type)
        self._autocast_dtype = torch.get_autocast_dtype(self._device.type)

    def create_padding(self) -> Padding:
        """Return what is known about the padding before the call."""
        return Padding(polarity=self._mask_polarity, mask_cache={})

    def replay_forward(self, tracer: ActivationTracer) -> Any:
        """Repeat the call under `tracer`, and return its output."""
        with self._guard_replay():
            return self._run_module(tracer, self._copy_arguments())

    def locate_faults(self, recorder: PassRecorder, cotangents: dict[int, Tensor]) -> None:
        """Store in `recorder` the origin of the call's NaN, and the cuts of its gradient.

        Args:
            recorder: Holds the parameters' gradient states.
            cotangents: The gradient at the call's outputs, by their index in `select_outputs`.
        """
        locator, tracer = recorder.create_fault_locator(self._model)
        with self._guard_replay(), locator:
            arguments = self._copy_arguments()
            locator.record_inputs(list_leaves(arguments))
            outputs = select_outputs(self._run_module(tracer, arguments))
            if not outputs:
                return
            # A cotangent that is not finite comes from the loss, and would implicate the model.
            if cotangents and all(value.isfinite().all() for value in cotangents.values()):
                trainable = [tensor for tensor in self._model.parameters() if tensor.requires_grad]
                compute_gradients(contract_outputs(outputs, cotangents), trainable)
            recorder.non_finite = locator.find_origin(outputs[0])
            recorder.gradient_cuts = locator.find_cuts(outputs[0])

    @contextmanager
    def _guard_replay(self) -> Iterator[None]:
        with ExitStack() as exit_stack:
            exit_stack.enter_context(guard_replay(self._model))
            exit_stack.enter_context(prepare_execution(self._model, with_gradients=True))
            torch.set_rng_state(self._cpu_state)
            if self._device_state is not None:
                self._backend.set_rng_state(self._device_state, self._device)
            yield

    def _copy_arguments(self) -> Any:
        def copy_tensor(tensor: Tensor) -> Tensor:
            return tensor.detach().requires_grad_(tensor.requires_grad).clone()

        return tree_map_only(Tensor, copy_tensor, self.arguments)

    def _run_module(self, tracer: ActivationTracer, arguments: Any) -> Any:
        args, kwargs = arguments
        autocast = torch.autocast(
            self._device.type, self._autocast_dtype, self._is_autocast, cache_enabled=False
        )
        tracer.start_pass(self.create_padding())
        with track_modules(self._model, tracer), autocast, tracer:
            output = self._module(*args, **kwargs)
        tracer.finish_pass()
        return output


def select_outputs(output: Any) -> list[Tensor]:
    """Return the losses that a model computed itself or, without any, its main output."""
    scalars = [leaf for leaf in list_leaves(output) if not leaf.ndim and leaf.is_floating_point()]
    main_output = find_main_output(output)
    if main_output is None or not main_output.ndim:
        return scalars
    return [*scalars, main_output]


def contract_outputs(outputs: list[Tensor], cotangents: dict[int, Tensor]) -> Tensor:
    """Return a scalar whose gradient at each of `outputs` is its nonempty `cotangents` entry.

    A loss that the model computed already accounts for the gradient at the main output.
    """
    indices = [index for index in cotangents if not outputs[index].ndim] or list(cotangents)
    with torch.enable_grad():
        return torch.stack([(outputs[i] * cotangents[i]).sum().float() for i in indices]).sum()
