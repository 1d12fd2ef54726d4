"""Tasks that outlive the frame that started them, so that an unrelated edit restarts none."""

from collections.abc import Callable, Hashable

from bendlab.engine.deadline import Deadline
from bendlab.engine.numerics import ignore_float_errors_in_task
from bendlab.engine.tasks import Task
from bendlab.lab.state.session_state import SessionState


class Job[T]:
    """A resumable task that stores its result or its exception.

    Args:
        task: The task to run. It must not return None.

    Attributes:
        result: The task's return value, or None until it has finished.
    """

    def __init__(self, task: Task[T]) -> None:
        self._task = ignore_float_errors_in_task(task)
        self._error: Exception | None = None
        self.result: T | None = None

    def resume(self, deadline: Deadline | None = None) -> Task[T | None]:
        """Continue the task, yielding after each of its slices.

        Args:
            deadline: When to stop. With None, the task runs until it finishes.

        Returns:
            The result, or None if the task is unfinished.

        Raises:
            Exception: Whatever the task raised, in this call or in an earlier one.
        """
        while self.result is None and not (deadline and deadline.expired):
            if self._error is not None:
                raise self._error
            try:
                next(self._task)
            except StopIteration as stop:
                self.result = stop.value
            except Exception as error:
                self._error = error
                raise
            else:
                yield
        return self.result


def get_or_start_job[T](
    state: SessionState,
    key: Hashable,
    dependencies: tuple[object, ...],
    create_task: Callable[[], Task[T]],
) -> Job[T]:
    """Return the cached job for `key`, or a new one if `dependencies` have changed.

    Args:
        state: The state whose cache holds the job.
        key: Identifies the cache entry.
        dependencies: Everything that the result depends on, compared by equality.
        create_task: Creates the task of a new job.

    Returns:
        The job, which may be unfinished.
    """
    return state.cache.get_or_compute(key, dependencies, lambda: Job(create_task()))
