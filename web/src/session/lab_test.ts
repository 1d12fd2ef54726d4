import { decode, encode } from "@msgpack/msgpack";
import assert from "node:assert/strict";
import type { Request } from "../generated/wire.ts";
import { Lab } from "./lab.ts";
import type { TransportEvents } from "./transport.ts";

/** Returns a lab whose initial request is answered, and the other end of its transport. */
async function connectLab() {
  const requests: Request[] = [];
  let events!: TransportEvents;
  const lab = new Lab({
    start: (listeners) => events = listeners,
    send: (message) => requests.push(decode(message) as Request),
    stop() {},
  });
  const reply = (fields = {}, isForeign = false) =>
    events.onMessage(encode({ has_more: false, settings: {}, ...fields }), isForeign);
  const getLastActions = () => requests.at(-1)!.changes!.map(({ action }) => action);
  await events.onOpen();
  reply({ settings: { v: [1, 2], view: "plane" }, status: { scene_generation: 1 } });
  requests.length = 0;
  return { lab, events, requests, reply, getLastActions };
}

Deno.test("queued edits of a field merge within a gesture", async () => {
  const { lab, requests, reply, getLastActions } = await connectLab();
  lab.beginGesture();
  for (const value of [3, 4, 5]) lab.set("v.0", value);
  lab.endGesture();
  assert.equal(requests.length, 1);
  assert.deepEqual(lab.settings.value.v, [5, 2]);
  reply();
  assert.deepEqual(getLastActions(), [{ type: "Set", field: "v.0", value: 5 }]);
  assert.equal(requests[0].changes![0].gesture, requests[1].changes![0].gesture);
});

Deno.test("edits outside a gesture are separate undo steps", async () => {
  const { lab, requests, reply } = await connectLab();
  for (const value of [3, 4, 5]) lab.set("v.0", value);
  reply();
  const gestures = requests.flatMap(({ changes }) => changes!.map(({ gesture }) => gesture));
  assert.equal(new Set(gestures).size, 3);
});

Deno.test("a rejected edit is rolled back and reported", async () => {
  const { lab, reply } = await connectLab();
  lab.set("v.0", 9);
  reply({ errors: [{ message: "Too large.", field: "v.0", position: null }] });
  assert.deepEqual(lab.settings.value.v, [1, 2]);
  assert.equal(lab.error.value, "Too large.");
});

Deno.test("an error in typed text goes to its field only", async () => {
  const { lab, reply } = await connectLab();
  const error = { message: "Not a number.", field: "v.0", position: 0 };
  const result = lab.submitText("v.0", "$");
  assert.deepEqual(lab.settings.value.v, [1, 2]);
  reply({ errors: [error] });
  assert.deepEqual(await result, error);
  assert.equal(lab.error.value, null);
});

Deno.test("an interrupted edit is retried once", async () => {
  const { lab, events, reply, getLastActions } = await connectLab();
  lab.dispatch({ type: "Undo" });
  for (const expected of [[{ type: "Undo" }], []]) {
    events.onClose("Disconnected.");
    await events.onOpen();
    reply();
    assert.deepEqual(getLastActions(), expected);
  }
  assert.match(lab.error.value!, /left out/);
});

Deno.test("only the page's own unfinished reply requests refinement", async () => {
  const { lab, requests, reply } = await connectLab();
  reply({ has_more: true }, true);
  assert.equal(requests.length, 0);
  lab.setScreen({ pane_size: 100, pixel_ratio: 1 });
  reply({ has_more: true });
  assert.deepEqual(requests.map(({ screen }) => screen), [
    { pane_size: 100, pixel_ratio: 1 },
    null,
  ]);
});

Deno.test("a probe is visible only to the view that computed it", async () => {
  const { lab, reply } = await connectLab();
  lab.setPointer([0, 0]);
  reply({ probe: { point: [0, 0] } });
  assert.deepEqual(lab.getProbe("plane"), { point: [0, 0] });
  assert.equal(lab.getProbe("depth"), null);
});

Deno.test("view state is reset by a new scene but not by a reconnection", async () => {
  const { lab, events, reply } = await connectLab();
  const selection = lab.viewState.get({ initialValue: "A" });
  selection.value = "B";
  events.onClose("Disconnected.");
  await events.onOpen();
  reply({ status: { scene_generation: 7 } });
  reply({ status: { scene_generation: 7 } });
  assert.equal(selection.value, "B");
  reply({ status: { scene_generation: 8 } });
  assert.equal(selection.value, "A");
});
