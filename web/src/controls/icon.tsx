const PATHS = {
  close: "M6 6l12 12M18 6L6 18",
  fit: "M4 9V4h5M15 4h5v5M20 15v5h-5M9 20H4v-5",
  logo: "M3 17h8L21 5",
  menu: "M4 7h16M4 12h16M4 17h16",
  minus: "M6 12h12",
  pause: "M9 6v12M15 6v12",
  play: "M8 5.5v13l10.5-6.5z",
  plus: "M6 12h12M12 6v12",
  redo: "M15 5l5 5-5 5M20 10H10a5 5 0 000 10h2",
  reset: "M5 4v5h5M5.5 9A7.5 7.5 0 1 1 4.7 14",
  step: "M6 6v12l8-6zM18 6v12",
  undo: "M9 5l-5 5 5 5M4 10h10a5 5 0 010 10h-2",
};

/** A decorative icon. */
export function Icon({ icon }: { icon: keyof typeof PATHS }) {
  return (
    <svg class={`icon-image ${icon}`} viewBox="0 0 24 24" aria-hidden="true">
      <path d={PATHS[icon]} />
    </svg>
  );
}

interface IconButtonProps {
  icon: keyof typeof PATHS;
  label: string;
  onClick(): void;
  disabled?: boolean;
  primary?: boolean;
}

/** A button that shows an icon. `label` is its accessible name and tooltip. */
export function IconButton({ icon, label, primary, ...buttonProps }: IconButtonProps) {
  return (
    <button
      type="button"
      class={primary ? "icon primary" : "icon"}
      aria-label={label}
      title={label}
      {...buttonProps}
    >
      <Icon icon={icon} />
    </button>
  );
}
