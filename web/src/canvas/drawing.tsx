/** A canvas layer at the device's resolution, and the drawing functions that views share. */

// @ts-types="@types/d3-array"
import { ticks } from "d3-array";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { formatLabel } from "../controls/numbers.ts";
import type { Grid, WarpedGrid } from "../generated/wire.ts";
import type { Point } from "../session/lab.ts";
import { type Theme, useTheme } from "./theme.ts";
import { toPixel, useViewport, type Viewport, type Window } from "./viewport.ts";

/** Segments are clipped to this range of pixels, since a canvas misplaces very distant points. */
const CLIP_RANGE = [-2000, 6000];
/** Tick labels closer than this many pixels to a corner are omitted. */
const TICK_MARGIN = 24;

/** A canvas with its viewport and theme. `context` works in CSS pixels. */
export interface DrawContext extends Viewport {
  context: CanvasRenderingContext2D;
  theme: Theme;
}

/** Calls `paint` in the next animation frame whenever one of `deps` has changed. */
export function useAnimationFrame(paint: () => void, deps: unknown[]) {
  // An error boundary only catches what is thrown while rendering.
  const [failure, setFailure] = useState<{ error: unknown } | null>(null);
  if (failure) throw failure.error;
  useLayoutEffect(() => {
    const requestId = requestAnimationFrame(() => {
      try {
        paint();
      } catch (error) {
        setFailure({ error });
      }
    });
    return () => cancelAnimationFrame(requestId);
  }, deps);
}

/** A canvas that calls `draw` when the viewport, the theme or one of `deps` changes. */
export function CanvasLayer({ draw, deps }: { draw(drawing: DrawContext): void; deps: unknown[] }) {
  const viewport = useViewport();
  const theme = useTheme();
  const canvasRef = useRef<HTMLCanvasElement>(null);
  useAnimationFrame(() => {
    const canvas = canvasRef.current!;
    const context = canvas.getContext("2d")!;
    const width = Math.round(viewport.width * viewport.pixelRatio);
    const height = Math.round(viewport.height * viewport.pixelRatio);
    if (canvas.width !== width || canvas.height !== height) {
      canvas.width = width;
      canvas.height = height;
    }
    context.reset();
    context.scale(width / viewport.width, height / viewport.height);
    context.lineJoin = "round";
    draw({ ...viewport, context, theme });
  }, [viewport, theme, ...deps]);
  return <canvas ref={canvasRef} aria-hidden="true" />;
}

/** How a path is stroked. Lengths are in CSS pixels. */
export interface StrokeStyle {
  color: string;
  width?: number;
  alpha?: number;
  dash?: number[];
}

/** Strokes the current path. */
export function strokePath({ context }: DrawContext, style: StrokeStyle) {
  context.strokeStyle = style.color;
  context.lineWidth = style.width ?? 1;
  context.globalAlpha = style.alpha ?? 1;
  context.setLineDash(style.dash ?? []);
  context.stroke();
  context.globalAlpha = 1;
}

/**
 * Begins a path of polylines from Python.
 *
 * @param path Interleaved x and y, as fractions of `window` from its bottom left. NaN separates
 * the polylines.
 */
export function tracePath(drawing: DrawContext, window: Window, path: Float32Array) {
  const { context } = drawing;
  const [left, bottom] = toPixel(drawing, [window[0], window[2]]);
  const [right, top] = toPixel(drawing, [window[1], window[3]]);
  let isConnected = false;
  context.beginPath();
  for (let index = 0; index < path.length; index += 2) {
    const x = left + path[index] * (right - left);
    const y = bottom + path[index + 1] * (top - bottom);
    if (Number.isNaN(x)) {
      isConnected = false;
    } else if (isConnected) {
      context.lineTo(x, y);
    } else {
      context.moveTo(x, y);
      isConnected = true;
    }
  }
}

function interpolatePoint(start: Point, end: Point, t: number): Point {
  return [start[0] + t * (end[0] - start[0]), start[1] + t * (end[1] - start[1])];
}

/** Begins a path of straight segments, given in plane coordinates. */
export function traceSegments(drawing: DrawContext, segments: [Point, Point][]) {
  const { context } = drawing;
  context.beginPath();
  for (const segment of segments) {
    const [start, end] = segment.map((point) => toPixel(drawing, point));
    // Liang–Barsky clipping: the visible part has parameters from tMin to tMax.
    let tMin = 0;
    let tMax = 1;
    for (const axis of [0, 1]) {
      const crossings = CLIP_RANGE.map((edge) => (edge - start[axis]) / (end[axis] - start[axis]));
      tMin = Math.max(tMin, Math.min(...crossings));
      tMax = Math.min(tMax, Math.max(...crossings));
    }
    if (!(tMin <= tMax)) continue;
    context.moveTo(...interpolatePoint(start, end, tMin));
    context.lineTo(...interpolatePoint(start, end, tMax));
  }
}

/** Begins a path along the infinite line through (x, y) with the given direction. */
export function traceLine(drawing: DrawContext, [x, y]: Point, direction: Point) {
  const [left, right, bottom, top] = drawing.window;
  const [dx, dy] = direction.map((component) => component / Math.hypot(...direction));
  const tCenter = ((left + right) / 2 - x) * dx + ((bottom + top) / 2 - y) * dy;
  const diagonal = Math.hypot(right - left, top - bottom);
  const getPoint = (t: number): Point => [x + t * dx, y + t * dy];
  traceSegments(drawing, [[getPoint(tCenter - diagonal), getPoint(tCenter + diagonal)]]);
}

/** Draws an arrow that stops `gap` pixels short of `tip`, to leave room for a handle. */
export function drawArrow(
  drawing: DrawContext,
  tail: Point,
  tip: Point,
  style: StrokeStyle,
  gap = 0,
) {
  const { context } = drawing;
  const [tailX, tailY] = toPixel(drawing, tail);
  const [tipX, tipY] = toPixel(drawing, tip);
  const length = Math.hypot(tipX - tailX, tipY - tailY);
  const headSize = 5 + 2 * (style.width ?? 1);
  const shaftFraction = Math.max(0, 1 - (gap + headSize / 2) / length);
  traceSegments(drawing, [[tail, interpolatePoint(tail, tip, shaftFraction)]]);
  strokePath(drawing, style);
  if (!(length > gap + headSize)) return;
  context.save();
  context.translate(tipX, tipY);
  context.rotate(Math.atan2(tipY - tailY, tipX - tailX));
  context.fillStyle = style.color;
  context.globalAlpha = style.alpha ?? 1;
  context.fill(new Path2D(`M${-gap} 0l${-headSize} ${headSize / 2}v${-headSize}z`));
  context.restore();
}

/** Draws tick labels along the bottom and left edges. Over a heatmap they are white on dark. */
export function drawTickLabels(drawing: DrawContext, isOverHeatmap = false) {
  const { context, theme, window, width, height } = drawing;
  context.font = `500 ${width > 640 ? 14 : 12}px ${theme.font}`;

  for (const axis of [0, 1]) {
    const [min, max] = window.slice(2 * axis);
    const axisLength = axis ? height : width;
    // A narrow window far from the origin needs more digits, and so has room for fewer labels.
    const digits = Math.min(15, 3 + Math.ceil(Math.log10(1 + Math.abs(min) / (max - min))));
    const tickCount = digits > 7 ? 2 : Math.min(5, axisLength / 42);

    for (const value of ticks(min, max, tickCount)) {
      const position = toPixel(drawing, [value, value])[axis];
      if (position < TICK_MARGIN || position > axisLength - TICK_MARGIN) continue;
      const label = formatLabel(value, digits);
      const labelWidth = context.measureText(label).width;
      const x = axis ? 7 : position - labelWidth / 2;
      const y = axis ? position + 4 : height - 7;
      context.beginPath();
      context.roundRect(x - 4, y - 12.5, labelWidth + 8, 16, 5);
      context.fillStyle = isOverHeatmap ? "#14121c" : theme.surface;
      context.globalAlpha = 0.65;
      context.fill();
      context.fillStyle = isOverHeatmap ? "#fff" : theme.muted;
      context.globalAlpha = 1;
      context.fillText(label, x, y);
    }
  }
}

/** Draws the two axes in `style`, and fainter grid lines, by default at round coordinates. */
export function drawGrid(
  drawing: DrawContext,
  grid?: Grid,
  style: StrokeStyle = { color: drawing.theme.border },
) {
  const [left, right, bottom, top] = drawing.window;
  const traceGrid = ({ xs, ys }: Grid) =>
    traceSegments(drawing, [
      ...xs.map((x): [Point, Point] => [[x, bottom], [x, top]]),
      ...ys.map((y): [Point, Point] => [[left, y], [right, y]]),
    ]);
  traceGrid(grid ?? { xs: ticks(left, right, 5), ys: ticks(bottom, top, 5) });
  strokePath(drawing, { ...style, alpha: (style.alpha ?? 1) * 0.45 });
  traceGrid({ xs: [0], ys: [0] });
  strokePath(drawing, style);
}

/** Draws the images of the grid, the axes and the unit square. */
export function drawWarpedGrid(drawing: DrawContext, grid: WarpedGrid, isOverHeatmap = false) {
  const { context, theme } = drawing;
  const isSmall = drawing.width < 240;
  const color = isOverHeatmap ? "#160b2b" : theme.foreground;
  const width = Math.max(1 / drawing.pixelRatio, Math.min(1.6, drawing.width / 400));
  function drawPath(path: Float32Array, style: StrokeStyle & { width: number }) {
    tracePath(drawing, grid.window, path);
    if (isOverHeatmap) strokePath(drawing, { color: "#fff", width: style.width + 1.5, alpha: 0.5 });
    strokePath(drawing, style);
  }
  drawPath(grid.horizontal, { color: isOverHeatmap ? "#024f4a" : theme.horizontal, width });
  drawPath(grid.vertical, { color: isOverHeatmap ? "#3d1587" : theme.vertical, width });
  drawPath(grid.axes, { color, width: isSmall ? width : 1.5, alpha: 0.7 });
  drawPath(grid.square, { color, width: isSmall ? 1.25 : 2.25 });
  if (grid.square.some(Number.isNaN)) return;
  context.fillStyle = color;
  context.globalAlpha = 0.14;
  context.fill();
  context.globalAlpha = 1;
}
