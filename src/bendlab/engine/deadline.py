"""Time budgets for work that runs in slices. No other module reads `time.perf_counter`."""

import math
import time


class Deadline:
    """A time limit that starts when it is created.

    `Deadline(0)` has already expired. `Deadline()` never expires, and serves as a stopwatch.

    Args:
        seconds: The time from now until the deadline expires.
    """

    __slots__ = ("_end_time", "_start_time")

    def __init__(self, seconds: float = math.inf) -> None:
        self._start_time = time.perf_counter()
        self._end_time = self._start_time + seconds

    @property
    def expired(self) -> bool:
        """Whether the time limit has been reached."""
        return time.perf_counter() >= self._end_time

    @property
    def elapsed(self) -> float:
        """The seconds since this deadline was created."""
        return time.perf_counter() - self._start_time

    @property
    def remaining(self) -> float:
        """The seconds until this deadline expires, or 0 if it has."""
        return max(0.0, self._end_time - time.perf_counter())
