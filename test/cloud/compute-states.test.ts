// What a group and its VMs add up to, in the states that the emulator does not pass through.
import { expect, test } from "vitest";
import { ComputeApi } from "../../cloud/compute/client.ts";
import { nodeOf } from "../../cloud/compute/slice.ts";
import { groupSchema, memberSchema, vmSchema } from "../../cloud/compute/wire.ts";

const minute = 60_000;
const internal = { code: "INTERNAL_ERROR" };
const stockout = { code: "ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS" };

/** `statuses` has one for each VM, or null for one that is yet to be made. All of it happened `ago`. */
function phaseOf(
  state,
  statuses,
  { ago = 0, faultyFor = 0, faults = [] as object[], numbers = ["1", "0"] as unknown[], ...mark } = {},
) {
  const size = state ? 2 : 1;
  const then = "2030-01-01T00:00:00Z";
  const description = JSON.stringify({
    acceleratorType: `tpu7x-${8 * size}`,
    capacity: "on-demand",
    waits: false,
    externalIps: true,
    ...mark,
  });
  const status = { appliedAcceleratorTopologies: state ? [{ state }] : [] };
  const group = groupSchema.parse({
    id: "1",
    name: "a-1",
    zone: "z",
    description,
    creationTimestamp: then,
    targetSize: size,
    status,
  });
  const members = statuses.map((status) =>
    memberSchema.parse(
      status ? { instanceStatus: status } : { currentAction: "CREATING", lastAttempt: { errors: { errors: faults } } },
    ),
  );
  const vm = vmSchema.parse({ id: "2", name: "vm", lastStartTimestamp: then, lastStopTimestamp: then });
  const vms = statuses.flatMap((status, i) => (status ? { ...vm, worker: numbers[i] } : []));
  const now = Date.parse(then) + ago;
  const { phase, failure } = nodeOf({ group, members, vms, now, faultySince: now - faultyFor });
  return failure?.kind ?? phase;
}

test.each<[string, string | undefined, (string | null)[], object?]>([
  ["creating", "ACTIVATING", [null, null], { ago: 50_000, faults: [stockout] }],
  ["stockout", "ACTIVATING", [null, null], { ago: minute, faults: [stockout] }],
  ["stockout", undefined, [null], { ago: minute, faults: [stockout] }],
  ["quota", "ACTIVATING", [null, null], { faults: [{ code: "VM_MIN_COUNT_NOT_REACHED" }, { code: "QUOTA_EXCEEDED" }] }],
  ["creating", "ACTIVATING", ["PENDING", "PENDING"], { ago: 14 * minute }],
  ["stockout", "ACTIVATING", ["PENDING", "PENDING"], { ago: 15 * minute }],
  ["waiting", "ACTIVATING", [null, null], { ago: 359 * minute, faults: [stockout], waits: true }],
  ["stockout", "ACTIVATING", [null, null], { ago: 360 * minute, faults: [stockout], waits: true }],
  [
    "waiting",
    "ACTIVATING",
    [null, null],
    { ago: 180 * minute, faults: [internal], faultyFor: 4 * minute, waits: true },
  ],
  ["rejected", "ACTIVATING", [null, null], { ago: 9 * minute, faults: [internal], faultyFor: 5 * minute, waits: true }],
  ["creating", "ACTIVATING", [null, null], { ago: 4 * minute, faults: [stockout, { code: "RATE_LIMIT_EXCEEDED" }] }],
  ["stockout", "ACTIVATING", [null, null], { ago: 15 * minute, faults: [internal] }],
  ["rejected", "ACTIVATING", [null, null], { faults: [internal, { code: "CONDITION_NOT_MET" }], waits: true }],
  ["creating", "ACTIVATING", ["STAGING", null], { ago: 999 * minute, faults: [stockout] }],
  ["creating", "ACTIVE", ["RUNNING", "RUNNING"], { numbers: [undefined, "0"] }],
  ["repairing", "ACTIVE", ["RUNNING", "RUNNING"], { numbers: [undefined, "0"], ago: 60 * minute }],
  ["repairing", "ACTIVE", ["RUNNING", "RUNNING"], { numbers: ["0", "0"] }],
  ["repairing", "ACTIVE", ["RUNNING"], { ago: 60 * minute }],
  ["repairing", "ACTIVE", ["RUNNING", "TERMINATED"]],
  ["repairing", "REACTIVATING", ["TERMINATED", "TERMINATED"], { ago: 999 * minute }],
  ["repairing", "SOMETHING_NEW", ["RUNNING", "RUNNING"]],
  ["broken", "FAILED", ["RUNNING", "RUNNING"]],
  ["broken", "FAILED", ["STOPPING", "TERMINATED"]],
  ["dead", "FAILED", ["TERMINATED", "TERMINATED"]],
  ["dead", undefined, ["TERMINATED"], { capacity: "spot" }],
  ["repairing", undefined, ["TERMINATED"], { ago: 9 * minute }],
  ["dead", undefined, ["TERMINATED"], { ago: 10 * minute }],
])("%s: %s with %j and %j", (expected, state, statuses, more) => {
  expect(phaseOf(state, statuses, more)).toBe(expected);
});

test.each([
  [{ code: "HOST_ERROR", message: "A link is down." }, "FAILED (HOST_ERROR: A link is down.)", "A link is down."],
  [{ code: "X", message: "It was preempted." }, "FAILED (X: It was preempted.)", undefined],
])("a slice that has failed with %j says so", (error, state, message) => {
  const description = JSON.stringify({ acceleratorType: "tpu7x-16", capacity: "spot", externalIps: true });
  const status = { appliedAcceleratorTopologies: [{ state: "FAILED", stateDetails: { error: { errors: [error] } } }] };
  const group = groupSchema.parse({ id: "1", name: "a-1", zone: "z", description, targetSize: 2, status });
  const node = nodeOf({ group, members: [], vms: [], now: 0 });
  expect([node.phase, node.state, node.failure?.message]).toEqual(["dead", state, message]);
});

test("an unknown error counts from when it was last seen to begin, in that very group", async () => {
  const description = JSON.stringify({ acceleratorType: "tpu7x-16", capacity: "spot", waits: true, externalIps: true });
  const google = { project: "p", answeredAt: 0, call: async () => ({}), find: async () => ({}) };
  const api = new ComputeApi(google as never);
  const phases: unknown[] = [];
  const readings = [
    ["1", 0, internal],
    ["1", 4, stockout],
    ["1", 6, internal],
    ["1", 10, internal],
    ["1", 11, internal],
    ["2", 12, internal],
  ] as const;
  for (const [id, minutes, fault] of readings) {
    const status = { bulkInstanceOperation: { lastProgressCheck: { error: { errors: [fault] } } } };
    google.answeredAt = minutes * minute;
    google.find = async () => ({ id, name: "a-1", zone: "z", description, targetSize: 2, status });
    phases.push((await api.getNode({ zone: "z", name: "a-1" }))?.phase);
  }
  expect(phases).toEqual(["waiting", "waiting", "waiting", "waiting", "failed", "waiting"]);
});
