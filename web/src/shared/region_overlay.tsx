/** Regions and creases as a layer of a pane, and their legend. */

import { useMemo } from "preact/hooks";
import type { RegionOverlay } from "../generated/wire.ts";
import { CanvasLayer, type DrawContext, strokePath } from "../canvas/drawing.tsx";
import { useTheme } from "../canvas/theme.ts";
import { getLayerTransform, useViewport, ViewportContext } from "../canvas/viewport.ts";

import { REGION_COLOR_COUNT } from "../python_constants.ts";

const DENSE_REGION_COUNT = 1000;
const MAX_LEGEND_LAYERS = 6;

/** Muted tints, so that the creases stand out. Adjacent hues differ in lightness too. */
function getTint(color: number, isDark: boolean): string {
  const lightness = (isDark ? 0.27 : 0.87) + 0.04 * (color % 3);
  return `oklch(${lightness} ${isDark ? 0.045 : 0.05} ${360 * color / REGION_COLOR_COUNT})`;
}

/** Returns the stroke of a layer's creases. Each layer has its own hue, and later ones are thinner. */
function getCreaseStyle(
  layer: number,
  layerCount: number,
  isDark: boolean,
  isOverHeatmap: boolean,
) {
  const depth = layer / Math.max(1, layerCount - 1);
  if (isOverHeatmap) {
    // Cool colors contrast with the heatmap's warm ones.
    const color = layer ? `oklch(${1.05 - 0.5 * depth} 0.14 ${150 + 100 * depth})` : "#fff";
    return { color, width: 2 - 0.6 * depth };
  }
  const lightness = isDark ? 0.8 : 0.54;
  const firstLayerColor = isDark ? "#fff" : "#1b1d26";
  const chroma = isDark ? 0.13 : 0.17;
  const color = layer ? `oklch(${lightness} ${chroma} ${400 - 175 * depth})` : firstLayerColor;
  return { color, width: 2.2 - 1.2 * Math.sqrt(depth) };
}

/** Returns the tints as packed RGBA pixels. */
function createTintPixels(isDark: boolean): Uint32Array {
  const context = new OffscreenCanvas(REGION_COLOR_COUNT, 1).getContext("2d", {
    willReadFrequently: true,
  })!;
  for (let color = 0; color < REGION_COLOR_COUNT; color++) {
    context.fillStyle = getTint(color, isDark);
    context.fillRect(color, 0, 1, 1);
  }
  return new Uint32Array(context.getImageData(0, 0, REGION_COLOR_COUNT, 1).data.buffer);
}

/** Fills the regions by scanline, which is much faster than paths for many small convex polygons. */
function fillRegions(
  { context }: DrawContext,
  { vertices, polygon_starts: polygonStarts, colors }: RegionOverlay,
  tints: Uint32Array,
) {
  const { width, height } = context.canvas;
  const image = new ImageData(width, height);
  const pixels = new Uint32Array(image.data.buffer).fill(tints[0]);
  const lefts = new Int32Array(height + 1);
  const rights = new Int32Array(height + 1);
  for (let region = 0; region < colors.length; region++) {
    let top = height;
    let bottom = 0;
    // Each edge, from corner `from` to corner `to`, sets one boundary of the rows that it spans.
    for (
      let to = polygonStarts[region], from = polygonStarts[region + 1] - 1;
      to < polygonStarts[region + 1];
      from = to++
    ) {
      const x = vertices[2 * from] * width;
      const y = (1 - vertices[2 * from + 1]) * height;
      const endY = (1 - vertices[2 * to + 1]) * height;
      const slope = (vertices[2 * to] * width - x) / (endY - y);
      // The corners are counterclockwise, so a downward edge is a left boundary.
      const boundary = endY > y ? lefts : rights;
      const firstRow = Math.max(0, Math.round(Math.min(y, endY)));
      const endRow = Math.min(height, Math.round(Math.max(y, endY)));
      for (let row = firstRow; row < endRow; row++) {
        boundary[row] = x + (row + 0.5 - y) * slope + 0.5;
      }
      top = Math.min(top, firstRow);
      bottom = Math.max(bottom, endRow);
    }
    const color = tints[colors[region]];
    for (let row = top; row < bottom; row++) {
      const endIndex = row * width + rights[row];
      for (let index = row * width + lefts[row]; index < endIndex; index++) pixels[index] = color;
    }
  }
  context.putImageData(image, 0, 0);
}

function drawCreases(
  drawing: DrawContext,
  { lines, layer_starts: starts, count }: RegionOverlay,
  isOverHeatmap: boolean,
) {
  const { context, width, height } = drawing;
  const layerCount = starts.length - 1;
  // Dense creases are thinned to hairlines, which are also much faster to draw.
  const density = count || lines.length / 100;
  const widthScale = Math.min(1, width / Math.sqrt(density) / 26);
  for (let layer = layerCount - 1; layer >= 0; layer--) {
    const style = getCreaseStyle(layer, layerCount, drawing.theme.isDark, isOverHeatmap);
    const idealWidth = style.width * widthScale;
    const thickness = idealWidth < 1.1 && density > DENSE_REGION_COUNT
      ? Math.min(idealWidth, 1 / drawing.pixelRatio)
      : idealWidth;
    context.beginPath();
    for (let index = 4 * starts[layer]; index < 4 * starts[layer + 1]; index += 4) {
      context.moveTo(lines[index] * width, (1 - lines[index + 1]) * height);
      context.lineTo(lines[index + 2] * width, (1 - lines[index + 3]) * height);
    }
    if (isOverHeatmap && !layer && density < DENSE_REGION_COUNT) {
      strokePath(drawing, { color: "#1a1024", width: thickness + 1.2, alpha: 0.3 });
    }
    strokePath(drawing, { color: style.color, width: thickness });
  }
}

interface RegionLayerProps {
  overlay: RegionOverlay;
  /** Whether to fill the regions. If not, the creases are styled for a heatmap below them. */
  isFilled?: boolean;
  creases?: boolean;
  stale?: boolean;
}

/** Draws `overlay` once in its own window. Panning only transforms the canvas. */
export function RegionLayer(
  { overlay, isFilled = false, creases = true, stale }: RegionLayerProps,
) {
  const { window, width, height, pixelRatio } = useViewport();
  const layerWindow = overlay.window;
  const viewport = useMemo(
    () => ({ window: layerWindow, width, height, pixelRatio }),
    [...layerWindow, width, height, pixelRatio],
  );
  const { isDark } = useTheme();
  const tints = useMemo(() => createTintPixels(isDark), [isDark]);
  return (
    <div
      class={stale ? "region-layer stale" : "region-layer"}
      style={{ transform: getLayerTransform(window, layerWindow) }}
    >
      <ViewportContext.Provider value={viewport}>
        <CanvasLayer
          deps={[overlay, isFilled, creases]}
          draw={(drawing) => {
            if (isFilled) fillRegions(drawing, overlay, tints);
            if (creases) drawCreases(drawing, overlay, !isFilled);
          }}
        />
      </ViewportContext.Provider>
    </div>
  );
}

/** The crease colors of up to six evenly spaced layers. */
export function CreaseLegend({ overlay, isFilled }: RegionLayerProps) {
  const isDark = useTheme().isDark;
  const layerCount = overlay.layer_starts.length - 1;
  if (overlay.kind === "none" || !layerCount) return null;
  const count = Math.min(layerCount, MAX_LEGEND_LAYERS);
  const listedLayers = Array.from(
    { length: count },
    (_, index) => Math.round(index * (layerCount - 1) / Math.max(1, count - 1)),
  );
  return (
    <p class="crease-legend hint">
      {overlay.kind === "regions" ? "Creases" : "Zero contours"} of layer
      {listedLayers.map((layer) => {
        const { color, width } = getCreaseStyle(layer, layerCount, isDark, !isFilled);
        return (
          <span key={layer}>
            <i
              class={isFilled ? "" : "on-heatmap"}
              style={{ color, "--line-width": `${width}px` }}
            />
            {layer + 1}
          </span>
        );
      })}
    </p>
  );
}
