/** The timeline's markers for silenced units, and the card that explains one. */

import { useEffect, useRef, useState } from "preact/hooks";
import { RadioGroup } from "../../controls/choices.tsx";
import { IconButton } from "../../controls/icon.tsx";
import { formatLabel } from "../../controls/numbers.ts";
import type { SilenceCause, SilenceMarker, TrainFrame } from "../../generated/wire.ts";
import { type Lab, useLab } from "../../session/lab.ts";

/** Markers closer than this share a button. */
const MIN_MARKER_SPACING_PX = 26;
const DEFAULT_WIDTH_PX = 800;
/** The hint at the right is hidden once a marker is past this fraction of the timeline. */
const HINT_START_FRACTION = 0.7;

const formatUnitName = ({ layer, unit }: SilenceMarker) => `Layer ${layer + 1}, unit ${unit + 1}`;

const isSameMarker = (a: SilenceMarker, b?: SilenceMarker) =>
  a.layer === b?.layer && a.unit === b.unit && a.epoch === b.epoch;

function showCause(lab: Lab, { layer, unit, epoch }: SilenceMarker, isBeforeStep = false) {
  lab.dispatch({ type: "FindCause", layer, unit, epoch, is_before_step: isBeforeStep });
}

/** Groups sorted `markers`, so that each group spans less than `maxEpochSpan`. */
function groupMarkers(markers: SilenceMarker[], maxEpochSpan: number): SilenceMarker[][] {
  const groups: SilenceMarker[][] = [];
  for (const marker of markers) {
    const lastGroup = groups.at(-1);
    if (lastGroup && marker.epoch - lastGroup[0].epoch < maxEpochSpan) lastGroup.push(marker);
    else groups.push([marker]);
  }
  return groups;
}

interface SilenceMarkersProps {
  markers: SilenceMarker[];
  firstEpoch: number;
  lastEpoch: number;
  selected?: SilenceMarker;
}

/** One button for each group of markers. Repeated clicks cycle through the group. */
export function SilenceMarkers({ markers, firstEpoch, lastEpoch, selected }: SilenceMarkersProps) {
  const lab = useLab();
  const container = useRef<HTMLDivElement>(null);
  const [width, setWidth] = useState(DEFAULT_WIDTH_PX);
  useEffect(() => {
    const observer = new ResizeObserver(([{ contentRect }]) =>
      setWidth(contentRect.width || DEFAULT_WIDTH_PX)
    );
    observer.observe(container.current!);
    return () => observer.disconnect();
  }, []);
  const epochSpan = lastEpoch - firstEpoch;
  const getFraction = (group: SilenceMarker[]) => (group[0].epoch - firstEpoch) / epochSpan;
  const visibleMarkers = markers.filter(({ epoch }) => epoch >= firstEpoch);
  const groups = groupMarkers(visibleMarkers, epochSpan * MIN_MARKER_SPACING_PX / width);
  return (
    <div class="markers" ref={container}>
      {groups.length > 0 && getFraction(groups.at(-1)!) < HINT_START_FRACTION && (
        <span class="hint">
          Marks: units fell silent.<span class="control">&nbsp;Click one.</span>
        </span>
      )}
      {groups.map((group, index) => {
        const selectedIndex = group.findIndex((marker) => isSameMarker(marker, selected));
        // A unit that is silent at epoch 0 has no step to show, so another is preferred.
        const primary = group.find(({ epoch }) => epoch > 0) ?? group[0];
        const next = selectedIndex < 0 ? primary : group[(selectedIndex + 1) % group.length];
        const prefix = group.length > 1 ? `${group.length} units, among them: ` : "";
        const label = `${prefix}${formatUnitName(primary)} fell silent in epoch ${primary.epoch}`;
        return (
          <button
            key={index}
            type="button"
            class={group.every(({ until }) => until !== null) ? "recovered" : ""}
            style={{ left: `${100 * getFraction(group)}%` }}
            aria-label={label}
            aria-pressed={selectedIndex >= 0}
            title={label}
            onClick={() => showCause(lab, next)}
          >
            {group.length > 1 ? group.length : "×"}
          </button>
        );
      })}
    </div>
  );
}

/** Returns the sentence that follows the unit's name. */
function describeCause(cause: SilenceCause): string {
  const { marker: { epoch }, step_number: stepNumber, active_count: activeCount } = cause;
  if (stepNumber === null) {
    if (epoch === 0) return "was born silent.";
    if (!cause.has_weights) return `was silent from epoch ${epoch}.`;
    return `was already silent at epoch ${epoch}, where the run was changed or opened.`;
  }
  const [before, after] = cause.max_preactivations.map((value) => formatLabel(value ?? NaN, 3));
  return `fell silent at step ${stepNumber} of epoch ${epoch}, whose batch is ringed. ` +
    `It was on at ${activeCount} training ${activeCount === 1 ? "point" : "points"}; ` +
    `the step took its largest z from ${before} to ${after}.`;
}

/** Explains why a unit became silent, and offers to revive it. */
export function CauseCard({ frame, cause }: { frame: TrainFrame; cause: SilenceCause }) {
  const lab = useLab();
  const { marker, has_weights: hasWeights } = cause;
  const hasStep = cause.step_number !== null;
  const markers = frame.history?.markers ?? [];
  const markerIndex = markers.findIndex((candidate) => isSameMarker(candidate, marker));
  const nextMarker = markers[(markerIndex + 1) % markers.length];
  const card = useRef<HTMLDivElement>(null);
  useEffect(() => void card.current!.scrollIntoView({ block: "nearest" }), []);
  return (
    <div class="cause-card" ref={card}>
      <p>
        <strong>{formatUnitName(marker)}</strong> {describeCause(cause)}
        {marker.until !== null && ` It woke in epoch ${marker.until}.`}
        {!hasWeights && (
          <span class="hint">
            {` The weights of epoch ${marker.epoch} are not stored, so the pictures stay at epoch
              ${frame.epoch}.`}
          </span>
        )}
        {hasStep && (
          <span class="hint">
            {` Change the rate or activation and play on from epoch ${frame.epoch}, or revive it.`}
          </span>
        )}
      </p>
      <div class="row wrap control">
        {hasStep && (
          <RadioGroup
            label="Moment"
            options={{ before: "Before", after: "After" }}
            value={frame.is_before_step ? "before" : "after"}
            onChange={(value) => showCause(lab, marker, value === "before")}
          />
        )}
        {hasWeights && (
          <button
            type="button"
            onClick={() => lab.dispatch({ type: "ReviveUnit" })}
          >
            Revive
          </button>
        )}
        {markers.length > 1 && (
          <button
            type="button"
            onClick={() => showCause(lab, nextMarker)}
          >
            Next unit
          </button>
        )}
        <IconButton
          icon="close"
          label={hasWeights ? "Back to the end of the run" : "Close"}
          onClick={() =>
            lab.dispatch({
              type: "RewindRun",
              epoch: hasWeights ? frame.history!.last_epoch : frame.epoch,
            })}
        />
      </div>
    </div>
  );
}
