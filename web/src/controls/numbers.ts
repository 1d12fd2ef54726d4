/**
 * Number formats. Values are rounded to nearest, with ties away from zero.
 *
 * `lab/formatting/numbers.py` has the same formats for Python, and a test compares the two.
 */

import { EXACT_TOLERANCE, MAX_FIXED_EXPONENT, MIN_FIXED_EXPONENT } from "../python_constants.ts";

const SUPERSCRIPT_DIGITS = "⁰¹²³⁴⁵⁶⁷⁸⁹";
const MIN_FIXED_MAGNITUDE = Number(`1e${MIN_FIXED_EXPONENT}`);
const FIXED_MAGNITUDE_LIMIT = Number(`1e${MAX_FIXED_EXPONENT + 1}`);

/** Constructing a formatter takes far longer than using one. */
const formatters = new Map<string, Intl.NumberFormat>();

function getFormatter(options: Intl.NumberFormatOptions): Intl.NumberFormat {
  const key = JSON.stringify(options);
  if (!formatters.has(key)) formatters.set(key, new Intl.NumberFormat("en-US", options));
  return formatters.get(key)!;
}

/** Formats `value` to `digits` significant digits. An integer in fixed notation is not rounded. */
function formatSignificant(
  value: number,
  digits: number,
  { padIfInexact = false, useGrouping = false } = {},
): string {
  if (Number.isNaN(value)) return "undefined";
  if (value === 0) return "0";
  const isSmallInteger = Number.isInteger(value) && Math.abs(value) < FIXED_MAGNITUDE_LIMIT;
  // Intl would round the shortest decimal form of `value`, whereas Python rounds its exact value.
  const roundedText = isSmallInteger ? String(value) : value.toPrecision(digits);
  const rounded = Number(roundedText);
  const isExact = Math.abs(rounded - value) <= EXACT_TOLERANCE * Math.abs(value);
  const magnitude = Math.abs(rounded);
  const isFixed = magnitude >= MIN_FIXED_MAGNITUDE && magnitude < FIXED_MAGNITUDE_LIMIT;
  const formatter = getFormatter({
    notation: isFixed ? "standard" : "scientific",
    minimumSignificantDigits: padIfInexact && !isExact ? digits : 1,
    useGrouping: useGrouping ? "min2" : false,
  });
  return formatter.format(roundedText as Intl.StringNumericLiteral).replace("E", "e");
}

/** Formats a number for an input field, as text that Python parses. */
export function formatInput(value: number, digits = 4): string {
  return formatSignificant(value, digits);
}

/** Formats a number for a readout. Trailing zeros are dropped only if the text is exact. */
export function formatReadout(value: number, digits = 4): string {
  return formatSignificant(value, digits, { padIfInexact: true });
}

/** Formats coordinates for a readout, such as (1.5, -2). */
export function formatPoint(values: number[], digits = 4): string {
  return `(${values.map((value) => formatReadout(value, digits)).join(", ")})`;
}

/** Formats a number for a label in a plot, such as −2×10⁻⁶. */
export function formatLabel(value: number, digits = 4): string {
  if (Number.isNaN(value)) return formatReadout(value);
  const text = formatSignificant(value, digits, { useGrouping: true });
  const [mantissa, exponent] = text.replace(/^-/, "−").split("e");
  if (!exponent) return mantissa;
  const power = `10${formatSuperscript(Number(exponent))}`;
  return mantissa === "1" ? power : `${mantissa}×${power}`;
}

/** Formats an integer with thousands separators. */
export function formatCount(count: number): string {
  return getFormatter({}).format(count);
}

/** Formats an integer in superscript characters. */
export function formatSuperscript(exponent: number): string {
  return String(exponent)
    .replace("-", "⁻")
    .replace(/\d/g, (digit) => SUPERSCRIPT_DIGITS[Number(digit)]);
}

/** Formats a fraction. Only 0 and 1 give 0% and 100%; a value close to one gives <0.1% or >99.9%. */
export function formatPercent(fraction: number, decimals = 1): string {
  if (!Number.isFinite(fraction)) return "undefined";
  const stepCount = 100 * 10 ** decimals;
  const formatter = getFormatter({
    style: "percent",
    minimumFractionDigits: decimals,
    useGrouping: false,
  });
  const formatSteps = (steps: number) => formatter.format(steps / stepCount);
  const isPartial = fraction > 0 && fraction < 1 - EXACT_TOLERANCE;
  if (isPartial && fraction < 1 / stepCount) return `<${formatSteps(1)}`;
  if (isPartial && fraction > (stepCount - 1) / stepCount) return `>${formatSteps(stepCount - 1)}`;
  const steps = Math.sign(fraction) * Math.floor(stepCount * Math.abs(fraction) + 0.5);
  if (steps === 0) return "0%";
  return steps === stepCount ? "100%" : formatSteps(steps);
}
