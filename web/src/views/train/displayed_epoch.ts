import type { TrainFrame } from "../../generated/wire.ts";

/** The epoch of the pictures. At a marker's step, `frame.epoch` is the last completed one. */
export function getDisplayedEpoch({ cause, epoch }: TrainFrame): number {
  return cause?.step_number ? cause.marker.epoch : epoch;
}
