import { expect, test } from "vitest";
import { asPerson, restart } from "../simulation/people.ts";
import { launched, minute, second, vms } from "./scene.ts";

test("a restart from an old plan starts no second copy on a host that has been wiped since the job left it", async () => {
  const quota = { a: vms(1), b: vms(1) };
  const scene = await launched({ quota, roles: { train: { pool: "a" } } });
  asPerson(scene.world, async (ports, state, ledger) => {
    await ports.clock.sleep(10 * minute);
    await restart(ports, state, ledger, "d/train/0");
  });
  await scene.wait(second);
  await scene.up({ quota, roles: { train: { pool: "b" } } });
  (await scene.wait(5 * minute)).world.killWatchdog();
  scene.node("a-1").machines[0].wipe(10 * second);
  await scene.wait(10 * minute);
  expect(scene.referee.starts.map(({ host }) => host)).toEqual(["a-1", "b-1"]);
});
