/** A whole report, in reading order. It depends on no session, so a saved file can show it too. */

import { type ComponentChildren, Fragment, type FunctionComponent } from "preact";
import { useRef } from "preact/hooks";
import { formatCount } from "../../controls/numbers.ts";
import type { ReportFrame, ReportSite } from "../../generated/wire.ts";
import { DepthPlot } from "./depth_plot.tsx";
import { addBreakPoints, Findings } from "./findings.tsx";
import { HistogramPlot } from "./histogram_plot.tsx";
import { SilenceChart } from "./silence_chart.tsx";
import { SortableTable } from "./table.tsx";
import { UnitGrid } from "./unit_grid.tsx";

interface ReportProps {
  frame: ReportFrame;
  /** Called with the index of the site that the reader selects. */
  onSelect(index: number): void;
  /** Wraps each part that a teacher can hide by name. */
  Group?: FunctionComponent<{ name: string; children: ComponentChildren }>;
}

/** Shows the verdict, the depth charts, the selected site and the tables. */
export function Report({ frame, onSelect, Group = Fragment }: ReportProps) {
  const { overview, site } = frame;
  const headingRef = useRef<HTMLDivElement>(null);
  const showSite = (index: number) => {
    onSelect(index);
    headingRef.current!.scrollIntoView({ block: "nearest" });
  };
  return (
    <>
      <div class="model">
        <h2>{overview.model}</h2>
        {overview.label && <strong class="model-label">{overview.label}</strong>}
        <p>{overview.summary}</p>
      </div>
      <Group name="findings">
        <Findings overview={overview} selectedIndex={site?.index} onSelect={showSite} />
      </Group>
      {overview.charts.length > 0 && (
        <div class="report-charts">
          {overview.charts.map((chart) => (
            <DepthPlot
              key={chart.name}
              chart={chart}
              selection={site ? { index: site.index, onSelect } : undefined}
            />
          ))}
        </div>
      )}
      {overview.depth_note && <p class="hint">{overview.depth_note}</p>}
      {site && (
        <>
          <div class="row site-heading" ref={headingRef}>
            <SiteHeading
              site={site}
              siteCount={overview.sorted_colors.length}
              onSelect={onSelect}
            />
          </div>
          <div class="report-charts site-charts">
            {site.histograms.map((histogram) => (
              <HistogramPlot key={histogram.title} histogram={histogram} />
            ))}
            <UnitGrid
              site={site}
              sortedColors={overview.sorted_colors[site.index]}
              scale={overview.scale}
              key={site.index}
            />
            {overview.sample_counts.length > 1 && <SilenceChart site={site} overview={overview} />}
          </div>
          <Group name="verdicts">
            <UnitIndices site={site} />
          </Group>
          <SortableTable
            title="Sites"
            table={overview.sites}
            selection={{ index: site.index, onSelect, sortedColors: overview.sorted_colors }}
          />
        </>
      )}
      {overview.parameters && (
        <div class="report-charts parameters">
          <SortableTable title="Parameters" table={overview.parameters} />
          {overview.parameter_chart && <DepthPlot chart={overview.parameter_chart} />}
        </div>
      )}
      {overview.unanalyzed_modules.length > 0 && (
        <Group name="unseen">
          <section class="stack">
            <h2 class="section-title">Not seen in full</h2>
            {overview.unanalyzed_modules.map((line) => (
              <p class="hint" key={line}>{addBreakPoints(line)}</p>
            ))}
          </section>
        </Group>
      )}
    </>
  );
}

function SiteHeading(
  { site, siteCount, onSelect }: {
    site: ReportSite;
    siteCount: number;
    onSelect(index: number): void;
  },
) {
  const renderStepButton = (label: string, symbol: string, index: number) => (
    <button
      type="button"
      class="chip"
      aria-label={label}
      disabled={index < 0 || index >= siteCount}
      onClick={() => onSelect(index)}
    >
      {symbol}
    </button>
  );
  return (
    <>
      {siteCount > 1 && renderStepButton("Previous site", "←", site.index - 1)}
      {siteCount > 1 && renderStepButton("Next site", "→", site.index + 1)}
      <div class="grow">
        <h2 class="section-title">Site {addBreakPoints(site.name)}</h2>{" "}
        <span class="hint">{site.summary}</span>
      </div>
    </>
  );
}

/** Shows each verdict's unit indices as a Python list, to paste into a script. */
function UnitIndices({ site }: { site: ReportSite }) {
  const entries = Object.entries(site.units?.indices_by_verdict ?? {});
  if (!entries.length) return null;
  return (
    <div class="unit-indices control">
      {entries.map(([verdict, indices]) => (
        <label key={verdict}>
          <span>{formatCount(indices.length)} {verdict}</span>
          <input
            readOnly
            value={`[${indices.join(", ")}]`}
            onFocus={(event) => event.currentTarget.select()}
          />
        </label>
      ))}
    </div>
  );
}
