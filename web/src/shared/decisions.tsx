/** A classifier's class map, decision boundary and predictions. */

import { RadioGroup } from "../controls/choices.tsx";
import { Readout } from "../controls/group.tsx";
import { formatPercent } from "../controls/numbers.ts";
import type { ClassPrediction, DecisionBoundary, DecisionMap } from "../generated/wire.ts";
import { type Point, useLab } from "../session/lab.ts";
import { getClassMapColor, PIXEL_FLAGS } from "../canvas/colors.ts";
import { CanvasLayer, type DrawContext, strokePath, traceSegments } from "../canvas/drawing.tsx";

const DARK_LINE_COLOR = "#1b1d26";

/** Switches between a classifier's decisions and its output plane. */
export function DecisionsToggle() {
  const lab = useLab();
  const { classes, shows_decisions: showsDecisions } = lab.settings.value;
  if (!classes.length) return null;
  return (
    <RadioGroup
      label="Picture"
      options={{ decisions: "Decisions", outputs: "Outputs" }}
      value={showsDecisions ? "decisions" : "outputs"}
      onChange={(picture) => lab.set("shows_decisions", picture === "decisions")}
    />
  );
}

function drawBoundary(drawing: DrawContext, { lines, window }: DecisionBoundary, isLight: boolean) {
  const [left, right, bottom, top] = window;
  const getPoint = (offset: number): Point => [
    left + lines[offset] * (right - left),
    bottom + lines[offset + 1] * (top - bottom),
  ];
  const segments = Array.from(
    { length: lines.length / 4 },
    (_, index): [Point, Point] => [getPoint(4 * index), getPoint(4 * index + 2)],
  );
  drawing.context.lineCap = "round";
  traceSegments(drawing, segments);
  strokePath(drawing, { color: DARK_LINE_COLOR, width: isLight ? 5.5 : 1.75 });
  if (isLight) strokePath(drawing, { color: "#fff", width: 2.5 });
}

/** The boundary as a layer of a pane. A light one is outlined, and shows on any background. */
export function BoundaryLayer(
  { boundary, isLight = false }: { boundary: DecisionBoundary | null; isLight?: boolean },
) {
  return boundary && (
    <CanvasLayer
      deps={[boundary, isLight]}
      draw={(drawing) => drawBoundary(drawing, boundary, isLight)}
    />
  );
}

/** The legend entry of a light boundary, which says whether it is exact. */
export function BoundaryKey({ boundary }: { boundary: DecisionBoundary | null }) {
  if (!boundary) return <>Tracing the decision boundary…</>;
  if (!boundary.lines.length) {
    return <>No decision boundary {boundary.kind === "exact" ? "in this window" : "found"}</>;
  }
  return (
    <>
      <i class="boundary-key" /> {boundary.kind} decision boundary
    </>
  );
}

/** The classes in view, and why the boundary is not exact if it is not. */
export function DecisionLegend(
  { decisions, boundary }: { decisions: DecisionMap; boundary: DecisionBoundary | null },
) {
  return (
    <div class="legend decision-legend">
      <ul aria-label="Classes in view">
        {decisions.legend.map(({ index, name }) => (
          <li key={index} title={name}>
            <i style={{ background: getClassMapColor(index) }} />
            <span>{name}</span>
          </li>
        ))}
        {decisions.unlisted_count > 0 && <li>and {decisions.unlisted_count} more</li>}
        {(decisions.raster.flags & PIXEL_FLAGS.UNDEFINED) > 0 && (
          <li>
            <i class="undefined" />undefined or overflowing
          </li>
        )}
      </ul>
      {boundary?.note && <p>{boundary.note}</p>}
    </div>
  );
}

/** Formats a prediction, such as "cat, 97%". */
export function formatPrediction({ name, probability }: ClassPrediction): string {
  return `${name}, ${formatPercent(probability)}`;
}

/** The class that is predicted at v, if the network is a classifier. */
export function PredictionReadout({ prediction }: { prediction: ClassPrediction | null }) {
  return prediction && (
    <Readout label="Class at v">
      <strong class="prediction">{formatPrediction(prediction)}</strong>
    </Readout>
  );
}
