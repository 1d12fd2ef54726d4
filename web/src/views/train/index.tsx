/** The Train view. */

import { formatPercent, formatReadout } from "../../controls/numbers.ts";
import type { View } from "../view.ts";
import { DataPanel } from "./data_panel.tsx";
import { getDisplayedEpoch } from "./displayed_epoch.ts";
import { Panes } from "./panes.tsx";
import { AdvancedPanels, DisplayPanel, LearningPanel, ModelPanel } from "./settings_panels.tsx";
import { Timeline } from "./timeline.tsx";
import { Transport } from "./transport.tsx";
import styles from "./train.css" with { type: "text" };

export const train: View<"train"> = {
  name: "train",
  title: "Train",
  groups: {
    transport: "Play, step and reset",
    speed: "Speed",
    details: "Choice of second picture",
    timeline: "Timeline",
    data: "Data sets",
    sampling: "Noise and test split",
    painting: "Painting and data files",
    model: "Network",
    features: "Input features",
    weights: "Editing weights and widths",
    learning: "Optimizer, rate and batch",
    penalties: "L1 and L2",
    display: "Display options",
  },
  styles,
  Main: ({ frame }) => (
    <>
      <Transport frame={frame} />
      <Panes frame={frame} />
      <Timeline frame={frame} />
    </>
  ),
  Sidebar: (
    { frame: { data_points: { classes }, user_data: userData, has_own_data: hasOwnData } },
  ) => (
    <>
      <DataPanel classes={classes} userData={userData} hasOwnData={hasOwnData} />
      <LearningPanel />
      <ModelPanel />
      <AdvancedPanels />
      <DisplayPanel hasClasses={classes.length > 0} />
    </>
  ),
  pause: (lab) => lab.dispatch({ type: "SetPlaying", is_playing: false }),
  describe(frame) {
    const { is_playing: isPlaying, score, notice } = frame;
    if (isPlaying) return "Training.";
    return [
      `Epoch ${getDisplayedEpoch(frame)}.`,
      score.loss !== null && `The loss is ${formatReadout(score.loss, 3)}.`,
      score.accuracy !== null && `Accuracy is ${formatPercent(score.accuracy)}.`,
      score.silent_count > 0 && `Silent units: ${score.silent_count}.`,
      notice,
    ].filter(Boolean).join(" ");
  },
};
