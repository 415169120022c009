// Reads a group and its VMs as one node.
import { findAccelerator } from "../../fleet/accelerators.ts";
import { type Build, ownerLabel, type TpuNode } from "../../fleet/cloud.ts";
import { range } from "../../fleet/collections.ts";
import type { Reason } from "../../fleet/shortage.ts";
import { span } from "../../fleet/text.ts";
import { reasonOf } from "../tpu-api/reasons.ts";
import type { Mark } from "./mark.ts";
import type { Fault, Group, Member, Vm } from "./wire.ts";

export interface Reading {
  readonly group: Group;
  readonly members: readonly Member[];
  /** `worker` is Google's number for it, where that is known. */
  readonly vms: readonly (Vm & { readonly worker?: string })[];
  /** By Google's clock. */
  readonly now: number;
  /** Since when the reader has seen `hasUnknownFault` hold without a break. Google does not say. */
  readonly faultySince?: number;
}

type Standing = Pick<Build, "phase" | "state" | "failure">;

/** Google never gives up on a group, so these are our own: after a stockout, with no word at all, and in a queue. */
const deadlineMs = { stockout: 60_000, silent: 15 * 60_000, queued: 6 * 3_600_000 };
/** Google goes on trying through an internal error or a rate limit, so a fault that we do not know may pass. */
const unknownFaultMs = 5 * 60_000;
/** Maintenance stops a lone VM, and starts it again. */
const restartMs = 10 * 60_000;

const stockoutCodes = /RESOURCE_POOL_EXHAUSTED|INSUFFICIENT_CAPACITY|VM_MIN_COUNT_NOT_REACHED/;
/** Only a person can mend these. */
const lastingCodes = /PERMISSION|CONDITION_NOT_MET|NOT_FOUND|INVALID|UNSUPPORTED/;

const faultsOf = ({ group, members }: Pick<Reading, "group" | "members">): Fault[] =>
  [group, ...members].flatMap(({ faults }) => faults);
const isUnknown = (fault: Fault): boolean => reasonFor(fault).kind === "rejected" && !lastingCodes.test(fault.code);
export const hasUnknownFault = (seen: Pick<Reading, "group" | "members">): boolean => faultsOf(seen).some(isUnknown);

const isStopped = ({ status }: Member): boolean => status === "TERMINATED" || status === "STOPPED";
const isUnbuilt = ({ status }: Member): boolean => status === undefined || status === "PENDING";
/** So may one whose status is a word that we do not know. */
const mayRunJobs = (member: Member): boolean =>
  !isStopped(member) && !isUnbuilt(member) && member.status !== "PROVISIONING" && member.status !== "STAGING";

export function nodeOf(reading: Reading): TpuNode {
  const { id, name, zone, createdAt, mark } = reading.group;
  const blank = { id, name, zone, createdAt, inMaintenance: false, labels: {}, metadata: {}, workers: [] };
  if (!mark) return { ...blank, capacity: "on-demand", externalIps: false, phase: "other", state: "another's group" };

  const { [ownerLabel]: owner, waits: _, maxRun, replaces: __, ...settings } = mark;
  const inOrder = workersOf(reading, findAccelerator(mark.acceleratorType)?.hosts ?? reading.group.size);
  const ends = reading.vms.flatMap(
    ({ endsAt, startedAt }) => endsAt ?? (maxRun && startedAt ? startedAt + maxRun : []),
  );
  return {
    ...blank,
    ...settings,
    ...standingOf(reading, mark, inOrder.length > 0),
    labels: owner ? { [ownerLabel]: owner } : {},
    metadata: { "ssh-keys": commonKeys(reading.vms) },
    workers: inOrder.map(({ internal, external, name }) => ({ internal, external, vm: name })),
    endsAt: ends.length > 0 ? Math.min(...ends) : undefined,
  };
}

/** All of them or none. Names are random and lists are in no order, so only Google's numbers will do. */
function workersOf({ vms }: Reading, hosts: number): Vm[] {
  const byNumber = new Map(vms.map((vm) => [hosts === 1 ? "0" : vm.worker, vm]));
  const inOrder = range(hosts).flatMap((number) => byNumber.get(String(number)) ?? []);
  return inOrder.length === hosts && vms.length === hosts ? inOrder : [];
}

function commonKeys(vms: readonly Vm[]): string {
  const [first = [], ...others] = vms.map(({ metadata }) => metadata["ssh-keys"]?.split("\n") ?? []);
  return first.filter((line) => others.every((lines) => lines.includes(line))).join("\n");
}

/** A phase in which a replica may start elsewhere is given only where nothing can be running. */
function standingOf(reading: Reading, mark: Mark, isNumbered: boolean): Standing {
  const { group, members } = reading;
  const all = (test: (member: Member) => boolean): boolean => members.length > 0 && members.every(test);
  const isAlive = members.some(mayRunJobs);
  const state = group.state ?? members[0]?.status ?? "PENDING";

  if (state === "DEACTIVATING" || all(({ action }) => action === "DELETING"))
    return { phase: "deleting", state: "DELETING" };
  if (state === "FAILED") return { phase: isAlive ? "broken" : "dead", ...whyFailed(group) };
  if (group.size === 0 && members.length === 0) return { phase: "dead", state: "without VMs" };
  if (!group.state && all(isStopped) && !mayRestart(reading, mark)) return { phase: "dead", state };

  if ((state === "ACTIVE" || !group.state) && all(({ status }) => status === "RUNNING")) {
    if (isNumbered) return { phase: "up", state: "READY" };
    if (awaitsNumbers(reading)) return { phase: "creating", state: `${state}, with no worker numbers yet` };
  }
  const isFirstStart = state === "ACTIVATING" || members.some(({ action }) => action.startsWith("CREATING"));
  if (state === "REACTIVATING" || (!isFirstStart && !members.every(isUnbuilt))) return { phase: "repairing", state };
  return members.every(isUnbuilt) ? waitingStanding(reading, mark) : { phase: "creating", state };
}

function whyFailed({ cause }: Group): Omit<Standing, "phase"> {
  if (!cause) return { state: "FAILED" };
  const isPreemption = /preempt/i.test(cause.code + cause.message);
  return { state: `FAILED (${wordsOf(cause)})`, failure: isPreemption ? undefined : reasonFor(cause) };
}

const wordsOf = ({ code, message }: Fault): string => `${code}: ${message}`.slice(0, 300);

/** No job is started on VMs before all are numbered, which they are one by one as they boot. */
function awaitsNumbers({ group, vms, now }: Reading): boolean {
  const unnumbered = vms.filter(({ worker }) => worker === undefined);
  const isBooting = unnumbered.length > 0 && unnumbered.every(({ startedAt = 0 }) => now - startedAt < restartMs);
  return vms.length === group.size && (isBooting || unnumbered.length === vms.length);
}

const mayRestart = ({ vms, now }: Reading, { capacity }: Mark): boolean =>
  capacity !== "spot" && vms.some(({ stoppedAt = 0 }) => now - stoppedAt < restartMs);

function waitingStanding(reading: Reading, { waits }: Mark): Standing {
  const { group, now, faultySince = now } = reading;
  const faults = faultsOf(reading);
  const passing = now < faultySince + unknownFaultMs ? faults.filter(isUnknown) : [];
  const reasons = faults.filter((fault) => !passing.includes(fault)).map(reasonFor);
  // That too few VMs were made is often only the result of another fault.
  const reason = reasons.find(({ kind }) => kind !== "stockout") ?? (passing[0] ? undefined : reasons[0]);
  const mostMs = deadlineMs[waits ? "queued" : reason ? "stockout" : "silent"];
  const lastWords = passing[0] ? ` (${wordsOf(passing[0])})` : "";
  if ((reason?.kind ?? "stockout") === "stockout" && now < group.createdAt + mostMs)
    return { phase: waits ? "waiting" : "creating", state: `waiting for capacity${lastWords}` };
  const failure = reason ?? { kind: "stockout", message: `no VM came within ${span(mostMs)}${lastWords}` };
  return { phase: "failed", state: `refused (${failure.kind})`, failure };
}

function reasonFor({ code, message }: Fault): Reason {
  if (stockoutCodes.test(code)) return { kind: "stockout", message };
  if (code === "QUOTA_EXCEEDED") return { metric: code, ...reasonOf(message), kind: "quota" };
  return { kind: /not allowed to use the machine type/.test(message) ? "no-access" : "rejected", message };
}
