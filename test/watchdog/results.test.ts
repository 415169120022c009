import { expect, test } from "vitest";
import { hour, launched, minute, vms } from "./scene.ts";

const fleet = { quota: { a: vms(1, { idle: "release" }) }, roles: { train: { outputs: ["out"] } } };

test("a finished job's slice is kept until its results are safe, and a person's run keeps it too", async () => {
  const scene = await launched(fleet);
  scene.world.saveError = "the store answered 503";
  scene.exit("train/0", 0);
  await scene.wait(hour);
  await scene.up(fleet);
  await scene.wait(hour);
  expect([scene.deleted(), scene.incidents()]).toEqual([[], ["unsaved"]]);
  scene.world.saveError = undefined;
  await scene.until(() => scene.deleted().length === 1, hour);
  expect(scene.starts("train/0")).toHaveLength(1);
});

test("saves that have failed are no trouble once the job runs there again", async () => {
  const scene = await launched(fleet);
  Object.assign(scene.world, { hasBucket: true, saveError: "the store answered 503" });
  await scene.up({ ...fleet, roles: { train: { outputs: ["out"], count: 0 } } });
  expect((await scene.wait(hour)).world.decision.troubles.map(({ kind }) => kind)).toContain("unsaved");
  await scene.up(fleet);
  expect([(await scene.wait(minute)).running(), scene.world.decision.troubles]).toEqual([1, []]);
});

test("the grant's end tries to save for a bounded time, and then releases", async () => {
  const scene = await launched({ ...fleet, limits: { expires: "2030-01-01T02:00:00Z" } });
  scene.world.saveError = "the store answered 503";
  await scene.wait(2 * hour + 5 * minute);
  expect(scene.deleted()).toEqual(["a-1"]);
});

test("a job that finishes while its spot node is being deleted by hand is not run again", async () => {
  const scene = await launched({ quota: { a: vms(1) }, roles: { train: {} } });
  scene.cloud.deleteByHand(scene.node("a-1"));
  (await scene.wait(20_000)).exit("train/0", 0);
  expect((await scene.wait(hour)).starts("train/0")).toHaveLength(1);
});
