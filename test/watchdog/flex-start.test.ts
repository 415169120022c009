// A flex-start slice, whose end is known beforehand.
import { expect, test } from "vitest";
import { describePlan } from "../../fleet/plan/summary.ts";
import { Planner } from "../fleet/planning.ts";
import { day, hour, launched, minute, second, vms } from "./scene.ts";

const flex = (more = {}) => vms(1, { acceleratorType: "v6e-16", capacity: "flex-start", maxRun: "2h", ...more });
const job = { stopGrace: "10m", restarts: 0 };
const endOf = (scene, slice = "a-1") => scene.node(slice).seen.endsAt;

test("a job has its whole time to save before each end, and goes on for ever with no restarts to spend", async () => {
  const scene = await launched({ quota: { a: flex() }, roles: { x: job } });
  const [end, first] = [endOf(scene), scene.ids()["a-1"]];
  for (const machine of scene.node("a-1").machines) machine.stopMs = 10 * minute - second;
  await scene.wait(end - 13 * minute - scene.now);
  expect(scene.said("release")).toEqual([]);
  await scene.until(() => scene.ranks("x/0").length === 0);
  expect(end - scene.now).toBeGreaterThan(minute);
  expect(scene.said("release")).toEqual(["letting the jobs on a-1 save: its run is ending"]);

  await scene.until(() => scene.where("x/0"));
  expect([scene.ids()["a-1"] === first, scene.starts("x/0").length]).toEqual([false, 2]);
  await scene.wait(9 * hour);
  expect([scene.running(), scene.starts("x/0").length, scene.said("gave-up")]).toEqual([1, 6, []]);
});

test("its replica moves to a spare before the end, and a slice with no work is not bought again", async () => {
  const quota = { a: flex(), b: vms(1, { acceleratorType: "v6e-16" }) };
  const scene = await launched({ quota: { a: flex() }, roles: { x: job } });
  await scene.up({ quota, roles: { x: { ...job, pool: ["a", "b"] } } });
  await scene.wait(endOf(scene) - scene.now);
  expect(scene.where("x/0")).toBe("b-1");
  await scene.wait(day);
  expect([Object.keys(scene.ids()), scene.cloud.requests.size, scene.troubles()]).toEqual([["b-1"], 0, []]);
});

test("by Google's clock, where this machine's is behind", async () => {
  const scene = await launched({ quota: { a: flex() }, roles: { x: job } });
  const [node, end] = [scene.node("a-1"), endOf(scene)];
  scene.cloud.timeOf = (now) => now + day;
  scene.cloud.update(node, { endsAt: end + day });
  await scene.wait(end - 11 * minute - scene.now);
  expect(scene.said("release")).toHaveLength(1);
});

test("Pulumi's protect keeps it to the end, and its job still saves and is not started there again", async () => {
  const scene = await launched({ quota: { a: flex() }, roles: { x: job } });
  scene.world.stack.guards.set("a-1", "protect");
  scene.world.stack.written();
  await scene.wait(endOf(scene) - second - scene.now);
  expect([scene.deleted(), scene.ranks("x/0"), scene.starts("x/0").length]).toEqual([[], [], 1]);
});

test("preview prices an hour, and a whole run", () => {
  const text = describePlan(new Planner().plan({ quota: { a: flex() } }));
  expect(text).toMatch(/about \$21\.60 an hour[\s\S]*a-1: about \$43\.20 a slice for 2/);
});
