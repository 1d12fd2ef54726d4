"""Access to a model's weights by name, with rollback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.nn import Module


def get_weights(model: Module) -> dict[str, Tensor]:
    """Return the parameters and buffers of `model` by name. A tied one has its first name."""
    return dict(model.named_buffers()) | dict(model.named_parameters())


def is_frozen(weight: Tensor) -> bool:
    """Return whether `weight` is excluded from training."""
    return not weight.requires_grad


def align_vector(vector: Tensor, weight: Tensor, axis: int) -> Tensor:
    """Return `vector` on the device of `weight`, shaped to broadcast along its `axis`."""
    shape = [1] * weight.ndim
    shape[axis] = -1
    return vector.to(weight.device).view(shape)


def draw_orthogonal(like: Tensor) -> Tensor:
    """Draw weights with the shape, dtype and device of `like`, whose axis 0 indexes units."""
    # The QR decomposition has no half-precision kernel.
    return torch.nn.init.orthogonal_(torch.empty(like.shape, device=like.device)).to(like.dtype)


class WeightBackup:
    """Copies of some weights, in CPU memory.

    Args:
        weights: The tensors to copy.

    Attributes:
        weights: Those tensors.
    """

    def __init__(self, weights: Iterable[Tensor]) -> None:
        self.weights = list(weights)
        self._copies = [weight.detach().to("cpu", copy=True) for weight in self.weights]

    def restore_values(self) -> None:
        """Write the copies back."""
        with torch.no_grad():
            for weight, saved in zip(self.weights, self._copies, strict=True):
                weight.copy_(saved)


@contextmanager
def edit_weights(model: Module, names: Iterable[str | None]) -> Iterator[WeightBackup]:
    """Disable gradients, and restore the weights called `names` if an exception occurs.

    Args:
        model: The model.
        names: The names of the weights that may be written. None is ignored.

    Yields:
        The backup.
    """
    weights = get_weights(model)
    backup = WeightBackup(weights[name] for name in set(names) if name is not None)
    try:
        with torch.no_grad():
            yield backup
    except BaseException:
        backup.restore_values()
        raise
