/** The prediction pane, and the detail pane that `training.detail` selects. */

import { useRef } from "preact/hooks";
import { RadioGroup } from "../../controls/choices.tsx";
import { Group } from "../../controls/group.tsx";
import { formatCount, formatPercent, formatPoint, formatReadout } from "../../controls/numbers.ts";
import type { DataPoints, LayerSnapshot, TrainFrame } from "../../generated/wire.ts";
import { type Point, useLab } from "../../session/lab.ts";
import {
  CanvasLayer,
  type DrawContext,
  drawTickLabels,
  strokePath,
} from "../../canvas/drawing.tsx";
import { Marker } from "../../canvas/handle.tsx";
import { Heatmap } from "../../canvas/heatmap.tsx";
import { Legend } from "../../canvas/legend.tsx";
import { Pane } from "../../canvas/pane.tsx";
import { toFraction, toPixel, type Window } from "../../canvas/viewport.ts";
import { CreaseLegend, RegionLayer } from "../../shared/region_overlay.tsx";
import { LayerStrip } from "../../shared/layer_strip.tsx";
import { NetworkDiagram } from "./diagram.tsx";
import { ClassMarker, drawDataPoints } from "./data_points.tsx";
import { ComparisonPanel } from "./comparison.tsx";
import { useSetting } from "./use_setting.ts";

const DETAIL_LABELS = {
  network: "Network",
  gradient: "Gradient",
  regions: "Regions",
  layers: "Layers",
  race: "Race",
};

/** The minimum distance between painted points, as a fraction of the pane. */
const MIN_BRUSH_SPACING = 0.025;
const BATCH_RING_RADIUS_PX = 8;
const SNAPSHOT_POINT_RADIUS_PX = 1.9;
/** A legend with more classes than this can scroll, so it is focusable. */
const MAX_UNSCROLLED_CLASSES = 10;

/** Both panes. They share one window. */
export function Panes({ frame }: { frame: TrainFrame }) {
  const lab = useLab();
  const window = useSetting("window");
  const { creases, detail, show_test: showTest, brush } = useSetting("training");
  const { prediction, gradient, overlay, data_points: data, cause } = frame;
  const lastPaintedPoint = useRef<Point | null>(null);
  const viewportProps = {
    window,
    onWindowChange: (value: Window) => lab.set("window", value),
    onReset: () => lab.set("window", frame.data_window),
    onHover: (point: Point | null) => lab.setPointer(point),
  };
  const paintPoint = (point: Point) => {
    const [x, y] = toFraction(window, point);
    if (x < 0 || x > 1 || y < 0 || y > 1) return;
    const previous = lastPaintedPoint.current && toFraction(window, lastPaintedPoint.current);
    if (previous && Math.hypot(x - previous[0], y - previous[1]) < MIN_BRUSH_SPACING) return;
    lastPaintedPoint.current = point;
    lab.dispatch({ type: "PaintPoints", points: [point], class_index: brush! < 0 ? null : brush });
  };
  const hasClasses = data.classes.length > 0;
  const canPaint = hasClasses && brush !== null && brush < data.classes.length;
  return (
    <div class="panes" onPointerUp={() => lastPaintedPoint.current = null}>
      <Pane
        title="Prediction"
        note={getPredictionNote(data, showTest)}
        {...viewportProps}
        onPaint={canPaint ? paintPoint : undefined}
        setsScreen
        footer={hasClasses ? <ClassLegend data={data} /> : <Legend raster={prediction} />}
      >
        <Heatmap raster={prediction} />
        {creases && overlay && <RegionLayer overlay={overlay} />}
        <CanvasLayer
          deps={[data, showTest, cause]}
          draw={(drawing) => drawDataLayer(drawing, data, showTest, cause?.batch_points ?? [])}
        />
        {cause?.step_number && (
          <span class="tag top left">
            {frame.is_before_step ? "Before" : "After"} step {cause.step_number}
          </span>
        )}
        {frame.notice && <p class="tag run-notice">{frame.notice}</p>}
        <PredictionProbe />
      </Pane>
      <div class="pane detail-pane" data-lesson-subject={frame.diagram ? undefined : ""}>
        <Group name="details">
          <div class="control detail-tabs">
            <RadioGroup
              label="Second picture"
              options={DETAIL_LABELS}
              value={detail}
              onChange={(value) => lab.set("training.detail", value)}
            />
          </div>
        </Group>
        {frame.diagram && <NetworkDiagram frame={frame} diagram={frame.diagram} />}
        {frame.layer_snapshots && (
          <LayerSnapshots snapshots={frame.layer_snapshots} data={frame.snapshot_points!} />
        )}
        {frame.comparison && <ComparisonPanel results={frame.comparison} />}
        {(detail === "gradient" || detail === "regions") && (
          <Pane
            title={DETAIL_LABELS[detail]}
            {...viewportProps}
            footer={<DetailFooter frame={frame} />}
          >
            {gradient && <Heatmap raster={gradient} />}
            {detail === "regions" && overlay && (
              <RegionLayer overlay={overlay} isFilled={!gradient} />
            )}
            {gradient && <span class="tag top left">{gradient.scale.title}</span>}
            <CanvasLayer
              deps={[!gradient]}
              draw={(drawing) => drawTickLabels(drawing, !!gradient)}
            />
          </Pane>
        )}
      </div>
    </div>
  );
}

function getPredictionNote(data: DataPoints, showTest: boolean): string {
  const [xName, yName, targetName] = data.column_names;
  if (targetName !== "target") return `${targetName}, by ${xName} (across) and ${yName} (up)`;
  return !data.classes.length && data.test_count && showTest ? "White rims: test points" : "";
}

/** Draws the data, a ring around each of `batchPoints`, and the tick labels. */
function drawDataLayer(
  drawing: DrawContext,
  data: DataPoints,
  showTest: boolean,
  batchPoints: Point[],
) {
  const { points, levels } = data;
  // Markers grow with the pane, and shrink as their number grows.
  const radius = Math.min(4.2, Math.max(1.6, drawing.width / 4 / Math.sqrt(levels.length + 200)));
  const getPixel = (index: number) => toPixel(drawing, [points[2 * index], points[2 * index + 1]]);
  drawDataPoints(drawing, data, getPixel, radius, showTest);
  for (const point of batchPoints) {
    drawing.context.beginPath();
    drawing.context.arc(...toPixel(drawing, point), BATCH_RING_RADIUS_PX, 0, 2 * Math.PI);
    strokePath(drawing, { color: "#14121c", width: 2 });
  }
  // The prediction's colors are the same in both themes, so the labels' colors are too.
  const theme = { ...drawing.theme, muted: "#1b1d26", surface: "#ffffffc0" };
  drawTickLabels({ ...drawing, theme });
}

function ClassLegend({ data }: { data: DataPoints }) {
  const { classes, levels, total_count: totalCount, test_count: testCount } = data;
  const showTest = useSetting("training").show_test;
  return (
    <div class="legend">
      <ul
        class="class-list"
        tabIndex={classes.length > MAX_UNSCROLLED_CLASSES ? 0 : undefined}
        aria-label="Classes"
      >
        {classes.map((name, index) => (
          <li key={index}>
            <ClassMarker index={index} classCount={classes.length} />
            <span class="class-name">{name}</span>
          </li>
        ))}
        {testCount > 0 && showTest && <li>Hollow: test points</li>}
        <li>Pale: undecided</li>
        {levels.length < totalCount && (
          <li>{formatCount(levels.length)} of {formatCount(totalCount)} drawn</li>
        )}
      </ul>
    </div>
  );
}

function DetailFooter(
  { frame: { gradient, overlay, is_playing: isPlaying } }: { frame: TrainFrame },
) {
  const { detail } = useSetting("training");
  if (detail !== "regions") return gradient && <Legend raster={gradient} />;
  const pendingNote = isPlaying
    ? "Too many regions to follow live. Pause to see them."
    : "Cutting…";
  return (
    <div class="pane-footer">
      <p class="hint">{overlay?.note ?? pendingNote}</p>
      {gradient && <Legend raster={gradient} />}
      {overlay && <CreaseLegend overlay={overlay} isFilled={!gradient} />}
    </div>
  );
}

function LayerSnapshots({ snapshots, data }: { snapshots: LayerSnapshot[]; data: DataPoints }) {
  const showTest = useSetting("training").show_test;
  /** `fractions` holds x and y of each point in turn, from the canvas's bottom left corner. */
  const drawPoints = (drawing: DrawContext, fractions: ArrayLike<number>) => {
    if (fractions.length !== 2 * data.levels.length) return;
    const getPixel = (index: number): Point => [
      fractions[2 * index] * drawing.width,
      (1 - fractions[2 * index + 1]) * drawing.height,
    ];
    drawDataPoints(drawing, data, getPixel, SNAPSHOT_POINT_RADIUS_PX, showTest);
  };
  return (
    <div class="detail-panel layers">
      <LayerStrip snapshots={snapshots} label="The data after each layer" dots={drawPoints} />
    </div>
  );
}

function formatPrediction(label: string | null, value: number | null): string {
  if (value === null) return "undefined";
  return label ? `${label}, ${formatPercent(value)}` : formatReadout(value);
}

function PredictionProbe() {
  const probe = useLab().getProbe("train");
  if (!probe) return null;
  const { point, label, value } = probe;
  return (
    <>
      <Marker at={point} class="ring" />
      <span class="tag top probe">
        {formatPoint(point, 3)} →<strong>{formatPrediction(label, value)}</strong>
      </span>
    </>
  );
}
