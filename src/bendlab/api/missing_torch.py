"""Placeholders that `bendlab` exports when PyTorch is not installed.

They fail when called and not when accessed, so `help(bendlab)` and star imports work.
"""

from typing import NoReturn


class TensorBoardLog:
    """Writes a monitored run's metrics for TensorBoard. Needs PyTorch and TensorBoard."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise _create_import_error("TensorBoardLog", "torch tensorboard")


def block(*args: object, **kwargs: object) -> NoReturn:
    """Load a language model's feed-forward block. Needs PyTorch and Transformers."""
    raise _create_import_error("block", "torch transformers")


def create_lightning_callback(*args: object, **kwargs: object) -> NoReturn:
    """Return a callback that monitors a Lightning run. Needs PyTorch and Lightning."""
    raise _create_import_error("create_lightning_callback", "torch lightning")


def create_transformers_callback(*args: object, **kwargs: object) -> NoReturn:
    """Return a callback that monitors a `Trainer`'s run. Needs PyTorch and Transformers."""
    raise _create_import_error("create_transformers_callback", "torch transformers")


def from_torch(*args: object, **kwargs: object) -> NoReturn:
    """Convert a PyTorch module to a network. Needs PyTorch."""
    raise _create_import_error("from_torch")


def initialize_weights(*args: object, **kwargs: object) -> NoReturn:
    """Initialize a PyTorch model's weights from data. Needs PyTorch."""
    raise _create_import_error("initialize_weights")


def inspect(*args: object, **kwargs: object) -> NoReturn:
    """Diagnose the activations and gradients of a PyTorch model. Needs PyTorch."""
    raise _create_import_error("inspect")


def monitor_training(*args: object, **kwargs: object) -> NoReturn:
    """Observe a PyTorch training loop. Needs PyTorch."""
    raise _create_import_error("monitor_training")


def prune_units(*args: object, **kwargs: object) -> NoReturn:
    """Copy a PyTorch model without its silent units. Needs PyTorch."""
    raise _create_import_error("prune_units")


def reinitialize_units(*args: object, **kwargs: object) -> NoReturn:
    """Give a PyTorch model's silent units new weights. Needs PyTorch."""
    raise _create_import_error("reinitialize_units")


def to_torch(*args: object, **kwargs: object) -> NoReturn:
    """Convert a network to a PyTorch module. Needs PyTorch."""
    raise _create_import_error("to_torch")


def _create_import_error(function_name: str, packages: str = "torch") -> ModuleNotFoundError:
    message = f"bl.{function_name} needs PyTorch: pip install {packages}"
    return ModuleNotFoundError(message, name="torch")
