// A job often fails just before, or just after, its machine is known to be lost.
import { describe, expect, test } from "vitest";
import { hour, launched, minute, Scene, second, vms } from "./scene.ts";

const losses = {
  preempted: (scene, slice) => scene.preempt(slice),
  vanished: (scene, slice) => scene.cloud.vanish(scene.node(slice)),
  reclaimed: (scene, slice) => scene.cloud.reclaim(scene.node(slice)),
  unhealthy: (scene, slice) => scene.cloud.sicken(scene.node(slice)),
  maintained: (scene, slice) => scene.cloud.maintain(scene.node(slice), 5 * minute),
  "vanished under a stale lock": (scene, slice) => {
    const { stack, clock } = scene.world;
    stack.staleLock = "someone@elsewhere";
    scene.cloud.vanish(scene.node(slice));
    clock.after(5 * minute, () => {
      stack.staleLock = undefined;
      stack.written();
    });
  },
  frozen: (scene, slice) => scene.host(slice).freeze(),
};
const sweep = (points, more) => ({ matrix: { N: points }, restarts: 0, ...more });
const failed = (scene) => Object.keys(scene.world.stack.ledger.failed);
const failures = (scene) => scene.world.decision.history.jobs["d/job/0"].failures;
const firstRunning = (scene) => [...scene.referee.live].find(([, ranks]) => ranks.size > 0)[0].slice(2);

describe.each(Object.entries(losses))("a slice that is %s", (_, lose) => {
  test("takes back the failure of a point, which had reached the plan", async () => {
    const scene = await launched({
      quota: { a: vms(1) },
      roles: { s: sweep([1, 2], { command: "exit 0 after 900" }) },
    });
    scene.exit(firstRunning(scene), 1);
    expect(failed(await scene.wait(55 * second))).toHaveLength(1);
    lose(scene, "a-1");
    await scene.wait(2 * hour);
    const idle = [expect.stringMatching(/^no-work: /)];
    expect([failed(scene), scene.said("finished").length, scene.troubles()]).toEqual([[], 2, idle]);
  });

  test("takes back every crash of its last minute, and no earlier one", async () => {
    const scene = await launched({ quota: { a: vms(1) }, roles: { job: {} } });
    for (const ms of [3 * minute, 20 * second, 30 * second]) {
      scene.exit("job/0", 1);
      await scene.wait(ms);
    }
    expect(failures(scene)).toBe(3);
    lose(scene, "a-1");
    expect(failures(await scene.wait(3 * minute))).toBe(1);
  });
});

test("the last point keeps its slice for long enough to hear of the loss", async () => {
  const scene = await launched({ quota: { a: vms(1, { idle: "release" }) }, roles: { s: sweep([1]) } });
  const point = firstRunning(scene);
  scene.exit(point, 1);
  (await scene.wait(50 * second)).preempt("a-1");
  expect([(await scene.wait(hour)).where(point), failed(scene)]).toEqual(["a-1", []]);
});

test("a failure stands if the loss comes two minutes later", async () => {
  const scene = await launched({ quota: { a: vms(1) }, roles: { s: sweep([1, 2]) } });
  const point = firstRunning(scene);
  scene.exit(point, 1);
  (await scene.wait(2 * minute)).preempt("a-1");
  expect([failed(await scene.wait(hour)), scene.starts(point).length]).toEqual([[`d/${point}`], 1]);
});

test("the loss of a gang's other slice excuses it too", async () => {
  const quota = { a: vms(2, { acceleratorType: "v5litepod-8" }) };
  const scene = await launched({ quota, roles: { job: { slices: 2, framework: "jax" } } });
  scene.exit("job/0", 1);
  expect(failures(await scene.wait(30 * second))).toBe(1);
  scene.preempt("a-2");
  expect(failures(await scene.wait(minute))).toBe(0);
});

test("a loss counts although the cloud could not be read until much later", async () => {
  const scene = await launched({ quota: { a: vms(1) }, roles: { job: {} } });
  scene.exit("job/0", 1);
  (await scene.wait(30 * second)).world.failApi("503");
  scene.preempt("a-1");
  (await scene.wait(10 * minute)).world.failApi(undefined);
  expect(failures(await scene.wait(minute))).toBe(0);
});

test("a crash just after maintenance begins is excused, and a crash loop that outlasts that is given up on", async () => {
  const quota = { a: vms(1, { capacity: "on-demand" }) };
  const scene = await launched({ quota, roles: { job: { restarts: 0 } } });
  scene.cloud.update(scene.node("a-1"), { inMaintenance: true });
  (await scene.wait(20 * second)).exit("job/0", 1);
  expect([(await scene.wait(20 * second)).running(), scene.said("gave-up")]).toEqual([1, []]);
  scene.world.broken.set("d/job/0", "ValueError");
  scene.exit("job/0", 1);
  expect([(await scene.wait(hour)).running(), scene.said("gave-up").length]).toEqual([0, 1]);
});

test.each([
  ["an hour in is final for wait only once its machine has outlived it", hour, false],
  ["in its first seconds is final at once", 5 * second, true],
])("a failure %s", async (_, ranMs, isFinalAtOnce) => {
  const scene = new Scene();
  await scene.up({ quota: { a: vms(1) }, roles: { job: { restarts: 0 } } });
  await scene.until(() => scene.running() > 0);
  (await scene.wait(ranMs)).exit("job/0", 3);
  const status = () => scene.world.decision.replicas.get("d/job/0");
  await scene.wait(10 * second);
  expect(status()).toMatchObject({ state: "gave-up", isOver: isFinalAtOnce });
  await scene.wait(85 * second);
  expect(status()).toMatchObject({ isOver: true, failure: { exitCode: 3 } });
});
