"""Recognition and interpolation of networks that consist of one 2×2 layer."""

from typing import NamedTuple

import numpy as np

from bendlab.engine.errors import InputError
from bendlab.engine.layers import Layer, Residual
from bendlab.engine.layers.interpolation import InterpolatedLayer
from bendlab.engine.network import Network
from bendlab.lab.model.scene import Scene

LINEAR_PROGRESS = 1.0
"""The scrubber position that shows the linear map, without the activation."""
FULL_PROGRESS = 2.0
"""The scrubber position that shows the whole map."""


class SingleLayer(NamedTuple):
    """A network of one 2×2 layer.

    Attributes:
        layer: The layer.
        residual: Whether the input is added to the layer's output.
    """

    layer: Layer
    residual: bool

    def to_network(self) -> Network:
        """Build the equivalent network."""
        return Network([Residual([self.layer]) if self.residual else self.layer])


def match_single_layer(network: Network) -> SingleLayer | None:
    """Return `network` as a single 2×2 layer, or None if it has another structure."""
    if len(network.layers) != 1:
        return None
    layer = network.layers[0]
    is_residual = False
    if isinstance(layer, Residual) and len(layer.layers) == 1:
        layer = layer.layers[0]
        is_residual = True
    if isinstance(layer, Layer) and layer.is_dense and layer.outputs == 2:
        return SingleLayer(layer, is_residual)
    return None


def require_single_layer(scene: Scene) -> SingleLayer:
    """Return the network of `scene` as a single 2×2 layer.

    Raises:
        InputError: If the network has another structure.
    """
    single_layer = match_single_layer(scene.network)
    if single_layer is None:
        raise InputError("This needs a network of one 2×2 layer, as the Plane view opens with.")
    return single_layer


def interpolate_network(network: Network, progress: float) -> Network:
    """Build the map that the scrubber shows.

    Args:
        network: The whole map. Only a single 2×2 layer is interpolated.
        progress: 0 for the identity, 1 for the linear map and 2 for the whole map.

    Returns:
        The linear interpolation between the two nearest of those maps.
    """
    single_layer = match_single_layer(network)
    if single_layer is None or progress == FULL_PROGRESS:
        return network
    layer = single_layer.layer
    fraction = min(progress, LINEAR_PROGRESS)
    weight = (1 - fraction) * np.eye(2) + fraction * layer.weight
    bias = None if layer.bias is None else fraction * layer.bias
    linear_map = Network([Layer(weight, bias)])
    if progress <= LINEAR_PROGRESS:
        return linear_map
    return Network([InterpolatedLayer(linear_map, network, progress - LINEAR_PROGRESS)])
