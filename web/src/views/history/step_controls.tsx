/** The controls that select a step: the list of onsets, and the scrubber. */

import { Slider } from "../../controls/choices.tsx";
import { formatCount } from "../../controls/numbers.ts";
import type { Timeline } from "../../generated/wire.ts";
import { useLab } from "../../session/lab.ts";

/** A button for each step at which findings began. Its number is that of the step's mark. */
export function OnsetList({ timeline, index }: { timeline: Timeline; index: number }) {
  const lab = useLab();
  if (!timeline.marks.length) return <p class="onset-list is-quiet">{timeline.verdict}.</p>;
  return (
    <ol class="onset-list" aria-label="Steps at which findings began">
      {timeline.marks.map(({ index: markIndex, level, titles }, ordinal) => (
        <li key={timeline.steps[markIndex]}>
          <button
            type="button"
            class={`chip ${level}`}
            aria-current={markIndex === index ? "step" : undefined}
            title={titles.join("\n")}
            onClick={() =>
              lab.setAll({ history_step: timeline.steps[markIndex], site: null })}
          >
            <span class="onset-number" aria-hidden="true">{ordinal + 1}</span>
            <span>
              Step {formatCount(timeline.steps[markIndex])}, {level}: <strong>{titles[0]}</strong>
              {titles.length > 1 && `, and ${titles.length - 1} more`}
            </span>
          </button>
        </li>
      ))}
    </ol>
  );
}

interface StepScrubberProps {
  timeline: Timeline;
  index: number;
  onSelect(index: number): void;
}

/** A slider over the observations, and a button that selects the latest one from then on. */
export function StepScrubber({ timeline: { steps }, index, onSelect }: StepScrubberProps) {
  const lab = useLab();
  const isLatest = lab.settings.value.history_step === null;
  const text = `Step ${formatCount(steps[index])}`;
  const maxLength = `Step ${formatCount(steps.at(-1)!)}`.length;
  return (
    <div class="step-scrubber control">
      <strong aria-hidden="true" style={{ minWidth: `${maxLength}ch` }}>{text}</strong>
      <Slider
        label="Step"
        valueText={text}
        value={index}
        min={0}
        max={steps.length - 1}
        step={1}
        onChange={(value) => onSelect(value)}
      />
      <button
        type="button"
        class="chip"
        aria-pressed={isLatest}
        onClick={() => lab.set("history_step", isLatest ? steps[index] : null)}
      >
        {lab.status.value?.is_following ? "Follow latest" : "Latest"}
      </button>
    </div>
  );
}
