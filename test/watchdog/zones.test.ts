// A zone that cannot be read, and a move that cannot be confirmed.
import { describe, expect, test } from "vitest";
import { hour, launched, minute, vms, zoneA, zoneB } from "./scene.ts";

const twoZones = {
  quota: { a: vms(2), b: vms(1, { zone: [zoneB, zoneA] }) },
  roles: { x: { pool: ["a"] }, y: { pool: ["b", "a"] } },
};
const withQuota = (quota) => ({ ...twoZones, quota: { ...twoZones.quota, ...quota } });

async function withoutZoneB(fleet = twoZones) {
  const scene = await launched(fleet);
  scene.cloud.setReachable(zoneB, false);
  return scene;
}

describe("a zone that cannot be read", () => {
  test("holds up no repair if it is an empty fallback, even in a stockout", async () => {
    const scene = await withoutZoneB({ quota: { a: vms(2, { zone: [zoneA, zoneB] }) }, roles: { x: {} } });
    scene.cloud.setCapacity(zoneA, 1);
    scene.preempt("a-1");
    expect((await scene.wait(10 * minute)).where("x/0")).toBe("a-2");
    scene.cloud.setCapacity(zoneA, undefined);
    expect((await scene.wait(20 * minute)).node("a-1").seen).toMatchObject({ zone: zoneA, state: "READY" });
    expect(scene.troubles()).toEqual([expect.stringMatching(`^unreadable: ${zoneB} cannot be read .* incomplete`)]);
  });

  test("keeps its slice and its replica, while another zone is repaired, with one incident", async () => {
    const scene = await withoutZoneB();
    const id = scene.ids()["b-1"];
    expect((await scene.wait(hour)).incidents()).toEqual(["unreadable"]);
    scene.preempt("a-1");
    await (await scene.wait(hour)).up(twoZones);
    expect([(await scene.wait(hour)).where("x/0"), scene.starts("y/0").length, scene.ids()["b-1"]]).toEqual([
      "a-2",
      1,
      id,
    ]);
    scene.cloud.setReachable(zoneB, true);
    expect([(await scene.wait(hour)).troubles(), scene.starts("y/0").length]).toEqual([[], 1]);
    expect(scene.said("resolved")).toEqual([`no longer a problem: unreadable ${zoneB}`]);
  });

  test("still has its crashed jobs restarted, but a slice that dies there waits", async () => {
    const scene = await withoutZoneB();
    (await scene.wait(minute)).exit("y/0", 1);
    expect((await scene.wait(5 * minute)).where("y/0")).toBe("b-1");
    scene.preempt("b-1");
    expect([(await scene.wait(hour)).where("y/0"), scene.deleted()]).toEqual([undefined, []]);
    scene.cloud.setReachable(zoneB, true);
    expect((await scene.wait(10 * minute)).running()).toBe(2);
  });

  test("delays the release of its own slice alone, and the move of that slice's replica, and says why", async () => {
    const scene = await withoutZoneB(withQuota({ a: vms(3) }));
    scene.world.cutSsh(zoneB);
    await scene.up(withQuota({ b: vms(0, { zone: [zoneB, zoneA] }) }));
    expect([(await scene.wait(hour)).deleted(), scene.where("y/0")]).toEqual([["a-3"], "b-1"]);
    expect(scene.troubles()).toContainEqual(
      expect.stringMatching(`d/y/0 is not started on a-2, because b-1 .* ${zoneB} cannot be read`),
    );
    scene.world.cutSsh(undefined);
    expect([(await scene.wait(minute)).deleted(), scene.where("y/0")]).toEqual([["a-3"], "a-2"]);
    scene.cloud.setReachable(zoneB, true);
    expect([(await scene.wait(hour)).deleted(), scene.where("y/0")]).toEqual([["a-3", "b-1"], "a-2"]);
  });

  test("does not hide a part of a mass failure from the brake", async () => {
    const scene = await withoutZoneB();
    for (const host of ["a-1", "b-1"]) scene.host(host).freeze();
    expect([(await scene.wait(hour)).deleted(), scene.incidents()]).toEqual([[], expect.arrayContaining(["hold"])]);
  });

  test("gets a new pool's slices once it can be read, and no replica waits for them", async () => {
    const fleet = { quota: { a: vms(1) } };
    const scene = await withoutZoneB(fleet);
    await scene.up({ quota: { ...fleet.quota, b: vms(1, { zone: zoneB }) }, roles: { y: { pool: ["b", "a"] } } });
    expect((await scene.wait(10 * minute)).where("y/0")).toBe("a-1");
    scene.cloud.setReachable(zoneB, true);
    expect(Object.keys((await scene.wait(10 * minute)).ids())).toEqual(["a-1", "b-1"]);
  });

  test.each([
    ["another zone", { zone: [zoneA] }, /would delete b-1, and us-central1-a cannot be read/],
    ["another capacity", { capacity: "on-demand" }, /would delete b-1, and us-central1-a cannot be read/],
    ["a lower count under protect", { count: 0, protect: true }, /would delete b-1, which protect: true forbids/],
  ])("refuses an edit to %s", async (_, change, why) => {
    const scene = await withoutZoneB();
    const run = await scene.up(withQuota({ b: { ...twoZones.quota.b, ...change } }));
    await scene.wait(minute);
    expect(run.value.error).toMatch(why);
  });
});

test("a replica that cannot move because its old host is silent says so, once", async () => {
  const fleet = (pool) => ({
    quota: { a: vms(1), b: vms(1) },
    roles: { x: { pool: [pool] } },
    watchdog: { silence: "3h" },
  });
  const scene = await launched(fleet("a"));
  scene.host("a-1").silence(true);
  await scene.up(fleet("b"));
  expect((await scene.wait(hour)).incidents()).toEqual(["move-blocked"]);
  expect(scene.said("move-blocked")).toEqual([
    expect.stringContaining(
      "d/x/0 is not started on b-1, because a-1 has not confirmed that it stopped there: a-1 cannot be reached over SSH",
    ),
  ]);
  scene.host("a-1").silence(false);
  expect([(await scene.wait(hour)).where("x/0"), scene.troubles()]).toEqual(["b-1", []]);
});
