// The grant's end. The model's clock starts on 1 January 2030.
import { expect, test } from "vitest";
import { standingOf } from "../../cli/wait/ending.ts";
import { day, hour, launched, minute, pods, second, vms, zoneB } from "./scene.ts";

const expires = "2030-01-01T02:00:00Z";
const end = Date.parse(expires);
const fleet = (more = {}) => ({
  quota: { a: pods(2), ...more },
  roles: { x: { pool: ["a"], stopGrace: "10m" } },
  limits: { expires },
});
const names = (scene) => Object.keys(scene.ids());
const until = async (scene, at) => await scene.wait(at - scene.now);

test("requests are withdrawn, jobs get their whole time to save, and everything is released", async () => {
  const scene = await launched(fleet());
  scene.cloud.setCapacity(zoneB, 0);
  await scene.up(fleet({ q: vms(1, { zone: zoneB, queued: true }) }));
  for (const machine of scene.node("a-1").machines) machine.stopMs = 9 * minute;
  expect([names(await until(scene, end - second)), scene.cloud.requests.size]).toEqual([["a-1", "a-2"], 1]);
  expect([names(await until(scene, end + 8 * minute)), scene.cloud.requests.size]).toEqual([["a-1"], 0]);
  expect([names(await scene.wait(4 * minute)), scene.starts("x/0").length]).toEqual([[], 1]);
  expect([names(await scene.wait(day)), scene.incidents()]).toEqual([[], ["grant"]]);

  expect(standingOf(scene.world.watchdogs.get("watchdog").round, ["d/x/0"]).failed).toMatchObject([
    { why: "the grant has ended" },
  ]);

  await scene.up({ ...fleet(), limits: { expires: "2031-01-01" } });
  expect((await scene.wait(10 * minute)).running()).toBe(1);
});

test("a day lasts to its end, and its last week is announced once", async () => {
  const scene = await launched({ ...fleet(), limits: { expires: "2030-01-10" } });
  scene.world.idleMs = 6 * hour;
  expect((await scene.wait(2 * day)).incidents()).toEqual([]);
  expect([names(await until(scene, Date.parse("2030-01-10T23:59Z"))).length, scene.incidents()]).toEqual([
    2,
    ["grant"],
  ]);
  expect(names(await scene.wait(5 * minute))).toEqual([]);
});

test("a host that cannot be told holds its slice up for a while only", async () => {
  const scene = await launched({ ...fleet(), watchdog: { silence: "5h" } });
  scene.host("a-1-w1").silence(true);
  expect(names(await until(scene, end + 12 * minute))).toEqual(["a-1"]);
  expect(names(await scene.wait(4 * minute))).toEqual([]);
});

test("a protected pool, and a slice with Pulumi's protect, work on with an incident", async () => {
  const scene = await launched({
    ...fleet({ b: vms(1, { protect: true }) }),
    roles: { x: { pool: ["a"] }, y: { pool: ["b"] } },
  });
  scene.world.stack.guards.set("a-1", "protect");
  scene.world.stack.written();
  expect([names(await scene.wait(day)), scene.running(), scene.starts("y/0").length]).toEqual([["a-1", "b-1"], 2, 1]);
  expect(scene.incidents()).toEqual(["grant", "protected"]);
});

test("a date that an earlier release stored is only warned of, even after repairs", async () => {
  const scene = await launched(fleet());
  await scene.world.editPlan((plan) => ({ ...plan, releaseAt: undefined }));
  scene.world.stack.announced = undefined;
  scene.preempt("a-1");
  expect([names(await scene.wait(day)).length, scene.running()]).toEqual([2, 1]);
  expect(scene.troubles()).toEqual([expect.stringMatching(/^grant: The grant ended .* slices are kept/)]);
});

test.each([
  ["runs a year ahead of Google's", (now) => now - 365 * day],
  ["cannot be checked", () => undefined],
])("nothing is released by a clock that %s", async (_, googles) => {
  const scene = await launched(fleet());
  scene.cloud.timeOf = googles;
  expect([names(await scene.wait(day)).length, scene.running()]).toEqual([2, 1]);
});
