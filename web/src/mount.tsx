/** Mounts a lab in an element. It has no global state or styles, so a page can hold several. */

import { render } from "preact";
import exportStyles from "./export/export.css" with { type: "text" };
import { Lab, LabContext } from "./session/lab.ts";
import type { Transport } from "./session/transport.ts";
import sharedStyles from "./shared/shared.css" with { type: "text" };
import { App } from "./shell/app.tsx";
import type { MountOptions } from "./shell/options.ts";
import controlStyles from "./styles/controls.css" with { type: "text" };
import paneStyles from "./styles/pane.css" with { type: "text" };
import shellStyles from "./styles/shell.css" with { type: "text" };
import stickyPaneStyles from "./styles/sticky_panes.css" with { type: "text" };
import themeStyles from "./styles/theme.css" with { type: "text" };
import { VIEWS } from "./views/index.ts";

/** In cascade order. */
const STYLES = [
  themeStyles,
  shellStyles,
  controlStyles,
  paneStyles,
  sharedStyles,
  ...VIEWS.map((view) => view.styles ?? ""),
  stickyPaneStyles,
  exportStyles,
].join("\n");

/**
 * Renders a lab into the shadow root of `element`, and returns a function that unmounts it.
 *
 * `element.dataset.theme` may be "light" or "dark"; without it the lab follows the system.
 */
export function mount(element: HTMLElement, transport: Transport, options: MountOptions = {}) {
  const root = element.shadowRoot ?? element.attachShadow({ mode: "open" });
  const lab = new Lab(transport, options.store);
  element.toggleAttribute("data-whole-page", !!options.isWholePage);
  element.toggleAttribute("data-embedded", options.site === "embedded");
  render(
    <LabContext.Provider value={lab}>
      <style>{STYLES}</style>
      <App host={element} options={options} />
    </LabContext.Provider>,
    root,
  );
  return () => {
    lab.stop();
    render(null, root);
  };
}
