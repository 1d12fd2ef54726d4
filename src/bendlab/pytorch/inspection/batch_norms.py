"""Makes batch norms that have never been trained use batch statistics, as they will in training."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from bendlab.pytorch.inspection.tensor_registry import list_tensors


def has_initial_statistics(module: torch.nn.Module) -> bool:
    """Return whether `module` is a batch norm whose running mean is 0 and whose variance is 1.

    `num_batches_tracked` is no evidence, since converted checkpoints leave it at 0.
    """
    if not isinstance(module, _BatchNorm):
        return False
    mean = module.running_mean
    variance = module.running_var
    return mean is not None and variance is not None and not (mean.any() or (variance != 1).any())


@contextmanager
def use_batch_statistics(norms: dict[str, torch.nn.Module]) -> Iterator[dict[str, None]]:
    """Normalize with each batch's statistics. `guard_model` must restore the modules' attributes.

    Args:
        norms: Batch norms in eval mode, by path.

    Yields:
        The paths of the norms that have used batch statistics so far, as an ordered set.
    """
    used_paths: dict[str, None] = {}

    def select_statistics(
        path: str, norm: _BatchNorm, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        x: Tensor = list_tensors((*args, *kwargs.values()))[0]
        with torch._C.DisableTorchFunction():
            norm.training = x.numel() > norm.num_features  # One value has no variance.
        norm.track_running_stats = not norm.training
        if norm.training:
            used_paths[path] = None

    with ExitStack() as handles:
        for path, norm in norms.items():
            # In training mode, this class would wait for the other ranks.
            if not (isinstance(norm, torch.nn.SyncBatchNorm) and _is_distributed()):
                hook = partial(select_statistics, path)
                handles.enter_context(norm.register_forward_pre_hook(hook, with_kwargs=True))
        yield used_paths


def _is_distributed() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()
