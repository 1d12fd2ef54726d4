import type { ComponentChildren } from "preact";

/** A small button. If `pressed` is given, it is a toggle. */
export function Chip(
  { pressed, onClick, children }: {
    pressed?: boolean;
    onClick(): void;
    children: ComponentChildren;
  },
) {
  return (
    <button type="button" class="chip" aria-pressed={pressed} onClick={onClick}>{children}</button>
  );
}
