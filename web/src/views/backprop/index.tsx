/** The "Matrices & ANNs" view: the forward and backward pass, as equations. */

import { CanvasLayer, strokePath, traceSegments } from "../../canvas/drawing.tsx";
import { Handle, Marker } from "../../canvas/handle.tsx";
import { Pane } from "../../canvas/pane.tsx";
import { NumberField, VectorField } from "../../controls/fields.tsx";
import { Panel, Readout } from "../../controls/group.tsx";
import { formatPoint, formatReadout } from "../../controls/numbers.ts";
import { Tex } from "../../controls/tex.tsx";
import type { BackpropFrame, DerivationLine, DerivationSection } from "../../generated/wire.ts";
import { useLab } from "../../session/lab.ts";
import { LayerPanel, ModeToolbar } from "../../shared/layer_controls.tsx";
import { ColumnHandles, WarpedGridLayer } from "../../shared/output_plane.tsx";
import { KinkNote } from "../../shared/readouts.tsx";
import type { View } from "../view.ts";
import styles from "./backprop.css" with { type: "text" };

const ZERO_GRADIENT_NOTES = {
  exact: "No gradient reaches the weights from here, so a step changes nothing.",
  underflow: "The gradient from here is too small to compute. It rounds to 0, " +
    "so a step changes nothing.",
};

/** The "Matrices & ANNs" tab. */
export const backprop: View<"backprop"> = {
  name: "backprop",
  title: "Matrices & ANNs",
  groups: { modes: "Modes", matrix: "Matrix", step: "Target and gradient step" },
  styles,
  Main: ({ frame }) => (
    <>
      <ModeToolbar formula={frame.formula} />
      {frame.sections.map((section, index) => (
        <Section key={section.title} section={section} number={index + 1} />
      ))}
      {!frame.warp && <p class="placeholder">The working is written out for a single 2×2 layer.</p>}
    </>
  ),
  Sidebar: ({ frame }) => (
    <>
      <OutputPane frame={frame} />
      {frame.warp && <GradientStepPanel frame={frame} />}
      <LayerPanel />
    </>
  ),
  ExportMain: ({ frame }) => (
    <>
      <ModeToolbar formula={frame.formula} />
      <div class="panes single">
        <OutputPane frame={frame} />
      </div>
    </>
  ),
  describe: ({ image, loss }) =>
    `The output is ${formatPoint(image, 3)} and the loss ${formatReadout(loss)}.`,
};

/** The forward and backward pass of one variant of the layer. */
function Section({ section, number }: { section: DerivationSection; number: number }) {
  return (
    <section class="derivation" data-control-group data-controls>
      <h2>
        <span>{number}</span> {section.title}
      </h2>
      <p class="hint">{section.note}</p>
      <div class="derivation-equations" tabIndex={0} role="group" aria-label={section.title}>
        <h3 class="overline">Forward</h3>
        {section.forward.map((line, index) => <Equation key={index} {...line} />)}
        <h3 class="overline">Backward</h3>
        {section.backward.map((line, index) => <Equation key={index} {...line} />)}
      </div>
    </section>
  );
}

/** One equation, with its finite-difference check if it is a gradient. */
function Equation({ label, equation, numerical_result, results_agree }: DerivationLine) {
  return (
    <div class="equation">
      <span class="hint">{label}</span>
      <Tex tex={equation} wrap="=" />
      {numerical_result && (
        <span class="gradient-check">
          <small class={results_agree ? "success" : "error"}>
            {results_agree ? "✓ differences agree" : "✗ differences disagree"}
          </small>
          <Tex tex={numerical_result} />
        </span>
      )}
    </div>
  );
}

/** The output plane, with the image of v and a draggable target. */
function OutputPane({ frame }: { frame: BackpropFrame }) {
  const lab = useLab();
  const { target, output_window } = lab.settings.value;
  const { warp, image, basis } = frame;
  if (!warp) return null;
  return (
    <Pane
      title="Output"
      note="y and its target t"
      window={output_window ?? warp.window}
      onWindowChange={(window) => lab.set("output_window", window)}
      onReset={() => lab.dispatch({ type: "Fit" })}
      setsScreen
    >
      <WarpedGridLayer warp={warp} />
      <CanvasLayer
        deps={[...image, ...target]}
        draw={(drawing) => {
          traceSegments(drawing, [[image, target]]);
          strokePath(drawing, { color: drawing.theme.target, width: 2, dash: [4, 4] });
        }}
      />
      <ColumnHandles basis={basis} />
      <Marker at={image} class="point">y</Marker>
      <Handle
        label="Target handle"
        at={target}
        accent="target"
        onMove={(point) => lab.set("target", point)}
      >
        t
      </Handle>
    </Pane>
  );
}

/** The input, target and learning rate, and the button that takes a gradient step. */
function GradientStepPanel({ frame }: { frame: BackpropFrame }) {
  const { loss, zero_gradient_cause, on_kink } = frame;
  const lab = useLab();
  const { v, target, step_size } = lab.settings.value;
  return (
    <Panel name="step" title="Learn">
      <div class="terms">
        <span class="term point">
          <Tex tex="x" />
        </span>
        <VectorField label="v" field="v" value={v} accent="point" />
        <span class="term target">
          <Tex tex="t" />
        </span>
        <VectorField label="Target" field="target" value={target} accent="target" />
      </div>
      <div class="row space-between">
        <button
          type="button"
          class="primary"
          onClick={() => lab.dispatch({ type: "GradientStep" })}
          data-label="Take a gradient step"
        >
          Take a gradient step
        </button>
        <span class="row text-row">
          <span class="hint" aria-hidden="true">rate</span>
          <NumberField label="Learning rate" field="step_size" value={step_size} step={0.01} />
        </span>
      </div>
      <Readout label="Loss">
        <strong>{formatReadout(loss)}</strong>
      </Readout>
      {on_kink && <KinkNote />}
      {zero_gradient_cause && <p class="hint error">{ZERO_GRADIENT_NOTES[zero_gradient_cause]}</p>}
    </Panel>
  );
}
