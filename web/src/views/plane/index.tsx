/** The Plane view: a heatmap over the input plane, and the warped grid in the output plane. */

import { formatPoint, formatReadout } from "../../controls/numbers.ts";
import type { PlaneFrame } from "../../generated/wire.ts";
import { formatPrediction } from "../../shared/decisions.tsx";
import { LayerPanel, ModeToolbar } from "../../shared/layer_controls.tsx";
import { PlanePanes } from "../../shared/plane_panes.tsx";
import {
  ActivationPanel,
  formatFieldValue,
  HeatmapPanel,
  LinearPanel,
  PointPanel,
} from "../../shared/readouts.tsx";
import type { View } from "../view.ts";
import styles from "./plane.css" with { type: "text" };

/** The Plane tab. */
export const plane: View<"plane"> = {
  name: "plane",
  title: "Plane",
  groups: {
    modes: "Modes",
    matrix: "Matrix",
    point: "The vector v",
    activation: "Activation and linear facts",
    heatmap: "Heatmap options",
    scrubber: "Scrubber",
  },
  styles,
  Main: ({ frame }) => (
    <>
      <ModeToolbar formula={frame.formula} />
      <PlanePanes frame={frame} />
    </>
  ),
  Sidebar: ({ frame }) => (
    <>
      {!frame.decisions && <LayerPanel />}
      <PointPanel frame={frame} />
      {frame.linear ? <LinearPanel facts={frame.linear} /> : <ActivationPanel frame={frame} />}
      <HeatmapPanel frame={frame} />
      {frame.decisions && <LayerPanel />}
    </>
  ),
  describe: describeFrame,
};

/** Summarizes the matrix and the values at v for screen readers. */
function describeFrame({ readout, linear, columns }: PlaneFrame): string {
  const sentences = [];
  if (columns) {
    const [first, second] = columns.map((column) => formatPoint(column, 3));
    sentences.push(`The matrix has columns ${first} and ${second}.`);
  }
  sentences.push(
    `v at ${formatPoint(readout.point, 3)} lands at ${formatPoint(readout.image, 3)}.`,
  );
  if (readout.prediction) sentences.push(`The class is ${formatPrediction(readout.prediction)}.`);
  sentences.push(`The gradient there is ${formatFieldValue(readout.gradient)}.`);
  if (readout.gradient.flattened) sentences.push("The plane is flattened there.");
  if (linear) sentences.push(`The determinant is ${formatReadout(linear.determinant, 3)}.`);
  return sentences.join(" ");
}
