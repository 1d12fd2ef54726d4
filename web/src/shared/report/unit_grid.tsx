/** Every unit of one site, colored by how often it is active. */

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { formatPercent } from "../../controls/numbers.ts";
import type { ColorScale, ReportSite, ReportUnits } from "../../generated/wire.ts";
import { ColorBar } from "../../canvas/legend.tsx";
import { getPaletteColor } from "../../canvas/colors.ts";
import { UNIT_COLOR_CODES } from "../../python_constants.ts";

const { SILENT, DEAD, BROKEN } = UNIT_COLOR_CODES;
const VERDICT_COLORS: Record<number, string> = {
  [SILENT]: "#000",
  [DEAD]: "#c62828",
  [BROKEN]: "#8a8c94",
};

// Lengths in canvas pixels.
const CANVAS_WIDTH = 1280;
const MIN_CELL_SIZE_WITH_GAP = 8;
const MIN_CELL_SIZE_WITH_CROSS = 5;

/** Returns the CSS color of a unit's color `code`. */
function getUnitColor(code: number): string {
  return VERDICT_COLORS[code] ?? `#${getPaletteColor("size", code)}`;
}

interface UnitGridProps {
  site: ReportSite;
  /** Shown in place of the grid if `site` has no data for each unit. */
  sortedColors: number[];
  scale: ColorScale;
}

/** Shows the units of `site`, and their legend. */
export function UnitGrid({ site, sortedColors, scale }: UnitGridProps) {
  return (
    <section>
      <div class="pane-header">
        <h2>Units</h2>
        <span class="hint">
          {site.units ? "how often each is active" : "sorted by how often they are active"}
        </span>
      </div>
      <div class="unit-grid">
        {site.units
          ? <UnitCanvas units={site.units} siteName={site.name} />
          : <ColorStrip codes={sortedColors} />}
      </div>
      <div class="legend">
        <ColorBar scale={scale} />
        <ul>
          {(["silent", "dead", "broken"] as const).map((verdict) =>
            (verdict !== "broken" || sortedColors.includes(BROKEN)) && (
              <li key={verdict}>
                <i class={verdict} />
                {verdict === "broken" ? "NaN or infinite" : verdict}
              </li>
            )
          )}
        </ul>
      </div>
    </section>
  );
}

/** Draws color `codes` side by side. */
export function ColorStrip({ codes }: { codes: number[] }) {
  const canvas = useRef<HTMLCanvasElement>(null);
  useLayoutEffect(() => {
    const context = canvas.current!.getContext("2d")!;
    codes.forEach((code, index) => {
      context.fillStyle = getUnitColor(code);
      context.fillRect(index, 0, 1, 1);
    });
  }, [codes]);
  return <canvas class="color-strip" ref={canvas} width={codes.length} height={1} />;
}

/** Shows a square for each unit, and describes the one under the pointer. */
function UnitCanvas({ units, siteName }: { units: ReportUnits; siteName: string }) {
  const canvas = useRef<HTMLCanvasElement>(null);
  const [unit, setUnit] = useState<number | null>(null);
  const unitCount = units.colors.length;
  // A multiple of 4 that makes the grid about twice as wide as it is high.
  const columnCount = Math.max(8, 4 * Math.ceil(Math.sqrt(2 * unitCount) / 4));
  const rowCount = Math.ceil(unitCount / columnCount);
  const cellSize = Math.max(1, Math.floor(CANVAS_WIDTH / columnCount));
  useLayoutEffect(() => {
    const context = canvas.current!.getContext("2d")!;
    context.reset();
    units.colors.forEach((code, index) => {
      const x = cellSize * (index % columnCount);
      const y = cellSize * Math.floor(index / columnCount);
      drawUnit(context, code, x, y, cellSize);
    });
  }, [units.colors]);
  const handlePointer = ({ offsetX, offsetY }: PointerEvent) => {
    const displayedSize = canvas.current!.clientWidth / columnCount;
    const column = Math.min(columnCount - 1, Math.floor(offsetX / displayedSize));
    const index = Math.floor(offsetY / displayedSize) * columnCount + column;
    setUnit(index >= 0 && index < unitCount ? index : null);
  };
  return (
    <>
      <canvas
        ref={canvas}
        width={columnCount * cellSize}
        height={rowCount * cellSize}
        role="img"
        aria-label={`The ${unitCount} units of site ${siteName}, in rows of ${columnCount}`}
        onPointerMove={handlePointer}
        onPointerDown={handlePointer}
        onPointerLeave={({ pointerType }) => pointerType === "mouse" && setUnit(null)}
      />
      {unit !== null && (
        <span class={`tag top ${unit % columnCount >= columnCount / 2 ? "left" : ""}`}>
          {describeUnit(units, unit)}
        </span>
      )}
    </>
  );
}

/** Draws a unit's square. A dead unit is crossed out if the cell is large enough. */
function drawUnit(
  context: CanvasRenderingContext2D,
  code: number,
  x: number,
  y: number,
  cellSize: number,
) {
  const gap = cellSize < MIN_CELL_SIZE_WITH_GAP ? 0 : Math.ceil(cellSize / 14);
  const size = cellSize - gap;
  context.fillStyle = getUnitColor(code);
  context.fillRect(x, y, size, size);
  if (code !== DEAD || cellSize < MIN_CELL_SIZE_WITH_CROSS) return;
  const left = x + 0.25 * size;
  const right = x + 0.75 * size;
  const top = y + 0.25 * size;
  const bottom = y + 0.75 * size;
  context.strokeStyle = "#fff";
  context.lineWidth = Math.max(2, size / 12);
  context.stroke(
    new Path2D(`M${left} ${top}L${right} ${bottom}M${right} ${top}L${left} ${bottom}`),
  );
}

function describeUnit(units: ReportUnits, unit: number): string {
  const parts = Object.entries(units.indices_by_verdict)
    .filter(([, indices]) => indices.includes(unit))
    .map(([verdict]) => verdict);
  if (units.activity[unit] > 0) parts.unshift(`${formatPercent(units.activity[unit])} active`);
  return `Unit ${unit}: ${parts.join(", ")}`;
}
