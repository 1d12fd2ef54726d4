"""Training data, validated and laid out for one network and one loss."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from bendlab.engine import limits
from bendlab.engine.data.dataset import Targets, as_targets
from bendlab.engine.errors import InputError, format_value
from bendlab.engine.layers import Chain, Features
from bendlab.engine.network import Network, require_dense_layers
from bendlab.engine.numerics import ignore_float_errors
from bendlab.engine.training import losses
from bendlab.engine.training.standardization import Scaling
from bendlab.engine.types import Array
from bendlab.engine.validation import as_points, require_finite

Examples = tuple[ArrayLike, ArrayLike]
"""Points and their targets."""

_PROBABILITY_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class TrainingData:
    """The data in the form that gradient descent reads.

    Attributes:
        table: (inputs + outputs, N). One column for each point: its features, then its targets.
            Features have no parameters, so they are computed only once.
        test_table: The test data in the same layout, if there is any.
        input_count: The number of feature rows.
        loss: The loss function.
        classes: The class names in the order of the outputs, if they are known.
        features: The network's `Features` layer, if it has one.
        scaling: The standardization that was applied to both tables, if any.
    """

    table: Array
    test_table: Array | None
    input_count: int
    loss: losses.Loss
    classes: tuple[str, ...]
    features: tuple[Features, ...]
    scaling: Scaling | None

    @property
    def sample_count(self) -> int:
        """The number of training points."""
        return int(self.table.shape[1])

    @property
    def output_count(self) -> int:
        """The number of target rows."""
        return len(self.table) - self.input_count

    @property
    def loss_scale(self) -> float:
        """The factor that converts a loss from standardized units to the data's."""
        if self.scaling is None or self.scaling.outputs is None:
            return 1.0
        std = float(self.scaling.outputs.std[0])
        return std * std

    def get_trainable_layers(self, network: Network) -> Chain:
        """Extract the layers that follow the features. `assemble_network` is the inverse.

        Args:
            network: A network in the data's units.

        Returns:
            The layers, in the units of `table`.

        Raises:
            InputError: If `network` has other features or another number of outputs.
        """
        features = _get_feature_layers(network)
        if features != self.features or network.outputs != self.output_count:
            raise InputError("Expected a network with the same features and outputs as the run's.")
        layers = network.layers[len(features) :]
        return Chain(self.scaling.invert().fold_into_layers(layers) if self.scaling else layers)

    def convert_to_data_units(self, network: Network) -> Network:
        """Convert a network that was initialized for standardized data to the data's units."""
        return self.assemble_network(Chain(network.layers[len(self.features) :]))

    def assemble_network(self, chain: Chain) -> Network:
        """Build a network in the data's units from the features and a copy of trainable layers."""
        layers = self.scaling.fold_into_layers(chain.layers) if self.scaling else chain.layers
        network = Network([*self.features, *layers])
        return network.with_parameters(network.parameters())


@ignore_float_errors
def prepare_training_data(
    network: Network,
    examples: Examples,
    loss: str,
    test: Examples | None = None,
    scale: bool = False,
    classes: tuple[str, ...] = (),
) -> TrainingData:
    """Validate the data against a network, and lay it out for training.

    Args:
        network: The network, which supplies the features and the number of outputs.
        examples: Points (N, 2) and targets (N,) or (N, outputs).
        loss: "mse" or "cross_entropy".
        test: Test points and targets.
        scale: Whether to standardize the features, and the targets of a regression.
        classes: The sorted class names. By default, those that occur in the targets.

    Returns:
        The prepared data.

    Raises:
        InputError: If the data is malformed, or does not fit `network` or `loss`.
    """
    require_dense_layers(network, "Training")
    if loss not in ("mse", "cross_entropy"):
        raise InputError(f'Expected loss "mse" or "cross_entropy", got {format_value(loss)}.')
    if not network.parameter_count:
        raise InputError("Expected a network with weights to train, got one with none.")
    if test is not None and not (isinstance(test, tuple | list) and len(test) == 2):
        raise InputError(f"Expected test to be a pair (points, targets), got {format_value(test)}.")

    splits = [examples, test] if test else [examples]
    split_targets = [as_targets(targets) for _, targets in splits]
    classes = classes or _find_class_names(split_targets)
    if loss == "cross_entropy" and not classes:
        labels = _find_integer_labels(split_targets, network.outputs)
        if len(labels):
            split_targets = [np.searchsorted(labels, t).astype(np.float64) for t in split_targets]
            classes = tuple(f"{label:.15g}" for label in labels)

    pairs = []
    for (points, _), targets in zip(splits, split_targets, strict=True):
        x = _compute_features(points, network)
        pairs.append((x, _encode_targets(targets, x.shape[1], network.outputs, loss, classes)))
    train_x, train_targets = pairs[0]

    features = _get_feature_layers(network)
    scaling = None
    if scale:
        layers = network.layers[len(features) :]
        scaling = Scaling.fit(layers, train_x, train_targets if loss == "mse" else None)
        pairs = [scaling.standardize_examples(x, targets) for x, targets in pairs]
    tables = [np.ascontiguousarray(np.vstack(pair)) for pair in pairs]
    return TrainingData(
        table=tables[0],
        test_table=tables[1] if test else None,
        input_count=len(train_x),
        loss=_select_loss(loss, network.outputs),
        classes=classes,
        features=features,
        scaling=scaling,
    )


def _get_feature_layers(network: Network) -> tuple[Features, ...]:
    return tuple(layer for layer in network.layers if isinstance(layer, Features))


def _select_loss(name: str, output_count: int) -> losses.Loss:
    if name == "mse":
        return losses.SQUARED_ERROR
    return losses.BINARY_CROSS_ENTROPY if output_count == 1 else losses.CATEGORICAL_CROSS_ENTROPY


def _find_class_names(split_targets: list[Targets]) -> tuple[str, ...]:
    names = set()
    for targets in split_targets:
        if targets.dtype.kind == "U":
            names.update(np.unique(targets).tolist())
    return tuple(sorted(names))


def _find_integer_labels(split_targets: list[Targets], output_count: int) -> Array:
    """Find the sorted labels, such as −1 and 1, if there is one for each class of the network.

    The result is empty for targets that are already class indices or probabilities.
    """
    if any(targets.shape[1:] not in ((), (1,)) for targets in split_targets):
        return np.empty(0)
    labels: Array = np.unique(np.concatenate([targets.ravel() for targets in split_targets]))
    class_count = max(output_count, 2)
    is_labels = len(labels) == class_count and not (labels % 1).any()
    if is_labels and not np.array_equal(labels, np.arange(class_count)):
        return labels
    return np.empty(0)


def _compute_features(points: ArrayLike, network: Network) -> Array:
    """Validate `points`, (N, 2), and return the first trainable layer's input, (inputs, N)."""
    points = as_points(points)
    if points.ndim != 2 or not len(points):
        raise InputError(f"Expected one or more points, of shape (N, 2), got {points.shape}.")
    limits.require_at_most(len(points), limits.MAX_DATA_ROWS, "data rows")
    limits.require_at_most(len(points) * network.outputs, limits.MAX_WEIGHTS, "rows × outputs")
    require_finite(points, "points")
    features = _get_feature_layers(network)
    x = Chain(features).forward(points.T)
    if not np.isfinite(x).all():
        feature_index, point_index = np.argwhere(~np.isfinite(x))[0]
        raise InputError(
            f"The feature {features[0].formulas[feature_index]} has no finite value at the point "
            f"{tuple(points[point_index].tolist())}."
        )
    return x


def _encode_targets(
    targets: Targets, point_count: int, output_count: int, loss: str, classes: tuple[str, ...]
) -> Array:
    """Validate `targets`, and return them as numbers, (outputs, N)."""
    if targets.ndim not in (1, 2) or len(targets) != point_count:
        raise InputError(
            f"Expected targets of shape ({point_count},) or ({point_count}, {output_count}), "
            f"one for each point, got {targets.shape}."
        )
    if targets.dtype.kind == "U":
        targets = _encode_class_names(targets, output_count, loss, classes)
    require_finite(targets, "targets")
    columns = targets.reshape(point_count, -1).T
    if loss == "cross_entropy":
        columns = _convert_to_probabilities(columns, output_count)
    if len(columns) != output_count:
        raise InputError(
            f"Expected targets of shape ({point_count}, {output_count}), since that is how "
            f"many outputs the network has, got {targets.shape}."
        )
    return columns


def _encode_class_names(
    names: Targets, output_count: int, loss: str, classes: tuple[str, ...]
) -> Array:
    if loss != "cross_entropy":
        raise InputError(
            f"Expected numbers as targets, got class names such as {format_value(classes[0])}. "
            'Train on classes with loss="cross_entropy".'
        )
    if len(classes) > max(output_count, 2):
        raise InputError(
            f"Expected a network with {len(classes)} outputs, one for each class, "
            f"got {output_count}."
        )
    return np.asarray(np.searchsorted(np.array(classes), names), np.float64)


def _convert_to_probabilities(targets: Array, output_count: int) -> Array:
    """Convert a row of class indices to one-hot columns. Validate any other as probabilities."""
    if len(targets) == 1 and output_count > 1:
        one_hot: Array = (targets == np.arange(output_count)[:, None]).astype(np.float64)
        is_valid = one_hot.any(axis=0)
        if not is_valid.all():
            raise InputError(
                f"Expected class numbers from 0 to {output_count - 1}, one for each of the "
                f"network's outputs, or {output_count} different integer labels, "
                f"got {targets[0, ~is_valid][0]:g}."
            )
        return one_hot
    out_of_range = targets[(targets < 0) | (targets > 1)]
    if len(out_of_range):
        raise InputError(
            f"Expected cross-entropy targets between 0 and 1, got {out_of_range[0]:g}. Two classes "
            "are any two integers; more need an output each."
        )
    if len(targets) > 1 and (np.abs(targets.sum(axis=0) - 1) > _PROBABILITY_TOLERANCE).any():
        raise InputError("Expected each point's class probabilities to add up to 1.")
    return targets
