"""The callback for `transformers.Trainer`."""

from typing import Any, override

from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from bendlab.pytorch.monitoring.integrations.callback import MonitorCallback


class TransformersCallback(MonitorCallback, TrainerCallback):
    """Monitors each call of `Trainer.train`. See `bl.create_transformers_callback`."""

    @override
    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self.start_monitor(kwargs["model"], kwargs["optimizer"], start_step=state.global_step)

    @override
    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self.stop_monitor()
