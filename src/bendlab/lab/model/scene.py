"""The scene: the state that the lab shows, and the content of a saved file or link."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Self, get_args

import msgspec
from msgspec import Meta
from msgspec.structs import asdict, force_setattr
from numpy.typing import ArrayLike

from bendlab.engine.data.dataset import Dataset
from bendlab.engine.errors import InputError, format_value
from bendlab.engine.jacobian_fields import Quantity
from bendlab.engine.layers import Layer
from bendlab.engine.network import Method, Network, require_network
from bendlab.engine.types import Window
from bendlab.engine.validation import as_window
from bendlab.lab.model.block import Block, BlockSlice, LabeledPoint
from bendlab.lab.model.depth_settings import DepthSettings
from bendlab.lab.model.history import HistoryData
from bendlab.lab.model.lesson import Label, LessonProgress
from bendlab.lab.model.random_draws import RandomDraws
from bendlab.lab.model.report import Count, ReportData
from bendlab.lab.model.schema import HEAVY, Serializable, deserialize, serialize
from bendlab.lab.model.stored_data import StoredData
from bendlab.lab.model.training_history import TrainingHistory
from bendlab.lab.model.training_settings import Epoch, TrainingSettings

MAX_MAGNITUDE = 1e100
"""The largest magnitude of a typed number. Its cube is still finite."""

Number = Annotated[float, Meta(ge=-MAX_MAGNITUDE, le=MAX_MAGNITUDE)]
Positive = Annotated[float, Meta(gt=0, le=MAX_MAGNITUDE)]
Point = tuple[Number, Number]
Matrix = tuple[Point, Point]
Samples = Annotated[tuple[LabeledPoint, ...], Meta(max_length=16)]

MAX_CLASS_NAMES = 2_500
"""The pixel codes of a class map have 16 bits, which hold the shades of this many classes."""
ClassNames = Annotated[tuple[Label, ...], Meta(max_length=MAX_CLASS_NAMES)]

MEASUREMENT_VIEWS = ("report", "history")
"""The views that show measurements of a model, and not `Scene.network`."""

DEFAULT_WINDOW: Window = (-2.0, 2.0, -2.0, 2.0)
DEFAULT_COLOR_SCALE = (1e-3, 10.0)

# A distinct object, so that identity tells an omitted `window` from an explicit `DEFAULT_WINDOW`.
_OMITTED_WINDOW: Window = (*DEFAULT_WINDOW[:2], *DEFAULT_WINDOW[2:])
_MIN_SCALE_RATIO = 1.01
_MAX_WINDOW_BOUND = 1e300
_MIN_WINDOW_SIZE = 1e-300
_MIN_WINDOW_ULPS = 1000


class InactiveLayerSettings(Serializable, frozen=True):
    """The one-layer lab's values that its current mode does not use."""

    gate: Matrix = ((0.0, 1.0), (1.0, 0.0))
    gate_bias: Point = (0.0, 0.0)
    bias: Point = (0.5, -0.5)
    beta: Number = 1.0
    formula: Annotated[str, Meta(max_length=4096)] = ""
    """The last activation formula that was typed; empty if there is none."""


class Workspace(Serializable, frozen=True):
    """The network and viewport of a view that is not active."""

    network: Network
    window: Window
    output_window: Window | None
    v: Point
    scale: tuple[Positive, Positive] = DEFAULT_COLOR_SCALE
    samples: Samples = ()
    classes: ClassNames = ()
    is_user_network: bool = False

    def __post_init__(self) -> None:
        require_network(self.network)
        _require_class_count(self.classes, self.network)


def _require_class_count(classes: tuple[str, ...], network: Network) -> None:
    expected_count = max(2, network.outputs)
    if classes and len(classes) != expected_count:
        reason = "for one logit" if network.outputs == 1 else "one for each output"
        raise InputError(f"Expected {expected_count:,} classes, {reason}, got {len(classes):,}.")


_OPTIONAL_HEAVY_TYPES: dict[str, tuple[type, str]] = {
    "data": (Dataset, "as (points, targets), or a Dataset as bl.read_data gives it"),
    "lesson": (LessonProgress, "from a loaded lesson"),
    "block": (Block, "from a scene of the Block view"),
    "report": (ReportData, "as bl.inspect gives it"),
    "history": (HistoryData, "from bl.load, or history.freeze()"),
    "training_history": (TrainingHistory, "from a trained Scene"),
}


class Scene(Serializable, frozen=True):
    """A network and the settings with which it is shown.

    Scenes are frozen; `replace` returns a modified copy.

    Attributes:
        network: The network.
        window: The visible part of the input plane, as (xmin, xmax, ymin, ymax). By default ±2,
            or in the Train view a window that fits the data.
        v: The input point that is tracked.
        view: The name of the active view.
        output_window: The visible part of the output plane; None fits it to the picture.
        field: The quantity that the heatmap shows.
        method: How derivatives are computed.
        scale: The bounds of the heatmap's logarithmic color scale.
        overlay: Whether both planes share one canvas.
        progress: The scrubber: 0 is the identity, 1 the linear map, 2 the whole map.
        target: The target output of the gradient step.
        step_size: The learning rate of the gradient step.
        title: The text in the page's header.
        hidden: The names of the control groups that are hidden.
        spare: The one-layer lab's values that its current mode does not use.
        depth: The settings of the Depth view.
        training: The settings of the Train view.
        epoch: The number of epochs for which the Train view's network has been trained.
        data: The user's training data. The constructor also takes `(points, targets)`, of
            shapes (N, 2) and (N,).
        shelf: The workspaces of the inactive views, by name.
        lesson: The open lesson and its current step.
        samples: Labeled real inputs, if the plane is a slice of a larger space.
        block: The feed-forward block that the network is a slice of.
        cut: The slice of `block` that is shown.
        report: The result of `bl.inspect`.
        site: The index of the report's selected site; None selects the worst.
        random_draws: Values from the scene's file that its seeds do not reproduce here.
        stored_data: The user's other data sets, which the Train view can switch back to.
        training_history: The loss curves and marks of the run that produced the network.
        classes: If the network is a classifier, a name for each output. One output has two names:
            that of a negative logit, then that of a positive one.
        shows_decisions: Whether the Plane view draws a classifier's decisions in place of its
            output plane.
        is_user_network: Whether the network follows the user between views. False for the
            networks that the lab builds, which belong to one workspace.
        history: The result of `bl.monitor_training`.
        history_step: The step whose report the History view shows; None selects the latest.
    """

    network: Annotated[Network, HEAVY]
    window: Window = _OMITTED_WINDOW
    v: Point = (1.5, 0.5)
    view: Label = "plane"
    output_window: Window | None = None
    field: Quantity = "gradient"
    method: Method = "exact"
    scale: tuple[Positive, Positive] = DEFAULT_COLOR_SCALE
    overlay: bool = False
    progress: Annotated[float, Meta(ge=0, le=2)] = 2.0
    target: Point = (0.5, 2.0)
    step_size: Positive = 0.1
    title: Label = ""
    hidden: Annotated[tuple[Label, ...], Meta(max_length=64)] = ()
    spare: InactiveLayerSettings = InactiveLayerSettings()
    depth: DepthSettings = DepthSettings()
    training: TrainingSettings = TrainingSettings()
    epoch: Epoch = 0
    data: Annotated[Dataset | None, HEAVY] = None
    shelf: Annotated[dict[str, Workspace], HEAVY] = {}  # noqa: RUF012 (msgspec copies it)
    lesson: Annotated[LessonProgress | None, HEAVY] = None
    samples: Samples = ()
    block: Annotated[Block | None, HEAVY] = None
    cut: BlockSlice = BlockSlice()
    report: Annotated[ReportData | None, HEAVY] = None
    site: Count | None = None
    random_draws: Annotated[RandomDraws, HEAVY] = RandomDraws()
    stored_data: Annotated[tuple[StoredData, ...], HEAVY] = ()
    training_history: Annotated[TrainingHistory | None, HEAVY] = None
    classes: ClassNames = ()
    shows_decisions: bool = True
    is_user_network: bool = True
    history: Annotated[HistoryData | None, HEAVY] = None
    history_step: Count | None = None

    if TYPE_CHECKING:
        # `__post_init__` converts these arguments to the attributes' narrower types.
        def __init__(
            self,
            network: Network,
            window: ArrayLike = ...,
            v: ArrayLike = ...,
            view: Label = ...,
            output_window: ArrayLike | None = ...,
            field: Quantity = ...,
            method: Method = ...,
            scale: ArrayLike = ...,
            overlay: bool = ...,
            progress: float = ...,
            target: ArrayLike = ...,
            step_size: Positive = ...,
            title: Label = ...,
            hidden: Sequence[str] = ...,
            spare: InactiveLayerSettings | Mapping[str, object] = ...,
            depth: DepthSettings | Mapping[str, object] = ...,
            training: TrainingSettings | Mapping[str, object] = ...,
            epoch: Epoch = ...,
            data: Dataset | tuple[ArrayLike, ArrayLike] | None = ...,
            shelf: dict[str, Workspace] = ...,
            lesson: LessonProgress | None = ...,
            samples: Sequence[LabeledPoint] = ...,
            block: Block | None = ...,
            cut: BlockSlice | Mapping[str, object] = ...,
            report: ReportData | None = ...,
            site: Count | None = ...,
            random_draws: RandomDraws = ...,
            stored_data: tuple[StoredData, ...] = ...,
            training_history: TrainingHistory | None = ...,
            classes: Sequence[str] = ...,
            shows_decisions: bool = ...,
            is_user_network: bool = ...,
            history: HistoryData | None = ...,
            history_step: Count | None = ...,
        ) -> None: ...

    def __post_init__(self) -> None:
        require_network(self.network)
        data: object = self.data
        if isinstance(data, tuple | list) and len(data) == 2:
            force_setattr(self, "data", Dataset(*data))
        self._check_heavy_fields()
        is_window_omitted = self.window is _OMITTED_WINDOW
        for name, field_type in LIGHT_FIELDS.items():
            force_setattr(self, name, deserialize(serialize(getattr(self, name)), field_type, name))
        if is_window_omitted and self.view == "train":
            force_setattr(self, "window", self.training.source.fit_window(self.data))
        _require_class_count(self.classes, self.network)
        require_drawable(self.window)
        if self.output_window is not None:
            require_drawable(self.output_window)
        if not self.scale[0] * _MIN_SCALE_RATIO < self.scale[1]:
            raise InputError(f"Expected a scale from low to high, got {self.scale}.")

    def _check_heavy_fields(self) -> None:
        """Check only the types of the large fields, which validate themselves."""
        for name, (expected_type, description) in _OPTIONAL_HEAVY_TYPES.items():
            value = getattr(self, name)
            if value is not None and not isinstance(value, expected_type):
                raise InputError(f"Expected {name} {description}, got {format_value(value)}.")
        if not isinstance(self.shelf, dict) or not all(
            isinstance(key, str) and isinstance(entry, Workspace)
            for key, entry in self.shelf.items()
        ):
            raise InputError(f"Expected shelf from another Scene, got {format_value(self.shelf)}.")
        if not isinstance(self.random_draws, RandomDraws):
            raise InputError(
                f"Expected random_draws from another Scene, got {format_value(self.random_draws)}."
            )
        if not isinstance(self.stored_data, tuple) or not all(
            isinstance(entry, StoredData) for entry in self.stored_data
        ):
            raise InputError(
                f"Expected stored_data from another Scene, got {format_value(self.stored_data)}."
            )

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some fields changed.

        Args:
            **changes: New values by field name. Switching to `view="train"` while the window is
                the default fits the window to the data, unless `window` is given too.

        Raises:
            InputError: If a name is not a field, or a value is invalid.
        """
        unknown_names = changes.keys() - set(self.__struct_fields__)
        if unknown_names:
            raise InputError(f"A scene has no field {format_value(min(unknown_names))}.")
        fields = asdict(self)
        if self.view != "train" and self.window == DEFAULT_WINDOW:
            fields["window"] = _OMITTED_WINDOW
        return type(self)(**fields | changes)

    def __repr__(self) -> str:
        return f"Scene({self.network!r}, view={self.view!r}, window={self.window}, v={self.v})"


LIGHT_FIELDS: dict[str, Any] = {
    field.name: field.type
    for field in msgspec.structs.fields(Scene)
    if HEAVY not in get_args(field.type)
}
"""The fields that the page holds a copy of, and their types."""


def require_drawable(window: Window) -> None:
    """Check that floats can resolve the pixels of `window`.

    Raises:
        InputError: If `window` is too large, or too small for its distance from the origin.
    """
    left, right, bottom, top = as_window(window)
    for low, high in ((left, right), (bottom, top)):
        magnitude = max(abs(low), abs(high))
        min_size = max(_MIN_WINDOW_SIZE, _MIN_WINDOW_ULPS * math.ulp(magnitude))
        if magnitude > _MAX_WINDOW_BOUND or high - low < min_size:
            raise InputError(
                f"Expected a window that floats can resolve, got {low!r} to {high!r}. "
                "It is too large, or too small for its distance from the origin."
            )


def as_scene(value: Scene | Network | ReportData | HistoryData) -> Scene:
    """Return `value` if it is a scene, or else the default scene that shows it.

    Raises:
        InputError: If `value` is not a scene, a network, a report or a history.
    """
    if isinstance(value, Scene):
        return value
    if isinstance(value, Network) or hasattr(value, "state_dict"):
        return Scene(value)  # type: ignore[arg-type]  # A module is refused there, with advice.
    if isinstance(value, ReportData):
        return create_default_scene().replace(report=value, view="report")
    if isinstance(value, HistoryData):
        return create_default_scene().replace(history=value, view="history")
    raise InputError(f"Expected a Scene or a Network, got {format_value(value)}.")


def create_default_scene() -> Scene:
    """Return the scene that the lab opens on."""
    # With the identity as the weight, GELU's grid lines would stay straight.
    layer = Layer([[1.0, 0.5], [0.5, 1.0]], activation="relu")
    return Scene(Network([layer]), output_window=(-3.25, 3.25, -3.25, 3.25), is_user_network=False)
