import { describe, expect, test } from "vitest";
import { deviceError } from "../simulation/model/machine.ts";
import { configOf, gaps, hour, launched, minute, pods, Scene, second, vms } from "./scene.ts";

const lone = (role = {}) => ({ quota: { a: vms(1) }, roles: { job: role } });
const five = (role = {}) => ({ quota: { a: vms(5) }, roles: { job: { count: 5, ...role } } });
const pod = (role = {}) => ({ quota: { p: pods(1) }, roles: { job: role } });

function failEverywhere(scene, log) {
  scene.world.broken.set("serve job", log);
  for (const machine of scene.world.machines()) for (const job of machine.running) machine.exit(job, 1, log);
}

describe("the ladder", () => {
  test("a crash is restarted at once, with no Pulumi run and no TPU lost", async () => {
    const scene = await launched(lone());
    scene.exit("job/0", 1, "ValueError: nan");
    expect(await scene.until(() => scene.where("job/0"))).toBeLessThanOrEqual(2 * second);
    expect(scene.events.find(({ kind }) => kind === "crashed").log).toBe("ValueError: nan");
    expect([scene.said("repair"), scene.deleted()]).toEqual([[], []]);
  });

  test("the wait between restarts doubles, with jitter that differs between replicas", async () => {
    const scene = await launched(five());
    failEverywhere(scene, "ValueError");
    await scene.wait(10 * minute);
    // Each attempt takes 8s to fail, and about a second to be stopped and started.
    const waits = (replica) => gaps(scene.starts(replica).slice(1)).map((ms) => ms / second - 9);
    expect(waits("job/0")).toHaveLength(4);
    for (const [i, wait] of waits("job/0").entries()) {
      expect(wait).toBeGreaterThanOrEqual(10 * 2 ** i);
      expect(wait).toBeLessThanOrEqual(12.5 * 2 ** i + 1);
    }
    expect(waits("job/1")).not.toEqual(waits("job/0"));
  });

  test("a bad machine gets three restarts, and only then a new slice", async () => {
    const scene = await launched(five());
    scene.host(scene.where("job/2")).spoil();
    await scene.wait(10 * minute);
    const steps = scene.said("crashed").map((line) => /restarting|setting|replaced/.exec(line)[0]);
    expect(steps).toEqual(["restarting", "restarting", "restarting", "replaced"]);
    expect([scene.deleted(), scene.running()]).toEqual([["a-3"], 5]);
  });

  test.each([
    [11, 1],
    [9, 0],
  ])("of a job that crashes every %i minutes, %i is still running after ten crashes", async (minutes, running) => {
    const scene = await launched(lone({ command: `exit 1 after ${minutes * 60}` }));
    await scene.wait(10 * minutes * minute);
    expect([scene.running(), scene.deleted()]).toEqual([running, []]);
  });

  test("a job that was given up on runs again once a person changes it", async () => {
    const scene = await launched(lone({ command: "exit 1 after 1", restarts: 1 }));
    expect(scene.running()).toBe(0);
    await scene.up(lone({ restarts: 1 }));
    await scene.wait(minute);
    expect([scene.running(), scene.troubles()]).toEqual([1, []]);
  });
});

describe("whose fault", () => {
  test("a lone job that always exits 1 stops after its restarts, shows its log, and costs no TPU", async () => {
    const scene = await launched(lone());
    failEverywhere(scene, "KeyError: 'loss'");
    await scene.wait(hour);
    expect([scene.starts("job/0").length, scene.deleted()]).toEqual([6, []]);
    expect(scene.events.find(({ kind }) => kind === "gave-up").log).toBe("KeyError: 'loss'");
    expect(scene.incidents()).toEqual(["crashed", "gave-up"]);
    expect(scene.troubles()).toEqual([expect.stringMatching(/^gave-up: .*run tpu-fleet restart/)]);
  });

  test.each(["ValueError", deviceError])("the same crash on every slice replaces none: %s", async (log) => {
    const scene = await launched(five());
    failEverywhere(scene, log);
    await scene.wait(30 * minute);
    expect([scene.deleted(), scene.said("gave-up").length]).toEqual([[], 5]);
  });

  test("a lone job with a device error gets a new slice", async () => {
    const scene = await launched(lone());
    scene.host("a-1").spoil();
    await scene.wait(10 * minute);
    expect([scene.deleted(), scene.running()]).toEqual([["a-1"], 1]);
  });

  test("a verdict from before the watchdog was restarted does not cost the slice that has since taken the job", async () => {
    const scene = await launched(five());
    scene.host("a-2").spoil();
    await scene.until(() => scene.deleted().length > 0);
    scene.world.killWatchdog();
    (await scene.wait(5 * minute)).world.up(configOf(five()), "pulumi up");
    await scene.until(() => scene.running() === 5);
    const ids = scene.ids();

    // Its host is the last to answer the new watchdog.
    scene.host("a-2").dialMs = 20 * second;
    scene.world.startWatchdog();
    expect((await scene.wait(10 * second)).cloud.list().nodes.map(({ state }) => state)).toEqual(
      Array(5).fill("READY"),
    );
    expect((await scene.wait(10 * minute)).ids()).toEqual(ids);
  });

  test("running out of memory is the job's fault, not the device's", async () => {
    const scene = await launched(lone());
    failEverywhere(scene, "XlaRuntimeError: RESOURCE_EXHAUSTED: Ran out of memory in memory space hbm on TPU device");
    expect((await scene.wait(30 * minute)).deleted()).toEqual([]);
  });

  test.each([
    "FileNotFoundError: [Errno 2] No such file or directory: '/data/tpu/shard-1'",
    "Segmentation fault",
    "Killed",
    "ls: cannot access '/dev/accel*': No such file or directory",
    "RuntimeError: TPU initialization failed: open(/dev/accel0): Operation not permitted",
    "WARNING: TPU initialization failed: open(/dev/vfio/0): Device or resource busy\nTraceback:\nKeyError: 'loss'",
  ])("one of two replicas that keeps failing is given up on, and keeps its TPU: %s", async (log) => {
    const scene = await (await launched({ quota: { a: vms(2) }, roles: { job: { count: 2 } } })).wait(30 * minute);
    scene.world.broken.set("d/job/1", log);
    scene.exit("job/1", 1, log);
    await scene.wait(hour);
    expect([scene.deleted(), scene.running(), scene.incidents()]).toEqual([[], 1, ["crashed", "gave-up"]]);
  });

  test.each([
    "jax.errors.JaxRuntimeError: UNKNOWN: TPU initialization failed: open(/dev/vfio/0): Device or resource busy",
    "Failed to initialize TPU system with error: FAILED_PRECONDITION\nRuntimeError: No accelerator found",
    "No TPU devices found, falling back to CPU\nTraceback:\nAssertionError",
    "uncorrectable ECC error\nValueError: loss is nan",
  ])("a device error on one slice gets it replaced: %s", async (log) => {
    const scene = await (await launched(five())).wait(30 * minute);
    scene.host("a-2").spoil(log);
    await scene.wait(10 * minute);
    expect([scene.deleted(), scene.running()]).toEqual([["a-2"], 5]);
  });

  test("one device error among ordinary ones is no evidence", async () => {
    const scene = await launched(lone());
    for (const log of ["KeyError", "KeyError", "KeyError", deviceError]) {
      await scene.until(() => scene.where("job/0"));
      scene.exit("job/0", 1, log);
    }
    expect([(await scene.wait(10 * minute)).deleted(), scene.running()]).toEqual([[], 1]);
  });

  test("a peer that crashed once and has run since still shows up a bad machine", async () => {
    const scene = await launched({ quota: { a: vms(2) }, roles: { job: { count: 2 } } });
    scene.exit("job/0", 1);
    scene.host("a-2").spoil();
    await scene.wait(10 * minute);
    expect([scene.deleted(), scene.running()]).toEqual([["a-2"], 2]);
  });

  test("a peer that may be hung is no witness, so an outage that hangs one and crashes another costs no TPU", async () => {
    const scene = await launched({ quota: { a: vms(2) }, roles: { job: { count: 2, heartbeat: "30m" } } });
    scene.host("a-1").hang(scene.ranks("job/0")[0]);
    scene.world.broken.set("serve job", "ConnectionError");
    scene.exit("job/1", 1);
    expect((await scene.wait(20 * minute)).deleted()).toEqual([]);
  });

  test("peers that have finished are no witnesses, so the last replica's error costs no TPU", async () => {
    const scene = await launched(five());
    for (const index of [0, 1, 2, 3]) scene.exit(`job/${index}`, 0);
    failEverywhere(await scene.wait(minute), "ValueError");
    expect((await scene.wait(30 * minute)).deleted()).toEqual([]);
  });

  test("a job that fails on its new slice too is given up on, and gets no third", async () => {
    const scene = await launched(lone());
    scene.cloud.onReady = ({ machines }) => machines[0].spoil();
    scene.host("a-1").spoil();
    await scene.wait(hour);
    expect([scene.deleted(), scene.said("gave-up").length]).toEqual([["a-1"], 1]);
  });

  test("a helper that keeps failing never costs the slice that it shares", async () => {
    const scene = await launched({ quota: { a: vms(2) }, roles: { job: { count: 2 }, board: { alongside: "job" } } });
    for (let crashes = 0; crashes < 6; crashes++) {
      await scene.until(() => scene.where("board/0"));
      scene.exit("board/0", 1, deviceError);
    }
    await scene.wait(10 * minute);
    expect([scene.deleted(), scene.starts("job/0").length]).toEqual([[], 1]);
  });

  test("a crash while a needed role is down is not counted, and waits for that role", async () => {
    const scene = await launched({ quota: { a: vms(2) }, roles: { head: {}, job: { needs: ["head"], restarts: 0 } } });
    scene.preempt(scene.where("head/0"));
    (await scene.wait(10 * second)).exit("job/0", 1);
    await scene.until(() => scene.where("job/0"));
    expect([scene.running(), scene.said("gave-up")]).toEqual([2, []]);
  });
});

describe("finishing", () => {
  test("exit 0 on every rank is never run again, even after a preemption", async () => {
    const scene = await (await launched(pod({ command: "exit 0 after 300" }))).wait(5 * minute);
    scene.preempt("p-1");
    await scene.wait(10 * minute);
    expect([scene.starts("job/0").length, scene.node("p-1").seen.state]).toEqual([1, "READY"]);
  });

  test("nor if the slice is lost and the watchdog killed before the ledger has the news", async () => {
    const scene = await launched(lone());
    scene.world.planError = "the store answered 503";
    scene.exit("job/0", 0);
    (await scene.wait(second)).world.killWatchdog();
    scene.world.planError = undefined;
    scene.preempt("a-1");
    scene.world.startWatchdog();
    expect(scene.world.stack.ledger.finished).toEqual({});
    expect((await scene.wait(10 * minute)).starts("job/0")).toHaveLength(1);
  });

  test("exit 0 on some ranks is not finished", async () => {
    const scene = await launched(pod());
    for (const rank of [0, 1, 2]) scene.exit("job/0", 0, "", rank);
    (await scene.wait(minute)).exit("job/0", 1, "", 3);
    expect([(await scene.wait(minute)).where("job/0"), scene.said("finished")]).toEqual(["p-1", []]);
  });

  test("exit 0 after a notice is not finished", async () => {
    const scene = await launched(lone());
    scene.host("a-1").notice();
    expect([(await scene.wait(minute)).starts("job/0").length, scene.said("finished")]).toEqual([2, []]);
  });

  test("a new runId runs it again", async () => {
    const scene = await launched(lone({ command: "exit 0 after 10" }));
    await scene.up(lone({ command: "exit 0 after 10", runId: "2" }));
    expect((await scene.wait(5 * minute)).starts("job/0")).toHaveLength(2);
  });
});

describe("gangs", () => {
  test("a relaunch waits for a host that is slow to let go, and names the host that failed first", async () => {
    const scene = await launched(pod());
    scene.host("p-1-w1").stopMs = 20 * second;
    scene.exit("job/0", 1, "", 2);
    (await scene.wait(500)).exit("job/0", 1, "the coordinator is gone", 0);
    expect(await scene.until(() => scene.where("job/0"))).toBeGreaterThanOrEqual(20 * second);
    expect(scene.said("crashed")).toEqual([expect.stringContaining("p-1-w2 exited 1 first")]);
  });

  test("no rank starts until a host that boots 3 minutes late is set up", async () => {
    const boots = [0, 0, 3 * minute, 0];
    const scene = new Scene({ boot: () => boots.shift() });
    await scene.up(pod());
    expect(await scene.until(() => scene.ranks("job/0").length > 0)).toBeGreaterThan(6 * minute);
    expect([(await scene.wait(second)).where("job/0"), scene.deleted()]).toEqual(["p-1", []]);
  });

  test("ranks that are saving their work after a notice are not cut short", async () => {
    const scene = await launched(pod());
    scene.host("p-1-w3").stopMs = 25 * second;
    for (const machine of scene.world.machines()) machine.notice();
    expect((await scene.wait(20 * second)).ranks("job/0")).toMatchObject([{ record: { stopped: false } }]);
    expect((await scene.wait(10 * second)).where("job/0")).toBe("p-1");
  });

  test.each([
    ["is a few seconds late is waited for", 5 * second, 2],
    ["never starts has its gang restarted", undefined, 3],
  ])("in a restart by someone else, a host that %s", async (_, lateMs, attempt) => {
    const scene = await launched({ ...pod(), watchdog: { backoff: "60s" } });
    const { clock } = scene.world;
    const { hash } = scene.ranks("job/0")[0].record;
    const [late, ...prompt] = scene.node("p-1").machines;
    scene.world.killWatchdog();
    for (const machine of [late, ...prompt]) clock.spawn(machine.stop({ replica: "d/job/0", hash, attempt: 1 }));
    await scene.wait(minute);
    for (const machine of prompt) clock.spawn(machine.start({ replica: "d/job/0", hash, attempt: 2 }, 1, "person"));
    (await scene.wait(second)).world.startWatchdog();
    if (lateMs) {
      await scene.wait(lateMs);
      clock.spawn(late.start({ replica: "d/job/0", hash, attempt: 2 }, 1, "person"));
    }
    const ranks = (await scene.wait(2 * minute)).ranks("job/0");
    expect(ranks.map(({ record }) => record.attempt)).toEqual(Array(4).fill(attempt));
  });

  test("a gang that cannot be stopped on one host is started on none, and someone is told", async () => {
    const scene = await launched(pod());
    const host = scene.host("p-1-w2");
    host.stop = function* () {
      yield second;
      return "process 7 survives SIGKILL";
    };
    scene.exit("job/0", 143);
    expect((await scene.wait(30 * second)).incidents()).toEqual([]);
    expect((await scene.wait(30 * second)).incidents()).toEqual(["restart-failed"]);
    expect((await scene.wait(hour)).incidents()).toEqual(["restart-failed"]);
    expect(scene.troubles()).toEqual([expect.stringMatching(/survives SIGKILL.*tpu-fleet replace p-1/)]);
    expect([scene.starts("job/0").length, scene.deleted()]).toEqual([1, []]);
    delete host.stop;
    expect([(await scene.wait(minute)).where("job/0"), scene.troubles()]).toEqual(["p-1", []]);
  });

  test("a gang that cannot be started on one host is one incident, however often the others start", async () => {
    const scene = await launched(pod());
    const host = scene.host("p-1-w2");
    host.start = function* () {
      yield second;
      return "cannot write its record";
    };
    scene.exit("job/0", 143);
    expect((await scene.wait(hour)).incidents()).toEqual(["restart-failed"]);
    expect(scene.troubles()).toEqual([expect.stringMatching(/cannot be restarted.*cannot write its record/)]);
    delete host.start;
    expect([(await scene.wait(10 * minute)).where("job/0"), scene.troubles(), scene.deleted()]).toEqual([
      "p-1",
      [],
      [],
    ]);
  });

  test("a replica of one host is restarted without its neighbours on the pod", async () => {
    const scene = await launched(pod({ per: "host", count: 4 }));
    scene.exit("job/1", 1);
    expect([(await scene.wait(minute)).running(), scene.referee.starts.length]).toEqual([4, 5]);
  });

  test("a host that is wiped while its gang waits to restart does not start alone", async () => {
    const scene = await launched({ ...pod(), watchdog: { backoff: "60s" } });
    scene.exit("job/0", 1);
    (await scene.wait(10 * second)).exit("job/0", 1);
    (await scene.wait(5 * second)).host("p-1-w1").wipe(second);
    await scene.until(() => scene.ranks("job/0").length > 0);
    expect((await scene.wait(second)).ranks("job/0").map(({ record }) => record.attempt)).toEqual([3, 3, 3, 3]);
  });
});

describe("hangs", () => {
  test("a stale heartbeat on one host restarts every host", async () => {
    const scene = await launched(pod({ heartbeat: "2m" }));
    const job = scene.ranks("job/0")[2];
    job.machine.hang(job);
    expect((await scene.wait(115 * second)).starts("job/0")).toHaveLength(1);
    expect((await scene.wait(20 * second)).referee.starts).toHaveLength(8);
    expect(scene.said("hung")).toEqual([expect.stringContaining(`no heartbeat from ${job.machine.host}`)]);
  });
});
