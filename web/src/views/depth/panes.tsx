/** The input plane of each network, and the output plane when there is only one. */

import { Checkbox, RadioGroup } from "../../controls/choices.tsx";
import { Group } from "../../controls/group.tsx";
import { formatPercent, formatPoint } from "../../controls/numbers.ts";
import type { DepthFrame, SelectedRegion } from "../../generated/wire.ts";
import { useLab } from "../../session/lab.ts";
import {
  CanvasLayer,
  type DrawContext,
  drawTickLabels,
  strokePath,
} from "../../canvas/drawing.tsx";
import { Handle, Marker } from "../../canvas/handle.tsx";
import { Heatmap } from "../../canvas/heatmap.tsx";
import { Legend } from "../../canvas/legend.tsx";
import { Pane } from "../../canvas/pane.tsx";
import { toPixel } from "../../canvas/viewport.ts";
import { BoundaryKey, BoundaryLayer } from "../../shared/decisions.tsx";
import { SurfacePane, useInputPlane } from "../../shared/input_plane.tsx";
import { WarpedGridLayer } from "../../shared/output_plane.tsx";
import { formatFieldValue } from "../../shared/readouts.tsx";
import { CreaseLegend, RegionLayer } from "../../shared/region_overlay.tsx";
import { SampleButtons, SampleImages } from "../../shared/samples.tsx";

/** Shows the options of the input panes. */
export function Toolbar({ frame }: { frame: DepthFrame }) {
  const lab = useLab();
  const { depth, compare } = lab.settings.value;
  return (
    <Group name="picture">
      <div class="toolbar">
        <RadioGroup
          label="Colour the input by"
          options={{ regions: "Regions", gradient: "Gradient" }}
          value={depth.paint}
          onChange={(to) => lab.set("depth.paint", to)}
        />
        <Checkbox
          label="Creases"
          checked={depth.creases}
          onChange={(on) => lab.set("depth.creases", on)}
        />
        <Checkbox label="Compare" checked={!!compare} onChange={(on) => lab.set("compare", on)} />
        <button
          type="button"
          class="chip fit-scale"
          disabled={!frame.heatmaps.some(Boolean)}
          onClick={() => lab.dispatch({ type: "FitScale" })}
        >
          Fit colours
        </button>
      </div>
    </Group>
  );
}

/** Shows the input pane of each network, and the output pane of a single one. */
export function Panes({ frame }: { frame: DepthFrame }) {
  const lab = useLab();
  const { output_window, v, depth, classes } = lab.settings.value;
  const { stacks, warp, surface } = frame;
  const input = useInputPlane(2000);
  const showsSample = depth.detail === "units" || depth.detail === "signal";
  return (
    <div class={frame.heatmaps.some(Boolean) ? "panes has-heatmap" : "panes"}>
      {stacks.map(({ caption, region }, index) => {
        const overlay = frame.overlays[index];
        const heatmap = frame.heatmaps[index];
        const outlinedRegion = heatmap && !depth.creases ? null : region;
        const isExact = overlay?.kind === "regions" && !frame.search_status;
        return (
          <Pane
            key={index}
            title={stacks.length > 1 ? "AB"[index] : "Input"}
            note={[caption, isExact && overlay.note].filter(Boolean).join(" · ")}
            {...input}
            setsScreen={!index}
            footer={
              <div class="pane-footer">
                {heatmap && <Legend raster={heatmap} />}
                {overlay && depth.creases && <CreaseLegend overlay={overlay} isFilled={!heatmap} />}
                {!index && classes.length > 0 && (
                  <p class="hint" title={frame.boundary?.note}>
                    <BoundaryKey boundary={frame.boundary} />
                  </p>
                )}
              </div>
            }
          >
            {heatmap && <Heatmap raster={heatmap} />}
            {overlay && (
              <RegionLayer
                overlay={overlay}
                isFilled={!heatmap}
                creases={depth.creases}
                stale={!!frame.search_status}
              />
            )}
            {!index && <BoundaryLayer boundary={frame.boundary} isLight />}
            <CanvasLayer
              deps={[outlinedRegion, !heatmap, showsSample]}
              draw={(drawing) => drawAnnotations(drawing, outlinedRegion, !!heatmap, showsSample)}
            />
            {heatmap && <span class="tag top left">{heatmap.scale.title}</span>}
            {frame.search_status && <span class="tag centered">{frame.search_status}</span>}
            {!index && <SampleButtons />}
            <Handle
              label={index ? "v handle in B" : "v handle"}
              at={v}
              accent="point"
              onMove={(to) => lab.set("v", to)}
            >
              v
            </Handle>
            <Probe index={index} />
          </Pane>
        );
      })}
      {warp && (
        <Pane
          title="Output"
          note={frame.outputs > 2
            ? `${frame.outputs} outputs projected, keeping ${
              formatPercent(frame.explained_variance)
            } of the variance`
            : "Where the grid lands"}
          window={output_window ?? warp.window}
          onWindowChange={(to) => lab.set("output_window", to)}
          onReset={() => lab.set("output_window", null)}
        >
          <WarpedGridLayer warp={warp} />
          <SampleImages at={frame.sample_images} />
          {stacks[0].readout.projected_image && (
            <Marker at={stacks[0].readout.projected_image} class="point">f(v)</Marker>
          )}
          <ProbeImage />
        </Pane>
      )}
      {surface && <SurfacePane surface={surface} />}
    </div>
  );
}

/** Explains why a pane shows no exact regions. */
export function OverlayNotes({ frame: { overlays } }: { frame: DepthFrame }) {
  const { creases, paint } = useLab().settings.value.depth;
  const notes = overlays.map((overlay, index) =>
    overlay && overlay.kind !== "regions" && (
      <p key={index} class="hint overlay-note">
        {overlays.length > 1 && `${"AB"[index]}: `}
        {overlay.note}
      </p>
    )
  );
  return creases || paint === "regions" ? <>{notes}</> : null;
}

/** Draws the region that contains v, the outline of the sample, and the tick labels. */
function drawAnnotations(
  drawing: DrawContext,
  region: SelectedRegion | null,
  overHeatmap: boolean,
  showsSample: boolean,
) {
  const { context, theme, width, height } = drawing;
  const strokeOutlined = (color: string, lineWidth: number, dash?: number[]) => {
    strokePath(drawing, {
      color: overHeatmap ? "#1a1024" : theme.surface,
      width: lineWidth + 2,
      alpha: 0.7,
    });
    strokePath(drawing, { color, width: lineWidth, dash });
  };
  if (showsSample) {
    context.beginPath();
    context.ellipse(width / 2, height / 2, width / 4, height / 4, 0, 0, 2 * Math.PI);
    strokeOutlined(overHeatmap ? "#fff" : theme.foreground, 1.5, [5, 5]);
  }
  if (region) {
    const { vertices } = region;
    context.beginPath();
    for (const corner of vertices) context.lineTo(...toPixel(drawing, corner));
    context.closePath();
    Object.assign(context, { fillStyle: theme.point, globalAlpha: overHeatmap ? 0 : 0.14 });
    context.fill();
    context.globalAlpha = 1;
    strokeOutlined(overHeatmap ? "#5ff0a4" : theme.point, 3);
  }
  drawTickLabels(drawing, overHeatmap);
}

const useReadout = (index: number) => useLab().getProbe("depth")?.readouts[index];

function ProbeImage() {
  const projectedImage = useReadout(0)?.projected_image;
  return projectedImage ? <Marker at={projectedImage} class="ring" /> : null;
}

function Probe({ index }: { index: number }) {
  const readout = useReadout(index);
  if (!readout) return null;
  return (
    <>
      <Marker at={readout.point} class="ring" />
      <span class="tag probe above-ticks">
        {formatPoint(readout.point, 3)}{" "}
        gradient<strong>{formatFieldValue(readout.gradient)}</strong>
        {readout.on_kink && " on a kink"}
      </span>
    </>
  );
}
