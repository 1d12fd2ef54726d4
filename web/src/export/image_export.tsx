/** PNG export: the view is rendered again off screen at high resolution, and then rasterized. */

import { useEffect, useRef } from "preact/hooks";
import { PixelRatioContext } from "../canvas/viewport.ts";
import { IconButton } from "../controls/icon.tsx";
import type { Frames } from "../generated/wire.ts";
import { downloadFile } from "../session/download.ts";
import { type Lab, useLab } from "../session/lab.ts";
import { VIEWS } from "../views/index.ts";
import { rasterizeElement } from "./rasterize.ts";

/** Image pixels per CSS pixel. */
const PIXEL_RATIO = 3;
/** Layers paint one animation frame after their data arrives, and some need a layout first. */
const IDLE_FRAME_COUNT = 4;

async function waitUntilPainted(lab: Lab, signal: AbortSignal): Promise<void> {
  let idleFrames = 0;
  while (idleFrames < IDLE_FRAME_COUNT && !signal.aborted) {
    await new Promise(requestAnimationFrame);
    idleFrames = lab.isBusy.peek() || lab.offlineReason.peek() ? 0 : idleFrames + 1;
  }
}

/** Exports the current view. While it is mounted, Python renders for its panes' size. */
export function ImageExport() {
  const lab = useLab();
  const imageRef = useRef<HTMLDivElement>(null);
  const frame = lab.frame.value!;
  const { title } = lab.settings.value;
  const view = VIEWS.find(({ name }) => name === frame.view)!;
  const Main = view.ExportMain ?? view.Main;

  async function saveImage(signal: AbortSignal) {
    try {
      view.pause?.(lab);
      await waitUntilPainted(lab, signal);
      if (signal.aborted) return;
      const png = await rasterizeElement(imageRef.current!, PIXEL_RATIO);
      if (!signal.aborted) downloadFile(`bendlab-${view.name}.png`, png);
    } catch (error) {
      lab.error.value = `The picture could not be saved. ${(error as Error).message}`;
    }
    if (!signal.aborted) lab.isExporting.value = false;
  }

  useEffect(() => {
    const controller = new AbortController();
    saveImage(controller.signal);
    return () => controller.abort();
  }, [view]);

  return (
    <>
      <div class="export-clip" inert>
        <div class="export-container">
          <div class="export-image" ref={imageRef}>
            {title && <h1>{title}</h1>}
            <div class={`view-main ${view.name}`} key={view.name}>
              <PixelRatioContext.Provider value={PIXEL_RATIO}>
                <Main frame={frame.parts as Frames[keyof Frames]} />
              </PixelRatioContext.Provider>
            </div>
          </div>
        </div>
      </div>
      <div class="notices">
        <div class="notice" role="status">
          <p>Drawing the picture at high resolution…</p>
          <IconButton icon="close" label="Cancel" onClick={() => lab.isExporting.value = false} />
        </div>
      </div>
    </>
  );
}
