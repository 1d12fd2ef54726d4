"""The part of a trainer's callback that does not depend on the trainer's library."""

from contextlib import ExitStack
from inspect import Parameter, signature
from typing import Any, Self

import torch

from bendlab.api.history import History
from bendlab.engine.errors import InputError
from bendlab.pytorch.monitoring import monitor_training


class MonitorCallback:
    """Runs `monitor_training` between two events. Leaving a `with` block stops it too.

    Args:
        options: Keywords of `monitor_training`.

    Attributes:
        history: The history of the current or latest run; None before the first one.

    Raises:
        InputError: If `monitor_training` has no such keyword.
    """

    def __init__(self, options: dict[str, Any]) -> None:
        parameters = signature(monitor_training).parameters.values()
        keywords = [item.name for item in parameters if item.default is not Parameter.empty]
        for name in options:
            if name not in keywords:
                raise InputError(f"Expected an option among {', '.join(keywords)}, got {name!r}.")
        self.history: History | None = None
        self._options = options
        self._exit_stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.stop_monitor()

    def start_monitor(
        self, model: torch.nn.Module, optimizer: torch.optim.Optimizer, **defaults: Any
    ) -> None:
        """Start a new history, after stopping a monitor that an interrupted run left.

        Args:
            model: The model.
            optimizer: Its optimizer.
            **defaults: Keywords of `monitor_training`, which the callback's options override.
        """
        self.stop_monitor()
        monitor = monitor_training(model, optimizer, **defaults | self._options)
        self.history = self._exit_stack.enter_context(monitor)

    def stop_monitor(self) -> None:
        """Remove the monitor's hooks, if it is running. The history stays."""
        self._exit_stack.close()
