"""The Backprop view's actions."""

from typing import override

import numpy as np

from bendlab.engine.errors import InputError
from bendlab.engine.numerics import ignore_float_errors
from bendlab.lab.model.scene import MAX_MAGNITUDE
from bendlab.lab.state.session_state import SessionState
from bendlab.lab.views.backprop.metrics import get_backprop_result
from bendlab.lab.views.base import Action, ActionResult


class GradientStep(Action, frozen=True):
    """Take one step of gradient descent on every parameter."""

    @override
    @ignore_float_errors
    def apply(self, state: SessionState) -> ActionResult:
        scene = state.scene
        gradients = get_backprop_result(state).parameter_gradients
        new_parameters = [
            parameter - scene.step_size * gradient
            for parameter, gradient in zip(scene.network.parameters(), gradients, strict=True)
        ]
        if not all((np.abs(parameter) <= MAX_MAGNITUDE).all() for parameter in new_parameters):
            raise InputError(
                "This step is not taken: the gradient at v is undefined or too large. "
                "Move v, or lower the learning rate."
            )
        return ActionResult(scene.replace(network=scene.network.with_parameters(new_parameters)))


ACTIONS: tuple[type[Action], ...] = (GradientStep,)
