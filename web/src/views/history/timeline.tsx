/** The loss and the heatmaps, on one step axis. Dragging along any of them selects a step. */

import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { getPaletteColor } from "../../canvas/colors.ts";
import { ColorBar } from "../../canvas/legend.tsx";
import { RadioGroup } from "../../controls/choices.tsx";
import { formatCount, formatLabel, formatPercent } from "../../controls/numbers.ts";
import type { StepHeatmap, StepLosses, Timeline } from "../../generated/wire.ts";
import { useLab } from "../../session/lab.ts";
import {
  type Tick,
  toPercent,
  traceDots,
  tracePath,
  UnitSquare,
} from "../../shared/report/plot.tsx";
import { findColumnIndex } from "./steps.ts";

/** The colors of `CellCode`, whose values follow the 256 levels. */
const CODE_COLORS: Record<number, string> = { 256: "#000", 257: "#8a8c94", 258: "transparent" };
const CANVAS_WIDTH = 2048;
const MAX_ROW_LABEL_COUNT = 7;
/** With more rows than this, they are averaged, since sampling would omit some. */
const MAX_SHARP_ROW_COUNT = 96;
const MAX_DOTTED_POINT_COUNT = 60;

interface TimelineProps {
  timeline: Timeline;
  /** The selected observation. */
  index: number;
  /** The selected site. */
  siteName?: string;
  onSelect(index: number, siteName?: string): void;
}

/** Shows the loss, the first heatmap, and one of the others at a time. */
export function TimelineCharts(props: TimelineProps) {
  const { loss, heatmaps } = props.timeline;
  const [chosenName, setChosenName] = useState("");
  const [first, ...others] = heatmaps;
  const chosen = others.find(({ name }) => name === chosenName) ?? others.at(0);
  return (
    <div class="step-charts">
      {loss && <LossChart loss={loss} {...props} />}
      {first && <HeatmapChart heatmap={first} {...props} />}
      {chosen && (
        <HeatmapChart heatmap={chosen} {...props}>
          {others.length > 1 && (
            <RadioGroup
              label="Heatmap"
              options={Object.fromEntries(others.map(({ name, title }) => [
                name,
                title.split(" ")[0],
              ]))}
              value={chosen.name as string}
              onChange={setChosenName}
            />
          )}
        </HeatmapChart>
      )}
    </div>
  );
}

/** A pointer's observation, and its height as a fraction of the chart's, from the top. */
interface Target {
  index: number;
  y: number;
}

interface StepPlotProps {
  timeline: Timeline;
  index: number;
  label: string;
  yTicks: Tick[];
  onHover?(target: Target | null): void;
  onPick(target: Target, isPress: boolean): void;
  children: ComponentChildren;
}

/** The plot area of one chart, with the marks and the cursor over `children`. */
function StepPlot({ timeline, index, label, yTicks, onHover, onPick, children }: StepPlotProps) {
  const lab = useLab();
  const getTarget = (event: PointerEvent): Target => {
    const box = (event.currentTarget as Element).getBoundingClientRect();
    return {
      index: findColumnIndex(timeline.edges, (event.clientX - box.left) / box.width),
      y: (event.clientY - box.top) / box.height,
    };
  };
  return (
    <div
      class="step-plot"
      role="img"
      aria-label={label}
      onPointerDown={(event) => {
        if (event.button !== 0) return;
        event.currentTarget.setPointerCapture(event.pointerId);
        lab.beginGesture();
        // A touch may become a scroll, so it selects only as it moves sideways or ends.
        if (event.pointerType !== "touch") onPick(getTarget(event), true);
      }}
      onPointerMove={(event) => {
        const target = getTarget(event);
        const isDragging = event.currentTarget.hasPointerCapture(event.pointerId);
        onHover?.(isDragging ? null : target);
        if (isDragging && target.index !== index) onPick(target, false);
      }}
      onPointerUp={(event) => event.pointerType === "touch" && onPick(getTarget(event), true)}
      onLostPointerCapture={() => lab.endGesture()}
      onPointerLeave={() => onHover?.(null)}
    >
      {yTicks.map(([y, text]) => (
        <div class="y-tick" key={y} style={{ bottom: toPercent(y) }}>
          <span>{text}</span>
        </div>
      ))}
      {children}
      {timeline.marks.map((mark) => (
        <div
          key={mark.index}
          class={`onset-line ${mark.level}`}
          style={{ left: toPercent(timeline.positions[mark.index]) }}
        />
      ))}
      <div class="onset-numbers">
        {timeline.marks.map((mark, ordinal) => (
          <span
            key={mark.index}
            class={`onset-number ${mark.level}`}
            style={{ left: toPercent(timeline.positions[mark.index]) }}
          >
            {ordinal + 1}
          </span>
        ))}
      </div>
      <div class="step-ticks">
        <i>step</i>
        {timeline.ticks.map(([x, text]) => (
          <span key={text} style={{ left: toPercent(x) }}>{text}</span>
        ))}
      </div>
      <div class="step-cursor" style={{ left: toPercent(timeline.positions[index]) }} />
    </div>
  );
}

function LossChart({ loss, timeline, index, onSelect }: TimelineProps & { loss: StepLosses }) {
  const { positions } = timeline;
  const points = loss.heights.map((y, i): [number, number] | null =>
    y === null ? null : [positions[i], y]
  );
  const isSparse = points.length <= MAX_DOTTED_POINT_COUNT;
  return (
    <section class="step-chart-row step-loss">
      <div class="step-chart-caption">
        <h2>Loss</h2>
        <p class="cell-readout">
          <output aria-label="Loss" aria-live="off">{loss.texts[index]}</output>
        </p>
      </div>
      <StepPlot
        timeline={timeline}
        index={index}
        label={`The loss against steps, from ${loss.texts[0]} to ${loss.texts.at(-1)}`}
        yTicks={loss.ticks}
        onPick={(target) => onSelect(target.index)}
      >
        <UnitSquare>
          <path d={tracePath(points)} />
          <path class={isSparse ? "dots" : "dots small"} d={traceDots(points)} />
        </UnitSquare>
        {loss.non_finite_indices.map((i) => (
          <span class="non-finite-loss" key={i} style={{ left: toPercent(positions[i]) }}>✕</span>
        ))}
      </StepPlot>
    </section>
  );
}

function HeatmapChart(
  { heatmap, timeline, index, siteName, onSelect, children }: TimelineProps & {
    heatmap: StepHeatmap;
    children?: ComponentChildren;
  },
) {
  const { row_names: rowNames, row_kind: rowKind } = heatmap;
  const rowCount = rowNames.length;
  const [hovered, setHovered] = useState<Target | null>(null);
  const [pickedRow, setPickedRow] = useState(0);
  const canvasRef = useRef<HTMLCanvasElement>(null);
  useLayoutEffect(() => drawCells(canvasRef.current!, heatmap, timeline.edges), [heatmap]);

  const toRow = (y: number) => Math.max(0, Math.min(rowCount - 1, Math.floor(y * rowCount)));
  const selectedRow = rowKind === "site" ? rowNames.indexOf(siteName ?? "") : pickedRow;
  const row = hovered ? toRow(hovered.y) : Math.max(0, Math.min(rowCount - 1, selectedRow));
  const column = Math.min(hovered?.index ?? index, timeline.steps.length - 1);
  const labelInterval = Math.ceil(rowCount / MAX_ROW_LABEL_COUNT);
  const yTicks = heatmap.row_labels
    .map((label, row): Tick => [1 - (row + 0.5) / rowCount, label])
    .filter((_, row) => row % labelInterval === 0);
  return (
    <section class="step-chart-row">
      <div class="step-chart-caption">
        <div class="step-chart-title">
          <h2 title={heatmap.subtitle}>{heatmap.title}</h2>
          {children}
        </div>
        <p class="cell-readout">
          <output aria-label={heatmap.title} aria-live="off">
            {formatCell(heatmap, column, row)}
          </output>
          at {rowKind}
          <span class="row-name">
            <bdi>{rowNames[row]}</bdi>
          </span>
          {column !== index && <span>(step {formatCount(timeline.steps[column])})</span>}
        </p>
      </div>
      <StepPlot
        timeline={timeline}
        index={index}
        label={`${heatmap.title} of each ${rowKind} against steps: ${heatmap.subtitle}`}
        yTicks={yTicks}
        onHover={setHovered}
        onPick={({ index, y }, isPress) => {
          if (isPress) setPickedRow(toRow(y));
          onSelect(index, isPress && rowKind === "site" ? rowNames[toRow(y)] : undefined);
        }}
      >
        <canvas ref={canvasRef} class={rowCount > MAX_SHARP_ROW_COUNT ? "" : "is-sharp"} />
        <div
          class="cell-cursor"
          style={{
            left: toPercent(timeline.positions[column]),
            top: toPercent((row + 0.5) / rowCount),
          }}
        />
      </StepPlot>
      <div class="legend">
        <ColorBar scale={heatmap.scale} />
        <ul>
          {heatmap.code_labels.map(([code, label]) => (
            <li key={code}>
              <i style={{ background: CODE_COLORS[code] }} />
              {label}
            </li>
          ))}
        </ul>
      </div>
    </section>
  );
}

function formatCell(heatmap: StepHeatmap, column: number, row: number): string {
  const label = heatmap.code_labels.find(([code]) => code === heatmap.codes[column][row]);
  if (label) return label[1];
  const value = heatmap.values[column][row];
  return heatmap.is_fraction ? formatPercent(value) : formatLabel(value, 3);
}

/** Draws each row of `heatmap` as one row of pixels, with its columns between `edges`. */
function drawCells(canvas: HTMLCanvasElement, heatmap: StepHeatmap, edges: number[]) {
  canvas.width = CANVAS_WIDTH;
  canvas.height = heatmap.row_names.length;
  const context = canvas.getContext("2d")!;
  heatmap.codes.forEach((codes, column) => {
    const left = Math.round(CANVAS_WIDTH * edges[column]);
    const width = Math.round(CANVAS_WIDTH * edges[column + 1]) - left;
    codes.forEach((code, row) => {
      context.fillStyle = CODE_COLORS[code] ?? `#${getPaletteColor(heatmap.scale.palette, code)}`;
      context.fillRect(left, row, width, 1);
    });
  });
}
