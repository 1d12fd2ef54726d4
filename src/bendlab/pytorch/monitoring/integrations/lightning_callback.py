"""The callback for `lightning.Trainer`."""

from functools import partial
from typing import Any, override

from lightning.pytorch import Callback, LightningModule, Trainer

from bendlab.engine.errors import InputError, format_value
from bendlab.pytorch.monitoring.integrations.callback import MonitorCallback

_METRIC_PREFIX = "bendlab/"


class LightningCallback(MonitorCallback, Callback):
    """Monitors each call of `Trainer.fit`. See `bl.create_lightning_callback`."""

    def __init__(self, options: dict[str, Any], optimizer_index: int) -> None:
        super().__init__(options)
        self._optimizer_index = optimizer_index

    @override
    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        optimizer_count = len(trainer.optimizers)
        if self._optimizer_index not in range(optimizer_count):
            raise InputError(
                "Expected optimizer_index to be an index of trainer.optimizers, which has length "
                f"{optimizer_count}, got {format_value(self._optimizer_index)}."
            )
        self.start_monitor(
            pl_module,
            trainer.optimizers[self._optimizer_index],
            log=partial(_log_metrics, trainer),
            # `global_step` is the sum of the steps of all optimizers.
            start_step=trainer.global_step // optimizer_count,
        )

    @override
    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.stop_monitor()

    @override
    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        self.stop_monitor()


def _log_metrics(trainer: Trainer, metrics: dict[str, float], step: int) -> None:
    prefixed_metrics = {_METRIC_PREFIX + name: value for name, value in metrics.items()}
    for logger in trainer.loggers:
        logger.log_metrics(prefixed_metrics, step)
