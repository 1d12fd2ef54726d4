"""The stored settings of the Train view: data source, model and hyperparameters."""

from itertools import pairwise
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from bendlab.engine import limits
from bendlab.engine.data.dataset import Dataset, fit_data_window
from bendlab.engine.data.synthetic import SURFACE_FORMULAS, SYNTHETIC_DATA_WINDOW
from bendlab.engine.layers import Features, Layer
from bendlab.engine.network import Network
from bendlab.engine.training.hyperparameters import Hyperparameters
from bendlab.engine.types import Window
from bendlab.lab.model.depth_settings import Index
from bendlab.lab.model.layer_options import MAX_WIDTH as MAX_WIDTH
from bendlab.lab.model.layer_options import Depth, LayerOptions, Seed, Width
from bendlab.lab.model.schema import Serializable

Epoch = Annotated[int, Meta(ge=0, le=limits.MAX_EPOCHS)]
Coefficient = Annotated[float, Meta(ge=0, le=1e6)]
BatchSize = Annotated[int, Meta(ge=1, le=limits.MAX_DATA_ROWS)]
HiddenWidths = Annotated[tuple[Width, ...], Meta(max_length=limits.MAX_LAYERS - 2)]
FeatureFormulas = Annotated[tuple[str, ...], Meta(min_length=1, max_length=limits.MAX_FEATURES)]
OptimizerName = Literal["sgd", "momentum", "adam"]
SourceKind = Literal["circle", "xor", "blobs", "spiral", "moons", "surface", "own"]
TargetKind = Literal["auto", "classes", "numbers"]
ComparisonKind = Literal["activations", "classics", "widths"]

DEFAULT_FEATURES = ("x", "y")


class DataSource(Serializable, frozen=True):
    """The origin of the training data.

    Attributes:
        kind: A built-in data set, or "own" for `Scene.data`.
        formula: The target of the "surface" data set, in x and y.
        count: The number of points in a built-in data set.
        classes: The number of classes in a built-in data set.
        noise: The noise level of a built-in data set.
        test_share: The fraction of the rows that is held out.
        seed: The seed of the built-in points and of the test split.
        task: Whether the numeric targets of `Scene.data` are classes or numbers.
    """

    kind: SourceKind = "own"
    formula: Annotated[str, Meta(max_length=limits.MAX_FORMULA_LENGTH)] = SURFACE_FORMULAS["bumps"]
    count: Annotated[int, Meta(ge=2, le=limits.MAX_DATA_ROWS)] = 500
    classes: Annotated[int, Meta(ge=2, le=8)] = 2
    noise: Annotated[float, Meta(ge=0, le=100)] = 0.0
    test_share: Annotated[float, Meta(ge=0, le=0.9)] = 0.0
    seed: Seed = 0
    task: TargetKind = "auto"

    def fit_window(self, data: Dataset | None) -> Window:
        """Return the window around this source's points, given the scene's own `data`."""
        if self.kind == "own" and data:
            return fit_data_window(data.points)
        return SYNTHETIC_DATA_WINDOW


class MlpConfig(LayerOptions, frozen=True):
    """Input features, hidden layers of the given widths, and a linear output layer.

    Attributes:
        widths: The width of each hidden layer. It alone determines the network's size.
        features: The formulas of the input features, in x and y.
        width: The largest of `widths`, which the Width slider shows.
        depth: The length of `widths`, which the Depth slider shows.
        base_widths: `widths` before the sliders moved, so that moving them back restores it.
    """

    widths: HiddenWidths = (12, 12, 12)
    features: FeatureFormulas = DEFAULT_FEATURES
    width: Width = 12
    depth: Depth = 3
    base_widths: HiddenWidths = ()

    def require_buildable(self) -> None:
        """Check the size of the network. Loading does not, since format 1 allowed any `widths`.

        Raises:
            InputError: If the hidden layers have more than `MAX_HIDDEN_WEIGHTS` between them.
        """
        self._require_weight_limit(sum(left * right for left, right in pairwise(self.widths)))

    def build_network(self, outputs: int = 2) -> Network:
        """Return the initial network, with `outputs` output units.

        Raises:
            InputError: If the network is too large, or a formula is invalid.
        """
        self.require_buildable()
        input_count = len(self.features)
        layers = self._build_layers([input_count, *self.widths, outputs])
        if not isinstance(layers[0], Layer):
            # A skip connection cannot absorb the data's scale and offset, so a dense layer does.
            layers.insert(0, Layer(np.eye(input_count), np.zeros(input_count)))
        if self.features != DEFAULT_FEATURES:
            layers.insert(0, Features(self.features))
        return Network(layers)


class TrainingSettings(Serializable, frozen=True):
    """The settings of the Train view.

    Attributes:
        source: The origin of the data.
        model: The configuration that the scene's network was last built from.
        optimizer: The update rule.
        learning_rate: The step size, on standardized data.
        batch_size: The number of rows for each update.
        l1: The coefficient of the L1 penalty.
        l2: The coefficient of the L2 penalty.
        speed: The maximum number of epochs a second while playing; 0 is unlimited.
        until: The epoch up to which the view trains unattended. It is then reset to 0.
        creases: Whether region boundaries are drawn.
        show_test: Whether the test points are drawn.
        discrete: Whether the prediction shows only the most probable class.
        detail: The panel beside the prediction.
        brush: The index of the class that a drag paints; −1 erases.
        chosen: The unit that is selected for editing, as (index among all Layers, row).
        contest: What a race compares.
        race_epochs: The number of epochs in each run of a race.
        race_seeds: The number of runs for each variant of a race.
    """

    source: DataSource = DataSource()
    model: MlpConfig = MlpConfig()
    optimizer: OptimizerName = "adam"
    learning_rate: Coefficient = 0.01
    batch_size: BatchSize = 25
    l1: Coefficient = 0.0
    l2: Coefficient = 0.0
    speed: Annotated[int, Meta(ge=0, le=100_000)] = 100
    until: Epoch = 0
    creases: bool = False
    show_test: bool = True
    discrete: bool = False
    detail: Literal["network", "gradient", "regions", "layers", "race"] = "network"
    brush: Annotated[int, Meta(ge=-1, le=limits.MAX_CLASSES)] | None = None
    chosen: tuple[Index, Index] | None = None
    contest: ComparisonKind = "activations"
    race_epochs: Annotated[int, Meta(ge=1, le=10_000)] = 100
    race_seeds: Annotated[int, Meta(ge=1, le=20)] = 5

    def get_hyperparameters(self) -> Hyperparameters:
        """Return the settings that a `Run` takes."""
        return Hyperparameters(
            optimizer=self.optimizer,
            learning_rate=self.learning_rate,
            batch_size=self.batch_size,
            l1=self.l1,
            l2=self.l2,
            seed=self.model.seed,
        )
