/** The Share dialog: the link to the scene, and the controls that the link shows. */

import { useEffect, useRef, useState } from "preact/hooks";
import { Dialog } from "../controls/overlays.tsx";
import { Checkbox } from "../controls/choices.tsx";
import { useLab } from "../session/lab.ts";
import { VIEWS } from "../views/index.ts";

const SHELL_GROUPS = { views: "Other views", lessons: "Lessons", history: "Undo and redo" };

interface ShareProps {
  canLink: boolean;
  canEmbed: boolean;
}

/** The dialog with the link, the embed code and the choice of visible controls. */
export function ShareDialog(props: ShareProps) {
  return (
    <Dialog buttonLabel="Share" title="Share this scene">
      <ShareLinks {...props} />
      <ControlVisibility />
    </Dialog>
  );
}

/** The address of this page, without its query and its scene. */
const getPageUrl = () => location.origin + location.pathname;

/** Opens an embedded lab in a tab. The link has the whole scene, as it is for the same user. */
export function OpenInTab() {
  const { link, file } = useLab().snapshot.value ?? {};
  // An iframe has no storage in common with a tab, so the tab would open without the user's work.
  if (file) return <SaveButton />;
  return (
    <a
      class="open-in-tab"
      href={getPageUrl() + (link ? `#${link}` : location.hash)}
      target="_blank"
    >
      Open in a tab
    </a>
  );
}

function SaveButton() {
  const lab = useLab();
  return (
    <button type="button" onClick={() => lab.dispatch({ type: "Save" })}>Save as a file</button>
  );
}

function EmbedCode({ link }: { link: string }) {
  const lab = useLab();
  const iframe = Object.assign(document.createElement("iframe"), {
    src: `${getPageUrl()}?embed#${link}`,
    title: lab.settings.value.title || "Bendlab",
    width: "100%",
    height: "700",
  });
  iframe.setAttribute("loading", "lazy");
  iframe.setAttribute("style", "border: 0");
  return (
    <>
      <div class="row">
        <CopyField label="Embed code" text={iframe.outerHTML} buttonLabel="Copy embed code" />
      </div>
      <p class="hint">Paste it into a course page or a slide, as HTML.</p>
    </>
  );
}

function CopyField(props: { label: string; text: string; buttonLabel: string; class?: string }) {
  const { label, text, buttonLabel } = props;
  const [copiedText, setCopiedText] = useState("");
  const inputRef = useRef<HTMLInputElement>(null);
  // A site without HTTPS has no clipboard interface, but may still copy a selection.
  const copyText = () => {
    inputRef.current!.select();
    if (document.execCommand("copy")) setCopiedText(text);
  };
  return (
    <>
      <input
        ref={inputRef}
        class="grow"
        aria-label={label}
        readOnly
        value={text}
        onFocus={(event) => event.currentTarget.select()}
      />
      <button type="button" class={props.class} onClick={copyText}>
        {copiedText === text ? "Copied" : buttonLabel}
      </button>
    </>
  );
}

const joinPhrases = (phrases: string[]) => new Intl.ListFormat("en-GB").format(phrases);

function ShareLinks({ canLink, canEmbed }: ShareProps) {
  const lab = useLab();
  useEffect(() => {
    lab.setSharing(true);
    return () => lab.setSharing(false);
  }, [lab]);
  const sharedLink = lab.sharedLink.value;
  if (!sharedLink) return <p>The link will be here once the lab has answered.</p>;
  const { link, link_data: linkData, file_data: fileData } = sharedLink;
  const fileText = fileData.length
    ? `A file holds every view, with your data: ${joinPhrases(fileData)}.`
    : "A file holds every view.";
  if (!link || !canLink) {
    return (
      <>
        <p>{canLink && "This scene is too large for a link. "}{fileText}</p>
        <div class="row">
          <SaveButton />
        </div>
      </>
    );
  }
  return (
    <>
      <div class="row">
        <CopyField
          label="Link"
          text={`${getPageUrl()}#${link}`}
          buttonLabel="Copy link"
          class="primary"
        />
        <SaveButton />
      </div>
      {linkData.length > 0 && (
        <p class="data-warning" role="note">
          <strong>
            {canEmbed ? "The link and the embed code include" : "The link includes"} your data:
          </strong>{" "}
          {joinPhrases(linkData)}.
        </p>
      )}
      <p class="hint">
        The link holds only what this view needs.
        {!canEmbed &&
          ` It opens on any computer that is running Bendlab on port ${location.port}.`}
        {` ${fileText}`}
      </p>
      {canEmbed && <EmbedCode link={link} />}
    </>
  );
}

function ControlVisibility() {
  const lab = useLab();
  const { hidden, view } = lab.settings.value;
  const groups = { ...VIEWS.find(({ name }) => name === view)?.groups, ...SHELL_GROUPS };
  const setGroupVisibility = (name: string, isVisible: boolean) => {
    const otherHidden = hidden.filter((other) => other !== name);
    lab.set("hidden", isVisible ? otherHidden : [...otherHidden, name]);
  };
  return (
    <fieldset class="columns">
      <legend>Controls to show</legend>
      {Object.entries(groups).map(([name, title]) => (
        <Checkbox
          key={name}
          label={title}
          checked={!hidden.includes(name)}
          onChange={(isVisible) => setGroupVisibility(name, isVisible)}
        />
      ))}
    </fieldset>
  );
}
