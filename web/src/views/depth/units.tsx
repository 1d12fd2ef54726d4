/** The map of units: a row for each layer, with a thumbnail and a verdict for each unit. */

import { formatLabel, formatPercent } from "../../controls/numbers.ts";
import type { UnitRow } from "../../generated/wire.ts";
import { CanvasLayer, type DrawContext } from "../../canvas/drawing.tsx";
import { Surface } from "../../canvas/pane.tsx";
import { VERDICTS } from "../../python_constants.ts";
import { ThumbnailRow } from "../../shared/thumbnails.tsx";
import { ARROW_DIRECTIONS } from "../../canvas/navigation.ts";

const VERDICT_SYMBOLS = ["✕", "○", "≈", ""];

// The activity grid's dimensions, in CSS pixels.
const MIN_CELL_SIZE = 4;
const MAX_CELL_SIZE = 13;
const GRID_WIDTH = 280;
const MAX_GRID_HEIGHT = 72;

const clampIndex = (index: number, length: number) => Math.min(length - 1, Math.max(0, index));

/** Draws a row of squares for each layer, with a large one for each unit whose mask is 1. */
export function ActivityGrid({ masks }: { masks: Uint8Array[] }) {
  const columnCount = Math.max(...masks.map((mask) => mask.length));
  const draw = ({ context, width, height, theme }: DrawContext) => {
    const cellWidth = Math.min(MAX_CELL_SIZE, width / columnCount);
    const cellHeight = height / masks.length;
    const left = (width - cellWidth * columnCount) / 2;
    masks.forEach((mask, layer) =>
      mask.forEach((isActive, unit) => {
        const scale = isActive ? 0.8 : 0.4;
        context.fillStyle = isActive ? theme.point : theme.border;
        context.fillRect(
          left + (unit + 0.5 - scale / 2) * cellWidth,
          (layer + 0.5 - scale / 2) * cellHeight,
          scale * cellWidth,
          scale * cellHeight,
        );
      })
    );
  };
  const rowHeight = Math.min(MAX_CELL_SIZE, Math.max(MIN_CELL_SIZE, GRID_WIDTH / columnCount));
  const gridHeight = Math.min(MAX_GRID_HEIGHT, masks.length * rowHeight);
  return (
    <div class="activity-grid" style={{ height: `${gridHeight}px` }}>
      <Surface window={[0, 1, 0, 1]}>
        <CanvasLayer deps={[masks]} draw={draw} />
      </Surface>
    </div>
  );
}

/** Formats the number of units with each verdict, such as "20 alive, 4 dead". */
export function formatVerdictCounts(rows: UnitRow[]): string {
  const counts = VERDICTS.map(() => 0);
  for (const { verdicts } of rows) {
    for (const verdict of verdicts) counts[verdict]++;
  }
  return VERDICTS.map((name, index) => counts[index] ? `${counts[index]} ${name}` : "")
    .filter(Boolean).reverse().join(", ");
}

interface UnitMapProps {
  /** The network's name, if there are two. */
  name?: string;
  label: string;
  rows: UnitRow[];
  /** For each layer, 1 for the units to underline. */
  activeMasks?: Uint8Array[];
  selection?: { layer: number; unit: number };
  /** Called for a click or an arrow key. */
  onSelect?(layer: number, unit: number): void;
}

/** Shows a table with each layer's statistics and the thumbnails of its units. */
export function UnitMap({ label, name, rows, activeMasks, selection, onSelect }: UnitMapProps) {
  const handleKeyDown = (event: KeyboardEvent) => {
    const direction = ARROW_DIRECTIONS[event.key];
    if (!direction || !selection || !onSelect) return;
    event.preventDefault();
    const layer = clampIndex(selection.layer - direction[1], rows.length);
    onSelect(layer, clampIndex(selection.unit + direction[0], rows[layer].verdicts.length));
  };
  const columnCount = Math.max(1, ...rows.map((row) => row.thumbnails.count));
  return (
    <div
      class="unit-map"
      style={{ "--units": columnCount }}
      role="group"
      aria-label={label}
      tabIndex={0}
      onKeyDown={handleKeyDown}
    >
      <table>
        <thead>
          <tr>
            <th scope="col">Layer</th>
            <th scope="col">Active</th>
            <th scope="col">Mean ± spread</th>
            <th scope="col">{name && `${name}: `}{formatVerdictCounts(rows)}</th>
          </tr>
        </thead>
        <tbody>
          {rows.map((row, layer) => (
            <tr key={layer}>
              <th scope="row">{layer + 1}</th>
              <td>{formatPercent(row.active_fraction, 0)}</td>
              <td>
                {Number.isFinite(row.mean + row.std)
                  ? `${formatLabel(row.mean, 2)} ± ${formatLabel(row.std, 2)}`
                  : "undefined"}
              </td>
              <td>
                <UnitTiles
                  row={row}
                  activeMask={activeMasks?.[layer]}
                  selectedUnit={selection?.layer === layer ? selection.unit : -1}
                  onSelect={onSelect && ((unit) => onSelect(layer, unit))}
                />
              </td>
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}

function UnitTiles(
  { row, activeMask, selectedUnit, onSelect }: {
    row: UnitRow;
    activeMask?: Uint8Array;
    selectedUnit: number;
    onSelect?(unit: number): void;
  },
) {
  const { thumbnails, verdicts } = row;
  const hiddenCount = verdicts.length - thumbnails.count;
  return (
    <div class="row">
      <div class="tiles" role="img" aria-label={formatVerdictCounts([row])}>
        <ThumbnailRow thumbnails={thumbnails} />
        {Array.from(verdicts.subarray(0, thumbnails.count), (verdict, unit) => (
          <i
            key={unit}
            class={`${activeMask?.[unit] ? "is-active" : ""} ${
              unit === selectedUnit ? "is-selected" : ""
            }`}
            title={`Unit ${unit + 1}: ${VERDICTS[verdict]}`}
            onClick={onSelect && (() => onSelect(unit))}
          >
            {VERDICT_SYMBOLS[verdict] && (
              <b class={VERDICTS[verdict]}>{VERDICT_SYMBOLS[verdict]}</b>
            )}
          </i>
        ))}
      </div>
      {hiddenCount > 0 && <span class="hint">and {hiddenCount} more</span>}
    </div>
  );
}

/** Explains the verdicts' symbols. `sampleName` names the points that they were measured on. */
export function UnitLegend({ sampleName }: { sampleName: string }) {
  const descriptions = [
    "proved off on the window",
    `off on ${sampleName}`,
    `slope under 0.001 on ${sampleName}`,
  ];
  return (
    <>
      {descriptions.map((description, index) => (
        <span key={index} class="verdict-key">
          <b class={VERDICTS[index]} aria-hidden="true">{VERDICT_SYMBOLS[index]}</b>
          {VERDICTS[index]}: {description}
        </span>
      ))}
    </>
  );
}
