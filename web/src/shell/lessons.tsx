/** The list of lessons, and the card of the step in progress. */

import { useEffect, useRef } from "preact/hooks";
import { IconButton } from "../controls/icon.tsx";
import { Dialog } from "../controls/overlays.tsx";
import { Tex } from "../controls/tex.tsx";
import type { Action, LessonCard, LibraryEntry, TextSpan } from "../generated/wire.ts";
import { useLab } from "../session/lab.ts";

import { scrollCardTo, scrollToStep } from "./lesson_scrolling.ts";

const PICKER_BUTTON_ID = "lesson-picker";

/** The dialog that lists the lessons and the published scenes. */
export function LessonPicker({ hasBrowserHistory }: { hasBrowserHistory: boolean }) {
  const lab = useLab();
  const { lessons, library } = lab.catalog.value!;
  const renderTopic = (
    topic: string,
    entries: LibraryEntry[],
    createAction: (key: string) => Action,
  ) => (
    <section key={topic}>
      <h3>{topic}</h3>
      <div class="lesson-list">
        {entries.map(({ key, title, summary }) => (
          <button
            key={key}
            type="submit"
            onClick={() => lab.dispatch(createAction(key))}
          >
            <strong>{title}</strong>
            <span>{summary}</span>
          </button>
        ))}
      </div>
    </section>
  );
  return (
    <Dialog
      buttonLabel="Lessons"
      buttonId={PICKER_BUTTON_ID}
      buttonClass="primary"
      title="Choose a lesson"
    >
      <p class="hint">
        A lesson sets its own scene. {hasBrowserHistory ? "Your browser’s Back button" : "Undo"}
        {" "}
        returns to yours.
      </p>
      <form method="dialog">
        {library.length > 0 &&
          renderTopic(
            "For this class",
            library,
            (key) => ({ type: "OpenFromLibrary", index: Number(key) }),
          )}
        {[...Map.groupBy(lessons, ({ topic }) => topic)].map(([topic, entries]) =>
          renderTopic(topic, entries, (key) => ({ type: "StartLesson", key }))
        )}
      </form>
    </Dialog>
  );
}

function RichText({ spans }: { spans: TextSpan[] }) {
  return (
    <p class="prose">
      {spans.map(({ kind, text }, index) => {
        if (kind === "math") return <Tex key={index} tex={text} />;
        const unwrapped = text.replace(/(?<!\n)\n(?!\n)/g, " ");
        return kind === "text" ? unwrapped : <strong key={index} class={kind}>{unwrapped}</strong>;
      })}
    </p>
  );
}

/** The current step of the lesson, if one is open. */
export function LessonPanel({ host, isWholePage }: { host: HTMLElement; isWholePage: boolean }) {
  const lab = useLab();
  const card = lab.status.value?.lesson;
  const heading = useRef<HTMLHeadingElement>(null);
  const root = host.shadowRoot!;
  // This is read before the DOM is updated, which may remove the button that was pressed.
  const hasFocus = root.activeElement !== null;
  const hasStarted = useRef(false);
  // The focus moves to each step's title, unless it is outside the lab.
  useEffect(() => {
    hasStarted.current ||= !!card;
    const target = heading.current ?? root.getElementById(PICKER_BUTTON_ID) ??
      root.querySelector<HTMLElement>("[data-app]");
    if (hasFocus && hasStarted.current) target?.focus({ preventScroll: true });
  }, [card?.lesson_title, card?.step_index]);
  useEffect(() => {
    if (card && hasFocus && isWholePage) return scrollToStep(lab, root, card);
  }, [card?.lesson_title, card?.step_index, card?.choice]);
  if (!card) return null;
  const isLastStep = card.step_index === card.step_count - 1;
  return (
    <section
      class="lesson"
      data-lesson-card
      aria-label="Lesson"
      key={`${card.lesson_title} ${card.step_index}`}
    >
      <div class="row space-between">
        <span class="overline">
          {card.lesson_title} · {card.step_index + 1} of {card.step_count}
        </span>
        <IconButton
          icon="close"
          label="Leave the lesson"
          onClick={() => lab.dispatch({ type: "LeaveLesson" })}
        />
      </div>
      <h2 ref={heading} tabIndex={-1}>{card.step_title || card.lesson_title}</h2>
      <RichText spans={card.body} />
      {card.button_labels.length > 0 && (
        <div class="row wrap">
          {card.button_labels.map((label, index) => (
            <button
              key={index}
              type="button"
              class="chip"
              onClick={() => lab.dispatch({ type: "PressButton", index })}
            >
              {label}
            </button>
          ))}
        </div>
      )}
      <Question card={card} />
      <Task card={card} />
      <div class="row space-between lesson-navigation" data-lesson-footer>
        <button
          type="button"
          disabled={card.step_index === 0}
          onClick={() => lab.dispatch({ type: "ChangeStep", offset: -1 })}
        >
          Back
        </button>
        <button
          type="button"
          class="primary"
          onClick={() =>
            lab.dispatch(isLastStep ? { type: "LeaveLesson" } : { type: "ChangeStep", offset: 1 })}
        >
          {isLastStep ? "Finish" : "Next"}
        </button>
      </div>
    </section>
  );
}

function Question({ card }: { card: LessonCard }) {
  const lab = useLab();
  if (!card.question) return null;
  return (
    <div class="prompt">
      <span class="overline">Predict</span>
      <RichText spans={card.question} />
      <div class="row wrap">
        {card.choices.map((choice) => (
          <button
            key={choice}
            type="button"
            class="chip"
            aria-pressed={choice === card.choice}
            onClick={() => lab.dispatch({ type: "AnswerPrediction", choice })}
          >
            {choice}
          </button>
        ))}
      </div>
      <div aria-live="polite">
        {card.explanation && (
          <div ref={scrollCardTo}>
            <strong class={card.choice === card.answer ? "success" : "error"}>
              {card.choice === card.answer ? "✓ Right." : `✗ The answer: ${card.answer}.`}
            </strong>
            <RichText spans={card.explanation} />
          </div>
        )}
      </div>
    </div>
  );
}

function Task({ card }: { card: LessonCard }) {
  const lab = useLab();
  if (!card.task) return null;
  return (
    <div class="prompt">
      <div class="row space-between">
        <span class="overline">Try it</span>
        {card.has_solution && (
          <button
            type="button"
            class="text-button"
            onClick={() => lab.dispatch({ type: "ShowSolution" })}
          >
            Show me
          </button>
        )}
      </div>
      <RichText spans={card.task} />
      <div aria-live="polite">
        {card.completion_text && <strong class="success">✓ Done.</strong>}
      </div>
      {card.completion_text && (
        <div ref={scrollCardTo}>
          <RichText spans={card.completion_text} />
        </div>
      )}
    </div>
  );
}
