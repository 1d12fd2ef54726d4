/** The network diagram: a thumbnail for each unit, an edge for each weight, and an editor. */

import { useMemo } from "preact/hooks";
import { NumberField } from "../../controls/fields.tsx";
import { IconButton } from "../../controls/icon.tsx";
import { formatCount } from "../../controls/numbers.ts";
import type { Diagram, IncomingWeights, Thumbnails, TrainFrame } from "../../generated/wire.ts";
import { type Point, useLab } from "../../session/lab.ts";
import { CanvasLayer, type DrawContext, strokePath } from "../../canvas/drawing.tsx";
import { Surface } from "../../canvas/pane.tsx";
import { ThumbnailRow } from "../../shared/thumbnails.tsx";
import { MAX_DIAGRAM_UNITS } from "../../python_constants.ts";
import { useSetting } from "./use_setting.ts";

/** Returns a unit's position, as fractions of the diagram from its top left corner. */
type GetPosition = (column: number, row: number) => Point;

const MIN_ROW_COUNT = 7;
/** A layer with at least this many edges is drawn with hairlines, which rasterize much faster. */
const MIN_HAIRLINE_EDGE_COUNT = 40;
const GATE_EDGE_OFFSET_PX = 3;

const getUnitKey = (layer: number | null, unit: number) => `${layer},${unit}`;

/** The diagram, above its caption or the selected unit's weights. */
export function NetworkDiagram({ frame, diagram }: { frame: TrainFrame; diagram: Diagram }) {
  const { cause, score } = frame;
  const { layers, omitted_count: omittedCount } = diagram;
  const incoming = useSetting("incoming");
  const isEditable = !useSetting("hidden").includes("weights");
  const silentKeys = score.silent_units.map(([layer, unit]) => getUnitKey(layer, unit));
  const inspectedKey = cause && getUnitKey(cause.marker.layer, cause.marker.unit);
  if (inspectedKey && cause.step_number && !frame.is_before_step) silentKeys.push(inspectedKey);
  return (
    <>
      <DiagramGraph
        diagram={diagram}
        silentKeys={silentKeys.join(" ")}
        inspectedKey={inspectedKey}
      />
      {incoming && isEditable ? <WeightEditor incoming={incoming} /> : (
        <p class="hint caption">
          {formatCount(frame.parameter_count)} parameters
          {layers.some((layer) => layer.unit_count > layer.row_count) &&
            `, ${MAX_DIAGRAM_UNITS} units of a layer shown`}
          {omittedCount > 0 && `, ${omittedCount} more layers not shown`}. Dashed weights are
          negative. {isEditable && <span class="control">Click a unit to edit it.</span>}
        </p>
      )}
    </>
  );
}

interface DiagramGraphProps {
  diagram: Diagram;
  /** Unit keys separated by spaces. A string compares by value, so equal props skip a render. */
  silentKeys: string;
  /** The key of the unit whose silencing step is shown. */
  inspectedKey: string | null;
}

function DiagramGraph({ diagram, silentKeys, inspectedKey }: DiagramGraphProps) {
  const lab = useLab();
  const { chosen: selection } = useSetting("training");
  const { layers, features } = diagram;
  const rowCounts = [features.length, ...layers.map((layer) => layer.row_count)];
  const maxRowCount = Math.max(MIN_ROW_COUNT, ...rowCounts);
  const getPosition: GetPosition = (column, row) => [
    (column + 0.5) / rowCounts.length,
    0.5 + (row - (rowCounts[column] - 1) / 2) / maxRowCount,
  ];
  const getPositionStyle = (column: number, row: number) => {
    const [x, y] = getPosition(column, row);
    return { left: `${100 * x}%`, top: `${100 * y}%` };
  };
  const silentKeySet = new Set(silentKeys.split(" "));
  return (
    <div
      class="detail-panel diagram"
      style={{ "--columns": rowCounts.length, "--rows": maxRowCount }}
    >
      <LayerHeaders diagram={diagram} />
      <div class="diagram-graph">
        <Surface window={[0, 1, 0, 1]}>
          <CanvasLayer
            deps={[diagram, String(selection)]}
            draw={(drawing) => drawEdges(drawing, diagram, getPosition, selection)}
          />
        </Surface>
        {features.map((feature, row) => (
          <span key={row} class="unit input" style={getPositionStyle(0, row)}>
            <Thumbnail thumbnails={diagram.input_thumbnails} index={row} />
            <small>{feature}</small>
          </span>
        ))}
        {layers.flatMap(({ row_count: rowCount, thumbnails, unit_layer_index: layer }, index) =>
          Array.from({ length: rowCount }, (_, row) => {
            const unitKey = getUnitKey(layer, row);
            const isSelected = selection?.[0] === index && selection[1] === row;
            const isSilent = silentKeySet.has(unitKey);
            const isInspected = inspectedKey === unitKey;
            const name = layer === null
              ? `Linear unit ${row + 1}`
              : `Layer ${layer + 1}, unit ${row + 1}`;
            const label = isSilent ? `${name}, silent` : name;
            return (
              <button
                key={`${index} ${row}`}
                type="button"
                class={`unit ${isSilent ? "silent" : ""} ${isInspected ? "inspected" : ""}`}
                style={getPositionStyle(index + 1, row)}
                aria-label={label}
                title={label}
                aria-expanded={isSelected}
                onClick={() => lab.set("training.chosen", isSelected ? null : [index, row])}
              >
                {thumbnails && row < thumbnails.count && (
                  <Thumbnail thumbnails={thumbnails} index={row} />
                )}
              </button>
            );
          })
        )}
      </div>
    </div>
  );
}

/** Each layer's label, with buttons that change its width if the model describes that layer. */
function LayerHeaders({ diagram: { layers, omitted_count: omittedCount } }: { diagram: Diagram }) {
  const lab = useLab();
  const { widths } = useSetting("model")!;
  const isEditable = !useSetting("hidden").includes("weights");
  const resizeLayer = (layer: number, delta: number) => {
    const resized = widths.with(layer, widths[layer] + delta);
    lab.set("model.widths", resized.filter((width) => width > 0));
  };
  return (
    <div class="layer-headers">
      <span class="hint">Input</span>
      {layers.map(({ label, unit_count: unitCount, unit_layer_index: layer }, index) => (
        <div key={index}>
          <span class="hint" title={label}>
            {index === layers.length - 1 && !omittedCount ? "Output" : `${unitCount} ${label}`}
          </span>
          {isEditable && layer !== null && widths[layer] === unitCount && (
            <span class="row control">
              <IconButton
                icon="minus"
                label={`Remove a unit from layer ${layer + 1}`}
                onClick={() => resizeLayer(layer, -1)}
              />
              <IconButton
                icon="plus"
                label={`Add a unit to layer ${layer + 1}`}
                onClick={() =>
                  resizeLayer(layer, 1)}
              />
            </span>
          )}
        </div>
      ))}
    </div>
  );
}

function Thumbnail({ thumbnails, index }: { thumbnails: Thumbnails; index: number }) {
  const { resolution, levels } = thumbnails;
  const unitLevels = useMemo(
    () => levels.subarray(index * resolution ** 2, (index + 1) * resolution ** 2),
    [
      levels,
    ],
  );
  return <ThumbnailRow thumbnails={{ count: 1, resolution, levels: unitLevels }} />;
}

function drawEdges(
  drawing: DrawContext,
  { layers }: Diagram,
  getPosition: GetPosition,
  selection: [number, number] | null,
) {
  const { context, theme, width, height } = drawing;
  const unselectedAlpha = selection ? 0.3 : 1;
  layers.forEach((layer, index) => {
    const { row_count: rowCount, column_count: columnCount } = layer;
    const usesHairlines = rowCount * columnCount >= MIN_HAIRLINE_EDGE_COUNT;
    const matrices = [
      { weights: layer.scaled_weights, color: theme.content, offset: 0 },
      { weights: layer.scaled_gate_weights, color: theme.gate, offset: GATE_EDGE_OFFSET_PX },
    ];
    for (const { weights, color, offset } of matrices) {
      if (!weights) continue;
      for (let row = 0; row < rowCount; row++) {
        const [endX, endY] = getPosition(index + 1, row);
        const isSelected = selection?.[0] === index && selection[1] === row;
        for (let column = 0; column < columnCount; column++) {
          const weight = weights[row * columnCount + column];
          const magnitude = Math.abs(weight);
          const [startX, startY] = getPosition(index, column);
          context.beginPath();
          context.moveTo(startX * width, startY * height + offset);
          context.lineTo(endX * width, endY * height + offset);
          strokePath(drawing, {
            color,
            width: isSelected || !usesHairlines ? 0.5 + 2.5 * magnitude : 1 / drawing.pixelRatio,
            alpha: isSelected ? 1 : unselectedAlpha * Math.min(0.9, 0.04 + 1.1 * magnitude),
            dash: weight < 0 ? [4, 3] : [],
          });
        }
      }
    }
  });
}

const PARAMETER_LABELS = {
  weight: "Weight",
  bias: "Bias",
  gate: "Gate weight",
  gate_bias: "Gate bias",
};

function WeightEditor({ incoming }: { incoming: IncomingWeights }) {
  return (
    <div class="row wrap weight-editor" role="group" aria-label="The chosen unit">
      {(Object.keys(PARAMETER_LABELS) as (keyof IncomingWeights)[]).flatMap((parameter) =>
        incoming[parameter].map((value, index) => {
          const label = parameter.endsWith("bias")
            ? PARAMETER_LABELS[parameter]
            : `${PARAMETER_LABELS[parameter]} ${index + 1}`;
          return (
            <div key={label} class={parameter.startsWith("gate") ? "gate" : "content"}>
              <small aria-hidden="true">{label.replace(" weight", "")}</small>
              <NumberField label={label} field={`incoming.${parameter}.${index}`} value={value} />
            </div>
          );
        })
      )}
    </div>
  );
}
