/** Panning and zooming by mouse, touch and keyboard, without trapping the page's scroll. */

import type { RefObject } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { type Point, useLab } from "../session/lab.ts";
import { fromFraction, getPointerFraction, transformWindow, type Window } from "./viewport.ts";

/** A pane's window and its input callbacks. Points are in plane coordinates. */
export interface NavigationProps {
  window: Window;
  /** Without this the pane does not pan or zoom. */
  onWindowChange?(window: Window): void;
  onReset?(): void;
  onHover?(point: Point | null): void;
  /** A click or tap that did not drag; or Enter, for the center of the pane. */
  onPick?(point: Point): void;
  /** If given, a drag calls this instead of panning. Shift or two fingers still pan. */
  onPaint?(point: Point): void;
}

/** The unit vector of each arrow key, with y upward. */
export const ARROW_DIRECTIONS: Record<string, Point> = {
  ArrowLeft: [-1, 0],
  ArrowRight: [1, 0],
  ArrowUp: [0, 1],
  ArrowDown: [0, -1],
};
/** The center of a pane, as fractions. */
export const CENTER: Point = [0.5, 0.5];

const ZOOM_FACTORS: Record<string, number> = { "+": 1.25, "=": 1.25, "-": 0.8 };
const DRAG_THRESHOLD_PIXELS = 4;
const WHEEL_LINE_PIXELS = 16;
const MAX_WHEEL_PIXELS = 40;
const WHEEL_PIXELS_PER_DOUBLING = 100;
/** Wheel events closer together than this belong to one gesture. */
const WHEEL_GESTURE_TIMEOUT_MS = 150;
const HINT_DURATION_MS = 1200;

/** Handles input on an element. Returns a hint to show while the user scrolls over it, or "". */
export function useNavigation(ref: RefObject<HTMLElement | null>, props: NavigationProps): string {
  const lab = useLab();
  const [hint, setHint] = useState("");
  const latest = useRef(props);
  latest.current = { ...props };

  useEffect(() => {
    const element = ref.current!;
    // The last position of each pressed pointer, as fractions of the element.
    const pointers = new Map<number, Point>();
    let hasDragged = false;
    let isPainting = false;
    let wheelTimer: ReturnType<typeof setTimeout> | undefined;
    let hintTimer: ReturnType<typeof setTimeout> | undefined;

    function moveWindow(from: Point, to: Point, zoom = 1) {
      // Events can come faster than renders, and each must build on the last.
      latest.current.window = transformWindow(latest.current.window, from, to, zoom);
      latest.current.onWindowChange?.(latest.current.window);
    }

    function getPoint(event: MouseEvent): Point {
      return fromFraction(latest.current.window, getPointerFraction(element, event));
    }

    function handlePointerDown(event: PointerEvent) {
      if (event.button !== 0 || (event.target as Element).closest("button")) return;
      element.setPointerCapture(event.pointerId);
      pointers.set(event.pointerId, getPointerFraction(element, event));
      hasDragged = pointers.size > 1;
      isPainting = !!latest.current.onPaint && !event.shiftKey && !hasDragged;
      if (pointers.size === 1) lab.beginGesture();
      if (isPainting) latest.current.onPaint!(getPoint(event));
    }

    function handlePointerMove(event: PointerEvent) {
      const from = pointers.get(event.pointerId);
      if (!from) return;
      const to = getPointerFraction(element, event);
      hasDragged ||= getDistance(from, to) * element.clientWidth > DRAG_THRESHOLD_PIXELS;
      if (!hasDragged) return;
      pointers.set(event.pointerId, to);
      const other = [...pointers].find(([id]) => id !== event.pointerId)?.[1];
      if (isPainting) {
        latest.current.onPaint?.(getPoint(event));
      } else if (other) {
        const zoom = getDistance(to, other) / getDistance(from, other);
        moveWindow(getMidpoint(from, other), getMidpoint(to, other), zoom);
      } else {
        moveWindow(from, to);
      }
    }

    function handlePointerEnd(event: PointerEvent) {
      if (!pointers.delete(event.pointerId) || pointers.size) return;
      const isClick = event.type === "pointerup" && !hasDragged && !isPainting;
      if (isClick) latest.current.onPick?.(getPoint(event));
      lab.endGesture();
    }

    function handleTouchMove(event: TouchEvent) {
      // One finger may scroll the page; two pan and zoom the pane.
      if (pointers.size > 1 && event.cancelable) event.preventDefault();
    }

    function handleWheel(event: WheelEvent) {
      if (!latest.current.onWindowChange) return;
      if (!event.ctrlKey && !event.metaKey) {
        setHint("Hold Ctrl or ⌘ and scroll to zoom");
        clearTimeout(hintTimer);
        hintTimer = setTimeout(() => setHint(""), HINT_DURATION_MS);
        return;
      }
      event.preventDefault();
      if (wheelTimer === undefined) lab.beginGesture();
      clearTimeout(wheelTimer);
      wheelTimer = setTimeout(() => {
        wheelTimer = undefined;
        lab.endGesture();
      }, WHEEL_GESTURE_TIMEOUT_MS);
      const pixels = event.deltaY * (event.deltaMode ? WHEEL_LINE_PIXELS : 1);
      const clamped = Math.max(-MAX_WHEEL_PIXELS, Math.min(MAX_WHEEL_PIXELS, pixels));
      const anchor = getPointerFraction(element, event);
      moveWindow(anchor, anchor, 2 ** (-clamped / WHEEL_PIXELS_PER_DOUBLING));
    }

    function handleKeyDown(event: KeyboardEvent) {
      if (event.target !== element || event.ctrlKey || event.metaKey || event.altKey) return;
      const { onPick, onPaint, onReset, window } = latest.current;
      const direction = ARROW_DIRECTIONS[event.key];
      if (direction) moveWindow(CENTER, [0.5 - direction[0] / 10, 0.5 + direction[1] / 10]);
      else if (ZOOM_FACTORS[event.key]) moveWindow(CENTER, CENTER, ZOOM_FACTORS[event.key]);
      else if (event.key === "0") onReset?.();
      else if (event.key === "Enter") (onPaint ?? onPick)?.(fromFraction(window, CENTER));
      else return;
      event.preventDefault();
    }

    const listeners = new AbortController();
    const options = { signal: listeners.signal, passive: false };
    element.addEventListener("pointerdown", handlePointerDown, options);
    element.addEventListener("pointermove", handlePointerMove, options);
    element.addEventListener("pointerup", handlePointerEnd, options);
    element.addEventListener("pointercancel", handlePointerEnd, options);
    element.addEventListener("touchmove", handleTouchMove, options);
    element.addEventListener("wheel", handleWheel, options);
    element.addEventListener("keydown", handleKeyDown, options);
    return () => {
      listeners.abort();
      clearTimeout(hintTimer);
      latest.current.onHover?.(null);
      if (pointers.size) lab.endGesture();
    };
  }, []);
  return hint;
}

/** The result is positive, so it is safe to divide by. */
function getDistance(a: Point, b: Point): number {
  return Math.max(1e-3, Math.hypot(a[0] - b[0], a[1] - b[1]));
}

function getMidpoint(a: Point, b: Point): Point {
  return [(a[0] + b[0]) / 2, (a[1] + b[1]) / 2];
}
