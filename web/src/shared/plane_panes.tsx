/** The input plane with its heatmap, and the output plane with its grid. */

import { formatPercent, formatPoint } from "../controls/numbers.ts";
import type { LinearMapProperties, PlaneFrame } from "../generated/wire.ts";
import { type Point, useLab } from "../session/lab.ts";
import {
  CanvasLayer,
  drawArrow,
  type DrawContext,
  drawGrid,
  drawTickLabels,
  strokePath,
  traceLine,
  traceSegments,
} from "../canvas/drawing.tsx";
import { Handle, Marker } from "../canvas/handle.tsx";
import { Heatmap } from "../canvas/heatmap.tsx";
import { Legend } from "../canvas/legend.tsx";
import { Pane } from "../canvas/pane.tsx";
import { BoundaryKey, BoundaryLayer, DecisionLegend, formatPrediction } from "./decisions.tsx";
import { SurfacePane, useInputPlane } from "./input_plane.tsx";
import { ColumnHandles, WarpedGridLayer } from "./output_plane.tsx";
import { formatFieldValue } from "./readouts.tsx";
import { SampleButtons, SampleImages } from "./samples.tsx";
import { Scrubber } from "./scrubber.tsx";

const UNIT_SQUARE: Point[] = [[0, 0], [1, 0], [1, 1], [0, 1]];

/**
 * The input and output panes, or one combined pane if the scene’s `overlay` is set. A classifier’s
 * decisions replace the output pane.
 */
export function PlanePanes({ frame, outputNote }: { frame: PlaneFrame; outputNote?: string }) {
  const lab = useLab();
  const { output_window, overlay, progress, v, matrix, samples } = lab.settings.value;
  const { heatmap, warp, surface, hinges: [hinge] } = frame;
  const isCombined = overlay && warp;
  const inputPlaneProps = useInputPlane();
  const progressNote = matrix && progress < 2 ? ", part of the way" : "";
  const handle = (
    <Handle
      label="v handle"
      at={v}
      accent="point"
      onMove={(value) => lab.set("v", value)}
    >
      v
    </Handle>
  );
  if (frame.decisions) {
    const { decisions, boundary } = frame;
    return (
      <div class="panes">
        <Pane
          title="Decisions"
          note="Paler where less certain"
          {...inputPlaneProps}
          setsScreen
          footer={<DecisionLegend decisions={decisions} boundary={boundary} />}
        >
          <Heatmap raster={decisions.raster} labels={decisions.labels} />
          <BoundaryLayer boundary={boundary} />
          <CanvasLayer deps={[]} draw={(drawing) => drawTickLabels(drawing, true)} />
          <SampleButtons />
          {handle}
          <ClassProbe />
        </Pane>
        <Pane
          title="Input"
          note={heatmap.scale.title}
          {...inputPlaneProps}
          footer={
            <Legend raster={heatmap}>
              <li>
                <BoundaryKey boundary={boundary} />
              </li>
            </Legend>
          }
        >
          <Heatmap raster={heatmap} />
          <BoundaryLayer boundary={boundary} isLight />
          <CanvasLayer deps={[]} draw={(drawing) => drawTickLabels(drawing, true)} />
          <SampleImages at={samples.map((sample) => sample.at)} />
          <Marker at={v} class="point" />
          <Probe />
        </Pane>
      </div>
    );
  }
  if (isCombined) {
    return (
      <div class="panes single">
        <Pane
          title="Both planes"
          note={`One canvas${progressNote}`}
          {...inputPlaneProps}
          setsScreen
          footer={<Legend raster={heatmap} />}
        >
          <Heatmap raster={heatmap} />
          <OutputLayers frame={frame} isOverHeatmap />
          <span class="tag top left">
            Glow: {heatmap.scale.title}, at each input<br />Grid: where the inputs land
          </span>
          <SampleButtons />
          {handle}
          <Probe />
        </Pane>
        <Scrubber />
      </div>
    );
  }
  return (
    <div class="panes">
      <Pane
        title="Input"
        note={heatmap.scale.title + progressNote}
        {...inputPlaneProps}
        setsScreen
        footer={
          <Legend raster={heatmap}>
            {hinge && (
              <li>
                <i class={hinge.is_gate ? "hinge gate" : "hinge content"} />
                {hinge.is_gate ? "a gate’s" : "a unit’s"} z = 0
              </li>
            )}
          </Legend>
        }
      >
        <Heatmap raster={heatmap} />
        <CanvasLayer
          deps={[frame.grid, JSON.stringify(frame.hinges), ...v]}
          draw={(drawing) => drawInput(drawing, frame, v)}
        />
        <SampleButtons />
        {handle}
        <Probe />
      </Pane>
      {warp && (
        <Pane
          title="Output"
          note={frame.outputs > 2
            ? describeProjection(frame)
            : outputNote ?? `Where the grid lands${progressNote}`}
          window={output_window ?? warp.window}
          onWindowChange={(value) => lab.set("output_window", value)}
          onReset={() => lab.dispatch({ type: "Fit" })}
          footer={<Scrubber />}
        >
          <OutputLayers frame={frame} />
        </Pane>
      )}
      {surface && <SurfacePane surface={surface} />}
    </div>
  );
}

function describeProjection(frame: PlaneFrame): string {
  return `${frame.outputs} outputs projected, keeping ${
    formatPercent(frame.explained_variance)
  } of the variance`;
}

function drawInput(drawing: DrawContext, { grid, hinges }: PlaneFrame, v: Point) {
  drawGrid(drawing, grid, { color: "#fff", alpha: 0.5 });

  for (const { line: [a, b, c], is_gate: isGate } of hinges) {
    // The line is ax + by + c = 0, with the normal (a, b).
    const norm = Math.hypot(a, b);
    const signedDistance = -c / norm;
    const nearestToOrigin: Point = [signedDistance * (a / norm), signedDistance * (b / norm)];
    traceLine(drawing, nearestToOrigin, [-b, a]);
    strokePath(drawing, {
      color: isGate ? "#2f7fe0" : "#a86f00",
      width: isGate ? 2 : 1.5,
      dash: [7, 5],
    });
  }
  traceSegments(
    drawing,
    UNIT_SQUARE.map((corner, index) => [corner, UNIT_SQUARE[(index + 1) % 4]]),
  );
  strokePath(drawing, { color: "#1a1024", width: 4, alpha: 0.4 });
  strokePath(drawing, { color: "#fff", width: 2.25 });
  drawArrow(drawing, [0, 0], v, { color: "#0b3d24", width: 4.5, alpha: 0.7 }, 10);
  drawArrow(drawing, [0, 0], v, { color: "#5ff0a4", width: 2.5 }, 12);
  drawTickLabels(drawing, true);
}

function OutputLayers({ frame, isOverHeatmap }: { frame: PlaneFrame; isOverHeatmap?: boolean }) {
  const { readout: { projected_image: projectedImage }, linear, warp } = frame;
  return (
    <>
      <WarpedGridLayer warp={warp!} isOverHeatmap={isOverHeatmap} />
      {linear && (
        <CanvasLayer
          deps={[linear]}
          draw={(drawing) => drawEigenlines(drawing, linear, frame.basis!.origin)}
        />
      )}
      {frame.basis && <Marker at={frame.basis.origin} class="origin" />}
      <ColumnHandles basis={frame.basis} />
      <SampleImages at={frame.sample_images} />
      {projectedImage && <Marker at={projectedImage} class="point">f(v)</Marker>}
      <ProbeImage />
    </>
  );
}

function drawEigenlines(
  drawing: DrawContext,
  { eigenpairs, is_scalar: isScalar }: LinearMapProperties,
  origin: Point,
) {
  if (isScalar) return;
  for (const { vector } of eigenpairs) {
    traceLine(drawing, origin, vector);
    strokePath(drawing, { color: drawing.theme.target, width: 1.5, dash: [7, 6] });
  }
}

function ProbeImage() {
  const projectedImage = useLab().getProbe("plane", "block")?.projected_image;
  return projectedImage ? <Marker at={projectedImage} class="ring" /> : null;
}

function ClassProbe() {
  const probe = useLab().getProbe("plane");
  if (!probe?.prediction) return null;
  return (
    <>
      <Marker at={probe.point} class="ring" />
      <span class="tag top probe">
        {formatPoint(probe.point, 3)}
        <strong>{formatPrediction(probe.prediction)}</strong>
      </span>
    </>
  );
}

function Probe() {
  const probe = useLab().getProbe("plane", "block");
  if (!probe) return null;
  const { point, image, field } = probe;
  return (
    <>
      <Marker at={point} class="ring" />
      <span class="tag top probe">
        {formatPoint(point, 3)} → {formatPoint(image.slice(0, 3), 3)}{" "}
        <strong>{formatFieldValue(field)}</strong>
        {field.flattened && " flattened"}
        {probe.on_kink && " on a kink"}
      </span>
    </>
  );
}
