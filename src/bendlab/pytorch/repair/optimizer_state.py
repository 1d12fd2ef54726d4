"""Resets an optimizer's state for some elements of its parameters."""

import weakref
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, optim

from bendlab.engine.errors import InputError, format_value

_STATE_KEYS: dict[type, tuple[str, ...]] = {
    optim.SGD: ("momentum_buffer",),
    optim.Adam: ("exp_avg", "exp_avg_sq", "max_exp_avg_sq"),
    optim.AdamW: ("exp_avg", "exp_avg_sq", "max_exp_avg_sq"),
    optim.RMSprop: ("square_avg", "momentum_buffer", "grad_avg"),
    optim.Adagrad: ("sum",),
    optim.Adadelta: ("square_avg", "acc_delta"),
    optim.Muon: ("momentum_buffer",),
}
"""The state that holds one value for each element of a parameter."""
_NEGLIGIBLE_BIAS = 0.01
"""The correction ends when βᵏ is below this, k steps after the last reset."""


def list_optimizers(optimizer: object) -> list[optim.Optimizer]:
    """Validate the `optimizer` argument.

    Args:
        optimizer: None, an optimizer, or a list of optimizers.

    Returns:
        The optimizers, without the wrappers of Lightning and Accelerate.

    Raises:
        InputError: If the meaning of an optimizer's state is unknown.
    """
    if optimizer is None:
        return []
    if isinstance(optimizer, list | tuple):
        return [inner for item in optimizer for inner in list_optimizers(item)]
    if not isinstance(optimizer, optim.Optimizer):
        raise InputError(f"Expected a PyTorch optimizer, got {format_value(optimizer)}.")
    if type(optimizer) in _STATE_KEYS:
        return [optimizer]
    inner = getattr(optimizer, "optimizer", None)
    if isinstance(inner, optim.Optimizer) and inner.state is optimizer.state:
        return list_optimizers(inner)
    names = ", ".join(cls.__name__ for cls in _STATE_KEYS)
    raise InputError(
        f"Cannot reset the state of {type(optimizer).__name__} for single units. Expected one of "
        f"torch.optim's {names}. Omit optimizer, and create a new one after the repair."
    )


def reset_state(optimizer: optim.Optimizer, masks: dict[Tensor, Tensor]) -> None:
    """Give some elements the state that they would have in a new optimizer.

    Args:
        optimizer: A result of `list_optimizers`.
        masks: For each parameter, a boolean tensor of its shape that is True at the elements.
    """
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            state = optimizer.state.get(parameter)
            if not state or parameter not in masks:
                continue
            for key in _STATE_KEYS[type(optimizer)]:
                if state.get(key) is not None:
                    value = group["initial_accumulator_value"] if key == "sum" else 0
                    state[key].masked_fill_(masks[parameter].to(state[key].device), value)
            if isinstance(optimizer, optim.Adam):
                if optimizer not in _CORRECTORS:
                    _CORRECTORS[optimizer] = _BiasCorrector()
                    optimizer.register_step_post_hook(_CORRECTORS[optimizer].correct_step)
                _CORRECTORS[optimizer].add_elements(parameter, state, masks[parameter])


@dataclass
class _ResetElements:
    """The elements of one parameter whose Adam moments restarted.

    Attributes:
        state: The parameter's state. `load_state_dict` replaces this object.
        indices: One tensor of indices for each axis.
        reset_steps: The step count at which each element was reset.
        last_reset_step: The largest of those.
        corrected_step: The step count at the last correction.
    """

    state: dict[str, Any]
    indices: tuple[Tensor, ...]
    reset_steps: Tensor
    last_reset_step: float
    corrected_step: float


class _BiasCorrector:
    """A step hook that gives reset elements their own step count in Adam's bias correction.

    Adam keeps one count for a whole tensor. With zeroed moments and a large count, updates would be
    3 to 6.5 times too large at the default betas; resetting the count would distort the updates of
    all other elements instead.
    """

    def __init__(self) -> None:
        self._elements: dict[Tensor, _ResetElements] = {}

    def add_elements(self, parameter: Tensor, state: dict[str, Any], mask: Tensor) -> None:
        step = float(state["step"])
        reset_steps = torch.zeros(parameter.shape, device=parameter.device)
        previous = self._elements.get(parameter)
        if previous is not None and previous.state is state:
            reset_steps[previous.indices] = previous.reset_steps
        reset_steps[mask] = step
        indices = reset_steps.nonzero(as_tuple=True)
        self._elements[parameter] = _ResetElements(state, indices, reset_steps[indices], step, step)

    def correct_step(self, optimizer: optim.Optimizer, args: object, kwargs: object) -> None:
        if not self._elements:
            return
        for group in optimizer.param_groups:
            for parameter in group["params"]:
                elements = self._elements.get(parameter)
                if elements is None:
                    continue
                if optimizer.state.get(parameter) is not elements.state:
                    del self._elements[parameter]
                    continue
                step = float(elements.state["step"])
                if step > elements.corrected_step:  # A step without a gradient is not counted.
                    elements.corrected_step = step
                    _correct_update(parameter, elements, group)
                if max(group["betas"]) ** (step - elements.last_reset_step) < _NEGLIGIBLE_BIAS:
                    del self._elements[parameter]


def _correct_update(parameter: Tensor, elements: _ResetElements, group: dict[str, Any]) -> None:
    """Replace the update that Adam has just applied by the one for each element's own count."""
    indices = elements.indices
    dtype = torch.promote_types(parameter.dtype, torch.float32)
    first_moment = elements.state["exp_avg"][indices].to(dtype)
    second_key = "max_exp_avg_sq" if group["amsgrad"] else "exp_avg_sq"
    second_moment = elements.state[second_key][indices].to(dtype)
    beta1, beta2 = map(float, group["betas"])

    def compute_update(step_count: float | Tensor) -> Tensor:
        denominator = (second_moment / (1 - beta2**step_count)).sqrt() + group["eps"]
        update: Tensor = first_moment / (1 - beta1**step_count) / denominator
        return update

    step = elements.corrected_step
    excess = compute_update(step) - compute_update(step - elements.reset_steps.to(dtype))
    with torch.no_grad():
        parameter[indices] += (float(group["lr"]) * excess).to(parameter.dtype)


_CORRECTORS = weakref.WeakKeyDictionary[optim.Optimizer, _BiasCorrector]()
