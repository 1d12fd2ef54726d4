import type { Store } from "../session/transport.ts";

/** How a host presents the lab. */
export interface MountOptions {
  store?: Store;
  /** The lab fills the window, and handles shortcuts pressed anywhere in it. */
  isWholePage?: boolean;
  /** Set on a published site. An embedded one is in an iframe, and shows fewer controls. */
  site?: "whole" | "embedded";
}
