/** The axes of a report's charts. Positions are fractions of the plot area, from its bottom left. */

import type { ComponentChildren } from "preact";

/** A position on an axis, and its label. */
export type Tick = [position: number, label: string];

/** Converts a fraction to a CSS or SVG length. */
export const toPercent = (fraction: number) => `${(100 * fraction).toFixed(3)}%`;

/** Returns SVG path data through `points`, for a `UnitSquare`. A null interrupts the line. */
export function tracePath(points: ([x: number, y: number] | null)[]): string {
  return points.map((point, index) =>
    point ? `${points[index - 1] ? "L" : "M"}${point[0]} ${1 - point[1]}` : ""
  ).join("");
}

/** Returns SVG path data with a zero-length segment at each point. Round caps draw them as dots. */
export function traceDots(points: ([x: number, y: number] | null)[]): string {
  return points.map((point) => point ? `M${point[0]} ${1 - point[1]}h0` : "").join("");
}

/** An SVG whose coordinates run from 0 to 1 over the plot area. Strokes keep their width. */
export function UnitSquare({ children }: { children: ComponentChildren }) {
  return <svg viewBox="0 0 1 1" preserveAspectRatio="none" aria-hidden="true">{children}</svg>;
}

interface PlotProps {
  /** What a screen reader hears. */
  label: string;
  xTicks: Tick[];
  yTicks: Tick[];
  /** Called with the pointer's horizontal position, or null when it leaves. */
  onHover?(x: number | null): void;
  onPick?(x: number): void;
  children: ComponentChildren;
}

/** Draws the ticks and grid lines, under `children`. */
export function Plot({ label, xTicks, yTicks, onHover, onPick, children }: PlotProps) {
  const getX = (event: MouseEvent) => {
    const area = (event.currentTarget as Element).firstElementChild!.getBoundingClientRect();
    return (event.clientX - area.left) / area.width;
  };
  return (
    <div
      class={`report-plot ${onHover ? "is-interactive" : ""}`}
      role="img"
      aria-label={label}
      onPointerMove={(event) => onHover?.(getX(event))}
      onPointerDown={(event) => onHover?.(getX(event))}
      onPointerLeave={() => onHover?.(null)}
      onClick={(event) => onPick?.(getX(event))}
    >
      <div class="report-plot-area">
        {yTicks.map(([y, text]) => (
          <div class="y-tick" key={y} style={{ bottom: toPercent(y) }}>
            <span>{text}</span>
          </div>
        ))}
        {xTicks.map(([x, text]) => (
          <span class="x-tick" key={x} style={{ left: toPercent(x) }}>{text}</span>
        ))}
        {children}
      </div>
    </div>
  );
}
