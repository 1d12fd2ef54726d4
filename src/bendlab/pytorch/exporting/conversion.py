"""Conversion of a network to a trainable PyTorch module."""

import torch
from torch import nn

from bendlab.engine.errors import InputError, format_value
from bendlab.engine.network import Network
from bendlab.lab.export.module_spec import build_module_spec
from bendlab.lab.model.scene import Scene, as_scene
from bendlab.pytorch.exporting.modules import build_module


def to_torch(network: Network | Scene, dtype: torch.dtype = torch.float64) -> nn.Module:
    """Export a network as a trainable PyTorch module.

    Args:
        network: A network, or a scene that holds one.
        dtype: The floating-point dtype of the module's parameters. Inputs are cast to it.

    Returns:
        An `nn.Sequential` with its own copy of the weights.

    Raises:
        InputError: If `network` is not a network or a scene, or `dtype` is not floating-point.
    """
    if not isinstance(dtype, torch.dtype) or not dtype.is_floating_point:
        raise InputError(f"Expected a floating-point dtype of PyTorch, got {format_value(dtype)}.")
    spec = build_module_spec(as_scene(network).network.layers)
    # The meta device skips initialization, which would advance the global random generator.
    with torch.device("meta"):
        module = build_module(spec)
    state_dict = {
        name: torch.tensor(array, dtype=dtype if array.dtype.kind == "f" else torch.long)
        for name, array in spec.get_state_dict().items()
    }
    module.load_state_dict(state_dict, assign=True)
    return module
