"""Points of the plane, each with a number or a class as its target."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bendlab.engine import limits
from bendlab.engine.errors import InputError, format_value
from bendlab.engine.geometry.windows import DATA_WINDOW, fit_window
from bendlab.engine.types import Array, Mask, Window
from bendlab.engine.validation import as_float_array

Targets = np.ndarray[Any, Any]
"""An array of float64, or of class names as strings."""

MAX_MAGNITUDE = 1e100
MAX_CLASS_NAME_LENGTH = 100
_MAX_INTEGER_CLASSES = 10
_MAX_LISTED_ROWS = 12
_MAX_LISTED_CLASSES = 6
_TEST_SPLIT_STREAM = 4
"""Separates the random numbers of the test split from other uses of the same seed."""


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Dataset:
    """N points of the plane, each with a target. It is immutable, and `len` gives N.

    Create one from arrays, or from a file with `bl.read_data`.

    Args:
        points: (N, 2). Any array-like of numbers, such as nested lists or a tensor. It is copied.
        targets: (N,) or (N, 1). Numbers, or class names as strings. It is copied.
        names: The names of the x, y and target columns.
        classes: Class names to include even if no point has them.
        skipped_rows: The rows of the source file that had a missing value, counted from 1.
        notes: Sentences on how else the file was interpreted, such as which spellings were merged.

    Attributes:
        points: (N, 2), float64, read-only.
        targets: (N,), float64 or strings, read-only.
        names: The names of the x, y and target columns.
        classes: The class names that were passed. `encode_classes` lists all of them.
        skipped_rows: The rows of the source file that were left out for a missing value.
        notes: Sentences on how else the file was interpreted.

    Raises:
        InputError: If the shapes do not match, a number is not finite or not below 1e100 in
            magnitude, a name is invalid, or there are more than 1,000,000 points.
    """

    points: Array
    targets: Targets
    names: tuple[str, str, str] = ("x", "y", "target")
    classes: tuple[str, ...] = ()
    skipped_rows: tuple[int, ...] = ()
    notes: tuple[str, ...] = ()

    def __init__(
        self,
        points: ArrayLike,
        targets: ArrayLike,
        names: Sequence[str] = ("x", "y", "target"),
        classes: Sequence[str] = (),
        skipped_rows: Sequence[int] = (),
        notes: Sequence[str] = (),
    ) -> None:
        # Unlike a generated `__init__`, this one declares the types that callers may pass. The
        # class is frozen, so the fields cannot be assigned directly.
        self.__dict__.update(
            points=points,
            targets=targets,
            names=names,
            classes=classes,
            skipped_rows=skipped_rows,
            notes=notes,
        )
        self.__post_init__()

    def __post_init__(self) -> None:
        # msgspec decodes a stored dataset without `__init__`, and calls only this method.
        points, targets = _validate_examples(self.points, self.targets)
        names = _as_strings(self.names, "names")
        if len(names) != 3:
            raise InputError(f"Expected 3 names, for x, y and the target, got {len(names)}.")
        classes = _as_strings(self.classes, "classes")
        if classes and targets.dtype.kind != "U":
            raise InputError("Expected class names as the targets of data that lists its classes.")
        _require_short_names(classes)
        self.__dict__.update(
            points=points,
            targets=targets,
            names=names,
            classes=classes,
            skipped_rows=tuple(self.skipped_rows),
            notes=_as_strings(self.notes, "notes"),
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dataset) and all(
            np.array_equal(value, vars(other)[name]) for name, value in vars(self).items()
        )

    def __hash__(self) -> int:
        return hash((len(self), self.points[:4].tobytes()))

    def __len__(self) -> int:
        return len(self.points)

    def __repr__(self) -> str:
        x_name, y_name, target_name = self.names
        if self.targets.dtype.kind == "U":
            classes = np.unique(self.targets).tolist()
            if len(classes) > _MAX_LISTED_CLASSES:
                classes[_MAX_LISTED_CLASSES:] = ["…"]
            values = f"in {', '.join(classes)}"
        else:
            values = f"from {self.targets.min():.4g} to {self.targets.max():.4g}"
        summary = f"Dataset({len(self):,} rows: ({x_name}, {y_name}) → {target_name} {values})"
        return "\n".join([summary, *self.describe_import()])

    def describe_import(self) -> list[str]:
        """Return a sentence that lists the skipped rows, if any, followed by the `notes`."""
        row_count = len(self.skipped_rows)
        if not row_count:
            return list(self.notes)
        listed = ", ".join(map(str, self.skipped_rows[:_MAX_LISTED_ROWS]))
        if row_count > _MAX_LISTED_ROWS:
            listed += f" and {row_count - _MAX_LISTED_ROWS:,} more"
        if row_count == 1:
            return [f"Skipped row {listed}, which has a missing value.", *self.notes]
        return [f"Skipped {row_count:,} rows with a missing value: {listed}.", *self.notes]

    def looks_like_classes(self) -> bool:
        """Return whether the targets are strings, or a few integers that repeat."""
        return self.targets.dtype.kind == "U" or is_few_integers(self.targets, len(self))

    def encode_classes(self) -> tuple[Array, tuple[str, ...]]:
        """Treat each distinct target as a class.

        Returns:
            Each point's class index, (N,), as floats, and the sorted class names.

        Raises:
            InputError: If there are more than 100 classes.
        """
        values = np.unique(np.append(self.targets, self.classes) if self.classes else self.targets)
        if len(values) > limits.MAX_CLASSES:
            raise InputError(
                f"Expected at most {limits.MAX_CLASSES} classes, but {self.names[2]} has "
                f"{len(values):,} different values. Choose another column as the target."
            )
        names = [value if isinstance(value, str) else f"{value:.15g}" for value in values.tolist()]
        return np.searchsorted(values, self.targets).astype(np.float64), tuple(names)


def is_few_integers(values: ArrayLike, row_count: int) -> bool:
    """Return whether `values` are integers, few enough to repeat in `row_count` rows."""
    distinct = np.unique(values)
    max_count = min(_MAX_INTEGER_CLASSES, max(2, row_count // 2))
    return len(distinct) <= max_count and not (distinct % 1).any()


def as_targets(value: ArrayLike) -> Targets:
    """Convert an array-like to float64, or to a string array if it holds only strings.

    Args:
        value: Numbers or class names.

    Returns:
        An array of the same shape, which may share memory with `value`.

    Raises:
        InputError: If `value` holds anything else, or a class name is too long.
    """
    if isinstance(value, np.ndarray) and value.dtype.kind == "U":
        return value
    # pandas stores strings as objects ("O"), and NumPy also has variable-length strings ("T").
    may_hold_strings = getattr(getattr(value, "dtype", None), "kind", "") in ("O", "T")
    items: Any = value.tolist() if may_hold_strings and hasattr(value, "tolist") else value
    if isinstance(items, list | tuple) and items and all(isinstance(item, str) for item in items):
        _require_short_names(items)
        return np.array(items)
    return as_float_array(value, "targets")


def create_stable_rng(*seed: int) -> np.random.RandomState:
    """Create a generator for stored seeds. Unlike `Generator`, NumPy never changes its output."""
    return np.random.RandomState(np.random.PCG64(seed))


def select_test_rows(count: int, fraction: float, seed: int = 0) -> Mask:
    """Split rows at random into a training set and a test set.

    Args:
        count: The number of rows.
        fraction: The fraction to hold out. At least one row is left for training.
        seed: The seed of the split.

    Returns:
        (count,). True for the test rows.
    """
    # Ranking one random number per row means that adding a row moves at most one other.
    ranks = create_stable_rng(seed, _TEST_SPLIT_STREAM).random_sample(count).argsort().argsort()
    return ranks < min(round(count * fraction), count - 1)


def fit_data_window(points: Array) -> Window:
    """Return a window that contains `points`, (N, 2), with a margin."""
    return fit_window(points.T, DATA_WINDOW)


def _validate_examples(points: ArrayLike, targets: ArrayLike) -> tuple[Array, Targets]:
    """Return read-only copies of shapes (N, 2) and (N,)."""
    points = as_float_array(points, "points")
    targets = as_targets(targets)
    if not points.size and not targets.size:
        points = np.empty((0, 2))
        targets = np.empty(0, str)
    if targets.shape[1:] == (1,):
        targets = targets[:, 0]
    if targets.ndim != 1 or points.shape != (len(targets), 2):
        raise InputError(
            f"Expected points (N, 2) and targets (N,), got {points.shape} and {targets.shape}."
        )
    limits.require_at_most(len(points), limits.MAX_DATA_ROWS, "data rows")
    _require_bounded(points, "points")
    if targets.dtype.kind != "U":
        _require_bounded(targets, "targets")
    elif len(targets):
        _require_short_names([targets[np.strings.str_len(targets).argmax()]])
    points = points.copy()
    targets = targets.copy()
    points.flags.writeable = False
    targets.flags.writeable = False
    return points, targets


def _require_bounded(array: Array, name: str) -> None:
    is_valid = np.abs(array) < MAX_MAGNITUDE
    if not is_valid.all():
        index = np.argwhere(~is_valid)[0].tolist()
        raise InputError(
            f"Expected {name} to be finite numbers below {MAX_MAGNITUDE:g} in size, "
            f"got {array[tuple(index)]:g} at {index}."
        )


def _as_strings(value: object, name: str) -> tuple[str, ...]:
    if isinstance(value, Iterable) and not isinstance(value, str):
        items = tuple(value)
        if all(isinstance(item, str) for item in items):
            return tuple(map(str, items))
    raise InputError(f"Expected {name} to be a sequence of strings, got {format_value(value)}.")


def _require_short_names(names: Sequence[str]) -> None:
    # Every entry of a string array takes as much memory as the longest.
    max_length = max(map(len, names), default=0)
    limits.require_at_most(max_length, MAX_CLASS_NAME_LENGTH, "letters in a class name")
