/** The columns and options that a data file is read with. */

import { Select } from "../../controls/choices.tsx";
import type { FileChoices, ReadOptions } from "../../generated/wire.ts";
import { useLab } from "../../session/lab.ts";

/** Each option's label, and its values by caption. imported_table.py quotes these. */
const OPTIONS = {
  task: ["Targets", { Automatic: "auto", Classes: "classes", Numbers: "numbers" }],
  decimal: ["Decimal mark", { Automatic: null, Point: ".", Comma: "," }],
  header: ["First row", { Automatic: null, Header: true, Data: false }],
  summary_rows: ["Totals", { Ask: null, Skip: "skip", Keep: "keep" }],
} as const;

/** The index of the target in `ReadOptions.columns`. */
const TARGET_SLOT = 2;

/** Selects for the worksheet, columns and options. A change reads the file again. */
export function FileOptions({ file }: { file: FileChoices }) {
  const lab = useLab();
  const { options } = file;
  const columns = options.columns!;
  const setOptions = (changes: Partial<ReadOptions>) =>
    lab.dispatch({ type: "SetReadOptions", options: { ...options, ...changes } });
  const renderOption = (option: keyof typeof OPTIONS) => {
    const [label, values] = OPTIONS[option];
    const entries = Object.entries(values);
    return (
      <Select<string>
        label={label}
        options={Object.fromEntries(entries.map(([caption]) => [caption, caption]))}
        value={entries.find(([, value]) => value === options[option])![0]}
        onChange={(caption) => setOptions({ [option]: Object.fromEntries(entries)[caption] })}
      />
    );
  };
  const hasLayoutOption = (options.decimal ?? options.header ?? options.summary_rows) !== null;
  return (
    <div class="stack file-options">
      <p class="hint">
        {file.is_open ? file.name : `${file.name} could not be read with these options:`}
      </p>
      {file.worksheets.length > 1 && (
        <Select<string>
          label="Worksheet"
          options={Object.fromEntries(file.worksheets.entries())}
          value={String(file.worksheets.indexOf(options.worksheet!))}
          onChange={(index) =>
            lab.dispatch({
              type: "SetReadOptions",
              options: {
                columns: null,
                task: "auto",
                decimal: null,
                header: null,
                summary_rows: null,
                worksheet: file.worksheets[Number(index)],
              },
            })}
        />
      )}
      {["Column for x", "Column for y", "Target column"].map((label, slot) => (
        <Select<string>
          key={label}
          label={label}
          options={Object.fromEntries(file.columns)}
          value={String(columns[slot])}
          onChange={(number) =>
            setOptions({
              columns: columns.with(slot, Number(number)) as typeof columns,
              task: slot === TARGET_SLOT ? "auto" : options.task,
            })}
        />
      ))}
      {renderOption("task")}
      <details open={file.is_ambiguous || hasLayoutOption}>
        <summary class="hint">More options</summary>
        <div class="stack">
          {renderOption("decimal")}
          {renderOption("header")}
          {renderOption("summary_rows")}
        </div>
      </details>
    </div>
  );
}
