/** The Block view: a real model's feed-forward block, on a plane of the user's choice. */

import { Checkbox, RadioGroup } from "../../controls/choices.tsx";
import { Group, Panel, Readout } from "../../controls/group.tsx";
import { formatPoint } from "../../controls/numbers.ts";
import { Tex } from "../../controls/tex.tsx";
import type { BlockFrame, BlockSlice, BlockSummary } from "../../generated/wire.ts";
import { useLab } from "../../session/lab.ts";
import { PlanePanes } from "../../shared/plane_panes.tsx";
import { formatFieldValue, HeatmapPanel, PointPanel } from "../../shared/readouts.tsx";
import type { View } from "../view.ts";
import styles from "./block.css" with { type: "text" };

/** The "Real block" tab. */
export const block: View<"block"> = {
  name: "block",
  title: "Real block",
  groups: {
    planes: "Plane and residual",
    tokens: "Tokens and units",
    shares: "What the picture keeps",
    point: "The vector v",
    heatmap: "Heatmap options",
  },
  styles,
  Main,
  Sidebar: ({ frame }) => (
    <>
      {frame.block ? <SlicePanel summary={frame.block} /> : <MissingBlockPanel />}
      {frame.block && <VariancePanel summary={frame.block} />}
      <PointPanel frame={frame} />
      {/* A slice’s weights are products of the model’s, so their gradient is not meaningful. */}
      <HeatmapPanel frame={frame} weights={false} />
    </>
  ),
  describe: describeFrame,
};

/** Summarizes the slice and the values at v for screen readers. */
function describeFrame({ readout, block: summary }: BlockFrame): string {
  const sentences = [];
  if (summary) {
    sentences.push(
      `The picture keeps ${summary.explained_percent}% of the variance ` +
        `and is ${summary.affine_percent}% affine.`,
    );
  }
  sentences.push(
    `v at ${formatPoint(readout.point, 3)} lands at ${formatPoint(readout.image, 3)}.`,
  );
  sentences.push(`The gradient there is ${formatFieldValue(readout.gradient)}.`);
  return sentences.join(" ");
}

/** The slice toolbar, the block's formula and the two panes. */
function Main({ frame }: { frame: BlockFrame }) {
  const lab = useLab();
  const { cut } = lab.settings.value;
  const summary = frame.block;
  return (
    <>
      {summary && (
        <Group name="planes">
          <div class="toolbar">
            <RadioGroup
              label="Plane"
              options={{ tokens: "Three tokens", units: "Two units" }}
              value={cut.plane}
              onChange={(plane) => lab.set("cut.plane", plane)}
            />
            {summary.has_residual && (
              <Checkbox
                label="Residual"
                checked={cut.residual}
                onChange={(checked) => lab.set("cut.residual", checked)}
              />
            )}
          </div>
        </Group>
      )}
      <div class="headline">
        <Tex tex={frame.formula} />
      </div>
      <PlanePanes
        frame={frame}
        outputNote={summary ? `Keeps ${summary.explained_percent}% of the variance` : undefined}
      />
    </>
  );
}

/** Replaces the slice controls if the network is not a slice of the block. */
function MissingBlockPanel() {
  const lab = useLab();
  return (
    <Panel name="tokens" title="Network">
      <p class="hint">This network is not cut from a real block.</p>
      <button type="button" onClick={() => lab.set("cut", lab.settings.value.cut)}>
        Show the block
      </button>
    </Panel>
  );
}

/** The tokens and hidden units that define the slice. */
function SlicePanel({ summary }: { summary: BlockSummary }) {
  const lab = useLab();
  const { cut } = lab.settings.value;

  /** Appends `index` to the selection and evicts the oldest entry, so its length is constant. */
  function selectIndex(field: "tokens" | "units", index: number) {
    const otherIndices = cut[field].filter((other) => other !== index);
    lab.set(`cut.${field}`, [...otherIndices, index].slice(-cut[field].length));
  }

  const selectedTokens = cut.plane === "tokens" ? cut.tokens : cut.tokens.slice(-1);
  return (
    <Panel
      name="tokens"
      title={cut.plane === "tokens" ? "Through three tokens" : "Through a token"}
    >
      <div class="row wrap" role="group" aria-label="Tokens">
        {summary.tokens.map(({ text, position, context }, index) => (
          <button
            key={index}
            type="button"
            class="chip"
            title={`Token ${position}: … ${context} …`}
            aria-pressed={selectedTokens.includes(index)}
            onClick={() => selectIndex("tokens", index)}
          >
            {text}
          </button>
        ))}
      </div>
      {cut.plane === "units" && (
        <>
          <h2>Along two units’ {summary.is_gated ? "gates" : "weights"}</h2>
          <div class="row wrap" role="group" aria-label="Units">
            {summary.units.map((unit, index) => (
              <button
                key={index}
                type="button"
                class="chip"
                aria-label={`Unit ${unit}`}
                aria-pressed={cut.units.includes(index)}
                onClick={() => selectIndex("units", index)}
              >
                {unit}
              </button>
            ))}
          </div>
        </>
      )}
      <p class="hint">
        {cut.plane === "tokens"
          ? "Only the marked points are real. The rest of the plane mixes them."
          : "Both units turn at the origin. Only the marked point is real."}
      </p>
    </Panel>
  );
}

/** The block's dimensions, and how much of its variance the slice explains. */
function VariancePanel({ summary }: { summary: BlockSummary }) {
  const { cut } = useLab().settings.value;
  return (
    <Panel name="shares" title={summary.name}>
      <p class="hint">
        {summary.width} → {summary.hidden_width} → {summary.width} dimensions.{" "}
        {describeProjection(cut)}
        {!summary.has_residual && " This model does not simply add the branch to its input."}
      </p>
      <Readout label="Variance kept">{summary.explained_percent}%</Readout>
      <Readout label="Affine share">
        <strong>{summary.affine_percent}%</strong>
      </Readout>
    </Panel>
  );
}

/** Returns a sentence on which output plane the slice is drawn in. */
function describeProjection({ plane, residual }: BlockSlice): string {
  if (residual) return "The input plus the branch is drawn back on the input’s plane.";
  return plane === "tokens"
    ? "The branch alone is drawn on the plane of the tokens’ outputs."
    : "The branch alone is drawn along what the two units write.";
}
