/** Opening and saving. */

import { useComputed } from "@preact/signals";
import { useRef } from "preact/hooks";
import { Icon } from "../controls/icon.tsx";
import { Popover } from "../controls/overlays.tsx";
import { MAX_FILE_BYTES } from "../python_constants.ts";
import { type Lab, useLab } from "../session/lab.ts";
import { useTheme } from "../canvas/theme.ts";

const DATA_FILE_PATTERN = /\.(csv|tsv|tab|txt|dat|data|arff|xls[xm]?|ods)$/i;
/** The views that show measurements of a model, and not its weights. */
const MEASUREMENT_VIEWS = ["report", "history"];

/** Sends `file` to Python. One over `MAX_FILE_BYTES` is rejected before it is read. */
export async function openFile(lab: Lab, file: File | undefined) {
  if (!file) return;
  if (file.size > MAX_FILE_BYTES) {
    lab.error.value = `${file.name} is larger than the limit of ${MAX_FILE_BYTES / 1e6} MB.`;
    return;
  }
  const type = DATA_FILE_PATTERN.test(file.name) ? "OpenData" : "OpenFile";
  lab.dispatch({ type, name: file.name, content: new Uint8Array(await file.arrayBuffer()) });
}

/** The menu for opening, saving, exporting and switching the theme. */
export function FileMenu({ host }: { host: HTMLElement }) {
  const lab = useLab();
  const fileInputRef = useRef<HTMLInputElement>(null);
  const hasWeights = useComputed(() => !MEASUREMENT_VIEWS.includes(lab.settings.value.view)).value;
  const otherTheme = useTheme().isDark ? "light" : "dark";
  return (
    <>
      <Popover label="Menu" buttonContent={<Icon icon="menu" />} buttonClass="icon" isMenu>
        <button type="button" onClick={() => fileInputRef.current!.click()}>
          Open a scene, lesson or data file…
        </button>
        <button type="button" onClick={() => lab.dispatch({ type: "Save" })}>Save the scene</button>
        <button type="button" onClick={() => lab.isExporting.value = true}>
          Export a PNG picture
        </button>
        {hasWeights && (
          <button type="button" onClick={() => lab.dispatch({ type: "ExportScript" })}>
            Export a PyTorch script
          </button>
        )}
        <button type="button" onClick={() => host.dataset.theme = otherTheme}>
          Use the {otherTheme} theme
        </button>
      </Popover>
      <input
        ref={fileInputRef}
        type="file"
        accept=".json,.jsonl,.toml,.csv,.tsv,.tab,.txt,.dat,.data,.xlsx"
        hidden
        onChange={async ({ currentTarget: input }) => {
          await openFile(lab, input.files?.[0]);
          input.value = "";
        }}
      />
    </>
  );
}
