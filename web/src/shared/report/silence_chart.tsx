/** Silent units against samples seen. While the curve falls, more data activates more units. */

import { useState } from "preact/hooks";
import type { ReportOverview, ReportSite } from "../../generated/wire.ts";
import { formatCount } from "../../controls/numbers.ts";
import { Plot, type Tick, traceDots, tracePath, UnitSquare } from "./plot.tsx";

const MAX_TICK_COUNT = 4;

/** Returns powers of ten up to `max`, thinned to at most `MAX_TICK_COUNT`. */
function getDecadeTicks(max: number): number[] {
  const count = Math.floor(Math.log10(Math.max(1, max))) + 1;
  const step = Math.ceil(count / MAX_TICK_COUNT);
  return Array.from({ length: Math.ceil(count / step) }, (_, index) => 10 ** (index * step));
}

/** Plots the inactive units of the model and of `site`, with a readout under the pointer. */
export function SilenceChart({ site, overview }: { site: ReportSite; overview: ReportOverview }) {
  const { sample_counts: sampleCounts, sample_name: sampleName } = overview;
  const siteCounts = site.inactive_counts;
  const modelCounts = site.has_flat
    ? overview.flat_inactive_counts
    : overview.smooth_inactive_counts;
  const [hoveredIndex, setHoveredIndex] = useState<number | null>(null);
  const maxSampleCount = Math.max(2, sampleCounts.at(-1) ?? 0);
  const maxUnitCount = modelCounts.reduce((a, b) => Math.max(a, b), 10);
  // Both axes are logarithmic. Unit counts use `log1p`, so that zero can be plotted.
  const toX = (count: number) => Math.log(Math.max(1, count)) / Math.log(maxSampleCount);
  const toY = (count: number) => Math.log1p(count) / Math.log1p(maxUnitCount);
  const checkpoint = Math.min(hoveredIndex ?? Infinity, sampleCounts.length - 1);
  const handleHover = (x: number | null) => {
    if (x === null) return setHoveredIndex(null);
    const distances = sampleCounts.map((count) => Math.abs(toX(count) - x));
    setHoveredIndex(distances.indexOf(Math.min(...distances)));
  };
  const sampleTicks = maxSampleCount < 10 ? [1, maxSampleCount] : getDecadeTicks(maxSampleCount);
  const title = site.has_flat ? "Silent units" : "Not yet active";
  return (
    <section class="silence-chart">
      <div class="pane-header">
        <h2>{title}</h2>
        <span class="hint">by {sampleName} seen</span>
      </div>
      <Plot
        label={`${title} against ${sampleName} seen: from ${modelCounts[0]} to ${
          modelCounts.at(-1)
        } in the model`}
        xTicks={sampleTicks.map((n): Tick => [toX(n), formatCount(n)])}
        yTicks={[0, ...getDecadeTicks(maxUnitCount)].map((n): Tick => [toY(n), formatCount(n)])}
        onHover={handleHover}
      >
        <UnitSquare>
          {[modelCounts, siteCounts].map((counts, seriesIndex) => {
            const points = counts.map((n, i): [number, number] => [toX(sampleCounts[i]), toY(n)]);
            return (
              <g class={`series-${seriesIndex}`} key={seriesIndex}>
                <path class="line" d={tracePath(points)} />
                <path class="dots" d={traceDots(points.slice(checkpoint, checkpoint + 1))} />
              </g>
            );
          })}
        </UnitSquare>
      </Plot>
      {checkpoint >= 0 && (
        <div class="legend">
          <ul>
            <li>After {formatCount(sampleCounts[checkpoint])}:</li>
            <li>
              <i class="series-0" />
              <output aria-label="In the model" aria-live="off">
                {formatCount(modelCounts[checkpoint])}
              </output>
              in the model
            </li>
            <li>
              <i class="series-1" />
              <output aria-label="At this site" aria-live="off">
                {formatCount(siteCounts[checkpoint])}
              </output>
              at this site
            </li>
          </ul>
          <p>While a curve still falls, its units are rare rather than lost.</p>
        </div>
      )}
    </section>
  );
}
