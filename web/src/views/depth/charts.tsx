/** Charts of signal magnitude against depth, and of each activation's time. */

// @ts-types="@types/d3-array"
import { ticks } from "d3-array";
import { formatLabel, formatSuperscript } from "../../controls/numbers.ts";
import type { SignalMagnitudes, Timings } from "../../generated/wire.ts";
import { type Point, useLab } from "../../session/lab.ts";
import { LineChart, type Series } from "../../canvas/chart.tsx";

const MAX_DOT_COUNT = 13;

/** Formats 10 ** `exponent`, which may lie outside the range of floats. */
function formatPowerOfTen(exponent: number): string {
  if (!Number.isFinite(exponent)) return exponent < 0 ? "0" : "overflow";
  if (Math.abs(exponent) < 4) return formatLabel(10 ** exponent, 2);
  // The offset moves a mantissa that would round to 10 into the next decade.
  const decade = Math.floor(exponent + 0.002);
  const mantissa = formatLabel(10 ** (exponent - decade), 2);
  return `${mantissa === "1" ? "" : `${mantissa}×`}10${formatSuperscript(decade)}`;
}

/** Plots values and gradients against depth, on a shared logarithmic range. */
export function SignalCharts({ signals }: { signals: SignalMagnitudes[] }) {
  const forward = signals.map((signal) => signal.forward);
  const backward = signals.map((signal) => signal.backward);
  const finite = [...forward, ...backward].flat().filter(Number.isFinite);
  const range: Point = [Math.floor(Math.min(-1, ...finite)), Math.ceil(Math.max(1, ...finite))];
  return (
    <div class="signal-charts">
      <SignalChart title="Forward: values" end="output" range={range} lines={forward} />
      <SignalChart title="Backward: gradients" end="input" range={range} lines={backward} />
    </div>
  );
}

interface SignalChartProps {
  title: string;
  /** The base-10 exponents of each network, from its input to its output. */
  lines: number[][];
  /** The lowest and highest exponents of the y axis. */
  range: Point;
  /** The end of each line whose value the caption shows. */
  end: "input" | "output";
}

function SignalChart({ title, lines, range, end }: SignalChartProps) {
  const maxDepth = Math.max(1, ...lines.map((line) => line.length - 1));
  const [low, high] = range;
  return (
    <figure>
      <figcaption>
        <strong>{title}</strong>
        <span>at the {end}</span>
        {lines.map((line, index) => (
          <span key={index}>
            <i class={index ? "stack-b" : "stack-a"} />
            {lines.length > 1 && `${"AB"[index]} `}
            {formatPowerOfTen(line.at(end === "input" ? 0 : -1)!)}
          </span>
        ))}
      </figcaption>
      <LineChart
        class="chart"
        domain={[0, maxDepth, low, high]}
        margins={{ left: 0.17, right: 0.08, bottom: 0.2, top: 0.08 }}
        deps={lines}
        series={lines.map(createSeries)}
        getXTicks={() => getDepthTicks(maxDepth)}
        getYTicks={() =>
          ticks(low, high, 4).filter(Number.isInteger).map((value) => ({
            value,
            label: formatPowerOfTen(value),
          }))}
      />
    </figure>
  );
}

function createSeries(exponents: number[], stackIndex: number): Series {
  const points = exponents.map((exponent, depth): Point => [depth, exponent]);
  return {
    points,
    dots: points.length <= MAX_DOT_COUNT ? points.filter(([, y]) => Number.isFinite(y)) : [],
    getStyle: (theme) =>
      stackIndex
        ? { color: theme.target, width: 2, dash: [6, 4] }
        : { color: theme.foreground, width: 2 },
  };
}

function getDepthTicks(depth: number) {
  const inner = ticks(0, depth, 5).filter((value) =>
    Number.isInteger(value) && value > 0 && value < 0.87 * depth
  );
  return [
    { value: 0, label: "input" },
    ...inner.map((value) => ({ value, label: String(value) })),
    { value: depth, label: "output" },
  ];
}

/** Shows the measured times of activations and matrix products as bars. */
export function TimingCharts({ timings }: { timings: Timings }) {
  const names = useLab().catalog.value!.activations;
  const sortedTimes = Object.entries(timings.activation_ns).sort((a, b) => a[1] - b[1]);
  return (
    <div class="timing-charts">
      <BarChart
        title="Time for each element"
        unit="ns"
        rows={sortedTimes.map(([name, time]) => [names[name][0], time])}
      />
      <BarChart
        title="A 128 × 128 matrix product"
        unit="µs"
        rows={[["No zeros", timings.dense_us], ["Half zeros", timings.sparse_us]]}
      />
    </div>
  );
}

function BarChart(
  { title, unit, rows }: { title: string; unit: string; rows: [string, number][] },
) {
  const maxTime = Math.max(...rows.map(([, time]) => time));
  return (
    <figure>
      <figcaption>
        <strong>{title}</strong>
      </figcaption>
      <ul>
        {rows.map(([name, time]) => (
          <li key={name}>
            <span>{name}</span>
            <span>{formatLabel(time, 2)} {unit}</span>
            <i style={{ width: `${100 * time / maxTime}%` }} />
          </li>
        ))}
      </ul>
    </figure>
  );
}
