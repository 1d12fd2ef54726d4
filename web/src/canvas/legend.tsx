/** The color bar and legend of a heatmap. */

import type { ComponentChildren } from "preact";
import { useMemo } from "preact/hooks";
import type { ColorScale, Raster } from "../generated/wire.ts";
import { getPaletteColor, PIXEL_FLAGS } from "./colors.ts";

const FLAG_LABELS: [flag: keyof typeof PIXEL_FLAGS, label: string][] = [
  ["VOID", "exactly zero"],
  ["FLATTENED", "flattened onto a line"],
  ["FOLDED", "folded over"],
  ["UNDEFINED", "undefined or overflowing"],
  ["DISAGREES", "differences are wrong here"],
];
const GRADIENT_LEVELS = Array.from({ length: 18 }, (_, index) => 15 * index);

/** Centers a tick label, except at the ends of the bar, where it would overflow. */
function getTickTranslation(fraction: number): string {
  if (fraction < 0.02) return "0%";
  return fraction > 0.98 ? "-100%" : "-50%";
}

/** The gradient and ticks of `scale`. */
export function ColorBar({ scale }: { scale: ColorScale }) {
  const background = useMemo(() => {
    const stops = GRADIENT_LEVELS.map((level) => `#${getPaletteColor(scale.palette, level)}`);
    return `linear-gradient(to right, ${stops})`;
  }, [scale.palette]);
  const range = `${scale.ticks[0][1]} to ${scale.ticks.at(-1)![1]}`;
  return (
    <div class="bar" role="img" aria-label={`Colour scale: ${scale.title}, ${range}`}>
      <div style={{ background }} />
      {scale.ticks.map(([fraction, label], index) => (
        <span
          key={index}
          style={{ left: `${100 * fraction}%`, translate: getTickTranslation(fraction) }}
        >
          {label}
        </span>
      ))}
    </div>
  );
}

/** The legend entry for the pixels beyond one end of the scale. */
function OffScaleEntry({ scale, end }: { scale: ColorScale; end: "below" | "above" }) {
  // The determinant's small sizes are in the middle of its scale, and large ones have either hue.
  const colors = scale.palette === "area"
    ? { below: getPaletteColor("area", 128), above: "404048" }
    : { below: getPaletteColor(scale.palette, 0), above: getPaletteColor(scale.palette, 255) };
  return (
    <li>
      <i class={`off-scale ${end}`} style={{ "--swatch-color": `#${colors[end]}` }} />
      {scale[end]}
    </li>
  );
}

/** The color bar of `raster`, and an entry for each flag in it. `children` are further entries. */
export function Legend({ raster, children }: { raster: Raster; children?: ComponentChildren }) {
  const { scale } = raster;
  // Exact zero is always listed, so that the reader can tell when no pixel has it.
  const flags = raster.flags | (scale.palette === "value" ? 0 : PIXEL_FLAGS.VOID);
  return (
    <div class="legend">
      <ColorBar scale={scale} />
      <ul>
        {FLAG_LABELS.filter(([flag]) => flags & PIXEL_FLAGS[flag]).map(([flag, label]) => (
          <li key={flag}>
            <i class={flag.toLowerCase()} />
            {label}
          </li>
        ))}
        {(flags & PIXEL_FLAGS.BELOW) > 0 && <OffScaleEntry scale={scale} end="below" />}
        {(flags & PIXEL_FLAGS.ABOVE) > 0 && <OffScaleEntry scale={scale} end="above" />}
        {children}
      </ul>
    </div>
  );
}
