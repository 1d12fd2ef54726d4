import assert from "node:assert/strict";
import { formatCount, formatInput, formatLabel, formatPercent, formatReadout } from "./numbers.ts";

Deno.test("significant-digit formats", () => {
  const cases: [value: number, input: string, readout: string, label: string][] = [
    [-0, "0", "0", "0"],
    [0.1 + 0.2, "0.3", "0.3", "0.3"],
    [-1.0625, "-1.063", "-1.063", "−1.063"],
    [1.0005, "1", "1.000", "1"], // The nearest float is below the tie.
    [1234, "1234", "1234", "1234"],
    [1234567, "1234567", "1234567", "1,234,567"],
    [1e7, "1e7", "1e7", "10⁷"],
    [1e-4, "0.0001", "0.0001", "0.0001"],
    [-2.00001e-6, "-2e-6", "-2.000e-6", "−2×10⁻⁶"],
    [-Infinity, "-∞", "-∞", "−∞"],
    [NaN, "undefined", "undefined", "undefined"],
  ];
  for (const [value, ...expected] of cases) {
    assert.deepEqual([formatInput(value), formatReadout(value), formatLabel(value)], expected);
  }
});

Deno.test("a partial fraction is never formatted as 0% or 100%", () => {
  const actual = [0, 1e-9, 13 / 16, 0.9996, 1].map((fraction) => formatPercent(fraction));
  assert.deepEqual(actual, ["0%", "<0.1%", "81.3%", ">99.9%", "100%"]);
});

Deno.test("counts have thousands separators", () => {
  assert.equal(formatCount(5199), "5,199");
});
