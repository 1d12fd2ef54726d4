/** Lookups on the step axis. */

/** Returns the index of the last of `steps` at or before `step`. Null selects the latest. */
export function findObservationIndex(steps: number[], step: number | null): number {
  return step === null ? steps.length - 1 : Math.max(0, steps.findLastIndex((s) => s <= step));
}

/** Returns the index of the column between two of `edges` that contains `x`, or is nearest to it. */
export function findColumnIndex(edges: number[], x: number): number {
  return Math.min(edges.length - 2, findObservationIndex(edges, x));
}
