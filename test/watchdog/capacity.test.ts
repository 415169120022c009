import { describe, expect, test } from "vitest";
import { day, gaps, hour, launched, minute, Scene, second, vms, zoneA, zoneB } from "./scene.ts";

const fleet = (pool, replicas = pool.count) => ({ quota: { a: pool }, roles: { job: { count: replicas } } });
const zonesOf = (scene) => scene.world.nodes().map(({ seen }) => seen.zone);
const askTimes = (scene, from) => scene.cloud.asks.filter(({ at }) => at > from).map(({ at }) => at);

describe("spares and release", () => {
  test("a lost slice's replica starts on a spare without waiting for the cloud, and stays there", async () => {
    const scene = await launched(fleet(vms(3), 2));
    scene.preempt("a-1");
    expect(await scene.until(() => scene.where("job/0") === "a-3")).toBeLessThan(15 * second);
    await scene.wait(10 * minute);
    expect([scene.where("job/0"), scene.host("a-1").initialized, scene.host("a-1").running]).toEqual(["a-3", true, []]);
  });

  test("a spare that is silent is passed over for one that answers", async () => {
    const scene = await launched(fleet(vms(3), 1));
    scene.host("a-2").silence(true);
    (await scene.wait(20 * second)).preempt("a-1");
    expect((await scene.wait(15 * second)).where("job/0")).toBe("a-3");
  });

  test("a replica whose slice is coming back takes the first other one that is ready", async () => {
    const scene = await launched(fleet(vms(2), 1));
    scene.cloud.stuck.create.set("a-1", hour);
    scene.preempt("a-1", "a-2");
    expect((await scene.wait(6 * minute)).where("job/0")).toBe("a-2");
  });

  test("with idle: release, only slices with work exist, and a finished role gives them back in silence", async () => {
    const scene = await launched(fleet(vms(5, { idle: "release" }), 2));
    expect(Object.keys(scene.ids())).toEqual(["a-1", "a-2"]);
    scene.exit("job/0", 0);
    await scene.wait(5 * minute);
    expect([Object.keys(scene.ids()), [...scene.world.stack.components]]).toEqual([["a-2"], ["a-2"]]);
    expect([scene.starts("job/0").length, scene.incidents()]).toEqual([1, []]);
  });

  test("a release that the cloud refuses is reported, because the slice still bills", async () => {
    const scene = await launched(fleet(vms(1, { idle: "release" })));
    scene.cloud.remove = () => "Permission 'tpu.nodes.delete' denied";
    scene.exit("job/0", 0);
    expect((await scene.wait(5 * minute)).incidents()).toEqual(["delete-failed"]);
  });

  test("with idle: keep, a finished role's slice becomes a spare", async () => {
    const scene = await launched(fleet(vms(2)));
    scene.exit("job/0", 0);
    (await scene.wait(minute)).preempt("a-2");
    expect((await scene.wait(15 * second)).where("job/1")).toBe("a-1");
  });
});

describe("shortages", () => {
  test("with room for 3 of 5 slices, three work and two are retried with back-off until there is more", async () => {
    const scene = new Scene();
    scene.cloud.setCapacity(zoneA, 3);
    await scene.up(fleet(vms(5)));
    expect((await scene.wait(30 * minute)).running()).toBe(3);
    const waits = gaps(scene.cloud.asks.filter(({ name }) => name === "a-5").map(({ at }) => at));
    expect(waits.at(-1)).toBeGreaterThan(5 * minute);
    expect(scene.incidents()).toEqual(["shortage", "shortage"]);
    scene.cloud.setCapacity(zoneA, undefined);
    expect(await scene.until(() => scene.running() === 5)).toBeLessThan(10 * minute);
  });

  test.each([5, 40])(
    "after a stockout of %is, the rest go to the pool's next zone, and are never moved back",
    async (s) => {
      const scene = new Scene({ stockout: () => s * second });
      scene.cloud.setCapacity(zoneA, 3);
      await scene.up(fleet(vms(5, { zone: [zoneA, zoneB] })));
      expect(await scene.until(() => scene.running() === 5)).toBeLessThan(5 * minute);
      scene.cloud.setCapacity(zoneA, undefined);
      expect(zonesOf(await scene.wait(30 * minute))).toEqual([zoneA, zoneA, zoneA, zoneB, zoneB]);
    },
  );

  test.each([
    [90 * second, 0, 0],
    [5 * minute, minute, 3 * minute],
    [14 * minute, 2 * minute, day],
  ])(
    "zones that take %ims to refuse, %ims to tear down and %ims to say why are each tried once",
    async (ms, teardownMs, lagMs) => {
      const zones = [zoneA, zoneB, "us-central1-b", "us-central1-c"];
      const scene = await launched(fleet(vms(1, { zone: zones })));
      for (const zone of zones.slice(0, 3)) {
        scene.cloud.setCapacity(zone, 0);
        scene.cloud.lateRefusals.set(zone, { ms, teardownMs, lagMs });
      }
      scene.preempt("a-1");
      await scene.until(() => scene.running() === 1, 3 * (ms + teardownMs) + 6 * minute);
      expect(scene.cloud.asks.slice(1).map(({ zone }) => zone)).toEqual(zones);
    },
  );

  test("a node that is preempted once it has been READY is no refusal, and its zone is asked again", async () => {
    const scene = await launched(fleet(vms(1, { zone: [zoneA, zoneB] })));
    scene.cloud.vanish(scene.node("a-1"));
    expect([zonesOf(await scene.wait(5 * minute)), scene.said("refused")]).toEqual([[zoneA], []]);
  });

  test("a zone that never comes back does not keep the fleet from the other, when that one does", async () => {
    const scene = await launched(fleet(vms(2, { zone: [zoneA, zoneB] })), { stockout: () => 30 * second });
    for (const zone of [zoneA, zoneB]) scene.cloud.setCapacity(zone, 0);
    scene.preempt("a-1", "a-2");
    (await scene.wait(30 * minute)).cloud.setCapacity(zoneB, undefined);
    expect(await scene.until(() => scene.running() === 2)).toBeLessThan(12 * minute);
    expect(zonesOf(scene)).toEqual([zoneB, zoneB]);
  });

  test("when a pool's zones are empty, the replica goes to its role's next pool, and stays", async () => {
    const quota = { a: vms(1, { idle: "release" }), b: vms(1, { zone: zoneB, idle: "release" }) };
    const scene = await launched({ quota, roles: { job: { pool: ["a", "b"] } } });
    expect(scene.where("job/0")).toBe("a-1");
    scene.cloud.setCapacity(zoneA, 0);
    scene.preempt("a-1");
    await scene.until(() => scene.where("job/0") === "b-1", 6 * minute);
    scene.cloud.setCapacity(zoneA, undefined);
    expect([(await scene.wait(30 * minute)).where("job/0"), zonesOf(scene)]).toEqual(["b-1", [zoneB]]);
  });

  test.each([
    ["stockout", (cloud) => cloud.setCapacity(zoneA, 1), /stockout: no capacity in europe-west4-a; more zones/],
    ["quota", (cloud) => cloud.quota.set(zoneA, 1), /quota: TPUPerProject\w+ \(limit 1\) .*raise it or lower count/],
  ])("status names a %s, with its next step, also while it is being tried again", async (_, cause, words) => {
    const scene = await launched(fleet(vms(2)));
    cause(scene.cloud);
    scene.preempt("a-2");
    expect((await scene.wait(3 * minute)).troubles()).toEqual([expect.stringMatching(words)]);
    await scene.until(() => !scene.world.stack.run);
    await scene.until(() => scene.world.stack.run);
    expect(scene.troubles()).toEqual([expect.stringMatching(words)]);
    expect(scene.incidents()).toEqual(["preempted"]);
  });

  test("a limit of zero is tried only every half hour, and never holds the lock for long", async () => {
    const scene = await launched(fleet(vms(1)));
    const from = scene.now;
    scene.cloud.quota.set(zoneA, 0);
    scene.preempt("a-1");
    await scene.until(() => scene.world.stack.run);
    expect(await scene.until(() => !scene.world.stack.run)).toBeLessThan(30 * second);
    expect(askTimes(await scene.wait(50 * minute), from)).toHaveLength(2);
  });

  test("a rate limit that others have used up is waited out, and sends no slice to another zone", async () => {
    const scene = await launched(fleet(vms(3, { zone: [zoneA, zoneB] })));
    scene.cloud.createsPerMinute = 1;
    scene.preempt("a-1", "a-2", "a-3");
    await scene.until(() => scene.troubles().join().includes("rate limit"));
    expect(await scene.until(() => scene.running() === 3)).toBeLessThan(7 * minute);
    expect(zonesOf(scene)).toEqual([zoneA, zoneA, zoneA]);
  });
});

describe("the queue", () => {
  const queued = fleet(vms(1, { queued: true }));
  const request = (scene) => scene.cloud.requests.get(`${zoneA}/a-1`);

  test("up returns while a request waits, which is kept however long it takes, and its work starts when it arrives", async () => {
    const scene = new Scene();
    scene.cloud.setCapacity(zoneA, 0);
    const run = await scene.up(queued);
    await scene.wait(7 * second);
    expect(run.done).toBe(true);
    expect([(await scene.wait(2 * hour)).cloud.asks.length, scene.incidents()]).toEqual([1, []]);
    scene.cloud.setCapacity(zoneA, undefined);
    expect(await scene.until(() => scene.running() === 1)).toBeLessThan(200 * second);
  });

  test("our SUSPENDED request is deleted and made again, within a quota of one", async () => {
    const scene = await launched(queued);
    scene.cloud.quota.set(zoneA, 1);
    scene.preempt("a-1");
    await scene.until(() => request(scene)?.state === "SUSPENDED");
    await scene.until(() => scene.running() === 1, 5 * minute);
    expect(scene.cloud.asks).toMatchObject([{ refusal: undefined }, { refusal: undefined }]);
    expect(scene.incidents()).toEqual(["preempted"]);
  });

  test("our FAILED request is deleted and made again", async () => {
    const scene = new Scene();
    await scene.up(queued);
    (await scene.wait(minute)).cloud.vanish(scene.node("a-1"));
    expect(request(scene).state).toBe("FAILED");
    expect((await scene.wait(5 * minute)).running()).toBe(1);
  });

  test("someone else's dead request is reported, and never deleted", async () => {
    const scene = await launched(queued);
    scene.cloud.setRequest({ ...request(scene), name: "theirs", labels: {}, state: "SUSPENDED" });
    expect((await scene.wait(10 * minute)).cloud.requests.size).toBe(2);
    expect(scene.world.decision.plan.warnings).toEqual([expect.stringMatching(/theirs .* holds quota/)]);
  });

  test("a waiting request is withdrawn when its replica finds another slice", async () => {
    const scene = new Scene();
    scene.cloud.setCapacity(zoneA, 0);
    const quota = { a: vms(1, { queued: true, idle: "release" }), b: vms(1, { zone: zoneB }) };
    await scene.up({ quota, roles: { job: { pool: ["a", "b"] } } });
    expect([(await scene.wait(5 * minute)).where("job/0"), scene.cloud.requests.size]).toEqual(["b-1", 0]);
  });
});

describe("the grant", () => {
  test("a replacement goes only to a zone that the grant has room in", async () => {
    const chips = [zoneA, zoneB].map((zone) => ({ family: "v3", zone, capacity: "spot", chips: 4 }));
    const scene = await launched({ ...fleet(vms(2, { zone: [zoneA, zoneB] })), limits: { chips } });
    scene.cloud.setCapacity(zoneA, 0);
    scene.preempt("a-1");
    expect([(await scene.wait(20 * minute)).running(), scene.node("a-2").seen.zone]).toEqual([1, zoneB]);
    expect(scene.cloud.asks.filter(({ zone }) => zone === zoneB)).toHaveLength(1);
  });
});
