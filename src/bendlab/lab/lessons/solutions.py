"""Checking a task's solution, and choosing the scene that it applies to."""

from bendlab.engine.errors import InputError, format_value
from bendlab.engine.tasks import Task, run_to_completion
from bendlab.lab.lessons.draft import Draft
from bendlab.lab.lessons.metrics import compute_metric
from bendlab.lab.lessons.runner import evaluate_check
from bendlab.lab.model.lesson import LessonTask
from bendlab.lab.rendering.single_layer import match_single_layer
from bendlab.lab.state.session_state import SessionState


def select_task_draft(task: LessonTask, before_then: Draft, after_then: Draft) -> Task[Draft]:
    """Return the draft that `task` starts from.

    Args:
        task: A step's task.
        before_then: The draft after the step's `set`.
        after_then: The draft after the step's `then`; `before_then` itself if that is empty.

    Returns:
        `after_then`, unless the task is valid only for `before_then`, as format 1 required.

    Raises:
        InputError: If the task is valid for neither. The message is that for `after_then`.
    """
    try:
        yield from _validate_checks(task, after_then)
    except InputError as error:
        if before_then is after_then:
            raise
        try:
            yield from _validate_checks(task, before_then)
        except InputError:
            raise error from None
        return before_then
    return after_then


def _validate_checks(task: LessonTask, draft: Draft) -> Task[None]:
    """Raise an `InputError` if a check is invalid for `draft`, or the solution does not meet it."""
    for check in task.check:
        evaluate_check(check, draft.scene, lambda name: 1.0)
    if not task.solution:
        return
    solved_scene, is_stack_pending = yield from draft.apply_settings(task.solution)
    # Only the one-layer lab has metrics that need no training or search. A stack never matches it.
    is_one_layer = not is_stack_pending and match_single_layer(solved_scene.network) is not None
    if not is_one_layer or solved_scene.view not in ("plane", "backprop"):
        return
    state = SessionState(solved_scene, is_interactive=False)

    def get_metric_value(name: str) -> float:
        return run_to_completion(compute_metric(state, name))

    for check in task.check:
        yield
        if not evaluate_check(check, solved_scene, get_metric_value):
            raise InputError(f"The solution does not meet the check {format_value(check)}.")
