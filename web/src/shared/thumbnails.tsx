import { useMemo, useRef } from "preact/hooks";
import { useAnimationFrame } from "../canvas/drawing.tsx";
import { createColorTable } from "../canvas/colors.ts";
import type { Thumbnails } from "../generated/wire.ts";

/** The packed ABGR colors of levels 0 and 1, which are reserved. */
const BLACK = 0xff000000;
const GRAY = 0xff948c8a;

/** A layer's thumbnails in a row on one canvas. A unit is black where it is inactive. */
export function ThumbnailRow(
  { thumbnails: { count, resolution, levels } }: { thumbnails: Thumbnails },
) {
  const canvasRef = useRef<HTMLCanvasElement>(null);
  const colors = useMemo(
    () => createColorTable("value").fill(BLACK, 0, 1).fill(GRAY, 1, 2),
    [],
  );
  useAnimationFrame(() => {
    const image = new ImageData(count * resolution, resolution);
    const pixels = new Uint32Array(image.data.buffer);
    let levelIndex = 0;
    for (let unit = 0; unit < count; unit++) {
      for (let y = 0; y < resolution; y++) {
        for (let x = 0; x < resolution; x++) {
          pixels[(y * count + unit) * resolution + x] = colors[levels[levelIndex++]];
        }
      }
    }
    const canvas = canvasRef.current!;
    canvas.width = image.width;
    canvas.height = image.height;
    canvas.getContext("2d")!.putImageData(image, 0, 0);
  }, [levels]);
  return <canvas ref={canvasRef} aria-hidden="true" />;
}
