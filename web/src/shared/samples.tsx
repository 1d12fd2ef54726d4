/** The real inputs that a slice passes through, and their images. */

import { useLayoutEffect, useRef } from "preact/hooks";
import type { SampleImage } from "../generated/wire.ts";
import { type Point, useLab } from "../session/lab.ts";
import { Marker } from "../canvas/handle.tsx";
import { isInsideWindow, toFraction, useViewport } from "../canvas/viewport.ts";

/** Right of this fraction of the pane's width, a label is placed to the left of its marker. */
const LABEL_FLIP_FRACTION = 0.7;

/** A narrower pane, in CSS pixels, has no room for thumbnails. */
const MIN_THUMBNAIL_PANE_WIDTH = 260;

function Thumbnail({ image }: { image: SampleImage }) {
  const canvasRef = useRef<HTMLCanvasElement>(null);
  const { width, height, pixels } = image;
  useLayoutEffect(() => {
    const rgba = Uint8ClampedArray.from(
      { length: 4 * width * height },
      (_, index) => index % 4 === 3 ? 255 : pixels[index - (index >> 2)],
    );
    canvasRef.current!.getContext("2d")!.putImageData(new ImageData(rgba, width, height), 0, 0);
  }, [image]);
  const scale = Math.max(width, height);
  const getLength = (size: number) => `calc(var(--thumbnail-size) * ${size / scale})`;
  const style = { width: getLength(width), height: getLength(height) };
  return <canvas ref={canvasRef} width={width} height={height} style={style} />;
}

/** A button at each sample in the input plane, which moves v to it. */
export function SampleButtons() {
  const lab = useLab();
  const { window, width, height } = useViewport();
  return (
    <>
      {lab.settings.value.samples.map(({ label, at, image }, index) => {
        const [x, y] = toFraction(window, at);
        // A thumbnail stands on the side that faces away from the other samples.
        const cardSide = y < 0.5 ? "above" : "below";
        return isInsideWindow([x, y]) && (
          <button
            key={index}
            type="button"
            class={x > LABEL_FLIP_FRACTION ? "marker sample flipped" : "marker sample"}
            style={{ translate: `${x * width}px ${y * height}px`, "--pane-width": `${width}px` }}
            aria-label={`Move v to ${label}`}
            onClick={() => lab.set("v", at)}
          >
            {image && width >= MIN_THUMBNAIL_PANE_WIDTH
              ? (
                <div class={`sample-card ${cardSide}`}>
                  <Thumbnail image={image} />
                  <span>{label}</span>
                </div>
              )
              : <span>{label}</span>}
          </button>
        );
      })}
    </>
  );
}

/** The labeled images of the samples, in the output plane. */
export function SampleImages({ at }: { at: Point[] }) {
  const { samples } = useLab().settings.value;
  return (
    <>
      {at.map((point, index) => (
        <Marker key={index} at={point} class="sample">{samples[index]?.label}</Marker>
      ))}
    </>
  );
}
