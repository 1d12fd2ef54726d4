/** The grid after each layer, as a row of thumbnails. */

import { useEffect, useRef, useState } from "preact/hooks";
import { formatLabel, formatPercent } from "../controls/numbers.ts";
import type { LayerSnapshot } from "../generated/wire.ts";
import { CanvasLayer, type DrawContext, strokePath, tracePath } from "../canvas/drawing.tsx";
import { Surface } from "../canvas/pane.tsx";
import { UNIT_WINDOW } from "../canvas/viewport.ts";

const INITIAL_VISIBLE_COUNT = 16;
/** The snapshots that are drawn beyond each end of the visible range. */
const OVERSCAN_COUNT = 2;

/** Draws a snapshot's data points, which are fractions of the thumbnail from its lower left. */
type DrawPoints = (drawing: DrawContext, points: Float32Array) => void;

/** A scrolling row of `snapshots`. `dots` draws the data points over each. */
export function LayerStrip(
  { snapshots, label, dots }: { snapshots: LayerSnapshot[]; label: string; dots?: DrawPoints },
) {
  const rowRef = useRef<HTMLDivElement>(null);
  const [[firstIndex, lastIndex], setVisibleRange] = useState([0, INITIAL_VISIBLE_COUNT]);
  // A deep stack has hundreds of snapshots, so only the visible ones get a canvas.
  const updateVisibleRange = () => {
    const { scrollLeft, scrollWidth, clientWidth } = rowRef.current!;
    const itemWidth = scrollWidth / snapshots.length;
    setVisibleRange([
      Math.floor(scrollLeft / itemWidth) - OVERSCAN_COUNT,
      Math.ceil((scrollLeft + clientWidth) / itemWidth) + OVERSCAN_COUNT,
    ]);
  };
  useEffect(updateVisibleRange, [snapshots.length]);
  return (
    <div
      class="strip"
      ref={rowRef}
      role="group"
      aria-label={label}
      tabIndex={0}
      onScroll={updateVisibleRange}
    >
      {snapshots.map((snapshot, index) => (
        <figure key={index}>
          <div class="snapshot">
            {index >= firstIndex && index <= lastIndex && (
              <Surface window={UNIT_WINDOW}>
                <CanvasLayer
                  deps={[snapshot, dots]}
                  draw={(drawing) => drawSnapshot(drawing, snapshot, dots)}
                />
              </Surface>
            )}
          </div>
          <figcaption>
            <strong>{snapshot.label}</strong>
            <span>{formatSpan(snapshot)}</span>
            {snapshot.is_undersampled && <span>Grid not resolved</span>}
            {snapshot.width > 2 && snapshot.span > 0 && (
              <span title={`A plane through ${snapshot.width} dimensions`}>
                {formatPercent(snapshot.explained_variance)} of variance
              </span>
            )}
          </figcaption>
        </figure>
      ))}
    </div>
  );
}

function formatSpan({ span }: LayerSnapshot): string {
  if (span === 0) return "one point";
  return Number.isFinite(span) ? `${formatLabel(span, 2)} across` : "overflow";
}

function drawSnapshot(
  drawing: DrawContext,
  { horizontal, vertical, points, span }: LayerSnapshot,
  dots?: DrawPoints,
) {
  const { context, theme } = drawing;
  const alpha = dots ? 0.45 : 1;
  tracePath(drawing, UNIT_WINDOW, horizontal);
  strokePath(drawing, { color: theme.horizontal, width: 1 / drawing.pixelRatio, alpha });
  tracePath(drawing, UNIT_WINDOW, vertical);
  strokePath(drawing, { color: theme.vertical, width: 1 / drawing.pixelRatio, alpha });
  if (span === 0) {
    context.beginPath();
    context.arc(drawing.width / 2, drawing.height / 2, 3, 0, 2 * Math.PI);
    context.fillStyle = theme.foreground;
    context.fill();
  }
  dots?.(drawing, points);
}
