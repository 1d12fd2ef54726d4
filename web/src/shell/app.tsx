/** The root component: the header, the current view and the notices. */

import { useSignalEffect } from "@preact/signals";
import type { ComponentChildren } from "preact";
import { useEffect, useErrorBoundary, useRef } from "preact/hooks";
import { IconButton } from "../controls/icon.tsx";
import type { Frames } from "../generated/wire.ts";
import { useLab } from "../session/lab.ts";
import type { MountOptions } from "./options.ts";
import { ThemeContext, useHostTheme } from "../canvas/theme.ts";
import { ImageExport } from "../export/image_export.tsx";
import { VIEWS } from "../views/index.ts";
import { openFile } from "./files.tsx";
import { useFocusRecovery } from "./focus.ts";
import { Header } from "./header.tsx";
import { LessonPanel } from "./lessons.tsx";
import { useShortcuts } from "./shortcuts.ts";

const ANNOUNCEMENT_DELAY_MS = 350;

/** Renders the lab inside the shadow root of `host`. */
export function App({ host, options }: { host: HTMLElement; options: MountOptions }) {
  const lab = useLab();
  const theme = useHostTheme(host);
  useShortcuts(lab, options.isWholePage ? document : host);
  useFocusRecovery(host.shadowRoot!);
  useSignalEffect(() => void host.toggleAttribute("data-busy", lab.isBusy.value));
  useSignalEffect(() => void host.toggleAttribute("data-behind", lab.isStale.value));
  const Main = options.isWholePage ? "main" : "div";
  return (
    <ThemeContext.Provider value={theme}>
      <div
        class="app"
        data-app
        tabIndex={-1}
        onDragOver={(event) => event.preventDefault()}
        onDrop={(event) => {
          event.preventDefault();
          openFile(lab, event.dataTransfer?.files[0]);
        }}
      >
        {lab.status.value && <Header host={host} options={options} />}
        <UserNetworkNotice />
        <Main class="body">
          <LessonPanel host={host} isWholePage={!!options.isWholePage} />
          <ErrorBoundary>
            <CurrentView />
            {lab.isExporting.value && lab.frame.value && <ImageExport />}
          </ErrorBoundary>
          <Notices />
        </Main>
      </div>
    </ThemeContext.Provider>
  );
}

/** Says so if the view draws a network other than the one from Python or from a file. */
function UserNetworkNotice() {
  const lab = useLab();
  if (!lab.status.value?.is_user_network_hidden) return null;
  const { view } = lab.settings.value;
  const canShowAnyNetwork = view !== "train" && view !== "block";
  return (
    <aside class="network-notice" aria-label="Your network">
      This is not your network. Yours is kept.
      <button
        type="button"
        class="chip"
        onClick={() => lab.dispatch({ type: "RestoreUserNetwork" })}
      >
        {canShowAnyNetwork ? "Show mine here" : "Show mine in Plane"}
      </button>
    </aside>
  );
}

/** Keeps the header and Undo usable when a view throws, and retries on the next frame. */
function ErrorBoundary({ children }: { children: ComponentChildren }) {
  const lab = useLab();
  const [error, retry] = useErrorBoundary((error) => reportError(error));
  useEffect(() => {
    if (!error) return;
    lab.isExporting.value = false;
    const failedFrame = lab.frame.peek();
    return lab.frame.subscribe((frame) => frame !== failedFrame && retry());
  }, [error]);
  if (!error) return <>{children}</>;
  return (
    <p class="view-main placeholder" role="alert">
      This picture failed, through a fault in Bendlab. Your work is kept: undo, or save it.
    </p>
  );
}

function CurrentView() {
  const lab = useLab();
  const currentFrame = lab.frame.value;
  const view = VIEWS.find(({ name }) => name === currentFrame?.view);
  const frame = currentFrame?.parts as Frames[keyof Frames];
  const description = view?.describe(frame);
  useAnnouncement(description);
  if (!view) return <Placeholder />;
  return (
    <>
      <div class={`view-main ${view.name}`} key={view.name}>
        <view.Main frame={frame} />
      </div>
      <div data-controls class={`sidebar ${view.name}`} key={`${view.name} side`}>
        <view.Sidebar frame={frame} />
      </div>
    </>
  );
}

/** Stands in for the first frame. If the scene was refused, the reason outlasts its notice. */
function Placeholder() {
  const { error, offlineReason, status } = useLab();
  const lastError = useRef<string | null>(null);
  lastError.current = error.value ?? lastError.current;
  let text = offlineReason.value ? "" : "Starting…";
  if (lastError.current) {
    const advice = status.value ? " You can save the scene, or open another, from the menu." : "";
    text = error.value ? "" : lastError.current + advice;
  }
  return <p class="view-main placeholder">{text}</p>;
}

/** Announces `text` once it has stopped changing. The initial text is not announced. */
function useAnnouncement(text: string | undefined) {
  const lab = useLab();
  const initialText = useRef<string | undefined>(undefined);
  useEffect(() => {
    initialText.current ??= text;
    if (text === undefined || (text === initialText.current && !lab.announcement.peek())) {
      return;
    }
    const timer = setTimeout(() => lab.announcement.value = text, ANNOUNCEMENT_DELAY_MS);
    return () => clearTimeout(timer);
  }, [text]);
}

const APPLYING_MESSAGE = "Working on your last change. Any other change cancels it.";

function Notices() {
  const { error, offlineReason, announcement, isApplying, status } = useLab();
  const progress = offlineReason.value ??
    (isApplying.value && status.value ? APPLYING_MESSAGE : null);
  return (
    <div class="notices">
      <div role="alert">
        {error.value && (
          <div class="notice error-notice">
            <p>{error.value}</p>
            <IconButton icon="close" label="Dismiss" onClick={() => error.value = null} />
          </div>
        )}
      </div>
      <div role="status">{progress && <p class="notice">{progress}</p>}</div>
      <div class="visually-hidden" aria-live="polite" aria-atomic="true">{announcement.value}</div>
    </div>
  );
}
