/** The page of a static site. It shows a prerendered reply while Python starts. */

import { sha256 } from "@noble/hashes/sha2.js";
import { bytesToHex, utf8ToBytes } from "@noble/hashes/utils.js";
import type { Action } from "../generated/wire.ts";
import { mount } from "../mount.tsx";
import { AddressStore, getFragment, resolveFragment } from "../session/address_store.ts";
import {
  fetchGzipped,
  type SiteManifest,
  type WorkerConfig,
  type WorkerMessage,
} from "../session/site_manifest.ts";
import type { Store, Transport } from "../session/transport.ts";

const element = document.getElementById("lab")!;
const manifest: SiteManifest = JSON.parse(element.dataset.plan!);
const isEmbedded = new URLSearchParams(location.search).has("embed");

/** An iframe keeps the teacher's address and uses no storage, so a reload discards edits. */
const readOnlyStore: Store = {
  load({ onNavigate }) {
    addEventListener("hashchange", async () => {
      const action = await resolveFragment(getFragment());
      if (action) onNavigate(action);
    });
    return resolveFragment(getFragment());
  },
  save() {},
};
const addressStore = isEmbedded ? readOnlyStore : new AddressStore(manifest.link);
let initialAction: Promise<Action | null>;
let isWorkerReady = false;
let worker: Worker;

const store: Store = {
  load({ onNavigate, onError }) {
    initialAction = addressStore.load({
      // Until Python is ready, only a reload can remove the old link's prerendered frame.
      onNavigate: (action) => isWorkerReady ? onNavigate(action) : location.reload(),
      onError,
    });
    return initialAction;
  },
  save: (...args) => addressStore.save(...args),
};

/** Fetches the prerendered reply for exactly the scene that is opening, if there is one. */
async function fetchPrerenderedReply(): Promise<Uint8Array | null> {
  const action = await initialAction;
  const linkHash = action && "link" in action && bytesToHex(sha256(utf8ToBytes(action.link)));
  const entry = action
    ? manifest.prerendered.find(({ link }) => link === linkHash)
    : manifest.prerendered[manifest.initial_index];
  if (!entry) return null;
  const response = await fetchGzipped(entry.file);
  return new Uint8Array(await response.arrayBuffer());
}

const transport: Transport = {
  async start(events) {
    function handleFailure(reason: string) {
      worker?.terminate();
      events.onClose(
        isWorkerReady
          ? `The lab has stopped. Reload the page to go on. (${reason})`
          : `The lab could not start. Check your connection and reload the page. (${reason})`,
      );
    }
    events.onDelay("Starting the lab. The first visit fetches about 10\u00a0MB.");
    // The prerendered reply is optional. It is fetched first so that it has all the bandwidth.
    const reply = await fetchPrerenderedReply().catch(() => null);
    if (reply) events.onMessage(reply);
    worker = new Worker(manifest.worker, { type: "module" });
    worker.onerror = (event) => handleFailure(event.message ?? `${manifest.worker} did not load`);
    worker.onmessage = ({ data }: MessageEvent<WorkerMessage>) => {
      if ("reply" in data) return events.onMessage(data.reply);
      if ("error" in data) return handleFailure(data.error);
      isWorkerReady = true;
      events.onOpen();
    };
    worker.postMessage({ manifest, baseUrl: location.href } satisfies WorkerConfig);
  },
  send: (message) => worker.postMessage(message, [message.buffer]),
  stop: () => worker.terminate(),
};

mount(element, transport, { store, isWholePage: true, site: isEmbedded ? "embedded" : "whole" });
