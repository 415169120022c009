import { describe, expect, test } from "vitest";
import { gaps, hour, launched, minute, pods, Scene, second, vms } from "./scene.ts";

const fleet = (count, more = {}) => ({ quota: { a: vms(count) }, roles: { job: { count } }, ...more });
const pod = { quota: { p: pods(1) }, roles: { job: {} } };
const silence = (scene, hosts, on = true) => {
  for (const host of hosts) scene.host(host).silence(on);
  return scene;
};

/** Its hosts have never published a pulse, so SSH is all that there is to go by. */
async function pulseless(config) {
  const scene = new Scene();
  scene.cloud.onReady = ({ machines }) => {
    for (const machine of machines) machine.pulseless = true;
  };
  await scene.up(config);
  await scene.wait(5 * minute);
  scene.events.length = 0;
  return scene;
}

describe("silence, of hosts with no pulse", () => {
  test.each([20, 55])("a blip of %i seconds changes nothing", async (seconds) => {
    const scene = await silence(await pulseless(pod), ["p-1-w2"]).wait(seconds * second);
    await silence(scene, ["p-1-w2"], false).wait(5 * minute);
    expect([scene.said(), scene.starts("job/0").length]).toEqual([[], 1]);
  });

  test("one host of four that stays silent gets its pod replaced, although the API says READY", async () => {
    const scene = silence(await pulseless(pod), ["p-1-w2"]);
    expect(await scene.until(() => scene.deleted().length > 0)).toBeLessThan(90 * second);
    await scene.wait(6 * minute);
    expect([scene.starts("job/0").length, scene.where("job/0"), scene.incidents()]).toEqual([2, "p-1", ["silent"]]);
  });

  test("a person's up, which may run where some hosts cannot be reached, replaces none for it", async () => {
    const scene = await pulseless(fleet(2));
    scene.world.killWatchdog();
    scene.world.startWatchdog("watchdog", { action: { kind: "abort", why: "" } });
    await silence(scene, ["a-1"]).wait(hour);
    expect([scene.deleted(), scene.incidents()]).toEqual([[], ["hold", "silent"]]);
  });

  test("a host that answers at the last moment is spared", async () => {
    const scene = silence(await pulseless(fleet(2)), ["a-1"]);
    await scene.until(() => scene.said("delete").length > 0);
    await silence(scene, ["a-1"], false).wait(5 * minute);
    expect([scene.deleted(), scene.said("spared").length]).toEqual([[], 1]);
  });

  test("a host that has only just gone quiet does not stand in for one that has come back", async () => {
    const scene = await silence(await pulseless(pod), ["p-1-w0"]).wait(50 * second);
    await silence(scene, ["p-1-w2"]).until(() => scene.said("delete").length > 0);
    await silence(scene, ["p-1-w0"], false).wait(25 * second);
    expect((await silence(scene, ["p-1-w2"], false).wait(5 * minute)).deleted()).toEqual([]);
  });

  test("a delete that fails is reported, and forgotten if the host comes back", async () => {
    const scene = silence(await pulseless(fleet(2)), ["a-1"]);
    scene.cloud.remove = () => "the API answered 503";
    expect((await scene.wait(3 * minute)).troubles()).toEqual([expect.stringContaining("503")]);
    expect((await silence(scene, ["a-1"], false).wait(minute)).troubles()).toEqual([]);
  });

  test("a silent slice's replica moves to a spare only once that slice is gone, as its job may run on", async () => {
    const scene = await pulseless({ quota: { a: vms(2) }, roles: { job: {} } });
    scene.cloud.stuck.delete.set("a-1", 10 * minute);
    const { id } = scene.node("a-1").seen;
    await silence(scene, ["a-1"]).until(() => scene.where("job/0") === "a-2");
    expect(scene.node("a-1")?.seen.id).not.toBe(id);
  });

  test("new nodes that never answer are replaced three times, and then left alone", async () => {
    const scene = await pulseless(fleet(2));
    scene.cloud.onReady = ({ machines }) => machines[0].silence(true);
    await silence(scene, ["a-1"]).wait(90 * minute);
    expect(scene.deleted()).toEqual(["a-1", "a-1", "a-1"]);
    expect(scene.troubles()).toEqual([expect.stringContaining("3 replacements did not help")]);
  });
});

describe("hosts that are alive", () => {
  test("maintenance is waited out, and the job runs again on wiped disks at new addresses", async () => {
    const scene = await launched(pod);
    scene.cloud.maintain(scene.node("p-1"), 30 * minute);
    expect((await scene.wait(29 * minute)).troubles()).toEqual([expect.stringMatching(/^maintenance/)]);
    expect([(await scene.wait(2 * minute)).where("job/0"), scene.deleted()]).toEqual(["p-1", []]);
  });

  test("a host that takes five minutes to boot after maintenance is not sick", async () => {
    const scene = await launched(fleet(2));
    scene.world.delays.boot = () => 5 * minute;
    scene.cloud.maintain(scene.node("a-1"), minute);
    expect([(await scene.wait(7 * minute)).running(), scene.deleted()]).toEqual([2, []]);
  });

  test.each([
    ["powerOn", "p-1-w1", pod],
    ["wipe", "p-1-w1", pod],
    ["powerOn", "a-1", fleet(1)],
    ["wipe", "a-1", fleet(1)],
  ])("after %s, %s is set up again, free of charge", async (fault, host, config) => {
    const scene = await launched(config);
    scene.host(host)[fault](30 * second);
    await scene.wait(minute);
    expect([scene.running(), scene.starts("job/0").length, scene.deleted()]).toEqual([1, 2, []]);
    expect([scene.said("unset"), scene.incidents()]).toEqual([[expect.stringContaining(host)], []]);
  });

  test("a spare that is wiped is set up again", async () => {
    const scene = await launched({ quota: { a: vms(2) }, roles: { job: {} } });
    scene.host("a-2").wipe(10 * second);
    expect((await scene.wait(minute)).host("a-2").initialized).toBe(true);
  });

  test("a key that is accepted after 45 seconds is waited for", async () => {
    const scene = new Scene();
    scene.cloud.onReady = ({ machines: [machine] }) => {
      machine.refuse("denied");
      scene.world.clock.after(45 * second, () => machine.refuse(undefined));
    };
    await scene.up(fleet(1));
    expect([(await scene.wait(5 * minute)).running(), scene.incidents()]).toEqual([1, []]);
  });

  test("one that is never accepted fails a plain up, with the likely cause", async () => {
    const scene = new Scene();
    scene.cloud.onReady = ({ machines }) => machines[0].refuse("denied");
    const run = await scene.up(fleet(1), "pulumi up");
    await scene.until(() => run.done);
    expect(run.value.error).toMatch(/^a-1 was not reached within 5m: .*OS Login/);
  });

  test.each(["denied", "stranger"])("a host that is %s for good is reported once, and never replaced", async (kind) => {
    const scene = await launched(fleet(2));
    scene.host("a-1").refuse(kind);
    expect([(await scene.wait(hour)).deleted(), scene.incidents()]).toEqual([[], [kind]]);
  });

  test("a report from another machine's disk is not believed", async () => {
    const scene = await launched(fleet(2));
    const machine = scene.host("a-1");
    const truth = machine.report();
    machine.report = () => ({ ...truth, node: "999", jobs: [{ ...truth.jobs[0], state: "ended", exitCode: 0 }] });
    expect([(await scene.wait(minute)).said("finished"), scene.deleted()]).toEqual([[], []]);
  });

  test("a disk that is 95% full is named, and nothing is done to it", async () => {
    const scene = await launched(fleet(1));
    scene.host("a-1").diskPercent = 95;
    expect((await scene.wait(minute)).troubles()).toEqual([expect.stringContaining("a-1: its disk is 95% full")]);
    expect([scene.starts("job/0").length, scene.deleted()]).toEqual([1, []]);
  });

  test("a set-up that fails is tried again, more and more slowly, and never costs the TPU", async () => {
    const scene = await launched(fleet(1));
    scene.world.registryDown = true;
    scene.host("a-1").wipe(second);
    await scene.wait(30 * minute);
    expect(gaps(scene.host("a-1").inits).at(-1)).toBeGreaterThan(5 * minute);
    expect([scene.deleted(), scene.incidents()]).toEqual([[], ["set-up-failed"]]);
    scene.world.registryDown = false;
    expect(await scene.until(() => scene.running() === 1)).toBeLessThan(7 * minute);
  });
});

describe("brakes", () => {
  test.each([
    [10, 2, 2],
    [10, 3, 0],
    [6, 2, 2],
    [5, 2, 0],
    [2, 1, 1],
  ])("of %i slices, %i silent ones lead to %i deletes", async (count, silent, deletes) => {
    const scene = await pulseless(fleet(count));
    for (let n = 1; n <= silent; n++) scene.host(`a-${n}`).silence(true);
    expect((await scene.wait(10 * minute)).deleted()).toHaveLength(deletes);
    expect(scene.said("hold").join()).toMatch(deletes ? /^$/ : /slices look sick, and maxSick allows/);
  });

  test("slices that go silent one after another do not slip under the brake", async () => {
    const scene = await pulseless(fleet(5));
    for (const host of ["a-1", "a-2", "a-3"]) await silence(scene, [host]).wait(30 * second);
    expect((await scene.wait(10 * minute)).deleted()).toEqual([]);
  });

  test("another stack's node does not count towards maxSick", async () => {
    const scene = await pulseless(fleet(6));
    const taken = scene.node("a-6");
    scene.cloud.vanish(taken);
    scene.cloud.buildForeign(taken.seen, "theirs");
    expect((await silence(scene, ["a-1", "a-2"]).wait(10 * minute)).deleted()).toEqual([]);
  });

  test("when no host answers, the watchdog suspects itself, whatever maxSick allows", async () => {
    const scene = await pulseless(fleet(3, { watchdog: { maxSick: "100%" } }));
    scene.world.cut("hosts");
    expect((await scene.wait(hour)).deleted()).toEqual([]);
    expect(scene.said("hold")).toEqual([expect.stringContaining("may be cut off")]);
    scene.world.cut(undefined);
    expect([(await scene.wait(minute)).troubles(), scene.referee.starts.length]).toEqual([[], 3]);
  });

  test("once the brake lifts, a host that is still silent gets its whole time again", async () => {
    const scene = await silence(await pulseless(fleet(5)), ["a-1", "a-2"]).wait(10 * minute);
    const waitedMs = await silence(scene, ["a-2"], false).until(() => scene.said("delete").length > 0);
    expect(waitedMs).toBeGreaterThanOrEqual(minute);
  });

  test("a preempted slice is replaced while the brake holds", async () => {
    const scene = await silence(await pulseless(fleet(5)), ["a-1", "a-2"]).wait(2 * minute);
    scene.preempt("a-5");
    expect([(await scene.wait(6 * minute)).deleted(), scene.running()]).toEqual([["a-5"], 5]);
  });

  test("while the API answers 401, nothing is judged missing, one alert goes out, and jobs are still restarted", async () => {
    const scene = await pulseless(fleet(3));
    scene.world.failApi("the API answered 401");
    scene.preempt("a-3");
    (await scene.wait(minute)).exit("job/0", 42);
    await scene.wait(20 * minute);
    expect([scene.deleted(), scene.said("repair"), scene.running()]).toEqual([[], [], 2]);
    expect(scene.incidents().filter((kind) => kind === "blind")).toHaveLength(1);
    scene.world.failApi(undefined);
    expect((await scene.wait(6 * minute)).running()).toBe(3);
  });

  test("one failed call to the API is no incident", async () => {
    const scene = await pulseless(fleet(1));
    scene.world.idleMs = 5 * second;
    scene.world.failApi("the API answered 503");
    (await scene.wait(5 * second)).world.failApi(undefined);
    expect((await scene.wait(minute)).said()).toEqual([]);
  });
});

test("a pod that is replaced for one dead host has the evidence of the others saved, though its job has a spare", async () => {
  const scene = await launched({ quota: { a: pods(2) }, roles: { job: {} } });
  scene.host("a-1-w3").freeze();
  await scene.until(() => scene.where("job/0") === "a-2");
  const saved = [...scene.world.files.keys()].filter((name) => name.startsWith("evidence/"));
  expect(saved.map((name) => name.match(/a-1-w\d/)[0]).sort()).toEqual(["a-1-w0", "a-1-w1", "a-1-w2"]);
});
