import { backprop } from "./backprop/index.tsx";
import { block } from "./block/index.tsx";
import { depth } from "./depth/index.tsx";
import { history } from "./history/index.tsx";
import { plane } from "./plane/index.tsx";
import { report } from "./report/index.tsx";
import { train } from "./train/index.tsx";
import type { View } from "./view.ts";

/** In the order of the tabs. */
export const VIEWS = [
  plane,
  backprop,
  depth,
  train,
  report,
  history,
  block,
] as View[];
