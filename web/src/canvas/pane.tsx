/** Containers that display a window of a plane. Their children are layers, handles and tags. */

import type { ComponentChildren } from "preact";
import { useContext, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { IconButton } from "../controls/icon.tsx";
import { SCREEN_LIMITS } from "../python_constants.ts";
import { useLab } from "../session/lab.ts";
import { CENTER, type NavigationProps, useNavigation } from "./navigation.ts";
import {
  fromFraction,
  getPointerFraction,
  PixelRatioContext,
  transformWindow,
  ViewportContext,
  type Window,
} from "./viewport.ts";

/** No event reports a change of CSS scale or of monitor, so the size is also polled. */
const SIZE_POLL_INTERVAL_MS = 500;
const BUTTON_ZOOM_FACTOR = 1.5;

interface SurfaceProps {
  window: Window;
  class?: string;
  /** Python renders for this element's size. One surface in each view sets it. */
  setsScreen?: boolean;
  children: ComponentChildren;
}

function clamp(value: number, { min, max }: { min: number; max: number }): number {
  return Math.min(max, Math.max(min, value));
}

/** A box of any shape that gives its layers a viewport. */
export function Surface({ window, setsScreen, children, class: className = "" }: SurfaceProps) {
  const lab = useLab();
  const elementRef = useRef<HTMLDivElement>(null);
  const exportRatio = useContext(PixelRatioContext);
  // During an export, the exported surface reports its size instead of the visible one.
  const reportsSize = setsScreen && lab.isExporting.value === (exportRatio !== null);
  const [size, setSize] = useState({ width: 0, height: 0, pixelRatio: 1 });

  useLayoutEffect(() => {
    const element = elementRef.current!;
    function measureSize() {
      const { clientWidth: width, clientHeight: height } = element;
      if (!width) return;
      const cssScale = Number((element.getBoundingClientRect().width / width).toFixed(2));
      const pixelRatio = exportRatio ??
        clamp(devicePixelRatio * cssScale, SCREEN_LIMITS.pixel_ratio);
      setSize((old) =>
        old.width === width && old.height === height && old.pixelRatio === pixelRatio
          ? old
          : { width, height, pixelRatio }
      );
      if (reportsSize) {
        lab.setScreen({
          pane_size: clamp(width, SCREEN_LIMITS.pane_size),
          pixel_ratio: pixelRatio,
        });
      }
    }
    const observer = new ResizeObserver(measureSize);
    observer.observe(element);
    const timer = setInterval(measureSize, SIZE_POLL_INTERVAL_MS);
    measureSize();
    return () => {
      observer.disconnect();
      clearInterval(timer);
    };
  }, [reportsSize]);

  const viewport = useMemo(() => ({ window, ...size }), [...window, size]);
  return (
    <div class={`surface ${className}`} ref={elementRef}>
      <ViewportContext.Provider value={viewport}>
        {size.width > 0 && children}
      </ViewportContext.Provider>
    </div>
  );
}

interface PaneProps extends SurfaceProps, NavigationProps {
  title: string;
  note?: ComponentChildren;
  /** Shown under the plot, such as a legend. */
  footer?: ComponentChildren;
}

/** A square, titled surface that can pan and zoom. */
export function Pane(props: PaneProps) {
  const { title, note, footer, window, onWindowChange, onHover, setsScreen, children } = props;
  const plotRef = useRef<HTMLDivElement>(null);
  const hint = useNavigation(plotRef, props);
  function handleHover(event: PointerEvent) {
    if (event.buttons) onHover?.(null);
    else onHover?.(fromFraction(window, getPointerFraction(plotRef.current!, event)));
  }
  return (
    <div class={`pane ${props.class ?? ""}`}>
      <div class="pane-body" data-pane>
        <div class="pane-header">
          <h2>{title}</h2>
          <span class="hint">{note}</span>
          {onWindowChange && <ZoomButtons {...props} />}
        </div>
        <div
          class={props.onPaint ? "plot-area painting" : "plot-area"}
          ref={plotRef}
          role="group"
          tabIndex={onWindowChange ? 0 : undefined}
          aria-label={onWindowChange ? `${title}. Arrow keys pan; plus and minus zoom.` : title}
          onPointerMove={handleHover}
          onPointerLeave={() => onHover?.(null)}
        >
          <Surface window={window} setsScreen={setsScreen}>{children}</Surface>
          {hint && <span class="tag centered" aria-hidden="true">{hint}</span>}
        </div>
      </div>
      {footer}
    </div>
  );
}

function ZoomButtons({ title, window, onWindowChange, onReset }: PaneProps) {
  const zoomBy = (factor: number) =>
    onWindowChange!(transformWindow(window, CENTER, CENTER, factor));
  return (
    <span class="zoom">
      <IconButton
        icon="minus"
        label={`Zoom out: ${title}`}
        onClick={() => zoomBy(1 / BUTTON_ZOOM_FACTOR)}
      />
      <IconButton
        icon="plus"
        label={`Zoom in: ${title}`}
        onClick={() => zoomBy(BUTTON_ZOOM_FACTOR)}
      />
      {onReset && <IconButton icon="fit" label={`Reset view: ${title}`} onClick={onReset} />}
    </span>
  );
}
