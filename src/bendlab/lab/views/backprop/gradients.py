"""The squared-error loss of one layer at one point, and its gradients."""

from typing import Literal, NamedTuple

import numpy as np

from bendlab.engine.jacobian_fields import estimate_parameter_derivative, sample_field
from bendlab.engine.kinks import snap_to_kinks
from bendlab.engine.layers import Layer
from bendlab.engine.network import Network
from bendlab.engine.numerics import ignore_float_errors
from bendlab.engine.types import Array
from bendlab.lab.model.scene import Point

ZeroGradientCause = Literal["exact", "underflow"]


class BackpropResult(NamedTuple):
    """The loss L = ½‖y − t‖² at one point, and its gradients.

    Attributes:
        output: y, of shape (2,).
        loss: L.
        error: y − t, which is the gradient of L with respect to y.
        gradients: The gradient with respect to the input, then one for each parameter array.
        numerical_gradients: The same by central differences.
        on_kink: Whether the point is on a kink to within rounding.
    """

    output: Array
    loss: float
    error: Array
    gradients: list[Array]
    numerical_gradients: list[Array]
    on_kink: bool

    @property
    def parameter_gradients(self) -> list[Array]:
        """The gradients in the order of `Network.parameters()`."""
        return self.gradients[1:]


@ignore_float_errors
def run_backpropagation(network: Network, point: Point, target: Point) -> BackpropResult:
    """Compute the loss and its gradients, by the layers' backward pass and by central differences.

    Args:
        network: A network with two outputs.
        point: The input x.
        target: The target t.

    Returns:
        The loss and both sets of gradients.
    """
    network, on_kink = snap_to_kinks(network, point)
    x = np.array(point)[:, None]
    y, cache = network.linearize(x)
    error = y[:, 0] - target
    input_gradient, factored_gradients = network.backward(cache, error[:, None])
    parameter_gradients = [gradient.sum_over_points() for gradient in factored_gradients]

    numerical_gradients = [error @ network.jacobian(point, "differences")]
    for parameter_index, parameter in enumerate(network.parameters()):
        entries = [
            error @ estimate_parameter_derivative(network, x, parameter_index, entry_index)[:, 0]
            for entry_index in np.ndindex(parameter.shape)
        ]
        numerical_gradients.append(np.reshape(entries, parameter.shape))

    return BackpropResult(
        output=y[:, 0],
        loss=float(error @ error / 2),
        error=error,
        gradients=[input_gradient[:, 0], *parameter_gradients],
        numerical_gradients=numerical_gradients,
        on_kink=on_kink,
    )


def diagnose_zero_gradient(
    layer: Layer, point: Point, result: BackpropResult
) -> ZeroGradientCause | None:
    """Find out why a positive loss has a zero gradient for every parameter.

    Args:
        layer: The layer, without any residual, which does not affect ∂y/∂θ.
        point: The input.
        result: The backward pass at `point`.

    Returns:
        "exact" if the gradients are provably zero, "underflow" if they only round to zero, and
        None if the loss is not positive or some gradient is not zero.
    """
    if not result.loss > 0 or any(gradient.any() for gradient in result.parameter_gradients):
        return None
    # Each parameter affects one unit, so only the units with a nonzero error can get a gradient.
    has_error = result.error != 0
    parameters = {name: getattr(layer, name) for name in Layer.PARAMETERS}
    rows = {name: array[has_error] for name, array in parameters.items() if array is not None}
    units = Network([Layer(**rows, activation=layer.activation, beta=layer.beta)])
    samples = sample_field(snap_to_kinks(units, point).network, np.array(point)[:, None], "weights")
    return "exact" if samples.void[0] else "underflow"
