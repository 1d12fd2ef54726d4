"""A network as a classifier: its logits, and its prediction at a point."""

import numpy as np
from msgspec import Struct

from bendlab.engine import limits
from bendlab.engine.layers import Layer, Softmax
from bendlab.engine.layers.dense import StructuredLayer
from bendlab.engine.network import Network, remove_final_softmax
from bendlab.engine.numerics import ignore_float_errors
from bendlab.engine.training.losses import compute_probabilities, predict_classes
from bendlab.lab.model.scene import MAX_CLASS_NAMES, Point


class ClassPrediction(Struct, frozen=True):
    """The most probable class at a point, and its probability."""

    name: str
    probability: float


def number_classes(network: Network) -> tuple[str, ...]:
    """Return the names of a classifier's classes if it has none: "class 0", "class 1" and so on.

    Raises:
        InputError: If the network has more than `MAX_CLASS_NAMES` outputs.
    """
    limits.require_at_most(network.outputs, MAX_CLASS_NAMES, "classes")
    return tuple(f"class {index}" for index in range(max(2, network.outputs)))


def ends_in_softmax(network: Network) -> bool:
    """Return whether the last layer is a softmax or a log-softmax."""
    return isinstance(network.layers[-1], Softmax)


def get_logit_network(network: Network) -> Network:
    """Return a classifier without its final softmax, or without the sigmoid of its one output.

    Neither changes a decision, and without them a network can have exact regions.
    """
    *layers, last_layer = network.layers
    if network.outputs == 1 and isinstance(last_layer, Layer) and _ends_in_sigmoid(network):
        if isinstance(last_layer, StructuredLayer):
            return Network([*layers, last_layer.with_activation("linear")])
        return Network([*layers, Layer(last_layer.weight, last_layer.bias)])
    return remove_final_softmax(network)


def _ends_in_sigmoid(network: Network) -> bool:
    layer = network.layers[-1]
    return isinstance(layer, Layer) and layer.activation == "sigmoid" and layer.gate is None


@ignore_float_errors
def predict_class(
    network: Network, classes: tuple[str, ...], point: Point
) -> ClassPrediction | None:
    """Evaluate a classifier at one point.

    Args:
        network: The classifier. Its outputs are logits unless it ends in a softmax or a sigmoid.
        classes: The class names.
        point: The input.

    Returns:
        The prediction, or None if an output is not finite.
    """
    logit_network = get_logit_network(network)
    outputs = logit_network(point)[:, None]
    if not np.isfinite(outputs).all():
        return None
    index = int(predict_classes(outputs)[0])
    probabilities = outputs if _ends_in_sigmoid(logit_network) else compute_probabilities(outputs)
    return ClassPrediction(classes[index], float(probabilities[index, 0]))
