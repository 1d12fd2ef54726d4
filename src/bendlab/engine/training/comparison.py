"""A comparison of network variants, trained with the same data, settings and seeds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from bendlab.engine.network import Network
from bendlab.engine.rounding import round_significant
from bendlab.engine.tasks import Task
from bendlab.engine.training.hyperparameters import Hyperparameters
from bendlab.engine.training.run import Run
from bendlab.engine.training.training_data import TrainingData
from bendlab.engine.types import Array


@dataclass(eq=False)
class VariantRuns:
    """The finished runs of one variant, one for each seed.

    Attributes:
        name: The variant's name.
        parameter_count: The size of its network.
        losses: Each run's loss curve, (epochs + 1,), which is infinite after divergence.
        silent_counts: The number of silent units at the end of each run.
    """

    name: str
    parameter_count: int
    losses: list[Array] = field(default_factory=list)
    silent_counts: list[int] = field(default_factory=list)

    @property
    def diverged_count(self) -> int:
        """The number of runs that diverged."""
        return sum(not np.isfinite(curve[-1]) for curve in self.losses)

    def __repr__(self) -> str:
        losses = ", ".join(f"{round_significant(curve[-1], 3):.3g}" for curve in self.losses)
        return (
            f"{self.name}: {self.parameter_count:,} parameters, losses [{losses}], "
            f"silent {self.silent_counts}"
        )


class Comparison:
    """A resumable set of runs: every variant with every seed.

    Attributes:
        data: The training data.
        network_factories: For each variant's name, a function that initializes a network from a
            seed.
        settings: The hyperparameters. Seeds count up from `settings.seed`.
        epochs: The length of each run.
        seed_count: The number of runs of each variant.
        variants: The results so far, in the order of `network_factories`.
    """

    def __init__(
        self,
        data: TrainingData,
        network_factories: Mapping[str, Callable[[int], Network]],
        settings: Hyperparameters,
        epochs: int,
        seed_count: int,
    ) -> None:
        self.data = data
        self.network_factories = network_factories
        self.settings = settings
        self.epochs = epochs
        self.seed_count = seed_count
        self.variants = [
            VariantRuns(name, create_network(0).parameter_count)
            for name, create_network in network_factories.items()
        ]
        self._current_run: Run | None = None

    @property
    def finished_count(self) -> int:
        """The number of finished runs."""
        return sum(len(variant.losses) for variant in self.variants)

    @property
    def progress(self) -> float:
        """The completed fraction of all runs, from 0 to 1."""
        current_fraction = self._current_run.epochs / self.epochs if self._current_run else 0
        return (self.finished_count + current_fraction) / (self.seed_count * len(self.variants))

    def run_variants(self) -> Task[None]:
        """Run the remaining work seed by seed, so that partial results are comparable."""
        while self.finished_count < self.seed_count * len(self.variants):
            seed_index, variant_index = divmod(self.finished_count, len(self.variants))
            variant = self.variants[variant_index]
            if self._current_run is None:
                seed = self.settings.seed + seed_index
                network = self.data.convert_to_data_units(
                    self.network_factories[variant.name](seed)
                )
                settings = replace(self.settings, seed=seed)
                self._current_run = yield from Run.start(self.data, network, settings)
            run = self._current_run
            while run.epochs < self.epochs and not run.diverged:
                yield from run.train_epoch()
            curve = np.full(self.epochs + 1, np.inf)
            curve[: run.epochs + 1] = run.losses
            if run.diverged:
                curve[-1] = np.inf
            variant.losses.append(curve)
            variant.silent_counts.append(int(run.silent_counts[-1]))
            self._current_run = None
