"""Fitting the heatmap's color scale to a real model."""

import numpy as np

from bendlab.engine.jacobian_fields import sample_field
from bendlab.engine.numerics import get_pixel_centers, ignore_float_errors
from bendlab.lab.model.block import SAMPLE_RESOLUTION
from bendlab.lab.model.scene import MAX_MAGNITUDE, Scene
from bendlab.lab.rendering.cost_model import choose_resolution
from bendlab.lab.rendering.raster import get_quantity

_SCALE_MARGIN = 1.1
_MIN_SCALE_RATIO = 5
"""The least ratio of a color scale's limits, so that a nearly affine map looks nearly uniform."""
_MAX_BLOCK_SCALE_RATIO = 100
_MAX_SCALE_RATIO = 1e6
"""The gradient of a softmax spans many powers of ten."""
_SAMPLING_BUDGET = 2e9
_MAX_RESOLUTION = 96


@ignore_float_errors
def fit_color_scale(scene: Scene) -> Scene:
    """Fit `scene.scale` to the scene's field over its window.

    A model's gradients have an arbitrary magnitude and often a narrow range, which the default
    scale would not resolve.
    """
    network = scene.network
    if scene.view == "block":
        resolution = SAMPLE_RESOLUTION
        max_ratio: float = _MAX_BLOCK_SCALE_RATIO
    else:
        resolution = choose_resolution(
            network, _SAMPLING_BUDGET, SAMPLE_RESOLUTION, _MAX_RESOLUTION
        )
        max_ratio = _MAX_SCALE_RATIO
    points = get_pixel_centers(scene.window, resolution, resolution)
    magnitudes = np.abs(sample_field(network, points, get_quantity(scene, network)).values)
    # Exact zeros have a color of their own, and the scale's limits must be valid numbers.
    magnitudes = magnitudes[(magnitudes > 1 / MAX_MAGNITUDE) & (magnitudes < MAX_MAGNITUDE / 2)]
    high = _SCALE_MARGIN * float(magnitudes.max(initial=0.0)) or 1.0
    low = float(magnitudes.min(initial=high)) / _SCALE_MARGIN
    low = float(np.clip(low, high / max_ratio, high / _MIN_SCALE_RATIO))
    return scene.replace(scale=(round_to_two_digits(low), round_to_two_digits(high)))


def round_to_two_digits(value: float) -> float:
    """Round `value` to two significant digits."""
    return float(f"{value:.2g}")
