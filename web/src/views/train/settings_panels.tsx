/** The sidebar's panels for the hyperparameters, the model and the display options. */

import { Checkbox, RadioGroup, Slider } from "../../controls/choices.tsx";
import { NumberField, SliderField, TextField } from "../../controls/fields.tsx";
import { Group, Panel } from "../../controls/group.tsx";
import { useLab } from "../../session/lab.ts";
import { StackBasics, StackDetails } from "../../shared/stack_builder.tsx";
import { Chip } from "./chip.tsx";
import { useSetting } from "./use_setting.ts";

const PRESET_FEATURES = ["x", "y", "x^2", "y^2", "x*y", "sin(x)", "sin(y)"];
const LEARNING_RATES = [1e-5, 3e-5, 1e-4, 3e-4, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10];

/** The optimizer, learning rate and batch size. */
export function LearningPanel() {
  const lab = useLab();
  const { optimizer, learning_rate: rate, batch_size } = useSetting("training");
  return (
    <Panel name="learning" title="Learning">
      <RadioGroup
        label="Optimizer"
        options={{ sgd: "SGD", momentum: "Momentum", adam: "Adam" }}
        value={optimizer}
        onChange={(value) => lab.set("training.optimizer", value)}
      />
      <div class="labeled slider-field" data-control-group>
        <span aria-hidden="true" data-label="Rate">Rate</span>
        <Slider
          label="Learning rate"
          valueText={String(rate)}
          min={0}
          max={LEARNING_RATES.length - 1}
          step={1}
          value={Math.max(0, LEARNING_RATES.findLastIndex((preset) => preset <= rate))}
          onChange={(index) => lab.set("training.learning_rate", LEARNING_RATES[index])}
        />
        <NumberField
          label="Learning rate"
          field="training.learning_rate"
          value={rate}
          step={rate / 10}
        />
      </div>
      <SliderField
        label="Batch size"
        field="training.batch_size"
        value={batch_size}
        min={1}
        max={100}
        step={1}
      />
    </Panel>
  );
}

/** The hidden layers, activation and input features. */
export function ModelPanel() {
  const lab = useLab();
  const model = useSetting("model");
  const widths = useSetting("widths");
  const hidden = useSetting("hidden");
  const { features } = model!;
  const listedFeatures = [...new Set([...PRESET_FEATURES, ...features])];
  const toggleFeature = (feature: string) => {
    const selectedFeatures = listedFeatures.filter((candidate) =>
      candidate === feature ? !features.includes(candidate) : features.includes(candidate)
    );
    if (selectedFeatures.length) lab.set("model.features", selectedFeatures);
  };
  return (
    <>
      <Panel name="model" title="Network">
        <div class="labeled" data-control-group>
          <span aria-hidden="true">Hidden layers</span>
          <TextField label="Hidden layers" field="widths" value={String(widths)} />
        </div>
        <StackBasics field="proportional_model" config={model!} />
        {!hidden.includes("views") && (
          <div class="row">
            <Chip onClick={() => lab.dispatch({ type: "TransferNetwork", view: "depth" })}>
              Open in Depth
            </Chip>
          </div>
        )}
      </Panel>
      <Panel name="features" title="Input features">
        <div class="row wrap">
          {listedFeatures.map((feature) => (
            <Chip
              key={feature}
              pressed={features.includes(feature)}
              onClick={() => toggleFeature(feature)}
            >
              {feature.replaceAll("^2", "²").replaceAll("*", "·")}
            </Chip>
          ))}
        </div>
        <div class="row text-row">
          <TextField
            label="Add a feature"
            field="new_feature"
            value=""
            placeholder="Add one: cos(x*y)"
          />
        </div>
      </Panel>
    </>
  );
}

/** Collapsed panels for gates, norms, initialization and penalties. */
export function AdvancedPanels() {
  const model = useSetting("model");
  const { l1, l2 } = useSetting("training");
  return (
    <>
      <Panel name="model" title="Gates, norms and first weights" collapsible>
        <StackDetails field="model" config={model!} />
      </Panel>
      <Group name="learning">
        <Panel name="penalties" title="L1 and L2 penalties" collapsible>
          <div class="row space-between">
            {([["L1", "l1", l1], ["L2", "l2", l2]] as const).map(([label, name, value]) => (
              <div key={name} class="labeled">
                <span aria-hidden="true">{label}</span>
                <NumberField
                  label={`${label} penalty`}
                  field={`training.${name}`}
                  value={value}
                  step={0.001}
                />
              </div>
            ))}
          </div>
        </Panel>
      </Group>
    </>
  );
}

/** Options that change only the drawing. */
export function DisplayPanel({ hasClasses }: { hasClasses: boolean }) {
  const lab = useLab();
  const training = useSetting("training");
  const field = useSetting("field");
  const renderCheckbox = (label: string, name: "show_test" | "discrete" | "creases") => (
    <Checkbox
      label={label}
      checked={training[name]}
      onChange={(isChecked) => lab.set(`training.${name}`, isChecked)}
    />
  );
  return (
    <Panel name="display" title="Display" collapsible>
      {renderCheckbox("Test points", "show_test")}
      {hasClasses && renderCheckbox("Hard decisions", "discrete")}
      {renderCheckbox("Creases over the prediction", "creases")}
      <Checkbox
        label="Gradient of the weights, not the input"
        checked={field === "weights"}
        onChange={(isChecked) => lab.set("field", isChecked ? "weights" : "gradient")}
      />
    </Panel>
  );
}
