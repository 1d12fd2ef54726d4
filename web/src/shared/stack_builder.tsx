/** The controls for any scene field that holds a `StackConfig`. */

import { Checkbox, Select } from "../controls/choices.tsx";
import { NumberField, SliderField, TextField } from "../controls/fields.tsx";
import type { StackConfig } from "../generated/wire.ts";
import { type FieldPath, useLab } from "../session/lab.ts";

import { createKeyFamily } from "../session/view_state.ts";

interface StackProps {
  field: FieldPath;
  config: StackConfig;
}

/** All the controls for the stack configuration at `field`. */
export function StackBuilder(props: StackProps) {
  return (
    <div class="builder stack">
      <StackBasics {...props} />
      <StackDetails {...props} />
    </div>
  );
}

/** The width, depth and activations. */
export function StackBasics({ field, config }: StackProps) {
  const getPath = (name: keyof StackConfig) => `${field}.${name}` as FieldPath;
  return (
    <div class="builder stack">
      <SliderField
        label="Width"
        field={getPath("width")}
        value={config.width}
        min={1}
        max={64}
        step={1}
      />
      <SliderField
        label="Depth"
        field={getPath("depth")}
        value={config.depth}
        min={1}
        max={100}
        step={1}
      />
      <ActivationSelects field={getPath("activations")} config={config} />
    </div>
  );
}

/** The normalization, gating, residual connections and initialization. */
export function StackDetails({ field, config }: StackProps) {
  const lab = useLab();
  const getPath = (name: keyof StackConfig) => `${field}.${name}` as FieldPath;
  const createSetter = (name: keyof StackConfig) => (value: unknown) =>
    lab.set(getPath(name), value);
  return (
    <div class="builder stack">
      <Select
        label="Norm"
        options={{ none: "None", layer: "LayerNorm", rms: "RMSNorm" }}
        value={config.norm}
        onChange={createSetter("norm")}
      />
      <div class="row checkbox-row" data-control-group>
        <Checkbox label="Gated" checked={config.gated} onChange={createSetter("gated")} />
        <Checkbox label="Residual" checked={config.residual} onChange={createSetter("residual")} />
      </div>
      <Select
        label="Weights"
        options={{ he: "He", xavier: "Xavier", orthogonal: "Orthogonal" }}
        value={config.init}
        onChange={createSetter("init")}
      />
      <SliderField
        label="Gain"
        field={getPath("gain")}
        value={config.gain}
        min={0}
        max={3}
        step={0.01}
      />
      <SliderField
        label="Biases"
        field={getPath("bias_std")}
        value={config.bias_std}
        min={0}
        max={2}
        step={0.01}
      />
      <div class="labeled slider-field" data-control-group>
        <span aria-hidden="true">Seed</span>
        <button
          type="button"
          class="chip grow"
          onClick={() => createSetter("seed")(config.seed + 1)}
        >
          Next seed
        </button>
        <NumberField label="Seed" field={getPath("seed")} value={config.seed} step={1} />
      </div>
    </div>
  );
}

const FORMULA_OPTION = "formula…";
const PER_LAYER_OPTION = "each…";

/** Whether the user asked for one list per layer, even though the layers may still agree. */
const getExpandedKey = createKeyFamily(false);

function ActivationSelects(
  { field, config: { activations, depth } }: { field: FieldPath; config: StackConfig },
) {
  const lab = useLab();
  const isExpanded = lab.viewState.get(getExpandedKey(field));
  const namedActivations = lab.catalog.value!.activations;
  const labels = Object.fromEntries(
    Object.entries(namedActivations).map(([name, [label]]) => [name, label]),
  );
  const options = { ...labels, [FORMULA_OPTION]: "A formula…" };
  const getOption = (name: string) => Object.hasOwn(namedActivations, name) ? name : FORMULA_OPTION;
  const getActivation = (choice: string) =>
    choice === FORMULA_OPTION ? lab.settings.peek().spare.formula || "abs(z)" : choice;
  /** Sets the list, and stores any formula that it removes in `spare.formula`. */
  const setActivations = (next: string[]) => {
    const removedFormula = activations.find((name) =>
      getOption(name) === FORMULA_OPTION && !next.includes(name)
    );
    if (removedFormula) lab.setAll({ [field]: next, "spare.formula": removedFormula });
    else lab.set(field, next);
  };
  const perLayer = Array.from(
    { length: depth },
    (_, index) => activations[index % activations.length],
  );
  const isPerLayer = isExpanded.value || activations.length > 1;
  const renderFormula = (index: number, label: string) =>
    getOption(perLayer[index]) === FORMULA_OPTION && (
      <div class="row text-row">
        <TextField
          label={label}
          field={`${field}.${index % activations.length}` as FieldPath}
          value={perLayer[index]}
        />
      </div>
    );
  return (
    <>
      <Select
        label="Activation"
        options={{ ...options, [PER_LAYER_OPTION]: "One for each layer…" }}
        value={isPerLayer ? PER_LAYER_OPTION : getOption(perLayer[0])}
        onChange={(choice) => {
          isExpanded.value = choice === PER_LAYER_OPTION;
          setActivations(choice === PER_LAYER_OPTION ? perLayer : [getActivation(choice)]);
        }}
      />
      {!isPerLayer ? renderFormula(0, "Formula") : (
        <div class="per-layer stack">
          {perLayer.map((name, index) => [
            <Select
              key={index}
              label={`Layer ${index + 1}`}
              options={options}
              value={getOption(name)}
              onChange={(choice) => setActivations(perLayer.with(index, getActivation(choice)))}
            />,
            renderFormula(index, `Formula of layer ${index + 1}`),
          ])}
        </div>
      )}
    </>
  );
}
