/** The Report view: the result of `bl.inspect`. */

import { Group } from "../../controls/group.tsx";
import type { ReportFrame } from "../../generated/wire.ts";
import { useLab } from "../../session/lab.ts";
import styles from "../../shared/report/report.css" with { type: "text" };
import { Report } from "../../shared/report/report.tsx";
import type { View } from "../view.ts";

export const report: View<"report"> = {
  name: "report",
  title: "Report",
  groups: { findings: "Findings", verdicts: "Units of the site", unseen: "Parts not seen" },
  styles,
  Main,
  Sidebar: () => null,
  describe,
};

function Main({ frame }: { frame: ReportFrame }) {
  const lab = useLab();
  return <Report frame={frame} onSelect={(index) => lab.set("site", index)} Group={Group} />;
}

function describe({ overview, site }: ReportFrame): string {
  return site ? `Site ${site.name}: ${site.summary}.` : `${overview.verdict}.`;
}
