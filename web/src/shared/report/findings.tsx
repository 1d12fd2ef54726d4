/** The verdict, and the other findings beside it. */

import { useRef, useState } from "preact/hooks";
import type { ReportFinding, ReportOverview } from "../../generated/wire.ts";

const LEVEL_LABELS = { fault: "Fault", warning: "Warning", note: "Note", fine: "Fine" };

/** Allows a line break after each dot of a module path in `text`. */
export const addBreakPoints = (text: string) =>
  text.split(/(?<=\.)(?=[a-z])/i).flatMap((part, index) => [part, <wbr key={index} />]);

interface Selection {
  selectedIndex?: number;
  onSelect(index: number): void;
}

/** Shows the verdict, and the finding that supports it. Each other one opens from its title. */
export function Findings({ overview, ...selection }: { overview: ReportOverview } & Selection) {
  const [verdict, ...others] = overview.findings;
  const isTitleInVerdict = overview.verdict.toLowerCase().includes(verdict.title.toLowerCase());
  return (
    <div class="findings">
      <section class={`finding verdict ${verdict.level}`}>
        <div class="finding-title">
          {!overview.verdict.startsWith(LEVEL_LABELS[verdict.level]) && (
            <span class="overline">{LEVEL_LABELS[verdict.level]}</span>
          )}
          <h3>{addBreakPoints(overview.verdict)}</h3>
        </div>
        {!isTitleInVerdict && <strong>{verdict.title}</strong>}
        <FindingBody finding={verdict} {...selection} />
      </section>
      {others.length > 0 && (
        <div class="other-findings">
          {others.map((finding) => (
            <details class={`finding ${finding.level}`} key={finding.title}>
              <summary>
                <span class="overline">{LEVEL_LABELS[finding.level]}</span>{" "}
                <strong>{finding.title}</strong>
              </summary>
              <FindingBody finding={finding} {...selection} />
            </details>
          ))}
        </div>
      )}
    </div>
  );
}

function FindingBody({ finding, selectedIndex, onSelect }: { finding: ReportFinding } & Selection) {
  const { text, advice, code, site_index: siteIndex } = finding;
  const canShowSite = siteIndex !== null && siteIndex !== selectedIndex;
  return (
    <div class="finding-body">
      <p class="hint">
        {addBreakPoints(text)} {canShowSite && (
          <button
            type="button"
            class="inline-button control"
            onClick={() => onSelect(siteIndex)}
          >
            Show that site
          </button>
        )}
      </p>
      {advice && (
        <p>
          <strong>Try:</strong> {addBreakPoints(advice)}
        </p>
      )}
      {code && <CopyableCode code={code} />}
    </div>
  );
}

function CopyableCode({ code }: { code: string }) {
  const [copiedCode, setCopiedCode] = useState("");
  const fieldRef = useRef<HTMLTextAreaElement>(null);
  // A site without HTTPS has no clipboard interface, but may still copy a field's selection.
  const copyCode = (event: MouseEvent) => {
    const field = fieldRef.current!;
    field.hidden = false;
    field.select();
    if (document.execCommand("copy")) setCopiedCode(code);
    field.hidden = true;
    (event.currentTarget as HTMLElement).focus();
  };
  return (
    <div class="finding-code">
      <code>{code}</code>
      <textarea ref={fieldRef} class="visually-hidden" hidden readOnly value={code} />
      <button type="button" class="chip" onClick={copyCode}>
        {copiedCode === code ? "Copied" : "Copy"}
      </button>
    </div>
  );
}
