/** A raster from Python as a layer of a pane. */

import { useMemo, useRef } from "preact/hooks";
import type { Raster } from "../generated/wire.ts";
import { createColorTable, PIXEL_FLAGS } from "./colors.ts";
import { useAnimationFrame } from "./drawing.tsx";
import { Marker } from "./handle.tsx";
import palettes from "./palettes.json" with { type: "json" };
import { getLayerTransform, useViewport } from "./viewport.ts";

const LEVEL_COUNT = 256;
// Pixels in ImageData's little-endian layout, 0xAABBGGRR.
const DISAGREEMENT_PIXEL = 0xffffe619;
const UNDEFINED_PIXEL = 0xff948c8a;
const UNDEFINED_HATCH_PIXEL = 0xff6a6260;
const ZERO_PIXEL = 0xff000000;
const ZERO_HATCH_PIXEL = 0xff8a8080;

/** Returns one square tile of a pattern of upward chevrons. */
function createChevronTile(size: number): Uint8Array {
  return Uint8Array.from({ length: size * size }, (_, index) => {
    const distance = Math.abs(index % size - Math.floor(size / 2));
    const depth = Math.floor(index / size) - Math.floor(size / 3) - distance;
    return Number(distance <= size / 6 && depth >= 0 && depth < Math.max(1, size / 16));
  });
}

/** `scale` is raster pixels per CSS pixel, so that patterns keep their size on screen. */
function paintRaster(pixels: Uint32Array, raster: Raster, colors: Uint32Array, scale: number) {
  const { codes, resolution: size } = raster;
  const period = Math.max(4, Math.round(10 * scale));
  const thickness = Math.max(1, Math.round(2 * scale));
  // Indexed by x or y this gives a grid, and by x + y a diagonal hatch.
  const stripes = Uint8Array.from({ length: 2 * size }, (_, i) => Number(i % period < thickness));
  const tileSize = 3 * period;
  const chevrons = createChevronTile(tileSize);
  const isClassMap = raster.scale.palette === "classes";
  const { firstCode } = palettes.classMap;
  // A model can have more classes than the palette, whose colors then repeat.
  const paletteSize = colors.length / 2;
  const { VOID, UNDEFINED, FLATTENED, FOLDED, DISAGREES, BELOW, ABOVE } = PIXEL_FLAGS;
  let index = 0;
  for (let y = 0; y < size; y++) {
    const upwardRow = y % tileSize * tileSize;
    const downwardRow = (tileSize - 1) * tileSize - upwardRow;
    for (let x = 0; x < size; x++, index++) {
      const code = codes[index];
      if (code < LEVEL_COUNT) {
        pixels[index] = colors[code];
      } else if (isClassMap && code >= firstCode) {
        pixels[index] = colors[(code - firstCode) % paletteSize];
      } else if (
        // A disagreement is cross-hatched, and solid within two pixels of its edge.
        code & DISAGREES &&
        (stripes[x + y] || stripes[size + x - y] ||
          !(codes[index + 2] & codes[index - 2] & DISAGREES))
      ) {
        pixels[index] = DISAGREEMENT_PIXEL;
      } else if (code & UNDEFINED) {
        pixels[index] = stripes[x] | stripes[y] ? UNDEFINED_HATCH_PIXEL : UNDEFINED_PIXEL;
      } else if (code & VOID) {
        pixels[index] = code & FLATTENED && stripes[x + y] ? ZERO_HATCH_PIXEL : ZERO_PIXEL;
      } else {
        const isHatch = code & FLATTENED
          ? stripes[x + y]
          : code & FOLDED && stripes[x] & stripes[y];
        const isChevron = code & (ABOVE | BELOW) &&
          chevrons[(code & ABOVE ? upwardRow : downwardRow) + x % tileSize];
        const level = code & (LEVEL_COUNT - 1);
        pixels[index] = colors[isHatch || isChevron ? LEVEL_COUNT + level : level];
      }
    }
  }
  if (raster.labels) outlineClasses(pixels, raster, colors);
}

/** Shades the pixels on both sides of each boundary between two classes. */
function outlineClasses(
  pixels: Uint32Array,
  { codes, resolution: size }: Raster,
  colors: Uint32Array,
) {
  const { firstCode, shadeCount } = palettes.classMap;
  const shadedOffset = colors.length / 2 - firstCode;
  const getClass = (index: number) => Math.floor((codes[index] - firstCode) / shadeCount);
  const outlinePair = (first: number, second: number) => {
    if (getClass(first) === getClass(second)) return;
    for (const index of [first, second]) {
      if (codes[index] >= firstCode) pixels[index] = colors[codes[index] + shadedOffset];
    }
  };
  for (let index = 0; index < codes.length; index++) {
    if (index % size) outlinePair(index, index - 1);
    if (index >= size) outlinePair(index, index - size);
  }
}

/** Displays `raster` at its own window, so that it follows a pan before Python has answered. */
export function Heatmap(
  { raster, labels = raster.labels }: { raster: Raster; labels?: Raster["labels"] },
) {
  const { window, width } = useViewport();
  const canvasRef = useRef<HTMLCanvasElement>(null);
  const imageRef = useRef<ImageData | null>(null);
  const colors = useMemo(() => createColorTable(raster.scale.palette), [raster.scale.palette]);
  useAnimationFrame(() => {
    const size = raster.resolution;
    const canvas = canvasRef.current!;
    if (imageRef.current?.width !== size) {
      imageRef.current = new ImageData(size, size);
      canvas.width = size;
      canvas.height = size;
    }
    paintRaster(new Uint32Array(imageRef.current.data.buffer), raster, colors, size / width);
    canvas.getContext("2d")!.putImageData(imageRef.current, 0, 0);
  }, [raster, width]);
  const transform = getLayerTransform(window, raster.window);
  return (
    <>
      <canvas class="heatmap" ref={canvasRef} style={{ transform }} aria-hidden="true" />
      {labels?.map(({ text, point }, index) => (
        <Marker key={index} at={point} class="region-label">{text}</Marker>
      ))}
    </>
  );
}
