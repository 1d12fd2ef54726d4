/** Web Storage that a browser may block, as it often does in a frame. */

type Area = "localStorage" | "sessionStorage";

/** Returns null if the item is absent or storage is blocked. */
export function readItem(area: Area, key: string): string | null {
  try {
    return globalThis[area].getItem(key);
  } catch {
    return null;
  }
}

/** A null `value` removes the item. Returns false if storage is blocked or full. */
export function writeItem(area: Area, key: string, value: string | null): boolean {
  try {
    if (value === null) globalThis[area].removeItem(key);
    else globalThis[area].setItem(key, value);
    return true;
  } catch {
    return false;
  }
}
