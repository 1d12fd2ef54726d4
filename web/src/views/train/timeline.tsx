/** The scores, and the loss chart that rewinds the run. */

import { useState } from "preact/hooks";
import { Slider } from "../../controls/choices.tsx";
import { Group, Readout } from "../../controls/group.tsx";
import { formatLabel, formatPercent } from "../../controls/numbers.ts";
import type { LossHistory, TrainFrame } from "../../generated/wire.ts";
import { useLab } from "../../session/lab.ts";
import { getDisplayedEpoch } from "./displayed_epoch.ts";
import { LossChart, type LossSeries } from "./loss_chart.tsx";
import { CauseCard, SilenceMarkers } from "./silence_markers.tsx";

/** The chart spans at least this many epochs. */
const MIN_EPOCH_SPAN = 10;

const formatLoss = (loss: number | null) => loss === null ? "too large" : formatLabel(loss, 3);

/** The run's scores and history, and the cause of the selected marker. */
export function Timeline({ frame }: { frame: TrainFrame }) {
  const { history, cause } = frame;
  return (
    <div class="timeline" data-control-group data-controls data-lesson-subject>
      <Group name="timeline">
        {history && (
          <>
            <Scores frame={frame} />
            <RewindChart frame={frame} history={history} />
            {!cause && <RewindRangeHint history={history} />}
          </>
        )}
      </Group>
      {cause && <CauseCard frame={frame} cause={cause} />}
    </div>
  );
}

function Scores({ frame: { score, history, cause, data_points: data } }: { frame: TrainFrame }) {
  const lab = useLab();
  return (
    <div class="scores">
      <span class="series-key train">
        <Readout label="Training loss">{formatLoss(score.loss)}</Readout>
      </span>
      {data.test_count > 0 && (
        <span class="series-key test">
          <Readout label="Test loss">{formatLoss(score.test_loss)}</Readout>
        </span>
      )}
      {history?.earlier && <span class="series-key previous-run hint">Earlier run</span>}
      <span class="grow" />
      {score.accuracy !== null && (
        <Readout label="Accuracy">{formatPercent(score.accuracy)}</Readout>
      )}
      {score.test_accuracy !== null && (
        <Readout label="Test accuracy">{formatPercent(score.test_accuracy)}</Readout>
      )}
      <Readout label="Silent units">{score.silent_count}</Readout>
      {score.silent_count > 0 && !cause && (
        <button
          type="button"
          class="chip control"
          onClick={() => lab.set("revive", true)}
          data-label="Revive all"
        >
          Revive all
        </button>
      )}
    </div>
  );
}

function RewindChart({ frame, history }: { frame: TrainFrame; history: LossHistory }) {
  const lab = useLab();
  const { cause, is_playing: isPlaying } = frame;
  const epoch = getDisplayedEpoch(frame);
  // The thumb shows the requested epoch until Python has rewound to it.
  const [pendingEpoch, setPendingEpoch] = useState<number | null>(null);
  const isSettled = pendingEpoch === epoch || isPlaying;
  if (pendingEpoch !== null && (isSettled || !lab.isBusy.value)) setPendingEpoch(null);
  const { train, test, earlier, rewind_range: [minEpoch, maxEpoch] } = history;
  const firstEpoch = Math.min(history.first_epoch, earlier?.epochs[0] ?? Infinity);
  const lastEpoch = Math.max(
    history.last_epoch,
    earlier?.epochs.at(-1) ?? 0,
    firstEpoch + MIN_EPOCH_SPAN,
  );
  const series: LossSeries[] = [
    { curve: earlier, getStyle: ({ muted }) => ({ color: muted, width: 1.5, dash: [2, 4] }) },
    { curve: test, getStyle: (theme) => ({ color: theme.horizontal, width: 1.5, dash: [6, 3] }) },
    { curve: train, getStyle: ({ foreground }) => ({ color: foreground, width: 1.75 }) },
  ];
  const rewindToEpoch = (requestedEpoch: number) => {
    const clampedEpoch = Math.min(maxEpoch, Math.max(minEpoch, requestedEpoch));
    setPendingEpoch(clampedEpoch);
    lab.dispatch({ type: "RewindRun", epoch: clampedEpoch });
  };
  return (
    <div class="chart-area">
      <LossChart
        firstEpoch={firstEpoch}
        lastEpoch={lastEpoch}
        cursor={isPlaying ? undefined : pendingEpoch ?? epoch}
        series={series}
      />
      <Slider
        label="Rewind to epoch"
        min={firstEpoch}
        max={lastEpoch}
        step={1}
        value={pendingEpoch ?? epoch}
        onChange={rewindToEpoch}
      />
      <SilenceMarkers
        markers={history.markers}
        firstEpoch={firstEpoch}
        lastEpoch={lastEpoch}
        selected={cause?.marker}
      />
    </div>
  );
}

/** Says which epochs have weights, unless all of them do. */
function RewindRangeHint({ history }: { history: LossHistory }) {
  const [minEpoch, maxEpoch] = history.rewind_range;
  if (minEpoch <= history.first_epoch && maxEpoch >= history.last_epoch) return null;
  return (
    <p class="hint control">
      {minEpoch === maxEpoch
        ? `This run cannot be rewound: only the weights of epoch ${minEpoch} are stored.`
        : `Only epochs ${minEpoch} to ${maxEpoch} have weights to rewind to.`}
    </p>
  );
}
