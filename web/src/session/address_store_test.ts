import assert from "node:assert/strict";
import type { Settings } from "../generated/wire.ts";
import { AddressStore } from "./address_store.ts";

const SETTINGS = {} as Settings;

/** Replaces the browser's address, history and clock until the result is disposed. */
function stubBrowser(hash = "") {
  const location = { pathname: "/lab", search: "", hash };
  const writes: string[] = [];
  const writeTimes: number[] = [];
  const createRecorder = (method: string) => (_state: null, _title: string, url: string) => {
    location.hash = url.slice(location.pathname.length);
    writes.push(`${method} ${url}`);
    writeTimes.push(now);
  };
  let now = 0;
  let timer: { callback(): void; dueAt: number } | null = null;
  const stubs = {
    location,
    history: { pushState: createRecorder("push"), replaceState: createRecorder("replace") },
    performance: { now: () => now, getEntriesByType: () => [] },
    addEventListener() {},
    setTimeout: (callback: () => void, delay: number) => timer = { callback, dueAt: now + delay },
    clearTimeout: () => timer = null,
  };
  const yieldToEventLoop = setTimeout;
  const cleanup = new DisposableStack();
  for (const [name, value] of Object.entries(stubs)) {
    const original = Object.getOwnPropertyDescriptor(globalThis, name);
    Object.defineProperty(globalThis, name, { value, configurable: true });
    cleanup.defer(() => {
      if (original) Object.defineProperty(globalThis, name, original);
      else Reflect.deleteProperty(globalThis, name);
    });
  }
  async function advanceClock(milliseconds: number) {
    const end = now + milliseconds;
    if (timer && timer.dueAt <= end) {
      now = timer.dueAt;
      timer.callback();
    }
    await new Promise((resolve) => yieldToEventLoop(resolve));
    now = end;
  }
  return { writes, writeTimes, advanceClock, [Symbol.dispose]: () => cleanup.dispose() };
}

function saveLink(store: AddressStore, link: string, isNewEntry = false) {
  store.save({ link, file: null }, SETTINGS, isNewEntry);
}

Deno.test("load opens the link in the address", async () => {
  using _browser = stubBrowser("#published=week1");
  const action = await new AddressStore().load({ onNavigate() {}, onError: assert.fail });
  assert.deepEqual(action, { type: "OpenPublished", link: "published=week1" });
});

Deno.test("writes are at least 400 ms apart and end at the last scene", async () => {
  using browser = stubBrowser();
  const store = new AddressStore();
  for (let index = 0; index < 8; index++) {
    saveLink(store, `scene=${index}`);
    await browser.advanceClock(150);
  }
  await browser.advanceClock(400);
  assert.deepEqual(browser.writeTimes, [120, 570, 1020, 1420]);
  assert.equal(browser.writes.at(-1), "replace /lab#scene=7");
});

Deno.test("continuous edits are written after 5 seconds", async () => {
  using browser = stubBrowser();
  const store = new AddressStore();
  for (let index = 0; index < 60; index++) {
    saveLink(store, `scene=${index}`);
    await browser.advanceClock(100);
  }
  assert.deepEqual(browser.writeTimes, [5000]);
});

Deno.test("sparse snapshots during training are debounced too", async () => {
  using browser = stubBrowser();
  const store = new AddressStore();
  for (let epoch = 0; epoch < 10; epoch++) {
    store.save({ link: `scene=${epoch}`, file: null }, { ...SETTINGS, epoch }, false);
    await browser.advanceClock(200);
  }
  await browser.advanceClock(600);
  assert.deepEqual(browser.writes, ["replace /lab#scene=0", "replace /lab#scene=9"]);
});

Deno.test("a new history entry first writes the pending edit to the old one", async () => {
  using browser = stubBrowser();
  const store = new AddressStore();
  saveLink(store, "scene=edited");
  saveLink(store, "scene=lesson", true);
  await browser.advanceClock(0);
  assert.deepEqual(browser.writes, ["replace /lab#scene=edited", "push /lab#scene=lesson"]);
});

Deno.test("the page's own link is written without a fragment", async () => {
  using browser = stubBrowser("#scene=edited");
  saveLink(new AddressStore("published=week1"), "published=week1");
  await browser.advanceClock(400);
  assert.deepEqual(browser.writes, ["replace /lab"]);
});

Deno.test("a storage failure is reported once and leaves the address unchanged", async () => {
  using browser = stubBrowser();
  const errors: string[] = [];
  const store = new AddressStore();
  await store.load({ onNavigate() {}, onError: (message) => errors.push(message) });
  for (const byte of [1, 2]) {
    // Deno has no IndexedDB, like a browser that blocks it.
    store.save({ link: null, file: Uint8Array.of(byte) }, SETTINGS, false);
    await browser.advanceClock(1000);
  }
  assert.equal(errors.length, 1);
  assert.deepEqual(browser.writes, []);
});
