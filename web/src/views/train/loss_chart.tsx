/** A chart of losses by epoch, on a logarithmic scale. */

// @ts-types="@types/d3-array"
import { ticks } from "d3-array";
import { formatCount, formatLabel } from "../../controls/numbers.ts";
import type { LossCurve } from "../../generated/wire.ts";
import { LineChart } from "../../canvas/chart.tsx";
import type { StrokeStyle } from "../../canvas/drawing.tsx";
import type { Theme } from "../../canvas/theme.ts";

export interface LossSeries {
  curve: LossCurve | null;
  getStyle(theme: Theme): StrokeStyle;
}

interface LossChartProps {
  series: LossSeries[];
  firstEpoch: number;
  lastEpoch: number;
  /** The epoch to mark with a vertical line. */
  cursor?: number;
}

/** A loss is clipped where it exceeds its initial value by this many log_losses of ten. */
const MAX_DECADES_ABOVE_START = 6;
const X_TICK_SPACING_PX = 130;
const Y_TICK_SPACING_PX = 34;

/** Returns the y range in log₁₀ of the loss. It spans at least one decade. */
function getLogRange(series: LossSeries[]): [number, number] {
  const curves = series.flatMap(({ curve }) => curve?.log_losses.length ? [curve.log_losses] : []);
  if (!curves.length) return [-1, 0];
  const minima = curves.map((values) => Math.min(...values));
  const maxima = curves.map((values) =>
    Math.min(values[0] + MAX_DECADES_ABOVE_START, Math.max(...values))
  );
  const top = Math.max(...maxima);
  return [Math.min(...minima, top - 1), top];
}

/** Draws `series` in order, so the last is on top. */
export function LossChart({ series, firstEpoch, lastEpoch, cursor }: LossChartProps) {
  const [bottom, top] = getLogRange(series);
  const decadeCount = top - bottom;
  const getXTicks = (width: number) =>
    ticks(firstEpoch, lastEpoch, width / X_TICK_SPACING_PX)
      .filter(Number.isInteger)
      .map((value) => ({ value, label: formatCount(value) }));
  const getYTicks = (height: number) =>
    ticks(bottom - decadeCount / 5, top, Math.min(height / Y_TICK_SPACING_PX, 1.3 * decadeCount))
      .filter(Number.isInteger)
      .map((value) => ({ value, label: formatLabel(10 ** value, 1) }));
  return (
    <LineChart
      class="loss-chart"
      domain={[firstEpoch, lastEpoch, bottom, top]}
      margins={{ left: 0, right: 0, bottom: 1.3 / 6, top: 0.5 / 6 }}
      cursor={cursor}
      deps={series.map(({ curve }) => curve)}
      series={series.map(({ curve, getStyle }) => ({
        points: Array.from(
          curve?.epochs ?? [],
          (epoch, index) => [epoch, curve!.log_losses[index]],
        ),
        getStyle,
      }))}
      getXTicks={getXTicks}
      getYTicks={getYTicks}
    />
  );
}
