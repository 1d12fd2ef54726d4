"""The schema of lesson files, and the progress through a lesson."""

from typing import Annotated, Any

from msgspec import Meta

from bendlab.engine.errors import InputError
from bendlab.lab.model.schema import Serializable

Label = Annotated[str, Meta(max_length=200)]
Prose = Annotated[str, Meta(max_length=4_000)]
"""Plain text with $TeX$, **emphasis** and {measures}."""
FieldValues = Annotated[dict[str, Any], Meta(max_length=64)]
"""Fields of the scene and their new values, applied in order."""


class Prediction(Serializable, frozen=True, omit_defaults=True):
    """A multiple-choice question.

    Attributes:
        ask: The question.
        choices: The possible answers.
        answer: The correct one of `choices`.
        because: The explanation that is shown after answering.
        then: The field values that are applied after answering.
    """

    ask: Prose
    choices: Annotated[tuple[Label, ...], Meta(min_length=2, max_length=8)]
    answer: Label
    because: Prose = ""
    then: FieldValues = {}  # noqa: RUF012 (msgspec copies an empty default)

    def __post_init__(self) -> None:
        if self.answer not in self.choices:
            raise InputError(f"Expected the answer to be one of the choices, got {self.answer!r}")


class LessonTask(Serializable, frozen=True, omit_defaults=True):
    """An exercise.

    Attributes:
        ask: The instruction.
        check: Comparisons of metrics. The task is complete while all of them hold.
        done: The text that is shown on completion.
        solution: Field values that complete the task.
    """

    ask: Prose
    check: Annotated[tuple[Label, ...], Meta(min_length=1, max_length=16)]
    done: Prose = ""
    solution: FieldValues = {}  # noqa: RUF012


class LessonButton(Serializable, frozen=True):
    """A button with the text `label` that applies the field values in `set`."""

    label: Label
    set: FieldValues


class LessonStep(Serializable, frozen=True, omit_defaults=True):
    """One step of a lesson.

    Attributes:
        say: The text.
        title: The heading.
        set: The field values that are applied on entering the step.
        predict: A question to answer.
        task: An exercise to complete.
        buttons: Buttons that change the scene.
    """

    say: Prose
    title: Label = ""
    set: FieldValues = {}  # noqa: RUF012
    predict: Prediction | None = None
    task: LessonTask | None = None
    buttons: Annotated[tuple[LessonButton, ...], Meta(max_length=8)] = ()

    @property
    def then(self) -> FieldValues:
        """The settings that answering the prediction applies; empty without a prediction."""
        return self.predict.then if self.predict else {}


class Lesson(Serializable, frozen=True, omit_defaults=True):
    """A sequence of steps, with the title, summary and topic that the lesson list shows."""

    title: Label
    steps: Annotated[tuple[LessonStep, ...], Meta(min_length=1, max_length=100)]
    summary: Label = ""
    topic: Label = ""


class LessonProgress(Serializable, frozen=True):
    """An open lesson.

    Attributes:
        lesson: The whole lesson, so that a link to the scene includes it.
        step: The index of the current step.
        choice: The answer that was given to the step's prediction.
    """

    lesson: Lesson
    step: int = 0
    choice: str | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.step < len(self.lesson.steps):
            raise InputError(f"Expected a step below {len(self.lesson.steps)}, got {self.step}")
