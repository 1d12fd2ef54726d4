/** Color lookups in the palettes that Python generates. */

import type { ColorScale } from "../generated/wire.ts";
import palettes from "./palettes.json" with { type: "json" };

/** The flags of a raster's pixel code, above its 8-bit level. */
export const PIXEL_FLAGS = palettes.marks;

/** Returns the color of `level` as six hexadecimal digits. */
export function getPaletteColor(palette: ColorScale["palette"], level: number): string {
  return palettes.colors[palette].slice(6 * level, 6 * level + 6);
}

/** Returns the CSS color that a class map has where class `index` is certain. Colors repeat. */
export function getClassMapColor(index: number): string {
  const { shadeCount } = palettes.classMap;
  return `#${getPaletteColor("classes", (index % palettes.classes.length + 1) * shadeCount - 1)}`;
}

/** Returns each level's pixel in ImageData's layout, followed by a contrasting shade of each. */
export function createColorTable(palette: ColorScale["palette"]): Uint32Array {
  const levelCount = palettes.colors[palette].length / 6;
  const bytes = new Uint8Array(8 * levelCount).fill(255);
  for (let level = 0; level < levelCount; level++) {
    const rgb = getPaletteColor(palette, level).match(/../g)!.map((pair) => parseInt(pair, 16));
    const isLight = 0.3 * rgb[0] + 0.6 * rgb[1] + 0.1 * rgb[2] > 90;
    bytes.set(rgb, 4 * level);
    bytes.set(rgb.map((value) => isLight ? value * 0.7 : value + 90), 4 * (levelCount + level));
  }
  return new Uint32Array(bytes.buffer);
}
