// Compute Engine's ways of failing.
import { expect, test } from "vitest";
import { gaps, hour, launched, minute, vms, zoneA, zoneB } from "./scene.ts";

const groups = (count, more = {}) => vms(count, { acceleratorType: "tpu7x-16", ...more });

test("a group that meets a stockout is deleted before the next zone is tried, so it cannot come up later", async () => {
  const scene = await launched({ quota: { a: groups(1, { zone: [zoneA, zoneB] }) }, roles: { x: {} } });
  scene.cloud.setCapacity(zoneA, 0);
  scene.preempt("a-1");
  await scene.until(() => scene.where("x/0"));
  scene.cloud.setCapacity(zoneA, undefined);
  await scene.wait(hour);
  expect(scene.world.nodes().map(({ seen }) => seen.zone)).toEqual([zoneB]);
  expect(scene.said("delete")).toEqual(["deleting a-1: it is PREEMPTED", "deleting a-1: it is refused (stockout)"]);
});

test("a role falls back to a pool of the other API, and quota is named and asked for ever less often", async () => {
  const quota = { a: groups(1), b: vms(1, { zone: zoneB, idle: "release" }) };
  const scene = await launched({ quota, roles: { x: { pool: ["a", "b"] } } });
  scene.cloud.quota.set(zoneA, 1);
  scene.cloud.buildForeign({ name: "theirs", zone: zoneA, capacity: "spot", externalIps: true });
  scene.preempt("a-1");
  await scene.until(() => scene.where("x/0") === "b-1");
  await scene.wait(2 * hour);
  await scene.until(() => /quota: TPUS_PER_TPU_FAMILY/.test(scene.troubles().join()));
  expect(gaps(scene.cloud.asks.filter(({ name }) => name === "a-1").map(({ at }) => at)).at(-1)).toBeGreaterThan(
    4 * minute,
  );
});

test("a queued group keeps its place through a stockout", async () => {
  const scene = await launched({ quota: { a: groups(1, { queued: true }) }, roles: { x: {} } });
  scene.cloud.setCapacity(zoneA, 0);
  scene.preempt("a-1");
  const waiting = (await scene.wait(10 * minute)).ids();
  (await scene.wait(5 * hour)).cloud.setCapacity(zoneA, undefined);
  await scene.until(() => scene.where("x/0"));
  expect(scene.ids()).toEqual(waiting);
});

test("a pod that has failed with VMs still running is replaced, and its replica moves only when they are gone", async () => {
  const scene = await launched({ quota: { a: groups(2, { capacity: "on-demand" }) }, roles: { x: {} } });
  const node = scene.node("a-1");
  scene.cloud.groups.fail(node);
  await scene.until(() => scene.where("x/0"));
  expect([scene.where("x/0"), scene.deleted(), scene.node("a-1") === node]).toEqual(["a-2", ["a-1"], false]);
});

test("a pod that Google is restarting is waited for", async () => {
  const scene = await launched({ quota: { a: groups(1, { capacity: "on-demand" }) }, roles: { x: {} } });
  scene.cloud.maintain(scene.node("a-1"), 25 * minute);
  await scene.until(() => scene.where("x/0"));
  expect(scene.deleted()).toEqual([]);
});
