/** The page's side of a session: the latest state from Python, and the queue of edits to send. */

import { batch, computed, signal } from "@preact/signals";
import { createContext } from "preact";
import { useContext } from "preact/hooks";
import type * as Wire from "../generated/wire.ts";
import { decodeReply, encodeRequest } from "./codec.ts";
import { downloadFile } from "./download.ts";
import { createRestoreAction, type Store, type Transport } from "./transport.ts";
import { ViewState } from "./view_state.ts";

/** The coordinates (x, y). */
export type Point = [number, number];
/** A field of the scene, or a part of one such as `matrix.0.1`. */
export type FieldPath = Wire.Field | `${Wire.Field}.${string}`;

interface PendingChange extends Wire.Change {
  action: Wire.Action;
  /** For typed text, which only Python can parse: receives the error, or null on success. */
  onResult?: (error: Wire.ErrorMessage | null) => void;
  isRetry?: boolean;
  /** The action replaces the user's scene with another. */
  replacesScene?: boolean;
}

interface SentRequest {
  changes: PendingChange[];
  /** It is the first request of a connection. */
  isInitial: boolean;
}

const DROPPED_CHANGE_MESSAGE =
  "The lab stopped twice while making your last change, so it is left out.";
/** During a drag, refinement waits for the pointer to be idle this long, so as not to delay it. */
const REFINE_DELAY_MS = 90;
/** An idle page asks this often for the new observations of a growing history. */
const POLL_INTERVAL_MS = 1000;
/** Only the page that sent a request asks for refinement, and gets its downloads and errors. */
const FOREIGN_REPLY_OVERRIDES: Partial<Wire.Reply> = {
  is_pushed: true,
  has_more: false,
  download: undefined,
  errors: undefined,
};
const REPLACING_ACTIONS: Wire.Action["type"][] = ["StartLesson", "OpenFile", "OpenFromLibrary"];

/** A client of one Python session. At most one request is in flight, and later edits queue. */
export class Lab {
  #confirmedSettings = signal<Wire.Settings | null>(null);
  #unconfirmedChanges = signal<PendingChange[]>([]);
  #probe = signal<{ view: string | undefined; value: unknown } | null>(null);

  /** The scene's fields, including edits that Python has yet to confirm. */
  readonly settings = computed(() =>
    this.#unconfirmedChanges.value.reduce(applyOptimistically, this.#confirmedSettings.value!)
  );
  readonly status = signal<Wire.Status | null>(null);
  readonly catalog = signal<Wire.Catalog | null>(null);
  readonly frame = signal<{ view: string; parts: object } | null>(null);
  readonly snapshot = signal<Wire.SceneSnapshot | null>(null);
  /** The link to the current view. It is null until Python answers `setSharing(true)`. */
  readonly sharedLink = signal<Wire.SharedLink | null>(null);
  /** The error message to show. The next edit clears it. */
  readonly error = signal<string | null>(null);
  /** Why the session is unavailable, or null if it is available. */
  readonly offlineReason = signal<string | null>(null);
  /** The frame lacks the latest edits, and the session is unavailable to apply them. */
  readonly isStale = computed(() =>
    !!this.offlineReason.value && this.#unconfirmedChanges.value.length > 0
  );
  /** Python has work left, or a request to answer. */
  readonly isBusy = signal(true);
  /** Python is still applying a slow change, which the next change would cancel. */
  readonly isApplying = signal(false);
  /** The view is being rendered for export. */
  readonly isExporting = signal(false);
  /** The text of the screen reader's live region. */
  readonly announcement = signal("");
  readonly viewState = new ViewState();

  #queue: PendingChange[] = [];
  #inFlight: SentRequest | null = null;
  #isConnected = false;
  #canRefine = false;
  #gestureId = 0;
  #isInGesture = false;
  #refineTimer: ReturnType<typeof setTimeout> | undefined;
  #pollTimer: ReturnType<typeof setTimeout> | undefined;
  #screen: Wire.Screen | null = null;
  #pointer: Point | null = null;
  #isSharing = false;
  /** The screen, the pointer or `#isSharing` has changed since the last request. */
  #isContextChanged = false;
  /** A replacing action was answered, and the store has yet to get the resulting snapshot. */
  #isSceneReplaced = false;
  #connectionWarning: string | undefined;

  constructor(private transport: Transport, private store?: Store) {
    const onError = (message: string) => {
      this.error.value = message;
    };
    const storedAction = store?.load({
      onNavigate: (action) => this.#enqueue([{ action, gesture: ++this.#gestureId }]),
      onError,
    }).catch((error) => onError(`The scene in the address could not be opened. (${error})`));

    transport.start({
      onOpen: async (warning) => {
        const snapshot = this.snapshot.value;
        const action = snapshot
          ? createRestoreAction(snapshot, this.#confirmedSettings.value!)
          : await storedAction;
        this.#handleOpen(action ?? null, warning);
      },
      onMessage: (message, isForeign) => {
        const reply = decodeReply(message);
        this.#handleReply(isForeign ? { ...reply, ...FOREIGN_REPLY_OVERRIDES } : reply);
      },
      onDelay: (reason) => this.offlineReason.value = reason,
      onClose: (reason) => this.#handleClose(reason),
    });
  }

  /** Sets a field. A queued edit of the same field in the same gesture is replaced. */
  set(field: FieldPath, value: unknown): void {
    this.setAll({ [field]: value });
  }

  /** Sets several fields as one undo step. */
  setAll(values: Partial<Record<FieldPath, unknown>>): void {
    const gesture = this.#allocateGestureId();
    const isSuperseded = (change: PendingChange) =>
      change.gesture === gesture && change.action.type === "Set" && change.action.field in values;
    this.#queue = this.#queue.filter((change) => !isSuperseded(change));
    this.#enqueue(
      Object.entries(values).map(([field, value]) => ({
        action: { type: "Set", field, value },
        gesture,
      })),
    );
  }

  /**
   * Sets a field from typed text.
   *
   * @param followUp An action to apply next, in the same undo step.
   * @returns Python's error, or null if it accepted the text.
   */
  submitText(
    field: FieldPath,
    text: string,
    followUp?: Wire.Action,
  ): Promise<Wire.ErrorMessage | null> {
    const gesture = this.#allocateGestureId();
    return new Promise((onResult) => {
      const changes: PendingChange[] = [
        { action: { type: "Set", field, value: text }, gesture, onResult },
      ];
      if (followUp) changes.push({ action: followUp, gesture });
      this.#enqueue(changes);
    });
  }

  /** Queues an action. */
  dispatch(action: Wire.Action): void {
    const replacesScene = REPLACING_ACTIONS.includes(action.type);
    this.#enqueue([{ action, gesture: this.#allocateGestureId(), replacesScene }]);
  }

  /** Groups the edits up to `endGesture` into one undo step. */
  beginGesture(): void {
    this.#gestureId++;
    this.#isInGesture = true;
  }

  endGesture(): void {
    this.#isInGesture = false;
    this.#flush({ refine: true });
  }

  /** Requests the view's readout at an input point; see `getProbe`. Null clears the readout. */
  setPointer(point: Point | null): void {
    this.#pointer = point;
    if (point) this.#isContextChanged = true;
    else this.#probe.value = null;
    this.#flush();
  }

  /** Returns the readout at the pointer, if one of `views` computed it. It reads a signal. */
  getProbe<Name extends keyof Wire.Probes>(...views: Name[]): Wire.Probes[Name] | null {
    const probe = this.#probe.value;
    if (!probe || !views.some((view) => view === probe.view)) return null;
    return probe.value as Wire.Probes[Name];
  }

  /** While `isSharing` is true, every reply updates `sharedLink`. */
  setSharing(isSharing: boolean): void {
    this.#isSharing = isSharing;
    this.#isContextChanged ||= isSharing;
    this.sharedLink.value = null;
    this.#flush();
  }

  /** Tells Python the pane size to render for. */
  setScreen(screen: Wire.Screen): void {
    if (
      screen.pane_size === this.#screen?.pane_size &&
      screen.pixel_ratio === this.#screen.pixel_ratio
    ) return;
    this.#screen = screen;
    this.#isContextChanged = true;
    this.#flush();
  }

  /** Closes the transport. */
  stop(): void {
    clearTimeout(this.#refineTimer);
    clearTimeout(this.#pollTimer);
    this.#isConnected = false;
    this.transport.stop();
  }

  #allocateGestureId(): number {
    return this.#isInGesture ? this.#gestureId : ++this.#gestureId;
  }

  #updateUnconfirmedChanges(): void {
    this.#unconfirmedChanges.value = [...this.#inFlight?.changes ?? [], ...this.#queue];
  }

  #enqueue(changes: PendingChange[]): void {
    this.#queue.push(...changes);
    batch(() => {
      this.#updateUnconfirmedChanges();
      this.error.value = null;
    });
    this.#flush();
  }

  /** Sends what is queued. With `refine`, an unfinished frame is also a reason to send. */
  #flush({ refine = false } = {}): void {
    if (!this.#isConnected || this.#inFlight) return;
    if (this.#queue.length || this.#isContextChanged || (refine && this.#canRefine)) {
      this.#send({ changes: this.#queue.splice(0), isInitial: false });
    }
  }

  #send(request: SentRequest): void {
    const { changes, isInitial } = request;
    clearTimeout(this.#refineTimer);
    this.#inFlight = request;
    // A refinement request omits the screen, or two pages of one session would restart each
    // other's rendering forever.
    const includesScreen = isInitial || this.#isContextChanged || changes.length > 0;
    this.#isContextChanged = false;
    this.isBusy.value = true;
    this.transport.send(encodeRequest({
      changes: changes.map(({ action, gesture }) => ({ action, gesture })),
      screen: includesScreen ? this.#screen : null,
      pointer: this.#pointer,
      is_initial: isInitial,
      is_sharing: this.#isSharing,
    }));
  }

  #handleOpen(action: Wire.Action | null, warning?: string): void {
    this.#isConnected = true;
    this.offlineReason.value = null;
    if (warning || this.error.value === this.#connectionWarning) this.error.value = warning ?? null;
    this.#connectionWarning = warning;
    this.#send({ changes: action ? [{ action, gesture: 0 }] : [], isInitial: true });
  }

  #handleClose(reason: string): void {
    // An edit that was in flight at two disconnections may be their cause, so it is dropped.
    const interrupted = this.#inFlight && !this.#inFlight.isInitial ? this.#inFlight.changes : [];
    const retries = interrupted.filter(({ isRetry }) => !isRetry);
    this.#queue.unshift(...retries.map((change) => ({ ...change, isRetry: true })));
    if (retries.length < interrupted.length) this.error.value = DROPPED_CHANGE_MESSAGE;
    this.#inFlight = null;
    this.#isConnected = false;
    this.isApplying.value = false;
    this.offlineReason.value = reason;
  }

  #handleReply(reply: Wire.Reply): void {
    const request = reply.is_pushed ? null : this.#inFlight;
    const changes = request?.changes ?? [];
    if (request) this.#inFlight = null;
    this.#canRefine = reply.has_more;
    const errors = deliverResults(changes, reply.errors ?? []);

    // Python starts on the next request while the page draws this reply.
    const isDragging = this.#isInGesture && changes.length > 0;
    if (isDragging) {
      this.#refineTimer = setTimeout(() => this.#flush({ refine: true }), REFINE_DELAY_MS);
    }
    this.#flush({ refine: !isDragging });

    batch(() => {
      this.#applyReply(reply, request);
      if (errors.length) this.error.value = errors[0].message;
    });
    this.#schedulePoll();
    if (reply.download) downloadFile(reply.download.name, new Blob([reply.download.content]));
    // A link that failed to open stays in the address bar until there is an edit to save.
    if (!(request?.isInitial && errors.length)) this.#saveScene(reply, changes);
  }

  #schedulePoll(): void {
    clearTimeout(this.#pollTimer);
    if (!this.status.value?.is_following) return;
    this.#pollTimer = setTimeout(() => {
      if (this.#isConnected && !this.#inFlight) this.#send({ changes: [], isInitial: false });
    }, POLL_INTERVAL_MS);
  }

  #applyReply(reply: Wire.Reply, request: SentRequest | null): void {
    this.#confirmedSettings.value = { ...this.#confirmedSettings.value!, ...reply.settings };
    this.#updateUnconfirmedChanges();
    if (reply.frame && reply.frame_view) {
      const previous = this.frame.value;
      const oldParts = previous?.view === reply.frame_view ? previous.parts : {};
      this.frame.value = { view: reply.frame_view, parts: { ...oldParts, ...reply.frame } };
    }
    if (request) {
      const view = this.#confirmedSettings.value.view;
      this.#probe.value = this.#pointer && reply.probe ? { view, value: reply.probe } : null;
    }
    if (reply.status) {
      const isNewScene = reply.status.scene_generation !== this.status.value?.scene_generation;
      // A new connection numbers its scenes again, but restores the scene that the user had.
      if (isNewScene && !request?.isInitial) this.viewState.reset();
      this.status.value = reply.status;
    }
    if (reply.catalog) this.catalog.value = reply.catalog;
    if (reply.snapshot) this.snapshot.value = reply.snapshot;
    if (reply.shared_link && this.#isSharing) this.sharedLink.value = reply.shared_link;
    this.isApplying.value = !!reply.is_applying;
    this.isBusy.value = reply.has_more || this.#inFlight !== null;
  }

  #saveScene(reply: Wire.Reply, changes: PendingChange[]): void {
    this.#isSceneReplaced ||= changes.some(({ replacesScene }) => replacesScene);
    const hasNewSnapshot = !!reply.snapshot;
    // A new scene's snapshot may come some replies later, or never if the scene was rejected.
    const isDue = hasNewSnapshot || (this.#isSceneReplaced ? !reply.has_more : changes.length > 0);
    if (!isDue || !this.snapshot.value) return;
    const isNewEntry = this.#isSceneReplaced && hasNewSnapshot;
    this.store?.save(this.snapshot.value, this.#confirmedSettings.value!, isNewEntry);
    this.#isSceneReplaced = false;
  }
}

/** Calls each change's `onResult` with its field's error. Returns the errors that are left. */
function deliverResults(
  changes: PendingChange[],
  errors: Wire.ErrorMessage[],
): Wire.ErrorMessage[] {
  const remaining = [...errors];
  for (const { action, onResult } of changes) {
    if (!onResult) continue;
    const index = remaining.findIndex(({ field }) => "field" in action && field === action.field);
    onResult(index < 0 ? null : remaining.splice(index, 1)[0]);
  }
  return remaining;
}

/** Predicts the settings after `change`. Typed text and view changes wait for Python. */
function applyOptimistically(settings: Wire.Settings, change: PendingChange): Wire.Settings {
  const { action } = change;
  if (action.type !== "Set" || change.onResult || action.field === "view") return settings;
  return replaceAtPath(settings, action.field.split("."), action.value) as Wire.Settings;
}

function replaceAtPath(container: unknown, path: string[], value: unknown): unknown {
  if (!path.length) return value;
  if (container === null || typeof container !== "object") return container;
  const [key, ...rest] = path;
  const child = replaceAtPath((container as Record<string, unknown>)[key], rest, value);
  const copy = Array.isArray(container) ? [...container] : { ...container };
  return Object.assign(copy, { [key]: child });
}

/** Provides the lab to its components. */
export const LabContext = createContext<Lab>(null!);

/** Returns the lab that contains the calling component. */
export function useLab(): Lab {
  return useContext(LabContext);
}
