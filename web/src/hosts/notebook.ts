/** The lab as an anywidget. Every view of a widget receives all the replies of its one session. */

import { mount } from "../mount.tsx";
import { type ChunkHeader, MessageAssembler, splitMessage } from "../session/chunks.ts";
import type { Transport, TransportEvents } from "../session/transport.ts";
import { isApplicationShortcut } from "../shell/shortcuts.ts";

/** The model of `Widget` in hosts/notebook.py. */
interface WidgetModel {
  get(name: "_still" | "height"): string | number;
  on(event: string, listener: (...details: never[]) => void): void;
  off(event: string, listener: (...details: never[]) => void): void;
  send(content: { view: string }, callbacks: undefined, buffers: ArrayBuffer[]): void;
}

/** A request that is unanswered for this long is blocked by something else in the kernel. */
const REPLY_TIMEOUT_MS = 2500;
/** After this long without traffic, Python is told that it may redraw the static image. */
const IDLE_DELAY_MS = 2000;
const THEME_POLL_INTERVAL_MS = 500;

/** Returns a transport over the widget's comm. It calls `onReply` after delivering each reply. */
function createCommTransport(model: WidgetModel, onReply: () => void): Transport {
  const viewId = Math.random().toString(36).slice(2);
  const assembler = new MessageAssembler();
  let events: TransportEvents;
  let hasInitialReply = false;
  let replyTimer: ReturnType<typeof setTimeout> | undefined;
  let idleTimer: ReturnType<typeof setTimeout> | undefined;

  function handleChunk(header: { view: string | null } & ChunkHeader, [data]: DataView[]) {
    const chunk = new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
    const reply = assembler.addChunk(header, chunk);
    if (!reply) return;
    if (header.view === viewId) {
      clearTimeout(replyTimer);
      events.onDelay(null);
    }
    clearTimeout(idleTimer);
    idleTimer = setTimeout(() => model.send({ view: viewId }, undefined, []), IDLE_DELAY_MS);
    const isForeign = header.view !== null && header.view !== viewId;
    // Another view's replies are differences, which need a complete reply first.
    if (isForeign && !hasInitialReply) return;
    hasInitialReply = true;
    events.onMessage(reply, isForeign);
    onReply();
  }

  function handleTimeout() {
    events.onDelay("Waiting for Python: a cell is running, or the kernel has stopped.");
  }

  function handleKernelExit() {
    events.onClose("The kernel has stopped. Run the cell again to go on.");
  }

  return {
    start(listeners) {
      events = listeners;
      model.on("msg:custom", handleChunk);
      model.on("comm_live_update", handleKernelExit);
      events.onOpen();
    },
    send(message) {
      clearTimeout(idleTimer);
      replyTimer = setTimeout(handleTimeout, REPLY_TIMEOUT_MS);
      for (const [header, chunk] of splitMessage(message)) {
        model.send({ view: viewId, ...header }, undefined, [chunk]);
      }
    },
    stop() {
      clearTimeout(replyTimer);
      clearTimeout(idleTimer);
      model.off("msg:custom", handleChunk);
      model.off("comm_live_update", handleKernelExit);
    },
  };
}

/**
 * Keeps the theme of `host` equal to that of `container`, and returns a function that stops.
 *
 * Notebooks expose their themes in different ways, but every dark theme has light text.
 */
function syncTheme(container: HTMLElement, host: HTMLElement): () => void {
  let lastTheme = "";
  function updateTheme() {
    const [red, green, blue] = getComputedStyle(container).color.match(/[\d.]+/g) ?? [];
    const brightness = (Number(red) + Number(green) + Number(blue)) / 3;
    const theme = brightness > 128 ? "dark" : "light";
    if (theme !== lastTheme) host.dataset.theme = theme;
    lastTheme = theme;
  }
  const attachObserver = new ResizeObserver(updateTheme);
  attachObserver.observe(container);
  const timer = setInterval(updateTheme, THEME_POLL_INTERVAL_MS);
  updateTheme();
  return () => {
    attachObserver.disconnect();
    clearInterval(timer);
  };
}

function render({ model, el: container }: { model: WidgetModel; el: HTMLElement }) {
  const host = document.createElement("div");
  host.className = "bendlab";
  // JupyterLab ignores keys from inside an element with this attribute. It may listen on the
  // document in the capture phase, so the attribute is set for each key before that.
  const routeKey = (event: KeyboardEvent) =>
    host.toggleAttribute("data-lm-suppress-shortcuts", !isApplicationShortcut(event));
  addEventListener("keydown", routeKey, { capture: true });

  const updateHeight = () => host.style.setProperty("--height", `${model.get("height")}px`);
  updateHeight();
  model.on("change:height", updateHeight);

  // The static image is a separate output, which outlives the kernel. The lab replaces it only
  // once Python has answered.
  host.style.display = "none";
  const imageStyle = document.createElement("style");
  container.append(host, imageStyle);
  const transport = createCommTransport(model, () => {
    host.style.display = "";
    imageStyle.textContent ||= `img[alt$="${model.get("_still")}"] { display: none }`;
  });
  const stopThemeSync = syncTheme(container, host);
  const unmount = mount(host, transport);
  return () => {
    model.off("change:height", updateHeight);
    removeEventListener("keydown", routeKey, { capture: true });
    stopThemeSync();
    unmount();
    imageStyle.remove();
  };
}

export default { render };
