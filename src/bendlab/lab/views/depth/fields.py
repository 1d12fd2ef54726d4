"""The Depth view's fields: the stack, its rival, and the selected weight and bias."""

from collections.abc import Iterator
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import asdict, replace

from bendlab.engine.errors import InputError
from bendlab.engine.formulas.budget import MAX_OPERATIONS, require_operation_budget
from bendlab.engine.formulas.formula import compile_activation, normalize_activation
from bendlab.engine.layers import BaseLayer, Chain, Layer
from bendlab.engine.network import Network, require_dense_layers
from bendlab.engine.types import Array
from bendlab.engine.units import get_unit_layers
from bendlab.lab.model.depth_settings import DepthSettings, StackConfig, WeightIndex
from bendlab.lab.model.scene import Number, Scene
from bendlab.lab.model.workspaces import release_user_network
from bendlab.lab.views.base import Field


def _require_drawable_formulas(config: StackConfig) -> None:
    """Raise an InputError at the first activation that is invalid or exceeds the budget."""
    operation_count = 0
    for activation in dict.fromkeys(config.activations):
        operation_count += compile_activation(normalize_activation(activation), 1.0).operation_count
        require_operation_budget(operation_count)


def _normalize_config(config: StackConfig) -> StackConfig:
    _require_drawable_formulas(config)
    return replace(config, activations=tuple(map(normalize_activation, config.activations)))


def _set_depth_settings(scene: Scene, settings: DepthSettings) -> Scene:
    for config in (settings.stack, settings.rival):
        if config is not None and config not in (scene.depth.stack, scene.depth.rival):
            _require_drawable_formulas(config)
    return scene.replace(depth=settings)


def set_stack_config(scene: Scene, stack: StackConfig) -> Scene:
    """Set `depth.stack` without rebuilding `scene.network`.

    Args:
        scene: The scene to change.
        stack: The new configuration of stack A.

    Returns:
        The new scene. Its rival has the new seed, and every new setting on which the two stacks
        agreed before.

    Raises:
        InputError: If an activation is invalid or exceeds the operation budget.
    """
    stack = _normalize_config(stack)
    rival = scene.depth.rival
    if rival is not None:
        old_settings = asdict(scene.depth.stack)
        shared = {name for name, value in old_settings.items() if value == getattr(rival, name)}
        rival = replace(rival, **{name: getattr(stack, name) for name in shared | {"seed"}})
    depth = replace(scene.depth, stack=stack, rival=rival)
    return scene.replace(output_window=None, depth=depth)


def _set_stack(scene: Scene, stack: StackConfig) -> Scene:
    scene = set_stack_config(release_user_network(scene), stack)
    return scene.replace(network=scene.random_draws.get_stack(scene.depth.stack))


def _set_rival(scene: Scene, rival: StackConfig) -> Scene:
    rival = replace(_normalize_config(rival), seed=scene.depth.stack.seed)
    return scene.replace(depth=replace(scene.depth, rival=rival))


def _set_compare(scene: Scene, compare: bool) -> Scene:
    stack = scene.depth.stack
    rival = scene.depth.rival if compare else None
    if compare and rival is None:
        activation = "leaky_relu" if stack.activations == ("relu",) else "relu"
        rival = replace(stack, activations=(activation,))
    return scene.replace(depth=replace(scene.depth, rival=rival))


def get_selected_weight(scene: Scene) -> tuple[Layer, WeightIndex] | None:
    """Find the weight that `scene.depth.chosen` selects.

    Args:
        scene: The scene, whose own network is searched.

    Returns:
        The weight's layer and its index, clamped to the network's size. None if the network has
        no units.
    """
    layers = get_unit_layers(scene.network)
    if not layers:
        return None
    requested = scene.depth.chosen
    layer_index = min(requested.layer, len(layers) - 1)
    layer = layers[layer_index]
    return layer, WeightIndex(
        layer=layer_index,
        unit=min(requested.unit, layer.outputs - 1),
        input=min(requested.input, layer.inputs - 1),
    )


class _ParameterEntry(NamedTuple):
    """The element `array[element]` of the parameter `name` of `layer`."""

    layer: Layer
    layer_index: int
    name: str
    array: Array
    element: tuple[int, ...]


def _find_selected_entry(scene: Scene, is_bias: bool) -> _ParameterEntry | None:
    """Find the selected weight or bias of the activation's input, which is the gate if any."""
    require_dense_layers(scene.network, "Editing a weight")
    selection = get_selected_weight(scene)
    if selection is None:
        return None
    layer, index = selection
    element: tuple[int, ...]
    if is_bias:
        name = "bias" if layer.gate is None else "gate_bias"
        element = (index.unit,)
    else:
        name = "weight" if layer.gate is None else "gate"
        element = (index.unit, index.input)
    array = getattr(layer, name)
    if array is None:
        array = np.zeros(layer.outputs)
    return _ParameterEntry(layer, index.layer, name, array, element)


def get_selected_value(scene: Scene, is_bias: bool) -> float | None:
    """Return the selected weight or, if `is_bias`, its unit's bias. None if there is none."""
    # The search builds every formula's graph, which is too slow for a network over the limit.
    if scene.view != "depth" or scene.network.count_operations() > MAX_OPERATIONS:
        return None
    try:
        entry = _find_selected_entry(scene, is_bias)
    except InputError:
        return None
    return None if entry is None else float(entry.array[entry.element])


def _set_selected_value(scene: Scene, value: float, is_bias: bool) -> Scene:
    entry = _find_selected_entry(scene, is_bias)
    if entry is None:
        raise InputError("This network has no units to edit.")
    array = entry.array.copy()
    array[entry.element] = value
    options: dict[str, Any] = vars(entry.layer) | {entry.name: array}
    layers = _replace_unit_layer(scene.network, entry.layer_index, Layer(**options), count())
    return scene.replace(network=Network(layers))


def _replace_unit_layer(
    chain: Chain, target_index: int, new_layer: Layer, counter: Iterator[int]
) -> Iterator[BaseLayer]:
    """Yield the layers of `chain`, with `new_layer` for the unit layer at `target_index`.

    `counter` numbers the layers that have units. The recursive calls share it.
    """
    for layer in chain.layers:
        if isinstance(layer, Chain):
            yield type(layer)(_replace_unit_layer(layer, target_index, new_layer, counter))
        elif isinstance(layer, Layer) and layer.has_activation and next(counter) == target_index:
            yield new_layer
        else:
            yield layer


def _create_parameter_field(name: str, is_bias: bool) -> Field[float]:
    return Field(
        name,
        Number,
        partial(_set_selected_value, is_bias=is_bias),
        partial(get_selected_value, is_bias=is_bias),
    )


FIELDS: list[Field[Any]] = [
    Field("depth", DepthSettings, _set_depth_settings, lambda scene: scene.depth),
    Field("stack", StackConfig, _set_stack, lambda scene: scene.depth.stack),
    Field("rival", StackConfig, _set_rival, lambda scene: scene.depth.rival or scene.depth.stack),
    Field("compare", bool, _set_compare, lambda scene: scene.depth.rival is not None),
    _create_parameter_field("unit_weight", is_bias=False),
    _create_parameter_field("unit_bias", is_bias=True),
]
