/** The Race panel: a comparison of model variants on the same data and seeds. */

import { Select } from "../../controls/choices.tsx";
import { NumberField } from "../../controls/fields.tsx";
import { formatCount, formatLabel } from "../../controls/numbers.ts";
import type { ComparisonResults, VariantSummary } from "../../generated/wire.ts";
import { useLab } from "../../session/lab.ts";
import palettes from "../../canvas/palettes.json" with { type: "json" };
import { LossChart } from "./loss_chart.tsx";
import { useSetting } from "./use_setting.ts";

const DASH_PATTERNS = [[], [7, 3], [2, 3], [9, 3, 2, 3], [14, 4]];

/** The settings, median loss curves and results table of a comparison. */
export function ComparisonPanel(
  { results: { variants, progress } }: { results: ComparisonResults },
) {
  const lab = useLab();
  const { contest, race_epochs, race_seeds } = useSetting("training");
  return (
    <div class="detail-panel race">
      <div class="row wrap space-between">
        <Select
          label="Race"
          options={{ activations: "ReLU to SwiGLU", classics: "ReLU to sigmoid", widths: "Widths" }}
          value={contest}
          onChange={(value) => lab.set("training.contest", value)}
        />
        <div class="labeled" data-control-group>
          <span>Epochs</span>
          <NumberField
            label="Race epochs"
            field="training.race_epochs"
            value={race_epochs}
            step={10}
          />
        </div>
        <div class="labeled" data-control-group>
          <span>Seeds</span>
          <NumberField label="Race seeds" field="training.race_seeds" value={race_seeds} step={1} />
        </div>
      </div>
      <div class="chart-area" role="img" aria-label="Each rival's median training loss by epoch">
        <LossChart
          firstEpoch={0}
          lastEpoch={race_epochs}
          series={variants.map(({ curve }, index) => ({
            curve,
            getStyle: () => ({
              color: palettes.classes[index],
              width: 2,
              dash: DASH_PATTERNS[index],
            }),
          }))}
        />
        {progress < 1 && <progress aria-label="The race" value={progress} />}
      </div>
      <table>
        <thead>
          <tr>
            <th scope="col">Rival</th>
            <th scope="col">Parameters</th>
            <th scope="col">Median loss</th>
            <th scope="col">Worst</th>
            <th scope="col" title="In each seed">Silent units</th>
          </tr>
        </thead>
        <tbody>
          {variants.map((variant, index) => (
            <VariantRow key={variant.name} variant={variant} index={index} />
          ))}
        </tbody>
      </table>
    </div>
  );
}

function formatRange(values: number[]): string {
  if (!values.length) return "…";
  const min = Math.min(...values);
  const max = Math.max(...values);
  return min === max ? String(min) : `${min}–${max}`;
}

function VariantRow({ variant, index }: { variant: VariantSummary; index: number }) {
  const formatLoss = (loss: number | null) => {
    if (!variant.final_losses.length) return "…";
    return loss === null ? "diverged" : formatLabel(loss, 2);
  };
  return (
    <tr>
      <th scope="row">
        <svg width="26" height="8" aria-hidden="true">
          <path
            d="M0 4h22"
            stroke={palettes.classes[index]}
            stroke-width="2.5"
            stroke-dasharray={DASH_PATTERNS[index].join(" ")}
          />
        </svg>
        {variant.name}
      </th>
      <td>{formatCount(variant.parameter_count)}</td>
      <td>{formatLoss(variant.median_loss)}</td>
      <td>{formatLoss(variant.worst_loss)}</td>
      <td>{formatRange(variant.silent_counts)}</td>
    </tr>
  );
}
