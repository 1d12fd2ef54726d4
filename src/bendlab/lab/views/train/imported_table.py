"""A data file that a page has opened, kept so that it can be read again with other options."""

from dataclasses import dataclass, field

from msgspec import Struct
from msgspec.structs import replace

from bendlab.engine.data import Dataset
from bendlab.engine.data.columns import choose_columns
from bendlab.engine.data.options import AmbiguousDataError, DecimalMark, SummaryRows
from bendlab.engine.data.reader import extract_dataset, require_numeric_targets
from bendlab.engine.data.table import read_table
from bendlab.engine.errors import InputError
from bendlab.lab.model.prepared_dataset import get_data_source, get_prepared_dataset, reset_training
from bendlab.lab.model.scene import Scene
from bendlab.lab.model.training_settings import DataSource, TargetKind
from bendlab.lab.state.session_state import SessionState
from bendlab.lab.views.train.fields import choose_batch_size, replace_training_settings
from bendlab.lab.views.train.user_data import format_data_label, store_own_data

MAX_LISTED_COLUMNS = 500
MAX_HEADER_LENGTH = 60
MAX_READ_ATTEMPTS = 10
DEFAULT_TEST_FRACTION = 0.2
MIN_ROWS_FOR_TEST_SPLIT = 100

_OPTION_LABELS: dict[str, tuple[str, dict[str | bool, str]]] = {
    "classes": ("Targets", {True: "Classes"}),
    "decimal": ("Decimal mark", {".": "Point", ",": "Comma"}),
    "header": ("First row", {True: "Header", False: "Data"}),
    "summary_rows": ("Totals", {"skip": "Skip", "keep": "Keep"}),
}
"""The label and captions that the page's Data panel gives to each option of `read_data`."""


class ReadOptions(Struct, frozen=True, forbid_unknown_fields=True):
    """The options of `read_data`. None infers an option from the file.

    Attributes:
        columns: The 1-based numbers of the x, y and target columns.
        task: Whether numeric targets are classes or numbers.
        decimal: The decimal mark.
        header: Whether the first row holds the column names.
        summary_rows: Whether to skip or keep rows of totals.
        worksheet: The name of the worksheet, in a workbook.
    """

    columns: tuple[int, int, int] | None = None
    task: TargetKind = "auto"
    decimal: DecimalMark | None = None
    header: bool | None = None
    summary_rows: SummaryRows | None = None
    worksheet: str | None = None


class FileChoices(Struct, frozen=True):
    """The columns and worksheets that a file offers, and the options that it was read with.

    Attributes:
        name: The file's name.
        columns: Each column's 1-based number and its header.
        worksheets: The names of a workbook's worksheets.
        options: The options, with the inferred columns and worksheet filled in.
        is_open: Whether the file could be read with `options`.
        is_ambiguous: Whether reading failed because an option could not be inferred.
    """

    name: str
    columns: list[tuple[int, str]]
    worksheets: tuple[str, ...]
    options: ReadOptions
    is_open: bool = False
    is_ambiguous: bool = False


class UserDataSummary(Struct, frozen=True):
    """What the Data panel shows of the user's own data.

    Attributes:
        file: The choices for the file in use, or for the one that just failed to open.
        notes: Which rows of the data in use were skipped, and how its file was interpreted.
        label: The label of `Scene.data`; empty if there is none.
        stored_labels: The label of each entry of `Scene.stored_data`.
    """

    file: FileChoices | None
    notes: list[str]
    label: str
    stored_labels: list[str]


@dataclass
class ReadAttempt:
    """One attempt to read a file.

    Attributes:
        content: The file's bytes.
        choices: The options that were tried, and their outcome.
        data: `Scene.data` after the attempt. The choices are offered while the scene has this.
    """

    content: bytes
    choices: FileChoices
    data: Dataset | None


@dataclass
class ImportedFiles:
    """The view state of the Data panel.

    Attributes:
        attempts: The latest attempts to read a file, so that an undo also restores the choices.
    """

    attempts: list[ReadAttempt] = field(default_factory=list)


def _get_read_attempts(state: SessionState) -> list[ReadAttempt]:
    return state.view_states.get(ImportedFiles).attempts


def find_read_attempt(state: SessionState) -> ReadAttempt | None:
    """Find the latest attempt that gave the scene's data, or that failed to replace it."""
    attempts = reversed(_get_read_attempts(state))
    return next((attempt for attempt in attempts if attempt.data is state.scene.data), None)


def summarize_user_data(state: SessionState) -> UserDataSummary | None:
    """Describe the user's own data. Return None if there is none, and no file was tried."""
    scene = state.scene
    attempt = find_read_attempt(state)
    if scene.data is None and attempt is None and not scene.stored_data:
        return None
    is_in_use = get_data_source(scene).kind == "own"
    return UserDataSummary(
        file=attempt.choices if attempt and (is_in_use or not attempt.choices.is_open) else None,
        notes=scene.data.describe_import() if scene.data is not None and is_in_use else [],
        label="" if scene.data is None else format_data_label(scene.data),
        stored_labels=[format_data_label(stored.data) for stored in scene.stored_data],
    )


def open_data_file(state: SessionState, name: str, content: bytes, options: ReadOptions) -> Scene:
    """Return the Train scene of `state` with the data of a file.

    The scene's earlier data is stored, unless it is an unedited file that the page opened.

    Args:
        state: The page's state.
        name: The file's name, for messages.
        content: The file's bytes.
        options: How to read it.

    Returns:
        The scene at epoch 0, with its window fitted to the data.

    Raises:
        InputError: If the file cannot be read. The Data panel then offers its options, unless only
            the columns of the file in use were changed.
    """
    try:
        return _read_into_scene(state, name, content, options)
    except AmbiguousDataError as error:
        label, captions = _OPTION_LABELS[error.option]
        advice = (f"to “{captions[value]}” {effect}" for value, effect in error.choices.items())
        raise InputError(
            f"{name}: {error.reason} In Train’s Data panel, set “{label}” {', or '.join(advice)}."
        ) from None
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _read_into_scene(state: SessionState, name: str, content: bytes, options: ReadOptions) -> Scene:
    table = read_table(content, options.header, options.worksheet)
    columns = choose_columns(table, *options.columns or ())
    x_number, y_number, target_number = (column.position + 1 for column in columns)
    choices = FileChoices(
        name=name,
        columns=[
            (column.position + 1, column.name[:MAX_HEADER_LENGTH])
            for column in table.columns[:MAX_LISTED_COLUMNS]
        ],
        worksheets=table.worksheets,
        options=replace(
            options, columns=(x_number, y_number, target_number), worksheet=table.worksheet
        ),
    )
    previous = find_read_attempt(state)
    attempts = _get_read_attempts(state)
    is_unedited_file = any(_is_source_of(earlier, state.scene) for earlier in attempts)
    # Only one file's bytes are held besides the new one's: those of the data in use.
    attempts[:] = [
        earlier
        for earlier in attempts[1 - MAX_READ_ATTEMPTS :]
        if earlier.content is content or _is_source_of(earlier, state.scene)
    ]
    attempt = ReadAttempt(content, choices, state.scene.data)
    attempts.append(attempt)
    try:
        is_classes = options.task == "classes"
        data = extract_dataset(table, columns, is_classes, options.decimal, options.summary_rows)
        if options.task == "numbers":
            require_numeric_targets(data)
    except AmbiguousDataError:
        attempt.choices = replace(choices, is_ambiguous=True)
        raise
    except InputError:
        if previous is not None and _differs_only_in_columns(previous, attempt):
            attempts.pop()  # The selects must still show the columns in use.
        raise
    scene = state.scene
    if not is_unedited_file and data != scene.data:
        scene = store_own_data(scene)
    other_data = tuple(stored for stored in scene.stored_data if stored.data != data)
    scene = replace_dataset(scene.replace(stored_data=other_data), data, task=options.task)
    attempt.data = scene.data
    attempt.choices = replace(choices, is_open=True)
    attempts[:] = [entry for entry in attempts if entry.choices.is_open]
    return scene


def _is_source_of(attempt: ReadAttempt, scene: Scene) -> bool:
    return attempt.choices.is_open and attempt.data is scene.data


def _differs_only_in_columns(opened: ReadAttempt, attempt: ReadAttempt) -> bool:
    options = replace(attempt.choices.options, columns=opened.choices.options.columns)
    is_same_file = opened.choices.is_open and opened.content is attempt.content
    return is_same_file and options == opened.choices.options


def replace_dataset(
    scene: Scene,
    data: Dataset,
    test_fraction: float | None = None,
    task: TargetKind = "auto",
    batch_size: int | None = None,
) -> Scene:
    """Make `data` the scene's training data, and reset training.

    Args:
        scene: A Train scene. Its previous `data` is discarded.
        data: The new data.
        test_fraction: The fraction of rows to hold out. By default a small data set has none.
        task: Whether numeric targets are classes or numbers.
        batch_size: By default, the result of `choose_batch_size`.

    Returns:
        The scene at epoch 0, with its window fitted to `data`.
    """
    if batch_size is None:
        batch_size = choose_batch_size(scene, len(data))
    if test_fraction is None:
        test_fraction = DEFAULT_TEST_FRACTION if len(data) >= MIN_ROWS_FOR_TEST_SPLIT else 0.0
    scene = replace_training_settings(
        scene.replace(data=data),
        source=DataSource(test_share=test_fraction, task=task),
        batch_size=batch_size,
    )
    return reset_training(scene.replace(window=get_prepared_dataset(scene).window))
