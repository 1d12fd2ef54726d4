"""The actions of a lesson card."""

from contextlib import suppress
from typing import override

from bendlab.engine.errors import InputError, format_value
from bendlab.engine.tasks import Task
from bendlab.lab.lessons.draft import Draft
from bendlab.lab.lessons.loader import load_builtin_lessons
from bendlab.lab.lessons.runner import LessonReplay, build_step_scene
from bendlab.lab.lessons.solutions import select_task_draft
from bendlab.lab.model.lesson import LessonProgress, LessonStep
from bendlab.lab.state.session_state import SessionState
from bendlab.lab.views.base import Action, ActionResult


def _get_progress(state: SessionState) -> LessonProgress:
    if state.scene.lesson is None:
        raise InputError("No lesson is open.")
    return state.scene.lesson


def _get_current_step(state: SessionState) -> LessonStep:
    progress = _get_progress(state)
    return progress.lesson.steps[progress.step]


def _replay_step(state: SessionState, progress: LessonProgress) -> Task[Draft]:
    """Return the draft after the `set` of the step in `progress`.

    Controls that a teacher's link hides stay hidden, unless the lesson sets `hidden` itself.
    """
    lesson = progress.lesson
    replay = state.cache.get_or_compute("lesson replay", (lesson,), lambda: LessonReplay(lesson))
    draft = yield from replay.seek_step(progress.step)
    if not any("hidden" in step.set for step in lesson.steps):
        draft = yield from draft.apply_settings({"hidden": state.scene.hidden})
    return draft._replace(scene=draft.scene.replace(lesson=progress))


class StartLesson(Action, frozen=True):
    """Open the first step of the built-in lesson whose file stem is `key`."""

    key: str

    @override
    def apply(self, state: SessionState) -> ActionResult:
        lesson = load_builtin_lessons().get(self.key)
        if lesson is None:
            raise InputError(f"There is no lesson {format_value(self.key)}.")
        return ActionResult(build_step_scene(lesson, 0), opens_scene=True)


class ChangeStep(Action, frozen=True):
    """Add `offset` to the index of the current step, clamped to the lesson's range."""

    offset: int

    @override
    def apply_in_slices(self, state: SessionState) -> Task[ActionResult]:
        progress = _get_progress(state)
        last_index = len(progress.lesson.steps) - 1
        index = min(last_index, max(0, progress.step + self.offset))
        draft = yield from _replay_step(state, LessonProgress(progress.lesson, index))
        return ActionResult(draft.build_scene())


class AnswerPrediction(Action, frozen=True):
    """Answer the step's prediction with `choice`, and apply its `then` settings."""

    choice: str

    @override
    def apply_in_slices(self, state: SessionState) -> Task[ActionResult]:
        progress = _get_progress(state)
        step = _get_current_step(state)
        if step.predict is None or self.choice not in step.predict.choices:
            raise InputError(f"This step has no choice {format_value(self.choice)}.")
        # The explanation describes the step's own scene, so the student's edits are discarded.
        answered_progress = LessonProgress(progress.lesson, progress.step, self.choice)
        draft = yield from _replay_step(state, answered_progress)
        draft = yield from draft.apply_settings(step.then)
        return ActionResult(draft.build_scene())


class PressButton(Action, frozen=True):
    """Apply the settings of the step's button at `index` to the current scene."""

    index: int

    @override
    def apply_in_slices(self, state: SessionState) -> Task[ActionResult]:
        buttons = _get_current_step(state).buttons
        if not 0 <= self.index < len(buttons):
            raise InputError(f"This step has no button with index {self.index}.")
        draft = yield from Draft(state.scene).apply_settings(buttons[self.index].set)
        return ActionResult(draft.build_scene())


class ShowSolution(Action, frozen=True):
    """Apply the task's solution to the step's own scene."""

    @override
    def apply_in_slices(self, state: SessionState) -> Task[ActionResult]:
        step = _get_current_step(state)
        before_then = yield from _replay_step(state, _get_progress(state))
        draft = yield from before_then.apply_settings(step.then)
        if step.task and step.then:
            # A lesson inside a link or scene file is not validated, so its checks may fail.
            with suppress(InputError):
                draft = yield from select_task_draft(step.task, before_then, draft)
        draft = yield from draft.apply_settings(step.task.solution if step.task else {})
        return ActionResult(draft.build_scene())


class LeaveLesson(Action, frozen=True):
    """Close the lesson, and keep the rest of the scene."""

    @override
    def apply(self, state: SessionState) -> ActionResult:
        return ActionResult(state.scene.replace(lesson=None))


ACTIONS: tuple[type[Action], ...] = (
    StartLesson,
    ChangeStep,
    AnswerPrediction,
    PressButton,
    ShowSolution,
    LeaveLesson,
)
