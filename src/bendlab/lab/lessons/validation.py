"""Validation of every step of a lesson file when it opens, before a student reaches the step."""

import re

from bendlab.engine.errors import InputError, format_value
from bendlab.engine.tasks import Task, run_to_completion
from bendlab.lab.lessons.draft import Draft
from bendlab.lab.lessons.loader import read_lesson
from bendlab.lab.lessons.markup import parse_markup
from bendlab.lab.lessons.metrics import get_metric
from bendlab.lab.lessons.solutions import select_task_draft
from bendlab.lab.model.lesson import LessonProgress, LessonStep
from bendlab.lab.model.scene import Scene, create_default_scene

_TOML_ESCAPE_PATTERN = re.compile(r"[\x08\f\r]|\t[a-z]|\nabla")
"""The control characters that TOML's double quotes produce from \\beta, \\frac or \\times."""
_FORMAT_SPEC_PATTERN = re.compile(r"\{\w+:\.\d[a-z%]?\}")


def open_lesson(name: str, content: bytes) -> Scene:
    """Run `load_lesson` to completion."""
    return run_to_completion(load_lesson(name, content))


def load_lesson(name: str, content: bytes) -> Task[Scene]:
    """Validate every step of a lesson file in slices, and return the scene of the first.

    Args:
        name: The file's name, for error messages.
        content: The file's TOML.

    Returns:
        The scene of the first step, with the lesson open.

    Raises:
        InputError: If a step is invalid. The message names the file and the step.
    """
    lesson = read_lesson(name, content)
    draft = Draft(create_default_scene())
    first_draft = draft
    for step_number, step in enumerate(lesson.steps, 1):
        try:
            draft = yield from draft.apply_settings(step.set)
            if step_number == 1:
                first_draft = draft
            draft = yield from _validate_step(step, draft)
        except InputError as error:
            raise InputError(f"{name}, step {step_number}: {error}") from None
        yield
    return first_draft.build_scene().replace(lesson=LessonProgress(lesson))


def _validate_step(step: LessonStep, draft: Draft) -> Task[Draft]:
    """Validate a step from the draft after its `set`, and return the draft after its `then`."""
    for button in step.buttons:
        yield from draft.apply_settings(button.set)
    _validate_text(step.say, draft.scene)
    after_then = yield from draft.apply_settings(step.then)
    if step.predict:
        _validate_text(step.predict.ask, draft.scene)
        _validate_text(step.predict.because, after_then.scene)
    if step.task:
        task_draft = yield from select_task_draft(step.task, draft, after_then)
        for text in (step.task.ask, step.task.done):
            try:
                _validate_text(text, task_draft.scene)
            except InputError:
                # Format 1 allowed the metrics of the view before `then`.
                _validate_text(text, draft.scene)
    return after_then


def _validate_text(text: str, scene: Scene) -> None:
    # Splitting at dollar signs puts the TeX at the odd indices.
    for formula in text.split("$")[1:-1:2]:
        if _TOML_ESCAPE_PATTERN.search(formula):
            raise InputError(
                f"Double quotes turn a backslash into an escape in {format_value(formula)}. "
                "Put text with TeX in 'single quotes'."
            )
    for span in parse_markup(text.strip()):
        if span.kind == "number":
            get_metric(scene, span.text)
        elif span.kind != "math":
            match = _FORMAT_SPEC_PATTERN.search(span.text)
            if match is not None:
                raise InputError(
                    f"Expected a measure with no format, got {format_value(match[0])}."
                )
