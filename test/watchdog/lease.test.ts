import { expect, test } from "vitest";
import { launched, minute, second, vms } from "./scene.ts";

const fleet = { quota: { a: vms(3) }, roles: { train: { restarts: 3 }, play: {} } };

test("a standby does nothing, and then takes over with the counts intact", async () => {
  const scene = await launched(fleet);
  scene.world.startWatchdog("second watchdog");
  scene.world.broken.set("serve train", "ValueError");
  scene.exit("train/0", 1);
  await scene.until(() => scene.said("crashed").length === 2);
  await scene.wait(2 * second);
  scene.world.killWatchdog();
  await scene.wait(35 * second);
  expect(scene.starts("train/0")).toHaveLength(2);
  await scene.until(() => scene.said("gave-up").length > 0);
  expect(scene.starts("train/0")).toHaveLength(4);
});

test("one that cannot renew its lease restarts jobs in place, and does nothing else until it can", async () => {
  const scene = await launched(fleet);
  scene.world.cutFromStore = "watchdog";
  scene.world.leaseClock.run();
  await scene.wait(minute);
  scene.exit("train/0", 1);
  scene.preempt(scene.where("play/0"));
  await scene.wait(10 * minute);
  expect([scene.starts("train/0").length, scene.where("play/0"), scene.deleted()]).toEqual([2, undefined, []]);
  expect(scene.incidents()).toContain("lease");
  scene.world.cutFromStore = undefined;
  await scene.until(() => scene.running() === 2, minute);
});

test("a repair whose watchdog has died ends itself before the standby begins", async () => {
  const scene = await launched(fleet);
  scene.world.delays.run = () => 10 * minute;
  scene.preempt(scene.where("play/0"));
  await scene.until(() => scene.world.stack.run);
  scene.world.killWatchdog();
  scene.world.startWatchdog("second watchdog");
  await scene.until(() => !scene.world.stack.run, 40 * second);
  expect(scene.world.decision).toBeUndefined();
  scene.world.delays.run = () => 5 * second;
  await scene.until(() => scene.running() === 2, minute);
});

test("a spot node that is deleted by hand just as SSH to it is cut keeps its replica until it is gone", async () => {
  const scene = await launched(fleet, { delete: () => 5 * minute });
  const slice = scene.where("train/0");
  scene.host(slice).silence(true);
  scene.cloud.deleteByHand(scene.node(slice));
  await scene.wait(4 * minute);
  expect(scene.starts("train/0")).toHaveLength(1);
  await scene.until(() => scene.starts("train/0").length === 2, 3 * minute);
});
