/** What a host provides: a byte channel to a Python session and, optionally, persistent storage. */

import type { Action, SceneSnapshot, Settings } from "../generated/wire.ts";

/** A transport's callbacks. Each `warning` and `reason` is shown to the user. */
export interface TransportEvents {
  /** A session is ready, and has no state from this page. This may happen more than once. */
  onOpen(warning?: string): void;
  /** A reply arrived. If `isForeign`, it answers another page of the same session. */
  onMessage(message: Uint8Array, isForeign?: boolean): void;
  /** The session is starting or slow. A null `reason` ends the delay. */
  onDelay(reason: string | null): void;
  /** The session is gone until the next `onOpen`. */
  onClose(reason: string): void;
}

/** Carries encoded requests and replies. */
export interface Transport {
  start(events: TransportEvents): void;
  send(message: Uint8Array<ArrayBuffer>): void;
  stop(): void;
}

/** A store's callbacks. */
export interface StoreEvents {
  /** The user opened another link in this page. */
  onNavigate(action: Action): void;
  /** The scene could not be read or written; `message` is shown to the user. */
  onError(message: string): void;
}

/** Persists the scene across reloads. */
export interface Store {
  /** Returns the action that restores the stored scene, if there is one. */
  load(events: StoreEvents): Promise<Action | null>;
  /** With `isNewEntry`, the previous scene stays in the browser's history. */
  save(snapshot: SceneSnapshot, settings: Settings, isNewEntry: boolean): void;
}

/** Returns the action that restores `snapshot`. A file's `settings` are applied over it. */
export function createRestoreAction(snapshot: SceneSnapshot, settings: object): Action {
  if (!snapshot.file) return createLinkAction(snapshot.link ?? "");
  return {
    type: "OpenFile",
    name: "The kept scene",
    content: snapshot.file,
    settings: { ...settings },
  };
}

/** Returns the action that opens `link`, a URL fragment. */
export function createLinkAction(link: string): Action {
  return { type: link.startsWith("published=") ? "OpenPublished" : "OpenLink", link };
}
