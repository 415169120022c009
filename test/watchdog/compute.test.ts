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

test("in its pool's only zone a group is kept through a stockout, which is reported, until another zone is added", async () => {
  const scene = await launched({ quota: { a: groups(1) }, roles: { x: {} } });
  scene.cloud.setCapacity(zoneA, 0);
  scene.preempt("a-1");
  const waiting = (await scene.wait(10 * minute)).ids();
  expect((await scene.wait(8 * hour)).ids()).toEqual(waiting);
  expect(scene.troubles()).toContainEqual(
    expect.stringMatching(/^shortage: a-1: it was preempted; stockout.*its group is kept/),
  );
  expect(scene.world.decision.plan.warnings.join()).not.toContain("not one of its slices");
  scene.cloud.setCapacity(zoneA, undefined);
  await scene.until(() => scene.where("x/0"));
  expect(scene.ids()).toEqual(waiting);

  scene.cloud.setCapacity(zoneA, 0);
  scene.preempt("a-1");
  await scene.wait(10 * minute);
  await scene.up({ quota: { a: groups(1, { zone: [zoneA, zoneB] }) }, roles: { x: {} } });
  await scene.until(() => scene.where("x/0"));
  expect(scene.world.nodes().map(({ seen }) => seen.zone)).toEqual([zoneB]);
});

test("a role does not wait for such a group while another of its pools can be had", async () => {
  const quota = { a: groups(1), b: vms(1, { zone: zoneB, idle: "release" }) };
  const scene = await launched({ quota, roles: { x: { pool: ["a", "b"] } } });
  scene.cloud.setCapacity(zoneA, 0);
  for (const slice of ["a-1", "b-1"]) {
    scene.preempt(slice);
    await scene.until(() => scene.where("x/0") === "b-1", 15 * minute);
    await scene.wait(hour);
  }
  expect(scene.said("delete")).toEqual(["deleting a-1: it is PREEMPTED", "deleting b-1: it is PREEMPTED"]);
});

test("a slice for whose failure Google gives a reason is not called preempted", async () => {
  const scene = await launched({ quota: { a: groups(1) }, roles: { x: {} } });
  const node = scene.node("a-1");
  scene.preempt("a-1");
  node.seen = {
    ...node.seen,
    state: "FAILED (a link is down)",
    failure: { kind: "rejected", message: "a link is down" },
  };
  await scene.until(() => scene.where("x/0"));
  expect([scene.said("faulty"), scene.said("preempted")]).toEqual([["a-1 is FAILED (a link is down)"], []]);
  expect(scene.incidents()).not.toEqual([]);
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
