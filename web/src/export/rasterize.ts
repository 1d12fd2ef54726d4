/** Converts an element of the lab to a PNG, by laying out a clone of it inside an SVG image. */

/** Mobile browsers refuse a larger canvas. */
const MAX_CANVAS_PIXELS = 16_000_000;
const MAX_CANVAS_HEIGHT = 16_000;

/**
 * Renders `element` as a PNG. Throws if the browser cannot encode it.
 *
 * @param maxScale Image pixels per CSS pixel, reduced as needed to fit the canvas limits.
 */
export async function rasterizeElement(element: HTMLElement, maxScale: number): Promise<Blob> {
  const { offsetWidth: width, offsetHeight: height } = element;
  const scale = Math.min(
    maxScale,
    Math.sqrt(MAX_CANVAS_PIXELS / (width * height)),
    MAX_CANVAS_HEIGHT / height,
  );
  const canvas = document.createElement("canvas");
  canvas.width = Math.floor(width * scale);
  canvas.height = Math.floor(height * scale);

  const svg = `<svg xmlns="http://www.w3.org/2000/svg" width="${canvas.width}" ` +
    `height="${canvas.height}" viewBox="0 0 ${width} ${height}">` +
    `<foreignObject width="100%" height="100%">${
      serializeWithStyles(element)
    }</foreignObject></svg>`;
  const image = new Image();
  // An image from a blob URL would taint the canvas.
  image.src = `data:image/svg+xml;charset=utf-8,${encodeURIComponent(svg)}`;
  await image.decode();

  const context = canvas.getContext("2d")!;
  context.fillStyle = getComputedStyle(element).backgroundColor;
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.drawImage(image, 0, 0);
  const png = await new Promise<Blob | null>((resolve) => canvas.toBlob(resolve));
  if (!png) throw new Error("The picture is too large.");
  return png;
}

/** Returns XML for `element`, the lab's style sheet, and the parent that container queries need. */
function serializeWithStyles(element: HTMLElement): string {
  const root = element.getRootNode() as ShadowRoot;
  const style = document.createElement("style");
  style.textContent = root.querySelector("style")!.textContent
    .replace(/:host(?:\((\[[^\]]*\])\))?/g, ".host$1");
  const host = document.createElement("div");
  host.className = "host";
  host.toggleAttribute("data-dark", root.host.hasAttribute("data-dark"));
  host.append(style, cloneWithState(element.parentElement!));
  // A title or a class name may have characters that XML forbids.
  return new XMLSerializer().serializeToString(host).toWellFormed()
    .replace(/[^\t\n\r -\ufffd]/g, " ");
}

/** Clones `element`, and writes canvas contents and form state into the clone's markup. */
function cloneWithState(element: HTMLElement): HTMLElement {
  const clone = element.cloneNode(true) as HTMLElement;
  const clonedCanvases = clone.querySelectorAll("canvas");
  element.querySelectorAll("canvas").forEach((canvas, index) => {
    const { width, height, display } = getComputedStyle(canvas);
    Object.assign(clonedCanvases[index].style, {
      width,
      height,
      display: display === "inline" ? "inline-block" : display,
      backgroundImage: `url("${canvas.toDataURL()}")`,
      backgroundSize: "100% 100%",
    });
  });
  for (const input of clone.querySelectorAll("input")) {
    input.setAttribute("value", input.value);
    input.toggleAttribute("checked", input.checked);
  }
  const clonedOptions = clone.querySelectorAll("option");
  element.querySelectorAll("option").forEach(({ selected }, index) => {
    clonedOptions[index].toggleAttribute("selected", selected);
  });
  return clone;
}
