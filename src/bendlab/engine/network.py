"""`Network`: a chain of layers whose input is a point of the plane."""

from collections.abc import Iterable
from itertools import islice
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from bendlab.engine import limits
from bendlab.engine.errors import InputError, format_value
from bendlab.engine.layers import (
    BaseLayer,
    Chain,
    Features,
    Layer,
    MaxPool,
    Norm,
    Residual,
    Softmax,
    Sparse,
)
from bendlab.engine.numerics import ignore_float_errors, iter_blocks
from bendlab.engine.types import Array
from bendlab.engine.validation import as_frozen_array, as_number, as_points

Method = Literal["exact", "differences"]

BASIS_TANGENTS = np.eye(2)[:, :, None]
"""The x and y directions of the input plane, as tangents (2, 2, 1) that broadcast over points."""

RELATIVE_DIFFERENCE_STEP = 6e-6
"""The cube root of the machine epsilon, which minimizes the error of a central difference."""

_MAX_REPR_ROWS = 12
_REPR_HEAD_ROWS = 6
_REPR_TAIL_ROWS = 4


class Network(Chain):
    """An immutable sequence of layers, applied to points of the plane.

    Args:
        layers: The layers, in execution order. The first takes 2 inputs, and each later one takes
            the outputs of its predecessor.

    Attributes:
        layers: The same layers, as a tuple.
        outputs: The output width.
        max_width: The largest width of any layer's input or output.
        parameter_count: The number of trainable values.

    Raises:
        InputError: If `layers` is empty, the widths do not match, or a size limit is exceeded.
    """

    outputs: int
    max_width: int
    parameter_count: int

    def __init__(self, layers: Iterable[BaseLayer]) -> None:
        super().__init__(layers)
        if not self.layers:
            raise InputError("Expected at least one layer in a Network, got none.")
        if any(isinstance(layer, Features) for layer in self.layers[1:]):
            raise InputError("Expected Features only as a network's first layer.")
        if any(isinstance(layer, Network) for layer in self.layers):
            raise InputError("Expected layers, got a Network among them; pass its .layers.")
        # Nested residuals can have exponentially many leaves, so stop well past both limits.
        leaves = list(islice(self.iter_leaves(), 4 * limits.MAX_LAYERS))
        weighted_layers = [leaf for leaf in leaves if isinstance(leaf, Layer)]
        sized_layers = [leaf for leaf in leaves if isinstance(leaf, Layer | MaxPool)]
        limits.require_at_most(len(sized_layers), limits.MAX_LAYERS, "layers")
        # Norms accompany other layers, so they have a separate limit.
        limits.require_at_most(len(leaves) - len(sized_layers), limits.MAX_LAYERS + 1, "norms")
        parameter_count = sum(array.size for array in self.parameters())
        table_size = sum(leaf.indices.size for leaf in leaves if isinstance(leaf, Sparse | MaxPool))
        limits.require_at_most(parameter_count + table_size, limits.MAX_WEIGHTS, "weights")
        limits.require_at_most(
            sum(layer.count_multiplications() for layer in weighted_layers),
            limits.MAX_MULTIPLICATIONS,
            "multiplications for one input",
        )
        outputs = self.get_output_width(2)
        max_width = max(2, outputs, *(max(layer.inputs, layer.outputs) for layer in sized_layers))
        self._set_attributes(outputs=outputs, max_width=max_width, parameter_count=parameter_count)

    @ignore_float_errors
    def __call__(self, points: ArrayLike) -> Array:
        """Evaluate the network.

        Args:
            points: The inputs: (..., 2).

        Returns:
            The outputs: (..., outputs).

        Raises:
            InputError: If `points` is not a numeric array of that shape.
        """
        points = as_points(points)
        rows = points.reshape(-1, 2)
        outputs = np.empty((len(rows), self.outputs))
        for block in iter_blocks(len(rows), self.max_width):
            outputs[block] = self.forward(np.ascontiguousarray(rows[block].T)).T
        return outputs.reshape(*points.shape[:-1], self.outputs)

    @ignore_float_errors
    def jacobian(
        self, points: ArrayLike, method: Method = "exact", *, step: float | None = None
    ) -> Array:
        """Compute the derivative of each output with respect to each input.

        Args:
            points: The inputs: (..., 2).
            method: "exact" for forward-mode differentiation, which takes the left slope at a
                kink, or "differences" for central differences.
            step: The distance to each side for "differences". By default it scales with the input.

        Returns:
            The Jacobians: (..., outputs, 2).

        Raises:
            InputError: If `points` or `method` is invalid, or `step` is not positive.
        """
        if method not in ("exact", "differences"):
            raise InputError(
                f'Expected method "exact" or "differences", got {format_value(method)}.'
            )
        if step is not None and as_number(step, "step") <= 0:
            raise InputError(f"Expected a positive step, got {step}.")
        points = as_points(points)
        rows = points.reshape(-1, 2)
        jacobians = np.empty((2, self.outputs, len(rows)))
        for block in iter_blocks(len(rows), self.max_width):
            x = np.ascontiguousarray(rows[block].T)
            if method == "exact":
                jacobians[..., block] = compute_jacobians(self, x)
            else:
                jacobians[..., block] = estimate_jacobians(self, x, step)
        return jacobians.T.reshape(*points.shape[:-1], self.outputs, 2)

    def with_parameters(self, arrays: Iterable[ArrayLike]) -> Self:
        """Copy the network with new parameter values.

        Args:
            arrays: The values, in the order and shapes of `parameters()`.

        Returns:
            The new network.

        Raises:
            InputError: If the number or shapes of `arrays` differ, or a value is not finite.
        """
        shapes = [parameter.shape for parameter in self.parameters()]
        arrays = list(arrays)
        if len(arrays) != len(shapes):
            raise InputError(f"Expected {len(shapes)} parameter arrays, got {len(arrays)}.")
        return self.bind_parameters(
            as_frozen_array(array, "a parameter", shape)
            for array, shape in zip(arrays, shapes, strict=True)
        )

    def __repr__(self) -> str:
        rows = [f"  {layer!r}," for layer in self.layers]
        if len(rows) > _MAX_REPR_ROWS:
            omitted_count = len(rows) - _REPR_HEAD_ROWS - _REPR_TAIL_ROWS
            rows[_REPR_HEAD_ROWS:-_REPR_TAIL_ROWS] = [f"  … {omitted_count} more …"]
        summary = f"2 → {self.outputs}, {self.parameter_count:,} parameters"
        return "\n".join([f"Network([  # {summary}", *rows, "])"])


def compute_jacobians(chain: Chain, x: Array) -> Array:
    """Compute Jacobians by forward-mode differentiation.

    Args:
        chain: Layers that take 2 inputs.
        x: The inputs: (2, N).

    Returns:
        The derivatives along x and along y: (2, outputs, N). They are NaN where the output is.
    """
    dx = BASIS_TANGENTS
    for layer in chain.layers:
        x, cache = layer.linearize(x)
        dx = layer.tangent(cache, dx)
    # A later layer can give an undefined value a finite slope, as ReLU does for NaN.
    if np.isnan(x.sum()):
        dx = np.where(np.isnan(x), np.nan, dx)
    return np.broadcast_to(dx, (2, *x.shape))


def estimate_jacobians(chain: Chain, x: Array, step: float | None = None) -> Array:
    """Estimate Jacobians by central differences.

    Args:
        chain: Layers that take 2 inputs.
        x: The inputs: (2, N).
        step: The distance to each side. By default it scales with the input.

    Returns:
        The derivatives along x and along y: (2, outputs, N).
    """
    distance = RELATIVE_DIFFERENCE_STEP * np.maximum(1.0, np.abs(x)) if step is None else step
    derivatives = []
    for axis, direction in enumerate(BASIS_TANGENTS):
        upper_x = x + distance * direction
        lower_x = x - distance * direction
        # After rounding, the two inputs are not exactly 2 * distance apart.
        separation = (upper_x - lower_x)[axis]
        derivatives.append((chain.forward(upper_x) - chain.forward(lower_x)) / separation)
    return np.stack(derivatives)


def require_network(value: object) -> Network:
    """Check that an argument is a network.

    Args:
        value: The argument.

    Returns:
        `value`, unchanged.

    Raises:
        InputError: If `value` is not a `Network`. For a PyTorch module, it says how to convert.
    """
    if hasattr(value, "state_dict"):
        raise InputError("Expected a Network, got a PyTorch module. Convert it with bl.from_torch.")
    if not isinstance(value, Network):
        raise InputError(
            f"Expected a Network, such as bl.Network([layer]), got {format_value(value)}."
        )
    return value


def remove_final_softmax(network: Network) -> Network:
    """Return the network of the logits: `network` without the `Softmax` that it may end in."""
    if len(network.layers) > 1 and isinstance(network.layers[-1], Softmax):
        return Network(network.layers[:-1])
    return network


def require_dense_layers(chain: Chain, action: str) -> None:
    """Check that a network has only dense layers, norms, features and residual blocks.

    Args:
        chain: The network.
        action: What needs such layers, as the subject of a sentence, such as "Training".

    Raises:
        InputError: With the name of the first other layer.
    """
    for layer in chain.layers:
        if isinstance(layer, Residual):
            require_dense_layers(layer, action)
        elif not (
            layer.is_dense if isinstance(layer, Layer) else isinstance(layer, Norm | Features)
        ):
            raise InputError(
                f"{action} is not supported for a network with a {type(layer).__name__} layer. "
                "Change the model in PyTorch, and import it again."
            )
