/** A magnitude against depth, on a log axis. Values that it cannot show have rows of their own. */

import { useMemo, useState } from "preact/hooks";
import type { DepthChart } from "../../generated/wire.ts";
import { Plot, type Tick, toPercent, traceDots, tracePath, UnitSquare } from "./plot.tsx";

/** With more sites than this, dots would merge into a thick line. */
const MAX_LARGE_DOT_COUNT = 60;

interface DepthPlotProps {
  chart: DepthChart;
  /** The selected site, if the chart's columns are sites. */
  selection?: { index: number; onSelect(index: number): void };
}

/** Plots `chart`, with a readout of the site under the pointer, or else of the selected site. */
export function DepthPlot({ chart, selection }: DepthPlotProps) {
  const [hoveredX, setHoveredX] = useState<number | null>(null);
  const columnCount = chart.names.length;
  const [bottom, top] = chart.limits;
  const toX = (index: number) => (index + 0.5) / columnCount;
  const toY = (exponent: number) => (exponent - bottom) / (top - bottom);
  const toIndex = (x: number) =>
    Math.max(0, Math.min(columnCount - 1, Math.floor(x * columnCount)));
  const readoutIndex = hoveredX === null
    ? selection?.index ?? chart.marker?.index ?? 0
    : toIndex(hoveredX);
  const curves = useMemo(
    () =>
      chart.series.map(({ exponents, is_on_axis: isOnAxis }, seriesIndex) => {
        const points = exponents.map((value, index): [number, number] | null =>
          value === null ? null : [toX(index), toY(value)]
        );
        return (
          <g class={`series-${seriesIndex}`} key={seriesIndex}>
            <path
              class="line"
              d={tracePath(points.map((point, i) => isOnAxis[i] ? point : null))}
            />
            <path
              class={`dots ${columnCount > MAX_LARGE_DOT_COUNT ? "small" : ""}`}
              d={traceDots(points.filter((_, index) => isOnAxis[index]))}
            />
            <path class="dots off-axis" d={traceDots(points.filter((_, i) => !isOnAxis[i]))} />
          </g>
        );
      }),
    [chart],
  );
  const { marker } = chart;
  return (
    <section class={`depth-plot ${chart.name}`}>
      <div class="pane-header">
        <h2>{chart.title}</h2>
        <span class="hint">{chart.subtitle}</span>
      </div>
      <Plot
        label={chart.description}
        xTicks={chart.x_ticks.map(([index, label]): Tick => [toX(index), label])}
        yTicks={chart.y_ticks.map(([exponent, label]): Tick => [toY(exponent), label])}
        onHover={setHoveredX}
        onPick={(x) => selection?.onSelect(toIndex(x))}
      >
        {chart.bands.map(([low, high]) => (
          <div
            class="off-axis-band"
            key={low}
            style={{ bottom: toPercent(toY(low)), top: toPercent(1 - toY(high)) }}
          />
        ))}
        <div class="site-cursor" style={{ left: toPercent(toX(readoutIndex)) }} />
        {marker && (
          <div
            class={`fault-marker ${toX(marker.index) > 0.5 ? "on-right" : ""}`}
            style={{ "--x": toPercent(toX(marker.index)) }}
          >
            <span>{marker.label}</span>
          </div>
        )}
        <UnitSquare>{curves}</UnitSquare>
      </Plot>
      <div class="legend">
        <ul>
          {chart.series.map((series, index) => (
            <li key={series.name}>
              <i class={`series-${index}`} />
              {series.name}
              <output aria-label={series.name} aria-live="off">{series.texts[readoutIndex]}</output>
            </li>
          ))}
          <li class="readout-site">
            at {chart.item_kind}
            <span>
              <bdi>{chart.names[readoutIndex]}</bdi>
            </span>
          </li>
        </ul>
      </div>
    </section>
  );
}
