import { describe, expect, onTestFinished, test, vi } from "vitest";
import { PulseReader } from "../../watchdog/pulses.ts";
import { hour, launched, minute, pods, second, vms, zoneB } from "./scene.ts";

const fleet = (count, more = {}) => ({ quota: { a: vms(count) }, roles: { job: { count } }, ...more });
const withSpare = (more = {}) => ({ quota: { a: vms(2, more) }, roles: { job: {} } });
const twoZones = (far) => ({
  quota: { a: vms(10), b: far },
  roles: { job: { pool: "a", count: 10 }, far: { pool: "b", count: far.count } },
});

describe("a host is dead only if it is silent both ways", () => {
  test("two pods whose zone SSH does not reach are kept, with an incident, and work on", () => {
    const scene = launched(twoZones(pods(2, { zone: zoneB })));
    scene.world.cutSsh(zoneB);
    expect([scene.wait(hour).deleted(), scene.running(), scene.incidents()]).toEqual([[], 12, ["silent", "silent"]]);
    expect(scene.troubles()).toEqual(Array(2).fill(expect.stringContaining("its pulse shows that it is alive")));
    expect(scene.world.decision.expecting).toBe(false);
    scene.world.cutSsh(undefined);
    expect([scene.wait(minute).troubles(), scene.starts("far/0").length]).toEqual([[], 1]);
  });

  test.each([
    ["a-1", fleet(1)],
    ["p-1-w2", { quota: { p: pods(1) }, roles: { job: {} } }],
  ])("when %s freezes, the fleet's only slice is replaced", (host, config) => {
    const scene = launched(config);
    scene.host(host).freeze();
    expect(scene.until(() => scene.deleted().length > 0)).toBeLessThan(90 * second);
    expect([scene.wait(6 * minute).starts("job/0").length, scene.incidents()]).toEqual([2, ["silent"]]);
  });

  test("a host that was kept is replaced once it freezes", () => {
    const scene = launched(fleet(2));
    scene.host("a-1").silence(true);
    scene.wait(hour).host("a-1").freeze();
    expect(scene.wait(2 * minute).deleted()).toEqual(["a-1"]);
  });

  test("however short `silence` is, a pulse gets the time to beat", () => {
    const scene = launched(fleet(2, { watchdog: { silence: "5s" } }));
    scene.host("a-1").silence(true);
    expect(scene.wait(10 * minute).said("delete")).toEqual([]);
  });

  test("nothing is deleted while the pulse cannot be read", () => {
    const scene = launched(fleet(2));
    scene.cloud.attributeError = "the API answered 429";
    scene.host("a-1").freeze();
    expect([scene.wait(hour).deleted(), scene.troubles()]).toEqual([[], [expect.stringContaining("429")]]);
    scene.cloud.attributeError = undefined;
    expect(scene.wait(2 * minute).deleted()).toEqual(["a-1"]);
  });

  test("a zone that is cut off does not keep a frozen host elsewhere from being replaced", () => {
    const scene = launched(twoZones(vms(8, { zone: zoneB })));
    scene.world.cutSsh(zoneB);
    scene
      .wait(10 * minute)
      .host("a-1")
      .freeze();
    expect(scene.wait(2 * minute).deleted()).toEqual(["a-1"]);
  });

  test("a host that loses its writer in a zone that is cut off is kept", () => {
    const scene = launched(twoZones(vms(3, { zone: zoneB })));
    scene.world.cutSsh(zoneB);
    scene
      .wait(5 * minute)
      .host("b-1")
      .wipe(second);
    expect(scene.wait(hour).deleted()).toEqual([]);
  });

  test("maxSick is counted by zone too, and one zone's hold is not another's", () => {
    const scene = launched(twoZones(vms(2, { zone: zoneB })));
    for (const host of ["b-1", "b-2", "a-1"]) scene.host(host).freeze();
    expect(scene.wait(hour).deleted()).toEqual(["a-1"]);
    expect(scene.said("hold")).toEqual([expect.stringContaining(`2 slices in ${zoneB} look sick`)]);
  });

  test("a node is read once in 20 seconds, however many of its hosts are silent, and not once they answer", async () => {
    vi.useFakeTimers();
    onTestFinished(() => void vi.useRealTimers());
    let reads = 0;
    const reader = new PulseReader(() => ({ pulses: async () => ["first", `beat ${++reads}`] }));
    const silent = ["p-1-w0", "p-1-w1"].map((host) => ({ host, node: { id: "7" } }));
    for (let seconds = 0; seconds < 59; seconds++) {
      reader.follow(silent);
      await vi.advanceTimersByTimeAsync(second);
    }
    expect(reader.readings.get("p-1-w1")).toMatchObject({ node: "7", value: "beat 3" });
    reader.follow([]);
    await vi.advanceTimersByTimeAsync(hour);
    expect([reads, reader.readings.size]).toEqual([3, 0]);
  });
});

describe("a spot node that dies without being PREEMPTED", () => {
  test.each(["sicken", "reclaim"])("%s: a spare takes over without waiting for the delete", (fault) => {
    const scene = launched(withSpare());
    scene.cloud.stuck.delete.set("a-1", 15 * minute);
    scene.cloud[fault](scene.node("a-1"));
    expect(scene.until(() => scene.where("job/0") === "a-2")).toBeLessThan(minute);
    expect([scene.wait(25 * minute).node("a-1").seen.state, scene.troubles()]).toEqual(["READY", []]);
    expect(scene.incidents()).toEqual([fault === "sicken" ? "preempted" : "vanished"]);
  });

  test.each([1, 5])("no brake holds back %i that are all unhealthy", (count) => {
    const scene = launched(fleet(count));
    for (const node of scene.world.nodes()) scene.cloud.sicken(node);
    expect([scene.wait(8 * minute).deleted().length, scene.running()]).toEqual([count, count]);
  });

  test("an unhealthy node is kept while its hosts answer, or are known to be alive", () => {
    const scene = launched(fleet(3));
    scene.host("a-2").silence(true);
    scene.wait(2 * minute);
    for (const slice of ["a-1", "a-2"]) scene.cloud.update(scene.node(slice), { inMaintenance: true });
    expect([scene.wait(hour).deleted(), scene.running()]).toEqual([[], 3]);
    expect(scene.incidents()).toContain("maintenance");
  });

  test("an on-demand node is waited for", () => {
    const scene = launched(withSpare({ capacity: "on-demand" }));
    scene.cloud.sicken(scene.node("a-1"));
    expect([scene.wait(hour).deleted(), scene.incidents()]).toEqual([[], ["maintenance"]]);
  });

  test.each([false, true])("a job that works on in a DELETING node is not moved (SSH cut: %s)", (isCut) => {
    const scene = launched(withSpare());
    scene.host("a-1").silence(isCut);
    scene.cloud.stuck.delete.set("a-1", 10 * minute);
    scene.wait(2 * minute).cloud.delete(scene.node("a-1"));
    expect(scene.wait(10 * minute).where("job/0")).toBe("a-1");
    expect(scene.wait(3 * minute).where("job/0")).toBe("a-2");
  });
});
