"""The Plane view's actions."""

from typing import override

import numpy as np

from bendlab.engine.layers import Layer
from bendlab.engine.types import Window
from bendlab.lab.rendering.classifier import number_classes
from bendlab.lab.rendering.displayed_map import fit_displayed_map
from bendlab.lab.rendering.single_layer import match_single_layer
from bendlab.lab.state.session_state import SessionState
from bendlab.lab.views.base import Action, ActionResult

_MIN_HANDLE_FRACTION = 0.01
"""A matrix whose entries are below this fraction of the window is too small to drag."""


class Fit(Action, frozen=True):
    """Fit the output window to the displayed map.

    Attributes:
        only_if_unreachable: Whether to keep the window if the matrix's handles can be dragged in
            it.
    """

    only_if_unreachable: bool = False

    @override
    def apply(self, state: SessionState) -> ActionResult:
        scene = state.scene
        single_layer = match_single_layer(scene.network)
        if single_layer is None:
            return ActionResult(scene.replace(output_window=None))
        window = scene.output_window
        if self.only_if_unreachable and window and _are_handles_usable(single_layer.layer, window):
            return ActionResult()
        return ActionResult(scene.replace(output_window=fit_displayed_map(state)))


def _are_handles_usable(layer: Layer, window: Window) -> bool:
    left, right, bottom, top = window
    tips = layer.compute_content(np.eye(2)).T
    are_visible = all(left < x < right and bottom < y < top for x, y in tips)
    min_entry = _MIN_HANDLE_FRACTION * min(right - left, top - bottom)
    is_too_small = 0 < np.abs(layer.weight).max() < min_entry
    return are_visible and not is_too_small


class ShowAsClassifier(Action, frozen=True):
    """Treat the network's outputs as the logits of numbered classes."""

    @override
    def apply(self, state: SessionState) -> ActionResult:
        scene = state.scene
        classes = number_classes(scene.network)
        return ActionResult(scene.replace(classes=classes, shows_decisions=True))


ACTIONS: tuple[type[Action], ...] = (Fit, ShowAsClassifier)
