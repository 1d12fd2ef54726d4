/** The playback controls. */

import { Select } from "../../controls/choices.tsx";
import { Group, Readout } from "../../controls/group.tsx";
import { IconButton } from "../../controls/icon.tsx";
import type { TrainFrame } from "../../generated/wire.ts";
import { useLab } from "../../session/lab.ts";
import { getDisplayedEpoch } from "./displayed_epoch.ts";
import { useSetting } from "./use_setting.ts";

/** In epochs per second. A `training.speed` of 0 means no limit. */
const SPEEDS = [2, 10, 30, 100, 300];
/** With more rows than this, an epoch is slow enough to show its progress. */
const PROGRESS_BAR_ROW_COUNT = 5000;

/** The Reset, Play and step buttons, the epoch, and the speed. */
export function Transport({ frame }: { frame: TrainFrame }) {
  const { is_playing: isPlaying, data_points: data } = frame;
  const lab = useLab();
  const { speed } = useSetting("training");
  const speeds = [...new Set([...SPEEDS, speed || SPEEDS[0]])];
  return (
    <div class="toolbar transport">
      <Group name="transport">
        <div class="row">
          <IconButton icon="reset" label="Reset" onClick={() => lab.set("restart", true)} />
          <IconButton
            icon={isPlaying ? "pause" : "play"}
            label={isPlaying ? "Pause" : "Play"}
            primary
            onClick={() => lab.dispatch({ type: "SetPlaying", is_playing: !isPlaying })}
          />
          <IconButton
            icon="step"
            label="One epoch"
            onClick={() => lab.dispatch({ type: "StepEpoch" })}
          />
        </div>
      </Group>
      <div class="epoch">
        <Readout label="Epoch">
          <strong>{getDisplayedEpoch(frame)}</strong>
        </Readout>
        {isPlaying && data.total_count > PROGRESS_BAR_ROW_COUNT && (
          <progress aria-label="This epoch" value={frame.epoch_progress} />
        )}
      </div>
      <Group name="speed">
        <Select<string>
          label="Speed"
          options={{
            ...Object.fromEntries(speeds.map((option) => [option, `${option} epochs/s`])),
            full: "Full",
          }}
          value={String(speed || "full")}
          onChange={(value) => lab.set("training.speed", Number(value) || 0)}
        />
      </Group>
    </div>
  );
}
