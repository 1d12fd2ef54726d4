import { useLayoutEffect, useRef } from "preact/hooks";
import temml from "temml";

/** Lessons are untrusted, so the only command enabled is `\class`, for the two term colors. */
function isTrusted(use: { command: string; class?: string }): boolean {
  return use.command === "\\class" && (use.class === "content" || use.class === "gate");
}

/** Renders TeX as MathML, or as plain text if it is invalid. With `wrap`, lines break at `=`. */
export function Tex({ tex, wrap = "none" }: { tex: string; wrap?: "none" | "=" }) {
  const containerRef = useRef<HTMLSpanElement>(null);
  useLayoutEffect(() => {
    const container = containerRef.current!;
    try {
      temml.render(tex, container, {
        throwOnError: true,
        wrap,
        maxSize: [4, 48],
        trust: isTrusted,
      });
    } catch {
      container.textContent = tex;
    }
  }, [tex, wrap]);
  return <span class={wrap === "none" ? "tex" : "tex wrapping"} ref={containerRef} />;
}
