/** A report outside the lab. It holds every site's details, so selecting one needs no Python. */

import { render } from "preact";
import { useLayoutEffect, useState } from "preact/hooks";
import type { ReportOverview, ReportSite } from "../../generated/wire.ts";
import controlStyles from "../../styles/controls.css" with { type: "text" };
import paneStyles from "../../styles/pane.css" with { type: "text" };
import themeStyles from "../../styles/theme.css" with { type: "text" };
import reportStyles from "./report.css" with { type: "text" };
import { Report } from "./report.tsx";

const STYLES = [themeStyles, controlStyles, paneStyles, reportStyles].join("\n");

/** What `api/report_html.py` embeds. */
interface Payload {
  overview: ReportOverview;
  sites: ReportSite[];
}

/** Replaces the static content of `host` by the report in `payload`: JSON, gzipped, in base64. */
export async function mountStandaloneReport(host: HTMLElement, payload: string) {
  const bytes = Uint8Array.from(atob(payload), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const content: Payload = await new Response(stream).json();
  host.toggleAttribute("data-standalone", true);
  render(<StandaloneReport host={host} {...content} />, host.attachShadow({ mode: "open" }));
}

function StandaloneReport({ host, overview, sites }: Payload & { host: HTMLElement }) {
  const [site, setSite] = useState(sites.at(overview.focus_index) ?? null);
  // Every dark theme has light text. The probe inherits the surrounding text color, and its
  // transition signals each change of it.
  const updateTheme = () => {
    const [red, green, blue] = getComputedStyle(host).color.match(/[\d.]+/g) ?? [];
    host.toggleAttribute("data-dark", (Number(red) + Number(green) + Number(blue)) / 3 > 128);
  };
  useLayoutEffect(() => {
    // A detached element has no computed styles. Its first resize signals that it is attached.
    const observer = new ResizeObserver(updateTheme);
    observer.observe(host);
    updateTheme();
    return () => observer.disconnect();
  }, []);
  return (
    <>
      <style>{STYLES}</style>
      <span class="theme-probe" onTransitionEnd={updateTheme} />
      <div class="report standalone">
        <Report frame={{ overview, site }} onSelect={(index) => setSite(sites[index])} />
      </div>
    </>
  );
}
