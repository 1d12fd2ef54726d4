/** The Depth view. */

import { formatPoint } from "../../controls/numbers.ts";
import type { DepthFrame } from "../../generated/wire.ts";
import { formatFieldValue } from "../../shared/readouts.tsx";
import type { View } from "../view.ts";
import styles from "./depth.css" with { type: "text" };
import { Details } from "./details.tsx";
import { OverlayNotes, Panes, Toolbar } from "./panes.tsx";
import { Sidebar } from "./sidebar.tsx";
import { formatVerdictCounts } from "./units.tsx";

export const depth: View<"depth"> = {
  name: "depth",
  title: "Depth",
  groups: {
    picture: "Picture options",
    details: "Layers, units, signal and cost",
    stack: "Stack",
    region: "The region at v",
    unit: "One unit",
    carry: "Other views",
  },
  styles,
  Main: ({ frame }) => (
    <>
      <Toolbar frame={frame} />
      <Panes frame={frame} />
      <OverlayNotes frame={frame} />
      <Details frame={frame} />
    </>
  ),
  Sidebar,
  describe: (frame) => frame.stacks.map((_, index) => describeStack(frame, index)).join(" "),
};

/** Returns the text alternative for network `index`. */
function describeStack(frame: DepthFrame, index: number): string {
  const { caption, readout, active_count, unit_count } = frame.stacks[index];
  const overlay = frame.overlays[index];
  const rows = frame.unit_rows[index];
  return [
    `${caption}.`,
    !frame.search_status && overlay?.count && `${overlay.note}.`,
    `At ${formatPoint(readout.point, 3)}, ${active_count} of ${unit_count} units fire`,
    `and the gradient is ${formatFieldValue(readout.gradient)}.`,
    rows && `Units: ${formatVerdictCounts(rows)}.`,
  ].filter(Boolean).join(" ");
}
