/** The Data panel: built-in data sets, painting and data files. */

import { useRef } from "preact/hooks";
import { NumberField, SliderField, TextField } from "../../controls/fields.tsx";
import { Group, Panel } from "../../controls/group.tsx";
import type { UserDataSummary } from "../../generated/wire.ts";
import { MAX_SHAPED_CLASSES } from "../../python_constants.ts";
import { useLab } from "../../session/lab.ts";
import { openFile } from "../../shell/files.tsx";
import { Chip } from "./chip.tsx";
import { FileOptions } from "./file_options.tsx";
import { ClassMarker } from "./data_points.tsx";
import { useSetting } from "./use_setting.ts";

/** The value of `training.brush` that erases points. */
const ERASER = -1;

const DATASET_LABELS = {
  circle: "Circle",
  xor: "XOR",
  blobs: "Blobs",
  spiral: "Spiral",
  moons: "Moons",
  surface: "Surface",
};

const SURFACE_FORMULAS = {
  Plane: "(x + y)/10",
  Bumps: "sin(0.8*x)*sin(0.8*y)",
  Ripple: "cos(sqrt(x^2 + y^2))",
};

interface DataPanelProps {
  classes: string[];
  userData: UserDataSummary | null;
  hasOwnData: boolean;
}

/** Selects the training data. */
export function DataPanel(
  { classes, userData, hasOwnData }: DataPanelProps,
) {
  const lab = useLab();
  const source = useSetting("source")!;
  const { kind } = source;
  const hasStoredData = userData !== null && userData.stored_labels.length > 0;
  const reseedButton = kind !== "own" && (
    <button
      type="button"
      class="text-button"
      onClick={() => lab.set("source.seed", source.seed + 1)}
    >
      New points
    </button>
  );
  return (
    <Panel name="data" title="Data" aside={reseedButton}>
      <div class="presets">
        {Object.entries(DATASET_LABELS).map(([key, name]) => (
          <Chip
            key={key}
            pressed={key === kind}
            onClick={() => lab.set("source.kind", key)}
          >
            {name}
          </Chip>
        ))}
        {hasOwnData && !hasStoredData && (
          <Chip
            pressed={kind === "own"}
            onClick={() => lab.set("source.kind", "own")}
          >
            Your own
          </Chip>
        )}
      </div>
      {hasStoredData && <OwnDataChips userData={userData} isInUse={kind === "own"} />}
      {kind === "surface" && (
        <>
          <div class="row text-row">
            <TextField
              label="Target function of x and y"
              field="source.formula"
              value={source.formula}
            />
          </div>
          <div class="row">
            {Object.entries(SURFACE_FORMULAS).map(([name, formula]) => (
              <button
                key={name}
                type="button"
                class="text-button"
                onClick={() => lab.set("source.formula", formula)}
              >
                {name}
              </button>
            ))}
          </div>
        </>
      )}
      {userData && userData.notes.length > 0 && (
        <div class="stack file-options">
          {userData.notes.map((note) => <p key={note} class="hint" role="note">{note}</p>)}
        </div>
      )}
      {userData?.file && <FileOptions file={userData.file} />}
      <Group name="sampling">
        <SamplingControls />
      </Group>
      <Group name="painting">
        <PaintingControls classes={classes} />
      </Group>
    </Panel>
  );
}

/** One chip for each of the user's data sets, sorted so that choosing one does not move it. */
function OwnDataChips({ userData, isInUse }: { userData: UserDataSummary; isInUse: boolean }) {
  const lab = useLab();
  const chips = [
    { label: userData.label, pressed: isInUse, select: () => lab.set("source.kind", "own") },
    ...userData.stored_labels.map((label, index) => ({
      label,
      pressed: false,
      select: () => lab.dispatch({ type: "UseStoredData", index }),
    })),
  ].filter(({ label }) => label).toSorted((a, b) => a.label.localeCompare(b.label));
  return (
    <div class="row wrap" role="group" aria-label="Your own data">
      {chips.map(({ label, pressed, select }, index) => (
        <Chip key={index} pressed={pressed} onClick={select}>{label}</Chip>
      ))}
      {isInUse && (
        <button
          type="button"
          class="text-button"
          onClick={() => lab.dispatch({ type: "RemoveOwnData" })}
        >
          Remove this data set
        </button>
      )}
    </div>
  );
}

/** The brushes, and the buttons for a blank canvas and a data file. */
function PaintingControls({ classes }: { classes: string[] }) {
  const lab = useLab();
  const { brush } = useSetting("training");
  const fileInput = useRef<HTMLInputElement>(null);
  const setBrush = (value: number | null) => lab.set("training.brush", value);
  const isPainting = brush !== null && classes.length > 0;
  return (
    <>
      <div class="row wrap">
        {classes.length > 0 && (
          <Chip
            pressed={isPainting}
            onClick={() => setBrush(isPainting ? null : 0)}
          >
            Paint
          </Chip>
        )}
        <Chip onClick={() => lab.dispatch({ type: "CreateBlankCanvas" })}>Blank canvas</Chip>
        <Chip onClick={() => fileInput.current!.click()}>Open a file…</Chip>
        <input
          ref={fileInput}
          type="file"
          accept=".csv,.tsv,.txt,.tab,.dat,.data,.xlsx"
          hidden
          onChange={async ({ currentTarget: input }) => {
            await openFile(lab, input.files?.[0]);
            input.value = "";
          }}
        />
      </div>
      {isPainting && (
        <div class="row wrap" role="group" aria-label="Brush">
          {classes.map((name, index) => (
            <Chip
              key={index}
              pressed={brush === index}
              onClick={() => setBrush(index)}
            >
              <ClassMarker index={index} classCount={classes.length} />{" "}
              <span class="class-name">{name}</span>
            </Chip>
          ))}
          {classes.length < MAX_SHAPED_CLASSES && (
            <Chip onClick={() => lab.dispatch({ type: "AddClass" })}>New class</Chip>
          )}
          <Chip pressed={brush === ERASER} onClick={() => setBrush(ERASER)}>Eraser</Chip>
        </div>
      )}
    </>
  );
}

/** The noise, the test split, and the size of a built-in data set. */
function SamplingControls() {
  const source = useSetting("source")!;
  const { kind } = source;
  return (
    <>
      {kind !== "own" && (
        <SliderField
          label="Noise"
          field="source.noise"
          value={source.noise}
          min={0}
          max={1.5}
          step={0.05}
        />
      )}
      <SliderField
        label="Test share"
        field="source.test_share"
        value={source.test_share}
        min={0}
        max={0.9}
        step={0.05}
      />
      {kind !== "own" && (
        <div class="row space-between">
          <div class="labeled" data-control-group>
            <span>Points</span>
            <NumberField label="Points" field="source.count" value={source.count} step={50} />
          </div>
          {(kind === "blobs" || kind === "spiral") && (
            <div class="labeled" data-control-group>
              <span>Classes</span>
              <NumberField
                label="Classes"
                field="source.classes"
                value={source.classes}
                step={1}
              />
            </div>
          )}
        </div>
      )}
    </>
  );
}
