// What `status` says of a spot slice whose node is gone.
import { expect, test } from "vitest";
import { openHistory, storeHistory } from "../../fleet/history.ts";
import { decide } from "../../watchdog/decide.ts";
import { hour, launched, minute, vms, zoneA } from "./scene.ts";

const fleet = (more = {}) => ({ quota: { a: vms(1, more) }, roles: { job: {} } });
const said = (scene) => scene.troubles().filter((line) => line.includes("a-1: "));

test.each([{}, { queued: true }])("a preemption is told until the slice is back, in a pool with %j", async (more) => {
  const scene = await launched(fleet(more));
  scene.cloud.setCapacity(zoneA, 0);
  const first = scene.ids()["a-1"];
  scene.preempt("a-1");
  await scene.until(() => scene.ids()["a-1"] !== first);
  await scene.wait(minute);
  const [states, roomAt] = [new Set(), scene.now + 20 * minute];
  await scene.until(() => {
    if (scene.now === roomAt) scene.cloud.setCapacity(zoneA, 1);
    const state = scene.node("a-1")?.seen.state;
    states.add(state);
    if (state !== "READY") expect(said(scene)).toEqual([expect.stringContaining("a-1: it was preempted; ")]);
    return state === "READY";
  }, 2 * hour);
  expect(states).toEqual(new Set([undefined, "CREATING", "READY"]));
  await scene.wait(minute);
  expect(said(scene)).toEqual([]);
  expect(scene.world.decision.history.slices.byName["a-1"].fate).toBeUndefined();
});

test("it outlasts the watchdog, and a node that goes without a word is a guess", async () => {
  const scene = await launched({ quota: { a: vms(2) } });
  scene.cloud.setCapacity(zoneA, 0);
  scene.preempt("a-1");
  scene.cloud.vanish(scene.node("a-2"));
  await scene.wait(10 * minute);
  const { seen, decision } = [...scene.world.watchdogs.values()][0].round;
  const { troubles } = decide(seen, openHistory(storeHistory(decision.history)), scene.now);
  expect(troubles.flatMap(({ slice, reason }) => (slice ? reason.split(";")[0] : []))).toEqual([
    "a-1: it was preempted",
    "a-2: it was preempted, unless someone deleted it",
  ]);
});

test("an on-demand slice that vanishes is not called preempted, nor is one that an edit replaces", async () => {
  const paid = await launched(fleet({ capacity: "on-demand" }));
  paid.cloud.vanish(paid.node("a-1"));
  await paid.wait(minute);
  expect(said(paid).join()).toMatch(/^lost: a-1: it is CREATING/);

  const edited = await launched(fleet());
  await edited.up(fleet({ acceleratorType: "v2-8" }));
  await edited.until(() => {
    expect(said(edited).join()).not.toContain("preempted");
    return edited.ids()["a-1"] === "2" && edited.running() === 1;
  });
});
