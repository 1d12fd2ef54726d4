"""The Depth view's actions."""

import math
from typing import override

import numpy as np

from bendlab.engine.jacobian_fields import sample_field
from bendlab.engine.numerics import get_pixel_centers, ignore_float_errors
from bendlab.lab.rendering.raster import get_quantity
from bendlab.lab.state.session_state import SessionState
from bendlab.lab.views.base import Action, ActionResult
from bendlab.lab.views.depth.analysis import get_analyses

_SAMPLE_RESOLUTION = 12
_MIN_EXPONENT = -298
_MAX_EXPONENT = 98


class FitScale(Action, frozen=True):
    """Set the heatmaps' shared color scale to the powers of ten that enclose their values."""

    @override
    @ignore_float_errors
    def apply(self, state: SessionState) -> ActionResult:
        scene = state.scene
        points = get_pixel_centers(scene.window, _SAMPLE_RESOLUTION, _SAMPLE_RESOLUTION)
        networks = [analysis.network for analysis in get_analyses(state)]
        samples = [sample_field(net, points, get_quantity(scene, net)) for net in networks]
        magnitudes = np.abs([sample.values for sample in samples])
        magnitudes = magnitudes[(magnitudes > 0) & (magnitudes < np.inf)]
        if not magnitudes.size:
            return ActionResult()
        exponents = np.log10(magnitudes).clip(_MIN_EXPONENT, _MAX_EXPONENT)
        low = math.floor(exponents.min())
        high = max(math.ceil(exponents.max()), low + 1)
        return ActionResult(scene.replace(scale=(10.0**low, 10.0**high)))


ACTIONS: tuple[type[Action], ...] = (FitScale,)
