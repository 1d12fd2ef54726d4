"""Resumable computations. They are generators, because Pyodide has no threads."""

from collections.abc import Generator

type Task[T] = Generator[None, None, T]
"""A generator that yields every few milliseconds and returns its result. Use `yield from`."""


def run_to_completion[T](task: Task[T]) -> T:
    """Run `task` without pausing, and return its result."""
    while True:
        try:
            next(task)
        except StopIteration as stop:
            result: T = stop.value
            return result
