/** The layers of the output plane, which the backpropagation view shows too. */

import type { Basis, WarpedGrid } from "../generated/wire.ts";
import { type Point, useLab } from "../session/lab.ts";
import {
  CanvasLayer,
  drawArrow,
  drawGrid,
  drawTickLabels,
  drawWarpedGrid,
  strokePath,
  traceSegments,
} from "../canvas/drawing.tsx";
import { Handle, Marker } from "../canvas/handle.tsx";
import { toPixel, useViewport } from "../canvas/viewport.ts";

/** The warped grid over a straight one, with tick labels. */
export function WarpedGridLayer(
  { warp, isOverHeatmap = false }: { warp: WarpedGrid; isOverHeatmap?: boolean },
) {
  return (
    <>
      <CanvasLayer
        deps={[warp, isOverHeatmap]}
        draw={(drawing) => {
          drawGrid(drawing, undefined, isOverHeatmap ? { color: "#fff", alpha: 0.3 } : undefined);
          drawWarpedGrid(drawing, warp, isOverHeatmap);
          drawTickLabels(drawing, isOverHeatmap);
        }}
      />
      {!warp.is_resolved && <span class="tag top">Too intricate to draw exactly: zoom in</span>}
    </>
  );
}

/** Below this scrubber position, M has too little effect on a handle to be solved for. */
const MIN_SOLVABLE_PROGRESS = 0.1;
/** An image nearer to a handle than this many pixels has no room for a label. */
const MIN_LABEL_DISTANCE = 44;

/** An arrow stops this many pixels before the center of its handle. */
const HANDLE_CLEARANCE = 12;
const BASIS_LABELS = ["î", "ĵ"];

const removeRoundingError = (value: number) => Number(value.toPrecision(12));

/**
 * Arrows for î and ĵ that follow the grid, and the handles that set the columns of M.
 *
 * The handles follow the linear step only, since an activation cannot be inverted. Where the rest
 * of the layer moves the arrows away from them, dashed lines lead to the handles.
 */
export function ColumnHandles({ basis }: { basis?: Basis | null }) {
  const lab = useLab();
  const viewport = useViewport();
  const { matrix, bias, output_window, overlay, hidden, progress, view } = lab.settings.value;
  if (!matrix) return null;
  // The linear step at the scrubber is x ↦ (1 − fraction)·x + fraction·(Mx + b).
  const fraction = view === "plane" ? Math.min(progress, 1) : 1;
  const offset = bias ?? [0, 0];
  const tail = offset.map((entry) => fraction * entry) as Point;
  const getFixedPart = (row: number, column: number, fraction: number) =>
    fraction * offset[row] + (row === column ? 1 - fraction : 0);
  const tips = [0, 1].map((column) =>
    [0, 1].map((row) =>
      getFixedPart(row, column, fraction) + fraction * matrix[row][column]
    ) as Point
  );

  // An auto-fitted window would move during the drag, so the current one is fixed.
  const pinnedWindow = output_window || overlay ? {} : { output_window: viewport.window };
  // A drag near the identity moves the scrubber to the linear map, so the handle can follow it.
  const dragFraction = fraction < MIN_SOLVABLE_PROGRESS ? 1 : fraction;
  const sideEffects = dragFraction === fraction
    ? pinnedWindow
    : { ...pinnedWindow, progress: dragFraction };
  const solveEntry = (row: number, column: number, coordinate: number) => {
    const fixedPart = removeRoundingError(getFixedPart(row, column, dragFraction));
    return removeRoundingError((coordinate - fixedPart) / dragFraction);
  };
  const moveColumn = (column: number, [x, y]: Point) =>
    lab.setAll({
      ...sideEffects,
      [`matrix.0.${column}`]: solveEntry(0, column, x),
      [`matrix.1.${column}`]: solveEntry(1, column, y),
    });
  const moveBias = (to: Point) =>
    lab.setAll({
      ...sideEffects,
      bias: to.map((value) => removeRoundingError(value / dragFraction)),
    });

  const isDisplaced = !!basis?.is_displaced;
  const images = isDisplaced ? basis : { origin: tail, tips };
  const getDistance = (from: Point, to: Point) => {
    const [x1, y1] = toPixel(viewport, from);
    const [x2, y2] = toPixel(viewport, to);
    return Math.hypot(x2 - x1, y2 - y1);
  };
  const hasRoomForLabel = (tip: Point) =>
    [...tips, images.origin].every((other) => getDistance(tip, other) > MIN_LABEL_DISTANCE);
  const hasHandles = !hidden.includes("matrix");
  return (
    <>
      <CanvasLayer
        deps={[hasHandles, ...[tail, ...tips, images.origin, ...images.tips].flat()]}
        draw={(drawing) =>
          images.tips.forEach((tip, column) => {
            const color = drawing.theme.gold;
            if (isDisplaced && hasHandles) {
              traceSegments(drawing, [[tail, tips[column]]]);
              strokePath(drawing, { color, width: 1.5, dash: [4, 4] });
            }
            if (![...images.origin, ...tip].every(Number.isFinite)) return;
            const gap = hasHandles
              ? Math.max(0, HANDLE_CLEARANCE - getDistance(tip, tips[column]))
              : 0;
            drawArrow(drawing, images.origin, tip, { color, width: 3 }, gap);
          })}
      />
      {isDisplaced && images.tips.map((tip, column) =>
        hasRoomForLabel(tip) && (
          <Marker key={column} at={tip} class="basis-image content">
            f({BASIS_LABELS[column]})
          </Marker>
        )
      )}
      {hasHandles && tips.map((tip, column) => (
        <Handle
          key={column}
          label={`${BASIS_LABELS[column]} handle`}
          at={tip}
          accent="content"
          onMove={(point) => moveColumn(column, point)}
        >
          {BASIS_LABELS[column]}
        </Handle>
      ))}
      {hasHandles && bias && (
        <Handle label="b handle" at={tail} accent="content hollow" onMove={moveBias}>b</Handle>
      )}
    </>
  );
}
