/** The sidebar panels that show a plane frame's numbers. */

import { Checkbox, RadioGroup } from "../controls/choices.tsx";
import { VectorField } from "../controls/fields.tsx";
import { Panel, Readout } from "../controls/group.tsx";
import { formatPoint, formatReadout } from "../controls/numbers.ts";
import { Tex } from "../controls/tex.tsx";
import type {
  ActivationGraph,
  FieldValue,
  LinearMapProperties,
  PlaneFrame,
} from "../generated/wire.ts";
import { useLab } from "../session/lab.ts";
import {
  CanvasLayer,
  drawGrid,
  drawTickLabels,
  strokePath,
  tracePath,
  traceSegments,
} from "../canvas/drawing.tsx";
import { Marker } from "../canvas/handle.tsx";
import { Surface } from "../canvas/pane.tsx";
import { PredictionReadout } from "./decisions.tsx";

const LONG_FORMULA_LENGTH = 70;

/** Formats a field's value. Only an exact zero is shown as "0", and an underflow is named. */
export function formatFieldValue({ number, void: isExactZero }: FieldValue): string {
  if (isExactZero) return "0";
  return number === 0 ? "too small to compute" : formatReadout(number);
}

/** Shown when `Reading.on_kink` is set for v. */
export function KinkNote() {
  return (
    <p class="hint">
      v is on a kink, to within rounding. The exact slope is taken from the kink’s left side.
    </p>
  );
}

/** A read-only matrix of one or two columns. */
export function MatrixReadout({ rows }: { rows: number[][] }) {
  return (
    <span class={rows[0].length > 1 ? "brackets two-columns" : "brackets"}>
      {rows.flat().map((entry, index) => <span key={index}>{`${formatReadout(entry, 3)} `}</span>)}
    </span>
  );
}

/** The vector v, its forward pass, and the derivatives there. */
export function PointPanel(
  { frame: { readout, forward_steps: forwardSteps, outputs } }: { frame: PlaneFrame },
) {
  const { v, method, field, progress } = useLab().settings.value;
  const omittedOutputs = outputs > readout.image.length
    ? ` and ${outputs - readout.image.length} more`
    : "";
  const steps = progress < 2 ? [] : forwardSteps.slice(1);
  return (
    <Panel name="point" title="Follow the vector v">
      <div class="forward-steps">
        <div>
          <Tex tex="x = v" />
          <VectorField label="v" field="v" value={v} accent="point" />
        </div>
        {steps.map(({ symbol, value, operator }, index) => (
          <div key={index} data-joint={operator}>
            <Tex tex={symbol} />
            <MatrixReadout rows={value.map((entry) => [entry])} />
          </div>
        ))}
      </div>
      <PredictionReadout prediction={readout.prediction} />
      <Readout label="Image of v">{formatPoint(readout.image)}{omittedOutputs}</Readout>
      <Readout label="Jacobian">
        <MatrixReadout rows={readout.jacobian} />
      </Readout>
      <Readout label="Gradient at v">
        <strong>{formatFieldValue(readout.gradient)}</strong>
      </Readout>
      {readout.on_kink && <KinkNote />}
      {method === "differences" && (
        <p class={readout.gradient.disagrees ? "hint error" : "hint"}>
          By finite differences, which{" "}
          {readout.gradient.disagrees ? "are wrong here" : "agree here"}: exactly, it is{" "}
          {formatFieldValue(readout.exact_gradient)}.
        </p>
      )}
      {field === "weights" && (
        <Readout label="Weight gradient">{formatFieldValue(readout.field)}</Readout>
      )}
      {field === "determinant" && outputs === 2 && (
        <Readout label="Area change">{formatFieldValue(readout.field)}</Readout>
      )}
    </Panel>
  );
}

/** The plot and the definition of the activation. */
export function ActivationPanel(
  { frame: { graph, graph_points: graphPoints } }: { frame: PlaneFrame },
) {
  const gated = useLab().settings.value.gated;
  if (!graph) return null;
  return (
    <Panel
      name="activation"
      title="Activation"
      aside={
        <span class="hint line-keys">
          <i class="solid" /> φ <i class="dashed" /> slope
        </span>
      }
    >
      <ActivationPlot graph={graph} marks={graphPoints} gated={!!gated} />
      <div
        class={graph.formula.length > LONG_FORMULA_LENGTH ? "definition long" : "definition"}
        tabIndex={0}
        role="group"
        aria-label="Its definition"
      >
        <Tex tex={graph.formula} />
      </div>
    </Panel>
  );
}

/** φ and its slope, with a mark at each [z, φ(z), φ′(z)]. */
export function ActivationPlot(
  { graph, marks, gated }: { graph: ActivationGraph; marks: number[][]; gated?: boolean },
) {
  const descriptions = marks.map((mark) => {
    const [z, value, slope] = mark.map((entry) => formatReadout(entry, 3));
    return `at ${z} it is ${value} with slope ${slope}`;
  });
  return (
    <div role="img" aria-label={`The activation and its slope: ${descriptions.join("; ")}`}>
      <Surface window={graph.window} class="graph">
        <CanvasLayer
          deps={[graph, ...marks.flat()]}
          draw={(drawing) => {
            drawGrid(drawing, { xs: [], ys: [1] });
            traceSegments(
              drawing,
              marks.map(([z]) => [[z, graph.window[2]], [z, graph.window[3]]]),
            );
            strokePath(drawing, { color: drawing.theme.point, alpha: 0.45 });
            tracePath(drawing, graph.window, graph.slope);
            strokePath(drawing, { color: drawing.theme.muted, width: 2, dash: [4, 3] });
            tracePath(drawing, graph.window, graph.value);
            strokePath(drawing, {
              color: gated ? drawing.theme.gate : drawing.theme.foreground,
              width: 2.25,
            });
            drawTickLabels(drawing);
          }}
        />
        {marks.map(([z, value, slope], unit) => [
          <Marker key={`slope ${unit}`} at={[z, slope]} class="point small hollow" />,
          <Marker key={unit} at={[z, value]} class="point small">
            z{marks.length > 1 && "₁₂"[unit]}
          </Marker>,
        ])}
      </Surface>
    </div>
  );
}

function renderEigenvectors(properties: LinearMapProperties) {
  if (properties.complex_pair) return "none: every direction turns";
  if (properties.is_scalar) return "every direction";
  return properties.eigenpairs.map(({ vector }, index) => (
    <div key={index}>{formatPoint(vector, 3)}</div>
  ));
}

/** The determinant, singular values and eigenvectors of a linear layer. */
export function LinearPanel({ facts }: { facts: LinearMapProperties }) {
  const { eigenpairs, complex_pair: complexPair } = facts;
  return (
    <Panel name="activation" title={`The linear map ${facts.symbol}`}>
      <Readout label="Determinant">{formatReadout(facts.determinant)}</Readout>
      <Readout label="Singular values">
        {facts.singular_values.map((value) => formatReadout(value)).join(", ")}
      </Readout>
      <Readout label="Eigenvalues">
        {complexPair
          ? `${formatReadout(complexPair[0])} ± ${formatReadout(complexPair[1])}i`
          : eigenpairs.map(({ value }) => formatReadout(value)).join(", ")}
      </Readout>
      <Readout label="Eigenvectors">
        {renderEigenvectors(facts)}
      </Readout>
      {!complexPair && !facts.is_scalar && (
        <p class="hint">
          The dashed lines keep their direction.
        </p>
      )}
    </Panel>
  );
}

/** The choice of heatmap field and differentiation method. */
export function HeatmapPanel(
  { frame: { outputs, decisions }, weights = true }: { frame: PlaneFrame; weights?: boolean },
) {
  const lab = useLab();
  const { field, method, overlay } = lab.settings.value;
  const fieldOptions: Record<string, string> = { gradient: "Gradient" };
  if (outputs === 2) fieldOptions.determinant = "Determinant";
  if (weights) fieldOptions.weights = "Weights";
  return (
    <Panel name="heatmap" title="Heatmap">
      <RadioGroup
        label="Heatmap field"
        options={fieldOptions}
        value={field === "determinant" && outputs !== 2 ? "gradient" : field}
        onChange={(value) => lab.set("field", value)}
      />
      <div class="row wrap space-between">
        <Checkbox
          label="Finite differences"
          checked={method === "differences"}
          onChange={(checked) => lab.set("method", checked ? "differences" : "exact")}
        />
        {outputs > 1 && !decisions && (
          <Checkbox
            label="Overlay"
            checked={overlay}
            onChange={(checked) => lab.set("overlay", checked)}
          />
        )}
      </div>
    </Panel>
  );
}
