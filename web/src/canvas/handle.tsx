/** Elements that are positioned at a point of the plane. */

import type { ComponentChildren } from "preact";
import { useEffect, useRef } from "preact/hooks";
import { formatPoint } from "../controls/numbers.ts";
import { type Point, useLab } from "../session/lab.ts";
import { ARROW_DIRECTIONS } from "./navigation.ts";
import {
  fromFraction,
  getPointerFraction,
  isInsideWindow,
  toFraction,
  useViewport,
  type Window,
} from "./viewport.ts";

/** A round coordinate within this many pixels attracts a dragged point. */
const SNAP_DISTANCE = 2.5;

interface HandleProps {
  label: string;
  at: Point;
  /** The class of its color: content, gate, point or target. */
  accent: string;
  onMove(point: Point): void;
  children?: ComponentChildren;
}

/** A point to drag, or to move with the arrow keys. Outside the window, it is shown at the edge. */
export function Handle({ label, at, accent, onMove, children }: HandleProps) {
  const lab = useLab();
  const { window, width, height } = useViewport();
  // The handle's offset from the pointer, as fractions of the window, during a drag.
  const dragOffset = useRef<Point | null>(null);
  const fraction = toFraction(window, at);
  const isInView = fraction.every((value) => value >= 0.01 && value <= 0.99);
  const [x, y] = isInView
    ? fraction
    : fraction.map((value) => Math.min(0.97, Math.max(0.03, value || 0)));

  function getPointer(event: PointerEvent): Point {
    return getPointerFraction((event.currentTarget as Element).parentElement!, event);
  }

  function beginDrag(event: PointerEvent) {
    if (event.button !== 0) return;
    (event.currentTarget as Element).setPointerCapture(event.pointerId);
    const [pointerX, pointerY] = getPointer(event);
    dragOffset.current = [x - pointerX, y - pointerY];
    lab.beginGesture();
  }

  function continueDrag(event: PointerEvent) {
    if (!dragOffset.current) return;
    const [pointerX, pointerY] = getPointer(event);
    const [offsetX, offsetY] = dragOffset.current;
    const point = fromFraction(window, [pointerX + offsetX, pointerY + offsetY]);
    onMove(snapPoint(window, point, width));
  }

  function endDrag() {
    if (!dragOffset.current) return;
    dragOffset.current = null;
    lab.endGesture();
  }

  function handleKeyDown(event: KeyboardEvent) {
    const direction = ARROW_DIRECTIONS[event.key];
    if (!direction) return;
    event.preventDefault();
    const point = at.map((value, axis) => {
      if (!direction[axis]) return value;
      const step = getDecimalStep(window, axis, 20) / (event.shiftKey ? 10 : 1);
      return roundToStep(value + direction[axis] * step, step * 1e-6);
    });
    onMove(point as Point);
  }

  useEffect(() => endDrag, []);
  return (
    <button
      type="button"
      class={isInView ? `handle ${accent}` : `handle ${accent} out-of-view`}
      style={{ translate: `${x * width}px ${y * height}px` }}
      aria-label={label}
      aria-roledescription="draggable point"
      aria-description={`At ${formatPoint(at, 3)}. Arrow keys move it; with Shift, finely.`}
      onPointerDown={beginDrag}
      onPointerMove={continueDrag}
      onLostPointerCapture={endDrag}
      onKeyDown={handleKeyDown}
    >
      <span aria-hidden="true">{children}</span>
    </button>
  );
}

function getExtent(window: Window, axis: number): number {
  return window[2 * axis + 1] - window[2 * axis];
}

/** Returns the largest power of ten that fits `stepCount` times along an axis of `window`. */
function getDecimalStep(window: Window, axis: number, stepCount: number): number {
  return 10 ** Math.floor(Math.log10(getExtent(window, axis) / stepCount));
}

function roundToStep(value: number, step: number): number {
  return Number((Math.round(value / step) * step).toPrecision(15));
}

/** Rounds `point` to about a pixel, or to a nearby round coordinate, so that zero can be hit. */
export function snapPoint(window: Window, point: Point, pixelCount: number): Point {
  return point.map((value, axis) => {
    const pixelSize = getExtent(window, axis) / pixelCount;
    const coarse = roundToStep(value, getDecimalStep(window, axis, 2) / 2);
    if (Math.abs(coarse - value) < SNAP_DISTANCE * pixelSize) return coarse;
    return roundToStep(value, getDecimalStep(window, axis, pixelCount / 2));
  }) as Point;
}

interface MarkerProps {
  at: Point;
  class: string;
  children?: ComponentChildren;
}

/** A dot with an optional label. It is omitted outside the window. */
export function Marker({ at, class: className, children }: MarkerProps) {
  const { window, width, height } = useViewport();
  const [x, y] = toFraction(window, at);
  if (!isInsideWindow([x, y])) return null;
  return (
    <span
      class={x > 0.75 ? `marker ${className} flipped` : `marker ${className}`}
      style={{ translate: `${x * width}px ${y * height}px` }}
      aria-hidden="true"
    >
      {children && <span>{children}</span>}
    </span>
  );
}
