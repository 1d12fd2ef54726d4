/** The animation from the identity, through the linear map, to the activation. */

import { useEffect, useState } from "preact/hooks";
import { Slider } from "../controls/choices.tsx";
import { Group } from "../controls/group.tsx";
import { IconButton } from "../controls/icon.tsx";
import { formatPercent } from "../controls/numbers.ts";
import { useLab } from "../session/lab.ts";

const STOPS = ["identity", "linear map", "activation"];
/** Milliseconds for one segment, with its pauses. */
const SEGMENT_DURATION_MS = 1600;
/** The fraction of a segment that is spent paused at its start. */
const PAUSE_FRACTION = 0.15;
const MAX_PROGRESS = STOPS.length - 1;

/** Returns the progress after `elapsedMs` of playback. With `isStepped`, it jumps between stops. */
function getProgressAt(elapsedMs: number, startProgress: number, isStepped: boolean): number {
  const elapsedSegments = elapsedMs / SEGMENT_DURATION_MS;
  const segmentIndex = Math.floor(elapsedSegments);
  const timeAfterPause = Math.max(0, elapsedSegments - segmentIndex - PAUSE_FRACTION);
  const fraction = Math.min(1, timeAfterPause / (1 - PAUSE_FRACTION));
  const easedFraction = isStepped ? 0 : fraction * fraction * (3 - 2 * fraction);
  const segmentStart = segmentIndex ? Math.floor(startProgress) + segmentIndex : startProgress;
  const segmentEnd = Math.floor(segmentStart) + 1;
  return Math.min(MAX_PROGRESS, segmentStart + easedFraction * (segmentEnd - segmentStart));
}

/** A slider and a play button for the scene’s `progress`, from 0 to 2. */
export function Scrubber() {
  const lab = useLab();
  const { progress, matrix } = lab.settings.value;
  const [isPlaying, setIsPlaying] = useState(false);
  useEffect(() => {
    if (!isPlaying) return;
    const prefersReducedMotion = matchMedia("(prefers-reduced-motion: reduce)").matches;
    const startProgress = progress === MAX_PROGRESS ? 0 : progress;
    const startTime = performance.now();
    let requestId = requestAnimationFrame(function advance() {
      const next = getProgressAt(
        performance.now() - startTime,
        startProgress,
        prefersReducedMotion,
      );
      if (next !== lab.settings.peek().progress) lab.set("progress", next);
      if (next < MAX_PROGRESS) requestId = requestAnimationFrame(advance);
      else setIsPlaying(false);
    });
    lab.beginGesture();
    return () => {
      cancelAnimationFrame(requestId);
      lab.endGesture();
    };
  }, [isPlaying]);
  if (!matrix) return null;
  return (
    <Group name="scrubber">
      <div class="scrubber">
        <IconButton
          icon={isPlaying ? "pause" : "play"}
          label={isPlaying ? "Pause" : "Play"}
          primary
          onClick={() => setIsPlaying(!isPlaying)}
        />
        <Slider
          label="Progress from the identity"
          valueText={STOPS[progress] ??
            `${formatPercent(progress % 1, 0)} of the way to the ${STOPS[Math.ceil(progress)]}`}
          value={progress}
          min={0}
          max={MAX_PROGRESS}
          step={0.01}
          onChange={(value) => {
            setIsPlaying(false);
            lab.set("progress", value);
          }}
        />
        <div class="scrubber-stops" aria-hidden="true">
          {STOPS.map((stop, index) => (
            <span
              key={stop}
              class={index === progress ? "current" : ""}
              onClick={() => lab.set("progress", index)}
            >
              {stop}
            </span>
          ))}
        </div>
      </div>
    </Group>
  );
}
