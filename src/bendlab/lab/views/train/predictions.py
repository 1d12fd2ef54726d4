"""What the Train view draws over the input plane: the prediction, the gradient and the data."""

import math

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from bendlab.engine.network import Network
from bendlab.engine.numerics import ignore_float_errors
from bendlab.engine.training.losses import compute_probabilities, predict_classes
from bendlab.engine.types import Array
from bendlab.lab.model.prepared_dataset import PreparedDataset
from bendlab.lab.model.scene import Point, Scene
from bendlab.lab.rendering.class_map import make_class_sampler
from bendlab.lab.rendering.raster import (
    FieldSampler,
    PixelCodes,
    PixelFlag,
    make_field_sampler,
    make_value_sampler,
    quantize_fractions,
)

_GOLDEN_RATIO_CONJUGATE = (math.sqrt(5) - 1) / 2
_LOGIT_RANGE = (-50.0, 50.0)
"""Replaces the range of the targets when the gradient's scale is chosen for a classifier."""
# Together these keep both ends of the gradient's color scale within 1e±99.
_MAX_SCALE_SHIFT = 80
_MAX_SCALE_BOUND = 1e19


class DataPoints(Struct, frozen=True, eq=False):
    """The data, or an even sample of it.

    Attributes:
        points: (N, 2), in the data's units.
        levels: (N,). Each point's class index, or in a regression its level on the color scale.
        is_test: (N,). 1 for a test point, and 0 for a training point.
        total_count: The number of rows in the whole data set.
        test_count: The number of test rows in the whole data set.
        classes: The class names; empty in a regression.
        column_names: The headers of the x, y and target columns.
    """

    points: NDArray[np.float64]
    levels: NDArray[np.uint8]
    is_test: NDArray[np.uint8]
    total_count: int
    test_count: int
    classes: tuple[str, ...]
    column_names: tuple[str, str, str]


class PointPrediction(Struct, frozen=True):
    """The network's prediction at one point.

    Attributes:
        point: The input.
        label: The most probable class; None in a regression.
        value: That class's probability, or the predicted value. None if it is undefined.
    """

    point: Point
    label: str | None
    value: float | None


def compute_target_range(dataset: PreparedDataset) -> tuple[float, float]:
    """Return round lower and upper bounds of a regression's targets. They are never equal."""
    if not len(dataset.targets):
        return -1.0, 1.0
    low = float(dataset.targets.min())
    high = float(dataset.targets.max())
    is_constant = high - low <= max(1e-12 * abs(low), 1e-200)
    if is_constant:
        margin = abs(low) + 1
        high = low + margin
        low -= margin
    step = 10.0 ** math.floor(math.log10((high - low) / 3))
    return math.floor(low / step) * step, math.ceil(high / step) * step


def sample_data_points(dataset: PreparedDataset, max_count: int) -> DataPoints:
    """Select the points to draw.

    Args:
        dataset: The data.
        max_count: The maximum number of points.

    Returns:
        An even sample, in the data's order. It depends on no random stream.
    """
    # The golden-ratio sequence gives each row a rank in [0, 1). The lowest are evenly spaced.
    ranks = np.arange(len(dataset.points)) * _GOLDEN_RATIO_CONJUGATE % 1
    rows = np.sort(ranks.argsort()[:max_count])
    targets = dataset.targets[rows]
    if dataset.classes:
        levels = targets.astype(np.uint8)
    else:
        low, high = compute_target_range(dataset)
        levels = quantize_fractions((targets - low) / (high - low)).astype(np.uint8)
    return DataPoints(
        points=dataset.points[rows],
        levels=levels,
        is_test=dataset.test[rows].astype(np.uint8),
        total_count=len(dataset.points),
        test_count=int(dataset.test.sum()),
        classes=dataset.classes,
        column_names=dataset.names,
    )


def make_prediction_sampler(
    network: Network, dataset: PreparedDataset, is_discrete: bool
) -> FieldSampler:
    """Create the sampler of the predicted class or value.

    Args:
        network: The network to evaluate.
        dataset: Supplies the classes, or the range of the targets.
        is_discrete: Whether to show only the class, without its probability.

    Returns:
        The sampler. Every pixel is undefined if the network's outputs do not fit `dataset`.
    """
    if dataset.classes:
        sampler = make_class_sampler(network, dataset.classes, is_discrete)
    else:
        sampler = make_value_sampler(network, *compute_target_range(dataset), dataset.names[2])
    if dataset.matches_outputs(network):
        return sampler

    def sample_undefined(points: Array) -> PixelCodes:
        return np.full(points.shape[1], PixelFlag.UNDEFINED, np.uint16)

    return FieldSampler(network, sample_undefined, sampler.scale, ("undefined", sampler.scale))


def make_gradient_sampler(scene: Scene, network: Network, dataset: PreparedDataset) -> FieldSampler:
    """Create the sampler of the gradient.

    Args:
        scene: Supplies the color scale, and selects the gradient of the input or of the weights.
        network: The network to differentiate.
        dataset: The input gradient's scale is shifted by a power of ten to suit its units.

    Returns:
        The sampler.
    """
    if scene.field == "weights":
        return make_field_sampler(scene.replace(method="exact"), network)
    left, right, bottom, top = dataset.window
    min_target, max_target = _LOGIT_RANGE if dataset.classes else compute_target_range(dataset)
    log_slope = math.log10(max_target - min_target) - math.log10(min(right - left, top - bottom))
    # Adding 0.3 to the logarithm doubles the slope.
    factor = 10.0 ** min(max(round(log_slope + 0.3), -_MAX_SCALE_SHIFT), _MAX_SCALE_SHIFT)
    low, high = (
        min(max(bound, 1 / _MAX_SCALE_BOUND), _MAX_SCALE_BOUND) * factor for bound in scene.scale
    )
    scale = (low, high) if 2 * low < high else scene.scale
    return make_field_sampler(scene.replace(scale=scale, field="gradient", method="exact"), network)


@ignore_float_errors
def predict_at_point(network: Network, dataset: PreparedDataset, point: Point) -> PointPrediction:
    """Evaluate the network for the readout under the pointer.

    Args:
        network: The network to evaluate.
        dataset: Supplies the class names.
        point: The input, in the data's units.

    Returns:
        The prediction, which has no value if the outputs are not finite or do not fit `dataset`.
    """
    outputs = network(point)[:, None]
    if not dataset.matches_outputs(network) or not np.isfinite(outputs).all():
        return PointPrediction(point, None, None)
    classes = dataset.classes
    if not classes:
        return PointPrediction(point, None, float(outputs[0, 0]))
    class_index = int(predict_classes(outputs)[0])
    # Data with one class still has a binary output.
    label = classes[class_index] if class_index < len(classes) else f"not {classes[0]}"
    return PointPrediction(point, label, float(compute_probabilities(outputs)[class_index, 0]))
