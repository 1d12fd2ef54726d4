/** A histogram of one site's pre-activations or gradients. */

import type { HistogramChart } from "../../generated/wire.ts";
import { Plot, UnitSquare } from "./plot.tsx";

/** Draws the bars of `histogram`, and its notes on the values that no bar holds. */
export function HistogramPlot({ histogram }: { histogram: HistogramChart }) {
  const { title, edges, heights, notes } = histogram;
  const outline = heights.map((height, bin) =>
    `M${edges[bin]} 1V${1 - height}H${edges[bin + 1]}V1z`
  );
  return (
    <section class={`histogram ${histogram.name}`}>
      <div class="pane-header">
        <h2>{title}</h2>
        <span class="hint">{histogram.subtitle}</span>
      </div>
      <Plot
        label={[`Histogram of ${title.toLowerCase()}`, histogram.empty_text, ...notes].join(". ")}
        xTicks={histogram.x_ticks}
        yTicks={histogram.y_ticks}
      >
        <UnitSquare>
          <path class="bars" d={outline.join("")} />
        </UnitSquare>
        {!heights.length && <p class="plot-placeholder">{histogram.empty_text}</p>}
      </Plot>
      <div class="legend">{notes.join(" · ")}</div>
    </section>
  );
}
