/** Groups of controls, which a teacher can hide by name. */

import { useComputed } from "@preact/signals";
import type { ComponentChildren } from "preact";
import { useLab } from "../session/lab.ts";

interface GroupProps {
  name: string;
  children: ComponentChildren;
}

/** Renders its children unless the scene's `hidden` field contains `name`. */
export function Group({ name, children }: GroupProps) {
  const lab = useLab();
  const isHidden = useComputed(() => lab.settings.value.hidden.includes(name));
  return isHidden.value ? null : <>{children}</>;
}

interface PanelProps extends GroupProps {
  title: string;
  /** The panel starts closed, and its title opens it. */
  collapsible?: boolean;
  /** Shown beside the title of a panel that is not collapsible. */
  aside?: ComponentChildren;
}

/** A titled group in the sidebar. */
export function Panel({ name, title, collapsible, aside, children }: PanelProps) {
  if (collapsible) {
    return (
      <Group name={name}>
        <details class="panel" data-control-group>
          <summary>{title}</summary>
          <div class="stack">{children}</div>
        </details>
      </Group>
    );
  }
  return (
    <Group name={name}>
      <section class="panel stack" data-control-group data-label={title}>
        <div class="row space-between">
          <h2>{title}</h2>
          {aside}
        </div>
        {children}
      </section>
    </Group>
  );
}

/** A labeled value. It is not a live region, because the view's description announces changes. */
export function Readout({ label, children }: { label: string; children: ComponentChildren }) {
  return (
    <div class="readout" data-label={label}>
      <span aria-hidden="true">{label}</span>
      <output aria-label={label} aria-live="off">{children}</output>
    </div>
  );
}
