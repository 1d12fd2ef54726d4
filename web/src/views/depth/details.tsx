/** The panel below the panes: layers, units, signal or cost. */

import { RadioGroup } from "../../controls/choices.tsx";
import { Group } from "../../controls/group.tsx";
import type { DepthFrame } from "../../generated/wire.ts";
import { useLab } from "../../session/lab.ts";
import { SignalCharts, TimingCharts } from "./charts.tsx";
import { LayerStrip } from "../../shared/layer_strip.tsx";
import { UnitLegend, UnitMap } from "./units.tsx";

const DETAIL_HINTS = {
  layers: "The grid after each layer. A wide layer is projected onto its best plane.",
  units: (
    <>
      <span class="verdict-key">
        <b class="is-off" /> off
      </span>
      <span class="verdict-key">
        <b class="is-active" /> fires at v
      </span>
      <UnitLegend sampleName="the ringed sample" />
    </>
  ),
  signal: "Root-mean-square size at each depth, over the ringed sample, on a logarithmic axis.",
  cost: "Measured on the machine that runs this lab, with NumPy in float64.",
};

/** Shows the detail that `depth.detail` selects, for each network. */
export function Details({ frame }: { frame: DepthFrame }) {
  const lab = useLab();
  const { detail } = lab.settings.value.depth;
  const { stacks, signals, timings } = frame;
  const selection = frame.selected_unit?.index;
  const getStackName = (index: number) => stacks.length > 1 ? "AB"[index] : "";
  return (
    <Group name="details">
      <div class="details">
        <div class="details-header control">
          <RadioGroup
            label="Look inside"
            options={{ layers: "Layers", units: "Units", signal: "Signal", cost: "Cost" }}
            value={detail}
            onChange={(to) => lab.set("depth.detail", to)}
          />
          <p class="hint">{DETAIL_HINTS[detail]}</p>
        </div>
        <div
          data-lesson-subject
          class={frame.details_stale ? "details-body stale" : "details-body"}
        >
          {frame.layer_snapshots.map((snapshots, index) => (
            <LayerStrip
              key={index}
              snapshots={getStackName(index)
                ? snapshots.with(0, { ...snapshots[0], label: `${getStackName(index)}: input` })
                : snapshots}
              label={`The grid after each layer ${getStackName(index)}`.trim()}
            />
          ))}
          {frame.unit_rows.map((rows, index) => (
            <UnitMap
              key={index}
              label={`Units ${getStackName(index)}`.trim() +
                (index ? "" : ". Arrow keys choose one.")}
              name={getStackName(index)}
              rows={rows}
              activeMasks={stacks[index]?.active_masks}
              selection={index ? undefined : selection}
              onSelect={index
                ? undefined
                : (layer, unit) => lab.set("depth.chosen", { ...selection!, layer, unit })}
            />
          ))}
          {signals.length > 0 && <SignalCharts signals={signals} />}
          {timings && <TimingCharts timings={timings} />}
        </div>
      </div>
    </Group>
  );
}
