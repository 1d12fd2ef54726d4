/** The History view: the result of `bl.monitor_training`. */

import { Group } from "../../controls/group.tsx";
import { formatCount } from "../../controls/numbers.ts";
import type { HistoryFrame } from "../../generated/wire.ts";
import { useLab } from "../../session/lab.ts";
import { Report } from "../../shared/report/report.tsx";
import type { View } from "../view.ts";
import styles from "./history.css" with { type: "text" };
import { OnsetList, StepScrubber } from "./step_controls.tsx";
import { findObservationIndex } from "./steps.ts";
import { TimelineCharts } from "./timeline.tsx";

export const history: View<"history"> = {
  name: "history",
  title: "History",
  groups: { findings: "Findings", verdicts: "Units of the site", unseen: "Parts not seen" },
  styles,
  Main,
  Sidebar: () => null,
  describe,
};

function Main({ frame }: { frame: HistoryFrame }) {
  const lab = useLab();
  const { timeline, overview, site, site_names: siteNames } = frame;
  if (!timeline || !overview) {
    return (
      <p class="placeholder">
        This history has no observations yet.
        {lab.status.value?.is_following && " They appear here as the run makes them."}
      </p>
    );
  }
  // The cursor follows the settings, which change at once. The report follows Python's frame.
  const index = findObservationIndex(timeline.steps, lab.settings.value.history_step);
  const selectObservation = (index: number, siteName?: string) => {
    const siteIndex = siteName === undefined ? -1 : siteNames.indexOf(siteName);
    lab.setAll({ history_step: timeline.steps[index], ...siteIndex >= 0 && { site: siteIndex } });
  };
  const step = formatCount(timeline.steps[frame.index]);
  return (
    <div class="report">
      <div class="model">
        <h2>{timeline.model}</h2>
        <p>{timeline.summary}</p>
      </div>
      <OnsetList timeline={timeline} index={index} />
      <TimelineCharts
        timeline={timeline}
        index={index}
        siteName={site?.name}
        onSelect={selectObservation}
      />
      <StepScrubber timeline={timeline} index={index} onSelect={selectObservation} />
      <Report
        frame={{ overview: { ...overview, model: `Report at step ${step}` }, site }}
        onSelect={(siteIndex) => lab.set("site", siteIndex)}
        Group={Group}
      />
    </div>
  );
}

/** The text omits the step, or each observation of a growing run would be announced. */
function describe({ timeline, overview }: HistoryFrame): string {
  return timeline && overview ? `${overview.verdict}.` : "No observations yet.";
}
