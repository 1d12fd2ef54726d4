/** How long the browser has to start reading a download. */
const URL_LIFETIME_MS = 60_000;

/** Makes the browser save `content` as a file called `name`. */
export function downloadFile(name: string, content: Blob): void {
  const anchor = document.createElement("a");
  anchor.href = URL.createObjectURL(content);
  anchor.download = name;
  anchor.click();
  setTimeout(() => URL.revokeObjectURL(anchor.href), URL_LIFETIME_MS);
}
