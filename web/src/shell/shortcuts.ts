/** Keyboard shortcuts, and their division between the lab and a notebook that contains it. */

import { useEffect } from "preact/hooks";
import type { Lab } from "../session/lab.ts";

/** With Ctrl or ⌘, these letters are the lab's undo and redo, or edit the text of a field. */
const LAB_LETTERS = "acvxyz";

/** Whether the containing application should handle `event`, as it does Ctrl+S. */
export function isApplicationShortcut({ key, ctrlKey, metaKey, altKey }: KeyboardEvent): boolean {
  const isLetter = /^\p{L}$/u.test(key);
  return (ctrlKey || metaKey) && !altKey && isLetter && !LAB_LETTERS.includes(key.toLowerCase());
}

/** Handles the undo and redo shortcuts that are pressed within `scope`. */
export function useShortcuts(lab: Lab, scope: HTMLElement | Document) {
  useEffect(() => {
    const handleKeyDown = (event: Event) => {
      if (isApplicationShortcut(event as KeyboardEvent)) return;
      const { key, ctrlKey, metaKey, shiftKey } = event as KeyboardEvent;
      // Inside another application, all other keys pressed in the lab are the lab's alone.
      if (scope !== document) event.stopPropagation();
      const letter = ctrlKey || metaKey ? key.toLowerCase() : "";
      const isTyping = (event.composedPath()[0] as HTMLElement).dataset?.draft !== undefined;
      if (isTyping || (letter !== "z" && letter !== "y")) return;
      event.preventDefault();
      lab.dispatch({ type: letter === "y" || shiftKey ? "Redo" : "Undo" });
    };
    scope.addEventListener("keydown", handleKeyDown);
    return () => scope.removeEventListener("keydown", handleKeyDown);
  }, [lab, scope]);
}
