import { expect, test } from "vitest";
import { releaseAnnouncement } from "../../fleet/expiry.ts";
import { actionsOf, Planner, pods, repair, vms, zoneA, zoneB } from "./planning.ts";

const allow = (chips, more = {}) => ({ family: "v3", zone: zoneA, capacity: "spot", chips, ...more });
const refusals = (quota, limits) => new Planner().plan({ quota, limits }).refusals;

test("a plan past the grant is refused with its sum, and one that fills it exactly is not", () => {
  const quota = { a: vms(3), p: pods(1) };
  expect(refusals(quota, { chips: [allow(28)] })).toEqual([]);
  expect(refusals(quota, { chips: [allow(27)] })).toEqual([
    expect.stringContaining(
      "3 x v3-8 (4 each) + 1 x v3-32 (16 each) = 28 spot v3 chips in europe-west4-a, and tpu-fleet:limits allows 27",
    ),
  ]);
});

test.each([
  ["v2-8", "v2", 4],
  ["v4-32", "v4", 16],
  ["v5p-16", "v5p", 8],
  ["v5e-16", "v5e", 16],
  ["v6e-8", "v6e", 8],
])("a %s takes its %s chips, of which it has %i", (acceleratorType, family, chips) => {
  const quota = { a: vms(1, { acceleratorType }) };
  expect(refusals(quota, { chips: [allow(chips, { family })] })).toEqual([]);
  expect(refusals(quota, { chips: [allow(chips - 1, { family })] })).toHaveLength(1);
});

test.each([{ zone: zoneB }, { capacity: "on-demand" }, { acceleratorType: "v2-8" }])(
  "%o is outside a grant that does not name it",
  (change) =>
    expect(refusals({ a: vms(1, change) }, { chips: [allow(64)] })).toEqual([expect.stringMatching(/allows 0/)]),
);

test("spot and preemptible share one allowance, and two allowances of a kind add up", () => {
  const quota = { a: vms(1), b: vms(1, { capacity: "preemptible" }) };
  expect(refusals(quota, { chips: [allow(4)] })).toHaveLength(1);
  expect(refusals(quota, { chips: [allow(4), allow(4, { capacity: "preemptible" })] })).toEqual([]);
});

test("a pool spills into its next zone, and leaves room for a pool that has no other", () => {
  const quota = { a: vms(2, { zone: [zoneA, zoneB] }), b: vms(1) };
  const plan = new Planner().plan({ quota, limits: { chips: [allow(8), allow(4, { zone: zoneB })] } });
  expect([plan.refusals, plan.slices.map(({ zone }) => zone)]).toEqual([[], [zoneA, zoneB, zoneA]]);
});

test("slices that idle: release does without take nothing", () => {
  const fleet = { quota: { a: vms(50, { idle: "release" }) }, roles: { job: {} }, limits: { chips: [allow(4)] } };
  expect(new Planner().plan(fleet).refusals).toEqual([]);
});

test("16 public hosts with 8 addresses are refused, with the offer of internal ones, which then works", () => {
  const limits = { externalIps: { "europe-west4": 8 } };
  expect(refusals({ p: pods(4) }, limits)).toEqual([
    expect.stringMatching(/= 16 external addresses.*externalIps: false/),
  ]);
  expect(refusals({ p: pods(4, { externalIps: false }) }, limits)).toEqual([]);
});

test("with the grant full, a dead slice is replaced, and a new pool waits until the old one is gone", () => {
  const limits = { chips: [allow(8)] };
  const [before, after] = [{ a: vms(2) }, { a: vms(0), b: vms(2) }].map((quota) => ({ quota, limits }));
  const planner = new Planner().up(before).set("a-1", { state: "PREEMPTED" });
  expect(actionsOf(planner.plan(before))).toEqual({ "a-1": "replace", "a-2": "keep" });
  expect(actionsOf(planner.plan(after))).toEqual({ "a-1": "release", "a-2": "release", "b-1": "wait", "b-2": "wait" });
  expect(actionsOf(planner.up(after).plan(after))).toEqual({ "b-1": "create", "b-2": "create" });
});

test.each([
  ["2030-03-03T23:59Z", undefined, "create"],
  ["2030-03-04T00:00Z", "within 7 days", "create"],
  ["2030-03-10T23:59Z", "within 1 day", "create"],
  ["2030-03-11T00:00Z", "ended on 2030-03-10", "wait"],
])("of a grant that ends on 10 March, at %s the warning is %s, and a repair would %s", (time, words, action) => {
  const fleet = { quota: { a: vms(1) }, limits: { expires: "2030-03-10" } };
  const now = Date.parse(time);
  const plan = new Planner().plan(fleet, { now });
  expect(plan.warnings).toEqual(words ? [expect.stringContaining(words)] : []);
  expect(plan.refusals).toHaveLength(Number(action === "wait"));
  expect(actionsOf(new Planner().plan(fleet, { now, repair }))).toEqual({ "a-1": action });
});

test("after the grant has ended, its slices can still be released", () => {
  const limits = { expires: "2030-03-10" };
  const planner = new Planner().up({ quota: { a: vms(1) }, limits });
  const plan = planner.plan({ quota: { a: vms(0) }, limits }, { now: Date.parse("2030-04-01") });
  expect([plan.refusals, actionsOf(plan)]).toEqual([[], { "a-1": "release" }]);
});

test.each([
  ["2030-03-10", "2030-03-11T00:00:00Z"],
  ["2030-03-10 00:00:00 +0000 UTC", "2030-03-11T00:00:00Z"],
  ["2030-03-10T18:00:00Z", "2030-03-10T18:00:00Z"],
  ["2030-03-10 18:00:00 +0000 UTC", "2030-03-10T18:00:00Z"],
  ["2030-03-10 18:00:00 -0800 -0800", "2030-03-11T02:00:00Z"],
  ["2030-03-10T18:00+05:30", "2030-03-10T12:30:00Z"],
  ["2030-03-10 18:00 UTC", "2030-03-10T18:00:00Z"],
])("expires: %s is announced as a release at %s", (expires, end) => {
  const plan = new Planner().plan({ quota: { a: vms(1) }, limits: { expires } });
  expect([plan.refusals, releaseAnnouncement(plan.ledger)]).toEqual([[], [expect.stringContaining(`at ${end},`)]]);
});

test.each(["2030-03-10 18:00", "2030-03-10 18:00 PST", "2030-03-10 6pm", "2030-03-10T25:00:00Z"])(
  "expires: %s is refused, since it could mean a later time than it is read as",
  (expires) => {
    const plan = new Planner().plan({ quota: { a: vms(1) }, limits: { expires } });
    expect(plan.refusals).toEqual([expect.stringContaining("a moment with its zone")]);
  },
);
