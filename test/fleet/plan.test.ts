import { describe, expect, test } from "vitest";
import { ownerLabel } from "../../fleet/cloud.ts";
import { parseConfig } from "../../fleet/config/parse.ts";
import { isSamePlan, openLedger, storeLedger } from "../../fleet/ledger.ts";
import { describeCosts } from "../../fleet/plan/costs.ts";
import { addressWarnings, transferWarning } from "../../fleet/plan/places.ts";
import { desiredOf } from "../simulation/model/world.ts";
import { configOf } from "../watchdog/scene.ts";
import { actionsOf, finishedRuns, Planner, placesOf, pods, repair, vms, zoneA, zoneB } from "./planning.ts";

const fleet = (pool, roles = { job: {} }, more = {}) => ({ quota: { a: pool }, roles, ...more });
const one = fleet(vms(1));
const running = (config) => new Planner().up(config);

describe("each slice", () => {
  test.each([
    ["READY", "keep", "keep"],
    ["PREEMPTED", "replace", "wait"],
    ["TERMINATED", "replace", "wait"],
    ...["CREATING", "REPAIRING", "DELETING", "STOPPED", "A_STATE_OF_NEXT_YEAR"].map((state) => [state, "wait", "wait"]),
  ])("that is %s: a person's run would %s, and a repair would %s", (state, byPerson, byRepair) => {
    const planner = running(one).set("a-1", { state });
    expect(actionsOf(planner.plan(one))).toEqual({ "a-1": byPerson });
    expect(actionsOf(planner.plan(one, { repair }))).toEqual({ "a-1": byRepair });
  });

  test("that is missing is created, or asked for in the queue", () => {
    expect(actionsOf(new Planner().plan(one))).toEqual({ "a-1": "create" });
    expect(actionsOf(new Planner().plan(fleet(vms(1, { queued: true }))))).toEqual({ "a-1": "request" });
  });

  test("that is ours and not in the state is imported, and whatever it runs is stopped before anything starts", () => {
    const plan = new Planner().set("a-1").plan(one);
    expect(actionsOf(plan)).toEqual({ "a-1": "import" });
    expect(plan.ledger.pendingStops).toMatchObject([{ replica: "*", hosts: ["a-1"] }]);
  });

  test.each([{ acceleratorType: "v2-8" }, { capacity: "on-demand" }, { zone: zoneB }, { externalIps: false }])(
    "is replaced when its pool gets %o",
    (change) => expect(actionsOf(running(one).plan(fleet(vms(1, change))))).toEqual({ "a-1": "replace" }),
  );

  test.each([{ runtimeVersion: "new" }, { zone: [zoneB, zoneA] }, { labels: { team: "x" } }, { queued: true }])(
    "is kept when its pool gets %o",
    (change) => expect(actionsOf(running(one).plan(fleet(vms(1, change))))).toEqual({ "a-1": "keep" }),
  );

  test("that only looks different, with no edit to explain it, is kept with a warning", () => {
    const plan = running(one).set("a-1", { capacity: "preemptible" }).plan(one);
    expect([actionsOf(plan), plan.warnings]).toEqual([{ "a-1": "keep" }, [expect.stringContaining("and kept")]]);
  });

  test("that an edit condemned stays condemned, if that run was cut short", () => {
    const planner = running(one);
    const edited = fleet(vms(1, { capacity: "on-demand" }));
    planner.ledger = planner.plan(edited).ledger;
    expect([actionsOf(planner.plan(edited)), actionsOf(planner.plan(one))]).toEqual([
      { "a-1": "replace" },
      { "a-1": "keep" },
    ]);
  });

  test("takes namePrefix, which cannot change afterwards", () => {
    const planner = running({ ...one, namePrefix: "lab" });
    expect([...planner.nodes.keys()]).toEqual(["lab-a-1"]);
    expect(planner.plan(one).refusals).toEqual([expect.stringContaining("tpu-fleet:namePrefix")]);
  });
});

describe("placement", () => {
  test("the role with fewer replicas chooses first", () => {
    const plan = new Planner().plan(fleet(vms(3), { play: { count: 2 }, train: {} }));
    expect(placesOf(plan)).toEqual({ "train/0": "a-1", "play/0": "a-2", "play/1": "a-3" });
  });

  test("a new role moves no replica, and touches no other slice", () => {
    const planner = running(fleet(vms(3), { play: { count: 2 } }));
    const plan = planner.plan(fleet(vms(3), { play: { count: 2 }, train: {} }));
    expect(placesOf(plan)).toEqual({ "play/0": "a-1", "play/1": "a-2", "train/0": "a-3" });
    expect(plan.ledger.generations).toEqual({ "a-1": 1, "a-2": 1, "a-3": 2 });
  });

  test("a role stays within its hosts, and chooses before one that could go anywhere", () => {
    const plan = new Planner().plan(fleet(vms(3), { any: {}, picky: { count: 2, hosts: ["a-1..2"] } }));
    expect(placesOf(plan)).toEqual({ "picky/0": "a-1", "picky/1": "a-2", "any/0": "a-3" });
  });

  test("replicas of one host fill one pod, and leave a whole one for a role that needs it", () => {
    const planner = running(fleet(pods(2), { shard: { per: "host", hosts: ["a-2"] } }));
    const plan = planner.plan(fleet(pods(2), { shard: { per: "host", count: 3 } }));
    expect(Object.values(placesOf(plan))).toEqual(["a-2-w0", "a-2-w1", "a-2-w2"]);
  });

  test("a replica that is sent elsewhere must first be stopped where it was, until that host has acknowledged that", () => {
    const planner = running(fleet(vms(2)));
    const moved = fleet(vms(2), { job: { hosts: ["a-2"] } });
    expect(planner.plan(moved).ledger.pendingStops).toMatchObject([{ replica: "d/job/0", hosts: ["a-1"] }]);
    planner.acknowledge("a-1").up(moved);
    expect(planner.plan(moved).ledger.pendingStops).toHaveLength(1);
    expect(planner.acknowledge("a-1").plan(moved).ledger.pendingStops).toEqual([]);
  });

  test.each([
    ["PREEMPTED", "a-2"],
    ["REPAIRING", "a-1"],
    ["DELETING", "a-1"],
  ])("beside a spare, the replica of a slice that is %s is placed on %s", (state, slice) => {
    const config = fleet(vms(2));
    expect(placesOf(running(config).set("a-1", { state }).plan(config))).toEqual({ "job/0": slice });
  });

  test("exclude releases just those slices, and moves only their replicas", () => {
    const planner = running(fleet(vms(4), { job: { count: 2 } }));
    const plan = planner.plan(fleet(vms(4, { exclude: ["2-3"] }), { job: { count: 2 } }));
    expect(actionsOf(plan)).toEqual({ "a-1": "keep", "a-2": "release", "a-3": "release", "a-4": "keep" });
    expect(placesOf(plan)).toEqual({ "job/0": "a-1", "job/1": "a-4" });
  });

  test("a finished replica has no place until its work changes", () => {
    const planner = running(one).up(one, {
      repair: { ...repair, runs: finishedRuns(["d/job/0"], desiredOf(configOf(one))) },
    });
    expect(placesOf(planner.plan(fleet(vms(1), { job: { onError: "dmesg" } })))).toEqual({});
    expect(placesOf(planner.plan(fleet(vms(1), { job: { runId: "2" } })))).toEqual({ "job/0": "a-1" });
  });
});

test("a zone that an edit drops stays in sight until our node there is gone, wherever a run stops", () => {
  const inZone = (zone) => ({
    quota: { a: vms(1, { zone }), b: vms(1, { zone: zoneB }) },
    roles: { job: { pool: ["a", "b"] } },
  });
  const planner = running(inZone(zoneA));
  planner.ledger = planner.plan(inZone(zoneB)).ledger;
  const resumed = planner.plan(inZone(zoneB));
  expect(resumed.slices[0]).toMatchObject({ action: "replace", zone: zoneB, node: { zone: zoneA } });
  expect(resumed.ledger).toEqual(planner.ledger);
  expect(planner.up(inZone(zoneB)).plan(inZone(zoneB)).ledger.formerZones).toEqual([]);
});

test("after a repair, an unchanged config needs no new ledger, and an edited one does", () => {
  const jobs = (command) => ({ quota: { a: vms(3) }, roles: { job: { count: 3, command } } });
  const planner = running(jobs("train"));
  planner.nodes.delete("a-1");
  planner.up(jobs("train"), { repair });
  const saved = openLedger(storeLedger(planner.ledger));
  expect(isSamePlan(planner.plan(jobs("train")).ledger, saved)).toBe(true);
  expect(isSamePlan(planner.plan(jobs("test")).ledger, saved)).toBe(false);
});

test.each([
  [vms(1), pods(1)],
  [pods(1), vms(1)],
])("a new type whose hosts have other names leaves no departure for the new node to answer for (%#)", (was, is) => {
  const planner = running(fleet(was));
  expect(planner.plan(fleet(is)).ledger.pendingStops).toHaveLength(1);
  expect(planner.up(fleet(is)).plan(fleet(is)).ledger.pendingStops).toEqual([]);
});

test("an edit to a request that is being granted is refused, and one to a request that waits is made", () => {
  const queued = (capacity) => fleet(vms(1, { queued: true, capacity }));
  const planner = running(queued("on-demand"));
  const request = {
    name: "a-1",
    zone: zoneA,
    capacity: "on-demand",
    externalIps: true,
    labels: { [ownerLabel]: "ours" },
  };
  planner.requests = [{ ...request, state: "PROVISIONING" }];
  expect(planner.plan(queued("spot")).refusals).toEqual([expect.stringContaining("a-1: being granted")]);
  expect(planner.plan(queued("on-demand")).refusals).toEqual([]);
  planner.requests = [{ ...request, state: "WAITING_FOR_RESOURCES" }];
  expect(planner.plan(queued("spot"))).toMatchObject({ refusals: [], slices: [{ action: "request", clear: true }] });
});

describe("protect", () => {
  const guarded = (count, more) => fleet(vms(count, { protect: true, ...more }));

  test.each([
    ["a lower count", guarded(1)],
    ["an exclusion", guarded(2, { exclude: [2] })],
    ["another type", guarded(2, { acceleratorType: "v2-8" })],
    ["a lower count, with protect left empty", guarded(1, { protect: null })],
    ["a lower count, with protect left out", one],
  ])("refuses %s", (_, edited) => {
    expect(running(guarded(2)).plan(edited).refusals).toEqual([expect.stringMatching(/delete a-.*protect: true/)]);
  });

  test("refuses to release a slice that an edit leaves idle, or one that was kept while idle", () => {
    const refusal = [expect.stringMatching(/delete a-2, which protect: true/)];
    const releasing = (count) => ({
      quota: { a: vms(2, { protect: true, idle: "release" }) },
      roles: { job: { count } },
    });
    expect(running(releasing(2)).plan(releasing(1)).refusals).toEqual(refusal);
    const keeping = { ...releasing(1), quota: { a: vms(2, { protect: true }) } };
    expect(running(keeping).plan(releasing(1)).refusals).toEqual(refusal);
    expect(running(releasing(1)).plan(releasing(1)).refusals).toEqual([]);
  });

  test("lets a dead slice go, and a live one once it is switched off", () => {
    expect(running(guarded(2)).set("a-2", { state: "PREEMPTED" }).plan(guarded(1)).refusals).toEqual([]);
    expect(running(guarded(2)).plan(guarded(1, { protect: false })).refusals).toEqual([]);
  });
});

describe("nodes that are not ours", () => {
  const adopting = fleet(vms(1, { adopt: true }));
  const theirs = { labels: { [ownerLabel]: "theirs" } };

  test("one that could be adopted, and has no work, is not released", () => {
    const planner = new Planner().set("a-1", { labels: {} }).set("a-2", { labels: {} });
    expect(actionsOf(planner.plan(fleet(vms(2, { adopt: true, idle: "release" }))))).toEqual({ "a-1": "import" });
  });

  test("adopt takes a matching node that no stack owns, without recreating it", () => {
    const plan = new Planner().set("a-1", { labels: {} }).plan(adopting);
    expect([actionsOf(plan), plan.refusals]).toEqual([{ "a-1": "import" }, []]);
  });

  test.each([
    ["without adopt", one, { labels: {} }, "set adopt: true"],
    ["of another type", adopting, { labels: {}, acceleratorType: "v2-8" }, "acceleratorType is not the pool's"],
    ["that is dead", adopting, { labels: {}, state: "PREEMPTED" }, "while it is PREEMPTED"],
    ["of another stack", adopting, theirs, "belongs to another stack (theirs)"],
  ])("a node %s is refused, given no work and not deleted", (_, config, node, words) => {
    const plan = new Planner().set("a-1", node).plan(config);
    expect([plan.refusals, placesOf(plan)]).toEqual([[expect.stringContaining(words)], {}]);
    expect(plan.slices).toMatchObject([{ action: "wait", clear: false }]);
  });

  test("a namesake in a zone that the pool does not use is no obstacle", () => {
    const plan = new Planner().set("a-1", { ...theirs, zone: zoneB }).plan(one);
    expect([actionsOf(plan), plan.refusals]).toEqual([{ "a-1": "create" }, []]);
  });

  test("one that has taken the name of a slice that leaves the config is not released", () => {
    const plan = running(fleet(vms(2)))
      .set("a-2", theirs)
      .plan(one);
    expect(actionsOf(plan)["a-2"]).toBe("wait");
  });

  test("a stray with our label is mentioned, and left alone", () => {
    const plan = running(one).set("old-7").plan(one);
    expect([actionsOf(plan), plan.warnings]).toEqual([{ "a-1": "keep" }, [expect.stringContaining("old-7")]]);
  });
});

describe("a missing key or an empty value", () => {
  const blanks = [undefined, null, ""];
  const request = { name: "a-1", zone: zoneA, capacity: "spot", externalIps: true, labels: { [ownerLabel]: "ours" } };
  const gone = [expect.stringMatching(/quota\.a is gone, which would delete a-1.*first set its count: 0/)];

  test.each([{ b: vms(1) }, {}])("is no wish to delete a pool, as in quota: %j", (quota) => {
    for (const state of ["READY", "CREATING", "REPAIRING", "STOPPED"])
      expect(running(one).set("a-1", { state }).plan({ quota }).refusals).toEqual(gone);
    const queued = running(fleet(vms(1, { queued: true })));
    queued.requests = [{ ...request, state: "WAITING_FOR_RESOURCES" }];
    expect(queued.plan({ quota }).refusals).toEqual(gone);
  });

  test("a pool may go once it has nothing alive, or had count: 0, even in a run that was cut short", () => {
    const renamed = { quota: { b: vms(1) } };
    expect(running(one).set("a-1", { state: "PREEMPTED" }).plan(renamed).refusals).toEqual([]);
    const planner = running(one);
    const emptied = planner.plan(fleet(vms(0), {}));
    planner.ledger = emptied.ledger;
    expect([emptied.refusals, planner.plan(renamed).refusals]).toEqual([[], []]);
  });

  test.each([
    ["capacity", "spot", "a-1..3: write capacity: spot to keep them, or capacity: on-demand"],
    ["externalIps", false, "a-1..3: write externalIps: false to keep them"],
    ["count", 3, "a-2..3: write count: 3 to keep them"],
  ])("is no wish to change %s", (key, value, words) => {
    const planner = running(fleet(vms(3, { [key]: value })));
    for (const blank of blanks)
      expect(planner.plan(fleet(vms(3, { [key]: blank }))).refusals).toEqual([expect.stringContaining(words)]);
  });

  test("is accepted where the default is what the slices have", () => {
    const planner = running(fleet(vms(1, { capacity: "on-demand", externalIps: true })));
    const plan = planner.plan(fleet(vms(null, { capacity: null })));
    expect([plan.refusals, actionsOf(plan)]).toEqual([[], { "a-1": "keep" }]);
  });

  test("is no wish to release the slices of a role", () => {
    const releasing = (roles) => fleet(vms(2, { idle: "release" }), roles);
    const planner = running(releasing({ job: { count: 2 } }));
    const refusalsOf = (roles) => planner.plan(releasing(roles)).refusals;
    expect(refusalsOf({})).toEqual([expect.stringMatching(/roles\.job is gone.*delete a-1\.\.2.*count: 0/)]);
    for (const count of blanks)
      expect(refusalsOf({ job: { count } })).toEqual([expect.stringMatching(/count is missing.*delete a-2:/)]);
    expect([refusalsOf({ job: { count: 0 } }), refusalsOf({ renamed: { count: 2 } })]).toEqual([[], []]);
  });
});

describe("a preview names", () => {
  const roles = { serve: {}, train: { needs: "serve" }, other: {} };
  const config = fleet(vms(4), roles);
  const costsOf = (edited, planner = running(config)) =>
    describeCosts(planner.plan(edited), planner.ledger, planner.applied);

  test("no job that has finished, though only its host knew", () => {
    const planner = running(config);
    const { ledger, applied } = planner;
    const learnt = { ...repair, runs: finishedRuns(["d/other/0"], ledger.desired) };
    const plan = planner.plan(fleet(vms(4), { ...roles, other: { runId: 2 } }), { learnt });
    expect(describeCosts(plan, ledger, applied)).toEqual([]);
  });

  test.each([
    ["no edit", config, []],
    ["an edit that restarts nothing", fleet(vms(5), { ...roles, other: { onError: "dmesg" } }), []],
    ["a spare that goes", fleet(vms(3), roles), ["This deletes 1 live TPU: a-4"]],
    ["a role that goes", fleet(vms(4), { ...roles, other: { count: 0 } }), ["This stops 1 running job: d/other/0"]],
    [
      "a new command",
      fleet(vms(4), { ...roles, other: { command: "new" } }),
      ["This stops 1 running job, to start again: d/other/0"],
    ],
    [
      "a job that moves, and the one that needs it",
      fleet(vms(4, { exclude: 2 }), roles),
      ["This deletes 1 live TPU: a-2", "This stops 2 running jobs, to start again: d/serve/0, d/train/0"],
    ],
    [
      "a pool's env",
      fleet(vms(4, { env: { A: 1 } }), roles),
      ["This stops 3 running jobs, to start again: d/other/0, d/serve/0, d/train/0"],
    ],
    [
      "a new type",
      fleet(vms(4, { acceleratorType: "v2-8" }), roles),
      ["This deletes 4 live TPUs: a-1, a-2, a-3, a-4", expect.stringContaining("stops 3 running jobs")],
    ],
  ])("what it costs to make %s", (_, edited, lines) => expect(costsOf(edited)).toEqual(lines));

  test("no TPU that is dead, and no job that has died or finished", () => {
    expect(costsOf(config, running(config).set("a-1", { state: "PREEMPTED" }))).toEqual([]);
    const finished = running(one).up(one, {
      repair: { ...repair, runs: finishedRuns(["d/job/0"], desiredOf(configOf(one))) },
    });
    expect(costsOf(fleet(vms(1), {}), finished)).toEqual([]);
  });
});

describe("a preview warns", () => {
  const warningsOf = (config, planner = new Planner()) => [
    ...addressWarnings(planner.plan(config), { nodes: [...planner.nodes.values()], requests: [] }),
  ];

  test("of more than 8 external addresses in a region, those of other TPUs included", () => {
    const quota = { a: vms(5), p: pods(1, { zone: "europe-west4-b" }) };
    expect(warningsOf({ quota })).toEqual([expect.stringContaining("9 external addresses in europe-west4")]);
    const shared = new Planner().set("theirs", { labels: {}, workers: [{ internal: "x", external: "y" }] });
    expect(warningsOf(fleet(vms(8)), shared)).toEqual([expect.stringContaining("beside 1 on other TPUs")]);
  });

  test("of no addresses that fit, that are not needed, or where the quota is plainly higher", () => {
    for (const config of [
      fleet(vms(8)),
      fleet(vms(9, { externalIps: false })),
      fleet(vms(9, { idle: "release" })),
      { quota: { a: vms(5), b: vms(5, { zone: zoneB }) } },
      { quota: { a: vms(9) }, limits: { externalIps: { "europe-west4": 16 } } },
    ])
      expect(warningsOf(config)).toEqual([]);
    const large = running(fleet(vms(9)));
    for (const name of large.nodes.keys()) large.set(name, { workers: [{ internal: name, external: name }] });
    expect(warningsOf(fleet(vms(10)), large)).toEqual([]);
  });

  test.each([
    [["europe-west4"], [zoneA], undefined],
    [["eur4"], [zoneA], undefined],
    [[], [zoneA], undefined],
    [
      ["europe-west4"],
      [zoneA, zoneB],
      expect.stringContaining("is in EUROPE-WEST4, and pool a may run in us-central1."),
    ],
    [["us"], [zoneB], expect.stringContaining("is in US, and pool a may run in us-central1.")],
  ])("of transfer between a bucket in %j and a pool in %j, if it is charged", (locations, zone, warning) => {
    const config = parseConfig({ quota: { a: vms(1, { zone }) }, bucket: "gs://code" });
    expect(transferWarning(config, locations)).toEqual(warning);
  });
});

test("a pool called constructor can be added, emptied and removed", () => {
  const planner = running(one);
  const withPool = (count) => ({ quota: { a: vms(1), constructor: vms(count) }, roles: { job: { pool: "a" } } });
  expect([...planner.up(withPool(1)).nodes.keys()]).toEqual(["a-1", "constructor-1"]);
  expect(planner.plan(one).refusals).toEqual([expect.stringContaining("quota.constructor is gone")]);
  expect([...planner.up(withPool(0)).up(one).nodes.keys()]).toEqual(["a-1"]);
});

test("a TPU of ours that the plan does not know is neither used nor replaced if it has another number of hosts", () => {
  const workers = ["a", "b", "c", "d"].map((internal) => ({ internal }));
  const planner = new Planner().set("vm-1", { acceleratorType: "v3-32", workers });
  expect(planner.plan({ quota: { vm: vms(1) } }).refusals).toEqual([
    expect.stringMatching(/^vm-1 is a v3-32 .*quota.vm.acceleratorType is v3-8: run up with the type that it has/),
  ]);
});
