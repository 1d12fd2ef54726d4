"""Fitting a network from another view to the Train view's data and panel."""

from typing import Any, cast

from bendlab.engine.errors import InputError
from bendlab.engine.layers import Features, Layer, Norm, Residual
from bendlab.engine.network import Network, require_dense_layers
from bendlab.lab.model.prepared_dataset import (
    PreparedDataset,
    append_output_layer,
    get_prepared_dataset,
)
from bendlab.lab.model.scene import Scene, Workspace
from bendlab.lab.model.schema import deserialize, serialize
from bendlab.lab.model.training_settings import MlpConfig
from bendlab.lab.rendering.cost_model import require_affordable
from bendlab.lab.reports.findings import format_count
from bendlab.lab.views.base import ActionResult
from bendlab.lab.views.train.diagram import get_dense_layers
from bendlab.lab.views.train.fields import replace_training_settings


def require_trainable(network: Network, dataset: PreparedDataset) -> None:
    """Check that `network` can be trained on `dataset`.

    Raises:
        InputError: If `dataset` is empty, or needs another number of outputs.
    """
    if not len(dataset.points):
        raise InputError("There are no points yet. Paint some on the left.")
    if not dataset.matches_outputs(network):
        raise InputError(
            f"Expected a network with {format_count(dataset.outputs, 'output')} for this data, got "
            f"{network.outputs:,}. Choose other data, or Reset to build a network that fits."
        )


def adopt_network(scene: Scene) -> ActionResult:
    """Start a run from a carried network, and describe that network in `training.model`.

    Args:
        scene: A Train scene with the network of another view.

    Returns:
        The scene at epoch 0, with a notice if the network's outputs had to change or if
        `training.model` cannot describe it.
    """
    require_affordable(scene.network)
    require_dense_layers(scene.network, "Training")
    dataset = get_prepared_dataset(scene)
    network = scene.network
    notices = []
    if not dataset.matches_outputs(network):
        *hidden_layers, last_layer = network.layers
        has_readout = (
            bool(hidden_layers) and isinstance(last_layer, Layer) and not last_layer.has_activation
        )
        change = "its last layer was replaced by" if has_readout else "it now ends in"
        notices.append(
            f"This data needs {format_count(dataset.outputs, 'output')} and the network had "
            f"{network.outputs:,}, so {change} a new, random linear layer."
        )
        network = append_output_layer(
            Network(hidden_layers) if has_readout else network, dataset.outputs
        )
    model = _infer_model(scene, network)
    if model is None:
        model = scene.training.model
        notices.append("The panel cannot describe this network. Reset builds the one it shows.")
    scene = scene.replace(network=network, window=dataset.window, epoch=0, training_history=None)
    scene = replace_training_settings(scene, model=model, chosen=None, until=0)
    return ActionResult(scene, notice=" ".join(notices))


def receive_user_network(scene: Scene, user: Workspace) -> Scene | None:
    """Show the user's network in the Train view, if that changes neither it nor a run.

    Args:
        scene: A Train scene, with a new network or with an earlier version of the user's.
        user: The workspace of the user's network.

    Returns:
        The scene with that network. None if the network was made for other data, does not fit
        this data or the panel, or would replace the run of another architecture.
    """
    network = user.network
    if scene.is_user_network and _has_same_architecture(scene.network, network):
        return scene.replace(network=network)
    if user.samples or user.classes or (scene.is_user_network and scene.epoch):
        return None
    if not get_prepared_dataset(scene).matches_outputs(network):
        return None
    try:
        adoption = adopt_network(scene.replace(network=network))
    except InputError:
        return None
    return None if adoption.notice else adoption.scene


def _has_same_architecture(first: Network, second: Network) -> bool:
    parameters = second.parameters()
    if [array.shape for array in first.parameters()] != [array.shape for array in parameters]:
        return False
    return first.bind_parameters(iter(parameters)) == second


def _infer_model(scene: Scene, network: Network) -> MlpConfig | None:
    """Return the model with the architecture of `network`, or None if there is none."""
    norm_kinds = (leaf.kind for leaf in network.iter_leaves() if isinstance(leaf, Norm))
    hidden_layers = get_dense_layers(network)[:-1]
    widths = tuple(layer.outputs for layer in hidden_layers)
    activations = tuple(layer.activation for layer in hidden_layers) or ("relu",)
    first_layer = network.layers[0]
    stack = scene.depth.stack  # Weights do not reveal how they were drawn.
    try:
        model = MlpConfig(
            width=max(widths, default=1),
            depth=max(1, len(widths)),
            widths=widths,
            activations=activations[:1] if len(set(activations)) == 1 else activations,
            features=tuple(first_layer.formulas)
            if isinstance(first_layer, Features)
            else ("x", "y"),
            gated=any(layer.gate is not None for layer in hidden_layers),
            residual=any(isinstance(layer, Residual) for layer in network.layers),
            norm=cast(Any, next(norm_kinds, "none")),
            init=stack.init,
            gain=stack.gain,
            bias_std=stack.bias_std,
            seed=stack.seed,
        )
        # Only deserialization validates the ranges of the attributes.
        model = deserialize(serialize(model), MlpConfig, "model")
        rebuilt: Network = model.build_network(network.outputs)
    except InputError:
        return None
    rebuilt_layers = _describe_dense_layers(rebuilt)
    if not isinstance(first_layer, Layer | Features):
        rebuilt_layers = rebuilt_layers[1:]  # The model puts an identity layer before a skip.
    return model if rebuilt_layers == _describe_dense_layers(network) else None


def _describe_dense_layers(network: Network) -> list[tuple[tuple[int, ...], str, bool]]:
    return [
        (layer.weight.shape, layer.activation, layer.gate is not None)
        for layer in get_dense_layers(network)
    ]
