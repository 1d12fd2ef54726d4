/** The props and layers that are common to panes of the input plane. */

import type { Raster } from "../generated/wire.ts";
import { type Point, useLab } from "../session/lab.ts";
import { CanvasLayer, drawTickLabels } from "../canvas/drawing.tsx";
import { Marker, snapPoint } from "../canvas/handle.tsx";
import { Heatmap } from "../canvas/heatmap.tsx";
import { Legend } from "../canvas/legend.tsx";
import { Pane } from "../canvas/pane.tsx";
import type { Window } from "../canvas/viewport.ts";

/** Returns a pane's props for panning, probing, and setting v on a grid of `stepCount` steps. */
export function useInputPlane(stepCount = 400) {
  const lab = useLab();
  const { window } = lab.settings.value;
  return {
    window,
    onWindowChange: (next: Window) => lab.set("window", next),
    onReset: () => lab.dispatch({ type: "ResetWindow" }),
    onHover: (point: Point | null) => lab.setPointer(point),
    onPick: (point: Point) => lab.set("v", snapPoint(window, point, stepCount)),
  };
}

/** A network's one output, as a heatmap over the input plane. */
export function SurfacePane({ surface }: { surface: Raster }) {
  const { v } = useLab().settings.value;
  const input = useInputPlane();
  return (
    <Pane
      title="Output"
      note="Its value at each input"
      {...input}
      footer={<Legend raster={surface} />}
    >
      <Heatmap raster={surface} />
      <CanvasLayer deps={[]} draw={(drawing) => drawTickLabels(drawing, true)} />
      <Marker at={v} class="point" />
    </Pane>
  );
}
