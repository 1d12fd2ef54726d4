/** Checkboxes, radio groups, selects and sliders. */

import { useId } from "preact/hooks";
import { useLab } from "../session/lab.ts";

interface CheckboxProps {
  label: string;
  checked: boolean;
  onChange(checked: boolean): void;
}

/** A labeled checkbox. */
export function Checkbox({ label, checked, onChange }: CheckboxProps) {
  return (
    <label class="checkbox" data-label={label}>
      <input
        type="checkbox"
        checked={checked}
        onChange={(event) => onChange(event.currentTarget.checked)}
      />
      {label}
    </label>
  );
}

interface ChoiceProps<Value extends string> {
  label: string;
  /** The caption of each value. */
  options: Partial<Record<Value, string>>;
  value: Value | null;
  onChange(value: Value): void;
}

/** A segmented control. Its `label` is for screen readers only. */
export function RadioGroup<Value extends string>(
  { label, options, value, onChange }: ChoiceProps<Value>,
) {
  const name = useId();
  return (
    <div class="radio-group" role="radiogroup" aria-label={label}>
      {(Object.keys(options) as Value[]).map((option) => (
        <label key={option}>
          <input
            type="radio"
            name={name}
            checked={option === value}
            onChange={() => onChange(option)}
          />
          <span>{options[option]}</span>
        </label>
      ))}
    </div>
  );
}

/** A labeled drop-down list. */
export function Select<Value extends string>(
  { label, options, value, onChange }: ChoiceProps<Value>,
) {
  const id = useId();
  return (
    <div class="labeled" data-control-group data-label={label}>
      <label for={id}>{label}</label>
      <select
        id={id}
        value={value ?? ""}
        onChange={(event) => onChange(event.currentTarget.value as Value)}
      >
        {(Object.keys(options) as Value[]).map((option) => (
          <option key={option} value={option}>{options[option]}</option>
        ))}
      </select>
    </div>
  );
}

interface SliderProps {
  label: string;
  value: number;
  min: number;
  max: number;
  step: number;
  onChange(value: number): void;
  /** The value in words, for a screen reader. */
  valueText?: string;
  disabled?: boolean;
  describedBy?: string;
}

/** A range input. One drag of the thumb is one undo step. */
export function Slider({ label, valueText, describedBy, onChange, ...inputProps }: SliderProps) {
  const lab = useLab();
  function beginDrag() {
    lab.beginGesture();
    const listeners = new AbortController();
    const endDrag = () => {
      listeners.abort();
      lab.endGesture();
    };
    addEventListener("pointerup", endDrag, { signal: listeners.signal });
    addEventListener("pointercancel", endDrag, { signal: listeners.signal });
  }
  return (
    <input
      type="range"
      aria-label={label}
      aria-valuetext={valueText}
      aria-describedby={describedBy}
      onPointerDown={beginDrag}
      onInput={(event) => onChange(event.currentTarget.valueAsNumber)}
      {...inputProps}
    />
  );
}
