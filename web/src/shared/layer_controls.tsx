/** The controls of the one-layer lab. */

import { useId } from "preact/hooks";
import { Checkbox, RadioGroup, Slider } from "../controls/choices.tsx";
import { MatrixField, TextField, VectorField } from "../controls/fields.tsx";
import { Group, Panel } from "../controls/group.tsx";
import { formatInput } from "../controls/numbers.ts";
import { Popover } from "../controls/overlays.tsx";
import { Tex } from "../controls/tex.tsx";
import { useLab } from "../session/lab.ts";
import { DecisionsToggle } from "./decisions.tsx";

const MODES: Record<string, string> = {
  linear: "Linear",
  relu: "ReLU",
  gelu: "GELU",
  swiglu: "SwiGLU",
};
const PRESETS = ["Rotate", "Scale", "Shear", "Reflect", "Project", "Identity"];

/** The mode selector, and the formula of the resulting layer. */
export function ModeToolbar({ formula }: { formula: string }) {
  const lab = useLab();
  const { mode, residual } = lab.settings.value;
  return (
    <>
      {mode !== null && (
        <Group name="modes">
          <div class="toolbar">
            <div class="row wrap">
              <RadioGroup
                label="Mode"
                options={MODES}
                value={mode}
                onChange={(value) => lab.set("mode", value)}
              />
              <MoreActivations />
            </div>
            <Checkbox
              label="Residual"
              checked={!!residual}
              onChange={(checked) => lab.set("residual", checked)}
            />
            <BetaSlider />
          </div>
        </Group>
      )}
      <div class="headline">
        <Tex tex={formula} />
        <DecisionsToggle />
      </div>
    </>
  );
}

function MoreActivations() {
  const lab = useLab();
  const { mode, activation, gated, spare } = lab.settings.value;
  const activations = lab.catalog.value!.activations;
  const builtin = Object.hasOwn(activations, activation!) ? activations[activation!] : null;
  const otherActivations = Object.entries(activations).filter(([name]) => !(name in MODES));
  const isSelected = !Object.hasOwn(MODES, mode!);
  const buttonText = `More: ${gated ? "gated " : ""}${builtin?.[0] ?? "formula"}`;
  return (
    <Popover
      buttonContent={isSelected ? buttonText : "More"}
      buttonClass={isSelected ? "more-activations chosen" : "more-activations"}
    >
      <div class="row wrap">
        {otherActivations.map(([name, [label, formula]]) => (
          <button
            key={name}
            type="button"
            class="chip"
            title={formula}
            aria-pressed={activation === name}
            onClick={() => lab.set("activation", name)}
          >
            {label}
          </button>
        ))}
      </div>
      <div class="row text-row">
        <Tex tex="\varphi(z) =" />
        <TextField
          label="Formula"
          field="activation"
          value={builtin ? spare.formula : activation!}
          isInactive={!!builtin}
          placeholder="z*tanh(softplus(z))"
        />
      </div>
      <Checkbox
        label="Use it as a gate"
        checked={!!gated}
        onChange={(checked) => lab.set("gated", checked)}
      />
    </Popover>
  );
}

function BetaSlider() {
  const lab = useLab();
  const hintId = useId();
  const { mode, beta, spare } = lab.settings.value;
  const value = beta ?? spare.beta;
  const isDisabled = mode !== "swiglu";
  return (
    <div class={isDisabled ? "beta off" : "beta"}>
      <span aria-hidden="true">β = {formatInput(value, 3)}</span>
      <Slider
        label="β"
        value={value}
        min={Math.min(0.1, value)}
        max={Math.max(20, value)}
        step={0.1}
        disabled={isDisabled}
        describedBy={hintId}
        onChange={(value) => lab.set("beta", value)}
      />
      <span class="hint" id={hintId}>
        {isDisabled ? "Only SwiGLU’s gate reads it" : "Soft gate to sharp hinge"}
      </span>
    </div>
  );
}

/** The inputs for the matrices and biases of a single 2×2 layer. */
export function LayerPanel() {
  const lab = useLab();
  const { matrix, gate, bias, gate_bias, biased, view, samples, classes } = lab.settings.value;
  const resetToSingleLayer = () => lab.set("preset", "opening");
  const resetWeights = () => {
    lab.beginGesture();
    lab.set("preset", "reset");
    lab.dispatch({ type: "Fit", only_if_unreachable: true });
    lab.endGesture();
  };
  if (!matrix) {
    return (
      <Panel name="matrix" title="Network">
        <p class="hint">Modes and handles belong to a single 2×2 layer. This network is larger.</p>
        {view === "plane" && samples.length > 0 && !classes.length && (
          <button
            type="button"
            onClick={() => lab.dispatch({ type: "ShowAsClassifier" })}
          >
            Show as a classifier
          </button>
        )}
        <button type="button" onClick={resetToSingleLayer}>Start again with one layer</button>
      </Panel>
    );
  }
  const renderTerm = (tex: string, caption: string, accent: string) => (
    <span class={`term ${accent}`}>
      <Tex tex={tex} />
      {caption && <small>{caption}</small>}
    </span>
  );
  return (
    <Panel
      name="matrix"
      title={gate ? "Matrices" : "Matrix"}
      aside={
        <span class="row">
          <Checkbox
            label="Bias"
            checked={!!biased}
            onChange={(checked) => lab.set("biased", checked)}
          />
          <button type="button" class="text-button" onClick={resetWeights}>Reset</button>
        </span>
      }
    >
      {gate && (
        <div class="terms">
          {renderTerm("W_1", "gate", "gate")}
          <MatrixField label="Gate" field="gate" value={gate} accent="gate" />
          {gate_bias && renderTerm("b_1", "", "gate")}
          {gate_bias && (
            <VectorField label="Gate offset" field="gate_bias" value={gate_bias} accent="gate" />
          )}
        </div>
      )}
      <div class="terms">
        {gate ? renderTerm("W_2", "content", "content") : renderTerm("M", "", "content")}
        <MatrixField
          label="M"
          field="matrix"
          value={matrix}
          accent="content"
          followUp={{ type: "Fit", only_if_unreachable: true }}
        />
        {bias && renderTerm(gate ? "b_2" : "b", "", "content")}
        {bias && <VectorField label="b" field="bias" value={bias} accent="content" />}
      </div>
      <div class="presets" role="group" aria-label="Presets">
        {PRESETS.map((name) => (
          <button
            key={name}
            type="button"
            class="chip"
            onClick={() => lab.set("preset", name.toLowerCase())}
          >
            {name}
          </button>
        ))}
      </div>
    </Panel>
  );
}
