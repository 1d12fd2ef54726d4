"""The cost of `bl.monitor_training` and of `wandb.watch(log="all")`, relative to a bare loop.

Three copies of each model take their steps in turn, so that changes in the machine's speed affect
all of them equally. The times are CPU times of this process, without wandb's service process.
The monitor writes its history file, and has no `log`.
`--quick` runs a few short intervals, to check the script. Any other argument selects the rows
whose label contains it.
"""

import contextlib
import copy
import os
import sys
import tempfile
from inspect import signature
from typing import NamedTuple

import numpy as np
import torch
from inspection import build_convnet, build_mlp
from measurement import measure_cpu_time, print_header, print_row
from torch import nn
lazy import wandb

import bendlab as bl

DEFAULT_INTERVAL = signature(bl.monitor_training).parameters["interval"].default
QUICK_INTERVAL = 4
BATCH_COUNT = 8
CLASS_COUNT = 10


class Case(NamedTuple):
    """A model and its (inputs, targets) batches, and the number of intervals to time."""

    label: str
    model: nn.Module
    batches: list
    interval_count: int = 3
    has_step_target: bool = True


class TrainingLoop:
    """Trains its own copy of a case's model with AdamW."""

    def __init__(self, case):
        self.model = copy.deepcopy(case.model)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-4)
        self.batches = case.batches

    def run_step(self, step):
        """Take one optimizer step."""
        inputs, targets = self.batches[step % len(self.batches)]
        self.optimizer.zero_grad()
        nn.functional.cross_entropy(self.model(inputs).flatten(0, -2), targets).backward()
        self.optimizer.step()


def create_batches(inputs, target_count):
    """Pair each batch of `inputs` with `target_count` random class indices."""
    return [(batch, torch.randint(CLASS_COUNT, (target_count,))) for batch in inputs]


def iter_cases():
    """Yield an MLP, a convolutional network and a transformer."""
    batches = create_batches(torch.randn(BATCH_COUNT, 64, 64), 64)
    model = build_mlp(64, 128, 128, CLASS_COUNT)
    label = "MLP 64–128–128–10, batches of 64"
    yield Case(label, model, batches, interval_count=15, has_step_target=False)

    head = [nn.Flatten(), nn.Linear(128 * 4 * 4, CLASS_COUNT)]
    model = nn.Sequential(*build_convnet(3, 32, 64, 128), *head)
    batches = create_batches(torch.randn(BATCH_COUNT, 24, 3, 32, 32), 24)
    yield Case("Three convolutions, batches of 24 images of 32²", model, batches)

    blocks = [nn.TransformerEncoderLayer(192, 4, 768, 0.0, batch_first=True) for _ in range(2)]
    model = nn.Sequential(nn.Embedding(256, 192), *blocks, nn.Linear(192, CLASS_COUNT))
    batches = create_batches(torch.randint(256, (BATCH_COUNT, 6, 64)), 6 * 64)
    yield Case("Transformer, 2 blocks of width 192, batches of 384 tokens", model, batches)


def measure_case(case, interval, wandb_run):
    """Return the CPU seconds of each step of an interval, as medians over the intervals.

    The shape is (3, interval): the bare loop, the monitored one, and the one that wandb watches.
    """
    loops = [TrainingLoop(case) for _ in range(3)]
    _, monitored, watched = loops
    times = np.empty((len(loops), case.interval_count * interval))
    wandb_run.watch(watched.model, log="all", log_freq=interval)
    with bl.monitor_training(monitored.model, monitored.optimizer, interval=interval) as history:
        for step in range(times.shape[1]):
            # The order rotates, so that no loop always follows the same other one.
            for index in np.roll(range(len(loops)), step):
                times[index, step] = measure_cpu_time(loops[index].run_step, step)
    wandb_run.unwatch(watched.model)
    wandb_run.log({})  # Commits the histograms.
    assert len(history.steps) >= case.interval_count
    return np.median(times.reshape(len(loops), case.interval_count, interval), axis=1)


def print_case(case, times):
    """Print the row of `case`, from the result of `measure_case`."""
    bare_total, monitored_total, watched_total = times.sum(axis=1)
    _, monitored_slowest, watched_slowest = times.max(axis=1) / np.median(times[0])
    step_target = " (≤ 1.3×)" if case.has_step_target else ""
    print_row(
        case.label,
        f"{np.median(times[0]) * 1e3:,.2f} ms",
        f"{monitored_total / bare_total:.3f}× (≤ 1.03×)",
        f"{monitored_slowest:.2f}×{step_target}",
        f"{watched_total / bare_total:.3f}×",
        f"{watched_slowest:.2f}×",
        f"{(monitored_total - bare_total) / (watched_total - bare_total):.2f} (< 0.5)",
    )


def main():
    """Print one row for each model."""
    torch.manual_seed(0)
    torch.set_num_threads(1)
    interval = QUICK_INTERVAL if "--quick" in sys.argv else DEFAULT_INTERVAL
    patterns = [argument for argument in sys.argv[1:] if argument != "--quick"] or [""]
    print_header(
        "Model",
        "Bare step",
        "Monitored run (target)",
        "Its slowest step (target)",
        "`wandb.watch` run",
        "Its slowest step",
        "Ratio of overheads (target)",
        align_right=True,
    )
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", WANDB_SILENT="true")
        for name in ("WANDB_DIR", "WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
            os.environ[name] = directory
        settings = wandb.Settings(
            console="off", x_disable_stats=True, x_disable_meta=True, x_disable_machine_info=True
        )
        with wandb.init(settings=settings) as wandb_run:
            for case in iter_cases():
                if any(pattern in case.label for pattern in patterns):
                    print_case(case, measure_case(case, interval, wandb_run))
        wandb.teardown()


if __name__ == "__main__":
    main()
