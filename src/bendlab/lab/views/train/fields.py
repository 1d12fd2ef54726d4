"""The Train view's fields: the edits that pages and lessons can make by name."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from msgspec.structs import asdict, replace

from bendlab.engine import limits
from bendlab.engine.errors import InputError, format_value
from bendlab.engine.formulas.formula import normalize_activation
from bendlab.engine.layers import Layer
from bendlab.engine.tasks import run_to_completion
from bendlab.engine.training.evaluation import UnitIndex
from bendlab.lab.model.prepared_dataset import (
    get_data_source,
    get_prepared_dataset,
    initialize_network,
    reset_training,
)
from bendlab.lab.model.scene import Scene
from bendlab.lab.model.schema import Serializable
from bendlab.lab.model.training_settings import (
    MAX_WIDTH,
    DataSource,
    Epoch,
    MlpConfig,
    TrainingSettings,
)
from bendlab.lab.views.base import Field
from bendlab.lab.views.train.cost_limits import estimate_training_seconds
from bendlab.lab.views.train.diagram import MAX_DIAGRAM_UNITS, get_dense_layers
from bendlab.lab.views.train.run_storage import attach_run, start_run

MAX_EDIT_SECONDS = 0.3
"""The longest estimated training that an edit waits for."""
LARGE_DATASET_ROWS = 10_000
"""From this size on, the batch size grows with the data."""
MAX_AUTOMATIC_BATCH_SIZE = 250


def replace_training_settings(scene: Scene, **changes: Any) -> Scene:
    """Return `scene` with `changes` applied to `scene.training`."""
    return scene.replace(training=replace(scene.training, **changes))


def choose_batch_size(scene: Scene, row_count: int) -> int:
    """Choose the batch size for new data.

    Args:
        scene: The scene with the previous data.
        row_count: The size of the new data.

    Returns:
        For a large data set, a size that gives about 200 steps an epoch, up to a limit. Otherwise
        the scene's batch size, or the default if the scene's was chosen for a large data set.
    """
    if row_count >= LARGE_DATASET_ROWS:
        return min(MAX_AUTOMATIC_BATCH_SIZE, row_count // 2_000 * 10)
    was_large = len(get_prepared_dataset(scene).points) >= LARGE_DATASET_ROWS
    return TrainingSettings().batch_size if was_large else scene.training.batch_size


def set_source(scene: Scene, source: DataSource) -> Scene:
    """Change the data source, and reset training.

    Args:
        scene: A Train scene.
        source: The new source. If its kind is new, the window and batch size are fitted to it.

    Returns:
        The scene at epoch 0.

    Raises:
        InputError: If `source.kind` is "own" and the scene has no data.
    """
    if source.kind == "own" and scene.data is None:
        raise InputError(
            "This scene has no data of its own yet. Open a file, or paint some points."
        )
    updated = replace_training_settings(scene, source=source)
    if source.kind == get_data_source(scene).kind:
        return reset_training(updated)
    dataset = get_prepared_dataset(updated)
    batch_size = choose_batch_size(scene, len(dataset.points))
    updated = reset_training(replace_training_settings(updated, batch_size=batch_size))
    return updated.replace(window=dataset.window)


def set_model(scene: Scene, model: MlpConfig) -> Scene:
    """Change the model, and rebuild the network.

    Args:
        scene: A Train scene.
        model: The new model. A change of `width` or `depth` gives `depth` layers of that `width`.

    Returns:
        The scene at epoch 0, or with its epoch and weights if only the activations changed.

    Raises:
        InputError: If the network is too large, or a formula is invalid.
    """
    previous = scene.training.model
    if model.widths != previous.widths:
        model = replace(model, base_widths=())
    elif (model.width, model.depth) != (previous.width, previous.depth):
        model = replace(model, widths=(model.width,) * model.depth, base_widths=())
    return _apply_model(scene, model)


def _set_proportional_model(scene: Scene, model: MlpConfig) -> Scene:
    """Act as `set_model`, but keep the layers' proportions when `width` or `depth` changes."""
    previous = scene.training.model
    is_resized = (model.width, model.depth) != (previous.width, previous.depth)
    if is_resized and model.widths == previous.widths:
        return _apply_model(scene, _resize_model(previous, model))
    return set_model(scene, model)


def _apply_model(scene: Scene, model: MlpConfig) -> Scene:
    """Derive `width` and `depth` from `model.widths`, and rebuild the network."""
    previous = scene.training.model
    model = replace(
        model,
        width=max(model.widths, default=model.width),
        depth=max(1, len(model.widths)),
        activations=tuple(map(normalize_activation, model.activations)),
    )
    changed_fields = {
        name for name, value in asdict(model).items() if value != getattr(previous, name)
    }
    updated = replace_training_settings(scene, model=model)
    if scene.epoch and changed_fields == {"activations"}:
        network = initialize_network(updated)
        weights = scene.network.parameters()
        if [array.shape for array in network.parameters()] == [array.shape for array in weights]:
            return updated.replace(network=network.with_parameters(weights))
    return reset_training(replace_training_settings(updated, chosen=None))


def _resize_model(old: MlpConfig, new: MlpConfig) -> MlpConfig:
    """Apply a change of `width` or `depth` to `widths`, and keep the layers' proportions.

    Setting both at once describes a whole stack, so it gives equal layers.
    """
    if not old.widths or (new.width != old.width and new.depth != old.depth):
        return replace(new, widths=(new.width,) * new.depth, base_widths=())
    depth = len(old.widths)
    base = old.base_widths or old.widths
    if _scale_widths(base, depth, max(old.widths) / max(base[:depth])) != old.widths:
        base = old.widths
    if new.depth != old.depth:
        widths = _scale_widths(base, new.depth, max(old.widths) / max(base[:depth]))
    else:
        widths = _scale_widths(base, depth, new.width / max(base[:depth]))
    return replace(new, widths=widths, base_widths=base if len(set(base)) > 1 else ())


def _scale_widths(base: tuple[int, ...], depth: int, factor: float) -> tuple[int, ...]:
    """Return `depth` widths: those of `base` times `factor`, with its last one repeated."""
    widths = (base + base[-1:] * depth)[:depth]
    return tuple(min(MAX_WIDTH, max(1, round(width * factor))) for width in widths)


def parse_widths(text: str) -> list[int]:
    """Parse the widths of the hidden layers.

    Args:
        text: Numbers separated by commas or spaces. "", "0" and "none" mean no hidden layer.

    Returns:
        One width for each layer.

    Raises:
        InputError: If a width is not from 1 to `MAX_WIDTH`, or there are too many layers.
    """
    tokens = text.lower().replace(",", " ").split()
    if tokens in ([], ["none"], ["0"]):
        return []
    if not all(map(_is_valid_width, tokens)):
        raise InputError(
            f"Expected widths from 1 to {MAX_WIDTH}, such as 4, 2, or the word none, "
            f"got {format_value(text)}."
        )
    limits.require_at_most(len(tokens), limits.MAX_LAYERS - 2, "hidden layers")
    return list(map(int, tokens))


def _is_valid_width(token: str) -> bool:
    # The length is checked first, because `int` raises on a very long string.
    return token.isdecimal() and len(token) <= len(str(MAX_WIDTH)) and 1 <= int(token) <= MAX_WIDTH


def _set_widths(scene: Scene, widths: str | int | list[int]) -> Scene:
    text = ", ".join(map(str, widths)) if isinstance(widths, list) else str(widths)
    return set_model(scene, replace(scene.training.model, widths=tuple(parse_widths(text))))


def _format_widths(scene: Scene) -> str:
    return ", ".join(map(str, scene.training.model.widths)) or "none"


def _add_feature(scene: Scene, formula: str) -> Scene:
    model = scene.training.model
    unique_features = dict.fromkeys([*model.features, formula.strip()])
    return set_model(scene, replace(model, features=tuple(unique_features)))


def revive_units(scene: Scene, units: Iterable[UnitIndex] | None = None) -> Scene:
    """Reinitialize the weights of some units.

    Args:
        scene: A Train scene.
        units: (layer, unit) pairs. By default, all silent units.

    Returns:
        The scene with the new network, at the same epoch.

    Raises:
        InputError: If the scene has no data points, or a unit does not exist.
    """
    if not len(get_prepared_dataset(scene).points):
        raise InputError("There are no points yet, so no unit is silent.")
    run = run_to_completion(start_run(scene))
    return scene.replace(network=run.revive(units).network)


def _revive_after_training(scene: Scene, _: bool) -> Scene:
    """Revive all silent units, after any short training that `training.until` has pending.

    A lesson sets a step's fields before it has trained, and means the units that are silent then.
    """
    settings = scene.training
    epoch_count = settings.until - scene.epoch
    dataset = get_prepared_dataset(scene)
    seconds = estimate_training_seconds(dataset, scene.network, settings.batch_size, epoch_count)
    if 0 < seconds <= MAX_EDIT_SECONDS:
        run = run_to_completion(start_run(scene)).advance(epoch_count)
        scene = replace_training_settings(attach_run(scene, run), until=0)
    return revive_units(scene)


class IncomingWeights(Serializable, frozen=True):
    """One unit's editable parameters. A list is empty if the layer lacks that parameter.

    Attributes:
        weight: The weights of the first `MAX_DIAGRAM_UNITS` inputs.
        bias: The bias, as a list of one.
        gate: The gate's weights for the same inputs.
        gate_bias: The gate's bias, as a list of one.
    """

    weight: list[float]
    bias: list[float]
    gate: list[float]
    gate_bias: list[float]


def _get_selected_unit(scene: Scene) -> tuple[Layer, int] | None:
    """Return the layer and row that `training.chosen` names, if the network has them."""
    if scene.view != "train" or scene.training.chosen is None:
        return None
    layer_index, unit = scene.training.chosen
    layers = get_dense_layers(scene.network)
    if layer_index >= len(layers) or unit >= layers[layer_index].outputs:
        return None
    return layers[layer_index], unit


def _get_incoming_weights(scene: Scene) -> IncomingWeights | None:
    selection = _get_selected_unit(scene)
    if selection is None:
        return None
    layer, unit = selection
    values = {}
    for name in Layer.PARAMETERS:
        array = getattr(layer, name)
        values[name] = [] if array is None else np.ravel(array[unit])[:MAX_DIAGRAM_UNITS].tolist()
    return IncomingWeights(**values)


def _set_incoming_weights(scene: Scene, weights: IncomingWeights) -> Scene:
    selection = _get_selected_unit(scene)
    if selection is None:
        raise InputError("Choose a unit in the network's diagram first.")
    layer, unit = selection
    current_weights = _get_incoming_weights(scene)
    edited_by_id = {}
    for name, values in asdict(weights).items():
        expected_count = len(getattr(current_weights, name))
        if len(values) != expected_count:
            raise InputError(f"Expected {expected_count} numbers as {name}, got {len(values)}.")
        if values:
            original = getattr(layer, name)
            edited = original.copy()
            # The reshape views a bias vector as a matrix with one column.
            edited.reshape(len(edited), -1)[unit, : len(values)] = values
            edited_by_id[id(original)] = edited
    parameters = (edited_by_id.get(id(array), array) for array in scene.network.parameters())
    return scene.replace(network=scene.network.with_parameters(parameters))


def _restart_training(scene: Scene, _: bool) -> Scene:
    """Draw the model's initial weights. A network with two outputs for two classes keeps both."""
    dataset = get_prepared_dataset(scene)
    output_count = scene.network.outputs
    is_extra_output = output_count != dataset.outputs and dataset.matches_outputs(scene.network)
    scene = reset_training(replace_training_settings(scene, until=0))
    if not is_extra_output or not len(dataset.points):
        return scene
    network = scene.training.model.build_network(output_count)
    return scene.replace(network=dataset.get_training_data(network).convert_to_data_units(network))


def _schedule_epochs(scene: Scene, epoch_count: int) -> Scene:
    return replace_training_settings(scene, until=min(scene.epoch + epoch_count, limits.MAX_EPOCHS))


FIELDS: list[Field[Any]] = [
    Field("source", DataSource, set_source, get_data_source),
    Field("model", MlpConfig, set_model, lambda scene: scene.training.model),
    Field(
        "proportional_model", MlpConfig, _set_proportional_model, lambda scene: scene.training.model
    ),
    Field("widths", str | int | list[int], _set_widths, _format_widths),
    Field("new_feature", str, _add_feature),
    Field("incoming", IncomingWeights, _set_incoming_weights, _get_incoming_weights),
    Field("restart", bool, _restart_training),
    Field("revive", bool, _revive_after_training),
    Field("train_for", Epoch, _schedule_epochs),
]
