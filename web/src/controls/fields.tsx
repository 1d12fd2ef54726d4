/** Inputs whose text Python parses: numbers such as 1/3, and formulas. */

import { useSignal } from "@preact/signals";
import { useEffect, useId, useRef } from "preact/hooks";
import type { Action, ErrorMessage } from "../generated/wire.ts";
import { type FieldPath, useLab } from "../session/lab.ts";
import { createKeyFamily } from "../session/view_state.ts";
import { Slider } from "./choices.tsx";
import { formatInput } from "./numbers.ts";

/** How many characters an error quotes on each side of its position. */
const EXCERPT_RADIUS = 16;

interface FieldProps {
  label: string;
  field: FieldPath;
  /** Follows each typed edit, in the same undo step. */
  followUp?: Action;
  placeholder?: string;
}

interface Rejection {
  error: ErrorMessage;
  text: string;
  /** The field's value when `text` was rejected. */
  value: string;
}

/** Text that Python has not accepted yet. */
interface Draft {
  text: string;
  isSent?: boolean;
  rejection?: Rejection;
}

/** A formula's draft is view state, so it outlives an input that a popover or a view unmounts. */
const getDraftKey = createKeyFamily<Draft | null>(null);

interface TextFieldProps extends FieldProps {
  value: string;
  /** `value` is remembered but not in use, so Enter or a button commits it unchanged. */
  isInactive?: boolean;
  /** Makes this a numeric field. Receives 1 for the up arrow key and -1 for the down one. */
  onStep?(direction: number): void;
}

/** A text input. Enter or blur commits, Escape reverts, and rejected text stays with its error. */
export function TextField(props: TextFieldProps) {
  const { label, field, value, followUp, placeholder, isInactive, onStep } = props;
  const lab = useLab();
  const inputRef = useRef<HTMLInputElement>(null);
  const errorId = useId();
  const localDraft = useSignal<Draft | null>(null);
  const draft = onStep ? localDraft : lab.viewState.get(getDraftKey(field));
  const hasDraft = draft.value !== null;
  const rejection = draft.value?.rejection;

  useEffect(() => {
    const rejectedAt = draft.peek()?.rejection?.value;
    if (rejectedAt !== undefined && rejectedAt !== value) draft.value = null;
  }, [value]);

  async function commitText(text: string | undefined) {
    const previous = draft.peek();
    if (text === undefined || (previous?.isSent && previous.text === text)) return;
    const sent = { ...previous, text, isSent: true };
    draft.value = sent;
    const error = await lab.submitText(field, text, followUp);
    if (draft.peek() !== sent) return;
    draft.value = error && { ...sent, rejection: { error, text, value } };
    if (error && !inputRef.current) lab.error.value = `${label}: ${error.message}`;
  }

  function handleKeyDown(event: KeyboardEvent) {
    const text = inputRef.current!.value;
    if (event.key === "Enter") {
      if (hasDraft || text !== value || (isInactive && text !== "")) commitText(text);
    } else if (event.key === "Escape") {
      draft.value = null;
    } else if (onStep && !hasDraft && (event.key === "ArrowUp" || event.key === "ArrowDown")) {
      event.preventDefault();
      onStep(event.key === "ArrowUp" ? 1 : -1);
    }
  }

  function activateValue() {
    inputRef.current!.focus();
    commitText(value);
  }

  return (
    <>
      <input
        ref={inputRef}
        type="text"
        class={onStep ? "number" : "formula"}
        aria-label={label}
        aria-invalid={!!rejection}
        aria-describedby={rejection ? errorId : undefined}
        placeholder={placeholder}
        autocomplete="off"
        autocapitalize="off"
        spellcheck={false}
        data-label={label}
        data-draft={hasDraft ? "" : undefined}
        value={draft.value?.text ?? value}
        onFocus={(event) => onStep && event.currentTarget.select()}
        onInput={(event) => {
          draft.value = { text: event.currentTarget.value, rejection: draft.peek()?.rejection };
        }}
        onBlur={() => commitText(draft.peek()?.text)}
        onKeyDown={handleKeyDown}
      />
      {isInactive && value !== "" && !hasDraft && (
        <button type="button" class="chip" onClick={activateValue}>Use</button>
      )}
      {rejection && <FieldError id={errorId} rejection={rejection} />}
    </>
  );
}

function FieldError({ id, rejection }: { id: string; rejection: Rejection }) {
  const { message, position } = rejection.error;
  const characters = [...rejection.text]; // Python's positions count code points.
  return (
    <div class="field-error" id={id} role="alert">
      {position !== null && (
        <code aria-hidden="true">
          {characters.slice(Math.max(0, position - EXCERPT_RADIUS), position).join("")}
          <mark>{characters[position] ?? " "}</mark>
          {characters.slice(position + 1, position + EXCERPT_RADIUS).join("")}
        </code>
      )}
      {message}
      {position !== null && <span class="visually-hidden">, at character {position + 1}</span>}
    </div>
  );
}

/** A numeric input. The arrow keys add or subtract one `step`. */
export function NumberField(
  { value, step = 0.1, ...fieldProps }: FieldProps & { value: number; step?: number },
) {
  const lab = useLab();
  function stepValue(direction: number) {
    const next = value + direction * step;
    // Remove the rounding error of the sum, so that 0.1 + 0.2 is 0.3 and zero is reachable.
    lab.set(fieldProps.field, Math.abs(next) < 1e-9 * step ? 0 : Number(next.toPrecision(12)));
  }
  return <TextField {...fieldProps} value={formatInput(value, 5)} onStep={stepValue} />;
}

interface SliderFieldProps extends FieldProps {
  value: number;
  min: number;
  max: number;
  step: number;
}

/** A slider for the usual range, and a numeric input that can exceed it. */
export function SliderField({ label, field, value, min, max, step }: SliderFieldProps) {
  const lab = useLab();
  return (
    <div class="labeled slider-field" data-control-group>
      <span aria-hidden="true">{label}</span>
      <Slider {...{ label, value, min, max, step }} onChange={(next) => lab.set(field, next)} />
      <NumberField label={label} field={field} value={value} step={step} />
    </div>
  );
}

/** A column of two inputs, labeled `${label} x` and `${label} y`. `accent` is a color's class. */
export function VectorField(
  { label, field, value, accent = "" }: FieldProps & { value: number[]; accent?: string },
) {
  return (
    <div class={`brackets ${accent}`}>
      {value.map((entry, index) => (
        <NumberField
          key={index}
          label={`${label} ${"xy"[index]}`}
          field={`${field}.${index}` as FieldPath}
          value={entry}
        />
      ))}
    </div>
  );
}

/** The inputs of a matrix with two columns. `accent` is a color's class. */
export function MatrixField(
  { label, field, value, accent, followUp }: FieldProps & { value: number[][]; accent: string },
) {
  return (
    <div class={`brackets two-columns ${accent}`}>
      {value.flatMap((entries, row) =>
        entries.map((entry, column) => (
          <NumberField
            key={`${row} ${column}`}
            label={`${label} row ${row + 1} column ${column + 1}`}
            field={`${field}.${row}.${column}` as FieldPath}
            value={entry}
            followUp={followUp}
          />
        ))
      )}
    </div>
  );
}
