/** Conversions between plane coordinates and a pane's pixels. */

import { createContext } from "preact";
import { useContext } from "preact/hooks";
import type { Point } from "../session/lab.ts";

/** A rectangle of the plane. */
export type Window = [xMin: number, xMax: number, yMin: number, yMax: number];

/** A window, and the size in CSS pixels at which it is displayed. */
export interface Viewport {
  window: Window;
  width: number;
  height: number;
  /** Device pixels per CSS pixel, including any CSS scaling. */
  pixelRatio: number;
}

/** The unit square. */
export const UNIT_WINDOW: Window = [0, 1, 0, 1];

/** Zooming stops a little before floats would overflow, or fail to tell pixels apart. */
const MIN_EXTENT = 1e-290;
const MIN_RELATIVE_EXTENT = 1e-11;
const MAX_EXTENT = 1e90;

/** Provides a surface's viewport to its layers. */
export const ViewportContext = createContext<Viewport>(null!);

/** Returns the viewport of the enclosing surface. */
export function useViewport(): Viewport {
  return useContext(ViewportContext);
}

/** Inside an exported image, the pixel ratio that overrides the screen's. */
export const PixelRatioContext = createContext<number | null>(null);

/** Converts a point to fractions of `window`, measured from its top left. */
export function toFraction([left, right, bottom, top]: Window, [x, y]: Point): Point {
  return [(x - left) / (right - left), (top - y) / (top - bottom)];
}

/** The inverse of `toFraction`. */
export function fromFraction([left, right, bottom, top]: Window, [x, y]: Point): Point {
  return [left + x * (right - left), top - y * (top - bottom)];
}

/** Converts a point to CSS pixels, measured from the viewport's top left. */
export function toPixel({ window, width, height }: Viewport, point: Point): Point {
  const [x, y] = toFraction(window, point);
  return [x * width, y * height];
}

/** Whether a result of `toFraction` lies in the window. False for NaN. */
export function isInsideWindow(fraction: Point): boolean {
  return fraction.every((value) => value >= 0 && value <= 1);
}

/** Returns the pointer's position as fractions of `element`. It allows for CSS scaling. */
export function getPointerFraction(element: Element, { clientX, clientY }: MouseEvent): Point {
  const box = element.getBoundingClientRect();
  return [(clientX - box.left) / box.width, (clientY - box.top) / box.height];
}

/** Returns the CSS transform that places a full-size layer for `layerWindow` within `window`. */
export function getLayerTransform(window: Window, layerWindow: Window): string {
  const [left, top] = toFraction(window, [layerWindow[0], layerWindow[3]]);
  const [right, bottom] = toFraction(window, [layerWindow[1], layerWindow[2]]);
  return `translate(${100 * left}%, ${100 * top}%) scale(${right - left}, ${bottom - top})`;
}

/** Pans and zooms `window`, so that the point at fraction `from` moves to fraction `to`. */
export function transformWindow(window: Window, from: Point, to: Point, zoom = 1): Window {
  const [x, y] = fromFraction(window, from);
  const width = (window[1] - window[0]) / zoom;
  const height = (window[3] - window[2]) / zoom;
  const isResolvable = width > Math.max(MIN_EXTENT, MIN_RELATIVE_EXTENT * Math.abs(x)) &&
    height > Math.max(MIN_EXTENT, MIN_RELATIVE_EXTENT * Math.abs(y));
  if (zoom > 1 && !isResolvable) return window;
  if (zoom < 1 && Math.max(width, height) > MAX_EXTENT) return window;
  const left = x - to[0] * width;
  const top = y + to[1] * height;
  return [left, left + width, top - height, top];
}
