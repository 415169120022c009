import { describe, expect, test } from "vitest";
import { range } from "../../fleet/collections.ts";
import { lastAttemptOf } from "../../fleet/next-step.ts";
import { rolesOf } from "../../fleet/roles.ts";
import { ModelHosts } from "../simulation/model/hosts.ts";
import { deviceError } from "../simulation/model/machine.ts";
import { gaps, hour, launched, minute, pods, Scene, second, vms, zoneA, zoneB } from "./scene.ts";

const sweep = (points, more = {}) => ({ command: "exit 0 after 60", matrix: { N: range(points) }, ...more });
const pointsOf = (scene, name = "s") =>
  rolesOf(scene.world.stack.ledger.desired.config)
    .find(({ id }) => id === `d/${name}`)
    .replicas.map((replica) => replica.slice(2));
const finished = (scene) => Object.keys(scene.world.stack.ledger?.finished ?? {}).length;

async function begun(fleet) {
  const scene = new Scene();
  await scene.up(fleet);
  await scene.until(() => scene.running() > 0);
  return scene;
}

describe("a sweep", () => {
  test.each([vms(4), pods(4)])("runs each point once, the next within 2 s, and releases its pool", async (pool) => {
    const scene = await begun({ quota: { a: { ...pool, idle: "release" } }, roles: { s: sweep(24) } });
    await scene.until(() => finished(scene) === 24 && scene.world.nodes().length === 0);
    expect(pointsOf(scene).map((point) => scene.starts(point).length)).toEqual(Array(24).fill(1));
    const starts = scene.referee.starts.filter(({ host }) => /^a-1(-w0)?$/.test(host)).map(({ at }) => at);
    expect(Math.max(...gaps(starts))).toBeLessThan(62 * second);
    expect(scene.incidents()).toEqual([]);
  });

  test("the log names a point by its values", async () => {
    const scene = await begun({ quota: { a: vms(1) }, roles: { s: sweep(0, { matrix: { LR: ["$&"] } }) } });
    await scene.until(() => finished(scene) === 1);
    expect(scene.said("finished")).toEqual(["d/s LR='$&' finished: every rank exited 0"]);
  });

  test("a slice on which alone points fail is named, and kept", async () => {
    const scene = await begun({ quota: { a: vms(2) }, roles: { s: sweep(8, { command: "serve", restarts: 0 }) } });
    const end = async (slice, code) => {
      await scene.wait(minute);
      scene.exit(
        pointsOf(scene).find((point) => scene.where(point) === slice),
        code,
      );
    };
    await end("a-1", 0);
    for (const _ of range(3)) await end("a-2", 1);
    await scene.wait(minute);
    expect([scene.troubles(), scene.deleted()]).toEqual([[expect.stringContaining("failed, all on a-2")], []]);
  });

  test.each([0, 200, 1000, 2000, 4000])(
    "a restart %i ms after a point fails is refused, or keeps the TPU",
    async (ms) => {
      const scene = await begun({ quota: { a: vms(1, { idle: "release" }) }, roles: { s: sweep(1, { restarts: 0 }) } });
      const [point] = pointsOf(scene);
      await scene.wait(30 * second);
      const [{ round }] = scene.world.watchdogs.values();
      const { targets, ...last } = lastAttemptOf(round.decision.gangs.get(`d/${point}`));
      const generation = round.seen.ledger.generations["a-1"];
      scene.exit(point, 3);
      await scene.wait(ms);
      new ModelHosts(scene.world, "person", { over: false })
        .start(targets[0], { ...last, attempt: 2 }, generation)
        .catch(() => {});
      await scene.until(() => scene.world.nodes().length === 0);
      const failed = Object.keys(scene.world.stack.ledger.failed).length;
      expect([scene.cloud.asks.length, finished(scene), failed]).toEqual(
        scene.starts(point).length > 1 ? [1, 1, 0] : [1, 0, 1],
      );
    },
  );

  test("takes its next points with no Pulumi run, and with no write of the plan", async () => {
    const scene = await begun({ quota: { a: vms(1) }, roles: { s: sweep(9, { setup: "sleep 5" }) } });
    const { lastRunAt } = (await scene.wait(40 * second)).world.stack;
    scene.world.planError = "the store answered 503";
    expect((await scene.wait(10 * minute)).referee.finishes.size).toBe(5);
    expect(scene.incidents()).toContain("plan-unwritten");
    scene.world.planError = undefined;
    await scene.until(() => finished(scene) === 9);
    expect([scene.referee.starts.length, scene.world.stack.lastRunAt]).toEqual([9, lastRunAt]);
  });

  test("count is how many run at once", async () => {
    const scene = await begun({ quota: { a: vms(4) }, roles: { s: sweep(8, { count: 2 }) } });
    let most = 0;
    await scene.until(() => {
      most = Math.max(most, scene.running());
      return finished(scene) === 8;
    });
    expect(most).toBe(2);
  });

  test("adding, removing and reordering points reruns none", async () => {
    const fleet = (N) => ({ quota: { a: vms(2) }, roles: { s: sweep(0, { matrix: { N } }) } });
    const scene = await begun(fleet([1, 2, 3, 4]));
    await scene.wait(90 * second);
    await scene.up(fleet([5, 4, 3, 1]));
    await scene.wait(10 * minute);
    await scene.up(fleet([1, 2, 3, 4, 5]));
    await scene.wait(10 * minute);
    expect([scene.referee.starts.length, finished(scene)]).toEqual([5, 5]);
  });

  test("a point that is queued behind a long one takes the seat that comes free", async () => {
    const scene = await begun({ quota: { a: vms(2) }, roles: { s: sweep(4, { command: "serve" }) } });
    const [first, second_, ...rest] = pointsOf(scene);
    for (const point of [second_, ...rest].slice(0, 2)) {
      await scene.wait(minute);
      scene.exit(scene.where(point) ? point : rest.find((each) => scene.where(each)), 0);
    }
    await scene.wait(minute);
    expect([Boolean(scene.where(first)), scene.running(), scene.referee.starts.length]).toEqual([true, 2, 4]);
  });

  test("a failed point gives up its seat and costs no TPU, and a preempted one runs again", async () => {
    const scene = await begun({ quota: { a: vms(2) }, roles: { s: sweep(6, { restarts: 0 }) } });
    const [bad, unlucky] = pointsOf(scene);
    await scene.wait(30 * second);
    const lost = scene.where(unlucky);
    scene.exit(bad, 3);
    scene.preempt(lost);
    await scene.until(() => finished(scene) === 5);
    expect(scene.world.stack.ledger.failed).toMatchObject({ [`d/${bad}`]: { exitCode: 3 } });
    expect([scene.starts(bad).length, scene.starts(unlucky).length, scene.deleted()]).toEqual([1, 2, [lost]]);
    expect(scene.troubles()).toContainEqual(expect.stringContaining("gave-up: 1 of 6 points of d/s failed"));
  });

  test("is paused when the first three fail alike, until it is edited", async () => {
    const fleet = (command) => ({
      quota: { a: vms(1, { idle: "release" }) },
      roles: { s: sweep(9, { command, restarts: 0 }) },
    });
    const scene = await begun(fleet("exit 1 after 5"));
    await scene.wait(hour);
    expect([scene.referee.starts.length, scene.world.nodes()]).toEqual([3, []]);
    expect(scene.incidents()).toContain("paused");
    await scene.up(fleet("exit 0 after 5"));
    await scene.until(() => finished(scene) === 9);
  });
});

describe("device errors in a sweep", () => {
  const fleet = { quota: { a: vms(3) }, roles: { s: sweep(30, { command: "exit 0 after 900", restarts: 0 }) } };

  test("replace a machine on which one point after another has them", async () => {
    const scene = await begun(fleet);
    (await scene.wait(5 * minute)).host("a-1").spoil();
    await scene.wait(4 * hour);
    expect([scene.deleted(), finished(scene)]).toEqual([["a-1"], 29]);
  });

  test("cost no TPU when they are one point's own", async () => {
    const scene = await begun({ ...fleet, roles: { s: { ...fleet.roles.s, restarts: 5 } } });
    const [bad] = pointsOf(scene);
    await scene.wait(5 * minute);
    for (let i = 0; i < 6; i++) {
      await scene.until(() => scene.where(bad));
      scene.exit(bad, 1, deviceError);
    }
    expect((await scene.wait(hour)).deleted()).toEqual([]);
  });
});

test("a sweep with count: 0 is stopped, and does not let the next stage begin", async () => {
  const fleet = (count) => ({ quota: { a: vms(2) }, roles: { s: sweep(9, { count }), score: { after: ["s"] } } });
  const scene = await begun(fleet(2));
  await scene.up(fleet(0));
  expect([(await scene.wait(hour)).running(), scene.starts("score/0")]).toEqual([0, []]);
});

test("a client that is down gives up its slice with the role that it needs, and comes back with it", async () => {
  const roles = (timeout) => ({ data: { timeout }, train: { needs: ["data"] } });
  const fleet = (timeout) => ({ quota: { a: vms(2, { idle: "release" }) }, roles: roles(timeout) });
  const scene = await begun(fleet("1h"));
  await scene.wait(2 * hour);
  scene.exit("train/0", 1);
  expect((await scene.wait(hour)).world.nodes()).toEqual([]);
  await scene.up(fleet("9h"));
  expect((await scene.wait(hour)).running()).toBe(2);
});

test("a gang of slices keeps its healthy ones through a stockout, though it has another pool", async () => {
  const pool = (zone) => vms(3, { acceleratorType: "v4-8", idle: "release", zone });
  const scene = await launched({
    quota: { a: pool(zoneA), b: pool(zoneB) },
    roles: { g: { slices: 3, pool: ["a", "b"] } },
  });
  scene.cloud.setCapacity(zoneA, 0);
  scene.preempt("a-2");
  await scene.wait(hour);
  expect([scene.deleted(), scene.ranks("g/0")]).toEqual([["a-2"], []]);
  scene.cloud.setCapacity(zoneA, undefined);
  await scene.until(() => scene.ranks("g/0").length === 3);
});

describe("stages", () => {
  const fleet = (train) => ({
    quota: { a: vms(1, { idle: "release" }) },
    roles: { train: { command: train, restarts: 0 }, score: { command: "exit 0 after 60", after: ["train"] } },
  });

  test("share one slice, and a later one runs again when an earlier one does", async () => {
    const scene = await begun(fleet("exit 0 after 600"));
    await scene.until(() => scene.world.nodes().length === 0);
    expect(scene.starts("score/0")[0] - scene.starts("train/0")[0]).toBeGreaterThan(10 * minute);
    expect(scene.deleted()).toEqual(["a-1"]);
    await scene.up(fleet("exit 0 after 300"));
    await scene.until(() => scene.where("score/0"));
    expect(scene.world.decision.history.jobs["d/score/0"].finished).toBeUndefined();
    scene.exit("score/0", 1);
    await scene.wait(hour);
    expect([scene.starts("train/0").length, scene.starts("score/0").length, scene.world.nodes()]).toEqual([2, 3, []]);
  });

  test("after one that is given up on never start, and its slice is released an hour later", async () => {
    const scene = await begun(fleet("exit 1 after 60"));
    await scene.wait(55 * minute);
    expect(scene.deleted()).toEqual([]);
    await scene.wait(15 * minute);
    expect([scene.deleted(), scene.starts("score/0"), scene.starts("train/0").length]).toEqual([["a-1"], [], 1]);
    expect(scene.troubles()).toEqual([expect.stringContaining("gave-up: d/train/0")]);
  });

  test("a helper goes with the slice of one that is given up on, and is shown as blocked", async () => {
    const { quota, roles } = fleet("exit 1 after 60");
    const scene = await (await begun({ quota, roles: { ...roles, board: { alongside: "train" } } })).wait(2 * hour);
    const [{ round }] = scene.world.watchdogs.values();
    expect([scene.running(), round.decision.replicas.get("d/board/0").state]).toEqual([0, "blocked"]);
  });

  test("a stack from an earlier release keeps that slice until an up has announced the rule", async () => {
    const scene = await begun(fleet("exit 1 after 60"));
    await scene.wait(10 * minute);
    await scene.world.editPlan((plan) => ({ ...plan, releasesFailed: undefined }));
    expect((await scene.wait(3 * hour)).deleted()).toEqual([]);
  });
});

describe("priority", () => {
  test("pushes lower aside at no cost to its budget, and lets it back afterwards", async () => {
    const low = { count: 2, restarts: 0 };
    const scene = await launched({ quota: { a: vms(2) }, roles: { low } });
    await scene.up({ quota: { a: vms(2) }, roles: { low, high: { command: "exit 0 after 600", priority: 1 } } });
    await scene.until(() => scene.where("high/0"), minute);
    await scene.wait(hour);
    expect([scene.starts("low/0").length + scene.starts("low/1").length, scene.running()]).toEqual([3, 2]);
    expect(scene.incidents()).toEqual([]);
  });

  test("pushes only when its own slice cannot be had, and never back and forth", async () => {
    const scene = await launched({ quota: { a: vms(2) }, roles: { low: {}, high: { priority: 1 } } });
    const theirs = scene.where("low/0");
    scene.cloud.setCapacity(zoneA, 0);
    scene.preempt(scene.where("high/0"));
    await scene.until(() => scene.where("high/0") === theirs);
    await scene.wait(hour);
    scene.cloud.setCapacity(zoneA, undefined);
    await scene.wait(hour);
    expect([scene.starts("high/0").length, scene.starts("low/0").length, scene.running()]).toEqual([2, 2, 2]);
  });
});

test("a timeout counts every attempt, ends the run for good, and is lifted by raising it", async () => {
  const fleet = (timeout) => ({ quota: { a: vms(1) }, roles: { train: { timeout } } });
  const scene = await begun(fleet("1h"));
  await scene.wait(40 * minute);
  scene.preempt("a-1");
  await scene.until(() => scene.running() === 1);
  expect([(await scene.wait(19 * minute)).running(), (await scene.wait(3 * minute)).running()]).toEqual([1, 0]);
  await scene.wait(2 * hour);
  const troubles = [expect.stringContaining("its timeout of 60m"), expect.stringMatching(/^no-work: /)];
  expect([scene.running(), scene.troubles()]).toEqual([0, troubles]);
  await scene.up(fleet("2h"));
  expect([(await scene.wait(hour)).running(), scene.troubles()]).toEqual([1, []]);
});
