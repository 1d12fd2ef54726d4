"""A network as a tree of PyTorch modules, described without PyTorch.

`to_torch` builds the tree and the exported script prints it, so the two cannot disagree.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from bendlab.engine.formulas.formula import Formula
from bendlab.engine.layers import (
    BaseLayer,
    Conv,
    Features,
    Layer,
    MaxPool,
    Norm,
    Parallel,
    Residual,
    Softmax,
    Sparse,
)
from bendlab.engine.layers.features import compile_feature
from bendlab.engine.types import Array, Indices


class ModuleSpec(NamedTuple):
    """The description of one PyTorch module.

    Attributes:
        kind: A class of `torch.nn`, or one of `pytorch.exporting.modules`.
        options: The constructor's keyword arguments.
        weights: The module's own parameters and buffers, by name.
        children: The submodules, by name.
        formulas: The formulas of an Activation or Features module.
    """

    kind: str
    options: tuple[tuple[str, int | float | str | tuple[int, ...]], ...] = ()
    weights: tuple[tuple[str, Array | Indices], ...] = ()
    children: tuple[tuple[str, ModuleSpec], ...] = ()
    formulas: tuple[Formula, ...] = ()

    def get_state_dict(self, prefix: str = "") -> dict[str, Array | Indices]:
        """Return all parameters, keyed by `prefix` and their `state_dict` names."""
        state = {prefix + name: array for name, array in self.weights}
        for name, child in self.children:
            state |= child.get_state_dict(f"{prefix}{name}.")
        return state


_BUILT_IN_ACTIVATIONS = {
    "linear": ModuleSpec("Identity"),
    "relu": ModuleSpec("ReLU"),
    "gelu": ModuleSpec("GELU", (("approximate", "tanh"),)),
    "silu": ModuleSpec("SiLU"),
    "leaky_relu": ModuleSpec("LeakyReLU"),
    "relu6": ModuleSpec("ReLU6"),
    "elu": ModuleSpec("ELU"),
    "gelu_exact": ModuleSpec("GELU"),
    # PyTorch returns z above the threshold. Its default of 20 gives an error of 2e-9.
    "softplus": ModuleSpec("Softplus", (("threshold", 40),)),
    "mish": ModuleSpec("Mish"),
    "sigmoid": ModuleSpec("Sigmoid"),
    "tanh": ModuleSpec("Tanh"),
}


def build_module_spec(
    layers: Iterable[BaseLayer], width: int = 2, kind: str = "Sequential"
) -> ModuleSpec:
    """Describe a sequence of layers as one container module.

    Args:
        layers: The layers, in order.
        width: The number of inputs of the first layer.
        kind: "Sequential" or "Residual".

    Returns:
        The container, whose children are named by their indices.
    """
    modules: list[ModuleSpec] = []
    for layer in layers:
        modules += _convert_layer(layer, width)
        width = layer.get_output_width(width)
    return ModuleSpec(kind, children=tuple((str(i), module) for i, module in enumerate(modules)))


def _convert_layer(layer: BaseLayer, width: int) -> list[ModuleSpec]:
    if isinstance(layer, Residual):
        return [build_module_spec(layer.layers, width, "Residual")]
    if isinstance(layer, Features):
        return [ModuleSpec("Features", formulas=tuple(map(compile_feature, layer.formulas)))]
    if isinstance(layer, Norm):
        return _convert_norm(layer, width)
    if isinstance(layer, Parallel):
        branches = [build_module_spec(branch.layers, width) for branch in layer.branches]
        children = tuple((str(index), branch) for index, branch in enumerate(branches))
        return [ModuleSpec("Parallel", children=children)]
    if isinstance(layer, Softmax):
        return [ModuleSpec("LogSoftmax" if layer.log else "Softmax", (("dim", -1),))]
    if isinstance(layer, MaxPool):
        options = (("shape", layer.indices.shape),)
        return [ModuleSpec("MaxPool", options, (("indices", layer.indices),))]
    assert isinstance(layer, Layer)
    content = _convert_content(layer)
    activation = _BUILT_IN_ACTIVATIONS.get(layer.activation)
    if activation is None or (layer.activation == "silu" and layer.beta != 1):
        activation = ModuleSpec("Activation", formulas=(layer.formula,))
    if layer.gate is None:
        return [content] if layer.formula.is_identity else [content, activation]
    gate = _convert_linear(layer.gate, layer.gate_bias)
    gated_children = ("gate", gate), ("activation", activation), ("content", content)
    return [ModuleSpec("Gated", children=gated_children)]


def _convert_content(layer: Layer) -> ModuleSpec:
    if isinstance(layer, Sparse):
        bias = np.zeros(layer.outputs) if layer.bias is None else layer.bias
        buffers = ("indices", layer.indices), ("weight", layer.weight), ("bias", bias)
        return ModuleSpec("Sparse", (("shape", layer.indices.shape),), buffers)
    if not isinstance(layer, Conv):
        return _convert_linear(layer.weight, layer.bias)
    options: dict[str, int | tuple[int, ...]] = {
        "in_channels": layer.input_shape[0],
        "out_channels": len(layer.weight),
        "kernel_size": layer.window.kernel,
        "stride": layer.stride,
        "padding": layer.padding,
        "dilation": layer.dilation,
        "groups": layer.groups,
        "bias": layer.bias is not None,
    }
    weights = tuple(zip(layer.PARAMETERS, layer.parameters(), strict=False))
    convolution = ModuleSpec(f"Conv{len(layer.stride)}d", tuple(options.items()), weights)
    return ModuleSpec(
        "FlatConv", (("input_shape", layer.input_shape),), children=(("conv", convolution),)
    )


def _convert_linear(weight: Array, bias: Array | None) -> ModuleSpec:
    options = ("in_features", weight.shape[1]), ("out_features", len(weight))
    if bias is None:
        return ModuleSpec("Linear", (*options, ("bias", False)), (("weight", weight),))
    return ModuleSpec("Linear", options, (("weight", weight), ("bias", bias)))


def _convert_norm(norm: Norm, width: int) -> list[ModuleSpec]:
    options: dict[str, int | float] = {"normalized_shape": width, "eps": norm.eps}
    weights = {} if norm.gain is None else {"weight": norm.gain}
    if norm.gain is None:
        options["elementwise_affine"] = False
    elif norm.kind == "layer" and norm.bias is None:
        options["bias"] = False
    elif norm.kind == "layer" and norm.bias is not None:
        weights["bias"] = norm.bias
    kind = "LayerNorm" if norm.kind == "layer" else "RMSNorm"
    modules = [ModuleSpec(kind, tuple(options.items()), tuple(weights.items()))]
    if norm.bias is not None and "bias" not in weights:  # The PyTorch module has no such parameter.
        modules.append(ModuleSpec("Shift", (("width", width),), (("bias", norm.bias),)))
    return modules
