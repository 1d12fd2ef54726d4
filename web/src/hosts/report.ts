/** The entry point of a report in a saved HTML file or a notebook's output. It needs no Python. */

import { mountStandaloneReport } from "../shared/report/standalone.tsx";

for (const host of document.querySelectorAll<HTMLElement>("[data-bendlab-report]")) {
  const payload = host.dataset.bendlabReport!;
  // Each output of a notebook runs this script, and must not mount the earlier ones again.
  delete host.dataset.bendlabReport;
  mountStandaloneReport(host, payload);
}
