import type { FunctionComponent } from "preact";
import type { Frames } from "../generated/wire.ts";
import type { Lab } from "../session/lab.ts";

/** A tab of the lab: the counterpart of a View in Python. */
export interface View<Name extends keyof Frames = keyof Frames> {
  name: Name;
  title: string;
  /** The names and titles of its groups of controls, which a teacher can hide. */
  groups: Record<string, string>;
  styles?: string;
  /** The main area. */
  Main: FunctionComponent<{ frame: Frames[Name] }>;
  /** The panels beside it. */
  Sidebar: FunctionComponent<{ frame: Frames[Name] }>;
  /** What is exported as a PNG, if not `Main`. Anything of the class `control` is left out. */
  ExportMain?: FunctionComponent<{ frame: Frames[Name] }>;
  /** Stops whatever plays, so that the picture can be finished. */
  pause?(lab: Lab): void;
  /** What a screen reader hears once a change has settled. */
  describe(frame: Frames[Name]): string;
}
