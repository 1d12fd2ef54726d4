"""Connects the training monitor to TensorBoard, Lightning and the Transformers `Trainer`.

Each of these libraries is optional, and is imported only when its integration is used.
"""

from typing import Any

from bendlab.pytorch.monitoring.integrations.requirements import require_package
lazy from bendlab.pytorch.monitoring.integrations.lightning_callback import LightningCallback
lazy from bendlab.pytorch.monitoring.integrations.transformers_callback import TransformersCallback


def create_lightning_callback(*, optimizer_index: int = 0, **options: Any) -> LightningCallback:
    """Return a callback for `lightning.Trainer` that monitors each call of `fit`.

    Args:
        optimizer_index: The index in `trainer.optimizers` of the optimizer whose steps count.
        **options: Keywords of `bl.monitor_training`, such as `interval` and `path`. Without
            `log`, the metrics go to the trainer's loggers, with the prefix "bendlab/".

    Returns:
        The callback. Its `history` is that of the current or latest run.

    Raises:
        ModuleNotFoundError: If Lightning is not installed.
        InputError: If `bl.monitor_training` has no such keyword.
    """
    require_package("lightning", "create_lightning_callback")
    return LightningCallback(options, optimizer_index)


def create_transformers_callback(**options: Any) -> TransformersCallback:
    """Return a callback for `transformers.Trainer` that monitors each call of `train`.

    A `Trainer` does not tell its callbacks about exceptions. Call `train` inside `with callback:`,
    so that an exception also removes the hooks.

    Args:
        **options: Keywords of `bl.monitor_training`, such as `interval`, `log` and `path`.

    Returns:
        The callback. Its `history` is that of the current or latest run.

    Raises:
        ModuleNotFoundError: If Transformers is not installed.
        InputError: If `bl.monitor_training` has no such keyword.
    """
    require_package("transformers", "create_transformers_callback")
    return TransformersCallback(options)
