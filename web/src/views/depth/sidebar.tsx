/** The sidebar: the stack's settings, the region at v, and one unit. */

import { RadioGroup } from "../../controls/choices.tsx";
import { SliderField } from "../../controls/fields.tsx";
import { Panel, Readout } from "../../controls/group.tsx";
import { formatPercent, formatPoint, formatReadout } from "../../controls/numbers.ts";
import { Tex } from "../../controls/tex.tsx";
import type { DepthFrame, WeightIndex } from "../../generated/wire.ts";
import { useLab } from "../../session/lab.ts";
import { PredictionReadout } from "../../shared/decisions.tsx";
import {
  ActivationPlot,
  formatFieldValue,
  KinkNote,
  MatrixReadout,
} from "../../shared/readouts.tsx";
import { StackBuilder } from "../../shared/stack_builder.tsx";
import { VERDICTS } from "../../python_constants.ts";
import type { ViewStateKey } from "../../session/view_state.ts";
import { ActivityGrid } from "./units.tsx";

const SELECTED_STACK: ViewStateKey<"A" | "B"> = { initialValue: "A" };

const CARRY_TARGETS = ["plane", "train"];

/** Shows the panels, with the unit editor first while the unit map is open. */
export function Sidebar({ frame }: { frame: DepthFrame }) {
  const lab = useLab();
  const { stack, rival, compare, depth, samples } = lab.settings.value;
  const selectedStack = lab.viewState.get(SELECTED_STACK);
  const editsRival = !!compare && selectedStack.value === "B";
  // The frame may not contain the rival yet.
  const stackIndex = editsRival && frame.stacks.length > 1 ? 1 : 0;
  const targetViews = lab.status.value!.views.filter((view) => CARRY_TARGETS.includes(view));
  const unitPanel = editsRival
    ? (
      <Panel key="unit" name="unit" title="One unit">
        <p class="hint">
          Only the weights of stack A can be edited one by one. Choose A to edit one.
        </p>
      </Panel>
    )
    : <UnitPanel key="unit" frame={frame} />;
  const regionPanel = <RegionPanel key="region" frame={frame} index={stackIndex} />;
  // The stack's settings do not describe a real model, so they give way to its readouts.
  const showsUserNetwork = samples.length > 0 && !compare;
  return (
    <>
      {depth.detail === "units" && unitPanel}
      {showsUserNetwork && regionPanel}
      <Panel
        key={showsUserNetwork ? "collapsed stack" : "stack"}
        name="stack"
        title={showsUserNetwork ? "Try a random stack" : "Stack"}
        collapsible={showsUserNetwork}
        aside={compare && (
          <RadioGroup
            label="Stack to edit"
            options={{ A: "A", B: "B" }}
            value={selectedStack.value}
            onChange={(stack) => selectedStack.value = stack}
          />
        )}
      >
        {!frame.matches_config && !editsRival && (
          <p class="hint">
            This network has weights of its own. These settings replace it; Undo brings it back.
          </p>
        )}
        <StackBuilder
          key={editsRival}
          field={editsRival ? "rival" : "stack"}
          config={(editsRival ? rival : stack)!}
        />
        {compare && frame.matches_config && (
          <p class="hint">B has A’s seed, and follows A in the settings they share.</p>
        )}
      </Panel>
      {!showsUserNetwork && regionPanel}
      {depth.detail !== "units" && unitPanel}
      <Panel key="carry" name="carry" title="Take this network to" collapsible>
        <div class="row wrap">
          {targetViews.map((view) => (
            <button
              key={view}
              type="button"
              class="chip"
              onClick={() => lab.dispatch({ type: "TransferNetwork", view })}
            >
              Open in {view[0].toUpperCase() + view.slice(1)}
            </button>
          ))}
        </div>
      </Panel>
    </>
  );
}

function RegionPanel({ frame: { stacks, outputs }, index }: { frame: DepthFrame; index: number }) {
  const { readout, region, active_masks, active_count, unit_count } = stacks[index];
  const titleSuffix = stacks.length > 1 ? ` in ${"AB"[index]}` : "";
  return (
    <Panel
      name="region"
      title={(region ? "The region at v" : "At v") + titleSuffix}
      aside={region && (
        <span class="hint">
          {formatPercent(region.area_fraction, region.area_fraction < 0.01 ? 4 : 1)} of the window
        </span>
      )}
    >
      {region
        ? (
          <output class="region-map" aria-label="Map of the region" aria-live="off">
            <Tex tex={stacks[index].ends_in_softmax ? "z =" : "y ="} />
            <MatrixReadout rows={region.matrix} />
            <Tex tex="x\,+" />
            <MatrixReadout rows={region.offset.map((entry) => [entry])} />
          </output>
        )
        : (
          <Readout label="Jacobian">
            <MatrixReadout rows={readout.jacobian} />
          </Readout>
        )}
      {region && stacks[index].ends_in_softmax && <p class="hint">z is the softmax’s input.</p>}
      {!index && outputs > readout.image.length && (
        <p class="hint">The first {readout.image.length} of {outputs} outputs.</p>
      )}
      <PredictionReadout prediction={readout.prediction} />
      <Readout label="Units firing">{active_count} of {unit_count}</Readout>
      {unit_count > 0 && <ActivityGrid masks={active_masks} />}
      <Readout label="Image of v">
        {formatPoint(readout.image.slice(0, 2))}
        {readout.image.length > 2 && " …"}
      </Readout>
      <Readout label="Gradient at v">{formatFieldValue(readout.gradient)}</Readout>
      {readout.on_kink && <KinkNote />}
    </Panel>
  );
}

function UnitPanel({ frame }: { frame: DepthFrame }) {
  const lab = useLab();
  const { unit_weight, unit_bias, depth } = lab.settings.value;
  if (!frame.selected_unit) return null;
  const isEditable = unit_weight !== null && unit_bias !== null;
  const { index, max_index, response, graph } = frame.selected_unit;
  const row = frame.details_stale ? undefined : frame.unit_rows[0]?.[index.layer];
  const verdict = row?.verdicts[index.unit];
  // The inputs count from 1, and the stored indices from 0.
  const renderIndexInput = (name: keyof WeightIndex, label: string) => (
    <label>
      {label}
      <input
        type="number"
        min={1}
        max={max_index[name] + 1}
        value={Math.min(depth.chosen[name], max_index[name]) + 1}
        onChange={({ currentTarget: { valueAsNumber } }) =>
          lab.set(
            `depth.chosen.${name}`,
            Math.min(max_index[name], Math.max(0, Math.round(valueAsNumber || 1) - 1)),
          )}
      />
    </label>
  );
  return (
    <Panel
      name="unit"
      title={lab.settings.value.compare ? "One unit in A" : "One unit"}
      aside={verdict !== undefined && <span class="hint">{VERDICTS[verdict]}</span>}
    >
      <div class="row space-between index-inputs">
        {renderIndexInput("layer", "Layer")}
        {renderIndexInput("unit", "Unit")}
        {isEditable && renderIndexInput("input", "Input")}
      </div>
      {isEditable
        ? (
          <>
            <SliderField
              label="Weight"
              field="unit_weight"
              value={unit_weight}
              min={-3}
              max={3}
              step={0.01}
            />
            <SliderField
              label="Bias"
              field="unit_bias"
              value={unit_bias}
              min={-3}
              max={3}
              step={0.01}
            />
          </>
        )
        : <p class="hint">Only a network of dense layers can be edited here.</p>}
      <ActivationPlot graph={graph} marks={[response]} />
      <Readout label="z, φ(z) and slope at v">
        {response.map((x) => formatReadout(x, 3)).join(", ")}
      </Readout>
    </Panel>
  );
}
