import { describe, expect, test, vi } from "vitest";
import { hour, launched, minute, pods, second, vms, zoneB } from "./scene.ts";

const fleet = (count, more = {}) => ({ quota: { a: vms(count) }, roles: { job: { count } }, ...more });
const withSpare = (more = {}) => ({ quota: { a: vms(2, more) }, roles: { job: {} } });
const twoZones = (far) => ({
  quota: { a: vms(10), b: far },
  roles: { job: { pool: "a", count: 10 }, far: { pool: "b", count: far.count } },
});

describe("a host is dead only if it is silent both ways", () => {
  test("two pods whose zone SSH does not reach are kept, with an incident, and work on", async () => {
    const scene = await launched(twoZones(pods(2, { zone: zoneB })));
    scene.world.cutSsh(zoneB);
    expect([(await scene.wait(hour)).deleted(), scene.running(), scene.incidents()]).toEqual([
      [],
      12,
      ["silent", "silent"],
    ]);
    expect(scene.troubles()).toEqual(Array(2).fill(expect.stringContaining("its pulse shows that it is alive")));
    expect(scene.world.decision.expecting).toBe(false);
    scene.world.cutSsh(undefined);
    expect([(await scene.wait(minute)).troubles(), scene.starts("far/0").length]).toEqual([[], 1]);
  });

  test.each([
    ["a-1", fleet(1)],
    ["p-1-w2", { quota: { p: pods(1) }, roles: { job: {} } }],
  ])("when %s freezes, the fleet's only slice is replaced", async (host, config) => {
    const scene = await launched(config);
    scene.host(host).freeze();
    expect(await scene.until(() => scene.deleted().length > 0)).toBeLessThan(90 * second);
    expect([(await scene.wait(6 * minute)).starts("job/0").length, scene.incidents()]).toEqual([2, ["silent"]]);
  });

  test("a host that was kept is replaced once it freezes", async () => {
    const scene = await launched(fleet(2));
    scene.host("a-1").silence(true);
    (await scene.wait(hour)).host("a-1").freeze();
    expect((await scene.wait(2 * minute)).deleted()).toEqual(["a-1"]);
  });

  test("however short `silence` is, a pulse gets the time to beat", async () => {
    const scene = await launched(fleet(2, { watchdog: { silence: "5s" } }));
    scene.host("a-1").silence(true);
    expect((await scene.wait(10 * minute)).said("delete")).toEqual([]);
  });

  test("nothing is deleted while the pulse cannot be read", async () => {
    const scene = await launched(fleet(2));
    scene.cloud.attributeError = "the API answered 429";
    scene.host("a-1").freeze();
    expect([(await scene.wait(hour)).deleted(), scene.troubles()]).toEqual([[], [expect.stringContaining("429")]]);
    scene.cloud.attributeError = undefined;
    expect((await scene.wait(2 * minute)).deleted()).toEqual(["a-1"]);
  });

  test("a zone that is cut off does not keep a frozen host elsewhere from being replaced", async () => {
    const scene = await launched(twoZones(vms(8, { zone: zoneB })));
    scene.world.cutSsh(zoneB);
    (await scene.wait(10 * minute)).host("a-1").freeze();
    expect((await scene.wait(2 * minute)).deleted()).toEqual(["a-1"]);
  });

  test("a host that loses its writer in a zone that is cut off is kept", async () => {
    const scene = await launched(twoZones(vms(3, { zone: zoneB })));
    scene.world.cutSsh(zoneB);
    (await scene.wait(5 * minute)).host("b-1").wipe(second);
    expect((await scene.wait(hour)).deleted()).toEqual([]);
  });

  test("maxSick is counted by zone too, and one zone's hold is not another's", async () => {
    const scene = await launched(twoZones(vms(2, { zone: zoneB })));
    for (const host of ["b-1", "b-2", "a-1"]) scene.host(host).freeze();
    expect((await scene.wait(hour)).deleted()).toEqual(["a-1"]);
    expect(scene.said("hold")).toEqual([expect.stringContaining(`2 slices in ${zoneB} look sick`)]);
  });

  test("a node is read once in 20 seconds, however many of its hosts are silent, and not once they answer", async () => {
    const scene = await launched({ quota: { p: pods(1) }, roles: { job: {} } });
    const machines = scene.node("p-1").machines.slice(0, 2);
    const reads = vi.spyOn(machines[0], "pulse", "get");
    for (const machine of machines) machine.silence(true);
    await scene.until(() => reads.mock.calls.length > 0);
    await scene.wait(58 * second);
    expect(reads).toHaveBeenCalledTimes(3);
    for (const machine of machines) machine.silence(false);
    await scene.wait(minute);
    reads.mockClear();
    await scene.wait(hour);
    expect(reads).not.toHaveBeenCalled();
  });
});

describe("through IAP, which cannot tell a missing firewall rule from a dead host", () => {
  const rule = expect.stringContaining("TCP 22 from 35.235.240.0/20");

  test("a host with no pulse is kept, even while others answer", async () => {
    const scene = await launched(fleet(3, { ssh: { iap: true } }));
    scene.host("a-1").silence(true);
    Object.defineProperty(scene.host("a-1"), "pulse", { get: () => undefined });
    expect([(await scene.wait(hour)).deleted(), scene.troubles()]).toEqual([[], [rule]]);
  });

  test("a host whose pulse beats is kept, and replaced once it stops", async () => {
    const scene = await launched(fleet(2, { ssh: { iap: true } }));
    scene.host("a-1").silence(true);
    expect([(await scene.wait(hour)).deleted(), scene.troubles()]).toEqual([[], [rule]]);
    scene.host("a-1").freeze();
    expect((await scene.wait(2 * minute)).deleted()).toEqual(["a-1"]);
  });
});

describe("a spot node that dies without being PREEMPTED", () => {
  test.each(["sicken", "reclaim"])("%s: a spare takes over without waiting for the delete", async (fault) => {
    const scene = await launched(withSpare());
    scene.cloud.stuck.delete.set("a-1", 15 * minute);
    scene.cloud[fault](scene.node("a-1"));
    expect(await scene.until(() => scene.where("job/0") === "a-2")).toBeLessThan(minute);
    expect([(await scene.wait(25 * minute)).node("a-1").seen.state, scene.troubles()]).toEqual(["READY", []]);
    expect(scene.incidents()).toEqual([fault === "sicken" ? "preempted" : "vanished"]);
  });

  test.each([1, 5])("no brake holds back %i that are all unhealthy", async (count) => {
    const scene = await launched(fleet(count));
    for (const node of scene.world.nodes()) scene.cloud.sicken(node);
    expect([(await scene.wait(8 * minute)).deleted().length, scene.running()]).toEqual([count, count]);
  });

  test("an unhealthy node is kept while its hosts answer, or are known to be alive", async () => {
    const scene = await launched(fleet(3));
    scene.host("a-2").silence(true);
    await scene.wait(2 * minute);
    for (const slice of ["a-1", "a-2"]) scene.cloud.update(scene.node(slice), { inMaintenance: true });
    expect([(await scene.wait(hour)).deleted(), scene.running()]).toEqual([[], 3]);
    expect(scene.incidents()).toContain("maintenance");
  });

  test("an on-demand node is waited for", async () => {
    const scene = await launched(withSpare({ capacity: "on-demand" }));
    scene.cloud.sicken(scene.node("a-1"));
    expect([(await scene.wait(hour)).deleted(), scene.incidents()]).toEqual([[], ["maintenance"]]);
  });

  test.each([false, true])("a job that works on in a DELETING node is not moved (SSH cut: %s)", async (isCut) => {
    const scene = await launched(withSpare());
    scene.host("a-1").silence(isCut);
    scene.cloud.stuck.delete.set("a-1", 10 * minute);
    (await scene.wait(2 * minute)).cloud.delete(scene.node("a-1"));
    expect((await scene.wait(10 * minute)).where("job/0")).toBe("a-1");
    expect((await scene.wait(3 * minute)).where("job/0")).toBe("a-2");
  });
});
