"""`bendlab train`: fit a network to a data file, and save it as a scene."""

import shlex
from itertools import count
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from cyclopts import Parameter
from msgspec.structs import replace
from rich.progress import TimeRemainingColumn

from bendlab.api.scene_io import save
from bendlab.cli.progress import INTERRUPTED_STATUS, create_progress_bar
from bendlab.engine import limits
from bendlab.engine.data import read_data
from bendlab.engine.data.options import AmbiguousDataError, DecimalMark, SummaryRows
from bendlab.engine.data.reader import require_numeric_targets
from bendlab.engine.errors import InputError
from bendlab.engine.network import Network
from bendlab.engine.rounding import round_significant
from bendlab.engine.tasks import run_to_completion
from bendlab.engine.text import replace_control_characters
from bendlab.engine.training import Run
from bendlab.engine.types import Array
from bendlab.engine.units import iter_responses
from bendlab.lab.formatting.numbers import format_percent
from bendlab.lab.model.prepared_dataset import PreparedDataset, get_prepared_dataset
from bendlab.lab.model.scene import Scene, create_default_scene
from bendlab.lab.model.schema import deserialize
from bendlab.lab.model.training_settings import Epoch, TargetKind, TrainingSettings
from bendlab.lab.storage.output_files import check_output_path
from bendlab.lab.views.train.fields import parse_widths, set_model
from bendlab.lab.views.train.imported_table import replace_dataset
from bendlab.lab.views.train.loss_history import compute_score
from bendlab.lab.views.train.run_storage import attach_run

DEFAULT_UPDATE_COUNT = 10_000
"""About how many updates are made, unless the epochs are given."""
MIN_DEFAULT_EPOCHS = 10
MAX_DEFAULT_EPOCHS = 1_000
VALIDATION_FRACTION = 0.2
MAX_LISTED_CLASSES = 10
CONSTANT_CHECK_ROWS = 2_000
MIN_ROWS_FOR_VALIDATION = 50
"""In a smaller file, 20% of the rows are too few to choose an epoch by."""


def train(
    data: Path,
    /,
    *,
    output: Annotated[Path, Parameter(name=["--output", "-o"])],
    x: str | None = None,
    y: str | None = None,
    target: str | None = None,
    task: TargetKind = "auto",
    decimal: DecimalMark | None = None,
    header: bool | None = None,
    summary_rows: SummaryRows | None = None,
    worksheet: str | None = None,
    hidden: str = "12,12,12",
    activation: str = "relu",
    epochs: int | None = None,
    optimizer: Literal["sgd", "momentum", "adam"] = "adam",
    learning_rate: float = 0.01,
    batch_size: int | None = None,
    l1: float = 0.0,
    l2: float = 0.0,
    test_share: float | None = None,
    seed: int = 0,
) -> None:
    """Train a network on a data file.

    Args:
        data: A CSV, TSV or .xlsx file. Rows with a missing value in a chosen column are skipped.
        output: The scene to write, as .json. It holds the data, and a network that takes the data's
            units.
        x: The column of x, by header or by number from 1. By default the first numeric one that is
            no identifier and no constant.
        y: The column of y. By default the next such column.
        target: The column to predict. By default a categorical one, or else the last.
        task: What the targets are. Text, and a few whole numbers, are classes unless you say
            otherwise.
        decimal: The decimal mark, for a file in which 1.250 could be read both ways.
        header: Whether a first row that holds numbers is the header.
        summary_rows: What to do with rows that look like sums or means of the others.
        worksheet: The worksheet to read from an .xlsx file. By default the first with numbers.
        hidden: The widths of the hidden layers, or "none".
        activation: A name such as tanh or swiglu, or a formula in z.
        epochs: Passes over the data; the last is saved. By default it makes about 10,000 updates,
            and saves the epoch with the lowest loss on the held-out rows, or on all rows if none
            are held out.
        optimizer: The update rule.
        learning_rate: The size of a step, on standardised data.
        batch_size: Rows for each update. By default 25, or more for a large file.
        l1: The penalty on the weights' sizes.
        l2: The penalty on the weights' squares.
        test_share: The share of rows held out from training. By default 0.2, or none below 50 rows
            (100 with --epochs).
        seed: Sets the first weights and the order of the batches.
    """
    check_output_path(output, [".json"], name="--output", input_paths=[data])
    try:
        table = read_data(
            data,
            x,
            y,
            target,
            classes=task == "classes",
            decimal=decimal,
            header=header,
            summary_rows=summary_rows,
            worksheet=worksheet,
        )
        if task == "numbers":
            require_numeric_targets(table)
    except AmbiguousDataError as error:
        raise InputError(f"{data.name}: {error.reason} {_format_advice(error)}") from None
    except InputError as error:
        raise InputError(f"{data.name}: {error}") from None
    is_gated = activation.strip().lower() == "swiglu"
    scene = _create_scene(
        {
            "optimizer": optimizer,
            "learning_rate": learning_rate,
            "l1": l1,
            "l2": l2,
            "source": {"test_share": test_share or 0.0},
            "model": {
                "widths": parse_widths(hidden),
                "activations": ["silu" if is_gated else activation],
                "gated": is_gated,
                "seed": seed,
            },
        }
    )
    if test_share is None and epochs is None and len(table) >= MIN_ROWS_FOR_VALIDATION:
        test_share = VALIDATION_FRACTION
    scene = replace_dataset(scene, table, test_share, task, batch_size)

    dataset = get_prepared_dataset(scene)
    training_data = dataset.get_training_data(scene.network)
    hyperparameters = scene.training.get_hyperparameters()
    run = run_to_completion(Run.start(training_data, scene.network, hyperparameters))
    selects_epoch = epochs is None
    if epochs is None:
        epochs = DEFAULT_UPDATE_COUNT * hyperparameters.batch_size // training_data.sample_count
        epochs = max(MIN_DEFAULT_EPOCHS, min(MAX_DEFAULT_EPOCHS, epochs))
    epochs = deserialize(epochs, Epoch, f"--epochs, from 0 to {limits.MAX_EPOCHS:,}")
    held_out_name = "validation" if selects_epoch else "test"
    print(
        _format_data_summary(dataset, held_out_name),
        *table.describe_import(),
        sep="\n",
        flush=True,
    )
    is_complete = _train_until(run, epochs)
    if run.diverged:
        raise InputError(f"{run.divergence} Nothing was saved.")
    if not is_complete:
        if not run.epochs:
            print("Interrupted in the first epoch. Nothing was saved.")
            raise SystemExit(INTERRUPTED_STATUS)
        print("Interrupted.")
        if output.exists():
            print(f"{output} is unchanged.")
            output = _find_unused_path(output)
    epoch = _find_best_epoch(run) if selects_epoch else run.epochs
    scene = attach_run(scene, run, epoch)
    if run.epochs:
        _require_improvement(run, dataset, scene.network, epoch)
    save(scene.replace(is_user_network=True), output)
    print(_format_result(run, dataset, scene.network, epoch, held_out_name))
    print(f"Saved. To open it in the lab: bendlab {shlex.quote(str(output))}")
    if not is_complete:
        raise SystemExit(INTERRUPTED_STATUS)


def _create_scene(options: dict[str, object]) -> Scene:
    """Validate `options` as `TrainingSettings`, and return a Train scene with its model."""
    settings: TrainingSettings = deserialize(options, TrainingSettings, "An option")
    scene = create_default_scene().replace(view="train", output_window=None)
    scene = set_model(scene, settings.model)
    # `set_model` normalizes the model, so its version is the one to keep.
    return scene.replace(training=replace(settings, model=scene.training.model))


def _format_advice(error: AmbiguousDataError) -> str:
    """Format the choices of `error` as command-line options."""
    flag = error.option.replace("_", "-")
    advice = []
    for value, effect in error.choices.items():
        if error.option == "classes":
            argument = "--task classes"
        elif isinstance(value, bool):
            argument = f"--{flag}" if value else f"--no-{flag}"
        else:
            argument = f"--{flag} {value}" if value.isalpha() else f'--{flag} "{value}"'
        advice.append(f"{argument} {effect}")
    return f"Pass {', or '.join(advice)}."


def _find_unused_path(output: Path) -> Path:
    """Return an unused path beside `output`, so an interrupted run replaces no file."""
    paths = (output.with_stem(f"{output.stem}-interrupted-{number}") for number in count(1))
    return next(path for path in paths if not path.exists())


def _find_best_epoch(run: Run) -> int:
    """Return the epoch with the lowest held-out loss, or training loss if no row is held out."""
    losses = run.losses if run.test_losses is None else run.test_losses
    return int(np.where(np.isnan(losses), np.inf, losses).argmin())


def _require_improvement(run: Run, dataset: PreparedDataset, network: Network, epoch: int) -> None:
    """Raise an `InputError` if `network`, the run's at `epoch`, has learned nothing."""
    losses = run.losses
    if epoch == 0 and losses[-1] < losses[0] and not _is_constant(run.network, dataset):
        reason = "No epoch had a lower validation loss than the untrained network."
        advice = "These columns may not predict the target: choose others, or set --epochs."
    elif losses[epoch] >= losses[0]:
        last = epoch or run.epochs
        first_loss = round_significant(losses[0], 4)
        last_loss = round_significant(losses[last], 4)
        reason = f"Training failed: the loss went from {first_loss:.4g} to {last_loss:.4g}."
        advice = _diagnose_failure(run, dataset, network if epoch else run.network)
    elif _is_constant(network, dataset):
        reason = "Training failed: the network gives the same output for every row."
        advice = _diagnose_failure(run, dataset, network)
    else:
        return
    raise InputError(f"{reason} {advice} Nothing was saved.")


def _diagnose_failure(run: Run, dataset: PreparedDataset, network: Network) -> str:
    """Return the likely cause of the failure of `network`, and the options that address it."""
    settings = run.settings
    if not settings.learning_rate:
        return "Use a --learning-rate above 0."
    points = _sample_points(dataset)
    if not np.ptp(dataset.points, axis=0).any():
        return "Every row has the same inputs: choose other columns with --x and --y."
    layer_number = _find_silent_layer(run.at(0), points)
    if layer_number is not None:
        return (
            f"Every unit of hidden layer {layer_number} was silent before training. "
            "Try wider --hidden layers, another --seed, or --activation leaky_relu."
        )
    options = f"a lower --learning-rate than {settings.learning_rate:g}"
    if settings.l1 or settings.l2:
        options = f"lower --l1 and --l2, or {options}"
    layer_number = _find_silent_layer(network, points)
    if layer_number is not None:
        return (
            f"Every unit of hidden layer {layer_number} fell silent. "
            f"Try wider --hidden layers, --activation leaky_relu, or {options}."
        )
    return f"Try {options}."


def _find_silent_layer(network: Network, points: Array) -> int | None:
    """Return the 1-based number of the first layer whose units are all off at `points` (N, 2)."""
    responses = enumerate(iter_responses(network, points.T), 1)
    return next((number for number, response in responses if response.is_off().all()), None)


def _sample_points(dataset: PreparedDataset) -> Array:
    """Return at most `CONSTANT_CHECK_ROWS` evenly spaced points of `dataset`."""
    return dataset.points[:: 1 + len(dataset.points) // CONSTANT_CHECK_ROWS]


def _is_constant(network: Network, dataset: PreparedDataset) -> bool:
    """Return whether the targets vary but the output on a sample of the rows does not."""
    outputs = network(_sample_points(dataset))
    return bool(np.ptp(dataset.targets) > 0 and not np.ptp(outputs, axis=0).any())


def _train_until(run: Run, epochs: int) -> bool:
    """Train up to `epochs`. Return False on Ctrl-C, which keeps the completed epochs."""
    with create_progress_bar(TimeRemainingColumn()) as bar:
        task = bar.add_task("Training", total=epochs)
        try:
            while run.epochs < epochs and not run.diverged:
                for _ in run.train_epoch():
                    bar.update(task, completed=run.epochs + run.progress)
                loss = round_significant(run.losses[-1], 3)
                bar.update(task, description=f"Loss {loss:<9.3g}")
        except KeyboardInterrupt:
            return False
    return True


def _format_data_summary(dataset: PreparedDataset, held_out_name: str) -> str:
    x, y, target = dataset.names
    class_count = len(dataset.classes)
    kind = "numbers"
    if class_count:
        names = list(dataset.classes[:MAX_LISTED_CLASSES])
        if class_count > MAX_LISTED_CLASSES:
            names.append("…")
        kind = f"{class_count} {'classes' if class_count > 1 else 'class'}: {', '.join(names)}"
    held_out_count = dataset.test.sum()
    split = "none held out"
    if held_out_count:
        split = f"{held_out_count:,} held out as a {held_out_name} set"
    summary = f"{len(dataset.points):,} rows, {split}. From {x} and {y} to {target} ({kind})."
    return replace_control_characters(summary)


def _format_result(
    run: Run, dataset: PreparedDataset, network: Network, epoch: int, held_out_name: str
) -> str:
    score = run_to_completion(compute_score(run, dataset, network, epoch))
    assert score.loss is not None  # A run without a finite loss has been reported as failed.
    notes = [f"training loss {round_significant(score.loss, 4):.4g}"]
    if score.accuracy is not None:
        notes.append(f"training accuracy {format_percent(score.accuracy)}")
    if score.test_loss is not None:
        notes.append(f"{held_out_name} loss {round_significant(score.test_loss, 4):.4g}")
    if score.test_accuracy is not None:
        notes.append(f"{held_out_name} accuracy {format_percent(score.test_accuracy)}")
    if score.silent_count:
        notes.append(f"silent units {score.silent_count}")
    return f"Epoch {epoch:,} of {run.epochs:,}: {', '.join(notes)}."
