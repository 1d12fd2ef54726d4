"""Epochs per second compared with scikit-learn and eager PyTorch, on one thread.

`--all` adds a wide network and a large dataset.
"""

import os

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")

import sys
import warnings
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from measurement import measure_cpu_time, print_header, print_row
from sklearn.neural_network import MLPRegressor
from torch import nn

import bendlab as bl


class Case(NamedTuple):
    """A regression problem with its hyperparameters, and the target ratio for its row."""

    hidden_widths: tuple[int, ...]
    activation: str
    optimizer: str
    sample_count: int
    batch_size: int
    epochs: int
    target: str = "–"

    @property
    def momentum(self):
        """The momentum coefficient of SGD."""
        return 0.9 if self.optimizer == "momentum" else 0.0


CASES = [
    Case((4, 2), "tanh", "sgd", sample_count=250, batch_size=10, epochs=100, target="3×"),
    Case((8,) * 6, "relu", "sgd", sample_count=250, batch_size=10, epochs=60, target="3×"),
    Case((16,) * 3, "relu", "adam", sample_count=250, batch_size=25, epochs=100),
    Case((32, 32), "tanh", "momentum", sample_count=20_000, batch_size=100, epochs=3),
]
LARGE_CASES = [
    Case((128,) * 4, "relu", "adam", sample_count=20_000, batch_size=200, epochs=2),
    Case((8,) * 6, "relu", "sgd", sample_count=100_000, batch_size=10, epochs=1),
]
LEARNING_RATE = 0.003
REPEAT_COUNT = 3


def train_with_bendlab(case, points, targets):
    """Train the network of `case` with `bl.train`."""
    run = bl.train(
        bl.mlp([2, *case.hidden_widths, 1], case.activation),
        points,
        targets,
        case.epochs,
        optimizer=case.optimizer,
        learning_rate=LEARNING_RATE,
        batch_size=case.batch_size,
    )
    assert run.epochs == case.epochs


def train_with_sklearn(case, points, targets):
    """Train the network of `case` with `MLPRegressor`, without regularization or early stopping."""
    MLPRegressor(
        hidden_layer_sizes=case.hidden_widths,
        activation=case.activation,
        solver="adam" if case.optimizer == "adam" else "sgd",
        momentum=case.momentum,
        nesterovs_momentum=False,
        alpha=0.0,
        learning_rate_init=LEARNING_RATE,
        batch_size=case.batch_size,
        max_iter=case.epochs,
        n_iter_no_change=case.epochs + 1,
        random_state=0,
    ).fit(points, targets)


def train_with_pytorch(case, points, targets):
    """Train the network of `case` with an eager PyTorch loop in float64."""
    activation_class = nn.Tanh if case.activation == "tanh" else nn.ReLU
    modules = []
    for in_features, out_features in pairwise((2, *case.hidden_widths)):
        modules += [nn.Linear(in_features, out_features), activation_class()]
    model = nn.Sequential(*modules, nn.Linear(case.hidden_widths[-1], 1)).double()
    if case.optimizer == "adam":
        optimizer = torch.optim.Adam(model.parameters(), LEARNING_RATE)
    else:
        optimizer = torch.optim.SGD(model.parameters(), LEARNING_RATE, momentum=case.momentum)

    points = torch.tensor(points)
    targets = torch.tensor(targets)[:, None]
    for _ in range(case.epochs):
        order = torch.randperm(len(points))
        point_batches = points[order].split(case.batch_size)
        target_batches = targets[order].split(case.batch_size)
        for point_batch, target_batch in zip(point_batches, target_batches, strict=True):
            optimizer.zero_grad()
            nn.functional.mse_loss(model(point_batch), target_batch).backward()
            optimizer.step()


def measure_epoch_rates(case):
    """Return the maximum epochs per CPU second of scikit-learn, PyTorch and Bendlab."""
    points = np.random.default_rng(0).normal(size=(case.sample_count, 2))
    targets = np.sin(points[:, 0]) * points[:, 1]
    times = {train_with_sklearn: [], train_with_pytorch: [], train_with_bendlab: []}
    for _ in range(REPEAT_COUNT):
        for trainer, trainer_times in times.items():
            trainer_times.append(measure_cpu_time(trainer, case, points, targets))
    return [case.epochs / min(trainer_times) for trainer_times in times.values()]


def main():
    """Print one row for each case."""
    warnings.simplefilter("ignore")
    cases = CASES + LARGE_CASES if "--all" in sys.argv else CASES
    print_header("Epochs a second", "scikit-learn", "PyTorch", "Bendlab", "Ratios", "Target")
    for case in cases:
        sklearn_rate, pytorch_rate, bendlab_rate = measure_epoch_rates(case)
        widths = "-".join(map(str, (2, *case.hidden_widths, 1)))
        label = (
            f"{widths} {case.activation}, {case.optimizer}, {case.sample_count:,} samples, "
            f"batch {case.batch_size}"
        )
        print_row(
            label,
            f"{sklearn_rate:.4g}",
            f"{pytorch_rate:.4g}",
            f"{bendlab_rate:.4g}",
            f"{bendlab_rate / sklearn_rate:.1f}×, {bendlab_rate / pytorch_rate:.1f}×",
            case.target,
        )


if __name__ == "__main__":
    main()
