"""Observes a training run from inside the user's own loop.

`TrainingMonitor` counts optimizer steps. For each observed step a `StepObserver` hooks the model,
and feeds the real passes to `inspect`'s recorder. `Publisher` confirms the silent units, logs the
metrics, and appends the observation to the `History`.
"""

import itertools
import time
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Literal

import torch

from bendlab.api.history import History
from bendlab.engine.errors import InputError, format_value, require_function
from bendlab.engine.validation import as_count
from bendlab.pytorch.inspection import validate_model_arguments
from bendlab.pytorch.inspection.padding import MaskPolarity
from bendlab.pytorch.monitoring.distributed import is_main_process
from bendlab.pytorch.monitoring.monitor import TrainingMonitor
from bendlab.pytorch.monitoring.publisher import LogFunction, Publisher
from bendlab.pytorch.state_guard import require_unsharded

__all__ = ["monitor_training"]

DEFAULT_DIRECTORY = Path("bendlab-runs")


@contextmanager
def monitor_training(
    model: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    interval: int = 100,
    log: LogFunction | None = None,
    *,
    path: str | PathLike[str] | Literal[False] | None = None,
    start_step: int = 0,
    mask_polarity: MaskPolarity | None = None,
) -> Iterator[History]:
    """Observe the training loop inside a `with` block. The run is bit for bit unchanged.

    A step's number is the count of optimizer steps before it. Each new fault or warning is
    announced through the "bendlab" logger. If the monitor itself fails, it issues a
    `RuntimeWarning` and stops. Under DDP every rank must enter the block, and only rank 0 writes,
    logs and announces.

    Args:
        model: The model, which may be compiled or wrapped in `DistributedDataParallel`.
        optimizer: The optimizer whose steps are counted.
        interval: The first step is observed, and then each multiple of this.
        log: Called as `log(metrics, step)` with a flat dictionary of floats, as `wandb.log` can
            be. If it has a method `log_report`, that is then called with the report and the step.
        path: A new `.jsonl` file for the history, or False for no file. By default, a new file
            in `bendlab-runs/` that is named after the time.
        start_step: The number of steps already taken, if the run is resumed.
        mask_polarity: As in `inspect`.

    Yields:
        The history, which grows as the loop runs and remains valid afterward.

    Raises:
        InputError: If an argument is invalid, `path` exists, or the model is sharded.
    """
    validate_model_arguments(model, mask_polarity)
    require_unsharded([*model.modules(), *model.parameters()])
    # Accelerate and Lightning wrap the optimizer that runs the hooks.
    while isinstance(getattr(optimizer, "optimizer", None), torch.optim.Optimizer):
        optimizer = optimizer.optimizer  # type: ignore[attr-defined]
    _validate_optimizer(model, optimizer)
    interval = as_count(interval, "interval", minimum=1)
    start_step = as_count(start_step, "start_step")
    require_function(log, "log")
    if not (path is None or path is False or isinstance(path, str | PathLike)):
        raise InputError(f"Expected path to be a file name or False, got {format_value(path)}.")

    is_main = is_main_process()
    history = History() if path is False or not is_main else _create_history(path)
    monitor = TrainingMonitor(
        model,
        optimizer,
        Publisher(history, log, is_main),
        interval=interval,
        start_step=start_step,
        mask_polarity=mask_polarity,
    )
    try:
        monitor.start()
        yield history
    finally:
        monitor.stop()


def _validate_optimizer(model: torch.nn.Module, optimizer: object) -> None:
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise InputError(f"Expected a PyTorch optimizer, got {format_value(optimizer)}.")
    optimized = {parameter for group in optimizer.param_groups for parameter in group["params"]}
    if optimized.isdisjoint(model.parameters()):
        raise InputError(
            "Expected optimizer to hold parameters of model, but it holds none. Was it created "
            "for an earlier copy of the model?"
        )


def _create_history(path: str | PathLike[str] | None) -> History:
    if path is not None:
        return History(path)
    stem = time.strftime("run-%Y%m%d-%H%M%S")
    for number in itertools.count(1):
        candidate = DEFAULT_DIRECTORY / f"{stem}-{number}.jsonl"
        try:
            return History(candidate)
        except InputError:
            if not candidate.exists():
                raise
    raise AssertionError("unreachable")
