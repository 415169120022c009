import { describe, expect, test } from "vitest";
import { openHistory, storeHistory } from "../../fleet/history.ts";
import { decide } from "../../watchdog/decide.ts";
import { configOf, hour, launched, minute, pods, Scene, second, vms, zoneA } from "./scene.ts";

const fleet = (count, role = {}) => ({ quota: { a: vms(count) }, roles: { job: { count, ...role } } });

describe("lost slices", () => {
  test.each([
    ["PREEMPTED", "preempted"],
    ["TERMINATED", "preempted"],
    ["gone", "vanished"],
  ])("with quota full, a node that is %s is created once more, and no other is touched", async (state, incident) => {
    const scene = await launched(fleet(3));
    const before = scene.ids();
    scene.cloud.quota.set(zoneA, 3);
    if (state === "gone") scene.cloud.vanish(scene.node("a-2"));
    else scene.cloud.preempt(scene.node("a-2"), state);
    await scene.wait(5 * minute);
    expect(scene.cloud.asks.slice(3)).toMatchObject([{ name: "a-2", refusal: undefined }]);
    expect(scene.ids()).toEqual({ ...before, "a-2": "4" });
    expect([scene.running(), scene.referee.starts.length, scene.incidents()]).toEqual([3, 4, [incident]]);
  });

  test("a Ray head that may wait for its other replicas is moved, and they are told where to, with no run", async () => {
    const scene = await launched({
      quota: { a: vms(3) },
      roles: { job: { count: 2, framework: "ray", ready: "both" } },
    });
    scene.preempt(scene.where("job/0"));
    await scene.until(() => scene.starts("job/1").length === 2);
    expect([scene.running(), scene.said("repair").length]).toEqual([2, 0]);
  });

  test("a node stuck in DELETING is never used, is reported with its age, and delays no other repair", async () => {
    const scene = await launched(fleet(3));
    scene.cloud.stuck.delete.set("a-1", 10 * hour);
    scene.preempt("a-1");
    (await scene.wait(10 * second)).preempt("a-2");
    expect(await scene.until(() => scene.running() === 2)).toBeLessThan(5 * minute);
    expect((await scene.wait(21 * minute)).troubles()).toEqual([
      expect.stringMatching(/^stuck: a-1: .*DELETING after 2\dm/),
    ]);
    expect(scene.world.decision.expecting).toBe(false);
  });

  test("a create that outlasts every timeout is taken on, with no delete and no duplicate", async () => {
    const scene = await launched(fleet(2));
    scene.cloud.stuck.create.set("a-1", 25 * minute);
    scene.preempt("a-1");
    (await scene.wait(2 * minute)).preempt("a-2");
    expect(await scene.until(() => scene.running() === 1)).toBeLessThan(5 * minute);
    await scene.until(() => scene.running() === 2);
    expect([scene.deleted(), scene.cloud.asks.length]).toEqual([["a-1", "a-2"], 4]);
    expect((await scene.wait(minute)).world.stack.vms.has("a-1")).toBe(true);
  });

  test("100 slices that are preempted at once all return, and no create meets the rate limit", async () => {
    const scene = new Scene();
    scene.cloud.createsPerMinute = 100;
    await scene.up(fleet(100));
    await scene.until(() => scene.running() === 100);
    scene.cloud.createsPerMinute = 91;
    scene.preempt(...Object.keys(scene.ids()));
    expect(await scene.until(() => scene.running() === 100)).toBeLessThan(6 * minute);
    expect(scene.cloud.asks.filter(({ refusal }) => refusal)).toEqual([]);
  });

  test("a run that hangs on a slice lost under it is ended, long before its deadline", async () => {
    const scene = await launched({ quota: { p: pods(1) }, roles: { job: {} } }, { create: () => second });
    scene.world.delays.init = () => 30 * second;
    scene.preempt("p-1");
    await scene.until(() => scene.node("p-1")?.seen.phase === "up" && scene.host("p-1-w0").inits.length > 0);
    scene.preempt("p-1");
    expect(await scene.until(() => scene.running() === 1)).toBeLessThan(6 * minute);
    expect(scene.said("abort")).toHaveLength(1);
  });

  test("a node that a person has stopped is reported, and left alone", async () => {
    const scene = await launched(fleet(2));
    scene.cloud.update(scene.node("a-1"), { state: "STOPPED" });
    expect([(await scene.wait(30 * minute)).deleted(), scene.incidents()]).toEqual([[], ["unusable"]]);
  });

  test("another stack's node that takes a slice's name is left alone, even when it is dead", async () => {
    const scene = await launched(fleet(2));
    const { seen } = scene.node("a-1");
    scene.cloud.vanish(scene.node("a-1"));
    scene.cloud.buildForeign(seen, "theirs");
    (await scene.wait(5 * minute)).cloud.preempt(scene.cloud.get(seen));
    expect((await scene.wait(10 * minute)).cloud.get(seen).seen.state).toBe("PREEMPTED");
    expect(scene.troubles()).toEqual([expect.stringContaining("belongs to another stack")]);
  });
});

describe("crashes and company", () => {
  test.each([1, 30, 63, 66, 70, 150, 247, 250, 252])(
    "a watchdog killed %is into a repair finishes it",
    async (seconds) => {
      const scene = await launched(fleet(2));
      scene.preempt("a-1");
      (await scene.wait(seconds * second)).world.killWatchdog();
      scene.world.startWatchdog();
      await scene.wait(6 * minute);
      expect([scene.running(), scene.deleted(), scene.cloud.asks.length]).toEqual([2, ["a-1"], 3]);
      expect(scene.incidents()).toEqual(["preempted"]);
    },
  );

  test("its counts survive, so a hopeless job gets no fresh budget from a crash", async () => {
    const scene = await launched(fleet(1));
    scene.world.broken.set("serve job", "ValueError");
    scene.exit("job/0", 1);
    for (let kills = 0; kills < 20; kills++) {
      (await scene.wait(35 * second)).world.killWatchdog();
      scene.world.startWatchdog();
    }
    expect(scene.starts("job/0")).toHaveLength(6);
  });

  test("a watchdog that has just started gives a silent host its whole time", async () => {
    const scene = await launched(fleet(2));
    scene.host("a-1").freeze();
    (await scene.wait(50 * second)).world.killWatchdog();
    (await scene.wait(hour)).world.startWatchdog();
    expect(await scene.until(() => scene.said("delete").length > 0)).toBeGreaterThanOrEqual(minute);
  });

  test("it runs no Pulumi beside a person's run, and keeps to what that run asked for", async () => {
    const scene = await launched(fleet(2));
    scene.world.delays.init = () => 2 * minute;
    const run = await scene.up(fleet(2, { command: "serve new" }), "pulumi up");
    scene.cloud.vanish(scene.node("a-2"));
    scene.preempt("a-1");
    await scene.wait(minute);
    expect([scene.said("repair"), run.done]).toEqual([[], false]);
    scene.world.stack.run.kill();
    await scene.until(() => scene.running() === 2);
    expect(["job/0", "job/1"].map((job) => scene.ranks(job)[0].spec.command)).toEqual(["serve new", "serve new"]);
  });

  test("it finishes an up that was killed: slices that left the config are released", async () => {
    const scene = await launched(fleet(3));
    await scene.up(fleet(2));
    await scene.until(() => scene.world.stack.ledger.desired.config.quota.a.count === 2);
    scene.world.stack.run.kill();
    await scene.wait(5 * minute);
    expect([Object.keys(scene.ids()), scene.running(), scene.incidents()]).toEqual([["a-1", "a-2"], 2, []]);
  });

  test.each(["pulumi up", "tpu-fleet up"])("slices that %s adds or replaces are no incident", async (how) => {
    const scene = await launched(fleet(1));
    await scene.up({ ...fleet(2), quota: { a: vms(2, { capacity: "on-demand" }) } }, how);
    expect([(await scene.wait(6 * minute)).running(), scene.deleted(), scene.incidents()]).toEqual([2, ["a-1"], []]);
  });

  test("it never applies an edit that was refused", async () => {
    const scene = await launched({ ...fleet(2), quota: { a: vms(2, { protect: true }) } });
    const run = await scene.up({ ...fleet(1), quota: { a: vms(1, { protect: true }) } });
    scene.preempt("a-2");
    expect([run.value.error, (await scene.wait(6 * minute)).running()]).toEqual([
      expect.stringContaining("protect"),
      2,
    ]);
  });

  test("two watchdogs restart a crash once, and replace a lost slice once", async () => {
    const scene = await launched(fleet(2));
    scene.world.startWatchdog("second watchdog");
    (await scene.wait(minute)).exit("job/0", 1);
    scene.preempt("a-2");
    await scene.wait(6 * minute);
    expect([scene.running(), scene.referee.starts.length, scene.cloud.asks.length]).toEqual([2, 4, 3]);
  });

  test("an idle watchdog says nothing, runs nothing and polls at its ease", async () => {
    const scene = await launched(fleet(3));
    scene.world.idleMs = 5 * second;
    await scene.wait(20 * minute);
    expect([scene.events, scene.world.decision.expecting]).toEqual([[], false]);
  });
});

describe("decide", () => {
  /** Its arguments and its answer, in each round but the first. */
  async function callsDuring(harm) {
    const scene = new Scene();
    const calls = [];
    scene.world.onRound = ({ seen, at, decision }) =>
      calls.push({ args: structuredClone([seen, calls.at(-1)?.decision.history, at]), decision });
    await scene.up({ quota: { a: vms(4) }, roles: { head: {}, job: { count: 2, needs: ["head"] } } });
    harm(await scene.wait(5 * minute));
    await scene.wait(10 * minute);
    return calls.slice(1);
  }

  test("changes none of its arguments, answers alike when it has nothing remembered, and its history can be saved", async () => {
    const calls = await callsDuring((scene) => {
      scene.preempt(scene.where("head/0"));
      scene.host(scene.where("job/1")).spoil();
    });
    expect(calls.length).toBeGreaterThan(20);
    for (const { args, decision } of calls) {
      const before = structuredClone(args);
      expect(decide(...args)).toEqual(decision);
      expect(args).toEqual(before);
      expect(openHistory(JSON.parse(JSON.stringify(storeHistory(decision.history))))).toEqual(decision.history);
    }
  });

  test("carries no count over to a new fleet in the same stack", async () => {
    const [observation, history, now] = (await callsDuring((scene) => scene.exit("job/0", 1))).findLast(
      ({ args }) => args[1].jobs["d/job/0"]?.failures === 1 && args[0].outcomes.length > 0,
    ).args;
    const failuresIn = (id) =>
      decide({ ...observation, ledger: { ...observation.ledger, id } }, history, now).history.jobs["d/job/0"].failures;
    expect([failuresIn(observation.ledger.id), failuresIn("another")]).toEqual([1, 0]);
  });
});

test.each([1, 3, 6, 9])("a slice whose job ends %i s into an up that has more work for it is kept", async (seconds) => {
  const quota = { a: vms(2, { idle: "release" }) };
  const scene = await launched({ quota, roles: { job: {} } }, { run: () => 20 * second });
  const before = scene.ids();
  scene.world.up(configOf({ quota, roles: { job: {}, next: { after: ["job"] } } }));
  (await scene.wait(seconds * second)).exit("job/0", 0);
  await scene.until(() => scene.where("next/0"));
  expect([scene.ids(), scene.deleted()]).toEqual([before, []]);
});

describe("under a lock that was left on another machine", () => {
  async function locked(config) {
    const scene = await launched(config);
    scene.world.stack.staleLock = "someone@laptop";
    scene.world.stack.written();
    return scene.wait(minute);
  }

  test("a preempted replica reaches its spare at once, and the slice that cannot be created is an incident", async () => {
    const scene = await locked({ quota: { a: vms(2) }, roles: { job: {} } });
    expect(scene.incidents()).toEqual([]);
    scene.preempt("a-1");
    expect(await scene.until(() => scene.where("job/0") === "a-2")).toBeLessThan(10 * second);
    expect([(await scene.wait(2 * minute)).incidents(), scene.deleted()]).toEqual([["preempted", "locked"], ["a-1"]]);
  });

  test("a sweep runs to its end, and its slices are released", async () => {
    const job = { command: "exit 0 after 600", matrix: { N: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12] } };
    const scene = await locked({ quota: { a: vms(1, { idle: "release" }) }, roles: { job } });
    await scene.wait(3 * hour);
    expect([scene.referee.finishes.size, scene.referee.starts.length, scene.world.nodes()]).toEqual([12, 12, []]);
  });

  test("the grant's end releases every TPU", async () => {
    const scene = await locked({
      quota: { a: vms(2) },
      roles: { job: {} },
      limits: { expires: "2030-01-01T01:00:00Z" },
    });
    expect((await scene.wait(hour)).world.nodes()).toEqual([]);
  });
});
