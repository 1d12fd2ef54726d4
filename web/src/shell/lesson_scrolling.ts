/**
 * Scrolls to the controls that a lesson step names in bold. Components opt in with attributes:
 *
 * - `data-controls`: a container in which labels are searched for.
 * - `data-label`: the label of a control, readout or panel.
 * - `data-control-group`: the ancestor of a label that is scrolled into view.
 * - `data-lesson-subject`: what a narrow screen shows instead of the first `data-pane`.
 */

import type { LessonCard } from "../generated/wire.ts";
import type { Lab } from "../session/lab.ts";

const FOOTER_MARGIN_PX = 10;

/** Returns the control groups that `card` names, those of its task first. */
function findNamedControls(root: ShadowRoot, card: LessonCard): Element[] {
  const labeled = [...root.querySelectorAll<HTMLElement>("[data-controls] [data-label]")];
  const spans = [card.task, card.explanation, card.body].flatMap((part) => part ?? []);
  return spans.filter(({ kind }) => kind === "strong").flatMap(({ text }) => {
    const label = text.trim().toLowerCase();
    const control = labeled.find(({ dataset }) => dataset.label!.toLowerCase() === label);
    return control?.closest("[data-control-group]") ?? [];
  });
}

function scrollToNamedControls(root: ShadowRoot, card: LessonCard): void {
  const page = document.scrollingElement!;
  let controls = findNamedControls(root, card);
  // On a narrow screen the page itself scrolls, and has room for the plot and one control.
  if (page.scrollHeight > page.clientHeight) {
    page.scrollTop = 0;
    const subject = root.querySelector("[data-lesson-subject]");
    if (subject) subject.scrollIntoView();
    else root.querySelector("[data-pane]")?.scrollIntoView({ block: "nearest" });
    controls = controls.slice(0, 1);
  }
  for (const control of controls.toReversed()) control.scrollIntoView({ block: "nearest" });
}

/**
 * Scrolls to what `card` names, and again when the frame is complete, since that shifts the layout.
 *
 * @returns A function that cancels the second scroll. User input also cancels it.
 */
export function scrollToStep(lab: Lab, root: ShadowRoot, card: LessonCard): () => void {
  scrollToNamedControls(root, card);
  const controller = new AbortController();
  const { signal } = controller;
  const cancel = () => controller.abort();
  for (const type of ["pointerdown", "wheel", "keydown"]) {
    addEventListener(type, cancel, { signal, capture: true });
  }
  const unsubscribe = lab.isBusy.subscribe((isBusy) => {
    if (isBusy) return;
    requestAnimationFrame(() => {
      if (signal.aborted) return;
      cancel();
      scrollToNamedControls(root, card);
    });
  });
  signal.addEventListener("abort", unsubscribe);
  return cancel;
}

/** Scrolls the lesson card to show `element`. The page stays still, as a drag may be under way. */
export function scrollCardTo(element: HTMLElement | null): void {
  queueMicrotask(() => {
    const card = element?.closest("[data-lesson-card]");
    if (!element || !card) return;
    const footerTop = card.querySelector("[data-lesson-footer]")!.getBoundingClientRect().top;
    const overlap = element.getBoundingClientRect().bottom + FOOTER_MARGIN_PX - footerTop;
    card.scrollTop += Math.max(0, overlap);
  });
}
