import { describe, expect, test } from "vitest";
import { chooseOldSlices, progressOf } from "../../cli/replace/replacement.ts";
import { restartOf } from "../../cli/restart/command.ts";
import { standingOf } from "../../cli/wait/standing.ts";
import { ownerLabel } from "../../fleet/cloud.ts";
import { command, Scene, zone } from "./scene.ts";

const fleetOf = (roles: object) =>
  new Scene({ quota: { vm: { count: 3, acceleratorType: "v3-8", zone } }, deployments: { d: { roles } } });

describe("wait", () => {
  const standing = (scene: Scene, ...replicas: string[]) => standingOf(scene.look(), replicas, Boolean(scene.watcher));

  test("does not take the history's word that a job was given up on, until its hosts have been dialled", () => {
    const scene = fleetOf({ r: { command, restarts: 0 } });
    scene.exit("d/r/0", 7);
    scene.watch();
    scene.statuses.clear();
    expect(standing(scene, "d/r/0")).toMatchObject({ failed: [], left: [{ state: "gave-up" }] });
  });

  test("outlasts crashes under a watchdog, and gives the job's code once that gives up", () => {
    const scene = fleetOf({ r: { command, restarts: 1 } });
    scene.exit("d/r/0", 7);
    scene.watch();
    scene.advance(3_600_000);
    expect(standing(scene, "d/r/0")).toMatchObject({ failed: [], left: [{ state: "crashed" }] });
    scene.record("d/r/0", { attempt: 2, startedAt: scene.now, endedAt: scene.now });
    scene.watch();
    expect(standing(scene, "d/r/0")).toMatchObject({ failed: [{ exitCode: 7 }], left: [] });
  });

  test("leaves a watchdog on another machine its back-off, before it calls a crash final", () => {
    const scene = fleetOf({ r: { command } });
    scene.record("d/r/0", { attempt: 3 });
    scene.exit("d/r/0", 7);
    scene.advance(25_000);
    expect(standing(scene, "d/r/0").failed).toEqual([]);
    scene.advance(25_000);
    expect(standing(scene, "d/r/0").failed).toMatchObject([{ exitCode: 7 }]);
  });

  test("times a job that died without a trace from when it was first seen so", () => {
    const scene = fleetOf({ r: { command } });
    scene.record("d/r/0", { state: "lost" });
    const first = standing(scene, "d/r/0");
    expect(first.failed).toEqual([]);
    scene.advance(20_000);
    const second = standingOf(scene.look(), ["d/r/0"], false, first);
    expect(standingOf(scene.look(), ["d/r/0"], false, second).failed).toMatchObject([{ exitCode: 1 }]);
  });

  test("takes neither a preemption, a silence nor an interruption for an end", () => {
    const scene = fleetOf({ r: { command, count: 3 } });
    scene.nodes.get("vm-1").state = "PREEMPTED";
    scene.silence("vm-2");
    scene.exit("d/r/2", 143);
    scene.advance(86_400_000);
    expect(standing(scene, "d/r/0", "d/r/1", "d/r/2").left).toHaveLength(3);
  });

  test("does not wait for a helper whose role has ended, nor for what needs a failed role", () => {
    const scene = fleetOf({ a: { command }, help: { command, alongside: "a" }, b: { command, needs: ["a"] } });
    scene.exit("d/a/0", 9);
    scene.record("d/b/0", { state: "staged", attempt: 0 });
    scene.advance(60_000);
    const { left, failed } = standing(scene, "d/a/0", "d/b/0", "d/help/0");
    expect(left).toEqual([]);
    expect(failed.map(({ replica }) => replica)).toEqual(["d/a/0", "d/b/0"]);
  });

  test("fails for a replica that was removed meanwhile", () => {
    expect(standing(fleetOf({ r: { command } }), "d/r/1").failed).toMatchObject([{ exitCode: 1 }]);
  });
});

test.each([
  [
    "is only staged, and may still be running elsewhere",
    (s) => s.record("pods/learn/0", { state: "staged", attempt: 0 }),
  ],
  ["has a silent host", (s) => s.silence("pod-1-w2")],
  ["has a host that was rebooted", (s) => s.record("pods/learn/0", { state: "lost", bootId: "older" })],
  ["has another spec on its hosts", (s) => s.record("pods/learn/0", { hash: "older" })],
  ["has lost its slice", (s) => s.nodes.delete("pod-1")],
])("restart leaves a gang that %s", (_, bend) => {
  const scene = new Scene();
  const verdict = () => restartOf(scene.look(), "pods/learn/0");
  expect(verdict()).toMatchObject({ last: { attempt: 1 } });
  bend(scene);
  expect(verdict().obstacle).toBeTypeOf("string");
});

describe("replace", () => {
  test("takes a whole pod for one of its hosts, and says whose work that interrupts", () => {
    expect(chooseOldSlices(new Scene().look(), ["pod-2-w1"])).toMatchObject([
      { name: "pod-2", replicas: ["pods/learn/1"] },
    ]);
  });

  test("refuses it all if one slice is not this stack's", () => {
    const scene = new Scene();
    scene.nodes.get("alpha-2").labels = { [ownerLabel]: "another" };
    expect(() => chooseOldSlices(scene.look(), ["alpha-1", "alpha-2"])).toThrow(/alpha-2 does not carry/);
  });

  test("is not done until the new node is set up, and stops waiting at a stockout", () => {
    const scene = new Scene();
    const doomed = chooseOldSlices(scene.look(), ["alpha-50"]);
    const old = scene.nodes.get("alpha-50");
    expect(progressOf(scene.look(), doomed)).toBe("waiting");
    scene.nodes.delete("alpha-50");
    expect(progressOf(scene.look(), doomed)).toBe("waiting");
    scene.refuse("alpha", "no more capacity");
    expect(progressOf(scene.look(), doomed)).toEqual({ setbacks: [expect.stringContaining("stockout")] });
    scene.nodes.set("alpha-50", { ...old, id: "new" });
    expect(progressOf(scene.look(), doomed)).toBe("waiting");
    scene.applied.inits.get("alpha-50").node = "new";
    expect(progressOf(scene.look(), doomed)).toBe("done");
  });
});
