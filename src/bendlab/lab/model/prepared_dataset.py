"""A scene's training data with its classes and test split, and the initial network for it."""

from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from msgspec.structs import astuple

from bendlab.engine.data import Dataset
from bendlab.engine.data.dataset import select_test_rows
from bendlab.engine.data.synthetic import generate_classification_data, generate_regression_data
from bendlab.engine.errors import InputError
from bendlab.engine.layers import Features, Layer
from bendlab.engine.network import Network
from bendlab.engine.training.training_data import TrainingData, prepare_training_data
from bendlab.engine.types import Array, Mask, Window
from bendlab.lab.model.network_cost import require_evaluation_budget
from bendlab.lab.model.random_draws import unpack_mask
from bendlab.lab.model.scene import Scene
from bendlab.lab.model.training_settings import DataSource
from bendlab.lab.model.workspaces import release_user_network

DEFAULT_SOURCE = DataSource("spiral", test_share=0.5)


@dataclass(frozen=True, eq=False)
class PreparedDataset:
    """A data set with encoded targets and a test split.

    Attributes:
        points: The inputs, of shape (N, 2).
        targets: Regression targets or indices into `classes`, of shape (N,).
        classes: The class names; empty in a regression.
        test: The mask of the test rows, of shape (N,).
        names: The headers of the x, y and target columns.
        window: A window that contains the points.
        is_built_in: Whether the points were generated, and not supplied by the user.
    """

    points: Array
    targets: Array
    classes: tuple[str, ...]
    test: Mask
    names: tuple[str, str, str]
    window: Window
    is_built_in: bool = False
    _cache: WeakValueDictionary[object, TrainingData] = field(default_factory=WeakValueDictionary)

    @property
    def outputs(self) -> int:
        """The number of outputs that a new network for this data has."""
        return len(self.classes) if len(self.classes) > 2 else 1

    def matches_outputs(self, network: Network) -> bool:
        """Return whether `network` has `outputs` outputs, or one for each of two classes."""
        return network.outputs in (self.outputs, len(self.classes))

    def get_training_data(self, network: Network) -> TrainingData:
        """Return the data in the form that a run of `network` needs.

        Networks with the same features, outputs and standardization get the same object.

        Raises:
            InputError: If `network` does not fit the data, or a built-in set is too large for it.
        """
        if self.is_built_in:  # The size of the user's own data is their choice.
            require_evaluation_budget(len(self.points), network)
        features = tuple(layer for layer in network.layers if isinstance(layer, Features))
        first_layer = network.layers[min(len(features), len(network.layers) - 1)]
        last_layer = network.layers[-1]
        # The data is standardized only if the layers at both ends can absorb the scaling.
        is_output_linear = isinstance(last_layer, Layer) and not last_layer.has_activation
        can_standardize = isinstance(first_layer, Layer) and (
            bool(self.classes) or is_output_linear
        )
        lacks_bias = [getattr(layer, "bias", None) is None for layer in (first_layer, last_layer)]
        key = (features, network.outputs, can_standardize, *lacks_bias)
        training_data = self._cache.get(key)
        if training_data is None:
            train_rows = self._select_rows(~self.test)
            test_rows = self._select_rows(self.test) if self.test.any() else None
            loss = "cross_entropy" if self.classes else "mse"
            training_data = prepare_training_data(
                network, train_rows, loss, test_rows, scale=can_standardize
            )
            self._cache[key] = training_data
        return training_data

    def _select_rows(self, mask: Mask) -> tuple[Array, Array]:
        return self.points[mask], self.targets[mask]


def get_data_source(scene: Scene) -> DataSource:
    """Return the scene's source, or `DEFAULT_SOURCE` if that is "own" and there is no data."""
    source = scene.training.source
    if source.kind == "own" and scene.data is None:
        return DEFAULT_SOURCE
    return source


def get_prepared_dataset(scene: Scene) -> PreparedDataset:
    """Return the data set that `scene` trains on. Equal settings give the same object.

    Raises:
        InputError: If the source's formula is invalid, or the data has too many classes.
    """
    source = get_data_source(scene)
    data = scene.data if source.kind == "own" else None
    row_count = source.count if data is None else len(data)
    stored_examples = scene.random_draws.get_examples(source, row_count)
    test_bits = None
    if stored_examples is not None:
        test_bits = stored_examples.test_bits
        if data is None:
            data = stored_examples.data
    return _get_cached_dataset(data, test_bits, *astuple(source))


# Keeps a data set's identity while any session uses it, even after the LRU cache evicts it.
_live_datasets: WeakValueDictionary[object, PreparedDataset] = WeakValueDictionary()


@lru_cache(maxsize=2)
def _get_cached_dataset(
    data: Dataset | None, test_bits: bytes | None, *source_fields: Any
) -> PreparedDataset:
    key = (data, test_bits, source_fields)
    dataset = _live_datasets.get(key)
    if dataset is not None:
        return dataset
    dataset = _prepare_dataset(data, test_bits, DataSource(*source_fields))
    return _live_datasets.setdefault(key, dataset)


def _prepare_dataset(
    data: Dataset | None, test_bits: bytes | None, source: DataSource
) -> PreparedDataset:
    """Encode and split `data`. If `data` or `test_bits` is None, it is drawn from `source.seed`."""
    if data is None:
        data = _generate_data(source)
    targets = data.targets
    classes: tuple[str, ...] = ()
    if _is_classification(data, source):
        targets, classes = data.encode_classes()
    if test_bits is None:
        test_mask = select_test_rows(len(data), source.test_share, source.seed)
    else:
        test_mask = unpack_mask(test_bits, len(data))
    return PreparedDataset(
        points=data.points,
        targets=targets,
        classes=classes,
        test=test_mask,
        names=data.names,
        window=source.fit_window(data),
        is_built_in=source.kind != "own",
    )


def _generate_data(source: DataSource) -> Dataset:
    if source.kind == "surface":
        return generate_regression_data(source.formula, source.count, source.noise, source.seed)
    return generate_classification_data(
        source.kind, source.count, source.noise, source.seed, source.classes
    )


def _is_classification(data: Dataset, source: DataSource) -> bool:
    if source.kind != "own":
        return source.kind != "surface"
    if source.task == "auto":
        return data.looks_like_classes()
    return source.task == "classes" or data.targets.dtype.kind == "U"


def initialize_network(scene: Scene) -> Network:
    """Return the initial network of `scene.training.model`, in the data's units."""
    dataset = get_prepared_dataset(scene)
    network = scene.training.model.build_network(dataset.outputs)
    if len(dataset.points) and _can_standardize(dataset, network):
        # The units need no forward pass, so the evaluation budget applies only once a run starts.
        training_data = replace(dataset, is_built_in=False).get_training_data(network)
        return training_data.convert_to_data_units(network)
    # Without usable data, two points of the window set the units.
    left, right, bottom, top = scene.window
    points = [[left / 2, bottom / 2], [right / 2, top / 2]]
    placeholder = prepare_training_data(network, (points, [0, 0]), "cross_entropy", scale=True)
    return placeholder.convert_to_data_units(network)


def _can_standardize(dataset: PreparedDataset, network: Network) -> bool:
    """Return whether the features of `network` alone are within the budget on `dataset`."""
    if not dataset.is_built_in:
        return True
    features = [layer for layer in network.layers if isinstance(layer, Features)]
    input_count = len(features[0].formulas) if features else 2
    linear_model = Network([*features, Layer(np.zeros((network.outputs, input_count)))])
    try:
        require_evaluation_budget(len(dataset.points), linear_model)
    except InputError:
        return False
    return True


def reset_training(scene: Scene) -> Scene:
    """Return `scene` at epoch 0, with its model's initial network and no training history."""
    scene = release_user_network(scene)
    return scene.replace(network=initialize_network(scene), epoch=0, training_history=None)


def append_output_layer(network: Network, outputs: int) -> Network:
    """Return `network` followed by a random linear layer with `outputs` units."""
    weight = np.random.default_rng(0).normal(size=(outputs, network.outputs))
    return Network([*network.layers, Layer(weight / network.outputs**0.5, np.zeros(outputs))])
