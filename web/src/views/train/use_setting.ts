import { useComputed } from "@preact/signals";
import type { Settings } from "../../generated/wire.ts";
import { useLab } from "../../session/lab.ts";

/** Subscribes to one field of the scene, so that a new epoch does not re-render the caller. */
export function useSetting<Name extends keyof Settings>(name: Name): Settings[Name] {
  const lab = useLab();
  return useComputed(() => lab.settings.value[name]).value;
}
