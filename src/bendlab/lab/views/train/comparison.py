"""The Race panel: a comparison of model variants on the same data and seeds."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple, replace

from bendlab.engine import limits
from bendlab.engine.network import Network
from bendlab.engine.tasks import Task
from bendlab.engine.training.comparison import Comparison, VariantRuns
from bendlab.lab.model.prepared_dataset import get_prepared_dataset
from bendlab.lab.model.training_settings import ComparisonKind, MlpConfig
from bendlab.lab.state.jobs import get_or_start_job
from bendlab.lab.state.session_state import SessionState
from bendlab.lab.views.train.cost_limits import (
    MAX_UNATTENDED_WEIGHTS,
    estimate_training_seconds,
    require_training_budget,
)
from bendlab.lab.views.train.loss_history import LossCurve, downsample_losses, finite_or_none

STARTUP_EPOCHS = 6
"""The cost of building a network and starting its run, in epochs."""


def _make_activation_overrides(activation: str, gated: bool = False) -> dict[str, Any]:
    return {"activations": (activation,), "gated": gated}


VARIANT_OVERRIDES: dict[ComparisonKind, dict[str, dict[str, Any]]] = {
    "activations": {
        "ReLU": _make_activation_overrides("relu"),
        "Leaky ReLU": _make_activation_overrides("leaky_relu"),
        "GELU": _make_activation_overrides("gelu"),
        "SwiGLU": _make_activation_overrides("silu", gated=True),
    },
    "classics": {
        "ReLU": _make_activation_overrides("relu"),
        "Tanh": _make_activation_overrides("tanh"),
        "Sigmoid": _make_activation_overrides("sigmoid"),
    },
    "widths": {f"Width {width}": {"widths": (width,)} for width in (4, 8, 16, 32, 64)},
}
"""For each kind of comparison, each variant's name and its changes to the scene's `MlpConfig`."""
MAX_VARIANTS = max(map(len, VARIANT_OVERRIDES.values()))


class VariantSummary(Struct, frozen=True, eq=False):
    """One variant's results, over the seeds that have finished.

    Attributes:
        name: The variant's display name.
        parameter_count: The size of its network.
        curve: The median training loss at each epoch; None until a seed has finished.
        final_losses: Each seed's last training loss; None where it diverged.
        median_loss: The median of `final_losses`; None if that run diverged, or there is none.
        worst_loss: The maximum of `final_losses`; None if any run diverged, or there is none.
        silent_counts: Each seed's number of silent units at its last epoch.
    """

    name: str
    parameter_count: int
    curve: LossCurve | None = None
    final_losses: list[float | None] = []
    median_loss: float | None = None
    worst_loss: float | None = None
    silent_counts: list[int] = []


class ComparisonResults(Struct, frozen=True, eq=False):
    """The results of a comparison so far.

    Attributes:
        variants: One summary for each variant.
        progress: The completed fraction of the comparison.
    """

    variants: list[VariantSummary]
    progress: float


def get_comparison(state: SessionState) -> Comparison:
    """Return the cached comparison for the scene's data and settings, without training it."""
    settings = state.scene.training
    hyperparameters = settings.get_hyperparameters()
    dataset = get_prepared_dataset(state.scene)

    def build_network(overrides: dict[str, Any], seed: int) -> Network:
        model: MlpConfig = replace(settings.model, seed=seed, **overrides)
        return model.build_network(dataset.outputs)

    def create_comparison() -> Comparison:
        builders: dict[str, Callable[[int], Network]] = {
            name: partial(build_network, overrides)
            for name, overrides in VARIANT_OVERRIDES[settings.contest].items()
        }
        training_data = dataset.get_training_data(build_network({}, seed=0))
        return Comparison(
            training_data, builders, hyperparameters, settings.race_epochs, settings.race_seeds
        )

    dependencies = (
        dataset,
        astuple(settings.model),
        hyperparameters,
        settings.contest,
        settings.race_epochs,
        settings.race_seeds,
    )
    return state.cache.get_or_compute("comparison", dependencies, create_comparison)


def run_comparison(state: SessionState) -> Task[bool | None]:
    """Return a task for the comparison's remaining work.

    Raises:
        InputError: If a network has too many weights, or if the comparison exceeds the time budget
            and `state` is not live. A live page shows the progress and can stop it.
    """
    comparison = get_comparison(state)
    weight_count = max(variant.parameter_count for variant in comparison.variants)
    limits.require_at_most(weight_count, MAX_UNATTENDED_WEIGHTS, "weights in a race's network")
    if not state.is_interactive:
        dataset = get_prepared_dataset(state.scene)
        batch_size = comparison.settings.batch_size
        epoch_count = (comparison.epochs + STARTUP_EPOCHS) * comparison.seed_count
        seconds = sum(
            estimate_training_seconds(dataset, build_network(0), batch_size, epoch_count)
            for build_network in comparison.network_factories.values()
        )
        advice = "Lower training.race_epochs or training.race_seeds, or watch it in the lab."
        require_training_budget(seconds, "This race", advice)

    def run_variants() -> Task[bool]:
        yield from comparison.run_variants()
        return True

    # The view and a lesson's metrics resume the same job.
    return get_or_start_job(state, "comparison job", (comparison,), run_variants).resume()


def get_comparison_results(state: SessionState) -> ComparisonResults:
    """Summarize the runs of the scene's comparison that have finished."""
    comparison = get_comparison(state)
    summaries = state.cache.get_or_compute(
        "variant summaries",
        (comparison, comparison.finished_count),
        lambda: [_summarize_variant(variant) for variant in comparison.variants],
    )
    return ComparisonResults(summaries, comparison.progress)


def _summarize_variant(variant: VariantRuns) -> VariantSummary:
    if not variant.losses:
        return VariantSummary(variant.name, variant.parameter_count)
    # (seeds, epochs + 1), with each epoch's losses in ascending order.
    sorted_losses = np.sort(variant.losses, axis=0)
    # The upper median, because a mean with a diverged run is not finite.
    median_losses = sorted_losses[len(sorted_losses) // 2]
    return VariantSummary(
        name=variant.name,
        parameter_count=variant.parameter_count,
        curve=downsample_losses(median_losses),
        final_losses=[finite_or_none(losses[-1]) for losses in variant.losses],
        median_loss=finite_or_none(median_losses[-1]),
        worst_loss=finite_or_none(sorted_losses[-1, -1]),
        silent_counts=list(variant.silent_counts),
    )
