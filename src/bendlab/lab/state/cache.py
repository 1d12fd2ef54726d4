"""A cache of values that can be computed again from their dependencies."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple


class _Entry(NamedTuple):
    dependencies: tuple[object, ...]
    value: Any


class Cache:
    """Holds the latest value for each key. Discarding an entry costs time, and loses nothing."""

    def __init__(self) -> None:
        self._entries: dict[Hashable, _Entry] = {}

    def get_or_compute[T](
        self, key: Hashable, dependencies: tuple[object, ...], compute: Callable[[], T]
    ) -> T:
        """Return the value for `key`, computing it only if `dependencies` have changed.

        Args:
            key: Identifies the entry.
            dependencies: Everything that the value depends on, compared by equality.
            compute: Computes the value.

        Returns:
            The cached or the new value.
        """
        entry = self._entries.get(key)
        value: T
        if entry is not None and entry.dependencies == dependencies:
            value = entry.value
        else:
            value = compute()
        # Store the newest of equal dependencies, because identical objects compare fastest.
        self._entries[key] = _Entry(dependencies, value)
        return value
