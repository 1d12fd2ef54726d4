"""The network as a diagram: a thumbnail for each unit, and the weights between them."""

from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from bendlab.engine.formulas.registry import ACTIVATIONS
from bendlab.engine.layers import Chain, Features, Layer, Norm, Residual
from bendlab.engine.network import Network
from bendlab.engine.tasks import Task
from bendlab.engine.training.training_data import TrainingData
from bendlab.engine.types import Array, Window
from bendlab.lab.rendering.unit_thumbnails import Thumbnails, compute_thumbnails

MAX_DIAGRAM_UNITS = 16
MAX_DIAGRAM_LAYERS = 24

_LINEAR_ACTIVATION = "2*z"
"""Only units with an activation get thumbnails. This one gives the same image as the identity."""
_WEIGHT_SCALE = 2.5
"""A weight w is drawn with the intensity tanh(w / _WEIGHT_SCALE)."""


class DiagramLayer(Struct, frozen=True, eq=False):
    """One dense layer, truncated to its first `MAX_DIAGRAM_UNITS` units and inputs.

    Attributes:
        label: The activation's name, and whether the layer has a gate, a norm or a skip.
        unit_count: The layer's full width.
        row_count: The number of units shown.
        column_count: The number of inputs shown.
        unit_layer_index: The index among the layers with an activation; None if it has none.
        scaled_weights: (row_count, column_count). The weights in standardized units, mapped to ±1.
        scaled_gate_weights: The same for the gate, if there is one.
        thumbnails: One image for each unit shown; None for a hidden layer without an activation.
    """

    label: str
    unit_count: int
    row_count: int
    column_count: int
    unit_layer_index: int | None
    scaled_weights: NDArray[np.float32]
    scaled_gate_weights: NDArray[np.float32] | None
    thumbnails: Thumbnails | None


class Diagram(Struct, frozen=True, eq=False):
    """The network's input features and its first `MAX_DIAGRAM_LAYERS` dense layers.

    Attributes:
        features: The formulas of the input features shown.
        input_thumbnails: One image for each of them.
        layers: The layers shown.
        omitted_count: The number of dense layers after those.
    """

    features: list[str]
    input_thumbnails: Thumbnails
    layers: list[DiagramLayer]
    omitted_count: int


class _LabeledLayer(NamedTuple):
    layer: Layer
    label: str


def get_dense_layers(chain: Chain) -> list[Layer]:
    """Return the dense layers of `chain` in order, including those inside skip connections."""
    return [leaf for leaf in chain.iter_leaves() if isinstance(leaf, Layer)]


def build_diagram(
    network: Network, training_data: TrainingData | None, window: Window, resolution: int
) -> Task[Diagram]:
    """Build the diagram of a network.

    Args:
        network: The network, in the data's units.
        training_data: Converts the weights to standardized units. None leaves them as they are.
        window: The part of the input plane that the thumbnails cover.
        resolution: The width and height of a thumbnail, in pixels.

    Returns:
        A task that returns the diagram.
    """
    first_layer = network.layers[0]
    features = ["x", "y"]
    if isinstance(first_layer, Features):
        features = list(first_layer.formulas[:MAX_DIAGRAM_UNITS])
    passthrough = Layer(np.eye(len(features)), activation=_LINEAR_ACTIVATION)
    feature_network = Network([Features(features), passthrough])
    (input_thumbnails,) = yield from compute_thumbnails(feature_network, window, resolution)
    unit_thumbnails = yield from compute_thumbnails(_activate_output(network), window, resolution)

    chain = training_data.get_trainable_layers(network) if training_data else network
    layers = []
    unit_layer_index = 0
    for layer, label in _label_layers(chain)[:MAX_DIAGRAM_LAYERS]:
        scaled_weights = _scale_weights(layer.weight)
        thumbnails = None
        if layer.has_activation or layer is chain.layers[-1]:
            thumbnails = _truncate_thumbnails(unit_thumbnails[unit_layer_index])
        layers.append(
            DiagramLayer(
                label=label,
                unit_count=layer.outputs,
                row_count=scaled_weights.shape[0],
                column_count=scaled_weights.shape[1],
                unit_layer_index=unit_layer_index if layer.has_activation else None,
                scaled_weights=scaled_weights,
                scaled_gate_weights=None if layer.gate is None else _scale_weights(layer.gate),
                thumbnails=thumbnails,
            )
        )
        if layer.has_activation:
            unit_layer_index += 1
    omitted_count = len(get_dense_layers(network)) - len(layers)
    return Diagram(features, input_thumbnails, layers, omitted_count)


def _activate_output(network: Network) -> Network:
    """Give a linear output layer `_LINEAR_ACTIVATION`, so that its units get thumbnails."""
    *hidden_layers, last_layer = network.layers
    if isinstance(last_layer, Layer) and not last_layer.has_activation:
        last_layer = Layer(last_layer.weight, last_layer.bias, activation=_LINEAR_ACTIVATION)
    return Network([*hidden_layers, last_layer])


def _truncate_thumbnails(thumbnails: Thumbnails) -> Thumbnails:
    count = min(thumbnails.count, MAX_DIAGRAM_UNITS)
    return replace(thumbnails, count=count, levels=thumbnails.levels[:count])


def _label_layers(chain: Chain, is_residual: bool = False) -> list[_LabeledLayer]:
    """Label each dense layer with the properties that the diagram's edges cannot show."""
    labeled_layers = []
    for previous, layer in zip([None, *chain.layers], chain.layers, strict=False):
        if isinstance(layer, Residual):
            labeled_layers += _label_layers(layer, is_residual=True)
        elif isinstance(layer, Layer):
            name = layer.activation
            tags = [ACTIVATIONS[name].label if name in ACTIVATIONS else name]
            if layer.gate is not None:
                tags.append("gated")
            if isinstance(previous, Norm):
                tags.append("norm")
            if is_residual:
                tags.append("skip")
            labeled_layers.append(_LabeledLayer(layer, ", ".join(tags)))
    return labeled_layers


def _scale_weights(weight: Array) -> NDArray[np.float32]:
    return np.tanh(weight[:MAX_DIAGRAM_UNITS, :MAX_DIAGRAM_UNITS] / _WEIGHT_SCALE).astype(
        np.float32
    )
