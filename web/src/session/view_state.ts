/** State that lives in the page only, such as a selection or unsent text. */

import { batch, type Signal, signal } from "@preact/signals";

/** Identifies one piece of view state, by object identity, and gives its type and default. */
export interface ViewStateKey<Value> {
  readonly initialValue: Value;
}

/** One lab's view state. It outlives components, and is reset when a scene or lesson opens. */
export class ViewState {
  #signals = new Map<ViewStateKey<unknown>, Signal<unknown>>();

  /** Returns the signal for `key`, which is the same on every call. */
  get<Value>(key: ViewStateKey<Value>): Signal<Value> {
    if (!this.#signals.has(key)) this.#signals.set(key, signal(key.initialValue));
    return this.#signals.get(key) as Signal<Value>;
  }

  /** Returns every signal to its initial value. */
  reset(): void {
    batch(() => {
      for (const [key, state] of this.#signals) state.value = key.initialValue;
    });
  }
}

/** Returns a function that gives each name, such as a field's path, a key of its own. */
export function createKeyFamily<Value>(initialValue: Value): (name: string) => ViewStateKey<Value> {
  const keys = new Map<string, ViewStateKey<Value>>();
  return (name) => {
    if (!keys.has(name)) keys.set(name, { initialValue });
    return keys.get(name)!;
  };
}
