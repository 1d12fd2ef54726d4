"""The Plane view's fields, which read and edit a network of one 2×2 layer."""

import math
from collections.abc import Callable
from typing import Any, Literal

import msgspec
import numpy as np

from bendlab.engine.formulas.registry import ACTIVATIONS
from bendlab.engine.layers import Layer
from bendlab.lab.model.scene import (
    InactiveLayerSettings,
    Matrix,
    Number,
    Point,
    Scene,
    create_default_scene,
)
from bendlab.lab.rendering.single_layer import SingleLayer, match_single_layer, require_single_layer
from bendlab.lab.views.base import Field
from bendlab.lab.views.workspaces import initialize_plane_workspace

Preset = Literal["identity", "rotate", "scale", "shear", "reflect", "project", "reset", "opening"]

_PRESET_MATRICES: dict[Preset, Matrix] = {
    "identity": ((1, 0), (0, 1)),
    "rotate": ((math.sqrt(3) / 2, -0.5), (0.5, math.sqrt(3) / 2)),
    "scale": ((1.5, 0), (0, 0.5)),
    "shear": ((1, 1), (0, 1)),
    "reflect": ((0, 1), (1, 0)),
    "project": ((0.5, 0.5), (0.5, 0.5)),
}


def _get_layer(scene: Scene) -> Layer:
    return require_single_layer(scene).layer


def _is_gated(layer: Layer) -> bool:
    return layer.gate is not None


def _is_swiglu(layer: Layer) -> bool:
    return _is_gated(layer) and layer.activation == "silu"


def _is_biased(layer: Layer) -> bool:
    return layer.bias is not None or layer.gate_bias is not None


def _uses_gate_bias(layer: Layer) -> bool:
    return _is_gated(layer) and _is_biased(layer)


def _uses_beta(layer: Layer) -> bool:
    return _is_swiglu(layer) or (layer.activation == "silu" and layer.beta != 1)


def _update_inactive_settings(scene: Scene, **changes: Any) -> Scene:
    return scene.replace(spare=msgspec.structs.replace(scene.spare, **changes))


def _update_layer(scene: Scene, **changes: Any) -> Scene:
    """Change the layer's attributes, and save the values that this disables in `scene.spare`."""
    layer, residual = require_single_layer(scene)
    old_values = vars(layer)
    new_values = old_values | changes
    inactive_values = {
        name: np.asarray(old_values[name]).tolist()
        for name in ("gate", "gate_bias", "bias")
        if old_values[name] is not None and new_values[name] is None
    }
    if _is_swiglu(layer):
        inactive_values["beta"] = new_values["beta"] if changes.keys() == {"beta"} else layer.beta
    if layer.activation not in ACTIVATIONS and "activation" in changes:
        inactive_values["formula"] = layer.activation
    network = SingleLayer(Layer(**new_values), residual).to_network()
    return _update_inactive_settings(scene.replace(network=network), **inactive_values)


def _switch_activation(scene: Scene, activation: str, gated: bool) -> Scene:
    """Set the activation and gating. A gate or β that is enabled comes from `scene.spare`."""
    layer = _get_layer(scene)
    changes: dict[str, Any] = {"activation": activation, "beta": 1.0}
    if not gated:
        changes["gate"] = None
        changes["gate_bias"] = None
    elif layer.gate is None:
        changes["gate"] = scene.spare.gate
        changes["gate_bias"] = scene.spare.gate_bias if _is_biased(layer) else None
    if gated and activation.strip().lower() == "silu":
        changes["beta"] = layer.beta if _is_swiglu(layer) else scene.spare.beta
    return _update_layer(scene, **changes)


def _get_mode(layer: Layer) -> str:
    if layer.gate is None:
        return layer.activation
    return "swiglu" if _is_swiglu(layer) else "gated"


def _set_mode(scene: Scene, mode: str) -> Scene:
    is_swiglu = mode.strip().lower() == "swiglu"
    return _switch_activation(scene, "silu" if is_swiglu else mode, gated=is_swiglu)


def _set_activation(scene: Scene, activation: str) -> Scene:
    """Change φ and keep the gating. The name "swiglu" implies a gate."""
    if activation.strip().lower() == "swiglu":
        return _set_mode(scene, activation)
    return _switch_activation(scene, activation, _is_gated(_get_layer(scene)))


def _set_gated(scene: Scene, gated: bool) -> Scene:
    return _switch_activation(scene, _get_layer(scene).activation, gated)


def _get_residual(scene: Scene) -> bool | None:
    single_layer = match_single_layer(scene.network)
    return None if single_layer is None else single_layer.residual


def _set_residual(scene: Scene, residual: bool) -> Scene:
    return scene.replace(network=SingleLayer(_get_layer(scene), residual).to_network())


def _set_biased(scene: Scene, biased: bool) -> Scene:
    layer = _get_layer(scene)
    if biased == _is_biased(layer):
        return scene
    bias = scene.spare.bias if biased else None
    gate_bias = scene.spare.gate_bias if biased and _is_gated(layer) else None
    return _update_layer(scene, bias=bias, gate_bias=gate_bias)


def _set_matrix(scene: Scene, matrix: Matrix) -> Scene:
    return _update_layer(scene, weight=matrix)


def _reset_weights(scene: Scene) -> Scene:
    """Restore the default matrices and remove the biases. The mode and the view stay."""
    weight = _get_layer(create_default_scene()).weight
    gate = InactiveLayerSettings().gate if _is_gated(_get_layer(scene)) else None
    return _update_layer(scene, weight=weight, gate=gate, bias=None, gate_bias=None)


def _set_preset(scene: Scene, preset: Preset) -> Scene:
    if preset == "reset":
        return _reset_weights(scene)
    if preset == "opening":
        default = create_default_scene()
        return initialize_plane_workspace(scene).replace(
            progress=default.progress, spare=default.spare, target=default.target
        )
    return _set_matrix(scene, _PRESET_MATRICES[preset])


def _make_getter(read_layer: Callable[[Layer], Any]) -> Callable[[Scene], Any]:
    """Create a field's getter, which returns None unless the network is a single layer."""

    def get_value(scene: Scene) -> Any:
        single_layer = match_single_layer(scene.network)
        if single_layer is None:
            return None
        value = read_layer(single_layer.layer)
        return value.tolist() if isinstance(value, np.ndarray) else value

    return get_value


def _make_optional_field(name: str, kind: Any, is_active: Callable[[Layer], bool]) -> Field[Any]:
    """Create the field of a layer attribute that is kept in `scene.spare` while it is inactive."""

    def set_value(scene: Scene, value: Any) -> Scene:
        if is_active(_get_layer(scene)):
            return _update_layer(scene, **{name: value})
        return _update_inactive_settings(scene, **{name: value})

    def read_layer(layer: Layer) -> Any:
        if not is_active(layer):
            return None
        value = getattr(layer, name)
        # A gated layer may have only one of its two biases.
        return [0.0, 0.0] if value is None else value

    return Field(name, kind, set_value, _make_getter(read_layer))


FIELDS: list[Field[Any]] = [
    Field("mode", str, _set_mode, _make_getter(_get_mode)),
    Field("activation", str, _set_activation, _make_getter(lambda layer: layer.activation)),
    Field("gated", bool, _set_gated, _make_getter(_is_gated)),
    Field("residual", bool, _set_residual, _get_residual),
    Field("biased", bool, _set_biased, _make_getter(_is_biased)),
    Field("matrix", Matrix, _set_matrix, _make_getter(lambda layer: layer.weight)),
    Field("preset", Preset, _set_preset),
    _make_optional_field("gate", Matrix, _is_gated),
    _make_optional_field("bias", Point, _is_biased),
    _make_optional_field("gate_bias", Point, _uses_gate_bias),
    _make_optional_field("beta", Number, _uses_beta),
]
