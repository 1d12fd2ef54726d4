/** The line chart that all views use. For a logarithmic axis, pass logarithms. */

import type { Point } from "../session/lab.ts";
import {
  CanvasLayer,
  type DrawContext,
  strokePath,
  type StrokeStyle,
  traceSegments,
} from "./drawing.tsx";
import { Surface } from "./pane.tsx";
import type { Theme } from "./theme.ts";
import { toFraction, toPixel, type Window } from "./viewport.ts";

/** A series marks at most about this many of its non-finite values. */
const MAX_OUT_OF_RANGE_MARKS = 24;

/** One line. A non-finite y breaks it, and is marked as 0 or ∞ at an end of the y axis. */
export interface Series {
  points: Point[];
  getStyle(theme: Theme): StrokeStyle;
  /** Points that are drawn as dots. */
  dots?: Point[];
}

/** A labeled value of an axis. */
export interface Tick {
  value: number;
  label: string;
}

/** The space around the plot area, as fractions of the data's extent. */
export interface Margins {
  left: number;
  right: number;
  bottom: number;
  top: number;
}

interface LineChartProps {
  series: Series[];
  /** The extent of the data. */
  domain: Window;
  /** With no left margin, the y labels are drawn inside the plot area. */
  margins: Margins;
  /** Returns the x ticks for a chart of `width` CSS pixels. */
  getXTicks(width: number): Tick[];
  /** Returns the y ticks, which get grid lines, for a chart of `height` CSS pixels. */
  getYTicks(height: number): Tick[];
  /** The x value of a vertical line. */
  cursor?: number;
  /** The values that `series` and the ticks are computed from. */
  deps: unknown[];
  class: string;
}

/** Returns the window that a chart displays: `domain` with its margins. */
export function addMargins([xMin, xMax, yMin, yMax]: Window, margins: Margins): Window {
  const width = xMax - xMin;
  const height = yMax - yMin;
  return [
    xMin - margins.left * width,
    xMax + margins.right * width,
    yMin - margins.bottom * height,
    yMax + margins.top * height,
  ];
}

/** A line chart on a canvas. It is hidden from screen readers, so its parent must describe it. */
export function LineChart(props: LineChartProps) {
  const { series, domain, margins, cursor, deps } = props;
  function drawChart(drawing: DrawContext) {
    drawAxes(drawing, props);
    for (const line of series) drawSeries(drawing, line, domain);
    if (cursor === undefined) return;
    traceSegments(drawing, [[[cursor, drawing.window[2]], [cursor, drawing.window[3]]]]);
    strokePath(drawing, { color: drawing.theme.foreground, alpha: 0.6 });
  }
  return (
    <Surface window={addMargins(domain, margins)} class={props.class}>
      <CanvasLayer deps={[cursor, ...deps]} draw={drawChart} />
    </Surface>
  );
}

function drawAxes(drawing: DrawContext, { domain, margins, getXTicks, getYTicks }: LineChartProps) {
  const { context, theme, width, height } = drawing;
  const [xMin, xMax] = domain;
  const yTicks = getYTicks(height);
  traceSegments(drawing, yTicks.map(({ value }) => [[xMin, value], [xMax, value]]));
  strokePath(drawing, { color: theme.border });

  context.font = `12px ${theme.font}`;
  context.fillStyle = theme.muted;
  context.textAlign = margins.left ? "right" : "left";
  for (const { value, label } of yTicks) {
    const [x, y] = toPixel(drawing, [xMin, value]);
    if (margins.left) context.fillText(label, x - 6, y + 4, x - 8);
    else if (y < height - 18) context.fillText(label, 5, y + 12);
  }

  context.textAlign = "center";
  for (const { value, label } of getXTicks(width)) {
    const x = toFraction(drawing.window, [value, 0])[0] * width;
    // Without margins, a label near an edge would be clipped or overlap the y labels.
    if (margins.left || (x > 30 && x < width - 20)) context.fillText(label, x, height - 5);
  }
}

function drawSeries(drawing: DrawContext, series: Series, [, , yMin, yMax]: Window) {
  const { context } = drawing;
  const { points, dots = [] } = series;
  const style = series.getStyle(drawing.theme);
  const markInterval = Math.ceil(points.length / MAX_OUT_OF_RANGE_MARKS);
  let isConnected = false;
  context.fillStyle = style.color;
  context.beginPath();
  points.forEach(([x, y], index) => {
    if (Number.isFinite(y)) {
      if (isConnected) context.lineTo(...toPixel(drawing, [x, y]));
      else context.moveTo(...toPixel(drawing, [x, y]));
    } else if (index % markInterval === 0) {
      const [pixelX, pixelY] = toPixel(drawing, [x, y < 0 ? yMin : yMax]);
      context.fillText(y < 0 ? "0" : "∞", pixelX, pixelY + 4);
    }
    isConnected = Number.isFinite(y);
  });
  strokePath(drawing, style);
  for (const dot of dots) {
    context.beginPath();
    context.arc(...toPixel(drawing, dot), 3.25, 0, 2 * Math.PI);
    context.fill();
  }
}
