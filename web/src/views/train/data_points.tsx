/** Data points. Each class has a color, and a shape or a letter; test points are hollow. */

import type { DataPoints } from "../../generated/wire.ts";
import type { Point } from "../../session/lab.ts";
import { type DrawContext, strokePath } from "../../canvas/drawing.tsx";
import palettes from "../../canvas/palettes.json" with { type: "json" };

const { classes: COLORS, classMap: { shapes: SHAPES, letters: LETTERS } } = palettes;

/** The font size of a class's letters, on a disc of radius 1. */
const getFontSize = (index: number) => LETTERS[index].length > 1 ? 1.15 : 1.5;

/** A class's marker. With more classes than shapes, it is a lettered disc. */
export function ClassMarker({ index, classCount = 0 }: { index: number; classCount?: number }) {
  const fill = COLORS[index];
  if (classCount > SHAPES.length) {
    return (
      <svg class="class-marker lettered" viewBox="-10 -10 20 20" aria-hidden="true">
        <circle r="10" fill={fill} />
        <text font-size={10 * getFontSize(index)}>{LETTERS[index]}</text>
      </svg>
    );
  }
  const points = SHAPES[index].map(([x, y]) => [x, -y]).join(" ");
  return (
    <svg class="class-marker" viewBox="-1.6 -1.6 3.2 3.2" aria-hidden="true">
      {points ? <polygon points={points} fill={fill} /> : <circle r="1.1" fill={fill} />}
    </svg>
  );
}

/** Below this radius in pixels, points have no class outline and none is hollow. */
const MIN_OUTLINED_RADIUS = 2;
const MAX_LETTERED_RADIUS = 7;
/** Points this many pixels outside the canvas are skipped. */
const CLIP_MARGIN_PX = 9;
/** Added to a test point's level, which is one byte, to form the key of its group. */
const TEST_KEY_OFFSET = 256;

/** Returns the indices of the points for each style, with the test points first. */
function groupByStyle({ levels, is_test: isTest }: DataPoints, showTest: boolean) {
  const indices = levels.keys().filter((index) => showTest || !isTest[index]);
  const groups = Map.groupBy(indices, (index) => levels[index] + TEST_KEY_OFFSET * isTest[index]);
  return [...groups].sort(([keyA], [keyB]) => keyB - keyA);
}

function getPointColors(level: number, hasClasses: boolean, isHollow: boolean) {
  if (hasClasses) {
    const color = COLORS[level];
    return isHollow ? { fill: "#fff", outline: color } : { fill: color, outline: "#fff" };
  }
  // The palette is one string, with six hexadecimal digits for each level.
  const fill = `#${palettes.colors.value.slice(6 * level, 6 * level + 6)}`;
  return { fill, outline: isHollow ? "#fff" : "#1b1d26" };
}

/**
 * Draws data points on a canvas.
 *
 * @param drawing The canvas.
 * @param data The points' classes or levels, and their test split.
 * @param getPixel Returns the position of the point with this index, in CSS pixels.
 * @param baseRadius The radius in CSS pixels. Lettered markers are larger.
 * @param showTest Whether to draw the test points.
 */
export function drawDataPoints(
  drawing: DrawContext,
  data: DataPoints,
  getPixel: (index: number) => Point,
  baseRadius: number,
  showTest: boolean,
) {
  const { context, width, height } = drawing;
  const hasClasses = data.classes.length > 0;
  const isLettered = data.classes.length > SHAPES.length;
  const radius = isLettered ? Math.min(MAX_LETTERED_RADIUS, 2.8 * baseRadius) : baseRadius;
  const isTiny = radius < MIN_OUTLINED_RADIUS;
  const solidOutlineWidth = isTiny ? 0.3 : 0.9;
  context.save();
  context.textAlign = "center";
  context.textBaseline = "middle";
  for (const [key, indices] of groupByStyle(data, showTest)) {
    const level = key % TEST_KEY_OFFSET;
    const isHollow = key >= TEST_KEY_OFFSET && !isTiny;
    const size = isHollow && !isLettered ? 0.8 * radius : radius;
    const vertices = SHAPES[hasClasses && !isLettered ? level : 0];
    const { fill, outline } = getPointColors(level, hasClasses, isHollow);
    if (isLettered) context.font = `700 ${size * getFontSize(level)}px ${drawing.theme.font}`;
    // One path for each point, because rasterizing a path of thousands of subpaths is slow.
    for (const index of indices) {
      const [x, y] = getPixel(index);
      const isVisible = x > -CLIP_MARGIN_PX && x < width + CLIP_MARGIN_PX &&
        y > -CLIP_MARGIN_PX && y < height + CLIP_MARGIN_PX;
      if (!isVisible) continue;
      context.beginPath();
      if (!vertices.length) context.arc(x, y, size, 0, 2 * Math.PI);
      for (const [dx, dy] of vertices) context.lineTo(x + size * dx, y - size * dy);
      context.closePath();
      context.fillStyle = fill;
      context.fill();
      if (isTiny && hasClasses) continue;
      strokePath(drawing, { color: outline, width: isHollow ? 1.3 : solidOutlineWidth });
      if (!isLettered) continue;
      context.fillStyle = outline;
      context.fillText(LETTERS[level], x, y + 0.5);
    }
  }
  context.restore();
}
