import { describe, expect, test } from "vitest";
import { chooseOldSlices, setbacksOf } from "../../cli/replace/replacement.ts";
import { editStands } from "../../cli/up/apply.ts";
import { standingOf } from "../../cli/wait/ending.ts";
import { Reconciler } from "../../control/reconcile.ts";
import { ownerLabel } from "../../fleet/cloud.ts";
import { desiredDigest } from "../../fleet/ledger.ts";
import { isSettled, problemsOf } from "../../watchdog/settled.ts";
import { command, Scene, zone } from "./scene.ts";

const fleetOf = (roles: object) =>
  new Scene({ quota: { vm: { count: 3, acceleratorType: "v3-8", zone } }, deployments: { d: { roles } } });

describe("wait", () => {
  const standing = (scene: Scene, ...replicas: string[]) => standingOf(scene.look(), replicas);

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
    // Until then, the failure could be put down to a machine that is about to be lost.
    scene.advance(90_000);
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
    expect(standing(scene, "d/r/0").failed).toEqual([]);
    // As a command that stays does.
    scene.history = scene.look().decision.history;
    scene.advance(20_000);
    expect(standing(scene, "d/r/0").failed).toMatchObject([{ exitCode: 1 }]);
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
  ["has a silent host", (s) => s.silence("pod-1-w2")],
  ["has lost its slice", (s) => s.nodes.delete("pod-1")],
  [
    "is only staged, and may still be running elsewhere",
    (s) => {
      s.record("pods/learn/0", { state: "staged", attempt: 0 });
      s.ledger = { ...s.ledger, pendingStops: [{ replica: "pods/learn/0", node: "old", hosts: ["gone-1"] }] };
    },
  ],
])("restart leaves a gang that %s", async (_, bend) => {
  const scene = new Scene();
  bend(scene);
  const { seen, decision } = scene.look();
  // No host can be told anything.
  const ports = { hosts: { ask: async () => scene.statuses } };
  const restarts = new Map([["pods/learn/0", 1]]);
  const reconciler = new Reconciler(ports, { ...seen, findings: decision.plan.slices, restarts, waitMs: 0 });
  expect(await reconciler.settle("pods/learn/0")).toMatch(
    /not all of its hosts answer|waiting for a slice|has not confirmed/,
  );
});

describe("a command's wait", () => {
  const settled = (scene: Scene) => isSettled(scene.look(), scene.ledger);
  const report = (scene: Scene, host: string) => scene.statuses.get(host).report;

  test.each([
    ["a host that is being dialled", (s) => s.statuses.delete("vm-3")],
    ["a host that is not set up", (s) => Object.assign(report(s, "vm-1"), { prepared: undefined })],
    ["a job that is staged", (s) => s.record("d/r/0", { state: "staged", attempt: 0 })],
    ["a job that is getting ready", (s) => s.record("d/r/0", { unready: true })],
    ["a slice that is missing", (s) => s.nodes.delete("vm-3")],
    [
      "a slice that is being created",
      (s) => Object.assign(s.nodes.get("vm-3"), { state: "CREATING", createdAt: s.now }),
    ],
    ["a slice that is dead", (s) => Object.assign(s.nodes.get("vm-3"), { state: "PREEMPTED" })],
  ])("goes on for %s, also when the history says that a watchdog has just seen to it", (_, bend) => {
    const scene = fleetOf({ r: { command, ready: "true" } });
    expect(settled(scene)).toBe(true);
    bend(scene);
    expect(settled(scene)).toBe(false);
    scene.watch();
    expect(settled(scene)).toBe(false);
  });

  test("ends at a job that crashed before it was ready, although another needs that", () => {
    const scene = fleetOf({ a: { command, ready: "true" }, b: { command, needs: ["a"] } });
    scene.record("d/b/0", { state: "staged", attempt: 0 });
    scene.record("d/a/0", { unready: true });
    scene.exit("d/a/0", 3);
    expect(settled(scene)).toBe(true);
    expect(problemsOf(scene.look())).toMatchObject([{ text: expect.stringContaining("ended before it was ready") }]);
  });

  test("ends at a set-up that has failed", () => {
    const scene = fleetOf({ r: { command } });
    Object.assign(report(scene, "vm-1"), { prepared: undefined, jobs: [], failure: { count: 1, message: "no image" } });
    expect(settled(scene)).toBe(true);
    expect(problemsOf(scene.look())).toMatchObject([{ slice: "vm-1", text: expect.stringContaining("no image") }]);
  });
});

test("an up's edit stands until it is undone, or someone changes a part that it changed", () => {
  const planWith = (written: string, times: object, more = {}) => {
    const authors = Object.fromEntries(Object.entries(times).map(([part, at]) => [part, { at }]));
    return { desired: { privateKey: "k", snapshots: {}, written, authors }, ...more };
  };
  const saved = planWith("ann's", { ann: 2, bob: 1 });
  const stands = (latest: object) => editStands(desiredDigest(saved.desired), saved, latest);
  expect([saved, planWith("both", { ann: 2, bob: 3 })].map(stands)).toEqual([true, true]);
  expect(stands(planWith("bob's", { ann: 3, bob: 1 }))).toBe(false);
  expect(stands(planWith("old", { ann: 0, bob: 1 }, { dropped: { why: "" } }))).toBe(false);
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
    const { slices } = scene.ledger;
    scene.ledger = { ...scene.ledger, slices: { ...slices, "alpha-50": { ...slices["alpha-50"], toReplace: old.id } } };
    const setbacks = () => setbacksOf(scene.look(), scene.ledger, doomed);
    expect(setbacks()).toBeUndefined();
    scene.nodes.delete("alpha-50");
    expect(setbacks()).toBeUndefined();
    scene.refuse("alpha", "no more capacity");
    expect(setbacks()).toEqual([expect.stringContaining("stockout")]);
    scene.nodes.set("alpha-50", { ...old, id: "new" });
    expect(setbacks()).toBeUndefined();
    const status = scene.statuses.get("alpha-50");
    status.node = status.report.node = "new";
    expect(setbacks()).toEqual([]);
  });
});
