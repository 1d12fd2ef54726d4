/** Keeps the keyboard focus inside a lab whose controls are mounted and unmounted. */

import { useEffect } from "preact/hooks";

function isUsable(element: Element): boolean {
  return element.isConnected && !element.matches(":disabled");
}

/** Focuses `element`, which is made focusable until it is blurred if necessary. */
function forceFocus(element: HTMLElement): void {
  if (!element.hasAttribute("tabindex")) {
    element.tabIndex = -1;
    element.addEventListener("blur", () => element.removeAttribute("tabindex"), { once: true });
  }
  element.focus({ preventScroll: true });
}

/**
 * When the focused control is removed or disabled, focuses its nearest remaining ancestor.
 *
 * The browser would focus the document, where a notebook treats keys as its own commands.
 */
export function useFocusRecovery(root: ShadowRoot) {
  useEffect(() => {
    // The focused element, followed by its ancestors.
    let focusPath: HTMLElement[] = [];
    const listeners = new AbortController();
    const { signal } = listeners;
    root.addEventListener("focusin", (event) => {
      const nodes = event.composedPath();
      focusPath = nodes.slice(0, nodes.indexOf(root)) as HTMLElement[];
    }, { signal });
    root.addEventListener("focusout", ({ target }) => {
      // Removal also fires this event, just before the element is disconnected.
      queueMicrotask(() => {
        if (focusPath[0] === target && isUsable(focusPath[0])) focusPath = [];
      });
    }, { signal });

    const observer = new MutationObserver(() => {
      if (!focusPath.length || isUsable(focusPath[0])) return;
      const ancestor = focusPath.find(isUsable);
      focusPath = [];
      if (ancestor) forceFocus(ancestor);
    });
    observer.observe(root, { subtree: true, childList: true, attributeFilter: ["disabled"] });
    return () => {
      listeners.abort();
      observer.disconnect();
    };
  }, [root]);
}
