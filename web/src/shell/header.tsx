/** The bar above every view. */

import { useComputed } from "@preact/signals";
import { Group } from "../controls/group.tsx";
import { Icon, IconButton } from "../controls/icon.tsx";
import { useLab } from "../session/lab.ts";
import type { MountOptions } from "./options.ts";
import { VIEWS } from "../views/index.ts";
import { FileMenu } from "./files.tsx";
import { LessonPicker } from "./lessons.tsx";
import { OpenInTab, ShareDialog } from "./share.tsx";

/** The title, the view tabs and the global buttons. */
export function Header({ host, options }: { host: HTMLElement; options: MountOptions }) {
  const lab = useLab();
  const status = lab.status.value!;
  const currentView = useComputed(() => lab.settings.value.view).value;
  const title = useComputed(() => lab.settings.value.title).value;
  const availableViews = VIEWS.filter(({ name }) => status.views.includes(name));
  const Banner = options.isWholePage ? "header" : "div";
  return (
    <Banner class="header">
      <h1>
        <Icon icon="logo" />
        {(!status.is_user_network_hidden && title) || "Bendlab"}
      </h1>
      <Group name="views">
        <div class="tabs" role="tablist" aria-label="Views" onKeyDown={focusAdjacentTab}>
          {availableViews.map(({ name, title }) => (
            <button
              key={name}
              type="button"
              role="tab"
              aria-selected={name === currentView}
              onClick={() => lab.set("view", name)}
            >
              {title}
            </button>
          ))}
        </div>
      </Group>
      <div class="tools">
        <Group name="history">
          <IconButton
            icon="undo"
            label="Undo"
            disabled={!status.can_undo}
            onClick={() => lab.dispatch({ type: "Undo" })}
          />
          <IconButton
            icon="redo"
            label="Redo"
            disabled={!status.can_redo}
            onClick={() => lab.dispatch({ type: "Redo" })}
          />
        </Group>
        <Group name="lessons">
          <LessonPicker hasBrowserHistory={!!options.store && options.site !== "embedded"} />
        </Group>
        {options.site === "embedded" ? <OpenInTab /> : (
          <>
            <ShareDialog canLink={!!options.store} canEmbed={!!options.site} />
            <FileMenu host={host} />
          </>
        )}
      </div>
    </Banner>
  );
}

function focusAdjacentTab(event: KeyboardEvent) {
  const tab = event.target as HTMLElement;
  let adjacentTab: Element | null = null;
  if (event.key === "ArrowLeft") adjacentTab = tab.previousElementSibling;
  if (event.key === "ArrowRight") adjacentTab = tab.nextElementSibling;
  if (adjacentTab instanceof HTMLElement) adjacentTab.focus();
}
