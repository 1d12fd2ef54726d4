"""Running lessons: building each step's scene and card, and checking its task."""

import math
import operator
import re
from collections.abc import Callable

from msgspec import Struct

from bendlab.engine.errors import InputError, format_value
from bendlab.engine.formulas.expression import make_constant
from bendlab.engine.formulas.lowering import lower_syntax_tree
from bendlab.engine.formulas.parser import parse_formula
from bendlab.engine.tasks import Task, run_to_completion
from bendlab.lab.formatting.numbers import format_number
from bendlab.lab.lessons.draft import Draft
from bendlab.lab.lessons.markup import TextSpan, parse_markup
from bendlab.lab.model.lesson import Lesson, LessonProgress, LessonTask
from bendlab.lab.model.scene import Scene, create_default_scene
from bendlab.lab.views.registry import get_view

type MetricLookup = Callable[[str], float]
"""Returns the value of the named metric, or NaN if it has none."""

_COMPARISONS: dict[str, Callable[[float, float], bool]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
}
_COMPARISON_PATTERN = re.compile(f"({'|'.join(_COMPARISONS)})")
_IDENTIFIER_PATTERN = re.compile(r"[a-z_][a-z_0-9]*")


class LessonCard(Struct):
    """The current step, as the page shows it.

    Attributes:
        lesson_title: The lesson's title.
        step_index: The index of the step.
        step_count: The number of steps in the lesson.
        step_title: The step's title, which may be empty.
        body: The step's text.
        button_labels: The labels of the step's buttons.
        question: The question of the step's prediction.
        choices: The possible answers.
        choice: The answer that the student chose.
        answer: The correct answer; None until the student has chosen.
        explanation: The answer's explanation; None until the student has chosen.
        task: The instruction of the step's task.
        completion_text: The text for a completed task; None unless all of its checks hold.
        has_solution: Whether the task has a solution to show.
    """

    lesson_title: str
    step_index: int
    step_count: int
    step_title: str
    body: list[TextSpan]
    button_labels: list[str]
    question: list[TextSpan] | None = None
    choices: tuple[str, ...] = ()
    choice: str | None = None
    answer: str | None = None
    explanation: list[TextSpan] | None = None
    task: list[TextSpan] | None = None
    completion_text: list[TextSpan] | None = None
    has_solution: bool = False


class LessonReplay:
    """Applies a lesson's settings up to a step, from the last step reached if that is no later.

    Args:
        lesson: The lesson to replay.
    """

    def __init__(self, lesson: Lesson) -> None:
        self._steps = lesson.steps
        self._checkpoint: tuple[int, Draft] | None = None

    def seek_step(self, index: int) -> Task[Draft]:
        """Return the draft after the `set` of step `index`."""
        if self._checkpoint is None or self._checkpoint[0] > index:
            draft = yield from Draft(create_default_scene()).apply_settings(self._steps[0].set)
            self._checkpoint = (0, draft)
        start_index, draft = self._checkpoint
        for step_index in range(start_index, index):
            draft = yield from draft.apply_settings(self._steps[step_index].then)
            draft = yield from draft.apply_settings(self._steps[step_index + 1].set)
            self._checkpoint = (step_index + 1, draft)
        return draft


def build_step_scene(lesson: Lesson, index: int) -> Scene:
    """Build the scene that a step starts on, which does not depend on the student's edits.

    Args:
        lesson: The lesson.
        index: The index of the step.

    Returns:
        The default scene after every earlier `set` and `then`, and after the step's own `set`.

    Raises:
        InputError: If `index` is out of range, or a setting is invalid.
    """
    progress = LessonProgress(lesson, index)
    draft = run_to_completion(LessonReplay(lesson).seek_step(index))
    return draft.build_scene().replace(lesson=progress)


def evaluate_check(check: str, scene: Scene, get_metric_value: MetricLookup) -> bool:
    """Evaluate one check of a task.

    Args:
        check: A comparison between two formulas of metrics, such as "gradient < 0.1".
        scene: The scene whose view defines the metrics.
        get_metric_value: Supplies the values of the metrics.

    Returns:
        Whether the comparison holds. It never does if an operand is NaN.

    Raises:
        InputError: If `check` is not exactly one comparison, or a formula is invalid.
    """
    parts = _COMPARISON_PATTERN.split(check)
    if len(parts) != 3:
        raise InputError(
            f'Expected one comparison such as "gradient < 0.1", got {format_value(check)}.'
        )
    left_text, symbol, right_text = parts
    metrics = get_view(scene.view).metrics
    left_tree = parse_formula(left_text, metrics)
    right_tree = parse_formula(right_text, metrics)
    identifiers = _IDENTIFIER_PATTERN.findall(check.lower())
    scope = {name: make_constant(get_metric_value(name)) for name in identifiers if name in metrics}
    left = lower_syntax_tree(left_tree, scope).number
    right = lower_syntax_tree(right_tree, scope).number
    if math.isnan(left) or math.isnan(right):
        return False
    return _COMPARISONS[symbol](left, right)


def build_lesson_card(scene: Scene, get_metric_value: MetricLookup) -> LessonCard | None:
    """Build the card of the current step.

    Args:
        scene: The current scene.
        get_metric_value: Supplies the metrics that the step quotes and checks.

    Returns:
        The card, or None if no lesson is open.
    """
    progress = scene.lesson
    if progress is None:
        return None
    step = progress.lesson.steps[progress.step]
    card = LessonCard(
        lesson_title=progress.lesson.title,
        step_index=progress.step,
        step_count=len(progress.lesson.steps),
        step_title=step.title,
        body=_render_text(step.say, get_metric_value),
        button_labels=[button.label for button in step.buttons],
    )
    is_answered = progress.choice is not None
    if step.predict:
        card.question = _render_text(step.predict.ask, get_metric_value)
        card.choices = step.predict.choices
        if is_answered:
            card.choice = progress.choice
            card.answer = step.predict.answer
            card.explanation = _render_text(step.predict.because, get_metric_value)
    # The task refers to the scene after `then`, which only an answer applies.
    if step.task and (is_answered or not step.then):
        card.task = _render_text(step.task.ask, get_metric_value)
        card.has_solution = bool(step.task.solution)
        if _is_task_complete(step.task, scene, get_metric_value):
            card.completion_text = _render_text(step.task.done, get_metric_value)
    return card


def _is_task_complete(task: LessonTask, scene: Scene, get_metric_value: MetricLookup) -> bool:
    try:
        return all(evaluate_check(check, scene, get_metric_value) for check in task.check)
    except InputError:
        return False  # The check uses the metrics of another view.


def _render_text(text: str, get_metric_value: MetricLookup) -> list[TextSpan]:
    """Parse `text` into nonempty spans, with each metric name replaced by its value."""
    spans = []
    for span in parse_markup(text.strip()):
        if span.kind == "number":
            value = get_metric_value(span.text)
            spans.append(TextSpan("number", "…" if math.isnan(value) else format_number(value)))
        elif span.text:
            spans.append(span)
    return spans
