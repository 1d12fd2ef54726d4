"""The readouts beside a plot: values at one point, the activation, and a linear map."""

import math

import numpy as np
from msgspec import Struct

from bendlab.engine.geometry.adaptive_sampling import LineSegments, SamplingBudget, sample_curves
from bendlab.engine.geometry.eigen import analyze_matrix
from bendlab.engine.geometry.projection import Projection
from bendlab.engine.jacobian_fields import Quantity, sample_field
from bendlab.engine.kinks import snap_to_kinks
from bendlab.engine.layers import Layer
from bendlab.engine.network import Network
from bendlab.engine.numerics import ignore_float_errors
from bendlab.engine.tasks import run_to_completion
from bendlab.engine.types import Array, Window
from bendlab.lab.formatting import tex
from bendlab.lab.model.scene import Point, Scene
from bendlab.lab.rendering.classifier import ClassPrediction, predict_class
from bendlab.lab.rendering.grid_warp import Path, join_curves
from bendlab.lab.rendering.raster import get_difference_step, get_quantity
from bendlab.lab.rendering.single_layer import SingleLayer, match_single_layer

MAX_DISPLAYED_OUTPUTS = 6

_MIN_GRAPH_EXTENT = 4.0
_MAX_GRAPH_EXTENT_EXPONENT = 900
_MAX_GRAPH_MAGNITUDE = 1e290
_GRAPH_PIXELS = 400
_GRAPH_BUDGET = SamplingBudget(initial_steps=128, max_rounds=45, max_points=4_000)


class FieldValue(Struct, frozen=True):
    """A field at one point.

    Attributes:
        number: The value. A 0 that is not `void` has underflowed.
        void: Whether the value is exactly zero.
        flattened: Whether the Jacobian has rank 1.
        disagrees: Whether finite differences disagree with the exact value.
    """

    number: float
    void: bool
    flattened: bool
    disagrees: bool


class PointReadout(Struct, frozen=True):
    """A network at one point.

    Attributes:
        point: The input.
        image: The first `MAX_DISPLAYED_OUTPUTS` outputs.
        projected_image: The image's position in the drawn output plane, or None for one output.
        jacobian: The Jacobian's first `MAX_DISPLAYED_OUTPUTS` rows.
        gradient: The gradient's magnitude, by the scene's method.
        field: The heatmap's value.
        exact_gradient: The gradient's magnitude, by the exact method.
        on_kink: Whether the point is on a kink to within rounding. The other attributes are then
            the values on the kink.
        prediction: The predicted class, if the network is the scene's classifier.
    """

    point: Point
    image: list[float]
    projected_image: Point | None
    jacobian: list[Point]
    gradient: FieldValue
    field: FieldValue
    exact_gradient: FieldValue
    on_kink: bool
    prediction: ClassPrediction | None


class ForwardStep(Struct, frozen=True):
    """One intermediate value of the forward pass.

    Attributes:
        operator: The operator that is shown between the previous step and this one.
        symbol: The value's name, as TeX.
        value: The value.
    """

    operator: str
    symbol: str
    value: Point


class ActivationGraph(Struct, frozen=True, eq=False):
    """The graph of an activation φ.

    Attributes:
        formula: The definition of φ, as TeX.
        window: The window that the paths are relative to.
        value: The curve of φ.
        slope: The curve of φ′.
    """

    formula: str
    window: Window
    value: Path
    slope: Path


class Eigenpair(Struct, frozen=True):
    """A real eigenvalue and its unit eigenvector."""

    value: float
    vector: Point


class LinearMapProperties(Struct, frozen=True):
    """The properties of a 2×2 matrix.

    Attributes:
        symbol: The matrix's name.
        determinant: The signed change of area.
        singular_values: The larger one first.
        eigenpairs: One pair for each distinct real eigenvalue.
        complex_pair: a and b, if the eigenvalues are a ± bi.
        is_scalar: Whether every vector is an eigenvector.
    """

    symbol: str
    determinant: float
    singular_values: Point
    eigenpairs: list[Eigenpair]
    complex_pair: Point | None
    is_scalar: bool


def analyze_linear_map(matrix: Array, symbol: str) -> LinearMapProperties:
    """Return the properties of `matrix`, of shape (2, 2), under the name `symbol`."""
    properties = analyze_matrix(matrix)
    return LinearMapProperties(
        symbol=symbol,
        determinant=properties.determinant,
        singular_values=properties.singular_values,
        eigenpairs=[Eigenpair(value, vector) for value, vector in properties.eigenpairs],
        complex_pair=properties.complex_pair,
        is_scalar=properties.is_scalar,
    )


def _sample_field_value(
    network: Network, point: Point, quantity: Quantity, step: float | None = None
) -> FieldValue:
    samples = sample_field(network, np.array(point)[:, None], quantity, step)
    return FieldValue(
        number=samples.values.item(),
        void=samples.void.item(),
        flattened=samples.flattened.item(),
        disagrees=samples.disagrees.item(),
    )


@ignore_float_errors
def compute_readout(
    scene: Scene, network: Network, point: Point, projection: Projection | None
) -> PointReadout:
    """Evaluate a network and its derivatives at one point.

    Args:
        scene: Gives the field and the differentiation method.
        network: The network to evaluate.
        point: The input.
        projection: The drawn output plane, or None for one output.

    Returns:
        The readout at `point`.
    """
    prediction = None
    if scene.classes and network == scene.network:
        prediction = predict_class(network, scene.classes, point)
    network, on_kink = snap_to_kinks(network, point)
    step = get_difference_step(scene)
    quantity = get_quantity(scene, network)
    gradient = _sample_field_value(network, point, "gradient", step)
    field = gradient
    if quantity != "gradient":
        field = _sample_field_value(network, point, quantity, step)
    image = network(point)
    projected_image = None
    if projection is not None:
        projected_image = tuple((image if len(image) == 2 else projection(image)).tolist())
    return PointReadout(
        point=point,
        image=image[:MAX_DISPLAYED_OUTPUTS].tolist(),
        projected_image=projected_image,
        jacobian=network.jacobian(point, scene.method, step=step)[:MAX_DISPLAYED_OUTPUTS].tolist(),
        gradient=gradient,
        field=field,
        exact_gradient=_sample_field_value(network, point, "gradient") if step else gradient,
        on_kink=on_kink,
        prediction=prediction,
    )


def snap_layer(single_layer: SingleLayer, point: Point) -> SingleLayer:
    """Return the layer to evaluate at `point`; see `snap_to_kinks`."""
    snapped_network = snap_to_kinks(single_layer.to_network(), point).network
    return match_single_layer(snapped_network) or single_layer


@ignore_float_errors
def compute_graph_points(
    single_layer: SingleLayer, point: Point
) -> list[tuple[float, float, float]]:
    """Return z, φ(z) and φ′(z) for each unit at `point`."""
    layer = snap_layer(single_layer, point).layer
    z = layer.compute_preactivation(np.array(point)[:, None])[:, 0]
    values, slopes = layer.formula.linearize(z)
    return list(zip(z.tolist(), values.tolist(), slopes.tolist(), strict=True))


@ignore_float_errors
def compute_forward_steps(single_layer: SingleLayer, point: Point) -> list[ForwardStep]:
    """List the intermediate values of a layer's forward pass.

    Args:
        single_layer: The layer to evaluate.
        point: The input.

    Returns:
        The steps x → Mx → φ(Mx), with those of the gate and the residual if there are any.
    """
    single_layer = snap_layer(single_layer, point)
    layer = single_layer.layer
    gate_tex, content_tex = tex.typeset_affine_terms(layer)
    activation_tex = tex.typeset_activation_name(layer)
    x = np.array(point)[:, None]
    z = layer.compute_preactivation(x)
    steps = []

    def add_step(operator: str, symbol: str, column: Array) -> None:
        steps.append(ForwardStep(operator, symbol, column[:, 0].tolist()))

    add_step("", "x", x)
    if layer.gate is None:
        add_step("→", content_tex, z)
        if layer.activation != "linear":
            add_step("→", activation_tex, layer.forward(x))
    else:
        add_step("→", gate_tex, z)
        add_step("→", tex.color_as_gate(activation_tex), layer.formula(z))
        add_step("⊙", content_tex, layer.compute_content(x))
        add_step("=", "F(x)" if single_layer.residual else "y", layer.forward(x))
    if single_layer.residual:
        add_step("→", r"{+}\,x", single_layer.to_network().forward(x))
    return steps


def get_graph_extent(preactivations: Array) -> float:
    """Return a power of two such that a graph over ±extent includes finite `preactivations`."""
    max_magnitude = float(np.abs(preactivations[np.isfinite(preactivations)]).max(initial=0.0))
    exponent = math.ceil(math.log2(max(_MIN_GRAPH_EXTENT, 1.05 * max_magnitude)))
    return 2.0 ** min(_MAX_GRAPH_EXTENT_EXPONENT, exponent)


@ignore_float_errors
def compute_activation_graph(layer: Layer, extent: float) -> ActivationGraph:
    """Sample an activation and its slope adaptively, so that kinks are sharp and jumps are gaps.

    Args:
        layer: The layer whose activation is drawn.
        extent: The graph covers z from −extent to extent.

    Returns:
        The graph.
    """
    window = _fit_graph_window(layer, extent)
    z_axis = LineSegments(np.zeros((2, 1)), np.eye(2, 1), np.array([-extent]), np.array([extent]))

    def sample_derivative(order: int) -> Path:
        def transform(points: Array) -> Array:
            z = points[0]
            return np.stack([z, layer.formula.linearize(z)[order]])

        task = sample_curves(transform, 2, z_axis, window, _GRAPH_PIXELS, _GRAPH_BUDGET)
        return join_curves(run_to_completion(task))

    return ActivationGraph(
        formula=r"\varphi(z) = " + tex.typeset_formula(layer.activation),
        window=window,
        value=sample_derivative(0),
        slope=sample_derivative(1),
    )


def _fit_graph_window(layer: Layer, extent: float) -> Window:
    """Fit the vertical range to φ and φ′. It includes [0, 1], and excludes poles."""
    heights = np.concatenate(layer.formula.linearize(np.linspace(-extent, extent, 200)))
    heights = heights[np.abs(heights) < _MAX_GRAPH_MAGNITUDE]
    low, high = np.percentile(heights, [2, 98]).tolist() if heights.size else (0.0, 1.0)
    max_height = 0.6 * extent
    low = max(min(low, 0.0), -max_height)
    high = min(max(high, 1.0), max_height)
    bottom_margin = 0.18 * (high - low)
    top_margin = 0.1 * (high - low)
    return (-extent, extent, low - bottom_margin, high + top_margin)
