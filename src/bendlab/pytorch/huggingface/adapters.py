"""Treats a projection with a PEFT adapter, such as LoRA, as one projection."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor, nn

_PROBE_BATCH_SIZE = 1024


def is_adapter(module: nn.Module) -> bool:
    """Return whether `module` is one of PEFT's wrappers around a layer."""
    return "base_layer" in module._modules


def iterate_leaves(root: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    """Yield the path and the module of each leaf of `root`. An adapter counts as one leaf."""
    adapter_prefixes: tuple[str, ...] = ()
    for path, module in root.named_modules():
        if path.startswith(adapter_prefixes):
            continue
        if is_adapter(module):
            adapter_prefixes += (f"{path}.",)
        if is_adapter(module) or next(module.children(), None) is None:
            yield path, module


def merge_adapters(root: nn.Module, sample: Tensor) -> None:
    """Replace the `forward` of each adapter in `root` by the affine map that it computes.

    The map is measured, so it holds for any kind and combination of adapters. Call this inside
    `guard_evaluation`, which restores the modules.

    Args:
        root: A module whose adapters wrap linear layers.
        sample: A tensor with the device and the dtype of the adapters' inputs.
    """
    for _, module in iterate_leaves(root):
        if not is_adapter(module):
            continue
        input_count: int = vars(module)["in_features"]
        bias = module(sample.new_zeros(1, input_count))[0]
        columns = []
        input_indices = torch.arange(input_count, device=sample.device)
        for indices in torch.split(input_indices, _PROBE_BATCH_SIZE):
            unit_vectors = nn.functional.one_hot(indices, input_count).to(sample.dtype)
            columns.append(module(unit_vectors) - bias)
        weight = torch.cat(columns).T.contiguous()
        vars(module)["forward"] = partial(nn.functional.linear, weight=weight, bias=bias)
