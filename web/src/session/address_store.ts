/** Stores the scene in the address bar or, if it is too large for a link, in IndexedDB. */

import { del, get, keys, set } from "idb-keyval";
import type { Action, SceneSnapshot, Settings } from "../generated/wire.ts";
import {
  createLinkAction,
  createRestoreAction,
  type Store,
  type StoreEvents,
} from "./transport.ts";
import { readItem, writeItem } from "./web_storage.ts";

/** Safari allows about three address changes a second. */
const MIN_WRITE_INTERVAL_MS = 400;
/** An address change costs the browser a few frames, so it waits for edits to stop. */
const DEBOUNCE_MS = 120;
/** During training, snapshots are further apart than `DEBOUNCE_MS`, and their links are long. */
const TRAINING_DEBOUNCE_MS = 600;
/** The longest that debouncing can delay a write, since training edits the scene continuously. */
const MAX_WRITE_DELAY_MS = 5000;
const EXPIRY_MS = 30 * 24 * 3600 * 1000;
/** The start of a fragment that is an IndexedDB key. */
const KEY_PREFIX = "kept=";
/** The session storage item that holds the `UnloadRecord`. */
const UNLOAD_ITEM = "bendlab";
const WRITE_FAILED_MESSAGE = "This scene is too large for a link, and the browser’s storage is " +
  "blocked or full, so a reload would lose it. Save it as a file.";

/** The state when the page was unloaded, which may be newer than the address. */
interface UnloadRecord {
  fragment: string;
  settings: Settings;
  key: string;
}

function createKey(): string {
  return `${KEY_PREFIX}${Date.now()}-${Math.random().toString(36).slice(2)}`;
}

function clearUnloadRecord(): void {
  writeItem("sessionStorage", UNLOAD_ITEM, null);
}

/** Returns the current URL's fragment, without the `#`. */
export function getFragment(): string {
  return location.hash.slice(1);
}

/**
 * Returns the action that opens a URL fragment, or null if the fragment is empty.
 *
 * @param settings Overrides the settings that are stored beside a `kept=` scene.
 */
export async function resolveFragment(fragment: string, settings?: object): Promise<Action | null> {
  if (!fragment) return null;
  const file = fragment.startsWith(KEY_PREFIX) && await readStoredScene(fragment).catch(() => null);
  // Python reports the error for a `kept=` fragment whose scene is absent or unreadable.
  if (!file) return createLinkAction(fragment);
  settings ??= await get(`${fragment}/settings`);
  return createRestoreAction({ link: null, file }, settings ?? {});
}

async function readStoredScene(key: string): Promise<Uint8Array<ArrayBuffer> | undefined> {
  const file = await get(key);
  if (file) set(`${key}/used`, Date.now()).catch(() => {}); // Full storage can still be read.
  return file;
}

/** Deletes the stored scenes that have not been opened or changed within `EXPIRY_MS`. */
async function deleteExpiredScenes(): Promise<void> {
  for (const key of (await keys()).map(String)) {
    if (!key.startsWith(KEY_PREFIX) || key.includes("/")) continue;
    const usedAt = await get(`${key}/used`) ?? parseInt(key.slice(KEY_PREFIX.length));
    if (usedAt < Date.now() - EXPIRY_MS) {
      for (const suffix of ["", "/settings", "/used"]) await del(key + suffix);
    }
  }
}

/** A store that keeps the page's address pointing at the current scene. */
export class AddressStore implements Store {
  /** Each visit has its own key, so none overwrites a duplicated tab or an earlier address. */
  #key = createKey();
  #latest: { snapshot: SceneSnapshot; settings: Settings } | null = null;
  #storedFile: Uint8Array | null = null;
  #writeTimer: ReturnType<typeof setTimeout> | undefined;
  #dirtySince: number | null = null;
  #writtenAt = -MIN_WRITE_INTERVAL_MS;
  /** IndexedDB is asynchronous, so writes are chained to keep the addresses in order. */
  #lastWrite = Promise.resolve();
  #events: StoreEvents | undefined;
  #failedKey: string | null = null;

  /** @param pageLink The link that this page's address stands for when it has no fragment. */
  constructor(private pageLink = "") {}

  async load(events: StoreEvents): Promise<Action | null> {
    this.#events = events;
    addEventListener("hashchange", () => this.#handleNavigation());
    // A reload may request an outdated address, so the unload record takes precedence.
    addEventListener("pagehide", () => this.#writeUnloadRecord());

    const [entry] = performance.getEntriesByType("navigation") as PerformanceNavigationTiming[];
    if (entry?.type !== "reload") {
      clearUnloadRecord();
      return await resolveFragment(getFragment());
    }
    const record: UnloadRecord | null = JSON.parse(
      readItem("sessionStorage", UNLOAD_ITEM) ?? "null",
    );
    const fragment = record?.fragment ?? getFragment();
    // A reload continues the visit, so a bookmark of its address stays valid.
    if (fragment === record?.key) this.#key = fragment;
    return await resolveFragment(fragment, record?.settings);
  }

  save(snapshot: SceneSnapshot, settings: Settings, isNewEntry: boolean): void {
    if (isNewEntry && this.#dirtySince !== null) this.#write("replaceState");
    const isTraining = this.#latest !== null && settings.epoch > this.#latest.settings.epoch;
    this.#latest = { snapshot, settings };
    if (isNewEntry) {
      this.#rotateKey();
      this.#write("pushState");
      return;
    }
    const now = performance.now();
    this.#dirtySince ??= now;
    const debounceMs = isTraining ? TRAINING_DEBOUNCE_MS : DEBOUNCE_MS;
    const debouncedAt = Math.min(now + debounceMs, this.#dirtySince + MAX_WRITE_DELAY_MS);
    const dueAt = Math.max(debouncedAt, this.#writtenAt + MIN_WRITE_INTERVAL_MS);
    clearTimeout(this.#writeTimer);
    this.#writeTimer = setTimeout(() => this.#write("replaceState"), dueAt - now);
  }

  async #handleNavigation(): Promise<void> {
    clearTimeout(this.#writeTimer);
    this.#latest = null;
    this.#dirtySince = null;
    clearUnloadRecord();
    this.#rotateKey();
    const action = await resolveFragment(getFragment() || this.pageLink);
    if (action) this.#events?.onNavigate(action);
  }

  #writeUnloadRecord(): void {
    if (!this.#latest) return;
    const { snapshot, settings } = this.#latest;
    const fragment = snapshot.link === this.pageLink ? "" : snapshot.link ?? getFragment();
    const record: UnloadRecord = { fragment, settings, key: this.#key };
    writeItem("sessionStorage", UNLOAD_ITEM, JSON.stringify(record));
  }

  #rotateKey(): void {
    this.#key = createKey();
    this.#storedFile = null;
  }

  #write(historyMethod: "replaceState" | "pushState"): void {
    const { snapshot: { link, file }, settings } = this.#latest!;
    const key = this.#key;
    const isFileChanged = file !== this.#storedFile;
    clearTimeout(this.#writeTimer);
    this.#dirtySince = null;
    this.#writtenAt = performance.now();
    this.#storedFile = file;
    clearUnloadRecord(); // A tab that crashes writes no newer record.
    this.#lastWrite = this.#lastWrite.then(async () => {
      if (file && !await this.#tryStore(key, isFileChanged ? file : null, settings)) return;
      const hash = link === this.pageLink ? "" : `#${link ?? key}`;
      const url = location.pathname + location.search + hash;
      if (location.hash !== hash) history[historyMethod](null, "", url);
    }).catch(reportError);
  }

  /** Writes to IndexedDB, and returns whether that succeeded. A null `file` is already stored. */
  async #tryStore(key: string, file: Uint8Array | null, settings: Settings): Promise<boolean> {
    try {
      await set(`${key}/used`, Date.now());
      if (file) await set(key, file);
      await set(`${key}/settings`, settings);
    } catch {
      this.#storedFile = null;
      if (this.#failedKey !== key) this.#events?.onError(WRITE_FAILED_MESSAGE);
      this.#failedKey = key;
      return false;
    }
    if (file) deleteExpiredScenes().catch(reportError);
    return true;
  }
}
