/** Buttons that open a popover or a modal dialog. */

import type { ComponentChildren } from "preact";
import { useEffect, useId, useRef, useState } from "preact/hooks";
import { IconButton } from "./icon.tsx";

interface PopoverProps {
  /** The button's accessible name, if `buttonContent` is not text. */
  label?: string;
  buttonContent: ComponentChildren;
  buttonClass?: string;
  /** The children are commands, so a click on one closes the popover. */
  isMenu?: boolean;
  children: ComponentChildren;
}

/** A button with a native popover. The children are mounted only while it is open. */
export function Popover({ label, buttonContent, buttonClass, isMenu, children }: PopoverProps) {
  const id = useId();
  const popoverRef = useRef<HTMLDivElement>(null);
  const [isOpen, setIsOpen] = useState(false);
  const [isClosePending, setIsClosePending] = useState(false);
  const isButtonToggle = useRef(false);
  const hasDraft = () => !!popoverRef.current?.querySelector("[data-draft]");

  // A light dismiss cannot be canceled. It is undone while a field has text that Python has not
  // accepted, so that an error stays visible.
  function handleToggle(event: ToggleEvent) {
    const popover = popoverRef.current;
    const isDismissed = event.newState === "closed" && !isButtonToggle.current;
    isButtonToggle.current = false;
    if (!popover || event.newState === "open") return;
    const hasOtherOverlay = (popover.getRootNode() as ShadowRoot)
      .querySelector(":modal, :popover-open");
    const shouldReopen = isDismissed && hasDraft() && !hasOtherOverlay;
    setIsClosePending(shouldReopen);
    if (shouldReopen) popover.showPopover();
    else setIsOpen(false);
  }

  // A native popover stays open when Tab moves the focus out of it.
  function handleFocusOut({ currentTarget, relatedTarget }: FocusEvent) {
    const isOutside = relatedTarget instanceof Node &&
      !(currentTarget as HTMLElement).contains(relatedTarget);
    if (isOutside) popoverRef.current?.hidePopover();
  }

  useEffect(() => {
    if (!isClosePending) return;
    const popover = popoverRef.current!;
    const closeIfAccepted = () => hasDraft() || popover.hidePopover();
    const observer = new MutationObserver(closeIfAccepted);
    observer.observe(popover, { subtree: true, attributeFilter: ["data-draft"] });
    closeIfAccepted();
    return () => observer.disconnect();
  }, [isClosePending]);

  return (
    <div class="popover-anchor" onFocusOut={handleFocusOut}>
      <button
        type="button"
        class={buttonClass}
        aria-label={label}
        title={label}
        popovertarget={id}
        onClick={() => isButtonToggle.current = true}
      >
        {buttonContent}
      </button>
      <div
        id={id}
        ref={popoverRef}
        popover="auto"
        class={isMenu ? "popover menu" : "popover"}
        onBeforeToggle={({ newState }) => newState === "open" && setIsOpen(true)}
        onToggle={handleToggle}
        onFocusIn={() => setIsClosePending(false)}
        onClick={() => isMenu && popoverRef.current!.hidePopover()}
      >
        {isOpen && children}
      </div>
    </div>
  );
}

interface DialogProps {
  buttonLabel: string;
  buttonClass?: string;
  buttonId?: string;
  title: string;
  children: ComponentChildren;
}

/** A button with a modal dialog. The children are mounted only while it is open. */
export function Dialog({ buttonLabel, buttonClass, buttonId, title, children }: DialogProps) {
  const [isOpen, setIsOpen] = useState(false);
  const dialogRef = useRef<HTMLDialogElement>(null);
  useEffect(() => dialogRef.current?.showModal(), [isOpen]);
  const closeDialog = () => dialogRef.current!.close();
  return (
    <>
      <button
        type="button"
        id={buttonId}
        class={buttonClass}
        aria-haspopup="dialog"
        onClick={() => setIsOpen(true)}
      >
        {buttonLabel}
      </button>
      {isOpen && (
        <dialog
          ref={dialogRef}
          aria-label={title}
          onClose={() => setIsOpen(false)}
          onClick={({ target }) => target === dialogRef.current && closeDialog()}
        >
          <div class="stack">
            <div class="row space-between">
              <h2>{title}</h2>
              <IconButton icon="close" label="Close" onClick={closeDialog} />
            </div>
            {children}
          </div>
        </dialog>
      )}
    </>
  );
}
